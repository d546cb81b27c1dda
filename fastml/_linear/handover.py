"""When dual coordinate descent hands a problem over to Newton's method.

With Cholesky factors, Newton's method finishes within the time of a few hundred passes. With
conjugate gradients it is far slower than the descent on texts and pictures, and is quicker only
where a few long columns make the dual objective crawl.
"""

import math

from fastml._linear.design import Design
from fastml._linear.directions import can_factor
from fastml._linear.objective import ConvergenceMonitor

_PASSES_BEFORE_FACTORS = 300
_FEW_PASSES, _ROWS_PER_WEIGHT = 20, 150  # with so many rows, a Hessian of all classes is cheap
_TRIAL_PASSES, _HOPELESS_GAP = 60, 0.3  # still that far off by then, its progress is too slow
# The dual objective crawls while it grows by more than (_PATIENCE / passes)² per cent, and more
# than _SETTLED, for each per cent more passes. That is measured over a span of the passes.
_PATIENCE, _SETTLED, _SHORTEST_SPAN = 100, 0.05, 0.2
# Late passes count less, so that `max_iter` allows about as many as of conjugate gradients.
_EARLY_PASSES, _LATE_PASSES_PER_ITERATION = 100, 10


def as_iterations(passes: float) -> int:
    late = max(0.0, passes - _EARLY_PASSES)
    return math.ceil(passes - late + late / _LATE_PASSES_PER_ITERATION)


def _as_passes(iterations: float) -> float:
    late = max(0.0, iterations - _EARLY_PASSES)
    return iterations - late + late * _LATE_PASSES_PER_ITERATION


class Handover:
    """After `most_passes`, Newton's method has at least half of `max_iter` left."""

    def __init__(
        self, design: Design, outputs: int, weights: int, monitor: ConvergenceMonitor
    ) -> None:
        self._monitor, self._can_factor = monitor, can_factor(design, outputs, weights)
        self._last_passes = self._last_dual_objective = 0.0
        most = _PASSES_BEFORE_FACTORS if self._can_factor else math.inf
        if outputs > 1 and design.rows >= _ROWS_PER_WEIGHT * outputs * weights:
            most = _FEW_PASSES
        self.most_passes = float(min(most, _as_passes(monitor.max_iter / 2)))

    def is_due(self, passes: float, dual_objective: float) -> bool:
        """To be asked at each check of the gap."""
        if self._can_factor:
            return passes >= _TRIAL_PASSES and self._monitor.gap > _HOPELESS_GAP
        if (span := 1 - self._last_passes / passes) < _SHORTEST_SPAN:
            return False
        growth = dual_objective - self._last_dual_objective
        self._last_passes, self._last_dual_objective = passes, dual_objective
        allowed = max(_SETTLED, (_PATIENCE / passes) ** 2) * span * abs(dual_objective)
        return passes >= _PATIENCE and growth > allowed
