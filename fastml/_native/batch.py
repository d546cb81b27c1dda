"""Many small problems in one call; in Python, each would cost more than it takes."""

from typing import Any, NamedTuple

from fastml._native.jit import helper, native
from fastml._native.memory import at, lanes
from fastml._native.restart import rebalance, rescale
from fastml._native.selection import intercept, survey
from fastml._native.smo import optimise
from fastml._native.variables import Variables
from fastml._native.vectors import VECTOR_BYTES

VECTORS = 8  # that `Space.vectors` holds
_ROUNDING = 1e-15  # in the gradient, per unit of mass and of the kernel's diagonal


class Family(NamedTuple):
    """Each pair of `_solvers.layout`, with each fold's `bounds` times each of the pair's `scales`.

    `targets` is empty for classes. `coefficients[fold, scale, line, row]` holds
    the starts on entry. `figures[fold, scale, pair]` gets the intercept, the steps and the gap.
    Unless `held_out` is empty, it gets the decision values of the rows whose bound is zero.
    """

    order: Any
    spans: Any
    targets: Any
    epsilon: float
    bounds: Any
    scales: Any
    coefficients: Any
    figures: Any
    held_out: Any


class Space(NamedTuple):
    """One thread's scratch. `places` has five rows, the last counting 0, 1, 2, ..."""

    block: Any
    work: Any
    vectors: Any
    places: Any


@helper
def _state(family: Family, pair: int, fold: int, shared: bool, space: Space) -> int:
    """Write out one problem's variables, and where each lies. Returns their number."""
    size = passed = 0
    for side in range(2):
        first, count = family.spans[pair, side, 0], family.spans[pair, side, 1]
        line, sign = family.spans[pair, side, 2], 1.0 - 2 * side
        for place in range(first, first + count):
            row = family.order[place]
            bound = family.bounds[fold, row] * family.scales[pair, 0]
            if bound > 0 or family.held_out.size:
                low, high, linear = min(sign * bound, 0.0), max(sign * bound, 0.0), sign
                if len(family.targets):
                    low, linear = -bound, family.targets[row]
                space.vectors[0, size] = family.coefficients[fold, 0, line, row]
                space.vectors[1, size] = space.vectors[4, size] = linear
                space.vectors[2, size], space.vectors[3, size] = low, high
                space.places[0, size] = place if shared else passed + place - first
                space.places[1, size], space.places[2, size] = line, row
                size += 1
        passed += count
    return size


@helper
def _subtract_row(gradient: Any, weight: float, line: Any, size: int) -> None:
    for j in range(size):
        gradient[j] -= weight * line[j]


@native
def solve_each(
    matrix: Any, shared: bool, family: Family, first: int, last: int,
    tol: float, steps_per_row: int, fixed_mass: bool, space: Space,
) -> None:  # fmt: skip
    """Solve pairs `first` to `last`. `matrix` covers all of `order` if `shared`, else one pair.

    A pair's later scales are skipped once one misses `tol`.
    """
    block, vectors, places = space.block, space.vectors, space.places
    width, folds, moved, moves = (
        lanes(block, VECTOR_BYTES),
        len(family.bounds),
        places[3],
        vectors[5],
    )
    for problem in range(first * folds, last * folds):
        pair, fold = problem // folds, problem % folds
        size = _state(family, pair, fold, shared, space)
        pitch, own, diagonal = (size + width - 1) // width * width, at(places, 0), 0.0
        for i in range(size):
            source, line = at(matrix, own[i] * matrix.shape[1]), at(block, i * pitch)
            for j in range(size):
                line[j] = source[own[j]]
            diagonal = max(diagonal, abs(line[i]))
        alpha, gradient = vectors[0][:size], vectors[1][:size]
        local = Variables(alpha, gradient, vectors[2][:size], vectors[3][:size], family.epsilon)
        rebalance(alpha, local.low, local.high)
        for i in range(size):
            if alpha[i] != 0:
                _subtract_row(at(gradient, 0), alpha[i], at(block, i * pitch), size)

        for scale in range(family.scales.shape[1]):
            if scale:
                ratio = family.scales[pair, scale] / family.scales[pair, scale - 1]
                rescale(local, vectors[4], ratio)
            steps, count, _ = optimise(
                block, local, fixed_mass, places[4][:size], space.work, 0.0, 0.99 * tol,
                steps_per_row * size, moved, moves,
            )  # fmt: skip
            for i in range(count):
                _subtract_row(at(gradient, 0), moves[i], at(block, moved[i] * pitch), size)
            top, bottom, _, _ = survey(local, vectors[6], vectors[7])
            offset, gap = intercept(local), top - bottom
            for i in range(size):
                family.coefficients[fold, scale, places[1, i], places[2, i]] = alpha[i]
                gap += _ROUNDING * diagonal * abs(alpha[i])
                if local.low[i] == local.high[i]:
                    family.held_out[places[1, i], places[2, i]] = (
                        vectors[4, i] - gradient[i] + offset
                    )
            figures = family.figures
            figures[fold, scale, pair, 0], figures[fold, scale, pair, 1] = offset, steps
            figures[fold, scale, pair, 2] = gap
            if not gap <= tol:
                break
