"""Feasible points to start from."""

import numpy as np

from fastml._arrays import Array, mixed_order
from fastml._dual._loops.restart import follows_bounds, rebalance

_NEARLY_FULL = 1 - 1e-12  # of a bound; the rest is rounding


def after_change_of_bounds(last: Array, bounds: Array, ratio: float) -> Array:
    """A guess for `bounds`, from coefficients whose bounds were `ratio` times smaller."""
    if not 0 < ratio < np.inf:
        return last
    held = int(np.count_nonzero((last != 0) & (np.abs(last) >= _NEARLY_FULL * bounds / ratio)))
    return last * ratio if follows_bounds(held, int(np.count_nonzero(last)) - held) else last


def with_zero_sum(guess: Array | None, low: Array, high: Array) -> Array | None:
    if guess is not None:
        guess = np.where(guess >= _NEARLY_FULL * high, high, guess)
        guess = np.where(guess <= _NEARLY_FULL * low, low, guess)
        rebalance(guess, low, high)
    return guess


def with_total(guess: Array | None, bounds: Array, total: float) -> Array:
    """Sizes between zero and `bounds` that add up to `total`, near a multiple of `guess`."""
    sizes = np.zeros(len(bounds))
    if guess is not None and (guess := np.maximum(guess, 0) * (bounds > 0)).any():
        sizes = guess / guess.sum() * total
        sizes = np.where(sizes >= _NEARLY_FULL * bounds, bounds, sizes)
    if (missing := total - sizes.sum()) > (1 - _NEARLY_FULL) * total:
        order = mixed_order(len(bounds))
        room = (bounds - sizes)[order]
        filled = int(np.searchsorted(np.cumsum(room), missing * (2 - _NEARLY_FULL)))
        sizes[order[:filled]] = bounds[order[:filled]]
        if filled < len(order) and (rest := total - sizes.sum()) > (1 - _NEARLY_FULL) * total:
            sizes[order[filled]] += min(rest, room[filled])
    return sizes
