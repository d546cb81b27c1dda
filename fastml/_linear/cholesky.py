"""Solving with a positive semidefinite matrix."""

from fastml._arrays import Array, row_blocks
from fastml._linear.design import require_squarable
from fastml._native import algebra
from fastml._threads import Team

LARGEST_MATRIX = 2048  # rows: 32 MB, and a fraction of a second


class Cholesky:
    """Overwrites the matrix. Along a flat direction, solutions are long but finite."""

    def __init__(self, matrix: Array, team: Team) -> None:
        require_squarable(matrix.diagonal())
        self._factor = matrix
        for part in row_blocks(len(matrix), 1, 128):
            team.checkpoint()
            algebra.factor_rows(matrix, part.start, part.stop)

    def solve(self, right_side: Array) -> Array:
        solution = right_side.copy()
        algebra.substitute(self._factor, solution)
        return solution
