"""The kernel values between rows and landmarks, as a design matrix that is never held whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fastml._algebra import matrices
from fastml._algebra.large_matrices import add_products
from fastml._arrays import Array, Matrix, is_uniform, nonzero_places, read_only, row_blocks
from fastml._kernels._loops import linear
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._kernels.operator import VALUES_AT_ONCE, KernelOperator, Product
from fastml._kernels.points import padded
from fastml._linear.design import Design, DesignOperator
from fastml._linear.examples import Part
from fastml._nystrom.basis import LEADING
from fastml._runtime.threads import CALLING_THREAD

_READING_CYCLES = 4.0  # a kernel value that is cheaper than this is not worth storing
_PRODUCT_ROWS = 512  # that are multiplied out at a time


@dataclass(frozen=True)
class Columns:
    """All that a worker needs to know of the landmarks."""

    kernel: Kernel
    points: Matrix
    cache_bytes_per_row: float

    def __getstate__(self) -> dict[str, object]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__}

    @cached_property
    def operator(self) -> KernelOperator:
        return NamedOperator.of(self.kernel, self.points)

    @cached_property
    def leading_operator(self) -> KernelOperator:
        return NamedOperator.of(self.kernel, self.points[:LEADING])


def on_landmarks(
    part: Part, columns: Columns, classes: tuple[Array, Array] | None, step: int
) -> Part:
    """Every `step`-th row. `classes` is the names, and a mask of those whose rows to keep."""
    kept = None if step == 1 else np.arange(*part.every(step).indices(part.design.rows))
    if classes is not None and not (wanted := part.by_class(*classes)).all():
        kept = np.flatnonzero(wanted[part.y]) if kept is None else kept[wanted[part.y[kept]]]
    y, weights = part.y, part.weights
    if kept is not None:
        y, weights = y[kept], weights[: len(kept)] if is_uniform(weights) else weights[kept]
    assert isinstance(part.design, Design)
    return Part(KernelDesign(part.design, kept, columns), y, weights, part.classes, part.first)


class KernelDesign(DesignOperator):
    """For the rows `numbers` of the source, or all. `products` has the leading columns only."""

    def __init__(self, source: Design, numbers: Array | None, columns: Columns) -> None:
        rows, landmarks = source.rows if numbers is None else len(numbers), columns.points.shape[0]
        super().__init__(rows, landmarks, rows * landmarks, source.pool)
        self._source, self._numbers, self._columns = source, numbers, columns
        self._cache_bytes = columns.cache_bytes_per_row * source.rows
        self._cycles = landmarks * columns.operator.cycles
        self._store = np.empty((0, landmarks))
        self._may_store = columns.operator.cycles > _READING_CYCLES

    def dots(self, coefs: Array, out: Array) -> Array:
        weights = padded(coefs[: self.features], np.float64)
        out[: self.rows] = coefs[self.features]
        if self._boxed_product is not None:
            self._boxed_product(np.arange(self.features), weights, out)
            return out
        self._fill_store()
        store, stored = read_only(self._store), len(self._store)

        def computed(share: slice) -> None:
            for part in row_blocks(share.stop - share.start, self._source.row_entries):
                rows = slice(stored + share.start + part.start, stored + share.start + part.stop)
                self._columns.operator.add_product_for(
                    self._originals(rows), weights, out[rows], CALLING_THREAD
                )

        self.pool.run(
            linear.add_dots, (store, np.arange(stored), weights, out), stored, self.features
        )
        self.pool.over_rows(computed, self.rows - stored, self._cycles)
        return out

    def combine(self, weights: Array) -> Array:
        def add(rows: Array, values: Array, sums: Array) -> None:
            places, own = np.arange(len(rows)), sums[: self.features]
            matrices.add_rows(values, places, weights[rows], own, CALLING_THREAD)

        coefs = self._sum(add, weights)
        coefs[self.features] = weights[: self.rows].sum()
        return coefs

    def combine_residuals(
        self, coefs: Array, targets: Array | None, weights: Array
    ) -> tuple[Array, float]:
        def add(rows: Array, values: Array, sums: Array) -> None:
            own = None if targets is None else targets[rows]
            design = Design(values, CALLING_THREAD)
            sums += design.combine_residuals(coefs, own, weights[rows])[0]

        sums = self._sum(add, weights)
        return sums, float(sums[-1])

    def products(
        self, weights: Array, chosen: Array | None = None, shift: Array | None = None,
        targets: Array | None = None,
    ) -> Array:  # fmt: skip
        """Their lower triangle."""
        operator, used = self._columns.leading_operator, nonzero_places(weights[: self.rows])
        size = operator.column_count
        matrix, space = np.zeros((size + 1, size + 1)), np.ones((2, _PRODUCT_ROWS, size + 1))
        for part in row_blocks(len(used), 1, _PRODUCT_ROWS):
            values, weighted = space[:, : part.stop - part.start]
            for rows, between in operator.with_rows(self._originals(used[part])):
                between.fill(np.arange(rows.stop - rows.start), None, values[rows], self.pool)
            weigh = partial(_weigh, values, shift, weights[used[part], None], weighted)
            self.pool.over_rows(weigh, len(values), 4 * size)
            add_products(matrix, values, weighted, self.pool)
        return matrix

    @cached_property
    def _boxed_product(self) -> Product | None:
        """Where boxes pay, and the cache has room for them and a float64 copy of the rows."""
        if self._source.sparse or 16 * self._source.features * self.rows > self._cache_bytes:
            return None
        rows = self._originals(slice(None)).astype(np.float64, copy=False)
        (_, operator), *others = self._columns.operator.with_rows(rows)
        if others or operator.cost_share == 1:
            return None
        self._may_store = False
        return operator.product_into(np.arange(self.rows), self.pool)

    def _rows_at(self, places: Array) -> Matrix:
        return self._values(places, np.empty((len(places), self.features)))

    def _originals(self, rows: Array | slice) -> Matrix:
        return self._source.X[rows if self._numbers is None else self._numbers[rows]]

    def _values(self, rows: Array, out: Array) -> Array:
        """`rows` must be sorted."""
        known = int(np.searchsorted(rows, len(self._store)))
        if known:
            np.take(self._store, rows[:known], axis=0, out=out[:known], mode="clip")  # unbuffered
        if known < len(rows):
            self._columns.operator.block_for(self._originals(rows[known:]), out[known:])
        return out

    def _fill_store(self) -> None:
        """With the first rows' kernel values."""
        if not self._may_store:
            return
        store = np.empty(
            (min(self.rows, int(self._cache_bytes / 8 / self.features)), self.features)
        )

        def work(share: slice) -> None:
            for rows in self._blocks(np.arange(share.start, share.stop)):
                self._values(rows, store[rows[0] : rows[-1] + 1])

        self.pool.over_rows(work, len(store), self._cycles)
        self._store, self._may_store = store, False

    def _blocks(self, rows: Array) -> Iterator[Array]:
        row_size = max(self.features, self._source.row_entries)
        for part in row_blocks(len(rows), row_size, VALUES_AT_ONCE // 4):
            self.pool.checkpoint()
            yield rows[part]

    def _sum(self, add: Callable[[Array, Array, Array], None], weights: Array) -> Array:
        """The `coef` that `add(rows, their values, sums)` makes of the rows that have weight."""
        used = nonzero_places(weights[: self.rows])

        def work(start: int, stop: int, sums: Array) -> None:
            space = None  # reused, since Dask's workers return every freed page to the system
            for rows in self._blocks(used[start:stop]):
                space = np.empty((len(rows), self.features)) if space is None else space
                add(rows, read_only(self._values(rows, space[: len(rows)])), sums)

        return self.pool.sum_over_rows(work, len(used), self._cycles, (self.coef_size,))


def _weigh(values: Array, shift: Array | None, weights: Array, out: Array, rows: slice) -> None:
    """The last column is the constant, which is not shifted."""
    if shift is not None:
        values[rows, :-1] -= shift[: values.shape[1] - 1]
    np.multiply(values[rows], weights[rows], out=out[rows])
