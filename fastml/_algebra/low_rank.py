"""The inverse of a low-rank matrix plus a multiple of the identity, as a preconditioner."""

import numpy as np
from scipy.linalg import eigvalsh

from fastml._algebra.conjugate_gradients import Operator
from fastml._algebra.large_matrices import add_products, factor_in_place, solve_lower, solve_upper
from fastml._arrays import Array, require_squarable, row_blocks
from fastml._runtime.threads import ThreadPool

_LEAST_SHIFT = 1e-10  # of the largest eigenvalue; rounding would swamp a smaller one
_SHIFTS_APART = 4.0  # columns whose shifts are closer than this factor may share a factorisation


def shifted_inverse(
    features: Array, shifts: Array, pool: ThreadPool, *, is_whole: bool
) -> Operator:
    """Roughly of F F' + shift, with a shift for each column, by Woodbury's identity.

    Unless F F' is the whole matrix, its least eigenvalue is added: it stands for what is left out.
    """
    rows, rank = features.shape
    add_products(moments := np.zeros((rank, rank)), features, features, pool)
    require_squarable(moments.trace())
    least, largest = eigvalsh(moments)[[0, -1]]
    shifts = np.maximum(shifts + (0 if is_whole else least), _LEAST_SHIFT * largest or 1.0)
    levels, factors = np.floor(np.emath.logn(_SHIFTS_APART, shifts / shifts.min())), []
    for own in (levels == level for level in np.unique(levels)):
        shifts[own] = shift = shifts[own].mean()
        factor_in_place(factor := moments + shift * np.eye(rank), pool)
        factors.append((own, factor))

    def inverse(r: Array) -> Array:
        def project(start: int, stop: int, sums: Array) -> None:
            sums += features[start:stop].T @ r[start:stop]

        def subtract(part: slice) -> None:
            out[part] = (r[part] - features[part] @ inner) / shifts

        out = np.empty_like(r)
        inner = pool.sum_over_rows(project, rows, rank * (1 + len(shifts) / 8), (rank, len(shifts)))
        for own, factor in factors:
            inner[:, own] = solve_upper(factor, solve_lower(factor, inner[:, own]))
        pool.each(subtract, row_blocks(rows, rank))
        return out

    return inverse
