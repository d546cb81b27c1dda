"""X, y and the sample weights."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.validation import validate_data

from fastml._arrays import Array, Matrix, MatrixLike, UserInput, all_finite, computed, is_dask
from fastml._validation.bounds import SUMMABLE
from fastml._validation.sparse_input import checked_csr, plain_csr


def _refuse_hidden_gaps(values: UserInput, name: str) -> None:
    """Missing values that a conversion to float would turn into numbers."""
    types = (
        getattr(values, "dtypes", None)
        if hasattr(values, "columns")
        else [getattr(values, "dtype", None)]
    )
    has_times = any(
        getattr(dtype, "kind", "") in ("m", "M") for dtype in (types if types is not None else ())
    )
    masked = isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)
    if masked or (has_times and np.asarray(values != values).any()):
        raise ValueError(f"Input {name} has missing values: masked, NaT or NaN. Fill them first.")


def refuse_dask(X: MatrixLike, taker: BaseEstimator | str) -> None:
    if is_dask(X):
        raise ValueError(
            f"{_name(taker)} cannot work on Dask data; only SVC, SVR, LinearSVC, LinearSVR and "
            "GDRegressor train on it. If the data fits on one machine, pass X.compute() or "
            "drop --scheduler."
        )


def _as_table(X: MatrixLike, check: Callable[..., Matrix], keep_float32: bool) -> Matrix:
    _refuse_hidden_gaps(X, "X")
    was_sparse, dtype = sp.issparse(X), [np.float64, np.float32] if keep_float32 else np.float64
    X = check(
        checked_csr(X, keep_float32) if was_sparse else X,
        accept_sparse="csr",
        dtype=dtype,
        order="C",
    )
    if sp.issparse(X):
        return X if was_sparse else checked_csr(X, keep_float32)
    return np.require(X, None, ["C", "A"]).view(np.ndarray)


def as_table(X: MatrixLike, name: str, *, keep_float32: bool = False) -> Matrix:
    """A finite float64 table: C-ordered, or canonical CSR."""
    refuse_dask(X, "This function")
    return _as_table(X, partial(check_array, input_name=name), keep_float32)


def estimator_table(
    estimator: BaseEstimator,
    X: UserInput,
    *,
    fitting: bool,
    keep_float32: bool = False,
    check_finite: bool = True,
) -> Matrix:
    """`as_table`, which also records the features when fitting and compares them afterwards."""
    # scikit-learn's checks take longer than a small fit or prediction. They would pass this.
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float64 and X.size:
        is_plain = X.flags.c_contiguous and X.flags.aligned and (not check_finite or all_finite(X))
        plain = X if is_plain else None
    else:
        plain = plain_csr(X)
    if plain is not None and not hasattr(estimator, "feature_names_in_"):
        if fitting:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == getattr(estimator, "n_features_in_", None):
            return plain
    refuse_dask(X, estimator)
    check = partial(validate_data, estimator, reset=fitting, ensure_all_finite=check_finite)
    return _as_table(X, check, keep_float32)


def _name(estimator: BaseEstimator | str) -> str:
    return estimator if isinstance(estimator, str) else type(estimator).__name__


def _is_plain_float(y: Array) -> bool:
    return y.dtype == np.float64 and y.flags.carray and 0 < np.isfinite(y).sum() == len(y)


def as_targets(estimator: BaseEstimator | str, y: UserInput, rows: int) -> Array:
    if y is None:
        raise ValueError(f"{_name(estimator)} requires y to be passed, but the target y is None.")
    is_vector = type(y) is np.ndarray and y.ndim == 1
    if not is_vector or not (y.dtype.kind in "biu" or _is_plain_float(y)):
        _refuse_hidden_gaps(y := computed(y), "y")
        y = column_or_1d(y, warn=True)
        if y.dtype == object and import_module("pandas").isna(y).any():
            raise ValueError("Input y contains NaN, None or NA. Leave those rows out.")
        assert_all_finite(y, input_name="y")
    if len(y) != rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {rows} and {len(y)}.")
    return y


def has_several_columns(y: ArrayLike) -> bool:
    if not hasattr(y, "shape"):
        return isinstance(y, list | tuple) and len(y) > 0 and np.size(y[0]) > 1
    return len(y.shape) == 2 and y.shape[1] > 1


def columns_of(y: ArrayLike) -> list[UserInput]:
    """Of a table of targets, each as `as_targets` takes it."""
    y = y.toarray() if sp.issparse(y := computed(y)) else y
    if hasattr(y, "iloc"):
        return [column for _, column in y.items()]
    return list((y if isinstance(y, np.ma.MaskedArray) else np.asarray(y)).T)


def as_numbers(estimator: BaseEstimator | str, y: Array) -> Array:
    try:
        y = y.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{_name(estimator)} needs a numeric target y: {error}") from error
    if not np.isfinite(y).all():  # None and text such as "nan" get this far
        raise ValueError("Input y contains NaN or infinity.")
    return y


def as_weights(sample_weight: ArrayLike | None, rows: int, *, copy: bool = True) -> Array:
    if sample_weight is None:
        return np.ones(rows)
    _refuse_hidden_gaps(sample_weight := computed(sample_weight), "sample_weight")
    if np.isscalar(sample_weight):
        sample_weight = np.full(rows, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {rows} rows.")
    if weights.min() < 0:
        raise ValueError(
            f"sample_weight must not be negative, but row {weights.argmin()} has {weights.min()}."
        )
    if weights.max() == 0:
        raise ValueError("Every sample_weight is zero; at least one must be positive.")
    if weights.max() > SUMMABLE / rows:
        raise ValueError(f"sample_weight is too large to add up: it reaches {weights.max():g}.")
    return np.array(weights) if copy else weights  # compiled code gets one kind of array
