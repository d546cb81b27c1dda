"""For `fastml._kernels.interpolation`: the rows' cubes, and making and evaluating their series."""

from math import floor, log
from typing import NamedTuple

from fastml._arrays import Array
from fastml._jit.decorators import helper, inlined, native
from fastml._jit.exponential import exp2
from fastml._jit.pointers import Pointer, at, at_address, lanes, on_stack
from fastml._jit.simd import VECTOR_BYTES, Vector, filled, load, multiply_add, store
from fastml._kernels._loops.dense import measure_strip
from fastml._kernels._loops.tiles import STRIP, STRIP_BYTES, six_from, strip_of
from fastml._kernels._loops.transforms import DOT
from fastml._runtime._loops.sharing import Part, shared

MOST_FEATURES, MOST_NODES = 4, 22
_STEP_BYTES = 256  # of rows at a time; eight AVX2 sums keep both multiply-add units busy
_GAUSSIAN_RATE = -0.5 / log(2)  # for `exp2` of a squared distance in half widths
_COLUMNS = 96  # at a time: whole vectors, whose factors for one strip stay in the first cache
_ROWS_BYTES = STRIP_BYTES * _COLUMNS
_FACTORS_BYTES = 8 * (MOST_FEATURES - 1) * MOST_NODES * _COLUMNS
SCRATCH_BYTES = _FACTORS_BYTES + 8 * 32 * _COLUMNS  # the last axis has up to 32 padded nodes
_TERMS_BYTES = MOST_FEATURES * MOST_NODES * _STEP_BYTES


class Grid(NamedTuple):
    """`side` cubes along each feature, from `corner`."""

    corner: Array
    half_width: float
    side: int


class Columns(NamedTuple):
    """One counts for a cube if it is within `reach` half widths of the centre in every feature."""

    points: Array
    weights: Array
    half_width: float
    reach: float


class Series(NamedTuple):
    """A Chebyshev series for some of the cubes, whose numbers `cube_of` turns into places, or -1.

    A cube's `coefficients` have MOST_FEATURES axes. The leading, unused ones have length one.
    """

    cube_of: Array
    centres: Array
    half_width: float
    coefficients: Array


@shared
def find_cubes(part: Part, points: Array, rows: Array, grid: Grid, numbers: Array) -> None:
    """Rows outside the grid get the number after its last cube's."""
    corner, half_width, side = grid
    for place in range(part[0], part[1]):
        number, cubes, is_inside = 0.0, 1, True
        for feature in range(points.shape[1]):
            value = points[rows[place], feature]
            position = (value - corner[feature]) / (2 * half_width)
            is_inside &= 0 <= position < side
            step = floor(position) if is_inside else 0
            # Far from the origin, rounding could leave a row well outside the cube that it gets.
            is_inside &= abs(value - (corner[feature] + (2 * step + 1) * half_width)) <= half_width
            number, cubes = number * side + step, cubes * side
        numbers[place] = number if is_inside else cubes


