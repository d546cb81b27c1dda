"""SMO on two threads, each of which has half of a working set.

In a *turn*, each half takes some steps of its own, and then its moves reach the other's slopes.
The halves lie on either side of a plane in feature space, so they seldom mend the same violation.
With two parts the joint move hardly ever loses; with four it overshoots.
"""

import numpy as np

from fastml._arrays import Array, aligned_empty, round_up
from fastml._dual._loops import halves as loops
from fastml._jit.simd import VECTOR_BYTES

# Fewer variables, or fewer steps in a round, repay neither the sorting nor the threads' exchanges.
_FEWEST_VARIABLES, _FEWEST_STEPS = 1000, 800
_VARIABLES_PER_STEP = 16  # of a half's turn; longer turns waste steps


def are_worthwhile(size: int, expected_steps: float) -> bool:
    """The answer must not depend on the threads, so that any pool gives the same bits."""
    return size >= _FEWEST_VARIABLES and expected_steps >= _FEWEST_STEPS


def halved(working_set: Array, scores: Array) -> tuple[Array, loops.Halves]:
    """The set with its lower `scores` first. Each half is sorted, so that it is read in order."""
    size, width = len(working_set), VECTOR_BYTES // 4
    middle = round_up((size - width) // 2, width)
    ordered = working_set[scores[working_set].argpartition(middle)]
    ordered[:middle].sort()
    ordered[middle:].sort()
    moves, totals = aligned_empty((round_up(size, width),), np.float64), np.empty((2, loops.TOTALS))
    return ordered, loops.Halves(middle, size // _VARIABLES_PER_STEP, moves, totals)
