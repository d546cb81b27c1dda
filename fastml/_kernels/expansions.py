"""Fitted models as functions from validated rows to decision values."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastml._arrays import Array, Matrix, read_only, row_blocks
from fastml._kernels.formulas import require_finite
from fastml._kernels.matrix import VALUES_AT_ONCE
from fastml._kernels.points import (
    Points,
    Sweep,
    add_weighted,
    as_points,
    packed,
    padded_weights,
    store_values,
)
from fastml._kernels.tables import HASHED_FROM, dense_if_narrow, without_unused_features
from fastml._native import one_vs_one
from fastml._native.tiles import Formula
from fastml._threads import Team

_FEWEST_ROWS = 24  # per block, to repay reading the support vectors


def _require_whole(consistent: object) -> None:
    if not consistent:
        raise ValueError("The model is damaged: its fitted attributes do not agree.")


class Expansion(ABC):
    """One output per intercept."""

    def __init__(self, intercepts: Array) -> None:
        self.intercepts = intercepts

    def decisions(self, X: Any, rows: int, team: Team) -> Array:
        out = np.zeros((rows, len(self.intercepts)))
        self._add_to(out, X, team)
        out += self.intercepts
        require_finite(np.isfinite(out).all())
        return out

    @abstractmethod
    def _add_to(self, out: Array, X: Any, team: Team) -> None: ...


class Planes(Expansion):
    """The linear kernel: one weight vector per output."""

    def __init__(self, planes: Matrix, intercepts: Array) -> None:
        super().__init__(intercepts)
        self.planes = planes

    def _add_to(self, out: Array, X: Matrix, team: Team) -> None:
        if sp.issparse(X) and sp.issparse(self.planes):
            X, planes = without_unused_features(X, self.planes)
            out += (X @ planes.T).toarray()
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                out += X @ self.planes.T


class Remembered(Expansion):
    """Another expansion, whose sums on the rows `X` are already known."""

    def __init__(self, expansion: Expansion, X: Any, sums: Array) -> None:
        super().__init__(expansion.intercepts)
        self._expansion, self._X, self._sums = expansion, X, sums

    def _add_to(self, out: Array, X: Any, team: Team) -> None:
        known = self._X
        if sp.issparse(X) and sp.issparse(known):
            same = X.shape == known.shape and not (known != X).nnz
        else:
            same = X is known or (isinstance(X, np.ndarray) and np.array_equal(X, known))
        if same:
            out += self._sums
        else:
            self._expansion._add_to(out, X, team)


class Terms:
    """Sums over support vectors, which are sorted by class; `coefficients` has LIBSVM's layout."""

    def __init__(self, coefficients: Array, class_sizes: Array) -> None:
        self._coefficients, self._class_sizes = coefficients, class_sizes
        lines = max(1, len(class_sizes) - 1)
        _require_whole(coefficients.shape == (lines, class_sizes.sum()) and class_sizes.min() >= 0)

    def combine(self, values: Array, out: Array) -> None:
        """Add the outputs for kernel values of shape (rows, support vectors)."""
        _require_whole(values.shape[1] == self._coefficients.shape[1])
        if len(self._coefficients) == 1:
            out[:, 0] += np.einsum("ij,j->i", values, self._coefficients[0])
        else:
            one_vs_one.add_decisions(values, *self._packed_coefficients, out)

    @cached_property
    def _packed_coefficients(self) -> tuple[Array, Array]:
        table = read_only(np.ascontiguousarray(self._coefficients))
        return packed(table, np.arange(len(table))), np.r_[
            0, np.cumsum(self._class_sizes, dtype=np.int64)
        ]


class KernelExpansion(Terms, Expansion):
    def __init__(self, coefficients: Array, class_sizes: Array, intercepts: Array) -> None:
        Terms.__init__(self, coefficients, class_sizes)
        Expansion.__init__(self, intercepts)
        _require_whole(len(intercepts) == len(coefficients) * (len(coefficients) + 1) // 2)


class SuppliedExpansion(KernelExpansion):
    """`values(X, rows)` gives the kernel between a slice of X and the support vectors."""

    def __init__(self, values: Callable[[Any, slice], Array], *terms: Array) -> None:
        super().__init__(*terms)
        self._values = values

    def _add_to(self, out: Array, X: Any, team: Team) -> None:
        if count := self._coefficients.shape[1]:
            for part in row_blocks(len(out), count, VALUES_AT_ONCE):
                self.combine(
                    np.require(self._values(X, part), np.float64, ["C", "A", "W"]), out[part]
                )


class NamedExpansion(KernelExpansion):
    def __init__(self, formula: Formula, vectors: Matrix, *terms: Array) -> None:
        super().__init__(*terms)
        self._formula, self._vectors = formula, vectors
        _require_whole(vectors.shape[0] == self._coefficients.shape[1] and formula.degree >= 0)

    def _add_to(self, out: Array, X: Matrix, team: Team) -> None:
        if not self._coefficients.shape[1]:
            return
        if X.shape[1] != self._vectors.shape[1]:  # compiled code must never see this
            raise ValueError(f"Expected {self._vectors.shape[1]} features, got {X.shape[1]}.")
        vectors = self._fastest_vectors
        if sp.issparse(X) != sp.issparse(vectors):
            for part in row_blocks(len(out), X.shape[1], VALUES_AT_ONCE):
                self._add_to(
                    out[part], X[part].toarray() if sp.issparse(X) else sp.csr_array(X[part]), team
                )
        elif sp.issparse(X) and X.shape[1] > HASHED_FROM:  # the two are renumbered together
            left, right = as_points(self._formula, X, vectors)
            self._add_swept(out, right.sweep_over(np.arange(right.shape[0])), left, team)
        else:
            self._add_swept(out, self._sweep, as_points(self._formula, X)[0], team)

    def _add_swept(self, out: Array, sweep: Sweep, left: Points, team: Team) -> None:
        rows, count = np.arange(len(out)), self._coefficients.shape[1]
        if len(self.intercepts) == 1:
            add_weighted(sweep, left, rows, self._padded_coefficients, out.reshape(-1), team)
            return

        block = max(_FEWEST_ROWS, VALUES_AT_ONCE // count)

        def work(share: slice) -> None:
            values = np.empty((min(block, share.stop - share.start), count))
            for top in range(share.start, share.stop, block):
                part = slice(top, min(top + block, share.stop))
                store_values(sweep, left, rows[part], values)
                self.combine(values[: part.stop - top], out[part])

        team.over_rows(work, len(rows), count * (left.cycles + len(self._coefficients) / 8))

    @cached_property
    def _padded_coefficients(self) -> Array:
        return padded_weights(self._coefficients[0], np.float64)

    @cached_property
    def _fastest_vectors(self) -> Matrix:
        return dense_if_narrow(self._vectors)

    @cached_property
    def _sweep(self) -> Sweep:
        points = as_points(self._formula, self._fastest_vectors)[0]
        return points.sweep_over(np.arange(points.shape[0]))
