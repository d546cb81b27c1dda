"""The linear SVMs' losses as their solvers see them; `fastml._native.margins` has the maths."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from fastml._arrays import Array, dot, round_up
from fastml._linear.design import NOTHING, Design
from fastml._native import margins, simplex
from fastml._native.vectors import ROW_LANES


class Loss(ABC):
    """The sum of each row's cost times its loss. Arrays have shape (outputs, padded rows).

    `anchors` and `width` smooth it. `moves` holds a direction for the scores, until `advance`
    replaces it with the change in cost x dual.
    """

    smooth = False

    def __init__(self, design: Design, costs: Array, outputs: int) -> None:
        self.design, self.outputs = design, outputs
        self.costs = self._padded(costs)
        self.scores, self.moves, self.duals = (
            np.zeros((outputs, len(self.costs))) for _ in range(3)
        )
        self.anchors, self.width = self.duals, 0.0
        # A free intercept absorbs the columns' means. Left in, they would make a valley so flat
        # that neither the Hessian nor the gap could see it.
        self.centre: Array | None = None
        self.unit = 1.0  # a typical score

    def centred(self, gradient: Array) -> Array:
        """A gradient as it would be for centred columns."""
        return (
            gradient
            if self.centre is None
            else gradient - gradient[..., -1:] * np.append(self.centre, 0)
        )

    def uncentre(self, move: Array) -> None:
        """Turn a move of the planes for centred columns into one for the columns as they are."""
        if self.centre is not None:
            move[:, -1] -= np.einsum("ij,j->i", move[:, :-1], self.centre)

    def imbalance(self, gradient: Array, planes: Array) -> float:
        """An allowance in the gap while a free intercept's duals do not yet sum to zero."""
        if self.centre is None:
            return 0.0
        return dot(
            np.abs(gradient[:, -1]),
            self.unit + np.abs(np.einsum("ij,j->i", planes, np.append(self.centre, 1))),
        )

    def _padded(self, values: Array) -> Array:
        padded = np.zeros(round_up(self.design.rows, ROW_LANES), values.dtype)
        padded[: len(values)] = values
        return padded

    def score(self, planes: Array, out: Array) -> None:
        for plane, line in zip(planes, out, strict=True):
            self.design.dots(plane, line)

    def combine(self, weights: Array) -> Array:
        return np.array([self.design.combine(line) for line in weights])

    def smooth_at_duals(self, width: float) -> None:
        self.anchors, self.width = self.duals.copy() if width else self.duals, width

    def drift(self) -> float:
        """What moving the anchors to the duals would gain."""
        moved = self.duals - self.anchors
        return self.width * float(np.einsum("ij,ij,j->", moved, moved, self.costs))

    def adopt(self, duals: Array) -> None:
        """Start from these duals, made feasible: the labels may have changed."""
        self.anchors, self.width = np.array([self._padded(line) for line in duals]), 1e100
        self.advance(0.0)
        self.anchors, self.width = self.duals, 0.0

    @abstractmethod
    def measure(self) -> Array:
        """The loss, and its part of the duality gap."""

    @abstractmethod
    def along(self, length: float) -> Array:
        """The smoothed loss and its two derivatives, this far along `moves`."""

    @abstractmethod
    def advance(self, length: float) -> None:
        """Move the scores, and let the duals respond."""

    @abstractmethod
    def hessian(self, size: int) -> Array:
        """Of the smoothed loss, by the first `size` places of each centred plane; a new array."""

    @abstractmethod
    def hessian_operator(self) -> tuple[Callable[[Array], Array], Array]:
        """The Hessian's product with planes, and row weights that give about its diagonal."""

    @abstractmethod
    def coordinate_steps(
        self, order: Array, lengths: Array, bias: float, planes: Array, slack: float, sums: Array
    ) -> None:
        """See `margins.coordinate_steps`."""


