"""Choosing how to read a table from its name and its first lines."""

import codecs
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastml._estimators import parameters as rules
from fastml._io.files import File, is_path, reading, suffix_of
from fastml._tables import layout
from fastml._tables.cells import decimal_marks
from fastml._tables.sources import ArraySource, FrameSource, ParquetSource, Source, tidied
from fastml._tables.text_sources import (
    FIRST_LINES,
    DelimitedSource,
    LibsvmSource,
    first_lines,
    looks_like_libsvm,
)

_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_LIBSVM = ".libsvm", ".svm", ".svmlight"
_RULES = {
    "sep": rules.Rule(
        "one ASCII character", lambda sep: isinstance(sep, str) and len(sep) == 1 and sep.isascii()
    ).otherwise(rules.NONE),
    "header": rules.BOOLEAN.otherwise(rules.NONE),
    "decimal": rules.one_of(".", ",").otherwise(rules.NONE),
    "date_order": rules.one_of("dmy", "mdy").otherwise(rules.NONE),
}


def open_table(
    path: File, *, encoding: str | None = None, sep: str | None = None, header: bool | None = None,
    decimal: str | None = None, date_order: str | None = None, sheet: str | int | None = None,
) -> Source:  # fmt: skip
    """A table file for `fastml.TableModel`, which reads it in chunks. A plain path does as well.

    Parameters
    ----------
    path : path
        Delimited text, a workbook, Parquet, NumPy or LIBSVM text; perhaps compressed.
    encoding : str, default=None
        None means UTF-8.
    sep, header, decimal : default=None
        The separator (a space means any blanks), whether there is a header, and the decimal mark.
        None takes each from the first rows.
    date_order : {"dmy", "mdy"}, default=None
        Needed only where no day is above 12.
    sheet : str or int, default=None
        A name, or a number from 1. None means the first with a table.
    """
    rules.check_parameters("open_table", _RULES, locals())
    try:
        encoding = codecs.lookup(encoding or "utf-8").name
    except LookupError as error:
        raise ValueError(str(error)) from None
    encoding = "utf-8-sig" if encoding == "utf-8" else encoding
    path, suffix = Path(path), suffix_of(path)
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise ValueError("It is a pipe, but a table is read more than once. Save it first.")
        if suffix in _WORKBOOKS:
            source: Source = _workbook(path, sheet, header)
        elif suffix in (".npy", ".npz"):
            source = ArraySource(path)
        elif suffix in (".parquet", ".pq"):
            source = ParquetSource(path)
        else:
            lines = first_lines(path, encoding)
            if suffix in _LIBSVM or (looks_like_libsvm(lines) and not sep):
                source = LibsvmSource(path)
            else:
                source = DelimitedSource(path, lines, encoding, sep, header, decimal)
        if not source.names:
            raise ValueError("There is no data in it.")
    except ValueError as error:
        named = str(error).startswith(str(path))
        raise ValueError(str(error) if named else f"{path}: {error}") from error
    source.title = str(path)
    source.decimal = decimal or source.decimal
    source.date_order = date_order
    return source


def as_source(table: Any) -> Source:
    if isinstance(table, Source):
        return table
    if is_path(table):
        return open_table(table)
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"Expected a pandas DataFrame or a path; got {type(table).__name__}.")
    if table.empty:
        raise ValueError("The table is empty.")
    return FrameSource(table)


def _workbook(path: Path, sheet: str | int | None, header: bool | None) -> Source:
    from python_calamine import CalamineError

    try:
        with reading(path) as stream, pd.ExcelFile(stream, "calamine") as book:
            names = list(map(str, book.sheet_names))
            numbered = {str(number): name for number, name in enumerate(names, 1)}
            chosen = str(sheet) if str(sheet) in names else numbered.get(str(sheet))
            if sheet is not None and chosen is None:
                raise ValueError(f"It has no sheet {sheet!r}, only {names}.")
            for name in names if sheet is None else [chosen]:
                cells = pd.read_excel(
                    book, name, header=None, dtype=object, na_filter=False
                ).fillna("")
                if len(cells) > 2 and cells.shape[1] > 1:  # more than a cover note
                    break
    except CalamineError as error:
        raise ValueError(f"It is not a readable workbook: {error}") from error
    if sheet is None and len(names) > 1:
        warnings.warn(f"Reading sheet {name!r} of {path}; --sheet picks another.", stacklevel=3)
    top, named = layout.find_table(cells.head(FIRST_LINES).to_numpy().tolist(), header)
    cells = cells.iloc[top:, np.flatnonzero((cells.iloc[top:] != "").any())]
    heading = cells.iloc[0].tolist() if named else None
    frame = tidied(cells.iloc[int(named) :], heading, last=True).mask(lambda frame: frame == "")
    source = FrameSource(frame.set_axis(layout.column_names(heading or [], frame.shape[1]), axis=1))
    marks = decimal_marks(set(frame.head(FIRST_LINES).to_numpy().ravel()))
    source.has_header, source.decimal = named, marks.pop() if len(marks) == 1 else None
    return source
