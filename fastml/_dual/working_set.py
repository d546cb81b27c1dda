"""The size of a working set, and its solution: by SMO, and by Newton's method where SMO is slow."""

import math

import numpy as np

from fastml._arrays import Array, aligned_empty, all_finite
from fastml._dual import halves
from fastml._dual._loops import smo
from fastml._dual._loops.halves import optimise_in_halves
from fastml._dual._loops.rounds import LAST_AIM, ROUND_REDUCTION, SET_PER_FREE, SMO_STEPS
from fastml._dual._loops.variables import Variables
from fastml._dual.active_set import ActiveSet
from fastml._dual.context import Budget
from fastml._dual.newton import newton_steps
from fastml._dual.problem import Settings
from fastml._kernels.functions import require_finite

_SMALLEST_SET, LARGEST_SET = 400, 2048  # smaller sets wait on Python, and larger ones on memory
ONE_BLOCK = 400  # variables; up to here the whole kernel block is cheaper than more rounds
_SET_PER_ROOT = 3  # a set's block then costs about as much as a pass over all variables
_DEEP_REDUCTION = 0.05  # of the gap
# A round's block is most of its cost if SMO takes few steps for each variable that moves, and the
# active set is the size of few working sets.
_FEW_STEPS, _FEW_SETS = 2, 8
_SMO_STEPS_BEFORE_NEWTON = 4  # per variable; they settle most of the bounds cheaply
_NEWTON_STEPS = 10  # per variable; one seldom enters and leaves more than a few times
_VARIABLES_PER_SLOW_ROUND = 100  # a Newton solve costs about one slow round for each so many


def largest_set(settings: Settings) -> int:
    # A Newton solve holds two float64 blocks.
    return max(ONE_BLOCK, min(LARGEST_SET, math.isqrt(settings.cache_bytes // 16)))


def set_size(variables: int, free: int, settings: Settings) -> int:
    """Large enough to repay a pass over all variables, and to hold the free ones together."""
    size = int(max(_SMALLEST_SET, _SET_PER_ROOT * math.sqrt(variables), SET_PER_FREE * free))
    return variables if variables <= ONE_BLOCK else min(size, variables, largest_set(settings))


class WorkingSetSolver:
    """A round is *slow* if SMO uses up its steps. `time_lost` counts those, in Newton solves."""

    def __init__(self, budget: Budget, time_lost: float = 0.0) -> None:
        self._budget, self.time_lost, self._took_few_steps = budget, time_lost, False
        self.usual_steps = 0.0  # of the last few rounds

    @property
    def needs_newton(self) -> bool:
        return self.time_lost >= 1

    def record_slow_round(self, size: float) -> None:
        self.time_lost += _VARIABLES_PER_SLOW_ROUND / size

    def solve(
        self, active: ActiveSet, working_set: Array, target: float, *, keeps_slopes: bool = False
    ) -> tuple[Array, Array]:
        """Returns the variables that moved and their moves, which the gradient has not seen.

        With `keeps_slopes`, the set's own gradient becomes what SMO has made of it, which drifts.
        """
        size, budget, use_newton = len(working_set), self._budget, self.needs_newton
        aim = self.aim(active, size, target)
        allowed = budget.allowance(size * (_SMO_STEPS_BEFORE_NEWTON if use_newton else SMO_STEPS))
        if halves.are_worthwhile(size, self.usual_steps):
            working_set, cut = halves.halved(working_set, active.kernel_rows.principal_scores)
        else:
            working_set, cut = np.sort(working_set), None  # so that the rows are read in order
        block = active.kernel_rows.block(working_set, active.variables)
        space = smo_space(block.shape[1], block.dtype)
        given = block, active.variables, active.fixed_mass, working_set, active.middle, aim, allowed
        steps, count, gap = (
            optimise_in_halves(*given, space, cut, budget.pool.job(2, self.usual_steps * size))
            if cut
            else smo.optimise(*given, space, None)
        )
        budget.steps += steps
        self.usual_steps = (self.usual_steps + steps) / 2
        if keeps_slopes:
            slopes = space.moves[smo.BASES, :size] + active.middle + space.work[0, :size]
            active.variables.gradient[working_set] = slopes
        self._took_few_steps = steps < _FEW_STEPS * count
        moved, moves = space.moved[:count], space.moves[0, :count]
        if steps == allowed and gap > aim:
            self.record_slow_round(size)
            if use_newton:
                so_far = np.zeros(active.size)
                so_far[moved] = moves
                moves = self._after_newton_steps(
                    active, working_set, block, so_far[working_set], aim
                )
                moved, moves = working_set[moves != 0], moves[moves != 0]
        if not len(moved):
            require_finite(all_finite(block))
        return moved, moves

    def aim(self, active: ActiveSet, size: int, target: float) -> float:
        """The gap to which a working set of this size is solved."""
        if size == active.size <= ONE_BLOCK:
            return target
        reduction = _DEEP_REDUCTION if self._goes_deep(active, size) else ROUND_REDUCTION
        return max(LAST_AIM * target, reduction * active.gap)

    def _goes_deep(self, active: ActiveSet, size: int) -> bool:
        """Whether further steps cost less than another round.

        Where the free variables take turns, the gap is often that of one outlier.
        """
        block_costs_most = self._took_few_steps and active.size < _FEW_SETS * size
        return block_costs_most or active.kernel_rows.is_cache or active.free > size

    def _after_newton_steps(
        self, active: ActiveSet, working_set: Array, block: Array, moves: Array, aim: float
    ) -> Array:
        """Go on from SMO's moves. Returns the moves of both together."""
        (alpha, gradient, low, high, epsilon), budget = active.variables, self._budget
        slopes = gradient[working_set] - np.einsum("i,ij->j", moves, block[:, : len(working_set)])
        local = Variables(alpha[working_set], slopes, low[working_set], high[working_set], epsilon)
        allowed = budget.allowance(_NEWTON_STEPS * len(working_set))
        budget.steps += newton_steps(block, local, active.fixed_mass, aim, allowed, budget.pool)
        moves += local.alpha - alpha[working_set]
        alpha[working_set] = local.alpha
        return moves


def smo_space(pitch: int, dtype: np.dtype[np.floating]) -> smo.Space:
    """For a working set whose block has rows of `pitch` values."""
    work = aligned_empty((smo.WORK_ROWS, pitch), dtype)
    listed = np.empty(pitch + 1, np.int64)  # a list is written one place past its end
    return smo.Space(work, listed, aligned_empty((smo.MOVE_ROWS, pitch), np.float64))
