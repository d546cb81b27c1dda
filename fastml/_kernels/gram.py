"""Whole kernel matrices."""

import numpy as np

from fastml._arrays import Array, Matrix, all_finite
from fastml._kernels._loops.transforms import IDENTITY
from fastml._kernels.functions import Kernel, require_finite
from fastml._kernels.points import Points, as_points, mirrored_in, stored_in
from fastml._runtime.threads import ThreadPool

_PAGE = 512  # values
_MIRROR_CYCLES = 0.9  # for each byte; a value that is cheaper is computed twice, not copied


def measured_points(kernel: Kernel, X: Matrix) -> Points:
    """Points whose kernel values are this kernel's measures, which no gamma changes."""
    return as_points(kernel.formula._replace(transform=IDENTITY), X)[0]


def is_worth_mirroring(points: Points) -> bool:
    return points.cycles > _MIRROR_CYCLES * points.dtype.itemsize


def fill_symmetric(points: Points, rows: Array, out: Array, pool: ThreadPool) -> None:
    """Write K[rows, rows] into the first columns of `out`, from one triangle."""
    points.sweep_over(rows, pool)(points, rows, mirrored_in(out, len(rows)), pool)


def kernel_matrix(
    left: Points, right: Points, pool: ThreadPool, *, may_overflow: bool = True
) -> Array:
    """K[left, right], exactly symmetric when they are the same object."""
    rows, columns = np.arange(left.shape[0]), np.arange(right.shape[0])
    out = np.empty((len(rows), len(columns)))
    if left is right and (is_worth_mirroring(left) or not left.exactly_symmetric):
        # Columns cross every page. Threads that met a new one together would each clear it.
        pool.over_rows(lambda part: out[part, ::_PAGE].fill(0), len(rows), len(rows))
        fill_symmetric(left, rows, out, pool)
        if left.formula.is_stationary:
            np.fill_diagonal(out, 1.0)
    else:
        right.sweep_over(columns, pool)(left, rows, stored_in(out), pool)
    if may_overflow:
        pool.over_rows(lambda part: require_finite(all_finite(out[part])), len(rows), len(columns))
    return out
