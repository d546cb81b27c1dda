"""Kernel ridge regression."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._arrays import Array, Matrix, MatrixLike, count_rows, frozen
from fastml._dual.problem import Settings, cache_bytes
from fastml._estimators import model_attributes
from fastml._estimators.kernel_machine import LANDMARK_RULES, KernelMachine
from fastml._estimators.kernel_predictor import KernelPredictor
from fastml._estimators.lazy import Regressor, by_partition
from fastml._kernels.functions import Kernel, has_gamma, is_named
from fastml._kernels.model import KernelModel
from fastml._kernels.training_set import TrainingSet
from fastml._linear.design import Design
from fastml._linear.examples import Part
from fastml._migrations import State
from fastml._nystrom.landmarks import draw_landmarks
from fastml._nystrom.ridge import Ridge, RidgeFit
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool
from fastml._validation import parameters as rules
from fastml._validation.arrays import (
    as_numbers,
    as_targets,
    as_weights,
    columns_of,
    estimator_table,
)
from fastml._validation.kernels import kernel_input
from fastml._validation.sparse_input import user_csr

_SHARED = "degree", "coef0", "tol", "cache_size", "verbose", "max_iter", "max_time", "n_jobs"
_CAUSES = "Unscaled data or a tiny alpha make a fit hard; try StandardScaler."


@dataclass(frozen=True)
class _RowByRow:
    """A kernel for two sets of rows, from scikit-learn's kind, which takes two single rows."""

    function: Callable[..., float]
    parameters: Mapping[str, object]

    def __call__(self, left: Matrix, right: Matrix) -> Array:
        others = [right[row] for row in range(count_rows(right))]
        rows = (left[row] for row in range(count_rows(left)))
        return np.array([[self.function(x, y, **self.parameters) for y in others] for x in rows])


