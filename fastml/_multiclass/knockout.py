"""Predicted classes without the decisions of all pairs, for rows where one class beats all others.

Such a class has the most votes. `bench/fast_paths.py` shows the gain.
"""

import numpy as np

from fastml._arrays import Array, UserInput, count_rows, read_only
from fastml._kernels.model import KernelModel
from fastml._multiclass._loops.knockout import KernelSums, KnownSums, LinearSums, find_clear_winners
from fastml._runtime.threads import ThreadPool

_FEWEST_CLASSES = 10  # up to nine, a row's sums for all pairs take one vector
_FEWEST_LINEAR_CLASSES = 24  # a matrix product is quicker for each pair
_CYCLES_PER_CLASS = 100


def gains_from_knockout(model: KernelModel, X: UserInput) -> bool:
    classes = len(model.class_sizes)
    if _has_dense_weights_for(model, X):
        return classes >= _FEWEST_LINEAR_CLASSES
    return classes >= _FEWEST_CLASSES and model.is_sum_by_class


def clear_winners(model: KernelModel, X: UserInput, bounds: Array, pool: ThreadPool) -> Array:
    """For each row, the class that leads every other by more than that pair's bound, or else -1."""
    classes, winners = len(model.class_sizes), np.empty(count_rows(X), np.intp)
    cycles = _CYCLES_PER_CLASS * classes

    def from_values(values: Array, rows: slice) -> None:
        source = KernelSums(values, model.contiguous_coefficients, model.class_starts)
        find_clear_winners(source, model.intercepts, bounds, classes, winners[rows])

    def from_weights(rows: slice) -> None:
        assert model.weights is not None
        source = LinearSums(read_only(X[rows].astype(np.float64, copy=False)), model.weights)
        find_clear_winners(source, model.intercepts, bounds, classes, winners[rows])

    if _has_dense_weights_for(model, X):
        pool.over_rows(from_weights, len(X), cycles + classes * X.shape[1])
    elif model.is_sum_by_class:
        model.with_kernel_values(from_values, cycles + model.coefficients.shape[1], X, pool)
    else:
        return model.answers(lambda decisions: winners_among(decisions, bounds, classes), X, pool)
    return winners


def winners_among(decisions: Array, bounds: Array, classes: int) -> Array:
    """As `clear_winners`, from a model's decisions."""
    winners = np.empty(len(decisions), np.intp)
    find_clear_winners(KnownSums(decisions), np.zeros(len(bounds)), bounds, classes, winners)
    return winners


def _has_dense_weights_for(model: KernelModel, X: UserInput) -> bool:
    weights = model.weights
    return isinstance(weights, np.ndarray) and weights.flags.c_contiguous and type(X) is np.ndarray
