"""Measuring the KKT violations, and selecting the worst as a working set (Wen et al., 2018)."""

from math import copysign, inf
from typing import NamedTuple

import numpy as np

from fastml._arrays import Array
from fastml._dual._loops.variables import Variables, fall_offset, is_free, rise_offset
from fastml._jit.decorators import helper, inlined, native
from fastml._jit.pointers import Pointer, at, lanes
from fastml._jit.simd import (
    VECTOR_BYTES,
    filled,
    first_lane,
    if_greater,
    lanes_above,
    larger,
    largest,
    load,
    smaller,
    store,
    total,
)
from fastml._runtime._loops.sharing import Part, shared

_AT_BOUND = 1e-12  # of the largest variable: closer than this is rounding
_FEWEST_SETS = 4  # an active set is sampled only if it is larger than so many working sets
_MOST_SAMPLED = 30_000  # variables; with more, a sample's needless moves cost more than rounds
_WORST_SHARE = 0.2  # of a working set, which always goes to the worst violators
_CANDIDATES = 3  # times a quota, which are listed before the best are picked out
# For a key and a place each. A quota is at most half a set, and vectors pass a list's end.
SCRATCH_ROWS, SCRATCH_MARGIN = _CANDIDATES + 1, 32
_SCANNED_BYTES, BY_SIDE = 256, -1.0
_SAMPLE, _RUN = 2048, 8  # variables, and those that are read together from a cache line
_DRAWS = 32  # at most, for each place in the sample
GOLDEN_SECTION = 0.618033988749895  # steps of this length spread evenly around a circle
NEARLY_VIOLATING = 0.05  # of the gap; the moves of others may well move such a variable


class Ranking(NamedTuple):
    """By sign x values, which count if they are over `least`. None is over `most`.

    A variable must come within `slack` of violating the `level`. With a slack of BY_SIDE, it
    competes only on the side where it is worse: as a riser if the sign is positive.
    """

    values: Array
    sign: float
    least: float
    most: float
    level: float
    slack: float


@native
def measure_violations(
    variables: Variables, gains: Array, losses: Array
) -> tuple[float, float, int, int]:
    """Fill each variable's gain from rising and loss from falling.

    Returns the best gain, the least loss, the number of free variables, and the number that are
    in some violating pair. The first two are NaN if a gradient is not finite.
    """
    alpha, gradient, low, high, epsilon = variables
    free = 0
    for v in range(len(alpha)):
        gains[v] = gradient[v] + rise_offset(alpha[v], high[v], epsilon)
        losses[v] = gradient[v] + fall_offset(alpha[v], low[v], epsilon)
        free += is_free(alpha[v], low[v], high[v])
    width = lanes(gains, VECTOR_BYTES)
    tops, bottoms = filled(gains, -inf, VECTOR_BYTES), filled(gains, inf, VECTOR_BYTES)
    nan_lanes, whole = filled(gains, 0.0, VECTOR_BYTES), len(alpha) - len(alpha) % width
    for v in range(0, whole, width):
        tops = larger(load(at(gains, 0), v, VECTOR_BYTES), tops)
        bottoms = smaller(load(at(losses, 0), v, VECTOR_BYTES), bottoms)
        nan_lanes = nan_lanes + load(at(gradient, 0), v, VECTOR_BYTES) * 0.0
    top, bottom, nan_if_any = largest(tops), -largest(0.0 - bottoms), total(nan_lanes)
    for v in range(whole, len(alpha)):
        top = gains[v] if gains[v] > top else top
        bottom = losses[v] if losses[v] < bottom else bottom
        nan_if_any += gradient[v] * 0.0
    violators = 0
    for v in range(len(alpha)):
        violators += (gains[v] >= bottom) | (losses[v] <= top)
    return top + nan_if_any, bottom + nan_if_any, free, violators


@shared
def measure_in_blocks(
    part: Part, variables: Variables, gains: Array, losses: Array, size: int, found: Array
) -> None:
    """`measure_violations` for blocks of this size. Each has a column of its results in `found`."""
    alpha, gradient, low, high, epsilon = variables
    for block in range(part[0], part[1]):
        own = slice(block * size, (block + 1) * size)
        some = Variables(alpha[own], gradient[own], low[own], high[own], epsilon)
        top, bottom, free, _ = measure_violations(some, gains[own], losses[own])
        found[0, block], found[1, block], found[2, block] = top, bottom, free


