"""Working sets for a narrow kernel, whose worst violators are too far apart to act on each other.

Most of such a set is the neighbours of a few violators, and the rest keeps its sum in balance.
Sets that lie apart hardly act on each other either, so a round solves several side by side, as in
the parallel block minimisation of Hsieh, Si and Dhillon (2017).
"""

import numpy as np

from fastml._arrays import Array, dot
from fastml._dual._loops import neighbours as loops
from fastml._dual._loops.neighbours import CENTRES, Lists
from fastml._dual._loops.selection import (
    BY_SIDE,
    NEARLY_VIOLATING,
    SCRATCH_MARGIN,
    Ranking,
    scratch_for,
)
from fastml._dual.active_set import ActiveSet
from fastml._dual.context import Context
from fastml._dual.kkt_check import KKTCheck
from fastml._dual.side_by_side import SideBySideSolver
from fastml._dual.working_set import WorkingSetSolver
from fastml._kernels.boxes import BoxedProduct

_SIZE = 1008  # not a power of two, whose rows would all fall in the same cache sets
_WORST_SHARE = 0.1  # its part from elsewhere
_MOST_SETS, _FREE_PER_PLACE = 8, 2  # in a round, and free variables for each place in its sets
_SAMPLE = 2048  # variables, which place the intercept
_AIM = 0.6  # of the target; a set that only just meets it is undone by the next one nearby
_OVERSHOT = 0.7  # of the sets' joint move; a shorter best step shows that they interfere
_CYCLES_TO_SCAN, _CYCLES_TO_SEARCH = 2, 5  # a variable, for the worst and for a set's neighbours


class NeighbourRounds:
    """The number of sets depends on the problem alone, so that any pool gives the same bits."""

    def __init__(
        self, active: ActiveSet, solver: WorkingSetSolver, side_by_side: SideBySideSolver,
        kkt_check: KKTCheck, context: Context,
    ) -> None:  # fmt: skip
        self._active, self._solver, self._side_by_side = active, solver, side_by_side
        self._kkt_check, self._budget = kkt_check, context.budget
        self._most_sets = min(_MOST_SETS, context.settings.cache_bytes // (8 * _SIZE**2))

    def run(self, size: int, target: float) -> tuple[bool, int]:
        """A round with sets of at most this size. Returns whether any moved, and their number."""
        active, size = self._active, min(size, _SIZE)
        most = min(self._most_sets, self._budget.allowance(active.free // (_FREE_PER_PLACE * size)))
        sets = select_sets(active, size, 1 if self._solver.needs_newton else max(1, most))
        if (count := len(sets.sizes)) == 1:
            working_set = sets.items[0, : sets.sizes[0]]
            self._budget.kernel_values += len(working_set) ** 2
            moved, moves = self._solver.solve(active, working_set, _AIM * target)
            self._update_gradient(moved, moves)
            return len(moved) > 0, count
        moved, moves, starts, first, gain, slope = self._side_by_side.solve(
            active, sets, _AIM * target
        )
        self._update_gradient(moved, moves)
        if gain < _OVERSHOT * (slope - dot(active.variables.gradient[moved], moves)):
            # The first set has the worst pair, so its moves alone are sure to make progress.
            active.variables.alpha[moved[first:]], self._most_sets = starts[first:], count // 2
            self._update_gradient(moved[first:], -moves[first:])
        return len(moved) > 0, count

    def _update_gradient(self, moved: Array, moves: Array) -> None:
        self._kkt_check.record(moves)
        self._active.update_gradient(moved, moves)
        self._budget.kernel_values += self._active.size * len(moved)


def select_sets(active: ActiveSet, size: int, most: int) -> Lists:
    """No variable is in two. The first set has the worst pair. Without boxes there is no other."""
    rows, quota = active.kernel_rows, int(size * _WORST_SHARE)
    most = most if isinstance(rows.uncached_product, BoxedProduct) else 1
    ranked, excess, level, pair = _worst_violators(active, most * quota)

    points, numbers = rows.rows[ranked], np.empty_like(ranked)
    block = rows.operator.block(points, points, rows.pool)
    rows.pool.run(loops.find_first_neighbours, (block, numbers), len(points), len(points) / 4)
    centres = _empty_lists(most, CENTRES)
    count = loops.deal_clusters(points, excess, numbers, centres)

    near, sets = _empty_lists(count, size - quota - len(pair)), _empty_lists(count, size)
    _list_neighbours(active, centres, level, near)
    count = loops.fill_sets(pair, near, ranked, numbers, quota, np.zeros(active.size, bool), sets)
    return Lists(sets.items[:count], sets.sizes[:count])


def _empty_lists(count: int, size: int) -> Lists:
    return Lists(np.empty((count, size), np.int64), np.zeros(count, np.int64))


def _worst_violators(active: ActiveSet, most: int) -> tuple[Array, Array, float, tuple[int, int]]:
    """Them, their falling excess over a level, that level, and the worst pair.

    One outlier would put the gap's middle far from where most slopes have settled. So the level is
    the intercept.
    """
    (gains, losses), top, bottom = active.on_the_worst_side(), active.top, active.bottom
    sides = (
        Ranking(gains, 1.0, bottom, top, active.middle, BY_SIDE),
        Ranking(losses, -1.0, -top, -bottom, active.middle, BY_SIDE),
    )
    worst, level = _empty_lists(2, most // 2), np.empty(1)
    sample, scratch = np.empty((4, min(_SAMPLE, active.size))), scratch_for(most, 2)
    arguments = active.variables, sides, worst, sample, scratch, level
    active.kernel_rows.pool.run(loops.list_worst, arguments, 3, active.size * _CYCLES_TO_SCAN, 1)
    ranked, excess = np.empty(most, np.int64), np.empty((2, most + SCRATCH_MARGIN))
    count, riser, faller = loops.rank(worst, gains, losses, level.item(), ranked, excess)
    return ranked[:count], excess[0], level.item(), (riser, faller)


def _list_neighbours(active: ActiveSet, centres: Lists, level: float, near: Lists) -> None:
    (count, room), rows = near.items.shape, active.kernel_rows
    product, tasks = rows.uncached_product, min(count, rows.pool.threads_at_hand)
    search = loops.Search(
        active.gains, active.losses, level, NEARLY_VIOLATING * active.gap,
        np.empty((tasks, active.size)), scratch_for(2 * room, tasks), np.zeros(1, np.int64),
    )  # fmt: skip
    if isinstance(product, BoxedProduct):
        compiled = product.rows.for_compiled_code(product.points, count, CENTRES)
        cycles = active.size * _CYCLES_TO_SEARCH * count / tasks
        rows.pool.run(loops.list_neighbours, (search, centres, near, compiled), tasks, cycles, 1)
    else:
        own, search.closeness[:] = centres.items[0, : centres.sizes[0]], 0.0
        product(own, np.ones(len(own)), search.closeness[0])
        loops.list_closest(search, 0, near, 0)
