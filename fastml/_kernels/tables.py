"""Whole-table facts about validated float64 data, dense or CSR."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from fastml._arrays import Array, Matrix, dot, row_blocks

_NARROW = 64  # features
_DENSE_FROM = 0.25  # share of stored entries, above which a narrow table is faster dense
_SPARSE_BELOW = 0.12  # share of nonzeros, below which a wide table is faster sparse
HASHED_FROM = 1 << 20  # features
_WORTH_CONVERTING = 1000  # rows
_WORTH_MERGING = 0.03  # share of repeated rows


def dense_if_narrow(X: Matrix) -> Matrix:
    if sp.issparse(X) and X.shape[1] <= _NARROW and X.nnz >= _DENSE_FROM * X.shape[0] * X.shape[1]:
        return X.toarray()
    return X


def fastest_form(X: Matrix) -> Matrix:
    """The same values, dense or sparse, whichever gives kernel values sooner."""
    if sp.issparse(X) or X.shape[1] <= _NARROW or len(X) < _WORTH_CONVERTING:
        return dense_if_narrow(X)
    sample = X[:: 1 + len(X) // 256]
    # A full column may carry an offset, which only dense distances cancel cheaply.
    if (
        np.count_nonzero(sample) > _SPARSE_BELOW * sample.size
        or (sample.min(axis=0) > sample.std(axis=0)).any()
    ):
        return X
    return sp.vstack([sp.csr_array(X[rows]) for rows in row_blocks(*X.shape)], format="csr")


def without_unused_features(*tables: Matrix) -> Sequence[Matrix]:
    """Renumber hashed features of CSR tables, so that a number per feature fits in memory."""
    entries = [X.nnz for X in tables]
    if tables[0].shape[1] <= min(max(HASHED_FROM, sum(entries)), np.iinfo(np.int32).max):
        return tables
    present, features = np.unique(np.concatenate([X.indices for X in tables]), return_inverse=True)
    return [
        sp.csr_array((X.data, indices, X.indptr), shape=(X.shape[0], len(present) + 1))
        for X, indices in zip(tables, np.split(features, np.cumsum(entries)), strict=False)
    ]


def combine_sparse_rows(coefficients: Matrix, X: Matrix) -> Matrix:
    """coefficients @ X for CSR matrices, without SciPy's scratch number per feature."""
    present, features = np.unique(X.indices, return_inverse=True)
    narrow = coefficients @ sp.csr_array(
        (X.data, features, X.indptr), shape=(X.shape[0], len(present) + 1)
    )
    narrow.sort_indices()
    return sp.csr_array(
        (narrow.data, present[narrow.indices], narrow.indptr), shape=(narrow.shape[0], X.shape[1])
    )


def entry_variance(X: Matrix, weights: Array) -> float:
    """The variance of all entries, each row counted `weights` times. NaN if float64 cannot tell."""
    shares = weights / weights.max()
    shares /= shares.sum() * X.shape[1]
    with np.errstate(all="ignore"):
        variance = _sparse_variance(X, shares) if sp.issparse(X) else _dense_variance(X, shares)
    if 1e-290 < variance < 1e290 and variance > 1e-26 * float(X[0, 0]) * float(X[0, 0]):
        return variance
    # Rare: tell constant data from rounding noise, overflow and underflow.
    return 0.0 if X.max() == X.min() else variance if 1e-290 < variance < 1e290 else np.nan


def _dense_variance(X: Array, shares: Array) -> float:
    mean, variance = dot(np.einsum("ij->i", X), shares), 0.0
    for rows in row_blocks(len(X), X.shape[1], 1 << 15):
        centred = X[rows] - mean
        variance += dot(np.einsum("ij,ij->i", centred, centred), shares[rows])
    return variance


def _sparse_variance(X: Matrix, shares: Array) -> float:
    lengths = np.diff(X.indptr)
    entry_shares = np.repeat(shares, lengths)
    mean = dot(X.data, entry_shares)
    zeros = dot(shares, float(X.shape[1]) - lengths)
    return dot(np.square(X.data - mean), entry_shares) + zeros * mean * mean


def first_equal_rows(X: Matrix, targets: Array, fingerprints: Array) -> Array | None:
    """For each row, the first with the same values and target. None if few rows repeat.

    Equal rows should share a fingerprint. Rows that do are compared in full.
    """
    ordered = np.sort(fingerprints)
    if np.count_nonzero(ordered[1:] == ordered[:-1]) < _WORTH_MERGING * len(ordered):
        return None
    order = np.argsort(fingerprints)
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    leaders = np.empty(len(order), np.int64)
    leaders[order] = np.repeat(
        np.minimum.reduceat(order, starts), np.diff(starts, append=len(order))
    )
    followers = np.flatnonzero(leaders != np.arange(len(order)))
    for part in row_blocks(len(followers), X.size / X.shape[0]):
        rows = followers[part]
        different = X[rows] != X[leaders[rows]]
        unequal = np.diff(different.indptr) > 0 if sp.issparse(X) else different.any(axis=1)
        unequal |= targets[rows] != targets[leaders[rows]]
        leaders[rows[unequal]] = rows[unequal]
    return leaders
