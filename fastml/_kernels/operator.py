"""The kernel operator: all that training, prediction, landmarks and clusters ask of the data."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from fastml._arrays import (
    Array,
    Matrix,
    MatrixLike,
    aligned_empty,
    count_rows,
    round_up,
    row_blocks,
)
from fastml._jit.simd import VECTOR_BYTES
from fastml._kernels.expansion import Expansion
from fastml._kernels.interpolation import Interpolation
from fastml._kernels.points import DensePoints
from fastml._runtime.threads import CALLING_THREAD, ThreadPool

# write(rows, out, places, first, pool) puts K[rows, columns] into out[places], from column `first`.
RowWriter = Callable[[Array, Array, Array, int, ThreadPool], None]
# add(columns, weights, sums) adds K[rows, columns] @ weights to the sums.
Product = Callable[[Array, Array, Array], None]

VALUES_AT_ONCE = 1 << 19  # kernel values held by one thread on their way elsewhere


class KernelOperator(ABC):
    """A kernel matrix that is never held whole. It gives a block, or a product with a vector.

    `rows` and `columns` are arrays of numbers, and None is every column. A new operator has the
    same points as rows and as columns; `with_rows` gives it others. Another device would need the
    four abstract methods. The rest are conveniences, and hints that change only the speed.
    """

    dtype: np.dtype[np.floating] = np.dtype(np.float64)
    column_count: int
    cycles = 1.0  # of the processor, for one value
    worth_caching = False  # whether computing a value costs much more than reading one
    may_be_cached = False  # whether even a cheaper value may be, once it is needed again and again
    indexes_columns = False  # which makes a small block costly
    mirrors_blocks = False  # whether `fill` computes one triangle, where `rows is columns`
    splits_by_rows = False  # whether a product for some of the rows costs only their share
    is_bounded = False  # whether no value is over 1
    thread_safe = True
    features: float = math.inf  # the width of `feature_rows`, where there are any

    @abstractmethod
    def fill(self, rows: Array, columns: Array | None, out: Array, pool: ThreadPool) -> None:
        """Write K[rows, columns] into the first columns of `out`."""

    @abstractmethod
    def add_product(
        self, rows: Array, columns: Array | None, weights: Array, sums: Array, pool: ThreadPool
    ) -> None:
        """sums += K[rows, columns] @ weights. The weights may be padded with zeros.

        It may be deferred; see `ThreadPool.deferring`. An operator that defers any product
        finishes it in its next one, unless that has an empty list of columns.
        """

    @abstractmethod
    def with_rows(self, X: MatrixLike) -> Iterator[tuple[slice, "KernelOperator"]]:
        """Slices that cover X, each with the operator between its rows and these columns."""

    @abstractmethod
    def value_errors(self, rows: Array) -> Array:
        """The most by which rounding can change one value in each of these rows."""

    @property
    def skipped_value(self) -> float:
        """The largest value that a product may leave out."""
        return 0.0

    @property
    def cost_share(self) -> float:
        """Of `cycles`, that a value costs in a long product. Below 1, the rows are sorted."""
        return 1.0

    @property
    def near_share(self) -> float:
        """The share of the values that a product cannot leave out."""
        return 1.0

    @property
    def expansion(self) -> Expansion | None:
        """Of a polynomial kernel. With one, a product costs rows + columns."""
        return None

    def _listed(self, columns: Array | None) -> Array:
        return np.arange(self.column_count) if columns is None else columns

    def block(self, rows: Array, columns: Array, pool: ThreadPool) -> Array:
        """K[rows, columns], each row padded with zeros to whole vectors."""
        out = self.empty_block(len(rows), len(columns))
        self.fill(rows, columns, out, pool)
        return out

    def empty_block(self, rows: int, columns: int) -> Array:
        pitch = round_up(columns, VECTOR_BYTES // self.dtype.itemsize)
        out = aligned_empty((rows, pitch), self.dtype)
        out[:, columns:] = 0
        return out

    def whole_matrix(self, pool: ThreadPool) -> Array:
        """Of an operator whose rows are its columns."""
        out = np.empty((self.column_count, self.column_count), self.dtype)
        self.fill(np.arange(self.column_count), None, out, pool)
        return out

    def takes_directly(self, X: MatrixLike) -> bool:
        """Whether X has so few rows that the next two methods do without `with_rows`."""
        return False

    def block_for(self, X: MatrixLike, out: Array | None = None) -> Array:
        """K(X, every column), on the calling thread."""
        out = np.empty((count_rows(X), self.column_count), self.dtype) if out is None else out
        for part, operator in self.with_rows(X):
            operator.fill(np.arange(part.stop - part.start), None, out[part], CALLING_THREAD)
        return out

    def add_product_for(self, X: MatrixLike, weights: Array, sums: Array, pool: ThreadPool) -> None:
        """sums += K(X, every column) @ weights"""
        for part, operator in self.with_rows(X):
            operator.add_product(np.arange(part.stop - part.start), None, weights, sums[part], pool)

    def product_into(self, rows: Array, pool: ThreadPool) -> Product:
        """For a solver, which multiplies the same rows by many columns in turn."""
        return lambda columns, weights, sums: self.add_product(rows, columns, weights, sums, pool)

    def interpolation(self, rows: Array, columns: int, pool: ThreadPool) -> Interpolation | None:
        """A way to multiply these rows by so many columns without computing each value."""
        return None

    def add_long_product(
        self, rows: Array, columns: Array, weights: Array, sums: Array, pool: ThreadPool
    ) -> float:
        """`add_product`, by fast summation or symmetry where they pay. Returns its cost in values.

        Unlike in `add_product`, a row's rounding may depend on which other rows there are.
        """
        self.add_product(rows, columns, weights, sums, pool)
        return len(rows) * len(columns)

    def seconds_per_value(self, rows: Array, columns: Array, pool: ThreadPool) -> float:
        """By timing a product. It is made twice, since the first may have to compile."""
        add, weights, times = self.product_into(rows, pool), np.ones(len(columns)), []
        for _ in range(2):
            started = time.perf_counter()
            add(columns, weights, np.zeros(len(rows)))
            times.append(time.perf_counter() - started)
        return min(times) / (len(rows) * len(columns))

    def row_writer(self, columns: Array) -> RowWriter:
        """For a cache, which asks for a few rows at a time and always the same columns."""

        def write(rows: Array, out: Array, places: Array, first: int, pool: ThreadPool) -> None:
            for part in row_blocks(len(rows), len(columns), VALUES_AT_ONCE):
                values = self.block(rows[part], columns, pool)[:, : len(columns)]
                out[places[part], first : first + len(columns)] = values

        return write

    def in_float32(self) -> "KernelOperator | None":
        """A faster and rougher copy, if there is one."""
        return None

    def for_several_problems(self, memory: int) -> "KernelOperator":
        """One that computes no value twice, if that pays and needs no more than these bytes."""
        return self

    def dense_points(self) -> DensePoints | None:
        """The rows, for compiled code to use, if they are dense."""
        return None

    def feature_rows(self, rows: Array, pool: ThreadPool) -> Matrix:
        """Vectors whose dot products are the kernel values. They must not be modified."""
        raise NotImplementedError

    def first_equal_rows(self, targets: Array) -> Array | None:
        """For each row, the first that has the same values and target, if that is worth knowing."""
        return None
