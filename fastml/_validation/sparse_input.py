"""Sparse input made safe for compiled code, ours and SciPy's, without touching the original."""

import sys

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from fastml._algebra._loops import csr
from fastml._algebra.linear_scores import sparse_rows
from fastml._arrays import Array, UserInput

_PLAIN_TYPES = [tuple(map(np.dtype, (np.float64, index, index))) for index in (np.int32, np.int64)]


def user_csr(*args: object, **options: object) -> sp.csr_array:
    """A CSR matrix or array, whichever scikit-learn is set to return."""
    # Importing it would take a second, and until it is imported nothing can have been set.
    get_config = getattr(sys.modules.get("sklearn"), "get_config", None)
    arrays = get_config and get_config().get("sparse_interface") == "sparray"
    return (sp.csr_array if arrays else sp.csr_matrix)(*args, **options)


def plain_csr(X: UserInput) -> sp.csr_array | None:
    """`checked_csr` in microseconds, if X has rows of finite float64 values and needs no change."""
    if type(X) not in (sp.csr_array, sp.csr_matrix) or len(shape := X.shape) != 2:
        return None
    for part in X.data, X.indices, X.indptr:
        if not (type(part) is np.ndarray and part.ndim == 1 and part.flags.carray):
            return None
    if not (
        (X.data.dtype, X.indices.dtype, X.indptr.dtype) in _PLAIN_TYPES
        and 0 < shape[0] == len(X.indptr) - 1
        and shape[1] > 0
        and csr.is_canonical(rows := sparse_rows(X), shape[1])
    ):
        return None
    view = object.__new__(sp.csr_array)  # the constructor would check it all again
    vars(view).update(vars(X))
    view.data, view.indices, view.indptr = rows
    view.has_canonical_format = True
    return view


def checked_csr(X: UserInput, keep_float32: bool = False) -> sp.csr_array:
    """A new CSR array with sorted, distinct indices in range. It shares memory with X if it can."""
    if X.ndim != 2:
        raise ValueError(f"Expected 2D input, got a sparse array of shape {X.shape}.")
    # Repeated entries are summed in this type. Complex data is left for its own error.
    dtype = (
        X.dtype if X.dtype.kind == "c" or (keep_float32 and X.dtype == np.float32) else np.float64
    )
    original = X
    if X.format in ("csr", "csc", "bsr"):
        X = _rebuilt_compressed(X, dtype)
    elif X.format == "coo":
        _check_indices(X.row, X.shape[0])
        _check_indices(X.col, X.shape[1])
        X = sp.coo_array((X.data.astype(dtype, copy=False), (X.row, X.col)), shape=X.shape)
    else:
        if X.format == "lil":
            lengths = list(map(len, X.rows))
            _require(
                len(lengths) == X.shape[0] and lengths == list(map(len, X.data)),
                "rows and data differ in length",
            )
        elif X.format == "dia":
            X = sp.dia_array((X.data, X.offsets), shape=X.shape)  # checks that they agree
        X = _rebuilt_compressed(X.tocsr(), dtype)
    X = X.tocsr()
    if not X.has_canonical_format:
        X = X.copy() if original.format == "csr" else X
        X.sum_duplicates()
    return X


def _rebuilt_compressed(X: UserInput, dtype: DTypeLike) -> sp.csr_array:
    lines, width = X.shape[::-1] if X.format == "csc" else X.shape
    _require(X.data.ndim == (3 if X.format == "bsr" else 1), "data has the wrong shape")
    if X.format == "bsr":
        _require(
            0 not in X.blocksize and not np.remainder(X.shape, X.blocksize).any(),
            "blocks do not tile it",
        )
        lines, width = lines // X.blocksize[0], width // X.blocksize[1]
    indptr = X.indptr
    _require(
        indptr.shape == (lines + 1,) and indptr.dtype.kind in "iu",
        "indptr has the wrong shape or type",
    )
    _require(indptr[0] == 0 and (indptr[1:] >= indptr[:-1]).all(), "indptr does not rise from zero")
    _require(
        indptr[-1] <= min(len(X.indices), len(X.data)), "indptr points past the stored entries"
    )
    indices = X.indices[: indptr[-1]]
    _check_indices(indices, width)
    parts = (
        np.require(X.data[: indptr[-1]], dtype, ["C", "A"]),
        np.require(indices, None, ["C", "A"]),
        np.require(indptr, None, ["C", "A"]),
    )
    return getattr(sp, f"{X.format}_array")(parts, shape=X.shape)


def _check_indices(indices: Array, width: int) -> None:
    _require(indices.ndim == 1 and indices.dtype.kind in "iu", "indices are not a list of integers")
    _require(
        not len(indices) or 0 <= indices.min() <= indices.max() < width, "an index is out of range"
    )


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(f"The sparse matrix is malformed: {fault}.")
