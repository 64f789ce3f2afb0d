"""Parquet, through PyArrow for every caller."""

import math
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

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
from clearwood.utils.stores.reader import ObjectReader

_BUFFER_BYTES = 2**16
_PAGE_BYTES = 2**21  # what a column's reader may hold: a data page and a dictionary page
_MAX_DICTIONARY_BYTES = 2**22
_MAX_BYTES_PER_INDEX = 4
_PROBE_ROWS = 256
_MIN_PREFETCH_BYTES = 2**23
_MAX_PREFETCH_BYTES = 2**29  # of a temporary file
_PREFETCH_GROWTH = 8


def open_parquet_file(
    stream: IO[bytes], metadata: Any = None, dictionary_names: list[str] | None = None
) -> Any:
    return pq.ParquetFile(
        stream,
        metadata=metadata,
        read_dictionary=dictionary_names,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # Nanoseconds overflow at a sentinel such as 9999-12-31.
        page_checksum_verification=True,
    )


class ParquetReader(ColumnarReader):
    format_name = "a Parquet"
    can_skip_units = True

    def __init__(
        self, file: File, schema: Any, instant_names: frozenset[str], page_bytes: int, n_file_rows: int
    ) -> None:
        super().__init__(file, schema, instant_names)
        self.page_bytes = page_bytes
        self.n_file_rows = n_file_rows

    def iter_tables(self, names: list[str], request: ReadRequest) -> Iterator[tuple[int, Any]]:
        with self.file.path.open("rb") as stream:
            metadata = pq.read_metadata(stream)
            prefetcher = _ColumnPrefetcher(stream, metadata, names, request.shard.count)
            if request.max_bytes is None and request.shard.count == 1 and metadata.num_row_groups:
                dictionary_names = self._find_dictionary_names(_get_chunks(metadata, 0, names))
                parquet = open_parquet_file(stream, metadata, dictionary_names)
                prefetcher.prefetch_all()
                yield 0, parquet.read(names)
                return
            max_bytes = request.max_bytes or 2**26
            first_row = 0
            for group in range(metadata.num_row_groups):  # One at a time, or the reader keeps them all.
                row = first_row
                first_row += metadata.row_group(group).num_rows
                if not request.shard.advance():
                    continue
                prefetcher.prefetch_from(group)
                for table in self._read_row_group(stream, metadata, group, names, max_bytes):
                    yield row, table
                    row += len(table)

    def _find_dictionary_names(self, chunks: dict[str, Any]) -> list[str]:
        """Return the strings that are cheaper to read as dictionaries, which cannot then grow large."""
        return [
            name
            for name, chunk in chunks.items()
            if chunk.physical_type == "BYTE_ARRAY"
            and chunk.has_dictionary_page
            and self.schema.field(name).type in (pa.string(), pa.large_string(), pa.string_view())
            and not any(encoding.startswith("DELTA") for encoding in chunk.encodings)
            and chunk.total_uncompressed_size
            < max(_MAX_DICTIONARY_BYTES, _MAX_BYTES_PER_INDEX * chunk.num_values)
        ]

    def _read_row_group(
        self, stream: IO[bytes], metadata: Any, group: int, names: list[str], max_bytes: int
    ) -> Iterator[Any]:
        chunks = _get_chunks(metadata, group, names)
        parquet = open_parquet_file(stream, metadata, self._find_dictionary_names(chunks))
        sizes = {
            name: chunks[name].total_uncompressed_size if name in chunks else self.page_bytes
            for name in names
        }
        n_rows = max(metadata.row_group(group).num_rows, 1)
        row_bytes = sum(max(size / n_rows, BYTES_PER_VALUE) for size in sizes.values())
        batch_rows = max(int(max_bytes / row_bytes), MIN_BATCH_ROWS)
        reader_bytes: dict[str, float] = {
            name: 2 * min(size, self.page_bytes) + _BUFFER_BYTES for name, size in sizes.items()
        }
        groups = group_columns(reader_bytes, max(8 * max_bytes, 32 * self.page_bytes))
        if len(groups) > 1:
            yield from transpose_on_disk(
                groups,
                lambda group_names: parquet.iter_batches(batch_rows, [group], group_names, use_threads=False),
            )
            return
        # Encoded sizes may understate strings by any factor, so a first few rows are measured.
        types = [field.type for field in map(parquet.schema_arrow.field, names)]
        has_known_size = all(pa.types.is_primitive(type_) or pa.types.is_dictionary(type_) for type_ in types)
        first_rows = batch_rows if has_known_size else min(batch_rows, _PROBE_ROWS)
        for table in parquet.iter_batches(first_rows, [group], names, use_threads=False):
            if not has_known_size:
                parquet.reader.set_batch_size(
                    min(batch_rows, count_batch_rows(table, max_bytes), 8 * len(table))
                )
            yield table

    def estimate_size(self) -> tuple[float, float]:
        with translate_errors(self.file, self.format_name), self.file.path.open("rb") as stream:
            metadata = pq.read_metadata(stream)
        names = [field.name for field in self.schema if not pa.types.is_primitive(field.type)]
        groups = range(metadata.num_row_groups if names else 0)
        chunks = [chunk for group in groups for chunk in _get_chunks(metadata, group, names).values()]
        text_bytes = sum(chunk.total_uncompressed_size for chunk in chunks)
        return metadata.num_rows * metadata.num_columns, text_bytes


