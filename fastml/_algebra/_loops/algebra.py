"""Small dense linear algebra, free of BLAS threads."""

from math import sqrt

from fastml._algebra._loops.vectors import add_multiple, dot
from fastml._arrays import Array
from fastml._jit.decorators import as_helper, helper, native
from fastml._jit.pointers import Pointer, at, lanes
from fastml._jit.simd import VECTOR_BYTES, filled, load, multiply_add, total
from fastml._runtime._loops.sharing import Part, shared

_PIVOT_FLOOR = 1e-14  # of the diagonal


@helper
def solve_lower(factor: Array, size: int, x: Pointer) -> None:
    for k in range(size):
        x[k] = (x[k] - dot(at(factor, k * factor.shape[1]), x, k)) / factor[k, k]


@helper
def solve_upper(factor: Array, size: int, x: Pointer) -> None:
    """With the transpose of a lower triangle."""
    for k in range(size - 1, -1, -1):
        x[k] /= factor[k, k]
        add_multiple(x, -x[k], at(factor, k * factor.shape[1]), k)


@helper
def _solve_four(matrix: Array, top: int, first: int, stop: int) -> None:
    """Some columns of `solve_lower` for the four rows from `top`, which share each read."""
    pitch, width = matrix.shape[1], lanes(matrix, VECTOR_BYTES)
    a = at(matrix, top * pitch)
    b = at(matrix, (top + 1) * pitch)
    c = at(matrix, (top + 2) * pitch)
    d = at(matrix, (top + 3) * pitch)
    for k in range(first, stop):
        values, whole = at(matrix, k * pitch), k - k % width
        sa = sb = sc = sd = filled(matrix, 0.0, VECTOR_BYTES)
        for j in range(0, whole, width):
            common = load(values, j, VECTOR_BYTES)
            sa = multiply_add(common, load(a, j, VECTOR_BYTES), sa)
            sb = multiply_add(common, load(b, j, VECTOR_BYTES), sb)
            sc = multiply_add(common, load(c, j, VECTOR_BYTES), sc)
            sd = multiply_add(common, load(d, j, VECTOR_BYTES), sd)
        ta, tb, tc, td = a[k] - total(sa), b[k] - total(sb), c[k] - total(sc), d[k] - total(sd)
        for j in range(whole, k):
            ta, tb = ta - values[j] * a[j], tb - values[j] * b[j]
            tc, td = tc - values[j] * c[j], td - values[j] * d[j]
        a[k], b[k], c[k], d[k] = ta / values[k], tb / values[k], tc / values[k], td / values[k]


@shared
def solve_in_fours(part: Part, matrix: Array, start: int) -> None:
    """The first `start` columns of a factor's next rows, which do not depend on each other."""
    for four in range(part[0], part[1]):
        _solve_four(matrix, start + 4 * four, 0, start)


@native
def factor_rows(matrix: Array, start: int, stop: int, known: int) -> None:
    """Continue a Cholesky factor in the lower triangle, with a floor under its pivots.

    `solve_in_fours` has made the first `known` columns.
    """
    for top in range(start, stop, 4):
        solved = top if top + 4 <= stop else 0
        if solved:
            _solve_four(matrix, top, known, top)
        for row in range(top, min(top + 4, stop)):
            values = at(matrix, row * matrix.shape[1])
            for k in range(solved, row):
                values[k] = (values[k] - dot(at(matrix, k * matrix.shape[1]), values, k)) / matrix[
                    k, k
                ]
            floor = _PIVOT_FLOOR * values[row] * (1 + row / 16)
            pivot = abs(values[row] - dot(values, values, row))
            values[row] = sqrt(max(pivot, floor)) if floor > 0 else 1.0


@native
def substitute(factor: Array, x: Array) -> None:
    solve_lower(factor, len(x), at(x, 0))
    solve_upper(factor, len(x), at(x, 0))


_factor_rows = as_helper(factor_rows)


@helper
def factor_and_solve(matrix: Array, size: int, x: Pointer) -> None:
    """With the first `size` rows and columns, which are overwritten."""
    _factor_rows(matrix, 0, size, 0)
    solve_lower(matrix, size, x)
    solve_upper(matrix, size, x)
