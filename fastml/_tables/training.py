"""One fit of a `TableModel`: read, choose columns, split, tune, test, and refit."""

import time
import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

from fastml._arrays import Array
from fastml._spool import Spool
from fastml._tables import selection
from fastml._tables.cells import MISSING, as_number, category
from fastml._tables.choice import choose_model
from fastml._tables.columns import DATE, NUMBER, TEXT, Column, Profile, profiles
from fastml._tables.features import Encoder
from fastml._tables.fitted import Fitted
from fastml._tables.predictor import Predictor, Trainer, calibration_rows
from fastml._tables.reading import as_source
from fastml._tables.records import RecordReader, Records
from fastml._tables.sources import Source
from fastml._tables.splits import Splitter
from fastml._tables.tuning import Tuner

_CALIBRATION_SHARE, _MOST_CALIBRATION_ROWS = 0.15, 5000  # more rows would hardly sharpen the bounds
_MOST_CLASSES = 1000  # half a million pairs
_FEW_CLASSES = 20  # more must repeat, or the target is an identifier


class Training:
    """`options` is the `TableModel`. `report` fills as the work goes on."""

    def __init__(self, options: Any, source: Source, columns_of: Any, trainer: Trainer) -> None:
        self._trainer = trainer
        self._options, self._source, self._verbose = options, source, bool(options.verbose)
        self._markers = MISSING | {str(text).strip().lower() for text in options.missing or ()}
        self._other = None if columns_of is None else as_source(columns_of)
        self.report: dict[str, Any] = {}

    def run(self) -> Fitted:
        options, started = self._options, time.perf_counter()
        with self._source.blamed():
            self._read()
            train, test = self._splitter.split(self._usable, options.test_size)
            train, calibration = self._calibration_split(train)
        self.report["rows"] |= {
            "training": len(train),
            "calibration": len(calibration),
            "test": len(test),
        }
        log = self._tune(train) if options.tune else bool(options.log_target)
        if len(test):
            self._test(self._fitted(train, calibration, log), train, test)
        # By time, the latest rows must calibrate: the model would otherwise have seen their future.
        if self._splitter.times is not None:
            calibration = self._calibration_split(self._usable)[1]
        rows = (
            np.setdiff1d(self._usable, calibration, assume_unique=True)
            if len(calibration)
            else self._usable
        )
        fitted = self._fitted(rows, calibration, log)
        notes = self._notes | {
            column.name: selection.treatment(
                column, place, fitted.predictor.encoder, self._unreadable[column.name]
            )
            for place, column in enumerate(self._columns)
        }
        self.report["columns"] = {name: notes[name] for name in self._source.names}
        if width := self._source.sparse_width:
            self.report["columns"][f"0 to {width - 1}"] = "sparse features, as they are"
        self.report["rows"]["final_fit"] = len(rows)
        self.report |= {"log_target": log, "seconds": time.perf_counter() - started}
        return fitted

    def _read(self) -> None:
        options, source = self._options, self._source
        seen = profiles(source, source.names, self._markers)
        self._estimator, self._target, reason = choose_model(options, source, seen)
        name, target = type(self._estimator).__name__, self._target and self._target.name
        self.report |= {"model": name, "reason": reason, "target": target}
        chosen = selection.Selection.of(
            source, seen, self.report["target"], options.features, options.drop or (),
            options.categorical or (),
        )  # fmt: skip
        if self._other:
            chosen.leave_out(selection.lacking_in(self._other, chosen.columns))
        columns, splitting = chosen.columns, self._split_column(seen)
        extras = [column for column in (self._target, splitting) if column]
        reader = RecordReader(
            source, columns + extras, source.sparse_width, self._markers, learning=True
        )
        records = reader.everything(self._verbose)
        self._unreadable = {
            c.name: r.unreadable for c, r in zip(columns, reader.readers, strict=False)
        }
        self._take_target(
            np.array(records.values[:, len(columns)]) if self._target else np.zeros(len(records))
        )
        self._splitter = self._make_splitter(splitting, records)

        if self._other:
            chosen.leave_out(selection.unfilled_in(self._other, columns, records, self._markers))
        constant = selection.constants(columns, Encoder.fit(columns, records, self._usable))
        chosen.leave_out({name: why for name, why in constant.items() if name not in chosen.notes})
        if not (chosen.columns or source.sparse_width):
            reasons = "; ".join(
                f"{name!r} is {note}" for name, note in list(chosen.notes.items())[:8]
            )
            raise ValueError(f"No column is left to learn from: {reasons}.")
        self._records = _only(
            records, [place for place, c in enumerate(columns) if c.name not in chosen.notes]
        )
        self._columns, self._notes = chosen.columns, chosen.notes
        if self._target:
            selection.warn_of_leaks(
                self._columns, self._records, self._usable, self._y, self._target.kind == TEXT
            )

    def _take_target(self, y: Array) -> None:
        self._y, self._usable, target = y, np.flatnonzero(~np.isnan(y)), self._target
        self.report["rows"] = {"all": len(y), "without_target": len(y) - len(self._usable)}
        if not target:
            return
        if len(self._usable) < 2:
            raise ValueError(f"Only {len(self._usable)} row(s) have a usable {target.name!r}.")
        if self._options.log_target and y[self._usable].min() <= 0:
            raise ValueError(
                f"A log target must be positive, but data row {np.nanargmin(y) + 1} has "
                f"{np.nanmin(y):g}."
            )
        if target.kind == TEXT:
            if (
                not 2
                <= len(target.levels)
                <= min(_MOST_CLASSES, max(_FEW_CLASSES, len(self._usable) / 2))
            ):
                raise ValueError(
                    f"The target {target.name!r} has {len(target.levels):,} distinct value(s) in "
                    f"{len(self._usable):,} rows. Classes must be at least 2, at most "
                    f"{_MOST_CLASSES:,}, and repeat."
                )
            order = np.lexsort((target.levels, list(map(as_number, target.levels))))
            y[self._usable] = np.argsort(order)[y[self._usable].astype(np.intp)]
            target.levels = [target.levels[code] for code in order]
            self._number_class_weights(target.levels)

    def _number_class_weights(self, levels: list[str]) -> None:
        if isinstance(weights := getattr(self._estimator, "class_weight", None), dict):
            if unknown := [name for name in weights if category(name) not in levels]:
                raise ValueError(
                    f"class_weight names {unknown[0]!r}, but the classes are {levels}."
                )
            self._estimator.class_weight = {
                levels.index(category(name)): w for name, w in weights.items()
            }

    def _split_column(self, seen: dict[str, Profile]) -> Column | None:
        by_time, by_group = self._options.split_by_time, self._options.split_by_group
        if by_time is None:
            return None if by_group is None else Column(self._source.require(by_group), TEXT)
        if by_group is not None:
            raise ValueError("Split by time or by group, not both.")
        profile = seen[self._source.require(by_time)]
        if profile.kind() not in (NUMBER, DATE):
            raise ValueError(
                f"Column {profile.name!r} holds neither dates nor numbers, so it cannot order the "
                "rows."
            )
        return profile.column(profile.kind())

    def _make_splitter(self, column: Column | None, records: Records) -> Splitter:
        self.report["split"], seed = "at random", self._options.seed
        if column is None:
            return Splitter(seed)
        keys, by_group = np.array(records.values[:, -1]), column.kind == TEXT
        self.report["split"] = f"by {'group' if by_group else 'time'} in {column.name}"
        if blank := np.isnan(keys[self._usable]).sum():
            fate = "form one group" if by_group else "count as the earliest"
            warnings.warn(f"{blank:,} rows have no {column.name!r}, and {fate}.", stacklevel=4)
        keys[np.isnan(keys)] = np.nanmin(keys, initial=0) - 1
        return Splitter(seed, groups=keys) if by_group else Splitter(seed, times=keys)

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
        return self._splitter.split(rows, float(count / len(rows)))

    def _tune(self, rows: Array) -> bool:
        """Sets the estimator's parameters. Returns whether to take the log."""
        options, estimator = self._options, self._estimator
        if self._target is None:
            raise ValueError("Tuning needs a target.")
        defaults = type(estimator)().get_params()
        fixed = {
            name
            for name, value in estimator.get_params().items()
            if repr(value) != repr(defaults[name])
        }
        fixed |= {*(options.params or ())} | (
            set() if options.log_target is None else {"log_target"}
        )
        if not self._y[self._usable].min() > 0:
            fixed.add("log_target")
        tuner = Tuner(estimator, fixed, self._columns, self._records, rows, self._y, self._splitter)
        setting, error = tuner.best(bool(options.log_target), options.max_time, self._verbose)
        self.report["tuning"] = {
            "best": setting,
            "error": error,
            "reached_max_time": tuner.cut_short,
            "trials": [
                {**tried, "error": error} for tried, error in tuner.trials if error < np.inf
            ],
        }
        estimator.set_params(
            **{name: value for name, value in setting.items() if name != "log_target"}
        )
        return bool(setting["log_target"])

    def _fitted(self, rows: Array, calibration: Array, log: bool) -> Fitted:
        predictor = Predictor.train(
            clone(self._estimator), self._columns, self._records, rows, self._y, log, self._trainer
        )
        if len(calibration):
            predictor.calibrate(self._records, calibration, self._y)
        y, classes = self._y[rows], self._target and self._target.kind == TEXT
        trivial = float(np.bincount(y.astype(np.intp)).argmax() if classes else np.median(y))
        positions = [] if self._source.has_header else self._source.names
        return Fitted(
            self._columns,
            self._target,
            predictor,
            trivial,
            sorted(self._markers - MISSING),
            positions,
        )

    def _test(self, fitted: Fitted, train: Array, test: Array) -> None:
        predicted, y = fitted.predictor.predict(self._records, test), self._y[test]
        self.tested = y, predicted
        self.report |= fitted.scores(y, predicted, self._options.interval)
        marks = self._records.fingerprints(range(len(self._columns)))
        new = ~np.isin(marks[test], marks[train])
        self.report["rows"]["test_also_in_training"] = int(np.count_nonzero(~new))
        if self._target and new.any() and not new.all():
            self.report["new_rows"] = fitted.scores(y[new], predicted[new], None)["test"]


def _only(records: Records, places: list[int]) -> Records:
    if places == list(range(len(places))):
        return Records(records.values[:, : len(places)], records.sparse)
    spool = Spool(np.float64, len(places))
    for block in records.blocks(np.arange(len(records))):
        spool.append(block.values[:, places])
    return Records(spool.array(), records.sparse)
