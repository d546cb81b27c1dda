"""The linear kernel's operator, whose product costs one pass over the rows."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastml._arrays import Array, Matrix, as_dense
from fastml._kernels._loops import linear
from fastml._kernels.functions import LINEAR
from fastml._kernels.named import NamedOperator
from fastml._kernels.operator import KernelOperator
from fastml._kernels.points import Points, as_points, padded
from fastml._kernels.tables import centred_columns, dense_if_full, gathered_rows, used_columns
from fastml._runtime.threads import ThreadPool


class Axes(NamedTuple):
    """How the operator's points come from the user's rows."""

    width: int
    used_features: Array | None  # of sparse rows
    centre: Array


class LinearOperator(NamedOperator):
    """Where the dual variables sum to zero, only the intercept notices if the rows are centred."""

    def __init__(self, rows: Points, columns: Points, axes: Axes) -> None:
        super().__init__(LINEAR, rows, columns)
        self.has_costly_values = self.worth_caching
        self._axes, self.worth_caching, self.features = axes, False, rows.shape[1]

    @classmethod
    def for_training(cls, X: Matrix, pool: ThreadPool, *, centred: bool) -> "LinearOperator":
        X, width, used = dense_if_full(X), X.shape[1], None
        if sp.issparse(X):
            used, X = used_columns(X)
        X, centre = centred_columns(X, pool) if centred else (X, np.zeros(X.shape[1]))
        (points,) = as_points(LINEAR.formula, X, pool=pool)
        return cls(points, points, Axes(width, used, centre))

    def add_product(
        self, rows: Array, columns: Array | None, weights: Array, sums: Array, pool: ThreadPool
    ) -> None:
        primal = padded(np.zeros(self._rows.shape[1]), np.float64)
        linear.add_rows(self._columns.compiled, self._listed(columns), weights, primal)
        self._rows.add_dots(rows, primal, sums, pool)

    add_long_product = KernelOperator.add_long_product  # which computes no kernel value

    def _between(self, X: Matrix) -> NamedOperator:
        assert self._axes.used_features is None
        (points,) = as_points(LINEAR.formula, X - self._axes.centre)
        return LinearOperator(points, self._columns, self._axes)

    @cached_property
    def mean_squared_length(self) -> float:
        return float(self._rows.norms.mean())

    def feature_rows(self, rows: Array, pool: ThreadPool) -> Matrix:
        X = self._rows.given
        is_all = len(rows) == X.shape[0] and (rows[:-1] < rows[1:]).all()
        return X if is_all else gathered_rows(X, rows, pool)

    def in_float32(self) -> None:
        return None

    def primal_weights(
        self, coefficients: sp.csr_array, rows: Array, known: dict[int, Array], intercepts: Array
    ) -> tuple[Matrix, Array]:
        """Weights and intercepts for the user's rows, from coefficients of models x `rows`.

        `known` holds the weights of the models that were solved in feature space.
        """
        X, parts = self._rows.given, (coefficients.data, rows[coefficients.indices])
        of_all_rows = sp.csr_array((*parts, coefficients.indptr), (len(intercepts), X.shape[0]))
        (width, used, centre), weights = self._axes, of_all_rows @ X
        if known:
            weights = as_dense(weights)
            weights[list(known)] = list(known.values())
        intercepts = intercepts - (weights * centre).sum(axis=1)
        if used is not None:
            narrow = sp.csr_array(weights).sorted_indices()
            entries = narrow.data, used[narrow.indices], narrow.indptr
            weights = sp.csr_array(entries, shape=(len(intercepts), width))
        return weights, intercepts
