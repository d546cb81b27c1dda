"""Kernel values between sparse points.

The columns are indexed once. A feature that many of them share gets a dense place in each panel
of a table, which rows combine with vector operations. A rare one gets a list of *postings*.

Both distances are `norm(x) + norm(y) - 2 overlap(x, y)`, where the overlap needs shared features
only: it is the dot product, or for the Manhattan distance the sum of the shared magnitudes.

If the columns are *binary*, so that all their entries are 1, the index holds bytes. A binary row's
overlap is then a count, and one vector operation adds up four to eight times as many columns.
"""

from typing import NamedTuple

from fastml._arrays import Array
from fastml._jit.decorators import helper, inlined, native
from fastml._jit.pointers import CACHE_LINE, Pointer, at, at_address, lanes, on_stack, prefetch
from fastml._jit.simd import (
    Vector,
    converted,
    filled,
    larger,
    load,
    load_like,
    multiply_add,
    smaller,
    store,
    with_sign,
)
from fastml._kernels._loops.tiles import (
    STORE_TRIANGLE,
    STRIP,
    Output,
    row_length,
    write_mirror_image,
    write_strip,
)
from fastml._kernels._loops.transforms import DOT, MANHATTAN_DISTANCE, Formula, to_kernel_values
from fastml._runtime._loops.sharing import Part, shared

PANEL_BYTES = 256  # eight AVX2 sums: as many as keep both multiply-add units busy
# A tile's rows share each panel, and its width repays a visit to each posting list. The width is no
# power of two, so that its rows fall in different cache sets.
TILE_ROWS, TILE_ROW_BYTES = 128, 12288 + 256
# The overlap formula loses digits when gamma x norms exceeds this, and the distance is that many
# times smaller than the norms. Such pairs are measured entry by entry.
CANCELLATION_LIMIT = 32.0
LARGEST_COUNT = 255  # in a byte
_BOUNDS_BYTES = 3 * 8 * (TILE_ROWS + 1)
_COMMON_SHARE = 0.07  # of the columns; a feature in more is cheaper dense than as postings
_SMALL_TABLE = 1 << 17  # entries; within the second cache, every feature may be dense
_FEWEST_SHARING = 16  # rows; fewer leave most of a panel unread, and fetch none of it ahead
_MIRRORED_COLUMNS = 64  # at a time, so that the lines being filled stay in the first cache
_ROWS_AHEAD = 6
_LISTS_AHEAD = 6  # a short posting list takes less time to use than to fetch


class Csr(NamedTuple):
    """Rows with sorted, distinct features, and each row's overlap with itself."""

    data: Array
    indices: Array
    indptr: Array
    norms: Array


class Index(NamedTuple):
    """Some rows of a `Csr`, by feature. `norms` is padded to whole panels, as `table` is."""

    columns: Array
    norms: Array
    largest_norm: float
    dense_place: Array  # per feature; -1 if it is rare
    table: Array  # [panel, common feature, lane]
    starts: Array  # of each feature's postings
    posting_columns: Array
    posting_values: Array


class Scratch(NamedTuple):
    """The entries of a tile's rows, split by kind of feature.

    `places` holds common entries' table offsets, and rare entries' next and last postings.
    `factors` holds the values of both kinds, and `bounds` where each row's entries of both begin.
    A row's third bound is whether its common overlaps can be counted in bytes.
    """

    places: Pointer
    factors: Pointer
    bounds: Pointer
    room: int  # in each of those lists


def scratch_bytes(tile: int, room: int, itemsize: int) -> int:
    """For a tile of so many values, and the lists."""
    return tile * itemsize + room * (3 * 8 + 2 * itemsize)


@shared
def measure_norms(part: Part, points: Csr, measure: int) -> None:
    values = at(points.data, 0)
    for row in range(part[0], part[1]):
        norm = 0.0
        for entry in range(points.indptr[row], points.indptr[row + 1]):
            size = abs(values[entry])
            norm += size if measure == MANHATTAN_DISTANCE else size * size
        points.norms[row] = norm


