"""Arrow IPC files and streams, which are also called Feather."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from clearwood.exceptions import InputError
from clearwood.io.files import File
from clearwood.io.formats.base import OpenRequest
from clearwood.io.formats.columnar import (
    ColumnarReader,
    count_batch_rows,
    group_columns,
    translate_errors,
    transpose_on_disk,
)
from clearwood.io.table import BYTES_PER_VALUE, MIN_BATCH_ROWS, ReadRequest
from clearwood.utils.memory import release_freed_memory
from clearwood.utils.stores.paths import to_local_path


@dataclass(frozen=True, kw_only=True)
class SpoolFile(File):
    """A temporary file of a query's or a stream's rows, which were measured as they were written."""

    value_count: int
    text_bytes: int


def _map_file(file: File) -> mmap.mmap:
    with to_local_path(file.path).open("rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def _open_ipc_reader(memory: mmap.mmap, field_indices: list[int] | None = None) -> Any:
    options = pa.ipc.IpcReadOptions(included_fields=field_indices, use_threads=False)
    open_reader = pa.ipc.open_file if memory[:6] == b"ARROW1" else pa.ipc.open_stream
    return open_reader(pa.py_buffer(memory), options=options)


def _release_pages(memory: mmap.mmap) -> None:
    """Pages of a mapped file count as resident memory until they are released."""
    if hasattr(mmap, "MADV_DONTNEED"):
        memory.madvise(mmap.MADV_DONTNEED)


def _inspect_batch(batch: Any) -> tuple[int, bool]:
    """Return the row count of `batch`, and whether it may be compressed.

    PyArrow does not expose the codec, but the buffers of an uncompressed batch are slices of the file's.
    """
    buffers = [buffer for buffer in batch.column(0).buffers() if buffer]
    return len(batch), not buffers or any(buffer.parent is None for buffer in buffers)


class ArrowReader(ColumnarReader):
    format_name = "an Arrow"

    def iter_tables(self, names: list[str], request: ReadRequest) -> Iterator[tuple[int, Any]]:
        if isinstance(self.file, SpoolFile) and not self.file.path.is_file():
            raise InputError(
                f"Workers on other machines cannot read {self.file.display_name}, which is spooled to a "
                "local file. Save it to a Parquet file that they can all reach."
            )
        memory = _map_file(self.file)
        first_row = 0
        for batch in self._iter_record_batches(memory, names, request.max_bytes):
            step = max(len(batch), 1)
            if request.max_bytes is not None:
                step = count_batch_rows(batch, request.max_bytes)
            for start in range(0, len(batch), step):
                if request.shard.advance():
                    table = batch.slice(start, step)
                    table.validate(full=True)
                    yield first_row + start, table
                _release_pages(memory)
            first_row += len(batch)

    def _iter_record_batches(
        self, memory: mmap.mmap, names: list[str], max_bytes: int | None
    ) -> Iterator[Any]:
        def open_columns(group_names: list[str]) -> Any:
            return _open_ipc_reader(memory, sorted(map(self.schema.get_field_index, group_names)))

        def slice_columns(batch_index: int, step: int, group_names: list[str]) -> Iterator[Any]:
            release_freed_memory()  # The allocator would keep every earlier group.
            batch = open_columns(group_names).get_batch(batch_index)
            _release_pages(memory)
            return (batch.slice(start, step) for start in range(0, len(batch), step))

        reader = _open_ipc_reader(memory)
        if not hasattr(reader, "get_batch"):
            yield from open_columns(names)
            return
        for batch_index in range(reader.num_record_batches):
            n_rows, is_compressed = _inspect_batch(open_columns(names[:1]).get_batch(batch_index))
            if not is_compressed:  # Selecting fields in the reader would copy them.
                yield reader.get_batch(batch_index).select(names)
                continue
            # A compressed batch is decompressed whole, so a large one is read by groups of columns.
            column_bytes = BYTES_PER_VALUE * n_rows
            if max_bytes is None or column_bytes * len(names) <= 4 * max_bytes:
                yield open_columns(names).get_batch(batch_index)
                continue
            groups = group_columns(dict.fromkeys(names, column_bytes), 4 * max_bytes)
            step = max(max_bytes // (BYTES_PER_VALUE * len(names)), MIN_BATCH_ROWS)
            yield from transpose_on_disk(groups, partial(slice_columns, batch_index, step))

    def estimate_size(self) -> tuple[float, float]:
        if isinstance(self.file, SpoolFile):
            return self.file.value_count, self.file.text_bytes
        return 5 * self.file.path.stat().st_size, 0


def open_arrow(file: File, _: OpenRequest) -> ArrowReader:
    with translate_errors(file, ArrowReader.format_name):
        return ArrowReader(file, _open_ipc_reader(_map_file(file)).schema)
