"""SMO (Platt, 1998) on one working set, with second-order selection (Fan, Chen and Lin, 2005)."""

from math import copysign, inf
from typing import NamedTuple

from fastml._algebra._loops.vectors import copy
from fastml._arrays import Array
from fastml._dual._loops.lazy_block import LazyBlock, fetch_row
from fastml._dual._loops.momentum import Local, extrapolate
from fastml._dual._loops.variables import SNAP, Variables, fall_offset, rise_offset
from fastml._jit.decorators import helper, inlined, native
from fastml._jit.pointers import Pointer, at, lanes
from fastml._jit.simd import (
    VECTOR_BYTES,
    filled,
    if_greater,
    lane_numbers,
    larger,
    load,
    multiply_add,
    place_of_largest,
    rough_reciprocal,
    store,
    tag_of_largest,
    tagged,
)

WORK_ROWS = 9  # those of `Local`, and two earlier slopes
MOVE_ROWS = 6  # those of `Local`, the slopes' bases, and two earlier sets of variables
BASES = 3  # their row
ROUNDING_32, ROUNDING_64 = 2.0**-23, 1e-15  # a block's values' error, as a share of the largest
_LOWEST = -1e38  # finite in either precision
_SHORTEST_WINDOW = 96  # steps between tries to extrapolate, each of which costs a few dozen
_NEVER = 1 << 62


class Space(NamedTuple):
    """Scratch for `optimise`, which leaves its moves in `moved` and the first row of `moves`."""

    work: Array
    moved: Array
    moves: Array


@inlined
def _move_and_scan(
    work: Pointer, offsets: Pointer, count: int, mask: int, row_i: Pointer, row_j: Pointer,
    step: float,
) -> int:  # fmt: skip
    """Apply a pair's step to the slopes. Return about the best riser."""
    gains = tagged(filled(work, _LOWEST, VECTOR_BYTES), 0, mask)
    for k in range(0, count, lanes(work, VECTOR_BYTES)):
        change = load(row_j, k, VECTOR_BYTES) - load(row_i, k, VECTOR_BYTES)
        slope = multiply_add(change, step, load(work, k, VECTOR_BYTES))
        store(work, k, slope)
        gains = larger(tagged(slope + load(offsets, k, VECTOR_BYTES), k, mask), gains)
    return tag_of_largest(gains, mask)


@inlined
def _best_mover(work: Pointer, offsets: Pointer, count: int, sign: float) -> int:
    """Exactly the best riser, or with a negative sign and their offsets, the best faller."""
    width, gains = lanes(work, VECTOR_BYTES), filled(work, -inf, VECTOR_BYTES)
    places = here = lane_numbers(gains)
    for k in range(0, count, width):
        gain = (load(work, k, VECTOR_BYTES) + load(offsets, k, VECTOR_BYTES)) * sign
        places = if_greater(gain, gains, here, places)
        gains, here = larger(gain, gains), here + width
    return place_of_largest(gains, places)


@inlined
def _best_partner(
    work: Pointer, offsets: Pointer, diagonal: Pointer, count: int, mask: int, kernel_row: Pointer,
    own: float, top: float, flattest: float,
) -> int:  # fmt: skip
    """The variable whose fall, paired with the riser of `kernel_row`, gains about the most."""
    scores = tagged(filled(work, _LOWEST, VECTOR_BYTES), 0, mask)
    for k in range(0, count, lanes(work, VECTOR_BYTES)):
        profit = top - (load(work, k, VECTOR_BYTES) + load(offsets, k, VECTOR_BYTES))
        diagonals = load(diagonal, k, VECTOR_BYTES) + own
        curvature = multiply_add(load(kernel_row, k, VECTOR_BYTES), -2.0, diagonals)
        score = profit * abs(profit) * rough_reciprocal(larger(curvature, flattest))
        scores = larger(tagged(score, k, mask), scores)
    return tag_of_largest(scores, mask)


