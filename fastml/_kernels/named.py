"""The operator of the named kernels, on dense or sparse rows."""

import copy
import threading
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np
import scipy.sparse as sp

from fastml._algebra.hashed_features import HASHED_FROM
from fastml._arrays import Array, Matrix, UserInput, as_dense, mixed_order, round_up, row_blocks
from fastml._jit.simd import VECTOR_BYTES
from fastml._kernels._loops.sparse import TILE_ROWS
from fastml._kernels._loops.tiles import Output
from fastml._kernels.boxes import BoxedProduct, BoxedRows, Boxing
from fastml._kernels.expansion import Expansion
from fastml._kernels.functions import Kernel
from fastml._kernels.gram import fill_symmetric, is_worth_mirroring, kernel_matrix
from fastml._kernels.interpolation import Interpolation
from fastml._kernels.operator import VALUES_AT_ONCE, KernelOperator, Product, RowWriter
from fastml._kernels.points import (
    DensePoints,
    Points,
    SparsePoints,
    Sweep,
    as_points,
    padded,
    stored_in,
    summed_both_ways,
    summed_into,
)
from fastml._kernels.quantised import quantised
from fastml._kernels.shared import READING_CYCLES, SharedRows
from fastml._kernels.tables import dense_if_full, first_equal_rows
from fastml._runtime.threads import CALLING_THREAD, ThreadPool

_BAND_VALUES = 1 << 16  # transposed while they are still in the second cache
_PACKED_BYTES = 4 << 20  # of columns at one time, which bounds memory and the length of a task
# Norms, gamma and kernel values inside these limits leave float32 room for their products.
_FLOAT32_RANGE = 1e-12, 1e12
_CYCLES_PER_CACHED_BYTE = 1.5  # to store a value, and read it when its turn comes
_CACHES_CHEAP_DENSE_VALUES = VECTOR_BYTES < 128  # AVX-512 computes one as soon as it reads one
_FEWEST_BOXED, _REPAY_BOXES = 1024, 512  # rows that make tight boxes, and columns that repay them
_CYCLES_PER_BOXED_ROW = 2000  # to sort and pack it, on one thread
_FEW_ROWS_PER_BYTE = 0.25  # of a sparse row; for more, an index of the columns repays itself
_SPARSE_ROW_VALUES = 64  # reading a row's entries takes as long as so many kernel values
_LONG_RUN = 256  # columns; they often come by class, and sums of one sign cost float32 digits
# A cache's columns are cut into stretches, so that threads need not all read the same ones.
_STRETCH, _MOST_STRETCHES = 2048, 8
_FEWEST_DENSE_ROWS = 48  # in a task; they repay reading a stretch
# Symmetry is worth using in a part of a product that has this share of its values, and this cost.
_MIRRORED_SHARE, _MIRRORED_CYCLES = 0.1, 6e7
_FEWEST_BANDS = 6  # of a symmetric product; each one's corner is computed whole
_DIRECT_CYCLES = 1_000_000  # of a prediction; so little work needs neither threads nor blocks
_MOST_ROWS = 1 << 20  # of other rows at a time; each has a number, and a sparse one a norm


