"""The five support vector machines, each stated once as a `Problem`.

The statements are those of LIBSVM (Chang and Lin, 2011), with one signed variable per row. `bounds`
is each row's C times its weight, and a class is a target y of 1 or -1.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastml._arrays import Array, scattered
from fastml._dual.band import solver_for
from fastml._dual.context import Context
from fastml._dual.hard_margin import HardMargin
from fastml._dual.one_block import solve_in_one_block
from fastml._dual.problem import HARMLESS_ROUNDING, Problem, Solution
from fastml._dual.solver import DualSolver
from fastml._dual.starts import with_total, with_zero_sum
from fastml._kernels.error_bound import ErrorBound
from fastml._kernels.operator import KernelOperator
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool

_THINNEST_MARGIN = 1e-14  # of the first gap
_AIM, _DEEPEST_CUT = 0.9, 1e-3  # a nu margin is only known roughly until the gap is well under it
_ROUGH = 1e-3  # of the targets' deviation: enough to see whether there is a tube
_SLACK, _ROUNDING = 1e-9, 1e-12  # of the mass; the first allows for a whole fit's rounding
_FEWEST_KEPT = 1000  # rows


class Rows(NamedTuple):
    """Some of the operator's rows. The `guess` at their variables need not be feasible."""

    numbers: Array
    targets: Array
    bounds: Array
    guess: Array | None = None

    def thinned(self, share: float) -> "Rows":
        """About this share of them, but never very few, and never of one class alone."""
        if share == 1:
            return self
        kept = scattered(np.arange(len(self.numbers))) < max(
            share, _FEWEST_KEPT / len(self.numbers)
        )
        kept[[self.targets.argmin(), self.targets.argmax()]] = True
        return Rows(self.numbers[kept], self.targets[kept], self.bounds[kept])


class Machine(ABC):
    starts_from_zero = True  # which also means that a change of C changes only the bounds
    sums_to_zero = suits_one_block = True

    @abstractmethod
    def problem(self, rows: Rows) -> Problem: ...

    def solve(self, rows: Rows, context: Context) -> tuple[DualSolver, Solution]:
        """The solver comes back too, so that a related problem can start from its state."""
        solver = self._solver(rows, context)
        return solver, solver.solve(context.settings.tol)

    def solve_in_one_block(
        self, rows: Rows, operator: KernelOperator, tol: float, max_steps: int, pool: ThreadPool
    ) -> Solution:
        """The fast path for a small problem, which may leave a gap over `tol`."""
        return solve_in_one_block(self.problem(rows), operator, tol, max_steps, pool)[0]

    def _solver(self, rows: Rows, context: Context) -> DualSolver:
        problem = self.problem(rows)
        problem.is_cold = rows.guess is None
        return solver_for(problem, context)


@dataclass(frozen=True)
class Classification(Machine):
    """maximise  y.a - a.K.a / 2   with  0 <= y a <= bounds  and  sum(a) = 0

    Infinite bounds ask for a hard margin.
    """

    def problem(self, rows: Rows) -> Problem:
        box = rows.targets * rows.bounds
        high, low = np.maximum(box, 0), np.minimum(box, 0, out=box)
        return Problem(
            rows.numbers, rows.targets, low, high, start=with_zero_sum(rows.guess, low, high)
        )

    def solve(self, rows: Rows, context: Context) -> tuple[DualSolver, Solution]:
        if not np.isinf(rows.bounds[0]):
            return super().solve(rows, context)
        margin = HardMargin(rows.numbers, rows.targets, context)
        context.callbacks.append(margin)
        problem = self.problem(rows._replace(bounds=np.full(len(rows.numbers), margin.bound)))
        solver = DualSolver(replace(problem, hard_margin=True), context)
        solution = solver.solve(context.settings.tol)
        margin.check(solution.alpha)
        return solver, solution


