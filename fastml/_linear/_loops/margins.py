"""The hinge and epsilon-insensitive losses of the linear SVMs, plain and squared.

With r = target - score, each is  max over u of  u r - epsilon |u| - diagonal u² / 2,  where u lies
in a box. The best u is the row's dual variable, and the model is the sum of cost x dual x row.
Subtracting  smoothing (u - multiplier)² / 2  smooths the kink. That is one step of an augmented
Lagrangian, and with smoothing = cost x |row|² it is a step of dual coordinate descent (Hsieh et
al., 2008; for regression, Ho and Lin, 2012).

Vectors with a number per row are padded with zeros to whole groups of ROW_LANES. Such rows have no
loss, whatever their cost.
"""

from math import copysign
from typing import NamedTuple

from fastml._algebra._loops.rows import ROW_BYTES, Rows, add_row, prefetch_row, row_dot
from fastml._arrays import Array
from fastml._jit.decorators import helper, inlined, native, with_compiled_methods
from fastml._jit.pointers import at, at_address, on_stack, prefetch
from fastml._jit.simd import (
    ROW_LANES,
    Vector,
    filled,
    if_greater,
    larger,
    load,
    load_row,
    smaller,
    store,
    total,
    with_sign,
)
from fastml._runtime._loops.sharing import Part, shared

_ONE_LANE = 8  # bytes
ROWS_AHEAD = 3  # rows fetched early; wide ones take long
LEAST_SMOOTHING = 1e-200  # an empty row's dual goes straight to its limit
SHRUNK = -1.0
_LONG_STREAK, _LONGEST_STREAK = 16, 500  # steps; between them, the steps grow ever longer


@with_compiled_methods
class MarginRows(NamedTuple):
    """A dual may reach `bound` on its target's side of zero, and `opposite_bound` on the other.

    A `cost_step` of 0 gives every row the first cost; with 1, each has its own.
    """

    targets: Array
    costs: Array
    cost_step: int
    epsilon: float
    diagonal: float
    bound: float
    opposite_bound: float

    def take_steps(
        self, X: Rows, order: Array, state: "CoordinateState", rule: "StepRule", sums: Array
    ) -> None:
        _coordinate_steps(X, order, self, state, rule, sums)


class RowState(NamedTuple):
    """Of shape (outputs, padded rows). `moves` is the search direction's change in the scores."""

    scores: Array
    moves: Array
    duals: Array
    multipliers: Array
    smoothing: float


class CoordinateState(NamedTuple):
    """`lengths` are the rows' squared norms, and `bias` is the squared constant feature."""

    lengths: Array
    bias: float
    features: int
    coefs: Array
    duals: Array
    gains: Array  # about twice what each row's last step gained, or SHRUNK
    streaks: Array  # with one output: each row's latest steps in one direction, with their sign
    rivals: Array  # with several: marks each row's classes that are not shrunk
    listed: Array  # room for one row's rivals


class StepRule(NamedTuple):
    """A row that would not move even if its score were off by `slack` is shrunk.

    A step takes its row's curvature times `curvature_share`. Any share over a half still lowers
    the objective, and one under 1 over-relaxes the step.
    """

    slack: float
    curvature_share: float


@inlined
def _group(margin: MarginRows, k: int) -> tuple[Vector, Vector]:
    """The targets and costs of the rows from k on."""
    targets = load_row(at(margin.targets, 0), k, None)
    return targets, load(at(margin.costs, 0), k * margin.cost_step, ROW_BYTES)


@inlined
def _bound(margin: MarginRows, target: Vector, direction: Vector) -> Vector:
    return if_greater(with_sign(1.0, target) * direction, 0.0, margin.bound, margin.opposite_bound)


@inlined
def _best_dual(
    margin: MarginRows, target: Vector, residual: Vector, multiplier: Vector, smoothing: float
) -> tuple[Vector, Vector]:
    """The best dual, and its derivative with respect to the residual."""
    shifted, gain = residual + multiplier * smoothing, 1 / (margin.diagonal + smoothing)
    size, largest = (abs(shifted) - margin.epsilon) * gain, _bound(margin, target, shifted)
    slope = if_greater(size, 0.0, if_greater(largest, size, gain, 0.0), 0.0)
    return with_sign(smaller(larger(0.0, size), largest), shifted), slope


