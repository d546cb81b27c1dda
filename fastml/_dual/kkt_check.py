"""Makes sure that the KKT violations that the solver sees are those that float64 would see.

The gradient is updated step by step, often from float32 kernel values, so each row's has an error
bound. A row whose bound could hide a violation is computed afresh in float64. A sample of rows
scales the likely bound to the data, and every recomputed row tests it; should it fail, the
worst-case bound replaces it.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fastml._arrays import Array, dot
from fastml._dual.active_set import ActiveSet
from fastml._dual.context import Context
from fastml._dual.problem import Problem
from fastml._kernels.error_bound import ErrorBound
from fastml._kernels.operator import KernelOperator

_SPOT_CHECKS = 64  # rows
_SAFETY, _NARROWEST = 10, 1 / 16  # times the worst sampled error; of the bound
_TRUSTED_SHARE = 0.5  # of its bound, that a measured error may reach


class KKTCheck:
    def __init__(
        self, context: Context, used: KernelOperator, problem: Problem, alpha: Array
    ) -> None:
        self._context, self._problem, pool = context, problem, context.pool
        self._value_errors = pool.elementwise(used.value_errors, problem.rows)
        self._no_error = partial(ErrorBound, self._value_errors, skipped_value=used.skipped_value)
        self._recent, self._overall = self._no_error(), self._no_error()
        self._bounds = np.zeros(len(alpha))  # before `_recent`
        self._checked_alpha = pool.elementwise(np.copy, alpha)
        self._needs_spot_check, self._assumes_worst = used is not context.operator, False

    def record(self, moves: Array) -> None:
        self.record_sums(*ErrorBound.sums_of(moves))

    def record_sums(self, squared_moves: float, absolute_moves: float) -> None:
        self._recent.add(squared_moves, absolute_moves)
        self._overall.add(squared_moves, absolute_moves)

    def record_repeated(self, length: float, absolute_moves: float) -> None:
        """Moves whose gradient is taken from earlier ones, so that their errors are the same."""
        self._recent.add_dependent(length, absolute_moves)
        self._overall.add_dependent(length, absolute_moves)

    def rescale(self, factor: float) -> None:
        """All variables have been multiplied by `factor`, and their errors with them."""
        self._bounds *= factor
        self._checked_alpha *= factor
        self._recent.scale(factor)
        self._overall.scale(factor)

    def error_bounds(self, alpha: Array) -> Array:
        """For each row's gradient."""

        def squared_moves(part: slice) -> float:
            net, self._checked_alpha[part] = alpha[part] - self._checked_alpha[part], alpha[part]
            return dot(net, net)

        def widen(part: slice) -> None:
            own = replace(recent, value_errors=self._value_errors[part])
            self._bounds[part] += own.worst_case() if self._assumes_worst else own.likely()

        pool, recent, self._recent = self._context.pool, self._recent, self._no_error()
        # A kernel value's error repeats whenever its variable moves; a sum's is new each time.
        recent.add(sum(pool.in_parts(squared_moves, len(alpha))), 0.0)
        pool.in_parts(widen, len(alpha))
        return self._bounds

    def noise(self) -> float:
        """The gap that rounding alone could have made since the last check."""
        return 2 * float(replace(self._recent, value_errors=self._value_errors.max()).likely())

    def passes(self, unshrunk: ActiveSet, tol: float) -> bool:
        """Whether every row meets `tol`. Corrects gradients on the way."""

        def is_uncertain(part: slice) -> Array:
            bounds = self._bounds[part]
            return np.asarray(~(unshrunk.excess(part) + bounds <= tol / 2) & (bounds != 0))

        self.error_bounds(unshrunk.variables.alpha)
        if self._needs_spot_check and unshrunk.gap <= tol:
            self._spot_check(unshrunk)
        while unshrunk.gap <= tol:
            uncertain = self._context.pool.places_where(is_uncertain, unshrunk.size)
            if not len(uncertain):
                return True
            self.recompute(unshrunk, uncertain)
        return False

    def _spot_check(self, unshrunk: ActiveSet) -> None:
        """Test the bound on evenly spread rows, and narrow it if it is far too wide for all."""
        places = np.arange(0, unshrunk.size, 1 + unshrunk.size // _SPOT_CHECKS)
        bounds, self._needs_spot_check = self._bounds[places], False
        errors = self.recompute(unshrunk, places)
        if not self._assumes_worst and bounds.all():
            share = max(_NARROWEST, _SAFETY * float((errors / bounds).max()))
            # A row's value for itself or a repeat errs most, and few sampled rows have a large one.
            largest = self._context.pool.largest_magnitude(unshrunk.variables.alpha)

            def narrow(part: slice) -> None:
                own = self._bounds[part]
                np.minimum(own, share * own + largest * self._value_errors[part], out=own)

            self._context.pool.in_parts(narrow, unshrunk.size)

    def recompute(self, unshrunk: ActiveSet, places: Array) -> Array:
        """Returns the errors that it corrects."""
        alpha, gradient, rows = (
            unshrunk.variables.alpha,
            unshrunk.variables.gradient,
            self._problem.rows,
        )
        context, fresh = self._context, self._problem.linear[places]
        support = context.pool.nonzero_places(alpha)
        context.add_product(context.operator, rows[places], rows[support], -alpha[support], fresh)
        errors = np.abs(fresh - gradient[places])
        if not self._assumes_worst and (errors > _TRUSTED_SHARE * self._bounds[places]).any():
            self._assumes_worst = True
            self._bounds = np.maximum(self._bounds, self._overall.worst_case())
        gradient[places], self._bounds[places] = fresh, 0.0
        unshrunk.measure_violations()
        return errors
