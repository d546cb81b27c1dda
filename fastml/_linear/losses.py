"""The linear SVMs' losses as their solvers see them; `_loops.margins` has the maths."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import combinations
from types import ModuleType

import numpy as np

from fastml._arrays import Array, dot, inner, nonzero_places, scattered, uniform
from fastml._jit.simd import ROW_LANES
from fastml._linear._loops import margins, simplex
from fastml._linear._loops.margins import RowState
from fastml._linear.design import DataShape, Design, DesignOperator


class SmoothedLoss(ABC):
    """The sum of each row's cost times its loss, smoothed around the Lagrange multipliers.

    This is all that Newton's method sees. Every answer is a sum over rows, so the rows may lie
    anywhere. The *dual sum* is that of cost x dual x row: minus the smoothed loss's gradient.
    """

    design: DataShape
    outputs: int
    mass: float  # the sum of the costs
    smooth = False  # whether it is differentiable as it is
    smoothing = 0.0
    narrowing = 4.0  # the factor by which the smoothing falls after an easy round
    # A free intercept absorbs the columns' means. Left in, they would make a valley so flat that
    # neither the Hessian nor the gap could see it.
    centre: Array | None = None
    score_scale = 1.0  # a typical score

    @property
    def has_duals(self) -> bool:
        """Whether a fit would start from duals other than zero."""
        return False

    def centred(self, gradient: Array) -> Array:
        """A gradient as it would be for centred columns."""
        if self.centre is None:
            return gradient
        return gradient - gradient[..., -1:] * np.append(self.centre, 0)

    def uncentre(self, move: Array) -> None:
        """Turn a search direction for centred columns into one for the columns as they are."""
        if self.centre is not None:
            move[:, -1] -= np.einsum("ij,j->i", move[:, :-1], self.centre)

    def gradient_gap(self, gradient: Array, penalties: Array, coefs: Array) -> float:
        """The part of the duality gap that is not the loss's own, under an L2 penalty."""
        if self.centre is None:
            return inner(gradient, gradient / penalties) / 2
        centred = self.centred(gradient)[:, :-1]
        return inner(centred, centred) / 2 + self.intercept_gap(gradient, coefs)

    def lagging_intercept_gap(self, totals: Array, penalty: float, coefs: Array) -> float:
        """`gradient_gap` without a pass over the weights, where those equal the dual sum.

        `totals` is the intercepts' column of that sum.
        """
        slopes = penalty * coefs[:, -1] - totals
        if self.centre is None:
            return dot(slopes, slopes) / penalty / 2
        allowance = self.intercept_gap(slopes[:, None], coefs)
        return dot(slopes, slopes) * dot(self.centre, self.centre) / 2 + allowance

    def intercept_gap(self, gradient: Array, coefs: Array) -> float:
        """An allowance in the gap while a free intercept's duals do not yet sum to zero."""
        if self.centre is None:
            return 0.0
        central_scores = np.einsum("ij,j->i", coefs, np.append(self.centre, 1))
        return dot(np.abs(gradient[:, -1]), self.score_scale + np.abs(central_scores))

    @abstractmethod
    def start_at(self, coefs: Array) -> Array:
        """Score the rows. Returns the dual sum."""

    @abstractmethod
    def set_direction(self, direction: Array) -> None:
        """Set the search direction for `line_derivatives`, and for the next `advance`."""

    @abstractmethod
    def value_and_gap(self) -> Array:
        """The loss, and its part of the duality gap."""

    @abstractmethod
    def line_derivatives(self, length: float) -> Array:
        """The smoothed loss and its two derivatives, this far along the direction."""

    @abstractmethod
    def advance(self, length: float) -> Array:
        """Move the scores, and maximise over the duals. Returns the change in the dual sum."""

    @abstractmethod
    def set_smoothing(self, smoothing: float, update: bool) -> None:
        """If `update`, the duals become the multipliers. `advance` must follow."""

    @abstractmethod
    def multiplier_gain(self) -> float:
        """What moving the multipliers to the duals would gain."""

    @abstractmethod
    def lengths(self) -> Array:
        """The sum of cost x squared length, and the number of rows that have a cost."""


