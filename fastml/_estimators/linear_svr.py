"""The linear support vector regressor."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from fastml._arrays import Array, dot
from fastml._estimators import parameters as rules
from fastml._estimators.linear_svm import LinearMachine
from fastml._estimators.validation import as_numbers, weighted_bounds
from fastml._linear.design import Design, require_squarable
from fastml._linear.losses import Loss, MarginLoss
from fastml._linear.machines import Result


class LinearSVR(RegressorMixin, LinearMachine):
    """Linear support vector regression, a stand-in for `sklearn.svm.LinearSVR`.

    Parameters
    ----------
    epsilon : float, default=0.0
        Errors up to this size, in the target's units, cost nothing.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
    tol, C, fit_intercept, intercept_scaling, dual, verbose, random_state, max_iter, max_time,
    penalize_intercept, warm_start, n_jobs
        As for `fastml.LinearSVC`.

    Attributes
    ----------
    coef_, intercept_, n_iter_, n_features_in_, feature_names_in_
        With scikit-learn's shapes.
    converged_, gap_
        As for `fastml.LinearSVC`.
    """

    __module__ = "fastml"
    _rules: ClassVar[dict[str, rules.Rule]] = {
        **LinearMachine._rules,
        "epsilon": rules.NON_NEGATIVE,
        "loss": rules.one_of("epsilon_insensitive").otherwise(
            rules.one_of("squared_epsilon_insensitive")
        ),
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: bool | int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        penalize_intercept: bool = True,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.tol = tol
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.dual = dual
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.max_time = max_time
        self.penalize_intercept = penalize_intercept
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def predict(self, X: Any) -> Array:
        """X @ coef_ + intercept_"""
        return self._scores(X).ravel()

    def _fit(self, design: Design, y: Array, weights: Array) -> Sequence[Result]:
        y, costs = as_numbers(self, y), weighted_bounds(float(self.C), weights)
        shares, epsilon = weights / weights.sum(), float(self.epsilon)
        require_squarable(dot(shares * y, y))
        first = float(y[weights.argmax()])  # so that a constant target's mean is exact
        squared, mean = self.loss == "squared_epsilon_insensitive", first + dot(shares, y - first)
        # Only a free intercept would see an offset, and without it the targets keep their digits.
        offset = mean if self.fit_intercept and not self.penalize_intercept else 0.0

        def loss(design: Design, rows: slice, factor: float) -> Loss:
            return MarginLoss(
                design,
                y[rows] - offset,
                factor * costs[rows],
                one_sided=False,
                squared=squared,
                epsilon=epsilon,
            )

        featureless = dot(costs, np.maximum(np.abs(y - mean) - epsilon, 0) ** (1 + squared))
        task = self._task(
            "regression", loss, featureless, (mean, math.sqrt(dot(shares, np.square(y - mean))))
        )
        if (start := self._last_planes(1)) is not None:
            start[:, -1] -= offset
        planes, results = self._solve(design, [task], start)
        self.coef_ = planes[0, :-1].copy()
        self.intercept_ = planes[:, -1] + offset if self.fit_intercept else 0.0
        return results
