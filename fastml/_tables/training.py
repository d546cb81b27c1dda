"""One fit of a `TableModel`: prepare, split, tune, test, and refit."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_regressor

from fastml._arrays import Array
from fastml._tables import selection, tuning
from fastml._tables.advice import next_step
from fastml._tables.cells import MISSING
from fastml._tables.columns import TEXT
from fastml._tables.features import Encoder
from fastml._tables.fitted import Fitted
from fastml._tables.numbers import decimals_of
from fastml._tables.options import Options
from fastml._tables.predictor import calibration_rows
from fastml._tables.preparation import Preparation
from fastml._tables.sources import Source
from fastml._tables.treatment import Trainer, Treatment
from fastml._tables.tuning import MODEL_PARAMETERS, Effort
from fastml._validation.parameters import InvalidParameterError

_CALIBRATION_SHARE, _MOST_CALIBRATION_ROWS = 0.15, 5000  # more rows would hardly sharpen the bounds
_FEWEST_TO_CHOOSE_BY = 50  # training rows
_FEW_ROWS = 5  # of a class: fewer than the folds of a search


class Training:
    """`report` fills as the work goes on. `tested` has the test's targets and predictions."""

    def __init__(
        self, options: Options, source: Source, other: Source | None, trainer: Trainer
    ) -> None:
        self._options, self._source, self._trainer = options, source, trainer
        self._started = time.perf_counter()
        with source.blamed():
            self._data = data = Preparation(options, source, other)
        self._levels = data.target.levels if data.target else []
        self.tested = np.empty(0), np.empty(0)
        self.report: dict[str, Any] = {
            "model": type(data.estimator).__name__,
            "reason": data.reason,
            "target": data.target and data.target.name,
            "rows": {"all": len(data.y), "without_target": len(data.y) - len(data.usable)},
            "split": data.split,
        }

    def run(self) -> Fitted:
        options, data = self._options, self._data
        with self._source.blamed():
            train, test = data.splitter.split(data.usable, options.test_size)
            train, calibration = self._calibration_split(train)
            self._check_classes(train)
        self.report["rows"] |= {
            "training": len(train),
            "calibration": len(calibration),
            "test": len(test),
        }
        treatment = self._settle(train)
        if len(test):
            self._test(self._fitted(train, calibration, treatment), train, test)
        # By time, the latest rows must calibrate: the model would otherwise have seen their future.
        if data.splitter.times is not None:
            calibration = self._calibration_split(data.usable)[1]
        rows = (
            np.setdiff1d(data.usable, calibration, assume_unique=True)
            if len(calibration)
            else data.usable
        )
        fitted = self._fitted(rows, calibration, treatment)
        notes = data.notes | {
            column.name: selection.treatment(
                column, place, fitted.predictor.encoder, data.unreadable[column.name]
            )
            for place, column in enumerate(data.columns)
        }
        self.report["columns"] = {name: notes[name] for name in self._source.names}
        if width := self._source.sparse_width:
            self.report["columns"][f"0 to {width - 1}"] = "sparse features, as they are"
        self.report["rows"]["final_fit"] = len(rows)
        self.report |= {"log_target": treatment.log, "seconds": time.perf_counter() - self._started}
        if fitted.predictor.finds_outliers:
            self.report |= {
                "nu": data.estimator.nu,
                "outlier_class": data.target and self._levels[1],
            }
        self.report["next_step"] = next_step(self.report, options, data)
        return fitted

    def _class_counts(self, rows: Array) -> Array:
        return np.bincount(self._data.y[rows].astype(np.intp), minlength=len(self._levels))

    def _rarest_class(self, rows: Array) -> str:
        """In words, for a message."""
        counts = self._class_counts(rows)
        return f"class {self._levels[counts.argmin()]!r} has {counts.min():,} training row(s)"

    @contextmanager
    def _naming_classes(self, rows: Array) -> Iterator[None]:
        """The estimator knows classes only by number, and fails for want of rows of a rare one."""
        try:
            yield
        except InvalidParameterError:
            raise
        except ValueError as error:
            if self._data.splitter.classes is None:
                raise
            counts = self._class_counts(rows)
            if counts.min() >= _FEW_ROWS and "class" not in str(error):
                raise
            raise ValueError(
                f"{str(error).rstrip('.')}. The rarest is number {counts.argmin()}: "
                f"{self._rarest_class(rows)}."
            ) from error

    def _check_classes(self, rows: Array) -> None:
        if (classes := self._data.splitter.classes) is not None and np.ptp(classes[rows]) == 0:
            raise ValueError(
                f"Split {self._data.split}, {self._rarest_class(rows)}, which leaves one class to "
                "learn. Split otherwise, or skip the test with --test-size 0."
            )

    def _calibration_split(self, rows: Array) -> tuple[Array, Array]:
        if not (level := self._options.interval):
            return rows, rows[:0]
        needed = calibration_rows(level)
        if needed > len(rows) / 2:
            raise ValueError(
                f"An interval of {level} needs at least {2 * needed:,.0f} training rows; there are "
                f"{len(rows):,}."
            )
        count = max(needed, min(_CALIBRATION_SHARE * len(rows), _MOST_CALIBRATION_ROWS))
        return self._data.splitter.split(rows, float(count / len(rows)))

    def _settle(self, rows: Array) -> Treatment:
        """Sets the estimator's parameters by the search that the options call for, if any."""
        options = self._options
        if options.tune:
            return self._search(rows, tuning.THOROUGH, "tuning")
        is_open = options.model is None and {*(options.params or ())}.isdisjoint(MODEL_PARAMETERS)
        if is_open and len(rows) >= _FEWEST_TO_CHOOSE_BY:
            with suppress(ValueError):  # such as too few groups; the fit itself may still work
                return self._search(rows, tuning.QUICK, "chosen")
        return Treatment(bool(options.log_target))

    def _search(self, rows: Array, effort: Effort, title: str) -> Treatment:
        options, data, estimator = self._options, self._data, self._data.estimator
        free = tuning.tunable(estimator, options)
        may_log = options.log_target is None and data.y[data.usable].min() > 0
        if may_log and is_regressor(estimator) and not hasattr(estimator, "Cs"):
            free.append("log_target")
        if not free:
            raise ValueError(f"There is nothing to tune in this {type(estimator).__name__}.")
        if not (folds := tuning.tuning_folds(data, rows, effort)):
            raise ValueError(
                f"Tuning needs two classes in a fold, split {data.split}, but "
                f"{self._rarest_class(rows)}. Leave out --tune."
            )
        fits = tuning.TableFits(data, free, folds)
        with self._naming_classes(rows):
            setting, error, trials, reached_max_time = fits.run(effort, options)
        treatment, names = fits.treatment(setting), [column.name for column in data.columns]
        scales = [] if treatment.scales is None else treatment.scales.tolist()
        self.report[title] = {
            "best": setting,
            "error": error,
            "reached_max_time": reached_max_time,
            "trials": [{**tried, "error": error} for tried, error in trials],
            "column_scales": dict(zip(names, scales, strict=False)),
        }
        estimator.set_params(**tuning.parameters_of(setting))
        return treatment

    def _fitted(self, rows: Array, calibration: Array, treatment: Treatment) -> Fitted:
        data = self._data
        encoder = replace(Encoder.fit(data.columns, data.records, rows), scales=treatment.scales)
        X = encoder.encode_all(data.records, rows)
        with self._naming_classes(rows):
            predictor = treatment.train(
                clone(data.estimator), encoder, X, rows, data, self._trainer
            )
        if len(calibration):
            predictor.calibrate(data.records, calibration, data.y)
        y, classes = data.y[rows], data.target and data.target.kind == TEXT
        trivial = float(np.bincount(y.astype(np.intp)).argmax() if classes else np.median(y))
        positions = [] if self._source.has_header else self._source.names
        missing = sorted(data.gaps.stated - MISSING)
        decimals = decimals_of(y) if is_regressor(data.estimator) else None
        return Fitted(data.columns, data.target, predictor, trivial, missing, positions, decimals)

    def _test(self, fitted: Fitted, train: Array, test: Array) -> None:
        data = self._data
        predicted, y = fitted.predictor.predict(data.records, test), data.y[test]
        self.tested = -y if fitted.predictor.finds_outliers else y, predicted
        self.report |= fitted.scores(y, predicted, self._options.interval)
        marks = data.records.fingerprints(range(len(data.columns)))
        new = ~np.isin(marks[test], marks[train])
        self.report["rows"]["test_also_in_training"] = int(np.count_nonzero(~new))
        if data.target and new.any() and not new.all():
            self.report["new_rows"] = fitted.scores(y[new], predicted[new], None)["test"]