@inlined
def _set_offsets(local: Local, k: int, epsilon: float, fixed_mass: bool) -> None:
    """With a fixed mass, a move is open only on the side whose sum it changes."""
    a, offsets, pitch = local.alpha[k], at(local.offsets, k), local.pitch
    base = local.alpha[BASES * pitch + k]
    rise = rise_offset(a, local.high[k], epsilon) + base
    fall = fall_offset(a, local.low[k], epsilon) + base
    if fixed_mass:
        offsets[2 * pitch], offsets[3 * pitch] = rise if a < 0 else -inf, fall if a <= 0 else inf
        rise, fall = -inf if a < 0 else rise, inf if a <= 0 else fall
    offsets[0], offsets[pitch] = rise, fall


@inlined
def load_set(
    block: Array, variables: Variables, fixed_mass: bool, working_set: Array, centre: float,
    space: Space,
) -> Local:  # fmt: skip
    size, width, epsilon = len(working_set), lanes(block, VECTOR_BYTES), variables.epsilon
    pitch, values = (size + width - 1) // width * width, at(block, 0)
    slopes, alpha = at(space.work, 0), at(space.moves, 0)
    diagonal, low, high = at(slopes, pitch), at(alpha, pitch), at(alpha, 2 * pitch)
    sides, bases = at(slopes, 2 * pitch), at(alpha, BASES * pitch)
    local = Local(values, pitch, alpha, low, high, slopes, diagonal, sides, at(slopes, 6 * pitch))
    for k in range(size, pitch):
        alpha[k] = low[k] = high[k] = bases[k] = slopes[k] = diagonal[k] = 0.0
    for k in range(size):
        v = at(working_set, 0)[k]
        alpha[k], slope = at(variables.alpha, 0)[v], at(variables.gradient, 0)[v] - centre
        low[k], high[k] = at(variables.low, 0)[v], at(variables.high, 0)[v]
        # What the slope is near at the optimum. Float32 keeps only the difference.
        bases[k] = base = copysign(epsilon, slope)
        slopes[k], diagonal[k] = slope - base, values[k * pitch + k]
    for k in range(pitch):
        _set_offsets(local, k, epsilon, fixed_mass)
    return local


@helper
def take_steps(
    local: Local, count: int, epsilon: float, fixed_mass: bool, target: float, max_steps: int,
    most_free: int, lazy: LazyBlock | None,
) -> tuple[int, int, float, float]:  # fmt: skip
    """Among the first `count` variables, which are whole vectors. Other slopes stay as they are.

    A step is *free* if no bound ends it. Returns the steps, the free ones, the gap as `optimise`
    does, and the objective's gain.
    """
    values, pitch, alpha, low, high, slopes, diagonal, sides, _ = local
    # Curvature below rounding error, or negative, counts as this share of the diagonal.
    rounding, tiny = (1e-7, 1e-25) if lanes(values, 8) == 2 else (2e-16, 1e-250)
    steps, step, side, other_gap, other_rests = 0, 0.0, 0, -inf, not fixed_mass
    faller, other_faller, free_steps, gain = 0, 0, 0, 0.0
    row_i = row_j = slopes  # any finite values, for a first step of zero
    mask = lanes(values, VECTOR_BYTES) - 1
    while mask < count - 1:
        mask += mask + 1
    while True:
        rises, falls = at(sides, 2 * side * pitch), at(sides, (2 * side + 1) * pitch)
        side ^= fixed_mass  # the sides take turns
        i = _move_and_scan(slopes, rises, count, mask, row_i, row_j, step)
        # One faller mostly shows for many steps that the gap is open, which spares a search.
        if fixed_mass:
            faller, other_faller = other_faller, faller
        top, bottom = slopes[i] + rises[i], slopes[faller] + falls[faller]
        if not top - bottom > target:
            faller = _best_mover(slopes, falls, count, -1.0)
            bottom = slopes[faller] + falls[faller]
            if not top - bottom > target:
                i = _best_mover(slopes, rises, count, 1.0)
                top = slopes[i] + rises[i]
        if not top - bottom > target or steps == max_steps or free_steps == most_free:
            if other_rests:
                return steps, free_steps, max(top - bottom, other_gap), gain
            step, other_gap, other_rests = 0.0, top - bottom, True
            continue
        if lazy is not None:
            fetch_row(lazy, i)
        row_i, flattest = at(values, i * pitch), rounding * abs(diagonal[i]) + tiny
        j = _best_partner(slopes, falls, diagonal, count, mask, row_i, diagonal[i], top, flattest)
        profit = top - (slopes[j] + falls[j])
        if not profit > 0:  # the scores are out of range
            j, profit = faller, top - bottom
        if lazy is not None:
            fetch_row(lazy, j)
        row_j = at(values, j * pitch)
        curvature = max(float(diagonal[i]) + diagonal[j] - 2.0 * row_i[j], flattest)
        # The slope jumps at zero, so a step ends there.
        ceiling, floor = 0.0 if alpha[i] < 0 else high[i], 0.0 if alpha[j] > 0 else low[j]
        room_up, room_down = ceiling - alpha[i], alpha[j] - floor
        step = min(profit / curvature, min(room_up, room_down))
        alpha[i] = ceiling if step >= room_up * (1 - SNAP) else alpha[i] + step
        alpha[j] = floor if step >= room_down * (1 - SNAP) else alpha[j] - step
        _set_offsets(local, i, epsilon, fixed_mass)
        _set_offsets(local, j, epsilon, fixed_mass)
        free_steps += step < min(room_up, room_down)
        gain += step * (profit - step * curvature / 2)
        steps, other_rests = steps + 1, not fixed_mass


