"""Excel and OpenDocument workbooks. A sheet is read whole."""

import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clearwood.data.names import NameIndex
from clearwood.data.values import normalize_text
from clearwood.exceptions import InputError, format_list, format_source_option, suggest_choice
from clearwood.io.files import File
from clearwood.io.formats.base import FileBatch, FileReader, OpenRequest, RawColumn, TextColumn
from clearwood.io.formats.footer import MAX_FOOTER_ROWS, FooterFinder
from clearwood.io.formats.header import Row, find_header, is_rule_line
from clearwood.io.formats.text import HEAD_ROWS
from clearwood.io.table import ReadRequest, TableLayout
from clearwood.utils.arrays import Array
from clearwood.utils.stores.paths import to_local_path

_TIMESTAMP = r"^\d{4}-\d\d-\d\d \d\d:"
_DAY_ZERO = r"^1899-12-3[01] "  # The date that Excel gives to a time of day.
_MIDNIGHT = " 00:00:00"


@dataclass
class WorkbookReader(FileReader):
    file: File
    layout: TableLayout
    batch: FileBatch
    is_text = True

    def iter_batches(self, request: ReadRequest) -> Iterator[FileBatch]:
        if request.shard.advance():
            yield self.batch

    def estimate_size(self) -> tuple[float, float]:
        return self.batch.n_rows * len(self.layout.names), 0


def open_workbook(file: File, request: OpenRequest) -> WorkbookReader:
    import fastexcel

    _verify_checksums(file)
    try:
        workbook = fastexcel.read_excel(file.path.read_bytes())
        sheet = _choose_sheet(workbook, file, request)
        cells = _read_text(workbook, sheet)
    except fastexcel.FastExcelError:
        raise InputError(
            f"{file.display_name} is not a workbook that can be read. Unpack a zip archive of several files."
        ) from None
    display_name = f"{file.display_name}, sheet {sheet!r}"
    is_nonempty = [(column.str.strip_chars().fill_null("") != "").to_numpy() for column in cells]
    rows = np.flatnonzero(np.any(is_nonempty, axis=0)) if is_nonempty else np.empty(0, np.int64)
    rows = rows[rows >= (request.source.skip_rows or 0)]

    def read_rows(indices: Array) -> list[Row]:
        return [list(row) for row in cells[indices].fill_null("").rows()]

    head = rows[:HEAD_ROWS]
    rule_lines = head[np.array([is_rule_line(row) for row in read_rows(head)], np.bool_)]
    rows = np.setdiff1d(rows, rule_lines)
    if len(rows) == 0:
        raise InputError(f"Sheet {sheet!r} of {file.display_name} is empty.")
    head_rows = read_rows(rows[:HEAD_ROWS])
    header = find_header(head_rows, [f"{display_name}, row {row + 1}" for row in rows[:HEAD_ROWS]], request)
    rows = rows[header.first_row :]
    if len(rows):
        tail = np.arange(max(rows[-1] + 1 - MAX_FOOTER_ROWS, rows[0]), rows[-1] + 1)
        footer_finder = FooterFinder(header.profile, head_rows[header.first_row :])
        start = tail[0] + footer_finder.find_start(read_rows(tail))
        n_footer_rows = int((rows >= start).sum())
        request.warnings.count(
            "Skipped",
            "row| of totals or notes below the table",
            n_footer_rows,
            f"{display_name}, row {start + 1}",
        )
        rows = rows[rows < start]
    if len(rows):
        n_blank_rows = int(rows[-1] - rows[0] + 1 - len(rows))
        request.warnings.count("Skipped", "blank row", n_blank_rows)
    columns: list[RawColumn] = [
        TextColumn(
            _simplify_times(workbook, sheet, index, column, rows),
            _may_have_typed_numbers(workbook, sheet, index, column),
        )
        for index, column in enumerate(cells[rows])
    ]
    return WorkbookReader(
        file, header.layout, FileBatch(header.layout.names, columns, display_name, rows + 1, "row")
    )