class NamedOperator(KernelOperator):
    splits_by_rows = True

    def __init__(
        self, kernel: Kernel, rows: Points, columns: Points, boxing: Boxing | None = None
    ) -> None:
        """`boxing` is that of the columns, if another operator has it already."""
        self._kernel, self._rows, self._columns = kernel, rows, columns
        self._column_boxing = boxing or Boxing(columns)
        self.dtype, self.cycles, self.column_count = rows.dtype, rows.cycles, columns.shape[0]
        self.is_bounded = kernel.function.is_bounded
        self.indexes_columns = isinstance(columns, SparsePoints)
        self.worth_caching = rows.cycles > rows.dtype.itemsize * _CYCLES_PER_CACHED_BYTE
        self.may_be_cached = self.indexes_columns or _CACHES_CHEAP_DENSE_VALUES
        self.mirrors_blocks = rows is columns and is_worth_mirroring(rows)
        self._float32_lock = threading.Lock()

    @staticmethod
    def of(kernel: Kernel, X: Matrix, pool: ThreadPool = CALLING_THREAD) -> "NamedOperator":
        (points,) = as_points(kernel.formula, dense_if_full(X), pool=pool)
        return NamedOperator(kernel, points, points)

    def fill(self, rows: Array, columns: Array | None, out: Array, pool: ThreadPool) -> None:
        if rows is columns and self.mirrors_blocks:
            fill_symmetric(self._rows, rows, out, pool)
            return
        points = self._columns
        sweep = points.sweep_all if columns is None else points.sweep_over(columns, pool)
        sweep(self._rows, rows, stored_in(out), pool)

    def whole_matrix(self, pool: ThreadPool) -> Array:
        return kernel_matrix(self._rows, self._columns, pool)

    def add_product(
        self, rows: Array, columns: Array | None, weights: Array, sums: Array, pool: ThreadPool
    ) -> None:
        if columns is not None and self._add_expanded(rows, columns, weights, sums, pool):
            return
        if columns is not None and len(columns) > _LONG_RUN and self.dtype == np.float32:
            order = mixed_order(len(columns))
            columns, weights = columns[order], weights[order]
        few = _FEW_ROWS_PER_BYTE * self._columns.row_bytes
        if columns is None and self._column_boxing.is_worthwhile:
            self._column_boxing.all_rows.add_transposed_product(
                self._rows, rows, weights, sums, pool
            )
        elif columns is None:
            self._add_swept(self._columns.sweep_all, rows, weights, sums, pool)
        elif len(columns) >= _REPAY_BOXES and self._worth_boxing(rows):
            self.product_into(rows, pool)(columns, weights, sums)
        elif self.indexes_columns and 0 < len(rows) < min(few, len(columns) / 8):
            pool.finish()
            sums += self._product_with_rows_indexed(rows, columns, weights, pool)
        else:
            step = self._columns_at_once
            for first in range(0, len(columns), step):
                sweep = self._columns.sweep_over(columns[first : first + step], pool)
                self._add_swept(sweep, rows, weights[first : first + step], sums, pool)

    def _product_with_rows_indexed(
        self, rows: Array, columns: Array, weights: Array, pool: ThreadPool
    ) -> Array:
        """For a few rows, an index of the columns would cost more than the values."""
        sweep = self._rows.sweep_over(rows, pool)

        def work(first: int, stop: int, sums: Array) -> None:
            for band in row_blocks(stop - first, len(rows), _BAND_VALUES):
                values = self.empty_block(band.stop - band.start, len(rows))
                sweep(self._columns, columns[first:stop][band], stored_in(values), CALLING_THREAD)
                sums += np.einsum("i,ij->j", weights[first:stop][band], values[:, : len(rows)])

        cycles = (len(rows) + _SPARSE_ROW_VALUES) * self.cycles
        return pool.sum_over_rows(work, len(columns), cycles, (len(rows),))

    def product_into(self, rows: Array, pool: ThreadPool) -> Product:
        if not self._worth_boxing(rows):
            return super().product_into(rows, pool)
        columns = self._column_boxing.points
        return BoxedProduct(BoxedRows(self._row_boxing, rows, pool), columns, pool)

    def add_long_product(
        self, rows: Array, columns: Array, weights: Array, sums: Array, pool: ThreadPool
    ) -> float:
        if interpolation := self.interpolation(rows, len(columns), pool):
            interpolation.add_product(self._columns.given[columns], weights, sums, pool)
            others = sums[left := interpolation.left(pool)]
            self.add_product(rows[left], columns, weights, others, pool)
            sums[left] = others
            return interpolation.cost
        return (
            self._add_expanded(rows, columns, weights, sums, pool)
            or self._add_mirrored(rows, columns, weights, sums, pool)
            or super().add_long_product(rows, columns, weights, sums, pool)
        )

    def _add_mirrored(
        self, rows: Array, columns: Array, weights: Array, sums: Array, pool: ThreadPool
    ) -> float:
        """Returns its cost in values, or 0 if too few points are both rows and columns."""
        values = len(rows) * len(columns)
        enough = max(_MIRRORED_SHARE * values, _MIRRORED_CYCLES / self.cycles)
        if self._rows is not self._columns or min(len(rows), len(columns)) ** 2 <= enough:
            return 0.0
        places = np.full(self.column_count, -1)
        places[rows] = np.arange(len(rows))  # of a row that is listed twice, either will do
        in_columns = np.flatnonzero(places[columns] >= 0)
        if len(in_rows := places[columns[in_columns]]) ** 2 <= enough:
            return 0.0
        both, for_both = rows[in_rows], sums[in_rows]
        self._add_symmetric_product(both, weights[in_columns], for_both, pool)
        rest = np.delete(columns, in_columns), np.delete(weights, in_columns)
        self.add_product(both, *rest, for_both, pool)
        others = np.delete(np.arange(len(rows)), in_rows)
        self.add_product(rows[others], columns, weights, for_others := sums[others], pool)
        sums[in_rows], sums[others] = for_both, for_others
        return values - len(both) ** 2 // 2

    def _add_symmetric_product(
        self, rows: Array, weights: Array, sums: Array, pool: ThreadPool
    ) -> None:
        """sums += K[rows, rows] @ weights"""
        order, own = mixed_order(len(rows)), np.zeros(len(rows))  # see _LONG_RUN
        rows, weights = rows[order], weights[order].astype(np.float64, copy=False)
        if self._worth_boxing(rows):
            BoxedRows(self._row_boxing, rows, pool).add_symmetric_product(weights, own, pool)
        else:
            step = min(self._columns_at_once, round_up(1 + len(rows) // _FEWEST_BANDS, 128))
            for band in row_blocks(len(rows), 1, step):
                self._add_band(
                    rows[band.start :], step, weights[band.start :], own[band.start :], pool
                )
        sums[order] += own

    def _add_band(
        self, rows: Array, width: int, weights: Array, sums: Array, pool: ThreadPool
    ) -> None:
        """The first columns of K[rows, rows], and the first rows as their mirror image."""
        sweep = self._columns.sweep_over(rows[:width], pool)
        along, across = padded(weights[:width], self.dtype), weights.copy()
        across[:width] = 0  # the corner is its own mirror image

        def work(first: int, stop: int, column_sums: Array) -> None:
            output = summed_into(along, sums[first:stop])
            output = summed_both_ways(output, across[first:stop], column_sums)
            sweep(self._rows, rows[first:stop], output, CALLING_THREAD)

        mirrored = pool.sum_over_rows(work, len(rows), len(along) * self.cycles, along.shape)
        sums[:width] += mirrored[: len(sums)]

    @property
    def _columns_at_once(self) -> int:
        return round_up(1 + int(_PACKED_BYTES / (self._columns.row_bytes + 1024)), 256)

    def interpolation(self, rows: Array, columns: int, pool: ThreadPool) -> Interpolation | None:
        if not self.skipped_value:
            return None
        sorting = _CYCLES_PER_BOXED_ROW / max(1, columns) if self._worth_boxing(rows) else 0
        cycles = self.cycles * self.cost_share + sorting
        return Interpolation.if_worthwhile(self._rows, rows, columns, cycles, pool)

    @cached_property
    def expansion(self) -> Expansion | None:
        return Expansion.if_possible(self._columns)

    def _add_expanded(
        self, rows: Array, columns: Array, weights: Array, sums: Array, pool: ThreadPool
    ) -> float:
        if not (self.expansion and (cost := self.expansion.cost(len(rows), len(columns)))):
            return 0.0
        coefficients = self.expansion.coefficients(columns, weights, pool)
        pool.finish()
        self.expansion.add_values(self._rows, rows, coefficients[None], sums[:, None], pool)
        return cost

    def add_polynomials_for(
        self, X: Matrix, coefficients: Array, sums: Array, pool: ThreadPool
    ) -> None:
        """As `Expansion.add_values`, for all rows of X."""
        assert self.expansion
        for part, operator in self.with_rows(X):
            rows = np.arange(part.stop - part.start)
            self.expansion.add_values(operator._rows, rows, coefficients, sums[part], pool)

    def _worth_boxing(self, rows: Array) -> bool:
        return len(rows) >= _FEWEST_BOXED and self._row_boxing.is_worthwhile

    @property
    def skipped_value(self) -> float:
        return self._row_boxing.negligible if self._row_boxing.is_possible else 0.0

    @property
    def cost_share(self) -> float:
        return self._row_boxing.cost_share if self._row_boxing.is_worthwhile else 1.0

    @property
    def near_share(self) -> float:
        return self._row_boxing.near_share if self._row_boxing.is_possible else 1.0

    def _add_swept(
        self, sweep: Sweep, rows: Array, weights: Array, sums: Array, pool: ThreadPool
    ) -> None:
        sweep(self._rows, rows, summed_into(padded(weights, self.dtype), sums), pool)

    def with_rows(self, X: Matrix) -> Iterator[tuple[slice, "NamedOperator"]]:
        """X may be of either form and precision. Any conversion is made a block at a time."""
        (count, width), columns = X.shape, self._columns
        if width != columns.given.shape[1]:  # compiled code must never see this
            raise ValueError(f"Expected {columns.given.shape[1]} features, got {width}.")
        sparse = self.indexes_columns
        if X.dtype == self.dtype and isinstance(X, np.ndarray) != sparse and count <= _MOST_ROWS:
            yield slice(0, count), self._between(X)
            return
        for part in row_blocks(count, X.size / count if sparse else width, VALUES_AT_ONCE):
            block = X[part].astype(self.dtype, copy=False)
            yield part, self._between(sp.csr_array(block) if sparse else as_dense(block))

    def takes_directly(self, X: UserInput) -> bool:
        is_few = type(X) is np.ndarray and len(X) <= self._most_direct_rows
        return is_few and (X.dtype, X.shape[1]) == (self.dtype, self._columns.shape[1])

    def add_product_for(self, X: UserInput, weights: Array, sums: Array, pool: ThreadPool) -> None:
        if self.takes_directly(X):
            self._sweep_directly(X, summed_into(padded(weights, self.dtype), sums))
        else:
            super().add_product_for(X, weights, sums, pool)

    def block_for(self, X: UserInput, out: Array | None = None) -> Array:
        if not self.takes_directly(X):
            return super().block_for(X, out)
        out = np.empty((len(X), self.column_count), self.dtype) if out is None else out
        self._sweep_directly(X, stored_in(out))
        return out

    def _sweep_directly(self, X: Array, output: Output) -> None:
        columns = self._columns
        columns.sweep_all(
            DensePoints(columns.formula, X), np.arange(len(X)), output, CALLING_THREAD
        )

    @cached_property
    def _most_direct_rows(self) -> float:
        if self.indexes_columns or self._column_boxing.is_worthwhile:
            return 0
        return _DIRECT_CYCLES / (self.cycles * self.column_count + 1)

    def _between(self, X: Matrix) -> "NamedOperator":
        formula, columns = self._kernel.formula, self._columns
        if self.indexes_columns and X.shape[1] > HASHED_FROM:  # the two are renumbered together
            rows, columns = as_points(formula, X, columns.given)
            return NamedOperator(self._kernel, rows, columns)
        return NamedOperator(self._kernel, as_points(formula, X)[0], columns, self._column_boxing)

    def value_errors(self, rows: Array) -> Array:
        errors = self._roundings[rows]
        errors *= np.finfo(self.dtype).eps
        return errors

    def row_writer(self, columns: Array) -> RowWriter:
        count = 1 << int(np.log2(np.clip(len(columns) / _STRETCH, 1, _MOST_STRETCHES)))
        firsts = [len(columns) * stretch // count for stretch in range(count + 1)]
        fewest = TILE_ROWS if self.indexes_columns else _FEWEST_DENSE_ROWS
        sweep_of = cache(
            lambda k: self._columns.sweep_over(columns[firsts[k] : firsts[k + 1]], CALLING_THREAD)
        )

        def write(rows: Array, out: Array, places: Array, first: int, pool: ThreadPool) -> None:
            height, values, starts = len(rows), out.reshape(-1, 1), places * out.shape[1] + first

            def work(part: slice) -> None:  # of all rows in one stretch, then in the next
                for k in range(part.start // height, -(-part.stop // height)):
                    some = slice(max(0, part.start - k * height), part.stop - k * height)
                    sweep_of(k)(
                        self._rows,
                        rows[some],
                        stored_in(values, starts[some] + firsts[k]),
                        CALLING_THREAD,
                    )

            if height:
                pool.over_rows(work, count * height, firsts[1] * self.cycles, fewest)

        return write

    def in_float32(self) -> KernelOperator | None:
        with self._float32_lock:
            return self._float32_copy

    def for_several_problems(self, memory: int) -> KernelOperator:
        rough = self.in_float32()
        is_costly = rough and rough.cycles * rough.cost_share > READING_CYCLES
        if not (rough and is_costly and SharedRows.fit_in(rough, memory)):
            return self
        sharing = copy.copy(self)
        sharing._float32_copy = SharedRows(rough)
        return sharing

    def dense_points(self) -> DensePoints | None:
        return self._rows if isinstance(self._rows, DensePoints) else None

    def first_equal_rows(self, targets: Array) -> Array | None:
        points, fingerprints = self._rows, targets * np.pi
        mixture = padded(np.random.default_rng(0).uniform(1, 2, points.shape[1]), np.float64)
        points.add_dots(np.arange(len(targets)), mixture, fingerprints, points.pool)
        return first_equal_rows(points.given, targets, fingerprints)

    @cached_property
    def _row_boxing(self) -> Boxing:
        return self._column_boxing if self._rows is self._columns else Boxing(self._rows)

    @cached_property
    def _float32_copy(self) -> KernelOperator | None:
        with np.errstate(over="ignore", invalid="ignore"):
            points = quantised(self._rows) or self._rows.in_float32()
            rough = NamedOperator(self._kernel, points, points)
            return rough if suits_float32(self._kernel, points.norms, rough._roundings) else None

    @cached_property
    def _roundings(self) -> Array:
        return self._kernel.roundings(self._rows.scales())


def suits_float32(kernel: Kernel, norms: Array, roundings: Array) -> bool:
    sizes = norms.max(), kernel.gamma, roundings.max()
    return all(_FLOAT32_RANGE[0] < size < _FLOAT32_RANGE[1] for size in sizes)
