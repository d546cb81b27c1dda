"""The fast path for a single small problem: SMO on its whole kernel matrix, and nothing else.

Unlike the path for many small problems, it adds next to nothing to a first fit's compilation.
"""

import numpy as np

from fastml._algebra import matrices
from fastml._dual._loops import selection, smo
from fastml._dual._loops.variables import Variables
from fastml._dual.problem import Problem, Solution
from fastml._dual.solver import FLOAT32_AIM, float32_operator
from fastml._dual.working_set import smo_space
from fastml._kernels.operator import KernelOperator
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool

_AIM = 0.999  # of tol, which leaves room for the error bound


def solve_in_one_block(
    problem: Problem, exact: KernelOperator, tol: float, max_steps: int, pool: ThreadPool
) -> Solution:
    """From zero. Unless the gap is within `tol`, the problem needs the general solver."""
    rows, size, rough = problem.rows, len(problem.rows), float32_operator(exact, problem)
    block, aim = (rough or exact).block(rows, rows, pool), (FLOAT32_AIM if rough else _AIM) * tol
    alpha, gradient = np.zeros(size), problem.linear.copy()
    variables = Variables(alpha, gradient, problem.low, problem.high, problem.epsilon)
    space = smo_space(block.shape[1], block.dtype)
    steps, count, _ = smo.optimise(
        block, variables, False, np.arange(size), 0.0, aim, max_steps, space, None
    )
    moved, moves, error = space.moved[:count], space.moves[0, :count], 0.0
    if rough:
        exact.add_product(rows, rows[moved], -moves, gradient, pool)
    else:
        matrices.add_rows(block, moved, -moves, gradient, pool)
        largest = 1.0 if exact.bounded_points() else abs(block[moved]).max(initial=0)
        error = smo.ROUNDING_64 * largest * abs(moves).sum()
    top, bottom, _, _ = selection.measure_violations(variables, np.empty(size), np.empty(size))
    gap = top - bottom + error
    outcome = Outcome.CONVERGED if gap <= tol else Outcome.MAX_TIME
    return Solution(alpha, selection.intercept(variables), problem.epsilon, steps, gap, outcome)
