"""Kernel values between sparse points.

Columns are indexed a group at a time. A feature that many of them share gets a dense *line* of a
table, which rows combine with vector operations. A rare one gets a linked list of *postings*.

Both distances are `norm(x) + norm(y) - 2 overlap(x, y)`, where the overlap needs shared features
only: it is the dot product, or for the city distance the sum of the shared magnitudes.
"""

from typing import Any, NamedTuple

from fastml._native.jit import helper, inlined, native
from fastml._native.memory import at, lanes, on_stack
from fastml._native.tiles import CITY_DISTANCE, DOT, Formula, copy, to_kernel_values, weighted_sum
from fastml._native.vectors import (
    filled,
    larger,
    load,
    multiply_add,
    smaller,
    store,
    with_sign,
)

GROUP = 256  # columns; the table should stay in the second cache
COMMON_SHARE = 16  # a line is cheaper than postings once one column in this many has the feature
# The overlap formula loses digits when gamma x norms exceeds this, and the distance is that many
# times smaller than the norms. Such pairs are measured entry by entry.
CANCELLATION_LIMIT = 32.0
_PANEL_BYTES = 256  # eight AVX2 sums: as many as keep both multiply-add units busy
_TILE_BYTES = 8 * GROUP


class Csr(NamedTuple):
    """Rows with sorted, distinct features, and each row's overlap with itself."""

    data: Any
    indices: Any
    indptr: Any
    norms: Any


class Scratch(NamedTuple):
    """One thread's index of a group of columns.

    `features[0]` counts each feature's columns, and `features[1]` says where to find them: a
    table offset plus one, or minus the first posting. Both are all zero between groups.
    `postings` holds each posting's column and next posting. `matches` holds a row's lines and
    postings, and `match_values` the row's own values for them.
    """

    features: Any
    table: Any
    postings: Any
    posting_values: Any
    matches: Any
    match_values: Any


@helper
def _exact_distance(measure: int, left: Csr, row: int, right: Csr, column: int) -> float:
    i, i_end = left.indptr[row], left.indptr[row + 1]
    j, j_end = right.indptr[column], right.indptr[column + 1]
    distance = 0.0
    while i < i_end or j < j_end:
        order = -1 if j == j_end else 1 if i == i_end else left.indices[i] - right.indices[j]
        difference = 0.0
        if order <= 0:
            difference += left.data[i]
            i += 1
        if order >= 0:
            difference -= right.data[j]
            j += 1
        distance += abs(difference) if measure == CITY_DISTANCE else difference * difference
    return distance


@inlined
def _index_group(right: Csr, columns: Any, used: int, pitch: int, scratch: Scratch) -> None:
    counts, places = at(scratch.features, 0), at(scratch.features, scratch.features.shape[1])
    table, postings = at(scratch.table, 0), at(scratch.postings, 0)
    indices, indptr, data = at(right.indices, 0), at(right.indptr, 0), at(right.data, 0)
    for lane in range(used):
        for entry in range(indptr[columns[lane]], indptr[columns[lane] + 1]):
            counts[indices[entry]] += 1
    table_end = posting = 0
    for lane in range(used):
        for entry in range(indptr[columns[lane]], indptr[columns[lane] + 1]):
            feature = indices[entry]
            if counts[feature] * COMMON_SHARE < pitch:
                posting += 1
                postings[2 * posting], postings[2 * posting + 1] = lane, -places[feature]
                at(scratch.posting_values, 0)[posting], places[feature] = data[entry], -posting
                continue
            if places[feature] == 0:
                places[feature] = table_end + 1
                for _ in range(pitch):
                    table[table_end] = 0.0
                    table_end += 1
            table[places[feature] - 1 + lane] = data[entry]


