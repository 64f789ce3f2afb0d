"""Objects that produce Arrow batches: the C stream interface, PyArrow datasets and DuckDB relations."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import pyarrow as pa

from clearwood.data.conversion import is_instance_of
from clearwood.exceptions import InputError
from clearwood.io.adapters.errors import iter_translating_errors
from clearwood.io.adapters.one_shot import ReadHistory, get_read_history, spool_once
from clearwood.io.adapters.resolved_files import ResolvedFiles
from clearwood.io.adapters.spooling import spool_batches
from clearwood.io.formats.arrow_ipc import SpoolFile
from clearwood.io.formats.parquet import open_parquet_file
from clearwood.io.table import BATCH_BYTES, MIN_BATCH_ROWS

_DISPLAY_NAME = "the Arrow stream"
_ASSUMED_VALUE_BYTES = 32  # The length of strings is unknown before the first batch.


def resolve_arrow_stream(stream: Any, stack: ExitStack) -> ResolvedFiles:
    """Spool `stream`: until `stack` is closed or, if reading consumes it, for as long as it exists."""
    if isinstance(stream, pa.RecordBatchReader):
        return spool_once(stream, _spool_stream)
    # These run again for each read. Any other object may, or may wrap a reader.
    is_repeatable = is_instance_of(stream, "duckdb", "DuckDBPyRelation") or is_instance_of(
        stream, "pyarrow.dataset", "Dataset"
    )
    history = ReadHistory() if is_repeatable else get_read_history(stream)
    resolved = history.spool_stream(stream, _spool_stream)
    stack.callback(resolved.resources.close)
    has_rows = any(isinstance(file, SpoolFile) and file.value_count for file in resolved.files)
    if history.had_rows and not has_rows:
        raise InputError(
            f"An earlier read consumed this {type(stream).__name__}. To use it more than once, pass "
            "pyarrow.RecordBatchReader.from_stream(stream), whose rows are kept."
        )
    history.had_rows = has_rows
    return resolved


def _spool_stream(stream: Any) -> ResolvedFiles:
    return spool_batches(iter_translating_errors(_iter_batches(stream), _DISPLAY_NAME), _DISPLAY_NAME)


def iter_reader_batches(reader: Any) -> Iterator[Any]:
    """Yield the batches of a RecordBatchReader, or one empty batch that has its schema."""
    is_empty = True
    for batch in reader:
        is_empty = False
        yield batch
    if is_empty:
        yield pa.RecordBatch.from_pylist([], schema=reader.schema)


def iter_relation_batches(relation: Any) -> Iterator[Any]:
    """Run a DuckDB `relation`, whose default batch has a million rows."""
    return iter_reader_batches(relation.to_arrow_reader(_count_batch_rows(len(relation.columns))))


def _iter_batches(stream: Any) -> Iterator[Any]:
    if is_instance_of(stream, "duckdb", "DuckDBPyRelation"):
        yield from iter_relation_batches(stream)
    elif is_instance_of(stream, "pyarrow.dataset", "Dataset"):
        yield from _iter_dataset_batches(stream)
    elif is_instance_of(stream, "pyarrow.dataset", "Scanner"):
        yield from iter_reader_batches(stream.to_reader())
    else:
        yield from iter_reader_batches(pa.RecordBatchReader.from_stream(stream))


def _iter_dataset_batches(dataset: Any) -> Iterator[Any]:
    """Read Parquet fragments directly, since a scanner decodes ahead of its consumer without a limit."""
    import pyarrow.dataset as ds

    batch_rows = _count_batch_rows(len(dataset.schema))
    fragments = None
    if isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat):
        with suppress(ValueError):  # A filtered dataset has no fragments.
            fragments = dataset.get_fragments()
    if fragments is None:
        scanner = dataset.scanner(batch_size=batch_rows, batch_readahead=0, fragment_readahead=0)
        yield from iter_reader_batches(scanner.to_reader())
        return
    yield pa.RecordBatch.from_pylist([], schema=dataset.schema)
    for fragment in fragments:
        partition_values = ds.get_partition_keys(fragment.partition_expression)
        with fragment.open() as stream:
            parquet = open_parquet_file(stream)
            names = [name for name in parquet.schema_arrow.names if name in dataset.schema.names]
            for row_group in fragment.row_groups:
                for batch in parquet.iter_batches(batch_rows, [row_group.id], names, use_threads=False):
                    yield _project_batch(batch, dataset.schema, partition_values)


def _project_batch(batch: Any, schema: Any, partition_values: dict[str, Any]) -> Any:
    """Return `batch` with a dataset's `schema`. A column that it lacks is its partition's value, or null."""
    file_names = set(batch.schema.names)
    columns = [
        batch.column(field.name).cast(field.type)
        if field.name in file_names
        else pa.repeat(pa.scalar(partition_values.get(field.name), field.type), len(batch))
        for field in schema
    ]
    return pa.record_batch(columns, schema=schema)


def _count_batch_rows(column_count: int) -> int:
    return max(BATCH_BYTES // (_ASSUMED_VALUE_BYTES * max(column_count, 1)), MIN_BATCH_ROWS)
