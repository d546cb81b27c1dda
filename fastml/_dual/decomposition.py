"""Decomposition with shrinking (Joachims, 1999), at one precision.

Shrinking makes the variables that are in a violating pair a smaller active set, which the same
outer loop solves. The gradient of the others then catches up in one product.
"""

import math

import numpy as np

from fastml._algebra.places import put, take
from fastml._arrays import Array, nonzero_places
from fastml._dual import sections
from fastml._dual._loops.rounds import ROUND_REDUCTION, SET_PER_FREE
from fastml._dual._loops.shrinking import Plan
from fastml._dual._loops.variables import Variables, add_gain
from fastml._dual.active_set import ActiveSet
from fastml._dual.cache import CachedKernelRows, KernelRows
from fastml._dual.compiled import run_compiled_rounds
from fastml._dual.context import Context
from fastml._dual.extrapolation import Extrapolation
from fastml._dual.kkt_check import KKTCheck
from fastml._dual.neighbours import NeighbourRounds
from fastml._dual.outer_loop import Rounds, run_rounds
from fastml._dual.problem import Problem, Settings
from fastml._dual.side_by_side import SideBySideSolver
from fastml._dual.working_set import ONE_BLOCK, WorkingSetSolver, largest_set, set_size
from fastml._kernels.error_bound import ErrorBound
from fastml._kernels.operator import KernelOperator
from fastml._runtime.memory import affordable
from fastml._runtime.outcome import Outcome

_FIRST_SHRINKING = 0.15  # of the gap; a warm start shrinks away rows that will be needed again
_NEARLY_THERE = 3  # times the target; so close, leaving early only adds a catching up
_FAR_FROM_SHRINKING = 1.1  # times its limit; any closer, sections would be made for a round or two
_FREE_FOR_A_CACHE = 0.2  # of an active set; with fewer, shrinking gains more
_ROUNDINGS = 16  # of a slope, that a gap may consist of
_PATIENCE, _PASSES = 20, 4  # rounds, and passes over the free variables
_CYCLES_TO_LIST = 10  # a shrunk row; it may cost less to let the kept rows catch up with them
_CYCLES_FOR_GAIN = 4  # of a variable
_ROWS_WORTH_THREADS = 500  # smaller problems spend their time in Python, where threads only queue
_MOST_COMPILED, _COMPILED_CYCLES = 10_000, 4e8  # variables, and a call that Ctrl-C awaits


def solvers_at_once(operator: KernelOperator, rows: int, settings: Settings) -> int:
    """How many problems of this size are worth solving side by side, and fit in the cache."""
    if not operator.thread_safe or rows < _ROWS_WORTH_THREADS:
        return 1
    cached = rows * rows * 4 if operator.worth_caching else 0
    return affordable(settings.cache_bytes) // (cached + min(rows, largest_set(settings)) ** 2 * 8)


