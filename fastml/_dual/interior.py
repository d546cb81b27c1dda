"""An interior-point method in feature space, for linear kernels on which SMO is slow or stalls.

The kernel matrix squares the columns' scales, and the dual variables cancel each other when C is
large. Here the weights are variables of their own, so neither costs digits.

Each dual variable is split by sign into parts `sign x cap x share`, with the share in [0, 1]. With
v = (row, 1, sign) and theta = (weights, intercept, mass multiplier), the KKT conditions are

    sign (v.theta - p) + epsilon = lower - upper,   lower share = upper rest = 0
    weights = sum of part x row,   and the sum and mass of the start

where `rest` is 1 - share and `lower` and `upper` are the bounds' multipliers. Steps follow the
predictor-corrector method of Mehrotra (1992). As in Ferris and Munson (2002), each needs only a
features x features matrix.
"""

from dataclasses import dataclass

import numpy as np

from fastml._algebra.cholesky import Cholesky
from fastml._arrays import Array, Matrix, dot
from fastml._dual._loops import selection
from fastml._dual._loops.variables import Variables
from fastml._dual.crossover import RowSpace
from fastml._dual.problem import Solution
from fastml._linear.design import Design
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool

_MOST_STEPS, _PATIENCE = 200, 10  # a few dozen is usual; the second counts steps without progress
_HARD, _DIVISOR_STEP = 1e9, 1e3  # the first is C x rows x a typical column's size squared
_TO_BOUNDARY = 0.995  # of the way there, so that the point stays inside
_NEAR = 1e-2  # of tol: the mean complementarity at which the crossover is first tried
_HOPELESS = 1e-24  # of tol
_NOISE, _ROUNDING = 1e-15, 1e-13  # of the terms of a sum
_CORRECTIONS = 30  # each takes the residual most of the way to zero
_ZERO_SUM = 1e-10  # of the mass; a smaller sum is what rounding has left of zero
_MOST_DIVISORS = 100  # they span all of float64
_PROGRESS = 0.9  # of the least complementarity before
_LEAST_CENTRING = 1e-3  # steps that aim at zero complementarity get stuck on the bounds
_ACTIVE = 1e3  # times tol: a multiplier this large, for its part's room, means a bound


@dataclass
class _Point:
    theta: Array
    positives: Array  # share, rest, lower and upper, one above the other

    @property
    def complementarity(self) -> Array:
        return self.positives[:2] * self.positives[2:]