@native
def plan_index(
    points: Csr, columns: Array, cost: float, dense_place: Array, ends: Array, norms: Array
) -> tuple[int, int, float]:
    """Fill those three, of which `ends` must be zeros. `cost` is that of a value in the table.

    Returns the number of common features, the number of postings, and the largest norm.
    """
    indptr, indices, last = at(points.indptr, 0), at(points.indices, 0), len(columns) - 1
    counts, largest_norm, used, common, postings = at(ends, 0), 0.0, 0, 0, 0
    for place in range(len(columns)):
        prefetch(indptr, columns[min(place + 2 * _ROWS_AHEAD, last)])
        soon = indptr[columns[min(place + _ROWS_AHEAD, last)]]
        prefetch(indices, soon)
        prefetch(at(points.data, 0), soon)  # for `fill_index`
        for entry in range(indptr[columns[place]], indptr[columns[place] + 1]):
            counts[indices[entry]] += 1
        norms[place] = points.norms[columns[place]]
        largest_norm = max(largest_norm, norms[place])
    for feature in range(len(ends)):
        used += counts[feature] != 0
    size = cost * len(columns)
    fewest = 1.0 if size * used <= _SMALL_TABLE else size * _COMMON_SHARE
    for feature in range(len(ends)):
        is_common = counts[feature] >= fewest
        at(dense_place, 0)[feature] = common if is_common else -1
        common, postings = common + is_common, postings + (0 if is_common else counts[feature])
        counts[feature] = postings
    return common, postings, largest_norm


