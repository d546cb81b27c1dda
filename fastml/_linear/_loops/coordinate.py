"""The epochs of dual coordinate descent, from one check of the gap to the next."""

from math import inf
from typing import NamedTuple

from fastml._algebra._loops.rows import Rows
from fastml._algebra._loops.vectors import dot
from fastml._arrays import Array
from fastml._jit.decorators import as_helper, helper, native
from fastml._jit.pointers import at
from fastml._linear._loops import shuffling
from fastml._linear._loops.margins import SHRUNK, CoordinateState, MarginRows, StepRule
from fastml._linear._loops.simplex import LabelledRows

# The rows that are not shrunk, those of them that are urgent, the next row's place, the steps left
# for urgent rows, and the epochs since a check.
ACTIVE, _URGENT, _PLACE, _SPARE_STEPS, UNCHECKED, _EPOCHS, COUNTS = range(7)
PASSES, SLACK, _LAST_GAPS, _MEAN_GAIN, _SQUARED_LENGTH, NUMBERS = range(6)
_CHEAPEST_EPOCH = 0.05  # of a pass: what a shrunk epoch counts as, at least
_EPOCHS_PER_CHECK = 40  # so that rows shrunk by mistake come back
_SLACK_SHARE = 0.2  # of the last epoch's largest move
_CAUTION = 1.2  # in predicting the gap; a check that fails costs a pass and all shrinking
_PLAIN_PASSES = 10  # a fit that is slower to converge takes longer steps
_SLOW_EPOCH = 0.3  # of the gap that it leaves; from the first such epoch on, rows can be urgent
_STAYS_URGENT = 0.1  # times the mean gain of the last epoch's steps

_shuffle = as_helper(shuffling.shuffle)


class Epochs(NamedTuple):
    """`order` starts with the active rows, the urgent ones first.

    `totals` has each output's sum of cost x dual.
    """

    order: Array
    counts: Array
    numbers: Array
    sums: Array  # of the epoch, as `take_steps` makes them
    totals: Array
    before: Array  # scratch, for the intercepts
    intercept_penalty: float
    free_scale: float  # the gap for each unit of `totals`, if the intercept is free
    over_relaxation: float
    urgency: float  # times the mean gain, above which a row becomes urgent
    most_passes: float
    seed: int


@helper
def _end_epoch(state: CoordinateState, epochs: Epochs) -> float:
    """Drop the shrunk rows. Returns about the gap that a check would find."""
    order, counts, numbers = epochs.order, epochs.counts, epochs.numbers
    gaps, largest_move = epochs.sums[0], epochs.sums[1]
    passes = numbers[PASSES] + max(_CHEAPEST_EPOCH, epochs.sums[2] / len(order))
    epochs.sums[2] = 0.0
    kept, gained = 0, 0.0
    for place in range(counts[ACTIVE]):
        row = order[kept] = order[place]
        kept, gained = kept + (state.gains[row] != SHRUNK), gained + max(state.gains[row], 0.0)
    if numbers[_MEAN_GAIN] > 0 or (
        counts[_EPOCHS] > 1 and gaps > _SLOW_EPOCH * numbers[_LAST_GAPS]
    ):
        numbers[_MEAN_GAIN] = gained / max(1, counts[ACTIVE])
    counts[_SPARE_STEPS], counts[ACTIVE] = counts[ACTIVE], kept
    counts[UNCHECKED], counts[_EPOCHS] = counts[UNCHECKED] + 1, counts[_EPOCHS] + 1
    # The rows' gaps were met during the epoch, and have since fallen by about an epoch's gain.
    gain = _CAUTION * gaps / numbers[_LAST_GAPS] if 0 < _CAUTION * gaps < numbers[_LAST_GAPS] else 1
    numbers[PASSES], numbers[SLACK], numbers[_LAST_GAPS] = passes, _SLACK_SHARE * largest_move, gaps
    return float(gain * gaps)


@helper
def _pick_urgent(state: CoordinateState, epochs: Epochs, count: int, least_gain: float) -> None:
    """Among the first rows. They keep their order, so that two that conflict take turns."""
    order, counts, kept = epochs.order, epochs.counts, 0
    for place in range(count if least_gain > 0 else 0):
        row = order[place]
        if state.gains[row] > least_gain:
            order[place], order[kept] = order[kept], row
            kept += 1
    counts[_SPARE_STEPS] -= kept
    counts[_URGENT] = kept if counts[_SPARE_STEPS] > 0 else 0


@helper
def _is_check_due(
    state: CoordinateState, epochs: Epochs, gap: float, target_gap: float, objective: float
) -> bool:
    counts, numbers, coefs = epochs.counts, epochs.numbers, state.coefs
    if objective == inf:  # the weights stand in for it
        if counts[_EPOCHS] & (counts[_EPOCHS] - 1) == 0:  # they may take longer than an epoch
            numbers[_SQUARED_LENGTH] = dot(at(coefs, 0), at(coefs, 0), coefs.size)
        objective = numbers[_SQUARED_LENGTH]
    for output in range(len(coefs)):
        gap += epochs.free_scale * abs(epochs.totals[output])
    is_late = counts[UNCHECKED] == _EPOCHS_PER_CHECK or numbers[PASSES] >= epochs.most_passes
    return bool(is_late or not gap > target_gap * objective)


@native
def run_epochs(
    X: Rows, rows: MarginRows | LabelledRows, state: CoordinateState, epochs: Epochs,
    most_steps: int, target_gap: float, objective: float,
) -> bool:  # fmt: skip
    """Returns whether a check is due. If not, the next call goes on. `objective` may be inf."""
    order, counts, numbers, sums, totals, before, penalty, _, _, _, _, seed = epochs
    coefs, constant = state.coefs, state.features
    while most_steps > 0:
        size, is_epoch = counts[_URGENT] or counts[ACTIVE], counts[_URGENT] == 0
        first, stop = counts[_PLACE], min(counts[_PLACE] + most_steps, size)
        if first == 0 and is_epoch:
            sums[0] = sums[1] = 0
            _shuffle(order[: counts[ACTIVE]], seed + (counts[_EPOCHS] << 32))
            for output in range(len(coefs)):
                slope = totals[output] - penalty * coefs[output, constant]
                coefs[output, constant] += state.bias * slope
        for output in range(len(coefs)):
            before[output] = coefs[output, constant]
        share = 1.0 if numbers[PASSES] < _PLAIN_PASSES else 1 / epochs.over_relaxation
        rows.take_steps(X, order[first:stop], state, StepRule(numbers[SLACK], share), sums)
        for output in range(len(coefs) if state.bias else 0):
            totals[output] += (coefs[output, constant] - before[output]) / state.bias
        counts[_PLACE], most_steps = stop if stop < size else 0, most_steps - (stop - first)
        if stop == size and is_epoch:
            gap = _end_epoch(state, epochs)
            if _is_check_due(state, epochs, gap, target_gap, objective):
                return True
            _pick_urgent(state, epochs, counts[ACTIVE], epochs.urgency * numbers[_MEAN_GAIN])
        elif stop == size:
            _pick_urgent(state, epochs, size, _STAYS_URGENT * numbers[_MEAN_GAIN])
    return False
