"""The outer loop's rounds in compiled code, for small dense problems that would wait on Python.

The steps are the general solver's own: `measure_violations`, `select_working_set`, a sweep for the
block, `optimise`, and a sweep for the gradient. Whatever else comes up is left to that solver.
"""

import sys
from math import sqrt
from typing import NamedTuple

from fastml._algebra._loops.matrices import add_lines
from fastml._algebra._loops.vectors import dot
from fastml._arrays import Array
from fastml._dual._loops.selection import measure_violations, select_working_set
from fastml._dual._loops.smo import Space, optimise
from fastml._dual._loops.variables import Variables
from fastml._jit.decorators import helper, native
from fastml._jit.pointers import Pointer, at
from fastml._kernels._loops.dense import Panels, pack, sweep
from fastml._kernels._loops.tiles import MULTIPLY, STORE, Output
from fastml._kernels._loops.transforms import Formula

ROUND_REDUCTION = 0.2  # of the gap; going further is wasted while other variables are stale
LAST_AIM = 0.9  # of the target; the last digits cost the most steps
SET_PER_FREE = 1.25  # room for all free variables together, and for newcomers
SMO_STEPS = 50  # per variable and round; a round that needs more is slow
LISTS = 6
_ROW, _IS_CACHED, _WORKING_SET, _PREVIOUS_SET, _WANTED, _PLACES = range(LISTS)


class Policy(NamedTuple):
    """When a call ends early.

    That is after `rounds`, once under `shrink_below` of the variables are violators, or once over
    `most_free` are free.
    """

    smallest_set: int
    largest_set: int
    rounds: int
    shrink_below: float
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


@native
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
def _sweep_wanted(workspace: Workspace, rows: Array, count: int, output: Output) -> None:
    """The columns are the first `count` wanted points."""
    panels, norms = workspace.set_panels, workspace.set_norms
    _pack(workspace, workspace.lists[_WANTED][:count], panels, norms)
    columns = Panels(panels, count, workspace.by_products, norms)
    _sweep(workspace, rows, columns, output)


@helper
def update_gradient(workspace: Workspace, moved: Array, moves: Pointer, gradient: Array) -> None:
    """gradient -= moves @ K[moved]"""
    lists, count = workspace.lists, 0
    weights = workspace.block[0]  # a sweep reads on past the first vector
    for place in range(len(moved)):
        v = moved[place]
        lists[_WANTED, count], lists[_PLACES, count] = lists[_ROW, v], v
        count, lists[_IS_CACHED, v] = count + 1 - lists[_IS_CACHED, v], workspace.caches_rows
    use = STORE if workspace.caches_rows else MULTIPLY
    output = Output(use, workspace.cache, lists[_PLACES], weights, gradient, gradient, gradient)
    if workspace.caches_rows:
        rows = lists[_WANTED][:count]
        columns = Panels(
            workspace.panels, len(gradient), workspace.by_products, workspace.panel_norms
        )
        _sweep(workspace, rows, columns, output)
        add_lines(at(workspace.cache, 0), workspace.cache.shape[1], moved, moves, -1.0, gradient)
    else:
        for place in range(-(-count // len(weights)) * len(weights)):
            at(weights, 0)[place] = -moves[place] if place < count else 0.0
        _sweep_wanted(workspace, lists[_ROW][: len(gradient)], count, output)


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
    _sweep_wanted(workspace, lists[_WANTED][:new], new, output)
    values, pitch, columns = at(block, 0), vectors * block.shape[1], at(working_set, 0)
    for k in range(new, count):
        row, out = at(workspace.cache, columns[k] * workspace.cache.shape[1]), at(values, k * pitch)
        for j in range(0, count - 1, 2):
            out[j], out[j + 1] = row[columns[j]], row[columns[j + 1]]
        out[count - 1] = row[columns[count - 1]]
        for j in range(new):
            values[j * pitch + k] = out[j]


@native
def descend(
    workspace: Workspace, variables: Variables, fixed_mass: bool, target: float, max_steps: int,
    gains: Array, losses: Array, space: Space,
) -> tuple[int, float, float, int]:  # fmt: skip
    """Work towards a gap of `target`. The arguments from `gains` on are scratch.

    Returns the steps, `ErrorBound.sums_of` the moves, and the last set's size if it was slow.
    """
    lists, policy, moves = workspace.lists, workspace.policy, at(space.moves, 0)
    steps, squared_moves, absolute_moves, slow_size = 0, 0.0, 0.0, 0
    for _ in range(policy.rounds):
        top, bottom, free, violators = measure_violations(variables, gains, losses)
        shrinks = steps > 0 and violators < policy.shrink_below * len(gains)
        outgrown = free > policy.most_free
        if not top - bottom > target or steps == max_steps or shrinks or outgrown or slow_size:
            break
        size = min(max(policy.smallest_set, int(SET_PER_FREE * free)), policy.largest_set)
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
        aim = max(LAST_AIM * target, ROUND_REDUCTION * (top - bottom))
        patience = SMO_STEPS * len(chosen)
        more, count, gap = optimise(
            workspace.block, variables, fixed_mass, chosen, (top + bottom) / 2, aim,
            min(patience, max_steps - steps), space, None,
        )  # fmt: skip
        update_gradient(workspace, space.moved[:count], moves, variables.gradient)
        squares, steps = dot(moves, moves, count), steps + more
        squared_moves += squares
        absolute_moves += sqrt(count * squares)
        slow_size = len(chosen) if more == patience and gap > aim else 0
    return steps, squared_moves, absolute_moves, slow_size
