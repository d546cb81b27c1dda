"""Where the dense and sparse sweeps put their kernel values.

A *sweep* evaluates the kernel between some rows and some columns, both of which are data points. It
works in *tiles* that never leave the processor's first cache, and in *strips* of six rows.
"""

from typing import NamedTuple

import numpy as np

from fastml._algebra._loops.vectors import copy
from fastml._arrays import Array
from fastml._jit.decorators import helper, inlined
from fastml._jit.pointers import CACHE_LINE, Pointer, at, lanes, on_stack, prefetch
from fastml._jit.simd import (
    ROW_LANES,
    VECTOR_BYTES,
    Vector,
    filled,
    keep_scalar,
    load,
    load_row,
    multiply_add,
    store,
    total,
)

# What a sweep does with its values. NumPy integers, as in `transforms`.
STORE, STORE_TRIANGLE, MULTIPLY, MULTIPLY_BOTH_WAYS = np.arange(4, dtype=np.int64)
STRIP = 6  # six sums of two registers each, plus operands, fill the sixteen registers of AVX2
STRIP_BYTES = 8 * STRIP  # room for a number for each of its rows


class Output(NamedTuple):
    """One compiled sweep serves all uses, and each has its own fields.

    STORE puts row i of K into values[places[i]]. In a triangle that place is i, a row ends on the
    diagonal, and it is also stored as a column. MULTIPLY adds K @ weights to the sums; the weights
    are padded with zeros to a whole vector. Both ways also adds row_weights @ K to column_sums.
    """

    use: np.int64
    values: Array
    places: Array
    weights: Array
    sums: Array
    row_weights: Array
    column_sums: Array


@inlined
def row_length(output: Output, row: int, columns: int) -> int:
    return row + 1 if output.use == STORE_TRIANGLE else columns


@inlined
def six_from(top: int, last: int) -> tuple[int, ...]:
    """A strip's places. At the end, the last is repeated."""
    return (
        top, min(top + 1, last), min(top + 2, last),
        min(top + 3, last), min(top + 4, last), min(top + 5, last),
    )  # fmt: skip


@inlined
def strip_of(first: Pointer, pitch: int, rows: tuple[int, ...]) -> tuple[Pointer, ...]:
    a, b, c, d, e, f = rows
    return (
        at(first, a * pitch), at(first, b * pitch), at(first, c * pitch),
        at(first, d * pitch), at(first, e * pitch), at(first, f * pitch),
    )  # fmt: skip


@inlined
def weighted_rows(strip: tuple[Pointer, ...], weights: tuple[float, ...], k: int) -> Vector:
    """The vectors at place k of the six rows, weighted and added up."""
    a, b, c, d, e, f = strip
    part = multiply_add(load(b, k, VECTOR_BYTES), weights[1], load(a, k, VECTOR_BYTES) * weights[0])
    part = multiply_add(load(c, k, VECTOR_BYTES), weights[2], part)
    part = multiply_add(load(d, k, VECTOR_BYTES), weights[3], part)
    part = multiply_add(load(e, k, VECTOR_BYTES), weights[4], part)
    return multiply_add(load(f, k, VECTOR_BYTES), weights[5], part)


@inlined
def six_values(values: Pointer) -> tuple[float, ...]:
    return values[0], values[1], values[2], values[3], values[4], values[5]


@inlined
def prefetch_strip(output: Output, top: int, last: int, column: int) -> None:
    """Fetch where a vector of each row will be stored, so that arithmetic hides the wait."""
    if output.use < MULTIPLY:
        values, places = output.values, at(output.places, 0)
        for row in range(top, min(top + STRIP, last + 1)):
            out = at(values, places[row] * values.shape[1] + column)
            for line in range(0, lanes(out, VECTOR_BYTES), lanes(out, CACHE_LINE)):
                prefetch(out, line)


@inlined
def write_mirror_image(
    output: Output, top: int, height: int, first: int, tile: Pointer, pitch: int, count: int
) -> None:
    """After `write_strip`: a triangle's values below the diagonal go above it too."""
    a, b, c, d, e, f = strip_of(tile, pitch, six_from(0, height - 1))
    width, below = output.values.shape[1], max(0, min(count, top - first)) * (height == STRIP)
    for k in range(below):
        out = at(output.values, (first + k) * width + top)
        prefetch(out, 2 * lanes(out, CACHE_LINE))
        out[0], out[1], out[2], out[3], out[4], out[5] = a[k], b[k], c[k], d[k], e[k], f[k]
    for k in range(below, count):
        for row in range(max(0, first + k + 1 - top), height):
            keep_scalar()
            at(output.values, (first + k) * width + top)[row] = tile[row * pitch + k]


@helper
def write_strip(
    output: Output, top: int, height: int, first: int, tile: Pointer, pitch: int, count: int
) -> None:
    """Put out the kernel values of `height` rows from `top`, for `count` columns from `first`."""
    if output.use < MULTIPLY:
        for row in range(height):
            out = at(output.values, at(output.places, top)[row] * output.values.shape[1] + first)
            length = max(0, min(count, row_length(output, top + row, first + count) - first))
            copy(at(tile, row * pitch), out, length)
        return
    # One row's sum alone would wait on its own latency.
    a, b, c, d, e, f = strip = strip_of(tile, pitch, six_from(0, height - 1))
    width, six = lanes(tile, VECTOR_BYTES), on_stack(tile, STRIP_BYTES)
    s0 = s1 = s2 = s3 = s4 = s5 = filled(tile, 0.0, VECTOR_BYTES)
    for k in range(0, count, width):
        weights = load(at(output.weights, first), k, VECTOR_BYTES)
        s0 = multiply_add(load(a, k, VECTOR_BYTES), weights, s0)
        s1 = multiply_add(load(b, k, VECTOR_BYTES), weights, s1)
        s2 = multiply_add(load(c, k, VECTOR_BYTES), weights, s2)
        s3 = multiply_add(load(d, k, VECTOR_BYTES), weights, s3)
        s4 = multiply_add(load(e, k, VECTOR_BYTES), weights, s4)
        s5 = multiply_add(load(f, k, VECTOR_BYTES), weights, s5)
    six[0], six[1], six[2] = total(s0), total(s1), total(s2)
    six[3], six[4], six[5] = total(s3), total(s4), total(s5)
    for row in range(height):
        keep_scalar()
        at(output.sums, top)[row] += six[row]
    if output.use == MULTIPLY_BOTH_WAYS:
        for row in range(STRIP):
            six[row] = at(output.row_weights, top)[row] if row < height else 0.0
        factors, totals = six_values(six), at(output.column_sums, first)
        for k in range(0, count, width):
            store(tile, k, weighted_rows(strip, factors, k))
        for k in range(0, count, ROW_LANES):
            store(totals, k, load_row(tile, k, None) + load_row(totals, k, None))
