"""SMO in two halves of a working set at once; see `fastml._dual.halves`."""

from typing import NamedTuple

from fastml._algebra._loops.vectors import copy
from fastml._arrays import Array
from fastml._dual._loops.momentum import Local
from fastml._dual._loops.smo import Space, end_window, finish_set, load_set, take_steps, window_of
from fastml._dual._loops.variables import Variables
from fastml._jit.decorators import inlined, native
from fastml._jit.pointers import Pointer, at, lanes, on_stack
from fastml._jit.simd import VECTOR_BYTES, load, store
from fastml._kernels._loops.tiles import (
    STRIP,
    STRIP_BYTES,
    six_from,
    six_values,
    strip_of,
    weighted_rows,
)
from fastml._runtime._loops.sharing import Job, Part, shared_by_loops

_STEPS, _FREE_STEPS, _GAIN, _MOVED, TOTALS = 0, 1, 2, 3, 16  # a half's fill two cache lines
_JOINT_STEPS = 4  # after each turn; only they can change a half's sum
_LEAST_GAIN = 0.1  # of the halves' own gains, that their joint move must keep


class Halves(NamedTuple):
    """The second begins at `middle`, after whole vectors. Each takes up to `steps` in a turn.

    `moves` has a number for each variable, and `totals` a row for each half.
    """

    middle: int
    steps: int
    moves: Array
    totals: Array


@inlined
def _multiply_rows(
    block: Pointer, pitch: int, rows: Pointer, weights: Pointer, height: int, out: Pointer,
    count: int,
) -> None:  # fmt: skip
    """out = weights @ block[rows, :count], in the block's precision."""
    six = on_stack(block, STRIP_BYTES)
    for k in range(count):
        out[k] = 0.0
    for top in range(0, height, STRIP):
        a, b, c, d, e, f = six_from(top, height - 1)
        strip = strip_of(block, pitch, (rows[a], rows[b], rows[c], rows[d], rows[e], rows[f]))
        for row in range(STRIP):
            six[row] = weights[top + row] if top + row < height else 0.0
        factors = six_values(six)
        for k in range(0, count, lanes(block, VECTOR_BYTES)):
            store(out, k, load(out, k, VECTOR_BYTES) + weighted_rows(strip, factors, k))


@shared_by_loops
def _take_turn(
    part: Part, local: Local, halves: Halves, epsilon: float, fixed_mass: bool, target: float,
    moved: Pointer,
) -> None:  # fmt: skip
    """A half lists its moves from its first place on. `spare` gets what the other's slopes lose."""
    block, pitch, alpha, low, high, slopes, diagonal, offsets, spare = local
    for half in range(part[0], part[1]):
        first, other = half * halves.middle, (1 - half) * halves.middle
        count = pitch - first if half else other
        own = Local(
            at(block, first * pitch + first), pitch, at(alpha, first), at(low, first),
            at(high, first), at(slopes, first), at(diagonal, first), at(offsets, first), spare,
        )  # fmt: skip
        moves, listed, found = at(halves.moves, first), at(moved, first), 0
        copy(own.alpha, moves, count)
        steps, free_steps, _, gain = take_steps(
            own, count, epsilon, fixed_mass, target, halves.steps, halves.steps, None
        )
        for k in range(count):
            move = own.alpha[k] - moves[k]
            listed[found], moves[found] = first + k, move
            found += move != 0
        across = at(block, other)
        _multiply_rows(across, pitch, listed, moves, found, at(spare, other), pitch - count)
        totals = halves.totals[half]
        totals[_STEPS], totals[_FREE_STEPS] = steps, free_steps
        totals[_GAIN], totals[_MOVED] = gain, found


@native
def optimise_in_halves(
    block: Array, variables: Variables, fixed_mass: bool, working_set: Array, centre: float,
    target: float, max_steps: int, space: Space, halves: Halves, job: Job,
) -> tuple[int, int, float]:  # fmt: skip
    """As `smo.optimise`, which takes over once the halves rest or undo each other's work."""
    local = load_set(block, variables, fixed_mass, working_set, centre, space)
    epsilon, moved, changes = variables.epsilon, at(space.moved, 0), local.spare
    one, other, window = halves.totals[0], halves.totals[1], window_of(len(working_set), fixed_mass)
    steps = free_steps = windows = 0
    while steps + 2 * halves.steps + _JOINT_STEPS <= max_steps:
        _take_turn(job, (local, halves, epsilon, fixed_mass, target, moved))
        for k in range(local.pitch):
            local.slopes[k] -= changes[k]
        interference = 0.0
        for k in range(int(one[_MOVED])):
            interference += halves.moves[k] * changes[moved[k]]
        taken, gain = int(one[_STEPS] + other[_STEPS]), one[_GAIN] + other[_GAIN]
        steps += taken
        if taken < halves.steps or not gain - interference > _LEAST_GAIN * gain:
            break
        joint = int(_JOINT_STEPS)  # as a constant, it would have the steps compiled again
        steps += take_steps(local, local.pitch, epsilon, fixed_mass, target, joint, joint, None)[0]
        free_steps += int(one[_FREE_STEPS] + other[_FREE_STEPS])
        if free_steps >= window:
            end_window(local, epsilon, windows, moved)
            windows, free_steps = windows + 1, 0
    taken, count, gap = finish_set(
        local, variables, fixed_mass, working_set, target, max_steps - steps, moved, None
    )
    return steps + taken, count, gap
