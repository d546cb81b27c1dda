"""Kernel values for the rows that a solver has in play, with or without a cache."""

import math
from functools import cached_property

import numpy as np

from fastml._algebra import matrices
from fastml._arrays import Array, thinned
from fastml._dual._loops.selection import intercept
from fastml._dual._loops.variables import Variables
from fastml._kernels.class_rows import ClassRows
from fastml._kernels.operator import KernelOperator, Product, RowWriter
from fastml._kernels.shared import READING_CYCLES
from fastml._runtime.threads import CALLING_THREAD, ThreadPool

_PASSING_SLOTS = 256  # enough for a working set's newcomers
_MOSTLY = 0.6  # of a set's uncached variables; if so many move, the next set's rows are made early
_SHRINK_BELOW, _SHRINK_FULL_BELOW = 0.65, 0.85  # without a cache, and with a full one
_AMPLE = 0.3  # of the free variables; fewer in the cache cannot make a working set alone
_STORING_CYCLES = 4  # for a float32 value, in memory that has not been used yet
# If with this share of the rows cached, nearly all others still violate the margin, then over half
# of all rows will be needed. One triangle of the matrix has fewer values than those.
_TELLING_SHARE, _NEARLY_ALL = 0.15, 0.95
_SAMPLE, _POWER_STEPS = 64, 6  # rows, and iterations that find their principal axis


class KernelRows:
    """K[rows, rows], indexed by place in `rows`. Computes every value each time."""

    is_cache = False

    def __init__(self, operator: KernelOperator, rows: Array, pool: ThreadPool) -> None:
        self.operator, self.rows, self.pool = operator, rows, pool

    @property
    def shrink_below(self) -> float:
        """Shrinking pays when fewer than this share of the rows would stay."""
        return _SHRINK_BELOW

    def repays_a_cache(self, passes: float) -> bool:
        """Whether values that are needed so many times cost less if they are stored."""
        operator, width = self.operator, self.operator.dtype.itemsize / 4
        if self.is_cache or not operator.may_be_cached:
            return False
        cycles = operator.cycles * operator.cost_share / width
        return passes * cycles > cycles + _STORING_CYCLES + passes * READING_CYCLES

    def worth_avoiding(self, free: int) -> Array | None:
        """A mask of the places that cost more than others to move, if avoiding them pays."""
        return None

    def block(self, working_set: Array, variables: Variables) -> Array:
        rows = self.rows[working_set]
        return self.operator.block(rows, rows, self.pool)

    def add_product(self, moved: Array, weights: Array, variables: Variables) -> None:
        """variables.gradient += K[:, moved] @ weights"""
        self.uncached_product(self.rows[moved], weights, variables.gradient)

    @cached_property
    def uncached_product(self) -> Product:
        return self.operator.product_into(self.rows, self.pool)

    @cached_property
    def principal_scores(self) -> Array:
        """Each row's place along about the first principal axis in feature space."""
        sample, scores = thinned(self.rows, _SAMPLE).copy(), np.zeros(len(self.rows))
        values = self.operator.block(sample, sample, self.pool)[:, : len(sample)].astype(float)
        with np.errstate(all="ignore"):  # any scores make halves, if only poor ones
            values -= values.mean(axis=0)
            weights = values[:, 0]
            for _ in range(_POWER_STEPS):
                weights = np.einsum("ij,j->i", values, weights)
                weights = np.nan_to_num(weights / np.abs(weights).max())
            self.operator.add_product(self.rows, sample, weights, scores, self.pool)
        self.pool.finish()
        return scores

    def hand_over(self, kept: Array, successor: "KernelRows") -> None:
        """Pass what is stored for the places `kept` to their own, smaller matrix."""
        vars(self).pop("uncached_product", None)  # it may hold a sorted copy of the data


