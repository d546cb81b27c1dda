"""The variables that shrinking has left in play, packed together, and their KKT violations."""

import math

import numpy as np

from fastml._arrays import Array
from fastml._dual._loops import selection
from fastml._dual._loops.variables import Variables
from fastml._dual.cache import KernelRows
from fastml._kernels.functions import require_finite

# While cached rows make this share of the gap, they are worked on alone. The others are then made
# less often, and many at a time.
_CACHED_GAP = 0.6
_NARROW_KERNEL = 0.25  # the share of its values that are not negligible
_NEIGHBOURS, _WORST_SHARE = 1024, 0.1  # the size of a set of neighbours; its part from elsewhere
_MOST_CENTRES, _FAINTEST_NEIGHBOUR = 8, 1e-6  # a kernel value
_NEARLY_VIOLATING = 0.05  # of the gap; the moves of its neighbours may well move such a variable


class ActiveSet:
    """The attributes describe the gradient as of `measure_violations`; see that loop."""

    def __init__(
        self,
        variables: Variables,
        kernel_rows: KernelRows,
        fixed_mass: bool,
        shrunk_support: int = 0,
    ) -> None:
        self.variables, self.kernel_rows, self.fixed_mass = variables, kernel_rows, fixed_mass
        self.size = len(variables.alpha)
        self.shrunk_support = shrunk_support  # support vectors that are not in this set
        self.gains, self.losses = np.empty(self.size), np.empty(self.size)
        self.measure_violations()

    def measure_violations(self) -> None:
        if self.fixed_mass:
            epsilon = selection.mass_multiplier(self.variables)
            self.variables = self.variables._replace(epsilon=epsilon)
        self.top, self.bottom, self.free, self.violators = selection.measure_violations(
            self.variables, self.gains, self.losses
        )
        self.gap: float = self.top - self.bottom
        require_finite(self.gap < math.inf)

    def update_gradient(self, moved: Array, moves: Array) -> None:
        self.kernel_rows.add_product(moved, -moves, self.variables)
        self.measure_violations()

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2 if self.top > -math.inf else self.bottom

    @property
    def support_size(self) -> int:
        return self.shrunk_support + int(np.count_nonzero(self.variables.alpha))

    def violating(self) -> Array:
        return (self.gains >= self.bottom) | (self.losses <= self.top)

    def takes_neighbours(self, size: int) -> bool:
        return self.free > size and self.kernel_rows.operator.near_share < _NARROW_KERNEL

    def select_working_set(self, size: int, previous: Array) -> Array:
        if size == self.size:
            return np.arange(size)
        if self.takes_neighbours(size):
            return self._select_neighbours(min(size, _NEIGHBOURS))
        return self._select_worst(size, previous)

    def _select_neighbours(self, size: int) -> Array:
        """Under a narrow kernel, the worst violators are too far apart to act on each other.

        So most of the set is the neighbours of a few of them. The rest keep the sum in balance.
        """
        excess = np.maximum(self.gains - self.middle, self.middle - self.losses)
        worst = self._select_worst(int(size * _WORST_SHARE), np.empty(0, np.int64))
        chosen, room, rows = [worst], size - len(worst), self.kernel_rows.rows
        least, closeness = -_NEARLY_VIOLATING * self.gap, np.empty(self.size)
        for _ in range(_MOST_CENTRES):
            centre = excess.argmax()
            if room < _WORST_SHARE * size or excess[centre] < least:
                break
            closeness.fill(0)
            self.kernel_rows.add_uncached_product(rows[[centre]], np.ones(1), closeness)
            near = np.flatnonzero(closeness > _FAINTEST_NEIGHBOUR)
            near = near[excess[near] >= least]
            if len(near) > room:
                near = near[np.argpartition(-closeness[near], room)[:room]]
            chosen.append(near)
            excess[near], room = -np.inf, room - len(near)
        return np.unique(np.concatenate(chosen))

    def _select_worst(self, size: int, previous: Array) -> Array:
        chosen, gains, losses = np.empty(size, np.int64), self.gains, self.losses
        if (uncached := self.kernel_rows.worth_avoiding(self.free)) is not None:
            previous = previous[~uncached[previous]]
            cached = np.where(uncached, -np.inf, gains), np.where(uncached, np.inf, losses)
            if cached[0].max() - cached[1].min() > _CACHED_GAP * self.gap:
                gains, losses = cached
        count = selection.select_working_set(
            self.variables, gains, losses, self.top, self.bottom, previous, chosen, np.empty(size)
        )
        return chosen[:count]
