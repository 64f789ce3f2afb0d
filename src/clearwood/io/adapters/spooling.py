"""Writing Arrow batches to a temporary IPC stream, which every later pass reads."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from clearwood.data.names import check_names
from clearwood.io.adapters.arrow_types import cast_column, find_common_type, normalize_batch
from clearwood.io.adapters.resolved_files import ResolvedFiles
from clearwood.io.formats.arrow_ipc import SpoolFile
from clearwood.io.table import BATCH_BYTES
from clearwood.utils.forking import check_polars_threads
from clearwood.utils.memory import release_freed_memory

_MAX_MERGED_BATCHES = 1000  # Each takes memory that `nbytes` does not count.


class _SpoolWriter:
    """Writes batches whose column types may widen. Each widening starts a new segment."""

    def __init__(self, directory: Path, schema: Any) -> None:
        self.directory = directory
        self.schema = schema
        self.segment_paths: list[Path] = []
        self.value_count = 0
        self.text_bytes = 0

    def write_segment(self, batches: Iterator[Any]) -> Any:
        """Write `batches` until one needs wider types, and return that batch, or None at the end."""
        path = self.directory / f"segment-{len(self.segment_paths)}"
        self.segment_paths.append(path)
        wider_batch = None

        def iter_conforming_batches(schema: Any) -> Iterator[Any]:
            nonlocal wider_batch
            for batch in batches:
                self.schema = _widen_schema(schema, batch.schema)
                if self.schema != schema:
                    wider_batch = batch
                    return
                yield batch

        self._write_file(path, iter_conforming_batches(self.schema))
        return wider_batch

    def merge_segments(self) -> Path:
        """Return one file with all rows, in the final types."""
        if len(self.segment_paths) == 1:
            return self.segment_paths[0]
        path = self.directory / "merged"
        self._write_file(path, chain.from_iterable(map(_consume_segment, self.segment_paths)))
        return path

    def _write_file(self, path: Path, batches: Iterable[Any]) -> None:
        schema = self.schema
        self.value_count = 0
        self.text_bytes = 0
        with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_stream(sink, schema) as writer:
            for batch in _merge_small_batches(_cast_batch(batch, schema) for batch in batches):
                writer.write_batch(batch)
                self.value_count += batch.num_rows * batch.num_columns
                self.text_bytes += sum(
                    column.nbytes for column in batch.columns if not pa.types.is_primitive(column.type)
                )


def spool_batches(batches: Iterator[Any], display_name: str) -> ResolvedFiles:
    """Write `batches`, of which there is at least one, to a temporary file."""
    check_polars_threads()
    resolved = ResolvedFiles(display_name)
    batches = (normalize_batch(batch, resolved.warnings) for batch in batches)
    with resolved.create_spool_directory() as directory:
        next_batch = next(batches)
        check_names(next_batch.schema.names)
        writer = _SpoolWriter(directory, next_batch.schema)
        while next_batch is not None:
            next_batch = writer.write_segment(chain([next_batch], batches))
        path = writer.merge_segments()
    release_freed_memory()  # The memory budget is measured next.
    resolved.files.append(
        SpoolFile(path, display_name, value_count=writer.value_count, text_bytes=writer.text_bytes)
    )
    return resolved


def _widen_schema(schema: Any, other: Any) -> Any:
    if schema == other:
        return schema
    fields = [
        field.with_type(find_common_type(field.type, other_type))
        for field, other_type in zip(schema, other.types, strict=True)
    ]
    return pa.schema(fields, schema.metadata)


def _cast_batch(batch: Any, schema: Any) -> Any:
    if batch.schema == schema:
        return batch
    return pa.record_batch(list(map(cast_column, batch.columns, schema.types, strict=True)), schema=schema)


def _consume_segment(path: Path) -> Iterator[Any]:
    with pa.OSFile(str(path)) as stream:
        yield from pa.ipc.open_stream(stream)
    path.unlink()


def _merge_small_batches(batches: Iterable[Any]) -> Iterator[Any]:
    """Concatenate batches up to about BATCH_BYTES, since each costs the same overhead in every pass."""
    pending: list[Any] = []
    pending_bytes = 0
    for batch in batches:
        batch_bytes = batch.nbytes
        if pending and (pending_bytes + batch_bytes > BATCH_BYTES or len(pending) == _MAX_MERGED_BATCHES):
            yield from _concatenate_batches(pending)
            pending = []
            pending_bytes = 0
        pending.append(batch)
        pending_bytes += batch_bytes
    yield from _concatenate_batches(pending)


def _concatenate_batches(batches: list[Any]) -> list[Any]:
    """Return one batch, or `batches` if their dictionaries cannot be unified within their index type."""
    try:
        return batches if len(batches) < 2 else [pa.concat_batches(batches)]
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return batches
