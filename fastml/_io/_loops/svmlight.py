"""LIBSVM text: the usual lines. Python reads any other, or says what is wrong with it."""

from typing import NamedTuple

import numpy as np

from fastml._arrays import Array
from fastml._io._loops.decimals import byte, read_float, read_integer, write_float, write_integer
from fastml._jit.decorators import helper, inlined, native

_LF, _CR, _SPACE, _TAB, _HASH, _COLON, _COMMA, _Q, _I, _D = b"\n\r \t#:,qid"
ROWS, ENTRIES, LABELS = range(3)
# Narrow sums vectorise best, but one byte's worth is too short a loop for AVX-512 to enter.
_COUNTED_AT_ONCE = 1 << 15


class Dialect(NamedTuple):
    single: bool = False  # float32 values
    multilabel: bool = False
    queries: bool = False  # whether each row's qid is wanted
    lowest: int = 0  # index


class Table(NamedTuple):
    """Each row's entries and labels run from the last row's ends to its own."""

    values: Array
    indices: Array
    entry_ends: Array
    labels: Array
    label_ends: Array
    queries: Array


@native
def count_marks(text: Array) -> tuple[int, int, int]:
    """Lines, colons and commas, in text that ends with a line break."""
    lines, colons, commas = 1, 0, 0
    for top in range(0, len(text) - 1, _COUNTED_AT_ONCE):
        a = b = c = np.uint16(0)
        for place in range(top, min(top + _COUNTED_AT_ONCE, len(text) - 1)):
            this, following = text[np.uint64(place)], text[np.uint64(place + 1)]
            a = np.uint16(a + ((this == _LF) | ((this == _CR) & (following != _LF))))
            b, c = np.uint16(b + (this == _COLON)), np.uint16(c + (this == _COMMA))
        lines, colons, commas = lines + int(a), colons + int(b), commas + int(c)
    return lines, colons, commas


@inlined
def _skip_blanks(text: Array, place: int) -> int:
    while byte(text, place) == _SPACE or byte(text, place) == _TAB:
        place += 1
    return place


@inlined
def _ends_data(mark: int) -> bool:
    return (mark == _LF) | (mark == _CR) | (mark == _HASH)


@helper
def _sort_entries(table: Table, first: int, last: int) -> bool:
    """Shell's sort. Returns whether the indices are distinct."""
    indices, values, gap = table.indices, table.values, last - first
    while gap > 1:
        gap = max(1, gap * 5 // 11)
        for entry in range(first + gap, last):
            index, value, place = indices[entry], values[entry], entry
            while place - gap >= first and indices[place - gap] > index:
                indices[place], values[place] = indices[place - gap], values[place - gap]
                place -= gap
            indices[place], values[place] = index, value
    repeats = 0
    for entry in range(first + 1, last):
        repeats += indices[entry] == indices[entry - 1]
    return repeats == 0


@inlined
def _rounds_twice(value: float) -> bool:
    """Whether float32 might round this differently from the text that it came from."""
    tie = np.float64(value).view(np.int64) & (2**29 - 1) == 2**28
    return tie or not (value == 0 or 1e-37 < abs(value) < 3e38)


@inlined
def _read_entries(
    text: Array, place: int, table: Table, first: int, lowest: int, highest: int
) -> tuple[int, int]:
    """Returns where the line's data ends, or -1; and where its entries do."""
    entry, previous, ordered = first, -1, True
    while True:
        start = _skip_blanks(text, place)
        if _ends_data(byte(text, start)):
            break
        index, colon = read_integer(text, start)
        if start == place or byte(text, colon) != _COLON or not lowest <= index <= highest:
            return -1, entry
        value, place = read_float(text, colon + 1)
        if value != value or (table.values.itemsize == 4 and _rounds_twice(value)):
            return -1, entry
        table.indices[np.uint64(entry)], table.values[np.uint64(entry)] = index, value
        entry, previous, ordered = entry + 1, index, ordered & (index > previous)
    return start if ordered or _sort_entries(table, first, entry) else -1, entry


@native
def parse(
    text: Array, place: int, stop: int, table: Table, counts: Array, dialect: Dialect, highest: int
) -> int:
    """Add the lines from `place` at `counts`, up to `stop` or an unusual one. Returns its place."""
    lowest, multilabel, with_queries = dialect.lowest, dialect.multilabel, dialect.queries
    while place < stop:
        line, place = place, _skip_blanks(text, place)
        if not _ends_data(byte(text, place)):
            row, label, query = counts[ROWS], counts[LABELS], -1
            while True:
                value, place = read_float(text, place)
                if value != value:
                    return line
                table.labels[label], label = value, label + 1
                if not (multilabel and byte(text, place) == _COMMA):
                    break
                place += 1
            word = _skip_blanks(text, place)
            if word > place and byte(text, word) == _Q and byte(text, word + 1) == _I:
                if byte(text, word + 2) != _D or byte(text, word + 3) != _COLON:
                    return line
                query, place = read_integer(text, word + 4)
                if query < 0:
                    return line
            place, entry = _read_entries(text, place, table, counts[ENTRIES], lowest, highest)
            if place < 0 or (query < 0 and with_queries):
                return line
            if with_queries:
                table.queries[row] = query
            table.entry_ends[row], table.label_ends[row] = entry, label
            counts[ROWS], counts[ENTRIES], counts[LABELS] = row + 1, entry, label
        while byte(text, place) != _LF and byte(text, place) != _CR:
            place += 1
        place += 1
    return stop


@native
def write_lines(table: Table, first_index: int, with_queries: bool, text: Array) -> int:
    """Write the table's lines. Returns their length."""
    place = entry = label = 0
    for row in range(len(table.entry_ends)):
        line = place
        while label < table.label_ends[row]:
            text[place] = _COMMA
            place, label = write_float(text, place + (place > line), table.labels[label]), label + 1
        if with_queries:
            for mark in (_SPACE, _Q, _I, _D, _COLON):
                text[place], place = mark, place + 1
            place = write_integer(text, place, table.queries[row])
        if place == line and entry == table.entry_ends[row]:  # a blank line would be no row
            place = write_integer(text, place, first_index)
            text[place] = _COLON
            place = write_float(text, place + 1, 0.0)
        while entry < table.entry_ends[row]:
            text[place] = _SPACE
            place = write_integer(text, place + 1, table.indices[entry] + first_index)
            text[place] = _COLON
            place, entry = write_float(text, place + 1, table.values[entry]), entry + 1
        text[place], place = _LF, place + 1
    return place
