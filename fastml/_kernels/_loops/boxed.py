"""Products of a kernel of distance, between rows in k-d boxes and other, *loose*, rows.

A loose row is first measured against the box. If it is out of reach, its tile is skipped. Otherwise
the features that are constant in the box have been measured once, for all of the box's rows.
"""

from typing import NamedTuple

from fastml._algebra._loops.vectors import dot
from fastml._arrays import Array
from fastml._jit.decorators import helper, inlined
from fastml._jit.pointers import Pointer, at, lanes, on_stack
from fastml._jit.simd import (
    VECTOR_BYTES,
    filled,
    larger,
    largest,
    load,
    smaller,
    store,
)
from fastml._kernels._loops.dense import accumulate, measure_row, measure_strip
from fastml._kernels._loops.kd_tree import MOST_FEATURES, MOST_ROWS, Boxes
from fastml._kernels._loops.tiles import (
    STRIP,
    STRIP_BYTES,
    six_from,
    six_values,
    strip_of,
    weighted_rows,
)
from fastml._kernels._loops.transforms import (
    MANHATTAN_DISTANCE,
    SQUARED_DISTANCE,
    STEP_BYTES,
    Formula,
    to_kernel_values,
)
from fastml._runtime._loops.sharing import Part, shared

_BATCH = 8 * STRIP  # loose rows that are summed in their own precision before float64 takes over
_TELLING = 4  # constant features, after which a panel of loose rows may be seen to be out of reach
_BOX_BYTES = 8 * MOST_ROWS
_TILE_BYTES = STRIP * _BOX_BYTES + STEP_BYTES
_STAGE_BYTES = STRIP_BYTES * MOST_FEATURES
_BATCH_BYTES = 8 * (_BATCH + STRIP) + 2 * VECTOR_BYTES


class Loose(NamedTuple):
    """The listed `rows` of `points`, also as `panels`."""

    points: Array
    rows: Array
    panels: Array


class Side(NamedTuple):
    """By place. A side's `weights` go to the other side's `sums`, if that side `is_summed`."""

    is_summed: bool
    weights: Array
    sums: Array


class Product(NamedTuple):
    """What compiled code needs for `add_products` with a few of the `points`, weighted by `ones`.

    `panels` has room for the loose rows of each of several such products.
    """

    formula: Formula
    reach: float
    boxes: Boxes
    chosen: Array
    points: Array
    panels: Array
    ones: Side


class _Scratch(NamedTuple):
    near: Pointer  # places of loose rows within reach
    constants: Pointer  # their measures in the box's constant features
    stage: Pointer  # a strip's varying features
    tile: Pointer
    box_weights: Pointer
    batch_sums: Pointer
    box_sums: Pointer


@inlined
def _measure_to_box(
    measure: int, boxes: Boxes, box: int, panel: Pointer, reach: float, out: Pointer
) -> bool:
    """Whether any row of the panel is near. If so, writes their constant and whole measures."""
    count, width, varying = boxes.low.shape[1], lanes(panel, VECTOR_BYTES), boxes.varying[box]
    low, high = at(boxes.low, box * count), at(boxes.high, box * count)
    features, sums = at(boxes.features, box * count), filled(panel, 0.0, VECTOR_BYTES)
    for k in range(varying, count):
        if k == varying + _TELLING and -largest(0.0 - sums) > reach:
            return False
        column = load(panel, features[k] * width, VECTOR_BYTES)
        sums = accumulate(measure, sums, column, low[features[k]])
    store(out, 0, sums)
    for k in range(varying):
        column = load(panel, features[k] * width, VECTOR_BYTES)
        nearest = smaller(larger(column, low[features[k]]), high[features[k]])
        sums = accumulate(measure, sums, column, nearest)
    store(out, width, sums)
    return not -largest(0.0 - sums) > reach


