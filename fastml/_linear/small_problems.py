"""The fast path for small problems: Newton's method in one compiled call, free of Python.

`bench/fast_paths.py` shows its gain. What it cannot finish goes to the general solver.
"""

import math
from typing import TypeGuard

import numpy as np

from fastml._arrays import Array, address_of, as_dense, dot, read_only
from fastml._linear._loops import passes
from fastml._linear._loops import small_problems as loops
from fastml._linear.design import Design, Products
from fastml._linear.directions import least_curvature
from fastml._linear.lasso import model_of, starts_eased
from fastml._linear.losses import MarginLoss, SmoothedLoss
from fastml._linear.newton import smoothing_of
from fastml._linear.objective import ConvergenceMonitor

_MOST_CYCLES = 4e6  # of a step; beyond, threads and sparse rows gain more than Python loses
_CYCLES_PER_ROW, _PRODUCTS_PER_CYCLE = 50, 12
_MOST_STEPS = 200  # a fraction of a second, which Ctrl-C and a deadline must wait for


def is_small(loss: SmoothedLoss, thinning: float) -> TypeGuard[MarginLoss]:
    """A sample is judged by the whole, since it would not repay a second compilation."""
    rows, features = thinning * loss.design.rows, loss.design.features
    cycles = rows * (_CYCLES_PER_ROW + features + features**2 / _PRODUCTS_PER_CYCLE)
    return cycles <= _MOST_CYCLES and isinstance(loss, MarginLoss)


def solve_small_problem(
    loss: MarginLoss, coefs: Array, penalties: Array, monitor: ConvergenceMonitor, *, l1: bool
) -> bool:
    """Improve `coefs` and the loss's duals. Returns whether the fit is over."""
    problem = _problem_of(loss, coefs, penalties, monitor.goal(_MOST_STEPS))
    if l1:
        model = model_of(problem.hessian, *np.empty((3, len(penalties))))
        lasso = loops.SmallLasso(problem, model, loss.compiled.costs.max())
        loops.solve_lasso(lasso, starts_eased(loss, coefs, monitor))
    else:
        loops.solve_by_newton(problem, smoothing_of(loss))
    steps, objective, gap = problem.numbers[loops.STEPS :].tolist()
    if gap == math.inf:  # the general solver names what has overflowed
        return False
    coefs[:], loss.duals[:] = problem.vectors[loops.BEST], problem.row_vectors[loops.DUALS]
    loss.uncentre(coefs[:, : len(penalties)])
    monitor.iterations += int(steps)
    is_at_its_best = steps < _MOST_STEPS and gap <= monitor.tol  # rounding has ended it
    return monitor.record(coefs, objective, gap * objective) or is_at_its_best


def _problem_of(
    loss: MarginLoss, coefs: Array, penalties: Array, goal: loops.Goal
) -> loops.SmallProblem:
    design, size = loss.design, len(penalties)
    assert isinstance(design, Design)
    vectors, numbers = np.zeros((loops.VECTORS, design.coef_size)), np.zeros(loops.NUMBERS)
    vectors[loops.COEFS], vectors[loops.PENALTIES, :size] = coefs, penalties
    row_vectors = np.zeros((loops.ROW_VECTORS, *loss.duals.shape))
    row_vectors[loops.DUALS] = loss.duals
    X = as_dense(design.X).astype(np.float64, copy=False)  # so that one compilation serves all
    if loss.centre is not None:
        X = X - loss.centre
        vectors[loops.COEFS, design.features] += dot(coefs[0, : design.features], loss.centre)
    columns = np.arange(design.features)
    height, pitch = Products(columns, None, with_targets=False).shape
    return loops.SmallProblem(
        X=read_only(X),
        margin=loss.compiled,
        goal=goal,
        score_scale=float(loss.score_scale),
        least_curvature=least_curvature(loss),
        vectors=vectors,
        row_vectors=row_vectors,
        numbers=numbers,
        numbers_address=address_of(numbers),
        curved=design.per_row(np.int8),
        products=np.zeros((height, pitch)),
        columns=columns,
        listed=np.empty(design.rows, np.int64),
        stage=np.zeros((2 * passes.OUTER_ROWS, pitch)),
        hessian=np.empty((size, size)),
    )
