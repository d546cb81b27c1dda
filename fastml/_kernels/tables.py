"""Choosing the form of validated float64 data, dense or CSR, and summing up its columns."""

import numpy as np
import scipy.sparse as sp

from fastml._algebra.equal_keys import first_equal, repeated_share
from fastml._algebra.hashed_features import HASHED_FROM
from fastml._arrays import Array, Matrix, UserInput, as_dense, row_blocks, take_rows, thinned
from fastml._kernels._loops.sparse import LARGEST_COUNT
from fastml._runtime.memory import affordable
from fastml._runtime.threads import ThreadPool

_NARROW = 64  # features
_DENSE_FROM = 0.25  # share of stored entries, above which a narrow table is faster dense
_WIDE_DENSE_FROM = 0.4  # the same for a wide one
_DENSE_BYTES = 16  # for a value, its float32 copy, and that copy in panels
_SPARSE_BELOW = 0.12  # share of nonzeros, below which a wide table is faster sparse
_WORTH_CONVERTING = 1000  # rows
# The same for zeros and ones, whose overlaps are counted. Narrower ones slow many classes down.
_BINARY_SPARSE_BELOW, _BINARY_ROWS, _BINARY_NARROW = 0.4, 5000, 80
_CYCLES_TO_COPY = 8  # a value, to fresh memory
_WORTH_MERGING = 0.03  # share of repeated rows


def dense_if_narrow(X: Matrix) -> Matrix:
    narrow = X.shape[1] <= _NARROW and X.size >= _DENSE_FROM * X.shape[0] * X.shape[1]
    return as_dense(X) if narrow else X


def is_faster_dense(X: sp.csr_array) -> bool:
    """Whether a table of any width has few zeros, as LIBSVM's files often do, and room for them."""
    cells = X.shape[0] * X.shape[1]
    if X.size <= _WIDE_DENSE_FROM * cells:
        return False
    is_counted = X.size <= LARGEST_COUNT * X.shape[0] and (thinned(X.data) == 1).all()
    return not is_counted and affordable(_DENSE_BYTES * cells) == _DENSE_BYTES * cells


def dense_if_full(X: Matrix) -> Matrix:
    return as_dense(X) if sp.issparse(X) and is_faster_dense(X) else dense_if_narrow(X)


def fastest_form(X: Matrix) -> Matrix:
    """The same values, dense or sparse, whichever gives kernel values sooner."""
    if sp.issparse(X) or X.shape[1] <= _NARROW or len(X) < _WORTH_CONVERTING:
        return dense_if_full(X)
    sample = thinned(X)
    is_large = len(X) >= _BINARY_ROWS and X.shape[1] > _BINARY_NARROW
    share = _BINARY_SPARSE_BELOW if is_large and _is_countable(sample) else _SPARSE_BELOW
    if np.count_nonzero(sample) > share * sample.size:
        return X
    # A full column may carry an offset, which only dense distances cancel cheaply.
    if (sample.min(axis=0) > sample.std(axis=0)).any():
        return X
    return sp.vstack([sp.csr_array(X[rows]) for rows in row_blocks(*X.shape)], format="csr")


def _is_countable(X: Array) -> bool:
    ones = np.count_nonzero(X == 1, axis=1)
    return bool(ones.sum() == np.count_nonzero(X) and ones.max() <= LARGEST_COUNT)


def used_columns(X: sp.csr_array) -> tuple[Array, sp.csr_array]:
    """The columns of a CSR table that have entries, at least one, and the table of those alone."""
    if X.shape[1] > max(HASHED_FROM, X.nnz):
        columns, indices = np.unique(X.indices, return_inverse=True)
    else:
        used = np.zeros(X.shape[1], bool)
        used[X.indices] = True
        columns = np.flatnonzero(used)
        indices = X.indices if used.all() else (used.cumsum(dtype=X.indices.dtype) - 1)[X.indices]
    columns = columns if len(columns) else np.zeros(1, np.intp)
    return columns, sp.csr_array((X.data, indices, X.indptr), shape=(X.shape[0], len(columns)))


