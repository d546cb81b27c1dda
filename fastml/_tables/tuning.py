"""The folds, the starts and the error by which a table's settings are searched."""

import math
import time
import warnings
from collections.abc import Collection
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_outlier_detector

from fastml._arrays import Array, Matrix
from fastml._runtime.clock import now
from fastml._runtime.progress_bar import ProgressBar
from fastml._runtime.threads import ThreadPool
from fastml._search.climb import Climb
from fastml._search.scales import STARTS, feasible_start, starting_gamma
from fastml._search.tuner import Job, Score, Setting, Tuner
from fastml._tables import column_scales
from fastml._tables.column_scales import Sensitivities
from fastml._tables.features import Encoder
from fastml._tables.options import Options
from fastml._tables.predictor import Predictor
from fastml._tables.preparation import Preparation
from fastml._tables.treatment import Treatment
from fastml._validation.bounds import largest_feasible_nu
from fastml._validation.labels import class_weights


class Effort(NamedTuple):
    kernels: tuple[str, ...]
    most_rows: int  # sampled, since dozens of settings are fitted
    most_work: float  # rows² x features, which takes fewer rows of a wide table
    most_scored: int  # rows; once so many are held out, further folds are left out
    contenders: int  # the starts that climb
    least_gain: float  # the share of the error that is worth a step


THOROUGH = Effort(("laplacian", "rbf", "poly", "linear"), 20_000, math.inf, 20_000, 2, 0.002)
QUICK = Effort(("laplacian", "rbf"), 3000, 5e8, 1600, 1, 0.01)

MODEL_PARAMETERS = "kernel", "C", "gamma", "degree", "coef0", "epsilon", "nu"
_TREATMENT = "log_target", "column_scaling", "recency"  # of a setting; the rest is the estimator's
_FIRST_SCALING, _FIRST_RECENCY = 0.5, 4.0
# Smaller fits wait for Python's lock. Larger ones use every core, and Ctrl-C would await them.
_ROWS_SIDE_BY_SIDE = range(500, 3000)
_STEPS_PER_ROW = 200  # of SMO; a setting that needs more is scored as it stands
_LEAST_SECONDS = 0.01  # max_time must be positive


class _Fold(NamedTuple):
    encoder: Encoder
    train: Array
    X: Matrix
    test: Array
    X_test: Matrix
    test_weights: Array


class Tuned(NamedTuple):
    setting: Setting
    error: float
    trials: list[tuple[Setting, float]]
    reached_max_time: bool


def tuning_folds(data: Preparation, rows: Array, effort: Effort) -> list[tuple[Array, Array]]:
    """Only those that can be trained and scored."""
    splitter, classes = data.splitter, data.splitter.classes
    most_rows = int(min(effort.most_rows, (effort.most_work / data.records.row_size) ** 0.5))
    if len(rows) > most_rows:
        sample = np.random.default_rng(splitter.seed).choice(rows, most_rows, replace=False)
        rows = splitter.with_every_class(np.sort(sample), np.setdiff1d(rows, sample))[0]
    folds = [
        (train, test)
        for train, test in splitter.folds(rows)
        if len(test) and (classes is None or np.ptp(classes[train]) > 0)
    ]
    scored = np.cumsum([len(test) for _, test in folds])
    return folds[: 1 + np.searchsorted(scored, effort.most_scored)]


def tunable(estimator: BaseEstimator, options: Options) -> list[str]:
    """The parameters that a search may change, because the user has not set them."""
    own, defaults = estimator.get_params(), type(estimator)().get_params()
    if "Cs" in own or is_outlier_detector(estimator):
        return []
    unset = {name for name in defaults if repr(own[name]) == repr(defaults[name])}
    unset -= {*(options.params or ()), *["alpha"] * ("kernel" not in own)}
    return [name for name in ("kernel", "gamma", *STARTS) if name in unset]


def parameters_of(setting: Setting) -> Setting:
    return {name: value for name, value in setting.items() if name not in _TREATMENT}


