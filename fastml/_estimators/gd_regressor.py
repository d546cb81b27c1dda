"""Linear regression by gradient descent."""

import copy
import math
import warnings
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastml._arrays import Array, MatrixLike
from fastml._estimators.fitting import seed_from
from fastml._estimators.lazy import Regressor, by_partition, refuse_on_dask
from fastml._estimators.linear_base import LinearModel, appended, stacked_coefs
from fastml._estimators.parts import read_examples
from fastml._linear._loops.descent import EXTERNAL, Optimiser
from fastml._linear.descent import (
    KINDS,
    Descent,
    ExternalOptimiser,
    Plan,
    Stream,
    is_far_from_minimum,
)
from fastml._linear.least_squares import LeastSquares, raw_coordinates
from fastml._linear.moments import ColumnMoments, squares_underflow
from fastml._migrations import State
from fastml._runtime.outcome import Outcome
from fastml._runtime.progress import Reporter
from fastml._runtime.threads import ThreadPool
from fastml._validation import parameters as rules


class GDRegressor(Regressor, LinearModel):
    """Linear regression by gradient descent from zero on J = mean(error²) / 2.

    Parameters
    ----------
    learning_rate : float or "auto", default="auto"
        A number is used exactly as given. "auto" takes a safe rate from the data's curvature.
    max_iter : int, default=10000
        The most epochs.
    tol : float or None, default=1e-9
        Stop when J changes by less in an epoch. None runs all of `max_iter`.
    optimizer : {"gd", "momentum", "adam"} or object, default="gd"
        An object needs `step(params, gradient, learning_rate)`, which returns the new parameters:
        the weights, then the intercept. Each fit uses a copy of it.
    batch_size : int or None, default=None
        Rows per step; None means all, and 1 gives stochastic descent.
    shuffle : bool, default=True
        Whether batches are drawn in a new order each epoch.
    standardize : bool, default=False
        Descend on standardised features. `coef_` is in the original units either way.
    fit_intercept : bool, default=True
        Whether the model has a constant term.
    random_state : int, RandomState or None, default=0
        Seeds the order of the batches' rows.
    verbose : bool, default=False
        Show progress.
    max_time : float or None, default=None
        Seconds after which to stop, with a warning. The epoch under way is finished.
    n_jobs : int or None, default=None
        Threads; None means this process's share of the cores.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights.
    intercept_ : float
        The constant term.
    cost_history_ : ndarray
        J at zero, and after each epoch.
    learning_rate_ : float
        The rate of the first epoch.
    converged_ : bool
        Whether it met `tol`, if there is one, near the least-squares answer.
    gap_ : float
        The last epoch's change in J, which `tol` bounds.
    n_iter_ : int
        The epochs of the last call.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    Examples
    --------
    >>> from fastml import GDRegressor
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> model = GDRegressor().fit(X, y)
    >>> model.coef_.round(2).tolist(), round(model.intercept_, 2)
    ([2.0], 1.0)
    >>> model.cost_history_[[0, -1]].round(2).tolist()
    [10.5, 0.0]
    """

    __module__ = "fastml"
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "learning_rate": rules.one_of("auto").otherwise(rules.POSITIVE),
        "max_iter": rules.integer_from(1),
        "tol": rules.NON_NEGATIVE.otherwise(rules.NONE),
        "optimizer": rules.one_of(*KINDS).otherwise(
            rules.Rule(
                "an object with a step method",
                lambda value: (
                    callable(getattr(value, "step", None)) and not isinstance(value, type)
                ),
            )
        ),
        "batch_size": rules.integer_from(1).otherwise(rules.NONE),
        "shuffle": rules.BOOLEAN,
        "standardize": rules.BOOLEAN,
        "fit_intercept": rules.BOOLEAN,
        "random_state": rules.RANDOM_STATE,
        "verbose": rules.VERBOSE,
        "max_time": rules.MAX_TIME,
        "n_jobs": rules.N_JOBS,
    }

    def __init__(
        self,
        *,
        learning_rate: float | str = "auto",
        max_iter: int = 10_000,
        tol: float | None = 1e-9,
        optimizer: str | ExternalOptimiser = "gd",
        batch_size: int | None = None,
        shuffle: bool = True,
        standardize: bool = False,
        fit_intercept: bool = True,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool | int = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.optimizer = optimizer
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.random_state = random_state
        self.verbose = verbose
        self.max_time = max_time
        self.n_jobs = n_jobs

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Descend from zero. Warns if it stops far from the least-squares answer."""
        with self._fitting(), ThreadPool(self.n_jobs, self.max_time) as pool:
            problem, theta, outcome = self._descend(X, y, sample_weight, pool, streaming=False)
            underflows = squares_underflow(problem.examples, math.sqrt(2 * problem.cost_at_zero))
            far = is_far_from_minimum(problem, theta, float(self.cost_history_[-1]))
            ran_its_course = self.tol is None and outcome is Outcome.MAX_ITER
            self.converged_ = (self.converged_ or ran_its_course) and not (far or underflows)
        if outcome is Outcome.MAX_TIME:
            self._warn_of([outcome], "")
        elif underflows:
            warnings.warn(
                "y has values too small to square in float64, so gradient descent cannot tell how "
                "near it came to the least-squares answer. Scale the data.",
                ConvergenceWarning,
                stacklevel=2,
            )
        elif far:
            first = "another learning_rate" if self.standardize else "standardize=True"
            remedy = "raise max_iter" if outcome is Outcome.MAX_ITER else "lower tol"
            warnings.warn(
                f"Gradient descent stopped after {self.n_iter_:,} epochs at a cost of "
                f"{self.cost_history_[-1]:.6g}, far from the least-squares answer. "
                f"Try {first}, or {remedy}.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """One epoch on these rows, going on from the weights and optimizer as they are."""
        first = not hasattr(self, "cost_history_")
        with self._fitting(afresh=first), ThreadPool(self.n_jobs) as pool:
            self._descend(X, y, sample_weight, pool, streaming=True)
        return self

    @by_partition
    def predict(self, X: MatrixLike) -> Array:
        """X @ coef_ + intercept_"""
        return self._scores(X).ravel()

    def _descend(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        pool: ThreadPool,
        *,
        streaming: bool,
    ) -> tuple[LeastSquares, Array, Outcome]:
        afresh = not (streaming and hasattr(self, "cost_history_"))
        refuse_on_dask(self, X, batch_size=self.batch_size is not None)
        examples = read_examples(self, X, y, sample_weight, pool, afresh=afresh)[0]
        design = examples.design
        # What the next partial_fit needs, as plain data. It is stored, so its keys are fixed.
        state: State = {"stream": {}} if afresh else copy.deepcopy(self._state)
        coordinates = raw_coordinates(design.features, self.fit_intercept)
        if self.standardize:
            moments = ColumnMoments.of(examples)
            if "spread" in state:
                moments = ColumnMoments(**state["spread"]).joined(moments)
            state["spread"] = vars(moments)
            coordinates = moments.coordinates(bool(self.fit_intercept))
        problem = LeastSquares(examples, coordinates)
        theta = np.zeros(design.features + 1)
        if streaming and hasattr(self, "coef_"):  # fitted or assigned
            theta = problem.theta(stacked_coefs(self.coef_, self.intercept_, 1, design.features)[0])

        stream = Stream(**state["stream"])
        plan = Plan(
            rate=None if isinstance(self.learning_rate, str) else float(self.learning_rate),
            max_iter=1 if streaming else int(self.max_iter),
            tol=None if self.tol is None else float(self.tol),
            batch=None if self.batch_size is None else int(self.batch_size),
            shuffle=bool(self.shuffle),
            seed=seed_from(self.random_state) + (stream.calls << 31),
            stream=stream if streaming else None,
        )
        descent = Descent(problem, plan, theta, *self._optimiser(state, len(theta)))
        self.learning_rate_ = descent.rate
        history, outcome = descent.run(Reporter("regression", bool(self.verbose)))

        coef, self.n_iter_ = problem.coef(theta), len(history) - 1
        self.coef_, self.intercept_ = coef[: design.features].copy(), float(coef[design.features])
        self.converged_, self.gap_ = outcome is Outcome.CONVERGED, descent.last_change
        self.cost_history_: Array = history if afresh else appended(self.cost_history_, history[1:])
        self._state: State = {
            **state,
            "stream": {**vars(stream), "calls": stream.calls + 1},
        }
        return problem, theta, outcome

    def _optimiser(self, state: State, size: int) -> tuple[Optimiser, ExternalOptimiser | None]:
        built_in = isinstance(self.optimizer, str)
        name = str(self.optimizer) if built_in else "external"
        if state.get("optimizer") != name:
            external = None if built_in else copy.deepcopy(self.optimizer)
            memory = np.zeros((2, size if name in ("momentum", "adam") else 0))
            state.update(optimizer=name, external=external, memory=memory, clock=np.zeros(1))
        optimiser = Optimiser(KINDS.get(name, EXTERNAL), state["memory"], state["clock"])
        return optimiser, state["external"]
