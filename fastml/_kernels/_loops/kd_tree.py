"""Sorting dense rows into the leaves of a k-d tree (Bentley, 1975), and packing those leaves."""

from math import inf
from typing import NamedTuple

from fastml._arrays import Array
from fastml._jit.decorators import helper, inlined, native
from fastml._jit.pointers import CACHE_LINE, Pointer, at, lanes, on_stack, prefetch
from fastml._jit.simd import VECTOR_BYTES, larger, load, smaller, store
from fastml._runtime._loops.sharing import Part, shared

MOST_FEATURES = 80  # with more, few are constant in a box and few boxes are far apart
MOST_ROWS = 384  # of a box
STRETCH = 2048  # rows that one thread sorts into the leaves
_STACK_DEPTH = 256
_STACK_BYTES = 8 * _STACK_DEPTH
_FEWEST_ROWS = 192  # that are split further to make a feature constant
_SAMPLE = 48  # rows that choose a split; a value rarer than that is not worth a box of its own
_TWO_VALUED_BONUS = 4.0  # such a split spares arithmetic in both halves
_STEP_BYTES, _AHEAD = 16, 6  # rows are short, and lie scattered
_FAR_AHEAD = 32  # rows, where one value of each is read
_FAR = 1e38  # finite in either precision
_RANGE_BYTES = 8 * MOST_FEATURES


class Boxes(NamedTuple):
    """Box b holds the rows at the places `order[starts[b] : starts[b + 1]]`.

    `features[b]` lists first the `varying[b]` features in which its rows differ. Only those are
    packed, as panels from `values[offsets[b]]`. `low` and `high` are its corners.
    """

    order: Array
    starts: Array
    low: Array
    high: Array
    features: Array
    varying: Array
    offsets: Array
    values: Array


class TopLevels(NamedTuple):
    """The tree's first nodes. Each holds the sampled rows from its start to its stop.

    Rows below its cut go to the node in `children`, and others to the next. A leaf has 0 there.
    Leaves are numbered from left to right, so that near ones stay together.
    """

    cuts: Array
    features: Array
    children: Array
    starts: Array
    stops: Array
    numbers: Array


@inlined
def _prefetch_row(points: Array, row: int) -> None:
    for feature in range(0, points.shape[1], lanes(points, CACHE_LINE)):
        prefetch(at(points, row * points.shape[1]), feature)


@helper
def _find_corners(
    points: Array, rows: Array, places: Array, step: int, low: Pointer, high: Pointer
) -> None:
    width, last = points.shape[1], len(places) - 1
    for feature in range(width):
        low[feature], high[feature] = inf, -inf
    for place in range(0, len(places), step):
        row = at(points, rows[places[place]] * width)
        _prefetch_row(points, rows[places[min(place + _AHEAD * step, last)]])
        whole = width - width % lanes(points, _STEP_BYTES)
        for feature in range(0, whole, lanes(points, _STEP_BYTES)):
            values = load(row, feature, _STEP_BYTES)
            store(low, feature, smaller(values, load(low, feature, _STEP_BYTES)))
            store(high, feature, larger(values, load(high, feature, _STEP_BYTES)))
        for feature in range(whole, width):
            low[feature] = min(low[feature], row[feature])
            high[feature] = max(high[feature], row[feature])


@helper
def _best_split(points: Array, rows: Array, places: Array) -> tuple[int, float, bool]:
    """The widest feature of a sample, the middle of its range, and whether it has two values."""
    low, high = on_stack(points, _RANGE_BYTES), on_stack(points, _RANGE_BYTES)
    between, width = on_stack(points, _RANGE_BYTES), points.shape[1]
    step = 1 + len(places) // _SAMPLE
    _find_corners(points, rows, places, step, low, high)
    for place in range(0, len(places), step):
        row = at(points, rows[places[place]] * width)
        for feature in range(width):
            between[feature] += (row[feature] > low[feature]) & (row[feature] < high[feature])
    best, widest = 0, 0.0
    for feature in range(width):
        size = (high[feature] - low[feature]) * (1.0 if between[feature] else _TWO_VALUED_BONUS)
        if size > widest:
            best, widest = feature, size
    return best, low[best] / 2 + high[best] / 2, widest > 0 and not between[best]


@helper
def _partition(points: Array, rows: Array, places: Array, feature: int, cut: float) -> int:
    """Move the places of the rows below the cut to the front. Returns how many they are."""
    below, own, column, last = 0, at(places, 0), at(points, feature), len(places) - 1
    for place in range(len(places)):  # without a branch, which would be missed half the time
        prefetch(column, at(rows, 0)[own[min(place + _FAR_AHEAD, last)]] * points.shape[1])
        moving = own[place]
        own[place], own[below] = own[below], moving
        below += column[at(rows, 0)[moving] * points.shape[1]] < cut
    return below


