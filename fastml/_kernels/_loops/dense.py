"""Kernel values between dense points.

The columns are packed once into *panels*, each one vector wide and laid out feature by feature.
The rows are read where they lie, six at a time, so that a strip of sums stays in registers.
Points of int32 are `QuantisedPoints`: they have two features in each number, and only dot products.
"""

from typing import NamedTuple

from fastml._algebra._loops.vectors import dot
from fastml._arrays import Array
from fastml._jit.decorators import helper, inlined
from fastml._jit.pointers import CACHE_LINE, Pointer, at, lanes, on_stack, prefetch
from fastml._jit.simd import (
    VECTOR_BYTES,
    Vector,
    filled,
    keep_scalar,
    larger,
    load,
    multiply_add,
    smaller,
    store,
    transpose_square,
)
from fastml._kernels._loops.tiles import (
    STORE_TRIANGLE,
    STRIP,
    STRIP_BYTES,
    Output,
    prefetch_strip,
    row_length,
    six_from,
    strip_of,
    write_mirror_image,
    write_strip,
)
from fastml._kernels._loops.transforms import (
    DOT,
    MANHATTAN_DISTANCE,
    SQUARED_DISTANCE,
    Formula,
    to_kernel_values,
)
from fastml._runtime._loops.sharing import Part, shared

_TILE_ROW_BYTES = 2048  # a strip's tile then fills a third of the first cache
_TILE_BYTES = STRIP * _TILE_ROW_BYTES
_PACKED_FEATURES = 128  # at a time, so that their part of a panel stays in the first cache
_SQUARE_BYTES = 32
_AHEAD = 16  # scattered rows that are fetched early
_PANEL_GROUP_BYTES = 256 * 1024  # what every strip reads again should stay in the second cache


class Panels(NamedTuple):
    """If `by_products`, a squared distance is x.x + y.y - 2 x.y, with these `norms` as y.y."""

    values: Array
    columns: int
    by_products: bool
    norms: Array


@helper
def pack(part: Part, points: Array, columns: Array, panels: Array) -> None:
    """Fill `panels[p, feature, lane]` from the points listed in `columns`; pad with the last."""
    features, width = points.shape[1], panels.shape[2]  # as a constant, it is slow to compile
    side, last = lanes(points, _SQUARE_BYTES), len(columns) - 1
    for top in range(part[0] * width, part[1] * width, width):
        for first in range(0, features, _PACKED_FEATURES):
            count = min(_PACKED_FEATURES, features - first)
            panel, whole = at(panels, top * features + first * width), count & -side
            for lane in range(width):
                source = at(points, columns[min(top + lane, last)] * features + first)
                soon = at(points, columns[min(top + lane + _AHEAD, last)] * features + first)
                for feature in range(0, count, lanes(points, CACHE_LINE)):
                    prefetch(soon, feature)
                # Whole squares are copied as they lie, and turned afterwards.
                line = at(panel, (lane & (side - 1)) * width + (lane & -side))
                for feature in range(0, whole, side):
                    store(line, feature * width, load(source, feature, _SQUARE_BYTES))
                for feature in range(whole, count):
                    keep_scalar()
                    panel[feature * width + lane] = source[feature]
            for feature in range(0, whole, side):
                for corner in range(feature * width, (feature + 1) * width, side):
                    transpose_square(at(panel, corner), at(panel, corner), width, _SQUARE_BYTES)


@inlined
def accumulate(measure: int, sums: Vector, column: Vector, value: Vector | float) -> Vector:
    if measure == DOT:
        return multiply_add(column, value, sums)
    difference: Vector = column - value
    if measure == SQUARED_DISTANCE:
        return multiply_add(difference, difference, sums)
    return sums + abs(difference)


@inlined
def measure_strip(
    measure: int,
    strip: tuple[Pointer, ...],
    panel: Pointer,
    features: int,
    out: Pointer,
    pitch: int,
    starts: Pointer,
    soon: tuple[Pointer, int] | None = None,
) -> None:
    """Measure six rows against one panel. Row r adds to `starts[r]`, into `out[r * pitch:]`.

    Meanwhile it fetches memory that is needed `soon`: from where, and how much for each feature.
    """
    x0, x1, x2, x3, x4, x5 = strip
    s0, s1 = filled(panel, starts[0], VECTOR_BYTES), filled(panel, starts[1], VECTOR_BYTES)
    s2, s3 = filled(panel, starts[2], VECTOR_BYTES), filled(panel, starts[3], VECTOR_BYTES)
    s4, s5 = filled(panel, starts[4], VECTOR_BYTES), filled(panel, starts[5], VECTOR_BYTES)
    for feature in range(features):
        column = load(panel, feature * lanes(panel, VECTOR_BYTES), VECTOR_BYTES)
        if soon is not None:
            prefetch(soon[0], feature * soon[1])
        s0 = accumulate(measure, s0, column, x0[feature])
        s1 = accumulate(measure, s1, column, x1[feature])
        s2 = accumulate(measure, s2, column, x2[feature])
        s3 = accumulate(measure, s3, column, x3[feature])
        s4 = accumulate(measure, s4, column, x4[feature])
        s5 = accumulate(measure, s5, column, x5[feature])
    store(out, 0, s0)
    store(out, pitch, s1)
    store(out, 2 * pitch, s2)
    store(out, 3 * pitch, s3)
    store(out, 4 * pitch, s4)
    store(out, 5 * pitch, s5)


