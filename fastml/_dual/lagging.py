"""Plain rounds, in which the least likely variables get their gradient one round late.

The next working set is chosen from the others, and other threads bring the lagging rows up to date
while it is solved. Their violations were the mildest a round ago, so selection hardly misses them.
"""

import numpy as np

from fastml._algebra.places import put, take
from fastml._arrays import Array
from fastml._dual._loops.lagging import split
from fastml._dual._loops.variables import Variables
from fastml._dual.active_set import ActiveSet
from fastml._dual.context import Context
from fastml._dual.extrapolation import Extrapolation
from fastml._dual.kkt_check import KKTCheck
from fastml._dual.working_set import WorkingSetSolver, set_size

_URGENT = 0.5  # of the variables; with fewer, a fit takes more rounds
_MOST_ROUNDS = 16  # before the outer loop looks at all variables again
_FEWEST_SETS = 2  # in the active set
# What SMO must cost, in steps x variables, to repay the bookkeeping: at all, and for each variable.
_LEAST_WORK, _WORK_PER_VARIABLE = 400_000, 30


class PlainRounds:
    """Which rows lag depends on the problem alone, so that any pool gives the same bits."""

    def __init__(
        self, active: ActiveSet, solver: WorkingSetSolver, extrapolation: Extrapolation,
        kkt_check: KKTCheck, context: Context,
    ) -> None:  # fmt: skip
        self._active, self._solver, self._extrapolation = active, solver, extrapolation
        self._kkt_check, self._context = kkt_check, context
        self.working_set = np.empty(0, np.int64)

    def run(self, size: int, target: float, fewest_violators: float) -> tuple[bool, int]:
        """A round, or several while rows lag. Returns whether any variable moved, and the rounds.

        With fewer violators, the active set may soon shrink, and so no row lags.
        """
        active, self._size, self._rounds = self._active, size, 0
        self.working_set = active.select_worst(size, self.working_set)
        self._solve(target)
        has_moved = len(self._moved) > 0
        if active.violators >= fewest_violators and self._is_worth_lagging():
            with self._context.pool.deferring():
                is_done = self._run_while_rows_lag(target, fewest_violators)
            if is_done:
                active.measure_violations()
                return has_moved, self._rounds
        active.update_gradient(self._moved, self._moves)
        self._extrapolation.after_round(self._moves, self._size, target)
        return has_moved, self._rounds

    def _solve(self, target: float) -> None:
        active, budget = self._active, self._context.budget
        before, size = budget.steps, len(self.working_set)
        # Sorted, so that the rows are read in order.
        self._moved, self._moves = self._solver.solve(active, np.sort(self.working_set), target)
        self._kkt_check.record(self._moves)
        budget.kernel_values += size**2 + active.size * len(self._moved)
        self._rounds, self._work = self._rounds + 1, (budget.steps - before) * size

    def _is_worth_lagging(self) -> bool:
        """Boxes and a cache are laid out for all rows, and an expansion costs as much for some."""
        active, rows = self._active, self._active.kernel_rows
        return (
            self._work >= _LEAST_WORK + _WORK_PER_VARIABLE * active.size
            and active.size >= _FEWEST_SETS * self._size
            and rows.operator.splits_by_rows
            and not (rows.is_cache or rows.operator.cost_share < 1 or rows.operator.expansion)
            and self._rounds < _MOST_ROUNDS
            and not (self._solver.time_lost or self._context.budget.limit_reached())
            and not self._extrapolation.ends_window(self._size)
        )

    def _run_while_rows_lag(self, target: float, fewest_violators: float) -> bool:
        """Returns whether the gradient has seen the last moves."""
        active, pool = self._active, self._context.pool
        marks, listed = np.empty(active.size, np.uint8), np.empty(active.size + 1, np.int64)
        whole, order = active.variables.gradient, listed[:-1]
        while self._is_worth_lagging():
            count, active.free, violators = split(
                active.variables,
                active.top,
                active.bottom,
                self.working_set,
                _URGENT,
                marks,
                listed,
            )
            if violators < fewest_violators or self._extrapolation.ends_window(self._size):
                break
            gradient = take(whole, order, pool)
            urgent = self._update(order, count, gradient)
            self._extrapolation.after_round(self._moves, self._size, target)
            if goes_on := urgent.gap > target:
                self._size = set_size(active.size, active.free, self._context.settings)
                chosen = urgent.select_worst(self._size, np.arange(len(self.working_set)))
                self.working_set = order[chosen]
                whole[self.working_set] = gradient[chosen]
                active.adopt_violations(urgent)
                self._solve(target)
            pool.finish()
            put(whole, order, gradient, pool)
            if not goes_on:
                return True
        return False

    def _update(self, order: Array, count: int, gradient: Array) -> ActiveSet:
        """The first `count` places as an active set. The others' product may be deferred."""
        active, kernel_rows, pool = self._active, self._active.kernel_rows, self._context.pool
        rows, columns = take(kernel_rows.rows, order, pool), kernel_rows.rows[self._moved]
        add_product, weights = kernel_rows.operator.add_product, -self._moves
        add_product(rows[:count], columns, weights, gradient[:count], pool)
        alpha, _, low, high, epsilon = active.variables
        alpha, low, high = (own[order[:count]] for own in (alpha, low, high))
        add_product(rows[count:], columns, weights, gradient[count:], pool)
        variables = Variables(alpha, gradient[:count], low, high, epsilon)
        return ActiveSet(variables, kernel_rows, active.fixed_mass)
