"""The variables that shrinking has left in play, packed together, and their KKT violations."""

import math
from collections.abc import Callable

import numpy as np

from fastml._arrays import Array, thinned
from fastml._dual._loops import selection
from fastml._dual._loops.rounds import Violations
from fastml._dual._loops.variables import Variables
from fastml._dual.cache import KernelRows
from fastml._kernels.functions import require_finite

# While cached rows make this share of the gap, they are worked on alone. The others are then made
# less often, and many at a time.
_CACHED_GAP = 0.6
_NARROW_KERNEL = 0.25  # the share of its values that are not negligible
_LEAST_KEPT = 1 / 64  # of the variables by shrinking, among the risers and among the fallers
_WORTH_THREADS, _CYCLES_PER_VARIABLE, _SAMPLE = 30_000, 5, 2048
_BLOCK = 1024  # variables, which stay in the first cache for all passes over them


class ActiveSet:
    """The attributes describe the gradient as of `measure_violations`; see that loop."""

    top: float
    bottom: float
    free: int
    violators: int

    def __init__(
        self,
        variables: Variables,
        kernel_rows: KernelRows,
        fixed_mass: bool,
        shrunk_support: Callable[[], int] = lambda: 0,
    ) -> None:
        self.variables, self.kernel_rows, self.fixed_mass = variables, kernel_rows, fixed_mass
        self.size = len(variables.alpha)
        self._shrunk_support = shrunk_support  # counts the support vectors that are not in this set
        self.gains, self.losses = np.empty(self.size), np.empty(self.size)
        self.measure_violations()

    def measure_violations(self) -> None:
        if self.fixed_mass:
            epsilon = selection.mass_multiplier(self.variables)
            self.variables = self.variables._replace(epsilon=epsilon)
        self.top, self.bottom, self.free, self.violators = (
            selection.measure_violations(self.variables, self.gains, self.losses)
            if self.size < _WORTH_THREADS
            else self._measured_in_parts()
        )
        self.gap: float = self.top - self.bottom
        require_finite(self.gap < math.inf)

    def _measured_in_parts(self) -> Violations:
        found = np.empty((3, blocks := math.ceil(self.size / _BLOCK)))
        arguments = self.variables, self.gains, self.losses, _BLOCK, found
        cycles = _BLOCK * _CYCLES_PER_VARIABLE
        self.kernel_rows.pool.run(selection.measure_in_blocks, arguments, blocks, cycles, 1)
        combined: Violations = selection.combine_blocks(found, self.gains, self.losses)
        return combined

    def adopt_violations(self, some: "ActiveSet") -> None:
        """Go by the gap of some of the variables, while the others' gradient lags behind."""
        self.top, self.bottom, self.gap = some.top, some.bottom, some.gap
        self.variables = self.variables._replace(epsilon=some.variables.epsilon)

    def update_gradient(self, moved: Array, moves: Array) -> None:
        self.kernel_rows.add_product(moved, -moves, self.variables)
        self.measure_violations()

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2 if self.top > -math.inf else self.bottom

    @property
    def support_size(self) -> int:
        return self._shrunk_support() + int(np.count_nonzero(self.variables.alpha != 0))

    def worth_keeping(self) -> Array:
        """A mask of the variables in a violating pair, and if they are few, of the next in line.

        Those cost little, and each that is missed may cost another catching up of all the rest.
        """
        least_gain, most_loss = self.bottom, self.top
        if self.violators < _LEAST_KEPT * self.size:
            rank = int(len(gains := thinned(self.gains, _SAMPLE)) * _LEAST_KEPT)
            # Strictly, so that ties cannot keep them all.
            gain = -np.partition(-gains, rank)[rank]
            loss = np.partition(thinned(self.losses, _SAMPLE), rank)[rank]
            least_gain = min(least_gain, math.nextafter(gain, math.inf))
            most_loss = max(most_loss, math.nextafter(loss, -math.inf))
        keep = np.empty(self.size, bool)
        arguments = self.gains, self.losses, least_gain, most_loss, keep.view(np.uint8)
        self.kernel_rows.pool.run(selection.mark_beyond, arguments, self.size, 2, _BLOCK)
        return keep

    def excess(self, places: Array | slice = slice(None), level: float | None = None) -> Array:
        """How far each slope lies beyond `level`, or the middle, in a direction that is open."""
        level = self.middle if level is None else level
        excess = self.gains[places] - level
        return np.maximum(excess, level - self.losses[places], out=excess)

    @property
    def has_narrow_kernel(self) -> bool:
        return self.kernel_rows.operator.near_share < _NARROW_KERNEL

    def takes_neighbours(self, size: int) -> bool:
        return self.free > size and self.has_narrow_kernel

    def on_the_worst_side(self) -> tuple[Array, Array]:
        """The gains and losses, less those whose extremes could not be paired.

        With a fixed mass, a pair lies on one side of zero. If the two sides' gaps tie, rounding can
        put all the best risers on one, and all the best fallers on the other.
        """
        alpha, gains, losses = self.variables.alpha, self.gains, self.losses
        if self.fixed_mass and (up := alpha[gains.argmax()] >= 0) != (alpha[losses.argmin()] > 0):
            gains = np.where((alpha >= 0) == up, gains, -np.inf)
            losses = np.where((alpha > 0) == up, losses, np.inf)
        return gains, losses

    def select_worst(self, size: int, previous: Array, target: float = 0.0) -> Array:
        """Cached rows come first, but not once they meet `target`: none of them would move."""
        if size >= self.size:
            return np.arange(self.size)
        chosen, (gains, losses) = np.empty(size, np.int64), self.on_the_worst_side()
        if (uncached := self.kernel_rows.worth_avoiding(self.free)) is not None:
            previous = previous[~uncached[previous]]
            cached = np.where(uncached, -np.inf, gains), np.where(uncached, np.inf, losses)
            if cached[0].max() - cached[1].min() > max(_CACHED_GAP * self.gap, target):
                gains, losses = cached
        free = size if self.kernel_rows.is_cache else self.free  # a sample would add to the cache
        count = selection.select_working_set(
            self.variables, gains, losses, self.top, self.bottom, free, previous, chosen,
            selection.scratch_for(size),
        )  # fmt: skip
        return chosen[:count]