@inlined
def _overlaps(city: bool, left: Csr, row: int, scratch: Scratch, tile: Any, pitch: int) -> None:
    """Write one row's overlap with each column of the indexed group to `tile`."""
    places, room = at(scratch.features, scratch.features.shape[1]), scratch.matches.shape[1]
    lines, line_values = at(scratch.matches, 0), at(scratch.match_values, 0)
    heads, head_values = at(lines, room), at(line_values, room)
    common = rare = 0
    # Here and below, lists grow without a branch: which way it would go cannot be predicted.
    for entry in range(left.indptr[row], left.indptr[row + 1]):
        place, value = places[at(left.indices, 0)[entry]], at(left.data, 0)[entry]
        lines[common], line_values[common] = place - 1, value
        heads[rare], head_values[rare] = -place, value
        common += place > 0
        rare += place < 0

    for lane in range(0, pitch, lanes(tile, _PANEL_BYTES)):
        panel, sums = at(scratch.table, lane), filled(tile, 0.0, _PANEL_BYTES)
        if city:
            for k in range(common):
                own = filled(tile, line_values[k], _PANEL_BYTES)
                other = load(panel, lines[k], _PANEL_BYTES) * with_sign(1.0, own)
                sums = sums + smaller(larger(other, 0.0), abs(own))
        else:
            for k in range(common):
                sums = multiply_add(load(panel, lines[k], _PANEL_BYTES), line_values[k], sums)
        store(tile, lane, sums)

    postings, posting_values = at(scratch.postings, 0), at(scratch.posting_values, 0)
    while rare:
        unfinished = 0
        for k in range(rare):
            posting, value = heads[k], head_values[k]
            theirs = posting_values[posting]
            if not city:
                tile[postings[2 * posting]] += value * theirs
            elif (value > 0) == (theirs > 0):
                tile[postings[2 * posting]] += min(abs(value), abs(theirs))
            following = postings[2 * posting + 1]
            heads[unfinished], head_values[unfinished] = following, value
            unfinished += following != 0
        rare = unfinished


@native
def sweep(
    formula: Formula, left: Csr, rows: Any, right: Csr, all_columns: Any, scratch: Scratch,
    values: Any, weights: Any, sums: Any,
) -> None:  # fmt: skip
    """Evaluate K[rows of `left`, columns of `right`], with the outputs of the dense sweep."""
    tile, column_norms = on_stack(values, _TILE_BYTES), on_stack(values, _TILE_BYTES)
    width, measure = lanes(tile, _PANEL_BYTES), formula.measure
    for first in range(0, len(all_columns), GROUP):
        columns, used = at(all_columns, first), min(GROUP, len(all_columns) - first)
        pitch = (used + width - 1) // width * width
        _index_group(right, columns, used, pitch, scratch)
        top_norm = 0.0
        for lane in range(used):
            column_norms[lane] = right.norms[columns[lane]]
            top_norm = max(top_norm, column_norms[lane])

        for place in range(len(rows)):
            row = rows[place]
            _overlaps(measure == CITY_DISTANCE, left, row, scratch, tile, pitch)
            if measure != DOT:
                norm = left.norms[row]
                for lane in range(0, pitch, width):
                    norms = load(column_norms, lane, _PANEL_BYTES) + norm
                    distances = multiply_add(load(tile, lane, _PANEL_BYTES), -2.0, norms)
                    store(tile, lane, larger(distances, 0.0))
                if formula.gamma * (norm + top_norm) > CANCELLATION_LIMIT:
                    for lane in range(used):
                        if not tile[lane] * CANCELLATION_LIMIT > norm + column_norms[lane]:
                            tile[lane] = _exact_distance(measure, left, row, right, columns[lane])
            to_kernel_values(formula, tile, pitch)
            if len(weights):
                sums[place] += weighted_sum(tile, at(weights, first), used)
            else:
                copy(tile, at(values, place * values.shape[1] + first), used)

        for lane in range(used):
            for entry in range(right.indptr[columns[lane]], right.indptr[columns[lane] + 1]):
                feature = right.indices[entry]
                scratch.features[0, feature] = scratch.features[1, feature] = 0


@native
def add_rows(points: Csr, rows: Any, weights: Any, plane: Any) -> None:
    """plane += weights @ points[rows]"""
    for place in range(len(rows)):
        for entry in range(points.indptr[rows[place]], points.indptr[rows[place] + 1]):
            plane[points.indices[entry]] += weights[place] * points.data[entry]


@native
def add_dots(points: Csr, rows: Any, plane: Any, sums: Any) -> None:
    """sums += points[rows] @ plane"""
    for place in range(len(rows)):
        product = 0.0
        for entry in range(points.indptr[rows[place]], points.indptr[rows[place] + 1]):
            product += points.data[entry] * plane[points.indices[entry]]
        sums[place] += product
