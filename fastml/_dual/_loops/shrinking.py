"""Compiled rounds with shrinking, as `fastml._dual.decomposition` does it in Python."""

from math import sqrt
from typing import NamedTuple

from fastml._algebra._loops.vectors import dot
from fastml._arrays import Array
from fastml._dual._loops import rounds
from fastml._dual._loops.selection import measure_violations
from fastml._dual._loops.smo import Space
from fastml._dual._loops.variables import Variables
from fastml._jit.decorators import helper, inlined, native
from fastml._jit.pointers import at

ALPHA, GRADIENT, LOW, HIGH, GAINS, LOSSES, VECTORS = range(7)
ROW, OUTER_PLACE, MOVED_ROW, SHRUNK_ROW, LISTS = range(5)


class ActiveSets(NamedTuple):
    """Nested active sets, one after another. Set d has the places from `ends[d]` to `ends[d + 1]`.

    The first is given, with its rows. Gains, losses and the last two lists are scratch.
    """

    vectors: Array
    lists: Array
    ends: Array
    epsilon: float


class Plan(NamedTuple):
    """A set shrinks once under `shrink_below` of its variables are violators.

    The first inner set is solved to `first_target`. A call ends once it has computed or read about
    `most_values` of the kernel.
    """

    target: float
    first_target: float
    shrink_below: float
    max_steps: int
    most_values: float


@inlined
def _variables(sets: ActiveSets, depth: int) -> Variables:
    vectors, own = sets.vectors, slice(sets.ends[depth], sets.ends[depth + 1])
    alpha, gradient = vectors[ALPHA][own], vectors[GRADIENT][own]
    return Variables(alpha, gradient, vectors[LOW][own], vectors[HIGH][own], sets.epsilon)


@helper
def _shrink(sets: ActiveSets, depth: int, top: float, bottom: float) -> None:
    """The variables that are in a violating pair become the next set."""
    vectors, lists, first, end = sets.vectors, sets.lists, sets.ends[depth], sets.ends[depth + 1]
    stop = end
    for v in range(first, end):
        lists[OUTER_PLACE, stop] = v
        stop += (vectors[GAINS, v - first] >= bottom) | (vectors[LOSSES, v - first] <= top)
    for place in range(end, stop):
        v = lists[OUTER_PLACE, place]
        lists[ROW, place] = lists[ROW, v]
        for kind in range(GAINS):
            vectors[kind, place] = vectors[kind, v]
    sets.ends[depth + 2] = stop


@helper
def _unshrink(workspace: rounds.Workspace, sets: ActiveSets, depth: int) -> int:
    """Set `depth` takes over the next one's work, and catches up. Returns the kernel values."""
    vectors, lists, first, end = sets.vectors, sets.lists, sets.ends[depth], sets.ends[depth + 1]
    moves, changes, stop = vectors[GAINS], vectors[LOSSES], sets.ends[depth + 2]
    lists[OUTER_PLACE, stop], place, shrunk, moved = -1, end, 0, 0
    for v in range(first, end):
        is_kept = lists[OUTER_PLACE, place] == v
        lists[SHRUNK_ROW, shrunk], changes[shrunk] = lists[ROW, v], 0.0
        place, shrunk = place + is_kept, shrunk + 1 - is_kept
    for place in range(end, stop):
        v = lists[OUTER_PLACE, place]
        lists[MOVED_ROW, moved] = lists[ROW, v]
        moves[moved] = vectors[ALPHA, place] - vectors[ALPHA, v]
        vectors[ALPHA, v], vectors[GRADIENT, v] = vectors[ALPHA, place], vectors[GRADIENT, place]
        moved += moves[moved] != 0
    rounds.subtract_product(
        workspace, lists[SHRUNK_ROW][:shrunk], lists[MOVED_ROW][:moved], at(moves, 0), changes
    )
    place, count = end, 0
    for v in range(first, end):
        is_kept = lists[OUTER_PLACE, place] == v
        vectors[GRADIENT, v] += 0.0 if is_kept else changes[count]
        place, count = place + is_kept, count + 1 - is_kept
    return shrunk * moved


@native
def descend(
    workspace: rounds.Workspace, sets: ActiveSets, plan: Plan, fixed_mass: bool, space: Space
) -> tuple[int, float, float, int]:
    """Returns the steps, `ErrorBound.sums_of` the moves, and the last set's size if it was slow."""
    steps, values, squared_moves, absolute_moves, slow_size = 0, 0, 0.0, 0.0, 0
    depth, begun, inner_target, moves = 0, -1, plan.first_target, at(space.moves, 0)
    is_stuck = False
    while depth >= 0:
        variables, first, end = _variables(sets, depth), sets.ends[depth], sets.ends[depth + 1]
        size, target = end - first, inner_target if depth else plan.target
        gains, losses = sets.vectors[GAINS][:size], sets.vectors[LOSSES][:size]
        top, bottom, _, violators = violations = measure_violations(variables, gains, losses)
        must_end = steps == plan.max_steps or values > plan.most_values or is_stuck
        if must_end or not top - bottom > target:
            depth -= 1
            if depth >= 0:
                values += _unshrink(workspace, sets, depth)
            inner_target = inner_target if depth > 0 else plan.target
        elif size > workspace.policy.smallest_set and violators < plan.shrink_below * size:
            _shrink(sets, depth, top, bottom)
            depth, begun = depth + 1, -1
        else:
            if begun != depth:
                rounds.begin(workspace, sets.lists[ROW][first:end])
            more, count, chosen, is_slow = rounds.run_round(
                workspace, variables, fixed_mass, violations, target, plan.max_steps - steps, gains,
                losses, space,
            )  # fmt: skip
            squares, steps, begun = dot(moves, moves, count), steps + more, depth
            squared_moves += squares
            absolute_moves += sqrt(count * squares)
            values += chosen * (chosen + more) + size * count
            slow_size, is_stuck = chosen * is_slow, is_slow or count == 0
    return steps, squared_moves, absolute_moves, slow_size
