"""Kernel machines on landmarks: linear SVMs with a free intercept, on the Nyström features."""

import math
import warnings
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from fastml._arrays import Array, all_finite, mixed_order
from fastml._dual.problem import Settings, Solution
from fastml._kernels.functions import Kernel, require_finite
from fastml._kernels.model import KernelFit
from fastml._linear.examples import Examples, LossSpec, Part
from fastml._linear.loss_specs import EpsilonInsensitive, Hinge
from fastml._linear.moments import TargetMoments, require_no_underflow
from fastml._multiclass.calibration import Calibration
from fastml._multiclass.pairs import ClassCosts, ClassPairs, require_room_for_pairs, solve_pairs
from fastml._multiclass.solutions import Solutions
from fastml._nystrom.basis import Basis, axes_of
from fastml._nystrom.landmarks import draw_landmarks
from fastml._nystrom.small_pairs import SmallPairs, has_small_pairs
from fastml._nystrom.solver import Expansion, LandmarkSolver, Task
from fastml._runtime.memory import affordable
from fastml._runtime.outcome import Outcome
from fastml._runtime.threads import ThreadPool

_TIGHTER = 0.1  # of tol: the linear solvers' default is this much tighter than SMO's
_MOST_STEPS = 1000  # without max_iter; as for LinearSVC
_FOLD_TOL = 1e-2  # the choice of folds moves a decision value far more
_ROUNDING = 1e-14  # in a score, of the sizes of its terms


