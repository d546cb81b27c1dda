"""Probabilities: a sigmoid for each pair of classes, fitted to held-out decision values."""

from collections.abc import Callable

import numpy as np

from fastml._arrays import Array
from fastml._kernels.matrix import KernelMatrix
from fastml._native import sigmoids
from fastml._solvers.batch import family_of, solve_batch
from fastml._solvers.dual import DualSolver
from fastml._solvers.duplicates import Duplicates
from fastml._solvers.layout import Fit, Layout
from fastml._solvers.problem import Problem, Settings
from fastml._threads import Team

FOLDS = 5  # as in LIBSVM
_FOLD_TOL = 0.05  # of the margin; the choice of folds moves a decision value far more


class Calibration:
    """Each fold's model starts from the model of all rows."""

    def __init__(self, layout: Layout, seed: int) -> None:
        self._layout, rows = layout, len(layout.labels)
        shuffled = np.random.default_rng(seed).permutation(rows)
        self._folds = np.empty(rows, np.intp)
        self._folds[shuffled[np.argsort(layout.labels[shuffled], kind="stable")]] = (
            np.arange(rows) % FOLDS
        )
        self._values = np.zeros((layout.lines, rows))

    def add_all(
        self,
        kernel: KernelMatrix,
        fit: Fit,
        bounds: Array,
        scales: Array,
        settings: Settings,
        team: Team,
    ) -> list[int]:
        """All pairs, which must be small. Returns those that need `add_pair` instead."""
        layout = self._layout
        fold_bounds = bounds * (self._folds != np.arange(FOLDS)[:, None])
        family = family_of(
            layout, fold_bounds, scales, start=fit.coefficients, held_out=self._values
        )
        missed = solve_batch(kernel, layout, family, _FOLD_TOL, settings.cache_bytes, team)
        return np.flatnonzero(missed.any(axis=0) | (layout.spans[..., 1] == 1).any(axis=1)).tolist()

    def add_pair(
        self, pair: int, solver: DualSolver, problem: Problem, scale: float, duplicates: Duplicates
    ) -> bool:
        """Use up a solver that has solved `problem`. Returns whether there was time enough."""
        layout, folds = self._layout, self._folds[problem.rows]
        for side in problem.high > 0, problem.low < 0:
            if np.ptp(folds[side]) == 0:  # no model could be fitted without these rows
                folds[side] = -1
        values, finished = solver.held_out_values(folds, _FOLD_TOL / scale)
        self._values[layout.cells(pair, problem.rows)] = scale * values
        everyone = layout.rows_of(pair)
        leaders = duplicates.leaders_of(everyone)
        self._values[layout.cells(pair, everyone)] = self._values[layout.cells(pair, leaders)]
        return finished

    def add_by_refits(self, pair: int, values_without: Callable[[Array], Array]) -> None:
        """`values_without(mask)` gives the values of the pair's rows, in their own order."""
        rows = np.sort(self._layout.rows_of(pair))
        folds, values = self._folds[rows], np.empty(len(rows))
        for fold in np.unique(folds).tolist():
            held_out = folds == fold
            trainable = len(np.unique(self._layout.labels[rows[~held_out]])) == 2
            values[held_out] = values_without(held_out & trainable)[held_out]
        self._values[self._layout.cells(pair, rows)] = values

    def sigmoids(self, weights: Array, team: Team) -> Array:
        """The slope and offset of each pair's log-odds for its first class."""
        layout = self._layout
        weights = weights / min(1, weights.mean())  # they count rows, so small ones would blur all
        totals = np.bincount(layout.labels[layout.order], weights[layout.order])[layout.pairs]
        out = np.empty((len(layout.pairs), 2))
        team.over_rows(
            lambda part: sigmoids.fit_each(
                layout.spans[part], layout.order, self._values, weights, totals[part], out[part]
            ),
            len(out),
            500 * layout.lengths.mean(),
        )
        return out
