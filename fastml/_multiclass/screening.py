"""Predicted classes in float32, for the rows whose class its rounding cannot change."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from fastml._arrays import Array, Matrix, UserInput, as_dense, read_only, row_blocks
from fastml._kernels.error_bound import ErrorBound
from fastml._kernels.functions import is_named
from fastml._kernels.model import KernelModel
from fastml._kernels.named import NamedOperator
from fastml._kernels.tables import dense_if_full
from fastml._multiclass._loops.votes import move_rows
from fastml._multiclass.candidates import Candidates, rows_to_repay
from fastml._multiclass.knockout import clear_winners, gains_from_knockout
from fastml._runtime.threads import ThreadPool

_FEWEST_ROWS, _FEWEST_VALUES = 1000, 1 << 22  # fewer do not repay making the float32 model
_NUMBERS_AT_ONCE = 1 << 22  # of the rows that are copied to float32
_LARGE_MODEL = 2 << 20  # bytes
WIDEST_BOUND = 0.1  # of the margin; beyond, too many rows would be computed twice
_UNDERFLOW = 1e-30  # what float32 may flush to zero
_LANE_SUM_ERROR = 20  # roundings; each lane adds a short run before float64 takes over
_NEAR_TIE = 1e-9  # of the margin; float64 sums in another order may differ by less
_ROUNDING = 2.0**-24


_screens: "WeakKeyDictionary[KernelModel, Screen | None]" = WeakKeyDictionary()


def quick_winners(model: KernelModel, X: UserInput, pool: ThreadPool) -> Array | None:
    """Each row's class by votes, or -1 where that needs all pairs. None if that saves nothing."""
    if screen := screen_for(model, X):
        return screen.winners(X, pool)
    if gains_from_knockout(model, X):
        return clear_winners(model, X, np.broadcast_to(_NEAR_TIE, len(model.intercepts)), pool)
    return None


def screen_for(model: KernelModel, X: UserInput) -> "Screen | None":
    """For many rows, or for a model so large that even one row waits on memory."""
    vectors, coefficients = model.support_vectors, model.coefficients
    if model.has_known_sums or model.weights is not None or not is_named(model.kernel.kind):
        return None
    is_large, rows = 8 * (vectors.size + coefficients.size) > _LARGE_MODEL, X.shape[0]
    if not is_large and (rows < _FEWEST_ROWS or rows * vectors.shape[0] < _FEWEST_VALUES):
        return None
    if model not in _screens:
        _screens[model] = None if model.is_expanded else Screen.of(model)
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
        kernel, sizes = exact.kernel, exact.class_sizes
        if exact.on_landmarks or not (kernel.formula.is_stationary and sizes.all()):
            return None
        if not isinstance(vectors := dense_if_full(exact.support_vectors), np.ndarray):
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            vectors = vectors - (centre := vectors.mean(axis=0))
        if NamedOperator.of(kernel, vectors).in_float32() is None:
            return None
        vectors = vectors.astype(np.float32)
        coefficients = exact.coefficients.astype(np.float32)
        rough = replace(exact, support_vectors=vectors, coefficients=coefficients)
        masses = np.add.reduceat(np.abs(exact.coefficients), sizes.cumsum() - sizes, axis=1)
        first, second = np.triu_indices(len(sizes), 1)
        masses = masses[second - 1, first] + masses[first, second]
        bounds = _error_bounds(rough, masses)
        return cls(rough, centre, bounds) if bounds.mean() < WIDEST_BOUND else None

    def winners(self, X: Matrix, pool: ThreadPool) -> Array:
        """As `clear_winners`."""
        count, width = X.shape
        if count * width > _NUMBERS_AT_ONCE and count > 1:
            parts = row_blocks(count, width, _NUMBERS_AT_ONCE)
            return np.concatenate([self.winners(X[part], pool) for part in parts])
        rows = self.moved(as_dense(X))
        if count < _FEWEST_ROWS or count < self._rows_for_candidates:
            return clear_winners(self.rough, rows, self.error_bounds, pool)
        winners = self._candidates.winners(rows, pool)
        if len(left := np.flatnonzero(winners < 0)):
            winners[left] = clear_winners(self.rough, rows[left], self.error_bounds, pool)
        return winners

    def moved(self, X: Array) -> Array:
        """As the rough model takes them. An infinite distance gives the right value, zero."""
        move_rows(read_only(X), self.centre, rows := np.empty(X.shape, np.float32))
        return rows

    @cached_property
    def _rows_for_candidates(self) -> float:
        return rows_to_repay(self.rough)

    @cached_property
    def _candidates(self) -> Candidates:
        return Candidates(self.rough, _error_bounds)


def _error_bounds(rough: KernelModel, masses: Array) -> Array:
    """`masses` are the sums of each pair's coefficients' sizes."""
    # A new row lies about as far out as the support vectors that it is near.
    operator, sizes = NamedOperator.of(rough.kernel, rough.support_vectors), rough.class_sizes
    value_error = operator.value_errors(np.arange(sizes.sum())).max() + operator.skipped_value
    summing = _LANE_SUM_ERROR if len(sizes) == 2 else math.sqrt(sizes.max())
    bound = ErrorBound(value_error + summing * _ROUNDING, absolute_weights=masses)
    return bound.worst_case() + _UNDERFLOW
