"""Many small problems in one call; in Python, each would cost more than it takes."""

from math import inf
from typing import Any, NamedTuple

from fastml._algebra._loops.matrices import add_lines
from fastml._arrays import Array
from fastml._dual._loops import lazy_block, rounds, smo
from fastml._dual._loops.lazy_block import LazyBlock
from fastml._dual._loops.restart import rebalance, rescale
from fastml._dual._loops.selection import intercept, measure_violations
from fastml._dual._loops.variables import Variables
from fastml._jit.decorators import by_form, helper, inlined, native
from fastml._jit.pointers import at, lanes
from fastml._jit.simd import VECTOR_BYTES

ALPHA, GRADIENT, LOW, HIGH, LINEAR, GAINS, LOSSES, VECTORS = range(8)
SLOT, ROW, IN_ORDER, HAS_ROW, LISTS = range(5)
_TINY = 1e-30  # what float32 may flush to zero
_TRIES = 3  # SMO's own slopes drift, so the true gap may ask for more
# SMO aims under tol by the error bound, which may grow while it works.
_AIM, _LEAST_AIM, _GROWTH = 0.98, 0.25, 1.5


class Problems(NamedTuple):
    """See `SmallProblems`. `order` and `spans` are those of `ClassPairs`."""

    order: Array
    spans: Array
    linear: Array
    low: Array
    high: Array
    epsilon: float
    scales: Array


class Blocks(NamedTuple):
    """`parts` and `shared` are for a `LazyBlock`. `tops` are its parts' first places in `order`.

    Instead, `parts` may hold one `rounds.Workspace`.
    """

    parts: tuple[Any, ...]
    shared: bool
    tops: tuple[int, int]


class Results(NamedTuple):
    """The arrays of `Solutions`, by fold and scale. On entry, they hold starts and steps so far."""

    coefficients: Array
    intercepts: Array
    steps: Array
    gaps: Array
    unbeaten: Array
    starts_from_last_fold: bool
    records_held_out: bool
    held_out: Array


class Space(NamedTuple):
    """One thread's scratch. The block may be float32; the gap then includes its error bound."""

    block: Array
    smo: smo.Space
    vectors: Array
    lists: Array
    roundings: Array  # one number, as in `rounds.Workspace`


@helper
def list_variables(problems: Problems, pair: int, space: Space) -> int:
    """Write each one's slot and row into the lists. Returns their number."""
    size, spans = 0, problems.spans
    for side in range(2):
        for place in range(spans[pair, side, 0], spans[pair, side, 0] + spans[pair, side, 1]):
            space.lists[SLOT, size] = spans[pair, side, 2]
            space.lists[ROW, size] = problems.order[place]
            size += 1
    return size


# These steps have one body for a whole block, and one for a `rounds.Workspace` as their source.
def _load_block(source: Array, blocks: Blocks, spans: Array, size: int, space: Space) -> LazyBlock:
    width = lanes(space.block, VECTOR_BYTES)
    block = LazyBlock(
        at(space.block, 0), (size + width - 1) // width * width,
        blocks.parts, blocks.shared, spans[0, 0] - blocks.tops[0], spans[1, 0] - blocks.tops[1],
        spans[0, 1], size, at(space.lists[HAS_ROW], 0), at(space.roundings, 0),
    )  # fmt: skip
    lazy_block.begin(block)
    return block


def _load_room(
    source: rounds.Workspace, blocks: Blocks, spans: Array, size: int, space: Space
) -> None:
    rounds.begin(source, space.lists[ROW][:size])
    space.roundings[0] = source.roundings


def _update_from_block(
    source: Array, block: LazyBlock, count: int, gradient: Array, space: Space
) -> None:
    moves = at(space.smo.moves, 0)
    for place in range(count):
        lazy_block.fetch_row(block, space.smo.moved[place])
    add_lines(block.values, block.pitch, space.smo.moved[:count], moves, -1.0, gradient)


def _update_in_room(source: Array, block: None, count: int, gradient: Array, space: Space) -> None:
    rounds.update_gradient(source, space.smo.moved[:count], at(space.smo.moves, 0), gradient)


def _descend_in_block(
    source: Array, block: LazyBlock, local: Variables, fixed_mass: bool, target: float,
    max_steps: int, space: Space,
) -> int:  # fmt: skip
    everyone = space.lists[IN_ORDER][: len(local.alpha)]
    steps, count, _ = smo.optimise(
        space.block, local, fixed_mass, everyone, 0.0, target, max_steps, space.smo, block
    )
    _update_gradient(source, block, count, local.gradient, space)
    return steps


def _descend_in_room(
    source: Array, block: None, local: Variables, fixed_mass: bool, target: float, max_steps: int,
    space: Space,
) -> int:  # fmt: skip
    size = len(local.alpha)
    gains, losses = space.vectors[GAINS][:size], space.vectors[LOSSES][:size]
    return rounds.descend(source, local, fixed_mass, target, max_steps, gains, losses, space.smo)


load = by_form(_load_block, _load_room)
_update_gradient = by_form(_update_from_block, _update_in_room)
descend = by_form(_descend_in_block, _descend_in_room)


