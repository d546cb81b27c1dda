"""Pairs of classes with few rows, as exact linear SVMs on their Nyström features.

A Newton step costs a Hessian of all landmarks, however few the rows. `bench/fast_paths.py` shows
the gain. A pair that is not finished here goes on by Newton's method.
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
from fastml._runtime.threads import ThreadPool

_MOST_ROWS = 12_000  # of a pair; with more, Newton's method starts from a sample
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
        self._members, self._lengths = by_row.members(), by_row.lengths
        self._rows_of_room = settings.cache_bytes // (2 * _BYTES_PER_VALUE * basis.size)
        held = len(self._members) * 2 * self._rows_of_room // len(by_row.order)
        self._features_of = lru_cache(held)(self._class_features)

    def solve(
        self, tol: float, calibration: Calibration | None, pool: ThreadPool
    ) -> dict[int, Expansion]:
        """By pair. One that has converged, to a duality gap of `tol`, is also calibrated."""
        chosen = np.flatnonzero(self._lengths <= min(_MOST_ROWS, self._rows_of_room))
        results: dict[int, Expansion] = {}

        def solve_pair(pair: int, share: ThreadPool) -> bool:
            results[pair] = self._solve_pair(pair, tol, calibration, share)
            return results[pair].outcome is Outcome.MAX_TIME

        with one_blas_thread():
            longest = self._lengths[chosen].max(initial=1)
            solve_pairs(solve_pair, chosen, pool, int(self._rows_of_room // longest))
        return results

    def _class_features(self, own: int) -> Array:
        values = self._landmarks.block_for(self._part.X[self._members[own]])
        require_finite(all_finite(features := self._basis.features(values.T).T))
        return features

    def _solve_pair(
        self, pair: int, tol: float, calibration: Calibration | None, pool: ThreadPool
    ) -> Expansion:
        classes = self._pairs.classes[pair]
        sides = [self._members[own] for own in classes]
        rows, labels = np.concatenate(sides), np.repeat([0, 1], list(map(len, sides)))
        features = np.concatenate([self._features_of(own) for own in classes.tolist()])
        weights, costs, signs = (
            self._part.weights[rows],
            self._costs[classes][labels],
            1 - 2 * labels,
        )
        training = TrainingSet.of(LINEAR, features, np.arange(len(rows)), pool, centred=True)
        two = ClassPairs(labels, self._pairs.names[classes])
        problem = ExactProblem(Classification(), two, np.ones(len(rows)))

        def fitted(
            bounds: Array, settings: Settings, start: Array | None
        ) -> tuple[Expansion, Array]:
            fit = Statement(problem, bounds).fit(training, settings, pool, start)
            assert fit.model.weights is not None
            w, b = two.sign * fit.model.weights[0], two.sign * float(fit.model.intercepts[0])
            alpha = np.zeros((1, len(rows)))
            alpha[:, fit.support] = two.sign * fit.model.coefficients
            primal = dot(w, w) / 2 + dot(bounds, np.maximum(1 - signs * (features @ w + b), 0))
            dual = np.abs(alpha).sum() - np.square(alpha @ features).sum() / 2
            (outcome,), gap = fit.outcomes, max(1 - float(dual / primal), 0.0)
            return Expansion(w, b, int(fit.iterations[0]), gap, outcome), alpha

        steps, alpha = 0, None
        for aim in _AIMS:
            settings = replace(self._settings, tol=max(aim * tol, _LEAST_AIM))
            result, alpha = fitted(costs * weights, settings, alpha)
            steps += result.steps
            if result.gap <= tol or result.outcome is not Outcome.CONVERGED:
                break
        if not result.gap <= tol:
            is_late = result.outcome is Outcome.MAX_TIME
            return result._replace(
                steps=steps, outcome=result.outcome if is_late else Outcome.TOO_SLOW
            )
        if calibration:
            order, rough = np.argsort(rows), replace(self._settings, tol=FOLD_TOL, verbose=False)

            def refit(in_order: Array) -> Array:
                weights[order] = in_order
                w, b, *_ = fitted(costs * weights, rough, alpha)[0]
                return np.asarray(features @ w + b)[order]

            calibration.add_by_refits(pair, weights[order], refit)
        return result._replace(steps=steps, outcome=Outcome.CONVERGED)
