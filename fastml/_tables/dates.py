"""Dates in their many spellings, as seconds from 1970 on the clock that wrote them."""

import datetime as dt
import math
import re
from typing import Any

import numpy as np
import pandas as pd

from fastml._arrays import Array
from fastml._tables.cells import as_number, mapped

DAY = 86_400
_EPOCH, _SERIAL_OF_1970 = dt.datetime(1970, 1, 1), 25_569
_MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_MONTH = rf"(?P<m>{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY, _YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<y>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = (
    r"(?:(?:t|,?\s+(?:at )?)(?P<H>\d\d?):?(?P<M>\d\d)(?::?(?P<S>\d\d(?:\.\d+)?))?"
    r"\s*(?P<half>[ap]m)?\s*(?:z|utc|gmt)?(?:[+-]\d\d:?(?:\d\d)?)?)?"
)
_SPELLINGS = [
    re.compile(_WEEKDAY + date + _TIME)
    for date in (
        r"(?P<y>\d{4})[-/.年](?P<m>\d\d?)[-/.月](?P<d>\d\d?)日?",
        r"(?P<y>\d{4})[-/年](?P<m>\d\d)月?",
        r"(?P<y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)",
        rf"(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)(?P=mark){_YEAR}",
        rf"{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
        rf"{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}",
        rf"{_MONTH}[-/ ](?P<y>\d{{4}})",
    )
]


def _parts(value: Any) -> dict[str, Any] | None:
    if isinstance(value, int | float) and 1e7 < value < 1e8 and value == int(value):
        value = str(int(value))
    if isinstance(value, str):
        for spelling in _SPELLINGS:
            if match := spelling.fullmatch(value.lower()):
                return match.groupdict()
    return None


def _seconds(value: Any, parts: dict[str, Any] | None, order: str | None) -> float:
    if isinstance(value, dt.date):
        moment = value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
        return (moment.replace(tzinfo=None) - _EPOCH).total_seconds()
    if parts is None:
        return math.nan
    month, day = parts.get("m"), parts.get("d", 1)
    if month is None:
        month, day = (parts["a"], parts["b"]) if order == "mdy" else (parts["b"], parts["a"])
    year, hour = int(parts["y"]), int(parts["H"] or 0)
    if len(parts["y"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX has it
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    try:
        month = _MONTHS.index(month) + 1 if month in _MONTHS else int(month)
        moment = dt.datetime(year, month, int(day), hour, int(parts["M"] or 0))
    except ValueError:
        return math.nan
    return (moment - _EPOCH).total_seconds() + float(parts["S"] or 0)


def _from_serial(value: Any) -> float:
    """A workbook's count of days, which is what a date becomes when its format is lost."""
    days = as_number(value)
    return (
        round((days - _SERIAL_OF_1970) * DAY)
        if _SERIAL_OF_1970 <= days < 3 * _SERIAL_OF_1970
        else math.nan
    )


def is_date(value: Any) -> bool:
    parts = _parts(value)
    return any(not math.isnan(_seconds(value, parts, order)) for order in ("dmy", "mdy"))


class DateReader:
    """For one column. `order` is "dmy" or "mdy", once stated or shown by a day above 12."""

    def __init__(self, order: str | None, likely: str | None = None) -> None:
        self.order, self._likely = order, likely

    def seconds(self, cells: pd.Series) -> Array:
        if cells.dtype.kind == "M":
            clock = cells.dt.tz_localize(None).to_numpy("datetime64[us]")
            return np.asarray((clock - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
        return mapped(cells, lambda values: self._convert(values, cells.name))

    def _convert(self, values: list[Any], name: Any) -> list[float]:
        found, unsure = list(map(_parts, values)), None
        for value, parts in zip(values, found, strict=True):
            if not parts or "a" not in parts or (a := int(parts["a"])) == (b := int(parts["b"])):
                continue
            if max(a, b) <= 12:
                unsure = value
                self._likely = "dmy" if parts["mark"] == "." else self._likely
            elif min(a, b) <= 12 and max(a, b) <= 31:
                shown = "dmy" if a > 12 else "mdy"
                if self.order not in (None, shown):
                    raise ValueError(
                        f"Column {name!r}: {value!r} goes against the order {self.order} of its "
                        "other dates, or of --date-order."
                    )
                self.order = shown
        if unsure and not (self.order or self._likely):
            raise ValueError(
                f"Column {name!r}: {unsure!r} may have the day or the month first. "
                "Say which, with --date-order dmy or --date-order mdy."
            )
        self.order = self.order or (self._likely if unsure else None)
        return [
            _seconds(value, parts, self.order)
            if parts or isinstance(value, dt.date)
            else _from_serial(value)
            for value, parts in zip(values, found, strict=True)
        ]
