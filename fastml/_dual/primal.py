"""The dual variables of a problem with a linear kernel, from the solution of its primal.

SMO needs rounds in proportion to the support vectors, and each passes over all rows. The solvers of
`LinearSVC` and `LinearSVR` need a few dozen passes in all. Their multipliers are the dual
variables, so SMO is left with little more than the check of `tol`.
"""

import math

import numpy as np

from fastml._dual.context import Context
from fastml._dual.problem import Problem, Solution
from fastml._dual.starts import with_zero_sum
from fastml._dual.working_set import ONE_BLOCK
from fastml._kernels.linear import LinearOperator
from fastml._kernels.operator import KernelOperator
from fastml._linear.design import Design
from fastml._linear.examples import Part
from fastml._linear.loss_specs import EpsilonInsensitive
from fastml._linear.machines import Baseline, Task, solve
from fastml._linear.moments import ColumnOffsets
from fastml._linear.objective import Penalty
from fastml._runtime.outcome import Outcome

_FEWEST_SMO_STEPS, _MOST_SMO_STEPS = 2000, 100_000
_ROWS_PER_STEP = 10  # with more, the passes between those steps would cost the most
_TOL, _MOST_STEPS = 1e-6, 1000  # SMO can be slow to finish from a rougher solution
_WIDE, _MOST_CURVATURE = 512, 50  # features, and C times the rows' mean squared length
_WIDE_TOL = 1e-4  # there, coordinate descent is slower to finish than SMO
_USEFUL_GAP = 0.1  # when time has run out; beyond, a first round of SMO may give a better model
_CROWDED_MARGIN = 0.25  # of the rows


def steps_before_primal(problem: Problem, context: Context) -> int | None:
    """SMO's steps that cost about as much as the primal. None if that does not apply.

    With few support vectors SMO ends within them, and is several times quicker.
    """
    operator = context.operator
    if not isinstance(operator, LinearOperator) or len(problem.rows) <= ONE_BLOCK:
        return None
    is_given_by_C = not (problem.fixed_mass or problem.hard_margin) and problem.linear.any()
    if not is_given_by_C or context.settings.max_iter >= 0:  # that limit counts SMO's steps
        return None
    hessian = 0 if _suits_coordinate_descent(problem, operator) else operator.features**2
    steps = int(min(max(_FEWEST_SMO_STEPS, hessian), _MOST_SMO_STEPS))
    return steps if len(problem.rows) <= _ROWS_PER_STEP * steps else 0


def _suits_coordinate_descent(problem: Problem, operator: KernelOperator) -> bool:
    """On wide sparse rows its passes cost less than SMO's blocks.

    A large C needs many, which repays only where the rows are long.
    """
    assert isinstance(operator, LinearOperator)
    is_wide = operator.indexes_columns and operator.features > _WIDE
    return is_wide and (
        operator.has_costly_values
        or problem.mean_bound * operator.mean_squared_length <= _MOST_CURVATURE
    )


def solve_primal(problem: Problem, context: Context) -> Solution | None:
    """With feasible variables, and an unknown gap. None if it is of no use."""
    targets, bounds = problem.linear, problem.bounds()
    is_hinge = not problem.low[problem.high > 0].any()
    design = Design(context.operator.feature_rows(problem.rows, context.pool), context.pool)
    task = Task(
        title="primal",
        loss=EpsilonInsensitive(1.0, 0.0, problem.epsilon, squared=False, one_sided=is_hinge),
        penalty=Penalty(l1=False, scaling=math.inf),
        tol=_WIDE_TOL if _suits_coordinate_descent(problem, context.operator) else _TOL,
        max_iter=_MOST_STEPS,
        baseline=Baseline(deviation=1.0 if is_hinge else float(targets.std())),
    )
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            result = solve(Part(design, targets, bounds), task, ColumnOffsets, keep_duals=True)
    except ValueError:  # an overflow, which the interior-point method may avoid
        return None
    is_late = result.outcome is Outcome.MAX_TIME and result.gap < _USEFUL_GAP
    if result.duals is None or not (result.outcome is Outcome.CONVERGED or is_late):
        return None
    # Weights of zero put a whole class on the margin. SMO finds a solution with fewer such rows.
    free = np.count_nonzero((result.duals != 0) & (np.abs(result.duals) < 1))
    if free > max(_CROWDED_MARGIN * len(targets), 2 * (design.features + 1)):
        return None
    alpha = with_zero_sum(result.duals[0] * bounds, problem.low, problem.high)
    assert alpha is not None
    weights, intercept = result.coefs[0, :-1], float(result.coefs[0, -1])
    return Solution(
        alpha, intercept, problem.epsilon, result.iterations, math.inf, result.outcome, weights
    )
