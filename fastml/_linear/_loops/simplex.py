"""The multiclass loss of Crammer and Singer (2001), with the functions and terms of `margins`.

A row's loss is  max over classes k of  [k is wrong] + score[k] - score[own].  Its dual is
e[own] - u for a point u of the simplex. Scores and duals have shape (classes, rows), and `work`
has two numbers per class. It follows a loop's sums.
"""

from typing import NamedTuple

from fastml._algebra._loops.rows import Rows, add_row, prefetch_row, row_dot
from fastml._arrays import Array
from fastml._jit.decorators import helper, native, with_compiled_methods
from fastml._jit.pointers import Pointer, at, at_address, prefetch
from fastml._linear._loops.margins import (
    LEAST_SMOOTHING,
    ROWS_AHEAD,
    SHRUNK,
    CoordinateState,
    RowState,
    StepRule,
)
from fastml._runtime._loops.sharing import Part, shared

SUMS = 3


@with_compiled_methods
class LabelledRows(NamedTuple):
    labels: Array
    costs: Array

    def take_steps(
        self, X: Rows, order: Array, state: CoordinateState, rule: StepRule, sums: Array
    ) -> None:
        _coordinate_steps(X, order, self, state, rule, sums)


class CurvedRows(NamedTuple):
    """The rows in whose u several classes share, and each one's curvature between two of those."""

    rows: Array
    sharing: Array  # such rows x classes
    curvatures: Array


@helper
def _best_dual(
    own: int, scores: Pointer, multipliers: Pointer, pitch: int, classes: int, smoothing: float,
    duals: Pointer,
) -> int:  # fmt: skip
    """Write the best dual for one row's scores. Returns how many classes share u.

    The 1 in the own class's part of u is kept apart, or it would round small duals away.
    """
    top = -1e308
    for k in range(classes):
        duals[k] = ((k != own) + scores[k] - scores[own]) / smoothing - multipliers[k * pitch]
        top = max(top, duals[k])
    own_part, duals[own] = duals[own] - top, -1e308
    # Project onto the simplex (Michelot, 1986): raise a level until the parts above add up to one.
    level, sharing = -1.0, classes + 1
    while True:
        surplus, count = (own_part, 1) if own_part + 1 > level else (-1.0, 0)
        for k in range(classes):
            if duals[k] - top > level:
                surplus, count = surplus + (duals[k] - top), count + 1
        if count >= sharing:
            break
        level, sharing = surplus / count, count
    for k in range(classes):
        duals[k] = min(level - (duals[k] - top), 0.0)
    duals[own] = min(level - own_part, 1.0)
    return sharing


@helper
def _loss_and_dual_value(
    own: int, scores: Pointer, duals: Pointer, pitch: int, classes: int
) -> tuple[float, float]:
    loss = dual_value = 0.0
    for k in range(classes):
        if k != own:
            excess = 1 + scores[k] - scores[own]
            loss, dual_value = max(loss, excess), dual_value - duals[k * pitch] * excess
    return loss, dual_value


@shared
def value_and_gap(part: Part, rows: LabelledRows, state: RowState) -> None:
    (start, stop, _), sums = part, at_address(part[2], state.scores)
    work = at(sums, SUMS)
    scores, duals = state.scores, state.duals
    classes, pitch = duals.shape
    for row in range(start, stop):
        for k in range(classes):
            work[k] = scores[k, row]
        loss, dual_value = _loss_and_dual_value(
            rows.labels[row], at(work, 0), at(duals, row), pitch, classes
        )
        sums[0] += rows.costs[row] * loss
        sums[1] += rows.costs[row] * (loss - dual_value)


@shared
def line_derivatives(part: Part, rows: LabelledRows, state: RowState, length: float) -> None:
    (start, stop, _), sums = part, at_address(part[2], state.scores)
    work = at(sums, SUMS)
    scores, moves, _, multipliers, smoothing = state
    classes, pitch = multipliers.shape
    moved, duals = at(work, 0), at(work, classes)
    for row in range(start, stop):
        own, cost = rows.labels[row], rows.costs[row]
        for k in range(classes):
            moved[k] = scores[k, row] + length * moves[k, row]
        sharing = _best_dual(own, moved, at(multipliers, row), pitch, classes, smoothing, duals)
        value = _loss_and_dual_value(own, moved, duals, 1, classes)[1]
        slope = shared = shared_squares = 0.0
        for k in range(classes):
            value -= smoothing / 2 * (duals[k] - multipliers[k, row]) ** 2
            slope -= duals[k] * moves[k, row]
            if duals[k] < (k == own):
                shared, shared_squares = shared + moves[k, row], shared_squares + moves[k, row] ** 2
        sums[0] += cost * value
        sums[1] += cost * slope
        sums[2] += cost * (shared_squares - shared * shared / sharing) / smoothing


