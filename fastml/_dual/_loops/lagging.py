"""Choosing the rows whose gradient lags; see `fastml._dual.lagging`."""

from fastml._arrays import Array
from fastml._dual._loops.selection import keep_largest
from fastml._dual._loops.variables import Variables, fall_offset, is_free, rise_offset
from fastml._jit.decorators import inlined, native
from fastml._jit.pointers import at, on_stack

_SAMPLE = 128
_SAMPLE_BYTES = 8 * (_SAMPLE + 32)  # vectors pass its end
_LOWEST = -1e300


@inlined
def _slopes(variables: Variables, v: int) -> tuple[float, float]:
    """The gain from rising, and the loss from falling."""
    alpha, gradient, epsilon = at(variables.alpha, 0)[v], at(variables.gradient, 0)[v], variables[4]
    return (
        gradient + rise_offset(alpha, at(variables.high, 0)[v], epsilon),
        gradient + fall_offset(alpha, at(variables.low, 0)[v], epsilon),
    )


@native
def split(
    variables: Variables, top: float, bottom: float, working_set: Array, share: float,
    is_urgent: Array, order: Array,
) -> tuple[int, int, int]:  # fmt: skip
    """Fill `order` with the working set, about a `share` of the worst violators, and the rest.

    `order` has one spare place. Returns where the rest begins, and the numbers of free
    variables and of violators.
    """
    size, middle = len(is_urgent), (top + bottom) / 2
    keys, items = on_stack(variables.alpha, _SAMPLE_BYTES), on_stack(variables.alpha, _SAMPLE_BYTES)
    least, most = -_LOWEST, _LOWEST
    for k in range(_SAMPLE):
        gain, loss = _slopes(variables, k * size // _SAMPLE)
        keys[k] = max(max(gain - middle, middle - loss), _LOWEST)
        least, most = min(least, keys[k]), max(most, keys[k])
    limit = keep_largest(keys, items, _SAMPLE, int(share * _SAMPLE), least, most)

    free = violators = 0
    for v in range(size):
        gain, loss = _slopes(variables, v)
        at(is_urgent, 0)[v] = (gain - middle >= limit) | (middle - loss >= limit)
        violators += (gain >= bottom) | (loss <= top)
        free += is_free(variables.alpha[v], variables.low[v], variables.high[v])
    for k in range(len(working_set)):
        order[k], is_urgent[working_set[k]] = working_set[k], 2
    urgent, places = len(working_set), at(order, 0)
    for v in range(size):
        places[urgent] = v
        urgent += is_urgent[v] == 1
    rest = urgent
    for v in range(size):
        places[rest] = v
        rest += is_urgent[v] == 0
    return urgent, free, violators
