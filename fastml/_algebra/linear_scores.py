"""Prediction from weight vectors, for the linear models and the linear kernel."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from fastml._algebra._loops import csr
from fastml._algebra._loops.rows import Rows, SparseRows
from fastml._algebra.hashed_features import HASHED_FROM, without_unused_features
from fastml._arrays import Array, Matrix, read_only, row_blocks


def sparse_rows(X: sp.csr_array) -> SparseRows:
    if X.data.flags.writeable or X.indices.flags.writeable or X.indptr.flags.writeable:
        return SparseRows(read_only(X.data), read_only(X.indices), read_only(X.indptr))
    return SparseRows(X.data, X.indices, X.indptr)


class LinearScores:
    """X @ weights.T as a new float64 array. Each is dense or CSR. Callers check for overflow."""

    def __init__(self, weights: Matrix) -> None:
        self._weights = weights

    def __call__(self, X: Matrix) -> Array:
        if X.shape[1] != self._weights.shape[1]:  # compiled code must never see this
            raise ValueError(f"Expected {self._weights.shape[1]} features, got {X.shape[1]}.")
        # A product copies all of X if it is float32, or if it is dense and the weights are not.
        copies = X.dtype != np.float64 or (
            isinstance(X, np.ndarray) and not isinstance(self._weights, np.ndarray)
        )
        if not copies:
            return self._product(X)
        scores = np.empty((X.shape[0], self._weights.shape[0]))
        for rows in row_blocks(len(scores), X.size / max(1, len(scores))):
            scores[rows] = self._product(X[rows].astype(np.float64, copy=False))
        return scores

    def _product(self, X: Matrix) -> Array:
        weights = self._weights
        table: Rows | None = None
        if isinstance(X, np.ndarray):
            with np.errstate(over="ignore", invalid="ignore"):
                return np.asarray(X @ weights.T)
        if isinstance(weights, np.ndarray) and len(X.data) < X.shape[1]:
            table = read_only(weights.T)  # too few entries to repay a copy
        elif not isinstance(weights, np.ndarray) and X.shape[1] > HASHED_FROM:
            X, weights = without_unused_features(X, weights)
            table = LinearScores(weights)._by_feature
        scores = np.zeros((X.shape[0], weights.shape[0]))
        csr.add_product(sparse_rows(X), self._by_feature if table is None else table, scores)
        return scores

    @cached_property
    def _by_feature(self) -> Rows:
        table = self._weights.T
        if isinstance(table, np.ndarray):
            return read_only(np.ascontiguousarray(table))
        return sparse_rows(table.tocsr())
