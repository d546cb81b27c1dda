"""Which pairs of classes are small enough for the fast paths.

*Many* pairs would each wait on Python in the general solver, so their limits are higher.
"""

import math

import numpy as np

from fastml._arrays import Array
from fastml._dual._loops.rounds import SET_PER_FREE, SMO_STEPS, Policy
from fastml._dual.problem import Settings
from fastml._kernels.operator import KernelOperator
from fastml._multiclass.pairs import ClassPairs
from fastml._runtime.clock import now
from fastml._runtime.memory import affordable
from fastml._runtime.threads import ThreadPool

MANY = 6  # problems; fewer do not repay the compilation
# Up to here a pair's whole block costs less than rounds in Python, and than compiled ones.
WHOLE_ROWS, _WHOLE_ROWS_USED_ONCE = 700, 500
_MOST_ROWS, _MOST_ROWS_OF_MANY = 1800, 3600  # beyond, shrinking gains more
_MOST_PACKED, _MOST_PACKED_OF_MANY = 150_000, 1_600_000  # rows x features, for rounds
_WHOLE_DENSE_ROWS, _WHOLE_CYCLES = 1300, 5e7  # for the whole blocks of many pairs
_WORTH_PARTING = 100  # short pairs, from longer ones, which take a call each
_BYTES_PER_VALUE = 16  # of a pair's matrix, which one thread may hold in several forms
_SOLVING_CYCLES, _CYCLE_RATE = 100, 3e9  # at most, for each value of a matrix; and in a second
_LONG_BLOCK_STEPS = 8  # for each row; a harder problem gains more from working sets
_POLICY = Policy(smallest_set=64, largest_set=1024)
_FEWEST_STEPS = 4  # for each row; a lower `max_iter` would mostly be met, and the work be lost


def small_pairs(
    operator: KernelOperator, pairs: ClassPairs, scales: int, settings: Settings, pool: ThreadPool,
    *, in_rounds_too: bool = True,
) -> Array:  # fmt: skip
    """A mask, for so many values of C."""
    most = WHOLE_ROWS
    if pairs.lengths.max() > most:
        many = len(pairs) >= MANY and has_ample_time(operator, pairs, pool)
        longer = _most_in_whole_blocks(operator, many)
        longer = max(longer, in_rounds_too * _most_in_rounds(operator, many))
        limit = _MOST_ROWS_OF_MANY if many and scales == 1 else _MOST_ROWS
        most = max(most, min(longer, limit, math.isqrt(settings.cache_bytes // _BYTES_PER_VALUE)))
    if settings.max_iter >= 0:
        most = min(most, settings.max_iter // _FEWEST_STEPS)
    small = pairs.lengths <= most
    return small if np.count_nonzero(small) >= min(MANY, len(pairs)) else np.zeros_like(small)


def has_ample_time(operator: KernelOperator, pairs: ClassPairs, pool: ThreadPool) -> bool:
    """For the longest that small pairs can take, since a deadline cannot interrupt one."""
    if pool.deadline == math.inf:
        return True
    values = float(np.square(np.minimum(pairs.lengths, _MOST_ROWS_OF_MANY)).sum())
    return values * (2 * operator.cycles + _SOLVING_CYCLES) < (pool.deadline - now()) * _CYCLE_RATE


def by_length(pairs: ClassPairs, small: Array) -> list[Array]:
    """The pairs of that mask, in lists that each take one path."""
    short = small & (pairs.lengths <= WHOLE_ROWS)
    masks = (short, small & ~short) if np.count_nonzero(short) >= _WORTH_PARTING else (small,)
    return [chosen for mask in masks if len(chosen := mask.nonzero()[0])]


def steps_per_row(rows: int, settings: Settings, *, in_one_block: bool = False) -> int:
    """After so many, a small problem goes to the general solver."""
    steps = _LONG_BLOCK_STEPS if in_one_block and rows > WHOLE_ROWS else SMO_STEPS
    return steps if settings.max_iter < 0 else min(steps, settings.max_iter // rows)


def policy_for(rows: int, per_pair: int) -> Policy:
    """A long pair whose free variables outgrow a working set is left to the general solver."""
    if rows <= _MOST_ROWS or per_pair > 1:
        return _POLICY
    return _POLICY._replace(most_free=int(_POLICY.largest_set / SET_PER_FREE))


def most_threads(rows: int, settings: Settings, pool: ThreadPool) -> int:
    """That memory allows for pairs of so many rows. Each mostly holds one form of its matrix."""
    whole, usual = _BYTES_PER_VALUE * rows**2, _BYTES_PER_VALUE // 2 * rows**2
    threads = min(pool.size, settings.cache_bytes // whole)
    return max(1, affordable(threads * usual) // usual)


def take_rounds(operator: KernelOperator, pairs: ClassPairs, rows: int, per_pair: int) -> bool:
    """Rather than whole blocks, for small pairs of up to so many rows and problems."""
    fewest = WHOLE_ROWS if per_pair > 1 else _WHOLE_ROWS_USED_ONCE
    return fewest < rows <= _most_in_rounds(operator, len(pairs) >= MANY)


def _most_in_rounds(operator: KernelOperator, many: bool) -> int:
    """Rows. With more values, the general solver gains more by sharing rows between pairs."""
    if (points := operator.dense_points()) is None or operator.features < math.inf:
        return 0
    return (_MOST_PACKED_OF_MANY if many else _MOST_PACKED) // points.shape[1]


def _most_in_whole_blocks(operator: KernelOperator, many: bool) -> int:
    # Most texts are support vectors, so their whole block is needed in any case.
    texts = _MOST_ROWS * (operator.indexes_columns and operator.worth_caching)
    # A callable's cost is unknown, and a linear kernel may need another method than SMO.
    if not many or not operator.thread_safe or operator.features < math.inf:
        return texts
    cheap = int(math.sqrt(_WHOLE_CYCLES / operator.cycles))
    return max(texts, cheap if operator.indexes_columns else min(cheap, _WHOLE_DENSE_ROWS))
