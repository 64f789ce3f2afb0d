"""Building columns from delimited text: by Polars for a regular block, or from rows one at a time."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from clearwood.io.decoding import count_byte, iter_byte_windows
from clearwood.io.formats.base import FileBatch, RawColumn, RejectedRow, TextColumn
from clearwood.io.formats.text import TextBlock
from clearwood.io.table import ReadRequest

_MAX_COLLECTED_VALUES = 2**18
_MAX_CODE_DIGITS = 24


def parse_regular_block(
    text: bytes, names: list[str], delimiter: str, request: ReadRequest
) -> pl.DataFrame | None:
    """Return the rows of `text`, whose quoting is valid, or None unless each has one cell per name.

    The columns are named by their indices, since Polars would take a name such as ^a$ for a pattern.
    """
    if delimiter == " " and _has_irregular_spacing(text):
        return None
    dtype_hints = {name: dtype for name in names if (dtype := request.get_dtype_hint(name)) is not None}
    if dtype_hints and request.detects_codes:
        unsafe_kinds = _find_padded_numbers(text, delimiter)
        dtype_hints = {name: dtype for name, dtype in dtype_hints.items() if dtype.kind not in unsafe_kinds}
    overrides = {name: pl.Float64 if dtype.kind == "f" else pl.Int64 for name, dtype in dtype_hints.items()}
    frame = _read_csv(text, delimiter, [overrides.get(name, pl.String) for name in names])
    if frame is None and overrides:
        frame = _read_csv(text, delimiter, [pl.String] * len(names))
    if frame is None or not frame.to_series(-1).has_nulls():
        return frame
    # Polars fills a short row with nulls, so the delimiters are counted.
    quoted = frame.select(pl.selectors.string()).get_columns() if b'"' in text else []
    n_quoted = sum(int(series.str.count_matches(delimiter, literal=True).sum()) for series in quoted)
    return frame if count_byte(text, delimiter) - n_quoted == frame.height * (frame.width - 1) else None


def _has_irregular_spacing(text: bytes) -> bool:
    return text.startswith(b" ") or any(run in text for run in (b"  ", b"\t", b"\n ", b" \n"))


def _read_csv(text: bytes, delimiter: str, dtypes: list[type[pl.DataType]]) -> pl.DataFrame | None:
    schema = {str(index): dtype for index, dtype in enumerate(dtypes)}
    try:
        return pl.read_csv(text, has_header=False, separator=delimiter, schema=schema)
    except pl.exceptions.PolarsError, OSError:
        return None


def _find_padded_numbers(text: bytes, delimiter: str) -> str:
    """Return the dtype kinds that would hide a code: "i" if a cell may be like 007, and "f" like 038.9."""
    kinds = {"i", "f"} if re.match(rb"0\d", text) else set()
    for codes in iter_byte_windows(text, overlap=_MAX_CODE_DIGITS):
        # A cheap filter first: few bytes below "-" precede a zero without ending a cell.
        is_candidate = codes[:-2] < ord("-")
        if delimiter >= "-":
            is_candidate |= codes[:-2] == ord(delimiter)
        is_candidate &= codes[1:-1] == ord("0")
        is_candidate &= codes[2:] - ord("0") < 10  # Bytes below "0" wrap around.
        if not is_candidate.any():
            continue
        positions = np.flatnonzero(is_candidate) + 2
        preceding = codes[positions - 2]
        starts_cell = (preceding == ord(delimiter)) | (preceding <= ord('"'))
        positions = positions[starts_cell]
        while len(positions):
            following = codes[positions]
            if (following == ord(".")).any():
                kinds.add("f")
            if ((following == ord(delimiter)) | (following <= ord('"'))).any():
                kinds.add("i")
            positions = positions[(following - ord("0") < 10) & (positions + 1 < len(codes))] + 1
    return "".join(kinds)


class RowCollector:
    """Gathers the rows and the rejected lines of one block into batches of bounded size."""

    def __init__(self, names: list[str], display_name: str, block: TextBlock) -> None:
        self.names = names
        self.display_name = display_name
        self.block = block
        self._cells: list[str | None] = []
        self._lines: list[int] = []
        self._rejected_rows: list[RejectedRow] = []

    @property
    def is_full(self) -> bool:
        return len(self._cells) >= _MAX_COLLECTED_VALUES

    def add(self, line: int, cells: Sequence[str | None]) -> None:
        self._cells += cells
        self._lines.append(line)

    def reject(self, line: int, reason: str) -> None:
        self._rejected_rows.append(RejectedRow(self.display_name, line, reason, self.block.get_line(line)))

    def flush(self) -> FileBatch:
        cells = pl.Series(self._cells, dtype=pl.String)
        columns: list[RawColumn] = [
            TextColumn(cells.gather_every(len(self.names), index).alias(name))
            for index, name in enumerate(self.names)
        ]
        lines = np.array(self._lines, np.int64)
        batch = FileBatch(
            self.names, columns, self.display_name, lines, "line", self.block.get_line, self._rejected_rows
        )
        self._cells = []
        self._lines = []
        self._rejected_rows = []
        return batch
