"""The files of a path, a directory or a glob as one table."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from clearwood.data.names import NameIndex, make_missing_columns_error
from clearwood.data.schema import Schema
from clearwood.exceptions import InputError, format_count, format_list
from clearwood.io.files import File, find_partition_values, list_files
from clearwood.io.formats.base import FileBatch, FileReader, OpenRequest, TextColumn
from clearwood.io.formats.delimited import DelimitedReader
from clearwood.io.formats.detection import open_file
from clearwood.io.table import ReadRequest, ShardSelector, Table, TableLayout
from clearwood.utils.messages import WarningCollector
from clearwood.utils.scratch import create_temporary_directory
from clearwood.utils.stores.paths import PathOrUri, StorePath

_MAX_ESTIMATED_FILES = 20


def resolve_files(path: PathOrUri, warnings: WarningCollector, stack: ExitStack) -> list[File]:
    """List the files of `path`. A pipe can be read only once, so it is copied to a file that `stack` owns."""
    paths = [] if str(path) == "-" else list_files(path, warnings)
    if paths and paths[0].is_file():
        return [File(file.absolute(), str(file)) for file in paths]
    spool_path = stack.enter_context(create_temporary_directory()) / "pipe"
    with spool_path.open("wb") as spool:
        shutil.copyfileobj(stack.enter_context(paths[0].open("rb")) if paths else sys.stdin.buffer, spool)
    return [File(spool_path, str(paths[0]) if paths else "stdin")]


@dataclass
class Fragment:
    """One opened file, with its columns under the table's names."""

    reader: FileReader
    names: dict[str, str]  # from the file's name of each column to the table's
    partition_values: dict[str, str | None]
    name_index: NameIndex  # the table's, which the keys of JSON Lines extend

    def adapt_request(self, request: ReadRequest) -> ReadRequest:
        """Return `request` with the file's column names in place of the table's."""
        file_names = {name: file_name for file_name, name in self.names.items()}
        columns = None
        if request.columns is not None:
            columns = [file_names[name] for name in request.columns if name in file_names]
        return replace(
            request, columns=columns, get_dtype_hint=lambda name: request.get_dtype_hint(self.names[name])
        )

    def adapt_batch(self, batch: FileBatch) -> FileBatch:
        """Return `batch` under the table's column names, with the partition columns appended."""
        if self.reader.layout.allows_new_columns:
            indices = self.name_index.find_or_add(batch.names, lambda _: True)
            names = [self.name_index.names[index] for index in indices if index is not None]
        else:
            names = [self.names[name] for name in batch.names]
        constants = [
            TextColumn(pl.repeat(value, batch.n_rows, dtype=pl.String, eager=True))
            for value in self.partition_values.values()
        ]
        return replace(batch, names=[*names, *self.partition_values], columns=[*batch.columns, *constants])


class FileTable(Table):
    """A table of one or more files. Files after the first are opened as they are reached.

    With `request.schema`, a file needs only the columns that are requested, and one without a header has the
    model's columns in order. Create one with `open_file_table`.
    """

    def __init__(
        self,
        files: list[File],
        request: OpenRequest,
        first_reader: FileReader,
        first_names: list[str],
        has_header: bool,
    ) -> None:
        self.files = files
        self.request = request
        self.schema = request.schema
        self.first_reader = first_reader
        self._first_names = first_names  # the table's name for each column of the first file
        partition_names = [name for name in self._find_partition_values(files[0]) if name not in first_names]
        self.layout: TableLayout = replace(
            first_reader.layout, names=[*first_names, *partition_names], has_header=has_header
        )
        self.is_text = first_reader.is_text or bool(partition_names)
        self._name_index = NameIndex(list(self.layout.names))

    def _find_partition_values(self, file: File) -> dict[str, str | None]:
        return find_partition_values(Path(file.display_name), Path(self.request.source.path).expanduser())

    def open_fragment(self, file: File, warnings: WarningCollector) -> Fragment:
        first = self.first_reader
        if file is self.files[0]:
            reader = first
            names = self._first_names
        else:
            source = self.request.source
            if not first.layout.has_header and self.schema is None:
                source = replace(source, header=False)
            reader = _open_reader(
                file, replace(self.request, source=source, warnings=warnings, first_reader=first)
            )
            names = self._align_names(reader)
        partition_values = self._find_partition_values(file)
        partition_values = {name: value for name, value in partition_values.items() if name not in names}
        return Fragment(
            reader, dict(zip(reader.layout.names, names, strict=True)), partition_values, self._name_index
        )

    def _align_names(self, reader: FileReader) -> list[str]:
        """Return the table's name for each column of a later file."""
        first = self.first_reader
        layout = reader.layout
        if reader.is_text != first.is_text:
            raise InputError(
                f"{first.file.display_name} and {reader.file.display_name} are of different formats. "
                f"Choose one with a glob, such as '*{first.file.path.suffix}'."
            )
        if positional_names := _find_positional_names(reader, self.schema):
            return positional_names
        have_headers = layout.has_header and first.layout.has_header
        if not have_headers and len(layout.names) == len(self._first_names):
            return self._first_names
        indices = NameIndex(list(self._first_names)).find_or_add(layout.names, lambda _: False)
        names = [
            name if index is None else self._first_names[index]
            for name, index in zip(layout.names, indices, strict=True)
        ]
        differences = (set(names) ^ set(self._first_names)) - layout.unnamed - first.layout.unnamed
        if differences and self.schema is None and not layout.allows_new_columns:
            raise InputError(
                f"{reader.file.display_name} and {first.file.display_name} do not have the same columns: "
                f"only one has {format_list(sorted(differences))}."
            )
        return names

    def iter_batches(self, request: ReadRequest) -> Iterator[FileBatch]:
        if not self._is_sharded_by_file(request.shard):
            for file in self.files:
                yield from self._iter_file_batches(file, request)
            return
        for file in self.files:
            if request.shard.advance():
                yield from self._iter_file_batches(file, replace(request, shard=ShardSelector()))

    def _is_sharded_by_file(self, shard: ShardSelector) -> bool:
        """Return True if finding a shard's units would make every shard download every object."""
        is_remote = isinstance(self.files[0].path, StorePath)
        return is_remote and 1 < shard.count <= len(self.files) and not self.first_reader.can_skip_units

    def _iter_file_batches(self, file: File, request: ReadRequest) -> Iterator[FileBatch]:
        # Only the first shard reports the warnings that every shard gets.
        warnings = request.warnings if request.shard.index == 0 else WarningCollector()
        fragment = self.open_fragment(file, warnings)
        layout = fragment.reader.layout
        available_names = {*fragment.names.values(), *fragment.partition_values, *self.layout.unnamed}
        missing_names = [name for name in request.columns or () if name not in available_names]
        if missing_names and not layout.allows_new_columns:
            error = make_missing_columns_error(missing_names, layout.names)
            raise InputError(f"{fragment.reader.file.display_name}: {error}")
        for batch in fragment.reader.iter_batches(fragment.adapt_request(request)):
            assert isinstance(batch, FileBatch)
            yield fragment.adapt_batch(batch)

    def estimate_size(self) -> tuple[float, float]:
        """Extrapolate from the largest files by their bytes."""
        sizes = [file.path.stat().st_size for file in self.files]
        indices = sorted(range(len(sizes)), key=lambda index: -sizes[index])[:_MAX_ESTIMATED_FILES]
        estimates = [
            self.open_fragment(self.files[index], WarningCollector()).reader.estimate_size()
            for index in indices
        ]
        scale = sum(sizes) / max(sum(sizes[index] for index in indices), 1)
        total_values = sum(n_values for n_values, _ in estimates)
        total_bytes = sum(n_bytes for _, n_bytes in estimates)
        return scale * total_values, scale * total_bytes


