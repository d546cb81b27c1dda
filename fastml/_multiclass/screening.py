"""Predicted classes in float32, for the rows whose class its rounding cannot change."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from fastml._arrays import Array, read_only, row_blocks
from fastml._kernels.error_bound import ErrorBound
from fastml._kernels.functions import is_named
from fastml._kernels.model import KernelModel
from fastml._kernels.named import NamedOperator
from fastml._kernels.operator import VALUES_AT_ONCE
from fastml._multiclass._loops.votes import find_clear_winners, move_rows
from fastml._runtime.threads import ThreadPool

_FEWEST_ROWS, _FEWEST_VALUES = 1000, 1 << 22  # fewer do not repay making the float32 model
_LARGE_MODEL = 2 << 20  # bytes
_WIDEST_BOUND = 0.1  # of the margin; beyond, too many rows would be computed twice
_UNDERFLOW = 1e-30  # what float32 may flush to zero
_LANE_SUM_ERROR = 20  # roundings; each lane adds a short run before float64 takes over
_ROUNDING = 2.0**-24


_screens: "WeakKeyDictionary[KernelModel, Screen | None]" = WeakKeyDictionary()


def screen_for(model: KernelModel, X: object) -> "Screen | None":
    """For many rows, or for a model so large that even one row waits on memory."""
    vectors, coefficients = model.support_vectors, model.coefficients
    if model.has_known_sums or not (isinstance(X, np.ndarray) and isinstance(vectors, np.ndarray)):
        return None
    is_large = vectors.nbytes + coefficients.nbytes > _LARGE_MODEL
    if not is_large and (len(X) < _FEWEST_ROWS or len(X) * len(vectors) < _FEWEST_VALUES):
        return None
    if model not in _screens:
        _screens[model] = Screen.of(model)
    return _screens[model]


@dataclass(frozen=True)
class Screen:
    """A float32 model of centred rows, and the worst-case error of each pair's decisions."""

    rough: KernelModel
    centre: Array
    error_bounds: Array

    @classmethod
    def of(cls, exact: KernelModel) -> "Screen | None":
        """Only for stationary kernels, whose error is bounded for any new row."""
        kernel, vectors, sizes = exact.kernel, exact.support_vectors, exact.class_sizes
        stationary = is_named(kernel.kind) and kernel.formula.is_stationary
        if exact.on_landmarks or not (
            stationary and isinstance(vectors, np.ndarray) and sizes.all()
        ):
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            vectors = vectors - (centre := vectors.mean(axis=0))
        if NamedOperator.of(kernel, vectors).in_float32() is None:
            return None
        vectors = vectors.astype(np.float32)
        # A new row lies about as far out as the support vectors that it is near.
        operator = NamedOperator.of(kernel, vectors)
        value_error = operator.value_errors(np.arange(len(vectors))).max() + operator.skipped_value
        summing = _LANE_SUM_ERROR if len(sizes) == 2 else math.sqrt(sizes.max())
        masses = np.add.reduceat(np.abs(exact.coefficients), sizes.cumsum() - sizes, axis=1)
        first, second = np.triu_indices(len(sizes), 1)
        masses = masses[second - 1, first] + masses[first, second]
        bounds = ErrorBound(value_error + summing * _ROUNDING, absolute_weights=masses).worst_case()
        if not bounds.mean() < _WIDEST_BOUND:
            return None
        coefficients = exact.coefficients.astype(np.float32)
        rough = replace(exact, support_vectors=vectors, coefficients=coefficients)
        return cls(rough, centre, bounds + _UNDERFLOW)

    def decisions(self, X: Array, pool: ThreadPool) -> Array:
        if X.size > VALUES_AT_ONCE and len(X) > 1:
            parts = row_blocks(len(X), X.shape[1], VALUES_AT_ONCE)
            return np.concatenate([self.decisions(X[part], pool) for part in parts])
        # An infinite distance gives the right value, zero.
        move_rows(read_only(X), self.centre, moved := np.empty(X.shape, np.float32))
        return self.rough.decisions(moved, pool)

    def winners(self, X: Array, pool: ThreadPool, exactly: Callable[[Array], Array]) -> Array:
        """`exactly` gets the rows in which no class beats all others by more than the bound."""
        winners, classes = np.empty(len(X), np.intp), len(self.rough.class_sizes)
        if find_clear_winners(self.decisions(X, pool), self.error_bounds, classes, winners):
            winners[winners < 0] = exactly(X[winners < 0])
        return winners
