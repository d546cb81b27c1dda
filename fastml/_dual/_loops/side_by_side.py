"""Several working sets of dense points at once; see `fastml._dual.side_by_side`."""

from typing import NamedTuple

from fastml._arrays import Array
from fastml._dual._loops.neighbours import Lists
from fastml._dual._loops.rounds import SMO_STEPS
from fastml._dual._loops.smo import Space, optimise
from fastml._dual._loops.variables import Variables
from fastml._jit.concurrency import atomic_add, atomic_load, give_way
from fastml._jit.decorators import helper, native
from fastml._jit.pointers import Pointer, at
from fastml._kernels._loops.dense import Panels, pack, sweep
from fastml._kernels._loops.tiles import STORE, Output
from fastml._kernels._loops.transforms import Formula
from fastml._runtime._loops.sharing import Part, shared

_STEPS, _SLOW_ROUNDS, _GAIN, _SLOPE, TOTALS = range(5)
# A set's state fills a cache line. Blocks count from one, and the first state counts the sets.
_BLOCK, _CLAIMED_ROWS, _FILLED_ROWS, _CLAIMED_SETS, STATE = 0, 1, 2, 3, 8
_ROWS_AT_ONCE = 96  # whole strips


class Blocks(NamedTuple):
    """See `rounds.Workspace`. The fields from `columns` on have an item for each set.

    A task puts all of its sets in one block of the `values`, so few threads touch few blocks.
    """

    formula: Formula
    points: Array
    by_products: bool
    norms: Array
    unused: Array
    columns: Array
    panels: Array
    panel_norms: Array
    places: Array
    values: Array


class Aim(NamedTuple):
    """The arguments of `optimise` that all sets share."""

    fixed_mass: bool
    middle: float
    gap: float
    max_steps: int


class Results(NamedTuple):
    """For each set: the `counts` of variables that moved, their `moves` and `starts`, and totals.

    The *gain* is that of the moves by their first slopes, and the *slope* is gradient . moves.
    """

    counts: Array
    moves: Array
    starts: Array
    totals: Array


@shared
def pack_sets(part: Part, rows: Array, sets: Lists, blocks: Blocks) -> None:
    for own in range(part[0], part[1]):
        size, columns = sets.sizes[own], blocks.columns[own]
        vectors = -(-size // blocks.values.shape[2])
        for k in range(size):
            columns[k], blocks.places[own, k] = rows[sets.items[own, k]], k * vectors
        for k in range(size * blocks.by_products):
            blocks.panel_norms[own, k] = blocks.norms[columns[k]]
        pack((0, vectors, 0), blocks.points, columns[:size], blocks.panels[own])


@helper
def _fill_block(sets: Lists, blocks: Blocks, own: int, state: Pointer) -> None:
    """The rows of a set that no other thread has claimed, once the set has a block."""
    size, places, unused = sets.sizes[own], blocks.places[own], blocks.unused
    columns = Panels(blocks.panels[own], size, blocks.by_products, blocks.panel_norms[own])
    rows = blocks.columns[own]
    while atomic_load(state, _BLOCK):
        start = atomic_add(state, _CLAIMED_ROWS, _ROWS_AT_ONCE)
        if start >= size:
            break
        values, stop = blocks.values[state[_BLOCK] - 1], min(size, start + _ROWS_AT_ONCE)
        output = Output(STORE, values, places, values[0], unused, unused, unused)
        sweep((start, stop, 0), blocks.formula, blocks.points, blocks.norms, rows, columns, output)
        for row in range(start, stop):
            for column in range(size, size + -size % values.shape[1]):
                at(values, places[row] * values.shape[1])[column] = 0
        atomic_add(state, _FILLED_ROWS, stop - start)


@helper
def _solve(
    block: Array, variables: Variables, chosen: Array, aim: Aim, space: Space, results: Results,
    own: int,
) -> None:  # fmt: skip
    (alpha, gradient, _, _, epsilon), starts = variables, results.starts[own]
    for k in range(len(chosen)):
        starts[k] = alpha[chosen[k]]
    allowed = min(aim.max_steps, SMO_STEPS * len(chosen))
    steps, count, gap = optimise(
        block, variables, aim.fixed_mass, chosen, aim.middle, aim.gap, allowed, space, None
    )
    gain, slope, place = 0.0, 0.0, 0
    for k in range(len(chosen)):
        start = starts[place] = starts[k]
        place += alpha[chosen[k]] != start
    for k in range(count):
        v, move = space.moved[k], space.moves[0, k]
        slope += gradient[v] * move
        gain += (gradient[v] - aim.middle) * move - epsilon * (abs(alpha[v]) - abs(starts[k]))
        results.moves[own, k] = move
    totals, results.counts[own] = results.totals[own], count
    totals[_STEPS], totals[_GAIN], totals[_SLOPE] = steps, gain, slope
    totals[_SLOW_ROUNDS] = (steps == allowed) & (gap > aim.gap)


@shared
def solve_sets(
    part: Part, blocks: Blocks, variables: Variables, sets: Lists, aim: Aim, spaces: Space,
    results: Results, states: Array,
) -> None:  # fmt: skip
    """A task solves whole sets while any are left, which keeps their blocks in its core's cache.

    Then it helps to fill the others' blocks. `states` is zero, and has a row for each set.
    """
    count = len(sets.sizes)
    for task in range(part[0], part[1]):
        while task < len(blocks.values):
            own = atomic_add(at(states, 0), _CLAIMED_SETS, 1)
            if own >= count:
                break
            state, chosen = at(states, own * STATE), sets.items[own][: sets.sizes[own]]
            atomic_add(state, _BLOCK, task + 1)
            _fill_block(sets, blocks, own, state)
            while atomic_load(state, _FILLED_ROWS) < len(chosen):
                give_way()
            space = Space(spaces.work[task], spaces.moved[own], spaces.moves[task])
            _solve(blocks.values[task], variables, chosen, aim, space, results, own)
        for other in range(task, task + count):
            _fill_block(sets, blocks, other % count, at(states, other % count * STATE))


@native
def join_results(
    sets: Lists, moved: Array, results: Results
) -> tuple[int, int, int, float, float, float]:
    """Put all sets' moves one after another.

    Returns their number, and in all the steps, kernel values, slow rounds, gain and slope.
    """
    (counts, moves, starts, totals), count, values = results, 0, 0
    for own in range(len(sets.sizes)):
        for k in range(counts[own]):
            at(moved, count)[k], at(moves, count)[k] = moved[own, k], moves[own, k]
            at(starts, count)[k] = starts[own, k]
        count, values = count + counts[own], values + sets.sizes[own] * sets.sizes[own]
        for kind in range(TOTALS * (own > 0)):
            totals[0, kind] += totals[own, kind]
    sums = totals[0]
    return count, int(sums[_STEPS]), values, sums[_SLOW_ROUNDS], sums[_GAIN], sums[_SLOPE]
