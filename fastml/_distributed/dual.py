"""Exact fits on partitions: the ordinary solver, with an operator whose rows lie on workers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastml._arrays import Array
from fastml._distributed.examples import Partitions
from fastml._distributed.operator import PartitionedOperator
from fastml._dual.machines import Classification, Regression
from fastml._dual.problem import Settings
from fastml._kernels.functions import Kernel
from fastml._kernels.model import KernelFit
from fastml._linear.examples import Examples, Part
from fastml._multiclass.calibration import Calibration
from fastml._multiclass.exact import ExactProblem, ExactSolver
from fastml._multiclass.pairs import ClassCosts, ClassPairs, require_room_for_pairs
from fastml._runtime.memory import require_memory

_BYTES_PER_ROW = 300  # of the solver's vectors, on the client


def _numbers(part: Part) -> Array:
    return part.first + np.arange(part.design.rows)


def _labelled(part: Part, names: Array, costs: Array) -> tuple[Array, Array, Array]:
    labels = part.by_class(names, np.cumsum(costs > 0) - 1)[part.y]
    return _numbers(part), labels, part.by_class(names, costs)[part.y] * part.weights


def _with_targets(part: Part, C: float) -> tuple[Array, Array, Array]:
    return _numbers(part), part.targets, C * part.weights


class OnPartitions:
    def __init__(self, examples: Examples, kernel: Kernel, settings: Settings) -> None:
        assert isinstance(examples, Partitions)
        self._examples, self._kernel, self._settings = examples, kernel, settings
        rows = examples.design.rows
        require_memory(_BYTES_PER_ROW * rows, f"An exact fit of {rows:,} rows", "Set n_landmarks.")

    def classification(self, classes: ClassCosts, calibration: Calibration | None) -> KernelFit:
        assert calibration is None
        numbers, labels, bounds = self._gathered(_labelled, *classes)
        labels, names = labels[bounds > 0].astype(np.intp), classes.kept
        require_room_for_pairs(len(names), len(labels), (len(names) - 1) * len(labels))
        problem = ExactProblem(Classification(), ClassPairs(labels, names), np.ones(len(labels)))
        return self._fit(problem, numbers, bounds)

    def regression(self, C: float, epsilon: float) -> KernelFit:
        numbers, targets, bounds = self._gathered(_with_targets, C)
        pairs = ClassPairs.single(int(np.count_nonzero(bounds)), "regression")
        problem = ExactProblem(Regression(epsilon), pairs, targets[bounds > 0])
        return self._fit(problem, numbers, bounds)

    def _gathered(self, function: Callable[..., tuple[Array, ...]], *args: object) -> list[Array]:
        answers = self._examples.each(function, *args)
        return [np.concatenate(pieces) for pieces in zip(*answers, strict=True)]

    def _fit(self, problem: ExactProblem, numbers: Array, bounds: Array) -> KernelFit:
        """The problem has only the rows whose bound is not zero."""
        used, settings = np.flatnonzero(bounds), self._settings
        operator = PartitionedOperator.of(self._kernel, self._examples, used, settings.cache_bytes)
        solver = ExactSolver(problem, operator, bounds[None, used], np.ones(1), settings)
        solutions = solver.solve(self._examples.design.pool)[0][0]
        # Only the support vectors come here, and one row besides, so that there is some table.
        rows, pairs = np.union1d(solutions.support(), 0), problem.pairs
        fit = replace(
            solutions,
            pairs=ClassPairs(pairs.labels[rows], pairs.names),
            coefficients=solutions.coefficients[:, rows],
        ).exact_fit(operator.training_set(rows), self._examples.design.pool)
        return replace(fit, support=numbers[used[rows[fit.support]]])
