"""The Newton direction: by a Cholesky factor or by conjugate gradients, whichever costs less.

Those are truncated, as in Lin, Weng and Keerthi (2008), and a line search follows. Their number
of steps cannot be known beforehand, so they are used until a solve has cost as much as a factor.
Factors then take over for a while: the hardest Hessians are those just after the smoothing falls.
"""

import math
from functools import cached_property

import numpy as np

from fastml._algebra.cholesky import LARGEST_MATRIX, Cholesky
from fastml._algebra.conjugate_gradients import ConjugateGradients, Operator
from fastml._arrays import Array, nonzero_places
from fastml._linear.design import DataShape, Design
from fastml._linear.losses import LossWithHessian, MarginLoss, SmoothedLoss
from fastml._linear.objective import ConvergenceMonitor

_REDUCTION, _MOST_STEPS = 0.05, 500  # of the residual; the next step's Hessian will differ anyway
_STEPS_PER_ITERATION = 20  # so that max_iter bounds the time of conjugate gradients too
_USEFUL = 0.5  # of the residual, after the most steps; with less gain, a costly factor is better
_BACK_OFF = 3  # each time that they fail, so many times more factors follow before the next try
_FEWEST_STEPS = 50  # a factor that costs less is worth it, for its exact step
_CYCLES_PER_STEP, _CYCLES_PER_ENTRY = 100_000, 1  # in Python, and in the rows that have curvature
_FACTOR_SPEED, _CYCLES_PER_CELL = 16, 30  # order³ over cycles; to fill and copy the matrix
_LEAST_CURVATURE = 1e-9  # of one row's
_DIAGONAL_SHARE = 0.01


def factor_cycles(order: int) -> float:
    return order**2 * (order / _FACTOR_SPEED + _CYCLES_PER_CELL)


def can_factor(design: DataShape, outputs: int, weights: int) -> bool:
    """Whether a Hessian is small enough, in the space of each output's weights or of the rows."""
    return outputs * weights <= LARGEST_MATRIX or _has_few_rows(design, outputs)


def _has_few_rows(design: DataShape, outputs: int) -> bool:
    return isinstance(design, Design) and outputs == 1 and design.rows <= LARGEST_MATRIX


class Directions:
    def __init__(self, loss: LossWithHessian, penalties: Array) -> None:
        self._loss, self._penalties, design = loss, penalties, loss.design
        size, rows = loss.outputs * len(penalties), design.rows
        few_rows = _has_few_rows(design, loss.outputs)
        self._by_rows = few_rows and (size > LARGEST_MATRIX or rows <= size / 2)
        self._factors_left = self._factors_in_a_row = 0
        self._may_factor = can_factor(design, loss.outputs, len(penalties))
        # The steps of conjugate gradients that are cheaper than a factor. On workers, none are.
        self._cheaper_steps = 0.0 if self._may_factor else math.inf
        if self._may_factor and isinstance(design, Design):
            order = rows if self._by_rows else size
            step = _CYCLES_PER_STEP + _CYCLES_PER_ENTRY * design.entries
            pair_products = _CYCLES_PER_STEP * math.comb(loss.outputs, 2)  # a call for each
            self._cheaper_steps = (factor_cycles(order) + pair_products) / step

    def against(self, gradient: Array, monitor: ConvergenceMonitor) -> Array:
        loss, size = self._loss, gradient.shape[1]
        ridge = np.where(self._penalties > 0, self._penalties, least_curvature(loss))
        coefs = loss.design.zero_coefs(loss.outputs)

        def times_hessian(vector: Array) -> Array:
            coefs[:, :size] = vector
            return loss.hessian_times(coefs)[:, :size] + ridge * vector

        self._factors_left -= 1
        if self._cheaper_steps > _FEWEST_STEPS and self._factors_left < 0:
            solver = ConjugateGradients(times_hessian, -gradient, self._by_diagonal(ridge))
            most, first = min(self._cheaper_steps, _MOST_STEPS), solver.squared_residual
            per_iteration = self._cheaper_steps if self._may_factor else _STEPS_PER_ITERATION
            move = solve_roughly(solver, monitor, _REDUCTION, most, per_iteration)
            is_useful = most < self._cheaper_steps and solver.squared_residual < _USEFUL**2 * first
            if solver.steps < most or is_useful or not self._may_factor:
                return move
            self._factors_left = self._factors_in_a_row = _BACK_OFF * (self._factors_in_a_row or 1)
        if self._by_rows:
            solver = ConjugateGradients(times_hessian, -gradient, self._through_rows(size))
            return solve_roughly(solver, monitor)
        hessian = loss.hessian(size)
        hessian.flat[:: len(hessian) + 1] += np.tile(ridge, loss.outputs)
        move = Cholesky(hessian, loss.design.pool).solve(-loss.centred(gradient).ravel())
        loss.uncentre(move := move.reshape(gradient.shape))
        return move

    def _by_diagonal(self, ridge: Array) -> Operator:
        # Mostly the identity, which keeps equal eigenvalues equal (Hsia, Chiang and Lin, 2018).
        scales = ridge + _DIAGONAL_SHARE * self._loss.hessian_diagonal()[:, : len(ridge)]
        return lambda residual: residual / scales

    def _through_rows(self, size: int) -> Operator:
        """The inverse Hessian by Woodbury's identity, exact but for the intercept's penalty."""
        assert isinstance(self._loss, MarginLoss)
        design, curvatures = self._loss.design, self._loss.curvatures()
        rows = nonzero_places(curvatures)
        matrix = self._row_products[np.ix_(rows, rows)] + (size > design.features)
        matrix.flat[:: len(rows) + 1] += 1 / curvatures[rows]
        factor = Cholesky(matrix, design.pool)
        coef = design.zero_coefs(1)[0]
        weights = np.zeros(design.rows)

        def precondition(residual: Array) -> Array:
            coef[:size] = residual[0]
            weights[rows] = factor.solve(design.dots(coef, np.empty(design.rows))[rows])
            return residual - design.combine(weights)[:size]

        return precondition

    @cached_property
    def _row_products(self) -> Array:
        assert isinstance(self._loss.design, Design)
        return self._loss.design.row_products()


def least_curvature(loss: SmoothedLoss) -> float:
    """For a free intercept, which has none while no row is on the margin."""
    return _LEAST_CURVATURE * loss.mass / loss.design.rows / (loss.smoothing or 1)


def solve_roughly(
    solver: ConjugateGradients, monitor: ConvergenceMonitor, reduction: float = _REDUCTION,
    most_steps: float = _MOST_STEPS, per_iteration: float = _STEPS_PER_ITERATION,
) -> Array:  # fmt: skip
    enough = reduction**2 * solver.squared_residual
    while solver.steps < most_steps and solver.squared_residual > enough:
        if (solver.steps and monitor.out_of_time) or not solver.step():
            break
    spare = monitor.max_iter - monitor.iterations - 1
    monitor.iterations += max(0, min(spare, int(solver.steps / per_iteration)))
    return solver.solution
