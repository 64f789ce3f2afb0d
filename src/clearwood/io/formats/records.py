"""Splitting delimited text into records. This is the slow parser, which reports a malformed line's number."""

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clearwood.io.decoding import MAX_RECORD_BYTES
from clearwood.io.formats.header import Row
from clearwood.utils.arrays import Array

UNCLOSED_QUOTE = "has a quote that is opened and never closed"
_QUOTE = ord('"')
_LINE_END = ord("\n")
_MIN_ROWS_AFTER_OPEN_QUOTE = 3


class Record(NamedTuple):
    line_index: int
    n_lines: int
    cells: Row | None  # None if its quote is never closed


class _EndOfLines(Exception):
    """The lines ended within quotes."""


@dataclass
class RecordSplitter:
    """A quote in a quoted cell is doubled or, if the record is malformed that way, follows a backslash."""

    delimiter: str
    has_expected_width: Callable[[Row], bool] = lambda _: True
    is_complete_row: Callable[[Row], bool] = lambda _: False  # for a line that follows an unclosed quote

    def split(self, lines: Sequence[str], is_last: bool = True) -> Iterator[Record]:
        """Unless `is_last`, stop before a record whose quote may be closed by subsequent lines."""
        csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_RECORD_BYTES))
        index = 0
        while index < len(lines):
            line = lines[index]
            if '"' not in line:
                record = Record(index, 1, self.split_unquoted(line))
            else:
                try:
                    record = self._split_quoted(lines, index)
                except _EndOfLines:
                    if not is_last and not self._is_unmatched_quote(lines, index):
                        return
                    record = Record(index, 1, None)
            yield record
            index += record.n_lines

    def split_unquoted(self, line: str) -> Row:
        if self.delimiter == " ":
            return line.split()
        if self.delimiter + " " in line or line.startswith(" "):
            return [cell.lstrip(" ") for cell in line.split(self.delimiter)]
        return line.split(self.delimiter) if line else []

    def _split_quoted(self, lines: Sequence[str], index: int) -> Record:
        escape_characters = [None, "\\"] if '\\"' in lines[index] else [None]
        first_match = None
        is_open = False
        for escape_character in escape_characters:
            try:
                record = self._read(lines, index, escape_character, is_strict=True)
            except _EndOfLines:
                is_open = True
                continue
            if record is None and len(escape_characters) == 1:  # The backslash may come on a later line.
                record = self._read_escaped_lines(lines, index)
            if record is None or record.cells is None or self._has_merged_rows(lines, record):
                continue
            if self.has_expected_width(record.cells):
                return record
            first_match = first_match or record
        if first_match and first_match.n_lines == 1:
            return first_match
        try:  # Text after a closing quote is kept, but only within one line.
            record = self._read(lines[index : index + 1], 0, None, is_strict=False)
            return Record(index, 1, record.cells if record else None)
        except _EndOfLines:
            if is_open:
                raise
        return first_match or Record(index, 1, None)

    def _read_escaped_lines(self, lines: Sequence[str], index: int) -> Record | None:
        try:
            record = self._read(lines, index, "\\", is_strict=True)
        except _EndOfLines:
            return None
        has_escapes = record and any('\\"' in line for line in lines[index : index + record.n_lines])
        return record if has_escapes else None

    def _read(
        self, lines: Sequence[str], index: int, escape_character: str | None, is_strict: bool
    ) -> Record | None:
        def iter_lines() -> Iterator[str]:
            for position in range(index, len(lines)):
                line = lines[position]
                yield (line.replace("\t", " ").strip(" ") if self.delimiter == " " else line) + "\n"
            raise _EndOfLines

        reader = csv.reader(
            iter_lines(),
            delimiter=self.delimiter,
            skipinitialspace=True,
            escapechar=escape_character,
            strict=is_strict,
        )
        try:
            cells = next(reader)
        except csv.Error:
            return None
        return Record(index, reader.line_num, cells)

    def _has_only_complete_rows(self, lines: Sequence[str]) -> bool:
        return all(self.is_complete_row(self.split_unquoted(line.replace('"', ""))) for line in lines)

    def _has_merged_rows(self, lines: Sequence[str], record: Record) -> bool:
        stop = record.line_index + record.n_lines
        return record.n_lines > 1 and self._has_only_complete_rows(lines[record.line_index : stop])

    def _is_unmatched_quote(self, lines: Sequence[str], index: int) -> bool:
        following = lines[index + 1 : index + 1 + _MIN_ROWS_AFTER_OPEN_QUOTE]
        if len(following) == _MIN_ROWS_AFTER_OPEN_QUOTE and self._has_only_complete_rows(following):
            return True
        return sum(map(len, lines[index:])) > MAX_RECORD_BYTES


def find_record_ends(text: bytes, delimiter: str) -> Array | None:
    """Return for each line of `text` whether a record ends there, or None unless quoting follows RFC 4180."""
    codes = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    is_boundary = np.zeros(256, np.bool_)
    is_boundary[[ord(delimiter), _LINE_END, _QUOTE]] = True
    # Text ends in a line end, which index -1 finds for a quote at the very start.
    before_opening_quotes = codes[quotes[0::2] - 1]
    after_closing_quotes = codes[quotes[1::2] + 1]
    if not (is_boundary[before_opening_quotes].all() and is_boundary[after_closing_quotes].all()):
        return None
    return np.searchsorted(quotes, np.flatnonzero(codes == _LINE_END)) % 2 == 0
