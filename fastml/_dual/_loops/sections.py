"""The bookkeeping of `fastml._dual.sections`."""

from fastml._arrays import Array
from fastml._dual._loops.selection import GOLDEN_SECTION
from fastml._dual._loops.variables import Variables
from fastml._jit.decorators import native
from fastml._jit.pointers import at
from fastml._runtime._loops.sharing import Part, shared


@shared
def deal(part: Part, count: int, numbers: Array) -> None:
    """Each variable's section, so that every section is spread evenly."""
    for v in range(part[0], part[1]):
        mark = v * GOLDEN_SECTION
        at(numbers, 0)[v] = int((mark - int(mark)) * count)


@native
def merge_moves(
    moved: Array, moves: Array, firsts: Array, postponed: int, rows: Array, columns: Array,
    weights: Array,
) -> tuple[int, int]:  # fmt: skip
    """Add each move to the first of its variable, and drop the zeros.

    Of those, the ones in the first `postponed` places stay at the front. The others become the
    `columns` and `weights` of a product. Returns both numbers.
    """
    for k in range(len(moved)):
        move, moves[k] = moves[k], 0.0
        moves[firsts[k]] += move
    waiting = count = 0
    for k in range(postponed):
        moved[waiting], moves[waiting] = moved[k], moves[k]
        waiting += moves[k] != 0
    for k in range(postponed, len(moved)):
        columns[count], weights[count] = rows[moved[k]], -moves[k]
        count += moves[k] != 0
    return waiting, count


@native
def join(
    whole: Variables, table: Array, places: Array, own: int, positions: Array, working_set: Array,
    previous: Array,
) -> int:  # fmt: skip
    """Bring a section's `own` variables up to date in its table, and append the working set's.

    `previous` gets that set's positions in the table. Returns how many variables it now has.
    """
    for k in range(own):
        table[0, k] = whole.alpha[places[k]]
    size = own
    for k in range(len(working_set)):
        v = places[size] = working_set[k]
        is_outside = places[min(positions[v], own - 1)] != v
        previous[k] = size if is_outside else positions[v]
        table[0, size], table[1, size] = whole.alpha[v], whole.gradient[v]
        table[2, size], table[3, size] = whole.low[v], whole.high[v]
        size += is_outside
    return size
