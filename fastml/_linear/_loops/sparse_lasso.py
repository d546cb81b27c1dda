"""Coordinate descent on the lasso's quadratic model, through sparse columns and no Hessian."""

from typing import NamedTuple

from fastml._algebra._loops.rows import SparseRows, add_row, prefetch_row, row_dot
from fastml._arrays import Array
from fastml._jit.decorators import as_helper, native
from fastml._jit.pointers import at
from fastml._linear._loops import shuffling
from fastml._linear._loops.lasso import DAMPING, best_value, is_within, violation, worse

_MODEL_TOL = 0.1  # of the worst KKT violation; further sweeps gain less than a new model

_shuffle = as_helper(shuffling.shuffle)


class ColumnModel(NamedTuple):
    """|columns' @ (x - start)|² / 2 - correlations @ (x - start) + penalties @ |x|

    `scores` is that product, and `curvatures` are the columns' squared lengths.
    """

    columns: SparseRows
    curvatures: Array
    penalties: Array
    correlations: Array
    start: Array
    x: Array
    scores: Array
    order: Array


@native
def sweep(model: ColumnModel, largest_cost: float, seed: int) -> bool:
    """A step in each coordinate. Returns whether all were small beside the first violations."""
    columns, curvatures, penalties, correlations, start, x, scores, order = model
    worst = first = 0.0, 0.0
    _shuffle(order, seed)
    for place in range(len(order)):
        k, last = order[place], len(order) - 1
        prefetch_row(columns, order[min(place + 1, last)], order[min(place + 2, last)])
        damping = DAMPING * (curvatures[k] if curvatures[k] > 0 else largest_cost)
        slope = row_dot(columns, k, at(scores, 0)) + damping * (x[k] - start[k]) - correlations[k]
        curvature = curvatures[k] + damping
        value = best_value(x[k], penalties[k], slope, curvature)
        first = worse(first, violation(start[k], penalties[k], -correlations[k]), curvature)
        if value != x[k]:
            worst = worse(worst, abs(value - x[k]) * curvature, curvature)
            add_row(columns, k, value - x[k], at(scores, 0))
            x[k] = value
    return is_within(worst, _MODEL_TOL, first)