class LossWithHessian(SmoothedLoss):
    """A sum over rows that are at hand, here or on workers."""

    @abstractmethod
    def hessian(self, size: int, most_rows: float = np.inf) -> Array:
        """Of the smoothed loss, by the first `size` places of each centred `coef`; a new array.

        It may be estimated from about `most_rows` of the rows that have curvature.
        """

    @abstractmethod
    def hessian_diagonal(self) -> Array:
        """Roughly, as weights and intercepts. It also prepares `hessian_times`."""

    @abstractmethod
    def hessian_times(self, coefs: Array) -> Array: ...


class Loss(LossWithHessian):
    """For rows on this machine. Arrays have shape (outputs, padded rows).

    `moves` holds the scores' direction from `set_direction` to `advance`; else it is scratch.
    """

    design: DesignOperator
    compiled: margins.MarginRows | simplex.LabelledRows  # the targets and costs, for `_loops`
    _loops: ModuleType  # has value_and_gap, line_derivatives and advance

    def __init__(self, design: DesignOperator, costs: Array, outputs: int) -> None:
        self.design, self.outputs, self.costs = design, outputs, costs
        self.scores, self.moves, self.duals = (np.zeros((outputs, len(costs))) for _ in range(3))
        self.multipliers = self.duals

    @cached_property
    def mass(self) -> float:  # type: ignore[override]
        return float(self.costs[: self.design.rows].sum())

    @property
    def has_duals(self) -> bool:
        return bool(self.duals.any())

    def score(self, coefs: Array, out: Array) -> None:
        for coef, row in zip(coefs, out, strict=True):
            self.design.dots(coef, row)

    def dual_sum(self) -> Array:
        if not self.has_duals:
            return self.design.zero_coefs(self.outputs)
        return self._combine(np.multiply(self.costs, self.duals, out=self.moves))

    def start_at(self, coefs: Array) -> Array:
        if coefs.any() or self.scores.any():
            self.score(coefs, self.scores)
        return self.dual_sum()

    def set_direction(self, direction: Array) -> None:
        self.score(direction, self.moves)

    def value_and_gap(self) -> Array:
        return self._sum(self._loops.value_and_gap)[:2]

    def line_derivatives(self, length: float) -> Array:
        return self._sum(self._loops.line_derivatives, length)

    def advance(self, length: float) -> Array:
        self._sum(self._loops.advance, length)
        return self._combine(self.moves)

    def set_smoothing(self, smoothing: float, update: bool) -> None:
        self.smoothing = smoothing
        if not smoothing:
            self.multipliers = self.duals
        elif self.multipliers is self.duals:
            self.multipliers = self.duals.copy()
        elif update:
            self.multipliers[:] = self.duals

    def multiplier_gain(self) -> float:
        moved = np.subtract(self.duals, self.multipliers, out=self.moves)
        return self.smoothing * float(np.einsum("ij,ij,j->", moved, moved, self.costs))

    def lengths(self) -> Array:
        assert isinstance(self.design, Design)
        costs = self.costs[: self.design.rows]
        return np.array([dot(costs, self.design.squared_lengths()), np.count_nonzero(costs)])

    def set_duals(self, duals: Array) -> None:
        """Start from these duals, made feasible: the labels may have changed."""
        self.duals[:, : self.design.rows], self.smoothing = duals, 1e100
        self.multipliers = self.duals.copy()
        self._sum(self._loops.advance, 0.0)
        self.set_smoothing(0.0, True)

    def _combine(self, weights: Array) -> Array:
        return np.array([self.design.combine(row) for row in weights])

    def _diagonal(self, row_weights: Array) -> Array:
        design = self.design
        assert isinstance(design, Design)
        return np.array(
            [np.append(design.column_squares(w), w[: design.rows].sum()) for w in row_weights]
        )

    def _state(self) -> RowState:
        return RowState(self.scores, self.moves, self.duals, self.multipliers, self.smoothing)

    @abstractmethod
    def _sum(self, loop: Callable[..., None], *args: object) -> Array:
        """The sums that one of `_loops` makes over all rows."""


