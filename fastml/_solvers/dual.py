"""The dual solver: rounds of SMO on working sets, inside nested levels of shrinking.

`fastml._native.variables` states the problem, and docs/architecture.md tells how the parts fit.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fastml._arrays import Array, aligned_empty
from fastml._kernels.formulas import require_finite
from fastml._kernels.matrix import KernelMatrix
from fastml._memory import affordable
from fastml._native import selection, smo
from fastml._native.variables import Variables
from fastml._outcome import Outcome
from fastml._solvers.cache import CachedKernelRows, KernelRows
from fastml._solvers.level import Audit, Level
from fastml._solvers.newton import newton_steps
from fastml._solvers.problem import Problem, Settings, Solution
from fastml._solvers.rounding import RoundingGuard
from fastml._threads import Team

# Called before each round with the innermost level and the steps so far. It may raise.
Watcher = Callable[[Level, int], None]

_SMALLEST_SET, _LARGEST_SET = 128, 2048
ONE_BLOCK = 400  # variables; up to here the whole kernel block is cheaper than more rounds
_ROUND_REDUCTION = 0.1  # of the gap; going further is wasted while other variables are stale
SMO_STEPS = 50  # per member and round; more means that SMO is crawling
_SMO_STEPS_BEFORE_NEWTON = 4
_NEWTON_STEPS = 10  # per member; a variable seldom enters and leaves more than a few times
_MEMBERS_PER_CRAWL = 100  # a Newton solve costs about one crawling round per this many members
_FLOAT32_AIM = 0.9  # of tol, which leaves room for rounding
_FLOAT32_NOISE = 0.05  # of the targets' range; noisier gradients would mislead the solver
_CHECKS_PER_PRECISION = 5
_FLOAT64_EPS = float(np.finfo(np.float64).eps)


def float32_twin(kernel: KernelMatrix, problem: Problem) -> KernelMatrix | None:
    """The float32 kernel, where it can do most of the work."""
    twin = kernel.in_float32() if len(problem.rows) > ONE_BLOCK else None
    if twin is None:
        return None
    bound = float(np.maximum(problem.high, -problem.low).mean())
    noise = float(twin.error_scale(problem.rows).mean()) * float(np.finfo(np.float32).eps) * bound
    span = float(np.ptp(problem.linear))
    usable = 1e-9 < span < 1e9 and noise * math.sqrt(_LARGEST_SET) < _FLOAT32_NOISE * span
    return twin if usable else None


def memory_needed(kernel: KernelMatrix, rows: int, settings: Settings) -> int:
    """Roughly the most bytes of kernel values that one solver holds."""
    cached = rows * rows * 4 if kernel.worth_caching else 0
    return cached + min(rows, _largest_set(settings)) ** 2 * 8


def _largest_set(settings: Settings) -> int:
    # A Newton solve holds two float64 blocks.
    return max(ONE_BLOCK, min(_LARGEST_SET, math.isqrt(settings.cache_bytes // 16)))


class DualSolver:
    def __init__(
        self, kernel: KernelMatrix, problem: Problem, settings: Settings, team: Team,
        watchers: Sequence[Watcher] = (),
    ) -> None:  # fmt: skip
        self._exact, self._problem, self._settings = kernel, problem, settings
        self._team, self._watchers = team, watchers
        self._variables = Variables(
            np.zeros(len(problem.rows)), problem.linear.copy(), problem.low, problem.high,
            problem.epsilon,
        )  # fmt: skip
        self._steps = 0
        self._crawl = 0.0  # time lost to crawling, in Newton solves
        self._resolution = 8 * _FLOAT64_EPS * float(np.abs(problem.linear).max())

    def solve(self) -> Solution:
        tol, outcome = self._settings.tol, Outcome.STALLED
        if rough := float32_twin(self._exact, self._problem):
            level, outcome = self._solve_with(rough, _FLOAT32_AIM * tol)
            if outcome is Outcome.STALLED:
                self._guard.recompute(level, np.arange(level.size))
                del level  # frees its cache
        if outcome is Outcome.STALLED:
            level, outcome = self._solve_with(self._exact, tol)
        support = np.flatnonzero(self._variables.alpha)
        return Solution(
            self._problem.rows[support],
            self._variables.alpha[support],
            selection.intercept(self._variables),
            self._steps,
            level.gap,
            outcome,
        )

    def _solve_with(self, kernel: KernelMatrix, target: float) -> tuple[Level, Outcome]:
        rows = self._problem.rows
        self._kernel, self._cache_space = kernel, np.empty(0)
        if kernel.worth_caching and len(rows) > ONE_BLOCK:
            size = min(
                len(rows) ** 2, affordable(self._settings.cache_bytes) // kernel.dtype.itemsize
            )
            self._cache_space = np.empty(size, kernel.dtype)
        self._guard = RoundingGuard(
            self._exact, kernel, self._problem, self._variables.alpha, self._team
        )
        level = Level(self._variables, self._values_for(rows))
        for _ in range(_CHECKS_PER_PRECISION):
            outcome = self._descend(level, max(target, self._resolution))
            if outcome is not Outcome.CONVERGED or self._guard.confirms(level, self._settings.tol):
                return level, outcome
        return level, Outcome.STALLED

    def _values_for(self, rows: Array) -> KernelRows:
        if len(self._cache_space) >= len(rows) * self._set_size(len(rows), 0):
            return CachedKernelRows(self._kernel, rows, self._team, self._cache_space)
        return KernelRows(self._kernel, rows, self._team)

    def _set_size(self, variables: int, free: int) -> int:
        """Large enough to repay a pass over all variables, and to hold the free ones together."""
        size = int(max(_SMALLEST_SET, 3 * math.sqrt(variables), 1.5 * free))
        return (
            variables
            if variables <= ONE_BLOCK
            else min(size, variables, _largest_set(self._settings))
        )

    def _descend(self, level: Level, target: float) -> Outcome:
        """Bring the level's gap down to `target`. It is surveyed on entry and on return."""
        members, audit = np.empty(0, np.int64), Audit(level)
        while level.gap > target:
            self._team.checkpoint()
            if self._steps == self._settings.max_iter:
                return Outcome.MAX_ITER
            if self._crawl >= 1 and self._kernel is not self._exact:
                return Outcome.STALLED  # Newton steps need float64
            for watcher in self._watchers:
                watcher(level, self._steps)

            spread_out = level.values.keeps_rows and self._crawl == 0
            size = self._set_size(level.size, 0 if spread_out else level.free)
            shrinkable = self._settings.shrinking and level.size > ONE_BLOCK
            if shrinkable and level.violators < level.values.shrink_below * level.size:
                outcome, inner_gap = self._descend_shrunk(level, target)
                # An inner level that is stuck near its optimum need not hold back the others.
                if outcome is Outcome.STALLED and inner_gap > _ROUND_REDUCTION * level.gap:
                    return outcome
            else:
                members = (
                    np.arange(size) if size == level.size else level.working_set(size, members)
                )
                if not self._round(level, members, target):
                    return Outcome.STALLED
            if level.gap > target and audit.stalled(size):
                return Outcome.STALLED
        return Outcome.CONVERGED

    def _descend_shrunk(self, level: Level, target: float) -> tuple[Outcome, float]:
        """Solve for the violators alone, then bring the other gradients up to date."""
        violating, rows = level.violating(), level.values.rows
        kept, parked = np.flatnonzero(violating), np.flatnonzero(~violating)
        alpha, gradient, low, high, epsilon = level.variables
        inner = Level(
            Variables(alpha[kept], gradient[kept], low[kept], high[kept], epsilon),
            self._values_for(rows[kept]),
            level.parked + int(np.count_nonzero(alpha[parked])),
        )
        level.values.hand_over(kept, inner.values)
        outcome = self._descend(inner, target)

        undo, stale = alpha[kept] - inner.variables.alpha, gradient[parked]
        moved = np.flatnonzero(undo)
        self._kernel.add_product(rows[parked], rows[kept[moved]], undo[moved], stale, self._team)
        gradient[parked], gradient[kept] = stale, inner.variables.gradient
        alpha[kept] = inner.variables.alpha
        level.survey()
        return outcome, inner.gap

    def _round(self, level: Level, members: Array, target: float) -> bool:
        """Optimise one working set. Returns whether anything moved."""
        last = len(members) == level.size <= ONE_BLOCK
        aim = target if last else max(target / 2, _ROUND_REDUCTION * level.gap)
        block, size = level.values.block(members), len(members)
        moved, moves = np.empty(size, np.int64), np.empty(size)
        use_newton = self._crawl >= 1
        allowed = self._allowance(size * (_SMO_STEPS_BEFORE_NEWTON if use_newton else SMO_STEPS))
        work = aligned_empty((smo.WORK_ROWS, block.shape[1]), block.dtype)
        steps, count, gap = smo.optimise(
            block, level.variables, members, work, level.middle, aim, allowed, moved, moves
        )
        self._steps += steps
        moved, moves = moved[:count], moves[:count]
        if steps == allowed and gap > aim:
            self._crawl += _MEMBERS_PER_CRAWL / size
            if use_newton:
                moved, moves = self._add_newton_steps(level, members, block, moved, moves, aim)
        if not len(moved):
            require_finite(np.isfinite(block).all())
        self._guard.record(moves)
        level.values.add_product(moved, -moves, level.variables)
        level.survey()
        return len(moved) > 0

    def _add_newton_steps(
        self, level: Level, members: Array, block: Array, moved: Array, moves: Array, aim: float
    ) -> tuple[Array, Array]:
        """Go on from SMO's moves, which the gradient has not seen yet. Returns the joint moves."""
        alpha, gradient, low, high, epsilon = level.variables
        joint = np.zeros(level.size)
        joint[moved] = moves
        joint = joint[members]
        slopes = gradient[members] - np.einsum("i,ij->j", joint, block[:, : len(members)])
        local = Variables(alpha[members], slopes, low[members], high[members], epsilon)
        allowed = self._allowance(_NEWTON_STEPS * len(members))
        self._steps += newton_steps(block, local, aim, allowed, self._team)
        joint += local.alpha - alpha[members]
        alpha[members] = local.alpha
        return members[joint != 0], joint[joint != 0]

    def _allowance(self, wanted: int) -> int:
        limit = self._settings.max_iter
        return wanted if limit < 0 else min(wanted, limit - self._steps)
