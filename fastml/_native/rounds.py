"""The general solver's rounds in compiled code, for problems too large for one block.

Kernel rows are made when their variable first moves, and kept. They are dense and float64.
"""

from typing import Any, NamedTuple

from fastml._native.dense import pack, sweep
from fastml._native.jit import helper
from fastml._native.matrices import add_lines
from fastml._native.memory import at
from fastml._native.selection import choose, survey
from fastml._native.smo import optimise
from fastml._native.tiles import Formula
from fastml._native.variables import Variables

ROUND_REDUCTION = 0.1  # of the gap; going further is wasted while other variables are stale
_SMALLEST_SET, LARGEST_SET = 96, 512  # a set's block is made anew each round, so they are small
SET_PER_FREE = 1.5  # room for all free variables together, and for newcomers
_MOST_ROUNDS = 200  # more means crawling, which is the general solver's job
LISTS = 6
_ROW, _KNOWN, _MEMBERS, _PREVIOUS, _WANTED, _PLACES = range(LISTS)


class Rows(NamedTuple):
    """One thread's kernel rows of one problem. `lists` has LISTS integers for each variable.

    `block` is zeros, one vector wide, with room for a working set's kernel matrix.
    """

    formula: Formula
    points: Any
    panels: Any
    set_panels: Any
    block: Any
    store: Any
    lists: Any


@helper
def begin(rows: Rows, numbers: Any) -> None:
    """The problem's variables are now these of the points."""
    for v in range(len(numbers)):
        rows.lists[_ROW, v], rows.lists[_KNOWN, v] = numbers[v], 0
    pack(rows.points, numbers, rows.panels[: -(-len(numbers) // rows.panels.shape[2])])


@helper
def _write(rows: Rows, count: int, panels: Any, columns: int, values: Any) -> None:
    wanted, places, none = rows.lists[_WANTED][:count], rows.lists[_PLACES][:count], values[0][:0]
    sweep(
        rows.formula, rows.points, none, wanted, panels, none, columns, values, places, none, none
    )


@helper
def follow(rows: Rows, moved: Any, moves: Any, gradient: Any) -> None:
    """gradient -= moves @ K[moved]"""
    lists, count = rows.lists, 0
    for place in range(len(moved)):
        v = moved[place]
        lists[_WANTED, count], lists[_PLACES, count] = lists[_ROW, v], v
        count, lists[_KNOWN, v] = count + 1 - lists[_KNOWN, v], 1
    _write(rows, count, rows.panels, len(gradient), rows.store)
    add_lines(at(rows.store, 0), rows.store.shape[1], moved, moves, -1.0, gradient)


@helper
def descend(
    rows: Rows, variables: Variables, fixed_mass: bool, target: float, max_steps: int,
    gains: Any, losses: Any, work: Any, moved: Any, moves: Any,
) -> int:  # fmt: skip
    """Work towards a gap of `target`. The arguments from `gains` on are scratch. Returns steps."""
    lists, width, steps, count = rows.lists, rows.block.shape[1], 0, 0
    for _ in range(_MOST_ROUNDS):
        top, bottom, free, _violators = survey(variables, gains, losses)
        if not top - bottom > target or steps == max_steps:
            break
        size = min(max(_SMALLEST_SET, int(SET_PER_FREE * free)), LARGEST_SET, len(gains))
        previous, members = lists[_PREVIOUS][:count], lists[_MEMBERS][:size]
        count = choose(variables, gains, losses, top, bottom, previous, members, moves[0])
        panels = -(-count // width)
        for k in range(count):
            lists[_PREVIOUS, k], lists[_WANTED, k] = members[k], lists[_ROW, members[k]]
            lists[_PLACES, k] = k * panels
        pack(rows.points, lists[_WANTED][:count], rows.set_panels[:panels])
        _write(rows, count, rows.set_panels, count, rows.block)
        more, movers, _gap = optimise(
            rows.block, variables, fixed_mass, members[:count], work, (top + bottom) / 2,
            max(target / 2, ROUND_REDUCTION * (top - bottom)), max_steps - steps, moved, moves,
        )  # fmt: skip
        follow(rows, moved[:movers], at(moves, 0), variables.gradient)
        steps += more
    return steps
