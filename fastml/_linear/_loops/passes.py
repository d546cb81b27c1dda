"""Passes over the rows `start` to `stop`, or a `Part`, of a linear model's data.

`coef` holds the weights and then the intercept, padded as `_algebra._loops.rows` asks.
Vectors with a number per row are indexed by the row's own number. Rows of weight zero are skipped.
"""

from fastml._algebra._loops.rows import (
    Rows,
    add_and_dot_four,
    add_row,
    entries,
    feature_of,
    prefetch_row,
    row_dot,
)
from fastml._algebra._loops.vectors import list_nonzero
from fastml._arrays import Array
from fastml._jit.decorators import helper, native
from fastml._jit.pointers import Pointer, at, lanes, on_stack
from fastml._jit.simd import VECTOR_BYTES, filled, load, multiply_add, store
from fastml._runtime._loops.sharing import Part, shared

OUTER_ROWS = 64  # staged together, so that the sums are read and written once for them all
OUTER_STRIP = 6  # as many sums as fit in registers
_AHEAD = 6  # rows fetched early


@shared
def dots(part: Part, X: Rows, coef: Array, features: int, out: Array) -> None:
    for row in range(part[0], part[1]):
        out[row] = row_dot(X, row, at(coef, 0)) + coef[features]


@native
def add_rows(
    X: Rows, start: int, stop: int, weights: Array, features: int, listed: Array, sums: Array
) -> None:
    """sums += weights @ [X, 1]. `listed` is scratch space, of any length."""
    constant, rows = 0.0, at(listed, 0)
    for first in range(start, stop, len(listed)):
        count = list_nonzero(weights, first, min(first + len(listed), stop), rows)
        for k in range(count):
            ahead = rows[min(k + _AHEAD, count - 1)]
            prefetch_row(X, ahead, ahead)
            add_row(X, rows[k], weights[rows[k]], at(sums, 0))
            constant += weights[rows[k]]
    sums[features] += constant


@native
def add_residual_rows(
    X: Rows, start: int, stop: int, coef: Array, features: int, targets: Array | None,
    weights: Array, listed: Array, sums: Array,
) -> None:  # fmt: skip
    """For e = [X, 1] @ coef - targets: sums += (weights e) @ [X, 1]; sums[-1] += weights @ e².

    None for `targets` means zeros. Rows come in fours, one from each quarter of those listed.
    """
    constant = squares = 0.0
    rows, factors, last = at(listed, 0), on_stack(coef, 32), (start, start, start, start)
    for first in range(start, stop, len(listed)):
        count = list_nonzero(weights, first, min(first + len(listed), stop), rows)
        quarter, end = (count + 3) // 4, count - 1
        for k in range(quarter):
            four = (
                rows[k], rows[min(k + quarter, end)],
                rows[min(k + 2 * quarter, end)], rows[min(k + 3 * quarter, end)],
            )  # fmt: skip
            scores, last = add_and_dot_four(X, last, factors, at(sums, 0), four, at(coef, 0)), four
            for place in range(4):
                row = four[place]
                error = scores[place] + coef[features] - (0.0 if targets is None else targets[row])
                factors[place] = weights[row] * error if k + place * quarter <= end else 0.0
                constant += factors[place]
                squares += factors[place] * error
    for place in range(4 * (start < stop)):
        add_row(X, last[place], factors[place], at(sums, 0))
    sums[features] += constant
    sums[len(sums) - 1] += squares


@native
def add_moments(X: Rows, start: int, stop: int, weights: Array, shift: Array, sums: Array) -> None:
    """Over each feature's stored entries, sum weight x (1, x - shift, (x - shift)²)."""
    mass, first, second = at(sums, 0), at(sums, sums.shape[1]), at(sums, 2 * sums.shape[1])
    for row in range(start, stop):
        weight = weights[row]
        if weight != 0:
            values, count = entries(X, row)
            for k in range(count):
                feature = feature_of(X, row, k)
                offset = values[k] - at(shift, 0)[feature]
                mass[feature] += weight
                first[feature] += weight * offset
                second[feature] += weight * offset * offset


@native
def squared_lengths(X: Rows, start: int, stop: int, out: Array) -> None:
    for row in range(start, stop):
        values, count = entries(X, row)
        length = 0.0
        for k in range(count):
            length += values[k] * (values[k] * 1.0)
        out[row] = length


@native
def scaled_squared_lengths(
    X: Rows, start: int, stop: int, shift: Array, scales: Array, out: Array
) -> None:
    """Of (x - shift) scales, less that of x = 0."""
    for row in range(start, stop):
        values, count = entries(X, row)
        length = 0.0
        for k in range(count):
            feature = feature_of(X, row, k)
            length += values[k] * (values[k] - 2 * shift[feature]) * scales[feature] ** 2
        out[row] = length