@native
def fill_index(points: Csr, index: Index) -> None:
    """Fill a zeroed table and the postings. `starts` must hold each list's end on entry."""
    width, spare = lanes(points.data, PANEL_BYTES), len(index.posting_columns) - 1
    for place in range(len(index.columns) - 1, -1, -1):
        column = index.columns[place]
        lane = at(index.table, place // width * index.table.shape[1] * width + place % width)
        for entry in range(points.indptr[column], points.indptr[column + 1]):
            feature, value = at(points.indices, 0)[entry], at(points.data, 0)[entry]
            dense_place, start = at(index.dense_place, 0)[feature], at(index.starts, feature)
            # Both kinds are written without a branch. The last posting is a spare.
            is_rare = dense_place < 0
            posting = start[0] = start[0] - is_rare
            posting = posting if is_rare else spare
            at(index.posting_columns, 0)[posting] = place
            target = at(index.posting_values, posting) if is_rare else at(lane, dense_place * width)
            target[0] = value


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
        distance += abs(difference) if measure == MANHATTAN_DISTANCE else difference * difference
    return distance


@inlined
def _split_entries(left: Csr, rows: Pointer, height: int, index: Index, scratch: Scratch) -> None:
    offsets, factors, bounds, room = scratch
    dense_place, starts = at(index.dense_place, 0), at(index.starts, 0)
    common = rare = 0
    for r in range(height):
        is_binary = True
        # The lists grow without a branch: which way it would go cannot be predicted.
        for entry in range(left.indptr[rows[r]], left.indptr[rows[r] + 1]):
            feature, value = at(left.indices, 0)[entry], at(left.data, 0)[entry]
            place, first, last = dense_place[feature], starts[feature], starts[feature + 1]
            offsets[common], factors[common] = place * lanes(factors, PANEL_BYTES), value
            offsets[room + rare] = first
            offsets[2 * room + rare] = last
            factors[room + rare] = value
            common += place >= 0
            rare += first < last
            is_binary &= value == 1
        bounds[3 * r + 2] = is_binary & (0 < common - bounds[3 * r] <= LARGEST_COUNT)
        bounds[3 * r + 3], bounds[3 * r + 4] = common, rare


@inlined
def _common_overlaps(manhattan: bool, panel: Pointer, scratch: Scratch, r: int) -> Vector:
    offsets, factors, bounds, _ = scratch
    sums, first, stop = filled(factors, 0.0, PANEL_BYTES), bounds[3 * r], bounds[3 * r + 3]
    if lanes(panel, CACHE_LINE) == CACHE_LINE and bounds[3 * r + 2]:  # a table of bytes
        counts = load_like(panel, offsets[first], sums)
        for k in range(first + 1, stop):
            counts = counts + load_like(panel, offsets[k], sums)
        sums = converted(counts, sums)
    elif manhattan:
        for k in range(first, stop):
            own = filled(factors, factors[k], PANEL_BYTES)
            other = converted(load_like(panel, offsets[k], sums), sums) * with_sign(1.0, own)
            sums = sums + smaller(larger(other, 0.0), abs(own))
    else:
        for k in range(first, stop):
            other = converted(load_like(panel, offsets[k], sums), sums)
            sums = multiply_add(other, factors[k], sums)
    return sums


@inlined
def _add_rare_overlaps(
    manhattan: bool, index: Index, scratch: Scratch, r: int, last: int, values: Pointer, stop: int
) -> None:
    """Use up the postings of columns before `stop`. `values` is indexed by column."""
    room, bounds = scratch.room, scratch.bounds
    cursors, ends = at(scratch.places, room), at(scratch.places, 2 * room)
    columns, entries = at(index.posting_columns, 0), at(index.posting_values, 0)
    for k in range(bounds[3 * r + 1], bounds[3 * r + 4]):
        if k + _LISTS_AHEAD < last:
            ahead = cursors[k + _LISTS_AHEAD]
            for offset in (0, 16):
                prefetch(columns, ahead + offset)
                prefetch(entries, ahead + offset)
        posting, end, own = cursors[k], ends[k], at(scratch.factors, room)[k]
        # A list's columns differ, so four can be read before any is written.
        while not manhattan and posting + 3 < end and columns[posting + 3] < stop:
            places, terms = at(columns, posting), at(entries, posting)
            a, b, c, d = places[0], places[1], places[2], places[3]
            values[a], values[b], values[c], values[d] = (
                values[a] + own * terms[0], values[b] + own * terms[1],
                values[c] + own * terms[2], values[d] + own * terms[3],
            )  # fmt: skip
            posting += 4
        while posting < end and columns[posting] < stop:
            if not manhattan:
                values[columns[posting]] += own * entries[posting]
            elif (own > 0) == (entries[posting] > 0):
                values[columns[posting]] += min(abs(own), abs(entries[posting]))
            posting += 1
        cursors[k] = posting


@shared
def sweep(
    part: Part, formula: Formula, left: Csr, rows: Array, right: Csr, index: Index,
    sizes: tuple[int, int, int], output: Output,
) -> None:  # fmt: skip
    """Evaluate K[rows of `left`, indexed columns of `right`].

    `sizes` are the tile's height and pitch, and the room for its rows' entries.
    """
    (first_row, stop, address), (most_rows, pitch, room) = part, sizes
    tile, width = at_address(address, left.data), lanes(left.data, PANEL_BYTES)
    places = at_address(address + most_rows * pitch * left.data.itemsize, left.indptr)
    factors = at_address(address + most_rows * pitch * left.data.itemsize + 3 * 8 * room, tile)
    scratch = Scratch(places, factors, on_stack(places, _BOUNDS_BYTES), room)
    manhattan, panel_size = formula.measure == MANHATTAN_DISTANCE, index.table.shape[1] * width
    for top in range(first_row, stop, TILE_ROWS):
        height = min(TILE_ROWS, stop - top)
        count = row_length(output, top + height - 1, len(index.columns))
        share = -(-panel_size // height) if height >= _FEWEST_SHARING else 0
        _split_entries(left, at(rows, top), height, index, scratch)
        for first in range(0, count, pitch):
            used, norms = min(pitch, count - first), at(index.norms, first)
            for lane in range(0, used, width):
                panel = at(index.table, (first + lane) * index.table.shape[1])
                for r in range(height):
                    # Rows read a panel in no order, so each fetches its share of the next.
                    for offset in range(r * share, (r + 1) * share, lanes(panel, CACHE_LINE)):
                        prefetch(panel, panel_size + offset)
                    store(
                        at(tile, r * pitch),
                        lane,
                        _common_overlaps(manhattan, panel, scratch, r),
                    )

            for r in range(height):
                row, values = rows[top + r], at(tile, r * pitch)
                _add_rare_overlaps(
                    manhattan,
                    index,
                    scratch,
                    r,
                    scratch.bounds[3 * height + 1],
                    at(values, -first),
                    first + used,
                )
                if formula.measure != DOT:
                    norm = left.norms[row]
                    for lane in range(0, used, width):
                        both = load(norms, lane, PANEL_BYTES) + norm
                        distances = multiply_add(load(values, lane, PANEL_BYTES), -2.0, both)
                        store(values, lane, larger(distances, 0.0))
                    if formula.gamma * (norm + index.largest_norm) > CANCELLATION_LIMIT:
                        for lane in range(used):
                            if not values[lane] * CANCELLATION_LIMIT > norm + norms[lane]:
                                column = index.columns[first + lane]
                                values[lane] = _exact_distance(
                                    formula.measure, left, row, right, column
                                )
                to_kernel_values(formula, values, used)
                start = r // STRIP * STRIP
                if r + 1 == min(height, start + STRIP):
                    strip = at(tile, start * pitch)
                    write_strip(output, top + start, r + 1 - start, first, strip, pitch, used)

            for column in range(0, used * (output.use == STORE_TRIANGLE), _MIRRORED_COLUMNS):
                some = min(_MIRRORED_COLUMNS, used - column)
                for r in range(0, height, STRIP):
                    strip, tall = at(tile, r * pitch + column), min(STRIP, height - r)
                    write_mirror_image(output, top + r, tall, first + column, strip, pitch, some)
