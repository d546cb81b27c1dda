"""The data of a linear model, [X, 1], and every pass that a solver makes over it."""

from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np
import scipy.sparse as sp

from fastml._arrays import Array, Matrix, aligned_empty, read_only, round_up, row_blocks
from fastml._native import passes
from fastml._native.rows import SparseRows
from fastml._native.vectors import ROW_LANES, VECTOR_BYTES
from fastml._threads import Team

NOTHING = np.empty(0)
_ENTRIES_AT_ONCE = 1 << 24  # in a serial loop, between chances for Ctrl-C
_SAMPLE_ROWS = 256


def require_squarable(sums: Array | float) -> None:
    if not np.isfinite(sums).all():
        raise ValueError("X or y has values too large to square in float64. Scale the data.")


class Design:
    """X is C-ordered or canonical CSR, float32 or float64, and is never copied.

    A *plane* holds the features' weights, the intercept, and the padding that compiled loops need.
    """

    def __init__(self, X: Matrix, team: Team) -> None:
        self.X, self.team, self.sparse = X, team, sp.issparse(X)
        self.rows, self.features = X.shape
        self.native = (
            SparseRows(*map(read_only, (X.data, X.indices, X.indptr)))
            if self.sparse
            else read_only(X)
        )
        self.plane_size = round_up(self.features + 2, ROW_LANES) + ROW_LANES
        self.row_entries = X.size / self.rows
        self.worth_threads = X.size > 200_000  # for several problems side by side
        self.is_squat = self.rows < 10 * self.features  # few enough rows to be separable
        self._cycles = 10 + self.row_entries * (3 if self.sparse else 1.5)

    def planes(self, count: int) -> Array:
        planes = aligned_empty((count, self.plane_size), np.float64)
        planes.fill(0)
        return planes

    def chunks(self, order: Array, multiple: int = 1, extra_cost: float = 0) -> list[Array]:
        """Views of `order` that a serial loop gets through in a moment."""
        size = round_up(1 + int(_ENTRIES_AT_ONCE / (self.row_entries + 10 + extra_cost)), multiple)
        return [order[part] for part in row_blocks(len(order), 1, size)]

    def sample(self, weights: Array) -> Matrix:
        """A few evenly spread rows of those that have weight."""
        used = np.flatnonzero(weights)
        count = max(8, min(_SAMPLE_ROWS, len(used) // 8, int((1 << 18) / (1 + self.row_entries))))
        return self.X[used[:: 1 + len(used) // count]].astype(np.float64, copy=False)

    def sample_mean(self, weights: Array) -> Array:
        return np.asarray(self.sample(weights).mean(axis=0)).ravel()

    def dots(self, plane: Array, out: Array) -> Array:
        """out[:rows] = [X, 1] @ plane"""
        self._each(
            lambda start, stop: passes.dots(self.native, start, stop, plane, self.features, out)
        )
        return out

    def squared_lengths(self, shift: Array = NOTHING, scales: Array = NOTHING) -> Array:
        """Of each row, or of (row - shift) x scales."""
        out = np.empty(self.rows)
        self._each(
            lambda start, stop: passes.squared_lengths(self.native, start, stop, shift, scales, out)
        )
        require_squarable(out)
        return out + np.square(shift * scales).sum()

    def combine(self, weights: Array) -> Array:
        """weights @ [X, 1], as a plane."""

        def work(start: int, stop: int, sums: Array) -> None:
            passes.add_rows(
                self.native, start, stop, weights, self.features, np.empty(1024, np.int64), sums
            )

        return self.team.sum_over_rows(work, self.rows, self._cycles / 2, (self.plane_size,))

    def combine_residuals(
        self, plane: Array, targets: Array, weights: Array
    ) -> tuple[Array, float]:
        """With e = [X, 1] @ plane - targets: (weights e) @ [X, 1] and weights @ e², in one pass."""

        def work(start: int, stop: int, sums: Array) -> None:
            passes.add_residual_rows(
                self.native, start, stop, plane, self.features, targets, weights, sums
            )

        sums = self.team.sum_over_rows(work, self.rows, 1.5 * self._cycles, (self.plane_size,))
        return sums, float(sums[-1])

    def moments(self, weights: Array, shift: Array) -> tuple[Array, Array]:
        """weights @ (X - shift) and weights @ (X - shift)²"""

        def work(start: int, stop: int, sums: Array) -> None:
            passes.add_moments(self.native, start, stop, weights, shift, sums)

        stored, first, second = self.team.sum_over_rows(
            work, self.rows, 2 * self._cycles, (3, self.features)
        )
        if not self.sparse:
            return first, second
        zeros = weights.sum() - stored
        zeros[zeros < 1e-12 * stored] = 0  # a full column, up to rounding
        return first - zeros * shift, second + zeros * shift * shift

    def products(
        self,
        weights: Array,
        chosen: Array | None = None,
        shift: Array | None = None,
        targets: Array = NOTHING,
    ) -> Array:
        """The sum of weight z z', for z = (x[chosen] - shift, 1, target if any).

        `chosen` must be sorted. Only for dense rows does the shift save digits.
        """
        columns = np.arange(self.features) if chosen is None else chosen
        size, used = len(columns), len(columns) + 1 + (len(targets) > 0)
        pitch = round_up(size + 2, VECTOR_BYTES // 8)
        if self.sparse:
            place_of = np.full(self.features, -1, np.int32)
            place_of[columns] = np.arange(size)
            cycles = self._cycles + min(size, self.row_entries) ** 2

            def work(start: int, stop: int, sums: Array) -> None:
                scratch = np.empty(size + 2, np.int64), np.empty(size + 2)
                passes.add_sparse_products(
                    self.native, start, stop, weights, place_of, targets, *scratch, sums
                )
        else:
            offsets, cycles = (
                np.zeros(size) if shift is None else shift,
                self._cycles + used * used / 12,
            )

            def work(start: int, stop: int, sums: Array) -> None:
                stage = aligned_empty((2 * passes.OUTER_ROWS, pitch), np.float64)
                stage.fill(0)
                passes.add_dense_products(
                    self.native, start, stop, weights, columns, offsets, targets, stage, sums
                )

        share = np.count_nonzero(weights[:: 1 + self.rows // 4096]) / min(self.rows, 2048)
        sums = self.team.sum_over_rows(
            work, self.rows, 2 + cycles * min(1, share), (used + passes.OUTER_STRIP, pitch)
        )
        upper = np.triu(sums[:used, :used])
        upper += np.triu(upper, 1).T
        if self.sparse and shift is not None:
            for side in (upper, upper.T):
                side[:size] -= shift[:, None] * side[size]
        return upper

    def row_products(self) -> Array:
        """X X', for data with few rows."""
        products, blocks = (
            np.empty((self.rows, self.rows)),
            row_blocks(self.rows, self.row_entries, 1 << 20),
        )
        for first, second in combinations_with_replacement(blocks, 2):
            self.team.checkpoint()
            block = self.X[first].astype(np.float64, copy=False) @ self.X[second].T
            products[first, second] = block.toarray() if self.sparse else block
            products[second, first] = products[first, second].T
        return products

    def _each(self, work: Callable[[int, int], None]) -> None:
        self.team.over_rows(lambda part: work(part.start, part.stop), self.rows, self._cycles)
