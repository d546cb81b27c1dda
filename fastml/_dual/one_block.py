"""The fast path for a single small problem: SMO on its whole kernel matrix, and nothing else.

Unlike the path for many small problems, it adds next to nothing to a first fit's compilation.
"""

import numpy as np

from fastml._algebra import matrices
from fastml._arrays import Array, nonzero_places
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
) -> tuple[Solution, Array]:
    """Without a fixed mass. Unless the gap is within `tol`, the problem needs the general solver.

    Also returns the most that each variable could gain from rising.
    """
    rows, size, rough = problem.rows, len(problem.rows), float32_operator(exact, problem)
    block, aim = (rough or exact).block(rows, rows, pool), (FLOAT32_AIM if rough else _AIM) * tol
    alpha, gradient, centre = np.zeros(size), problem.linear.copy(), 0.0
    if problem.start is not None:
        alpha[:], support = problem.start, nonzero_places(problem.start)
        matrices.add_rows(block, support, -alpha[support], gradient, pool)
        centre = float(gradient.mean())
    variables = Variables(alpha, gradient, problem.low, problem.high, problem.epsilon)
    space = smo_space(block.shape[1], block.dtype)
    steps, _, _ = smo.optimise(
        block, variables, False, np.arange(size), centre, aim, max_steps, space, None
    )
    gradient[:], support, error = problem.linear, nonzero_places(alpha), 0.0
    if rough:
        exact.add_product(rows, rows[support], -alpha[support], gradient, pool)
    else:
        matrices.add_rows(block, support, weights := -alpha[support], gradient, pool)
        largest = 1.0 if exact.is_bounded else abs(block[support]).max(initial=0)
        error = smo.ROUNDING_64 * largest * abs(weights).sum()
    gains, losses = np.empty(size), np.empty(size)
    top, bottom, _, _ = selection.measure_violations(variables, gains, losses)
    gap, intercept = top - bottom + error, selection.intercept(variables)
    outcome = Outcome.CONVERGED if gap <= tol else Outcome.MAX_TIME
    return Solution(alpha, intercept, problem.epsilon, steps, gap, outcome), gains + error
