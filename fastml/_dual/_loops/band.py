"""Ranking all rows against a sample's margin, for `fastml._dual.band`.

A *key* is a row's slope, with the row's place in the last bits: numbers sort faster than places.
"""

from fastml._arrays import Array
from fastml._jit.decorators import native
from fastml._runtime._loops.sharing import Part, shared

_LARGEST = (1 << 63) - 1


@shared
def make_keys(part: Part, bits: Array, sign: int, mask: int, keys: Array) -> None:
    """From places, and the `bits` of all slopes. The largest sign x slope gets the least key."""
    for k in range(part[0], part[1]):
        own = bits[keys[k]]
        in_order = own ^ own >> 63 & _LARGEST
        keys[k] |= (~in_order if sign > 0 else in_order) & ~mask


@native
def fill_to_total(
    keys: Array, mask: int, bounds: Array, total: float, rounding: float, alpha: Array
) -> int:
    """Set the first rows' variables to their `bounds`, until their sizes add up to `total`.

    Returns how many are full, or -1 if the rows are too few or one of them is not at zero.
    """
    filled = 0.0
    for count in range(len(keys)):
        row, rest = keys[count] & mask, total - filled
        filled += abs(bounds[row])
        if filled > total and rest <= rounding * total:
            return count
        if alpha[row] != 0:
            return -1
        if filled > total:
            alpha[row] = min(rest, bounds[row]) if bounds[row] > 0 else max(-rest, bounds[row])
            return count
        alpha[row] = bounds[row]
    return len(keys) if total - filled <= rounding * total else -1


@shared
def lower_distances(
    part: Part, keys: Array, mask: int, cut: int, width: int, distances: Array
) -> None:
    """To each row's distance in ranks from the `cut`, in units of `width`."""
    for k in range(part[0], part[1]):
        distances[keys[k] & mask] = min(distances[keys[k] & mask], abs(k - cut) / width)