@dataclass(frozen=True)
class NuClassification(Machine):
    """maximise  -a.K.a / 2   with the constraints of `Classification`, and  |a|_1 = nu sum(bounds)

    The mass's multiplier is minus the margin. Divided by that margin, this solves `Classification`
    with the bounds divided likewise (Schölkopf et al., 2000). `tol` holds before and after.
    """

    nu: float
    starts_from_zero = suits_one_block = False

    def problem(self, rows: Rows) -> Problem:
        problem, guess = Classification().problem(rows._replace(guess=None)), rows.guess
        low, high = problem.low, problem.high
        half = min(self.nu * rows.bounds.sum() / 2, high.sum(), -low.sum())
        below = with_total(None if guess is None else -guess, -low, half)
        start = with_total(guess, high, half) - below
        return replace(problem, linear=np.zeros(len(low)), start=start, fixed_mass=True)

    def solve(self, rows: Rows, context: Context) -> tuple[DualSolver, Solution]:
        aim = tol = context.settings.tol
        solver, solution = super().solve(rows, context)
        thinnest = _THINNEST_MARGIN * solver.largest_first_slope
        while solution.outcome is Outcome.CONVERGED and aim > -tol * solution.epsilon:
            if aim <= thinnest:
                solution.outcome = Outcome.STALLED
            else:
                aim = max(-_AIM * tol * solution.epsilon, aim * _DEEPEST_CUT)
                solution = solver.solve(aim)
        # A warm start has small slopes, so they alone do not show how large the rounding is.
        errors = context.operator.value_errors(rows.numbers)
        rounding = float(ErrorBound(errors, *ErrorBound.sums_of(solution.alpha)).likely().mean())
        if rounding > -solution.epsilon * max(tol, HARMLESS_ROUNDING):
            thinnest = max(thinnest, rounding)
            if solution.outcome is Outcome.CONVERGED:
                solution.outcome = Outcome.STALLED
        if solution.outcome is Outcome.STALLED:  # a finer gap is only rounding
            solution.gap = max(solution.gap, thinnest)
        margin = max(-solution.epsilon, solution.gap, thinnest, 0) or 1.0
        solution.rescale(1 / margin)
        is_known = margin == -solution.epsilon
        solution.gap = solution.gap / min(1, margin) if is_known else max(1, solution.gap)
        return solver, solution


@dataclass(frozen=True)
class Regression(Machine):
    """maximise  y.a - epsilon |a|_1 - a.K.a / 2   with  |a| <= bounds  and  sum(a) = 0"""

    epsilon: float

    def problem(self, rows: Rows) -> Problem:
        low, high = -rows.bounds, rows.bounds
        start = with_zero_sum(rows.guess, low, high)
        return Problem(rows.numbers, rows.targets, low, high, self.epsilon, start)


