"""A whole fit by Newton's method in one call, from the general solver's own loops."""

from math import inf
from typing import NamedTuple

from fastml._algebra._loops import algebra
from fastml._algebra._loops.vectors import add_multiple, dot
from fastml._arrays import Array
from fastml._jit.decorators import as_helper, native, with_compiled_methods
from fastml._jit.pointers import at
from fastml._jit.simd import ROW_LANES
from fastml._linear._loops import lasso, margins, newton, passes
from fastml._linear._loops.margins import MarginRows, RowState
from fastml._linear._loops.newton import FULL_PRECISION, Smoothing
from fastml._runtime._loops.sharing import Part

COEFS, BEST, PENALTIES, _DUAL_SUM, _GRADIENT, _DIRECTION, _NO_SHIFT, VECTORS = range(8)
_SCORES, _MOVES, DUALS, _MULTIPLIERS, ROW_VECTORS = range(5)
_SUMS = 3  # numbers that a loop of `margins` adds to; they come first
_SMOOTHING, STEPS, OBJECTIVE, GAP, NUMBERS = range(_SUMS, _SUMS + 5)

_value_and_gap, _line_derivatives, _advance, _curvature_changes = map(
    as_helper,
    (margins.value_and_gap, margins.line_derivatives, margins.advance, margins.curvature_changes),
)
_dots, _add_rows, _add_products = map(
    as_helper, (passes.dots, passes.add_rows, passes.add_dense_products)
)
_objective_and_gap, _prepare, _improve, _predicted_gain, _penalty_at = map(
    as_helper,
    (lasso.objective_and_gap, lasso.prepare, lasso.improve, lasso.predicted_gain, lasso.penalty_at),
)


class Goal(NamedTuple):
    """The relative gap at which to stop, which is `later_gap` after `spare_steps`."""

    gap: float
    spare_steps: float
    later_gap: float
    most_steps: int


