"""Proximal Newton for the L1-penalised squared hinge:  minimise  penalties @ |coef| + loss.

Each step minimises the loss's quadratic model plus the penalty by coordinate descent, over a
working set of features, as newGLMNET does (Yuan, Ho and Lin, 2012). The descent reads the model's
Hessian, or the columns themselves where they are sparse enough. A feature's *correlation* is minus
the loss's gradient; at the optimum none exceeds its penalty.
"""

import math

import numpy as np
import scipy.sparse as sp

from fastml._algebra.cholesky import LARGEST_MATRIX
from fastml._algebra.linear_scores import sparse_rows
from fastml._arrays import Array, nonzero_places, require_squarable
from fastml._linear._loops import lasso as loops
from fastml._linear._loops import sparse_lasso
from fastml._linear.design import Design
from fastml._linear.directions import factor_cycles
from fastml._linear.losses import MarginLoss
from fastml._linear.objective import ConvergenceMonitor

_FIRST_SET = 128  # features; it then doubles with those in use
_CROWDED = 0.9  # of a working set; beyond, the features in use would keep new ones out
_STEPS_PER_EXACT = 10  # where sweeps are cheap but never finish, a Hessian is used so often
_CYCLES_PER_CALL, _CYCLES_TO_SELECT = 1e6, 10  # to make the columns; the second is per entry
_CYCLES_PER_ENTRY, _CYCLES_PER_COLUMN, _MOST_SWEEPS = 5, 100, 200


def solve_lasso(
    loss: MarginLoss, coefs: Array, penalties: Array, monitor: ConvergenceMonitor
) -> None:
    is_eased = starts_eased(loss, coefs, monitor)
    loops.minimise(_Problem(loss, coefs, penalties, monitor), is_eased)


def starts_eased(loss: MarginLoss, coefs: Array, monitor: ConvergenceMonitor) -> bool:
    return loss.design.is_wide and not coefs.any() and monitor.iterations == 0


def model_of(hessian: Array, penalties: Array, x: Array, gradient: Array) -> loops.Model:
    scratch = np.empty(len(hessian), np.int64), np.empty(len(hessian)), np.empty(hessian.shape)
    return loops.Model(hessian, penalties, x, gradient, *scratch)