@inlined
def window_of(size: int, fixed_mass: bool) -> int:
    """The free steps between tries to extrapolate. Two sums to keep would leave it few ways."""
    return _NEVER if fixed_mass else max(_SHORTEST_WINDOW, size // 4)


@inlined
def end_window(local: Local, epsilon: float, windows: int, listed: Pointer) -> None:
    """Extrapolate from two windows ago, if so many have ended before, and keep this state."""
    pitch, turn = local.pitch, windows % 2
    old, old_slopes = at(local.alpha, (4 + turn) * pitch), at(local.slopes, (7 + turn) * pitch)
    for place in range(extrapolate(local, old, old_slopes, listed) if windows > 1 else 0):
        _set_offsets(local, listed[place], epsilon, False)
    copy(local.alpha, old, pitch)
    copy(local.slopes, old_slopes, pitch)


@inlined
def finish_set(
    local: Local, variables: Variables, fixed_mass: bool, working_set: Array, target: float,
    max_steps: int, moved: Pointer, lazy: LazyBlock | None,
) -> tuple[int, int, float]:  # fmt: skip
    """`optimise`, for a set that has been loaded."""
    epsilon, window = variables.epsilon, window_of(len(working_set), fixed_mass)
    steps = windows = 0
    while True:
        taken, free_steps, gap, _ = take_steps(
            local, local.pitch, epsilon, fixed_mass, target, max_steps - steps, window, lazy
        )
        steps += taken
        if free_steps < window or not gap > target:
            break
        end_window(local, epsilon, windows, moved)
        windows += 1
    count, alpha, stored = 0, local.alpha, at(variables.alpha, 0)
    for k in range(len(working_set)):
        v = at(working_set, 0)[k]
        move, stored[v] = alpha[k] - stored[v], alpha[k]
        moved[count], alpha[count] = v, move
        count += move != 0
    return steps, count, gap


@native
def optimise(
    block: Array, variables: Variables, fixed_mass: bool, working_set: Array, centre: float,
    target: float, max_steps: int, space: Space, lazy: LazyBlock | None,
) -> tuple[int, int, float]:  # fmt: skip
    """Update pairs of the working set until their gap is at most `target`.

    `block` starts with their kernel matrix, its rows padded with zeros to whole vectors. Slopes
    are relative to `centre` in the block's precision; the caller updates the true gradient from
    `space`. `lazy` supplies rows that the block lacks. Returns the steps, how many moved, and
    the gap, or a part of it that exceeds `target`.
    """
    local, moved = load_set(block, variables, fixed_mass, working_set, centre, space), space.moved
    return finish_set(
        local, variables, fixed_mass, working_set, target, max_steps, at(moved, 0), lazy
    )
