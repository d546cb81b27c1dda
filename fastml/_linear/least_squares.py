"""The cost J = mean(error²) / 2 as gradient descent sees it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastml._arrays import Array, dot
from fastml._linear.cholesky import Cholesky
from fastml._linear.design import NOTHING, Design, require_squarable
from fastml._native import descent
from fastml._native.descent import Coordinates

_NARROW = 1024  # features
_EPOCHS_PER_FEATURE = 1 / 16  # X'X costs about as much as this many passes
_SHIFT_NEEDED = 1e3  # a column's mean over its deviation, from which unshifted products lose digits
_POWER_STEPS = 20
_PROBE_STEPS = 10


@dataclass
class Spread:
    """The columns' weighted means and variances, from rows of total weight `mass`."""

    mass: float
    means: Array
    variances: Array

    @classmethod
    def of(cls, design: Design, weights: Array) -> "Spread":
        mass, shift = float(weights.sum()), design.sample_mean(weights)
        first, second = design.moments(weights / mass, shift)
        require_squarable(second)
        return cls(mass, shift + first, np.maximum(second - first * first, 0))

    def joined(self, other: "Spread") -> "Spread":
        share, jump = other.mass / (self.mass + other.mass), other.means - self.means
        variances = (1 - share) * (self.variances + share * jump * jump) + share * other.variances
        return Spread(self.mass + other.mass, self.means + share * jump, variances)

    def coordinates(self, fit_intercept: bool) -> Coordinates:
        """Columns get unit deviation. With an intercept they are centred, and constants vanish."""
        deviations = np.sqrt(self.variances)
        varies = deviations > 1e-14 * np.abs(self.means)
        # Without an intercept, a constant column plays its part.
        sizes = np.where(varies, deviations, 0.0 if fit_intercept else np.abs(self.means))
        scales = np.divide(1, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
        return Coordinates(self.means * fit_intercept, scales, float(fit_intercept))


def raw_coordinates(features: int, fit_intercept: bool) -> Coordinates:
    return Coordinates(np.zeros(features), np.ones(features), float(fit_intercept))


class LeastSquares:
    """J of `theta`: the weights in the given coordinates, then the intercept."""

    def __init__(self, design: Design, y: Array, weights: Array, coordinates: Coordinates) -> None:
        self.design, self.y, self.weights, self.coordinates = design, y, weights, coordinates
        self.shares = weights / weights.sum()
        self.cost_at_zero = dot(self.shares * y, y) / 2
        require_squarable(self.cost_at_zero)
        self.quadratic: tuple[Array, Array] | None = (
            None  # J = J(0) - pull.theta + theta.H.theta / 2
        )

    def summarise_if_narrow(self, epochs: int) -> None:
        """One pass for the Hessian and the pull, after which an epoch needs no data."""
        design, (shift, scales, bias) = self.design, self.coordinates
        size = design.features
        if size > min(_NARROW, epochs / _EPOCHS_PER_FEATURE) or size * size > max(
            4096, design.X.size
        ):
            return
        centre = np.zeros(size) if design.sparse else design.sample_mean(self.weights)
        if design.sparse and (np.abs(shift * scales) > _SHIFT_NEEDED).any():
            return
        products = design.products(self.shares, shift=centre, targets=self.y)
        require_squarable(products)
        self._centred = centre, products[:-1].copy()
        for side in (products, products.T):  # change the coordinates of the rows, then the columns
            side[:size] = (side[:size] + (centre - shift)[:, None] * side[size]) * scales[:, None]
            side[size] *= bias
        self.quadratic = np.ascontiguousarray(products[:-1, :-1]), products[:-1, -1].copy()

    def plane(self, theta: Array, coordinates: Coordinates | None = None) -> Array:
        plane = self.design.planes(1)[0]
        descent.to_plane(coordinates or self.coordinates, theta, plane)
        return plane

    def theta(self, plane: Array) -> Array:
        """The inverse of `plane`."""
        shift, scales, bias = self.coordinates
        weights = plane[: len(shift)]
        scaled = np.divide(weights, scales, out=np.zeros(len(shift)), where=scales != 0)
        return np.append(scaled, bias * (plane[len(shift)] + dot(shift, weights)))

    def cost_and_gradient(self, theta: Array) -> tuple[float, Array]:
        return self._pass(self.plane(theta), self.y, self.coordinates)

    def _pass(self, plane: Array, targets: Array, coordinates: Coordinates) -> tuple[float, Array]:
        sums, squares = self.design.combine_residuals(plane, targets, self.shares)
        gradient = np.empty(self.design.features + 1)
        descent.to_gradient(coordinates, sums, 1.0, gradient)
        return squares / 2, gradient

    @cached_property
    def curvature(self) -> float:
        """The Hessian's largest eigenvalue, by power iteration. Half of it would be safe enough."""
        vector, length = np.random.default_rng(0).normal(size=self.design.features + 1), 1.0
        for _ in range(_POWER_STEPS):
            vector /= np.abs(vector).max()
            vector /= np.sqrt(dot(vector, vector))
            if self.quadratic is None:
                vector = self._pass(self.plane(vector), NOTHING, self.coordinates)[1]
            else:
                vector = np.einsum("ij,j->i", self.quadratic[0], vector)
            require_squarable(length := np.sqrt(dot(vector, vector)))
            if length == 0:
                return 1.0
        return float(length)

    def batch_curvature(self, batch: int) -> float:
        """What a random batch may meet: between the whole data's curvature and one row's."""
        shift, scales, bias = self.coordinates
        steepest = float(((self.design.squared_lengths(shift, scales) + bias) * self.weights).max())
        average = self.curvature * float(self.weights.mean())
        return average + max(0.0, steepest - average) / min(batch, self.design.rows)

    def exceeds_minimum_by(self, theta: Array, amount: float) -> bool:
        """Whether least squares is found to lower J by more than `amount`."""
        plane, bias, size = self.plane(theta), self.coordinates.bias, self.design.features
        if self.quadratic is not None:
            hessian, pull = self.quadratic
            if bias:  # offsets would hide directions from the raw Hessian
                centre, products = self._centred
                hessian, pull = products[:, :-1], products[:, -1]
                theta = np.append(plane[:size], plane[size] + dot(centre, plane[:size]))
            gradient = np.einsum("ij,j->i", hessian, theta) - pull
            step = Cholesky(np.array(hessian), self.design.team).solve(gradient)
            return dot(gradient, step) / 2 > amount

        # A few conjugate-gradient steps on standardised columns.
        coordinates = Spread.of(self.design, self.weights).coordinates(bool(bias))
        gradient = self._pass(plane, self.y, coordinates)[1]
        direction, steepness = gradient, dot(gradient, gradient)
        for _ in range(_PROBE_STEPS):
            half_curvature, bend = self._pass(
                self.plane(direction, coordinates), NOTHING, coordinates
            )
            if not half_curvature > 0:
                break
            length = steepness / (2 * half_curvature)
            if (amount := amount - length * steepness / 2) < 0:
                return True
            gradient = gradient - length * bend
            steepness, before = dot(gradient, gradient), steepness
            direction = gradient + steepness / before * direction
        return False
