"""The variables of `fastml._dual.problem`, and their KKT conditions.

`gradient` holds linear - K a. Raising a variable gains `gradient + rise_offset` per unit, and
lowering it loses `gradient + fall_offset`. The *gap* is the best gain less the smallest loss: the
violation of the maximal violating pair (Keerthi et al., 2001), which is LIBSVM's stopping measure.
"""

from math import inf
from typing import NamedTuple

from fastml._arrays import Array
from fastml._jit.decorators import inlined
from fastml._jit.pointers import at_address
from fastml._runtime._loops.sharing import Part, shared

# A variable this close to a bound, relative to its move, has only missed it by rounding.
SNAP = 1e-13


class Variables(NamedTuple):
    alpha: Array
    gradient: Array
    low: Array
    high: Array
    epsilon: float


@inlined
def rise_offset(alpha: float, high: float, epsilon: float) -> float:
    offset = -epsilon if alpha >= 0 else epsilon
    return offset if alpha < high else -inf


@inlined
def fall_offset(alpha: float, low: float, epsilon: float) -> float:
    offset = -epsilon if alpha > 0 else epsilon
    return offset if alpha > low else inf


@inlined
def is_free(alpha: float, low: float, high: float) -> bool:
    return (alpha > low) & (alpha < high) & (alpha != 0)


@shared
def add_gain(part: Part, variables: Variables, start: Array, start_gradient: Array) -> None:
    """What the objective has gained since the variables were at `start`."""
    (alpha, gradient, _, _, epsilon), gain = variables, 0.0
    for v in range(part[0], part[1]):
        slope = (gradient[v] + start_gradient[v]) / 2
        gain += (alpha[v] - start[v]) * slope - epsilon * (abs(alpha[v]) - abs(start[v]))
    at_address(part[2], alpha)[0] += gain
