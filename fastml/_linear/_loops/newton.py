"""The course of Newton's method for L2-penalised SVMs: its rounds, steps and line searches.

A kink needs an augmented Lagrangian, and so does any loss when rows sit so close to the margin that
every step changes which of them count. In each round the duals become the Lagrange multipliers, and
the loss is smoothed around them, less than before.

Only numbers pass between this and a `Problem`. So Python runs it on rows that lie anywhere, and
`small_problems` compiles it.
"""

from math import inf, sqrt
from typing import NamedTuple, Protocol

from fastml._jit.decorators import also_compiled

ROUNDING = 1e-15  # of the objective
FULL_PRECISION = 1e-13  # a gap this small meets any tol
WIDENING = 30  # the way out of trouble, so it is bolder than the loss's narrowing
_INNER_SHARE = 0.3  # of a multiplier update's gain; below, the smoothed problem counts as solved
_EASY_STEPS, _HARD_STEPS = 8, 50  # in one round: narrow after fewer, widen after more
_NEGLIGIBLE_SMOOTHING = 0.1  # beside a squared loss's own diagonal
_IDLE_ROUNDS = 12  # without progress; after that, rounding is taken to be the cause
_LINE_SEARCH_STEPS = 50  # as many halvings as float64 has bits
_PROGRESS = 0.99  # of the least gain so far
_WOLFE_SLOPE = 0.1  # of the first slope; a finer line search saves no steps


class Smoothing(NamedTuple):
    """The last four are those of a `SmoothedLoss`."""

    least_at_first: float
    smooth: bool
    mass: float
    narrowing: float
    score_scale: float


class Problem(Protocol):
    """See `SmoothedLoss` for the methods that it has too."""

    def evaluate(self) -> tuple[float, float, float]:
        """The objective, the loss's part of the duality gap, and all of it."""

    def record(self, objective: float, gap: float) -> bool:
        """Returns whether the fit is over."""

    def target_gap(self) -> float:
        """As a share of the objective."""

    def set_smoothing(self, smoothing: float, update: bool) -> None:
        """The duals follow at once."""

    def multiplier_gain(self) -> float: ...

    def find_direction(self) -> float:
        """At the point last evaluated. Returns the objective's fall along it, to first order."""

    def begin_line(self) -> tuple[float, float]:
        """Score the direction. Returns the penalty's slope and curvature along it."""

    def line_derivatives(self, length: float) -> tuple[float, float, float]: ...

    def take_step(self, length: float) -> None: ...


@also_compiled
def minimise(problem: Problem, schedule: Smoothing) -> None:
    smoothing = 0.0
    if not schedule.smooth:
        objective, _, gap = problem.evaluate()
        if problem.record(objective, gap):
            return
        smoothing = min(gap, objective) / schedule.mass
    smoothing = max(smoothing, schedule.least_at_first)
    problem.set_smoothing(smoothing, True)

    steps = idle = flat = 0
    least_gain = inf
    while True:
        objective, loss_gap, gap = problem.evaluate()
        if problem.record(objective, gap):
            return
        decrement = problem.find_direction()
        flat = 0 if decrement > ROUNDING * objective else flat + 1
        if steps >= _HARD_STEPS:
            smoothing, steps = WIDENING * (smoothing or 1.0), 0
            problem.set_smoothing(smoothing, False)
            continue
        if smoothing and loss_gap > problem.target_gap() * objective / 2 and idle < _IDLE_ROUNDS:
            gain = problem.multiplier_gain()
            if flat > 1 or decrement < _INNER_SHARE * gain:
                # Rounds without a step cost no iteration, so they are counted here. A smoothing
                # wider than the scores, as long rows start with, leaves little for a step to do.
                has_gained = gain < _PROGRESS * least_gain or (steps > 0 and not flat)
                idle = 0 if has_gained or smoothing > min(1.0, schedule.score_scale) else idle + 1
                least_gain = min(least_gain, gain)
                smoothing /= schedule.narrowing if steps <= _EASY_STEPS else 1
                if schedule.smooth and smoothing < _NEGLIGIBLE_SMOOTHING:
                    smoothing = 0.0
                problem.set_smoothing(smoothing, True)
                steps = flat = 0
                continue
        if flat > 2:
            # On unscaled columns rounding swamps the gradient's length, but not this estimate.
            problem.record(objective, loss_gap + abs(decrement) / 2)
            return
        length = _line_search(problem, decrement, objective)
        problem.take_step(length)
        steps, flat = steps + 1, flat + 3 * (length == 0)


@also_compiled
def _line_search(problem: Problem, decrement: float, objective: float) -> float:
    """A length in [0, 1] near the smoothed objective's minimum along the direction."""
    linear, quadratic = problem.begin_line()
    low, high, length, ceiling = 0.0, 1.0, 1.0, inf
    for _ in range(_LINE_SEARCH_STEPS):
        value, slope, curvature = problem.line_derivatives(length)
        slope, curvature = slope + linear + length * quadratic, curvature + quadratic
        if slope <= 0 and (length == 1 or slope >= -_WOLFE_SLOPE * decrement):
            return length
        if 0 < slope <= _WOLFE_SLOPE * decrement:  # just past the minimum, unless that was long ago
            if ceiling == inf:
                ceiling = problem.line_derivatives(0.0)[0] + ROUNDING * objective
            if value + length * (linear + length * quadratic / 2) <= ceiling:
                return length
        low, high = (length, high) if slope < 0 else (low, length)
        guess = length - slope / curvature if curvature > 0 else low
        length = guess if low < guess < high else sqrt(low * high) or high / 8
    return low
