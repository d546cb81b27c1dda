"""Dual coordinate descent with shrinking, for L2-penalised SVMs on wide data.

The method is that of Hsieh et al. (2008), and of Keerthi et al. (2008) for several classes.

With a large C, a few rows that nearly repeat each other hold most of the gain, and need thousands
of steps. So between two epochs, the *urgent* rows, whose steps gained far more than the others',
are swept again and again. Glasmachers and Dogan (2013) adapt the rows' frequencies likewise.

The intercept is a feature that every row has. Where it is a large part of their length, as for
normalised texts, it would shorten every step. So it is held back by a proximal term, which is
centred afresh after each epoch, and it follows the duals only by a share of their moves. For a free
intercept this is the method of multipliers, on the constraint that the duals sum to zero.
"""

import math

import numpy as np

from fastml._arrays import Array, nonzero_places, thinned
from fastml._linear._loops import coordinate as loops
from fastml._linear._loops.margins import CoordinateState
from fastml._linear._loops.simplex import SUMS
from fastml._linear.design import Design
from fastml._linear.handover import Handover, as_iterations
from fastml._linear.losses import Loss
from fastml._linear.objective import ConvergenceMonitor, Penalty

_MOST_CURVATURE = 30  # of a squared loss in the average weight; on tall rows, passes grow with it
_INTERCEPT_LENGTH = 0.05  # of a short row's squared length
_LOSS_OVER_PROXIMAL = 20  # in curvature; a stronger proximal term would itself slow the intercept
_OVER_RELAXATION = 1.5  # any factor under 2 still lowers the objective
_URGENCY = 4  # times the mean gain, so that at most a quarter of the rows become urgent


def solve_by_coordinates(
    design: Design,
    loss: Loss,
    coefs: Array,
    penalty: Penalty,
    monitor: ConvergenceMonitor,
    seed: int,
) -> bool:
    """Set `coefs` from the loss's duals, and improve both. Returns False if it gives up."""
    if monitor.max_iter < 2:
        return False
    penalties = penalty.factors(features := design.features)
    size, is_free = len(penalties), loss.centre is not None
    mean_length = float((lengths := design.squared_lengths()).mean())
    if loss.smooth and not design.is_wide and loss.mass * mean_length > _MOST_CURVATURE * features:
        return False
    w, totals = coefs[:, :size], np.zeros(loss.outputs)
    if loss.has_duals or coefs.any():
        dual_sum = loss.dual_sum()
        np.divide(dual_sum[:, :size], penalties, out=w, where=penalties > 0)
        totals[:] = dual_sum[:, features]
    bias = max(_INTERCEPT_LENGTH * _short_length(lengths), _LOSS_OVER_PROXIMAL / loss.mass)
    bias = bias if is_free else min(bias, 1 / penalty.on_intercept if size > features else 0.0)
    state = CoordinateState(
        lengths, bias, features, coefs, loss.duals,
        gains=np.empty(design.rows),
        streaks=np.zeros(design.rows * (loss.outputs == 1), np.int16),
        rivals=np.ones((design.rows * (loss.outputs > 1), loss.outputs), np.int8),
        listed=np.empty(loss.outputs + 1, np.int64),
    )  # fmt: skip
    all_rows = nonzero_places(loss.costs[: design.rows])
    handover = Handover(design, loss.outputs, size, monitor)
    epochs = loops.Epochs(
        order=all_rows.copy(),
        counts=np.zeros(loops.COUNTS, np.int64),
        numbers=np.zeros(loops.NUMBERS),
        sums=np.zeros(SUMS + 3 * loss.outputs),
        totals=totals,
        before=np.empty(loss.outputs),
        intercept_penalty=float(penalties[-1]),
        free_scale=float(loss.score_scale * is_free),
        over_relaxation=_OVER_RELAXATION,
        urgency=float(_URGENCY),
        most_passes=handover.most_passes,
        seed=seed,
    )
    epochs.counts[loops.ACTIVE], epochs.numbers[loops.SLACK] = len(all_rows), math.inf
    steps = design.rows_at_once(extra_cost=(design.row_entries + 30) * (loss.outputs - 1))
    while True:
        design.pool.checkpoint()
        is_due = loops.run_epochs(
            design.native, loss.compiled, state, epochs, steps, monitor.target_gap,
            float(monitor.objective),
        )  # fmt: skip
        monitor.iterations = as_iterations(passes := epochs.numbers[loops.PASSES])
        exhausted = passes >= epochs.most_passes or monitor.exhausted
        if is_due or exhausted:
            loss.score(coefs, loss.scores)
            value, gap = loss.value_and_gap()
            if size > features:
                gap += loss.lagging_intercept_gap(totals, penalty.on_intercept, w)
            if monitor.record(coefs, value + penalty.of(coefs[:, : features + 1]), gap):
                return True
            if exhausted or handover.is_due(passes, monitor.objective - gap):
                return False
            epochs.order[:], state.rivals[:] = all_rows, True
            epochs.counts[loops.ACTIVE], epochs.counts[loops.UNCHECKED] = len(all_rows), 0


def _short_length(lengths: Array) -> float:
    """About the lowest decile, without empty rows. The mean of texts is that of a few long ones."""
    sample = np.sort(thinned(lengths[lengths > 0]))
    return float(sample[len(sample) // 10]) if len(sample) else 0.0
