"""The choice of method for one dual problem, from the fastest to the most robust.

They are decomposition in float32, decomposition in float64, and for a linear kernel the primal
problem's solvers and an interior-point method. Decomposition goes on from where another stopped.
"""

import math
from dataclasses import replace

import numpy as np

from fastml._arrays import Array, dot, thinned
from fastml._dual._loops import restart, selection
from fastml._dual._loops.variables import Variables
from fastml._dual.context import Context
from fastml._dual.decomposition import Decomposition
from fastml._dual.interior import InteriorPoint
from fastml._dual.primal import solve_primal, steps_before_primal
from fastml._dual.problem import ENOUGH_FOR_A_MEAN, Problem, Solution
from fastml._dual.working_set import LARGEST_SET, ONE_BLOCK, WorkingSetSolver
from fastml._kernels.error_bound import ErrorBound
from fastml._kernels.operator import KernelOperator
from fastml._runtime.outcome import Outcome

FLOAT32_AIM = 0.9  # of tol, which leaves room for rounding
_CACHED_AIM = 0.7  # cached rows make further steps cheaper than recomputing rows in float64
_FLOAT32_NOISE = 0.05  # of the targets' range; noisier gradients would mislead the solver
_FLOAT32_SPAN = 1e9  # of the targets; SMO squares their differences
_CHECKS_PER_PRECISION = 5  # failed ones; after that, rounding is what keeps the gap open
# A linear kernel goes to feature space when SMO stalls, and with few features once it is slow.
_MOST_FEATURES, _FEW_FEATURES = 1024, 256
_FAILURES, _ENDS = (Outcome.STALLED, Outcome.TOO_SLOW), (Outcome.CONVERGED, Outcome.MAX_TIME)
_WIDEST_BAND, _BAND_REDUCTION = 0.65, 0.003  # of the rows, and of the gap
_BAND_MISSED = 0.1  # of its gap; if so much is left outside a band, that was too narrow
_ROUGH_SOLVES = 3  # the slopes of a nu problem shrink along with its gap


def float32_operator(exact: KernelOperator, problem: Problem) -> KernelOperator | None:
    """The float32 copy, where it can do most of the work."""
    rough = exact.in_float32() if len(problem.rows) > ONE_BLOCK else None
    if rough is None:
        return None
    bound, span = problem.mean_bound, float(np.ptp(problem.linear))
    if span == 0 and problem.start is not None:  # without targets, the variables set the scale
        span = bound = min(bound, float(np.abs(problem.start).sum()))
    error = rough.value_errors(thinned(problem.rows, ENOUGH_FOR_A_MEAN)).mean()
    one_round = ErrorBound(error, LARGEST_SET * bound * bound)
    usable = 1 / _FLOAT32_SPAN < span < _FLOAT32_SPAN and one_round.likely() < _FLOAT32_NOISE * span
    return rough if usable else None