class MarginLoss(Loss):
    """Hinge if `one_sided`, else epsilon-insensitive; perhaps squared.

    `targets` comes from `DataShape.per_row`, as does `costs` unless it is one number for all rows.
    """

    compiled: margins.MarginRows
    _loops = margins

    def __init__(
        self, design: DesignOperator, targets: Array, costs: Array | float, *, one_sided: bool,
        squared: bool, epsilon: float = 0.0,
    ) -> None:  # fmt: skip
        table, step = (np.full(ROW_LANES, costs), 0) if isinstance(costs, float) else (costs, 1)
        super().__init__(design, table if step else uniform(table[0], len(targets)), 1)
        self.smooth, limit = squared, np.inf if squared else 1.0
        self.compiled = margins.MarginRows(
            targets, table, step, epsilon, 0.5 * squared, limit, 0.0 if one_sided else limit
        )
        # The last Hessian, the rows that had a curvature in it, and that curvature over their cost.
        self._products: Array | None = None
        self._curved, self._gain = np.zeros(len(targets), np.int8), 0.0
        self._changes: dict[float, Array] = {}  # of the dual sum, by the length of the next advance
        self._draws = 0  # each sample of rows differs, so that an average of Hessians gains by it

    def start_at(self, coefs: Array) -> Array:
        if not self._looks_ahead:
            return super().start_at(coefs)
        self._score_ahead(coefs, 0.0)
        return self.dual_sum()

    def set_direction(self, direction: Array) -> None:
        if self._looks_ahead:
            self._score_ahead(direction, 1.0)
        else:
            super().set_direction(direction)

    def advance(self, length: float) -> Array:
        change, self._changes = self._changes.get(length), {}
        if change is None or self.smoothing:
            return super().advance(length)
        self._sum(margins.advance, length)
        return change

    @property
    def _looks_ahead(self) -> bool:
        """Whether a step is likely to be whole, and reading the rows is most of its cost."""
        is_dense = isinstance(self.design, Design) and not self.design.sparse
        return is_dense and self.smooth and not self.smoothing

    def _score_ahead(self, coefs: Array, length: float) -> None:
        """The scores, or the moves. The same pass prepares an `advance` by 0 or by 1."""
        design, state = self.design, self._state()
        assert isinstance(design, Design)

        def work(start: int, stop: int, sums: Array) -> None:
            margins.score_and_add_changes(
                design.native, self.compiled, start, stop, state, coefs[0],
                (design.rows, design.features), length, sums[0],
            )  # fmt: skip

        groups, cycles = len(self.costs) // ROW_LANES, 1.5 * ROW_LANES * design.row_cycles
        self._changes = {
            length: design.pool.sum_over_rows(work, groups, cycles, (1, design.coef_size))
        }

    def _sum(self, loop: Callable[..., None], *args: object) -> Array:
        arguments, groups = (self.compiled, self._state(), *args), len(self.costs) // ROW_LANES
        return self.design.pool.add_up(loop, arguments, groups, 2 * ROW_LANES, 3)

    def _curvature_changes(self, last_gain: float) -> Array:
        self._gain = 1 / (self.compiled.diagonal + self.smoothing)
        return self._sum(margins.curvature_changes, self._gain, last_gain, self._curved)

    def curvatures(self) -> Array:
        """Each row's second derivative, in the scratch space."""
        self._curvature_changes(0.0)
        self._products = None
        return self.moves[0]

    def hessian(self, size: int, most_rows: float = np.inf) -> Array:
        """It also prepares `hessian_times`."""
        last, self._products = self._products, None
        curved, changed, _ = self._curvature_changes(0.0 if last is None else self._gain)
        if last is not None and 2 * changed < curved and changed <= most_rows:
            products = last + self.design.products(self.moves[0], shift=self.centre)
            self.curvatures()
        else:
            weights = self.moves[0] if last is None else self.curvatures()
            if curved > most_rows:
                self._draws += 1
                drawn = _drawn(weights, most_rows, self._draws)
                return self.design.products(drawn, shift=self.centre)[:size, :size]
            products = self.design.products(weights, shift=self.centre)
        self._products = products
        return products[:size, :size].copy()

    def hessian_diagonal(self) -> Array:
        return self._diagonal(self.curvatures()[None])

    def hessian_times(self, coefs: Array) -> Array:
        return self.design.combine_residuals(coefs[0], None, self.moves[0])[0][None]


