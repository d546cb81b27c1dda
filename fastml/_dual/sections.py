"""Partial pricing: a large active set is cut into sections, which supply the working sets in turn.

Only the section in turn needs its true gradient. The next one catches up on other threads while a
working set is selected and solved, and takes a variable's moves of several rounds as one.
"""

import numpy as np

from fastml._algebra.equal_keys import first_equal
from fastml._algebra.places import put, take
from fastml._arrays import Array
from fastml._dual._loops.sections import deal, join, merge_moves
from fastml._dual._loops.variables import Variables
from fastml._dual.active_set import ActiveSet
from fastml._dual.context import Context
from fastml._dual.working_set import LARGEST_SET, WorkingSetSolver, set_size
from fastml._kernels.error_bound import ErrorBound

ROUNDS = 64  # at most, before all sections catch up
_MOST_SECTIONS = 6
_SETS_PER_SECTION = 4  # fewer would leave selection too little choice
_OUTGROWN = 3  # sets per section; sets grow with the free variables, and then sections are ended
_FEWEST_CYCLES = 1e7  # of a round's update; a shorter one does not repay the bookkeeping
_CYCLES_TO_DEAL = 3  # a variable


def section_count(active: ActiveSet, size: int) -> int:
    """For working sets of this size. Under a narrow kernel, a set needs all of its neighbours."""
    rows = active.kernel_rows
    is_long = active.size * size * rows.operator.cycles >= _FEWEST_CYCLES
    if not (is_long and rows.operator.splits_by_rows) or rows.is_cache or active.has_narrow_kernel:
        return 1
    return max(1, min(_MOST_SECTIONS, active.size // (_SETS_PER_SECTION * size)))


class _Section:
    """Some rising `places` of the active set, and the moves that their `gradient` has not seen."""

    def __init__(self, active: ActiveSet, places: Array, positions: Array) -> None:
        """`positions` gets each of these variables' position in this section."""
        self._active, self._positions, rows = active, positions, active.kernel_rows
        self._pool, size = rows.pool, len(places)
        self._product = rows.operator.product_into(take(rows.rows, places, rows.pool), rows.pool)
        self._table = np.empty((4, size + LARGEST_SET))  # with room for a working set
        self._places = np.append(places, np.empty(LARGEST_SET, np.int64))
        self.places, self.gradient = self._places[:size], self._table[1, :size]
        for own, whole in zip(self._table[2:, :size], active.variables[2:4], strict=True):
            take(whole, places, rows.pool, own)
        put(positions, places, np.arange(size), rows.pool)

    def begin(self) -> None:
        """From the active set's gradient, which must be up to date."""
        take(self._active.variables.gradient, self.places, self._pool, self.gradient)
        self.unseen: list[tuple[Array, Array]] = []
        self.sums_of_moves, self.kernel_values = np.zeros(2), 0

    def catch_up(self, postponed: Array | None = None) -> None:
        """With all unseen moves, except those of the `postponed` variables.

        The product may be deferred, but any earlier one is finished.
        """
        postponed = self.places[:0] if postponed is None else postponed
        first = postponed, np.zeros(len(postponed))
        moved, moves = map(np.concatenate, zip(first, *self.unseen, strict=True))
        columns, weights = np.empty_like(moved), np.empty_like(moves)
        rows, firsts = self._active.kernel_rows.rows, first_equal(moved)
        waiting, count = merge_moves(moved, moves, firsts, len(postponed), rows, columns, weights)
        self.unseen = [(moved[:waiting], moves[:waiting])] if waiting else []
        self.sums_of_moves += ErrorBound.sums_of(weights[:count])
        self.kernel_values += len(self.places) * count
        if count:
            self._product(columns[:count], weights[:count], self.gradient)
        else:
            self._pool.finish()

    def joined_by(self, working_set: Array) -> tuple[ActiveSet, Array, Array]:
        """These variables and the working set's, their places, and where that set is among them."""
        active, previous = self._active, np.empty_like(working_set)
        size = join(
            active.variables, self._table, self._places, len(self.places), self._positions,
            working_set, previous,
        )  # fmt: skip
        alpha, gradient, low, high = self._table[:, :size]
        variables = Variables(alpha, gradient, low, high, active.variables.epsilon)
        candidates = ActiveSet(variables, active.kernel_rows, active.fixed_mass)
        return candidates, self._places[:size], previous


class SectionRounds:
    """While they run, the active set's own gradient holds only for the last `working_set`."""

    def __init__(
        self, active: ActiveSet, count: int, solver: WorkingSetSolver, context: Context
    ) -> None:
        self._active, self._solver, self._context, self.count = active, solver, context, count
        numbers, positions = np.empty(active.size, np.uint8), np.empty(active.size, np.int64)
        context.pool.run(deal, (count, numbers), active.size, _CYCLES_TO_DEAL)
        self._sections = context.pool.map(
            lambda own: _Section(active, np.flatnonzero(numbers == own), positions), range(count)
        )

    def run(self, working_set: Array, target: float, shrink_below: float) -> tuple[float, float]:
        """Until a section meets `target`, is worth shrinking, or has become too small.

        Returns `ErrorBound.sums_of` the moves.
        """
        active, pool = self._active, self._context.pool
        for section in self._sections:
            section.begin()
        # The first round must see the worst pair, which may lie in two sections.
        self.working_set = active.select_worst(self._set_size(active), working_set)
        with pool.deferring():
            self._take_turns(target, shrink_below)
            for section in self._sections:
                section.catch_up()
        for section in self._sections:
            put(active.variables.gradient, section.places, section.gradient, pool)
            self._context.budget.kernel_values += section.kernel_values
        active.measure_violations()
        squared, absolute = np.max([section.sums_of_moves for section in self._sections], axis=0)
        return float(squared), float(absolute)

    def _take_turns(self, target: float, shrink_below: float) -> None:
        sections, budget = self._sections, self._context.budget
        for turn in range(ROUNDS):
            section, upcoming = sections[turn % len(sections)], sections[(turn + 1) % len(sections)]
            section.catch_up()
            # The last set's variables are likely to move again.
            upcoming.catch_up(postponed=self.working_set)
            candidates, places, previous = section.joined_by(self.working_set)
            size = self._set_size(candidates)
            shrinks = candidates.violators < shrink_below * candidates.size
            if turn and (candidates.gap <= target or shrinks or candidates.size < _OUTGROWN * size):
                return
            moves = self._solve(candidates, places, previous, size, target)
            for each in sections:
                each.unseen.append(moves)
            if budget.limit_reached() or self._solver.needs_newton:
                return

    def _set_size(self, candidates: ActiveSet) -> int:
        return set_size(self._active.size, candidates.free, self._context.settings)

    def _solve(
        self, candidates: ActiveSet, places: Array, previous: Array, size: int, target: float
    ) -> tuple[Array, Array]:
        active, chosen = self._active, candidates.select_worst(size, previous)
        self.working_set = places[chosen]
        active.variables.gradient[self.working_set] = candidates.variables.gradient[chosen]
        active.adopt_violations(candidates)
        self._context.budget.kernel_values += len(chosen) ** 2
        return self._solver.solve(active, self.working_set, target, keeps_slopes=True)