class Decomposition:
    """`operator` is the context's own, or its float32 copy."""

    def __init__(
        self, operator: KernelOperator, problem: Problem, variables: Variables, context: Context,
        set_solver: WorkingSetSolver, *, has_alternative: bool,
    ) -> None:  # fmt: skip
        self.operator, self.context, self.set_solver = operator, context, set_solver
        self.has_alternative = has_alternative  # to Newton steps, where SMO is slow
        self.side_by_side = SideBySideSolver(set_solver, context.budget)
        self.cache_space: Array = np.empty(0, np.uint8)
        rows, is_cached = problem.rows, operator.worth_caching and len(problem.rows) > ONE_BLOCK
        if is_cached:
            size = min(len(rows) ** 2 * operator.dtype.itemsize, context.settings.cache_bytes)
            self.cache_space = context.cache_space(size)
        self._largest_target = context.pool.largest_magnitude(problem.linear)
        self.kkt_check = KKTCheck(context, operator, problem, variables.alpha)
        self.unshrunk = ActiveSet(variables, self._kernel_rows(rows, is_cached), problem.fixed_mass)

    def move_to(self, alpha: Array, updated: Array | None = None) -> None:
        """Only the gradient of the `updated` rows follows, if they are given."""
        now, pool = self.unshrunk.variables.alpha, self.context.pool
        moved = pool.places_where(lambda part: alpha[part] != now[part], len(now))
        ends = alpha[moved]
        moves = ends - take(now, moved, pool)
        put(now, moved, ends, pool)
        self.kkt_check.record(moves)
        self._catch_up(self.unshrunk, updated, moved, moves)
        self.unshrunk.measure_violations()

    def resolution(self, active: ActiveSet) -> float:
        """See `Rounds.resolution`. Each slope starts as a target, and ends near the middle."""
        return _ROUNDINGS * math.ulp(max(self._largest_target, abs(active.middle)))

    def descend(self, target: float) -> Outcome:
        """Down to `target`, or as near to it as rounding allows."""
        is_warm = not self.context.budget.steps and bool(self.unshrunk.variables.alpha.any())
        target = max(target, self.resolution(self.unshrunk))
        return run_rounds(
            _ActiveSetRounds(self, self.unshrunk, is_warm), target, self.context.budget
        )

    def descend_shrunk(
        self, outer: ActiveSet, keep: Array, target: float, postponed: Array | None = None
    ) -> tuple[Outcome, float]:
        """Solve for the variables of the mask `keep`. Returns the outcome and gap among those.

        The gradient of the mask `postponed` has seen no variable yet, and so is computed once.
        """
        rows, pool, alpha = outer.kernel_rows.rows, self.context.pool, outer.variables.alpha
        kept = pool.nonzero_places(keep)
        start, gradient, low, high = (take(own, kept, pool) for own in outer.variables[:4])
        is_cached = self.operator.worth_caching or outer.kernel_rows.is_cache
        inner = ActiveSet(
            Variables(start, gradient, low, high, outer.variables.epsilon),
            self._kernel_rows(take(rows, kept, pool), is_cached),
            outer.fixed_mass,
            lambda: outer.support_size - int(np.count_nonzero(alpha[kept] != 0)),
        )
        outer.kernel_rows.hand_over(kept, inner.kernel_rows)
        outcome = run_rounds(
            _ActiveSetRounds(self, inner, is_warm=False), target, self.context.budget
        )

        moves = inner.variables.alpha - take(alpha, kept, pool)
        moved = nonzero_places(moves)
        put(alpha, kept, inner.variables.alpha, pool)
        shrunk = None
        if postponed is not None:
            shrunk = pool.places_where(lambda part: ~(keep[part] | postponed[part]), len(rows))
            late, support = pool.nonzero_places(postponed), pool.nonzero_places(alpha)
            self._catch_up(outer, late, support, take(alpha, support, pool))
        elif len(kept) * len(moved) * self.operator.cycles >= _CYCLES_TO_LIST * len(rows):
            shrunk = pool.places_where(lambda part: ~keep[part], len(rows))
        self._catch_up(outer, shrunk, kept[moved], moves[moved])
        put(outer.variables.gradient, kept, inner.variables.gradient, pool)
        outer.measure_violations()
        return outcome, inner.gap

    def _catch_up(
        self, active: ActiveSet, places: Array | None, moved: Array, moves: Array
    ) -> None:
        """None is all places."""
        rows, gradient, pool = active.kernel_rows.rows, active.variables.gradient, self.context.pool
        columns = take(rows, moved, pool)
        if places is None:
            self.context.add_product(self.operator, rows, columns, -moves, gradient)
            return
        stale = take(gradient, places, pool)
        self.context.add_product(self.operator, take(rows, places, pool), columns, -moves, stale)
        put(gradient, places, stale, pool)

    def start_caching(self, active: ActiveSet) -> None:
        """If there is room for the active set's whole matrix."""
        context, size = self.context, active.size**2 * self.operator.dtype.itemsize
        if len(self.cache_space) < size <= context.settings.cache_bytes // context.solvers:
            self.cache_space = context.cache_space(size)
        if size <= len(self.cache_space):
            active.kernel_rows = self._kernel_rows(active.kernel_rows.rows, is_cached=True)

    def _kernel_rows(self, rows: Array, is_cached: bool) -> KernelRows:
        operator, context, space = self.operator, self.context, self.cache_space
        values = np.frombuffer(space.data, operator.dtype, len(space) // operator.dtype.itemsize)
        if is_cached and len(values) >= len(rows) * set_size(len(rows), 0, context.settings):
            shared = context.class_rows(operator) if context.class_rows else None
            return CachedKernelRows(operator, rows, context.pool, values, shared)
        return KernelRows(operator, rows, context.pool)


class _ActiveSetRounds(Rounds):
    def __init__(self, method: Decomposition, active: ActiveSet, is_warm: bool) -> None:
        self._method, self._active, self._is_warm = method, active, is_warm
        self._context, self._set_solver = method.context, method.set_solver
        self._working_set, self._size, self._rounds_at_once = np.empty(0, np.int64), 1, 1
        self._sections: sections.SectionRounds | None = None
        self._first_seen: tuple[Array, Array] | None = None
        self._extrapolation = Extrapolation(active, method.kkt_check, self._context.budget)
        self._neighbours = NeighbourRounds(
            active, self._set_solver, method.side_by_side, method.kkt_check, self._context
        )

    @property
    def gap(self) -> float:
        return self._active.gap

    @property
    def resolution(self) -> float:
        return self._method.resolution(self._active)

    def is_too_slow(self) -> bool:
        return self._method.has_alternative and self._set_solver.needs_newton

    def patience(self) -> float:
        return (_PATIENCE + _PASSES * self._active.free / self._size) / self._rounds_at_once

    def objective(self) -> float:
        variables, pool = self._active.variables, self._context.pool
        if self._first_seen is None:
            self._first_seen = variables.alpha.copy(), variables.gradient.copy()
            return 0.0
        arguments = variables, *self._first_seen
        return float(pool.add_up(add_gain, arguments, self._active.size, _CYCLES_FOR_GAIN, 1)[0])

    def run_round(self, target: float) -> bool:
        if self._would_gain_from_a_cache(target):
            self._method.start_caching(self._active)
        active, settings, rows = self._active, self._context.settings, self._active.kernel_rows
        for callback in self._context.callbacks:
            callback(active, self._context.budget.steps)
        # With cached rows, many small sets cost no more than one that holds all free variables.
        free = 0 if rows.is_cache and not self._set_solver.time_lost else active.free
        self._size = set_size(active.size, free, settings)
        shrink_below = rows.shrink_below * (settings.shrinking and active.size > ONE_BLOCK)
        self._rounds_at_once = 1
        if self._may_compile():
            return self._run_compiled(target, shrink_below)
        if active.violators < shrink_below * active.size:
            self._sections = None  # frees their memory
            return self._solve_shrunk(target)
        goes_on = active.violators > _FAR_FROM_SHRINKING * shrink_below * active.size
        count = sections.section_count(active, self._size)
        if count > 1 and (goes_on or self._sections) and not self._set_solver.needs_newton:
            return self._run_in_sections(count, target, shrink_below)
        self._sections = None
        if active.takes_neighbours(self._size):
            self._extrapolation.forget()
            has_moved, self._rounds_at_once = self._neighbours.run(self._size, target)
            return has_moved
        self._working_set = active.select_worst(self._size, self._working_set, target)
        moved, moves = self._set_solver.solve(active, self._working_set, target)
        self._method.kkt_check.record_sums(*(sums := ErrorBound.sums_of(moves)))
        active.update_gradient(moved, moves)
        self._context.budget.kernel_values += len(self._working_set) ** 2 + active.size * len(moved)
        self._extrapolation.after_round(sums, self._size, target)
        return len(moved) > 0

    def _would_gain_from_a_cache(self, target: float) -> bool:
        """Free variables that take turns need their rows again in each pass over them."""
        active, settings = self._active, self._context.settings
        take_turns = SET_PER_FREE * active.free > largest_set(settings)
        if not take_turns or active.free < _FREE_FOR_A_CACHE * active.size or settings.side_by_side:
            return False
        passes = math.log(active.gap / target)  # each cuts the gap to about a third
        return active.kernel_rows.repays_a_cache(passes) and not active.has_narrow_kernel

    def _aim_of_shrunk_set(self, target: float) -> float:
        early, was_warm, self._is_warm = _FIRST_SHRINKING * self._active.gap, self._is_warm, False
        return early if was_warm and early > _NEARLY_THERE * target else target

    def _solve_shrunk(self, target: float) -> bool:
        active, aim = self._active, self._aim_of_shrunk_set(target)
        self._extrapolation.forget()
        outcome, inner_gap = self._method.descend_shrunk(active, active.worth_keeping(), aim)
        # An inner set that is stuck near its optimum need not hold back the others.
        return outcome is not Outcome.STALLED or inner_gap <= ROUND_REDUCTION * active.gap

    def _run_in_sections(self, count: int, target: float, shrink_below: float) -> bool:
        self._extrapolation.forget()
        if not (self._sections and self._sections.count == count):
            self._sections = sections.SectionRounds(
                self._active, count, self._set_solver, self._context
            )
        squared_moves, all_moves = self._sections.run(self._working_set, target, shrink_below)
        self._method.kkt_check.record_sums(squared_moves, all_moves)
        self._working_set, self._rounds_at_once = self._sections.working_set, sections.ROUNDS
        return all_moves > 0

    def _may_compile(self) -> bool:
        """Solvers side by side would queue for Python's lock between their rounds."""
        active = self._active
        plain = not (self._set_solver.time_lost or active.fixed_mass or active.kernel_rows.is_cache)
        wanted = self._context.settings.side_by_side and ONE_BLOCK < active.size <= _MOST_COMPILED
        operator = self._method.operator  # linear and polynomial kernels have quicker products
        return wanted and plain and operator.is_bounded and operator.dense_points() is not None

    def _run_compiled(self, target: float, shrink_below: float) -> bool:
        active, settings, budget = self._active, self._context.settings, self._context.budget
        self._extrapolation.forget()
        plan = Plan(
            target, self._aim_of_shrunk_set(target), shrink_below, budget.allowance(),
            _COMPILED_CYCLES * (not budget.pool.out_of_time) / self._method.operator.cycles,
        )  # fmt: skip
        steps, squared_moves, all_moves, slow_size = run_compiled_rounds(
            active, largest_set(settings), plan
        )
        budget.steps += steps
        self._method.kkt_check.record_sums(squared_moves, all_moves)
        if slow_size:
            self._set_solver.record_slow_round(slow_size)
        return all_moves > 0
