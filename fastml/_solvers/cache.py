"""Kernel values for the rows that a solver has in play, with or without a cache."""

import numpy as np

from fastml._arrays import Array, row_blocks
from fastml._kernels.matrix import KernelMatrix
from fastml._native import matrices
from fastml._native.variables import Variables
from fastml._threads import Team


class KernelRows:
    """K[rows, rows], indexed by place in `rows`. Computes every value each time."""

    keeps_rows = False

    def __init__(self, kernel: KernelMatrix, rows: Array, team: Team) -> None:
        self.kernel, self.rows, self.team = kernel, rows, team

    @property
    def shrink_below(self) -> float:
        """Shrinking pays when fewer than this share of the rows would stay."""
        return 0.65

    def block(self, members: Array) -> Array:
        rows = self.rows[members]
        return self.kernel.block(rows, rows, self.team)

    def add_product(self, moved: Array, weights: Array, variables: Variables) -> None:
        """variables.gradient += K[:, moved] @ weights"""
        self.kernel.add_product(self.rows, self.rows[moved], weights, variables.gradient, self.team)

    def hand_over(self, kept: Array, heir: "KernelRows") -> None:
        """Pass what is stored for the places `kept` to their own, smaller matrix."""


class CachedKernelRows(KernelRows):
    """Keeps the kernel rows of variables that moved, for when they move again."""

    keeps_rows = True

    def __init__(self, kernel: KernelMatrix, rows: Array, team: Team, space: Array) -> None:
        super().__init__(kernel, rows, team)
        slots = min(len(rows), len(space) // len(rows))
        self._store = space[: slots * len(rows)].reshape(slots, len(rows))
        self._slot_of = np.full(len(rows), -1)
        self._owners = np.empty(slots, np.int64)
        self._last_used = np.zeros(slots, np.int64)
        self._filled = self._clock = 0

    @property
    def shrink_below(self) -> float:
        # Rows left out now are paid for again later, so shrink only to make room.
        return 0.85 if self._filled == len(self._store) < len(self.rows) else 0.0

    def block(self, members: Array) -> Array:
        slots = self._slot_of[members]
        known, unknown = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        if len(known) == 0:
            return super().block(members)
        out = self.kernel.empty_block(len(members), len(members))
        matrices.gather(self._store, slots[known], members, out, known)
        if len(unknown):
            rows = self.rows[members[unknown]]
            matrices.complete_symmetric(
                out, known, unknown, self.kernel.block(rows, rows, self.team)
            )
        return out

    def add_product(self, moved: Array, weights: Array, variables: Variables) -> None:
        # A working set may be larger than the cache.
        for part in row_blocks(len(moved), 1, len(self._store)):
            self._add_rows(moved[part], weights[part], variables)

    def _add_rows(self, moved: Array, weights: Array, variables: Variables) -> None:
        self._clock += 1
        self._last_used[self._slot_of[moved[self._slot_of[moved] >= 0]]] = self._clock
        missing = moved[self._slot_of[moved] < 0]
        if len(missing):
            self._fetch(missing, self._claim(len(missing), variables))
        slots, sums = self._slot_of[moved], variables.gradient
        self.team.over_rows(
            lambda part: matrices.add_rows(self._store, slots, weights, part.start, sums[part]),
            len(sums),
            len(moved),
        )

    def hand_over(self, kept: Array, heir: KernelRows) -> None:
        assert isinstance(heir, CachedKernelRows)
        place = np.full(len(self.rows), -1)
        place[kept] = np.arange(len(kept))
        slots = np.flatnonzero(place[self._owners[: self._filled]] >= 0)
        # The two share memory. Copying in order never overwrites a value that is still to be read.
        for part in row_blocks(len(slots), len(kept), 1 << 24):
            matrices.gather(
                self._store, slots[part], kept, heir._store, np.arange(part.start, part.stop)
            )
        heir._filled = len(slots)
        heir._assign(place[self._owners[slots]], np.arange(len(slots)))
        self._slot_of[:], self._filled = -1, 0

    def _claim(self, count: int, variables: Variables) -> Array:
        unused = np.arange(self._filled, min(self._filled + count, len(self._store)))
        if len(unused) < count:
            owners, last_used = self._owners[: self._filled], self._last_used[: self._filled]
            alpha = variables.alpha[owners]
            free = (alpha > variables.low[owners]) & (alpha < variables.high[owners]) & (alpha != 0)
            # Variables take turns, so among free ones the latest used is the last needed again.
            worth = np.where(free, 2 * self._clock - last_used, last_used)
            worth[last_used == self._clock] = 3 * self._clock
            evicted = np.argsort(worth, kind="stable")[: count - len(unused)]
            self._slot_of[owners[evicted]] = -1
            unused = np.concatenate([evicted, unused])
        self._filled = min(self._filled + count, len(self._store))
        return unused

    def _assign(self, owners: Array, slots: Array) -> None:
        self._slot_of[owners], self._owners[slots], self._last_used[slots] = (
            slots,
            owners,
            self._clock,
        )

    def _fetch(self, missing: Array, slots: Array) -> None:
        self.kernel.fill_transposed(self.rows, self.rows[missing], self._store, slots, self.team)
        self._assign(missing, slots)
