"""Memory for compiled rounds, and their use by a general solver that runs beside others."""

import math

import numpy as np

from fastml._arrays import aligned_empty, round_up
from fastml._dual._loops import rounds, shrinking
from fastml._dual.active_set import ActiveSet
from fastml._dual.working_set import smo_space
from fastml._jit.simd import VECTOR_BYTES
from fastml._kernels.operator import KernelOperator

_SMALLEST_SET = 256  # a round costs less here than in Python


def workspace_for(
    operator: KernelOperator, size: int, policy: rounds.Policy, *, caches_rows: bool,
    roundings: float = 1.0,
) -> rounds.Workspace:  # fmt: skip
    """For up to `size` variables of an operator that has `dense_points`."""
    points, dtype = operator.dense_points(), operator.dtype
    assert points
    X, width = points.compiled, VECTOR_BYTES // dtype.itemsize
    largest = round_up(min(size, policy.largest_set), width)
    cached = round_up(size, width) if caches_rows else 0
    return rounds.Workspace(
        points.formula,
        policy,
        X,
        points.by_products,
        points.squares if points.by_products else np.empty(0, dtype),
        roundings,
        caches_rows,
        panels=aligned_empty((cached // width, X.shape[1], width), X.dtype),
        panel_norms=np.zeros(cached, dtype),
        set_panels=aligned_empty((largest // width, X.shape[1], width), X.dtype),
        set_norms=np.zeros(largest, dtype),
        block=aligned_empty((largest * largest // width, width), dtype),
        cache=aligned_empty((cached, cached), dtype),
        lists=np.empty((rounds.LISTS, size), np.int64),
        previous_size=np.zeros(1, np.int64),
    )


def run_compiled_rounds(
    active: ActiveSet, largest_set: int, plan: shrinking.Plan
) -> tuple[int, float, float, int]:
    """Returns what `shrinking.descend` does."""
    (alpha, gradient, low, high, epsilon), size = active.variables, active.size
    policy = rounds.Policy(_SMALLEST_SET, largest_set)
    workspace = workspace_for(active.kernel_rows.operator, size, policy, caches_rows=False)
    room = int(size / (1 - plan.shrink_below)) + 2  # each set is under that share of the last
    depths = 3 + int(math.log(size) / (1 - plan.shrink_below))
    vectors = np.empty((shrinking.VECTORS, room))
    lists = np.empty((shrinking.LISTS, room), np.int64)
    vectors[: shrinking.GAINS, :size] = alpha, gradient, low, high
    lists[shrinking.ROW, :size] = active.kernel_rows.rows
    sets = shrinking.ActiveSets(vectors, lists, size * np.arange(depths), epsilon)
    space = smo_space(len(workspace.set_norms), workspace.block.dtype)
    result: tuple[int, float, float, int] = shrinking.descend(
        workspace, sets, plan, active.fixed_mass, space
    )
    alpha[:], gradient[:] = vectors[: shrinking.LOW, :size]
    active.measure_violations()
    return result
