"""`open_dataset`: the entry point for every type of table, with its labels, weights and column roles."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from clearwood.data.arrays import ColumnArray, NumericArray, make_null_array
from clearwood.data.batch import Batch, LabeledBatch
from clearwood.data.conversion import from_sequence, is_instance_of
from clearwood.data.metadata import DatasetMetadata, ParseOptions
from clearwood.data.names import check_names
from clearwood.data.parser import ColumnParser
from clearwood.data.roles import ColumnRoles, RoleSpec
from clearwood.data.schema import UNNAMED_TARGET, Column, ColumnType, Schema
from clearwood.data.targets import to_weight_array
from clearwood.exceptions import InputError, format_count, format_list, format_option, format_source_option
from clearwood.io.adapters.resolution import resolve_source
from clearwood.io.adapters.resolved_files import ResolvedFiles
from clearwood.io.declared_types import apply_declared_types, find_column_name, list_text_entries
from clearwood.io.files import File, is_delta_table
from clearwood.io.memory import is_dask_frame, open_memory_table
from clearwood.io.schema_file import SchemaFile, read_schema_file
from clearwood.io.source import Source, get_file_name, to_source
from clearwood.io.style_scanner import TableStyleScanner
from clearwood.io.table import ReadRequest, Table, TableLayout
from clearwood.utils.arrays import Array
from clearwood.utils.forking import check_polars_threads
from clearwood.utils.messages import WarningCollector


@dataclass
class NamedLabels:
    """Labels that are passed as values, under the name of the column that they came from."""

    array: ColumnArray
    name: str


def is_column_reference(value: Any) -> bool:
    return isinstance(value, str | Integral)


@dataclass
class Dataset:
    """An opened table. As a context manager, it removes any temporary copy of its rows."""

    table: Table
    source: Source
    metadata: DatasetMetadata
    schema_file: SchemaFile
    warnings: WarningCollector
    label_values: ColumnArray | None = None
    weight_values: Array | None = None
    resources: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()

    @property
    def names(self) -> list[str]:
        return self.table.layout.names

    @property
    def file_name(self) -> str | None:
        """The last component of its path, or None for a table in memory."""
        return get_file_name(self.source)

    def with_roles(self, roles: ColumnRoles) -> Dataset:
        """Return this dataset with roles that were resolved for another table, as a model's were."""
        return replace(self, metadata=replace(self.metadata, roles=roles))

    def require_target(self) -> str:
        if self.metadata.target_name is None:
            raise InputError(
                f"Name the column to predict with {format_option('y')}. "
                f"The columns are {format_list(self.names, 30)}."
            )
        return self.metadata.target_name

    def to_portable(self) -> Dataset:
        """Return a copy that can be pickled and read by other processes."""
        if self.source.is_file and str(self.source.path) == "-":
            raise InputError("Workers cannot read standard input. Save it to a file that they can all reach.")
        if self.table.n_rows is None and (self.label_values is not None or self.weight_values is not None):
            raise InputError("On a cluster, give the labels and the weights as the names of their columns.")
        source = self.source if self.source.is_file else replace(self.source, path=None)
        return replace(self, source=source, resources=ExitStack())

    def list_feature_columns(self) -> list[str]:
        return [name for name in self.metadata.feature_names if not self.metadata.roles.is_ignored(name)]

    def make_parser(self, warnings: WarningCollector, columns: Mapping[str, Column]) -> ColumnParser:
        """Return a parser for `columns`, keyed by their names in this dataset, whose formats may differ."""
        return ColumnParser(
            self.metadata.options, warnings, TableStyleScanner(self.table, self.metadata.options, columns)
        )

    def iter_labeled_batches(self, request: ReadRequest) -> Iterator[LabeledBatch]:
        """Yield each batch with its labels and weights. `request.columns` need list only features."""
        metadata = self.metadata
        target_name = metadata.target_name if metadata.has_label_column else None
        weight_name = metadata.weight_name
        if request.columns is not None:
            extra_names = [name for name in (target_name, weight_name) if name is not None]
            request = replace(request, columns=list(dict.fromkeys([*request.columns, *extra_names])))
        weight_column = Column(str(weight_name), "number")
        parser = self.make_parser(request.warnings, {weight_name: weight_column}) if weight_name else None
        first_row = 0
        for batch in self.table.iter_batches(request):
            if self.table.n_rows is not None:  # A shard skips batches, so each knows its own offset.
                first_row = getattr(batch, "first_row", first_row)
            rows = slice(first_row, first_row + batch.n_rows)
            if self.label_values is not None:
                self.check_length(rows.stop, is_final=False)
                labels = self.label_values.take(rows)
            else:
                labels = get_named_column(batch, str(target_name))
            weights = _parse_weights(batch, weight_column, parser) if parser else self._slice_weights(rows)
            yield LabeledBatch(batch, labels, weights, first_row, batch.n_rows)
            first_row = rows.stop
        if self.table.n_rows is None:
            self.check_length(first_row, is_final=True)

    def _slice_weights(self, rows: slice) -> Array | None:
        if self.weight_values is None:
            return None
        self.check_length(rows.stop, is_final=False)
        if self.weight_values.ndim == 0:
            return np.full(rows.stop - rows.start, self.weight_values)
        return self.weight_values[rows]

    def check_length(self, n_rows: int, is_final: bool) -> None:
        """Raise unless the label and weight values cover `n_rows` rows, and exactly those if `is_final`."""
        weights = self.weight_values if self.weight_values is not None and self.weight_values.ndim else None
        for values, noun in ((self.label_values, "label"), (weights, "weight")):
            if values is not None and (len(values) < n_rows or (is_final and len(values) > n_rows)):
                bound = "" if is_final else "at least "
                raise InputError(
                    f"There are {bound}{format_count(n_rows, 'row')} but {format_count(len(values), noun)}."
                )

    def select_features(self, batch: Batch, names: Sequence[str] | None = None) -> Batch:
        """Return the columns of `batch` that are not ignored, labels or weights, or only `names`."""
        if names is not None:
            return batch.filter_columns(set(names).__contains__)
        metadata = self.metadata
        excluded = {metadata.target_name if metadata.has_label_column else None, metadata.weight_name}
        excluded |= self.table.layout.index_names - set(metadata.feature_names)
        return batch.filter_columns(lambda name: name not in excluded and not metadata.roles.is_ignored(name))


