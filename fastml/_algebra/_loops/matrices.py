"""Moving and combining kernel values and scores that are already in memory.

`fastml._algebra.matrices` says what the shared loops do.
"""

from fastml._algebra._loops.vectors import copy
from fastml._arrays import Array
from fastml._jit.decorators import helper, native
from fastml._jit.pointers import CACHE_LINE, Pointer, at, lanes, prefetch
from fastml._jit.simd import transpose_square
from fastml._runtime._loops.sharing import Part, shared


@shared
def mirror(part: Part, matrix: Array, offset: int) -> None:
    first, stop = offset + part[0], offset + part[1]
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


@shared
def gather(
    part: Part, matrix: Array, rows: Array, columns: Array, out: Array, out_rows: Array
) -> None:
    for i in range(part[0], part[1]):
        source, values = at(matrix, rows[i] * matrix.shape[1]), at(out, out_rows[i] * out.shape[1])
        for j in range(len(columns)):
            values[j] = source[columns[j]]


@shared
def gather_triangle(part: Part, matrix: Array, rows: Array, out: Array) -> None:
    for i in range(part[0], part[1]):
        source, values = at(matrix, rows[i] * matrix.shape[1]), at(out, i * out.shape[1])
        for j in range(i + 1):
            values[j] = source[at(rows, 0)[j]]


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
    """sums += sign x weights @ the listed rows, which are `pitch` apart. Four make a pass."""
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


@shared
def add_rows(part: Part, matrix: Array, rows: Array, weights: Array, sums: Array) -> None:
    add_lines(at(matrix, part[0]), matrix.shape[1], rows, weights, 1.0, sums[part[0] : part[1]])


@shared
def add_gathered_rows(
    part: Part, matrix: Array, rows: Array, weights: Array, columns: Array, sums: Array
) -> None:
    for r in range(len(rows)):
        values, weight = at(matrix, rows[r] * matrix.shape[1]), weights[r]
        for j in range(part[0], part[1]):
            at(sums, 0)[j] += weight * values[at(columns, 0)[j]]


@shared
def complete_symmetric(
    part: Part, block: Array, known: Array, unknown: Array, corner: Array
) -> None:
    for i in range(part[0], part[1]):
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
