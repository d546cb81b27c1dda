"""Data points with a kernel formula: the Python side of the dense and sparse sweeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from fastml._algebra.hashed_features import without_unused_features
from fastml._arrays import Array, Matrix, aligned_empty, read_only, round_up, row_blocks, thinned
from fastml._jit.decorators import Compiled
from fastml._jit.simd import VECTOR_BYTES
from fastml._kernels._loops import dense, linear, sparse
from fastml._kernels._loops.tiles import MULTIPLY, MULTIPLY_BOTH_WAYS, STORE, STORE_TRIANGLE, Output
from fastml._kernels._loops.transforms import MANHATTAN_DISTANCE, SQUARED_DISTANCE, Formula
from fastml._kernels.functions import RowScales
from fastml._runtime.threads import CALLING_THREAD, ThreadPool

# sweep(points, rows, output, pool) evaluates the kernel between those rows and prepared columns.
Sweep = Callable[["Points", Array, Output, ThreadPool], None]

_BYTE_COST = 0.25  # of a dense value in a table of bytes, beside one in a table of floats
_WIDE = 32  # features; with fewer, differences cost little more than products
_USUAL_REACH, _LARGEST_REACH = 4.0, 64.0  # gamma x norm; products then lose two digits at most
_CYCLES_TO_PACK = 100  # a scattered row, beside its features
_FEW_ENTRIES = 1 << 15
# What fills the unused fields of an `Output`, so that its type stays the same.
_UNUSED = {
    np.dtype(dtype): Output(
        STORE, np.empty((0, 0), dtype), np.empty(0, np.int64), np.empty(0, dtype),
        *np.empty((3, 0)),
    )
    for dtype in (np.float32, np.float64)
}  # fmt: skip


def stored_in(values: Array, places: Array | None = None) -> Output:
    places = np.arange(len(values)) if places is None else places
    return Output(STORE, values, places, *_UNUSED[values.dtype][3:])


def mirrored_in(values: Array, rows: int) -> Output:
    return stored_in(values, np.arange(rows))._replace(use=STORE_TRIANGLE)


def summed_into(padded_weights: Array, sums: Array) -> Output:
    unused = _UNUSED[padded_weights.dtype]
    return Output(MULTIPLY, *unused[1:3], padded_weights, sums, *unused[5:])


def summed_both_ways(along: Output, row_weights: Array, padded_column_sums: Array) -> Output:
    return along._replace(
        use=MULTIPLY_BOTH_WAYS, row_weights=row_weights, column_sums=padded_column_sums
    )


def _sums(output: Output) -> bool:
    return bool(output.use == MULTIPLY)


def padded(weights: Array, dtype: DTypeLike) -> Array:
    """With zeros, to a whole vector of either precision."""
    size = round_up(len(weights), VECTOR_BYTES // 4)
    if size == len(weights) and weights.dtype == dtype and weights.flags.carray:
        return weights
    out = np.zeros(size, dtype)
    out[: len(weights)] = weights
    return out


class Points(ABC):
    """Rows of one precision."""

    formula: Formula
    given: Matrix
    compiled: Array | sparse.Csr  # the rows as the loops take them
    dtype: np.dtype[np.floating]
    shape: tuple[int, int]
    cycles: float  # of the processor, for one kernel value
    row_bytes: float
    exactly_symmetric: bool  # whether K(x, y) and K(y, x) round alike
    pool: ThreadPool  # for the passes that prepare them

    @abstractmethod
    def sweep_over(self, columns: Array, pool: ThreadPool) -> Sweep:
        """Prepare these rows to be compared with many others."""

    @cached_property
    def sweep_all(self) -> Sweep:
        return self.sweep_over(np.arange(self.shape[0]), CALLING_THREAD)

    @abstractmethod
    def in_float32(self) -> "Points":
        """A float32 copy with the same kernel values, up to rounding."""

    @property
    @abstractmethod
    def norms(self) -> Array:
        """Each row's measure against the origin: its squared length, or its Manhattan length."""

    @abstractmethod
    def cancellation(self) -> Array | float:
        """The further roundings in each row's gamma x distance, where that comes from norms."""

    def add_dots(self, rows: Array, padded_weights: Array, sums: Array, pool: ThreadPool) -> None:
        """sums += these rows @ weights"""
        arguments = self.compiled, rows, padded_weights, sums
        pool.run(linear.add_dots, arguments, len(rows), self._cycles_to_read)

    def _for_all_rows(self, loop: Compiled, *arguments: object) -> None:
        self.pool.run(loop, (self.compiled, *arguments), self.shape[0], self._cycles_to_read)

    @property
    def _cycles_to_read(self) -> float:
        """One row."""
        return self.row_bytes / 4 + 10

    def scales(self) -> RowScales:
        summation = 3 + np.sqrt(self.row_bytes / self.dtype.itemsize)
        with np.errstate(over="ignore", invalid="ignore"):
            return RowScales(self.norms, summation, self.cancellation(), self.dtype != np.float64)


