"""The course of the proximal Newton method, and its work on the coefficients. See `lasso`.

As in `newton`, Python runs `minimise` on any rows, and `small_problems` compiles it.
"""

from math import copysign, sqrt
from typing import NamedTuple, Protocol

from fastml._algebra._loops import algebra
from fastml._algebra._loops.vectors import add_multiple, list_nonzero
from fastml._arrays import Array
from fastml._jit.decorators import also_compiled, helper, inlined, native
from fastml._jit.pointers import at
from fastml._linear._loops.newton import ROUNDING

_SWEEPS, ROUNDS = 20, 15  # sweeps between two exact solves, and such rounds in a step
_EASING, _EASED_GAP = 3, 0.1  # the penalty falls by this factor whenever the gap is under that
_HALVINGS = 40  # a shorter step is lost in rounding
_ENOUGH_GAIN = 0.01  # of the predicted one: Armijo's rule
_MODEL_TOL = 0.01  # of the worst KKT violation; the model is only good for one step
DAMPING = 1e-12
GOES_ON, CUT_SHORT, FINISHED = range(3)  # see `improve`

# The worst KKT violation, on which the gap depends, and the worst per length of its column, on
# which the objective depends. In the first, a column in a large unit hides all the others.
Violations = tuple[float, float]


class Problem(Protocol):
    """The penalties are multiplied by `inflation`."""

    def objective_and_gap(self, inflation: float) -> tuple[float, float]:
        """The objective and its duality gap."""

    def record(self, objective: float, gap: float) -> bool:
        """Returns whether the fit is over."""

    def largest_correlation(self) -> float:
        """Of the features, in size."""

    def find_move(self, inflation: float) -> float:
        """Returns the gain that the loss's slope and the penalty predict for a whole step."""

    def objective_at(self, length: float, inflation: float) -> float:
        """So far along the direction."""

    def take_step(self, length: float) -> None: ...


class Model(NamedTuple):
    """A quadratic plus penalties @ |x|, with its `gradient` at x. The last three are scratch."""

    hessian: Array
    penalties: Array
    x: Array
    gradient: Array
    used: Array
    step: Array
    factor: Array


@also_compiled
def minimise(problem: Problem, may_be_separable: bool) -> None:
    """Where rows may be separable, a stronger penalty is eased off, from weights of zero.

    Otherwise the first steps would take up far too many features.
    """
    flat = 0
    inflation = max(1.0, problem.largest_correlation() / _EASING) if may_be_separable else 1.0
    while True:
        objective, gap = problem.objective_and_gap(1.0)
        if problem.record(objective, gap):
            return
        if inflation > 1:
            objective, gap = problem.objective_and_gap(inflation)
            if flat or gap < _EASED_GAP * objective:
                inflation, flat = max(1.0, inflation / _EASING), 0
                objective = problem.objective_and_gap(inflation)[0]
        predicted, length = problem.find_move(inflation), 1.0
        flat = 0 if predicted > ROUNDING * objective else flat + 1
        if flat > 2:  # rounding in the gradient now decides the gap; see `newton.minimise`
            problem.record(objective, abs(predicted))
            return
        ceiling, enough = objective * (1 + ROUNDING), _ENOUGH_GAIN * predicted
        while not problem.objective_at(length, inflation) <= ceiling - length * enough:
            length /= 2
            if length <= 0.5**_HALVINGS:
                return
        problem.take_step(length)


@native
def objective_and_gap(
    loss: float, coef: Array, penalties: Array, inflation: float, correlations: Array
) -> tuple[float, float]:
    """The gap is to the duals, scaled down until they are feasible."""
    excess, penalty, overlap = inflation, 0.0, 0.0
    for k in range(len(penalties)):
        if penalties[k] > 0:
            excess = max(excess, abs(correlations[k]) / penalties[k])
            penalty += penalties[k] * abs(coef[k])
            overlap += correlations[k] * coef[k]
    scale, penalty = inflation / excess, inflation * penalty
    return loss + penalty, loss * (1 - scale) ** 2 + penalty - scale * overlap


