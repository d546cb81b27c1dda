"""What one cell means: a number as people write it, a category, or nothing."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from fastml._arrays import Array

MISSING = frozenset(
    ["", "?", "na", "n/a", "nan", "nat", "<na>", "null", "\\n", "#n/a", "#div/0!", "#value!",
     "#ref!", "#name?", "#num!", "#null!"]
)  # fmt: skip

_ORNAMENTS = re.compile(r"^[$€£¥￥₹]\s*|\s*[$€£¥￥₹元]$|(?<=^[+-])[$€£¥￥₹]")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_DECIMAL = {
    mark: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{other}]\d{{2,3}})*[{other}]\d{{3}}|\d+)([{mark}]\d*)?"
        rf"|[{mark}]\d+)([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_CLOCK = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_PLAIN = re.compile(r"[+-]?(0|[1-9]\d{0,14})([.,]\d+)?")
GUARDED = re.compile(r"^'(?=[=+@-])")  # the apostrophe that keeps a cell from being a formula


def distinct(cells: pd.Series) -> tuple[Array, list[Any]]:
    """Each cell's place among the distinct values, and those. Blank cells have place -1."""
    try:
        places, values = pd.factorize(cells)
    except TypeError:
        raise ValueError(f"Column {cells.name!r} holds lists or records, not values.") from None
    return places, [
        GUARDED.sub("", unicodedata.normalize("NFKC", value).strip())
        if isinstance(value, str)
        else value
        for value in values.tolist()
    ]


def mapped(cells: pd.Series, convert: Callable[[list[Any]], Any]) -> Array:
    """`convert` turns the distinct values into floats. Blank cells get NaN."""
    places, values = distinct(cells)
    return np.append(np.asarray(convert(values), np.float64), np.nan)[places]


def is_missing(value: Any, markers: frozenset[str] = MISSING) -> bool:
    return value.lower() in markers if isinstance(value, str) else bool(pd.isna(value))


def _bare(text: str) -> tuple[str, float]:
    """The digits, and what brackets or a percent sign multiply them by."""
    text, factor = text.replace("\N{MINUS SIGN}", "-"), 1.0
    if text.startswith("(") and text.endswith(")"):
        text, factor = text[1:-1], -1.0
    if text.endswith("%"):
        text, factor = text[:-1].rstrip(), factor * 0.01
    return _SPACED_THOUSANDS.sub("", _ORNAMENTS.sub("", text)), factor


def _readings(digits: str) -> list[str]:
    return [mark for mark, pattern in _WITH_DECIMAL.items() if pattern.fullmatch(digits)]


def decimal_marks(values: Iterable[Any]) -> set[str]:
    """The marks that some cell can only have as its decimal point."""
    readings = (_readings(_bare(value)[0]) for value in values if isinstance(value, str))
    return {marks[0] for marks in readings if len(marks) == 1}


def could_be_thousands(text: str) -> bool:
    return bool(_EITHER_WAY.fullmatch(_bare(text)[0]))


def as_number(value: Any, decimal: str = ".") -> float:
    """NaN if it is none. `decimal` settles only 1,234 and 1.234. A time of day counts hours."""
    if not isinstance(value, str):
        if hasattr(value, "total_seconds"):
            return float(value.total_seconds()) / 3600
        if not hasattr(value, "hour"):
            return float(value) if hasattr(value, "__float__") else math.nan
        value = str(value)
    if clock := _CLOCK.fullmatch(value):
        return sum(float(part or 0) / 60**place for place, part in enumerate(clock.groups()))
    digits, factor = _bare(value)
    if not (marks := _readings(digits)):
        return math.nan
    thousands = "," if (decimal if decimal in marks else marks[0]) == "." else "."
    return factor * float(digits.replace(thousands, "").replace(",", "."))


def numbers(cells: pd.Series, decimal: str | None) -> Array:
    """NaN where there is no finite number. Without `decimal`, the cells must show which it is."""

    def convert(values: list[Any]) -> list[float]:
        mark = decimal
        if mark is None:
            marks = decimal_marks(values)
            mark = marks.pop() if len(marks) == 1 else None
        for value in values if mark is None else ():
            if isinstance(value, str) and could_be_thousands(value):
                raise ambiguous_number(value, f"Column {cells.name!r}")
        return [as_number(value, mark or ".") for value in values]

    if cells.dtype.kind in "iufb":
        found = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        found = mapped(cells, convert)
    return np.where(np.isfinite(found), found, np.nan)


def ambiguous_number(text: str, where: str) -> ValueError:
    return ValueError(
        f"{where}: {text!r} may have a decimal mark or a thousands separator. "
        "Say which mark is decimal, with --decimal . or --decimal ,"
    )


def category_key(level: str) -> str:
    """The same for "Van", "van" and "van.", but not for the codes "a" and "A"."""
    return " ".join(level.casefold().split()).removesuffix(".") if len(level) > 1 else level


def category(value: Any) -> str:
    """One spelling for 7, 7.0 and "7", whichever way a file stores it. "007" stays as it is."""
    if isinstance(value, str):
        if value.lower() in ("true", "false"):
            return value.capitalize()
        if not _PLAIN.fullmatch(value) or ("," in value and could_be_thousands(value)):
            return value
        value = float(value.replace(",", "."))
    if isinstance(value, bool | np.bool_) or not isinstance(value, Real):
        return str(value)
    whole = isinstance(value, Integral) or float(value).is_integer()
    return str(int(value)) if whole else repr(float(value))  # type: ignore[call-overload]
