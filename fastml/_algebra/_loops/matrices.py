"""Moving and combining kernel values and scores that are already in memory."""

from fastml._algebra._loops.vectors import copy
from fastml._arrays import Array
from fastml._jit.decorators import helper, native
from fastml._jit.pointers import CACHE_LINE, Pointer, at, lanes, prefetch
from fastml._jit.simd import transpose_square

GATHER_CYCLES = 12  # for a scattered read from a large matrix


@native
def mirror(matrix: Array, first: int, stop: int) -> None:
    """Copy the rows from `first` to `stop`, as far as the diagonal, into their columns."""
    pitch, width, values = matrix.shape[1], lanes(matrix, CACHE_LINE), at(matrix, 0)
    for left in range(0, stop, width):
        for top in range(max(first, left), stop, width):
            if left + width <= top <= stop - width:
                source, target = at(values, top * pitch + left), at(values, left * pitch + top)
                for row in range(width):  # the processor follows neither so many rows nor columns
                    prefetch(source, row * pitch + width)
                    prefetch(target, row * pitch + 2 * width)
                transpose_square(source, target, pitch, CACHE_LINE)
                continue
            for i in range(top, min(top + width, stop)):
                for j in range(left, min(left + width, i)):
                    values[j * pitch + i] = values[i * pitch + j]


@native
def gather(matrix: Array, rows: Array, columns: Array, out: Array, out_rows: Array) -> None:
    """out[out_rows[i], j] = matrix[rows[i], columns[j]], in order of i, then j."""
    for i in range(len(rows)):
        source, values = at(matrix, rows[i] * matrix.shape[1]), at(out, out_rows[i] * out.shape[1])
        for j in range(len(columns)):
            values[j] = source[columns[j]]


@native
def gather_triangle(matrix: Array, rows: Array, columns: Array, out: Array, some: Array) -> None:
    """out[i, j] = matrix[rows[i], columns[j]], for `some` i, as far as the diagonal."""
    for place in range(len(some)):
        i = some[place]
        source, values = at(matrix, rows[i] * matrix.shape[1]), at(out, i * out.shape[1])
        for j in range(i + 1):
            values[j] = source[columns[j]]


@native
def copy_runs(
    source: Array, starts: Array, target: Array, target_starts: Array, count: int
) -> None:
    """Copy runs of `count` values. Their starts count through all of a matrix."""
    for run in range(len(starts)):
        copy(at(source, starts[run]), at(target, target_starts[run]), count)


@helper
def add_lines(
    lines: Pointer, pitch: int, rows: Array, weights: Array, sign: float, sums: Array
) -> None:
    """`add_rows` for rows that are `pitch` apart, four to a pass over the sums."""
    out, whole = at(sums, 0), len(rows) - len(rows) % 4
    for r in range(0, whole, 4):
        a, b = at(lines, rows[r] * pitch), at(lines, rows[r + 1] * pitch)
        c, d = at(lines, rows[r + 2] * pitch), at(lines, rows[r + 3] * pitch)
        wa, wb = sign * weights[r], sign * weights[r + 1]
        wc, wd = sign * weights[r + 2], sign * weights[r + 3]
        for j in range(len(sums)):
            out[j] += (wa * a[j] + wb * b[j]) + (wc * c[j] + wd * d[j])
    for r in range(whole, len(rows)):
        a, wa = at(lines, rows[r] * pitch), sign * weights[r]
        for j in range(len(sums)):
            out[j] += wa * a[j]


@native
def add_rows(matrix: Array, rows: Array, weights: Array, first: int, sums: Array) -> None:
    """sums += weights @ matrix[rows, first : first + len(sums)], in float64."""
    add_lines(at(matrix, first), matrix.shape[1], rows, weights, 1.0, sums)


@native
def add_gathered_rows(
    matrix: Array, rows: Array, weights: Array, columns: Array, sums: Array
) -> None:
    """sums += weights @ matrix[rows][:, columns]"""
    for r in range(len(rows)):
        values, weight = at(matrix, rows[r] * matrix.shape[1]), weights[r]
        for j in range(len(columns)):
            sums[j] += weight * values[columns[j]]


@native
def complete_symmetric(block: Array, known: Array, unknown: Array, corner: Array) -> None:
    """Fill the `unknown` rows of a symmetric block from its `known` rows and its missing corner."""
    for i in range(len(unknown)):
        values = at(block, unknown[i] * block.shape[1])
        for j in range(len(known)):
            values[known[j]] = block[known[j], unknown[i]]
        for j in range(len(unknown)):
            values[unknown[j]] = corner[i, j]


@native
def add_intercepts(scores: Array, intercepts: Array) -> bool:
    """To every row, one for each column or one for all. Returns whether all sums are finite."""
    step, is_finite = len(intercepts) > 1, True
    for row in range(len(scores)):
        for column in range(scores.shape[1]):
            scores[row, column] += intercepts[column * step]
            is_finite &= scores[row, column] * 0.0 == 0
    return is_finite
