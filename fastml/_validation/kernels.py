"""What each kind of `kernel` argument means for the input, and the gamma that a fit uses."""

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from fastml._arrays import Array, Matrix, MatrixLike, UserInput, as_dense, count_rows
from fastml._kernels.training_set import require_room_for_exact_fit
from fastml._runtime.threads import ThreadPool
from fastml._validation.arrays import estimator_table, refuse_dask
from fastml._validation.scaling import ColumnScales


def kernel_input(
    estimator: BaseEstimator, kind: object, X: MatrixLike, *, fitting: bool
) -> UserInput:
    if callable(kind):
        return _for_callable(estimator, X, fitting)
    if kind == "precomputed":
        return _precomputed(estimator, X, fitting)
    # Prediction widens float32 a block at a time, and a fit once it knows that there is room.
    X = estimator_table(estimator, X, fitting=fitting, keep_float32=True)
    if fitting:
        way_out = (
            "Set" if hasattr(estimator, "n_landmarks") else "Use SVC, SVR or OneClassSVM, and set"
        )
        require_room_for_exact_fit(
            X, f"{way_out} n_landmarks (--n-landmarks) for an approximate fit that needs little."
        )
    return X.astype(np.float64, copy=False) if fitting else X


def resolve_gamma(
    gamma: float | str, X: Matrix, weights: Array, names: Array | None, pool: ThreadPool
) -> float:
    if gamma == "scale":
        return ColumnScales.of(X, weights, names, pool).gamma()
    return 1 / X.shape[1] if gamma == "auto" else float(gamma)


def _precomputed(estimator: BaseEstimator, X: MatrixLike, fitting: bool) -> Array:
    if sp.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported. Pass a dense array.")
    # A DataFrame of sparse columns gets this far.
    matrix = as_dense(estimator_table(estimator, X, fitting=fitting, keep_float32=True))
    rows, columns = matrix.shape
    if fitting and rows != columns:
        raise ValueError(f"Precomputed matrix must be a square matrix, not {rows}x{columns}.")
    return matrix


def _for_callable(estimator: BaseEstimator, X: UserInput, fitting: bool) -> UserInput:
    """The function gets rows in the form that the user gave: arrays, DataFrames or any objects."""
    refuse_dask(X, estimator)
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


def _is_numeric_table(rows: list[object]) -> bool:
    try:
        table = np.asarray(rows)
    except ValueError:  # rows of different lengths
        return False
    return table.ndim == 2 and table.dtype.kind in "biuf"
