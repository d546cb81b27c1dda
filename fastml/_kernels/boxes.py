"""Dense rows sorted into k-d boxes, so that products skip far tiles and constant features."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from fastml._arrays import Array, aligned_empty, mixed_order, round_up, row_blocks, thinned
from fastml._jit.decorators import Compiled
from fastml._jit.simd import VECTOR_BYTES
from fastml._kernels._loops import boxed, kd_tree
from fastml._kernels._loops.transforms import SQUARED_DISTANCE
from fastml._kernels.points import DensePoints, Points, kernel_values, packed
from fastml._runtime.threads import CALLING_THREAD, ThreadPool

_NEGLIGIBLE = 2.0**-12  # of one rounding; so millions of skipped values err like one more rounding
FEWEST_ROWS = 4096  # fewer make too few boxes, and would not repay the compilation
_LOOSE_AT_ONCE = 2048  # rows; they stay in the second cache while the boxes go by
_SAMPLE = 128
_CYCLES_TO_SPLIT, _CYCLES_TO_SORT = 100, 6  # for a row, in a few levels of the tree, and by leaf
_WORTH_SORTING = 4 * _LOOSE_AT_ONCE  # fewer are a round's moves, which lie together set by set
_TREE_SAMPLE, _FINEST_STEP = 4096, 8  # rows, and from one of them to the next
_SUBTREES = 64  # the top levels aim at so many,
_SUBTREE_ROWS = 2 * kd_tree.MOST_ROWS  # but leave a subtree of so few rows whole
_MOST_NODES = 400  # of the top levels; half are leaves, whose numbers must fit in a byte
_SMALL_SHARE = 1 / 16  # of the boxes, which count as small
_TRANSFORM_COST = 12  # in features
_WORTHWHILE = 0.8  # of the plain product's cost
_DISTANCES = 2.0 ** (np.arange(16, 16 * 16) / 16)  # gamma x measure, in steps of 4%


def negligible_value(dtype: np.dtype[np.floating]) -> float:
    return _NEGLIGIBLE * float(np.finfo(dtype).eps)


class Boxing:
    """What boxes would gain on some points, judged by a sample of them."""

    def __init__(self, points: Points) -> None:
        self._points, (count, width) = points, points.shape
        self.is_possible = (
            count >= FEWEST_ROWS
            and width <= kd_tree.MOST_FEATURES
            and isinstance(points, DensePoints)
            and points.formula.is_stationary
        )

    @property
    def points(self) -> DensePoints:
        return cast(DensePoints, self._points)

    @property
    def is_worthwhile(self) -> bool:
        return self.is_possible and self.cost_share < _WORTHWHILE

    @property
    def negligible(self) -> float:
        return negligible_value(self._points.dtype)

    @cached_property
    def near_share(self) -> float:
        """Of the pairs of rows, those whose value is not negligible."""
        sample = self._sample
        return float(np.mean(kernel_values(self.points.formula, sample, sample) >= self.negligible))

    @cached_property
    def cost_share(self) -> float:
        """Of the time that a product takes without boxes."""
        sample, points = self._sample, self.points
        between = (sample > sample.min(axis=0)) & (sample < sample.max(axis=0))
        own = np.count_nonzero(between.any(axis=0)) + _TRANSFORM_COST
        plain = points.shape[1] / (2 if points.by_products else 1) + _TRANSFORM_COST
        return self.near_share * own / plain

    @cached_property
    def reach(self) -> float:
        """The measure beyond which values are negligible, read off the kernel itself."""
        formula = self.points.formula
        lengths = np.sqrt(_DISTANCES) if formula.measure == SQUARED_DISTANCE else _DISTANCES
        values = kernel_values(formula._replace(gamma=1.0), np.zeros((1, 1)), lengths[:, None])[0]
        far = _DISTANCES[values < self.negligible / 2]  # the half allows for rounded distances
        return float(far[0]) / formula.gamma if len(far) and formula.gamma else math.inf

    @cached_property
    def all_rows(self) -> "BoxedRows":
        return BoxedRows(self, np.arange(self._points.shape[0]), CALLING_THREAD)

    @cached_property
    def _sample(self) -> Array:
        return np.ascontiguousarray(thinned(self.points.compiled, _SAMPLE))


def _spatial_order(points: Points, rows: Array, pool: ThreadPool) -> tuple[Array, Array]:
    """Places in `rows`, box by box, and where each box starts among them."""
    order, starts = _by_subtree(points, rows, pool)
    is_start, count = np.zeros(len(rows), bool), len(starts) - 1
    arguments = points.compiled, rows, order, starts, is_start
    pool.run(kd_tree.split, arguments, count, _CYCLES_TO_SPLIT * len(rows) / count, fewest=1)
    return order, np.append(np.flatnonzero(is_start), len(rows))


def _by_subtree(points: Points, rows: Array, pool: ThreadPool) -> tuple[Array, Array]:
    """As `_spatial_order`, for the top levels. A sample grows them, so threads share all rows."""
    step = max(_FINEST_STEP, len(rows) // _TREE_SAMPLE)
    sample, X = np.arange(0, len(rows), step), points.compiled
    top = kd_tree.TopLevels(np.zeros(_MOST_NODES), *np.zeros((5, _MOST_NODES), np.int64))
    most = max(len(sample) // _SUBTREES, _SUBTREE_ROWS // step)
    count, stretches = kd_tree.grow(X, rows, sample, most, top), -(-len(rows) // kd_tree.STRETCH)
    leaves, counts = np.empty(len(rows), np.uint8), np.zeros((stretches, count), np.int64)
    cycles = _CYCLES_TO_SPLIT * kd_tree.STRETCH
    pool.run(kd_tree.find_leaves, (X, rows, top, leaves, counts), stretches, cycles, 1)
    order, starts = np.empty(len(rows), np.int64), np.empty(count + 1, np.int64)
    kd_tree.place_stretches(counts, starts)
    cycles = _CYCLES_TO_SORT * kd_tree.STRETCH
    pool.run(kd_tree.sort_by_leaf, (leaves, counts, order), stretches, cycles, 1)
    return order, starts


class BoxedRows:
    """Some rows of the points. Weights and sums are by place in `rows`."""

    def __init__(self, boxing: Boxing, rows: Array, pool: ThreadPool) -> None:
        self._points = points = boxing.points
        self._rows, self._reach, self._has_far_tiles = rows, boxing.reach, boxing.near_share < 0.5
        self._cycles_per_value = points.cycles * boxing.cost_share
        order, starts = _spatial_order(points, rows, pool)
        self._count, width, dtype = len(starts) - 1, points.shape[1], points.dtype
        low, high = np.empty((2, self._count, width), dtype)
        varying, offsets = np.empty((2, self._count), np.int64)
        features, nothing = np.empty(low.shape, np.int64), np.empty(0, dtype)
        self._boxes = kd_tree.Boxes(order, starts, low, high, features, varying, offsets, nothing)
        self._for_all_boxes(kd_tree.find_corners, pool)

        sample = np.sort(thinned(low, _SAMPLE), axis=0)
        arguments = sample[len(sample) // 2], self._boxes
        pool.run(kd_tree.order_features, arguments, self._count, width * (width + 20))
        sizes = round_up(np.diff(starts), VECTOR_BYTES // dtype.itemsize) * varying
        offsets[:] = sizes.cumsum() - sizes
        self._boxes = self._boxes._replace(values=aligned_empty((int(sizes.sum()),), dtype))
        self._for_all_boxes(kd_tree.pack, pool)
        # Near boxes lie together, and every thread should get some of them. Small ones come last,
        # so that the threads end together.
        mixed = mixed_order(self._count)
        is_small = sizes[mixed] <= np.sort(sizes)[int(_SMALL_SHARE * self._count)]
        self._all_boxes = np.append(mixed[~is_small], mixed[is_small])
        self._unused = boxed.Side(False, nothing, np.empty(0))

    def add_product(
        self, points: Points, columns: Array, weights: Array, sums: Array, pool: ThreadPool
    ) -> None:
        """sums += K[these rows, the columns of `points`] @ weights"""
        if len(columns) > _WORTH_SORTING and self._has_far_tiles:
            order = _spatial_order(points, columns, pool)[0]  # whole panels are then out of reach
            columns, weights = columns[order], weights[order]
        own = self._unused._replace(is_summed=True, sums=sums)
        with pool.deferring():
            for part in row_blocks(len(columns), 1, _LOOSE_AT_ONCE):
                others = self._unused._replace(weights=self._cast(weights[part]))
                loose = _loose(points, columns[part], pool)
                self._add_to_boxes(self._all_boxes, own, loose, others, pool)

    def add_transposed_product(
        self, points: Points, rows: Array, weights: Array, sums: Array, pool: ThreadPool
    ) -> None:
        """sums += K[the rows of `points`, these rows] @ weights. It rounds alike for any batch."""
        own = self._unused._replace(weights=self._cast(weights))

        def work(share: slice) -> None:
            for part in row_blocks(share.stop - share.start, 1, _LOOSE_AT_ONCE):
                others = self._unused._replace(is_summed=True, sums=sums[share][part])
                loose = _loose(points, rows[share][part], CALLING_THREAD)
                self._add_to_boxes(np.arange(self._count), own, loose, others, CALLING_THREAD)

        pool.over_rows(work, len(rows), self._count * self._cycles(1))

    def add_symmetric_product(self, weights: Array, sums: Array, pool: ThreadPool) -> None:
        """sums += K[these rows, these rows] @ weights, from one triangle of that matrix."""
        own, (order, starts) = boxed.Side(True, self._cast(weights), sums), self._boxes[:2]
        for group in row_blocks(self._count, len(order) / self._count, _LOOSE_AT_ONCE):
            places = order[starts[group.start] : starts[group.stop]]
            loose = _loose(self._points, self._rows[places], pool)
            others = self._unused._replace(weights=own.weights[places])
            self._add_to_boxes(np.arange(group.start, group.stop), own, loose, others, pool)
            if group.start:
                sums[places] += self._add_both_ways(group.start, own, loose, others, pool)

    def for_compiled_code(self, points: DensePoints, products: int, columns: int) -> boxed.Product:
        """For so many products with a few columns of `points`, which fit in one panel."""
        X, ones = points.compiled, self._unused._replace(weights=self._cast(np.ones(columns)))
        panels = aligned_empty((products, 1, X.shape[1], VECTOR_BYTES // X.itemsize), X.dtype)
        return boxed.Product(
            points.formula, self._reach, self._boxes, self._all_boxes, X, panels, ones
        )

    def _add_to_boxes(
        self, chosen: Array, own: boxed.Side, loose: boxed.Loose, others: boxed.Side,
        pool: ThreadPool,
    ) -> None:  # fmt: skip
        """All boxes add to the same sums of the `others`, so those need a pool of one thread."""
        arguments = self._points.formula, self._reach, self._boxes, chosen, own, loose, others
        cycles = self._cycles(len(loose.rows))
        pool.run(boxed.add_products, arguments, len(chosen), cycles, 1, may_defer=True)

    def _add_both_ways(
        self, count: int, own: boxed.Side, loose: boxed.Loose, others: boxed.Side, pool: ThreadPool
    ) -> Array:
        """With the first `count` boxes. Returns the loose rows' sums."""

        def work(first: int, stop: int, sums: Array) -> None:
            summed = boxed.Side(True, others.weights, sums)
            self._add_to_boxes(np.arange(first, stop), own, loose, summed, CALLING_THREAD)

        return pool.sum_over_rows(work, count, self._cycles(len(loose.rows)), (len(loose.rows),))

    def _cycles(self, loose_rows: int) -> float:
        """For one box."""
        return loose_rows * (1 + len(self._rows) / self._count * self._cycles_per_value)

    def _cast(self, weights: Array) -> Array:
        return weights.astype(self._points.dtype)  # a copy is contiguous and writable

    def _for_all_boxes(self, loop: Compiled, pool: ThreadPool) -> None:
        points = self._points.compiled
        cycles = kd_tree.MOST_ROWS * (20 + points.shape[1])
        pool.run(loop, (points, self._rows, self._boxes), self._count, cycles, fewest=1)


@dataclass(frozen=True)
class BoxedProduct:
    """A `Product` into boxed rows, with columns from the `points`."""

    rows: BoxedRows
    points: DensePoints
    pool: ThreadPool

    def __call__(self, columns: Array, weights: Array, sums: Array) -> None:
        self.rows.add_product(self.points, columns, weights, sums, self.pool)


def _loose(points: Points, rows: Array, pool: ThreadPool) -> boxed.Loose:
    assert isinstance(points, DensePoints)
    return boxed.Loose(points.compiled, rows, packed(points.compiled, rows, pool))
