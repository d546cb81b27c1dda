"""For `fastml._kernels.interpolation`: the rows' cubes, and making and evaluating their series."""

from math import floor, log
from typing import NamedTuple

from fastml._arrays import Array
from fastml._jit.decorators import helper, inlined, native
from fastml._jit.exponential import exp2
from fastml._jit.pointers import Pointer, at, lanes, on_stack
from fastml._jit.simd import VECTOR_BYTES, Vector, filled, load, multiply_add, store
from fastml._runtime._loops.sharing import Part, shared

MOST_FEATURES, MOST_NODES = 4, 22
_STEP_BYTES = 256  # of rows at a time; eight AVX2 sums keep both multiply-add units busy
_GAUSSIAN_RATE = -0.5 / log(2)  # for `exp2` of a squared distance in half widths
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


@native
def fill_factors(
    columns: Columns, first: int, centre: Array, nodes: Array, factors: Array
) -> tuple[int, int]:
    """Each feature's Gaussian between the nodes and as many columns from `first` on as fit.

    `factors` is features x nodes x columns, and those of the first feature include the weights.
    Returns the next column, and the number that were within reach.
    """
    (features, degrees, pitch), column, count = factors.shape, first, 0
    while column < len(columns.weights) and count < pitch:
        is_near = True
        for feature in range(features):  # the last two nodes' places serve as scratch
            offset = (columns.points[column, feature] - centre[feature]) / columns.half_width
            factors[feature, degrees - 1, count] = offset
            factors[feature, degrees - 2, count] = 1.0 if feature else columns.weights[column]
            is_near &= abs(offset) < columns.reach
        column, count = column + 1, count + is_near
    for feature in range(features):
        own = at(factors, feature * degrees * pitch)
        for top in range(0, count, lanes(factors, VECTOR_BYTES)):
            offsets = load(own, (degrees - 1) * pitch + top, VECTOR_BYTES)
            weights = load(own, (degrees - 2) * pitch + top, VECTOR_BYTES)
            for node in range(degrees):
                distances = offsets - nodes[node]
                values = exp2(distances * distances, _GAUSSIAN_RATE)
                store(own, node * pitch + top, values * weights)
    return column, count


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
