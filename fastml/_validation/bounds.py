"""The bounds on the dual variables, from C or nu and the rows' weights."""

from decimal import ROUND_FLOOR, Context

import numpy as np

from fastml._arrays import Array

SUMMABLE = 1e300  # adding up larger bounds could overflow


def weighted_bounds(C: float, weights: Array) -> Array:
    """C times each row's weight: zero where the weight is, and otherwise finite unless C is not."""
    if (C := float(C)) == np.inf:
        return np.where(weights > 0, np.inf, 0.0)
    least = float(weights.min() or weights[weights > 0].min())
    if C * float(weights.max()) > SUMMABLE or C * least < 1 / SUMMABLE:
        raise ValueError(
            f"C times each weight must lie between 1e-300 and {SUMMABLE:g}; C is {C:g}."
        )
    return C * weights


def largest_feasible_nu(class_totals: Array) -> float:
    lightest, heaviest = class_totals.min(), class_totals.max()
    return float(2 * lightest / (lightest + heaviest) * (1 + 1e-12))


def nu_bounds(nu: float, costs: Array, labels: Array, classes: Array) -> Array:
    """`labels` are places among the `classes`, or negative for rows that take no part."""
    totals = np.bincount(labels[labels >= 0], costs[labels >= 0])
    if nu > (largest := largest_feasible_nu(totals)):
        light, heavy = classes[[totals.argmin(), totals.argmax()]].tolist()
        raise ValueError(
            f"The specified nu is infeasible: the largest feasible nu is "
            f"{Context(6, ROUND_FLOOR).create_decimal(largest).normalize():f}, twice the share "
            f"of class {light!r} in its weight together with class {heavy!r}."
        )
    # Only the weights' ratios matter, and tiny ones would make `tol` too easy to meet.
    return weighted_bounds(1 / min(1, costs.max()), costs)