class OnLandmarks:
    def __init__(
        self, examples: Examples, kernel: Kernel, settings: Settings, count: int, seed: int,
        bytes_for_pairs: int,
    ) -> None:  # fmt: skip
        """`bytes_for_pairs` takes the place of the cache for `SmallPairs`."""
        self._bytes_for_pairs = bytes_for_pairs
        self._examples, self._kernel, self._settings = examples, kernel, settings
        self._landmarks = draw_landmarks(examples, count, seed)
        vectors = self._landmarks.vectors
        self._order = mixed_order(vectors.shape[0])  # so that the leading ones are a fair sample
        self._from_axes: Array | None = None
        points = vectors[self._order]
        if kernel.kind == "linear" and isinstance(vectors, np.ndarray) and vectors.any():
            points, self._from_axes = axes_of(vectors)
        self._basis = Basis.of(kernel, points, examples.design.pool)
        bytes_per_row = affordable(settings.cache_bytes) / examples.design.rows
        self._solver = LandmarkSolver(kernel, self._basis, bytes_per_row)
        self._results: dict[int, Expansion] = {}

    @property
    def squares_the_scales(self) -> bool:
        """Whether small columns can be lost beside large ones, in the landmarks' kernel matrix."""
        return not self._kernel.function.is_bounded and self._from_axes is None

    def classification(self, classes: ClassCosts, calibration: Calibration | None) -> KernelFit:
        kept, count = classes.kept, len(self._landmarks.numbers)
        require_room_for_pairs(
            len(kept), self._examples.design.rows, math.comb(len(kept), 2) * count
        )
        # A landmark from a class without weight still serves; it is listed with a neighbour.
        pairs = ClassPairs(np.searchsorted(kept[:-1], self._landmarks.classes), kept)

        def solve_pair(pair: int, pool: ThreadPool) -> bool:
            signs = classes.signs(pairs, pair)
            task = self._task(pairs.title(pair), Hinge(classes.names, signs, classes.costs, False))
            task = replace(task, classes=(classes.names, signs != 0), start=self._results.get(pair))
            result = self._results[pair] = self._solver.solve(self._examples.on(pool), task)
            if calibration:
                start = result._replace(steps=0)
                self._calibrate(calibration, pair, pool, replace(task, start=start))
            return result.outcome is Outcome.MAX_TIME

        pool, part, settings = self._examples.design.pool, self._examples, self._settings
        if isinstance(part, Part) and has_small_pairs(part.design.rows, len(kept), settings):
            settings = replace(settings, cache_bytes=affordable(self._bytes_for_pairs))
            small = SmallPairs(part, classes, pairs, self._kernel, self._basis, settings)
            self._results = small.solve(_TIGHTER * settings.tol, calibration, pool)
        solve_pairs(solve_pair, np.delete(np.arange(len(pairs)), list(self._results)), pool)
        return self._fit(pairs, calibration)

    def regression(self, C: float, epsilon: float) -> KernelFit:
        target = TargetMoments.of(self._examples)
        require_no_underflow(self._examples, target, epsilon)
        task = self._task("regression", EpsilonInsensitive(C, target.mean, epsilon, False))
        result = self._solver.solve(self._examples, replace(task, score_scale=target.deviation))
        self._results[0] = result._replace(intercept=result.intercept + target.mean)
        return self._fit(ClassPairs.single(len(self._landmarks.numbers), task.title))

    def novelty(self, nu: float) -> KernelFit:
        """With duals that add up to one:  minimise |w|² / 2 + b + sum of cost x (top - score)+

        `top`, the kernel's largest value, only shifts b so that the objective is positive.
        """
        assert isinstance(self._examples, Part)
        mass, top = nu * self._examples.mass, self._basis.largest_value
        task = self._task("novelty", EpsilonInsensitive(1 / mass, -top, 0.0, False, one_sided=True))
        task = replace(task, intercept_cost=1.0, score_scale=top)
        result = self._solver.solve(self._examples, task)
        result = result._replace(weights=mass * result.weights, intercept=0.0)  # LIBSVM's scale
        scores = self._solver.scores(self._solver.rows_of(self._examples, task), result)
        order = np.argsort(scores)
        outliers = int(np.searchsorted(self._examples.weights[order].cumsum(), mass, "right"))
        rounding = _ROUNDING * top * np.abs(self._basis.coefficients(result.weights)).sum()
        intercept = rounding - scores[order[min(outliers, len(order) - 1)]]
        self._results[0] = result._replace(intercept=intercept)
        if intercept >= 0:
            warnings.warn(
                "The landmarks leave so many rows uncovered that rows far from all data count as "
                "inliers. Raise n_landmarks or nu, or lower gamma.",
                stacklevel=2,
            )
        return self._fit(ClassPairs.single(len(self._landmarks.numbers), task.title))

    def _task(self, title: str, loss: LossSpec) -> Task:
        settings = self._settings
        steps = _MOST_STEPS if settings.max_iter < 0 else settings.max_iter
        return Task(title, loss, _TIGHTER * settings.tol, steps, settings.verbose)

    def _calibrate(self, calibration: Calibration, pair: int, pool: ThreadPool, task: Task) -> None:
        """Each fold's model starts from the model of all rows."""
        task, solver = replace(task, tol=_FOLD_TOL, verbose=False), self._solver
        rows = solver.rows_of(self._examples.on(pool), task)
        assert isinstance(rows, Part)

        def refit(weights: Array) -> Array:
            return solver.scores(rows, solver.improve(replace(rows, weights=weights), task))

        calibration.add_by_refits(pair, rows.weights, refit)

    def _fit(self, pairs: ClassPairs, calibration: Calibration | None = None) -> KernelFit:
        """`pairs` are those of the landmarks."""
        basis, (numbers, vectors, _) = self._basis, self._landmarks
        solutions, on_points = (
            Solutions.blank(pairs, len(pairs)),
            np.zeros((len(pairs), basis.size)),
        )
        for pair, (own, intercept, steps, gap, outcome) in self._results.items():
            on_points[pair] = basis.coefficients(own)
            solutions.record(pair, Solution(on_points[pair], intercept, 0, steps, gap, outcome))
        require_finite(all_finite(on_points))
        weights = None
        if self._from_axes is not None:
            weights, solutions.coefficients = (
                on_points @ basis.points,
                on_points @ self._from_axes.T,
            )
        else:
            solutions.coefficients[:, self._order] = on_points
            if self._kernel.kind == "linear":
                weights = sp.csr_array(solutions.coefficients) @ vectors
        support = solutions.support()
        model = solutions.model(
            self._kernel,
            vectors[support],
            support,
            solutions.intercepts,
            weights,
            on_landmarks=True,
        )
        pool = self._examples.design.pool
        sigmoids = calibration.sigmoids(solutions.cut_short, pool) if calibration else None
        return solutions.fit(model, numbers[support], sigmoids)
