"""One row of a data matrix: a C-ordered array or `SparseRows`, float32 or float64.

`coef` points to float64 coefficients, one for each feature. Dense rows need at least ROW_LANES
finite numbers after those. These helpers leave any intercept to their callers.
"""

from typing import NamedTuple

from fastml._arrays import Array
from fastml._jit.decorators import by_form, inlined
from fastml._jit.pointers import CACHE_LINE, Pointer, at, lanes, prefetch
from fastml._jit.simd import (
    ROW_LANES,
    Vector,
    filled,
    load,
    load_row,
    multiply_add,
    picked,
    store,
    total,
)

ROW_BYTES = 8 * ROW_LANES
_SHORT_ROW = 40  # entries
_PREFETCHED_BYTES = 1024  # of a row; the processor follows a longer one by itself


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix."""

    data: Array
    indices: Array
    indptr: Array


Rows = Array | SparseRows
_FourRows = tuple[int, int, int, int]


def _dense_entries(X: Array, row: int) -> tuple[Pointer, int]:
    return at(X, row * X.shape[1]), X.shape[1]


def _sparse_entries(X: SparseRows, row: int) -> tuple[Pointer, int]:
    start = at(X.indptr, row)[0]
    return at(X.data, start), at(X.indptr, row)[1] - start


entries = by_form(_dense_entries, _sparse_entries)
"""The row's stored values, and their number."""


def _dense_feature(X: Array, row: int, entry: int) -> int:
    return entry


def _sparse_feature(X: SparseRows, row: int, entry: int) -> int:
    return at(X.indices, at(X.indptr, row)[0])[entry]


feature_of = by_form(_dense_feature, _sparse_feature)


def _dense_dot(X: Array, row: int, coef: Pointer) -> float:
    values, count = entries(X, row)
    whole, sums = count - count % ROW_LANES, filled(coef, 0.0, ROW_BYTES)
    for k in range(0, whole, ROW_LANES):
        sums = multiply_add(load_row(values, k, None), load(coef, k, ROW_BYTES), sums)
    if whole < count:
        sums = multiply_add(
            load_row(values, whole, count - whole), load(coef, whole, ROW_BYTES), sums
        )
    return total(sums)


def _sparse_dot(X: SparseRows, row: int, coef: Pointer) -> float:
    values, count = entries(X, row)
    features = at(X.indices, at(X.indptr, row)[0])
    even = odd = 0.0
    for k in range(0, count - 1, 2):
        even += values[k] * coef[features[k]]
        odd += values[k + 1] * coef[features[k + 1]]
    if count & 1:
        even += values[count - 1] * coef[features[count - 1]]
    return even + odd


row_dot = by_form(_dense_dot, _sparse_dot)


def _branchless_sparse_dot(X: SparseRows, row: int, coef: Pointer) -> float:
    values, count = entries(X, row)
    features = at(X.indices, at(X.indptr, row)[0])
    if at(X.indptr, row)[1] + ROW_LANES > len(X.indices):
        return row_dot(X, row, coef)
    sums, k = filled(coef, 0.0, ROW_BYTES), 0
    while True:
        sums = multiply_add(load_row(values, k, count - k), picked(coef, at(features, k)), sums)
        k += ROW_LANES
        if k >= count:
            return total(sums)


branchless_row_dot = by_form(_dense_dot, _branchless_sparse_dot)
"""`row_dot` in runs that pass a row's end, so that short rows in random order branch seldom."""


def _dense_add(X: Array, row: int, factor: float, coef: Pointer) -> None:
    # Not fused, so that dense and sparse rows round alike.
    values, count = entries(X, row)
    whole = count - count % ROW_LANES
    for k in range(0, whole, ROW_LANES):
        store(coef, k, load(coef, k, ROW_BYTES) + load_row(values, k, None) * factor)
    if whole < count:
        store(
            coef,
            whole,
            load(coef, whole, ROW_BYTES) + load_row(values, whole, count - whole) * factor,
        )