def gathered_rows(X: UserInput, rows: Array, pool: ThreadPool) -> UserInput:
    """`take_rows` on all threads."""
    if not (type(X) is np.ndarray and X.ndim == 2 and X.flags.c_contiguous):
        return take_rows(X, rows)
    out = np.empty((len(rows), X.shape[1]), X.dtype)

    def work(part: slice) -> None:
        X.take(rows[part], 0, out[part], "clip")  # any other mode goes through a buffer

    pool.over_rows(work, len(rows), _CYCLES_TO_COPY * X.shape[1])
    return out


def centred_columns(X: Matrix, pool: ThreadPool) -> tuple[Matrix, Array]:
    """X less a typical row, and that row. Of a sparse table, only full columns move."""
    centre = thinned(X).mean(axis=0)
    if isinstance(X, np.ndarray):
        out = np.empty(X.shape)

        def work(part: slice) -> None:
            np.subtract(X[part], centre, out=out[part])

        pool.over_rows(work, len(X), _CYCLES_TO_COPY * X.shape[1])
        return out, centre
    centre *= np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    data = X.data - centre[X.indices] if centre.any() else X.data
    return sp.csr_array((data, X.indices, X.indptr), shape=X.shape), centre


def column_moments(X: Matrix, weights: Array, pool: ThreadPool) -> tuple[Array, Array, Array]:
    """The columns that have entries, their means and their variances, rows counted by weight."""
    shares = weights / weights.max()
    shares /= shares.sum()
    if isinstance(X, np.ndarray):
        return np.arange(X.shape[1]), *_dense_moments(X, shares, pool)
    columns, X = used_columns(X)

    def totals(values: Array, by_row: Array = shares) -> Array:
        return np.asarray(by_row @ sp.csr_array((values, X.indices, X.indptr), shape=X.shape))

    means, ones = totals(X.data), np.ones(X.nnz)
    zeros = (1 - totals(ones)) * (totals(ones, np.ones(len(shares))) < len(shares))
    centred = np.subtract(X.data, means.take(X.indices), out=ones)
    return columns, means, totals(np.square(centred, out=centred)) + zeros * means * means


def _dense_moments(X: Array, shares: Array, pool: ThreadPool) -> tuple[Array, Array]:
    def add_values(start: int, stop: int, sums: Array) -> None:
        sums += np.einsum("i,ij->j", shares[start:stop], X[start:stop])

    def add_squares(start: int, stop: int, sums: Array) -> None:
        for rows in row_blocks(stop - start, X.shape[1], 1 << 16):
            with np.errstate(over="ignore", invalid="ignore"):  # each thread has its own
                squares = X[start:stop][rows] - means
                squares *= squares
                sums += np.einsum("i,ij->j", shares[start:stop][rows], squares)

    means = pool.sum_over_rows(add_values, len(X), 10 + 2 * X.shape[1], X.shape[1:])
    return means, pool.sum_over_rows(add_squares, len(X), 30 + 6 * X.shape[1], X.shape[1:])


def first_equal_rows(X: Matrix, targets: Array, fingerprints: Array) -> Array | None:
    """For each row, the first with the same values and target. None if few rows repeat.

    Equal rows should share a fingerprint. Rows that do are compared in full.
    """
    if repeated_share(fingerprints) < _WORTH_MERGING:
        return None
    originals = first_equal(fingerprints)
    copies = np.flatnonzero(originals != np.arange(len(originals)))
    for part in row_blocks(len(copies), X.size / X.shape[0]):
        rows = copies[part]
        different = X[rows] != X[originals[rows]]
        unequal = np.diff(different.indptr) > 0 if sp.issparse(X) else different.any(axis=1)
        unequal |= targets[rows] != targets[originals[rows]]
        originals[rows[unequal]] = rows[unequal]
    return originals
