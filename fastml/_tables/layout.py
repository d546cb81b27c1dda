"""Where the table lies among a file's first rows: its separator, its header and its names."""

import csv
import io
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from fastml._tables.cells import (
    GUARDED,
    ambiguous_number,
    as_number,
    category,
    could_be_thousands,
    decimal_marks,
    is_missing,
)
from fastml._tables.dates import is_date

Row = Sequence[Any]
_SEPARATORS = "\t;|, "  # in order of trust: commas and spaces also occur inside cells
_TRUST_STEP = 0.05
_AGREEMENT, _SPACE_AGREEMENT = 0.3, 0.6  # share of rows of one width; prose has spaces too
_ROWS_UNDER_HEADER = 200  # enough to tell each column's kind


def split_rows(text: str, sep: str) -> list[list[str]]:
    """A space stands for any run of blanks."""
    if sep == " ":
        text = re.sub(r"(?m)^ | (?=\r?$)", "", re.sub(r"[ \t]+", " ", text))
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=sep, skipinitialspace=sep != "\t")
    return [[cell.strip() for cell in row] for row in rows]


def choose_separator(text: str) -> str:
    def agreement(sep: str) -> float:
        # Also line by line, so that a stray quote spoils only its own.
        rows = (row for line in text.splitlines() for row in split_rows(line, sep))
        return max(share(rows, sep), share(split_rows(text, sep), sep))

    def share(rows: Iterable[list[str]], sep: str) -> float:
        widths = Counter(len(row) for row in rows if any(row))
        count = max((count for width, count in widths.items() if width > 1), default=0)
        # Only a clear lead outweighs trust.
        return count / max(1, widths.total()) * (1 - _TRUST_STEP * _SEPARATORS.index(sep))

    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) >= (_SPACE_AGREEMENT if best == " " else _AGREEMENT) else ","


def choose_decimal(rows: Sequence[Row], sep: str) -> str | None:
    """The file's decimal mark, or None if each column must show its own."""
    cells = {cell for row in rows for cell in row}
    if marks := decimal_marks(cells):
        return marks.pop() if len(marks) == 1 else None
    if sep == ";" and (doubtful := sorted(filter(could_be_thousands, cells))):
        raise ambiguous_number(doubtful[0], "Between semicolons")
    return (
        None
        if sep != "," and any("," in cell and could_be_thousands(cell) for cell in cells)
        else "."
    )


def _filled(row: Row) -> int:
    return sum(cell != "" for cell in row)


def _is_value(cell: Any) -> bool:
    return not math.isnan(as_number(cell)) or is_date(cell)


def _is_header(row: Row, below: Sequence[Row]) -> bool:
    texts = [category(cell) for cell in row if cell != ""]
    if len(texts) > 2 and texts == [str(place) for place in range(len(texts))]:
        return True  # as pandas names columns
    typed = repeated = 0
    for place, cell in enumerate(row):
        column = [other[place] for other in below if len(other) > place and other[place] != ""]
        if is_missing(cell):
            continue
        if column and sum(map(_is_value, column)) >= len(column) / 2:
            if not _is_value(cell) and cell not in column:
                return True
            typed += 1
        repeated += cell in column
    return not typed and repeated < len(texts) / 2 and not all(map(_is_value, texts))


def find_table(rows: Sequence[Row], header: bool | None) -> tuple[int, bool]:
    """The place of the table's first row, and whether that row is a header."""
    used = [place for place, row in enumerate(rows) if _filled(row)]
    if not used:
        raise ValueError("There is no data in it.")
    widths = sorted(_filled(rows[place]) for place in used)
    width = widths[len(widths) // 2]

    def is_title(row: Row, most: float) -> bool:
        remark = str(row[0]).startswith(("#", "//")) and _filled(row) != width
        return remark or (
            width > 1 and _filled(row) <= most and not all(map(_is_value, filter(None, row)))
        )

    # Rows of up to half the width may be titles only if a header follows them.
    for most in max(1, width / 2), 1:
        top = next((place for place in used if not is_title(rows[place], most)), used[0])
        below = [
            row for row in rows[top + 1 : top + _ROWS_UNDER_HEADER] if list(row) != list(rows[top])
        ]
        if named := _is_header(rows[top], below) if header is None else header:
            break
    if top > used[0]:
        warnings.warn(f"Skipped {used.index(top)} row(s) of text above the table.", stacklevel=2)
    return top, named


def column_names(header: Row, width: int) -> list[str]:
    """A column without a name has its number, and a repeated name gets one."""
    names: dict[str, None] = {}
    for place in range(width):
        cell = header[place] if place < len(header) else ""
        name = " ".join((cell if isinstance(cell, str) else category(cell)).split())
        name = GUARDED.sub("", name) or str(place + 1)
        if name in names:
            warnings.warn(
                f"Column {place + 1} is a second {name!r}: now '{name} ({place + 1})'.",
                stacklevel=2,
            )
        while name in names:
            name += f" ({place + 1})"
        names[name] = None
    return list(names)
