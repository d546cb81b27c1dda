"""Extrapolating in the direction that SMO has lately been going.

In a narrow valley, pair updates zigzag. Their net move points along it, and the change in the
slopes is that move's product with the kernel, so a line search costs no kernel rows. As in
conjugate gradients, the move includes the search before it.
"""

from math import inf
from typing import NamedTuple

from fastml._dual._loops.variables import SNAP, is_free
from fastml._jit.decorators import helper, inlined
from fastml._jit.pointers import Pointer, at, lanes
from fastml._jit.simd import (
    ROW_LANES,
    VECTOR_BYTES,
    filled,
    if_greater,
    lane_numbers,
    larger,
    largest,
    load,
    load_row,
    multiply_add,
    place_of_largest,
    store,
    total,
    with_sign,
)

_SEARCHES = 6  # each after the last has met a bound
_LONGEST = 100.0  # times the move; its rounding errors are stretched with it
_ROW_BYTES = 8 * ROW_LANES


class Local(NamedTuple):
    """A working set's vectors, each padded with zeros to `pitch`.

    The variables and their bounds are float64. The rest have the precision of the block.
    """

    block: Pointer
    pitch: int
    alpha: Pointer
    low: Pointer
    high: Pointer
    slopes: Pointer
    diagonal: Pointer
    offsets: Pointer  # for a rise and then a fall; with a fixed mass, both again for the other side
    spare: Pointer


@inlined
def _pass_move_on(local: Local, k: int, direction: Pointer, slope_changes: Pointer) -> None:
    """The free variable that is most like variable k takes over its move."""
    own, width = at(local.block, k * local.pitch), lanes(slope_changes, VECTOR_BYTES)
    best = filled(own, -inf, VECTOR_BYTES)
    places = here = lane_numbers(best)
    for m in range(0, local.pitch, width):
        closeness = load(own, m, VECTOR_BYTES) - load(local.spare, m, VECTOR_BYTES)
        places = if_greater(closeness, best, here, places)
        best, here = larger(closeness, best), here + width
    nearest = place_of_largest(best, places)
    other, move = at(local.block, nearest * local.pitch), direction[k]
    for m in range(0, local.pitch, width):
        change = load(other, m, VECTOR_BYTES) - load(own, m, VECTOR_BYTES)
        store(slope_changes, m, multiply_add(change, move, load(slope_changes, m, VECTOR_BYTES)))
    direction[k] = 0.0
    direction[nearest] += move


@inlined
def _restore_sum(local: Local, direction: Pointer) -> None:
    """Rounding must not change the variables' sum. The first free, moving one makes up for it."""
    excess, k = filled(direction, 0.0, _ROW_BYTES), 0
    for first in range(0, local.pitch, ROW_LANES):
        excess = excess + load(direction, first, _ROW_BYTES)
    while k < local.pitch - 1 and not local.spare[k] < inf:
        k += 1
    direction[k] -= total(excess)


@inlined
def _step_length(local: Local, direction: Pointer, slope_changes: Pointer) -> float:
    """The exact line search, which ends at a bound or at zero."""
    gains = curvatures = nearness = filled(direction, 0.0, _ROW_BYTES)
    for k in range(0, local.pitch, ROW_LANES):
        move, a = load(direction, k, _ROW_BYTES), load(local.alpha, k, _ROW_BYTES)
        slopes = load_row(local.slopes, k, None) + load_row(local.offsets, k, None)
        gains = gains + if_greater(abs(move), 0.0, move * slopes, 0.0)
        curvatures = multiply_add(move, load_row(slope_changes, k, None), curvatures)
        bound = if_greater(a, 0.0, load(local.high, k, _ROW_BYTES), load(local.low, k, _ROW_BYTES))
        nearness = larger(
            move / (if_greater(with_sign(1.0, a) * move, 0.0, bound, 0.0) - a), nearness
        )
    gain, curvature, room = total(gains), total(curvatures), 1 / largest(nearness)
    length = min(gain / curvature, _LONGEST) if gain > 0 and curvature > 0 else 0.0
    return min(length, room)


@helper
def extrapolate(local: Local, direction: Pointer, slope_changes: Pointer, stopped: Pointer) -> int:
    """`direction` and `slope_changes` hold earlier variables and slopes, and are used up.

    Lists the moving variables that are not free as `stopped`, and returns their number.
    """
    _, pitch, alpha, low, high, slopes, diagonal, _, distances = local
    for k in range(pitch):
        direction[k] = alpha[k] - direction[k]
        slope_changes[k] -= slopes[k]
    count = 0
    for search in range(_SEARCHES + 1):
        first, moving, blocked = count, 0, 0
        for k in range(pitch):  # apart from the listing, so that it is vectorised
            free, moves = is_free(alpha[k], low[k], high[k]), direction[k] != 0
            half = diagonal[k] / 2
            distances[k] = half if free & moves else inf
            moving += moves & free
            blocked += moves > free
        k = 0
        while count < first + blocked:
            stopped[count] = k
            count += (direction[k] != 0) > (distances[k] < inf)
            k += 1
        if search == _SEARCHES or moving < max(2, blocked) or (search and not blocked):
            break
        for place in range(first, count):
            _pass_move_on(local, stopped[place], direction, slope_changes)
        _restore_sum(local, direction)
        length = _step_length(local, direction, slope_changes)
        if not length > 0:
            break
        for k in range(pitch):
            a, move, floor, ceiling = alpha[k], length * direction[k], low[k], high[k]
            floor, ceiling = 0.0 if a > 0 else floor, ceiling if a > 0 else 0.0
            reach = a + move * (1 + SNAP)
            alpha[k] = ceiling if reach >= ceiling else floor if reach <= floor else a + move
        for k in range(0, pitch, lanes(slopes, VECTOR_BYTES)):
            change = load(slope_changes, k, VECTOR_BYTES)
            store(slopes, k, multiply_add(change, -length, load(slopes, k, VECTOR_BYTES)))
    return count