class TableFits:
    """`free` names what may change, of the estimator's parameters and "log_target"."""

    def __init__(
        self, data: Preparation, free: Collection[str], folds: list[tuple[Array, Array]]
    ) -> None:
        self._data, self._free, self._own = data, free, data.estimator.get_params()
        self._classes = is_classifier(data.estimator)
        quiet: Setting = {"verbose": False, "probability": False}
        quiet["decision_function_shape"] = "ovr" if self._own.get("break_ties") else "ovo"
        if self._own.get("max_iter") == -1 and "alpha" not in self._own:
            quiet["max_iter"] = _STEPS_PER_ROW * len(np.union1d(*folds[0]))
        self._template = clone(data.estimator).set_params(
            **{k: v for k, v in quiet.items() if k in self._own}
        )
        self._folds, tests = [], [test for _, test in folds]
        weights = self._weights(data.y[np.concatenate(tests)])
        by_fold = np.split(weights, np.cumsum(list(map(len, tests)))[:-1])
        self._test_weight = float(weights.sum())
        for (train, test), own in zip(folds, by_fold, strict=True):
            encoder = Encoder.fit(data.columns, data.records, train)
            X, X_test = (encoder.encode_all(data.records, part) for part in (train, test))
            self._folds.append(_Fold(encoder, train, X, test, X_test, own))
        self._sensitivities: Sensitivities | None = None
        self._failure = ""
        is_named = not callable(self._own.get("kernel"))  # a user's function may not suit threads
        self._are_side_by_side = is_named and len(folds[0][0]) in _ROWS_SIDE_BY_SIDE

    def run(self, effort: Effort, options: Options) -> Tuned:
        """Every kernel is a start, with and without the log."""
        kernels = effort.kernels if "kernel" in self._free else [self._own.get("kernel")]
        logs = (True, False) if "log_target" in self._free else (bool(options.log_target),)
        bar = ProgressBar(
            bar_format="Tuning: {n} settings in {elapsed}{postfix}",
            disable=not options.verbose,
            mininterval=1,
            delay=0 if options.tune else 2,
        )
        tuner = Tuner(len(self._folds), partial(self._report, bar), self._test_weight)
        pool = ThreadPool(self._own["n_jobs"], options.max_time or None)
        climb = Climb(tuner, partial(self._score_newest, tuner, pool))
        with bar, pool, warnings.catch_warnings(action="ignore"):  # the final fit gives its own
            starts = (self._start(*pair) for pair in product(kernels, logs))
            for start in climb.contenders(starts, effort.contenders):
                if climb.error(start) < math.inf and not tuner.untried:
                    climb.climb(start | self._first_treatment(start), effort.least_gain)
            if not climb.trials:
                raise ValueError(f"No setting could be tuned. {self._failure}")
            climb.steadiest()  # its middle is a further trial, which the final choice counts too
            return Tuned(*climb.steadiest(), climb.trials, tuner.untried > 0)

    def _report(self, bar: ProgressBar, tuner: Tuner) -> None:
        if tuner.fitted[-1].all():
            least = -tuner.scores[tuner.best]
            best = f"accuracy {1 - least:.2%}" if self._classes else f"MAE {least:.5g}"
            bar.set_postfix_str(f"best {best}", refresh=False)
            bar.update()

    def treatment(self, setting: Setting) -> Treatment:
        strength, scales = float(setting.get("column_scaling") or 0), None
        if strength and self._sensitivities:
            scales = self._sensitivities.scales(strength)
        return Treatment(bool(setting["log_target"]), scales, float(setting.get("recency") or 0))

    def _start(self, kernel: str, log: bool) -> Setting:
        setting: Setting = {name: value for name, value in STARTS.items() if name in self._free}
        if "nu" in setting and self._classes:  # a rare class allows only a small nu
            setting["nu"] = feasible_start("nu", min(map(self._largest_nu, self._folds)))
        if "gamma" in self._free and kernel != "linear":
            setting["gamma"] = starting_gamma(kernel, self._folds[0].X)
        if "kernel" in self._free:
            setting["kernel"] = kernel
            if kernel == "poly" and not self._own["coef0"]:
                setting["coef0"] = 1.0
        return {**setting, "log_target": log}

    def _largest_nu(self, fold: _Fold) -> float:
        labels = np.unique(y := self._data.y[fold.train], return_inverse=True)[1]
        return largest_feasible_nu(np.bincount(labels, self._weights(y)))

    def _first_treatment(self, start: Setting) -> Setting:
        """Scales would change what a given gamma means, and weights a given C."""
        added: Setting = {}
        fold, columns = self._folds[0], len(self._data.columns)
        if (
            "gamma" in start
            and 1 < columns <= column_scales.MOST_COLUMNS
            and not fold.encoder.sparse_width
        ):
            if self._sensitivities is None:
                estimator = self._trained(start, fold, {}).estimator
                function = getattr(estimator, "decision_function", estimator.predict)
                power = 1 if estimator.kernel == "laplacian" else 2
                self._sensitivities = Sensitivities(
                    function, fold.X, fold.encoder.owners(), columns, power
                )
            added["column_scaling"] = _FIRST_SCALING
        if self._data.splitter.times is not None and start.keys() & {"C", "alpha"}:
            added["recency"] = _FIRST_RECENCY
        return added

    def _trained(self, setting: Setting, fold: _Fold, limits: Setting) -> Predictor:
        estimator = clone(self._template).set_params(**parameters_of(setting), **limits)
        return self.treatment(setting).train(
            estimator, fold.encoder, fold.X, fold.train, self._data
        )

    def _score_newest(self, tuner: Tuner, pool: ThreadPool) -> None:
        newest, folds = len(tuner.settings) - 1, range(len(self._folds))

        def score(number: int, share: ThreadPool) -> list[Score]:
            started, fold = time.perf_counter(), self._folds[number]
            try:
                error = (
                    self._errors(tuner.settings[newest], fold, share) * fold.test_weights
                ).sum()
            except ValueError as failure:  # an infeasible nu, say
                self._failure, error = str(failure), math.inf
            return [Score(newest, number, -error, time.perf_counter() - started, 0.0)]

        jobs = [Job([newest], partial(score, number)) for number in folds]
        tuner.run(jobs, len(jobs) if self._are_side_by_side else 1, pool)

    def _errors(self, setting: Setting, fold: _Fold, pool: ThreadPool) -> Array:
        """For each test row, the absolute error, or whether its class is wrong."""
        limits: Setting = {"n_jobs": pool.size}
        if pool.deadline < math.inf:
            limits["max_time"] = max(pool.deadline - now(), _LEAST_SECONDS)
        trained, y = self._trained(setting, fold, limits), self._data.y[fold.test]
        predicted = trained.from_encoded(trained.encoder.scaled(fold.X_test))
        return predicted != y if self._classes else np.abs(predicted - y)

    def _weights(self, y: Array) -> Array:
        """Without the classes' weights, the search would favour settings that undo them."""
        if not (choice := self._own.get("class_weight")):
            return np.ones(len(y))
        classes, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
        return class_weights(choice, classes, counts, self._data.y)[labels]
