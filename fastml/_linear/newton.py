"""Newton's method for L2-penalised SVMs, on rows that lie anywhere. `_loops.newton` has its course.

    minimise  penalties @ coefs² / 2 + loss + intercept_cost x intercept

On a squared loss this is the finite Newton method of Keerthi and DeCoste (2005). With `dual_sum` =
sum of cost x dual x row, the gradient is penalties x coefs - dual_sum, and the duality gap is the
loss's own part plus gradient² / (2 penalties).
"""

import math
from collections.abc import Callable

import numpy as np

from fastml._arrays import Array, inner
from fastml._linear._loops.newton import WIDENING, Smoothing, minimise
from fastml._linear.losses import SmoothedLoss
from fastml._linear.objective import ConvergenceMonitor

# From a gradient to Newton's direction.
_Against = Callable[[Array, ConvergenceMonitor], Array]


def solve_by_newton(
    loss: SmoothedLoss, coefs: Array, penalties: Array, monitor: ConvergenceMonitor,
    intercept_cost: float, against: _Against,
) -> None:  # fmt: skip
    """Improve `coefs`, starting also from the loss's duals. A free intercept may have a cost."""
    minimise(_Problem(loss, coefs, penalties, monitor, intercept_cost, against), smoothing_of(loss))


def smoothing_of(loss: SmoothedLoss) -> Smoothing:
    """Wide rows start as gently as coordinate descent, and so do good duals.

    The small gap of those would smooth a kink so little that few rows stayed on the margin, and
    each step brings only some of the others back.
    """
    least, is_wide = 0.0, loss.design.is_wide
    if is_wide or (not loss.smooth and loss.has_duals):
        lengths, rows = loss.lengths().tolist()
        least = min(lengths / rows / WIDENING, math.inf if is_wide else loss.score_scale)
    return Smoothing(least, loss.smooth, float(loss.mass), loss.narrowing, float(loss.score_scale))


class _Problem:
    def __init__(
        self, loss: SmoothedLoss, coefs: Array, penalties: Array, monitor: ConvergenceMonitor,
        intercept_cost: float, against: _Against,
    ) -> None:  # fmt: skip
        self._loss, self._coefs, self._penalties, self._monitor = loss, coefs, penalties, monitor
        self._intercept_cost, self._against = intercept_cost, against
        self._size, self._direction = len(penalties), np.zeros_like(coefs)
        self._weights, self._move = coefs[:, : self._size], self._direction[:, : self._size]
        self._dual_sum = loss.start_at(coefs)[:, : self._size]
        self._dual_sum[0, -1] -= intercept_cost

    def evaluate(self) -> tuple[float, float, float]:
        loss, w, penalties = self._loss, self._weights, self._penalties
        (value, loss_gap), slopes = loss.value_and_gap(), penalties * w
        self._gradient = slopes - self._dual_sum
        gap = loss.gradient_gap(self._gradient, penalties, w)
        objective = value + inner(w, slopes) / 2 + self._intercept_cost * w[0, -1]
        return objective, loss_gap, loss_gap + gap

    def record(self, objective: float, gap: float) -> bool:
        return self._monitor.record(self._coefs, objective, gap)

    def target_gap(self) -> float:
        return self._monitor.target_gap

    def set_smoothing(self, smoothing: float, update: bool) -> None:
        self._loss.set_smoothing(smoothing, update)
        self._advance(0.0)

    def multiplier_gain(self) -> float:
        return self._loss.multiplier_gain()

    def find_direction(self) -> float:
        self._move[:] = self._against(self._gradient, self._monitor)
        return -inner(self._gradient, self._move)

    def begin_line(self) -> tuple[float, float]:
        self._loss.set_direction(self._direction)
        move, slopes = self._move, self._penalties * self._move
        linear = inner(self._weights, slopes) + self._intercept_cost * move[0, -1]
        return linear, inner(move, slopes)

    def line_derivatives(self, length: float) -> tuple[float, float, float]:
        value, slope, curvature = self._loss.line_derivatives(length)
        return value, slope, curvature

    def take_step(self, length: float) -> None:
        self._coefs += length * self._direction
        self._advance(length)
        self._monitor.iterations += 1

    def _advance(self, length: float) -> None:
        self._dual_sum += self._loss.advance(length)[:, : self._size]
