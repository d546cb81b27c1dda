"""What each kind of `kernel` argument means for input, training and prediction."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import validate_data

from fastml._arrays import Array, Matrix
from fastml._estimators.sparse_input import checked_csr
from fastml._estimators.validation import estimator_table
from fastml._kernels.expansions import Expansion, NamedExpansion, SuppliedExpansion
from fastml._kernels.formulas import named_formula
from fastml._kernels.matrix import KernelMatrix
from fastml._kernels.named import LinearKernel, NamedKernel
from fastml._kernels.points import as_points
from fastml._kernels.supplied import CallableKernel, PrecomputedKernel
from fastml._kernels.tables import dense_if_narrow, entry_variance, fastest_form

_ASYMMETRY = 1e-4  # of the largest value; float32 rounding stays below it


def count_rows(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Array | slice) -> Any:
    if isinstance(X, list) and not isinstance(rows, slice):
        return [X[row] for row in rows.tolist()]
    return getattr(X, "iloc", X)[rows]


class KernelChoice(ABC):
    """Made for one fit and kept by the model, which later parameter changes then cannot upset."""

    @abstractmethod
    def read(self, estimator: Any, X: Any, *, fitting: bool) -> Any:
        """The validated input."""

    @abstractmethod
    def training_matrix(self, X: Any, rows: Array, weights: Array) -> KernelMatrix:
        """The kernel among the listed rows, which have these sample weights."""

    @abstractmethod
    def expansion(self, X: Any, support: Array, *terms: Array) -> tuple[Matrix, Expansion]:
        """`support_vectors_` and the predictor, given the arguments of `KernelExpansion`."""


class NamedChoice(KernelChoice):
    def __init__(self, name: str, gamma: float | str, degree: int, coef0: float) -> None:
        self._name, self._gamma, self._degree, self._coef0 = name, gamma, degree, coef0

    def read(self, estimator: Any, X: Any, *, fitting: bool) -> Matrix:
        return estimator_table(estimator, X, fitting=fitting)

    def training_matrix(self, X: Matrix, rows: Array, weights: Array) -> KernelMatrix:
        X = X if len(rows) == X.shape[0] else X[rows]
        if self._name == "linear":
            return LinearKernel(named_formula("linear", 0, 0, 0), dense_if_narrow(X))
        gamma = self._resolve_gamma(X, weights)
        self._formula = named_formula(self._name, gamma, self._degree, self._coef0)
        X = fastest_form(X)
        return NamedKernel(as_points(self._formula, X)[0], X)

    def expansion(self, X: Matrix, support: Array, *terms: Array) -> tuple[Matrix, Expansion]:
        vectors = X[support]
        return vectors, NamedExpansion(self._formula, vectors, *terms)

    def _resolve_gamma(self, X: Matrix, weights: Array) -> float:
        if self._gamma != "scale":
            return 1 / X.shape[1] if self._gamma == "auto" else float(self._gamma)
        variance = entry_variance(X, weights)
        if np.isnan(variance):
            raise ValueError(
                'gamma="scale" needs the variance of X, but its values are too large or too small '
                "to square in float64. Scale the data."
            )
        return 1 / (X.shape[1] * variance) if variance else 1.0


class PrecomputedChoice(KernelChoice):
    def read(self, estimator: Any, X: Any, *, fitting: bool) -> Array:
        if sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported. Pass a dense array.")
        X = estimator_table(estimator, X, fitting=fitting, keep_float32=True)
        X = X.toarray() if sp.issparse(X) else X  # a DataFrame of sparse columns
        if fitting and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return X

    def training_matrix(self, X: Array, rows: Array, weights: Array) -> KernelMatrix:
        sample = rows[:: 1 + len(rows) // 256]
        _warn_if_asymmetric(X[np.ix_(sample, sample)])
        return PrecomputedKernel(X, rows)

    def expansion(self, X: Array, support: Array, *terms: Array) -> tuple[Matrix, Expansion]:
        self._support = support
        return np.empty((0, 0)), SuppliedExpansion(self.support_values, *terms)

    def support_values(self, X: Array, rows: slice) -> Array:
        return X[rows].take(self._support, axis=1)


class CallableChoice(KernelChoice):
    """The function gets rows in the form that the user gave: arrays, DataFrames or any objects."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self._function = function

    def read(self, estimator: Any, X: Any, *, fitting: bool) -> Any:
        if not hasattr(X, "shape"):
            X = np.asarray(X) if hasattr(X, "__array__") else list(X)
            X = np.asarray(X) if isinstance(X, list) and _is_numeric_table(X) else X
        if sp.issparse(X):
            table = estimator_table(estimator, X, fitting=fitting)
            return sp.csr_matrix(table) if sp.isspmatrix(X) else table  # `*` differs between them
        if len(getattr(X, "shape", ())) == 2:
            validate_data(estimator, X, reset=fitting, skip_check_array=True)
        if count_rows(X) == 0:
            raise ValueError("X is empty: found 0 samples, while a minimum of 1 is required.")
        return X

    def training_matrix(self, X: Any, rows: Array, weights: Array) -> KernelMatrix:
        def between_rows(left: Array, right: Array) -> Array:
            return self._call(take_rows(X, rows[left]), take_rows(X, rows[right]))

        sample = np.arange(0, len(rows), 1 + len(rows) // 64)
        _warn_if_asymmetric(between_rows(sample, sample))
        return CallableKernel(between_rows)

    def expansion(self, X: Any, support: Array, *terms: Array) -> tuple[Matrix, Expansion]:
        self._vectors = take_rows(X, support)
        return np.empty((0, 0)), SuppliedExpansion(self.support_values, *terms)

    def support_values(self, X: Any, rows: slice) -> Array:
        return self._call(take_rows(X, rows), self._vectors)

    def _call(self, left: Any, right: Any) -> Array:
        values = self._function(left, right)
        values = np.asarray(
            checked_csr(values).toarray() if sp.issparse(values) else values, np.float64
        )
        expected = count_rows(left), count_rows(right)
        if values.shape != expected:
            raise ValueError(
                f"The kernel function returned shape {values.shape} for inputs of {expected[0]} "
                f"and {expected[1]} rows; it must return shape {expected}."
            )
        if not np.isfinite(values).all():
            raise ValueError("The kernel function returned NaN or infinity. Check it, and X.")
        return values


def _is_numeric_table(rows: list[Any]) -> bool:
    try:
        table = np.asarray(rows)
    except ValueError:  # rows of different lengths
        return False
    return table.ndim == 2 and table.dtype.kind in "biuf"


def _warn_if_asymmetric(values: Array) -> None:
    if np.abs(values - values.T).max() > _ASYMMETRY * np.abs(values).max():
        warnings.warn(
            "The kernel matrix is not symmetric, so the fitted model is not a true SVM.",
            stacklevel=2,
        )


def choose_kernel(kernel: Any, gamma: float | str, degree: int, coef0: float) -> KernelChoice:
    if callable(kernel):
        return CallableChoice(kernel)
    return (
        PrecomputedChoice()
        if kernel == "precomputed"
        else NamedChoice(kernel, gamma, degree, coef0)
    )
