"""The linear SVMs: choosing a solver from the data's shape, and checking the intercept."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fastml._arrays import Array, uniform
from fastml._linear.coordinate import solve_by_coordinates
from fastml._linear.design import DataShape, Design
from fastml._linear.directions import Directions, factor_cycles
from fastml._linear.examples import Examples, LossSpec, Part
from fastml._linear.lasso import solve_lasso
from fastml._linear.loss_specs import CrammerSinger
from fastml._linear.losses import Loss, MarginLoss, SmoothedLoss
from fastml._linear.moments import ColumnOffsets
from fastml._linear.newton import solve_by_newton
from fastml._linear.objective import ConvergenceMonitor, Penalty
from fastml._linear.small_problems import is_small, solve_small_problem
from fastml._runtime.outcome import Outcome
from fastml._runtime.progress import Reporter

_NARROW = 512  # weights; beyond, a Hessian costs more than many passes of coordinate descent
_PASSES_PER_STEP = 3  # coordinate descent needs about so many for the gain of one Newton step
_CYCLES_PER_PASS, _CYCLES_PER_ROW = 200_000, 40  # fixed costs, and those beside a row's entries
_THINNING = 16  # the sample's whole fit then costs about one step on all rows
_THINNED_ENTRIES = 1 << 23  # the most that are copied for a first, rough solution
_THINNED_ROWS, _ROWS_PER_WEIGHT = 2000, 30  # the fewest whose solution is a useful start
_ROUGH_TOL, _ROUGH_ITERATIONS = 1e-2, 50  # a sample's own error is no smaller
_SPOILED = 0.05  # of the loss without features


class Baseline(NamedTuple):
    """A good constant model's loss, and the target's mean and deviation.

    Classes have a mean of 0: a penalty that evens out their shares spoils nothing.
    """

    loss: float = 0.0
    mean: float = 0.0
    deviation: float = 1.0


class Start(NamedTuple):
    """Where a fit goes on from. `coefs` has the weights and intercept, one row per output."""

    coefs: Array | None = None
    duals: Array | None = None
    iterations: int = 0  # already made


@dataclass(kw_only=True)
class Task:
    """minimise  penalty + loss"""

    title: str
    loss: LossSpec
    penalty: Penalty
    tol: float
    max_iter: int
    seed: int = 0
    verbose: bool = False
    baseline: Baseline = field(default_factory=Baseline)
    start: Start = field(default_factory=Start)


@dataclass
class Result:
    coefs: Array
    duals: Array | None
    iterations: int
    gap: float
    outcome: Outcome
    intercept_spoils: bool

    @classmethod
    def not_begun(cls, task: Task, design: DataShape) -> "Result":
        """For a task of one output. Its relative gap is one at most."""
        coefs = np.zeros((1, design.features + 1)) if task.start.coefs is None else task.start.coefs
        return cls(coefs, uniform(0.0, design.rows)[None], 0, 1.0, Outcome.MAX_TIME, False)

    def as_start(self) -> Start:
        return Start(self.coefs, self.duals, self.iterations)


def solve(
    examples: Examples, task: Task, offsets: Callable[[], ColumnOffsets], *, keep_duals: bool
) -> Result:
    """`offsets` gives the examples' `column_offsets`, which all tasks can share."""
    design, (loss, monitor) = examples.design, _minimise(examples, task, 1.0)
    outcome, duals = monitor.close(), None
    if isinstance(loss, Loss) and (keep_duals or outcome is Outcome.MAX_TIME):
        duals = loss.duals[:, : design.rows]
    del loss
    coefs = monitor.coefs[:, : design.features + 1]
    spoils = outcome is Outcome.CONVERGED and _intercept_spoils(
        examples, task, coefs, monitor.lowest, offsets
    )
    return Result(coefs, duals, monitor.iterations, monitor.gap, outcome, spoils)


