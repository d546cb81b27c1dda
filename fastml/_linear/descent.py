"""Epochs of gradient descent: batch or mini-batch, with a built-in or a user's optimiser."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml._arrays import Array, dot
from fastml._linear.least_squares import LeastSquares
from fastml._native import descent as loop
from fastml._native.shuffling import shuffle
from fastml._outcome import Outcome
from fastml._progress import Reporter

KINDS = {"gd": loop.PLAIN, "momentum": loop.MOMENTUM, "adam": loop.ADAM}
_ADAM_STEP = 0.1  # of the distance that the steepest direction may need
_BLOW_UP = 1e6  # times the starting cost; momentum and noise overshoot by less
_EPOCHS_BEFORE_HALVING = 3
_CYCLES_PER_CALL = 1 << 24
_CANCELLED = 1e-6  # of the starting cost; below it, the cost is measured rather than summed


@dataclass
class Plan:
    rate: float | None  # None chooses it
    max_iter: int
    tol: float | None
    batch: int | None
    shuffle: bool
    seed: int


class Descent:
    """`optimiser` is the built-in one's state; `external` is the user's object, if there is one."""

    def __init__(
        self,
        problem: LeastSquares,
        plan: Plan,
        theta: Array,
        optimiser: loop.Optimiser,
        external: Any,
    ) -> None:
        self._problem, self._plan, self.theta = problem, plan, theta
        self._optimiser, self._external = optimiser, external
        self._random = np.random.default_rng(plan.seed)
        if plan.batch is None:
            problem.summarise_if_narrow(plan.max_iter + 20 * (plan.rate is None))
        else:
            self._order = np.arange(problem.design.rows)
        if problem.quadratic is not None and not theta.any():
            self._cost, self._gradient = problem.cost_at_zero, -problem.quadratic[1]
        else:
            self._cost, self._gradient = problem.cost_and_gradient(theta)
        self._previous = theta.copy()
        self.rate = self.safe_rate() if plan.rate is None else plan.rate

    def safe_rate(self) -> float:
        problem, batch, kind = self._problem, self._plan.batch, self._optimiser.kind
        if kind == loop.ADAM:  # its rate is a distance
            return _ADAM_STEP * math.sqrt(2 * problem.cost_at_zero / problem.curvature)
        if batch is None:
            return 1 / problem.curvature
        return (1 - loop.INERTIA if kind == loop.MOMENTUM else 1) / problem.batch_curvature(batch)

    def run(self, reporter: Reporter) -> tuple[Array, Outcome]:
        """Returns the cost before the first epoch and after each."""
        plan, start = self._plan, self._cost
        costs, changes, epochs, outcome = [np.array([start])], [], 0, Outcome.MAX_ITER
        best, idle = start, 0
        while epochs < plan.max_iter and outcome is Outcome.MAX_ITER:
            self._problem.design.team.checkpoint()
            new_costs, new_changes = self._advance(plan.max_iter - epochs)
            costs.append(new_costs)
            changes.append(new_changes)
            self._cost, epochs = float(new_costs[-1]), epochs + len(new_costs)
            self._require_stable(start, float(new_changes[-1]), epochs)
            if plan.tol is not None and abs(new_changes[-1]) < plan.tol:
                outcome = Outcome.CONVERGED
            if plan.batch is not None and plan.rate is None:  # noise sets a floor for each rate
                idle, best = (0 if self._cost < best else idle + 1), min(best, self._cost)
                if idle == _EPOCHS_BEFORE_HALVING:
                    self.rate, idle = self.rate / 2, 0
            if reporter.due:
                reporter.show(f"epoch {epochs:,}, cost {self._cost:.6g}")

        history = np.concatenate(costs)
        if self._problem.quadratic is not None and self._cost < _CANCELLED * start:
            later = np.cumsum(np.concatenate(changes)[:0:-1])[::-1]
            last = self._problem.cost_and_gradient(self.theta)[0]
            history[1:] = np.maximum(last - np.append(later, 0), 0)
        reporter.show(f"epoch {epochs:,}, cost {history[-1]:.6g}", outcome.value)
        return history, outcome

    def _advance(self, most: int) -> tuple[Array, Array]:
        """The costs and changes in cost of one or more epochs."""
        quadratic = self._problem.quadratic
        if quadratic is not None:
            state = *quadratic, self.theta, self._previous, self._gradient
            if self._external is None:
                changes = np.empty(min(most, 1 + _CYCLES_PER_CALL // (256 + quadratic[0].size)))
                changes = changes[
                    : loop.quadratic_epochs(
                        *state, self._optimiser, self.rate, self._plan.tol or 0.0, changes
                    )
                ]
            else:
                self._step()
                changes = np.array([loop.follow_move(*state)])
            with np.errstate(over="ignore", invalid="ignore"):
                return self._cost + np.cumsum(changes), changes
        if self._plan.batch is None:
            self._step()
        else:
            self._batches(min(self._plan.batch, len(self._order)))
        cost, self._gradient = self._problem.cost_and_gradient(self.theta)
        return np.array([cost]), np.array([cost - self._cost])

    def _step(self) -> None:
        if self._external is None:
            loop.take_step(self._optimiser, self.rate, self._gradient, self.theta)
            return
        moved = np.asarray(self._external.step(self.theta.copy(), self._gradient.copy(), self.rate))
        if moved.shape != self.theta.shape:
            raise ValueError(
                f"optimizer.step must return the new parameters, of shape {self.theta.shape}; "
                f"it returned shape {moved.shape}."
            )
        self.theta[:] = moved

    def _batches(self, batch: int) -> None:
        problem, design = self._problem, self._problem.design
        shift, scales, bias = problem.coordinates
        if self._plan.shuffle:
            shuffle(self._order, int(self._random.integers(1 << 62)))
        if self._optimiser.kind == loop.PLAIN and not shift.any() and (scales == 1).all():
            plane, pushes = problem.plane(self.theta), np.empty(batch)
            for chunk in design.chunks(self._order, batch):
                loop.plain_batch_steps(
                    design.native,
                    chunk,
                    problem.y,
                    problem.weights,
                    bias,
                    self.rate,
                    design.features,
                    plane,
                    pushes,
                )
            self.theta[:] = plane[: len(self.theta)]
            return
        planes, chunks = (
            design.planes(2),
            design.chunks(self._order, batch, 8 * design.features / batch),
        )
        if self._external is not None:
            chunks = [self._order[first : first + batch] for first in range(0, design.rows, batch)]
        for chunk in chunks:
            loop.batch_steps(
                design.native, chunk, batch, problem.y, problem.weights, problem.coordinates,
                self._optimiser, self.rate, self.theta, planes, self._gradient,
            )  # fmt: skip
            if self._external is not None:
                self._step()

    def _require_stable(self, start: float, change: float, epochs: int) -> None:
        kind, scale = self._optimiser.kind, max(start, self._problem.cost_at_zero)
        # Plain batch descent lowers the cost in every epoch, or else diverges.
        rising = kind == loop.PLAIN and self._plan.batch is None and change > 1e-12 * scale
        # Adam's steps are bounded, and nothing is known of a user's.
        blown_up = kind in (loop.PLAIN, loop.MOMENTUM) and self._cost > _BLOW_UP * scale > 0
        if rising or blown_up or not math.isfinite(self._cost):
            raise ValueError(
                f"Gradient descent diverged by epoch {epochs:,} at learning_rate={self.rate:.3g}. "
                f'Use learning_rate={self.safe_rate():.3g} or "auto"; standardize=True allows '
                "larger steps on unscaled columns."
            )


def is_far_from_minimum(problem: LeastSquares, theta: Array, cost: float) -> bool:
    """Whether least squares would lower J by over 1%, plus 1e-4 of J for the best constant."""
    mean = dot(problem.shares, problem.y)
    constant_cost = dot(problem.shares, np.square(problem.y - mean)) / 2
    if constant_cost <= 1e-24 * problem.cost_at_zero:
        constant_cost = problem.cost_at_zero
    allowance = 0.01 * cost + 1e-4 * constant_cost
    return cost > allowance and problem.exceeds_minimum_by(theta, allowance)