@inlined
def violation(x: float, penalty: float, gradient: float) -> float:
    return abs(gradient) - penalty if x == 0 else abs(gradient + copysign(penalty, x))


@inlined
def worse(worst: Violations, size: float, curvature: float) -> Violations:
    return max(worst[0], size), max(worst[1], size / sqrt(curvature))


@inlined
def is_within(worst: Violations, share: float, first: Violations) -> bool:
    return worst[0] <= share * first[0] and worst[1] <= share * first[1]


@inlined
def best_value(x: float, penalty: float, gradient: float, curvature: float) -> float:
    linear = curvature * x - gradient
    return (linear - min(max(linear, -penalty), penalty)) / curvature


@native
def list_candidates(
    coef: Array, inflation: float, correlations: Array, listed: Array, violations: Array
) -> int:
    """The features that are in use or violate KKT, with their violations. Returns how many."""
    count = 0
    for k in range(len(listed)):
        if coef[k] != 0 or abs(correlations[k]) > inflation:
            listed[count], violations[count] = k, violation(coef[k], inflation, -correlations[k])
            count += 1
    return count


@native
def prepare(model: Model, largest_cost: float) -> Violations:
    """Damping gives a minimum to directions in which no row has a loss."""
    worst, hessian = (0.0, 0.0), model.hessian
    for k in range(len(hessian)):
        hessian[k, k] += DAMPING * (hessian[k, k] if hessian[k, k] > 0 else largest_cost)
        own = violation(model.x[k], model.penalties[k], model.gradient[k])
        worst = worse(worst, own, hessian[k, k])
    return worst


@helper
def _move(model: Model, k: int, value: float) -> None:
    size = len(model.hessian)
    add_multiple(at(model.gradient, 0), value - model.x[k], at(model.hessian, k * size), size)
    model.x[k] = value


@native
def improve(model: Model, first: Violations, last: int) -> int:
    """Coordinate descent finds the signs. Unless it finishes, a linear solve for them goes on.

    Returns how it ended, which is the next call's `last`. No weight leaves zero after a solve that
    was CUT_SHORT, or it would cut the next one short too.
    """
    hessian, penalties, x, gradient, used, step, factor = model
    for _ in range(_SWEEPS):
        worst = 0.0, 0.0
        for k in range(len(hessian)):
            value = best_value(x[k], penalties[k], gradient[k], hessian[k, k])
            if hessian[k, k] > 0 and value != x[k] and (x[k] != 0 or last != CUT_SHORT):
                worst = worse(worst, abs(value - x[k]) * hessian[k, k], hessian[k, k])
                _move(model, k, value)
        if is_within(worst, _MODEL_TOL, first):
            return GOES_ON if last == CUT_SHORT else FINISHED
    count, length = list_nonzero(x, 0, len(hessian), at(used, 0)), 1.0
    for a in range(count):
        for b in range(a + 1):
            factor[a, b] = hessian[used[a], used[b]]
        step[a] = -gradient[used[a]] - copysign(penalties[used[a]], x[used[a]])
    algebra.factor_and_solve(factor, count, at(step, 0))
    for a in range(count):  # the step ends where a sign would change
        if x[used[a]] * step[a] < 0 and penalties[used[a]] > 0:
            length = min(length, -x[used[a]] / step[a])
    for a in range(count):
        k = used[a]
        stops = x[k] * step[a] < 0 and penalties[k] > 0 and -x[k] / step[a] <= length
        _move(model, k, 0.0 if stops else x[k] + length * step[a])
    return CUT_SHORT if length < 1 else GOES_ON


@native
def penalty_at(coef: Array, direction: Array, length: float, penalties: Array) -> float:
    penalty = 0.0
    for k in range(len(penalties)):
        penalty += penalties[k] * abs(coef[k] + length * direction[k])
    return penalty


@native
def predicted_gain(start: Array, x: Array, penalties: Array, correlations: Array) -> float:
    """Of the move from `start` to x."""
    gain = 0.0
    for k in range(len(penalties)):
        gain += correlations[k] * (x[k] - start[k]) + penalties[k] * (abs(start[k]) - abs(x[k]))
    return gain
