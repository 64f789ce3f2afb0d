"""What Parquet and Arrow IPC files share: typed columns, and batches of bounded size."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl
import pyarrow as pa

from clearwood.data.arrays import ColumnArray, RowSelection, TemporalArray
from clearwood.data.arrow import find_categorical_columns, find_index_columns, to_polars
from clearwood.data.conversion import declare_categorical, from_arrow
from clearwood.exceptions import InputError, truncate_text
from clearwood.io.files import File
from clearwood.io.formats.base import FileBatch, FileReader, RawColumn, TextColumn
from clearwood.io.table import BYTES_PER_VALUE, MIN_BATCH_ROWS, ReadRequest, TableLayout
from clearwood.utils.scratch import create_temporary_directory

# The text of a query's column whose values had several types. It is parsed as that of JSON Lines is.
MIXED_TYPE = pa.opaque(pa.string(), "mixed", "Clearwood")


@dataclass
class ArrowColumn:
    values: Any
    field: Any
    is_ordered: bool | None  # None unless it is categorical
    is_zone_assumed: bool = False

    def _get_values(self) -> Any:
        return self.values.cast(pa.timestamp("us", "UTC")) if self.is_zone_assumed else self.values

    def to_array(self) -> ColumnArray:
        array = declare_categorical(
            from_arrow(self._get_values(), self.field.name, self.field), self.is_ordered
        )
        if isinstance(array, TemporalArray):
            return replace(array, is_zone_assumed=self.is_zone_assumed)
        return array

    def to_series(self) -> pl.Series:
        values = self._get_values()
        if pa.types.is_dictionary(values.type) and self.is_ordered is None:
            values = values.cast(values.type.value_type)
        return to_polars(values, self.field.name, self.field)

    def take(self, rows: RowSelection) -> Self:
        if isinstance(rows, slice):
            return replace(self, values=self.values[rows])
        if self.values.type in (pa.string_view(), pa.binary_view()):  # Arrow cannot gather these.
            return replace(self, values=self.to_series()[rows].to_arrow())
        return replace(self, values=self.values.take(rows))


def make_damage_error(file: File, format_name: str, detail: str) -> InputError:
    return InputError(
        f"{file.display_name} is {format_name} file that is damaged or truncated "
        f"({truncate_text(detail, 100)})."
    )


@contextmanager
def translate_errors(file: File, format_name: str) -> Iterator[None]:
    """Re-raise PyArrow's errors in reading `file` as an InputError."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise make_damage_error(file, format_name, str(error)) from None


class ColumnarReader(FileReader):
    format_name: str

    def __init__(self, file: File, schema: Any, instant_names: frozenset[str] = frozenset()) -> None:
        self.file = file
        self.schema = schema
        self.instant_names = instant_names  # the timestamp columns that are implicitly in UTC
        self.is_ordered = find_categorical_columns(schema)
        self.layout = TableLayout(schema.names, index_names=frozenset(find_index_columns(schema)))

    @abstractmethod
    def iter_tables(self, names: list[str], request: ReadRequest) -> Iterator[tuple[int, Any]]:
        """Yield the index of the first row and an Arrow table, for the units of `request.shard`."""

    def iter_batches(self, request: ReadRequest) -> Iterator[FileBatch]:
        names = self.layout.names
        if request.columns is not None:
            names = request.columns or names[:1]  # One column gives the row count.
        with translate_errors(self.file, self.format_name):
            is_empty = True
            for first_row, table in self.iter_tables(names, request):
                step = len(table) if request.max_bytes is None else count_batch_rows(table, request.max_bytes)
                for start in range(0, len(table), max(step, 1)):
                    is_empty = False
                    yield self._to_batch(table.slice(start, step), names, first_row + start)
            if is_empty:
                yield self._to_batch(self.schema.empty_table(), names, 0)

    def _to_batch(self, table: Any, names: list[str], first_row: int) -> FileBatch:
        columns = [self._to_column(table.column(name), name) for name in names]
        return FileBatch(
            names, columns, self.file.display_name, range(first_row + 1, first_row + 1 + len(table)), "row"
        )

    def _to_column(self, values: Any, name: str) -> RawColumn:
        field = self.schema.field(name)
        if field.type == MIXED_TYPE:
            return TextColumn(to_polars(values, name), has_typed_numbers=True)
        return ArrowColumn(values, field, self.is_ordered.get(name), name in self.instant_names)


def count_batch_rows(table: Any, max_bytes: int) -> int:
    """Return how many rows of `table` take `max_bytes` once any dictionaries are expanded."""
    row_bytes = 0.0
    for column in table.columns:
        values = column.chunk(0) if isinstance(column, pa.ChunkedArray) and column.num_chunks else column
        if pa.types.is_primitive(values.type):
            row_bytes += BYTES_PER_VALUE
        else:
            values = values.dictionary if pa.types.is_dictionary(values.type) else values
            row_bytes += BYTES_PER_VALUE + values.nbytes / max(len(values), 1)
    return max(int(max_bytes / max(row_bytes, 1)), MIN_BATCH_ROWS)


def transpose_on_disk(
    groups: list[list[str]], read_group: Callable[[list[str]], Iterable[Any]]
) -> Iterator[Any]:
    """Yield batches of all columns, for a unit of which only one of `groups` fits in memory at a time.

    `read_group` yields record batches whose lengths are the same for each group.
    """
    with create_temporary_directory() as directory, ExitStack() as stack:
        readers = []
        for group_index, names in enumerate(groups):
            path = str(directory / str(group_index))
            with ExitStack() as writer_stack:
                writer = None
                for batch in read_group(names):
                    writer = writer or writer_stack.enter_context(pa.ipc.new_stream(path, batch.schema))
                    writer.write(batch)
            if writer is None:
                return
            readers.append(pa.ipc.open_stream(stack.enter_context(pa.OSFile(path))))
        for batches in zip(*readers, strict=True):
            names = [name for batch in batches for name in batch.schema.names]
            yield pa.record_batch([column for batch in batches for column in batch.columns], names=names)


def group_columns(bytes_by_name: dict[str, float], max_bytes: float) -> list[list[str]]:
    """Split the columns of `bytes_by_name`, in order, into groups of at most about `max_bytes`."""
    groups: list[list[str]] = [[]]
    total = 0.0
    for name, n_bytes in bytes_by_name.items():
        if groups[-1] and total + n_bytes > max_bytes:
            groups.append([])
            total = 0
        groups[-1].append(name)
        total += n_bytes
    return groups