@native
def grow(points: Array, rows: Array, sample: Array, most: int, top: TopLevels) -> int:
    """Split the `sample` of places in `rows` until each leaf has at most `most` of them.

    Returns the number of leaves.
    """
    count, top.stops[0] = 1, len(sample)
    for node in range(len(top.cuts)):
        start, stop = top.starts[node], top.stops[node]
        if stop - start > most and count + 2 <= len(top.cuts):
            feature, cut, _ = _best_split(points, rows, sample[start:stop])
            middle = start + _partition(points, rows, sample[start:stop], feature, cut)
            if start < middle < stop:
                top.features[node], top.cuts[node], top.children[node] = feature, cut, count
                top.starts[count], top.stops[count] = start, middle
                top.starts[count + 1], top.stops[count + 1] = middle, stop
                count += 2
    for node in range(count):
        for other in range(count):
            top.numbers[node] += (top.children[other] == 0) & (top.starts[other] < top.starts[node])
    return (count + 1) // 2


@shared
def find_leaves(
    part: Part, points: Array, rows: Array, top: TopLevels, leaves: Array, counts: Array
) -> None:
    """Each row's leaf. `counts` gets each leaf's number of rows in each stretch of STRETCH."""
    width, last = points.shape[1], len(rows) - 1
    for place in range(part[0] * STRETCH, min(len(rows), part[1] * STRETCH)):
        _prefetch_row(points, rows[min(place + _AHEAD, last)])
        row, node = at(points, rows[place] * width), 0
        while top.children[node]:
            node = top.children[node] + (row[top.features[node]] >= top.cuts[node])
        leaves[place] = top.numbers[node]
        counts[place // STRETCH, top.numbers[node]] += 1


@native
def place_stretches(counts: Array, starts: Array) -> None:
    """`counts` becomes where each stretch's rows begin in a leaf, and `starts` where that does."""
    start = 0
    for leaf in range(counts.shape[1]):
        starts[leaf] = start
        for stretch in range(len(counts)):
            counts[stretch, leaf], start = start, start + counts[stretch, leaf]
    starts[counts.shape[1]] = start


@shared
def sort_by_leaf(part: Part, leaves: Array, cursors: Array, order: Array) -> None:
    for place in range(part[0] * STRETCH, min(len(leaves), part[1] * STRETCH)):
        cursor = at(cursors, place // STRETCH * cursors.shape[1] + leaves[place])
        order[cursor[0]] = place
        cursor[0] += 1


@helper
def _split(points: Array, rows: Array, order: Array, is_start: Array) -> None:
    """Sort `order`, which holds places in `rows`, and mark where each box starts in it."""
    ends = on_stack(order, _STACK_BYTES)
    start, depth, ends[0] = 0, 0, len(order)
    while depth >= 0:
        stop = ends[depth]
        places = order[start:stop]
        feature, cut, two_valued = _best_split(points, rows, places)
        if len(places) <= (_FEWEST_ROWS if two_valued else MOST_ROWS):
            is_start[start], start, depth = True, stop, depth - 1
            continue
        below = _partition(points, rows, places, feature, cut)
        if below == 0 or below == len(places) or depth > _STACK_DEPTH - 64:
            below = len(places) // 2
        depth += 1
        ends[depth] = start + below


@shared
def split(
    part: Part, points: Array, rows: Array, order: Array, starts: Array, is_start: Array
) -> None:
    """`_split` for the stretches of `order` between some `starts`."""
    for k in range(part[0], part[1]):
        start, stop = starts[k], starts[k + 1]
        _split(points, rows, order[start:stop], is_start[start:stop])


@shared
def find_corners(part: Part, points: Array, rows: Array, boxes: Boxes) -> None:
    for box in range(part[0], part[1]):
        places, top = boxes.order[boxes.starts[box] : boxes.starts[box + 1]], box * points.shape[1]
        _find_corners(points, rows, places, 1, at(boxes.low, top), at(boxes.high, top))


@shared
def order_features(part: Part, usual: Array, boxes: Boxes) -> None:
    """After the varying ones come the constants that lie farthest from the `usual` values.

    Those show soonest that a row is far.
    """
    keys, width = on_stack(usual, _RANGE_BYTES), len(usual)
    for box in range(part[0], part[1]):
        low, high, varying = at(boxes.low, box * width), at(boxes.high, box * width), 0
        for feature in range(width):
            distance = min(abs(float(low[feature]) - usual[feature]), _FAR)
            keys[feature] = inf if low[feature] != high[feature] else distance
            varying += low[feature] != high[feature]
        for feature in range(width):
            own, place = keys[feature], 0
            for other in range(width):
                place += (keys[other] > own) | (keys[other] == own) & (other < feature)
            boxes.features[box, place] = feature
        boxes.varying[box] = varying


@shared
def pack(part: Part, points: Array, rows: Array, boxes: Boxes) -> None:
    """As `dense.pack`, for the varying features of each box."""
    width = lanes(points, VECTOR_BYTES)
    for box in range(part[0], part[1]):
        start, varying = boxes.starts[box], boxes.varying[box]
        size, features = boxes.starts[box + 1] - start, at(boxes.features, box * points.shape[1])
        for place in range((size + width - 1) // width * width):
            source = at(points, rows[boxes.order[start + min(place, size - 1)]] * points.shape[1])
            panel = boxes.offsets[box] + place // width * varying * width
            target = at(boxes.values, panel + place % width)
            for k in range(varying):
                target[k * width] = source[features[k]]
