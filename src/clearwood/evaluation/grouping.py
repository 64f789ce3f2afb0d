"""Assigning the evaluated rows to groups by a column: its categories, bins or calendar periods."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from clearwood.data.arrays import TICKS_PER_DAY, TextArray, compute_null_mask
from clearwood.data.batch import Batch, LabeledBatch
from clearwood.data.conversion import to_typed_array
from clearwood.data.encoding import encode_column
from clearwood.data.inference import SchemaInferrer
from clearwood.data.matching import MISSING_CODE
from clearwood.data.names import NameIndex
from clearwood.data.roles import ColumnRoles
from clearwood.data.schema import Column
from clearwood.data.statistics import ScanPlan, TableStatistics
from clearwood.data.values import to_text
from clearwood.evaluation.binning import Bins, make_number_bins, make_period_bins, round_ticks
from clearwood.exceptions import InputError, format_count, format_list, format_option
from clearwood.export.conditions import format_time
from clearwood.io.dataset import Dataset, get_named_column, is_column_reference, open_dataset
from clearwood.io.scanning import scan_columns, scan_until_complete
from clearwood.io.table import ReadRequest
from clearwood.utils.arrays import Array
from clearwood.utils.messages import WarningCollector
from clearwood.utils.progress import Progress

MAX_GROUPS = 10_000
_UNNAMED_GROUP_COLUMN = "group"


class ColumnGrouping:
    """The groups of one column of a dataset. The last group has the missing values."""

    def __init__(self, dataset: Dataset, column: Column) -> None:
        self.column = column
        self.name = column.name
        self.bins: Bins | None = None
        self._dataset = dataset
        self._parser = dataset.make_parser(WarningCollector(), {column.name: column})

    @property
    def labels(self) -> list[str | None]:
        return [*(self.bins.labels if self.bins else map(to_text, self.column.categories)), None]

    def fit_bins(self, bins: Any) -> None:
        """Read the column to divide it as the `bins` parameter says."""
        column = self.column
        if column.is_categorical:
            return
        if column.column_type in ("date", "datetime"):
            self.bins = make_period_bins(self._iter_non_null_values(), bins, self.name)
        elif column.time_unit:
            if np.ndim(bins):
                raise InputError(
                    f"{format_option('bins')} for the {column.column_type} column {self.name!r} must be an "
                    f"integer; got {bins!r}."
                )
            self.bins = make_number_bins(
                self._iter_non_null_values(),
                bins,
                self.name,
                format_value=lambda ticks: format_time(column, int(ticks)),
                round_edge=partial(round_ticks, TICKS_PER_DAY[column.time_unit]),
            )
        else:
            self.bins = make_number_bins(self._iter_non_null_values(), bins, self.name, _format_number)

    def _iter_non_null_values(self) -> Iterator[Array]:
        request = ReadRequest(columns=[self.name], get_dtype_hint=self._parser.dtype_hints.get)
        for batch in self._dataset.table.iter_batches(request):
            values = self._encode(batch)
            is_null = compute_null_mask(values)
            if not is_null.all():
                yield np.ma.getdata(values)[~is_null]

    def _encode(self, batch: Batch) -> Array:
        """Return the category codes, the numbers or, for dates, the days since 1970."""
        column = self.column
        array = get_named_column(batch, self.name)
        if column.column_type == "date" and isinstance(array, TextArray):
            array = to_typed_array(array)  # Dates repeat, and this parses each distinct one once.
        values = encode_column(self._parser.parse(array, column, batch.locate), column)
        if column.column_type == "datetime" and column.time_unit:
            return values // TICKS_PER_DAY[column.time_unit]
        return values

    def find_groups(self, batch: Batch) -> Array:
        """Return the index in `labels` of each row's group."""
        values = self._encode(batch)
        if self.bins is None:
            n_categories = len(self.column.categories)
            return np.where(values == MISSING_CODE, n_categories, values.astype(np.int64) - 1)
        indices = self.bins.find_indices(np.ma.getdata(values))
        return np.where(compute_null_mask(values), len(self.bins.labels), indices)

    def assign_rows(self, batch: LabeledBatch) -> Array:
        return self.find_groups(batch.features)

    def check_row_count(self) -> None:
        """Raise unless the assigned batches had as many rows as the column."""


class ValueGrouping(ColumnGrouping):
    """The groups of a column that was passed beside the table, as one value for each row."""

    _n_assigned_rows = 0

    @cached_property
    def _group_indices(self) -> Array:
        return np.concatenate(list(map(self.find_groups, self._dataset.table.iter_batches(ReadRequest()))))

    def assign_rows(self, batch: LabeledBatch) -> Array:
        self._n_assigned_rows = batch.first_row + batch.n_source_rows
        if self._n_assigned_rows > (self._dataset.table.n_rows or 0):
            self.check_row_count()
        return self._group_indices[batch.list_source_rows()]

    def check_row_count(self) -> None:
        n_values = self._dataset.table.n_rows or 0
        if n_values != self._n_assigned_rows:
            raise InputError(
                f"{format_option('by')} must name columns, or have one value per row; got "
                f"{format_count(n_values, 'value')} for at least "
                f"{format_count(self._n_assigned_rows, 'row')}."
            )