def open_file_table(files: list[File], request: OpenRequest, declared_names: list[str]) -> FileTable:
    """Open the first of `files`, and name the table's columns.

    A file without a header takes the names of `request.schema`, or else `declared_names`, which
    are those of a schema file, if there is one for each column.
    """
    schema = request.schema
    reader = _open_reader(files[0], request)
    layout = reader.layout
    names = _find_positional_names(reader, schema)
    if (
        not layout.has_header
        and schema is None
        and len(declared_names) == len(set(layout.names) - layout.unnamed)
        and not set(declared_names) & set(layout.names)
    ):
        names = [*declared_names, *layout.names[len(declared_names) :]]
    has_header = layout.has_header or bool(names)
    return FileTable(files, request, reader, names or layout.names, has_header)


def _open_reader(file: File, request: OpenRequest) -> FileReader:
    schema = request.schema
    reader = open_file(file, request)
    if schema is not None and request.source.header is None and _is_header_a_data_row(reader, schema):
        return open_file(file, replace(request, source=replace(request.source, header=False)))
    return reader


def _is_header_a_data_row(reader: FileReader, schema: Schema) -> bool:
    """Return True if most cells of the header that `reader` detected are categories of `schema`."""
    layout = reader.layout
    if not isinstance(reader, DelimitedReader) or not layout.has_header or layout.declared_types:
        return False
    cells = dict(zip(_find_model_names(layout, schema) or [], layout.names, strict=False))
    is_category = [
        0 < column.get_code(cells[column.name]) < column.unseen_code
        for column in schema.columns
        if column.categories and column.name in cells
    ]
    name_index = NameIndex(layout.names)
    has_names = schema.has_feature_names and any(name_index.find(name) is not None for name in schema.names)
    return 2 * sum(is_category) > len(is_category) and not has_names


def _find_model_names(layout: TableLayout, schema: Schema) -> list[str] | None:
    """Return the names in `schema` for as many columns as `layout` has, with or without the target."""
    named_width = len(layout.names)
    while named_width and layout.names[named_width - 1] in layout.unnamed:
        named_width -= 1
    candidates = (schema.source_names, schema.names, [*schema.names, schema.target.name])
    for width in (len(layout.names), named_width):
        for names in candidates:
            if len(names) == width:
                return [*names, *(f"{name} (unnamed)" for name in layout.names[width:])]
    return None


def _find_positional_names(reader: FileReader, schema: Schema | None) -> list[str] | None:
    """Return the names in `schema` for the columns of `reader`, or None if its own names are used."""
    layout = reader.layout
    if schema is None or (layout.has_header and schema.has_feature_names):
        return None
    if layout.has_header and set(schema.names) <= set(layout.names):
        return None
    model_names = _find_model_names(layout, schema)
    if model_names is None and not layout.has_header:
        raise InputError(
            f"{reader.file.display_name} has {format_count(len(layout.names), 'column')} "
            "and none of the model's names, "
            f"so it needs all {len(schema.names)} of the model's columns in their order."
        )
    if model_names is None or not layout.has_header:
        return model_names
    # A column that is not a feature keeps its name in the file, by which the user selects it.
    features = set(schema.names)
    return [
        model_name if model_name in features or header_name in features else header_name
        for model_name, header_name in zip(model_names, layout.names, strict=True)
    ]
