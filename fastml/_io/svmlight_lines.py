"""One line of LIBSVM text, read slowly: whatever the compiled parser leaves, and every error."""

import math
import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np

_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.I | re.A)
_INTEGER = re.compile(r"[+-]?\d{1,19}", re.A)
LARGEST_INDEX = 2**63 - 2  # so that the width fits 64 bits


class Line(NamedTuple):
    labels: list[float]
    query: int | None
    entries: dict[int, float]


def read_line(text: bytes, lowest: int, *, multilabel: bool, single: bool) -> Line | None:
    """None for a line without data. `single` rounds the values to float32."""
    if b"\0" in text:
        raise ValueError("this is not plain text. Is it compressed, or saved as UTF-16?")
    words = text.decode("utf-8-sig", "replace").partition("#")[0].split()
    if not words:
        return None
    if ":" not in words[0]:
        first = words.pop(0)
        if "," in first and not multilabel:
            raise ValueError(
                f"the label {_shown(first)} has a comma. Several labels need multilabel=True; "
                "decimal commas and CSV are not LIBSVM text."
            )
        labels = [_number(word, "label") for word in first.split(",")]
    elif multilabel:
        labels = []
    else:
        raise ValueError(f"expected a label, but found {_shown(words[0])}.")

    query, entries = None, {}
    if words and words[0].startswith("qid:"):
        query = _integer(words.pop(0)[4:], "qid", -(2**63), 2**63 - 1)
    for word in words:
        name, colon, value = word.partition(":")
        if not colon:
            raise ValueError(f"expected index:value, but found {_shown(word)}.")
        if (index := _integer(name, "index", lowest, LARGEST_INDEX)) in entries:
            raise ValueError(f"index {index} appears twice.")
        entries[index] = _as_float32(value) if single else _number(value, "value")
    return Line(labels, query, entries)


def _shown(word: str) -> str:
    return repr(word if len(word) <= 40 else word[:40] + "...")


def _integer(word: str, role: str, lowest: int, highest: int) -> int:
    if not (_INTEGER.fullmatch(word) and lowest <= int(word) <= highest):
        advice = " Indices from 0 need zero_based=True." if word == "0" else ""
        raise ValueError(
            f"the {role} {_shown(word)} is not an integer from {lowest} to {highest}.{advice}"
        )
    return int(word)


def _number(word: str, role: str) -> float:
    if not _NUMBER.fullmatch(word):
        raise ValueError(f"the {role} {_shown(word)} is not a number.")
    if math.isinf(value := float(word)) and "i" not in word.lower():
        raise ValueError(f"the {role} {_shown(word)} is too large for float64.")
    return value


def _as_float32(word: str) -> float:
    value = _number(word, "value")
    if not math.isfinite(value) or value == 0:
        return value
    # Rounding to an odd float64 first keeps the text's side of a tie between two float32 values.
    if (side := Decimal(word).compare(Decimal(value))) and np.float64(value).view(int) % 2 == 0:
        value = math.nextafter(value, math.copysign(math.inf, side))
    with np.errstate(over="ignore"):
        if np.isinf(single := np.float32(value)):
            raise ValueError(f"the value {_shown(word)} is too large for float32.")
    return float(single)
