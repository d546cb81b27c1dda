"""`NuClassification.solve` for many small pairs in one call, on their whole blocks."""

from math import inf

from fastml._arrays import Array
from fastml._dual._loops.selection import intercept, mass_multiplier, measure_violations
from fastml._dual._loops.variables import Variables
from fastml._jit.decorators import helper, native
from fastml._multiclass._loops import small_problems as small
from fastml._multiclass._loops.small_problems import (
    ALPHA,
    GAINS,
    GRADIENT,
    HIGH,
    LOSSES,
    LOW,
    ROW,
    SLOT,
    Blocks,
    Problems,
    Results,
    Space,
)

_TRIES = 8
_AIM, _DEEPEST_CUT = 0.9, 1e-2  # the margin is only known roughly until the gap is well under it
_ROUNDING = 1e-12  # of a side's total


@helper
def _fill(alpha: Array, bounds: Array, sign: float, total: float) -> None:
    """One side's first variables go to their bounds, until their sizes add up to `total`."""
    left = total
    for i in range(len(alpha)):
        room = sign * bounds[i]
        size = room if room <= left + _ROUNDING * total else left * (left > _ROUNDING * total)
        alpha[i], left = alpha[i] + sign * size, left - size


@native
def solve_each(
    blocks: Blocks, problems: Problems, results: Results, chosen: Array, tol: float,
    steps_per_row: int, fixed_mass: bool, space: Space, nu: float, scales: Array,
) -> None:  # fmt: skip
    """For one fold and scale, and a `tol` under 1."""
    source, vectors, lists = blocks.parts[0], space.vectors, space.lists
    for place in range(len(chosen)):
        pair = chosen[place]
        size = small.list_variables(problems, pair, space)
        block = small.load(source, blocks, problems.spans[pair], size, space)
        alpha, gradient = vectors[ALPHA][:size], vectors[GRADIENT][:size]
        low, high, above, below = vectors[LOW][:size], vectors[HIGH][:size], 0.0, 0.0
        small.write_start(problems, results, pair, 0, size, space)
        for i in range(size):
            alpha[i], gradient[i], above, below = 0.0, 0.0, above + high[i], below - low[i]
        half = min(nu * (above + below) / 2, min(above, below))
        _fill(alpha, high, 1.0, half)
        _fill(alpha, low, -1.0, half)
        small.update_for_start(source, block, alpha, gradient, space)

        local, aim, steps = Variables(alpha, gradient, low, high, 0.0), tol, 0
        gap = margin = 0.0
        for _ in range(_TRIES):
            steps += small.descend(
                source, block, local, fixed_mass, aim, steps_per_row * size - steps, space
            )
            local = Variables(alpha, gradient, low, high, mass_multiplier(local))
            top, bottom, _, _ = measure_violations(local, vectors[GAINS], vectors[LOSSES])
            gap = (0.0 if top < bottom else top - bottom) + small.worst_case_error(space, alpha)
            margin = max(-local.epsilon, gap)  # so an unknown margin leaves a gap of 1 or more
            if not gap > tol * min(1.0, margin):
                break
            aim = max(_AIM * tol * min(1.0, -local.epsilon), aim * _DEEPEST_CUT)
        if 0 < gap < inf:
            results.gaps[0, 0, pair], scales[pair] = gap / min(1.0, margin), 1 / margin
            results.intercepts[0, 0, pair] = intercept(local) / margin
            results.steps[0, 0, pair] = steps
            for i in range(size):
                results.coefficients[0, 0, lists[SLOT, i], lists[ROW, i]] = alpha[i] / margin
