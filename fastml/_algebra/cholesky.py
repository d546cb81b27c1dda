"""Solving with a positive semidefinite matrix."""

from fastml._algebra._loops import algebra
from fastml._arrays import Array, require_squarable, row_blocks
from fastml._runtime.threads import ThreadPool

LARGEST_MATRIX = 2048  # rows: 32 MB, and a fraction of a second
_ROWS_AT_ONCE, _WORTH_THREADS = 64, 320  # smaller factors need not compile the shared loop


class Cholesky:
    """Overwrites the matrix. Along a flat direction, solutions are long but finite."""

    def __init__(self, matrix: Array, pool: ThreadPool) -> None:
        require_squarable(matrix.diagonal())
        self._factor = matrix
        for part in row_blocks(len(matrix), 1, _ROWS_AT_ONCE):
            pool.checkpoint()
            start, fours = part.start, (part.stop - part.start) // 4
            if known := start * (start >= _WORTH_THREADS and fours > 0):
                pool.run(algebra.solve_in_fours, (matrix, start), fours, start**2 / 2, 1)
            algebra.factor_rows(matrix, start, part.stop, known)

    def solve(self, right_side: Array) -> Array:
        solution = right_side.copy()
        algebra.substitute(self._factor, solution)
        return solution
