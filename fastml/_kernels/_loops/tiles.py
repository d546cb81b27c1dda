"""Where the dense and sparse sweeps put their kernel values.

A *sweep* evaluates the kernel between some rows and some columns, both of which are data points. It
works in *tiles* that never leave the processor's first cache.
"""

from typing import NamedTuple

import numpy as np

from fastml._algebra._loops.vectors import copy
from fastml._arrays import Array
from fastml._jit.decorators import inlined
from fastml._jit.pointers import Pointer, at, lanes
from fastml._jit.simd import (
    ROW_LANES,
    VECTOR_BYTES,
    filled,
    load,
    load_row,
    multiply_add,
    store,
    total,
)

# What a sweep does with its values. NumPy integers, as in `transforms`.
STORE, STORE_TRIANGLE, MULTIPLY, MULTIPLY_BOTH_WAYS = np.arange(4, dtype=np.int64)


class Output(NamedTuple):
    """One compiled sweep serves all uses, and each has its own fields.

    STORE puts row i of K into values[places[i]]. A triangle has rising places, and its rows end on
    the diagonal. MULTIPLY adds K @ weights to the sums; the weights are padded with zeros to a
    whole vector. Both ways also adds row_weights @ K to column_sums.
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
    return at(output.places, row)[0] + 1 if output.use == STORE_TRIANGLE else columns


@inlined
def write_row(output: Output, row: int, first: int, values: Pointer, count: int) -> None:
    """Put out a row's kernel values for `count` columns from `first`."""
    if output.use < MULTIPLY:
        place = at(output.places, row)[0]
        count = max(0, min(count, row_length(output, row, first + count) - first))
        copy(values, at(output.values, place * output.values.shape[1] + first), count)
        return
    weights, sums = at(output.weights, first), filled(values, 0.0, VECTOR_BYTES)
    for i in range(0, count, lanes(values, VECTOR_BYTES)):
        sums = multiply_add(load(values, i, VECTOR_BYTES), load(weights, i, VECTOR_BYTES), sums)
    at(output.sums, row)[0] += total(sums)
    if output.use == MULTIPLY_BOTH_WAYS:
        weight, totals = at(output.row_weights, row)[0], at(output.column_sums, first)
        for i in range(0, count, ROW_LANES):
            terms = load_row(values, i, None)
            store(totals, i, multiply_add(terms, weight, load_row(totals, i, None)))
