"""Pairs of classes with few rows, as exact linear SVMs on their Nyström features.

A Newton step costs a Hessian of all landmarks, however few the rows. `bench/fast_paths.py` shows
the gain. A pair that is not finished here is left to Newton's method.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from fastml._arrays import Array, all_finite, dot
from fastml._dual.machines import Classification
from fastml._dual.problem import Settings
from fastml._kernels.functions import LINEAR, Kernel, require_finite
from fastml._kernels.named import NamedOperator
from fastml._kernels.training_set import TrainingSet
from fastml._linear.examples import Part
from fastml._multiclass.calibration import FOLD_TOL, Calibration
from fastml._multiclass.exact import ExactProblem, Statement
from fastml._multiclass.pairs import ClassCosts, ClassPairs, solve_pairs
from fastml._nystrom.basis import Basis
from fastml._nystrom.solver import Expansion
from fastml._runtime.blas import one_blas_thread
from fastml._runtime.outcome import Outcome
from fastml._runtime.progress import Reporter
from fastml._runtime.threads import ThreadPool

_MOST_ROWS = 12_000  # of a pair; with more, Newton's method starts from a sample
_ROWS_PER_LANDMARK = 100  # with more, the Hessian is little of a Newton step
_FEWEST_STEPS, _STEPS_PER_CELL = 20_000, 0.25  # of SMO, which take about as long as Newton's method
_BYTES_PER_VALUE = 16  # of a pair's features, as they are and centred
_AIMS = 1, 1e-2, 1e-4  # the KKT gaps to try, as shares of the duality gap that is wanted
_LEAST_AIM = 1e-12


def has_small_pairs(rows: int, classes: int, settings: Settings) -> bool:
    """Of enough classes to share their features. `max_iter` would count Newton steps."""
    return classes > 2 and settings.max_iter < 0 and rows <= classes * _MOST_ROWS


class SmallPairs:
    """Half of the cache holds the features of classes, and half those of the pairs being solved."""

    def __init__(
        self, part: Part, classes: ClassCosts, pairs: ClassPairs, kernel: Kernel, basis: Basis,
        settings: Settings,
    ) -> None:  # fmt: skip
        self._part, self._pairs, self._basis, self._settings = part, pairs, basis, settings
        self._landmarks = NamedOperator.of(kernel, basis.points)
        self._costs = classes.costs[classes.costs > 0]
        places = np.where(classes.costs > 0, np.cumsum(classes.costs > 0) - 1, -1)
        by_row = ClassPairs(part.by_class(classes.names, places)[part.y], pairs.names)
        self._labels, self._members, self._lengths = by_row.labels, by_row.members(), by_row.lengths
        self._rows_of_room = settings.cache_bytes // (2 * _BYTES_PER_VALUE * basis.size)
        held = len(self._members) * 2 * self._rows_of_room // len(by_row.order)
        self._features_of = lru_cache(held)(self._class_features)

    def solve(
        self, tol: float, calibration: Calibration | None, pool: ThreadPool
    ) -> dict[int, Expansion]:
        """By pair: those that reach a duality gap of `tol`, or run out of time."""
        most = min(_MOST_ROWS, _ROWS_PER_LANDMARK * self._basis.size, self._rows_of_room)
        chosen, results = np.flatnonzero(self._lengths <= most), dict[int, Expansion]()

        def solve_pair(pair: int, share: ThreadPool) -> bool:
            reporter = Reporter(self._pairs.title(pair), self._settings.verbose)
            problem = self._problem(pair, share)
            results.pop(pair, None)
            if (result := problem.solve(tol)) is None:
                return False
            results[pair], outcome = result, result.outcome
            if calibration and outcome is Outcome.CONVERGED:
                calibration.add_by_refits(pair, problem.weights, problem.refitted_scores)
            reporter.show(f"{result.steps:,} pair updates, gap {result.gap:.2e}", outcome.value)
            return outcome is Outcome.MAX_TIME

        with one_blas_thread():
            longest = self._lengths[chosen].max(initial=1)
            solve_pairs(solve_pair, chosen, pool, int(self._rows_of_room // longest))
        return results

    def _class_features(self, own: int) -> Array:
        values = self._landmarks.block_for(self._part.X[self._members[own]])
        require_finite(all_finite(features := self._basis.features(values.T).T))
        return features

    def _problem(self, pair: int, pool: ThreadPool) -> "_PairProblem":
        classes = self._pairs.classes[pair]
        rows = np.union1d(*(self._members[own] for own in classes))
        sides, features = (
            1 * (self._labels[rows] == classes[1]),
            np.empty((len(rows), self._basis.size)),
        )
        for side, own in enumerate(classes.tolist()):
            features[sides == side] = self._features_of(own)
        steps = int(_FEWEST_STEPS + _STEPS_PER_CELL * self._basis.size**2)
        settings = replace(self._settings, max_iter=steps, verbose=False)
        costs, weights = self._costs[classes][sides], self._part.weights[rows]
        return _PairProblem(features, sides, costs, weights, settings, pool)


class _PairProblem:
    """Its rows are in their own order. Those whose `sides` are 0 get positive scores."""

    def __init__(
        self, features: Array, sides: Array, costs: Array, weights: Array, settings: Settings,
        pool: ThreadPool,
    ) -> None:  # fmt: skip
        self._features, self._costs, self.weights = features, costs, weights
        self._pair, self._settings, self._pool = ClassPairs(sides, np.arange(2)), settings, pool
        self._training = TrainingSet.of(LINEAR, features, np.arange(len(sides)), pool, centred=True)
        self._alpha: Array | None = None

    def solve(self, tol: float) -> Expansion | None:
        """None if it needs more steps or digits than there are."""
        steps = 0
        for aim in _AIMS:
            result, self._alpha = self._fitted(self.weights, max(aim * tol, _LEAST_AIM))
            result = result._replace(steps=(steps := steps + result.steps))
            if result.gap <= tol:
                return result._replace(outcome=Outcome.CONVERGED)
            if result.outcome is not Outcome.CONVERGED:
                break
        return result if result.outcome is Outcome.MAX_TIME else None

    def refitted_scores(self, weights: Array) -> Array:
        result, _ = self._fitted(weights, FOLD_TOL)
        return np.asarray(self._features @ result.weights + result.intercept)

    def _fitted(self, weights: Array, tol: float) -> tuple[Expansion, Array]:
        """With its relative duality gap, and its dual variables."""
        pair, features, bounds = self._pair, self._features, self._costs * weights
        statement = Statement(ExactProblem(Classification(), pair, np.ones(len(bounds))), bounds)
        fit = statement.fit(
            self._training, replace(self._settings, tol=tol), self._pool, self._alpha
        )
        assert fit.model.weights is not None
        w, b = pair.sign * fit.model.weights[0], pair.sign * float(fit.model.intercepts[0])
        alpha = np.zeros((1, len(bounds)))
        alpha[:, fit.support] = pair.sign * fit.model.coefficients
        margins = (1 - 2 * pair.labels) * (features @ w + b)
        primal = dot(w, w) / 2 + dot(bounds, np.maximum(1 - margins, 0))
        dual = np.abs(alpha).sum() - np.square(alpha @ features).sum() / 2
        (outcome,), gap = fit.outcomes, max(1 - float(dual / primal), 0.0)
        return Expansion(w, b, int(fit.iterations[0]), gap, outcome), alpha
