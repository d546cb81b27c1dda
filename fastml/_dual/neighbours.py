"""Working sets for a narrow kernel, whose worst violators are too far apart to act on each other.

Most of such a set is the neighbours of a few violators, and the rest keeps its sum in balance.
Sets that lie apart hardly act on each other either, so a round solves several side by side, as in
the parallel block minimisation of Hsieh, Si and Dhillon (2017).
"""

import numpy as np

from fastml._algebra.equal_keys import first_equal
from fastml._arrays import Array, dot, thinned
from fastml._dual._loops import selection
from fastml._dual._loops.variables import Variables
from fastml._dual.active_set import ActiveSet
from fastml._dual.context import Context
from fastml._dual.kkt_check import KKTCheck
from fastml._dual.working_set import WorkingSetSolver

_SIZE = 1008  # not a power of two, whose rows would all fall in the same cache sets
_WORST_SHARE = 0.1  # its part from elsewhere
_CENTRES, _FAINTEST = 3, 1e-6  # of a set; the latter is a neighbour's kernel value
_MOST_SETS, _FREE_PER_PLACE = 8, 2  # in a round, and free variables for each place in its sets
_URGENT = 0.3  # of the worst violation; a set around a milder one does not repay its block
_SAMPLE = 2048  # variables, which place the intercept
_AIM = 0.6  # of the target; a set that only just meets it is undone by the next one nearby
_OVERSHOT = 0.7  # of the sets' joint move; a shorter best step shows that they interfere


class NeighbourRounds:
    """The number of sets depends on the problem alone, so that any pool gives the same bits."""

    def __init__(
        self, active: ActiveSet, solver: WorkingSetSolver, kkt_check: KKTCheck, context: Context
    ) -> None:
        self._active, self._solver = active, solver
        self._kkt_check, self._budget = kkt_check, context.budget
        rows = active.kernel_rows
        self._blocks_at_once = max(1, context.settings.cache_bytes // (8 * _SIZE**2))
        self._most_sets = _MOST_SETS if rows.operator.thread_safe and not rows.is_cache else 1

    def run(self, size: int, target: float) -> tuple[bool, int]:
        """A round with sets of at most this size. Returns whether any moved, and their number."""
        active, size = self._active, min(size, _SIZE)
        alpha, gradient, _, _, epsilon = active.variables
        most = min(self._most_sets, self._budget.allowance(active.free // (_FREE_PER_PLACE * size)))
        sets = select_sets(active, size, 1 if self._solver.needs_newton else max(1, most))
        places = np.concatenate(sets)
        start, slopes, middle = alpha[places], gradient[places], active.middle
        moved, moves = self._solver.solve_side_by_side(
            active, sets, _AIM * target, self._blocks_at_once
        )
        self._update_gradient(moved, moves)

        move = alpha[places] - start
        gain = dot(slopes - middle, move) - epsilon * (np.abs(alpha[places]) - np.abs(start)).sum()
        if len(sets) > 1 and gain < _OVERSHOT * dot(slopes - gradient[places], move):
            # The first set has the worst pair, so its moves alone are sure to make progress.
            undone = len(sets[0]) + np.flatnonzero(move[len(sets[0]) :])
            alpha[places[undone]], self._most_sets = start[undone], len(sets) // 2
            self._update_gradient(places[undone], -move[undone])
        return len(moved) > 0, len(sets)

    def _update_gradient(self, moved: Array, moves: Array) -> None:
        self._kkt_check.record(moves)
        self._active.update_gradient(moved, moves)
        self._budget.kernel_values += self._active.size * len(moved)


def select_sets(active: ActiveSet, size: int, most: int) -> list[Array]:
    """Rising places, no place twice. The first set has the worst pair."""
    rows, quota = active.kernel_rows, int(size * _WORST_SHARE)
    # So many variables are free that this takes no sample, and leaves the violations as they are.
    worst = active.select_worst(most * quota, np.empty(0, np.int64))
    gains, losses = active.on_the_worst_side()
    pair = worst[[gains[worst].argmax(), losses[worst].argmin()]]
    # One outlier would put the gap's middle far from where most slopes have settled.
    alpha, gradient, low, high = (thinned(v, _SAMPLE).copy() for v in active.variables[:4])
    level = selection.intercept(Variables(alpha, gradient, low, high, active.variables.epsilon))
    excess = active.excess(worst, level)
    order = np.argsort(-excess, kind="stable")
    worst, excess = worst[order], excess[order]

    clusters, is_centre = _clusters(active, worst)
    count = min(most, max(1, int(np.count_nonzero(excess[is_centre] >= _URGENT * excess[0]))))
    numbers, add_product = clusters % count, rows.uncached_product
    room, slack = size - quota - len(pair), selection.NEARLY_VIOLATING * active.gap

    def find_neighbours(number: int) -> Array:
        centres, near = worst[is_centre][number::count][:_CENTRES], np.empty(room, np.int64)
        closeness = np.zeros(active.size)
        add_product(rows.rows[centres], np.ones(len(centres)), closeness)
        ranking = selection.Ranking(closeness, 1.0, _FAINTEST, _CENTRES + 1.0, level, slack)
        scratch = selection.scratch_for(2 * room)
        return near[: selection.list_largest(ranking, active.gains, active.losses, near, scratch)]

    # A variable goes to the first list that has it.
    lists = [pair, *rows.pool.map(find_neighbours, range(count))]
    lists += [worst[numbers == number][:quota] for number in range(count)]
    owners = np.repeat([0, *range(count), *range(count)], list(map(len, lists)))
    listed = np.concatenate(lists)
    owners[first_equal(listed) != np.arange(len(listed))] = -1
    return [own for number in range(count) if len(own := np.sort(listed[owners == number]))]


def _clusters(active: ActiveSet, ranked: Array) -> tuple[Array, Array]:
    """Each variable joins its first neighbour. Returns its cluster, and whether it began that."""
    rows = active.kernel_rows
    points = rows.rows[ranked]
    are_near = rows.operator.block(points, points, rows.pool) > _FAINTEST
    np.fill_diagonal(are_near, True)
    first = are_near.argmax(axis=1)
    is_centre = first == np.arange(len(ranked))
    while not is_centre[first].all():
        first = first[first]
    return (is_centre.cumsum() - 1)[first], is_centre
