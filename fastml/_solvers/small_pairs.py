"""A short cut for many classes of few rows: one kernel matrix serves every pair."""

import numpy as np

from fastml._arrays import Array, aligned_empty, round_up
from fastml._kernels.matrix import KernelMatrix
from fastml._native import batch, smo
from fastml._native.variables import Variables
from fastml._native.vectors import VECTOR_BYTES
from fastml._outcome import Outcome
from fastml._solvers.dual import ONE_BLOCK, SMO_STEPS
from fastml._solvers.problem import Settings, Solution
from fastml._threads import Team

_MOST_ROWS = 2048
_FEWEST_CLASSES = 4  # fewer pairs do not repay the compilation
_MASS_PER_TOL = 1e12  # beyond this, rounding in the gradient could approach tol


def solve_small_pairs(
    kernel: KernelMatrix, labels: Array, bounds: Array, classes: int, settings: Settings, team: Team
) -> dict[tuple[int, int], Solution]:
    """The pairs that plain SMO solves, or none if the short cut does not apply."""
    if (
        classes < _FEWEST_CLASSES
        or len(labels) > _MOST_ROWS
        or 8 * len(labels) ** 2 > settings.cache_bytes
    ):
        return {}
    used = np.flatnonzero(bounds)
    used = used[np.argsort(labels[used], kind="stable")]
    sizes = np.bincount(labels[used])
    longest = int(np.sort(sizes)[-2:].sum())
    if (
        longest > ONE_BLOCK
        or 0 <= settings.max_iter < SMO_STEPS * longest
        or np.isinf(bounds).any()
    ):
        return {}
    matrix = kernel.block(used, used, team)
    if not np.abs(matrix.diagonal()).max() < _MASS_PER_TOL * settings.tol / bounds.sum():
        return {}

    # Every pair's variables lie end to end, each pair's first class first.
    pairs = np.transpose(np.triu_indices(classes, 1))
    lengths = sizes[pairs].ravel()
    ends = np.cumsum(lengths)
    places = np.arange(ends[-1]) + np.repeat(np.cumsum(sizes)[pairs].ravel() - ends, lengths)
    signs, starts = np.repeat(np.tile([1.0, -1.0], len(pairs)), lengths), np.r_[0, ends[1::2]]
    box = signs * bounds[used][places]
    variables = Variables(np.zeros(len(box)), signs, np.minimum(box, 0), np.maximum(box, 0), 0.0)
    results, pitch = np.empty((len(pairs), 3)), round_up(longest, VECTOR_BYTES // 8)

    def work(part: slice) -> None:
        batch.solve_each(
            matrix, places, variables, starts[part.start :], 0.99 * settings.tol, SMO_STEPS,
            aligned_empty((longest, pitch), np.float64),
            aligned_empty((3 + smo.WORK_ROWS, pitch), np.float64),
            np.arange(longest), np.empty(longest, np.int64), results[part],
        )  # fmt: skip

    team.over_rows(work, len(pairs), 8 * longest**2)
    support = np.flatnonzero(variables.alpha)
    rows, alpha, cuts = (
        used[places[support]],
        variables.alpha[support],
        support.searchsorted(np.asarray(starts)),
    )
    return {
        (i, j): Solution(
            rows[start:stop], alpha[start:stop], intercept, int(steps), gap, Outcome.CONVERGED
        )
        for (i, j), (intercept, steps, gap), start, stop in zip(
            pairs.tolist(), results.tolist(), cuts[:-1].tolist(), cuts[1:].tolist(), strict=True
        )
        if gap <= settings.tol
    }
