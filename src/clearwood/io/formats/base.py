"""What the file formats share: the reader interface, and batches that keep their values as written."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np
import polars as pl

from clearwood.data.arrays import ColumnArray, RowSelection, TextArray
from clearwood.data.batch import Batch, count_selected_rows
from clearwood.data.conversion import to_dictionary_array
from clearwood.data.schema import Schema
from clearwood.data.values import unescape_formula
from clearwood.exceptions import format_count, format_list
from clearwood.io.files import File
from clearwood.io.source import Source
from clearwood.io.table import Table
from clearwood.utils.arrays import Array
from clearwood.utils.messages import WarningCollector


@dataclass(frozen=True)
class OpenRequest:
    source: Source
    expected_names: Sequence[str] = ()  # column names that help to find the header or the sheet
    warnings: WarningCollector = field(default_factory=WarningCollector)
    schema: Schema | None = None  # of the fitted model that the rows are for
    first_reader: FileReader | None = None  # of the table's first file, if this is a later one


class FileReader(Table):
    file: File
    can_skip_units = False  # True if a shard reads only the bytes of its own units


class RawColumn(Protocol):
    def to_array(self) -> ColumnArray: ...

    def to_series(self) -> pl.Series:
        """Return the unparsed values."""

    def take(self, rows: RowSelection) -> Self: ...


@dataclass
class TextColumn:
    series: pl.Series
    has_typed_numbers: bool = False
    is_declared_categorical: bool = (
        False  # True if the file declares it nominal, so that its strings are not parsed
    )

    def to_array(self) -> ColumnArray:
        array = TextArray(self.series, self.has_typed_numbers)
        return (
            replace(to_dictionary_array(array), is_declared_categorical=True)
            if self.is_declared_categorical
            else array
        )

    def to_series(self) -> pl.Series:
        return self.series

    def take(self, rows: RowSelection) -> Self:
        return replace(self, series=self.series[rows])


@dataclass(frozen=True)
class RejectedRow:
    file: str
    line: int
    reason: str
    text: str


@dataclass
class FileBatch(Batch):
    names: list[str]
    columns: list[RawColumn]
    display_name: str  # of the file, for messages
    row_numbers: Array | range  # each row's line, or its number in a file that has no lines
    row_noun: str = "line"
    get_line: Callable[[int], str] | None = None  # from a line number to its text
    rejected_rows: list[RejectedRow] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.n_rows = len(self.row_numbers)

    def get_column(self, index: int) -> ColumnArray:
        return self.columns[index].to_array()

    def get_series(self, name: str) -> pl.Series:
        """Return an unparsed column, or nulls if this batch lacks it."""
        if name not in self.names:
            return pl.Series(name, [], pl.String).clear(self.n_rows)
        return self.columns[self.names.index(name)].to_series().alias(name)

    def take(self, rows: RowSelection) -> FileBatch:
        if isinstance(rows, slice) and count_selected_rows(rows, self.n_rows) == self.n_rows:
            return self
        row_numbers = (
            self.row_numbers[rows] if isinstance(rows, slice) else np.asarray(self.row_numbers)[rows]
        )
        return replace(self, columns=[column.take(rows) for column in self.columns], row_numbers=row_numbers)

    def locate(self, row: int) -> str:
        return f"{self.display_name}, {self.row_noun} {self.row_numbers[row]}"

    def format_rows(self) -> list[str]:
        """Return each row's first line, or its values joined by commas if the file has no lines."""
        if self.get_line:
            return list(map(self.get_line, np.asarray(self.row_numbers).tolist()))
        columns = [column.to_series() for column in self.columns]
        # Python's dates end at the year 9999.
        columns = [
            column.cast(pl.String) if column.dtype in (pl.Date, pl.Datetime) else column for column in columns
        ]
        rows = zip(*(column.to_list() for column in columns), strict=True)
        return [",".join("" if value is None else str(value) for value in row) for row in rows]

    def serialize_rows(self) -> list[bytes]:
        return [text.encode(errors="surrogatepass") for text in self.format_rows()]

    def reject(self, row: int, reason: str) -> RejectedRow:
        row_number = int(self.row_numbers[row])
        text = self.get_line(row_number) if self.get_line else self.take(slice(row, row + 1)).format_rows()[0]
        return RejectedRow(self.display_name, row_number, reason, text)


def deduplicate_names(cells: list[str], warnings: WarningCollector) -> tuple[list[str], frozenset[str]]:
    """Return distinct names for the cells of a header, and those that were generated for empty cells."""
    cleaned = [" ".join(unescape_formula(cell.strip()).split()) for cell in cells]
    reserved = set(cleaned)
    names: dict[str, None] = {}
    renamed = []
    n_copies: Counter[str] = Counter()
    for index, cell in enumerate(cleaned):
        stem = cell or f"x{index}"
        name = stem
        while name in names or (name != cell and name in reserved):
            n_copies[stem] += 1
            name = f"{stem}_{n_copies[stem] + 1}"
        names[name] = None
        if cell and name != cell:
            renamed.append(name)
    if renamed:
        warnings.add(
            f"Renamed {format_count(len(renamed), 'column')} with a duplicate name: {format_list(renamed)}."
        )
    return list(names), frozenset(name for name, cell in zip(names, cleaned, strict=True) if not cell)


def make_unique_name(name: str, existing_names: Iterable[str]) -> str:
    """Return `name`, with a numeric suffix if it is among `existing_names`."""
    names, _ = deduplicate_names([*existing_names, name], WarningCollector())
    return names[-1]
