"""Tables that the user passes as objects: arrays, data frames, dicts, sparse matrices and lazy frames."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from clearwood.data.arrays import ColumnArray, DictionaryArray, RowSelection
from clearwood.data.batch import Batch
from clearwood.data.conversion import (
    declare_categorical,
    declare_untyped,
    from_arrow,
    from_numpy,
    from_pandas,
    from_polars,
    from_sequence,
    is_instance_of,
    to_numpy,
)
from clearwood.data.names import list_canonical_names
from clearwood.data.rows import is_untyped_row
from clearwood.data.schema import generate_names
from clearwood.exceptions import InputError
from clearwood.io.table import BATCH_BYTES, BYTES_PER_VALUE, MIN_BATCH_ROWS, ReadRequest, Table, TableLayout
from clearwood.utils.arithmetic import ceil_divide
from clearwood.utils.forking import check_polars_threads

_SAMPLE_ROWS = 100
_MAX_SCALAR_LOOKUPS = 30


class MemoryBatch(Batch):
    """Wraps `data` without copying it. A slice of it is a batch of the same class."""

    has_feature_names = True

    def __init__(self, data: Any, names: list[str], n_rows: int, first_row: int = 0) -> None:
        self.data = data
        self.names = names
        self.n_rows = n_rows
        self.first_row = first_row

    def slice_data(self, rows: slice) -> Any:
        return self.data[rows]

    def take(self, rows: RowSelection) -> Batch:
        if not isinstance(rows, slice) or rows.step:
            return super().take(rows)
        selected = range(self.n_rows)[rows]
        return type(self)(self.slice_data(rows), self.names, len(selected), self.first_row + selected.start)

    def locate(self, row: int) -> str:
        return f"row {self.first_row + row}"


class MatrixBatch(MemoryBatch):
    has_feature_names = False

    def __init__(self, data: Any, names: list[str], n_rows: int, first_row: int = 0) -> None:
        super().__init__(data, names, n_rows, first_row)
        if data.dtype in (np.float32, np.float64) and type(data) is np.ndarray:
            self.matrix = data

    def get_column(self, index: int) -> ColumnArray:
        return from_numpy(self.data[:, index], self.names[index])

    def get_single_row(self, indices: Sequence[int]) -> list[Any] | None:
        return self.data[0, indices].tolist() if self.data.dtype.kind in "Oiu" else None


class UntypedMatrixBatch(MatrixBatch):
    """The rows of a `csv.reader`."""

    def get_column(self, index: int) -> ColumnArray:
        return declare_untyped(super().get_column(index))


class SparseBatch(MemoryBatch):
    """Only the requested columns are made dense."""

    has_feature_names = False
    _csc_matrix: Any = None

    def get_column(self, index: int) -> ColumnArray:
        if self._csc_matrix is None:
            self._csc_matrix = self.data.tocsc()
        matrix = self._csc_matrix
        entries = slice(matrix.indptr[index], matrix.indptr[index + 1])
        values = np.zeros(self.n_rows, matrix.dtype)
        np.add.at(values, matrix.indices[entries], matrix.data[entries])
        return from_numpy(values, self.names[index])


class PandasBatch(MemoryBatch):
    def slice_data(self, rows: slice) -> Any:
        return self.data.iloc[rows]

    def get_column(self, index: int) -> ColumnArray:
        series = self.data.get(self.names[index])  # Faster than `iloc`, if the label is a unique string.
        if getattr(series, "ndim", None) != 1:
            series = self.data.iloc[:, index]
        return from_pandas(series, self.names[index])

    def get_single_row(self, indices: Sequence[int]) -> list[Any] | None:
        if len(indices) > _MAX_SCALAR_LOOKUPS:
            return self.data.to_numpy(object)[0, indices].tolist()
        values = [self.data.iat[0, index] for index in indices]
        return [value.item() if isinstance(value, np.number | np.bool_) else value for value in values]


class PolarsBatch(MemoryBatch):
    def get_column(self, index: int) -> ColumnArray:
        return from_polars(self.data.to_series(index))

    def get_single_row(self, indices: Sequence[int]) -> list[Any] | None:
        has_nanoseconds = any(getattr(dtype, "time_unit", None) == "ns" for dtype in self.data.dtypes)
        return None if has_nanoseconds else list(map(self.data.row(0).__getitem__, indices))


class ArrowBatch(MemoryBatch):
    _is_ordered: dict[str, bool] | None = None

    def get_column(self, index: int) -> ColumnArray:
        from clearwood.data.arrow import find_categorical_columns

        if self._is_ordered is None:
            self._is_ordered = find_categorical_columns(self.data.schema)
        array = from_arrow(self.data.column(index), self.names[index], self.data.schema.field(index))
        return declare_categorical(array, self._is_ordered.get(self.names[index]))


class ColumnsBatch(MemoryBatch):
    """`data` is a list of sequences."""

    def slice_data(self, rows: slice) -> Any:
        return [column.iloc[rows] if hasattr(column, "iloc") else column[rows] for column in self.data]

    def get_column(self, index: int) -> ColumnArray:
        return from_sequence(self.data[index], self.names[index])


class RecordsBatch(MemoryBatch):
    """`data` is a list of mappings from names to values."""

    def get_column(self, index: int) -> ColumnArray:
        name = self.names[index]
        return from_numpy(np.fromiter((row.get(name) for row in self.data), object, self.n_rows), name)

    def get_single_row(self, indices: Sequence[int]) -> list[Any] | None:
        return [self.data[0].get(self.names[index]) for index in indices]


class UntypedRecordsBatch(RecordsBatch):
    """The rows of a `csv.DictReader`."""

    def get_column(self, index: int) -> ColumnArray:
        return declare_untyped(super().get_column(index))


def is_records(data: object) -> bool:
    return isinstance(data, list | tuple) and len(data) > 0 and isinstance(data[0], Mapping)


def is_dask_frame(data: object) -> bool:
    return is_instance_of(data, "dask.dataframe", "DataFrame")


def to_batch(data: Any) -> Batch:
    if isinstance(data, Batch):
        return data
    if is_instance_of(data, "pandas", "DataFrame"):
        return PandasBatch(data, list(map(str, data.columns.tolist())), len(data))
    if is_instance_of(data, "polars", "DataFrame"):
        return PolarsBatch(data, data.columns, data.height)
    if is_instance_of(data, "pyarrow", "Table", "RecordBatch"):
        return ArrowBatch(data, data.schema.names, len(data))
    is_untyped = isinstance(data, list | tuple) and all(map(is_untyped_row, data))
    if is_records(data):
        if not all(isinstance(row, Mapping) for row in data):
            raise InputError("If one row is a dict, every row must be a dict.")
        keys = dict.fromkeys(key for row in data for key in row)
        if not all(isinstance(key, str) for key in keys):
            data = [{str(key): value for key, value in row.items()} for row in data]
        names = list(map(str, keys))
        if renames := _find_case_variants(data, names):
            data = [{renames.get(key, key): value for key, value in row.items()} for row in data]
        records_class = UntypedRecordsBatch if is_untyped else RecordsBatch
        return records_class(data, [name for name in names if name not in renames], len(data))
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if hasattr(data, "tocsr") and len(data.shape) == 2:  # Before Mapping, as a DOK matrix is one.
        return SparseBatch(data.tocsr(), generate_names(data.shape[1]), data.shape[0])
    if isinstance(data, Mapping):
        return _to_columns_batch(data)
    array = to_numpy(data)
    if array.ndim != 2:
        raise InputError(
            f"Expected a 2D table, got {array.ndim}D data. Reshape your data with array.reshape(-1, 1) "
            "if it is one column, or array.reshape(1, -1) if it is one row."
        )
    matrix_class = UntypedMatrixBatch if is_untyped else MatrixBatch
    return matrix_class(array, generate_names(array.shape[1]), len(array))


def _find_case_variants(rows: Sequence[Mapping[str, Any]], names: list[str]) -> dict[str, str]:
    """Map each key to an earlier one that differs only in case, unless some row has both."""
    if len(rows) <= 1:
        return {}
    merged_names: dict[str, list[str]] = {}
    for name, canonical_name in zip(names, list_canonical_names(names), strict=True):
        group = merged_names.setdefault(canonical_name, [])
        if not any(name in row and other in row for other in group for row in rows):
            group.append(name)
    return {name: group[0] for group in merged_names.values() for name in group[1:]}


def _to_columns_batch(data: Mapping[Any, Any]) -> Batch:
    columns = list(data.values())
    lengths = {
        len(column) if hasattr(column, "__len__") and not isinstance(column, str) else -1
        for column in columns
    }
    if len(lengths) != 1 or -1 in lengths:
        raise InputError("A dict must map names to columns of one length. For a single row, use predict_one.")
    return ColumnsBatch(columns, list(map(str, data)), lengths.pop())


def estimate_text_bytes(batch: Batch) -> float:
    """Return the mean length of a row's strings, from a few slices of `batch`."""
    if batch.matrix is not None or isinstance(batch, SparseBatch):
        return 0
    n_slices = 1 if batch.n_rows < 100 * _SAMPLE_ROWS or len(batch.names) > 100 else 4
    max_row_bytes = 0.0
    for start in range(0, batch.n_rows, max(ceil_divide(batch.n_rows, n_slices), 1)):
        sample = batch.take(slice(start, start + _SAMPLE_ROWS))
        n_bytes = sum(_sum_string_lengths(sample, index) for index in range(len(sample.names)))
        max_row_bytes = max(max_row_bytes, n_bytes / sample.n_rows)
    return max_row_bytes