class MarginLoss(Loss):
    """Hinge for targets of -1 and +1 if `one_sided`, else epsilon-insensitive; perhaps squared."""

    def __init__(
        self,
        design: Design,
        targets: Array,
        costs: Array,
        *,
        one_sided: bool,
        squared: bool,
        epsilon: float = 0.0,
    ) -> None:
        super().__init__(design, costs, 1)
        self.smooth, limit = squared, np.inf if squared else 1.0
        self.margin = margins.Margin(
            self._padded(targets),
            self.costs,
            epsilon,
            0.5 * squared,
            limit,
            0.0 if one_sided else limit,
        )
        self.curvatures, self._bends = np.zeros(len(self.costs)), np.zeros(len(self.costs))
        self._products: Array | None = (
            None  # the Hessian before the last `advance`, if few rows bent
        )

    def _sum(self, loop: Callable[..., None], *args: Any) -> Array:
        return self.design.team.sum_over_rows(
            lambda start, stop, sums: loop(self.margin, start, stop, *args, sums),
            len(self.costs) // ROW_LANES,
            2 * ROW_LANES,
            (3,),
        )

    def measure(self) -> Array:
        return self._sum(margins.measure, self.scores, self.duals)[:2]

    def along(self, length: float) -> Array:
        return self._sum(margins.along, self.anchors, self.width, self.scores, self.moves, length)

    def advance(self, length: float) -> None:
        curved, bent, _ = self._sum(
            margins.advance, self.anchors, self.width, self.scores, self.moves, length,
            self.duals, self.curvatures, self._bends,
        )  # fmt: skip
        if self._products is not None and 2 * bent < curved:
            self._products += self.design.products(self._bends, shift=self.centre)
        else:
            self._products = None

    def hessian(self, size: int) -> Array:
        if self._products is None:
            self._products = self.design.products(self.curvatures, shift=self.centre)
        return self._products[:size, :size].copy()

    def hessian_operator(self) -> tuple[Callable[[Array], Array], Array]:
        return (
            lambda planes: self.design.combine_residuals(planes[0], NOTHING, self.curvatures)[0][
                None
            ]
        ), self.curvatures[None]

    def coordinate_steps(
        self, order: Array, lengths: Array, bias: float, planes: Array, slack: float, sums: Array
    ) -> None:
        design = self.design
        margins.coordinate_steps(
            design.native,
            order,
            self.margin,
            lengths,
            bias,
            design.features,
            planes,
            self.duals,
            slack,
            sums,
        )


class CrammerSingerLoss(Loss):
    def __init__(self, design: Design, labels: Array, costs: Array, classes: int) -> None:
        super().__init__(design, costs, classes)
        self._rivals = simplex.Rivals(self._padded(labels.astype(np.int64)), self.costs)

    def _sum(self, loop: Callable[..., None], *args: Any) -> Array:
        return self.design.team.sum_over_rows(
            lambda start, stop, sums: loop(
                self._rivals, start, stop, *args, np.empty(2 * self.outputs), sums
            ),
            self.design.rows,
            30 * self.outputs,
            (3,),
        )

    def measure(self) -> Array:
        return self._sum(simplex.measure, self.scores, self.duals)[:2]

    def along(self, length: float) -> Array:
        return self._sum(simplex.along, self.anchors, self.width, self.scores, self.moves, length)

    def advance(self, length: float) -> None:
        self._sum(
            simplex.advance, self.anchors, self.width, self.scores, self.moves, length, self.duals
        )

    def _contests(self) -> tuple[Array, Array]:
        """Which classes share each row's simplex point, and the curvature between any two."""
        sharing = self.duals < (np.arange(self.outputs)[:, None] == self._rivals.labels)
        counts = sharing.sum(axis=0)
        return sharing, self.costs * (counts > 1) / (self.width * np.maximum(counts, 1))

    def hessian(self, size: int) -> Array:
        (sharing, curvatures), blocks = self._contests(), np.zeros((self.outputs, size) * 2)
        for p, q in combinations(range(self.outputs), 2):
            if (both := sharing[p] & sharing[q]).any():
                products = self.design.products(curvatures * both, shift=self.centre)[:size, :size]
                blocks[p, :, p] += products
                blocks[q, :, q] += products
                blocks[p, :, q] = blocks[q, :, p] = -products
        return blocks.reshape(self.outputs * size, -1)

    def hessian_operator(self) -> tuple[Callable[[Array], Array], Array]:
        sharing, curvatures = self._contests()
        counts, moves = sharing.sum(axis=0), np.zeros_like(self.moves)

        def product(planes: Array) -> Array:
            self.score(planes, moves)
            shared = moves * sharing
            return self.combine(sharing * curvatures * (counts * shared - shared.sum(axis=0)))

        return product, sharing * curvatures * (counts - 1)

    def coordinate_steps(
        self, order: Array, lengths: Array, bias: float, planes: Array, slack: float, sums: Array
    ) -> None:
        design, work = self.design, np.empty(2 * self.outputs)
        simplex.coordinate_steps(
            design.native,
            order,
            self._rivals,
            lengths,
            bias,
            design.features,
            planes,
            self.duals,
            slack,
            work,
            sums,
        )
