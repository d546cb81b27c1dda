"""Kernel rows that the pairs of classes share.

A pair's kernel row has a part for each of its two classes. The part for the row's own class is the
same in all pairs, so it is computed once. The other part belongs to this pair alone.
"""

import threading
from functools import lru_cache

import numpy as np

from fastml._algebra._loops import matrices
from fastml._arrays import Array
from fastml._kernels.operator import KernelOperator, RowWriter
from fastml._runtime.threads import ThreadPool

_PREPARED_CLASSES = 32  # at a time; an index of sparse rows has an entry for every feature


class ClassRows:
    """`members` are each class's rows. Kernel rows are kept until they fill `memory` bytes."""

    def __init__(
        self, operator: KernelOperator, labels: Array, members: list[Array], memory: int
    ) -> None:
        self._labels, self._members, self._lock = labels, members, threading.Lock()
        self._writer_of = lru_cache(_PREPARED_CLASSES)(
            lambda own: operator.row_writer(self._members[own])
        )
        dtype = operator.dtype
        slots = memory // (sum(map(len, members)) * dtype.itemsize)
        self._values = [np.empty((min(len(m), slots), len(m)), dtype) for m in self._members]
        self._filled, self._slot_of = [0] * len(self._members), np.full(len(labels), -1)

    def row_writer(self, columns: Array) -> RowWriter | None:
        """If the columns are two whole classes."""
        one, other = self._labels[columns[[0, -1]]].tolist()
        if not np.array_equal(columns, np.append(self._members[one], self._members[other])):
            return None

        def write(rows: Array, out: Array, places: Array, first: int, pool: ThreadPool) -> None:
            self._write_part(one, rows, out, places, first, pool)
            self._write_part(other, rows, out, places, first + len(self._members[one]), pool)

        return write

    def _write_part(
        self, own: int, rows: Array, out: Array, places: Array, first: int, pool: ThreadPool
    ) -> None:
        values, is_own, slots = self._values[own], self._labels[rows] == own, self._slot_of[rows]
        width, starts = values.shape[1], places * out.shape[1] + first
        known = is_own & (slots >= 0)
        matrices.copy_runs(values, slots[known] * width, out, starts[known], width)
        self._writer_of(own)(rows[~known], out, places[~known], first, pool)
        with self._lock:  # another pair may have added some of them meanwhile
            filled = self._filled[own]
            new = (is_own & (self._slot_of[rows] < 0)).nonzero()[0][: len(values) - filled]
            slots, self._filled[own] = np.arange(filled, filled + len(new)), filled + len(new)
        matrices.copy_runs(out, starts[new], values, slots * width, width)
        self._slot_of[rows[new]] = slots
