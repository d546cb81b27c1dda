"""A short cut for small problems: plain SMO on whole blocks, many problems to a compiled call."""

from functools import cache, lru_cache
from threading import get_ident

import numpy as np

from fastml._arrays import Array, aligned_empty, round_up
from fastml._kernels.matrix import KernelMatrix
from fastml._native import batch, smo
from fastml._native.batch import Family
from fastml._native.vectors import VECTOR_BYTES
from fastml._solvers.dual import SMO_STEPS
from fastml._solvers.layout import GAP, Layout
from fastml._solvers.problem import Settings
from fastml._threads import Team

_MOST_SHARED_ROWS = 2048  # of one matrix for all pairs; beyond, each pair computes its own
_FLOAT32_TOL = 1e-4  # under it, rounding would mostly leave no room
_NONE = np.empty(0)
_NO_TABLE = np.empty((0, 0))


def may_batch(layout: Layout, most_rows: int, settings: Settings) -> bool:
    longest = int(layout.lengths.max())
    return longest <= most_rows and not 0 <= settings.max_iter < SMO_STEPS * longest


def family_of(
    layout: Layout, bounds: Array, scales: Array, *, start: Array | None = None,
    targets: Array = _NONE, epsilon: float = 0.0, held_out: Array = _NO_TABLE,
) -> Family:  # fmt: skip
    """`bounds` is folds x rows, `scales` pairs x scales, and `start` lines x rows."""
    shape = len(bounds), scales.shape[1]
    coefficients = np.zeros((*shape, layout.lines, len(layout.labels)))
    if start is not None:
        coefficients[:, 0] = start
    figures = np.full((*shape, len(layout.pairs), 3), np.inf)
    return Family(
        layout.order,
        layout.spans,
        targets,
        epsilon,
        bounds,
        scales,
        coefficients,
        figures,
        held_out,
    )


def solve_batch(
    kernel: KernelMatrix, layout: Layout, family: Family, tol: float, cache_bytes: int, team: Team
) -> Array:
    """Fill the family's tables. Returns which problems missed `tol`, as folds x pairs."""
    order, longest = layout.order, int(layout.lengths.max())
    shared = len(order) <= _MOST_SHARED_ROWS and 8 * len(order) ** 2 <= cache_bytes
    shared |= len(layout.pairs) == 1
    matrix = kernel.block(order, order, team) if shared else None
    pitch = round_up(longest, VECTOR_BYTES // 4)
    members = np.split(order, layout.sizes.cumsum()[:-1])

    @cache
    def space_of(dtype: type, thread: int) -> batch.Space:
        return batch.Space(
            aligned_empty((longest, pitch), dtype),
            aligned_empty((smo.WORK_ROWS, pitch), dtype),
            np.empty((batch.VECTORS, pitch)),
            np.tile(np.arange(pitch), (4, 1)),
        )

    def between(first: int, second: int) -> Array:
        return kernel.block(members[first], members[second], Team(1))

    @lru_cache(max(2, cache_bytes // (16 * int(layout.sizes.max()) ** 2)))  # in half of the cache
    def within(label: int) -> Array:
        return between(label, label)

    def work(part: slice) -> None:
        rough = problems > 1 and tol >= _FLOAT32_TOL
        step = part.stop - part.start if shared and problems == 1 else 1
        for pair in range(part.start, part.stop, step):
            i, j = layout.pairs[pair].tolist()
            blocks = (matrix,) * 3 if shared else (within(i), between(i, j), within(j))
            for dtype in (np.float32, np.float64) if rough else (np.float64,):
                team.checkpoint()
                steps_per_row = 1 if team.out_of_time else SMO_STEPS
                # False is an argument so that this shares its compiled SMO with the general solver.
                batch.solve_each(
                    blocks, shared, family, pair, pair + step, tol, steps_per_row, False,
                    space_of(dtype, get_ident()),
                )  # fmt: skip
                if not rough or (family.figures[:, :, pair, GAP] <= tol).all():
                    break

    problems = len(family.bounds) * family.scales.shape[1]
    if shared or kernel.thread_safe:
        team.over_rows(work, len(layout.pairs), 8 * problems * longest**2, fewest=1)
    else:
        work(slice(0, len(layout.pairs)))
    return ~(family.figures[..., GAP] <= tol).all(axis=1)