class DensePoints(Points):
    exactly_symmetric = True
    compiled: Array

    def __init__(
        self, formula: Formula, X: Array, by_products: bool | None = None,
        pool: ThreadPool = CALLING_THREAD,
    ) -> None:  # fmt: skip
        """`by_products` overrides that property, where other rows have decided it."""
        if by_products is not None:
            self.by_products = by_products
        self.formula, self.dtype, self.shape = formula, X.dtype, (X.shape[0], X.shape[1])
        self.given = self.compiled = read_only(X)
        self.pool = pool
        self.row_bytes = X.shape[1] * X.itemsize
        self.cycles = (X.shape[1] + 16) * X.itemsize / 64

    def sweep_over(self, columns: Array, pool: ThreadPool) -> Sweep:
        formula, by_products = self.formula, self.by_products
        norms = (
            padded(self.squares[columns], self.dtype)
            if by_products
            else _UNUSED[self.dtype].weights
        )
        values, cycles = packed(self.compiled, columns, pool), len(columns) * self.cycles
        panels = dense.Panels(values, len(columns), by_products, norms)

        def sweep(points: Points, rows: Array, output: Output, pool: ThreadPool) -> None:
            assert isinstance(points, DensePoints)
            own_norms = points.squares if by_products else norms
            arguments = formula, points.compiled, own_norms, rows, panels, output
            pool.run(dense.shared_sweep, arguments, len(rows), cycles, may_defer=_sums(output))

        return sweep

    @cached_property
    def squares(self) -> Array:
        squares = np.empty(self.shape[0], self.dtype)
        self._for_all_rows(dense.squared_norms, squares)
        return squares

    @cached_property
    def by_products(self) -> bool:
        """Whether distances to these rows may skip the differences, and so half the arithmetic."""
        formula = self.formula
        if (
            self.shape[1] < _WIDE
            or formula.measure != SQUARED_DISTANCE
            or not formula.is_stationary
        ):
            return False
        with np.errstate(over="ignore", invalid="ignore"):
            reach = formula.gamma * self.squares
            return bool(reach.mean() <= _USUAL_REACH and reach.max() <= _LARGEST_REACH)

    def in_float32(self) -> Points:
        copy, centre = np.empty(self.shape, np.float32), np.zeros(self.shape[1])
        if self.formula.is_stationary:  # a common offset would only use up digits
            centre += thinned(self.compiled).mean(axis=0)
        points = DensePoints(self.formula, copy, pool=self.pool)
        points.squares = np.empty(len(copy), np.float32)
        self._for_all_rows(dense.round_rows, centre, copy, points.squares)
        return points

    @cached_property
    def norms(self) -> Array:
        if self.formula.measure != MANHATTAN_DISTANCE:
            return self.squares.astype(np.float64, copy=False)
        blocks = (np.abs(self.compiled[rows]) for rows in row_blocks(*self.shape))
        return np.concatenate([np.einsum("ij->i", block) for block in blocks], dtype=np.float64)

    def cancellation(self) -> Array | float:
        return 2 * self.formula.gamma * self.norms if self.by_products else 0.0