class _ColumnPrefetcher:
    """Downloads the columns `names` from a store for several row groups at once, and not page by page.

    The downloads grow, so that reading only the first rows stays cheap. A local file needs none.
    """

    def __init__(self, stream: Any, metadata: Any, names: list[str], step: int) -> None:
        self._reader = stream.raw
        self._metadata = metadata
        self._names = names
        self._step = step  # from one row group of the shard to its next
        self._next_group = 0
        self._target_bytes = _MIN_PREFETCH_BYTES

    def prefetch_all(self) -> None:
        self._download_groups(0, math.inf)

    def prefetch_from(self, group: int) -> None:
        if group >= self._next_group:
            self._download_groups(group, self._target_bytes)
            self._target_bytes = min(_PREFETCH_GROWTH * self._target_bytes, _MAX_PREFETCH_BYTES)

    def _download_groups(self, first_group: int, target_bytes: float) -> None:
        if not isinstance(self._reader, ObjectReader):
            return
        ranges = []
        n_bytes = 0
        for group in range(first_group, self._metadata.num_row_groups, self._step):
            for chunk in _get_chunks(self._metadata, group, self._names).values():
                # Some writers give a missing dictionary page the offset 0.
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                ranges.append((start, start + chunk.total_compressed_size))
                n_bytes += chunk.total_compressed_size
            self._next_group = group + 1
            if n_bytes >= target_bytes:
                break
        self._reader.prefetch_ranges(ranges)


def _get_chunks(metadata: Any, group: int, names: list[str]) -> dict[str, Any]:
    """Return the metadata of the flat columns `names` in a row group."""
    row_group = metadata.row_group(group)
    selected = set(names)
    chunks = map(row_group.column, range(row_group.num_columns))
    return {chunk.path_in_schema: chunk for chunk in chunks if chunk.path_in_schema in selected}


def open_parquet(file: File, _: OpenRequest, page_bytes: int = _PAGE_BYTES) -> ParquetReader:
    """Read the schema of `file`. `page_bytes` is the memory to budget for the pages of one column."""
    with translate_errors(file, ParquetReader.format_name), file.path.open("rb") as stream:
        parquet = open_parquet_file(stream)
        has_arrow_schema = b"ARROW:schema" in (parquet.metadata.metadata or {})
        # Spark and Hive write instants as INT96, which has no field for a time zone.
        instant_names = [
            column.path
            for column in parquet.schema
            if column.physical_type == "INT96" and not has_arrow_schema
        ]
        return ParquetReader(
            file, parquet.schema_arrow, frozenset(instant_names), page_bytes, parquet.metadata.num_rows
        )
