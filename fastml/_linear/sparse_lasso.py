"""Minimises the lasso's quadratic model through sparse columns, without a Hessian.

Sweeps of coordinate descent find the signs. They crawl where columns are nearly collinear, as
one-hot groups, the intercept and numbers far from zero are. Conjugate gradients on the features in
use then take over for a while, as in the subspace step of Wen, Yin, Goldfarb and Zhang (2010).
"""

import numpy as np
import scipy.sparse as sp

from fastml._algebra.conjugate_gradients import ConjugateGradients
from fastml._algebra.linear_scores import sparse_rows
from fastml._arrays import Array, dot, nonzero_places
from fastml._linear._loops import sparse_lasso as loops
from fastml._linear.design import Design
from fastml._runtime.threads import ThreadPool

_CYCLES_PER_ENTRY, _CYCLES_PER_COLUMN = 5, 100  # of a pass: a sweep, or a step of CG
_CYCLES_PER_CALL = 50_000
_MOST_SWEEPS = 100
_SOLVES = 10, 20, 40, 80  # sweeps; if the first solves do not end them, later ones seldom will
_LOOKS = 10, 20, 40, 80, 160  # steps of CG, after which it goes on only if its gain has grown
_RESIDUAL = 1e-3  # of the first, both squared


class SparseModel:
    """See `loops.ColumnModel`. `x` is the best point so far."""

    def __init__(
        self, columns: sp.csr_array, penalties: Array, correlations: Array, start: Array,
        pool: ThreadPool,
    ) -> None:  # fmt: skip
        self.x, self._columns, self._pool = start.copy(), columns, pool
        self._model = loops.ColumnModel(
            sparse_rows(columns), Design(columns, pool).squared_lengths(), penalties,
            correlations, start, self.x, np.zeros(columns.shape[1]), np.arange(len(start)),
        )  # fmt: skip

    def minimise(self, cycles: float, largest_cost: float, seed: int) -> bool:
        """Roughly. Returns False if that would take more than so many cycles."""
        per_pass = _CYCLES_PER_ENTRY * self._columns.nnz + _CYCLES_PER_COLUMN * len(self.x)
        for sweep in range(_MOST_SWEEPS):
            self._pool.checkpoint()
            if sweep in _SOLVES and cycles > _LOOKS[0] * (per_pass + _CYCLES_PER_CALL):
                cycles -= (per_pass + _CYCLES_PER_CALL) * self._solve_with_fixed_signs()
            if (cycles := cycles - per_pass) < 0:
                return False
            if loops.sweep(self._model, largest_cost, sweep + (seed << 32)):
                break
        return True

    def _solve_with_fixed_signs(self) -> int:
        """Returns the steps that it took."""
        model = self._model
        used = nonzero_places(self.x * model.curvatures)
        x, penalties, diagonal = self.x[used], model.penalties[used], model.curvatures[used]
        rows = (columns := self._columns[used]).T
        slopes = model.correlations[used] - columns @ model.scores - penalties * np.sign(x)
        method = ConjugateGradients(lambda v: columns @ (rows @ v), slopes, lambda r: r / diagonal)
        best, best_gain, enough = x, 0.0, _RESIDUAL * method.squared_residual
        for look in _LOOKS:
            while method.steps < look and method.squared_residual > enough and method.step():
                self._pool.checkpoint()
            change = rows @ (move := method.solution)
            end, gain = best_on_line(x, move, penalties, dot(slopes, move), dot(change, change))
            if not gain > best_gain:
                break
            best, best_gain = end, gain
        self.x[used], model.scores[:] = best, model.scores + rows @ (best - x)
        return method.steps


def best_on_line(
    x: Array, move: Array, penalties: Array, slope: float, curvature: float
) -> tuple[Array, float]:
    """The best point from x along `move`, and its gain. `slope` holds until a sign changes.

    Signs may change. Stopping those weights at zero would lead out of a flat valley.
    """
    if not curvature > 0:
        return x, 0.0
    falling = np.flatnonzero(x * move < 0)
    order = np.argsort(kinks := -x[falling] / move[falling])
    falling, kinks = falling[order], kinks[order]
    slopes = slope - np.r_[0, 2 * np.cumsum(penalties[falling] * np.abs(move[falling]))]
    length = float(np.minimum(slopes / curvature, np.r_[kinks, np.inf]).max())
    end = x + length * move
    end[falling[kinks == length]] = 0
    turned = dot(penalties, np.abs(end) * (end * x < 0))
    return end, length * (slope - length * curvature / 2) - 2 * turned


def weighted_columns(
    X: sp.csr_array, features: Array, with_ones: bool, weights: Array
) -> sp.csr_array:
    """Each is a row of the result, times the root of each weight that is not zero."""
    rows = nonzero_places(weights)
    columns = sp.csr_array(X[rows][:, features].T, dtype=np.float64)
    if with_ones:
        columns = sp.vstack([columns, sp.csr_array(np.ones((1, len(rows))))], format="csr")
    columns.data *= np.sqrt(weights[rows])[columns.indices]
    return columns
