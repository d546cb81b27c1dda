"""Finds the solutions whose slopes float64 cannot compute to within `tol`.

A solver sees such slopes meet `tol` all the same, since it adjusts the variables to the rounding.
"""

import math
from collections.abc import Iterable

import numpy as np

from fastml._arrays import Array, inner, nonzero_places
from fastml._dual.problem import HARMLESS_ROUNDING
from fastml._kernels.operator import KernelOperator
from fastml._multiclass.solutions import Solutions
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool

_MEASURED_ROWS = 16  # of a pair: the support vectors with the widest `value_errors`
_EPS = float(np.finfo(np.float64).eps)


def mark_stalled(
    fits: Iterable[Solutions], operator: KernelOperator, largest_bound: float, tol: float,
    pool: ThreadPool,
) -> None:  # fmt: skip
    """Give each pair whose rounding is well over `tol` that gap, and the outcome STALLED."""
    limit, count = max(2 * tol, HARMLESS_ROUNDING), operator.column_count
    is_safe = operator.is_bounded and _EPS * largest_bound * math.sqrt(count) <= limit
    if is_safe or operator.features < math.inf:  # then the weights do not rest on kernel values
        return
    errors = operator.value_errors(np.arange(count))
    for solutions in fits:
        pairs, table = solutions.pairs, solutions.coefficients
        if errors.max() * math.sqrt(inner(table, table)) <= limit:
            continue
        for pair in np.flatnonzero(solutions.gaps <= tol).tolist():
            alpha = table[pairs.cells(pair, rows := pairs.rows_of(pair))]
            support, alpha = rows[used := nonzero_places(alpha)], alpha[used]
            gap = min(0.0, solutions.gaps[pair]) + _rounding(operator, errors, support, alpha, pool)
            if gap > limit:
                solutions.gaps[pair] = gap
                solutions.set_outcome(pair, Outcome.STALLED)


def _rounding(
    operator: KernelOperator, errors: Array, support: Array, alpha: Array, pool: ThreadPool
) -> float:
    """The likely error of a slope, or 0 if that is as nothing beside the slopes' differences.

    It comes from the terms themselves, since one far row makes all `errors` much too wide.
    """
    if len(support) < 2:
        return 0.0
    rows = support[np.argsort(errors[support])[-_MEASURED_ROWS:]]
    terms = operator.block(rows, support, pool)[:, : len(support)] * alpha
    rounding = _EPS * float(np.linalg.norm(terms, axis=1).max())
    return rounding if rounding > HARMLESS_ROUNDING * np.ptp(terms.sum(axis=1)) else 0.0
