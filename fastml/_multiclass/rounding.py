"""Finds the solutions whose slopes float64 cannot compute to within `tol`.

A solver sees such slopes meet `tol` all the same, since it adjusts the variables to the rounding.
"""

import math

import numpy as np

from fastml._arrays import Array, inner, nonzero_places
from fastml._kernels.operator import KernelOperator
from fastml._multiclass.solutions import Solutions
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool

_MEASURED_ROWS = 16  # of a pair: the support vectors whose kernel values are largest
_HARMLESS = 1e-8  # a gap that changes no prediction's leading digits
_EPS = float(np.finfo(np.float64).eps)


def mark_stalled(
    solutions: Solutions, operator: KernelOperator, tol: float, pool: ThreadPool
) -> None:
    """Bounded kernels stall before this can happen, and linear ones are solved in feature space."""
    if operator.is_bounded or operator.features < math.inf:
        return
    pairs, table, limit = solutions.pairs, solutions.coefficients, max(2 * tol, _HARMLESS)
    errors = operator.value_errors(np.arange(table.shape[1]))
    if errors.max() * math.sqrt(inner(table, table)) <= limit:
        return
    for pair in np.flatnonzero(solutions.gaps <= tol).tolist():
        alpha = table[pairs.cells(pair, rows := pairs.rows_of(pair))]
        support, alpha = rows[used := nonzero_places(alpha)], alpha[used]
        if len(support):
            largest = support[np.argsort(errors[support])[-_MEASURED_ROWS:]]
            if (rounding := _rounding(operator, largest, support, alpha, pool)) > limit:
                solutions.gaps[pair] = rounding
                solutions.set_outcome(pair, Outcome.STALLED)


def _rounding(
    operator: KernelOperator, rows: Array, support: Array, alpha: Array, pool: ThreadPool
) -> float:
    """From the size of the slopes' terms. One far row can make `value_errors` much too wide."""
    terms = operator.block(rows, support, pool)[:, : len(support)] * alpha
    return _EPS * float(np.linalg.norm(terms, axis=1).max())
