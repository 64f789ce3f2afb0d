"""CSV and its variants. Polars parses a regular block, and `records` any other."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import polars as pl

from clearwood.data.values import normalize_text
from clearwood.exceptions import InputError, format_count, format_source_option
from clearwood.io.decoding import MAX_RECORD_BYTES
from clearwood.io.files import File
from clearwood.io.formats.base import FileBatch, OpenRequest, RawColumn, TextColumn
from clearwood.io.formats.footer import MAX_FOOTER_ROWS, FooterFinder
from clearwood.io.formats.header import HeaderInfo, Row, find_header, is_rule_line, list_nonempty_cells
from clearwood.io.formats.records import UNCLOSED_QUOTE, Record, RecordSplitter, find_record_ends
from clearwood.io.formats.regular_blocks import RowCollector, parse_regular_block
from clearwood.io.formats.text import TextBlock, TextReader, find_text_problem, read_head_lines
from clearwood.io.source import Source
from clearwood.io.table import ReadRequest, TableLayout
from clearwood.utils.messages import WarningCollector

_DELIMITERS = "\t;,|"  # in order of preference
_NO_DELIMITER = "\x1f"
_SNIFFED_LINES = 60
_MAX_TITLE_ROWS = 3


def open_delimited(
    file: File, request: OpenRequest, clean_text: Callable[[bytes], bytes] | None = None
) -> DelimitedReader:
    """Detect the delimiter and header. `clean_text` rewrites lines before they are split, one for one."""
    source = request.source
    n_skipped = source.skip_rows or 0
    lines = read_head_lines(file, source, n_skipped)
    if clean_text:
        lines = clean_text("\n".join([*lines, ""]).encode()).decode().split("\n")[:-1]
    delimiter = source.separator
    if lines and (hint := re.fullmatch(r'"?sep=([ -~\t])"?\s*', lines[0])):  # For Excel.
        delimiter = delimiter or hint[1]
        lines = lines[1:]
        n_skipped += 1
    if delimiter is None:
        is_one_column = _is_one_column(lines, request.expected_names)
        delimiter = _NO_DELIMITER if is_one_column else detect_delimiter(lines)
    records = [
        record
        for record in RecordSplitter(delimiter).split(lines)
        if record.cells and list_nonempty_cells(record.cells) and not is_rule_line(record.cells)
    ]
    if not records:
        problem = UNCLOSED_QUOTE if any('"' in line.replace('""', "") for line in lines) else "is empty"
        raise InputError(f"{file.display_name} {problem}.")
    rows = [record.cells or [] for record in records]
    header = find_header(
        rows,
        [f"{file.display_name}, line {n_skipped + record.line_index + 1}" for record in records],
        request,
    )
    header = replace(header, layout=replace(header.layout, delimiter=delimiter))
    first_line = n_skipped + 1
    if header.first_row:
        last_above = records[header.first_row - 1]
        first_line += last_above.line_index + last_above.n_lines
    footer = FooterFinder(header.profile, rows[header.first_row :])
    return DelimitedReader(file, source, header, footer, first_line, clean_text)


def _is_one_column(lines: list[str], expected_names: Sequence[str]) -> bool:
    """Return True if the first line is the one expected name, and no later line is a header that has it."""
    first, *later = [normalize_text(line.replace('"', "")) for line in lines if line.strip()][:6] or [""]
    if [first] != list(map(normalize_text, expected_names)):
        return False
    return not any(re.search(rf"(^|[,;| ]){re.escape(first)}($|[,;| ])", line) for line in later)


def detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that splits the largest number of `lines`, the header included, to one width."""
    lines = [line for line in lines if line.strip(_DELIMITERS + " ") and not is_rule_line([line])]
    lines = lines[:_SNIFFED_LINES]

    def score_delimiter(delimiter: str) -> tuple[float, int]:
        """Return the fraction of records that have the most frequent width above 1, and that width."""
        if not any(delimiter in line for line in lines):
            return 0.0, 1
        widths = [len(record.cells or ()) for record in RecordSplitter(delimiter).split(lines)]
        counts = Counter(width for width in widths if width > 1)
        width = max(counts, key=lambda width: (counts[width], width), default=1)
        return counts[width] / len(widths), width

    scores = {delimiter: score_delimiter(delimiter) for delimiter in _DELIMITERS}
    # A comma may also be a decimal mark, so it loses a tie to a tab or a semicolon.
    best = max(
        _DELIMITERS, key=lambda delimiter: (scores[delimiter][0], delimiter in "\t;", scores[delimiter][1])
    )
    if 2 * sum(best in line for line in lines) > len(lines):
        return best
    space_score = score_delimiter(" ")[0]
    if space_score > max(0.5, scores[best][0]) and not (scores[best][0] > 0.25 and best in "\t;"):
        # One name above phrases or timestamps is the header of one column.
        has_numbers = any(re.search(r"(^|\s)-?[\d.]+($|\s)", line) for line in lines[-3:])
        return " " if has_numbers or len(lines[0].split()) > 1 else ","
    return best if scores[best][0] > 0.25 else ","


