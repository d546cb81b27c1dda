"""A sheet of an Excel or OpenDocument workbook, as a table."""

import datetime as dt
import warnings
import zipfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from fastml._arrays import Array
from fastml._io.files import reading, suffix_of
from fastml._tables import layout
from fastml._tables.numbers import decimal_marks, only_one
from fastml._tables.sources import Chunk, Decimals, FrameSource, as_arrow, tidied

if TYPE_CHECKING:
    import pyarrow as pa

Area = tuple[tuple[int, int], tuple[int, int]]  # the row and column of its first and last cell
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class WorkbookSource(FrameSource):
    def __init__(
        self, path: Path, sheet: str | int | None, header: bool | None, units_row: bool | None
    ) -> None:
        grid, merged = _sheet(path, sheet)
        for (top, left), (bottom, _) in merged:  # not sideways yet, or a title looks like a header
            grid[top : bottom + 1, left] = grid[top, left]
        top, self.has_header = layout.find_table(grid[: layout.FIRST_ROWS].tolist(), header)
        used = np.flatnonzero((grid[top:] != "").any(axis=0))
        start = _end_of_header(grid, top, merged) if self.has_header else top
        for (first, left), (bottom, right) in merged:
            grid[first : bottom + 1, left : right + 1] = grid[first, left]
        grid = grid[:, used]
        heading = [_joined(cells) for cells in grid[top:start].T] if self.has_header else []
        first_rows = grid[start : start + layout.FIRST_ROWS].tolist()
        if self.has_header:
            start += layout.holds_units(first_rows, grid[top].tolist(), start + 1, units_row)

        frame = pd.DataFrame(grid, dtype=object).iloc[start:]
        frame = tidied(frame, grid[top].tolist() if self.has_header else None, last=True)
        names = layout.column_names(heading, len(used))
        super().__init__(frame.mask(frame == "").set_axis(names, axis=1))
        first = self._frame.head(layout.FIRST_ROWS)
        self.first_cells = {name: set(first[name]) for name in self.names}
        self.decimal = only_one(decimal_marks(set().union(*self.first_cells.values())))

    def chunks(self, numeric: Decimals | None = None) -> Iterator[Chunk]:
        for chunk in super().chunks():
            yield Chunk(chunk.frame, chunk.frame.index.to_numpy() + 1, chunk.done)

    @cached_property
    def _arrow(self) -> "pa.Table":
        return as_arrow(self._frame)

    def as_arrow(self, chunk: Chunk) -> "pa.Table":
        """A column's type shows only in all of its rows."""
        return self._arrow.take(self._frame.index.get_indexer(chunk.frame.index))


def _end_of_header(grid: Array, top: int, merged: list[Area]) -> int:
    """Merged cells show a header of several rows: they reach down, or span the names below."""
    own = [(bottom, left, right) for (row, left), (bottom, right) in merged if row == top]
    end = max([top, *(bottom for bottom, _, _ in own)]) + 1
    spanned = [grid[end, left : right + 1] for _, left, right in own if end < len(grid)]
    if any(np.count_nonzero(cells != "") > 1 for cells in spanned):
        below = grid[end + 1 : end + layout.FIRST_ROWS].tolist()
        has_values = any(map(layout.is_value, grid[end]))
        end += not has_values and bool(layout.value_places(below, grid.shape[1]))
    return end


def _joined(cells: Array) -> object:
    parts = list(dict.fromkeys(cell for cell in cells if cell != ""))
    return parts[0] if len(parts) == 1 else " ".join(map(str, parts))


def _sheet(path: Path, wanted: str | int | None) -> tuple[Array, list[Area]]:
    """The cells from A1 on, with "" for a blank one, and the merged areas that hold a value."""
    try:
        with reading(path) as stream:
            book = CalamineWorkbook.from_filelike(stream)
            names, is_ods = book.sheet_names, suffix_of(path) == ".ods"
            for name in names if wanted is None else [_sheet_name(names, str(wanted))]:
                sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
                rows = sheet.to_python(skip_empty_area=False)
                if len(rows) > 2 and len(rows[0]) > 1:  # more than a cover note
                    break
            merged = list(_merged_in_ods(stream, name)) if is_ods else sheet.merged_cell_ranges
    except (CalamineError, ElementTree.ParseError, zipfile.BadZipFile) as error:
        raise ValueError(f"It is not a readable workbook: {error}") from error
    if wanted is None and len(names) > 1:
        warnings.warn(f"Reading sheet {name!r} of {path}; --sheet picks another.", stacklevel=4)
    grid = np.empty((len(rows), len(rows[0]) if rows else 0), object)
    for place, row in enumerate(rows):
        grid[place] = list(map(_as_meant, row))
    return grid, [
        ((top, left), last)
        for (top, left), last in merged or ()
        if top < grid.shape[0] and left < grid.shape[1] and grid[top, left] != ""
    ]


def _sheet_name(names: list[str], wanted: str) -> str:
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    if wanted not in names and wanted not in by_number:
        raise ValueError(f"It has no sheet {wanted!r}, only {names}.")
    return wanted if wanted in names else by_number[wanted]


def _as_meant(cell: object) -> object:
    """A workbook has no integers, and calamine gives midnight as a bare date."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**63 else cell
    return dt.datetime.combine(cell, dt.time()) if type(cell) is dt.date else cell


def _merged_in_ods(stream: IO[bytes], sheet: str) -> Iterator[Area]:
    """calamine reports the merged cells of Excel's formats only."""

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    row, is_wanted = 0, False
    with zipfile.ZipFile(stream) as archive, archive.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{_ODS}table":
                row, is_wanted = 0, element.get(f"{_ODS}name") == sheet
            elif event == "end" and element.tag == f"{_ODS}table-row":
                column = 0
                for cell in element if is_wanted else ():
                    height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
                    if height * width > 1:
                        yield (row, column), (row + height - 1, column + width - 1)
                    column += count(cell, "columns-repeated")
                row += count(element, "rows-repeated")
                element.clear()