class InteriorPoint:
    """`solve` overwrites the variables and their gradient. X holds their rows."""

    def __init__(
        self, X: Matrix, variables: Variables, linear: Array, fixed_mass: bool, pool: ThreadPool
    ) -> None:
        alpha, _, low, high, epsilon = self._variables = variables
        self._all_rows, self._linear, self._fixed_mass = Design(X, pool), linear, fixed_mass
        positive, negative = np.flatnonzero(high > 0), np.flatnonzero(low < 0)
        self._rows = np.concatenate([positive, negative])
        self._design, self._features = Design(X[self._rows], pool), X.shape[1]
        self._signs = np.repeat([1.0, -1.0], [len(positive), len(negative)])
        self._own_caps = self._caps = np.concatenate([high[positive], -low[negative]])
        self._bias = (0.0 if fixed_mass else epsilon) - self._signs * linear[self._rows]
        mass, total = np.abs(alpha).sum(), alpha.sum()
        sums = [total if abs(total) > _ZERO_SUM * mass else 0.0, mass][: 1 + fixed_mass]
        self._own_sums = self._sums = np.append(np.zeros(self._features), sums)
        sizes = abs(X).max(axis=0)
        self._column_sizes = np.append(
            sizes if isinstance(X, np.ndarray) else sizes.toarray(), np.ones(len(sums))
        )
        self._column_sizes[self._column_sizes == 0] = 1
        self._ridge = np.append(np.ones(self._features), np.zeros(len(sums)))

    def solve(self, tol: float, max_steps: int) -> Solution:
        self._steps, self._max_steps, points = 0, max_steps, []
        for divisor in self._divisors():
            self._divide_C(divisor)
            point, outcome = self._follow_path(tol)
            points.append(point)
            self._divide_C(1.0)
            if outcome is Outcome.CONVERGED and divisor > 1 and not self._cross_over(point, tol):
                outcome = Outcome.STALLED
            if outcome is not Outcome.STALLED:
                break
        if outcome is Outcome.CONVERGED:
            (theta, gap), intercept = self._crossed_over, selection.intercept(self._variables)
        else:
            point = min(points, key=self._objective)
            theta, gap = point.theta, self._store(point.positives[0], point.theta)
            intercept = float(theta[self._features])
        alpha, epsilon = self._variables.alpha.copy(), self._variables.epsilon
        return Solution(
            alpha, intercept, epsilon, self._steps, gap, outcome, theta[: self._features]
        )

    def _divisors(self) -> list[float]:
        """Divisors of C to try. Past some C the weights stop changing, and only digits are lost."""
        size = self._own_caps.sum() * float(np.median(self._column_sizes[: self._features])) ** 2
        divisors = [1.0]
        while self._bias.any() and size / divisors[0] > _HARD and len(divisors) < _MOST_DIVISORS:
            divisors.insert(0, _DIVISOR_STEP * divisors[0])
        return divisors[:3] + divisors[3:][-1:]

    def _divide_C(self, divisor: float) -> None:
        self._caps, self._sums = self._own_caps / divisor, self._own_sums / divisor

    def _follow_path(self, tol: float) -> tuple[_Point, Outcome]:
        pool, caps = self._design.pool, self._caps
        scale = np.abs(self._bias).max() or np.abs(self._variables.gradient).max() or 1.0
        halves = np.full(len(caps), 0.5)
        lowers, uppers = scale + np.maximum(self._bias, 0), scale + np.maximum(-self._bias, 0)
        point = _Point(np.zeros(len(self._sums)), np.array([halves, halves, lowers, uppers]))
        mu_history: list[float] = []
        while True:
            pool.checkpoint()
            mu_history.append(
                dot(caps, point.complementarity.sum(axis=0)) / dot(caps, point.positives[0])
            )
            if mu_history[-1] <= _NEAR * tol and self._cross_over(point, tol):
                return point, Outcome.CONVERGED
            if self._steps == self._max_steps:
                return point, Outcome.MAX_ITER
            if self._steps and pool.out_of_time:
                return point, Outcome.MAX_TIME
            stuck = (
                len(mu_history) > _PATIENCE
                and mu_history[-1] > _PROGRESS * min(mu_history[:-_PATIENCE])
                and mu_history[-1] < tol
            )
            if (
                stuck
                or len(mu_history) > _MOST_STEPS
                or mu_history[-1] < _HOPELESS * tol
                or not self._step(point)
            ):
                return point, Outcome.STALLED
            self._steps += 1

    def _objective(self, point: _Point) -> float:
        """Of the primal problem."""
        losses = np.maximum(-self._signed_values(point.theta) - self._bias, 0)
        own = dot(point.theta, self._ridge * point.theta / 2 + self._sums)
        return own + dot(self._caps, losses)

    def _signed_values(self, theta: Array) -> Array:
        """sign x v.theta"""
        values = self._dots(self._design, theta[: self._features + 1])
        return self._signs * values + (theta[-1] if self._fixed_mass else 0.0)

    @staticmethod
    def _dots(design: Design, weights: Array) -> Array:
        coef = design.zero_coefs(1)[0]
        coef[: len(weights)] = weights
        return design.dots(coef, np.empty(design.rows))

    def _totals(self, parts: Array) -> Array:
        """The sum of part x sign x v"""
        totals = self._design.combine(self._signs * parts)[: len(self._sums)]
        if self._fixed_mass:
            totals[-1] = parts.sum()
        return totals

    def _primal_residual(self, parts: Array, theta: Array) -> Array:
        return self._totals(parts) - self._sums - self._ridge * theta

    def _products(self, weights: Array) -> Array:
        return self._design.products(weights, targets=self._signs if self._fixed_mass else None)

    def _step(self, point: _Point) -> bool:
        share, rest, lower, upper = point.positives
        scaling, products = 1 / (lower / share + upper / rest), point.complementarity
        if not np.isfinite(dot(self._caps, scaling) * 1e50):
            return False
        factor = Cholesky(
            self._products(self._caps * scaling) + np.diag(self._ridge), self._design.pool
        )
        dual_residual = lower - upper - self._signed_values(point.theta) - self._bias

        def direction(wanted: Array) -> tuple[_Point, float]:
            """The move that changes the products by `wanted`, and how far it stays inside."""
            shift = scaling * (dual_residual + wanted[0] / share - wanted[1] / rest)
            d_theta = factor.solve(self._primal_residual(self._caps * (share + shift), point.theta))
            d_share = shift - scaling * self._signed_values(d_theta)
            moves = np.array(
                [
                    d_share,
                    -d_share,
                    (wanted[0] - lower * d_share) / share,
                    (wanted[1] + upper * d_share) / rest,
                ]
            )
            return _Point(d_theta, moves), _TO_BOUNDARY / max(
                _TO_BOUNDARY, -(moves / point.positives).min()
            )

        predictor, length = direction(-products)
        if not (before := dot(self._caps, products.sum(axis=0))):  # it has underflowed
            return False
        ahead = _Point(predictor.theta, point.positives + length * predictor.positives)
        centring = (dot(self._caps, ahead.complementarity.sum(axis=0)) / before) ** 3
        target = max(centring, _LEAST_CENTRING) * before / (2 * self._caps.sum())
        move, length = direction(target - products - length * predictor.complementarity)
        if not np.isfinite(move.positives).all():
            return False
        point.theta = point.theta + length * move.theta
        point.positives += length * move.positives
        return True

    def _cross_over(self, point: _Point, tol: float) -> bool:
        """Put the parts that are near an active bound on it, and solve for the others.

        Returns whether that meets `tol`, with parts and weights that agree to rounding.
        """
        (share, rest, lower, upper), caps, theta = point.positives, self._caps, point.theta
        empty, full = (
            share < lower * share.max() / (_ACTIVE * tol),
            rest < upper / (_ACTIVE * tol),
        )
        share, free = np.where(empty, 0, np.where(full, 1, share)), 1.0 * ~(empty | full)
        space = RowSpace(self._products(free))
        for _ in range(2):
            theta = theta - space.solve(
                self._totals(free * (self._signed_values(theta) + self._bias))
            )
            residual = self._primal_residual(caps * share, theta)
            noise = _NOISE * dot(caps, share) * self._column_sizes
            theta = theta + space.solve_in_null_space(self._ridge, residual, noise)
        for _ in range(_CORRECTIONS):
            self._design.pool.checkpoint()
            if not (gap := self._store(share, theta)) <= tol:
                break
            residual = self._primal_residual(caps * share, theta)
            if (np.abs(residual) <= _ROUNDING * dot(caps, share) * self._column_sizes).all():
                self._crossed_over = theta, gap
                return True
            room = free * np.minimum(share, 1 - share)
            d_theta = RowSpace(self._products(caps * room)).solve(residual)
            move = -room * self._signed_values(d_theta)
            overshoot = np.abs(move[room > 0]) / np.where(move < 0, share, 1 - share)[room > 0]
            share = np.clip(share + move * min(1, _TO_BOUNDARY / overshoot.max(initial=1e-9)), 0, 1)
        return False

    def _store(self, shares: Array, theta: Array) -> float:
        """Write the variables. Returns their gap."""
        alpha, gradient = self._variables.alpha, self._variables.gradient
        alpha[:] = np.bincount(self._rows, self._signs * self._own_caps * shares, len(alpha))
        gradient[:] = self._linear - self._dots(self._all_rows, theta[: self._features])
        if self._fixed_mass:
            epsilon = selection.mass_multiplier(self._variables)
            self._variables = self._variables._replace(epsilon=epsilon)
        top, bottom, _, _ = selection.measure_violations(
            self._variables, *np.empty((2, len(alpha)))
        )
        return top - bottom