@inlined
def measure_row(
    measure: int, row: Pointer, panels: Pointer, features: int, out: Pointer, count: int,
    start: float, pitch: int,
) -> None:  # fmt: skip
    """One row against `count` columns, in panels that are `pitch` apart. It rounds as a strip does.

    One row to predict should not pay for six, so it takes four panels at a time instead.
    """
    width = lanes(panels, VECTOR_BYTES)
    last = (count - 1) // width
    for a in range(0, last + 1, 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        s0 = s1 = s2 = s3 = filled(panels, start, VECTOR_BYTES)
        for feature in range(features):
            columns, value = at(panels, feature * width), row[feature]
            s0 = accumulate(measure, s0, load(columns, a * pitch, VECTOR_BYTES), value)
            s1 = accumulate(measure, s1, load(columns, b * pitch, VECTOR_BYTES), value)
            s2 = accumulate(measure, s2, load(columns, c * pitch, VECTOR_BYTES), value)
            s3 = accumulate(measure, s3, load(columns, d * pitch, VECTOR_BYTES), value)
        store(out, a * width, s0)
        store(out, b * width, s1)
        store(out, c * width, s2)
        store(out, d * width, s3)


@inlined
def _to_distances(values: Pointer, norm: float, norms: Pointer, count: int) -> None:
    """From dot products. Where a norm has overflowed, the distance is infinite."""
    for k in range(0, count, lanes(values, VECTOR_BYTES)):
        both = load(norms, k, VECTOR_BYTES) + norm
        distances = multiply_add(load(values, k, VECTOR_BYTES), -2.0, both)
        store(values, k, larger(smaller(distances, both + both), 0.0))


@shared
def squared_norms(part: Part, points: Array, out: Array) -> None:
    for row in range(part[0], part[1]):
        values = at(points, row * points.shape[1])
        out[row] = dot(values, values, points.shape[1])


@shared
def round_rows(part: Part, points: Array, centre: Array, rounded: Array, squares: Array) -> None:
    """rounded = points - centre, with their squared norms."""
    features = points.shape[1]
    for row in range(part[0], part[1]):
        values, out = at(points, row * features), at(rounded, row * features)
        for k in range(features):
            out[k] = values[k] - at(centre, 0)[k]
    for row in range(part[0], part[1]):  # later, since a load cannot take from several stores
        out = at(rounded, row * features)
        squares[row] = dot(out, out, features)


@helper
def sweep(
    part: Part, formula: Formula, points: Array, norms: Array, rows: Array, panels: Panels,
    output: Output,
) -> None:  # fmt: skip
    """Evaluate K[rows, the packed columns]. `norms` are the points' own, for `by_products`."""
    tile, zeros = on_stack(norms, _TILE_BYTES), on_stack(points, STRIP_BYTES)
    features, width = points.shape[1], lanes(points, VECTOR_BYTES)
    group = max(1, _PANEL_GROUP_BYTES // (features * VECTOR_BYTES))
    group = width * min(group, _TILE_ROW_BYTES // VECTOR_BYTES)
    last, measure = part[1] - 1, DOT if panels.by_products else formula.measure
    # While the strips go over one group of panels, each fetches its share of the next.
    share = min(-(-width // max(1, -((part[0] - last) // STRIP))), lanes(points, CACHE_LINE))
    for first in range(0, panels.columns, group):
        for top in range(part[0], last + 1, STRIP):
            a, b, c, d, e, f = six_from(top, last)
            used = min(group, row_length(output, f, panels.columns) - first)
            if used <= 0:
                continue
            pitch = (used + width - 1) // width * width
            strip = strip_of(
                at(points, 0), features, (rows[a], rows[b], rows[c], rows[d], rows[e], rows[f])
            )
            start = at(panels.values, first * features)
            if top == last:
                measure_row(measure, strip[0], start, features, tile, used, 0.0, features * width)
            for column in range(0, used * (top < last), width):
                panel, out = at(start, column * features), at(tile, column)
                prefetch_strip(output, top, last, first + column)
                if measure == DOT:  # each constant measure compiles to its own loop
                    soon = at(panel, (group + top // STRIP * share % width) * features), share
                    measure_strip(DOT, strip, panel, features, out, pitch, zeros, soon)
                elif measure == SQUARED_DISTANCE:
                    measure_strip(SQUARED_DISTANCE, strip, panel, features, out, pitch, zeros)
                else:
                    measure_strip(MANHATTAN_DISTANCE, strip, panel, features, out, pitch, zeros)
            height = min(STRIP, last + 1 - top)
            for row in range(height if panels.by_products else 0):
                norm = norms[rows[top + row]]
                _to_distances(at(tile, row * pitch), norm, at(panels.norms, first), pitch)
            to_kernel_values(formula, tile, height * pitch)
            write_strip(output, top, height, first, tile, pitch, used)
            if output.use == STORE_TRIANGLE:
                write_mirror_image(output, top, height, first, tile, pitch, used)


shared_pack, shared_sweep = shared(pack), shared(sweep)
