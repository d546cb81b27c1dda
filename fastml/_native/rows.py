"""One row of a linear model's data: a C-ordered array or `SparseRows`, float32 or float64.

A *plane* is a float64 pointer to one weight per feature, then the intercept, then at least
ROW_LANES finite numbers of padding. These helpers leave the intercept to their callers.
"""

from typing import Any, NamedTuple

from fastml._native.jit import by_form
from fastml._native.memory import CACHE_LINE, at, lanes, prefetch
from fastml._native.vectors import (
    ROW_LANES,
    filled,
    load,
    load_row,
    multiply_add,
    picked,
    store,
    total,
)

ROW_BYTES = 8 * ROW_LANES
_STEADY_RUN = 2 * ROW_LANES
_STREAM_BYTES = 2048  # ahead of a loop that reads rows in order
_SHORT_ROW = 24  # entries
_PREFETCHED_BYTES = 1024  # of a row; the processor follows a longer one by itself


class SparseRows(NamedTuple):
    data: Any
    indices: Any
    indptr: Any


def _dense_entries(X: Any, row: int) -> tuple[Any, int]:
    return at(X, row * X.shape[1]), X.shape[1]


def _sparse_entries(X: Any, row: int) -> tuple[Any, int]:
    start = at(X.indptr, row)[0]
    return at(X.data, start), at(X.indptr, row)[1] - start


entries = by_form(_dense_entries, _sparse_entries)
"""The row's stored values, and their number."""


def _dense_feature(X: Any, row: int, entry: int) -> int:
    return entry


def _sparse_feature(X: Any, row: int, entry: int) -> int:
    return at(X.indices, at(X.indptr, row)[0])[entry]


feature_of = by_form(_dense_feature, _sparse_feature)


def _dense_dot(X: Any, row: int, plane: Any) -> float:
    values, count = entries(X, row)
    whole, sums = count - count % ROW_LANES, filled(plane, 0.0, ROW_BYTES)
    for k in range(0, whole, ROW_LANES):
        sums = multiply_add(load_row(values, k, None), load(plane, k, ROW_BYTES), sums)
    if whole < count:
        sums = multiply_add(
            load_row(values, whole, count - whole), load(plane, whole, ROW_BYTES), sums
        )
    return total(sums)


def _sparse_dot(X: Any, row: int, plane: Any) -> float:
    values, count = entries(X, row)
    features = at(X.indices, at(X.indptr, row)[0])
    even = odd = 0.0
    for k in range(0, count - 1, 2):
        even += values[k] * plane[features[k]]
        odd += values[k + 1] * plane[features[k + 1]]
    if count & 1:
        even += values[count - 1] * plane[features[count - 1]]
    return even + odd


row_dot = by_form(_dense_dot, _sparse_dot)


def _steady_sparse_dot(X: Any, row: int, plane: Any) -> float:
    values, count = entries(X, row)
    features = at(X.indices, at(X.indptr, row)[0])
    if at(X.indptr, row)[1] + _STEADY_RUN > len(X.indices):
        return row_dot(X, row, plane)
    sums, first = filled(plane, 0.0, ROW_BYTES), 0
    while True:
        for k in (first, first + ROW_LANES):
            sums = multiply_add(
                load_row(values, k, count - k), picked(plane, at(features, k)), sums
            )
        first += _STEADY_RUN
        if first >= count:
            return total(sums)


steady_row_dot = by_form(_dense_dot, _steady_sparse_dot)
"""`row_dot` in runs that pass a row's end, so that short rows in random order all branch alike."""


def _dense_add(X: Any, row: int, factor: float, plane: Any) -> None:
    # Not fused, so that dense and sparse rows round alike.
    values, count = entries(X, row)
    whole = count - count % ROW_LANES
    for k in range(0, whole, ROW_LANES):
        store(plane, k, load(plane, k, ROW_BYTES) + load_row(values, k, None) * factor)
    if whole < count:
        store(
            plane,
            whole,
            load(plane, whole, ROW_BYTES) + load_row(values, whole, count - whole) * factor,
        )


def _sparse_add(X: Any, row: int, factor: float, plane: Any) -> None:
    values, count = entries(X, row)
    features = at(X.indices, at(X.indptr, row)[0])
    for k in range(count):
        plane[features[k]] += values[k] * factor


add_row = by_form(_dense_add, _sparse_add)


def _dense_add_and_dot(X: Any, row: int, factor: float, sums: Any, other: int, plane: Any) -> float:
    (values, count), coming = entries(X, row), entries(X, other)[0]
    whole, dots = count - count % ROW_LANES, filled(plane, 0.0, ROW_BYTES)
    for k in range(0, whole, ROW_LANES):
        prefetch(coming, k + lanes(coming, _STREAM_BYTES))
        dots = multiply_add(load_row(coming, k, None), load(plane, k, ROW_BYTES), dots)
        store(sums, k, load(sums, k, ROW_BYTES) + load_row(values, k, None) * factor)
    left = count - whole
    if left:
        dots = multiply_add(load_row(coming, whole, left), load(plane, whole, ROW_BYTES), dots)
        store(sums, whole, load(sums, whole, ROW_BYTES) + load_row(values, whole, left) * factor)
    return total(dots)


def _sparse_add_and_dot(X: Any, row: int, factor: float, sums: Any, other: int, plane: Any) -> float:
    add_row(X, row, factor, sums)
    return row_dot(X, other, plane)


add_row_and_dot = by_form(_dense_add_and_dot, _sparse_add_and_dot)
"""`add_row` of one row and `row_dot` of another, so that memory is never idle."""


def _dense_prefetch(X: Any, row: int, later_row: int) -> None:
    values, count = entries(X, row)
    count = min(count, lanes(values, _PREFETCHED_BYTES))
    for k in range(0, count, lanes(values, CACHE_LINE)):
        prefetch(values, k)
    prefetch(values, count - 1)


def _sparse_prefetch(X: Any, row: int, later_row: int) -> None:
    prefetch(at(X.indptr, 0), later_row)
    values, count = entries(X, row)
    features = at(X.indices, at(X.indptr, row)[0])
    for k in range(0, _SHORT_ROW + 1, 8):  # whatever the length, since that cannot be predicted
        prefetch(values, min(k, count))
        prefetch(features, min(k, count))
    for k in range(_SHORT_ROW + 8, min(count, lanes(values, _PREFETCHED_BYTES)), 8):
        prefetch(values, k)
        prefetch(features, k)


prefetch_row = by_form(_dense_prefetch, _sparse_prefetch)
"""Start loading `row`, and whatever is needed to find `later_row`."""
