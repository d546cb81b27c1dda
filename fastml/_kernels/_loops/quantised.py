"""Turning dense rows into whole numbers of a step; see `fastml._kernels.quantised`."""

from math import floor

from fastml._algebra._loops.vectors import dot
from fastml._arrays import Array
from fastml._jit.pointers import at, at_address
from fastml._runtime._loops.sharing import Part, shared

LARGEST_LEVEL = 32767.0  # of an int16


@shared
def quantise(
    part: Part, X: Array, centre: Array, step: float, levels: Array, squares: Array, errors: Array
) -> None:
    """levels = round((X - centre) / step). Each row's squared length and error are in steps.

    It needs scratch for two rows.
    """
    features, origin, scale = X.shape[1], at(centre, 0), 1 / step
    whole, rest = at_address(part[2], X), at_address(part[2] + 8 * features, X)
    for row in range(part[0], part[1]):
        values, out = at(X, row * features), at(levels, row * levels.shape[1])
        for k in range(features):
            steps = (values[k] - origin[k]) * scale
            level = floor(min(LARGEST_LEVEL, max(-LARGEST_LEVEL, steps)) + 0.5)
            whole[k], rest[k], out[k] = level, steps - level, level
        squares[row], errors[row] = dot(whole, whole, features), dot(rest, rest, features)
