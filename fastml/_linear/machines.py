"""The linear SVMs: choosing a solver from the data's shape, and checking the intercept."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastml._arrays import Array
from fastml._linear.coordinate import solve_by_coordinates
from fastml._linear.design import Design
from fastml._linear.lasso import solve_lasso
from fastml._linear.least_squares import Spread
from fastml._linear.losses import Loss, MarginLoss
from fastml._linear.newton import solve_by_newton
from fastml._linear.objective import Account, Penalty
from fastml._outcome import Outcome
from fastml._progress import Reporter

_NARROW = 512  # weights; beyond, a Hessian costs more than many passes of coordinate descent
_THINNING = 16
_THINNED_ROWS = 2000  # the fewest worth solving first, and no fewer than 30 per weight
_ROUGH_TOL, _ROUGH_ITERATIONS = 1e-2, 50
_SPOILED = 0.05  # of the loss without features


@dataclass
class Task:
    """`loss(design, rows, factor)` is the loss of a slice of the rows, with costs multiplied."""

    title: str
    loss: Callable[[Design, slice, float], Loss]
    featureless_loss: float  # of a good constant model
    target_mean: float  # 0 for classes: a penalty that evens out their shares spoils nothing
    target_spread: float
    penalty: Penalty
    tol: float
    max_iter: int
    seed: int
    verbose: bool
    planes: Array | None = None  # to start from: weights and intercept, one row per output
    duals: Array | None = None
    iterations: int = 0  # already made


@dataclass
class Result:
    planes: Array
    duals: Array | None
    iterations: int
    gap: float
    outcome: Outcome
    intercept_spoils: bool


def solve(design: Design, task: Task, *, keep_duals: bool) -> Result:
    loss, account = _minimise(design, task, slice(None), 1.0)
    outcome = account.close()
    duals = loss.duals[:, : design.rows] if keep_duals or outcome is Outcome.MAX_TIME else None
    planes, value, costs = (
        account.planes[:, : design.features + 1],
        float(loss.measure()[0]),
        loss.costs,
    )
    del loss
    spoils = outcome is Outcome.CONVERGED and _intercept_spoils(design, task, planes, value, costs)
    return Result(planes, duals, account.iterations, account.gap, outcome, spoils)


def _minimise(design: Design, task: Task, rows: slice, factor: float) -> tuple[Loss, Account]:
    loss, strengths = task.loss(design, rows, factor), task.penalty.strengths(design.features)
    account = Account(task.tol, task.max_iter, design, Reporter(task.title, task.verbose))
    account.iterations = task.iterations
    planes, weights = design.planes(loss.outputs), len(strengths) * loss.outputs
    narrow = weights <= _NARROW and isinstance(loss, MarginLoss)
    if task.planes is not None:
        planes[:, : len(strengths)] = task.planes[:, : len(strengths)]
    elif (
        narrow
        and factor == 1
        and design.rows >= _THINNING * max(_THINNED_ROWS, 30 * weights)
        and loss.costs[::_THINNING].any()
    ):
        thinned = slice(None, None, _THINNING)
        sample = design.X[thinned] if design.sparse else np.ascontiguousarray(design.X[thinned])
        planes[:] = _minimise(Design(sample, design.team), _rough(task), thinned, _THINNING)[
            1
        ].planes
    if task.penalty.free_intercept:
        loss.centre, loss.unit = design.sample_mean(loss.costs[: design.rows]), task.target_spread
    if task.duals is not None:
        loss.adopt(task.duals)

    # Coordinate descent knows no free intercept, and can only go on from duals.
    newton_only = (
        narrow or task.penalty.free_intercept or (task.planes is not None and task.duals is None)
    )
    if task.penalty.l1 and isinstance(loss, MarginLoss):
        solve_lasso(loss, planes, strengths, account)
    elif newton_only or not solve_by_coordinates(loss, planes, strengths, account, task.seed):
        solve_by_newton(loss, planes, strengths, account)
    return loss, account


def _rough(task: Task) -> Task:
    return replace(
        task, tol=_ROUGH_TOL, max_iter=_ROUGH_ITERATIONS, verbose=False, duals=None, iterations=0
    )


def _intercept_spoils(
    design: Design, task: Task, planes: Array, value: float, costs: Array
) -> bool:
    """Whether a free intercept gives a much lower loss. That fit is made only if it might."""
    penalty, threshold = task.penalty, _SPOILED * task.featureless_loss
    if penalty.scaling is None or penalty.free_intercept or value <= threshold:
        return False
    # By convexity the gain is at most the penalty's pull on the intercept times the way that the
    # intercept would go, which is long only if the target or some column is far from zero.
    sample = Design(design.sample(costs[: design.rows]), design.team)
    shift, scales, _ = Spread.of(sample, np.ones(sample.rows)).coordinates(fit_intercept=True)
    offsets = np.abs(shift * scales)  # in deviations
    way = abs(task.target_mean) + 3 * task.target_spread * offsets[offsets > 1].sum()
    strength = penalty.strengths(0)[0]
    pull = strength * (len(planes) if penalty.l1 else float(np.abs(planes[:, -1]).sum()))
    if pull * way <= threshold:
        return False
    free = replace(_rough(task), penalty=Penalty(penalty.l1, math.inf), planes=planes)
    return value - float(_minimise(design, free, slice(None), 1.0)[0].measure()[0]) > threshold