@with_compiled_methods
class SmallProblem(NamedTuple):
    """A `newton.Problem` of dense rows, which are centred if the intercept is free.

    The arrays from `vectors` to `products` start as zeros, but for COEFS, PENALTIES and DUALS.
    Those from `products` to `stage` are as `add_dense_products` takes them.
    """

    X: Array
    margin: MarginRows
    goal: Goal
    score_scale: float  # as in `SmoothedLoss`
    least_curvature: float  # of a free intercept, for a smoothing of one
    vectors: Array  # each laid out as a `coef`
    row_vectors: Array  # [vector, output, row]
    numbers: Array
    numbers_address: int
    curved: Array  # marks the rows that are in `products`
    products: Array
    columns: Array
    listed: Array
    stage: Array
    hessian: Array  # with a row for each coefficient that may move

    def all_rows(self) -> tuple[Part, MarginRows, RowState]:
        """The first arguments of a loop of `margins`."""
        vectors, numbers = self.row_vectors, self.numbers
        numbers[0] = numbers[1] = numbers[2] = 0
        state = RowState(
            vectors[_SCORES], vectors[_MOVES], vectors[DUALS], vectors[_MULTIPLIERS],
            numbers[_SMOOTHING],
        )  # fmt: skip
        return (0, vectors.shape[2] // ROW_LANES, self.numbers_address), self.margin, state

    def evaluate(self) -> tuple[float, float, float]:
        _value_and_gap(*self.all_rows())
        vectors, penalty, gap = self.vectors, 0.0, 0.0
        for k in range(len(self.hessian)):
            slope = vectors[PENALTIES, k] * vectors[COEFS, k]
            gradient = vectors[_GRADIENT, k] = slope - vectors[_DUAL_SUM, k]
            penalty += slope * vectors[COEFS, k]
            gap += gradient * (gradient / vectors[PENALTIES, k]) if vectors[PENALTIES, k] else 0.0
        loss, loss_gap = self.numbers[0], self.numbers[1]
        return loss + penalty / 2, loss_gap, loss_gap + gap / 2 + self.intercept_gap()

    def intercept_gap(self) -> float:
        vectors, last = self.vectors, len(self.hessian) - 1
        if vectors[PENALTIES, last]:
            return 0.0
        return float(abs(vectors[_DUAL_SUM, last]) * (self.score_scale + abs(vectors[COEFS, last])))

    def record(self, objective: float, gap: float) -> bool:
        """As `ConvergenceMonitor` does. The GAP is infinite if a number has overflowed."""
        numbers, relative = self.numbers, gap / objective if objective > 0 else 0.0
        if not objective + gap < inf:
            numbers[GAP] = inf
            return True
        is_met, numbers[GAP] = relative <= self.target_gap(), min(numbers[GAP], relative)
        if is_met or objective <= numbers[OBJECTIVE] * (1 + FULL_PRECISION):
            numbers[OBJECTIVE] = objective
            for k in range(len(self.hessian)):
                self.vectors[BEST, k] = self.vectors[COEFS, k]
        return bool(numbers[GAP] <= self.target_gap() or numbers[STEPS] >= self.goal.most_steps)

    def target_gap(self) -> float:
        goal = self.goal
        return goal.later_gap if self.numbers[STEPS] > goal.spare_steps else goal.gap

    def set_smoothing(self, smoothing: float, update: bool) -> None:
        vectors = self.row_vectors
        for row in range(vectors.shape[2] if update or not self.numbers[_SMOOTHING] else 0):
            vectors[_MULTIPLIERS, 0, row] = vectors[DUALS, 0, row]
        self.numbers[_SMOOTHING] = smoothing
        self.forget_hessian()  # less smoothing magnifies its rounding
        self.advance(0.0)

    def multiplier_gain(self) -> float:
        vectors, margin, gain = self.row_vectors, self.margin, 0.0
        for row in range(len(self.X)):
            move = vectors[DUALS, 0, row] - vectors[_MULTIPLIERS, 0, row]
            gain += margin.costs[row * margin.cost_step] * move * move
        return float(self.numbers[_SMOOTHING] * gain)

    def forget_hessian(self) -> None:
        for row in range(len(self.curved)):
            self.curved[row] = 0

    def fill_hessian(self) -> None:
        """Of the loss. `products` sums cost x z z' over the `curved` rows, by changes if few."""
        numbers, products = self.numbers, self.products
        for last_gain in (1.0, 0.0):
            _curvature_changes(*self.all_rows(), 1.0, last_gain, self.curved)
            if 2 * numbers[1] < numbers[0]:
                break
            for k in range(products.size):
                at(products, 0)[k] = 0.0
        _add_products(
            self.X, 0, len(self.X), self.row_vectors[_MOVES, 0], self.columns,
            self.vectors[_NO_SHIFT], None, self.listed, self.stage, products,
        )  # fmt: skip
        gain = 1 / (self.margin.diagonal + numbers[_SMOOTHING])
        for k in range(len(self.hessian)):
            for m in range(k + 1):
                self.hessian[k, m] = self.hessian[m, k] = gain * products[m, k]

    def find_direction(self) -> float:
        self.fill_hessian()
        factor, vectors, size = self.hessian, self.vectors, len(self.hessian)
        least = self.least_curvature / (self.numbers[_SMOOTHING] or 1.0)
        for k in range(size):
            factor[k, k] += vectors[PENALTIES, k] or least
            vectors[_DIRECTION, k] = -vectors[_GRADIENT, k]
        direction = at(vectors[_DIRECTION], 0)
        algebra.factor_and_solve(factor, size, direction)
        return float(-dot(at(vectors[_GRADIENT], 0), direction, size))

    def begin_line(self) -> tuple[float, float]:
        vectors, linear, quadratic = self.vectors, 0.0, 0.0
        self.score(vectors[_DIRECTION], self.row_vectors[_MOVES, 0])
        for k in range(len(self.hessian)):
            slope = vectors[PENALTIES, k] * vectors[_DIRECTION, k]
            linear += slope * vectors[COEFS, k]
            quadratic += slope * vectors[_DIRECTION, k]
        return linear, quadratic

    def line_derivatives(self, length: float) -> tuple[float, float, float]:
        _line_derivatives(*self.all_rows(), length)
        return self.numbers[0], self.numbers[1], self.numbers[2]

    def take_step(self, length: float) -> None:
        coefs, direction = at(self.vectors[COEFS], 0), at(self.vectors[_DIRECTION], 0)
        add_multiple(coefs, length, direction, len(self.hessian))
        self.advance(length)
        self.numbers[STEPS] += 1

    def begin(self) -> None:
        self.numbers[OBJECTIVE] = self.numbers[GAP] = inf
        vectors, margin = self.row_vectors, self.margin
        self.score(self.vectors[COEFS], vectors[_SCORES, 0])
        for row in range(len(self.X)):
            vectors[_MOVES, 0, row] = margin.costs[row * margin.cost_step] * vectors[DUALS, 0, row]
        self.add_to_dual_sum()

    def score(self, coef: Array, out: Array) -> None:
        _dots((0, len(self.X), 0), self.X, coef, self.X.shape[1], out)

    def advance(self, length: float) -> None:
        _advance(*self.all_rows(), length)
        self.add_to_dual_sum()

    def add_to_dual_sum(self) -> None:
        X, changes = self.X, self.row_vectors[_MOVES, 0]
        _add_rows(X, 0, len(X), changes, X.shape[1], self.listed, self.vectors[_DUAL_SUM])


@with_compiled_methods
class SmallLasso(NamedTuple):
    """A `lasso.Problem` whose working set has every feature. The `model` has the same Hessian."""

    problem: SmallProblem
    model: lasso.Model
    largest_cost: float

    def objective_and_gap(self, inflation: float) -> tuple[float, float]:
        problem, vectors = self.problem, self.problem.vectors
        _value_and_gap(*problem.all_rows())
        objective, gap = _objective_and_gap(
            problem.numbers[0], vectors[COEFS], vectors[PENALTIES], inflation, vectors[_DUAL_SUM]
        )
        return objective, gap + problem.intercept_gap()

    def record(self, objective: float, gap: float) -> bool:
        return self.problem.record(objective, gap)

    def largest_correlation(self) -> float:
        largest = 0.0
        for k in range(self.problem.X.shape[1]):
            largest = max(largest, abs(self.problem.vectors[_DUAL_SUM, k]))
        return largest

    def find_move(self, inflation: float) -> float:
        problem, model, vectors = self.problem, self.model, self.problem.vectors
        problem.forget_hessian()  # the rounding of changes could leave a negative curvature
        problem.fill_hessian()
        for k in range(len(model.x)):
            model.x[k], model.gradient[k] = vectors[COEFS, k], -vectors[_DUAL_SUM, k]
            model.penalties[k] = inflation * vectors[PENALTIES, k]
        first, end = _prepare(model, self.largest_cost), lasso.GOES_ON
        for _ in range(lasso.ROUNDS):
            end = _improve(model, first, end)
            if end == lasso.FINISHED:
                break
        for k in range(len(model.x)):
            vectors[_DIRECTION, k] = model.x[k] - vectors[COEFS, k]
        problem.score(vectors[_DIRECTION], problem.row_vectors[_MOVES, 0])
        return float(_predicted_gain(vectors[COEFS], model.x, model.penalties, vectors[_DUAL_SUM]))

    def objective_at(self, length: float, inflation: float) -> float:
        vectors = self.problem.vectors
        penalty = _penalty_at(vectors[COEFS], vectors[_DIRECTION], length, vectors[PENALTIES])
        return float(self.problem.line_derivatives(length)[0] + inflation * penalty)

    def take_step(self, length: float) -> None:
        self.problem.take_step(length)


@native
def solve_by_newton(problem: SmallProblem, schedule: Smoothing) -> None:
    problem.begin()
    newton.minimise(problem, schedule)


@native
def solve_lasso(small: SmallLasso, may_be_separable: bool) -> None:
    small.problem.begin()
    small.problem.advance(0.0)
    lasso.minimise(small, may_be_separable)
