"""Reading X, y and the weights as `Examples`: where they lie, be that memory, a file or workers."""

from functools import partial

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import validate_data

from fastml._arrays import Matrix, MatrixLike, all_finite, is_dask, uniform
from fastml._linear.design import Design
from fastml._linear.examples import Examples, Part
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import ThreadPool
from fastml._validation.arrays import (
    as_numbers,
    as_table,
    as_targets,
    as_weights,
    estimator_table,
)
from fastml._validation.labels import encode_labels

_COEFS_HELD = 4  # by any solver, at the least


def read_design(
    estimator: BaseEstimator, X: MatrixLike, pool: ThreadPool, *, afresh: bool = True
) -> Design:
    is_sparse = sp.issparse(X)  # its values are then checked along with its indices
    X = estimator_table(estimator, X, fitting=afresh, keep_float32=True, check_finite=is_sparse)
    return _design(X, pool) if is_sparse else _finite_design(X, pool)


def read_examples(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    pool: ThreadPool,
    *,
    afresh: bool = True,
) -> tuple[Examples, int]:
    """Also returns the number of rows, since partitions without weight are left out."""
    role = type(estimator).__name__, is_classifier(estimator), is_regressor(estimator)
    if not is_dask(X):
        design = read_design(estimator, X, pool, afresh=afresh)
        return _part(*role, design, y, sample_weight), design.rows
    from fastml._distributed.collections import blank_row, partitions

    validate_data(estimator, blank_row(X), reset=afresh)
    return partitions(X, y, sample_weight, partial(_read_partition, role), pool)


def _design(X: Matrix, pool: ThreadPool) -> Design:
    require_memory(8 * _COEFS_HELD * X.shape[1], f"A model of {X.shape[1]:,} features")
    return Design(X, pool)


def _finite_design(X: Matrix, pool: ThreadPool) -> Design:
    design = _design(X, pool)
    values = X.reshape(-1) if isinstance(X, np.ndarray) else X.data
    are_finite: list[bool] = []
    pool.over_rows(lambda part: are_finite.append(all_finite(values[part, None])), len(values), 1)
    if not all(are_finite):
        assert_all_finite(X, input_name="X")
    return design


def _read_partition(
    role: tuple[str, bool, bool], X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None
) -> Part:
    return _part(
        *role, Design(as_table(X, "X", keep_float32=True), ThreadPool(1)), y, sample_weight
    )


def _part(
    owner: str,
    classifies: bool,
    regresses: bool,
    design: Design,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
) -> Part:
    """Memory per row counts here: absent weights take none, and labels as little as they can."""
    rows, classes = design.rows, None
    if classifies:
        classes, y = encode_labels(as_targets(owner, y, rows), compact=True)
    elif regresses:
        y = as_targets(owner, y, rows)
        y = y if y.dtype.kind in "biuf" and y.itemsize <= 8 else as_numbers(owner, y)
    else:
        y = uniform(0.0, rows)
    absent = sample_weight is None
    weights = uniform(1.0, rows) if absent else as_weights(sample_weight, rows, copy=False)
    return Part(design, y, weights, classes)
