"""Delta Lake tables. deltalake reads the transaction log, and the Parquet reader reads the data files."""

import json
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from clearwood.exceptions import InputError, format_list, make_missing_extra_error, truncate_text
from clearwood.io.files import File
from clearwood.io.formats.base import OpenRequest
from clearwood.io.formats.columnar import ColumnarReader, translate_errors
from clearwood.io.formats.parquet import ParquetReader, open_parquet
from clearwood.io.source import Source
from clearwood.io.table import ReadRequest
from clearwood.utils.arrays import Array
from clearwood.utils.stores.paths import AnyPath, StorePath, to_path

# Any other feature may change which rows or values the data files stand for.
_SUPPORTED_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}


@dataclass(frozen=True)
class DataFile:
    file: File
    size_bytes: int
    partition_values: dict[str, Any]  # by the table's column names
    deleted_rows: Array | None  # sorted indices


class DeltaReader(ColumnarReader):
    """One version of a table, which later commits do not affect. Create one with `open_delta_table`."""

    format_name = "a Delta Lake"

    def __init__(
        self,
        file: File,
        request: OpenRequest,
        schema: Any,
        data_files: list[DataFile],
        physical_names: dict[str, str],
    ) -> None:
        super().__init__(file, schema)
        self.request = request
        self.data_files = data_files
        self.physical_names = physical_names  # the name of each column in the data files

    def _open_data_file(self, data_file: DataFile) -> ParquetReader:
        if not data_file.file.path.is_file():
            raise InputError(
                f"{data_file.file.display_name} is in the Delta table's log, but does not exist."
            )
        return open_parquet(data_file.file, self.request)

    def iter_tables(self, names: list[str], request: ReadRequest) -> Iterator[tuple[int, Any]]:
        n_previous_rows = 0
        for data_file in self.data_files:
            reader = self._open_data_file(data_file)
            stored_names = {name.casefold(): name for name in reader.layout.names}
            file_names = {
                name: stored_names[key]
                for name in names
                if (key := self.physical_names[name].casefold()) in stored_names
                and name not in data_file.partition_values
            }
            # One column gives the row count.
            read_names = list(file_names.values()) or reader.layout.names[:1]
            deleted_rows = data_file.deleted_rows
            with translate_errors(data_file.file, reader.format_name):
                for first_row, table in reader.iter_tables(read_names, request):
                    arrays = [self._build_column(name, table, file_names, data_file) for name in names]
                    result = pa.table(arrays, names=names)
                    if deleted_rows is not None:
                        result, first_row = _drop_deleted_rows(result, first_row, deleted_rows)
                    yield n_previous_rows + first_row, result
            n_previous_rows += reader.n_file_rows - (0 if deleted_rows is None else len(deleted_rows))

    def _build_column(self, name: str, table: Any, file_names: dict[str, str], data_file: DataFile) -> Any:
        """Return the column `name` for the rows of `table`, in the type that it has in this version."""
        data_type = self.schema.field(name).type
        if name not in file_names:  # It is a partition column, or was added after the file was written.
            return pa.repeat(pa.scalar(data_file.partition_values.get(name), data_type), len(table))
        column = table.column(file_names[name])
        if pa.types.is_nested(data_type) or (
            pa.types.is_dictionary(column.type) and data_type == pa.string()
        ):
            return column
        return column.cast(data_type)

    def estimate_size(self) -> tuple[float, float]:
        """Extrapolate from the largest file by its bytes."""
        if not self.data_files:
            return 0, 0
        largest = max(self.data_files, key=lambda data_file: data_file.size_bytes)
        reader = self._open_data_file(largest)
        scale = sum(data_file.size_bytes for data_file in self.data_files) / largest.size_bytes
        _, text_bytes = reader.estimate_size()
        return scale * reader.n_file_rows * len(self.schema), scale * text_bytes


def _drop_deleted_rows(table: Any, first_row: int, deleted_rows: Array) -> tuple[Any, int]:
    """Return the remaining rows of `table`, and `first_row` as an index among the file's remaining rows."""
    start, stop = np.searchsorted(deleted_rows, [first_row, first_row + len(table)])
    is_remaining = np.ones(len(table), bool)
    is_remaining[deleted_rows[start:stop] - first_row] = False
    return table.filter(is_remaining), first_row - int(start)


