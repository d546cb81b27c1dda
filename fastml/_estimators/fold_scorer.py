"""Scoring a search's fits with a scikit-learn scorer, which needs an estimator to ask."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastml._arrays import Array, MatrixLike, take_rows
from fastml._estimators.kernel_machine import KernelMachine
from fastml._search.grid_fits import Fold, Trial


@dataclass
class FoldScorer:
    """`template` has the fixed parameters, and has seen the columns of `given`, the user's X."""

    template: KernelMachine
    scorer: Callable[..., float]
    given: MatrixLike
    y: Array
    weights: Array | None
    needs_only_votes: bool

    def of_votes(self, winners: Array, fold: Fold) -> float:
        test, names = fold.test, fold.pairs.names
        weights = None if self.weights is None else self.weights[test]
        return float(np.average(names[winners] == self.y[test], weights=weights))

    def of_fit(self, trial: Trial) -> float:
        estimator, test, X = self._estimator(trial), trial.fold.test, trial.test_rows
        if hasattr(self.given, "iloc") and trial.fit.model.kernel.kind != "precomputed":
            X = take_rows(self.given, test)
        if self.weights is not None:
            try:
                return float(
                    self.scorer(estimator, X, self.y[test], sample_weight=self.weights[test])
                )
            except TypeError as error:  # a scorer's signature does not show what its metric takes
                if "sample_weight" not in str(error):
                    raise
            warnings.warn(
                "The scorer takes no sample_weight, so the weights count in the fits but not in "
                "the scores.",
                stacklevel=1,
            )
        return float(self.scorer(estimator, X, self.y[test]))

    def _estimator(self, trial: Trial) -> KernelMachine:
        """As a fit on the fold's training rows would have left it."""
        fit, machine, C, fold, _, threads = trial
        template, kernel, rows = self.template, fit.model.kernel, len(fold.train)
        setting = {"C": C, "gamma": kernel.gamma, "n_jobs": threads, **vars(machine)}
        estimator = type(template)(
            **{name: getattr(template, name) for name in template._rules} | setting
        )
        if kernel.kind == "precomputed":
            estimator.n_features_in_ = rows
        else:
            estimator._take_columns_from(template)
        if fold.class_weights is not None:
            estimator.classes_, estimator.class_weight_ = fold.pairs.names, fold.class_weights
        width = getattr(estimator, "n_features_in_", None)
        estimator._store(fit, (rows,) if width is None else (rows, width))
        return estimator