@inlined
def _dual_value(margin: MarginRows, residual: Vector, dual: Vector) -> Vector:
    return dual * (residual - dual * (margin.diagonal / 2)) - abs(dual) * margin.epsilon


@inlined
def _loss(margin: MarginRows, target: Vector, residual: Vector) -> Vector:
    excess = if_greater(
        _bound(margin, target, residual), 0.0, larger(0.0, abs(residual) - margin.epsilon), 0.0
    )
    return excess * excess if margin.diagonal else excess


@shared
def value_and_gap(part: Part, margin: MarginRows, state: RowState) -> None:
    """Add the loss of the part's groups, and their part of the duality gap."""
    (start, stop, _), sums = part, at_address(part[2], state.scores)
    scores, duals = state.scores, state.duals
    losses = gaps = filled(scores, 0.0, ROW_BYTES)
    for k in range(start * ROW_LANES, stop * ROW_LANES, ROW_LANES):
        target, cost = _group(margin, k)
        residual = target - load(at(scores, 0), k, ROW_BYTES)
        loss = _loss(margin, target, residual)
        losses = losses + cost * loss
        gaps = gaps + cost * (
            loss - _dual_value(margin, residual, load(at(duals, 0), k, ROW_BYTES))
        )
    sums[0] += total(losses)
    sums[1] += total(gaps)


@shared
def line_derivatives(part: Part, margin: MarginRows, state: RowState, length: float) -> None:
    """Add the smoothed loss at scores + length x moves, and its two derivatives by length."""
    (start, stop, _), sums = part, at_address(part[2], state.scores)
    scores, moves, _, multipliers, smoothing = state
    values = slopes = curvatures = filled(scores, 0.0, ROW_BYTES)
    for k in range(start * ROW_LANES, stop * ROW_LANES, ROW_LANES):
        target, cost = _group(margin, k)
        move, multiplier = load(at(moves, 0), k, ROW_BYTES), load(at(multipliers, 0), k, ROW_BYTES)
        residual = target - load(at(scores, 0), k, ROW_BYTES) - move * length
        dual, slope = _best_dual(margin, target, residual, multiplier, smoothing)
        values = values + cost * (
            _dual_value(margin, residual, dual)
            - (dual - multiplier) * (dual - multiplier) * (smoothing / 2)
        )
        slopes = slopes - cost * dual * move
        curvatures = curvatures + cost * slope * move * move
    sums[0] += total(values)
    sums[1] += total(slopes)
    sums[2] += total(curvatures)


@shared
def advance(part: Part, margin: MarginRows, state: RowState, length: float) -> None:
    """Move the scores and update the duals. `moves` becomes the change in cost x dual."""
    start, stop, _ = part
    scores, moves, duals, multipliers, smoothing = state
    for k in range(start * ROW_LANES, stop * ROW_LANES, ROW_LANES):
        target, cost = _group(margin, k)
        score = load(at(scores, 0), k, ROW_BYTES) + load(at(moves, 0), k, ROW_BYTES) * length
        multiplier = load(at(multipliers, 0), k, ROW_BYTES)
        dual = _best_dual(margin, target, target - score, multiplier, smoothing)[0]
        store(at(scores, 0), k, score)
        store(at(moves, 0), k, cost * (dual - load(at(duals, 0), k, ROW_BYTES)))
        store(at(duals, 0), k, dual)


