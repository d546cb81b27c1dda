"""The outer loop's rounds in compiled code, for small dense problems that would wait on Python.

The steps are the general solver's own: `measure_violations`, `select_working_set`, a sweep for the
block, `optimise`, and a sweep for the gradient. Whatever else comes up is left to that solver.
"""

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
    """A call ends after `rounds`, or once under `shrink_below` of the variables are violators."""

    smallest_set: int
    largest_set: int
    rounds: int
    shrink_below: float


class Workspace(NamedTuple):
    """One thread's memory for one problem. `lists` has LISTS integers for each variable.

    `block` is one vector wide, with room for a working set's kernel matrix. If `caches_rows`, a
    kernel row is kept in `cache` from when its variable first moves.
    """

    formula: Formula
    policy: Policy
    points: Array
    roundings: float  # a kernel value's largest error, in units of `smo`'s ROUNDING_32 or _64
    caches_rows: bool
    panels: Array
    set_panels: Array
    block: Array
    cache: Array
    lists: Array
    previous_size: Array


@native
def begin(workspace: Workspace, rows: Array) -> None:
    """The problem's variables are now these of the points."""
    for v in range(len(rows)):
        workspace.lists[_ROW, v], workspace.lists[_IS_CACHED, v] = rows[v], 0
    workspace.previous_size[0] = 0
    if workspace.caches_rows:
        pack(workspace.points, rows, workspace.panels[: -(-len(rows) // workspace.panels.shape[2])])


@helper
def _sweep(workspace: Workspace, rows: Array, panels: Array, columns: int, output: Output) -> None:
    unused = workspace.block[0]
    sweep(
        workspace.formula,
        workspace.points,
        unused,
        rows,
        Panels(panels, columns, False, unused),
        output,
    )


@helper
def _pack_wanted(workspace: Workspace, count: int) -> int:
    panels = -(-count // workspace.set_panels.shape[2])
    pack(workspace.points, workspace.lists[_WANTED][:count], workspace.set_panels[:panels])
    return panels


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
        _sweep(workspace, lists[_WANTED][:count], workspace.panels, len(gradient), output)
        add_lines(at(workspace.cache, 0), workspace.cache.shape[1], moved, moves, -1.0, gradient)
    else:
        for place in range(_pack_wanted(workspace, count) * len(weights)):
            at(weights, 0)[place] = -moves[place] if place < count else 0.0
        _sweep(workspace, lists[_ROW][: len(gradient)], workspace.set_panels, count, output)


@helper
def _make_block(workspace: Workspace, working_set: Array, unused: Array) -> None:
    lists, count = workspace.lists, len(working_set)
    for k in range(count):
        lists[_PREVIOUS_SET, k], lists[_WANTED, k] = working_set[k], lists[_ROW, working_set[k]]
    workspace.previous_size[0], panels = count, _pack_wanted(workspace, count)
    for k in range(count):
        lists[_PLACES, k] = k * panels
        for lane in range(workspace.block.shape[1]):
            workspace.block[(k + 1) * panels - 1, lane] = 0
    output = Output(
        STORE, workspace.block, lists[_PLACES], workspace.block[0], unused, unused, unused
    )
    _sweep(workspace, lists[_WANTED][:count], workspace.set_panels, count, output)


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
        if not top - bottom > target or steps == max_steps or shrinks or slow_size:
            break
        size = min(max(policy.smallest_set, int(SET_PER_FREE * free)), policy.largest_set)
        chosen = lists[_WORKING_SET][: min(size, len(gains))]
        if size < len(gains):
            previous = lists[_PREVIOUS_SET][: workspace.previous_size[0]]
            size = select_working_set(
                variables, gains, losses, top, bottom, free, previous, chosen, space.moves[0]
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
