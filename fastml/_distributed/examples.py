"""Training rows that stay on their workers, and a linear SVM's loss as the sum of theirs."""

from collections.abc import Callable

import numpy as np

from fastml._arrays import Array, Matrix, stacked, thinned, uniform
from fastml._distributed.remote_objects import RemoteObjects, ShardArrays
from fastml._linear.design import DataShape, Design
from fastml._linear.examples import Answer, Examples, LossSpec, Part
from fastml._linear.losses import Loss, LossWithHessian
from fastml._runtime.threads import ThreadPool

_SAMPLE_ROWS = 512  # from all parts together
_FETCHED_ROWS, _FETCHED_ENTRIES = 1 << 16, 1 << 21  # a pass over fewer is mostly its round trip


def as_part(shard: tuple[ShardArrays, int], firsts: Array) -> Part:
    """One thread serves each part: a worker runs its partitions side by side."""
    (X, y, weights, classes), place = shard
    weights = uniform(1.0, len(y)) if weights is None else weights
    return Part(Design(X, ThreadPool(1)), y, weights, classes, int(firsts[place]))


class Partitions(Examples):
    def __init__(self, parts: RemoteObjects, pool: ThreadPool) -> None:
        self.parts = parts
        rows, features, entries = np.array(parts.ask(_size)).T
        self.design = DataShape(int(rows.sum()), int(features[0]), int(entries.sum()), pool)
        self.design.worth_threads = False

    def each(self, function: Callable[..., Answer], *args: object) -> list[Answer]:
        return self.parts.ask(function, *args)

    def view(self, function: Callable[..., Part], *args: object) -> Examples:
        return Partitions(self.parts.derive(function, *args), self.design.pool)

    def loss(self, spec: LossSpec, factor: float, centre: Array | None) -> LossWithHessian:
        return SummedLoss(self.parts.derive(Part.loss, spec, factor, centre), self.design, centre)

    def sample(self) -> Matrix:
        return stacked(self.each(_sample, 1 + _SAMPLE_ROWS // len(self.parts)))

    def fetched(self, step: int) -> Part | None:
        if self.design.rows > step * _FETCHED_ROWS or self.design.entries > step * _FETCHED_ENTRIES:
            return None
        tables, targets, weights, has_classes = zip(*self.each(_every, step), strict=True)
        y, classes = np.concatenate(targets), None
        if has_classes[0]:
            classes, y = np.unique(y, return_inverse=True)
        return Part(Design(stacked(tables), self.design.pool), y, np.concatenate(weights), classes)


def _size(part: Part) -> tuple[int, int, int]:
    return part.design.rows, part.design.features, part.design.entries


def _sample(part: Part, most: int) -> Matrix:
    return thinned(part.sample(), most)


def _every(part: Part, step: int) -> tuple[Matrix, Array, Array, bool]:
    rows = part.every(step)
    y = part.y[rows] if part.classes is None else part.classes[part.y[rows]]
    return part.X[rows], y, part.weights[rows], part.classes is not None


def _call(loss: Loss, method: str, *args: object) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):  # the solver checks what it is sent
        return getattr(loss, method)(*args)


def _moved(loss: Loss, method: str, *args: object) -> tuple[Array, Array]:
    """The questions that always follow a move are answered with it, to save their round trips."""
    return _call(loss, method, *args), np.append(
        loss.value_and_gap(), _call(loss, "multiplier_gain")
    )


def _properties(loss: Loss) -> tuple[int, bool, float]:
    return loss.outputs, loss.smooth, loss.mass


class SummedLoss(LossWithHessian):
    def __init__(self, losses: RemoteObjects, design: DataShape, centre: Array | None) -> None:
        self._losses, self.design, self.centre = losses, design, centre
        outputs, smooth, masses = zip(*losses.ask(_properties), strict=True)
        self.outputs, self.smooth, self.mass = outputs[0], smooth[0], sum(masses)

    def _ask(self, method: str, *args: object) -> Array:
        return np.sum(self._losses.ask(_call, method, *args), axis=0)

    def _change(self, method: str, *args: object) -> Array:
        return np.sum(self._losses.change(_call, method, *args), axis=0)

    def _move(self, method: str, *args: object) -> Array:
        dual_sums, values = zip(*self._losses.change(_moved, method, *args), strict=True)
        self._values = np.sum(values, axis=0)
        return np.sum(dual_sums, axis=0)

    def start_at(self, coefs: Array) -> Array:
        return self._move("start_at", coefs.copy())

    def advance(self, length: float) -> Array:
        return self._move("advance", length)

    def value_and_gap(self) -> Array:
        return self._values[:2]

    def multiplier_gain(self) -> float:
        return float(self._values[2])

    def set_direction(self, direction: Array) -> None:
        self._losses.tell(_call, "set_direction", direction.copy())

    def set_smoothing(self, smoothing: float, update: bool) -> None:
        self.smoothing = smoothing
        self._losses.tell(_call, "set_smoothing", smoothing, update)

    def line_derivatives(self, length: float) -> Array:
        return self._ask("line_derivatives", length)

    def lengths(self) -> Array:
        return self._ask("lengths")

    def hessian(self, size: int, most_rows: float = np.inf) -> Array:
        return self._change("hessian", size, most_rows / len(self._losses))

    def hessian_diagonal(self) -> Array:
        return self._change("hessian_diagonal")

    def hessian_times(self, coefs: Array) -> Array:
        return self._ask("hessian_times", coefs.copy())
