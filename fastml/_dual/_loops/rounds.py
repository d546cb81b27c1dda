"""The outer loop's rounds in compiled code, for small dense problems that would wait on Python.

The steps are the general solver's own: `measure_violations`, `select_working_set`, a sweep for the
block, `optimise`, and a sweep for the gradient. Whatever else comes up is left to that solver.
"""

import sys
from typing import NamedTuple

from fastml._algebra._loops.matrices import add_lines
from fastml._arrays import Array
from fastml._dual._loops.selection import measure_violations, select_working_set
from fastml._dual._loops.smo import Space, optimise
from fastml._dual._loops.variables import Variables
from fastml._jit.decorators import helper
from fastml._jit.pointers import Pointer, at
from fastml._kernels._loops.dense import Panels, pack, sweep
from fastml._kernels._loops.tiles import MULTIPLY, STORE, Output
from fastml._kernels._loops.transforms import Formula

ROUND_REDUCTION = 0.2  # of the gap; going further is wasted while other variables are stale
LAST_AIM = 0.9  # of the target; the last digits cost the most steps
SET_PER_FREE = 1.25  # room for all free variables together, and for newcomers
SMO_STEPS = 50  # per variable and round; a round that needs more is slow
_WHOLE_SETS = 2  # one block of up to so many sets costs less than their turns
_MOST_ROUNDS = 200  # more mean slow progress
LISTS = 6
_ROW, _IS_CACHED, _WORKING_SET, _PREVIOUS_SET, _WANTED, _PLACES = range(LISTS)


Violations = tuple[float, float, int, int]  # as `measure_violations` returns them


class Policy(NamedTuple):
    """The sizes of working sets. `descend` gives up once over `most_free` variables are free."""

    smallest_set: int
    largest_set: int
    most_free: int = sys.maxsize


class Workspace(NamedTuple):
    """One thread's memory for one problem. `lists` has LISTS integers for each variable.

    `block` is one vector wide, with room for a working set's kernel matrix. If `caches_rows`, a
    kernel row is kept in `cache` from when its variable first moves.
    """

    formula: Formula
    policy: Policy
    points: Array
    by_products: bool  # as in `Panels`; only then are the three kinds of norms used
    norms: Array
    roundings: float  # a kernel value's largest error, in units of `smo`'s ROUNDING_32 or _64
    caches_rows: bool
    panels: Array
    panel_norms: Array
    set_panels: Array
    set_norms: Array
    block: Array
    cache: Array
    lists: Array
    previous_size: Array


