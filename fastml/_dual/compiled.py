"""Memory for compiled rounds, and their use by a general solver that runs beside others."""

import numpy as np

from fastml._arrays import aligned_empty, round_up
from fastml._dual._loops import rounds
from fastml._dual.active_set import ActiveSet
from fastml._dual.working_set import smo_space
from fastml._jit.simd import VECTOR_BYTES
from fastml._kernels.operator import KernelOperator


def workspace_for(
    operator: KernelOperator, size: int, policy: rounds.Policy, *, caches_rows: bool,
    roundings: float = 1.0,
) -> rounds.Workspace:  # fmt: skip
    """For up to `size` variables of an operator that has `bounded_points`."""
    points, dtype = operator.bounded_points(), operator.dtype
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
    active: ActiveSet, policy: rounds.Policy, target: float, max_steps: int
) -> tuple[int, float, float, int]:
    """Returns what `rounds.descend` does."""
    workspace = workspace_for(active.kernel_rows.operator, active.size, policy, caches_rows=False)
    space = smo_space(
        len(workspace.set_panels) * workspace.set_panels.shape[2], workspace.block.dtype
    )
    rounds.begin(workspace, active.kernel_rows.rows)
    result: tuple[int, float, float, int] = rounds.descend(
        workspace, active.variables, active.fixed_mass, target, max_steps, active.gains,
        active.losses, space
    )  # fmt: skip
    active.measure_violations()
    return result
