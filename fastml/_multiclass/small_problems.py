"""The fast path for small problems: many to a compiled call, free of Python and its lock.

`bench/fast_paths.py` shows its gain. What it cannot finish goes to the general solver.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from threading import get_ident

import numpy as np

from fastml._arrays import Array, aligned_empty, round_up, row_blocks
from fastml._dual._loops import rounds, selection
from fastml._dual._loops.rounds import SMO_STEPS
from fastml._dual._loops.smo import ROUNDING_32
from fastml._dual._loops.variables import Variables
from fastml._dual.compiled import workspace_for
from fastml._dual.problem import Problem, Settings
from fastml._dual.working_set import smo_space
from fastml._jit.simd import VECTOR_BYTES
from fastml._kernels.error_bound import ErrorBound
from fastml._kernels.operator import KernelOperator
from fastml._multiclass._loops import small_problems as loops
from fastml._multiclass.pairs import ClassPairs
from fastml._multiclass.solutions import Solutions
from fastml._runtime.clock import now
from fastml._runtime.threads import ThreadPool

_MOST_SHARED_ROWS = 2048  # of one matrix for all pairs; beyond, each pair computes its own
WHOLE_ROWS = 700  # of one problem; up to here its whole block costs less than rounds
FEWEST_TOGETHER = 6  # problems; fewer do not repay the compilation
# *Many* pairs would each wait on Python in the general solver, so their limits are the higher ones.
_MOST_ROWS, _MOST_ROWS_OF_MANY = 1800, 3600  # beyond, shrinking gains more
_MOST_PACKED, _MOST_PACKED_OF_MANY = 150_000, 1_600_000  # rows x features, for rounds
_WHOLE_DENSE_ROWS, _WHOLE_CYCLES = 1300, 5e7  # for the whole blocks of many pairs
# More rounds than these mean slow progress.
_POLICY = rounds.Policy(smallest_set=64, largest_set=1024, rounds=200, shrink_below=0.0)
_FLOAT32_TOL = 1e-4  # under it, rounding would mostly leave no room


def are_small(operator: KernelOperator, pairs: ClassPairs, scales: int, settings: Settings) -> bool:
    """For so many values of C."""
    longest, are_many = int(pairs.lengths.max()), len(pairs) >= FEWEST_TOGETHER
    if 0 <= settings.max_iter < SMO_STEPS * longest:
        return False
    if longest <= WHOLE_ROWS:
        return True
    most_rows = _MOST_ROWS_OF_MANY if are_many and scales == 1 else _MOST_ROWS
    if longest > most_rows or _bytes_for_a_thread(longest) > settings.cache_bytes:
        return False
    # Most texts are support vectors, so their whole block is needed in any case.
    is_text = operator.indexes_columns and operator.worth_caching and longest <= _MOST_ROWS
    return is_text or _suit_rounds(operator, pairs) or (are_many and _is_cheap(operator, longest))


def _suit_rounds(operator: KernelOperator, pairs: ClassPairs) -> bool:
    points, longest = operator.bounded_points(), int(pairs.lengths.max())
    most = _MOST_PACKED_OF_MANY if len(pairs) >= FEWEST_TOGETHER else _MOST_PACKED
    return points is not None and longest > WHOLE_ROWS and longest * points.shape[1] <= most


def _is_cheap(operator: KernelOperator, rows: int) -> bool:
    """A whole block. A callable's cost is unknown, and a linear kernel may need another method."""
    is_short = operator.indexes_columns or rows <= _WHOLE_DENSE_ROWS
    is_plain = operator.thread_safe and operator.features == math.inf
    return is_short and is_plain and rows**2 * operator.cycles <= _WHOLE_CYCLES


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
        self._in_rounds = _suit_rounds(operator, pairs)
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
                    if self._in_rounds and per_pair == 1 and dtype is np.float32:
                        if tol < table.gaps[0, 0, pair] < np.inf:
                            self._check_in_float64(table, pair, space_for(dtype, get_ident()))
                    if not rough or (table.gaps[:, :, pair] <= tol).all():
                        break

        if self._longest > WHOLE_ROWS:
            threads = min(pool.size, self._cache_bytes // _bytes_for_a_thread(self._longest))
            pool.each(work, row_blocks(len(pairs), 1, 1), threads)
        elif self._shares_matrix or self._operator.thread_safe:
            pool.over_rows(work, len(pairs), 8 * per_pair * self._longest**2, fewest=1)
        else:
            work(slice(0, len(pairs)))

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
            rows[doubtful], rows[support], -alpha[support], fresh, ThreadPool(1)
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