class _Problem:
    def __init__(
        self, loss: MarginLoss, coefs: Array, penalties: Array, monitor: ConvergenceMonitor
    ) -> None:
        self._loss, self._coefs, self._penalties, self._monitor = loss, coefs, penalties, monitor
        self._weights, self._direction = coefs[0, : len(penalties)], np.zeros_like(coefs)
        self._dual_sum = np.zeros(len(penalties))
        loss.score(coefs, loss.scores)
        loss.duals[:] = 0
        self._advance(0.0)

    def objective_and_gap(self, inflation: float) -> tuple[float, float]:
        w, correlations = self._weights, self._correlations
        objective, gap = loops.objective_and_gap(
            self._value, w, self._penalties, inflation, correlations
        )
        return objective, gap + self._loss.intercept_gap(correlations[None], w[None])

    def record(self, objective: float, gap: float) -> bool:
        return self._monitor.record(self._coefs, objective, gap)

    def largest_correlation(self) -> float:
        return float(np.abs(self._correlations[: self._loss.design.features]).max())

    def find_move(self, inflation: float) -> float:
        loss, size, features = self._loss, len(self._penalties), self._working_set(inflation)
        chosen = np.append(features, np.arange(loss.design.features, size))
        start, penalties = self._weights[chosen], inflation * self._penalties[chosen]
        correlations = self._dual_sum[chosen]  # centred columns would not be sparse
        x = self._by_columns(features, start, penalties, correlations) if self._is_sparse else None
        if by_hessian := x is None:
            correlations = self._correlations[chosen]
            x = self._by_hessian(features, start, penalties, correlations)
        self._direction.fill(0)
        self._direction[0, chosen] = x - start
        if by_hessian:
            loss.uncentre(self._direction[:, :size])
        loss.set_direction(self._direction)
        return float(loops.predicted_gain(start, x, penalties, correlations))

    @property
    def _is_sparse(self) -> bool:
        return isinstance(self._loss.design, Design) and self._loss.design.sparse

    def _by_hessian(
        self, features: Array, start: Array, penalties: Array, correlations: Array
    ) -> Array:
        """The minimum of the model, for the working set's features and any intercept."""
        loss, design = self._loss, self._loss.design
        products = design.products(
            loss.curvatures(), features, None if loss.centre is None else loss.centre[features]
        )
        hessian = np.ascontiguousarray(products[: len(start), : len(start)])
        require_squarable(hessian.diagonal())
        model = model_of(hessian, penalties, start.copy(), -correlations)
        tol = loops.prepare(model, loss.costs.max())
        for _ in range(loops.ROUNDS):
            design.pool.checkpoint()
            if loops.improve(model, tol):
                break
        return model.x

    def _by_columns(
        self, features: Array, start: Array, penalties: Array, correlations: Array
    ) -> Array | None:
        """As `_by_hessian`, for sparse rows. None once that is seen to cost less."""
        design = self._loss.design
        assert isinstance(design, Design)
        may_factor = len(features) < LARGEST_MATRIX
        budget = factor_cycles(len(start)) if may_factor else math.inf
        if budget < _CYCLES_PER_CALL + _CYCLES_TO_SELECT * design.entries:
            return None
        curvatures = self._loss.curvatures()[: design.rows]
        columns = _weighted_columns(design.X, features, len(start) > len(features), curvatures)
        model = sparse_lasso.ColumnModel(
            sparse_rows(columns), Design(columns, design.pool).squared_lengths(), penalties,
            correlations, start, start.copy(), np.zeros(columns.shape[1]), np.arange(len(start)),
        )  # fmt: skip
        sweep_cycles = _CYCLES_PER_ENTRY * columns.nnz + _CYCLES_PER_COLUMN * len(start)
        largest_cost = float(self._loss.costs.max())
        for seed in range(int(min(_MOST_SWEEPS, budget / sweep_cycles))):
            design.pool.checkpoint()
            if sparse_lasso.sweep(model, largest_cost, seed + (self._monitor.iterations << 32)):
                return model.x
        is_exact_due = may_factor and (self._monitor.iterations + 1) % _STEPS_PER_EXACT == 0
        return None if is_exact_due or budget < _MOST_SWEEPS * sweep_cycles else model.x

    def objective_at(self, length: float, inflation: float) -> float:
        penalty = loops.penalty_at(self._weights, self._direction[0], length, self._penalties)
        return float(self._loss.line_derivatives(length)[0] + inflation * penalty)

    def take_step(self, length: float) -> None:
        self._coefs += length * self._direction
        self._advance(length)
        self._monitor.iterations += 1

    def _advance(self, length: float) -> None:
        loss = self._loss
        self._dual_sum += loss.advance(length)[0, : len(self._dual_sum)]
        self._value, self._correlations = loss.value_and_gap()[0], loss.centred(self._dual_sum)

    def _working_set(self, inflation: float) -> Array:
        """The features in use and the worst violators. If no Hessian holds them, the worst."""
        features = self._loss.design.features
        listed, ranks = np.empty(features, np.int64), np.empty(features)
        count = loops.list_candidates(self._weights, inflation, self._correlations, listed, ranks)
        listed, ranks = listed[:count], ranks[:count]
        in_use = int(np.count_nonzero(used := self._weights[listed] != 0))
        room = min(count if self._is_sparse else LARGEST_MATRIX - 1, max(_FIRST_SET, 2 * in_use))
        if self._is_sparse or in_use < _CROWDED * room:
            ranks[used] = np.inf
        return np.sort(listed[np.argsort(-ranks, kind="stable")[:room]])


def _weighted_columns(
    X: sp.csr_array, features: Array, with_ones: bool, weights: Array
) -> sp.csr_array:
    """Each is a row of the result, times the root of each weight that is not zero."""
    rows = nonzero_places(weights)
    columns = sp.csr_array(X[rows][:, features].T, dtype=np.float64)
    if with_ones:
        columns = sp.vstack([columns, sp.csr_array(np.ones((1, len(rows))))], format="csr")
    columns.data *= np.sqrt(weights[rows])[columns.indices]
    return columns