@shared
def count_numbers(part: Part, numbers: Array, counts: Array) -> None:
    """Each row of `counts` is for an equal share of the numbers."""
    for share in range(part[0], part[1]):
        first, own = len(numbers) * share // len(counts), counts[share]
        for place in range(first, len(numbers) * (share + 1) // len(counts)):
            own[numbers[place]] += 1


@inlined
def _gaussian(distances: Vector) -> Vector:
    values: Vector = exp2(distances * distances, _GAUSSIAN_RATE)
    return values


@helper
def _near_columns(
    columns: Columns, first: int, centre: Array, offsets: Pointer, weights: Pointer
) -> tuple[int, int]:
    """From `first` on, as many as fit. Returns the next column, and the number within reach.

    `offsets` gets a row for each axis, in half widths.
    """
    features, column, count = len(centre), first, 0
    while column < len(columns.weights) and count < _COLUMNS:
        is_near, weights[count] = True, columns.weights[column]
        for feature in range(features):
            offset = (columns.points[column, feature] - centre[feature]) / columns.half_width
            offsets[(MOST_FEATURES - features + feature) * _COLUMNS + count] = offset
            is_near &= abs(offset) < columns.reach
        column, count = column + 1, count + is_near
    return column, count


@helper
def _fill_factors(
    offsets: Pointer, count: int, nodes: Array, sizes: tuple[int, ...], factors: Pointer,
    panels: Pointer,
) -> None:  # fmt: skip
    """Each axis's Gaussians between nodes and columns. Those of the last axis are the `panels`."""
    width, last = lanes(nodes, VECTOR_BYTES), MOST_FEATURES - 1
    for axis in range(last):
        for node in range(sizes[axis]):
            own = at(factors, (axis * MOST_NODES + node) * _COLUMNS)
            for k in range(0, count, width):
                distances = load(offsets, axis * _COLUMNS + k, VECTOR_BYTES) - nodes[node]
                store(own, k, _gaussian(distances * (1.0 if sizes[axis] > 1 else 0.0)))
    for top in range(0, len(nodes), width):
        some = load(at(nodes, 0), top, VECTOR_BYTES)
        for k in range(count):
            store(
                panels, top * _COLUMNS + k * width, _gaussian(some - offsets[last * _COLUMNS + k])
            )


@inlined
def _multiply(a: Pointer, b: Pointer, out: Pointer, count: int) -> None:
    for k in range(0, count, lanes(a, VECTOR_BYTES)):
        store(out, k, load(a, k, VECTOR_BYTES) * load(b, k, VECTOR_BYTES))


@helper
def _add_outer_products(
    factors: Pointer, scales: Pointer, panels: Pointer, count: int, strip: Pointer, tile: Pointer,
    out: Array,
) -> None:  # fmt: skip
    """out[c, d] += the sum over the columns of scales x factors[c] x panels[d]"""
    width, rows = lanes(out, VECTOR_BYTES), strip_of(strip, _COLUMNS, six_from(0, STRIP - 1))
    zeros = on_stack(out, STRIP_BYTES)
    for top in range(0, len(out), STRIP):
        height = min(STRIP, len(out) - top)
        for row in range(height):
            _multiply(at(factors, (top + row) * _COLUMNS), scales, at(strip, row * _COLUMNS), count)
        for first in range(0, out.shape[1], width):
            measure_strip(DOT, rows, at(panels, first * _COLUMNS), count, tile, width, zeros)
            for row in range(height):
                own = at(out, (top + row) * out.shape[1] + first)
                store(own, 0, load(own, 0, VECTOR_BYTES) + load(tile, row * width, VECTOR_BYTES))


@shared
def add_at_nodes(part: Part, columns: Columns, centres: Array, nodes: Array, values: Array) -> None:
    """The columns' weighted sum, at the nodes of each cube.

    A cube's `values` have axes as in `Series`. The last, and the `nodes`, fill whole vectors.
    """
    offsets, weights = on_stack(nodes, _ROWS_BYTES), on_stack(nodes, _ROWS_BYTES)
    factors, panels = at_address(part[2], nodes), at_address(part[2] + _FACTORS_BYTES, nodes)
    strip, tile = on_stack(nodes, _ROWS_BYTES), on_stack(nodes, _ROWS_BYTES)
    _, firsts, seconds, thirds, _ = values.shape
    by_first, scales, pitch = (
        at(weights, _COLUMNS),
        at(weights, 2 * _COLUMNS),
        MOST_NODES * _COLUMNS,
    )
    for cube in range(part[0], part[1]):
        column = 0
        while column < len(columns.weights):
            column, count = _near_columns(columns, column, centres[cube], offsets, weights)
            _fill_factors(offsets, count, nodes, (firsts, seconds, thirds), factors, panels)
            for a in range(firsts * (count > 0)):
                _multiply(weights, at(factors, a * _COLUMNS), by_first, count)
                for b in range(seconds):
                    _multiply(by_first, at(factors, pitch + b * _COLUMNS), scales, count)
                    out = values[cube, a, b]
                    _add_outer_products(
                        at(factors, 2 * pitch), scales, panels, count, strip, tile, out
                    )


@inlined
def _term(terms: Pointer, axis: int, degree: int) -> Vector:
    return load(terms, (axis * MOST_NODES + degree) * lanes(terms, _STEP_BYTES), _STEP_BYTES)


@helper
def _add_in_cube(
    points: Array,
    rows: Array,
    places: Array,
    series: Series,
    cube: int,
    terms: Pointer,
    sums: Array,
) -> None:
    width, centre, half_width = lanes(sums, _STEP_BYTES), series.centres[cube], series.half_width
    features, pitch, last = points.shape[1], MOST_NODES * width, len(places) - 1
    _, firsts, seconds, thirds, degrees = series.coefficients.shape
    coefficients = at(series.coefficients, cube * firsts * seconds * thirds * degrees)
    for top in range(0, len(places), width):
        for feature in range(features):
            own = at(terms, (MOST_FEATURES - features + feature) * pitch)
            for lane in range(width):
                value = points[rows[places[min(top + lane, last)]], feature]
                own[width + lane] = (value - centre[feature]) / half_width
            for k in range(2 * width, degrees * width, width):
                product = load(own, width, _STEP_BYTES) * load(own, k - width, _STEP_BYTES)
                store(own, k, product + product - load(own, k - 2 * width, _STEP_BYTES))
        total = zeros = filled(sums, 0.0, _STEP_BYTES)
        for a in range(firsts):
            over_b = zeros
            for b in range(seconds):
                over_c = zeros
                for c in range(thirds):
                    over_d, line = (
                        zeros,
                        at(coefficients, ((a * seconds + b) * thirds + c) * degrees),
                    )
                    for d in range(degrees):
                        over_d = multiply_add(_term(terms, 3, d), line[d], over_d)
                    over_c = multiply_add(_term(terms, 2, c), over_d, over_c)
                over_b = multiply_add(_term(terms, 1, b), over_c, over_b)
            total = multiply_add(_term(terms, 0, a), over_b, total)
        store(terms, 3 * pitch + width, total)
        for lane in range(min(width, len(places) - top)):
            sums[places[top + lane]] += terms[3 * pitch + width + lane]


@native
def add_series(
    points: Array, rows: Array, numbers: Array, order: Array, series: Series, sums: Array
) -> None:
    """Add each row's value in its cube's series, if there is one. `order` sorts the `numbers`."""
    terms, start = on_stack(sums, _TERMS_BYTES), 0
    for axis in range(MOST_FEATURES):
        store(terms, axis * MOST_NODES * lanes(sums, _STEP_BYTES), filled(sums, 1.0, _STEP_BYTES))
    for stop in range(1, len(order) + 1):
        if stop == len(order) or numbers[order[stop]] != numbers[order[start]]:
            cube = series.cube_of[numbers[order[start]]]
            if cube >= 0:
                _add_in_cube(points, rows, order[start:stop], series, cube, terms, sums)
            start = stop
