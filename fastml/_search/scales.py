"""Where grids and climbs look by default.

A regression's C and epsilon are in standard deviations of its target.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastml._arrays import Array, Matrix, thinned
from fastml._kernels.functions import Kernel
from fastml._kernels.gram import kernel_matrix, measured_points
from fastml._runtime.threads import ThreadPool


class Steps(NamedTuple):
    """A climb's step is a factor. It takes at most so many steps down or up from its start."""

    factor: int
    down: int
    up: int
    reaches_zero: bool = False  # with a further step down

    def ladder(self, start: float) -> list[float]:
        steps = range(-self.down, self.up + 1)
        values = [_rounded(start * self.factor**step) if step else start for step in steps]
        return [0.0] * self.reaches_zero + values

    def middle(self, values: Array) -> float:
        return _rounded(values.mean() if self.reaches_zero else np.exp(np.log(values).mean()))


CS = np.array([0.1, 1, 10, 100, 1000])
REGRESSION_CS, EPSILONS = CS[:-1], np.array([0.01, 0.1])
# The tube starts narrow, since without one the loss is the absolute error that a climb scores.
STARTS = {"C": 3.0, "epsilon": 0.01, "nu": 0.2, "alpha": 0.1}
STEPS = {
    "C": Steps(3, 7, 6),
    "gamma": Steps(2, 7, 6),
    "epsilon": Steps(3, 3, 3),
    "nu": Steps(2, 4, 2),
    "alpha": Steps(3, 6, 5),
    "column_scaling": Steps(2, 0, 1, reaches_zero=True),
    "recency": Steps(2, 1, 1, reaches_zero=True),
}
_GAMMA_FACTORS = 4.0 ** np.arange(-2, 3)
_SAME_ROW = 1e-12  # of the largest distance


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def feasible_start(name: str, limit: float) -> float:
    """The usual start, or else one step below the limit."""
    return min(STARTS[name], _rounded(limit / STEPS[name].factor))


def default_gammas(kernel: str, X: Matrix) -> list[float]:
    """Around the gamma that makes a typical pair's exponent, or a row's own product, one."""
    unit, sample = Kernel(kernel, gamma=1), thinned(X)
    points = measured_points(unit, sample if sp.issparse(sample) else np.ascontiguousarray(sample))
    stationary = unit.formula.is_stationary
    sizes = kernel_matrix(points, points, ThreadPool(1)) if stationary else points.norms
    sizes = sizes[sizes > _SAME_ROW * sizes.max()]
    centre = 1 / np.median(sizes) if len(sizes) else 1.0
    # A polynomial's values grow as a power of gamma, and with them the cost of a fit.
    factors = 2 * _GAMMA_FACTORS if stationary else _GAMMA_FACTORS[:3] * 4
    return [_rounded(centre * factor) for factor in factors]


def starting_gamma(kernel: str, X: Matrix) -> float:
    """One step below the middle of the default grid."""
    return float(np.median(default_gammas(kernel, X))) / STEPS["gamma"].factor
