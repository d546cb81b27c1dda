"""From kernel values to the sums of every pair of classes; see `fastml._kernels.model`."""

from fastml._arrays import Array
from fastml._jit.decorators import inlined, native
from fastml._jit.pointers import Pointer, at, lanes, on_stack
from fastml._jit.simd import VECTOR_BYTES, filled, load, multiply_add, store
from fastml._kernels._loops.dense import measure_row, measure_strip
from fastml._kernels._loops.tiles import STRIP, STRIP_BYTES, six_from, strip_of
from fastml._kernels._loops.transforms import DOT

SUM_BYTES = 256  # enough sums at once to keep the loads busy
_TILE_BYTES = STRIP * VECTOR_BYTES
# Small classes go in groups, because neighbours' pairs with any earlier class share a cache line.
_MOST_CLASSES, _GROUP_VECTORS = 16, 256


@inlined
def pair_of(own: int, slot: int, classes: int) -> int:
    i, j = min(own, slot), max(own, slot + 1)
    return i * (2 * classes - i - 1) // 2 + j - i - 1


@inlined
def _add_to_pairs(
    terms: Pointer, own: int, first: int, slots: int, classes: int, sums: Pointer
) -> None:
    """A class's terms for so many slots from `first`."""
    pair = pair_of(own, first, classes)
    for slot in range(first, min(own, first + slots)):
        sums[pair] += terms[slot - first]
        pair += classes - 2 - slot
    later = at(sums, pair_of(own, own, classes) - own)
    for slot in range(max(own, first), first + slots):
        later[slot] += terms[slot - first]


@native
def add_decisions(
    values: Array, coefficients: Array, class_starts: Array, decisions: Array
) -> None:
    """Add each pair's expansion of `values` (rows x support vectors) to `decisions`.

    `coefficients` is LIBSVM's (classes - 1) x support vectors matrix, packed into panels.
    """
    tile, width = on_stack(values, _TILE_BYTES), lanes(values, VECTOR_BYTES)
    zeros = on_stack(values, STRIP_BYTES)
    classes, last, pitch = len(class_starts) - 1, len(decisions) - 1, values.shape[1]
    group = max(1, min(_MOST_CLASSES, _GROUP_VECTORS * classes // class_starts[classes]))
    for lowest in range(0, classes, group):
        for top in range(0, last + 1, STRIP):
            step = width * (4 if top == last else 1)
            for first in range(0, classes - 1, step):
                slots, apart = min(step, classes - 1 - first), coefficients.shape[1] * width
                for own in range(lowest, min(lowest + group, classes)):
                    start, count = class_starts[own], class_starts[own + 1] - class_starts[own]
                    strip = strip_of(at(values, start), pitch, six_from(top, last))
                    panel = at(coefficients, first * coefficients.shape[1] + start * width)
                    if top == last:
                        measure_row(DOT, strip[0], panel, count, tile, slots, 0.0, apart)
                    else:
                        measure_strip(DOT, strip, panel, count, tile, width, zeros)
                    for row in range(min(STRIP, last + 1 - top)):
                        sums = at(decisions, (top + row) * decisions.shape[1])
                        _add_to_pairs(at(tile, row * width), own, first, slots, classes, sums)


@native
def add_class_terms(
    values: Array,
    rows: Array,
    own: int,
    coefficients: Array,
    scratch: tuple[Array, Array, Array],
    sums: Array,
) -> None:
    """sums[panel, model, pair] += coefficients[model, the pair's slot, rows] @ values[:, panel]

    `rows` are of class `own`, and a panel is SUM_BYTES of the columns. Zeros, which most
    coefficients are, cost nothing.
    """
    models, slots, pitch = len(coefficients), coefficients.shape[1], values.shape[1]
    starts, listed, weights, count = at(scratch[0], 0), at(scratch[1], 0), at(scratch[2], 0), 0
    for slot in range(models * slots):
        starts[slot], table = count, at(coefficients, slot * coefficients.shape[2])
        for place in range(len(rows)):
            listed[count], weights[count] = place * pitch, table[at(rows, 0)[place]]
            count += weights[count] != 0
    starts[models * slots], width = count, lanes(values, SUM_BYTES)
    for panel in range(len(sums)):  # one panel of the values stays in the first cache
        columns = at(values, panel * width)
        for model in range(models):
            out = at(sums, (panel * models + model) * sums.shape[2] * width)
            for slot in range(slots):
                total = filled(values, 0.0, SUM_BYTES)
                pair = pair_of(own, slot, slots + 1)
                for term in range(starts[model * slots + slot], starts[model * slots + slot + 1]):
                    total = multiply_add(
                        load(columns, listed[term], SUM_BYTES), weights[term], total
                    )
                store(out, pair * width, load(out, pair * width, SUM_BYTES) + total)
