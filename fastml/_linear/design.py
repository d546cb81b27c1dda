"""The design matrix of a linear model, [X, 1], and every pass that a solver makes over it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from fastml._algebra._loops.rows import Rows
from fastml._algebra.linear_scores import sparse_rows
from fastml._arrays import (
    Array,
    Matrix,
    aligned_empty,
    is_uniform,
    nonzero_places,
    read_only,
    require_squarable,
    round_up,
    row_blocks,
    thinned,
)
from fastml._jit.simd import ROW_LANES, VECTOR_BYTES
from fastml._linear._loops import passes
from fastml._runtime.threads import ThreadPool

_ENTRIES_AT_ONCE = 1 << 24  # in a serial loop, between chances for Ctrl-C
_LISTED = 1024  # rows looked through at a time for those that have weight
_SAMPLE_ROWS, _SAMPLE_ENTRIES = 256, 1 << 18  # the most; a rough mean is all that is needed
_WEIGHTS_SAMPLED = 4096  # to guess what a pass costs
_FILLED_AT_ONCE, _CYCLES_TO_FILL = 1 << 16, 40  # values that are made dense, and for each entry
_ROUNDING = 1e-12
_WIDE_BELOW = 10  # rows per feature; fewer may well be separable
# Several problems side by side pay between these sizes; above, they would double memory.
_FEWEST_ENTRIES, _MOST_ROWS = 200_000, 1_000_000


class DataShape:
    """The size of some data, wherever it lies. `entries` counts the stored values.

    A coefficient vector, `coef`, holds the features' weights, the intercept, and the padding that
    compiled loops need. `coefs` has one for each output.
    """

    def __init__(self, rows: int, features: int, entries: int, pool: ThreadPool) -> None:
        self.rows, self.features, self.entries, self.pool = rows, features, entries, pool
        self.coef_size = round_up(features + 2, ROW_LANES) + ROW_LANES
        self.row_entries = entries / max(1, rows)
        self.is_wide = rows < _WIDE_BELOW * features
        self.worth_threads = entries > _FEWEST_ENTRIES and rows < _MOST_ROWS

    def on(self, pool: ThreadPool) -> Self:
        other = copy.copy(self)
        other.pool = pool
        return other

    def zero_coefs(self, count: int) -> Array:
        coefs = aligned_empty((count, self.coef_size), np.float64)
        coefs.fill(0)
        return coefs

    def per_row(self, dtype: DTypeLike) -> Array:
        """Zeros, padded as the losses' loops need."""
        return np.zeros(round_up(self.rows, ROW_LANES), dtype)


