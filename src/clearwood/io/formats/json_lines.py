"""JSON Lines: one object for each row."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clearwood.data.names import list_canonical_names
from clearwood.exceptions import InputError
from clearwood.io.decoding import count_byte
from clearwood.io.files import File
from clearwood.io.formats.base import FileBatch, OpenRequest, RawColumn, RejectedRow, TextColumn
from clearwood.io.formats.text import TextBlock, TextReader, find_text_problem, read_head_lines
from clearwood.io.source import Source
from clearwood.io.table import ReadRequest, TableLayout

_KEY = re.compile(rb'[{,]\s*"([^"]*)"\s*:')
_MIN_LINES_TO_SPLIT = 300
_MAX_VALUES_PER_BATCH = 2**20
_MAX_NULLS_PER_VALUE_IN_BLOCK = 10
_SAMPLE_ROWS = 1000
_MAX_NULLS_PER_VALUE_IN_FILE = 200


@dataclass
class JsonLinesReader(TextReader):
    file: File
    source: Source
    layout: TableLayout

    def iter_batches(self, request: ReadRequest) -> Iterator[FileBatch]:
        keys: set[str] = set()
        n_rows = 0
        n_values = 0
        for batch in super().iter_batches(request):
            keys.update(batch.names)
            n_rows += batch.n_rows
            n_values += sum(column.to_series().count() for column in batch.columns)
            max_cells = max(_MAX_NULLS_PER_VALUE_IN_FILE * n_values, _MAX_VALUES_PER_BATCH)
            if request.columns is None and n_rows * len(keys) > max_cells:
                raise InputError(
                    f"In {self.file.display_name}, the average key is on fewer than one line in "
                    f"{_MAX_NULLS_PER_VALUE_IN_FILE}, so it is not a table. "
                    "If the keys are ids, make them values."
                )
            yield batch

    def parse_block(self, block: TextBlock, request: ReadRequest) -> Iterator[FileBatch]:
        middle = block.text.find(b"\n", len(block.text) // 2) + 1
        if middle < len(block.text) and _is_sparse(block):
            n_first = block.text.count(b"\n", 0, middle)
            yield from self.parse_block(TextBlock(block.text[:middle], block.first_line, n_first), request)
            rest = TextBlock(block.text[middle:], block.first_line + n_first, block.n_lines - n_first)
            yield from self.parse_block(rest, request)
            return
        frame = None
        if b"[" not in block.text and count_byte(block.text, "{") == block.n_lines:  # Flat objects.
            with suppress(pl.exceptions.PolarsError):
                frame = pl.read_ndjson(block.text, infer_schema_length=None)
        if frame is not None and frame.height == block.n_lines:
            series = [
                column if column.dtype in (pl.Int64, pl.Float64) else column.cast(pl.String)
                for column in frame
            ]
            line_numbers = range(block.first_line, block.first_line + block.n_lines)
            yield self._build_batch(series, line_numbers, block, rejected_rows=[])
            return
        rows = {}
        rejected_rows = []
        for line_number, line in enumerate(block.lines, block.first_line):
            if row := _parse_object(line):
                rows[line_number] = row
            elif row is None:
                reason = find_text_problem(line) or "is not one JSON object"
                rejected_rows.append(
                    RejectedRow(self.file.display_name, line_number, reason, block.get_line(line_number))
                )
            else:
                request.warnings.count(
                    "Skipped", "blank row", 1, f"{self.file.display_name}, line {line_number}"
                )
        names = dict.fromkeys(name for row in rows.values() for name in row)
        series = [
            pl.Series(name, [_to_text(row.get(name)) for row in rows.values()], pl.String) for name in names
        ]
        yield self._build_batch(series, np.array(list(rows), np.int64), block, rejected_rows)

    def _build_batch(
        self,
        series: list[pl.Series],
        lines: np.ndarray | range,
        block: TextBlock,
        rejected_rows: list[RejectedRow],
    ) -> FileBatch:
        by_name = _merge_case_variants(series)
        columns: list[RawColumn] = [
            TextColumn(column, _may_have_typed_numbers(column, block)) for column in by_name.values()
        ]
        return FileBatch(
            list(by_name), columns, self.file.display_name, lines, "line", block.get_line, rejected_rows
        )


def open_json_lines(file: File, request: OpenRequest) -> JsonLinesReader:
    lines = read_head_lines(file, request.source)
    if "".join(lines).lstrip().startswith("["):
        raise InputError(
            f"{file.display_name} is one JSON array, "
            "and Clearwood reads JSON Lines, with one object on each line. "
            "Convert it, as with: jq -c '.[]'"
        )
    reader = JsonLinesReader(file, request.source, TableLayout([], allows_new_columns=True))
    head = TextBlock("\n".join([*lines, ""]).encode(), 1, len(lines))
    batches = list(reader.parse_block(head, ReadRequest()))
    names = list(dict.fromkeys(name for batch in batches for name in batch.names))
    if names:
        return replace(reader, layout=TableLayout(names, allows_new_columns=True))
    rejected_rows = [row for batch in batches for row in batch.rejected_rows]
    if rejected_rows:
        raise InputError(f"{file.display_name}, line {rejected_rows[0].line} is not one JSON object.")
    raise InputError(f"{file.display_name} is empty.")


def _merge_case_variants(columns: list[pl.Series]) -> dict[str, pl.Series]:
    """Return `columns` by name. Those whose names differ only in case merge, unless some row has both."""
    by_name: dict[str, pl.Series] = {}
    canonical_names = list_canonical_names(column.name for column in columns)
    for column, canonical_name in zip(columns, canonical_names, strict=True):
        merged = by_name.get(canonical_name)
        if merged is not None and not (merged.is_not_null() & column.is_not_null()).any():
            by_name[canonical_name] = pl.select(pl.coalesce(merged, column)).to_series()
        else:
            by_name[column.name] = column
    return by_name


def _is_sparse(block: TextBlock) -> bool:
    """Return True if a column for each key would be nearly all nulls, as when keys are ids."""
    if block.n_lines <= _MIN_LINES_TO_SPLIT:
        return False
    keys = _KEY.findall(block.text)
    return block.n_lines * len(set(keys)) > max(
        _MAX_NULLS_PER_VALUE_IN_BLOCK * len(keys), _MAX_VALUES_PER_BATCH
    )


def _may_have_typed_numbers(column: pl.Series, block: TextBlock) -> bool:
    """Return False if `column` came only from JSON strings and may have a decimal comma.

    The strings "1.200" and "900,5" have one, but the JSON number 1.234 does not.
    """
    if column.dtype != pl.String or not column[:_SAMPLE_ROWS].str.contains(r"\d,\d").any():
        return True
    keys = (json.dumps(column.name, ensure_ascii=is_escaped).encode() for is_escaped in (False, True))
    return any(re.search(re.escape(key) + rb"\s*:\s*-?\d", block.text) for key in keys)


def _parse_object(line: str) -> dict[str, object] | None:
    """Return the object on `line`, an empty dict for a blank line, or None if it is not an object."""
    try:
        row = json.loads(line) if line.strip() else {}
        if "\\u" in line or not line.isascii():
            json.dumps(row, ensure_ascii=False).encode()  # Half a surrogate pair parses, but is not text.
    except ValueError, RecursionError:
        return None
    return row if isinstance(row, dict) else None


def _to_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
