"""What kind of column this is, and its cells as floats."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fastml._arrays import Array
from fastml._tables import cells as read
from fastml._tables.dates import DateReader, is_date
from fastml._tables.sources import Source

NUMBER, TEXT, DATE = "number", "text", "date"
UNSEEN = -1.0  # the code of a category that training did not meet
_ENOUGH_CELLS = 1000  # filled ones, to tell a column's kind
_MOST_PROBED = 300  # distinct values
_FEWEST_FOR_IDENTIFIER = 20  # cells; fewer are often distinct by chance
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|no|nr|index|key|uuid))\.?$|[a-z]I[Dd]$|#|[编序单]号|[^\0-\x7f]id$"
)


_WITH_UNIT = re.compile(r"([-+]?\d[\d.,]*)\s?([^\d\s.,%][^\d\s]{0,7}[23]?)")
_COMMONEST = 20  # values
_FEW_NOTES, _NEARLY_ALL = 3, 0.9  # real columns have a few odd cells
# Whole numbers are classes if they are few, or are counted from 0 or 1 and evenly common.
_FEW_CLASSES, _NUMBERED_CLASSES, _UNEVEN, _MOST_SPELLINGS = 10, 30, 4, 100


def _without(unit: str, value: Any) -> Any:
    return value.removesuffix(unit).rstrip() if unit and isinstance(value, str) else value


@dataclass
class Column:
    """A text cell becomes its place in `levels`, and a date its seconds."""

    name: str
    kind: str
    levels: list[str] = field(default_factory=list)
    date_order: str | None = None
    unit: str = ""  # written after its numbers


@dataclass
class Profile:
    """The distinct values among a column's first filled cells, and how often each occurs."""

    name: str
    values: list[Any]
    counts: Array

    def __post_init__(self) -> None:
        self.filled, step = int(self.counts.sum()), 1 + len(self.values) // _MOST_PROBED
        # Common values are all looked at; each of the other probes stands for `step` rare ones.
        order = np.argsort(-self.counts, kind="stable")
        probes = np.r_[order[:_COMMONEST], order[_COMMONEST::step]]
        self._probes = [self.values[place] for place in probes]
        self._stands_for = np.where(np.arange(len(probes)) < _COMMONEST, 1, step)
        self._weights = self.counts[probes] * self._stands_for
        units = [match[2] for value in self._probes if (match := _WITH_UNIT.fullmatch(str(value)))]
        self.unit = (
            units[0]
            if len(set(units)) == 1 and len(units) > max(_FEW_NOTES, _NEARLY_ALL * len(probes))
            else ""
        )
        self.numbers = np.array(
            [read.as_number(_without(self.unit, value)) for value in self._probes]
        )

    def column(self, kind: str) -> Column:
        return Column(self.name, kind, unit=self.unit if kind == NUMBER else "")

    def kind(self) -> str:
        if not self._probes:
            return NUMBER
        if all(isinstance(value, bool) for value in self._probes):
            return TEXT
        dates, numbers = np.array(list(map(is_date, self._probes)), bool), ~np.isnan(self.numbers)
        if self._prevail(dates) and not (numbers & ~dates).any():
            return DATE
        return NUMBER if self._prevail(numbers) else TEXT

    def _prevail(self, chosen: Array) -> bool:
        """Whether they are most cells, or the others only a few notes such as "not recorded"."""
        notes = self._stands_for[~chosen].sum()
        return (
            self._weights[chosen].sum() >= self._weights.sum() / 2
            or notes <= _FEW_NOTES < chosen.sum() / _FEW_NOTES
        )

    def holds_classes(self) -> bool:
        """Whether a numeric target is a few whole numbers that repeat."""
        numbers = np.unique(self.numbers[~np.isnan(self.numbers)])
        if len(self.values) > _MOST_SPELLINGS or (numbers % 1).any() or not len(numbers):
            return False
        counted_off = np.ptp(numbers) + 1 == len(numbers) and numbers[0] in (0, 1)
        return (len(numbers) <= _FEW_CLASSES and self.filled >= 2 * len(numbers)) or (
            len(numbers) <= _NUMBERED_CLASSES
            and counted_off
            and self.counts.min() >= self.counts.max() / _UNEVEN > 2
        )

    def is_identifier(self, kind: str) -> bool:
        share = len(self.values) / max(1, self.filled)
        if kind == DATE or (kind == NUMBER and np.nansum(self.numbers % 1)):
            return False
        if share > _NEARLY_ALL and _IDENTIFIER_NAME.search(self.name):
            return True
        if self.filled < _FEWEST_FOR_IDENTIFIER or kind == TEXT:
            return self.filled >= _FEWEST_FOR_IDENTIFIER and share > 0.5
        if share < 1 or np.nanmin(self.numbers) > len(self.values) / 10 + 1:
            return False
        numbers = np.array(list(map(read.as_number, self.values)))  # row numbers, in any order?
        return bool(numbers.min() in (0, 1) and np.ptp(numbers) + 1 == len(numbers))