@native
def combine_blocks(found: Array, gains: Array, losses: Array) -> tuple[float, float, int, int]:
    """As `measure_violations`. Blocks do not know the gap, so violators are counted in a sample."""
    top, bottom, free, nan_if_any = -inf, inf, 0.0, 0.0
    for block in range(found.shape[1]):
        top, bottom = max(top, found[0, block]), min(bottom, found[1, block])
        free += found[2, block]
        nan_if_any += found[0, block] if found[0, block] != found[0, block] else 0.0
    violators = seen = 0
    for first in range(0, len(gains), _RUN * (1 + len(gains) // _SAMPLE)):
        for v in range(first, min(first + _RUN, len(gains))):
            violators, seen = violators + ((gains[v] >= bottom) | (losses[v] <= top)), seen + 1
    return top + nan_if_any, bottom + nan_if_any, int(free), violators * len(gains) // seen


@shared
def mark_beyond(
    part: Part, gains: Array, losses: Array, least_gain: float, most_loss: float, marks: Array
) -> None:
    for v in range(part[0], part[1]):
        at(marks, 0)[v] = (at(gains, 0)[v] >= least_gain) | (at(losses, 0)[v] <= most_loss)


@inlined
def _middle(top: float, bottom: float) -> float:
    return top if bottom == inf else bottom if top == -inf else (top + bottom) / 2


@native
def mass_multiplier(variables: Variables) -> float:
    """The epsilon that centres both sides' slopes alike. The gap is then the worse side's."""
    alpha, gradient, low, high, epsilon = variables
    upper_top, upper_bottom, lower_top, lower_bottom = -inf, inf, -inf, inf
    for v in range(len(alpha)):
        a, slope = alpha[v], gradient[v]
        upper_top = max(upper_top, slope if 0 <= a < high[v] else -inf)
        upper_bottom = min(upper_bottom, slope if a > 0 else inf)
        lower_top = max(lower_top, slope if a < 0 else -inf)
        lower_bottom = min(lower_bottom, slope if low[v] < a <= 0 else inf)
    half_distance = (_middle(upper_top, upper_bottom) - _middle(lower_top, lower_bottom)) / 2
    return half_distance if abs(half_distance) < inf else epsilon  # shrinking may empty a side


@helper
def _keep_largest(
    keys: Pointer, items: Pointer, count: int, quota: int, least: float, most: float
) -> float:
    """Move `quota` of the keys to the front, and of equal ones the first. Returns the least.

    It bisects between two bounds of the keys. A heap would mispredict a branch for each level.
    """
    below, above = filled(keys, -inf, VECTOR_BYTES), 0
    store(keys, count, below)
    while least < most:
        middle = least / 2 + most / 2
        middle = middle if least <= middle < most else least
        counts, next_up, next_down = filled(keys, 0.0, VECTOR_BYTES), below, below
        for first in range(0, count, lanes(keys, VECTOR_BYTES)):
            some = load(keys, first, VECTOR_BYTES)
            counts = counts + if_greater(some, middle, 1.0, 0.0)
            next_up = larger(if_greater(some, middle, 0.0 - some, -inf), next_up)
            next_down = larger(if_greater(some, middle, -inf, some), next_down)
        if total(counts) >= quota:
            least = -largest(next_up)
        else:
            most, above = largest(next_down), int(total(counts))
    kept, ties = 0, quota - above
    for place in range(count):
        key = keys[kept] = keys[place]
        items[kept], ties = items[place], ties - (key == least)
        kept += (key > least) | (key == least) & (ties >= 0)
    return least


@helper
def list_largest(ranking: Ranking, gains: Array, losses: Array, out: Array, scratch: Array) -> int:
    """Fill `out` with the places of the best variables, if there are enough. Returns how many.

    `scratch` is as for a working set of twice that size.
    """
    keys, items = at(scratch, 0), at(scratch, scratch.shape[1] * len(scratch) // 2)
    (values, sign, least, most, level, slack), quota = ranking, len(out)
    count, width = 0, lanes(values, _SCANNED_BYTES)
    for first in range(0, len(values) * (quota > 0), width):
        stop = min(first + width, len(values))
        marks = (1 << stop - first) - 1
        if stop - first == width:
            marks = lanes_above(load(at(values, 0), first, _SCANNED_BYTES) * sign, least)
        while marks:
            v, marks = first + first_lane(marks), marks & marks - 1
            keys[count], items[count] = sign * at(values, 0)[v], v
            rise, fall = at(gains, 0)[v] - level, level - at(losses, 0)[v]
            suits = max(rise, fall) >= -slack if slack >= 0 else (rise > fall) == (sign > 0)
            count += (keys[count] > least) & suits
        if count > (quota if stop == len(values) else _CANDIDATES * quota):
            least, count = _keep_largest(keys, items, count, quota, least, most), quota
    for place in range(count):
        out[place] = items[place]
    return count


def scratch_for(size: int, *tasks: int) -> Array:
    """For a working set of this size, or for one in each of so many tasks."""
    return np.empty((*tasks, SCRATCH_ROWS, size + SCRATCH_MARGIN))


@native
def select_working_set(
    variables: Variables, gains: Array, losses: Array, top: float, bottom: float,
    free: int, previous: Array, chosen: Array, scratch: Array,
) -> int:  # fmt: skip
    """Fill `chosen` with the worst violators, a sample, and the free ones of the `previous` set.

    Keeping those stops two sets from undoing each other's work. The more variables are `free`, the
    smaller is the sample. Spoils `gains` and `losses`, unless it neither keeps nor samples any.
    `scratch` has at least SCRATCH_ROWS x (a set + SCRATCH_MARGIN) values. Returns how many.
    """
    size = worst = len(chosen)
    if _FEWEST_SETS * size < len(gains) <= _MOST_SAMPLED:
        worst = min(size, int(_WORST_SHARE * size) + free)
    kept = 0
    for place in range(len(previous)):
        v = previous[place]
        if 2 * kept < worst and is_free(variables.alpha[v], variables.low[v], variables.high[v]):
            kept += 1
            chosen[size - kept] = v
            gains[v], losses[v] = -inf, inf

    quota, count, middle = (worst - kept) // 2, 0, (top + bottom) / 2
    for ranking in (
        Ranking(gains, 1.0, bottom, top, middle, BY_SIDE),
        Ranking(losses, -1.0, -top, -bottom, middle, BY_SIDE),
    ):
        count += list_largest(ranking, gains, losses, chosen[count : count + quota], scratch)
    for place in range(count * (worst < size)):  # so that the sample passes them by
        gains[chosen[place]], losses[chosen[place]] = -inf, inf
    # The worst violators lie together, and a few steps cure them all. A sample does not.
    position = chosen[0] / len(gains) if count else 0.0
    slack = NEARLY_VIOLATING * (top - bottom)
    for _ in range(min(len(gains), _DRAWS * (size - worst))):
        position += GOLDEN_SECTION
        position -= position >= 1
        v = min(int(position * len(gains)), len(gains) - 1)
        if count + kept == size:
            break
        if (gains[v] > middle - slack) | (losses[v] < middle + slack):
            chosen[count], gains[v], losses[v] = v, -inf, inf
            count += 1
    for place in range(kept // 2):  # newest first, so that the oldest are the first to leave
        near, far = size - kept + place, size - 1 - place
        chosen[near], chosen[far] = chosen[far], chosen[near]
    for place in range(kept):
        chosen[count + place] = chosen[size - kept + place]
    return count + kept


@native
def intercept(variables: Variables) -> float:
    """As in LIBSVM: the free variables' mean slope, or else the middle of the allowed range."""
    alpha, gradient, low, high, epsilon = variables
    slack = 0.0
    for v in range(len(alpha)):
        slack = max(slack, _AT_BOUND * abs(alpha[v]))
    # A variable within rounding of a bound must not pin the range to one end.
    slopes, free = 0.0, 0
    for v in range(len(alpha)):
        a = alpha[v]
        inside = (abs(a) > slack) & (high[v] - a > slack) & (a - low[v] > slack)
        slopes += inside * (gradient[v] - copysign(1.0, a) * epsilon)
        free += inside
    if free:
        return slopes / free
    top, bottom = -inf, inf
    for v in range(len(alpha)):
        a = 0.0 if abs(alpha[v]) <= slack else high[v] if high[v] - alpha[v] <= slack else low[v]
        top = max(top, gradient[v] + rise_offset(a, high[v], epsilon))
        bottom = min(bottom, gradient[v] + fall_offset(a, low[v], epsilon))
    return _middle(top, bottom)
