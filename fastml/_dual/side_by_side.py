"""Working sets of dense points that share no variable, solved at once in compiled code."""

from typing import NamedTuple

import numpy as np

from fastml._arrays import Array, aligned_empty, round_up
from fastml._dual._loops import side_by_side as loops
from fastml._dual._loops import smo
from fastml._dual._loops.neighbours import Lists
from fastml._dual.active_set import ActiveSet
from fastml._dual.context import Budget
from fastml._dual.working_set import WorkingSetSolver
from fastml._jit.simd import VECTOR_BYTES
from fastml._kernels.operator import KernelOperator

_CYCLES_TO_PACK = 150  # a variable
_TASKS_PER_SET = 4  # more could not all find rows of its block to fill


class JointMove(NamedTuple):
    """The first set's variables come first. See `loops.Results` for the two sums."""

    moved: Array
    moves: Array
    starts: Array
    in_first_set: int
    gain: float
    slope: float


class SideBySideSolver:
    """For one operator. It keeps its memory from round to round, since fresh pages are slow."""

    def __init__(self, solver: WorkingSetSolver, budget: Budget) -> None:
        self._solver, self._budget, self._shape = solver, budget, (0, 0)

    def solve(self, active: ActiveSet, sets: Lists, target: float) -> JointMove:
        """None of the sets sees the others' moves. The result holds until the next call."""
        (count, size), budget, rows = sets.items.shape, self._budget, active.kernel_rows
        if count > self._shape[0] or size > self._shape[1]:
            self._allocate(rows.operator, count, size)
        blocks, spaces, results, pool = self._blocks, self._spaces, self._results, budget.pool
        pool.run(loops.pack_sets, (rows.rows, sets, blocks), count, size * _CYCLES_TO_PACK, 1)

        gap = self._solver.aim(active, size, target)
        aim = loops.Aim(active.fixed_mass, active.middle, gap, budget.allowance() // count)
        states = np.zeros((count, loops.STATE), np.int64)
        tasks = min(pool.threads_at_hand, _TASKS_PER_SET * count)
        arguments = blocks, active.variables, sets, aim, spaces, results, states
        pool.run(loops.solve_sets, arguments, tasks, size**2 * rows.operator.cycles, 1)

        total, steps, values, slow, gain, slope = loops.join_results(sets, spaces.moved, results)
        budget.steps, budget.kernel_values = budget.steps + steps, budget.kernel_values + values
        if slow:
            self._solver.record_slow_round(size * count / slow)
        moved, moves, starts = (own.ravel()[:total] for own in (spaces.moved, *results[1:3]))
        return JointMove(moved, moves, starts, int(results.counts[0]), gain, slope)

    def _allocate(self, operator: KernelOperator, count: int, size: int) -> None:
        points, dtype, self._shape = operator.dense_points(), operator.dtype, (count, size)
        assert points
        X, width = points.compiled, VECTOR_BYTES // dtype.itemsize
        pitch = round_up(size, width)
        self._blocks = loops.Blocks(
            points.formula,
            X,
            points.by_products,
            points.squares if points.by_products else np.empty(0, dtype),
            unused=np.empty(0),
            columns=np.empty((count, size), np.int64),
            panels=aligned_empty((count, pitch // width, X.shape[1], width), X.dtype),
            panel_norms=np.zeros((count, pitch), dtype),
            places=np.empty((count, size), np.int64),
            values=aligned_empty((count, size * pitch // width, width), dtype),
        )
        self._spaces = smo.Space(
            aligned_empty((count, smo.WORK_ROWS, pitch), dtype),
            np.empty((count, pitch + 1), np.int64),
            aligned_empty((count, smo.MOVE_ROWS, pitch), np.float64),
        )
        moves, starts = np.empty((2, count, size))
        totals = np.empty((count, loops.TOTALS))
        self._results = loops.Results(np.empty(count, np.int64), moves, starts, totals)
