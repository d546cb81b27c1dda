"""An operator that keeps every kernel row that it has computed, for several problems to share."""

from collections.abc import Iterator

import numpy as np

from fastml._algebra import matrices
from fastml._arrays import Array, MatrixLike, row_blocks
from fastml._kernels.operator import VALUES_AT_ONCE, KernelOperator
from fastml._runtime.threads import ThreadPool

READING_CYCLES = 2.5  # for a float32 value


class SharedRows(KernelOperator):
    """It needs no lock: two threads that compute one row both write the same values."""

    cycles = READING_CYCLES

    def __init__(self, source: KernelOperator) -> None:
        self._source, self.dtype, self.thread_safe = source, source.dtype, source.thread_safe
        self.column_count = count = source.column_count
        self._values = np.empty((count, count), self.dtype)  # unwritten pages take no memory
        self._is_known = np.zeros(count, bool)

    @staticmethod
    def fit_in(source: KernelOperator, memory: int) -> bool:
        return source.dtype.itemsize * source.column_count**2 <= memory

    def fill(self, rows: Array, columns: Array | None, out: Array, pool: ThreadPool) -> None:
        self._compute(rows, pool)
        matrices.gather(self._values, rows, self._listed(columns), out, np.arange(len(rows)), pool)

    def add_product(
        self, rows: Array, columns: Array | None, weights: Array, sums: Array, pool: ThreadPool
    ) -> None:
        """The columns are read as whole rows, since picking from those touches as much memory."""
        self._compute(columns := self._listed(columns), pool)
        totals = np.zeros(self.column_count)
        matrices.add_rows(self._values, columns, weights, totals, pool)
        sums += totals[rows]

    def with_rows(self, X: MatrixLike) -> Iterator[tuple[slice, KernelOperator]]:
        return self._source.with_rows(X)

    def value_errors(self, rows: Array) -> Array:
        return self._source.value_errors(rows)

    def _compute(self, wanted: Array, pool: ThreadPool) -> None:
        missing = wanted[~self._is_known[wanted]]
        for part in row_blocks(len(missing), self.column_count, 4 * VALUES_AT_ONCE):
            values = np.empty((part.stop - part.start, self.column_count), self.dtype)
            self._source.fill(missing[part], None, values, pool)
            self._values[missing[part]] = values
            self._is_known[missing[part]] = True
