"""The fast path for small problems: many to a compiled call, free of Python and its lock.

`bench/fast_paths.py` shows its gain. What it cannot finish goes to the general solver.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from threading import get_ident

import numpy as np

from fastml._arrays import Array, aligned_empty, round_up, row_blocks
from fastml._dual._loops import rounds
from fastml._dual._loops.rounds import SMO_STEPS
from fastml._dual._loops.smo import ROUNDING_32
from fastml._dual.compiled import workspace_for
from fastml._dual.problem import Problem, Settings
from fastml._dual.working_set import smo_space
from fastml._jit.simd import VECTOR_BYTES
from fastml._kernels.operator import KernelOperator
from fastml._multiclass._loops import small_problems as loops
from fastml._multiclass.pairs import ClassPairs
from fastml._multiclass.solutions import Solutions
from fastml._runtime.clock import now
from fastml._runtime.threads import ThreadPool

_MOST_SHARED_ROWS = 2048  # of one matrix for all pairs; beyond, each pair computes its own
WHOLE_ROWS = 700  # of one problem; up to here its whole block costs less than rounds
_MOST_ROWS = 1800  # for compiled rounds, and for texts; beyond, float32 and shrinking gain more
# Sets are small, as each one's block is made anew. More rounds than these mean slow progress.
_POLICY = rounds.Policy(smallest_set=96, largest_set=512, rounds=200, shrink_below=0.0)
_FLOAT32_TOL = 1e-4  # under it, rounding would mostly leave no room


def are_small(operator: KernelOperator, pairs: ClassPairs, settings: Settings) -> bool:
    longest = int(pairs.lengths.max())
    # Most texts are support vectors, so their whole block is needed in any case.
    is_text = operator.indexes_columns and operator.worth_caching
    small = longest <= WHOLE_ROWS or (
        longest <= _MOST_ROWS
        and _bytes_for_a_thread(longest) <= settings.cache_bytes
        and (is_text or operator.cheap_points() is not None)
    )
    return small and not 0 <= settings.max_iter < SMO_STEPS * longest


def _bytes_for_a_thread(longest: int) -> int:
    return 2 * 8 * longest**2


class SmallProblems:
    """`problem` is stated for all rows, as if each were of its pair's first class.

    Its bounds are folds x rows, and are multiplied by each of a pair's rising `scales` in turn.
    """

    def __init__(
        self, operator: KernelOperator, pairs: ClassPairs, problem: Problem, scales: Array,
        cache_bytes: int,
    ) -> None:  # fmt: skip
        self._operator, self._pairs, self._cache_bytes = operator, pairs, cache_bytes
        self._problems = loops.Problems(
            pairs.order, pairs.spans, problem.linear, problem.low, problem.high,
            float(problem.epsilon), np.ascontiguousarray(scales),
        )  # fmt: skip
        self._longest, rows = int(pairs.lengths.max()), len(pairs.order)
        self._in_rounds = self._longest > WHOLE_ROWS and operator.cheap_points() is not None
        shareable = len(pairs) == 1 or (rows <= _MOST_SHARED_ROWS and 8 * rows**2 <= cache_bytes)
        self._shares_matrix = shareable and not self._in_rounds

    def solve(
        self, table: Solutions, start: Array | None, tol: float, pool: ThreadPool,
        held_out: Array | None = None,
    ) -> None:  # fmt: skip
        """Fill a table of folds x scales, except its outcomes.

        `held_out`, of slots x rows, gets the decision values of the rows whose bounds are zero.
        """
        if start is not None:
            table.coefficients[:, 0] = start
        results = loops.Results(
            table.coefficients, table.intercepts, table.steps, table.gaps,
            start is None, held_out is not None,
            table.coefficients[0, 0] if held_out is None else held_out,
        )  # fmt: skip
        pairs, blocks_of = self._pairs, self._blocks(pool)
        space_for, workspace_of = cache(self._space), cache(self._workspace)
        per_pair, last_start = table.gaps.size // len(pairs), pool.last_start
        # A whole block is converted from float64, which one problem alone does not repay.
        pays = self._operator.in_float32() is not None if self._in_rounds else per_pair > 1
        rough = pays and tol >= _FLOAT32_TOL

        def work(part: slice) -> None:
            step = part.stop - part.start if self._shares_matrix and per_pair == 1 else 1
            for pair in range(part.start, part.stop, step):
                if now() > last_start:
                    return
                blocks = None if self._in_rounds else blocks_of(*pairs.classes[pair].tolist())
                for dtype in (np.float32, np.float64) if rough else (np.float64,):
                    pool.checkpoint()
                    steps_per_row = 1 if pool.out_of_time else SMO_STEPS
                    # False is an argument so that this shares its SMO with the general solver.
                    loops.solve_each(
                        blocks or (workspace_of(dtype, get_ident()),), self._shares_matrix,
                        self._problems, results, pair, pair + step, tol, steps_per_row, False,
                        space_for(dtype, get_ident()),
                    )  # fmt: skip
                    if not rough or (table.gaps[:, :, pair] <= tol).all():
                        break

        if self._longest > WHOLE_ROWS:
            threads = min(pool.size, self._cache_bytes // _bytes_for_a_thread(self._longest))
            pool.each(work, row_blocks(len(pairs), 1, 1), threads)
        elif self._shares_matrix or self._operator.thread_safe:
            pool.over_rows(work, len(pairs), 8 * per_pair * self._longest**2, fewest=1)
        else:
            work(slice(0, len(pairs)))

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
        return workspace_for(
            operator, self._longest, _POLICY, caches_rows=True, roundings=float(roundings)
        )

    def _blocks(self, pool: ThreadPool) -> Callable[[int, int], tuple[Array, ...]]:
        """For a pair's two classes; see `loops.solve_each`."""
        operator, pairs = self._operator, self._pairs
        if self._shares_matrix:
            matrix = operator.block(pairs.order, pairs.order, pool)
            return lambda first, second: (matrix,) * 3
        rows = pairs.members()

        # A pair's first class changes seldom, so it is packed or indexed once for many pairs.
        writer_of = lru_cache(pool.size + 1)(lambda own: operator.row_writer(rows[own]))

        def between(first: int, second: int) -> Array:
            out = np.empty((len(rows[second]), len(rows[first])))
            writer_of(first)(rows[second], out, np.arange(len(out)), 0, ThreadPool(1))
            return out

        kept = max(2, self._cache_bytes // (16 * int(pairs.sizes.max()) ** 2))  # in half the cache
        within = lru_cache(kept)(lambda own: operator.block(rows[own], rows[own], ThreadPool(1)))
        return lambda first, second: (within(first), between(first, second), within(second))
