"""Delimited text and LIBSVM text, read a chunk at a time."""

import csv
import io
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastml._arrays import row_blocks
from fastml._io.files import reading
from fastml._io.svmlight import iter_svmlight_file
from fastml._io.svmlight_blocks import Dialect, read_tables
from fastml._tables import layout
from fastml._tables.sources import Chunk, Source, tidied
from fastml._threads import Team

LABEL = "label"
FIRST_LINES, _FIRST_CHARACTERS = 500, 1 << 20  # from which the layout is taken
_MOST_DENSE = 1024  # features of a LIBSVM file that become columns
_LIBSVM_LINE = re.compile(r"\s*[+-]?[\d.]+(e[+-]?\d+)?(\s+(\d+|qid):[^\s:]+)*\s*", re.I)
_FEWEST_LINES, _LIBSVM_LINES = 5, 20  # however long they are; and to recognise LIBSVM text


@contextmanager
def _text(path: Path, encoding: str) -> Iterator[Any]:
    with reading(path) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding, newline="")
        except UnicodeError as error:
            raise ValueError(
                f"It is not {encoding.removesuffix('-sig')} text. Name its encoding, such as "
                "--encoding cp1252, gb18030 or utf-16."
            ) from error
        except (csv.Error, pd.errors.ParserError) as error:
            fault = str(error).rpartition("C error: ")[2].strip()
            raise ValueError(f"{fault}. Check the quotes there, and --sep.") from error


def _done(text: Any, path: Path) -> float:
    try:
        return os.lseek(text.fileno(), 0, os.SEEK_CUR) / path.stat().st_size
    except OSError:  # inside a ZIP file
        return 0.0


def first_lines(path: Path, encoding: str) -> list[str]:
    lines, size = [], 0
    with _text(path, encoding) as text:
        for line in islice(text, FIRST_LINES):
            lines.append(line)
            if (size := size + len(line)) > _FIRST_CHARACTERS and len(lines) > _FEWEST_LINES:
                break
    if any("\0" in line for line in lines):
        raise ValueError("It is not plain text. If it is UTF-16, add --encoding utf-16.")
    return lines


def looks_like_libsvm(lines: list[str]) -> bool:
    data = [
        line for line in (line.partition("#")[0] for line in lines[:_LIBSVM_LINES]) if line.strip()
    ]
    return sum(":" in line and bool(_LIBSVM_LINE.fullmatch(line)) for line in data) > len(data) / 2


class DelimitedSource(Source):
    all_text = True

    def __init__(
        self, path: Path, lines: list[str], encoding: str, sep: str | None, header: bool | None,
        decimal: str | None,
    ) -> None:  # fmt: skip
        self._path, self._encoding, text = path, encoding, "".join(lines).removeprefix("\ufeff")
        try:
            self.sep = sep or layout.choose_separator(text)
            rows = layout.split_rows(text, self.sep)
        except csv.Error as error:
            raise ValueError(f"A quote is never closed, or a cell is huge: {error}.") from error
        top, self.has_header = layout.find_table(rows, header)
        self._header = rows[top] if self.has_header else None
        self._skip, self._width = top + self.has_header, len(rows[top])
        data = rows[self._skip :]
        for number, row in enumerate(data, self._skip + 1):
            if any(row[self._width :]):
                raise ValueError(
                    f"Row {number} has {len(row)} cells, but row {top + 1} has {self._width}. "
                    f"Is a cell with {self.sep!r} in it not quoted, or is --sep wrong?"
                )
        self._cells = max(map(len, rows[top:]))  # separators may trail
        self._kept = [
            place
            for place in range(self._width)
            if any(len(row) > place and row[place] for row in rows[top:])
            or (0 < place < self._width - 1 and not self.has_header)
        ]
        self.names = layout.column_names(
            [rows[top][place] for place in self._kept] * self.has_header, len(self._kept)
        )
        self.decimal = decimal or layout.choose_decimal(data, self.sep)

    def chunks(self, numeric: Collection[str] = ()) -> Iterator[Chunk]:
        header = self._header and [self._header[place] for place in self._kept]
        for (frame, done), following in pairwise(self._frames(numeric)):
            yield Chunk(tidied(frame, header, last=following[0] is None), done)

    def _frames(self, numeric: Collection[str]) -> Iterator[tuple[Any, float]]:
        """Ends with None."""
        parsed = {
            place for place, name in zip(self._kept, self.names, strict=True) if name in numeric
        }
        with _text(self._path, self._encoding) as text:
            frames = pd.read_csv(
                text, sep=r"\s+" if self.sep == " " else self.sep, header=None,
                names=range(self._cells + 1), index_col=False, skiprows=self._skip,
                dtype={place: str for place in range(self._cells + 1) if place not in parsed},
                keep_default_na=False, na_values=[""], decimal=self.decimal or ".",
                skipinitialspace=self.sep != "\t", chunksize=self.chunk_rows, low_memory=False,
            )  # fmt: skip
            rows = 0
            for frame in frames:
                stray = frame.drop(columns=self._kept).notna().any(axis=1).to_numpy()
                if stray.any():
                    raise ValueError(
                        f"Data row {rows + stray.argmax() + 1} has more cells than the first rows. "
                        f"Is a cell with {self.sep!r} in it not quoted?"
                    )
                rows += len(frame)
                yield frame[self._kept].set_axis(self.names, axis=1), _done(text, self._path)
        yield None, 1.0


class LibsvmSource(Source):
    """Features are named by their index, and the label comes last."""

    lacking_means_zero = True

    def __init__(self, path: Path) -> None:
        self._path, first, self._width, self._rows = path, 1, 1, 0
        with Team(None) as team:
            for table in read_tables(path, Dialect(), team):
                first = int(table.indices.min(initial=first))
                self._width = max(self._width, int(table.indices.max(initial=0)) + 1)
                self._rows += len(table.labels)
        self.sparse_width = self._width if self._width > _MOST_DENSE else 0
        self._dense = slice(first, 0 if self.sparse_width else self._width)
        self.names = [*map(str, range(self._width)[self._dense]), LABEL]

    def chunks(self, numeric: Collection[str] = ()) -> Iterator[Chunk]:
        done = 0
        for X, y in iter_svmlight_file(self._path, n_features=self._width, zero_based=True):
            for rows in row_blocks(len(y), 1, self.chunk_rows):
                part, done = X[rows], done + rows.stop - rows.start
                columns = np.column_stack([part[:, self._dense].toarray(), y[rows]])
                yield Chunk(pd.DataFrame(columns, columns=self.names), done / self._rows, part)