def open_delta_table(root: AnyPath, source: Source) -> DeltaReader:
    """Read the log of the table in the directory `root`, at its current version."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise make_missing_extra_error(f"The Delta table {root}", "delta") from None

    display_name = str(root)
    options = None
    if isinstance(root, StorePath):
        options = root.bucket.get_store_options() | root.bucket.get_client_options()
    else:
        root = root.expanduser().resolve()
    with _translate_log_errors(root):
        table = DeltaTable(str(root), storage_options=options)
        if features := set(table.protocol().reader_features or ()) - _SUPPORTED_READER_FEATURES:
            raise InputError(
                f"The Delta table {display_name} has the reader features {format_list(sorted(features))}, "
                "which Clearwood does not support."
            )
        schema = pa.schema(table.schema().to_arrow())
        physical_names = _find_physical_names(table)
        data_files = _list_data_files(table, root, physical_names)
    return DeltaReader(File(root, display_name), OpenRequest(source), schema, data_files, physical_names)


def _translate_log_errors(root: AnyPath) -> AbstractContextManager[None]:
    if isinstance(root, StorePath):
        return root.bucket.translate_errors("read the Delta table", root.key)
    return _translate_local_log_errors(root)


@contextmanager
def _translate_local_log_errors(root: AnyPath) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # deltalake raises plain Exception for some damaged logs.
        detail = truncate_text(" ".join(str(error).split()), 300)
        raise InputError(f"Cannot read the Delta table {root}: {detail}.") from None


def _find_physical_names(table: Any) -> dict[str, str]:
    fields = json.loads(table.schema().to_json())["fields"]
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    key = "delta.columnMapping.physicalName"
    return {field["name"]: field["name"] if mode == "none" else field["metadata"][key] for field in fields}


def _list_data_files(table: Any, root: AnyPath, physical_names: dict[str, str]) -> list[DataFile]:
    """Return the data files, oldest first."""
    actions = pa.table(table.get_add_actions())
    if not len(actions):
        return []
    used_names = ("path", "size_bytes", "modification_time", "partition", "deletion_vector")
    actions = actions.select([name for name in used_names if name in actions.column_names])
    deleted_rows = _read_deletion_vectors(table) if "deletion_vector" in actions.column_names else {}
    partition_names = table.metadata().partition_columns
    data_files = []
    for action in actions.sort_by([("modification_time", "ascending"), ("path", "ascending")]).to_pylist():
        path = _resolve_data_path(action["path"], root)
        values = action.get("partition") or {}
        data_files.append(
            DataFile(
                File(path, str(path)),
                action["size_bytes"],
                {name: values[name if name in values else physical_names[name]] for name in partition_names},
                deleted_rows[path.parts] if action.get("deletion_vector") else None,
            )
        )
    return data_files


def _resolve_data_path(encoded_path: str, root: AnyPath) -> AnyPath:
    """Return the file that the log names by a relative or, as in a shallow clone, an absolute URI."""
    path = unquote(encoded_path)
    if not re.match(r"\w[\w+.-]*:/", encoded_path):
        return root / path
    return to_path(_remove_file_scheme(path), root.bucket.options if isinstance(root, StorePath) else None)


def _remove_file_scheme(uri: str) -> str:
    """Spark writes file:/data where other writers have file:///data."""
    return re.sub(r"^file:(//)?", "", uri)


def _read_deletion_vectors(table: Any) -> dict[tuple[str, ...], Array]:
    """Return the indices of the deleted rows, by the components of each file's path."""
    deleted_rows = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, is_remaining in zip(batch["filepath"], batch["selection_vector"], strict=True):
            path = to_path(_remove_file_scheme(unquote(uri.as_py())))
            deleted_rows[path.parts] = np.flatnonzero(~is_remaining.values.to_numpy(zero_copy_only=False))
    return deleted_rows