class DelimitedReader(TextReader):
    def __init__(
        self,
        file: File,
        source: Source,
        header: HeaderInfo,
        footer: FooterFinder,
        first_line: int,
        clean_text: Callable[[bytes], bytes] | None,
    ) -> None:
        self.file = file
        self.source = source
        self.layout = header.layout
        self.header_cells = header.cells
        self.profile = header.profile
        self.footer = footer
        self.first_line = first_line
        self.clean_text = clean_text
        self.delimiter = str(header.layout.delimiter)
        self.width = len(self.layout.names)
        # Unnamed columns at the end may be left off.
        named_widths = (
            index + 1 for index, name in enumerate(self.layout.names) if name not in self.layout.unnamed
        )
        self.min_width = max(named_widths, default=1)
        self.splitter = RecordSplitter(self.delimiter, self._has_expected_width, self._is_complete_row)

    def with_layout(self, layout: TableLayout) -> DelimitedReader:
        """Return a reader that splits rows as this one does, under the names and types of `layout`."""
        reader = copy(self)
        reader.layout = layout
        return reader

    def _has_expected_width(self, cells: Row) -> bool:
        return len(cells) >= self.min_width and not list_nonempty_cells(cells[self.width :])

    def _is_complete_row(self, cells: Row) -> bool:
        if len(cells) != self.width or self.width == 1:
            return False
        n_numbers, n_others = self.profile.count_numeric_cells(cells)
        return not n_others and (n_numbers > 0 or (self.width > 2 and not self.profile.numeric_columns))

    def iter_body(self, chunks: Iterable[bytes], warnings: WarningCollector) -> Iterator[bytes]:
        texts = super().iter_body(chunks, warnings)
        return map(self.clean_text, texts) if self.clean_text else texts

    def find_block_end(self, text: bytes) -> int:
        end = self._find_footer_offset(text)
        if text.find(b'"', 0, end) < 0:
            return end
        text = text[:end]
        is_record_end = find_record_ends(text, self.delimiter)
        if is_record_end is not None and is_record_end[-1]:
            return end
        tail = text
        if is_record_end is not None and is_record_end.any():
            n_tail_lines = int(np.argmax(is_record_end[::-1]))
            tail = b"\n".join(text.rsplit(b"\n", n_tail_lines + 1)[1:])
        lines = TextBlock(tail, 0, 0).lines
        n_open_lines = len(lines) - sum(
            record.n_lines for record in self.splitter.split(lines, is_last=False)
        )
        for _ in range(n_open_lines):
            end = text.rfind(b"\n", 0, end - 1) + 1
        return end

    def _find_footer_offset(self, text: bytes) -> int:
        """Return where the lines at the end of `text` begin that would be a footer if nothing followed."""
        offsets = [len(text)]
        rows: list[Row] = []
        while offsets[0] and len(rows) < MAX_FOOTER_ROWS and not (rows and self.footer.is_data(rows[0])):
            start = text.rfind(b"\n", 0, offsets[0] - 1) + 1
            line = text[start : offsets[0] - 1].decode(errors="replace")
            rows.insert(0, next(self.splitter.split([line])).cells or self.splitter.split_unquoted(line))
            offsets.insert(0, start)
        index = self.footer.find_start(rows)
        while index and not list_nonempty_cells(rows[index - 1]) and self.width > 1:
            index -= 1
        return offsets[index]

    def parse_block(self, block: TextBlock, request: ReadRequest) -> Iterator[FileBatch]:
        batch = None if block.is_last or _has_long_line(block) else self.parse_with_polars(block, request)
        if batch is not None:
            yield batch
            return
        records = self.splitter.split(block.lines)
        if block.is_last:
            records = self._drop_footer(list(records), block, request.warnings)
        yield from self._parse_records(records, block, request.warnings)

    def parse_with_polars(self, block: TextBlock, request: ReadRequest) -> FileBatch | None:
        """Return the rows of `block` if each has all its cells and none is blank, a header or a rule line."""
        text = block.text
        line_numbers = range(block.first_line, block.first_line + block.n_lines)
        is_record_end = None
        if b'"' in text:
            is_record_end = find_record_ends(text, self.delimiter)
            if is_record_end is None or not is_record_end[-1]:
                return None
        frame = parse_regular_block(text, self.layout.names, self.delimiter, request)
        if (
            frame is None
            or _may_have_rule_line(frame)
            or _has_row(frame, [""] * self.width)
            or (self.header_cells and _has_row(frame, self.header_cells))
        ):
            return None
        columns: list[RawColumn] = [TextColumn(series) for series in frame]
        if frame.height == block.n_lines:
            return FileBatch(
                self.layout.names, columns, self.file.display_name, line_numbers, get_line=block.get_line
            )
        if is_record_end is None or frame.height != is_record_end.sum() or self._may_have_merged_rows(frame):
            return None
        first_lines = block.first_line + np.flatnonzero(np.append(True, is_record_end[:-1]))
        return FileBatch(
            self.layout.names, columns, self.file.display_name, first_lines, get_line=block.get_line
        )

    def _may_have_merged_rows(self, frame: pl.DataFrame) -> bool:
        """Return True if a cell has a row's delimiters for each line end, as after an unclosed quote."""
        for series in frame.select(pl.selectors.string()):
            n_line_ends = series.str.count_matches("\n", literal=True)
            n_delimiters = series.str.count_matches(self.delimiter, literal=True)
            if ((n_line_ends > 0) & (n_delimiters == n_line_ends * (self.width - 1))).any():
                return True
        return False

    def _drop_footer(
        self, records: list[Record], block: TextBlock, warnings: WarningCollector
    ) -> Iterator[Record]:
        rows = [
            record.cells or self.splitter.split_unquoted(block.lines[record.line_index]) for record in records
        ]
        start = self.footer.find_start(rows)
        if start < len(rows):
            n_rows = sum(1 for row in rows[start:] if list_nonempty_cells(row))
            line = block.first_line + records[start].line_index
            example = f"{self.file.display_name}, line {line}: {block.get_line(line)[:40]!r}"
            warnings.count("Skipped", "row| of totals or notes below the table", n_rows, example)
        return iter(records[:start])

    def _parse_records(
        self, records: Iterator[Record], block: TextBlock, warnings: WarningCollector
    ) -> Iterator[FileBatch]:
        collector = RowCollector(self.layout.names, self.file.display_name, block)
        header = list_nonempty_cells(self.header_cells or [])
        titles: list[Record] = []  # Rows of one cell, until it is known whether a header follows.
        needs_text_check = len(block.text) > MAX_RECORD_BYTES or not block.text.isascii()
        for record in records:
            cells = record.cells
            line_number = block.first_line + record.line_index
            first_cell = next((cell.strip() for cell in cells or () if cell and not cell.isspace()), None)
            is_quoted_null = self.width == 1 and cells  # In a table of one column, "" is a missing value.
            if cells is not None and first_cell is None and not is_quoted_null:
                warnings.count("Skipped", "blank row", 1, f"{self.file.display_name}, line {line_number}")
            elif cells and first_cell and first_cell[0] in "-=+:|_" and is_rule_line(cells):
                warnings.count("Skipped", "rule line", 1, f"{self.file.display_name}, line {line_number}")
            elif cells and header and first_cell == header[0] and _strip_nonempty_cells(cells) == header:
                warnings.count(
                    "Skipped", "repeat| of the header", 1, f"{self.file.display_name}, line {line_number}"
                )
                warnings.count("Skipped", "title| above a repeat of the header", len(titles))
                titles.clear()
            elif cells and len(cells) == 1 < self.min_width and len(titles) < _MAX_TITLE_ROWS:
                titles.append(record)
            else:
                while titles:
                    self._add_record(titles.pop(0), collector, needs_text_check, warnings)
                self._add_record(record, collector, needs_text_check, warnings)
                if collector.is_full:
                    yield collector.flush()
        for title in titles:
            self._add_record(title, collector, needs_text_check, warnings)
        yield collector.flush()

    def _add_record(
        self, record: Record, collector: RowCollector, needs_text_check: bool, warnings: WarningCollector
    ) -> None:
        cells = record.cells
        line = collector.block.first_line + record.line_index
        if cells is None:
            collector.reject(line, UNCLOSED_QUOTE)
        elif needs_text_check and (problem := find_text_problem("".join(cells))):
            collector.reject(line, problem)
        elif len(cells) == self.width:
            collector.add(line, [cell or None for cell in cells])
        elif self._has_expected_width(cells) or (self.source.bad_rows == "pad" and len(cells) < self.width):
            if len(cells) < self.min_width:
                warnings.count(
                    "Filled", "short row| with missing values", 1, f"{self.file.display_name}, line {line}"
                )
            collector.add(line, [cell or None for cell in cells + [""] * self.width][: self.width])
        else:
            hint = f"{format_source_option('bad_rows', 'pad')} fills short rows"
            if len(cells) > self.width:
                hint = "a cell that holds the separator needs quotes"
            fields = format_count(len(cells), "field")
            columns = format_count(self.width, "column")
            collector.reject(line, f"has {fields}, but the table has {columns} ({hint})")


def _strip_nonempty_cells(cells: Row) -> Row:
    return [cell.strip() for cell in list_nonempty_cells(cells)]


def _has_long_line(block: TextBlock) -> bool:
    # Only a block's first line can have grown over several chunks.
    return block.text.find(b"\n") > MAX_RECORD_BYTES


def _may_have_rule_line(frame: pl.DataFrame) -> bool:
    first_column = frame.to_series(0)
    return first_column.dtype == pl.String and bool(first_column.str.contains("^(--|==)").any())


def _has_row(frame: pl.DataFrame, cells: Row) -> bool:
    """Return True if some row has these cells, apart from padding."""
    columns = frame.get_columns()
    pairs = list(zip(columns, cells, strict=True))
    if any(column.dtype != pl.String and (cell or not column.has_nulls()) for column, cell in pairs):
        return False
    rows = None
    for column, cell in pairs:
        text = (column if rows is None else column.gather(rows)).cast(pl.String)
        matches = (text.str.strip_chars().fill_null("") == cell).arg_true()
        rows = matches if rows is None else rows.gather(matches)
        if rows.is_empty():
            return False
    return True