def _sum_string_lengths(batch: Batch, index: int) -> int:
    try:
        array = batch.get_column(index)
    except InputError:  # Reported if the column is used.
        return 0
    if not isinstance(array, DictionaryArray):
        return 0
    # Rows of a categorical dtype share their strings.
    indices = set(array.indices.tolist()) if array.is_declared_categorical else array.indices.tolist()
    values = (array.categories[index] for index in indices if index >= 0)
    return sum(len(value) for value in values if type(value) is str)


def iter_slices(batch: Batch, max_bytes: int | None) -> Iterator[Batch]:
    """Yield `batch` in slices of about `max_bytes`, and at least one."""
    if max_bytes is None or batch.n_rows <= MIN_BATCH_ROWS:
        yield batch
        return
    row_bytes = BYTES_PER_VALUE * (len(batch.names) + 2)
    if batch.n_rows * row_bytes > max_bytes // 100:
        row_bytes += int(estimate_text_bytes(batch))
    step = max(max_bytes // row_bytes, MIN_BATCH_ROWS)
    for start in range(0, batch.n_rows, step):
        yield batch if step >= batch.n_rows else batch.take(slice(start, start + step))


class MemoryTable(Table):
    def __init__(self, batch: Batch, has_feature_names: bool | None = None) -> None:
        self.batch = batch
        self.n_rows = batch.n_rows
        self.is_resident = not isinstance(batch, SparseBatch)
        if has_feature_names is None:
            has_feature_names = getattr(batch, "has_feature_names", True)
        index_names: frozenset[str] = frozenset()
        if isinstance(batch, ArrowBatch):
            from clearwood.data.arrow import find_index_columns

            index_names = frozenset(find_index_columns(batch.data.schema))
        self.layout = TableLayout(
            batch.names,
            has_header=has_feature_names,
            index_names=index_names,
            allows_new_columns=isinstance(batch, RecordsBatch),
        )

    def iter_batches(self, request: ReadRequest) -> Iterator[Batch]:
        return (batch for batch in iter_slices(self.batch, request.max_bytes) if request.shard.advance())

    def estimate_size(self) -> tuple[float, float]:
        n_values = self.batch.n_rows * len(self.batch.names)
        return n_values, self.batch.n_rows * estimate_text_bytes(self.batch)


class LazyTable(Table):
    """A Polars LazyFrame. Its query runs once for each pass."""

    def __init__(self, frame: Any, names: list[str]) -> None:
        self.frame = frame
        self.layout = TableLayout(names)

    def iter_batches(self, request: ReadRequest) -> Iterator[Batch]:
        pl = sys.modules["polars"]
        frame = self.frame.select(pl.selectors.by_name(request.columns)) if request.columns else self.frame
        if request.max_bytes is None and request.shard.count == 1:
            yield to_batch(frame.collect())
            return
        head = to_batch(frame.head(_SAMPLE_ROWS).collect())
        row_bytes = BYTES_PER_VALUE * len(head.names) + estimate_text_bytes(head)
        chunk_size = max(int((request.max_bytes or BATCH_BYTES) / row_bytes), MIN_BATCH_ROWS)
        first_row = 0
        for chunk in frame.collect_batches(chunk_size=chunk_size):
            if request.shard.advance():
                yield PolarsBatch(chunk, chunk.columns, chunk.height, first_row)
            first_row += chunk.height
        if first_row == 0:
            yield head

    def estimate_size(self) -> tuple[float, float]:
        return 0, math.inf  # Only running the query would tell.


class DaskTable(Table):
    """A Dask DataFrame, as its delayed `partitions`."""

    def __init__(self, partitions: list[Any], names: list[str]) -> None:
        self.partitions = partitions
        self.layout = TableLayout(names)

    def iter_batches(self, request: ReadRequest) -> Iterator[Batch]:
        for index, partition in enumerate(self.partitions):
            if request.shard.advance():
                batch = to_batch(_compute_partition(partition))
                if batch.names != self.layout.names:
                    raise InputError(
                        f"Partition {index} has the columns {batch.names}; expected {self.layout.names}."
                    )
                yield from iter_slices(batch, request.max_bytes)

    def estimate_size(self) -> tuple[float, float]:
        return math.inf, 0


def _compute_partition(partition: Any) -> Any:
    """Compute one partition, by preference on the worker that asks for it."""
    worker_class = getattr(sys.modules.get("distributed"), "Worker", None)
    # A closed in-process worker stays in this set until it is garbage collected.
    workers = list(getattr(worker_class, "_instances", ()))
    worker = next((worker for worker in workers if worker.status.name in ("running", "paused")), None)
    if worker is None:
        return partition.compute()
    return worker.client.compute(partition, workers=[worker.address], allow_other_workers=True).result()


def open_memory_table(data: Any) -> Table:
    if isinstance(data, Table):
        return data
    if is_dask_frame(data):
        return DaskTable(data.to_delayed(), list(map(str, data.columns)))
    if is_instance_of(data, "polars", "LazyFrame"):
        check_polars_threads()
        return LazyTable(data, data.collect_schema().names())
    return MemoryTable(to_batch(data))