def _minimise(
    examples: Examples, task: Task, factor: float
) -> tuple[SmoothedLoss, ConvergenceMonitor]:
    design, penalty = examples.design, task.penalty
    penalties, start = penalty.factors(design.features), task.start.coefs
    is_narrow = _is_narrow(design, len(penalties))
    # A Hessian for all classes at once is costly, even for narrow rows.
    is_joint = isinstance(task.loss, CrammerSinger) and not penalty.free_intercept
    newton_only = not isinstance(design, Design) or (is_narrow and not is_joint)
    if start is None and newton_only and factor == 1:
        start = _from_fewer_rows(examples, task)
    loss = examples.loss(
        task.loss, factor, examples.sample_mean() if penalty.free_intercept else None
    )
    loss.score_scale, coefs = task.baseline.deviation, design.zero_coefs(loss.outputs)
    if start is not None:
        coefs[:, : len(penalties)] = start[:, : len(penalties)]
    monitor = ConvergenceMonitor(
        task.tol, task.max_iter, design, Reporter(task.title, task.verbose)
    )
    monitor.iterations = task.start.iterations
    if isinstance(loss, Loss) and task.start.duals is not None:
        loss.set_duals(task.start.duals)

    if (
        is_narrow
        and is_small(loss, factor)
        and solve_small_problem(loss, coefs, penalties, monitor, l1=penalty.l1)
    ):
        return loss, monitor
    if penalty.l1 and isinstance(loss, MarginLoss):
        solve_lasso(loss, coefs, penalties, monitor)
        return loss, monitor
    # Coordinate descent can go on from duals only.
    if not newton_only and (start is None or task.start.duals is not None):
        assert isinstance(design, Design)
        assert isinstance(loss, Loss)
        if solve_by_coordinates(design, loss, coefs, penalty, monitor, task.seed):
            return loss, monitor
    solve_by_newton(loss, coefs, penalties, monitor, 0.0, Directions(loss, penalties).against)
    return loss, monitor


def _is_narrow(design: DataShape, weights: int) -> bool:
    """Whether a step of Newton's method costs no more than a few passes of coordinate descent."""
    one_pass = _CYCLES_PER_PASS + design.rows * (_CYCLES_PER_ROW + 3 * design.row_entries)
    return weights <= _NARROW and factor_cycles(weights) <= _PASSES_PER_STEP * one_pass


def _from_fewer_rows(examples: Examples, task: Task) -> Array | None:
    design = examples.design
    step = max(_THINNING, design.entries // _THINNED_ENTRIES if isinstance(design, Design) else 0)
    if design.rows < step * max(_THINNED_ROWS, _ROWS_PER_WEIGHT * design.features):
        return None
    fewer = examples.view(Part.thinned, step)
    return _minimise(fewer, _rough(task, Start()), step)[1].coefs if fewer.total(_mass) else None


def _mass(part: Part) -> float:
    return part.mass


def _rough(task: Task, start: Start) -> Task:
    return replace(task, tol=_ROUGH_TOL, max_iter=_ROUGH_ITERATIONS, verbose=False, start=start)


def _intercept_spoils(
    examples: Examples, task: Task, coefs: Array, objective: float,
    offsets: Callable[[], ColumnOffsets],
) -> bool:  # fmt: skip
    """Whether a free intercept gives a much lower loss. That fit is made only if it might."""
    penalty, threshold = task.penalty, _SPOILED * task.baseline.loss
    value = objective - penalty.of(coefs)
    if penalty.scaling is None or penalty.free_intercept or value <= threshold:
        return False
    # By convexity the gain is at most the penalty's slope in the intercept times the distance that
    # it would go, which is long only if the target or some column is far from zero. No better
    # model's penalty exceeds this objective, which limits its weights.
    far = offsets()
    longest_weights = objective if penalty.l1 else math.sqrt(2 * objective)
    distance = abs(task.baseline.mean) + min(
        3 * task.baseline.deviation * far.in_deviations, longest_weights * far.length
    )
    slope = penalty.on_intercept * (len(coefs) if penalty.l1 else float(abs(coefs[:, -1]).sum()))
    if slope * distance <= threshold:
        return False
    start = Start(coefs)
    if not (penalty.l1 or _is_narrow(examples.design, coefs.shape[1])):  # by coordinate descent
        constant = np.zeros(coefs.shape)
        constant[:, -1] = task.baseline.mean  # its gap cannot see a distant intercept
        start = Start(constant, duals=np.zeros((1, 1)))
    free = replace(_rough(task, start), penalty=Penalty(penalty.l1, math.inf))
    monitor = _minimise(examples, free, 1.0)[1]
    free_value = monitor.lowest - free.penalty.of(monitor.coefs[:, : coefs.shape[1]])
    return value - free_value > threshold
