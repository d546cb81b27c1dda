"""Turning dense rows into whole numbers of a step; see `fastml._kernels.quantised`."""

from math import floor

from fastml._algebra._loops.vectors import dot
from fastml._arrays import Array
from fastml._jit.decorators import native
from fastml._jit.pointers import at

LARGEST_LEVEL = 32767.0  # of an int16


@native
def quantise(
    X: Array, centre: Array, step: float, levels: Array, squares: Array, errors: Array,
    scratch: Array,
) -> None:  # fmt: skip
    """levels = round((X - centre) / step). Each row's squared length and error are in steps."""
    features, origin, scale = X.shape[1], at(centre, 0), 1 / step
    whole, rest = at(scratch, 0), at(scratch, features)
    for row in range(len(X)):
        values, out = at(X, row * features), at(levels, row * levels.shape[1])
        for k in range(features):
            steps = (values[k] - origin[k]) * scale
            level = floor(min(LARGEST_LEVEL, max(-LARGEST_LEVEL, steps)) + 0.5)
            whole[k], rest[k], out[k] = level, steps - level, level
        squares[row], errors[row] = dot(whole, whole, features), dot(rest, rest, features)