def get_named_column(batch: Batch, name: str) -> ColumnArray:
    return batch.get_column(batch.names.index(name)) if name in batch.names else make_null_array(batch.n_rows)


def _parse_weights(batch: Batch, column: Column, parser: ColumnParser) -> Array:
    weights = parser.parse(get_named_column(batch, column.name), column, batch.locate)
    if not isinstance(weights, NumericArray):
        raise InputError(f"The weights in column {column.name!r} must be numbers.")
    return np.ma.filled(weights.values.astype(np.float64), np.nan)


def open_dataset(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    roles: RoleSpec | None = None,
    *,
    schema: Schema | None = None,
    used_indices: Sequence[int] = (),
    files: list[File] | None = None,
    limit_bytes: int | None = None,
) -> Dataset:
    """Open a path, a `Source` or a table in memory.

    `y` and `sample_weight` are values, or name columns of `X`. With `schema`, the rows are for a fitted
    model that needs the columns `used_indices`. `files` replaces those that the path would list.
    `limit_bytes` is the user's memory limit.
    """
    source = to_source(X)
    schema_file = read_schema_file(source.schema, source.storage_options)
    source = source.with_defaults(schema_file.options)
    if y is None and schema is None:
        y = schema_file.target
    warnings = WarningCollector()
    with ExitStack() as resources:
        source = resolve_source(source, resources, limit_bytes)
        if isinstance(source.path, ResolvedFiles):
            files = files or source.path.files
            warnings.merge(source.path.warnings)
        if source.is_file and not files and is_delta_table(source.resolve_path()):
            from clearwood.io.delta import open_delta_table

            check_polars_threads()
            table: Table = open_delta_table(source.resolve_path(), source)
        elif source.is_file:
            from clearwood.io.file_table import open_file_table, resolve_files
            from clearwood.io.formats.base import OpenRequest

            check_polars_threads()
            expected_names = [y] if isinstance(y, str) and not y.lstrip("-").isdecimal() else []
            if schema is not None and schema.has_feature_names:
                expected_names += [schema.names[index] for index in used_indices]
            files = files or resolve_files(source.resolve_path(), warnings, resources)
            table = open_file_table(
                files, OpenRequest(source, expected_names, warnings, schema), list(schema_file.columns)
            )
            if not table.layout.has_header and source.header is None:
                warnings.add(
                    f"{files[0].display_name} has no header, "
                    f"so its columns are x0 to x{len(table.layout.names) - 1}. "
                    f"If it has one, pass {format_source_option('header', True)}."
                )
        else:
            data, y, sample_weight = _attach_dask_series(source.path, y, sample_weight)
            y = _resolve_pandas_target(data, y, sample_weight, warnings)
            table = open_memory_table(data)
        dataset = _build_dataset(table, source, schema_file, y, sample_weight, roles, schema, warnings)
        return replace(dataset, resources=resources.pop_all())


