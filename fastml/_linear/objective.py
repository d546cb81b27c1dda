"""What the linear SVMs' solvers share: the penalty, and the stopping rule."""

import math
from dataclasses import dataclass

import numpy as np

from fastml._arrays import Array, dot, inner
from fastml._linear._loops.newton import FULL_PRECISION, ROUNDING
from fastml._linear._loops.small_problems import Goal
from fastml._linear.design import DataShape
from fastml._runtime.outcome import Outcome
from fastml._runtime.progress import Reporter

_DEFAULT_TOL = 1e-4
_SMALL_DATA = 100_000  # entries; here a fit to full precision seldom costs time that anyone notices
_SPARE_ENTRIES = 5_000_000  # over all iterations; after that, it would
_SMALL_DATA_GAP = 1e-10  # five digits in the weights


@dataclass
class Penalty:
    """The intercept is `scaling` times a penalised weight. None means none; inf, a free one."""

    l1: bool
    scaling: float | None

    def factors(self, features: int) -> Array:
        """One for each coefficient that may move."""
        factors = np.ones(features + (self.scaling is not None))
        factors[features:] = self.on_intercept
        return factors

    def of(self, coefs: Array) -> float:
        """`coefs` has a row for each output, which ends in its intercept."""
        weights, intercepts = coefs[:, :-1], coefs[:, -1]
        if self.l1:
            return float(np.abs(weights).sum() + self.on_intercept * np.abs(intercepts).sum())
        return (inner(weights, weights) + self.on_intercept * dot(intercepts, intercepts)) / 2

    @property
    def on_intercept(self) -> float:
        return 0.0 if self.scaling is None else self.scaling ** (-1 if self.l1 else -2)

    @property
    def free_intercept(self) -> bool:
        return self.scaling == math.inf


class ConvergenceMonitor:
    """Counts iterations, and keeps the best coefficients in case a fit must end early.

    `gap` is the duality gap over the objective, which bounds the objective's relative error.
    """

    def __init__(self, tol: float, max_iter: int, design: DataShape, reporter: Reporter) -> None:
        self.tol, self.max_iter, self._reporter = tol, max_iter, reporter
        self._pool = design.pool
        # The weights' error goes as the root of the gap, so a tight tol is squared.
        self.target_gap = self._needed_gap = max(ROUNDING, tol * min(1, tol / _DEFAULT_TOL))
        self._spare_iterations = _SPARE_ENTRIES / max(1, design.entries)
        if design.entries <= _SMALL_DATA and tol <= _DEFAULT_TOL:
            self.target_gap = min(self.target_gap, _SMALL_DATA_GAP)
        self.iterations, self.gap, self.objective = 0, math.inf, math.inf
        self.coefs = np.empty(0)
        self.lowest = math.inf

    def record(self, coefs: Array, objective: float, gap: float) -> bool:
        """Returns whether the fit is over."""
        if not math.isfinite(objective + gap):
            raise ValueError("The objective overflowed float64. Scale the data, or lower C.")
        self.objective, relative = objective, gap / objective if objective > 0 else 0.0
        # Coefficients no worse than ones with a known gap have that gap at most.
        if relative <= self.target_gap or objective <= self.lowest * (1 + FULL_PRECISION):
            self.coefs, self.lowest = coefs.copy(), objective
        self.gap = min(self.gap, relative)
        if self.iterations > self._spare_iterations:
            self.target_gap = self._needed_gap
        if self._reporter.due:
            self._reporter.show(self._status())
        return self.gap <= self.target_gap or self.exhausted

    def goal(self, most_steps: int) -> Goal:
        """This rule, for a compiled solver that takes at most so many further steps."""
        spare = self._spare_iterations - self.iterations
        most_steps = min(1 if self.out_of_time else most_steps, self.max_iter - self.iterations)
        return Goal(self.target_gap, spare, self._needed_gap, most_steps)

    @property
    def out_of_time(self) -> bool:
        return self._pool.out_of_time

    @property
    def exhausted(self) -> bool:
        return self.iterations >= self.max_iter or (self.iterations > 0 and self._pool.out_of_time)

    def close(self) -> Outcome:
        outcome = Outcome.MAX_TIME if self._pool.out_of_time else Outcome.STALLED
        outcome = Outcome.MAX_ITER if self.iterations >= self.max_iter else outcome
        outcome = Outcome.CONVERGED if self.gap <= max(self.tol, FULL_PRECISION) else outcome
        if self._reporter.verbose:
            self._reporter.show(self._status(), outcome.value)
        return outcome

    def _status(self) -> str:
        gap = max(self.gap, 0)
        return f"{self.iterations:,} iterations, objective {self.lowest:.6g}, gap {gap:.2e}"
