"""Extrapolating across rounds, where the free variables are too many for one working set.

Successive sets then undo part of each other's work. The net move of the last rounds points along
the valley, and the gradient's change is its product with the kernel. Only the variables that cannot
follow it need kernel values. `_loops/momentum.py` does the like within a set.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._arrays import Array, dot
from fastml._dual.active_set import ActiveSet
from fastml._dual.context import Budget
from fastml._dual.kkt_check import KKTCheck
from fastml._kernels.error_bound import ErrorBound

_SHORTEST_WINDOW = 2  # rounds
# Times the move. Less does not repay the kernel values, and more stretches its rounding errors.
_SHORTEST, _LONGEST = 0.25, 10.0
_BALANCING = 16  # variables, which make up for what the stopped ones leave of the sum


class _State(NamedTuple):
    alpha: Array
    gradient: Array
    moves: Array  # the lengths of all moves before it: Euclidean and absolute


class Extrapolation:
    """A *window* has the rounds that can visit each free variable once. The move is that of two."""

    def __init__(self, active: ActiveSet, kkt_check: KKTCheck, budget: Budget) -> None:
        self._active, self._kkt_check, self._budget = active, kkt_check, budget
        self._earlier: list[_State] = []
        self._rounds, self._moves = 0, np.zeros(2)

    def forget(self) -> None:
        """The variables move in some other way than by a round."""
        self._earlier.clear()

    def after_round(self, sums: tuple[float, float], set_size: int, target: float) -> None:
        """With the `ErrorBound.sums_of` its moves."""
        active = self._active
        if active.free <= set_size or active.gap <= target:
            self.forget()
            return
        self._rounds += 1
        self._moves += _lengths(*sums)
        if self._rounds >= max(_SHORTEST_WINDOW, active.free / set_size):
            if len(self._earlier) == 2:
                self._go_on_from(self._earlier.pop(0), set_size)
            alpha, gradient = active.variables[:2]
            self._earlier.append(_State(alpha.copy(), gradient.copy(), self._moves.copy()))
            self._rounds = 0

    def _go_on_from(self, earlier: _State, most_corrections: int) -> None:
        active, (alpha, gradient, low, high, epsilon) = self._active, self._active.variables
        moved = np.flatnonzero(alpha != earlier.alpha)
        now, change = alpha[moved], earlier.gradient - gradient
        move, is_free = now - earlier.alpha[moved], (now > low[moved]) & (now < high[moved])
        is_free &= now != 0
        slopes = (gradient[moved] - active.middle - epsilon * np.sign(now)) * is_free
        if (stretch := _best_step(slopes, move, change[moved], _LONGEST)) < _SHORTEST:
            return
        # A variable stays on its side of zero, where its slope jumps.
        floor = np.where(is_free, np.where(now > 0, 0, low[moved]), now)
        ceiling = np.where(is_free, np.where(now > 0, high[moved], 0), now)
        goal = np.clip(unbounded := now + stretch * move, floor, ceiling)
        for side in [now > 0, now < 0] if active.fixed_mass else [is_free]:
            if not _keep_sum(goal, now, floor, ceiling, np.flatnonzero(side & is_free)):
                return
        if len(corrected := np.flatnonzero(goal != unbounded)) > most_corrections:
            return
        corrections = (goal - unbounded)[corrected]
        change *= stretch
        self._add_product(moved[corrected], corrections, change)
        if step := _best_step(slopes, goal - now, change[moved], 1.0):
            alpha[moved] = goal if step == 1 else np.clip(now + step * (goal - now), floor, ceiling)
            gradient -= step * change
            own = _lengths(*ErrorBound.sums_of(corrections))
            lengths = step * (stretch * (self._moves - earlier.moves) + own)
            self._moves += lengths
            self._kkt_check.record_repeated(*lengths)
            active.measure_violations()

    def _add_product(self, places: Array, weights: Array, sums: Array) -> None:
        active = self._active
        active.kernel_rows.add_product(places, weights, active.variables._replace(gradient=sums))
        self._budget.kernel_values += len(places) * active.size


def _lengths(squared_moves: float, absolute_moves: float) -> Array:
    return np.array([math.sqrt(squared_moves), absolute_moves])


def _best_step(slopes: Array, move: Array, slope_changes: Array, longest: float) -> float:
    """The exact line search. Zero if the move gains nothing, or the kernel is not convex on it."""
    gain, curvature = dot(slopes, move), dot(move, slope_changes)
    return min(gain / curvature, longest) if gain > 0 and curvature > 0 else 0.0


def _keep_sum(goal: Array, now: Array, floor: Array, ceiling: Array, places: Array) -> bool:
    """Shift the few of these `places` that have most room. Returns whether they have enough."""
    if not (excess := float((goal[places] - now[places]).sum())):
        return True
    room = (goal - floor if excess > 0 else ceiling - goal)[places]
    roomiest = np.argpartition(-room, min(_BALANCING, len(room) - 1))[:_BALANCING]
    if not abs(excess) < (total := room[roomiest].sum()):
        return False
    goal[places[roomiest]] -= room[roomiest] * (excess / total)
    return True
