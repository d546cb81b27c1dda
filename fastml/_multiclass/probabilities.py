"""From the odds of each pair of classes to the probability of each class."""

import numpy as np
from scipy.special import expit

from fastml._arrays import Array
from fastml._jit.simd import VECTOR_BYTES
from fastml._multiclass._loops.coupling import LEAST, couple


def pair_probabilities(log_odds: Array) -> Array:
    return np.asarray(np.clip(expit(log_odds), LEAST, 1 - LEAST))


def class_probabilities(log_odds: Array, classes: int) -> Array:
    """`log_odds[row, pair]` favours the pair's first class.

    Wu, Lin and Weng's second method (2004): with r[i, j] the chance of i against j, minimise the
    sum of (r[j, i] p[i] - r[i, j] p[j])² over p that add up to one.
    """
    if classes == 2:
        return pair_probabilities(log_odds * (1, -1))
    rows, pairs = log_odds.shape
    out, chances = np.empty((rows, classes)), np.zeros((2, pairs + VECTOR_BYTES // 8))
    couple(np.ascontiguousarray(log_odds), chances, np.empty((classes, classes | 1)), out)
    np.maximum(out, LEAST**2, out=out)
    return out / out.sum(axis=1, keepdims=True)
