"""Proximal Newton for the L1-penalised squared hinge:  minimise  penalties @ |coef| + loss.

Each step minimises the loss's quadratic model plus the penalty by coordinate descent, over a
working set of features, as newGLMNET does (Yuan, Ho and Lin, 2012). The descent reads the model's
Hessian, or the columns themselves where they are sparse enough. A feature's *correlation* is minus
the loss's gradient; at the optimum none exceeds its penalty.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._algebra.cholesky import LARGEST_MATRIX
from fastml._arrays import Array, require_squarable
from fastml._linear._loops import lasso as loops
from fastml._linear.design import Design
from fastml._linear.directions import factor_cycles
from fastml._linear.losses import MarginLoss
from fastml._linear.objective import ConvergenceMonitor
from fastml._linear.sparse_lasso import SparseModel, weighted_columns

_FIRST_SET = 128  # features; it then doubles with those in use
_CROWDED = 0.9  # of a working set; beyond, the features in use would keep new ones out
_CYCLES_PER_CALL, _CYCLES_TO_SELECT = 1e6, 10  # to make the columns; the second is per entry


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


class _Move(NamedTuple):
    direction: Array
    gain: float  # to first order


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
        move = self._by_columns(inflation) if self._is_sparse else None
        move = move or self._by_hessian(inflation)
        self._direction = move.direction
        self._loss.set_direction(move.direction)
        return move.gain

    @property
    def _is_sparse(self) -> bool:
        return isinstance(self._loss.design, Design) and self._loss.design.sparse

    def _by_hessian(self, inflation: float) -> _Move:
        loss, design = self._loss, self._loss.design
        features, chosen = self._working_set(inflation, LARGEST_MATRIX - 1)
        products = design.products(
            loss.curvatures(), features, None if loss.centre is None else loss.centre[features]
        )
        hessian = np.ascontiguousarray(products[: len(chosen), : len(chosen)])
        require_squarable(hessian.diagonal())
        penalties, correlations = inflation * self._penalties[chosen], self._correlations[chosen]
        model = model_of(hessian, penalties, self._weights[chosen], -correlations)
        first, end = loops.prepare(model, loss.costs.max()), loops.GOES_ON
        for _ in range(loops.ROUNDS):
            design.pool.checkpoint()
            if (end := loops.improve(model, first, end)) == loops.FINISHED:
                break
        move = self._move_to(model.x, chosen, penalties, correlations)
        loss.uncentre(move.direction[:, : len(self._penalties)])
        return move

    def _by_columns(self, inflation: float) -> _Move | None:
        """For sparse rows. None once a Hessian is seen to cost less."""
        design = self._loss.design
        assert isinstance(design, Design)
        features, chosen = self._working_set(inflation, 2 * design.features)
        budget = factor_cycles(len(chosen)) if len(features) < LARGEST_MATRIX else math.inf
        if budget < _CYCLES_PER_CALL + _CYCLES_TO_SELECT * design.entries:
            return None
        curvatures, start = self._loss.curvatures()[: design.rows], self._weights[chosen]
        columns = weighted_columns(design.X, features, len(chosen) > len(features), curvatures)
        # Centred columns would not be sparse, so neither are the correlations centred.
        penalties, correlations = inflation * self._penalties[chosen], self._dual_sum[chosen]
        model = SparseModel(columns, penalties, correlations, start, design.pool)
        if not model.minimise(budget, float(self._loss.costs.max()), self._monitor.iterations):
            return None
        return self._move_to(model.x, chosen, penalties, correlations)

    def _move_to(self, x: Array, chosen: Array, penalties: Array, correlations: Array) -> _Move:
        direction, start = self._loss.design.zero_coefs(1), self._weights[chosen]
        direction[0, chosen] = x - start
        return _Move(direction, float(loops.predicted_gain(start, x, penalties, correlations)))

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

    def _working_set(self, inflation: float, most: int) -> tuple[Array, Array]:
        """The features in use and the worst violators. If too many are in use, the worst of all.

        They are returned alone, and with any intercept.
        """
        features = self._loss.design.features
        listed, ranks = np.empty(features, np.int64), np.empty(features)
        count = loops.list_candidates(self._weights, inflation, self._correlations, listed, ranks)
        listed, ranks = listed[:count], ranks[:count]
        in_use = int(np.count_nonzero(used := self._weights[listed] != 0))
        room = min(most, max(_FIRST_SET, 2 * in_use))
        if in_use < _CROWDED * room:
            ranks[used] = np.inf
        chosen = np.sort(listed[np.argsort(-ranks, kind="stable")[:room]])
        return chosen, np.append(chosen, np.arange(features, len(self._penalties)))
