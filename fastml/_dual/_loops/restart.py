"""Turning one problem's solution into a start for the next."""

from fastml._arrays import Array
from fastml._dual._loops.variables import Variables, is_free
from fastml._jit.decorators import also_compiled, native

_ROUNDING = 1e-14
_FEW_AT_BOUND = 0.25  # for each free variable


@native
def rebalance(alpha: Array, low: Array, high: Array) -> None:
    """Clip to the bounds and restore a sum of zero, changing few variables, and free ones first."""
    excess = 0.0
    for v in range(len(alpha)):
        alpha[v] = min(max(alpha[v], low[v]), high[v])
        excess += alpha[v]
    for sweep in range(2):
        for v in range(len(alpha)):
            if (alpha[v] > 0) == (excess > 0) and (sweep or is_free(alpha[v], low[v], high[v])):
                cut = alpha[v] if abs(alpha[v]) < abs(excess) else excess
                if abs(cut) > _ROUNDING * abs(alpha[v]):  # rounding must not free a variable
                    alpha[v] -= cut
                    excess -= cut


@also_compiled
def follows_bounds(bound: int, free: int) -> bool:
    """Whether a solution grows with its bounds. With few variables at one, it hardly moves."""
    return bound > _FEW_AT_BOUND * free


@native
def rescale(variables: Variables, linear: Array, ratio: float) -> float:
    """Multiply the bounds by `ratio`, and move the variables along. Returns their own factor."""
    alpha, gradient, low, high, _ = variables
    bound = free = 0
    for v in range(len(alpha)):
        free += is_free(alpha[v], low[v], high[v])
        bound += alpha[v] != 0 and not is_free(alpha[v], low[v], high[v])
    factor = ratio if follows_bounds(bound, free) or ratio < 1 else 1.0
    for v in range(len(alpha)):
        low[v], high[v], alpha[v] = ratio * low[v], ratio * high[v], factor * alpha[v]
        gradient[v] += (factor - 1) * (gradient[v] - linear[v])
    return factor