@helper
def write_start(
    problems: Problems, results: Results, pair: int, fold: int, size: int, space: Space
) -> None:
    """Write out the variables, their gradient at zero, their bounds and their linear term."""
    scale, earlier = problems.scales[pair, 0], max(0, fold - results.starts_from_last_fold)
    for i in range(size):
        slot, row = space.lists[SLOT, i], space.lists[ROW, i]
        linear = problems.linear[row]
        low, high = problems.low[fold, row] * scale, problems.high[fold, row] * scale
        if i >= problems.spans[pair, 0, 1]:  # the second class is the first one's mirror image
            linear, low, high = -linear, -high, 0.0 - low
        space.vectors[ALPHA, i] = results.coefficients[earlier, 0, slot, row]
        space.vectors[GRADIENT, i] = space.vectors[LINEAR, i] = linear
        space.vectors[LOW, i], space.vectors[HIGH, i] = low, high


@inlined
def update_for_start(
    source: Array, block: LazyBlock, alpha: Array, gradient: Array, space: Space
) -> None:
    count = 0
    for i in range(len(alpha)):
        space.smo.moved[count], space.smo.moves[0, count] = i, alpha[i]
        count += alpha[i] != 0
    _update_gradient(source, block, count, gradient, space)


@helper
def worst_case_error(space: Space, alpha: Array) -> float:
    """`ErrorBound.worst_case`"""
    mass, rounding = 0.0, smo.ROUNDING_32 if space.block.itemsize == 4 else smo.ROUNDING_64
    for i in range(len(alpha)):
        mass += abs(alpha[i])
    return (space.roundings[0] + _TINY) * rounding * mass


@helper
def _write_solution(
    spans: Array, results: Results, fold: int, scale: int, offset: float, space: Space
) -> None:
    vectors, rows, first = space.vectors, at(space.lists[ROW], 0), 0
    alpha, gradient = at(vectors[ALPHA], 0), at(vectors[GRADIENT], 0)
    linear, low, high = at(vectors[LINEAR], 0), at(vectors[LOW], 0), at(vectors[HIGH], 0)
    unbeaten = at(results.unbeaten[fold, scale], 0)
    for side in range(2):
        slot, stop = spans[side, 2], first + spans[side, 1]
        coefficients = at(results.coefficients[fold, scale, slot], 0)
        for i in range(first, stop):
            coefficients[rows[i]], decision = alpha[i], linear[i] - gradient[i] + offset
            if (decision > 0) == side:  # threads share rows, and so may only ever clear this
                unbeaten[rows[i]] = 0
            if results.records_held_out and low[i] == high[i]:
                results.held_out[slot, rows[i]] = decision
        first = stop


@native
def solve_each(
    blocks: Blocks, problems: Problems, results: Results, chosen: Array, tol: float,
    steps_per_row: int, fixed_mass: bool, space: Space,
) -> None:  # fmt: skip
    """Solve the `chosen` pairs. A pair's later scales are skipped once one misses `tol`."""
    source, vectors = blocks.parts[0], space.vectors
    for place in range(len(chosen)):
        pair = chosen[place]
        size = list_variables(problems, pair, space)
        block = load(source, blocks, problems.spans[pair], size, space)
        alpha, gradient = vectors[ALPHA][:size], vectors[GRADIENT][:size]
        low, high = vectors[LOW][:size], vectors[HIGH][:size]
        local = Variables(alpha, gradient, low, high, problems.epsilon)
        for fold in range(len(problems.low)):
            write_start(problems, results, pair, fold, size, space)
            rebalance(alpha, low, high)
            update_for_start(source, block, alpha, gradient, space)

            error, gap, offset, any_at_bound = worst_case_error(space, alpha), inf, 0.0, True
            for scale in range(problems.scales.shape[1]):
                steps = results.steps[fold, scale, pair]
                if scale and any_at_bound:
                    ratio = problems.scales[pair, scale] / problems.scales[pair, scale - 1]
                    error *= rescale(local, vectors[LINEAR], ratio)
                for _ in range(_TRIES * any_at_bound):  # otherwise wider bounds change nothing
                    aim = max(_AIM * tol - _GROWTH * error, _LEAST_AIM * tol)
                    steps += descend(
                        source, block, local, fixed_mass, aim, steps_per_row * size - steps, space
                    )
                    top, bottom, _, _ = measure_violations(local, vectors[GAINS], vectors[LOSSES])
                    error = worst_case_error(space, alpha)
                    gap, offset = top - bottom + error, intercept(local)
                    if not gap > tol > error:
                        break
                results.gaps[fold, scale, pair] = gap
                if not gap < inf:
                    break
                results.intercepts[fold, scale, pair], results.steps[fold, scale, pair] = (
                    offset,
                    steps,
                )
                _write_solution(problems.spans[pair], results, fold, scale, offset, space)
                any_at_bound = False
                for i in range(size):
                    a = alpha[i]
                    any_at_bound |= (a != 0) & ((a == low[i]) | (a == high[i]))
                if gap > tol:
                    break