def _verify_checksums(file: File) -> None:
    path = to_local_path(file.path)
    if not zipfile.is_zipfile(path):
        return
    try:
        with zipfile.ZipFile(path) as archive:
            is_damaged = archive.testzip() is not None
    except zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError, ValueError:
        is_damaged = True
    if is_damaged:
        raise InputError(f"{file.display_name} is a workbook or a zip archive that is damaged or truncated.")


def _choose_sheet(workbook: Any, file: File, request: OpenRequest) -> str:
    names = workbook.sheet_names
    requested = request.source.sheet
    if requested is not None:
        index = NameIndex(names).locate(requested)
        if index is None:
            raise InputError(
                f"{file.display_name} has no sheet {requested!r}. {suggest_choice(requested, names)}"
            )
        return names[index]
    if len(names) == 1:
        return names[0]
    sheets = {name: workbook.load_sheet(name, header_row=None, n_rows=30, dtypes="string") for name in names}
    expected = set(map(normalize_text, request.expected_names))

    def rank_sheet(name: str) -> tuple[bool, int]:
        """Prefer a sheet with the expected columns, and then the largest, to a cover page."""
        sheet = sheets[name]
        head = {normalize_text(cell) for row in sheet.to_polars().rows() for cell in row if cell}
        return bool(expected) and head >= expected, sheet.total_height * sheet.width

    candidates = [name for name, sheet in sheets.items() if sheet.height and sheet.visible == "visible"]
    best_name = max(candidates, key=rank_sheet, default=names[0])
    if len(candidates) > 1:
        others = format_list(name for name in candidates if name != best_name)
        request.warnings.add(
            f"Read sheet {best_name!r} of {file.display_name}, and not {others}. "
            f"Choose another with {format_source_option('sheet')}."
        )
    return best_name


def _load_sheet(workbook: Any, sheet: str, **options: Any) -> pl.DataFrame:
    return workbook.load_sheet(sheet, header_row=None, **({"skip_rows": 0} | options)).to_polars()


def _read_text(workbook: Any, sheet: str) -> pl.DataFrame:
    """Return every cell as text. The library's own text rounds numbers, so those are formatted in full."""
    columns = []
    for text, numbers in zip(
        _load_sheet(workbook, sheet, dtypes="string"),
        _load_sheet(workbook, sheet, dtypes="float"),
        strict=True,
    ):
        is_number = text.str.contains(r"^-?(0|[1-9]\d*)(\.\d+)?$") & numbers.is_not_null()
        is_rounded = is_number & (text.cast(pl.Float64, strict=False) != numbers)
        exact = numbers.cast(pl.String).str.strip_suffix(".0")
        columns.append(exact.zip_with(is_rounded.fill_null(False), text).alias(text.name))
    return pl.DataFrame(columns)


def _may_have_typed_numbers(workbook: Any, sheet: str, index: int, column: pl.Series) -> bool:
    """Return False if `column` has only text cells and may have a decimal comma.

    The text cells 1.200 and 900,5 have one, but the numeric cell 1.234 does not.
    """
    if not column.str.contains(r"\d,\d").any():
        return True
    # Loaded as booleans, text cells are null and numeric cells are not.
    return _load_sheet(workbook, sheet, dtypes="boolean", use_columns=[index]).to_series().count() > 0


def _simplify_times(workbook: Any, sheet: str, index: int, column: pl.Series, rows: Array) -> pl.Series:
    """Rewrite `column` as dates, times of day or durations, all of which Excel stores as datetimes."""
    is_timestamp = column.str.contains(_TIMESTAMP).fill_null(False)
    timestamps = column.filter(is_timestamp)
    if timestamps.is_empty():
        return column
    if timestamps.str.contains("^(1899|19[0-4])").all():
        first_row = int(rows[is_timestamp.arg_true()[0]])
        if _load_sheet(workbook, sheet, skip_rows=first_row, n_rows=1).dtypes[index] == pl.Duration:
            durations = _load_sheet(workbook, sheet, dtypes="duration").to_series(index)[rows]
            return durations.dt.to_string("iso").zip_with(is_timestamp, column)
    if timestamps.str.contains(_DAY_ZERO).all():
        return column.str.replace(_DAY_ZERO, "")
    return column.str.strip_suffix(_MIDNIGHT) if timestamps.str.ends_with(_MIDNIGHT).all() else column
