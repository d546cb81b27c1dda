"""The support vector regressor."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from fastml._arrays import Array
from fastml._estimators import parameters as rules
from fastml._estimators.base import KernelMachine
from fastml._estimators.kernel_choice import count_rows
from fastml._estimators.validation import as_numbers, weighted_bounds
from fastml._solvers.machines import solve_regression
from fastml._solvers.problem import Settings, Solution
from fastml._threads import Team


class SVR(RegressorMixin, KernelMachine):
    """Epsilon-support vector regression, a stand-in for `sklearn.svm.SVR`.

    Parameters
    ----------
    C : float, default=1.0
        The cost of each unit of error beyond `epsilon`. It must be finite.
    epsilon : float, default=0.1
        Errors up to this size, in the target's units, cost nothing.
    kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter, n_jobs
        As for `fastml.SVC`.

    Attributes
    ----------
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_, n_iter_, fit_status_,
    shape_fit_, n_features_in_, feature_names_in_
        With scikit-learn's shapes and signs.
    """

    __module__ = "fastml"
    _rules: ClassVar[dict[str, rules.Rule]] = {
        **KernelMachine._rules,
        "C": rules.POSITIVE._replace(
            description="a finite number > 0 (regression has no hard margin)"
        ),
        "epsilon": rules.NON_NEGATIVE,
    }

    def __init__(
        self,
        *,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    def predict(self, X: Any) -> Array:
        """The fitted function's value at each row."""
        X = self._read_for_prediction(X)
        with Team(self.n_jobs) as team:
            return self._expansion.decisions(X, count_rows(X), team).ravel()

    def _fit(
        self, X: Any, rows: Array, y: Array, weights: Array, settings: Settings, team: Team
    ) -> Sequence[Solution]:
        y = as_numbers(self, y)[rows]
        bounds = weighted_bounds(float(self.C), weights)
        kernel = self._choice.training_matrix(X, rows, weights)
        solution = solve_regression(kernel, y, bounds, float(self.epsilon), settings, team)
        order = np.argsort(solution.rows)
        coefficients, sizes = solution.coefficients[None, order], np.array([len(order)])
        self._store(X, rows, kernel, [solution], solution.rows[order], coefficients, sizes)
        self.n_iter_ = solution.steps
        return [solution]
