"""Partial pricing: a large active set is cut into sections, which supply the working sets in turn.

Only the section in turn needs its true gradient. The next one catches up on other threads while a
working set is selected and solved, and takes a variable's moves of several rounds as one.
"""

from functools import partial
from operator import call

import numpy as np

from fastml._algebra.equal_keys import first_equal
from fastml._arrays import Array, scattered
from fastml._dual._loops.variables import Variables
from fastml._dual.active_set import ActiveSet
from fastml._dual.context import Context
from fastml._dual.working_set import LARGEST_SET, WorkingSetSolver, set_size
from fastml._kernels.error_bound import ErrorBound

ROUNDS = 64  # at most, before all sections catch up
_MOST_SECTIONS = 6
_SETS_PER_SECTION = 10  # fewer would leave selection too little choice
_OUTGROWN = 4  # sets per section; sets grow with the free variables, and then sections are ended
_FEWEST_CYCLES = 1e7  # of a round's update; a shorter one does not repay the bookkeeping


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
        self._product = rows.operator.product_into(rows.rows[places], rows.pool)
        self._table = np.empty((4, len(places) + LARGEST_SET))  # with room for a working set
        self._places = np.append(places, np.empty(LARGEST_SET, np.int64))
        self.places, self.gradient = self._places[: len(places)], self._table[1, : len(places)]
        for own, whole in zip(self._table[2:], active.variables[2:4], strict=True):
            own[: len(places)] = whole[places]
        positions[places] = np.arange(len(places))

    def begin(self) -> None:
        """From the active set's gradient, which must be up to date."""
        self._active.variables.gradient.take(self.places, out=self.gradient, mode="clip")
        self.unseen: list[tuple[Array, Array]] = []
        self.sums_of_moves, self.kernel_values = np.zeros(2), 0

    @property
    def values_behind(self) -> int:
        return len(self.places) * sum(len(moved) for moved, _ in self.unseen)

    def catch_up(self, postponed: Array | None = None) -> None:
        """With all unseen moves, except those of the `postponed` variables."""
        if not self.unseen:
            return
        postponed = self.places[:0] if postponed is None else postponed
        first = postponed, np.zeros(len(postponed))
        moved, moves = map(np.concatenate, zip(first, *self.unseen, strict=True))
        moves = np.bincount(first_equal(moved), moves)
        (some,) = moves.nonzero()
        count = some.searchsorted(len(postponed))
        waiting, some = some[:count], some[count:]
        self.unseen, moves = [(moved[waiting], moves[waiting])] if count else [], moves[some]
        self.sums_of_moves += ErrorBound.sums_of(moves)
        self.kernel_values += len(self.places) * len(some)
        self._product(self._active.kernel_rows.rows[moved[some]], -moves, self.gradient)

    def joined_by(self, working_set: Array) -> tuple[ActiveSet, Array, Array]:
        """These variables and the working set's, their places, and where that set is among them."""
        active, own, positions = self._active, len(self.places), self._positions[working_set]
        is_outside = self.places.take(positions, mode="clip") != working_set
        size = own + len(outside := working_set[is_outside])
        self._places[own:size], positions[is_outside] = outside, np.arange(own, size)
        alpha, gradient, low, high = table = self._table[:, :size]
        active.variables.alpha.take(self.places, out=alpha[:own], mode="clip")
        for row, whole in zip(table, active.variables[:4], strict=True):
            row[own:] = whole[outside]
        variables = Variables(alpha, gradient, low, high, active.variables.epsilon)
        candidates = ActiveSet(variables, active.kernel_rows, active.fixed_mass)
        return candidates, self._places[:size], positions


class SectionRounds:
    """While they run, the active set's own gradient holds only for the last `working_set`."""

    def __init__(
        self, active: ActiveSet, count: int, solver: WorkingSetSolver, context: Context
    ) -> None:
        self._active, self._solver, self._context, self.count = active, solver, context, count
        numbers = (scattered(np.arange(active.size)) * count).astype(np.uint8)
        positions = np.empty(active.size, np.int64)
        self._sections = context.pool.map(
            lambda own: _Section(active, np.flatnonzero(numbers == own), positions), range(count)
        )

    def run(self, working_set: Array, target: float, shrink_below: float) -> tuple[float, float]:
        """Until a section meets `target`, is worth shrinking, or has become too small.

        Returns `ErrorBound.sums_of` the moves.
        """
        sections, budget = self._sections, self._context.budget
        budget.pool.each(_Section.begin, sections)
        # The first round must see the worst pair, which may lie in two sections.
        self.working_set = self._active.select_worst(self._set_size(self._active), working_set)
        for turn in range(ROUNDS):
            section, upcoming = sections[turn % len(sections)], sections[(turn + 1) % len(sections)]
            section.catch_up()
            candidates, places, previous = section.joined_by(self.working_set)
            size, behind = self._set_size(candidates), upcoming.values_behind
            shrinks = candidates.violators < shrink_below * candidates.size
            if turn and (candidates.gap <= target or shrinks or candidates.size < _OUTGROWN * size):
                break
            solve = partial(self._solve, candidates, places, previous, size, target)
            # The last set's variables are likely to move again.
            catch_up = partial(upcoming.catch_up, postponed=self.working_set)
            # The caller takes the first job. It should be the longer, as only a helper joins in.
            jobs = [catch_up, solve] if behind > 2 * size**2 else [solve, catch_up]
            budget.pool.each(call, jobs)
            for each in sections:
                each.unseen.append(self._last_moves)
            if budget.limit_reached() or self._solver.needs_newton:
                break
        return self._finish()

    def _set_size(self, candidates: ActiveSet) -> int:
        return set_size(self._active.size, candidates.free, self._context.settings)

    def _solve(
        self, candidates: ActiveSet, places: Array, previous: Array, size: int, target: float
    ) -> None:
        active, chosen = self._active, candidates.select_worst(size, previous)
        self.working_set = places[chosen]
        active.variables.gradient[self.working_set] = candidates.variables.gradient[chosen]
        active.adopt_violations(candidates)
        self._context.budget.kernel_values += len(chosen) ** 2
        in_order = np.sort(self.working_set)
        self._last_moves = self._solver.solve(active, in_order, target, keeps_slopes=True)

    def _finish(self) -> tuple[float, float]:
        self._context.pool.each(_Section.catch_up, self._sections)
        for section in self._sections:
            self._active.variables.gradient[section.places] = section.gradient
            self._context.budget.kernel_values += section.kernel_values
        self._active.measure_violations()
        squared, absolute = np.max([section.sums_of_moves for section in self._sections], axis=0)
        return float(squared), float(absolute)