@native
def score_and_add_changes(
    X: Rows, margin: MarginRows, start: int, stop: int, state: RowState, coef: Array,
    shape: tuple[int, int], length: float, sums: Array,
) -> None:  # fmt: skip
    """Write [X, 1] @ coef to the moves, or if `length` is zero, to the scores.

    While the rows are at hand, `sums` gets the change in the dual sum that an `advance` by that
    length would make without smoothing.
    """
    (rows, features), constant, changes = shape, 0.0, on_stack(coef, ROW_BYTES)
    scores, duals = at(state.scores, 0), at(state.duals, 0)
    out = at(state.moves, 0) if length else scores
    for k in range(start * ROW_LANES, stop * ROW_LANES, ROW_LANES):
        end = min(k + ROW_LANES, rows)
        for row in range(k, end):
            prefetch_row(X, min(row + 2 * ROW_LANES, rows - 1), row)
            out[row] = row_dot(X, row, at(coef, 0)) + coef[features]
        (target, cost), old = _group(margin, k), load(duals, k, ROW_BYTES)
        score = load(scores, k, ROW_BYTES) + load(out, k, ROW_BYTES) * length
        store(changes, 0, cost * (_best_dual(margin, target, target - score, old, 0.0)[0] - old))
        for row in range(k, end):
            if changes[row - k] != 0:
                add_row(X, row, changes[row - k], at(sums, 0))
                constant += changes[row - k]
    sums[features] += constant


@shared
def curvature_changes(
    part: Part, margin: MarginRows, state: RowState, gain: float, last_gain: float, marks: Array
) -> None:
    """Write to `moves` each row's change in curvature, which is cost x gain while its dual is free.

    `marks` keeps which were. `sums` counts the rows with a curvature, and those with a change.
    """
    (start, stop, _), sums = part, at_address(part[2], state.scores)
    curved = changed = 0
    own, marked, out = at(state.duals, 0), at(marks, 0), at(state.moves, 0)
    costs = at(margin.costs, 0)
    for row in range(start * ROW_LANES, stop * ROW_LANES):
        free = (own[row] != 0) & (abs(own[row]) < margin.bound)
        change = (gain if free else 0.0) - (last_gain if marked[row] else 0.0)
        out[row], marked[row] = change * (costs[row] if margin.cost_step else costs[0]), free
        curved += free
        changed += change != 0
    sums[0] += curved
    sums[1] += changed


@helper
def _coordinate_steps(
    X: Rows, order: Array, margin: MarginRows, state: CoordinateState, rule: StepRule, sums: Array
) -> None:
    """Take a step in the dual of each row in `order`.

    sums[0] adds up the rows' gaps as they are met, and sums[1] is the largest move of a score,
    before any over-relaxation. sums[2] counts the work, in steps with nothing shrunk.
    """
    (lengths, bias, features, coefs, duals, gains, streaks, _, _), (slack, share) = state, rule
    coef, intercept, last = at(coefs, 0), coefs[0, features], len(order) - 1
    for place in range(len(order)):
        row, soon = order[place], order[min(place + ROWS_AHEAD, last)]
        prefetch_row(X, soon, order[min(place + 2 * ROWS_AHEAD, last)])
        prefetch(at(duals, 0), soon)
        cost, old = margin.costs[row * margin.cost_step], filled(coef, duals[0, row], _ONE_LANE)
        target = filled(coef, margin.targets[row], _ONE_LANE)
        residual = target - (row_dot(X, row, coef) + intercept)
        # Rows that contradict each other push their duals the same way, step after step.
        streak = min(abs(streaks[row]), _LONGEST_STREAK)
        own_share = 0.5 + 1 / streak if streak > _LONG_STREAK else share
        smoothing = max(cost * (lengths[row] + bias) * own_share, LEAST_SMOOTHING)
        sums[0] += cost * total(
            _loss(margin, target, residual) - _dual_value(margin, residual, old)
        )
        new = total(_best_dual(margin, target, residual, old, smoothing)[0])
        move = new - duals[0, row]
        gains[row] = cost * move * move * (smoothing + margin.diagonal)
        if move != 0:
            duals[0, row] = new
            streaks[row] = copysign(1 + streak * (move * streaks[row] > 0), move)
            add_row(X, row, cost * move, coef)
            intercept += cost * move * bias
            sums[1] = max(sums[1], abs(move) * (smoothing + margin.diagonal))
        elif (
            total(_best_dual(margin, target, residual - slack, old, smoothing)[0])
            == new
            == total(_best_dual(margin, target, residual + slack, old, smoothing)[0])
        ):
            gains[row] = SHRUNK
    coefs[0, features] = intercept
    sums[2] += len(order)
