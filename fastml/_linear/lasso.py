"""Proximal Newton for the L1-penalised squared hinge:  minimise  penalties @ |coef| + loss.

Each step minimises the loss's quadratic model plus the penalty by coordinate descent, over a
working set of features, as newGLMNET does (Yuan, Ho and Lin, 2012). A feature's *correlation* is
minus the loss's gradient; at the optimum none exceeds its penalty.
"""

import numpy as np

from fastml._algebra.cholesky import LARGEST_MATRIX
from fastml._arrays import Array, require_squarable
from fastml._linear._loops import lasso as loops
from fastml._linear.losses import MarginLoss
from fastml._linear.objective import ConvergenceMonitor

_FIRST_SET = 128  # features; it then doubles with those in use
_CROWDED = 0.9  # of a working set; beyond, the features in use would keep new ones out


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
        loss, design, size = self._loss, self._loss.design, len(self._penalties)
        features = self._working_set(inflation)
        chosen = np.append(features, np.arange(design.features, size))
        products = design.products(
            loss.curvatures(), features, None if loss.centre is None else loss.centre[features]
        )
        hessian = np.ascontiguousarray(products[: len(chosen), : len(chosen)])
        require_squarable(hessian.diagonal())
        start, correlations = self._weights[chosen], self._correlations[chosen]
        model = model_of(hessian, inflation * self._penalties[chosen], start.copy(), -correlations)
        tol = loops.prepare(model, loss.costs.max())
        for _ in range(loops.ROUNDS):
            design.pool.checkpoint()
            if loops.improve(model, tol):
                break
        self._direction.fill(0)
        self._direction[0, chosen] = model.x - start
        loss.uncentre(self._direction[:, :size])
        loss.set_direction(self._direction)
        return float(loops.predicted_gain(model, start, correlations))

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
        """The features in use and the worst violators. If too many are in use, the worst of all."""
        features = self._loss.design.features
        listed, ranks = np.empty(features, np.int64), np.empty(features)
        count = loops.list_candidates(self._weights, inflation, self._correlations, listed, ranks)
        listed, ranks = listed[:count], ranks[:count]
        in_use = int(np.count_nonzero(used := self._weights[listed] != 0))
        room = min(LARGEST_MATRIX - 1, max(_FIRST_SET, 2 * in_use))
        if in_use < _CROWDED * room:
            ranks[used] = np.inf
        return np.sort(listed[np.argsort(-ranks, kind="stable")[:room]])
