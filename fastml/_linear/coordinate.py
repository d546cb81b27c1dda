"""Dual coordinate descent with shrinking, for L2-penalised SVMs on wide data.

The method is that of Hsieh et al. (2008), and of Keerthi et al. (2008) for several classes.

The intercept is a feature that every row has. Where it is a large part of their length, as for
normalised texts, it would shorten every step. So it is held back by a proximal term, which is
centred afresh after each epoch, and it follows the duals only by a share of their moves.
"""

import math

import numpy as np

from fastml._arrays import Array, dot, inner, nonzero_places
from fastml._linear._loops import coordinate as loops
from fastml._linear._loops.margins import CoordinateState
from fastml._linear._loops.simplex import SUMS
from fastml._linear.design import Design
from fastml._linear.losses import Loss
from fastml._linear.objective import ConvergenceMonitor

_MOST_PASSES = 300  # over all rows; by then Newton's method would have finished
_TRIAL_PASSES, _HOPELESS_GAP = 60, 0.3  # still that far off by then, its progress is too slow
_INTERCEPT_LENGTH = 0.05  # of the rows' mean squared length
_LOSS_OVER_PROXIMAL = 20  # in curvature; a stronger proximal term would itself slow the intercept
_OVER_RELAXATION = 1.5  # any factor under 2 still lowers the objective


def solve_by_coordinates(
    design: Design,
    loss: Loss,
    coefs: Array,
    penalties: Array,
    monitor: ConvergenceMonitor,
    seed: int,
) -> bool:
    """Set `coefs` from the loss's duals, and improve both. Returns False if it gives up."""
    if monitor.max_iter < 2:
        return False
    size = len(penalties)
    w, lengths = coefs[:, :size], design.squared_lengths()
    bias = 1 / penalties[-1] if size > design.features else 0.0
    w[:] = loss.dual_sum()[:, :size] / penalties
    wanted = max(_INTERCEPT_LENGTH * lengths.mean(), _LOSS_OVER_PROXIMAL / loss.mass)
    share = wanted / bias if wanted < bias else 1.0
    state = CoordinateState(lengths, share * bias, design.features, coefs, loss.duals)
    intercepts, all_rows = coefs[:, design.features], nonzero_places(loss.costs[: design.rows])
    epochs = loops.Epochs(
        all_rows.copy(), np.zeros(loops.COUNTS, np.int64), np.zeros(loops.NUMBERS),
        np.zeros(SUMS + 2 * loss.outputs), intercepts.copy(), np.empty(loss.outputs), float(share),
        _OVER_RELAXATION, float(min(_MOST_PASSES, monitor.max_iter / 2)), seed,
    )  # fmt: skip
    epochs.counts[loops.ACTIVE], epochs.numbers[loops.SLACK] = len(all_rows), math.inf
    steps = design.rows_at_once(extra_cost=(design.row_entries + 30) * (loss.outputs - 1))
    while True:
        design.pool.checkpoint()
        is_due = loops.run_epochs(
            design.native, loss.compiled, state, epochs, steps, monitor.target_gap,
            float(monitor.objective),
        )  # fmt: skip
        monitor.iterations = math.ceil(passes := epochs.numbers[loops.PASSES])
        exhausted = passes >= epochs.most_passes or monitor.exhausted
        if is_due or exhausted:
            loss.score(coefs, loss.scores)
            (value, gap), lag = loss.value_and_gap(), epochs.implied - intercepts
            gap += penalties[-1] * dot(lag, lag) / 2
            if monitor.record(coefs, value + inner(w, penalties * w) / 2, gap):
                return True
            if exhausted or (passes >= _TRIAL_PASSES and monitor.gap > _HOPELESS_GAP):
                return False
            epochs.order[:] = all_rows
            epochs.counts[loops.ACTIVE], epochs.counts[loops.UNCHECKED] = len(all_rows), 0
