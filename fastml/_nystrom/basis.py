"""The Nyström features, which Newton's method never computes for any row.

With landmarks L and K(L, L) = F F', a row's features are F⁻¹ K(L, x). Weights w on them are the
kernel expansion with the coefficients F'⁻¹ w. F is a lower triangle, so the first features are
those that the first landmarks would give alone.
"""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.linalg import LinAlgError

from fastml._algebra.large_matrices import factor_in_place, solve_lower, solve_upper
from fastml._arrays import Array, Matrix, all_finite, row_blocks
from fastml._kernels.functions import Kernel, require_finite
from fastml._kernels.named import NamedOperator
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import ThreadPool

LEADING = 2048  # features, at most, whose Hessian is formed
_FAINTEST = 1e-12  # of the matrix's trace; a fainter direction would cost all digits
_FAINTEST_AXIS = 1e-15  # of the largest singular value; fainter ones are its rounding
_BELOW_PIVOTS = 0.01
_LEADING_MATRICES = 5  # held at once
_MOST_INDEFINITE = 8192  # landmarks; their eigenvectors take a minute, which nothing can interrupt
_FORBIDDING = 1e3  # times the largest eigenvalue, as the penalty on a direction of negative ones


class Basis:
    """`penalty` is the leading corner of F F', and `ridge` what that has beyond the kernel."""

    def __init__(self, points: Matrix, factor: Array, penalty: Array, ridge: float) -> None:
        self.points, self.size, self.penalty, self.ridge = points, len(factor), penalty, ridge
        self._factor = factor
        self.leading_factor = np.tril(factor[: len(penalty), : len(penalty)])

    @classmethod
    def of(cls, kernel: Kernel, points: Matrix, pool: ThreadPool) -> Self:
        count, leading = points.shape[0], min(points.shape[0], LEADING)
        require_memory(8 * (count**2 + _LEADING_MATRICES * leading**2), f"n_landmarks={count}")
        matrix = _lower_triangle(kernel, points, pool)
        ridge = _FAINTEST * float(np.abs(matrix.diagonal()).sum()) or 1.0
        try:
            return cls._factored(points, matrix, ridge, pool)
        except LinAlgError:
            del matrix
        return cls._factored(points, _definite(_lower_triangle(kernel, points, pool)), ridge, pool)

    @classmethod
    def _factored(cls, points: Matrix, matrix: Array, ridge: float, pool: ThreadPool) -> Self:
        matrix.flat[:: len(matrix) + 1] += ridge
        penalty = np.tril(matrix[:LEADING, :LEADING])
        factor_in_place(matrix, pool)
        return cls(points, matrix, penalty, ridge)

    def of_first(self, count: int) -> "Basis":
        """For `count` of the leading landmarks, or all of those."""
        count = min(count, len(self.penalty))
        factor = np.ascontiguousarray(self.leading_factor[:count, :count])
        return Basis(self.points[:count], factor, self.penalty[:count, :count], self.ridge)

    @property
    def largest_value(self) -> float:
        """Of the kernel between leading landmarks."""
        return float(self.penalty.diagonal().max())

    @property
    def least_penalty(self) -> float:
        """Roughly the least eigenvalue of `penalty`, which is below its factor's squared pivots."""
        return max(self.ridge, _BELOW_PIVOTS * float(self.leading_factor.diagonal().min()) ** 2)

    @cached_property
    def trailing_variances(self) -> Array:
        """Of the features after the leading ones, among the landmarks: F's rows are theirs."""
        leading, sums = len(self.penalty), np.zeros(self.size)
        for row in range(leading, self.size):
            sums[leading : row + 1] += self._factor[row, leading : row + 1] ** 2
        return sums[leading:] / self.size

    def coefficients(self, weights: Array) -> Array:
        return solve_upper(self._factor, weights[: self.size])

    def features(self, values: Array) -> Array:
        """Of a sum of rows of kernel values, or of each column of them."""
        return solve_lower(self._factor, values[: self.size])


def axes_of(landmarks: Array) -> tuple[Array, Array]:
    """Orthonormal axes of their span, and the map from those axes' coefficients to their own.

    A linear kernel's matrix would square the ratio of the columns' sizes, and lose the small ones.
    """
    directions, sizes, axes = np.linalg.svd(landmarks, full_matrices=False)
    kept = sizes > _FAINTEST_AXIS * sizes[0]
    return axes[kept], directions[:, kept] / sizes[kept]


def _lower_triangle(kernel: Kernel, points: Matrix, pool: ThreadPool) -> Array:
    operator, numbers = NamedOperator.of(kernel, points), np.arange(points.shape[0])
    matrix = np.zeros((len(numbers), len(numbers)))
    for part in row_blocks(len(numbers), 1, 512):
        operator.fill(numbers[part], numbers[: part.stop], matrix[part], pool)
        require_finite(all_finite(matrix[part, : part.stop]))
    return matrix


def _definite(matrix: Array) -> Array:
    """A sigmoid kernel has negative eigenvalues. Their directions get a penalty that bars them."""
    if len(matrix) > _MOST_INDEFINITE:
        raise ValueError(
            f"This kernel is not positive semidefinite, so n_landmarks may be {_MOST_INDEFINITE:,} "
            f"at most; got {len(matrix):,}."
        )
    sizes, directions = np.linalg.eigh(matrix)
    largest = np.abs(sizes).max()
    sizes = np.where(sizes > _FAINTEST * _FORBIDDING * largest, sizes, _FORBIDDING * largest)
    return np.asarray((directions * sizes) @ directions.T)
