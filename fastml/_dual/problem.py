"""The one form of the dual problem that the solver knows, and its solution.

    maximise   linear.a - epsilon |a|_1 - a.K.a / 2    with  low <= a <= high  and  sum(a) fixed

There is one signed variable per row. The nu machines also fix the *mass* |a|_1. Then the positive
and the negative variables each keep their own sum, and epsilon is that constraint's multiplier.
`machines` states each SVM in this form.
"""

from dataclasses import dataclass

import numpy as np

from fastml._arrays import Array
from fastml._runtime.outcome import Outcome

_UNSET_CACHE, _LARGEST_CACHE = 2 << 30, 1 << 60  # bytes
ENOUGH_FOR_A_MEAN = 1 << 15  # rows, where it decides only the speed
HARMLESS_ROUNDING = 1e-8  # of the margin; its estimates are too wide to warn of less


@dataclass
class Problem:
    """On some of the operator's `rows`.

    `start` must lie within the bounds. It sets the sum and the mass; None is all zeros.
    """

    rows: Array
    linear: Array
    low: Array
    high: Array
    epsilon: float = 0.0
    start: Array | None = None
    fixed_mass: bool = False
    hard_margin: bool = False
    is_cold: bool = False  # whether `start` is no better than any other with its sum and mass

    def bounds(self, places: slice = slice(None)) -> Array:
        """On each variable's size."""
        return np.maximum(self.high[places], -self.low[places])

    @property
    def mean_bound(self) -> float:
        return float(self.bounds(slice(None, None, 1 + len(self.rows) // ENOUGH_FOR_A_MEAN)).mean())


def cache_bytes(megabytes: float | None) -> int:
    """None leaves the size to the free memory. A solver takes no more than it can use."""
    return _UNSET_CACHE if megabytes is None else int(min(megabytes * 2**20, _LARGEST_CACHE))


@dataclass(frozen=True)
class Settings:
    tol: float
    max_iter: int  # -1 for no limit
    shrinking: bool
    cache_bytes: int
    verbose: bool
    side_by_side: bool = False  # whether many such problems are solved, a thread for each


@dataclass
class Solution:
    """The function f(x) = sum of alpha[i] K(rows[i], x) + intercept, and how it was reached."""

    alpha: Array
    intercept: float
    epsilon: float
    steps: int
    gap: float
    outcome: Outcome
    weights: Array | None = None  # a linear kernel's, where they are known better than alpha
    scale: float = 1.0  # of these variables, against the solver's

    def rescale(self, factor: float) -> None:
        self.alpha, self.intercept = factor * self.alpha, factor * self.intercept
        self.weights = None if self.weights is None else factor * self.weights
        self.scale *= factor