class DesignOperator(DataShape, ABC):
    """Rows on this machine, and the passes that Newton's method makes over them."""

    def sample(self, weights: Array) -> Matrix:
        """A few evenly spread rows of those that have weight, in float64."""
        used = range(self.rows) if is_uniform(weights) else nonzero_places(weights)
        count = max(
            8, min(_SAMPLE_ROWS, len(used) // 8, int(_SAMPLE_ENTRIES / (1 + self.row_entries)))
        )
        return self._rows_at(np.array(used[:: 1 + len(used) // count], np.intp))

    @abstractmethod
    def _rows_at(self, places: Array) -> Matrix: ...

    @abstractmethod
    def dots(self, coef: Array, out: Array) -> Array:
        """out[:rows] = [X, 1] @ coef"""

    @abstractmethod
    def combine(self, weights: Array) -> Array:
        """weights @ [X, 1], laid out as a `coef`."""

    @abstractmethod
    def combine_residuals(
        self, coef: Array, targets: Array | None, weights: Array
    ) -> tuple[Array, float]:
        """With e = [X, 1] @ coef - targets: (weights e) @ [X, 1] and weights @ e², in one pass."""

    @abstractmethod
    def products(
        self, weights: Array, chosen: Array | None = None, shift: Array | None = None,
        targets: Array | None = None,
    ) -> Array:  # fmt: skip
        """The sum of weight z z', for z = (x[chosen] - shift, 1, target if any).

        `chosen` must be sorted. Only for dense rows does the shift save digits.
        """


class Products:
    """The padded upper triangle in which `DesignOperator.products` are added up."""

    def __init__(self, columns: Array, shift: Array | None, with_targets: bool) -> None:
        self._columns, self.used = columns, len(columns) + 1 + with_targets
        self._shift = np.zeros(len(columns)) if shift is None else shift
        self.shape = self.used + passes.OUTER_STRIP, round_up(len(columns) + 2, VECTOR_BYTES // 8)

    def add_dense(
        self, X: Matrix, start: int, stop: int, weights: Array, targets: Array | None, sums: Array
    ) -> None:
        """Sparse rows are made dense, a block at a time."""
        if not isinstance(X, np.ndarray):
            used = start + nonzero_places(weights[start:stop])
            height = max(passes.OUTER_ROWS, _FILLED_AT_ONCE // X.shape[1])
            for rows in (used[part] for part in row_blocks(len(used), 1, height)):
                own = weights[rows], None if targets is None else targets[rows]
                self.add_dense(X[rows].toarray(), 0, len(rows), *own, sums)
            return
        stage = aligned_empty((2 * passes.OUTER_ROWS, self.shape[1]), np.float64)
        stage.fill(0)
        X, listed = read_only(X), np.empty(_LISTED, np.int64)
        passes.add_dense_products(
            X, start, stop, weights, self._columns, self._shift, targets, listed, stage, sums
        )

    def finish(self, sums: Array) -> Array:
        upper, places = sums[: self.used, : self.used], np.arange(self.used)
        return np.where(places[:, None] <= places, upper, upper.T)


class Design(DesignOperator):
    """X is C-ordered or canonical CSR, float32 or float64, and is never copied."""

    def __init__(self, X: Matrix, pool: ThreadPool) -> None:
        super().__init__(X.shape[0], X.shape[1], X.size, pool)
        self.X, self.sparse = X, sp.issparse(X)
        self.native: Rows = read_only(X) if isinstance(X, np.ndarray) else sparse_rows(X)
        self.row_cycles = 10 + self.row_entries * (3 if self.sparse else 1.5)

    def chunks(self, order: Array, multiple: int = 1, extra_cost: float = 0) -> list[Array]:
        size = round_up(self.rows_at_once(extra_cost), multiple)
        return [order[part] for part in row_blocks(len(order), 1, size)]

    def rows_at_once(self, extra_cost: float) -> int:
        """That a serial loop gets through in a moment."""
        return 1 + int(_ENTRIES_AT_ONCE / (self.row_entries + 10 + extra_cost))

    def _rows_at(self, places: Array) -> Matrix:
        return self.X[places].astype(np.float64, copy=False)

    def take(self, rows: slice) -> "Design":
        some = self.X[rows]
        return Design(some if self.sparse else np.ascontiguousarray(some), self.pool)

    def dots(self, coef: Array, out: Array) -> Array:
        arguments = self.native, coef, self.features, out
        self.pool.run(passes.dots, arguments, self.rows, self.row_cycles)
        return out

    def squared_lengths(self) -> Array:
        return self._lengths(passes.squared_lengths)

    def scaled_squared_lengths(self, shift: Array, scales: Array) -> Array:
        """Of (row - shift) x scales."""
        lengths = self._lengths(passes.scaled_squared_lengths, shift, scales)
        return lengths + np.square(shift * scales).sum()

    def _lengths(self, loop: Callable[..., None], *args: Array) -> Array:
        out = np.empty(self.rows)
        self.pool.over_rows(
            lambda part: loop(self.native, part.start, part.stop, *args, out),
            self.rows,
            self.row_cycles,
        )
        require_squarable(out)
        return out

    def combine(self, weights: Array) -> Array:
        def work(start: int, stop: int, sums: Array) -> None:
            listed = np.empty(_LISTED, np.int64)
            passes.add_rows(self.native, start, stop, weights, self.features, listed, sums)

        return self.pool.sum_over_rows(work, self.rows, self.row_cycles / 2, (self.coef_size,))

    def combine_residuals(
        self, coef: Array, targets: Array | None, weights: Array
    ) -> tuple[Array, float]:
        def work(start: int, stop: int, sums: Array) -> None:
            listed = np.empty(_LISTED, np.int64)
            passes.add_residual_rows(
                self.native, start, stop, coef, self.features, targets, weights, listed, sums
            )

        sums = self.pool.sum_over_rows(work, self.rows, 1.5 * self.row_cycles, (self.coef_size,))
        return sums, float(sums[-1])

    def moments(self, weights: Array, shift: Array) -> tuple[Array, Array]:
        """weights @ (X - shift) and weights @ (X - shift)²"""

        def work(start: int, stop: int, sums: Array) -> None:
            passes.add_moments(self.native, start, stop, weights, shift, sums)

        stored, first, second = self.pool.sum_over_rows(
            work, self.rows, 2 * self.row_cycles, (3, self.features)
        )
        if not self.sparse:
            return first, second
        zeros = weights.sum() - stored
        zeros[zeros < _ROUNDING * stored] = 0  # a full column, up to rounding
        return first - zeros * shift, second + zeros * shift * shift

    def column_squares(self, weights: Array) -> Array:
        """weights @ X²"""
        return self.moments(weights, np.zeros(self.features))[1]

    def products(
        self, weights: Array, chosen: Array | None = None, shift: Array | None = None,
        targets: Array | None = None,
    ) -> Array:  # fmt: skip
        columns = np.arange(self.features) if chosen is None else chosen
        size, products = len(columns), Products(columns, shift, targets is not None)
        cycles = self.row_cycles + products.used**2 / 12
        cycles += self.sparse * (_CYCLES_TO_FILL * self.row_entries + self.features)
        stays_sparse = self.sparse and (size * self.row_entries / self.features) ** 2 < cycles
        if stays_sparse:
            place_of = np.full(self.features, -1, np.int32)
            place_of[columns] = np.arange(size)
            cycles = self.row_cycles + min(size, self.row_entries) ** 2

            def work(start: int, stop: int, sums: Array) -> None:
                scratch = np.empty(size + 3, np.int64), np.empty(size + 3)
                passes.add_sparse_products(
                    self.native, start, stop, weights, place_of, targets, *scratch, sums
                )
        else:

            def work(start: int, stop: int, sums: Array) -> None:
                products.add_dense(self.X, start, stop, weights, targets, sums)

        sample = thinned(weights[: self.rows], _WEIGHTS_SAMPLED)
        share = np.count_nonzero(sample) / max(1, len(sample))
        matrix = products.finish(
            self.pool.sum_over_rows(work, self.rows, 2 + cycles * share, products.shape)
        )
        if stays_sparse and shift is not None:
            for side in (matrix, matrix.T):
                side[:size] -= shift[:, None] * side[size]
        return matrix

    def row_products(self) -> Array:
        """X X', for data with few rows."""
        products = np.empty((self.rows, self.rows))
        blocks = row_blocks(self.rows, self.row_entries, 1 << 20)
        for first, second in combinations_with_replacement(blocks, 2):
            self.pool.checkpoint()
            block = self.X[first].astype(np.float64, copy=False) @ self.X[second].T
            products[first, second] = block if isinstance(block, np.ndarray) else block.toarray()
            products[second, first] = products[first, second].T
        return products