def _attach_dask_series(data: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """Make the labels and weights of a Dask DataFrame columns of it, so that they share its partitions."""
    if not is_dask_frame(data):
        return data, y, sample_weight
    references = []
    for parameter, values in (("y", y), ("sample_weight", sample_weight)):
        if values is not None and not is_column_reference(values):
            if not hasattr(values, "dask"):
                raise InputError(
                    f"With a Dask DataFrame, {parameter} must be a Dask Series or the name of a column."
                )
            name = parameter if parameter not in data.columns else f"{parameter} (given)"
            data = data.assign(**{name: values})
            values = name
        references.append(values)
    return data, references[0], references[1]


def _resolve_pandas_target(data: Any, y: Any, sample_weight: Any, warnings: WarningCollector) -> Any:
    """Return `y`, as a name if it is an integer column label. Warn if indexes suggest another order."""
    if y is None or not is_instance_of(data, "pandas", "DataFrame"):
        return y
    for parameter, values in (("y", y), ("sample_weight", sample_weight)):
        is_series = is_instance_of(values, "pandas", "Series") and len(values) == len(data)
        if is_series and not values.index.equals(data.index) and values.index.isin(data.index).all():
            warnings.add(
                f"X and {parameter} have the same index values in different orders. Rows were paired by "
                f"position; to pair them by index, pass {parameter}.loc[X.index]."
            )
    labels = data.columns.tolist()
    if isinstance(y, Integral) and y in labels and labels.index(y) != y:
        warnings.add(f"y={y} was taken as the name of a column, and not as a position.")
        return str(y)
    return y


def _build_dataset(
    table: Table,
    source: Source,
    schema_file: SchemaFile,
    y: Any,
    sample_weight: Any,
    role_spec: RoleSpec | None,
    schema: Schema | None,
    warnings: WarningCollector,
) -> Dataset:
    """Resolve the target, the weights and the column roles of `table`. See `open_dataset`."""
    layout = table.layout
    options = ParseOptions(
        null_values=tuple(source.missing or ()),
        decimal=source.decimal,
        date_order=source.date_order,
        date_format=source.date_format,
        delimiter=layout.delimiter,
    )
    is_for_prediction = schema is not None and y is None and role_spec is None
    if is_for_prediction:
        metadata = DatasetMetadata(
            [], None, None, ColumnRoles(), options, has_feature_names=layout.has_header
        )
        return Dataset(table, source, metadata, schema_file, warnings)
    if schema is None:
        check_names(layout.names)

    y = layout.target if y is None else y
    has_label_column = is_column_reference(y)
    target_name, label_values = _resolve_target(y, layout, source)
    weight_name, weight_values = _resolve_weights(sample_weight, table, source)
    roles = (role_spec or RoleSpec()).resolve(layout.names, target_name, layout.allows_new_columns)

    declared_types: dict[str, ColumnType] = {}
    string_columns: frozenset[str] = frozenset()
    listed_text_columns: frozenset[str] = frozenset()
    if schema is None:
        entries = {
            find_column_name(name, "schema", layout, source): entry
            for name, entry in schema_file.columns.items()
        }
        schema_file = replace(schema_file, columns=entries)
        declared_types = apply_declared_types(roles, layout, entries, target_name, warnings)
        string_columns = frozenset(
            name for name, column_type in layout.declared_types.items() if column_type == "category"
        )
        listed_text_columns = list_text_entries(entries)

    requested = {*(roles.include or ()), *roles.categorical, *roles.ordinal}
    excluded = {weight_name, target_name if has_label_column else None}
    excluded |= layout.index_names - requested - set(schema.names if schema else ())
    metadata = DatasetMetadata(
        feature_names=[name for name in layout.names if name not in excluded],
        target_name=target_name,
        weight_name=weight_name,
        roles=roles,
        options=options,
        declared_types=declared_types,
        string_columns=string_columns,
        listed_text_columns=listed_text_columns,
        has_feature_names=layout.has_header,
        has_label_column=has_label_column,
        source_names=tuple(layout.names) if source.is_file else (),
        unnamed_columns=layout.unnamed,
    )
    dataset = Dataset(table, source, metadata, schema_file, warnings, label_values, weight_values)
    if table.n_rows is not None and label_values is not None:
        dataset.check_length(table.n_rows, is_final=True)
    return dataset


def _resolve_target(y: Any, layout: TableLayout, source: Source) -> tuple[str | None, ColumnArray | None]:
    """Return the target's name, and the labels if `y` holds values and does not name a column."""
    if y is None:
        return None, None
    if is_column_reference(y):
        return find_column_name(y, "y", layout, source), None
    name = getattr(y, "name", None)
    target_name = name if name and isinstance(name, str) else UNNAMED_TARGET
    labels = y.array if isinstance(y, NamedLabels) else from_sequence(y, target_name)
    return target_name, labels


def _resolve_weights(sample_weight: Any, table: Table, source: Source) -> tuple[str | None, Array | None]:
    """Return the name of the weight column, or the weights if `sample_weight` holds values."""
    layout = table.layout
    if isinstance(sample_weight, str) or (sample_weight is None and layout.weight):
        return find_column_name(sample_weight or layout.weight, "sample_weight", layout, source), None
    if sample_weight is None:
        return None, None
    return None, to_weight_array(sample_weight, table.n_rows)