class CachedKernelRows(KernelRows):
    """Keeps the kernel rows of variables that moved, for when they move again."""

    is_cache = True

    def __init__(
        self, operator: KernelOperator, rows: Array, pool: ThreadPool, space: Array,
        class_rows: ClassRows | None = None,
    ) -> None:  # fmt: skip
        super().__init__(operator, rows, pool)
        self._class_rows = class_rows
        slots = min(len(rows), len(space) // len(rows))
        self._values = space[: slots * len(rows)].reshape(slots, len(rows))
        # Rows that find no place pass through the last slots.
        self._capacity = slots if slots == len(rows) else slots - min(_PASSING_SLOTS, slots // 2)
        self._slot_of = np.full(len(rows), -1)
        self._owners = np.empty(slots, np.int64)
        self._last_used = np.zeros(len(rows), np.int64)
        self._filled = self._passing = self._clock = 0
        self._newcomers, self._eager = np.empty(0, np.int64), False
        self._may_complete = operator.mirrors_blocks and slots == len(rows) and not class_rows
        self._is_complete = False  # its columns are then in the order of its slots

    @property
    def shrink_below(self) -> float:
        # Rows left out now are paid for again later, so shrink only to make room.
        return _SHRINK_FULL_BELOW if self._full else 0.0

    @property
    def _full(self) -> bool:
        return self._filled == self._capacity < len(self.rows)

    def worth_avoiding(self, free: int) -> Array | None:
        return self._slot_of < 0 if self._full and self._capacity >= _AMPLE * free else None

    def block(self, working_set: Array, variables: Variables) -> Array:
        if self._may_complete and self._filled >= _TELLING_SHARE * len(self.rows):
            self._may_complete = False
            if self._is_worth_completing(variables):
                self._complete()
        if self._is_complete:
            out = self.operator.empty_block(len(working_set), len(working_set))
            matrices.gather_symmetric(self._values, self._slot_of[working_set], out, self.pool)
            return out
        self._newcomers = working_set[self._slot_of[working_set] < 0]
        if self._eager:
            self._fetch(working_set, variables)
        slots = self._slot_of[working_set]
        known, unknown = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        if len(known) == 0:
            return super().block(working_set, variables)
        out = self.operator.empty_block(len(working_set), len(working_set))
        matrices.gather(self._values, slots[known], working_set, out, known, self.pool)
        if len(unknown):
            corner = super().block(working_set[unknown], variables)
            matrices.complete_symmetric(out, known, unknown, corner, self.pool)
        return out

    def add_product(self, moved: Array, weights: Array, variables: Variables) -> None:
        if self._is_complete:
            sums = np.zeros(len(self.rows))
            matrices.add_rows(self._values, self._slot_of[moved], weights, sums, self.pool)
            variables.gradient[:] += sums[self._slot_of]
            return
        self._clock += 1
        self._last_used[moved] = self._clock
        if len(self._newcomers) and self.operator.indexes_columns:
            self._eager = np.mean(self._last_used[self._newcomers] == self._clock) > _MOSTLY
        while len(moved):
            self._fetch(moved, variables)
            slots = self._slot_of[moved]
            stored = slots >= 0
            matrices.add_rows(
                self._values, slots[stored], weights[stored], variables.gradient, self.pool
            )
            moved, weights = moved[~stored], weights[~stored]
            self._slot_of[self._owners[self._capacity :][: self._passing]], self._passing = -1, 0

    def _is_worth_completing(self, variables: Variables) -> bool:
        """Whether completing the matrix pays. A deadline could not interrupt that work."""
        alpha, gradient, low, high, epsilon = variables
        slopes = gradient - intercept(variables)
        violating = (alpha == 0) & (
            (slopes > epsilon) & (high > 0) | (slopes < -epsilon) & (low < 0)
        )
        has_time, has_room = self.pool.deadline == math.inf, 2 * self._filled < len(self.rows)
        return has_time and has_room and violating[self._slot_of < 0].mean() >= _NEARLY_ALL

    def _complete(self) -> None:
        """The cached rows move to the last slots, and the others are computed as one triangle."""
        values, cached = self._values, self._filled
        order = np.append(np.flatnonzero(self._slot_of < 0), self._owners[:cached])
        slots, missing = np.arange(len(order)), len(order) - cached
        vars(self).pop("_write", None)
        matrices.gather(values, slots[:cached], order, values, slots[missing:], self.pool)
        self.operator.fill(rows := self.rows[order[:missing]], rows, values[:missing], self.pool)
        matrices.mirror(values, missing, len(order), self.pool)
        self._slot_of[order], self._is_complete = slots, True
        self._filled = 0  # so that `hand_over`, which needs columns in order, passes on nothing

    def _fetch(self, wanted: Array, variables: Variables) -> None:
        """Write as many of their missing rows as there is room for."""
        missing = wanted[self._slot_of[wanted] < 0]
        if not len(missing):
            return
        slots = self._claim(len(missing), wanted, variables)
        passing = np.arange(self._capacity + self._passing, len(self._values))
        passing = passing[: len(missing) - len(slots)]
        slots, self._passing = np.append(slots, passing), self._passing + len(passing)
        if len(missing := missing[: len(slots)]):
            self._write(self.rows[missing], self._values, slots, 0, self.pool)
            self._slot_of[missing], self._owners[slots] = slots, missing

    @cached_property
    def _write(self) -> RowWriter:
        shared = self._class_rows and self._class_rows.row_writer(self.rows)
        return shared or self.operator.row_writer(self.rows)

    def hand_over(self, kept: Array, successor: KernelRows) -> None:
        assert isinstance(successor, CachedKernelRows)
        super().hand_over(kept, successor)
        place = np.full(len(self.rows), -1)
        place[kept] = np.arange(len(kept))
        slots = np.flatnonzero(place[self._owners[: self._filled]] >= 0)[: successor._capacity]
        # The two share memory. Copying in order never overwrites a value that is still to be read.
        places = np.arange(len(slots))
        matrices.gather(self._values, slots, kept, successor._values, places, CALLING_THREAD)
        successor._filled = len(slots)
        owners = successor._owners[: len(slots)] = place[self._owners[slots]]
        successor._slot_of[owners] = np.arange(len(slots))
        self._slot_of[:], self._filled, self._is_complete = -1, 0, False
        vars(self).pop("_write", None)  # it may hold an index of the data

    def _claim(self, count: int, wanted: Array, variables: Variables) -> Array:
        """Up to `count` slots. Free variables take turns, so swapping them gains nothing."""
        slots = np.arange(self._filled, min(self._filled + count, self._capacity))
        if len(slots) < count:
            self._last_used[wanted], used = self._clock, self._last_used[wanted]
            owners = self._owners[: self._filled]
            alpha, idle = variables.alpha[owners], self._clock - self._last_used[owners]
            self._last_used[wanted] = used
            settled = (
                (alpha <= variables.low[owners]) | (alpha >= variables.high[owners]) | (alpha == 0)
            )
            spare = np.flatnonzero(idle > np.where(settled, 0, 2 * len(self.rows) / len(wanted)))
            evicted = spare[np.argsort(-idle[spare], kind="stable")[: count - len(slots)]]
            self._slot_of[owners[evicted]] = -1
            slots = np.concatenate([evicted, slots])
        self._filled = min(self._filled + count, self._capacity)
        return slots