class KernelRidge(Regressor, KernelPredictor):
    """Least squares with a kernel, a stand-in for `sklearn.kernel_ridge.KernelRidge`.

    Beyond `cache_size`, memory grows only with the rows. As in scikit-learn, there is no intercept.

    Parameters
    ----------
    alpha : float or array of shape (targets,), default=1
        The penalty on the function's squared norm.
    kernel : str or callable, default="linear"
        As for `fastml.SVC`, and "polynomial" means "poly". A callable takes two single rows.
    gamma : float, default=None
        None means 1 / features.
    degree : int, default=3
        Of the polynomial kernel.
    coef0 : float, default=1
        The constant in the polynomial and sigmoid kernels.
    kernel_params : dict, default=None
        Further arguments for a callable kernel.
    tol : float, default=1e-8
        The residual of each target's linear system, as a share of its right side.
    max_iter : int, default=-1
        The most steps of conjugate gradients, each a pass over the kernel. -1 means 1,000.
    cache_size : float, default=200
        Megabytes for an exact fit's preconditioner, or for the kernel matrix where factoring that
        is quicker. Unless it is set, the matrix may take up to 2,048, or half the free memory.
    max_time, verbose, n_jobs, n_landmarks, random_state
        As for `fastml.SVC`.

    Attributes
    ----------
    X_fit_ : ndarray or sparse matrix
        The training rows, or the landmarks.
    dual_coef_ : ndarray of shape (rows,) or (rows, targets)
        Their coefficients.
    converged_, gap_, gamma_, n_iter_, n_features_in_, feature_names_in_
        As for `fastml.SVC`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml import KernelRidge
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> model = KernelRidge(alpha=0.01, kernel="rbf").fit(X, np.hstack([np.sin(X), np.cos(X)]))
    >>> model.predict([[1.0]]).round(2)
    array([[0.84, 0.54]])
    """

    __module__ = "fastml"
    _rules: ClassVar[dict[str, rules.Rule]] = {
        **{name: KernelMachine._rules[name] for name in _SHARED},
        **LANDMARK_RULES,
        "alpha": rules.NON_NEGATIVE.otherwise(rules.list_of(rules.NON_NEGATIVE)),
        "kernel": rules.one_of("polynomial").otherwise(KernelMachine._rules["kernel"]),
        "gamma": rules.NON_NEGATIVE.otherwise(rules.NONE),
        "kernel_params": rules.DICT.otherwise(rules.NONE),
    }

    def __init__(
        self,
        alpha: ArrayLike = 1,
        *,
        kernel: str | Callable[..., float] = "linear",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: Mapping[str, object] | None = None,
        tol: float = 1e-8,
        max_iter: int = -1,
        cache_size: float = rules.DEFAULT_CACHE_SIZE,
        max_time: float | None = None,
        verbose: bool | int = False,
        n_jobs: int | None = None,
        n_landmarks: int | None = None,
        random_state: rules.RandomState = None,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.tol = tol
        self.max_iter = max_iter
        self.cache_size = cache_size
        self.max_time = max_time
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model to one target, or to each column of `y`."""
        with self._fitting(), ThreadPool(self.n_jobs, self.max_time) as pool:
            if self.n_landmarks and not is_named(self._kind):
                raise ValueError("n_landmarks needs a named kernel.")
            X = self._read(X, fitting=True)
            is_table = y is not None and np.ndim(y if hasattr(y, "shape") else np.asarray(y)) == 2
            columns = columns_of(y) if is_table else [y]
            targets = np.column_stack(
                [as_numbers(self, as_targets(self, c, X.shape[0])) for c in columns]
            )
            kernel = self._kernel(X.shape[1])
            points, fit = self._solve(kernel, X, self._problem(targets, sample_weight, pool))
            self.X_fit_ = points
            self.dual_coef_ = fit.coefficients if is_table else fit.coefficients[:, 0]
            self._build_model(kernel)
            self.n_iter_, self.gap_ = fit.steps, fit.gap
            self.converged_ = fit.outcome is Outcome.CONVERGED
        self._warn_of([fit.outcome], _CAUSES)
        return self

    @by_partition
    def predict(self, X: MatrixLike) -> Array:
        """The fitted function's value at each row; with a table of targets, a column for each."""
        model = self._current_model()
        with ThreadPool(self.n_jobs) as pool:
            values = model.decisions(self._read(X, fitting=False), pool)
        return values.ravel() if self.dual_coef_.ndim == 1 else values

    @property
    def _kind(self) -> str | _RowByRow:
        if callable(self.kernel):
            return _RowByRow(self.kernel, self.kernel_params or {})
        return "poly" if self.kernel == "polynomial" else self.kernel

    def _read(self, X: MatrixLike, *, fitting: bool) -> Matrix:
        if fitting and self.n_landmarks:
            return estimator_table(self, X, fitting=True, keep_float32=True)
        kind = self._kind if fitting else self._model.kernel.kind
        return kernel_input(self, "linear" if callable(kind) else kind, X, fitting=fitting)

    def _kernel(self, features: int) -> Kernel:
        gamma = 1 / features if self.gamma is None else float(self.gamma)
        return Kernel(
            self._kind, gamma * has_gamma(self._kind), int(self.degree), float(self.coef0)
        )

    def _problem(self, targets: Array, sample_weight: ArrayLike | None, pool: ThreadPool) -> Ridge:
        (rows, outputs), alphas = targets.shape, np.atleast_1d(np.asarray(self.alpha, np.float64))
        if len(alphas) not in (1, outputs):
            raise ValueError(f"alpha has {len(alphas)} values, but y has {outputs} target(s).")
        cache, weights = cache_bytes(float(self.cache_size)), as_weights(sample_weight, rows)
        settings = Settings(float(self.tol), int(self.max_iter), False, cache, bool(self.verbose))
        return Ridge(targets, weights, np.broadcast_to(alphas, outputs), settings, pool)

    def _solve(self, kernel: Kernel, X: Matrix, ridge: Ridge) -> tuple[Matrix, RidgeFit]:
        """Also returns the rows that the coefficients belong to."""
        if self.n_landmarks:
            rows = Part(Design(X, ridge.pool), ridge.targets[:, 0], ridge.weights)
            landmarks = draw_landmarks(rows, int(self.n_landmarks), self._seed()).vectors
            return landmarks, ridge.solve_on_landmarks(kernel, X, landmarks)
        training = TrainingSet.of(kernel, X, np.arange(X.shape[0]), ridge.pool, centred=False)
        training.warn_if_asymmetric()
        kept = np.empty((0, 0)) if kernel.kind == "precomputed" else frozen(X.copy())
        is_unset = self.cache_size is rules.DEFAULT_CACHE_SIZE
        matrix_bytes = cache_bytes(None) if is_unset else ridge.settings.cache_bytes
        return kept, ridge.solve_exactly(training.operator, matrix_bytes)

    def _build_model(self, kernel: Kernel) -> None:
        """Prediction keeps packed copies of both attributes, so they are read-only."""
        points = model_attributes.own_copy(self.X_fit_)
        self.X_fit_ = frozen(user_csr(points) if sp.issparse(points) else points)
        self.dual_coef_ = frozen(np.array(self.dual_coef_, np.float64))
        coefficients = np.ascontiguousarray(np.atleast_2d(self.dual_coef_.T))
        (outputs, count), weights = coefficients.shape, None
        if kernel.kind == "linear":
            table = sp.csr_array(coefficients) @ points
            weights = table.sorted_indices() if sp.issparse(table) else table
        vectors = np.arange(count) if kernel.kind == "precomputed" else points
        self._model = KernelModel(
            kernel, vectors, coefficients, np.zeros(outputs), np.array([count]), weights=weights
        )
        self._attributes_set = self.X_fit_, self.dual_coef_

    def _current_model(self) -> KernelModel:
        check_is_fitted(self, "_model")
        points, coefficients = self._attributes_set
        if self.X_fit_ is not points or self.dual_coef_ is not coefficients:
            self._build_model(self._model.kernel)
        return self._model

    def __getstate__(self) -> State:
        if "_model" not in vars(self):
            return super().__getstate__()
        kernel, state = self._current_model().kernel, super().__getstate__()
        del state["_model"], state["_attributes_set"]
        stored: State = {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
        stored |= {"kernel": kernel.kind, "coefficients": self.dual_coef_.size}
        if isinstance(kernel.kind, _RowByRow):  # pickles name no private class
            stored |= {"kernel": kernel.kind.function, "parameters": kernel.kind.parameters}
        return state | {"_kernel_state": stored}

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if stored := self.__dict__.pop("_kernel_state", None):
            if np.size(self.dual_coef_) != stored["coefficients"]:
                raise ValueError("dual_coef_ is not of the size that was stored.")
            kind = stored["kernel"]
            kind = _RowByRow(kind, stored["parameters"]) if callable(kind) else kind
            self._build_model(Kernel(kind, stored["gamma"], stored["degree"], stored["coef0"]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
