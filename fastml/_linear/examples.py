"""A linear model's training rows with their targets, on this machine or spread over many."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import scipy.sparse as sp

from fastml._arrays import Array, Matrix, is_uniform, nonzero_places
from fastml._linear.design import DataShape, Design, DesignOperator
from fastml._linear.losses import Loss, LossWithHessian
from fastml._runtime.threads import ThreadPool

# The loss of a part's rows, with their costs multiplied by a factor. It travels to workers.
LossSpec = Callable[["Part", float], Loss]
Answer = TypeVar("Answer")


class Examples(ABC):
    """Functions given to these methods take a `Part` first, and must be picklable."""

    design: DataShape

    @abstractmethod
    def each(self, function: Callable[..., Answer], *args: object) -> list[Answer]:
        """The function's result on each part, in the rows' order."""

    @abstractmethod
    def view(self, function: Callable[..., "Part"], *args: object) -> "Examples":
        """The parts that the function makes of these."""

    @abstractmethod
    def loss(self, spec: LossSpec, factor: float, centre: Array | None) -> LossWithHessian: ...

    @abstractmethod
    def sample(self) -> Matrix:
        """A few evenly spread rows of those that have weight."""

    def total(self, function: Callable[..., float], *args: object) -> float:
        first, *others = self.each(function, *args)
        return sum(others, first)

    def sample_mean(self) -> Array:
        return np.asarray(self.sample().mean(axis=0)).ravel()

    def on(self, pool: ThreadPool) -> "Examples":
        """The same rows, for another pool."""
        return self

    def fetched(self, step: int) -> "Part | None":
        """Every `step`-th row, if the rows are elsewhere and so few are better worked on here."""
        return None


@dataclass
class Part(Examples):
    """With `classes`, y holds places among them. `first` is the first row's number among all."""

    design: DesignOperator
    y: Array
    weights: Array
    classes: Array | None = None
    first: int = 0

    def each(self, function: Callable[..., Answer], *args: object) -> list[Answer]:
        return [function(self, *args)]

    def view(self, function: Callable[..., "Part"], *args: object) -> "Part":
        return function(self, *args)

    def loss(self, spec: LossSpec, factor: float, centre: Array | None) -> Loss:
        loss = spec(self, factor)
        loss.centre = centre
        return loss

    def sample(self) -> Matrix:
        return self.design.sample(self.weights)

    def on(self, pool: ThreadPool) -> "Part":
        return self if pool is self.design.pool else replace(self, design=self.design.on(pool))

    @property
    def X(self) -> Matrix:
        assert isinstance(self.design, Design)
        return self.design.X

    @cached_property
    def mass(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def shares(self) -> Array:
        """Of this part's mass."""
        return self.weights / self.mass

    @cached_property
    def targets(self) -> Array:
        return np.require(self.y, np.float64, ["C", "A", "W"])

    def every(self, step: int) -> slice:
        """Every `step`-th of all rows, however they are split into parts."""
        return slice(min(-self.first % step, self.design.rows - 1), None, step)

    def thinned(self, step: int) -> "Part":
        assert isinstance(self.design, Design)
        rows = self.every(step)
        return Part(self.design.take(rows), self.y[rows], self.weights[rows], self.classes)

    def without_unused_features(self) -> "tuple[Part, Array]":
        """For sparse rows. Also returns the features that are kept, with the first in any case."""
        X = self.X
        assert not isinstance(X, np.ndarray)
        places = np.zeros(X.shape[1], X.indices.dtype)
        places[X.indices] = places[0] = 1
        kept = nonzero_places(places)
        places[kept] = np.arange(len(kept))
        X = sp.csr_array((X.data, places[X.indices], X.indptr), shape=(X.shape[0], len(kept)))
        return replace(self, design=Design(X, self.design.pool)), kept

    def by_class(self, names: Array, table: Array) -> Array:
        """A table with an entry for each of the sorted `names`, cut down to this part's classes."""
        assert self.classes is not None
        return table[names.searchsorted(self.classes)]

    def class_totals(self) -> tuple[Array | None, Array]:
        if is_uniform(self.weights) and self.y.max() == 1:  # counting is ten times as quick
            ones = np.count_nonzero(self.y)
            return self.classes, np.array([len(self.y) - ones, ones]) * self.weights[0]
        if is_uniform(self.weights):
            return self.classes, np.bincount(self.y) * self.weights[0]
        return self.classes, np.bincount(self.y, self.weights)

    def weight_range(self) -> tuple[float, float]:
        """Of those above zero."""
        weights = self.weights[:1] if is_uniform(self.weights) else self.weights
        return weights.min(where=weights > 0, initial=np.inf), weights.max()


def class_totals(examples: Examples) -> tuple[Array, Array]:
    """The sorted classes, and the weight of each."""
    classes, totals = map(np.concatenate, zip(*examples.each(Part.class_totals), strict=True))
    if isinstance(examples, Part):
        return classes, totals
    names, places = np.unique(classes, return_inverse=True)
    return names, np.bincount(places, totals)


def weight_range(examples: Examples) -> Array:
    lows, highs = zip(*examples.each(Part.weight_range), strict=True)
    return np.array([min(lows), max(highs)])
