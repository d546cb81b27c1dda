"""An active-set Newton method for working sets on which SMO crawls.

The *basis* is a set of variables that move together. Each step solves for the best joint move that
keeps their sum, and follows it as far as the objective rises and the bounds allow. A variable that
meets a bound leaves the basis; when none does, the worst violator enters.

The Cholesky factor is of K + shift, which equals K on moves that sum to zero. Where the basis is
singular a floored pivot makes the move follow the flat direction, which ends at a bound. The line
search uses K itself, so a poor factor costs time but never lowers the objective.
"""

from math import hypot, inf, sqrt
from typing import Any, NamedTuple

from fastml._native.algebra import add_multiple, solve_lower, solve_upper
from fastml._native.jit import helper, native
from fastml._native.memory import at
from fastml._native.tiles import dot
from fastml._native.variables import SNAP, Variables, fall_offset, is_free, rise_offset

WORK_ROWS = 4
RUNNING, SOLVED, STUCK = range(3)
_PIVOT_FLOOR = 4e-16  # relative to the diagonal
_SOUND_PIVOT = 1e-9  # the first basis leaves out variables that nearly depend on the others


class Basis(NamedTuple):
    """`side` is 0 outside the basis, and inside it the sign that the variable keeps."""

    order: Any
    side: Any
    factor: Any
    shift: float


@helper
def _append(block: Any, basis: Basis, size: int, v: int) -> float:
    """Write the factor's next row, for variable `v`. Returns its pivot over its diagonal."""
    line = at(basis.factor, size * basis.factor.shape[1])
    for k in range(size):
        line[k] = block[v, basis.order[k]] + basis.shift
    solve_lower(basis.factor, size, line)
    diagonal = abs(block[v, v]) + basis.shift
    pivot = max(diagonal - dot(line, line, size), _PIVOT_FLOOR * diagonal)
    line[size], basis.order[size] = sqrt(pivot), v
    return pivot / diagonal


@helper
def _remove(basis: Basis, size: int, place: int, cosines: Any, sines: Any) -> None:
    """Drop one row of the factor and rotate the later rows back into a triangle."""
    factor = basis.factor
    basis.side[basis.order[place]] = 0
    for row in range(place, size - 1):
        basis.order[row] = basis.order[row + 1]
        old, new = at(factor, (row + 1) * factor.shape[1]), at(factor, row * factor.shape[1])
        for k in range(place):
            new[k] = old[k]
        carry = old[place]
        for k in range(place, row):
            new[k] = cosines[k] * carry + sines[k] * old[k + 1]
            carry = cosines[k] * old[k + 1] - sines[k] * carry
        new[row] = hypot(carry, old[row + 1])
        cosines[row], sines[row] = carry / new[row], old[row + 1] / new[row]


@native
def enter_free(
    block: Any, variables: Variables, basis: Basis, size: int, start: int, stop: int
) -> int:
    """Add the independent free variables among start..stop. Returns the basis's new size."""
    alpha, _, low, high, _ = variables
    for v in range(start, stop):
        if is_free(alpha[v], low[v], high[v]) and _append(block, basis, size, v) > _SOUND_PIVOT:
            basis.side[v] = 1 if alpha[v] > 0 else -1
            size += 1
    return size


@helper
def _find_direction(factor: Any, size: int, slopes: Any, direction: Any, ones: Any) -> None:
    """Solve (K + shift) direction = slopes - constant, with sum(direction) = 0."""
    for k in range(size):
        direction[k], ones[k] = slopes[k], 1.0
    solve_lower(factor, size, direction)
    solve_lower(factor, size, ones)
    add_multiple(direction, -dot(ones, direction, size) / dot(ones, ones, size), ones, size)
    solve_upper(factor, size, direction)
    excess = 0.0
    for k in range(size):
        excess += direction[k]
    for k in range(size):
        direction[k] -= excess / size


@helper
def _bound_ahead(variables: Variables, basis: Basis, v: int, direction: float) -> float:
    if direction * basis.side[v] < 0:
        return 0.0
    return variables.high[v] if direction > 0 else variables.low[v]


@helper
def _step(block: Any, variables: Variables, basis: Basis, size: int, work: Any) -> int:
    """Take one Newton step. Returns the basis's new size, or -1 if there is no way up."""
    alpha, gradient, _, _, epsilon = variables
    count, order = len(alpha), basis.order
    slopes, direction = at(work, 0), at(work, count)
    spare, change = at(work, 2 * count), at(work, 3 * count)
    reference = gradient[order[0]] - epsilon * basis.side[order[0]]
    for k in range(size):
        slopes[k] = gradient[order[k]] - epsilon * basis.side[order[k]] - reference
    _find_direction(basis.factor, size, slopes, direction, spare)

    for v in range(count):
        change[v] = 0.0
    for k in range(size):
        add_multiple(change, direction[k], at(block, order[k] * block.shape[1]), count)
    rate, curvature, length = dot(slopes, direction, size), 0.0, inf
    for k in range(size):
        curvature += direction[k] * change[order[k]]
        bound = _bound_ahead(variables, basis, order[k], direction[k])
        spare[k] = (bound - alpha[order[k]]) / direction[k] if direction[k] != 0 else inf
        length = min(length, spare[k])
    if curvature > 0:
        length = min(length, rate / curvature)
    if not (0 < rate < inf and length < inf and abs(curvature) < inf):
        return -1

    add_multiple(at(gradient, 0), -length, change, count)
    for k in range(size - 1, -1, -1):
        v = order[k]
        if length >= spare[k] * (1 - SNAP):
            alpha[v] = _bound_ahead(variables, basis, v, direction[k])
            _remove(basis, size, k, slopes, change)
            size -= 1
        else:
            alpha[v] += length * direction[k]
    return size


@native
def advance(
    block: Any, variables: Variables, basis: Basis, size: int, settled: bool,
    work: Any, target: float, max_steps: int,
) -> tuple[int, int, int, bool]:  # fmt: skip
    """Step until the gap is at most `target`. Returns the status, steps, `size` and `settled`.

    `settled` says that the last step met no bound, so that the basis is at its own optimum.
    """
    alpha, gradient, low, high, epsilon = variables
    steps = 0
    while steps < max_steps:
        inner_top, inner_bottom, top, bottom, riser, faller = -inf, inf, -inf, inf, 0, 0
        for v in range(len(alpha)):
            gain = gradient[v] + rise_offset(alpha[v], high[v], epsilon)
            loss = gradient[v] + fall_offset(alpha[v], low[v], epsilon)
            if basis.side[v]:
                slope = gradient[v] - epsilon * basis.side[v]
                inner_top, inner_bottom = max(inner_top, slope), min(inner_bottom, slope)
                continue
            if gain > top:
                top, riser = gain, v
            if loss < bottom:
                bottom, faller = loss, v
        if not max(top, inner_top) - min(bottom, inner_bottom) > target:
            return SOLVED, steps, size, settled

        spread = inner_top - inner_bottom
        above, below = top - inner_top, inner_bottom - bottom
        if size < 2 or (max(above, below) > spread and (settled or spread <= target / 2)):
            v, sign = (riser, 1) if size == 0 or above > below else (faller, -1)
            _append(block, basis, size, v)
            basis.side[v] = sign if alpha[v] == 0 else 1 if alpha[v] > 0 else -1
            size += 1
        if size > 1:
            remaining = _step(block, variables, basis, size, work)
            if remaining < 0:
                return STUCK, steps, size, settled
            settled, size = remaining == size, remaining
            steps += 1
    return RUNNING, steps, size, settled
