"""The fast path for small problems: many to a compiled call, free of Python and its lock.

`bench/fast_paths.py` shows its gain. What it cannot finish goes to the general solver.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from threading import get_ident

import numpy as np

from fastml._arrays import Array, aligned_empty, round_up, row_blocks
from fastml._dual._loops import rounds, selection
from fastml._dual._loops.smo import ROUNDING_32, ROUNDING_64
from fastml._dual._loops.variables import Variables
from fastml._dual.compiled import workspace_for
from fastml._dual.problem import Problem, Settings
from fastml._dual.working_set import smo_space
from fastml._jit.simd import VECTOR_BYTES
from fastml._kernels.error_bound import ErrorBound
from fastml._kernels.operator import KernelOperator
from fastml._multiclass._loops import small_nu_problems
from fastml._multiclass._loops import small_problems as loops
from fastml._multiclass.class_blocks import ClassBlocks
from fastml._multiclass.pairs import ClassPairs
from fastml._multiclass.small_limits import (
    WHOLE_ROWS,
    most_threads,
    policy_for,
    steps_per_row,
    take_rounds,
)
from fastml._multiclass.solutions import Solutions
from fastml._runtime.clock import now
from fastml._runtime.threads import CALLING_THREAD, ThreadPool

_FLOAT32_TOL = 1e-4  # under it, rounding would mostly leave no room
_GROUP_ROWS = 384  # of classes that share their blocks, if each pair is one problem
_CYCLES_PER_VALUE, _CALL_CYCLES = 8, 20_000_000  # of a problem's matrix, and between interrupts

# solve(blocks, pairs, steps per row), where rounds need no blocks
_Solve = Callable[[loops.Blocks | None, Array, int], None]


class SmallProblems:
    """The `chosen` pairs. `problem` is stated for all rows, as if each were of a first class.

    Its bounds are folds x rows, and are multiplied by each of a pair's rising `scales` in turn.
    """

    def __init__(
        self, operator: KernelOperator, pairs: ClassPairs, chosen: Array, problem: Problem,
        scales: Array, settings: Settings,
    ) -> None:  # fmt: skip
        self._operator, self._pairs, self._chosen = operator, pairs, chosen
        self._problems = loops.Problems(
            pairs.order, pairs.spans, problem.linear, problem.low, problem.high,
            float(problem.epsilon), np.ascontiguousarray(scales),
        )  # fmt: skip
        self._longest, self._settings = int(pairs.lengths[chosen].max()), settings
        self._per_pair = len(problem.low) * scales.shape[1]
        self._in_rounds = take_rounds(operator, pairs, self._longest, self._per_pair)

    def solve(
        self, table: Solutions, has_starts: bool, tol: float, pool: ThreadPool,
        held_out: Array | None = None,
    ) -> None:  # fmt: skip
        """Fill a table of folds x scales, except its outcomes. Its first scale may hold starts.

        `held_out`, of slots x rows, gets the decision values of the rows whose bounds are zero.
        """
        results = _results_in(table, not has_starts, held_out)
        space_for, workspace_of = cache(self._space), cache(self._workspace)
        # A whole block is converted from float64, which one problem alone does not repay.
        pays = self._operator.in_float32() is not None if self._in_rounds else self._per_pair > 1
        rough = pays and tol >= _FLOAT32_TOL

        def solve(blocks: loops.Blocks | None, some: Array, steps: int) -> None:
            for dtype in (np.float32, np.float64) if rough else (np.float64,):
                space = space_for(dtype, get_ident())
                source = blocks or loops.Blocks((workspace_of(dtype, get_ident()),), False, (0, 0))
                # False is an argument so that this shares its SMO with the general solver.
                loops.solve_each(source, self._problems, results, some, tol, steps, False, space)
                if dtype is np.float64 or not len(some := self._missed(table, some, tol, space)):
                    break

        self._in_batches(solve, pool)

    def solve_for_nu(self, nu: float, table: Solutions, scales: Array, pool: ThreadPool) -> None:
        """As `NuClassification` does, for one fold and scale. `scales` get `Solution.scale`."""
        results, space_for, tol = _results_in(table, False), cache(self._space), self._settings.tol
        self._in_rounds = False

        def solve(blocks: loops.Blocks | None, some: Array, steps: int) -> None:
            space = space_for(np.float64, get_ident())
            small_nu_problems.solve_each(
                blocks, self._problems, results, some, tol, steps, True, space, float(nu), scales
            )

        self._in_batches(solve, pool)

    def _in_batches(self, solve: _Solve, pool: ThreadPool) -> None:
        """In rounds, a batch is one pair."""
        chosen, longest, memory = self._chosen, self._longest, self._settings.cache_bytes
        cycles, last_start = _CYCLES_PER_VALUE * self._per_pair * longest**2, pool.last_start
        in_one_block = self._per_pair == 1 and not self._in_rounds
        steps = steps_per_row(longest, self._settings, in_one_block=in_one_block)

        def work(blocks: loops.Blocks | None, batch: Array) -> None:
            for part in row_blocks(len(batch), cycles, _CALL_CYCLES):
                pool.checkpoint()
                if now() <= last_start:
                    solve(blocks, batch[part], 1 if pool.out_of_time else steps)

        threads = most_threads(longest, self._settings, pool) if longest > WHOLE_ROWS else 0
        if self._in_rounds:
            longest_first = chosen[np.argsort(-self._pairs.lengths[chosen], kind="stable")]
            pool.each(partial(work, None), list(longest_first[:, None]), threads)
            return
        group_rows = _GROUP_ROWS // math.isqrt(self._per_pair)
        blocks = ClassBlocks(self._operator, self._pairs, group_rows, memory, pool)

        def with_own_blocks(batch: Array) -> None:
            if now() <= last_start:
                work(blocks.of(batch[0]), batch)

        if blocks.of_all is None:
            threads = threads if self._operator.thread_safe else 1
            pool.each(with_own_blocks, blocks.batches(chosen), threads)
        elif threads:
            pool.each(partial(work, blocks.of_all), list(chosen[:, None]), threads)
        else:
            pool.over_rows(lambda part: work(blocks.of_all, chosen[part]), len(chosen), cycles, 1)

    def _missed(self, table: Solutions, some: Array, tol: float, space: loops.Space) -> Array:
        """Of some pairs that have just been solved in float32, those that need float64."""
        if self._per_pair == 1 and tol < table.gaps[0, 0, pair := some[0]] < np.inf:
            gains, losses = space.vectors[loops.GAINS :, : self._pairs.lengths[pair]]
            if gains.max() - losses.min() > tol:  # it is hard, and not only short of digits
                return some[:0]
            self._check_in_float64(table, pair, space)
        missed = some[~(table.gaps[:, :, some] <= tol).all(axis=(0, 1))]
        if self._per_pair > 1:  # these start afresh, where a single problem goes on
            table.steps[:, :, missed] = 0
        return np.asarray(missed)

    def _check_in_float64(self, table: Solutions, pair: int, space: loops.Space) -> None:
        """Narrow the gap of the problem last solved in `space` by recomputing its doubtful rows."""
        rows, rough = self._pairs.rows_of(pair), self._operator.in_float32()
        assert rough
        alpha, gradient, low, high, linear, gains, losses = space.vectors[:, : len(rows)]
        variables = Variables(alpha, gradient, low, high, self._problems.epsilon)
        bounds = ErrorBound(rough.value_errors(rows), 0.0, np.abs(alpha).sum()).worst_case()
        doubtful = np.flatnonzero((gains + bounds > gains.max()) | (losses - bounds < losses.min()))
        support, fresh = np.flatnonzero(alpha), linear[doubtful]
        self._operator.add_product(
            rows[doubtful], rows[support], -alpha[support], fresh, CALLING_THREAD
        )
        gradient[doubtful], bounds[doubtful] = fresh, 0.0
        selection.measure_violations(variables, gains, losses)
        table.gaps[0, 0, pair] = (gains + bounds).max() - (losses - bounds).min()
        table.intercepts[0, 0, pair] = selection.intercept(variables)

    def _space(self, dtype: type, thread: int) -> loops.Space:
        pitch = round_up(self._longest, VECTOR_BYTES // 4)
        return loops.Space(
            aligned_empty((0 if self._in_rounds else self._longest, pitch), dtype),
            smo_space(pitch, np.dtype(dtype)),
            np.empty((loops.VECTORS, pitch)),
            np.tile(np.arange(pitch), (loops.LISTS, 1)),
            np.empty(1),
        )

    def _workspace(self, dtype: type, thread: int) -> rounds.Workspace:
        operator, roundings = self._operator, 1.0
        if dtype is np.float32 and (rough := operator.in_float32()):
            operator, roundings = rough, rough.value_errors(self._pairs.order).max() / ROUNDING_32
        elif not operator.is_bounded:
            roundings = operator.value_errors(self._pairs.order).max() / ROUNDING_64
        policy = policy_for(self._longest, self._per_pair)
        return workspace_for(
            operator, self._longest, policy, caches_rows=True, roundings=float(roundings)
        )


def _results_in(
    table: Solutions, starts_from_last_fold: bool, held_out: Array | None = None
) -> loops.Results:
    return loops.Results(
        table.coefficients, table.intercepts, table.steps, table.gaps, table.unbeaten,
        starts_from_last_fold, held_out is not None,
        table.coefficients[0, 0] if held_out is None else held_out,
    )  # fmt: skip
