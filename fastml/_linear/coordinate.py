"""Dual coordinate descent with shrinking, for L2-penalised SVMs on wide data.

The method is that of Hsieh et al. (2008), and of Keerthi et al. (2008) for several classes.

The intercept is a feature that every row has. Where it is a large part of their length, as for
normalised texts, it would shorten every step. So it is held back by a proximal term, which is
centred afresh after each epoch, and it follows the duals only by a share of their moves.
"""

import math

import numpy as np

from fastml._arrays import Array, dot, inner, nonzero_places
from fastml._linear._loops.margins import CoordinateState
from fastml._linear._loops.shuffling import shuffle
from fastml._linear.design import Design
from fastml._linear.losses import Loss
from fastml._linear.objective import ConvergenceMonitor

_MOST_PASSES = 300  # over all rows; by then Newton's method would have finished
_TRIAL_PASSES, _HOPELESS_GAP = 60, 0.3  # still that far off by then, its progress is too slow
_CHEAPEST_EPOCH = 0.05  # of a pass: what a shrunk epoch counts as, at least
_EPOCHS_PER_CHECK = 40  # so that rows shrunk by mistake come back
_INTERCEPT_LENGTH = 0.05  # of the rows' mean squared length
_LOSS_OVER_PROXIMAL = 20  # in curvature; a stronger proximal term would itself slow the intercept
_SLACK_SHARE = 0.2  # of the last epoch's largest move
_CAUTION = 1.2  # in predicting the gap; a check that fails costs a pass and all shrinking
# A fit that is slow to converge takes longer steps. Any factor under 2 still lowers the objective.
_PLAIN_PASSES, _OVER_RELAXATION = 10, 1.5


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
    intercepts = coefs[:, design.features]
    implied = intercepts.copy()  # by the duals
    all_rows = nonzero_places(loss.costs[: design.rows])
    active, slack, passes, unchecked = all_rows.copy(), math.inf, 0.0, 0
    random, last_gaps = np.random.default_rng(seed), 0.0
    while True:
        intercepts += share * (implied - intercepts)
        sums, before = np.zeros(2), intercepts.copy()
        shuffle(active, int(random.integers(1 << 62)))
        for chunk in design.chunks(
            active, extra_cost=(design.row_entries + 30) * (loss.outputs - 1)
        ):
            design.pool.checkpoint()
            loss.coordinate_steps(design, chunk, state, slack, sums)
        implied += (intercepts - before) / share
        passes += max(_CHEAPEST_EPOCH, len(active) / len(all_rows))
        unchecked, monitor.iterations = unchecked + 1, math.ceil(passes)
        active, slack = active[active >= 0], _SLACK_SHARE * sums[1]

        exhausted = passes >= min(_MOST_PASSES, monitor.max_iter / 2) or monitor.exhausted
        # The rows' gaps were met during the epoch, and have since fallen by about an epoch's gain.
        gain = _CAUTION * sums[0] / last_gaps if 0 < _CAUTION * sums[0] < last_gaps else 1.0
        last_gaps = sums[0]
        if passes >= _PLAIN_PASSES and state.lengths is lengths:
            state = state._replace(lengths=lengths / _OVER_RELAXATION)
        objective = monitor.objective if monitor.objective < math.inf else inner(w, w)
        if (
            exhausted
            or unchecked == _EPOCHS_PER_CHECK
            or not gain * sums[0] > monitor.target_gap * objective
        ):
            loss.score(coefs, loss.scores)
            value, gap = loss.value_and_gap()
            gap += penalties[-1] * dot(implied - intercepts, implied - intercepts) / 2
            if monitor.record(coefs, value + inner(w, penalties * w) / 2, gap):
                return True
            if exhausted or (passes >= _TRIAL_PASSES and monitor.gap > _HOPELESS_GAP):
                return False
            active, unchecked = all_rows.copy(), 0