@helper
def _add_batch(
    formula: Formula, boxes: Boxes, box: int, boxed: Side, loose: Loose, others: Side,
    scratch: _Scratch, count: int,
) -> None:  # fmt: skip
    """The tiles between a box and the first `count` near rows."""
    near, constants, stage, tile, box_weights, batch_sums, box_sums = scratch
    points, varying = loose.points, boxes.varying[box]
    width, features = lanes(points, VECTOR_BYTES), at(boxes.features, box * points.shape[1])
    pitch = (boxes.starts[box + 1] - boxes.starts[box] + width - 1) // width * width
    weights = on_stack(points, STRIP_BYTES)
    for top in range(0, count, STRIP):
        height = min(STRIP, count - top)
        for row in range(height):
            source = at(points, at(loose.rows, 0)[near[top + row]] * points.shape[1])
            for k in range(varying):
                stage[row * varying + k] = source[features[k]]
        strip, starts = strip_of(stage, varying, six_from(0, height - 1)), at(constants, top)
        panels = at(boxes.values, boxes.offsets[box])
        if height == 1:
            measure_row(
                formula.measure, stage, panels, varying, tile, pitch, starts[0], varying * width
            )
        for column in range(0, pitch * (height > 1), width):
            panel, out = at(panels, column * varying), at(tile, column)
            if formula.measure == SQUARED_DISTANCE:
                measure_strip(SQUARED_DISTANCE, strip, panel, varying, out, pitch, starts)
            else:
                measure_strip(MANHATTAN_DISTANCE, strip, panel, varying, out, pitch, starts)
        to_kernel_values(formula, tile, height * pitch)
        if boxed.is_summed:
            for row in range(STRIP):
                weights[row] = at(others.weights, 0)[near[top + row]] if row < height else 0.0
            values, factors = strip_of(tile, pitch, six_from(0, height - 1)), six_values(weights)
            for k in range(0, pitch, width):
                part = weighted_rows(values, factors, k)
                store(batch_sums, k, load(batch_sums, k, VECTOR_BYTES) + part)
        for row in range(height if others.is_summed else 0):
            at(others.sums, 0)[near[top + row]] += dot(at(tile, row * pitch), box_weights, pitch)
    for column in range(pitch if boxed.is_summed else 0):
        box_sums[column] += batch_sums[column]
        batch_sums[column] = 0


@shared
def add_products(
    part: Part, formula: Formula, reach: float, boxes: Boxes, chosen: Array, boxed: Side,
    loose: Loose, others: Side,
) -> None:  # fmt: skip
    """Between the `chosen` boxes and the loose rows, whose side is `others`."""
    points, count = loose.points, len(loose.rows)
    width, measures = lanes(points, VECTOR_BYTES), on_stack(points, _BATCH_BYTES)
    scratch = _Scratch(
        on_stack(loose.rows, _BATCH_BYTES), on_stack(points, _BATCH_BYTES),
        on_stack(points, _STAGE_BYTES), on_stack(points, _TILE_BYTES), on_stack(points, _BOX_BYTES),
        on_stack(points, _BOX_BYTES), on_stack(boxed.sums, _BOX_BYTES),
    )  # fmt: skip
    near, constants = scratch.near, scratch.constants
    for place in range(part[0], part[1]):
        box = chosen[place]
        places, size = at(boxes.order, boxes.starts[box]), boxes.starts[box + 1] - boxes.starts[box]
        waiting, is_reached = 0, False
        for top in range(0, count, width):
            panel = at(loose.panels, top * points.shape[1])
            if formula.measure == SQUARED_DISTANCE:
                any_near = _measure_to_box(SQUARED_DISTANCE, boxes, box, panel, reach, measures)
            else:
                any_near = _measure_to_box(MANHATTAN_DISTANCE, boxes, box, panel, reach, measures)
            if any_near and others.is_summed and not is_reached:
                for k in range((size + width - 1) // width * width):
                    scratch.box_weights[k] = at(boxed.weights, 0)[places[k]] if k < size else 0.0
            is_reached |= any_near
            for lane in range(min(width, count - top) if any_near else 0):
                near[waiting], constants[waiting] = top + lane, measures[lane]
                waiting += not measures[width + lane] > reach
                if waiting == _BATCH:
                    _add_batch(formula, boxes, box, boxed, loose, others, scratch, waiting)
                    waiting = 0
        if waiting:
            _add_batch(formula, boxes, box, boxed, loose, others, scratch, waiting)
        for k in range(size if is_reached and boxed.is_summed else 0):
            at(boxed.sums, 0)[places[k]] += scratch.box_sums[k]
        for k in range(MOST_ROWS if is_reached else 0):
            scratch.box_sums[k] = 0