def profiles(source: Source, names: Collection[str], markers: frozenset[str]) -> dict[str, Profile]:
    """From the first chunk, and from later ones for columns that it hardly fills."""
    seen: dict[str, dict[Any, int]] = {name: {} for name in names}
    wanted = list(names)
    for chunk in source.chunks():
        for name in wanted:
            places, values = read.distinct(chunk.frame[name])
            counts, tally = np.bincount(places + 1, minlength=len(values) + 1)[1:], seen[name]
            for value, count in zip(values, counts.tolist(), strict=True):
                if not (isinstance(value, str) and value.lower() in markers):
                    tally[value] = tally.get(value, 0) + count
        if not (wanted := [name for name in wanted if sum(seen[name].values()) < _ENOUGH_CELLS]):
            break
    return {
        name: Profile(name, list(tally), np.array(list(tally.values()), np.int64))
        for name, tally in seen.items()
    }


class ColumnReader:
    """While `learning`, new categories join the column's levels. `unreadable` counts odd cells."""

    def __init__(
        self, column: Column, source: Source, markers: frozenset[str], learning: bool
    ) -> None:
        self._column, self._decimal, self._markers = column, source.decimal, markers
        self._dates = DateReader(source.date_order, column.date_order)
        self._codes = {
            read.category_key(level): float(code) for code, level in enumerate(column.levels)
        }
        self._learning, self.unreadable = learning, 0
        extra = map(read.as_number, markers - read.MISSING)
        self._missing_numbers = [number for number in extra if not math.isnan(number)]

    def floats(self, cells: pd.Series) -> Array:
        """NaN where a cell is missing, or not of the column's kind."""
        if self._column.kind == TEXT:
            return read.mapped(cells, lambda values: list(map(self._code, values)))
        if self._column.kind == NUMBER:
            if unit := self._column.unit:
                cells = cells.astype(object).map(lambda value: _without(unit, value))
            found = read.numbers(cells, self._decimal)
        else:
            found = self._dates.seconds(cells)
            self._column.date_order = (
                self._dates.order if self._learning else self._column.date_order
            )
        if (lost := np.isnan(found)).any():
            filled = read.mapped(
                cells[lost], lambda values: [not read.is_missing(v, self._markers) for v in values]
            )
            self.unreadable += int(np.nansum(filled))
        return (
            np.where(np.isin(found, self._missing_numbers), np.nan, found)
            if self._missing_numbers
            else found
        )

    def _code(self, value: Any) -> float:
        if read.is_missing(level := read.category(value), self._markers):
            return math.nan
        if (key := read.category_key(level)) not in self._codes and self._learning:
            self._codes[key] = len(self._codes)
            self._column.levels.append(level)
        return self._codes.get(key, UNSEEN)
