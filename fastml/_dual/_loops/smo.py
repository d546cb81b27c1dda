"""SMO (Platt, 1998) on one working set, with second-order selection (Fan, Chen and Lin, 2005)."""

from math import copysign, inf
from typing import NamedTuple

from fastml._algebra._loops.vectors import copy
from fastml._arrays import Array
from fastml._dual._loops.lazy_block import LazyBlock, fetch_row
from fastml._dual._loops.momentum import Local, extrapolate
from fastml._dual._loops.variables import SNAP, Variables, fall_offset, rise_offset
from fastml._jit.decorators import inlined, native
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


class Space(NamedTuple):
    """Scratch for `optimise`, which leaves its moves in `moved` and the first row of `moves`."""

    work: Array
    moved: Array
    moves: Array


@inlined
def _move_and_scan(
    work: Pointer, offsets: Pointer, pitch: int, mask: int, row_i: Pointer, row_j: Pointer,
    step: float,
) -> int:  # fmt: skip
    """Apply a pair's step to the slopes. Return about the best riser."""
    gains = tagged(filled(work, _LOWEST, VECTOR_BYTES), 0, mask)
    for k in range(0, pitch, lanes(work, VECTOR_BYTES)):
        change = load(row_j, k, VECTOR_BYTES) - load(row_i, k, VECTOR_BYTES)
        slope = multiply_add(change, step, load(work, k, VECTOR_BYTES))
        store(work, k, slope)
        gains = larger(tagged(slope + load(offsets, k, VECTOR_BYTES), k, mask), gains)
    return tag_of_largest(gains, mask)


@inlined
def _best_mover(work: Pointer, offsets: Pointer, pitch: int, sign: float) -> int:
    """Exactly the best riser, or with a negative sign and their offsets, the best faller."""
    width, gains = lanes(work, VECTOR_BYTES), filled(work, -inf, VECTOR_BYTES)
    places = here = lane_numbers(gains)
    for k in range(0, pitch, width):
        gain = (load(work, k, VECTOR_BYTES) + load(offsets, k, VECTOR_BYTES)) * sign
        places = if_greater(gain, gains, here, places)
        gains, here = larger(gain, gains), here + width
    return place_of_largest(gains, places)


@inlined
def _best_partner(
    work: Pointer, offsets: Pointer, pitch: int, mask: int, kernel_row: Pointer, own: float,
    top: float, flattest: float,
) -> int:  # fmt: skip
    """The variable whose fall, paired with the riser of `kernel_row`, gains about the most."""
    scores = tagged(filled(work, _LOWEST, VECTOR_BYTES), 0, mask)
    for k in range(0, pitch, lanes(work, VECTOR_BYTES)):
        profit = top - (load(work, k, VECTOR_BYTES) + load(offsets, k, VECTOR_BYTES))
        diagonals = load(work, pitch + k, VECTOR_BYTES) + own
        curvature = multiply_add(load(kernel_row, k, VECTOR_BYTES), -2.0, diagonals)
        score = profit * abs(profit) * rough_reciprocal(larger(curvature, flattest))
        scores = larger(tagged(score, k, mask), scores)
    return tag_of_largest(scores, mask)


@inlined
def _set_offsets(local: Local, k: int, base: float, epsilon: float, fixed_mass: bool) -> None:
    """With a fixed mass, a move is open only on the side whose sum it changes."""
    a, offsets, pitch = local.alpha[k], at(local.offsets, k), local.pitch
    rise = rise_offset(a, local.high[k], epsilon) + base
    fall = fall_offset(a, local.low[k], epsilon) + base
    if fixed_mass:
        offsets[2 * pitch], offsets[3 * pitch] = rise if a < 0 else -inf, fall if a <= 0 else inf
        rise, fall = -inf if a < 0 else rise, inf if a <= 0 else fall
    offsets[0], offsets[pitch] = rise, fall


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
    size, width, epsilon = len(working_set), lanes(block, VECTOR_BYTES), variables.epsilon
    pitch, values, moved = (size + width - 1) // width * width, at(block, 0), at(space.moved, 0)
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
        _set_offsets(local, k, bases[k], epsilon, fixed_mass)
    # Curvature below rounding error, or negative, counts as this share of the diagonal.
    rounding, tiny = (1e-7, 1e-25) if block.itemsize == 4 else (2e-16, 1e-250)

    steps, step, side, other_gap, other_rests = 0, 0.0, 0, -inf, not fixed_mass
    faller = other_faller = 0
    row_i = row_j = slopes  # any finite values, for a first step of zero
    # Two windows ago, and one. Two sums to keep would leave few ways to extrapolate.
    old, recent = at(alpha, 4 * pitch), at(alpha, 5 * pitch)
    old_slopes, recent_slopes = at(slopes, 7 * pitch), at(slopes, 8 * pitch)
    window, windows, free_steps = max(_SHORTEST_WINDOW, size // 4), 0, 0
    mask = width - 1
    while mask < pitch - 1:
        mask += mask + 1
    while True:
        rises, falls = at(sides, 2 * side * pitch), at(sides, (2 * side + 1) * pitch)
        side ^= fixed_mass  # the sides take turns
        i = _move_and_scan(slopes, rises, pitch, mask, row_i, row_j, step)
        # One faller mostly shows for many steps that the gap is open, which spares a search.
        if fixed_mass:
            faller, other_faller = other_faller, faller
        top, bottom = slopes[i] + rises[i], slopes[faller] + falls[faller]
        if not top - bottom > target:
            faller = _best_mover(slopes, falls, pitch, -1.0)
            bottom = slopes[faller] + falls[faller]
            if not top - bottom > target:
                i = _best_mover(slopes, rises, pitch, 1.0)
                top = slopes[i] + rises[i]
        if free_steps == window and not fixed_mass and top - bottom > target:
            for place in range(extrapolate(local, old, old_slopes, moved) if windows > 1 else 0):
                _set_offsets(local, moved[place], bases[moved[place]], epsilon, fixed_mass)
            copy(alpha, old, pitch)
            copy(slopes, old_slopes, pitch)
            old, recent, old_slopes, recent_slopes = recent, old, recent_slopes, old_slopes
            windows, free_steps, step = windows + 1, 0, 0.0
            continue
        if not top - bottom > target or steps == max_steps:
            if other_rests:
                break
            step, other_gap, other_rests = 0.0, top - bottom, True
            continue
        if lazy is not None:
            fetch_row(lazy, i)
        row_i, flattest = at(values, i * pitch), rounding * abs(diagonal[i]) + tiny
        j = _best_partner(slopes, falls, pitch, mask, row_i, diagonal[i], top, flattest)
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
        _set_offsets(local, i, bases[i], epsilon, fixed_mass)
        _set_offsets(local, j, bases[j], epsilon, fixed_mass)
        free_steps += step < min(room_up, room_down)
        steps, other_rests = steps + 1, not fixed_mass

    count, stored = 0, at(variables.alpha, 0)
    for k in range(size):
        v = at(working_set, 0)[k]
        move, stored[v] = alpha[k] - stored[v], alpha[k]
        moved[count], alpha[count] = v, move
        count += move != 0
    return steps, count, max(top - bottom, other_gap)
