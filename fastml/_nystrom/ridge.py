"""Kernel ridge regression, for each target y with its own alpha and no intercept:

    minimise  sum of weight x (f(x) - y)²  +  alpha |f|²

Conjugate gradients solve all targets in the same passes over the kernel. Where those would cost
more than factoring the kernel matrix, and there is room for it, it is factored.
"""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastml._algebra.conjugate_gradients import ConjugateGradients, Operator
from fastml._algebra.large_matrices import add_products, factor_in_place, solve_lower, solve_upper
from fastml._arrays import Array, Matrix, all_finite, mixed_order, require_squarable, row_blocks
from fastml._dual.problem import Settings
from fastml._kernels.functions import Kernel, require_finite
from fastml._kernels.named import NamedOperator
from fastml._kernels.operator import VALUES_AT_ONCE, KernelOperator
from fastml._nystrom.basis import Basis
from fastml._nystrom.ridge_system import Factored, RidgeSystem
from fastml._runtime.blas import one_blas_thread
from fastml._runtime.memory import affordable, require_memory
from fastml._runtime.outcome import Outcome
from fastml._runtime.progress import Reporter
from fastml._runtime.threads import ThreadPool

ALWAYS_SOLVED = 2500  # rows: 50 MB, and seconds for least squares, whatever the limits and kernel
_FEW_STEPS = 15  # conjugate gradients seldom end in fewer
_TRIAL_SHARE = 0.25  # of a factorisation's cost, spent on steps before their rate is judged
_HARMLESS_RESIDUAL = 1e-3  # of a factorisation, as a share of the targets
_FAINTEST = 1e-10  # of the trace; a preconditioner's rounding would swamp fainter eigenvalues
_SAMPLE_PER_LANDMARK, _AMPLE_SAMPLE = 4, 16_384  # rows, for the landmarks' preconditioner
_DEEPEST = 1e-14  # of its first residual, that one run of steps can tell from rounding
_MOST_STEPS = 1000  # without max_iter


class _TooSlowError(Exception):
    """Ends conjugate gradients in favour of a factorisation."""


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

    def solve_exactly(self, operator: KernelOperator, matrix_bytes: int) -> RidgeFit:
        """With S the roots of the weights, (S K S + alpha) u = S y and the coefficients are S u.

        A large kernel matrix is factored only if that takes at most `matrix_bytes`.
        """
        roots, settings = np.sqrt(self.weights)[:, None], self.settings
        system = RidgeSystem(operator, roots, self.alphas, settings.cache_bytes, self.pool)
        is_limited = settings.max_iter >= 0 or self.pool.deadline < math.inf
        with one_blas_thread():
            if len(roots) <= ALWAYS_SOLVED:
                fit = self._solve_small(system, roots * self.targets)
            else:
                may_factor = not is_limited and system.bytes_to_factor <= affordable(matrix_bytes)
                fit = self._solve_large(system, roots * self.targets, may_factor)
        return fit._replace(coefficients=roots * fit.coefficients)

    def _solve_small(self, system: RidgeSystem, right: Array) -> RidgeFit:
        with suppress(ValueError):  # an indefinite matrix
            fit = self._iterate_while_cheaper(system, right)
            if fit and fit.outcome is Outcome.CONVERGED:
                return fit
        if not (factored := system.solve_by_factoring(right)).failed.any():
            return self._checked(system, right, factored)
        warnings.warn(
            "The kernel matrix plus alpha is singular or indefinite, so this is a "
            "least-squares solution. Raise alpha.",
            stacklevel=2,
        )
        system.solve_least_squares(right, factored.failed, factored.solution)
        return RidgeFit(factored.solution, 1, 0.0, Outcome.CONVERGED)

    def _solve_large(self, system: RidgeSystem, right: Array, may_factor: bool) -> RidgeFit:
        if may_factor:
            if fit := self._iterate_while_cheaper(system, right):
                return fit
            if not (factored := system.solve_by_factoring(right)).failed.any():
                return self._checked(system, right, factored)
        return self._iterate(system.times, right, system.preconditioner())

    def _checked(self, system: RidgeSystem, right: Array, factored: Factored) -> RidgeFit:
        """The residual costs a pass, and so is measured only where rounding could matter."""
        sizes, gap = _lengths(right), 0.0
        right, solution = right / sizes, factored.solution / sizes
        if factored.rounding * _lengths(solution, 0.0).max() > _HARMLESS_RESIDUAL:
            gap = _longest(right - system.times(solution))
        is_sound = gap <= max(self.settings.tol, _HARMLESS_RESIDUAL)
        outcome = Outcome.CONVERGED if is_sound else Outcome.STALLED
        return RidgeFit(factored.solution, 1, gap, outcome)

    def _iterate_while_cheaper(self, system: RidgeSystem, right: Array) -> RidgeFit | None:
        """None once a factorisation looks cheaper than the steps that are still to come."""
        if system.steps_as_costly_as_factoring(preconditioned=False) < _FEW_STEPS:
            return None

        def is_too_slow(steps: int, residual: float) -> bool:
            affordable_steps = system.steps_as_costly_as_factoring(preconditioned=True)
            if steps < _TRIAL_SHARE * affordable_steps:
                return False
            # At its rate so far, it would end above `tol` even after that many more steps.
            return bool(residual ** (1 + affordable_steps / steps) > self.settings.tol)

        try:
            return self._iterate(system.times, right, system.preconditioner(), is_too_slow)
        except _TooSlowError:
            return None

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

    def _iterate(
        self, times: Operator, right: Array, precondition: Operator,
        is_too_slow: Callable[[int, float], bool] | None = None,
    ) -> RidgeFit:  # fmt: skip
        """The steps' own residual drifts from the true one, so each run ends by measuring that."""
        residual = right = right / (sizes := _lengths(right))
        settings, reporter = self.settings, Reporter("ridge", self.settings.verbose)
        limit = _MOST_STEPS if settings.max_iter < 0 else settings.max_iter
        solution, steps, gap, outcome = np.zeros_like(right), 0, _longest(right), Outcome.CONVERGED
        while gap > settings.tol and outcome is Outcome.CONVERGED:
            method = ConjugateGradients(times, residual, precondition)
            while (left := _longest(method.residual)) > max(settings.tol / 2, _DEEPEST * gap):
                if is_too_slow and is_too_slow(steps, min(left, gap)):
                    raise _TooSlowError
                if steps == limit or (steps and self.pool.out_of_time):
                    outcome = Outcome.MAX_ITER if steps == limit else Outcome.MAX_TIME
                    break
                if not method.step():
                    raise ValueError(
                        "The kernel matrix plus alpha is not positive definite, as it must be "
                        f"beyond {ALWAYS_SOLVED:,} rows. Raise alpha, or use another kernel."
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


def _lengths(columns: Array, of_zeros: float = 1.0) -> Array:
    """Without squaring the values themselves, which could underflow to zero."""
    largest = np.abs(columns).max(axis=0)
    lengths = largest * np.linalg.norm(columns / np.where(largest > 0, largest, 1), axis=0)
    require_squarable(lengths)
    return np.where(largest > 0, lengths, of_zeros)


def _longest(residual: Array) -> float:
    require_finite(all_finite(residual))
    return float(np.sqrt(np.square(residual).sum(axis=0).max()))
