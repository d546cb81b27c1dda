"""Long products of the RBF kernel on few features, from Chebyshev interpolation.

The rows are sorted into the cubes of a grid. In each, the kernel is a product of one Gaussian for
each feature, and each Gaussian is replaced by its interpolating polynomial, as in Fong and Darve
(2009). The columns' sum is then one polynomial, so a cube costs rows + columns, not their product.

A cube's half width is 1 / sqrt(2 gamma). By Cramér's inequality, p nodes then leave an error of at
most 1.09 / (2^(p - 1) sqrt(p!)) in each factor. For up to four features, the nodes here keep a
value's error below float64's rounding, or below the values that a float32 product leaves out.
"""

import math

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from fastml._arrays import Array, nonzero_places, round_up, row_blocks, thinned
from fastml._jit.simd import VECTOR_BYTES
from fastml._kernels._loops import chebyshev
from fastml._kernels._loops.chebyshev import MOST_FEATURES, MOST_NODES, Columns, Grid, Series
from fastml._kernels._loops.transforms import EXPONENTIAL, SQUARED_DISTANCE
from fastml._kernels.boxes import negligible_value
from fastml._kernels.points import DensePoints, Points
from fastml._runtime.blas import one_blas_thread
from fastml._runtime.threads import ThreadPool

_NODES = {np.dtype(np.float32): 16, np.dtype(np.float64): MOST_NODES}
_MOST_CUBES = 1 << 16  # so that their numbers sort by radix
_CYCLES_PER_CUBE = 500_000  # a margin for the work that does not grow with a cube's points
_CYCLES_TO_PLACE = 12  # a row in its cube, for each feature
_WORTHWHILE = 0.5  # of the cost without interpolation
_LONGEST_TASK = 40_000_000  # cycles for one cube, after which Python can see Ctrl-C
_COUNTED_AT_ONCE = 1 << 19
_ROWS_AT_ONCE = 1 << 15  # they stay in the processor's cache while each cube picks its own


def _cycles_per_point(points: Points | Array) -> float:
    """For a row or a column: its factors, and their products."""
    nodes, features = _NODES[points.dtype], points.shape[1]
    return float(8 * nodes * features + 5 * nodes ** -(-features // 2) + nodes**features / 8)


class Interpolation:
    """For the cubes that have enough rows. The places of the other rows are `left`."""

    def __init__(
        self, points: DensePoints, rows: Array, columns: int, value_cycles: float, pool: ThreadPool
    ) -> None:
        X, features = points.compiled, points.shape[1]
        half_width = 1 / math.sqrt(2 * points.formula.gamma)
        side = int(_MOST_CUBES ** (1 / features)) - 1
        middle = np.median(X[thinned(rows)].astype(np.float64), axis=0)
        self._points, self._rows = X, rows
        self._grid = grid = Grid(middle - side * half_width, half_width, side)
        numbers, cubes = np.empty(len(rows), np.uint16), side**features + 1
        arguments = X, rows, grid, numbers
        pool.run(chebyshev.find_cubes, arguments, len(rows), _CYCLES_TO_PLACE * features)
        counts = np.zeros((shares := 1 + len(rows) // _COUNTED_AT_ONCE, cubes), np.int32)
        pool.run(chebyshev.count_numbers, (numbers, counts), shares, 2 * len(rows) / shares, 1)
        counts = counts.sum(axis=0)
        counts = counts[used := nonzero_places(counts)]
        cycles = (counts + columns) * _cycles_per_point(points) + _CYCLES_PER_CUBE
        chosen = (cycles < _WORTHWHILE * counts * columns * value_cycles) & (used < side**features)
        self._numbers, self._chosen = numbers, np.zeros(cubes, bool)
        self._chosen[used] = chosen
        # In kernel values, with those of the rows that are left.
        self.cost = float(cycles[chosen].sum() / value_cycles + counts[~chosen].sum() * columns)

    def left(self, pool: ThreadPool) -> Array:
        numbers = self._numbers
        return pool.places_where(lambda part: ~self._chosen.take(numbers[part]), len(numbers))

    @classmethod
    def if_worthwhile(
        cls, points: Points, rows: Array, columns: int, value_cycles: float, pool: ThreadPool
    ) -> "Interpolation | None":
        """`value_cycles` is what a kernel value costs otherwise."""
        formula = points.formula
        if not (
            isinstance(points, DensePoints)
            and points.shape[1] <= MOST_FEATURES
            and (formula.measure, formula.transform) == (SQUARED_DISTANCE, EXPONENTIAL)
            and 0 < 2 * formula.gamma < math.inf
            and _cycles_per_point(points) < _WORTHWHILE * min(len(rows), columns) * value_cycles
        ):
            return None
        with np.errstate(over="ignore", invalid="ignore"):  # such rows lie outside the grid
            own = cls(points, rows, columns, value_cycles, pool)
        return own if own.cost < _WORTHWHILE * len(rows) * columns else None

    def add_product(self, columns: Array, weights: Array, sums: Array, pool: ThreadPool) -> None:
        """sums += K(the rows, a table of columns) @ weights, except in the places `left`."""
        series, points, rows = self._series(columns, weights, pool), self._points, self._rows

        def work(part: slice) -> None:
            order = np.argsort(numbers := self._numbers[part], kind="stable")
            chebyshev.add_series(points, rows[part], numbers, order, series, sums[part])

        pool.each(work, row_blocks(len(rows), 1, _ROWS_AT_ONCE))

    def _series(self, columns: Array, weights: Array, pool: ThreadPool) -> Series:
        (corner, half_width, side), dtype = self._grid, self._points.dtype
        features, nodes = len(corner), chebpts1(count := _NODES[dtype])
        reach = 1 + math.sqrt(-2 * math.log(negligible_value(dtype)))
        steps = np.column_stack(np.unravel_index(np.flatnonzero(self._chosen), (side,) * features))
        centres = np.ascontiguousarray(corner + (2 * steps + 1) * half_width)
        padded = np.resize(nodes, round_up(count, VECTOR_BYTES // nodes.itemsize))
        axes = [1] * (MOST_FEATURES - features) + [count] * (features - 1)
        values, cycles = np.zeros((len(steps), *axes, len(padded))), _cycles_per_point(self._points)
        for part in row_blocks(len(columns), cycles, _LONGEST_TASK):
            some = Columns(
                columns[part].astype(float), weights[part].astype(float), half_width, reach
            )
            arguments = some, centres, padded, values
            pool.run(
                chebyshev.add_at_nodes, arguments, len(steps), len(some.weights) * cycles, 1,
                chebyshev.SCRATCH_BYTES,
            )  # fmt: skip
        shape = len(steps), *axes, count
        values = values[..., :count].reshape(len(steps), *[count] * features)
        with one_blas_thread():
            to_coefficients = np.linalg.inv(chebvander(nodes, count - 1))
            for _ in range(features):  # each axis in turn moves to the end
                values = np.tensordot(values, to_coefficients, (1, 1))
        coefficients = values.reshape(shape)
        cube_of = np.where(self._chosen, self._chosen.cumsum() - 1, -1)
        return Series(cube_of, centres, half_width, coefficients)
