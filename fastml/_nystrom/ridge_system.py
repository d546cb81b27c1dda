"""The linear system of an exact kernel ridge fit: its products, preconditioner and factors."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml._algebra.conjugate_gradients import Operator
from fastml._algebra.large_matrices import factor_in_place, over_triangle, solve_lower, solve_upper
from fastml._algebra.low_rank import shifted_inverse
from fastml._arrays import Array, all_finite, mixed_order, row_blocks
from fastml._kernels.functions import require_finite
from fastml._kernels.operator import VALUES_AT_ONCE, KernelOperator
from fastml._runtime.memory import affordable, require_memory
from fastml._runtime.threads import CALLING_THREAD, ThreadPool

_LEAST_RANK, _MOST_RANK = 64, 1024  # of the preconditioner
_FAINTEST = 1e-10  # of the largest kernel value; rounding would swamp a fainter pivot
_EPSILON = float(np.finfo(np.float64).eps)
_WORTH_THREADS = 512  # rows of a matrix that is factored
_FEWEST_ROWS = 48  # per block, to repay reading the coefficients

# Costs are in processor cycles.
_OPERATIONS_PER_CYCLE = 13  # of BLAS on blocks
_CYCLES_TO_BEGIN, _CYCLES_PER_STEP = 4e6, 3e5  # of conjugate gradients, in Python
_FLOAT64_EXTRA = 3  # for a value of a named kernel, beyond the operator's estimate
_PER_CALL = 1e4  # of a user's kernel, which gives one value
_CYCLES_TO_STORE = 4  # a value of the whole matrix, and to weight it


class Factored(NamedTuple):
    solution: Array
    failed: Array  # a mask of the columns left out, whose matrix is not positive definite
    rounding: float  # the residual that a solution of length 1 may have


class RidgeSystem:
    """S K S + alpha, with S the roots of the weights, and an alpha for each column."""

    def __init__(
        self, operator: KernelOperator, roots: Array, alphas: Array, cache_bytes: int,
        pool: ThreadPool,
    ) -> None:  # fmt: skip
        self._operator, self._roots, self._alphas, self._pool = operator, roots, alphas, pool
        self._rows, count, targets = np.arange(len(roots)), len(roots), len(alphas)
        self._block_pool = pool if count > _WORTH_THREADS else CALLING_THREAD
        self._distinct_alphas, expansion = np.unique(alphas), operator.expansion
        self._value_cycles = operator.cycles + (
            _FLOAT64_EXTRA if operator.thread_safe else _PER_CALL
        )
        # Rows that span the features of a linear kernel, or the terms of a polynomial one.
        spanning = 4 * (expansion.terms if expansion else operator.features)
        room = affordable(min(cache_bytes, 8 * count * _MOST_RANK)) // (8 * count)
        self._rank = int(max(_LEAST_RANK, min(_MOST_RANK, room, count // 8, spanning)))
        self._is_linear = operator.features < math.inf
        quick = 8 * count if self._is_linear else expansion and expansion.cost(count, count)
        is_quick = quick and targets * quick < count**2
        self._by_target = is_quick or self._is_linear or targets == 1
        direct = count**2 / (2 if targets == 1 and operator.thread_safe else 1)  # by symmetry
        self._values_per_product = targets * quick if quick and is_quick else direct

    @property
    def bytes_to_factor(self) -> int:
        return 8 * len(self._rows) ** 2 * min(2, len(self._distinct_alphas))

    def steps_as_costly_as_factoring(self, *, preconditioned: bool) -> float:
        """Unless the preconditioner is made already, its cost is set against them."""
        count, rank, targets = len(self._rows), self._rank, len(self._alphas)
        each_alpha = count**2 * (_CYCLES_TO_STORE + count / 3 / _OPERATIONS_PER_CYCLE)
        cycles = count**2 * self._value_cycles + len(self._distinct_alphas) * each_alpha
        if not preconditioned:
            cycles -= count * rank * (self._value_cycles + 3 * rank / _OPERATIONS_PER_CYCLE)
            cycles -= _CYCLES_TO_BEGIN
        combining = 0 if self._by_target else 2 + 2 * targets / _OPERATIONS_PER_CYCLE
        product = self._values_per_product * (self._value_cycles + combining)
        inverse = count * rank * (2 + 4 * targets / _OPERATIONS_PER_CYCLE)
        return cycles / (product + inverse + _CYCLES_PER_STEP * (targets if self._by_target else 1))

    def times(self, u: Array) -> Array:
        return np.asarray(self._roots * self._kernel_times(self._roots * u) + self._alphas * u)

    def _kernel_times(self, coefficients: Array) -> Array:
        operator, rows, out = self._operator, self._rows, np.zeros(coefficients.shape[::-1])
        if self._by_target:
            values = sum(
                operator.add_long_product(rows, rows, own, sums, self._pool)
                for sums, own in zip(out, np.ascontiguousarray(coefficients.T), strict=True)
            )
            self._values_per_product = min(values, self._values_per_product)
            return out.T

        def work(part: slice) -> None:
            values = np.empty((part.stop - part.start, len(rows)))
            operator.fill(rows[part], None, values, ThreadPool(1))
            out[:, part] = (values @ coefficients).T

        blocks = row_blocks(len(rows), 1, max(_FEWEST_ROWS, VALUES_AT_ONCE // len(rows)))
        self._pool.each(work, blocks, 0 if operator.thread_safe else 1)
        return out.T

    def preconditioner(self) -> Operator:
        """The inverse with a Nyström approximation of S K S (Frangella, Tropp and Udell, 2023)."""
        count, pool = len(self._rows), self._pool
        require_memory(
            8 * count * self._rank, f"An exact fit on {count:,} rows", "Set n_landmarks."
        )
        chosen, factor = self._pivots(np.sort(mixed_order(count)[: self._rank]))
        if not (rank := len(chosen)):
            return np.copy
        features, whitening = np.empty((count, rank)), solve_upper(factor, np.eye(rank))
        self._operator.fill(self._rows, chosen, features, pool)

        def whiten(part: slice) -> None:
            require_finite(all_finite(features[part]))
            features[part] = self._roots[part] * (features[part] @ whitening)

        pool.each(whiten, row_blocks(count, rank))
        return shifted_inverse(features, self._alphas, pool, is_whole=rank < self._rank)

    def _pivots(self, rows: Array) -> tuple[Array, Array]:
        """Those of the rows that span the others, and the Cholesky factor of their matrix."""
        self._operator.fill(rows, rows, matrix := np.empty((len(rows), len(rows))), self._pool)
        require_finite(all_finite(matrix))
        faintest = _FAINTEST * np.abs(matrix.diagonal()).max()
        factor, order, rank, _ = linalg.lapack.dpstrf(matrix, faintest, lower=True)
        return rows[order[:rank] - 1], factor[:rank, :rank]

    def solve_by_factoring(self, right: Array) -> Factored:
        matrix, solution = self._weighted_matrix(), np.zeros_like(right)
        failed, rounding = np.zeros(len(self._alphas), bool), _EPSILON * abs(matrix.trace())
        for alpha in self._distinct_alphas:
            own, is_last = self._alphas == alpha, alpha == self._distinct_alphas[-1]
            factor = matrix if is_last else matrix.copy()
            factor.flat[:: len(factor) + 1] += alpha
            try:
                factor_in_place(factor, self._block_pool)
                solution[:, own] = solve_upper(factor, solve_lower(factor, right[:, own]))
            except linalg.LinAlgError:
                failed |= own
            del factor
        return Factored(solution, failed, rounding)

    def solve_least_squares(self, right: Array, columns: Array, solution: Array) -> None:
        """For the columns of this mask."""
        matrix = np.tril(self._weighted_matrix())
        matrix += np.tril(matrix, -1).T
        for alpha in np.unique(self._alphas[columns]):
            own, shifted = self._alphas == alpha, matrix + alpha * np.eye(len(matrix))
            # SciPy's default cutoff would take rounding errors for singular values.
            solution[:, own] = np.linalg.lstsq(shifted, right[:, own])[0]

    def _weighted_matrix(self) -> Array:
        """The lower triangle of S K S."""
        matrix, roots = self._operator.whole_matrix(self._pool), self._roots

        def weight(rows: slice, columns: slice) -> None:
            block = matrix[rows, columns]
            block *= roots[rows]
            block *= roots[columns].T
            require_finite(all_finite(block))

        over_triangle(weight, len(matrix), self._block_pool)
        return matrix
