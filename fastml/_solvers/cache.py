"""Kernel values for the rows that a solver has in play, with or without a cache."""

from functools import cached_property

import numpy as np

from fastml._arrays import Array, row_blocks
from fastml._kernels.matrix import KernelMatrix, RowWriter
from fastml._native import matrices
from fastml._native.variables import Variables
from fastml._threads import Team

_PASSING_SLOTS = 128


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
        # Rows that find no place pass through the last slots.
        self._capacity = slots if slots == len(rows) else slots - min(_PASSING_SLOTS, slots // 2)
        self._slot_of = np.full(len(rows), -1)
        self._owners = np.empty(slots, np.int64)
        self._last_used = np.zeros(len(rows), np.int64)
        self._filled = self._clock = 0

    @property
    def shrink_below(self) -> float:
        # Rows left out now are paid for again later, so shrink only to make room.
        return 0.85 if self._filled == self._capacity < len(self.rows) else 0.0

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
        self._clock += 1
        self._last_used[moved] = self._clock
        missing = moved[self._slot_of[moved] < 0]
        if len(missing) and len(slots := self._claim(len(missing), len(moved), variables)):
            missing = missing[: len(slots)]
            self._write(self.rows[missing], self._store, slots)
            self._slot_of[missing], self._owners[slots] = slots, missing

        stored = self._slot_of[moved] >= 0
        self._add_rows(self._slot_of[moved[stored]], weights[stored], variables.gradient)
        moved, weights = moved[~stored], weights[~stored]
        for part in row_blocks(len(moved), 1, len(self._store) - self._capacity):
            slots = self._capacity + np.arange(part.stop - part.start)
            self._write(self.rows[moved[part]], self._store, slots)
            self._add_rows(slots, weights[part], variables.gradient)

    def _add_rows(self, slots: Array, weights: Array, sums: Array) -> None:
        self.team.over_rows(
            lambda part: matrices.add_rows(self._store, slots, weights, part.start, sums[part]),
            len(sums),
            len(slots),
        )

    @cached_property
    def _write(self) -> RowWriter:
        return self.kernel.row_writer(self.rows, self.team)

    def hand_over(self, kept: Array, heir: KernelRows) -> None:
        assert isinstance(heir, CachedKernelRows)
        place = np.full(len(self.rows), -1)
        place[kept] = np.arange(len(kept))
        slots = np.flatnonzero(place[self._owners[: self._filled]] >= 0)[: heir._capacity]
        # The two share memory. Copying in order never overwrites a value that is still to be read.
        for part in row_blocks(len(slots), len(kept), 1 << 24):
            matrices.gather(
                self._store, slots[part], kept, heir._store, np.arange(part.start, part.stop)
            )
        heir._filled = len(slots)
        owners = heir._owners[: len(slots)] = place[self._owners[slots]]
        heir._slot_of[owners] = np.arange(len(slots))
        self._slot_of[:], self._filled = -1, 0
        vars(self).pop("_write", None)  # it may hold an index of the data

    def _claim(self, count: int, moved: int, variables: Variables) -> Array:
        """Up to `count` slots. Free variables take turns, so swapping them gains nothing."""
        slots = np.arange(self._filled, min(self._filled + count, self._capacity))
        if len(slots) < count:
            owners = self._owners[: self._filled]
            alpha, idle = variables.alpha[owners], self._clock - self._last_used[owners]
            settled = (
                (alpha <= variables.low[owners]) | (alpha >= variables.high[owners]) | (alpha == 0)
            )
            spare = np.flatnonzero(idle > np.where(settled, 0, 2 * len(self.rows) / moved))
            evicted = spare[np.argsort(-idle[spare], kind="stable")[: count - len(slots)]]
            self._slot_of[owners[evicted]] = -1
            slots = np.concatenate([evicted, slots])
        self._filled = min(self._filled + count, self._capacity)
        return slots