class SparsePoints(Points):
    """`X` may have its features renumbered. `given` has not."""

    exactly_symmetric = False
    compiled: sparse.Csr

    def __init__(
        self, formula: Formula, X: sp.csr_array, given: sp.csr_array, dtype: np.dtype[np.floating],
        pool: ThreadPool,
    ) -> None:  # fmt: skip
        self.formula, self.given, self.dtype, self.shape = formula, given, dtype, X.shape
        self._X, data = X, read_only(X.data.astype(dtype, copy=False))
        indptr = read_only(X.indptr.astype(np.int64, copy=False))
        indices = read_only(X.indices.astype(np.int32, copy=False))
        self._lengths, self.pool = np.diff(indptr), pool
        self._longest = int(self._lengths.max(initial=0))
        self.compiled = sparse.Csr(data, indices, indptr, np.empty(self.shape[0], dtype))
        entries = len(data) / max(1, self.shape[0])
        self.row_bytes = entries * (data.itemsize + 4)
        self.cycles = (1.5 * entries + 24) * data.itemsize / 64
        self._for_all_rows(sparse.measure_norms, formula.measure)

    def sweep_over(self, columns: Array, pool: ThreadPool) -> Sweep:
        formula, own, index, dtype = self.formula, self.compiled, self._index(columns), self.dtype
        pitch = min(len(index.norms), sparse.TILE_ROW_BYTES // dtype.itemsize)
        cycles = len(columns) * self.cycles

        def sweep(points: Points, rows: Array, output: Output, pool: ThreadPool) -> None:
            assert isinstance(points, SparsePoints)
            height, room = min(sparse.TILE_ROWS, len(rows)), points._entries_in_a_tile(rows)
            arguments = formula, points.compiled, rows, own, index, (height, pitch, room), output
            scratch = sparse.scratch_bytes(height * pitch, room, dtype.itemsize)
            pool.run(
                sparse.sweep, arguments, len(rows), cycles, scratch_bytes=scratch,
                may_defer=_sums(output),
            )  # fmt: skip

        return sweep

    def _entries_in_a_tile(self, rows: Array) -> int:
        """At most. Counting them holds Python's lock, so it is only done to save much memory."""
        if (most := min(sparse.TILE_ROWS, len(rows)) * self._longest) <= _FEW_ENTRIES:
            return most
        tops = np.arange(0, len(rows), sparse.TILE_ROWS)
        return 2 * int(np.add.reduceat(self._lengths[rows], tops).max())  # it may start anywhere

    @cached_property
    def _is_binary(self) -> bool:
        entries = self.compiled.data
        return bool((thinned(entries) == 1).all() and (entries == 1).all())  # most fail the sample

    def _index(self, columns: Array) -> sparse.Index:
        dtype, cost = (np.dtype(np.uint8), _BYTE_COST) if self._is_binary else (self.dtype, 1.0)
        slots, width = self.shape[1] + 1, sparse.PANEL_BYTES // self.dtype.itemsize
        dense_place, ends = np.empty(slots, np.int32), np.zeros(slots, np.int64)
        norms = np.zeros(round_up(len(columns), width), self.dtype)
        common, rare, largest_norm = sparse.plan_index(
            self.compiled, columns, cost, dense_place, ends, norms
        )
        table = aligned_empty((len(norms) // width, common, width), dtype)
        table.fill(0)
        postings = np.empty(rare + 1, np.int32), np.empty(rare, dtype)
        index = sparse.Index(columns, norms, largest_norm, dense_place, table, ends, *postings)
        sparse.fill_index(self.compiled, index)
        return index

    def in_float32(self) -> Points:
        return SparsePoints(self.formula, self._X, self.given, np.dtype(np.float32), self.pool)

    @cached_property
    def norms(self) -> Array:
        return self.compiled.norms.astype(np.float64, copy=False)

    def cancellation(self) -> Array:
        return np.minimum(2 * self.formula.gamma * self.norms, sparse.CANCELLATION_LIMIT)


def packed(X: Array, columns: Array, pool: ThreadPool) -> Array:
    """The listed rows of a read-only array, as panels."""
    width = VECTOR_BYTES // X.itemsize
    panels = aligned_empty((-(-len(columns) // width), X.shape[1], width), X.dtype)
    cycles = width * (_CYCLES_TO_PACK + X.shape[1])
    pool.run(dense.shared_pack, (X, columns, panels), len(panels), cycles, 1)
    return panels


def kernel_values(formula: Formula, rows: Array, columns: Array) -> Array:
    """Between a few dense points, on the calling thread."""
    out = np.empty((len(rows), len(columns)), rows.dtype)
    DensePoints(formula, columns).sweep_all(
        DensePoints(formula, rows), np.arange(len(rows)), stored_in(out), CALLING_THREAD
    )
    return out


def as_points(formula: Formula, *tables: Matrix, pool: ThreadPool = CALLING_THREAD) -> list[Points]:
    """Points that can be compared with each other, from validated matrices of one form."""
    if isinstance(tables[0], np.ndarray):
        return [DensePoints(formula, X, pool=pool) for X in tables]
    renumbered = without_unused_features(*tables)
    return [
        SparsePoints(formula, X, given, given.dtype, pool)
        for X, given in zip(renumbered, tables, strict=True)
    ]