@shared
def advance(part: Part, rows: LabelledRows, state: RowState, length: float) -> None:
    (start, stop, _), sums = part, at_address(part[2], state.scores)
    work = at(sums, SUMS)
    scores, moves, duals, multipliers, smoothing = state
    classes, pitch = multipliers.shape
    moved, new = at(work, 0), at(work, classes)
    for row in range(start, stop):
        for k in range(classes):
            moved[k] = scores[k, row] = scores[k, row] + length * moves[k, row]
        _best_dual(rows.labels[row], moved, at(multipliers, row), pitch, classes, smoothing, new)
        for k in range(classes):
            moves[k, row], duals[k, row] = rows.costs[row] * (new[k] - duals[k, row]), new[k]


@native
def add_hessian_times(
    X: Rows, curved: CurvedRows, start: int, stop: int, coefs: Array, features: int, sums: Array
) -> None:
    """`sums` is laid out as `coefs`, and spare rows after it have room for a score per class."""
    (classes, pitch), sharing = coefs.shape, curved.sharing
    scores = at(sums, classes * pitch)
    for place in range(start, stop):
        row, count, total = curved.rows[place], 0, 0.0
        for k in range(classes):
            if sharing[place, k]:
                scores[k] = row_dot(X, row, at(coefs, k * pitch)) + coefs[k, features]
                count, total = count + 1, total + scores[k]
        for k in range(classes):
            if sharing[place, k]:
                factor = curved.curvatures[place] * (count * scores[k] - total)
                add_row(X, row, factor, at(sums, k * pitch))
                sums[k, features] += factor


@helper
def _coordinate_steps(
    X: Rows, order: Array, rows: LabelledRows, state: CoordinateState, rule: StepRule, sums: Array
) -> None:
    """As in `margins`. A step sees only the row's own class, listed first, and its rivals."""
    lengths, bias, features, coefs, duals, gains, _, rivals, listed = state
    (classes, width), last, (slack, share) = coefs.shape, len(order) - 1, rule
    scores, old, new = at(sums, SUMS), at(sums, SUMS + classes), at(sums, SUMS + 2 * classes)
    for place in range(len(order)):
        row, soon = order[place], order[min(place + ROWS_AHEAD, last)]
        prefetch_row(X, soon, order[min(place + 2 * ROWS_AHEAD, last)])
        prefetch(at(rivals, 0), soon * classes)
        is_rival, cost = at(rivals, row * classes), rows.costs[row]
        listed[0], count = rows.labels[row], 1
        for k in range(classes):
            listed[count] = k
            count += is_rival[k] & (k != listed[0])
        sums[2] += (count + 1) / (classes + 1)
        best, first, second = 0, -1e308, -1e308
        for k in range(count):
            coef, old[k] = at(coefs, listed[k] * width), duals[listed[k], row]
            scores[k] = row_dot(X, row, coef) + coef[features]
            claim = scores[k] + (k > 0)
            best = k if claim > first else best
            first, second = max(first, claim), max(second, min(first, claim))
        if old[best] == (best == 0) - 1 and first - second > slack:  # u stays a corner
            gains[row] = SHRUNK
            continue
        loss, dual_value = _loss_and_dual_value(0, scores, old, 1, count)
        sums[0] += cost * (loss - dual_value)
        smoothing, gains[row] = max(cost * (lengths[row] + bias) * share, LEAST_SMOOTHING), 0.0
        _best_dual(0, scores, old, 1, count, smoothing, new)
        for k in range(count):
            coef, move = at(coefs, listed[k] * width), new[k] - old[k]
            if move != 0:
                duals[listed[k], row] = new[k]
                add_row(X, row, cost * move, coef)
                coef[features] += cost * move * bias
                gains[row] += cost * move * move * smoothing
                sums[1] = max(sums[1], abs(move) * smoothing)
            elif new[k] == 0 and first - (scores[k] + 1) > slack:
                is_rival[listed[k]] = False
