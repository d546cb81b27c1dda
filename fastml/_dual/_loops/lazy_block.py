"""A pair of classes' kernel block, whose rows are assembled only once they are needed.

Most variables of an easy pair never move, and copying all rows would cost more than solving it.
"""

from typing import NamedTuple

from fastml._arrays import Array
from fastml._jit.decorators import helper, inlined
from fastml._jit.pointers import Pointer, at, lanes
from fastml._jit.simd import VECTOR_BYTES, filled, larger, largest, load, store


class LazyBlock(NamedTuple):
    """`parts` hold the kernel within the first class, from the second to it, and within the second.

    They may hold other classes too. These two start at `first` and `second`. If `shared`, the three
    are one matrix.
    """

    values: Pointer
    pitch: int
    parts: tuple[Array, ...]
    shared: bool
    first: int
    second: int
    first_size: int
    size: int
    has_row: Pointer
    largest_value: Pointer  # of the rows so far


@inlined
def _convert(matrix: Array, row: int, first: int, out: Pointer, count: int) -> None:
    source = at(matrix, row * matrix.shape[1] + first)
    for j in range(count):
        out[j] = source[j]


@helper
def begin(block: LazyBlock) -> None:
    """Write the diagonal, which SMO reads for every variable."""
    for i in range(block.size):
        side = i >= block.first_size
        own = block.second + i - block.first_size if side else block.first + i
        block.values[i * block.pitch + i], block.has_row[i] = block.parts[2 * side][own, own], 0
    block.largest_value[0] = 0.0


@helper
def fetch_row(block: LazyBlock, i: int) -> None:
    if block.has_row[i]:
        return
    values, pitch, parts, shared, first, second, count, size, _, _ = block
    out, top = at(values, i * pitch), filled(values, 0.0, VECTOR_BYTES)
    store(out, pitch - lanes(values, VECTOR_BYTES), top)
    side = i >= count
    own = second + i - count if side else first + i
    _convert(parts[1 * side], own, first, out, count)
    if side or shared:
        _convert(parts[2], own, second, at(out, count), size - count)
    else:
        for j in range(size - count):
            out[count + j] = at(parts[1], own)[(second + j) * parts[1].shape[1]]
    for j in range(0, pitch, lanes(values, VECTOR_BYTES)):
        top = larger(abs(load(out, j, VECTOR_BYTES)), top)
    block.has_row[i], block.largest_value[0] = 1, max(block.largest_value[0], largest(top))