def _sparse_add(X: SparseRows, row: int, factor: float, coef: Pointer) -> None:
    values, count = entries(X, row)
    features = at(X.indices, at(X.indptr, row)[0])
    for k in range(count):
        coef[features[k]] += values[k] * factor


add_row = by_form(_dense_add, _sparse_add)


@inlined
def _add_and_dot_lanes(
    rows: tuple[Pointer, ...],
    factors: Pointer,
    sums: Pointer,
    others: tuple[Pointer, ...],
    coef: Pointer,
    dots: tuple[Vector, ...],
    k: int,
    left: int | None,
) -> tuple[Vector, ...]:
    added, weights = load(sums, k, ROW_BYTES), load(coef, k, ROW_BYTES)
    for place in range(4):
        added = added + load_row(rows[place], k, left) * factors[place]
    store(sums, k, added)
    return (
        multiply_add(load_row(others[0], k, left), weights, dots[0]),
        multiply_add(load_row(others[1], k, left), weights, dots[1]),
        multiply_add(load_row(others[2], k, left), weights, dots[2]),
        multiply_add(load_row(others[3], k, left), weights, dots[3]),
    )


@inlined
def _starts(X: Array, rows: _FourRows) -> tuple[Pointer, ...]:
    count = X.shape[1]
    return (
        at(X, rows[0] * count),
        at(X, rows[1] * count),
        at(X, rows[2] * count),
        at(X, rows[3] * count),
    )


def _dense_add_and_dot(
    X: Array, rows: _FourRows, factors: Pointer, sums: Pointer, others: _FourRows, coef: Pointer
) -> tuple[float, ...]:
    old, new, count = _starts(X, rows), _starts(X, others), X.shape[1]
    whole, zero = count - count % ROW_LANES, filled(coef, 0.0, ROW_BYTES)
    dots = zero, zero, zero, zero
    for k in range(0, whole, ROW_LANES):
        dots = _add_and_dot_lanes(old, factors, sums, new, coef, dots, k, None)
    if whole < count:
        dots = _add_and_dot_lanes(old, factors, sums, new, coef, dots, whole, count - whole)
    return total(dots[0]), total(dots[1]), total(dots[2]), total(dots[3])


def _sparse_add_and_dot(
    X: SparseRows,
    rows: _FourRows,
    factors: Pointer,
    sums: Pointer,
    others: _FourRows,
    coef: Pointer,
) -> tuple[float, ...]:
    for place in range(4):
        add_row(X, rows[place], factors[place], sums)
    a, b, c, d = others
    return row_dot(X, a, coef), row_dot(X, b, coef), row_dot(X, c, coef), row_dot(X, d, coef)


add_and_dot_four = by_form(_dense_add_and_dot, _sparse_add_and_dot)
"""`add_row` of four rows and `row_dot` of four others: one core needs several streams in flight."""


def _dense_prefetch(X: Array, row: int, later_row: int) -> None:
    values, count = entries(X, row)
    count = min(count, lanes(values, _PREFETCHED_BYTES))
    for k in range(0, count, lanes(values, CACHE_LINE)):
        prefetch(values, k)
    prefetch(values, count - 1)


def _sparse_prefetch(X: SparseRows, row: int, later_row: int) -> None:
    prefetch(at(X.indptr, 0), later_row)
    values, count = entries(X, row)
    features = at(X.indices, at(X.indptr, row)[0])
    for k in (0, count):  # a short row's length cannot be predicted, so it decides no branch
        prefetch(values, k)
        prefetch(features, k)
    prefetch(values, count // 2)
    for k in range(8, min(count, lanes(values, _PREFETCHED_BYTES)) if count > _SHORT_ROW else 0, 8):
        prefetch(values, k)
        prefetch(features, k)


prefetch_row = by_form(_dense_prefetch, _sparse_prefetch)
"""Start loading `row`, and whatever is needed to find `later_row`."""
