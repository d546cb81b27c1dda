"""The rows' side of `fastml._kernels.interpolation`: their cubes, and a cube's polynomial."""

from math import floor
from typing import NamedTuple

from fastml._arrays import Array
from fastml._jit.decorators import helper, inlined, native
from fastml._jit.pointers import Pointer, at, lanes, on_stack
from fastml._jit.simd import Vector, filled, load, multiply_add, store
from fastml._runtime._loops.sharing import Part, shared

MOST_FEATURES, MOST_NODES = 4, 22
_STEP_BYTES = 256  # of rows at a time; eight AVX2 sums keep both multiply-add units busy
_TERMS_BYTES = MOST_FEATURES * MOST_NODES * _STEP_BYTES


class Grid(NamedTuple):
    """`side` cubes along each feature, from `corner`."""

    corner: Array
    half_width: float
    side: int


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
