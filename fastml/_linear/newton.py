"""Newton's method for L2-penalised SVMs, inside an augmented Lagrangian where that helps.

    minimise  strengths @ planes² / 2 + loss

With `pulled` = sum of cost x dual x row, the gradient is strengths x planes - pulled, and the
duality gap is the loss's own part plus gradient² / (2 strengths). Each round smooths the loss
around the current duals, less widely than the last. A kink needs that; so does any loss when rows
sit so close to the margin that every step changes which of them count.
"""

import math

import numpy as np

from fastml._arrays import Array, inner
from fastml._linear.directions import Directions
from fastml._linear.losses import SmoothedLoss
from fastml._linear.objective import ROUNDING, Account

_INNER_SHARE = 0.3  # of the duals' drift, under which the smoothed problem counts as solved
_NARROWING, _WIDENING = 4, 30  # widening is the way out of trouble, so it is the bolder
_EASY_STEPS, _HARD_STEPS = 8, 50  # in one round: narrow after fewer, widen after more
_NEGLIGIBLE_WIDTH = 0.1  # beside a squared loss's own softness
_IDLE_ROUNDS = 12  # without progress; after that, rounding is taken to be the cause
_SEARCH_STEPS = 50  # as many halvings as float64 has bits
_PROGRESS = 0.99  # of the least drift so far
_LEVEL = 0.1  # of the first slope; a finer line search saves no steps


def solve_by_newton(
    loss: SmoothedLoss, planes: Array, strengths: Array, account: Account, tilt: float = 0.0
) -> None:
    """Improve `planes`, starting also from the loss's duals. The loss gains tilt x intercept."""
    size, directions = len(strengths), Directions(loss, strengths)
    live, direction = planes[:, :size], np.zeros_like(planes)
    pulled = loss.place(planes)[:, :size]
    pulled[0, -1] -= tilt

    def standing() -> tuple[Array, float, float, float]:
        (value, loss_gap), gradient = loss.measure(), strengths * live - pulled
        objective = value + inner(live, strengths * live) / 2 + tilt * live[0, -1]
        return (
            gradient,
            objective,
            loss_gap,
            loss_gap + _gradient_gap(loss, gradient, strengths, live),
        )

    def advance(length: float) -> None:
        pulled[:] += loss.advance(length)[:, :size]

    width = 0.0
    if not loss.smooth:
        _, objective, _, gap = standing()
        if account.record(planes, objective, gap):
            return
        width = min(gap, objective) / loss.mass
    if loss.design.is_squat:  # as gentle as coordinate descent, at first
        lengths, rows = loss.lengths()
        width = max(width, lengths / rows / _WIDENING)
    loss.set_width(width, reanchor=True)
    advance(0.0)

    steps = idle = flat = 0
    least_drift = math.inf
    while True:
        gradient, objective, loss_gap, gap = standing()
        if account.record(planes, objective, gap):
            return
        move = direction[:, :size] = directions.against(gradient, account)
        decrement = -inner(gradient, move)
        flat = 0 if decrement > ROUNDING * objective else flat + 1
        if steps >= _HARD_STEPS:
            loss.set_width(_WIDENING * (loss.width or 1.0), reanchor=False)
            advance(0.0)
            steps = 0
            continue
        if loss.width and loss_gap > account.aim * objective / 2 and idle < _IDLE_ROUNDS:
            drift = loss.drift()
            if flat > 1 or decrement < _INNER_SHARE * drift:
                # Rounds without a step cost no iteration, so they are counted here.
                idle = 0 if drift < _PROGRESS * least_drift or (steps and not flat) else idle + 1
                least_drift = min(least_drift, drift)
                width = loss.width / (_NARROWING if steps <= _EASY_STEPS else 1)
                negligible = loss.smooth and width < _NEGLIGIBLE_WIDTH
                loss.set_width(0.0 if negligible else width, reanchor=True)
                advance(0.0)
                steps = flat = 0
                continue
        if flat > 2:
            # On unscaled columns rounding swamps the gradient's length, but not this estimate.
            account.record(planes, objective, loss_gap + abs(decrement) / 2)
            return
        loss.aim(direction)
        rate, bend = inner(live, strengths * move), inner(move, strengths * move)
        length = _search(loss, rate + tilt * move[0, -1], bend, decrement, objective)
        flat += 3 * (length == 0)
        planes += length * direction
        advance(length)
        steps, account.iterations = steps + 1, account.iterations + 1


def _gradient_gap(loss: SmoothedLoss, gradient: Array, strengths: Array, planes: Array) -> float:
    if loss.centre is None:
        return inner(gradient, gradient / strengths) / 2
    centred = loss.centred(gradient)[:, :-1]
    return inner(centred, centred) / 2 + loss.imbalance(gradient, planes)


def _search(
    loss: SmoothedLoss, rate: float, bend: float, decrement: float, objective: float
) -> float:
    """A length in [0, 1] near the minimum of the loss plus rate x length + bend x length² / 2."""
    ceiling: float | None = None
    low, high, length = 0.0, 1.0, 1.0
    for _ in range(_SEARCH_STEPS):
        value, slope, curvature = loss.along(length)
        slope, curvature = slope + rate + length * bend, curvature + bend
        if slope <= 0 and (length == 1 or slope >= -_LEVEL * decrement):
            return length
        if 0 < slope <= _LEVEL * decrement:  # just past the minimum, unless that was long ago
            ceiling = loss.along(0.0)[0] + ROUNDING * objective if ceiling is None else ceiling
            if value + length * (rate + length * bend / 2) <= ceiling:
                return length
        low, high = (length, high) if slope < 0 else (low, length)
        guess = length - slope / curvature if curvature > 0 else low
        length = guess if low < guess < high else math.sqrt(low * high) or high / 8
    return low