def _drawn(weights: Array, count: float, draw: int) -> Array:
    """About `count` of them, the heavier the likelier, each standing for those left out."""
    used, drawn = nonzero_places(weights), np.zeros(len(weights))
    chances = np.minimum(1, count * weights[used] / weights[used].sum())
    chosen = scattered(used + draw * len(weights)) < chances
    drawn[used[chosen]] = weights[used[chosen]] / chances[chosen]
    return drawn


class CrammerSingerLoss(Loss):
    compiled: simplex.LabelledRows
    _loops = simplex

    def __init__(self, design: DesignOperator, labels: Array, costs: Array, classes: int) -> None:
        super().__init__(design, costs, classes)
        self.compiled = simplex.LabelledRows(labels, costs)

    def _sum(self, loop: Callable[..., None], *args: object) -> Array:
        arguments, design = (self.compiled, self._state(), *args), self.design
        size, cycles = simplex.SUMS + 2 * self.outputs, 30 * self.outputs
        return design.pool.add_up(loop, arguments, design.rows, cycles, size)[: simplex.SUMS]

    def _curved_rows(self) -> simplex.CurvedRows:
        sharing = self.duals < (np.arange(self.outputs)[:, None] == self.compiled.labels)
        counts = sharing.sum(axis=0)
        rows = nonzero_places(self.costs * (counts > 1))
        return simplex.CurvedRows(
            rows, sharing.T[rows], self.costs[rows] / (self.smoothing * counts[rows])
        )

    def hessian(self, size: int, most_rows: float = np.inf) -> Array:
        rows, sharing, curvatures = self._curved_rows()
        blocks, weights = np.zeros((self.outputs, size) * 2), np.zeros(len(self.costs))
        for p, q in combinations(range(self.outputs), 2):
            if (both := sharing[:, p] & sharing[:, q]).any():
                weights[rows] = curvatures * both
                products = self.design.products(weights, shift=self.centre)[:size, :size]
                blocks[p, :, p] += products
                blocks[q, :, q] += products
                blocks[p, :, q] = blocks[q, :, p] = -products
        return blocks.reshape(self.outputs * size, -1)

    def hessian_diagonal(self) -> Array:
        rows, sharing, curvatures = self._curved = self._curved_rows()
        self.moves.fill(0)
        self.moves[:, rows] = sharing.T * curvatures * (sharing.sum(axis=1) - 1)
        return self._diagonal(self.moves)

    def hessian_times(self, coefs: Array) -> Array:
        design, curved, (classes, pitch) = self.design, self._curved, coefs.shape
        assert isinstance(design, Design)

        def work(start: int, stop: int, sums: Array) -> None:
            simplex.add_hessian_times(
                design.native, curved, start, stop, coefs, design.features, sums
            )

        mean_sharing = np.count_nonzero(curved.sharing) / max(1, len(curved.rows))
        cycles = classes + mean_sharing * design.row_cycles
        shape = classes + math.ceil(classes / pitch), pitch
        return design.pool.sum_over_rows(work, len(curved.rows), cycles, shape)[:classes]
