"""Weighted means and variances of the columns and of the target, joined over all parts."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastml._arrays import Array, dot, require_squarable
from fastml._linear._loops.descent import Coordinates
from fastml._linear.design import Design
from fastml._linear.examples import Examples, Part

_ROUNDING = 1e-14  # of a column's mean
_SMALLEST_TARGETS = 1e-159  # their squares keep five digits


@dataclass
class ColumnMoments:
    """The columns' weighted means and variances, from rows of total weight `mass`."""

    mass: float
    means: Array
    variances: Array

    @classmethod
    def of(cls, examples: Examples) -> "ColumnMoments":
        return reduce(cls.joined, examples.each(cls._of_part))

    @classmethod
    def _of_part(cls, part: Part) -> "ColumnMoments":
        assert isinstance(part.design, Design)
        shift = part.sample_mean()
        first, second = part.design.moments(part.weights / part.mass, shift)
        require_squarable(second)
        return cls(part.mass, shift + first, np.maximum(second - first * first, 0))

    def joined(self, other: "ColumnMoments") -> "ColumnMoments":
        share, jump = other.mass / (self.mass + other.mass), other.means - self.means
        variances = (1 - share) * (self.variances + share * jump * jump) + share * other.variances
        return ColumnMoments(self.mass + other.mass, self.means + share * jump, variances)

    def coordinates(self, fit_intercept: bool) -> Coordinates:
        """Columns get unit deviation. With an intercept they are centred, and constants vanish."""
        deviations = np.sqrt(self.variances)
        varies = deviations > _ROUNDING * np.abs(self.means)
        # Without an intercept, a constant column plays its part.
        sizes = np.where(varies, deviations, 0.0 if fit_intercept else np.abs(self.means))
        scales = np.divide(1, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
        return Coordinates(self.means * fit_intercept, scales, float(fit_intercept))


class ColumnOffsets(NamedTuple):
    """Of the means of the columns that lie over one deviation from zero."""

    in_deviations: float = 0.0  # the sum of their sizes
    length: float = 0.0  # as a vector


def column_offsets(examples: Examples) -> ColumnOffsets:
    """Roughly, from a sample."""
    sample = examples.sample()
    if not isinstance(sample, np.ndarray):  # such a column is over half full
        columns, counts = np.unique(sample.indices, return_counts=True)
        sample = sample[:, columns[2 * counts > sample.shape[0]]].toarray()
    means = sample.sum(axis=0) / len(sample)
    deviations = np.sqrt(np.square(sample - means).sum(axis=0) / len(sample))
    are_far = (deviations < (sizes := np.abs(means))) & (deviations > _ROUNDING * sizes)
    sizes = sizes[are_far]
    return ColumnOffsets(dot(sizes, 1 / deviations[are_far]), math.sqrt(dot(sizes, sizes)))


@dataclass
class TargetMoments:
    mass: float
    mean: float
    deviation: float

    @classmethod
    def of(cls, examples: Examples) -> "TargetMoments":
        masses, means, variances = np.array(examples.each(_target_moments)).T
        shares = masses / masses.sum()
        with np.errstate(over="ignore", invalid="ignore"):
            mean = means[0] + dot(shares, means - means[0])
            variance = dot(shares, variances + np.square(means - mean))
            require_squarable(variance + mean * mean)
        return cls(float(masses.sum()), float(mean), float(np.sqrt(variance)))


def _target_moments(part: Part) -> tuple[float, float, float]:
    first = float(part.y[part.weights.argmax()])  # so that a constant target's mean is exact
    with np.errstate(over="ignore", invalid="ignore"):
        offsets, shares = np.subtract(part.y, first, dtype=np.float64), part.weights / part.mass
        offsets -= (mean := dot(shares, offsets))
        return part.mass, first + mean, dot(shares, np.square(offsets, out=offsets))


def squares_underflow(examples: Examples, size: float, epsilon: float = 0.0) -> bool:
    """Whether the loss at zero is lost to underflow. `size` is the targets' root mean square."""
    return size < _SMALLEST_TARGETS and any(examples.each(_has_target_beyond, epsilon))


def require_no_underflow(examples: Examples, target: TargetMoments, epsilon: float) -> None:
    """An objective that underflows has no gap, so a model of zeros would pass for the optimum."""
    if squares_underflow(examples, math.hypot(target.mean, target.deviation), epsilon):
        raise ValueError("y has values too small to square in float64. Scale the data.")


def _has_target_beyond(part: Part, epsilon: float) -> bool:
    return bool((np.abs(part.y[part.weights > 0]) > epsilon).any())
