"""LIBSVM text as a series of tables, each parsed by several threads."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from fastml._arrays import Array, read_only
from fastml._io._loops import svmlight
from fastml._io._loops.svmlight import ENTRIES, LABELS, ROWS, Dialect, Table
from fastml._io.files import File, Stream, name_of, reading
from fastml._io.svmlight_lines import LARGEST_INDEX, read_line
from fastml._runtime.threads import ThreadPool

BLOCK_BYTES = 32 << 20  # of text held at a time
_PIECE_BYTES = 1 << 19  # for one thread at a time
_READ_BYTES = 1 << 16  # so few that the allocator has them at hand
_LINE_BREAK = re.compile(rb"\r\n?|\n")


def read_tables(
    file: File, dialect: Dialect, pool: ThreadPool, offset: int = 0, length: int = -1,
    block_bytes: int = BLOCK_BYTES,
) -> Iterator[Table]:  # fmt: skip
    """At least one table. Indices are as in the file."""
    lines = 0
    with reading(file) as stream:
        for text in _whole_lines(_reads(stream, offset, length, block_bytes), block_bytes):
            block = _Block(text, dialect, pool)
            table = block.parse(np.int32)
            if block.too_wide:
                table = block.parse(np.int64)
            if block.faults:
                place, fault = min(block.faults)
                line = lines + len(text[:place].tobytes().splitlines()) + 1
                after = f" after byte {offset}" if offset else ""
                raise ValueError(f"{name_of(file)}, line {line}{after}: {fault}")
            lines += block.lines
            yield table


def _reads(stream: Stream, offset: int, length: int, size: int) -> Iterator[bytes]:
    """The lines that start after `offset`, and no later than `offset + length`, cut anywhere."""
    left = length + 1 if length > 0 else math.inf
    if offset:
        stream.seek(offset)
        left -= len(stream.readline())
    while left > 0 and (fresh := stream.read(int(min(size, _READ_BYTES, left)))):
        if isinstance(fresh, str):
            raise TypeError("The file must be open in binary mode, 'rb'.")
        left -= len(fresh)
        yield fresh if left or fresh.endswith(b"\n") else fresh + stream.readline()


def _whole_lines(reads: Iterator[bytes], size: int) -> Iterator[Array]:
    """Blocks of about `size` bytes, each written over the last: fresh pages cost more than text."""
    text, held, any_yet = np.empty(min(size, BLOCK_BYTES) + 2 * _READ_BYTES, np.uint8), 0, False
    for fresh in reads:
        if held + len(fresh) >= len(text):  # doubling keeps an endless line from costing its square
            text = np.concatenate([text, np.empty(len(text) + len(fresh), np.uint8)])
        start, held = held, held + len(fresh)
        text[start:held] = np.frombuffer(fresh, np.uint8)
        if held >= size and (end := fresh.rfind(b"\n") + 1 or fresh.rfind(b"\r", 0, -1) + 1):
            yield text[: start + end]
            held, any_yet = len(fresh) - end, True
            text[:held] = np.frombuffer(fresh[end:], np.uint8)
    if held or not any_yet:
        text[held] = ord("\n")
        yield text[: held + (not held or text[held - 1] != text[held])]


class _Block:
    """Each piece fills its own stretch of one table, sized by its punctuation."""

    def __init__(self, text: Array, dialect: Dialect, pool: ThreadPool) -> None:
        self._text, self._dialect, self._pool = text.data, dialect, pool
        self._bytes, cuts = read_only(text), [0]
        while cuts[-1] < len(text):
            found = _LINE_BREAK.search(self._text, cuts[-1] + _PIECE_BYTES)
            cuts.append(found.end() if found else len(text))
        self._pieces, self._room = list(pairwise(cuts)), np.zeros((len(cuts), 3), np.int64)

        def count(piece: int) -> None:
            lines, colons, commas = svmlight.count_marks(self._bytes[slice(*self._pieces[piece])])
            self._room[piece + 1] = lines, colons, lines + commas * dialect.multilabel

        pool.each(count, range(len(self._pieces)))
        self._room = self._room.cumsum(axis=0)
        self.lines = int(self._room[-1, ROWS])

    def parse(self, index_type: type[np.int32 | np.int64]) -> Table:
        (rows, entries, labels), dialect = self._room[-1], self._dialect
        table = Table(
            np.empty(entries, np.float32 if dialect.single else np.float64),
            np.empty(entries, index_type),
            np.empty(rows, np.int64),
            np.empty(labels),
            np.empty(rows, np.int64),
            np.empty(rows * dialect.queries, np.int64),
        )
        self.faults: list[tuple[int, str]] = []
        self.too_wide = False  # whether an index needs more bits
        ends, highest = self._room[:-1].copy(), min(np.iinfo(index_type).max - 1, LARGEST_INDEX)
        self._pool.each(
            lambda piece: self._fill(*self._pieces[piece], table, ends[piece], highest),
            range(len(ends)),
        )
        if np.array_equal(ends, self._room[1:]):
            return table
        return joined([part_of(table, *span) for span in zip(self._room, ends, strict=False)])

    def _fill(self, place: int, stop: int, table: Table, ends: Array, highest: int) -> None:
        counts = ends.copy()  # threads must not share a cache line
        options = counts, self._dialect, highest
        while (place := svmlight.parse(self._bytes, place, stop, table, *options)) < stop:
            found = _LINE_BREAK.search(self._text, place)
            assert found
            try:
                self._add_slowly(bytes(self._text[place : found.start()]), table, counts, highest)
            except ValueError as error:
                self.faults.append((place, str(error)))
                break
            place = stop if self.too_wide else found.end()
        ends[:] = counts

    def _add_slowly(self, text: bytes, table: Table, counts: Array, highest: int) -> None:
        dialect = self._dialect
        line = read_line(text, dialect.lowest, multilabel=dialect.multilabel, single=dialect.single)
        if line is None:
            return
        indices, (row, entry, label) = sorted(line.entries), counts.tolist()
        if indices and indices[-1] > highest:
            self.too_wide = True
            return
        if dialect.queries:
            if line.query is None:
                raise ValueError("there is no qid, which query_id=True needs on every line.")
            table.queries[row] = line.query
        counts += 1, len(indices), len(line.labels)
        table.indices[entry : counts[ENTRIES]] = indices
        table.values[entry : counts[ENTRIES]] = [line.entries[index] for index in indices]
        table.labels[label : counts[LABELS]] = line.labels
        table.entry_ends[row], table.label_ends[row] = counts[ENTRIES], counts[LABELS]


def part_of(table: Table, start: Array, stop: Array) -> Table:
    """`start` and `stop` count rows, entries and labels."""
    rows, entries, labels = map(slice, start, stop)
    return Table(
        table.values[entries], table.indices[entries], table.entry_ends[rows] - entries.start,
        table.labels[labels], table.label_ends[rows] - labels.start, table.queries[rows],
    )  # fmt: skip


def joined(tables: Sequence[Table]) -> Table:
    """The rows of all the tables, whose ends are spoiled."""
    entries = labels = 0
    for table in tables:
        table.entry_ends[:] += entries
        table.label_ends[:] += labels
        entries, labels = entries + len(table.values), labels + len(table.labels)
    return Table(*map(np.concatenate, zip(*tables, strict=True))) if len(tables) > 1 else tables[0]
