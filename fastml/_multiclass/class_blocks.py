"""Kernel blocks that small pairs of classes share.

Consecutive classes form *groups*. All pairs between two groups need the same three blocks: one
within each group, and one between them. A group of several classes spares Python a call for each.
"""

from functools import lru_cache

import numpy as np

from fastml._arrays import Array
from fastml._kernels.operator import KernelOperator
from fastml._multiclass._loops.small_problems import Blocks
from fastml._multiclass.pairs import ClassPairs
from fastml._runtime.threads import CALLING_THREAD, ThreadPool

_MOST_SHARED_ROWS = 2048  # of one group for all classes


class ClassBlocks:
    """A group has up to `group_rows`, unless it is one class, or all classes."""

    def __init__(
        self, operator: KernelOperator, pairs: ClassPairs, group_rows: int, cache_bytes: int,
        pool: ThreadPool,
    ) -> None:  # fmt: skip
        self._operator, self._pairs, order = operator, pairs, pairs.order
        self.of_all: Blocks | None = None
        if len(pairs) == 1 or (
            len(order) <= _MOST_SHARED_ROWS and 8 * len(order) ** 2 <= cache_bytes
        ):
            self.of_all = Blocks((operator.block(order, order, pool),) * 3, True, (0, 0))
            return
        self._tops, self._group_of, top = [0], np.empty(len(pairs.sizes), np.int64), 0
        for own, size in enumerate(pairs.sizes.tolist()):
            if top > self._tops[-1] and top + size > self._tops[-1] + group_rows:
                self._tops.append(top)
            self._group_of[own], top = len(self._tops) - 1, top + size
        rows = self._rows = np.split(order, self._tops[1:])
        # The first group changes seldom, so it is packed or indexed once for many blocks.
        self._writer_of = lru_cache(pool.size + 1)(lambda own: operator.row_writer(rows[own]))
        widest = max(group_rows, min(_MOST_SHARED_ROWS, int(pairs.sizes.max())))
        self._within = lru_cache(max(2, cache_bytes // (16 * widest**2)))(  # in half the cache
            lambda own: operator.block(rows[own], rows[own], CALLING_THREAD)
        )

    def batches(self, chosen: Array) -> list[Array]:
        """These pairs, in lists that share their blocks."""
        first, second = self._group_of[self._pairs.classes[chosen].T]
        order = np.argsort(keys := first * len(self._tops) + second, kind="stable")
        return np.split(chosen[order], np.flatnonzero(np.diff(keys[order])) + 1)

    def of(self, pair: int) -> Blocks:
        first, second = self._group_of[self._pairs.classes[pair]].tolist()
        within, tops = self._within(first), (self._tops[first], self._tops[second])
        if first == second:
            return Blocks((within,) * 3, True, tops)
        rows = self._rows[second]
        between = np.empty((len(rows), len(within)))
        self._writer_of(first)(rows, between, np.arange(len(rows)), 0, CALLING_THREAD)
        return Blocks((within, between, self._within(second)), False, tops)
