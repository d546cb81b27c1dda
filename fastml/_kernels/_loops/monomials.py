"""Sums over the monomials of one degree, for `fastml._kernels.expansion`.

A monomial is a rising list of variables. All but the last make its *prefix*, and the monomials of
one prefix lie together. Points are worked on side by side, in a `stage` of variables x points.
"""

from typing import NamedTuple

from fastml._algebra._loops.vectors import dot
from fastml._arrays import Array
from fastml._jit.decorators import helper, inlined, native
from fastml._jit.pointers import Pointer, at, at_address, lanes, on_stack
from fastml._jit.simd import filled, load, multiply_add, store
from fastml._runtime._loops.sharing import Part, shared

ROWS_AT_ONCE, COLUMNS_AT_ONCE = 32, 128  # eight AVX2 sums; enough to repay adding up their lanes
_ROWS_BYTES, _COLUMNS_BYTES = 8 * ROWS_AT_ONCE, 8 * COLUMNS_AT_ONCE
_FEW_ROWS_BYTES = 32  # one row to predict should not pay for them all


class Monomials(NamedTuple):
    """The variables are the features times `scale`, and then `constant` if there is one more."""

    prefixes: Array
    variables: int
    scale: float
    constant: float


@inlined
def _fill_stage(
    points: Array, rows: Array, monomials: Monomials, stage: Pointer, pitch: int
) -> None:
    """The last of the `rows` is repeated to fill it."""
    features = points.shape[1]
    for lane in range(pitch):
        row = at(points, rows[min(lane, len(rows) - 1)] * features)
        for k in range(features):
            stage[k * pitch + lane] = monomials.scale * row[k]
        if features < monomials.variables:
            stage[features * pitch + lane] = monomials.constant


@native
def add_moments(
    points: Array, columns: Array, weights: Array, monomials: Monomials, space: Array, sums: Array
) -> None:
    """Each monomial's weighted sum over the `columns`. `space` is for the stage."""
    (count, length), stage, pitch = monomials.prefixes.shape, at(space, 0), COLUMNS_AT_ONCE
    own, products = on_stack(sums, _COLUMNS_BYTES), on_stack(sums, _COLUMNS_BYTES)
    for top in range(0, len(columns), pitch):
        _fill_stage(points, columns[top:], monomials, stage, pitch)
        for lane in range(pitch):
            own[lane] = weights[top + lane] if top + lane < len(columns) else 0.0
        term = 0
        for number in range(count):
            prefix = at(monomials.prefixes, number * length)
            for lane in range(0, pitch, ROWS_AT_ONCE):
                some = load(own, lane, _ROWS_BYTES)
                for k in range(length):
                    some = some * load(stage, prefix[k] * pitch + lane, _ROWS_BYTES)
                store(products, lane, some)
            for last in range(prefix[length - 1], monomials.variables):
                at(sums, 0)[term] += dot(products, at(stage, last * pitch), pitch)
                term += 1


@helper
def _add_some_values(
    points: Array, rows: Array, monomials: Monomials, coefficients: Array, stage: Pointer,
    sums: Array, size: int,
) -> int:  # fmt: skip
    """For the first rows that fill a vector of this `size`, a constant. Returns how many."""
    (count, length), pitch = monomials.prefixes.shape, lanes(stage, size)
    _fill_stage(points, rows, monomials, stage, pitch)
    values = on_stack(sums, size)
    for polynomial in range(len(coefficients)):
        own = at(coefficients, polynomial * coefficients.shape[1])
        store(values, 0, filled(sums, 0.0, size))
        for number in range(count):
            prefix, inner = at(monomials.prefixes, number * length), filled(sums, 0.0, size)
            for last in range(prefix[length - 1], monomials.variables):
                inner = multiply_add(load(stage, last * pitch, size), own[0], inner)
                own = at(own, 1)
            for k in range(length):
                inner = inner * load(stage, prefix[k] * pitch, size)
            store(values, 0, load(values, 0, size) + inner)
        for lane in range(min(pitch, len(rows))):
            sums[lane, polynomial] += values[lane]
    return pitch


@shared
def add_values(
    part: Part, points: Array, rows: Array, monomials: Monomials, coefficients: Array, sums: Array
) -> None:
    """To rows x polynomials, from polynomials x monomials. The thread's scratch is the stage."""
    top, stop, stage = part[0], part[1], at_address(part[2], sums)
    while top < stop:
        some, own = rows[top:stop], sums[top:stop]
        if 2 * len(some) > ROWS_AT_ONCE:
            top += _add_some_values(points, some, monomials, coefficients, stage, own, _ROWS_BYTES)
        else:
            top += _add_some_values(
                points, some, monomials, coefficients, stage, own, _FEW_ROWS_BYTES
            )
