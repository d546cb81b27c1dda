"""The one bound on the rounding error of a weighted sum of kernel values."""

import math
from dataclasses import dataclass

import numpy as np

from fastml._arrays import Array, dot


@dataclass
class ErrorBound:
    """For each row's sum of weights[j] K(row, j), as terms are added.

    `value_errors` bounds the error of one value, by row, and values up to `skipped_value` may have
    been left out. The operator gives both.
    """

    value_errors: Array
    squared_weights: float = 0.0
    absolute_weights: Array | float = 0.0
    skipped_value: float = 0.0

    @staticmethod
    def sums_of(weights: Array) -> tuple[float, float]:
        """Their squares, and a bound on their absolute values that costs no second pass."""
        squares = dot(weights, weights)
        return squares, math.sqrt(len(weights) * squares)

    def add(self, squared_weights: float, absolute_weights: float) -> None:
        self.squared_weights += squared_weights
        self.absolute_weights += absolute_weights

    def add_dependent(self, length: float, absolute_weights: float) -> None:
        """Terms of this Euclidean length, which may err in the same way as those so far."""
        self.add(length * (length + 2 * math.sqrt(self.squared_weights)), absolute_weights)

    def scale(self, factor: float) -> None:
        self.squared_weights *= factor * factor
        self.absolute_weights *= factor

    def likely(self) -> Array:
        """If the values' errors are independent, they add up as a Euclidean length."""
        skipped = self.skipped_value * self.absolute_weights  # all positive, so never independent
        return self.value_errors * np.sqrt(self.squared_weights) + skipped

    def worst_case(self) -> Array:
        """If all go the same way."""
        return (self.value_errors + self.skipped_value) * self.absolute_weights