class DualSolver:
    """Keeps its variables, gradient and cache, so that a changed problem starts from them."""

    def __init__(self, problem: Problem, context: Context, band: Array | None = None) -> None:
        """The variables of the mask `band` are solved for roughly, as part of the start."""
        vectors = problem.low, problem.high, problem.linear
        low, high, gradient = (context.pool.elementwise(np.copy, own) for own in vectors)
        self.problem = problem = replace(problem, low=low, high=high)
        self._context, self._set_solver = context, WorkingSetSolver(context.budget)
        self._features = math.inf if problem.hard_margin else context.operator.features
        self._in_feature_space = False
        self._is_under_way = False  # whether the variables are this problem's work, not its start
        self._alpha = np.zeros(len(problem.rows))
        variables = Variables(self._alpha, gradient, low, high, problem.epsilon)
        self._use(float32_operator(context.operator, problem) or context.operator, variables)
        self._gap_in_band = 0.0  # before it was solved
        if problem.start is not None and band is not None and band.mean() < _WIDEST_BAND:
            self._start_with_band(problem.start, band)
        elif problem.start is not None:
            self._method.move_to(problem.start)
            # The proof of inseparability needs an objective that is never below zero.
            if problem.hard_margin and dot(self._alpha, problem.linear + gradient) < 0:
                self._alpha[:], gradient[:] = 0, problem.linear
                self._use(self._method.operator, variables)
        self.largest_first_slope = context.pool.largest_magnitude(gradient)

    def solve(self, tol: float, *, certify: bool = True) -> Solution:
        """With `certify`, the gap holds in float64 and not only as the solver has summed it."""
        if self._in_float32:
            # A start that is as good as float32 can tell would only be spoilt by it.
            is_close = tol < self._method.unshrunk.gap < self._method.kkt_check.noise()
            if self._is_under_way or not is_close:
                self._is_under_way |= self._method.unshrunk.gap > tol
                aim = (
                    _CACHED_AIM if certify and self._method.operator.worth_caching else FLOAT32_AIM
                )
                outcome = self._descend(aim * tol, tol, certify)
                if outcome not in _FAILURES:
                    return self._solution(outcome)
            self._leave_float32()
        if not self._in_feature_space:
            if solution := self._try_with_primal(tol, certify):
                return solution
            outcome = self._descend(tol, tol, certify)
            if outcome not in _FAILURES or self._features > _MOST_FEATURES:
                return self._solution(outcome)
        return self._solve_in_feature_space(tol)

    def solve_roughly(self, share: float) -> Solution:
        """Until the gap is this share of the slopes' deviation, which has no other unit."""
        solution = self._solution(Outcome.CONVERGED)
        for _ in range(_ROUGH_SOLVES):
            aim = max(share * self._slope_deviation, self._context.settings.tol)
            if solution.outcome is Outcome.CONVERGED and solution.gap > aim:
                solution = self.solve(aim, certify=False)
        return solution

    def descend_in_bands(self, distances: Array) -> None:
        """Solve ever wider bands of rows around the margin, until the violations are small.

        Shrinking cannot do that, because at such a start nearly every row is in a violating pair.
        """
        method, unshrunk, self._is_under_way = self._method, self._method.unshrunk, True
        tol, width = self._context.settings.tol, 2 if self._gap_in_band else 1
        enough = max(_BAND_MISSED * self._gap_in_band or self._slope_deviation, tol)
        while unshrunk.gap > enough and (band := distances <= width).mean() < _WIDEST_BAND:
            outcome, _ = method.descend_shrunk(unshrunk, band, _BAND_REDUCTION * unshrunk.gap)
            if outcome is not Outcome.CONVERGED:
                return
            width *= 2

    def rescale_bounds(self, ratio: float) -> None:
        """As a change of C does. Steps are counted afresh."""
        unshrunk = self._method.unshrunk
        self._method.kkt_check.rescale(
            restart.rescale(unshrunk.variables, self.problem.linear, ratio)
        )
        self._context.budget.steps, self._set_solver.time_lost = 0, 0.0
        self._is_under_way = False
        unshrunk.measure_violations()
        if self._in_float32 and not float32_operator(self._context.operator, self.problem):
            del unshrunk  # frees its cache
            self._leave_float32()

    def held_out_values(self, bounds: Array, tol: float) -> tuple[Array, list[Outcome]]:
        """Each row's value in the model without its fold, and how each fold's fit ended.

        `bounds` is folds x rows, and zero for held-out rows. A fixed mass is set free.
        """
        problem, variables = self.problem, self._method.unshrunk.variables
        problem.fixed_mass = self._method.unshrunk.fixed_mass = False
        solved = [array.copy() for array in variables[:4]]
        values, outcomes = problem.linear - variables.gradient + selection.intercept(variables), []
        for kept in bounds[~bounds.all(axis=1)]:
            for array, original in zip(variables[:4], solved, strict=True):
                array[:] = original
            held_out, start, self._context.budget.steps = kept == 0, self._alpha.copy(), 0
            problem.low[:], problem.high[:] = -kept * (problem.low < 0), kept * (problem.high > 0)
            restart.rebalance(start, problem.low, problem.high)
            self._method.move_to(start)
            self._is_under_way = False
            solution = self.solve(tol, certify=False)
            values[held_out] = (problem.linear - variables.gradient)[held_out] + solution.intercept
            outcomes.append(solution.outcome)
        return values, outcomes

    def close(self) -> None:
        """Leave the cache's memory to the next problem."""
        if len(space := self._method.cache_space):
            self._context.spare_caches.append(space)
        del self._method

    def highest_gains(self) -> Array:
        """The most that each variable could gain from rising."""
        return self._method.unshrunk.gains + self._method.kkt_check.error_bounds(self._alpha)

    @property
    def _in_float32(self) -> bool:
        return self._method.operator is not self._context.operator

    @property
    def _slope_deviation(self) -> float:
        return float(thinned(self._method.unshrunk.variables.gradient, ENOUGH_FOR_A_MEAN).std())

    def _use(self, operator: KernelOperator, variables: Variables) -> None:
        few_features = self._features <= _FEW_FEATURES and len(self._alpha) > ONE_BLOCK
        self._method = Decomposition(
            operator, self.problem, variables, self._context, self._set_solver,
            has_alternative=few_features or operator is not self._context.operator,
        )  # fmt: skip

    def _try_with_primal(self, tol: float, certify: bool) -> Solution | None:
        """Some steps of SMO, the primal problem, and more steps. None if SMO is to go on."""
        if (steps := steps_before_primal(self.problem, self._context)) is None:
            return None
        if (outcome := self._descend_within(steps, tol, certify)) in _ENDS:
            return self._solution(outcome)
        if (primal := solve_primal(self.problem, self._context)) is None:
            return None
        self._method.move_to(primal.alpha)
        self._set_solver.time_lost = 0.0
        self._context.budget.steps += primal.steps
        outcome = self._descend_within(steps + len(self._alpha), tol, certify)
        if outcome is Outcome.MAX_TIME:  # unfinished duals can make far worse weights
            solution = self._solution(outcome)
            return replace(solution, weights=primal.weights, intercept=primal.intercept)
        if outcome is Outcome.CONVERGED:
            return self._solution(outcome)
        return self._solve_in_feature_space(tol) if self._features <= _FEW_FEATURES else None

    def _descend_within(self, steps: int, tol: float, certify: bool) -> Outcome:
        """For a fit without `max_iter`."""
        budget = self._context.budget
        budget.max_iter = budget.steps + steps
        outcome, budget.max_iter = self._descend(tol, tol, certify), -1
        return outcome

    def _start_with_band(self, start: Array, band: Array) -> None:
        """Other rows get their gradient afterwards, but support vectors now: it is symmetric."""
        method, postponed = self._method, ~band & (start == 0)
        method.move_to(start, np.flatnonzero(~postponed))
        self._gap_in_band = float(np.ptp(method.unshrunk.variables.gradient[band]))
        target = max(_BAND_REDUCTION * self._gap_in_band, self._context.settings.tol)
        method.descend_shrunk(method.unshrunk, band, target, postponed)

    def _leave_float32(self) -> None:
        self._method.kkt_check.recompute(self._method.unshrunk, np.arange(len(self._alpha)))
        variables = self._method.unshrunk.variables
        del self._method  # frees its cache
        self._use(self._context.operator, variables)

    def _descend(self, target: float, tol: float, certify: bool) -> Outcome:
        method, unshrunk = self._method, self._method.unshrunk
        for _ in range(_CHECKS_PER_PRECISION):
            outcome = method.descend(target)
            if (
                outcome is not Outcome.CONVERGED
                or not certify
                or method.kkt_check.passes(unshrunk, tol)
            ):
                return outcome
        return Outcome.STALLED

    def _solution(self, outcome: Outcome) -> Solution:
        unshrunk, steps = self._method.unshrunk, self._context.budget.steps
        intercept, epsilon = selection.intercept(unshrunk.variables), unshrunk.variables.epsilon
        alpha = self._context.pool.elementwise(np.copy, self._alpha)
        return Solution(alpha, intercept, epsilon, steps, unshrunk.gap, outcome)

    def _solve_in_feature_space(self, tol: float) -> Solution:
        problem, budget, self._in_feature_space = self.problem, self._context.budget, True
        X = self._context.operator.feature_rows(problem.rows, budget.pool)
        unshrunk = self._method.unshrunk
        method = InteriorPoint(
            X, unshrunk.variables, problem.linear, problem.fixed_mass, budget.pool
        )
        with np.errstate(all="ignore"):  # it checks each step itself
            solution = method.solve(tol, budget.allowance())
        budget.steps = solution.steps = budget.steps + solution.steps
        unshrunk.measure_violations()
        return solution