@helper
def _pack(workspace: Workspace, rows: Array, panels: Array, norms: Array) -> None:
    pack((0, -(-len(rows) // panels.shape[2]), 0), workspace.points, rows, panels)
    for k in range(len(rows) * workspace.by_products):
        norms[k] = workspace.norms[rows[k]]


@helper
def begin(workspace: Workspace, rows: Array) -> None:
    """The problem's variables are now these of the points."""
    for v in range(len(rows)):
        workspace.lists[_ROW, v], workspace.lists[_IS_CACHED, v] = rows[v], 0
    workspace.previous_size[0] = 0
    if workspace.caches_rows:
        _pack(workspace, rows, workspace.panels, workspace.panel_norms)


@helper
def _sweep(workspace: Workspace, rows: Array, columns: Panels, output: Output) -> None:
    all_rows = 0, len(rows), 0
    sweep(all_rows, workspace.formula, workspace.points, workspace.norms, rows, columns, output)


@helper
def _sweep_between(workspace: Workspace, rows: Array, columns: Array, output: Output) -> None:
    """There may be as many columns as a working set has."""
    panels, norms = workspace.set_panels, workspace.set_norms
    _pack(workspace, columns, panels, norms)
    _sweep(workspace, rows, Panels(panels, len(columns), workspace.by_products, norms), output)


@helper
def subtract_product(
    workspace: Workspace, rows: Array, columns: Array, moves: Pointer, sums: Array
) -> None:
    """sums -= K[rows, columns] @ moves"""
    weights = workspace.block[0]  # a sweep reads on past the first vector
    output = Output(MULTIPLY, workspace.cache, rows, weights, sums, sums, sums)
    for first in range(0, len(columns), len(workspace.set_norms)):
        some = columns[first : first + len(workspace.set_norms)]
        for place in range(-(-len(some) // len(weights)) * len(weights)):
            at(weights, 0)[place] = -moves[first + place] if place < len(some) else 0.0
        _sweep_between(workspace, rows, some, output)


@helper
def update_gradient(workspace: Workspace, moved: Array, moves: Pointer, gradient: Array) -> None:
    """gradient -= moves @ K[moved]"""
    lists, cache, count = workspace.lists, workspace.cache, 0
    for place in range(len(moved)):
        v = moved[place]
        lists[_WANTED, count], lists[_PLACES, count] = lists[_ROW, v], v
        count, lists[_IS_CACHED, v] = count + 1 - lists[_IS_CACHED, v], workspace.caches_rows
    wanted, size = lists[_WANTED][:count], len(gradient)
    if workspace.caches_rows:
        columns = Panels(workspace.panels, size, workspace.by_products, workspace.panel_norms)
        output = Output(STORE, cache, lists[_PLACES], cache[0], gradient, gradient, gradient)
        _sweep(workspace, wanted, columns, output)
        add_lines(at(cache, 0), cache.shape[1], moved, moves, -1.0, gradient)
    else:
        subtract_product(workspace, lists[_ROW][:size], wanted, moves, gradient)


@helper
def _make_block(workspace: Workspace, working_set: Array, unused: Array) -> None:
    """The set's uncached variables are put first, and only their corner is computed."""
    lists, block, count, new = workspace.lists, workspace.block, len(working_set), 0
    workspace.previous_size[0], vectors = count, -(-count // block.shape[1])
    for k in range(count):
        v = lists[_PREVIOUS_SET, k] = working_set[k]
        lists[_PLACES, k] = k * vectors
        for lane in range(block.shape[1]):
            block[(k + 1) * vectors - 1, lane] = 0
        if not lists[_IS_CACHED, v]:
            working_set[k], working_set[new] = working_set[new], v
            lists[_WANTED, new], new = lists[_ROW, v], new + 1
    output = Output(STORE, block, lists[_PLACES], block[0], unused, unused, unused)
    _sweep_between(workspace, lists[_WANTED][:new], lists[_WANTED][:new], output)
    values, pitch, columns = at(block, 0), vectors * block.shape[1], at(working_set, 0)
    for k in range(new, count):
        row, out = at(workspace.cache, columns[k] * workspace.cache.shape[1]), at(values, k * pitch)
        for j in range(0, count - 1, 2):
            out[j], out[j + 1] = row[columns[j]], row[columns[j + 1]]
        out[count - 1] = row[columns[count - 1]]
        for j in range(new):
            values[j * pitch + k] = out[j]


@helper
def run_round(
    workspace: Workspace, variables: Variables, fixed_mass: bool, violations: Violations,
    target: float, max_steps: int, gains: Array, losses: Array, space: Space,
) -> tuple[int, int, int, bool]:  # fmt: skip
    """Returns the steps, how many variables moved, the set's size, and whether it was slow."""
    lists, policy, (top, bottom, free, _) = workspace.lists, workspace.policy, violations
    size = min(max(policy.smallest_set, int(SET_PER_FREE * free)), policy.largest_set)
    if not workspace.caches_rows and len(gains) <= min(_WHOLE_SETS * size, policy.largest_set):
        size = len(gains)
    chosen = lists[_WORKING_SET][: min(size, len(gains))]
    if size < len(gains):
        previous = lists[_PREVIOUS_SET][: workspace.previous_size[0]]
        size = select_working_set(
            variables, gains, losses, top, bottom, free, previous, chosen, space.moves
        )
        chosen = chosen[:size]
    else:
        for v in range(len(chosen)):
            chosen[v] = v
    _make_block(workspace, chosen, gains)
    enough = max(LAST_AIM * target, ROUND_REDUCTION * (top - bottom))
    aim = LAST_AIM * target if len(chosen) == len(gains) else enough  # no gradient is stale
    patience = SMO_STEPS * len(chosen)
    steps, count, gap = optimise(
        workspace.block, variables, fixed_mass, chosen, (top + bottom) / 2, aim,
        min(patience, max_steps), space, None,
    )  # fmt: skip
    update_gradient(workspace, space.moved[:count], at(space.moves, 0), variables.gradient)
    return steps, count, len(chosen), steps == patience and gap > enough


@helper
def descend(
    workspace: Workspace, variables: Variables, fixed_mass: bool, target: float, max_steps: int,
    gains: Array, losses: Array, space: Space,
) -> int:  # fmt: skip
    """Work towards a gap of `target`. The arguments from `gains` on are scratch."""
    steps, is_slow = 0, False
    for _ in range(_MOST_ROUNDS):
        top, bottom, free, _ = violations = measure_violations(variables, gains, losses)
        outgrown = free > workspace.policy.most_free
        if not top - bottom > target or steps == max_steps or outgrown or is_slow:
            break
        more, _, _, is_slow = run_round(
            workspace, variables, fixed_mass, violations, target, max_steps - steps, gains, losses,
            space,
        )  # fmt: skip
        steps += more
    return steps
