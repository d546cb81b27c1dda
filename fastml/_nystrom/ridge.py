"""Kernel ridge regression, for each target y with its own alpha and no intercept:

    minimise  sum of weight x (f(x) - y)²  +  alpha |f|²

Large problems are solved by conjugate gradients, all targets in the same passes over the kernel.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml._algebra.conjugate_gradients import ConjugateGradients, Operator
from fastml._algebra.large_matrices import add_products, factor_in_place, solve_lower, solve_upper
from fastml._algebra.low_rank import shifted_inverse
from fastml._arrays import Array, Matrix, all_finite, mixed_order, require_squarable, row_blocks
from fastml._dual.problem import Settings
from fastml._kernels.functions import Kernel, require_finite
from fastml._kernels.named import NamedOperator
from fastml._kernels.operator import VALUES_AT_ONCE, KernelOperator
from fastml._nystrom.basis import Basis
from fastml._runtime.blas import one_blas_thread
from fastml._runtime.memory import affordable, require_memory
from fastml._runtime.outcome import Outcome
from fastml._runtime.progress import Reporter
from fastml._runtime.threads import ThreadPool

MOST_FACTORED = 2500  # rows: 50 MB, and quicker than any preconditioner is to make
_LEAST_RANK, _MOST_RANK = 64, 1024  # of the exact fit's preconditioner
_FAINTEST = 1e-10  # of a matrix's size; a preconditioner's rounding would swamp fainter parts
_SAMPLE_PER_LANDMARK, _AMPLE_SAMPLE = 4, 16_384  # rows, for the landmarks' preconditioner
_FEWEST_ROWS = 48  # per block, to repay reading the coefficients
_DEEPEST = 1e-14  # of its first residual, that one run of steps can tell from rounding
_MOST_STEPS = 1000  # without max_iter


class RidgeFit(NamedTuple):
    coefficients: Array  # rows or landmarks x targets
    steps: int
    gap: float  # the largest residual of any target, as a share of its first
    outcome: Outcome


@dataclass(frozen=True)
class Ridge:
    targets: Array  # rows x targets
    weights: Array
    alphas: Array
    settings: Settings
    pool: ThreadPool

    def solve_exactly(self, operator: KernelOperator) -> RidgeFit:
        """With S the roots of the weights, (S K S + alpha) u = S y and the coefficients are S u."""
        roots, rows = np.sqrt(self.weights)[:, None], np.arange(len(self.weights))
        with one_blas_thread():
            if len(rows) <= MOST_FACTORED:
                fit = self._factor(roots * operator.whole_matrix(self.pool) * roots.T, roots)
            else:
                fit = self._iterate(
                    lambda u: roots * self._kernel_times(operator, roots * u) + self.alphas * u,
                    roots * self.targets,
                    self._low_rank_inverse(operator, roots),
                )
        return fit._replace(coefficients=roots * fit.coefficients)

    def solve_on_landmarks(self, kernel: Kernel, X: Matrix, landmarks: Matrix) -> RidgeFit:
        """Linear ridge regression on the Nyström features, as in Falkon (Rudi et al., 2017)."""
        basis, operator = (
            Basis.of(kernel, landmarks, self.pool),
            NamedOperator.of(kernel, landmarks),
        )
        (rows, outputs), weights = self.targets.shape, self.weights[:, None]

        def combined(of_block: Callable[[slice, Array], Array]) -> Array:
            def work(start: int, stop: int, sums: Array) -> None:
                for block in row_blocks(stop - start, basis.size, VALUES_AT_ONCE // 4):
                    part = slice(start + block.start, start + block.stop)
                    values = operator.block_for(X[part])
                    sums += values.T @ (weights[part] * of_block(part, values))

            cycles = basis.size * (operator.cycles + outputs)
            return basis.features(
                self.pool.sum_over_rows(work, rows, cycles, (basis.size, outputs))
            )

        def times(w: Array) -> Array:
            coefficients = basis.coefficients(w)
            return combined(lambda _, values: values @ coefficients) + self.alphas * w

        with one_blas_thread():
            factor = self._sampled_factor(basis, operator, X)
            fit = self._iterate(
                times,
                combined(lambda part, _: self.targets[part]),
                lambda r: solve_upper(factor, solve_lower(factor, r)),
            )
            return fit._replace(coefficients=basis.coefficients(fit.coefficients))

    def _factor(self, matrix: Array, roots: Array) -> RidgeFit:
        require_finite(all_finite(matrix))
        right, solution, diagonal = (
            roots * self.targets,
            np.empty_like(self.targets),
            matrix.diagonal().copy(),
        )
        for alpha in np.unique(self.alphas):
            own = self.alphas == alpha
            np.fill_diagonal(matrix, diagonal + alpha)
            try:
                solution[:, own] = linalg.cho_solve(linalg.cho_factor(matrix), right[:, own])
            except linalg.LinAlgError:
                warnings.warn(
                    "The kernel matrix plus alpha is singular or indefinite, so this is a "
                    "least-squares solution. Raise alpha.",
                    stacklevel=2,
                )
                solution[:, own] = linalg.lstsq(matrix, right[:, own])[0]
        return RidgeFit(solution, 1, 0.0, Outcome.CONVERGED)

    def _iterate(self, times: Operator, right: Array, precondition: Operator) -> RidgeFit:
        """The steps' own residual drifts from the true one, so each run ends by measuring that."""
        require_squarable(sizes := np.sqrt(np.square(right).sum(axis=0)))
        residual = right = right / np.where(sizes > 0, sizes, 1)
        settings, reporter = self.settings, Reporter("ridge", self.settings.verbose)
        limit = _MOST_STEPS if settings.max_iter < 0 else settings.max_iter
        solution, steps, gap, outcome = np.zeros_like(right), 0, _longest(right), Outcome.CONVERGED
        while gap > settings.tol and outcome is Outcome.CONVERGED:
            method = ConjugateGradients(times, residual, precondition)
            while (left := _longest(method.residual)) > max(settings.tol / 2, _DEEPEST * gap):
                if steps == limit or (steps and self.pool.out_of_time):
                    outcome = Outcome.MAX_ITER if steps == limit else Outcome.MAX_TIME
                    break
                if not method.step():
                    raise ValueError(
                        "The kernel matrix plus alpha is not positive definite, as it must be "
                        f"beyond {MOST_FACTORED:,} rows. Raise alpha, or use another kernel."
                    )
                steps += 1
                if reporter.due:
                    reporter.show(f"{steps:,} passes, residual {left:.2e}")
            solution += method.solution
            residual, before = right - times(solution), gap
            gap = _longest(residual)
            if outcome is Outcome.CONVERGED and gap > max(settings.tol, before / 2):
                outcome = Outcome.STALLED
        outcome = Outcome.CONVERGED if gap <= settings.tol else outcome
        reporter.show(f"{steps:,} passes, residual {gap:.2e}", outcome.value)
        return RidgeFit(solution * sizes, steps, gap, outcome)

    def _kernel_times(self, operator: KernelOperator, coefficients: Array) -> Array:
        rows, out = np.arange(len(coefficients)), np.zeros(coefficients.shape[::-1])
        count, expansion = len(rows), operator.expansion
        expands = expansion and 0 < len(out) * expansion.cost(count, count) < count**2
        if len(out) == 1 or operator.features < np.inf or expands:
            for sums, own in zip(out, np.ascontiguousarray(coefficients.T), strict=True):
                operator.add_long_product(rows, rows, own, sums, self.pool)
            return out.T

        def work(part: slice) -> None:
            values = np.empty((part.stop - part.start, len(rows)))
            operator.fill(rows[part], None, values, ThreadPool(1))
            out[:, part] = (values @ coefficients).T

        blocks = row_blocks(len(rows), 1, max(_FEWEST_ROWS, VALUES_AT_ONCE // len(rows)))
        self.pool.each(work, blocks, 0 if operator.thread_safe else 1)
        return out.T

    def _low_rank_inverse(self, operator: KernelOperator, roots: Array) -> Operator:
        """Of alpha plus a Nyström approximation of S K S (Frangella, Tropp and Udell, 2023)."""
        rows, pool = np.arange(len(roots)), self.pool
        room = affordable(self.settings.cache_bytes) // (8 * len(rows))
        # Rows that span the features of a linear kernel, or the terms of a polynomial one.
        spanning = 4 * (operator.expansion.terms if operator.expansion else operator.features)
        rank = int(max(_LEAST_RANK, min(_MOST_RANK, room, len(rows) // 8, spanning)))
        require_memory(
            8 * len(rows) * rank, f"An exact fit on {len(rows):,} rows", "Set n_landmarks."
        )
        chosen, factor = _pivots(operator, np.sort(mixed_order(len(rows))[:rank]), pool)
        if not len(chosen):
            return np.copy
        is_whole, rank = len(chosen) < rank, len(chosen)
        features, whitening = np.empty((len(rows), rank)), solve_upper(factor, np.eye(rank))
        operator.fill(rows, chosen, features, pool)

        def whiten(part: slice) -> None:
            require_finite(all_finite(features[part]))
            features[part] = roots[part] * (features[part] @ whitening)

        pool.each(whiten, row_blocks(len(rows), rank))
        return shifted_inverse(features, self.alphas, pool, is_whole=is_whole)

    def _sampled_factor(self, basis: Basis, operator: KernelOperator, X: Matrix) -> Array:
        """The Cholesky factor of the features' Hessian, as a sample of the rows estimates it."""
        used, size = np.flatnonzero(self.weights), basis.size
        require_memory(8 * size**2, f"n_landmarks={size}")
        count = max(size, min(_SAMPLE_PER_LANDMARK * size, _AMPLE_SAMPLE))
        sample, hessian = np.sort(used[mixed_order(len(used))[:count]]), np.zeros((size, size))
        roots = np.sqrt(self.weights[sample] * self.weights.sum() / self.weights[sample].sum())
        for part in row_blocks(len(sample), 1, 512):
            features = (basis.features(operator.block_for(X[sample[part]]).T) * roots[part]).T
            add_products(hessian, features, features, self.pool)
        require_squarable(trace := float(hessian.trace()))
        # A direction that the sample has missed must not look flat.
        unseen = trace / len(sample) / size * (len(sample) < len(used))
        hessian.flat[:: size + 1] += self.alphas.mean() + unseen + _FAINTEST * (trace or 1.0)
        factor_in_place(hessian, self.pool)
        return hessian


def _pivots(operator: KernelOperator, rows: Array, pool: ThreadPool) -> tuple[Array, Array]:
    """Those of the rows that span the others, and the Cholesky factor of their kernel matrix."""
    operator.fill(rows, rows, matrix := np.empty((len(rows), len(rows))), pool)
    require_finite(all_finite(matrix))
    faintest = _FAINTEST * np.abs(matrix.diagonal()).max()
    factor, order, rank, _ = linalg.lapack.dpstrf(matrix, faintest, lower=True)
    return rows[order[:rank] - 1], factor[:rank, :rank]


def _longest(residual: Array) -> float:
    require_finite(all_finite(residual))
    return float(np.sqrt(np.square(residual).sum(axis=0).max()))