@helper
def _add_staged_products(
    plain: Pointer, weighted: Pointer, height: int, used: int, sums: Array
) -> None:
    pitch, width = sums.shape[1], lanes(plain, VECTOR_BYTES)
    for top in range(0, used, OUTER_STRIP):
        for left in range(top // width * width, used, width):
            s0 = s1 = s2 = s3 = s4 = s5 = filled(plain, 0.0, VECTOR_BYTES)
            for r in range(height):
                column = load(weighted, r * pitch + left, VECTOR_BYTES)
                x = at(plain, r * pitch + top)
                s0, s1 = multiply_add(column, x[0], s0), multiply_add(column, x[1], s1)
                s2, s3 = multiply_add(column, x[2], s2), multiply_add(column, x[3], s3)
                s4, s5 = multiply_add(column, x[4], s4), multiply_add(column, x[5], s5)
            out = at(sums, top * pitch + left)
            store(out, 0, load(out, 0, VECTOR_BYTES) + s0)
            store(out, pitch, load(out, pitch, VECTOR_BYTES) + s1)
            store(out, 2 * pitch, load(out, 2 * pitch, VECTOR_BYTES) + s2)
            store(out, 3 * pitch, load(out, 3 * pitch, VECTOR_BYTES) + s3)
            store(out, 4 * pitch, load(out, 4 * pitch, VECTOR_BYTES) + s4)
            store(out, 5 * pitch, load(out, 5 * pitch, VECTOR_BYTES) + s5)


@native
def add_dense_products(
    X: Array, start: int, stop: int, weights: Array, chosen: Array, shift: Array,
    targets: Array | None, listed: Array, stage: Array, sums: Array,
) -> None:  # fmt: skip
    """Add weight z z' to the upper triangle, for z = (x[chosen] - shift, 1, target if any).

    `sums` has OUTER_STRIP spare rows, and `stage` is zeros of shape (2 OUTER_ROWS, its width).
    """
    size, pitch = len(chosen), sums.shape[1]
    plain, weighted, height = at(stage, 0), at(stage, OUTER_ROWS * pitch), 0
    used = size + 1 + (targets is not None)
    rows = at(listed, 0)
    for first in range(start, stop, len(listed)):
        count = list_nonzero(weights, first, min(first + len(listed), stop), rows)
        for place in range(count):
            row, ahead = rows[place], rows[min(place + _AHEAD, count - 1)]
            prefetch_row(X, ahead, ahead)
            values, z = at(X, row * X.shape[1]), at(plain, height * pitch)
            if size == X.shape[1]:
                for k in range(size):
                    z[k] = values[k] - shift[k]
            else:
                for k in range(size):
                    z[k] = values[chosen[k]] - shift[k]
            z[size], z[size + 1] = 1.0, 0.0 if targets is None else targets[row]
            for k in range(0, used, lanes(z, VECTOR_BYTES)):
                store(weighted, height * pitch + k, load(z, k, VECTOR_BYTES) * weights[row])
            height += 1
            if height == OUTER_ROWS:
                _add_staged_products(plain, weighted, height, used, sums)
                height = 0
    if height:
        _add_staged_products(plain, weighted, height, used, sums)


@native
def add_sparse_products(
    X: Rows, start: int, stop: int, weights: Array, place_of: Array, targets: Array | None,
    places: Array, z: Array, sums: Array,
) -> None:  # fmt: skip
    """As for dense rows, unshifted. `place_of` numbers the chosen features in order, else -1.

    `places` and `z` are scratch, with room for those features and three more. The lower triangle
    of `sums` and its spare rows get values that mean nothing.
    """
    size, pitch = len(places) - 3, sums.shape[1]
    for row in range(start, stop):
        if weights[row] != 0:
            values, stored = entries(X, row)
            count = 0
            for k in range(stored):
                places[count], z[count] = place_of[feature_of(X, row, k)], values[k]
                count += places[count] >= 0
            places[count], z[count] = size, 1.0
            places[count + 1], z[count + 1] = size + 1, 0.0 if targets is None else targets[row]
            count += 1 + (targets is not None)
            places[count], z[count] = size + 2, 0.0  # a spare row, for an odd count
            for i in range(0, count, 2):
                first, second = at(sums, places[i] * pitch), at(sums, places[i + 1] * pitch)
                factors = weights[row] * z[i], weights[row] * z[i + 1]
                for j in range(i, count):
                    place, value = at(places, 0)[j], at(z, 0)[j]
                    first[place] += factors[0] * value
                    second[place] += factors[1] * value
