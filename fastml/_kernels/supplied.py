"""The operators of kernels that the user supplies, as a matrix or as a function."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fastml._algebra import matrices
from fastml._arrays import (
    Array,
    Matrix,
    MatrixLike,
    UserInput,
    all_finite,
    as_dense,
    count_rows,
    read_only,
    row_blocks,
    take_rows,
    thinned,
)
from fastml._kernels.functions import UserKernel
from fastml._kernels.operator import VALUES_AT_ONCE, KernelOperator
from fastml._kernels.shared import SharedRows
from fastml._runtime.threads import ThreadPool

PROBED_ROWS = 64  # for a look at a user's function, which may be slow
_COLUMNS_AT_ONCE = 1024  # so that each call gets a squarish block


def precomputed_columns(X: Matrix, numbers: Array) -> Array:
    """A precomputed kernel as a function, for which a training row is just its number."""
    return X.take(numbers, axis=1) if isinstance(X, np.ndarray) else as_dense(X[:, numbers])


class CallableOperator(KernelOperator):
    """The function is called on bounded blocks, and a user's from the calling thread only."""

    worth_caching = True

    def __init__(self, function: UserKernel, rows: UserInput, columns: UserInput) -> None:
        self._function, self._rows, self._columns = function, rows, columns
        self.column_count, self.thread_safe = count_rows(columns), function is precomputed_columns

    def fill(self, rows: Array, columns: Array | None, out: Array, pool: ThreadPool) -> None:
        for part, values in self._blocks(rows, columns):
            out[part, : values.shape[1]] = values

    def add_product(
        self, rows: Array, columns: Array | None, weights: Array, sums: Array, pool: ThreadPool
    ) -> None:
        count = self.column_count if columns is None else len(columns)
        for some in row_blocks(count, 1, count if columns is None else _COLUMNS_AT_ONCE):
            for part, values in self._blocks(rows, None if columns is None else columns[some]):
                sums[part] += np.einsum("ij,j->i", values, weights[some])

    def with_rows(self, X: MatrixLike) -> Iterator[tuple[slice, KernelOperator]]:
        yield slice(0, count_rows(X)), CallableOperator(self._function, X, self._columns)

    def value_errors(self, rows: Array) -> Array:
        return np.full(len(rows), self._sampled_error)

    @cached_property
    def _sampled_error(self) -> float:
        sample = thinned(np.arange(self.column_count), PROBED_ROWS)
        diagonal = self.block(sample, sample, ThreadPool(1)).diagonal()
        return float(_errors_from_diagonal(diagonal).max())

    def for_several_problems(self, memory: int) -> KernelOperator:
        return SharedRows(self) if SharedRows.fit_in(self, memory) else self

    def _blocks(self, rows: Array, columns: Array | None) -> Iterator[tuple[slice, Array]]:
        right = self._columns if columns is None else take_rows(self._columns, columns)
        for part in row_blocks(len(rows), count := count_rows(right), VALUES_AT_ONCE):
            values = self._function(take_rows(self._rows, rows[part]), right)
            values = np.asarray(values.toarray() if hasattr(values, "nnz") else values, np.float64)
            if values.shape != (expected := (part.stop - part.start, count)):
                raise ValueError(
                    f"The kernel function returned shape {values.shape} for inputs of "
                    f"{expected[0]} and {count} rows; it must return shape {expected}."
                )
            if not all_finite(values):
                raise ValueError("The kernel function returned NaN or infinity. Check it, and X.")
            yield part, values


class PrecomputedOperator(KernelOperator):
    """The `used` rows and columns of a symmetric float32 or float64 matrix, read where it lies."""

    cycles = 2.0

    def __init__(self, matrix: Array, used: Array) -> None:
        self._matrix, self._used, self.column_count = read_only(matrix), used, len(used)

    def fill(self, rows: Array, columns: Array | None, out: Array, pool: ThreadPool) -> None:
        rows, columns = self._used[rows], self._used[self._listed(columns)]
        matrices.gather(self._matrix, rows, columns, out, np.arange(len(rows)), pool)

    def add_product(
        self, rows: Array, columns: Array | None, weights: Array, sums: Array, pool: ThreadPool
    ) -> None:
        rows, columns = self._used[rows], self._used[self._listed(columns)]
        matrices.add_gathered_rows(self._matrix, columns, weights, rows, sums, pool)

    def with_rows(self, X: UserInput) -> Iterator[tuple[slice, KernelOperator]]:
        yield slice(0, len(X)), CallableOperator(precomputed_columns, X, self._used)

    def value_errors(self, rows: Array) -> Array:
        return _errors_from_diagonal(self._matrix.diagonal()[self._used[rows]])


def _errors_from_diagonal(diagonal: Array) -> Array:
    lengths = np.sqrt(np.abs(diagonal), dtype=np.float64)
    return 4 * lengths * lengths.max() * np.finfo(np.float64).eps
