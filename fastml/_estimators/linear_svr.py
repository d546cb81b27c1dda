"""The linear support vector regressor."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fastml._arrays import Array, MatrixLike
from fastml._estimators.lazy import Regressor, by_partition
from fastml._estimators.linear_svm import LinearMachine
from fastml._linear.examples import Examples, weight_range
from fastml._linear.loss_specs import EpsilonInsensitive, constant_loss
from fastml._linear.machines import Baseline, Result
from fastml._linear.moments import TargetMoments, require_no_underflow
from fastml._validation import parameters as rules
from fastml._validation.bounds import weighted_bounds


class LinearSVR(Regressor, LinearMachine):
    """Linear support vector regression, a stand-in for `sklearn.svm.LinearSVR`.

    Parameters
    ----------
    epsilon : float, default=0.0
        Errors up to this size, in the target's units, cost nothing.
    tol : float, default=1e-4
        The largest relative error of the objective, by the duality gap.
    C : float, default=1.0
        The cost of the loss, beside the penalty.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        max(0, abs(error) - epsilon) for each row, squared or not.
    fit_intercept : bool, default=True
        Whether the model has a constant term.
    intercept_scaling : float, default=1.0
        The intercept is this times a weight, which is penalised like the others.
    dual : "auto" or bool, default="auto"
        Accepted and ignored: the data's shape chooses the algorithm.
    verbose : int, default=0
        Show progress.
    random_state : int, RandomState or None, default=None
        Orders the rows on wide data. None is a fixed seed.
    max_iter : int, default=1000
        The most Newton steps and coordinate epochs.
    max_time : float or None, default=None
        Seconds after which to return the best model so far, with a warning.
    penalize_intercept : bool, default=True
        False solves the textbook problem, with a free intercept.
    warm_start : bool, default=False
        Start from the last fit.
    n_jobs : int or None, default=None
        Threads; None means this process's share of the cores. The model does not depend on it.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights.
    intercept_ : ndarray of shape (1,)
        The constant term; 0.0 without `fit_intercept`.
    n_iter_ : int
        The iterations made.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.
    converged_ : bool
        Whether the fit met `tol`.
    gap_ : float
        The relative duality gap that is left, which `tol` bounds.

    Examples
    --------
    >>> from fastml import LinearSVR
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> model = LinearSVR(C=10, penalize_intercept=False).fit(X, y)
    >>> model.coef_.round(2).tolist(), model.intercept_.round(2).tolist()
    ([2.0], [1.0])
    >>> model.predict([[4]]).round(2).tolist()
    [9.0]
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

    @by_partition
    def predict(self, X: MatrixLike) -> Array:
        """X @ coef_ + intercept_"""
        return self._scores(X).ravel()

    def _fit(self, examples: Examples) -> Sequence[Result]:
        C, epsilon, squared = float(self.C), float(self.epsilon), self.loss.startswith("squared")
        weighted_bounds(C, weight_range(examples))
        target = TargetMoments.of(examples)
        require_no_underflow(examples, target, epsilon)
        # Only a free intercept would see an offset, and without it the targets keep their digits.
        offset = target.mean if self.fit_intercept and not self.penalize_intercept else 0.0
        loss_at_mean = C * examples.total(constant_loss, target.mean, epsilon, squared)
        loss = EpsilonInsensitive(C, offset, epsilon, squared)
        task = self._task("regression", loss, Baseline(loss_at_mean, target.mean, target.deviation))
        if (start := self._last_coefs(1)) is not None:
            start[:, -1] -= offset
        coefs, results = self._solve(examples, [task], start)
        self.coef_ = coefs[0, :-1].copy()
        self.intercept_ = coefs[:, -1] + offset if self.fit_intercept else 0.0
        return results