def _format_number(value: Any) -> str:
    # `str` gives a float32 no more digits than it has.
    return str(value).removesuffix(".0")


def make_groupings(
    dataset: Dataset, by: Any, bins: Any, model_columns: Sequence[Column], progress: Progress
) -> list[ColumnGrouping]:
    """Return a grouping for each column of `by`, which reads that column of `dataset` up to twice.

    `by` and `bins` are the parameters of `evaluate`. A column in `model_columns` keeps its type and format.
    """
    if by is None:
        if bins is not None:
            raise InputError(f"{format_option('bins')} requires {format_option('by')}.")
        return []
    names = _resolve_names(dataset, by)
    groupings: list[ColumnGrouping]
    if names is None:
        name = str(getattr(by, "name", None) or _UNNAMED_GROUP_COLUMN)
        value_dataset = open_dataset({name: by})
        groupings = [ValueGrouping(value_dataset, _infer_column(value_dataset, name, None, progress))]
    else:
        model_names = NameIndex([column.name for column in model_columns])
        groupings = []
        for name in names:
            index = model_names.find(name)
            model_column = None if index is None else model_columns[index]
            groupings.append(ColumnGrouping(dataset, _infer_column(dataset, name, model_column, progress)))
    for grouping, column_bins in zip(groupings, _align_bins(bins, groupings), strict=True):
        if column_bins is not None and grouping.column.is_categorical:
            raise InputError(
                f"{format_option('bins')} needs numbers or dates, but {grouping.name!r} is categorical."
            )
        grouping.fit_bins(column_bins)
        if len(grouping.labels) - 1 > MAX_GROUPS:
            raise _make_cardinality_error(grouping.name)
    return groupings


def _resolve_names(dataset: Dataset, by: Any) -> list[str] | None:
    """Return the columns of `dataset` that `by` refers to, or None if it holds a value for each row."""
    name_index = NameIndex(dataset.names)
    references = [by] if is_column_reference(by) else by
    if not isinstance(references, list | tuple):
        return None
    is_name_list = all(isinstance(item, str) for item in references) and (
        any(name_index.find(item) is not None for item in set(references))
        and len(references) <= len(dataset.names)
    )
    if not (is_name_list or is_column_reference(by)):
        return None
    return list(dict.fromkeys(name_index.require_name(item, "by") for item in references))


def _align_bins(bins: Any, groupings: list[ColumnGrouping]) -> list[Any]:
    """Return the part of the `bins` parameter for each of `groupings`."""
    names = [grouping.name for grouping in groupings]
    if isinstance(bins, Mapping):
        name_index = NameIndex(names)
        bins_by_name = {name_index.require_name(key, "bins"): value for key, value in bins.items()}
        return [bins_by_name.get(name) for name in names]
    if bins is not None and len(names) > 1:
        raise InputError(
            f"{format_option('bins')} must say which of {format_list(names)} it is for; got {bins!r}."
        )
    return [bins] * len(names)


def _infer_column(dataset: Dataset, name: str, model_column: Column | None, progress: Progress) -> Column:
    """Return the type of the column `name` and, if it is categorical, all categories that `dataset` has."""
    options = dataset.metadata.options
    roles = ColumnRoles()
    if model_column is not None:
        model_column = model_column.with_null_values(options.null_values)
        options = replace(options, null_values=model_column.null_values)
        if model_column.is_categorical:
            roles.categorical.add(name)
        elif model_column.column_type != "ignored":
            return replace(model_column, name=name)
    dataset = replace(dataset, metadata=replace(dataset.metadata, roles=roles, options=options))

    def scan(plan: ScanPlan) -> TableStatistics:
        return scan_columns(dataset, [name], plan)

    statistics = scan_until_complete(scan, ScanPlan())
    inferrer = SchemaInferrer(statistics, is_partial=True)
    column = inferrer.infer_column(name)
    if column_statistics := statistics.columns.get(name):
        if column_statistics.is_nested:
            raise InputError(f"{format_option('by')} cannot use column {name!r}, which has nested values.")
        if (
            column.is_categorical
            and column_statistics.value_counts
            and column_statistics.value_counts.is_overflowing
        ):
            raise _make_cardinality_error(name)
    inferrer.report(progress, includes_exclusions=False)
    if not (column.is_categorical or column.column_type == "ignored"):
        return column
    categories = column.categories
    if model_column is not None and model_column.column_type == "ordinal":
        categories = tuple(sorted(categories, key=model_column.get_code))
    return replace(column, column_type="category", categories=categories)


def _make_cardinality_error(name: str) -> InputError:
    return InputError(
        f"{format_option('by')} allows at most {MAX_GROUPS:,} groups, but column {name!r} has more."
    )
