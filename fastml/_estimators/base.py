"""What the kernel machines share: the course of a fit, the fitted attributes and prediction."""

from abc import ABCMeta, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from fastml._arrays import Array, Matrix, read_only
from fastml._estimators import parameters as rules
from fastml._estimators.fitting import Estimator
from fastml._estimators.kernel_choice import choose_kernel, count_rows
from fastml._estimators.sparse_input import user_csr
from fastml._estimators.validation import as_targets, as_weights
from fastml._kernels.expansions import Planes
from fastml._kernels.formulas import NAMES, require_finite
from fastml._kernels.matrix import KernelMatrix
from fastml._kernels.named import LinearKernel
from fastml._outcome import Outcome
from fastml._solvers.problem import Settings, Solution
from fastml._threads import Team

_LARGEST_CACHE = 1 << 60  # bytes; a solver takes no more than it can use


class KernelMachine(Estimator, metaclass=ABCMeta):
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "kernel": rules.one_of(*NAMES, "precomputed").otherwise(rules.CALLABLE),
        "degree": rules.integer_from(0),
        "gamma": rules.one_of("scale", "auto").otherwise(rules.NON_NEGATIVE),
        "coef0": rules.FINITE,
        "tol": rules.POSITIVE,
        "shrinking": rules.BOOLEAN,
        "cache_size": rules.POSITIVE,
        "verbose": rules.VERBOSE,
        "max_iter": rules.integer_from(-1),
        "n_jobs": rules.N_JOBS,
    }
    kernel: Any
    degree: int
    gamma: float | str
    coef0: float
    tol: float
    shrinking: bool
    cache_size: float
    verbose: bool | int
    max_iter: int
    n_jobs: int | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If this fails or is interrupted, the estimator stays as it was.

        A row's `sample_weight` multiplies its `C`: 2 equals repeating the row, and 0 removing it.
        """
        with self._fitting():
            self._choice = choose_kernel(
                {name: getattr(self, name) for name in ("kernel", "gamma", "degree", "coef0")}
            )
            X = self._choice.read(self, X, fitting=True)
            y, weights = (
                as_targets(self, y, count_rows(X)),
                as_weights(sample_weight, count_rows(X)),
            )
            rows = np.flatnonzero(weights)
            cache_bytes = int(min(float(self.cache_size) * 2**20, _LARGEST_CACHE))
            settings = Settings(
                float(self.tol),
                int(self.max_iter),
                bool(self.shrinking),
                cache_bytes,
                bool(self.verbose),
            )
            with Team(self.n_jobs) as team:
                solutions = self._fit(X, rows, y, weights[rows], settings, team)
        self.shape_fit_ = getattr(X, "shape", (len(y),))
        self.fit_status_ = int(any(s.outcome is not Outcome.CONVERGED for s in solutions))
        self._warn_unless_converged(solutions, self.max_iter, self.tol)
        return self

    @abstractmethod
    def _fit(
        self, X: Any, rows: Array, y: Array, weights: Array, settings: Settings, team: Team
    ) -> Sequence[Solution]:
        """Solve and `_store`. `weights` belong to `rows`, those of X and y that have any."""

    def _store(
        self, X: Any, rows: Array, kernel: KernelMatrix, solutions: Sequence[Solution],
        support: Array, coefficients: Array, class_sizes: Array,
    ) -> None:  # fmt: skip
        intercepts = np.array([solution.intercept for solution in solutions])
        self.support_ = rows[support].astype(np.int32 if rows[-1] < 2**31 else np.int64)
        self.n_support_ = class_sizes.astype(np.int32)
        if isinstance(kernel, LinearKernel):
            self._choice.facts["planes"], intercepts = kernel.planes(
                _stacked(solutions, len(rows)), intercepts
            )
        require_finite(np.isfinite(intercepts).all())
        self.intercept_, self.dual_coef_ = intercepts, coefficients
        self.support_vectors_ = self._choice.support_vectors(X, self.support_)
        self._expansion = self._choice.expansion(self)
        if sp.issparse(self.support_vectors_):
            self.support_vectors_ = user_csr(self.support_vectors_)
            self.dual_coef_ = _every_entry_stored(coefficients)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if state.pop("_expansion", None):
            state["_kernel_facts"] = state.pop("_choice").facts
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if facts := self.__dict__.pop("_kernel_facts", None):
            self._choice = choose_kernel(facts)
            self._expansion = self._choice.expansion(self)

    def _read_for_prediction(self, X: Any) -> Any:
        if "_expansion" not in vars(self):
            check_is_fitted(self, "_expansion")
        return self._choice.read(self, X, fitting=False)

    @property
    def coef_(self) -> Matrix:
        """The features' weights, one row per binary problem. Only for `kernel="linear"`."""
        if self.kernel == "linear":
            check_is_fitted(self, "_expansion")
        if self.kernel != "linear" or not isinstance(self._expansion, Planes):
            raise AttributeError("coef_ is only available when using a linear kernel")
        if sp.issparse(self.support_vectors_):
            planes = user_csr(self._expansion.planes).copy()
            planes.data.flags.writeable = False
            return planes
        return read_only(self._expansion.planes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags


def _stacked(solutions: Sequence[Solution], rows: int) -> Matrix:
    starts = np.cumsum([0] + [len(solution.rows) for solution in solutions])
    entries = [
        np.concatenate([getattr(s, part) for s in solutions]) for part in ("coefficients", "rows")
    ]
    return sp.csr_array((*entries, starts), shape=(len(solutions), rows))


def _every_entry_stored(table: Array) -> Matrix:
    """As scikit-learn does, so that `.data` has one entry per support vector and row."""
    height, width = table.shape
    parts = table.ravel(), np.tile(np.arange(width), height), width * np.arange(height + 1)
    return user_csr(parts, shape=table.shape, copy=True)