@dataclass(frozen=True)
class NuRegression(Machine):
    """maximise  y.a - a.K.a / 2   as in `Regression`, and with  |a|_1 <= nu sum(bounds)

    Either the limit is slack, which is regression with an epsilon of zero, or the mass equals it
    and its multiplier, the tube's width, is not negative.
    """

    nu: float
    starts_from_zero = suits_one_block = False

    def problem(self, rows: Rows) -> Problem:
        """With the mass at its limit. The start falls short of it if too few rows have room."""
        half, guess = self.nu * rows.bounds.sum() / 2, rows.guess
        above = with_total(guess, rows.bounds, half)
        below = with_total(None if guess is None else -guess, rows.bounds * (above == 0), half)
        problem = Regression(0.0).problem(rows._replace(guess=None))
        return replace(problem, start=above - below, fixed_mass=True)

    def solve(self, rows: Rows, context: Context) -> tuple[DualSolver, Solution]:
        tol, mass, problem = context.settings.tol, self.nu * rows.bounds.sum(), self.problem(rows)
        assert problem.start is not None
        has_room = self.nu < 1 and rows.bounds[problem.start <= 0].sum() >= mass / 2
        if has_room and not self._was_slack(rows.guess, mass):
            solver = self._solver(rows, context)
            solution = solver.solve(max(tol, _ROUGH * rows.targets.std()), certify=False)
            # The next solve would keep whatever mass a stalled one has left.
            is_short = np.abs(solution.alpha).sum() < mass * (1 - _SLACK)
            has_lost_mass = is_short and solution.outcome is Outcome.STALLED
            if solution.epsilon > -solution.gap and not has_lost_mass:
                solution = solver.solve(tol)
            if solution.epsilon >= 0 or solution.outcome in (Outcome.MAX_ITER, Outcome.MAX_TIME):
                return solver, solution
            rows = rows._replace(guess=solution.alpha)
        solver, solution = Regression(0.0).solve(rows, context)
        if np.abs(solution.alpha).sum() <= mass * (1 + _ROUNDING):
            return solver, solution
        solver = DualSolver(self._with_two_variables_a_row(rows, solution.alpha), context)
        solution = solver.solve(tol)
        return solver, replace(solution, alpha=solution.alpha.reshape(2, -1).sum(axis=0))

    def _was_slack(self, guess: Array | None, mass: float) -> bool:
        if guess is None:
            return False
        return bool(np.abs(guess).sum() < mass * (1 - _SLACK) and np.mean(guess != 0) > self.nu)

    def _with_two_variables_a_row(self, rows: Rows, guess: Array) -> Problem:
        """As in LIBSVM. It is slower, but no row's sign can trap it."""
        bounds, half = rows.bounds, self.nu * rows.bounds.sum() / 2
        return Problem(
            np.tile(rows.numbers, 2),
            np.tile(rows.targets, 2),
            low=np.r_[0 * bounds, -bounds],
            high=np.r_[bounds, 0 * bounds],
            start=np.r_[with_total(guess, bounds, half), -with_total(-guess, bounds, half)],
            fixed_mass=True,
        )


@dataclass(frozen=True)
class Novelty(Machine):
    """maximise  -a.K.a / 2   with  0 <= a <= bounds  and  sum(a) = nu sum(bounds)

    The intercept leaves only rows at their bound, a share nu at most, with a negative value
    (Schölkopf et al., 2001).
    """

    nu: float
    starts_from_zero = sums_to_zero = False

    def problem(self, rows: Rows) -> Problem:
        zeros, mass = np.zeros(len(rows.numbers)), self.nu * rows.bounds.sum()
        start = with_total(rows.guess, rows.bounds, mass)
        return Problem(rows.numbers, zeros, zeros, rows.bounds, start=start)

    def solve(self, rows: Rows, context: Context) -> tuple[DualSolver, Solution]:
        solver = self._solver(rows, context)
        solution = solver.solve(context.settings.tol * self._unit(rows))
        return solver, self._finished(solution, solver.highest_gains(), rows, context.operator)

    def solve_in_one_block(
        self, rows: Rows, operator: KernelOperator, tol: float, max_steps: int, pool: ThreadPool
    ) -> Solution:
        problem, aim = self.problem(rows), tol * self._unit(rows)
        solution, gains = solve_in_one_block(problem, operator, aim, max_steps, pool)
        return self._finished(solution, gains, rows, operator)

    def _unit(self, rows: Rows) -> float:
        """Of `tol`, since the values are proportional to the mass."""
        return min(1.0, self.nu * float(rows.bounds.sum()))

    def _finished(
        self, solution: Solution, gains: Array, rows: Rows, operator: KernelOperator
    ) -> Solution:
        """No variable gains more than the intercept, however a prediction for it is rounded."""
        mass, value_errors = solution.alpha.sum(), operator.value_errors(rows.numbers)
        rounding = ErrorBound(4 * value_errors, absolute_weights=mass).worst_case()
        intercept = max(solution.intercept, float((gains + rounding).max()))
        return replace(solution, intercept=intercept, gap=solution.gap / self._unit(rows))
