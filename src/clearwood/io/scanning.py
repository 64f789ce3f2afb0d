"""Passes over a dataset that gather column statistics: to train on it, or only to learn its types."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from clearwood.data.arrays import compute_null_mask
from clearwood.data.batch import Batch, LabeledBatch
from clearwood.data.encoding import encode_training_batch
from clearwood.data.inference import SchemaInferrer, find_value_type, infer_schema, plan_rescan
from clearwood.data.metadata import DatasetMetadata
from clearwood.data.schema import Column, Schema
from clearwood.data.statistics import ColumnStatistics, ScanPlan, TableStatistics
from clearwood.data.table import TrainingData
from clearwood.data.targets import WeightRange
from clearwood.exceptions import InputError
from clearwood.io.dataset import Dataset
from clearwood.io.table import BATCH_BYTES, ReadRequest, ShardSelector
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads, prefetch_iterator

MAX_COUNT_BYTES = 2**25


def check_shape(dataset: Dataset, needs_features: bool = True) -> None:
    """Raise, with scikit-learn's message, if a table has no rows or no features."""
    shape = (dataset.table.n_rows, len(dataset.metadata.feature_names))
    for size, noun in zip(shape, ("sample", "feature"), strict=True):
        if size == 0 and (needs_features or noun == "sample"):
            raise InputError(
                f"Found a table with 0 {noun}(s) (shape={shape}) while a minimum of 1 is required."
            )


def check_has_rows(dataset: Dataset, statistics: TableStatistics) -> None:
    if dataset.source.is_file and statistics.n_source_rows == 0:
        raise InputError(f"{dataset.source.path} has a header, but no rows.")


def _make_request(
    dataset: Dataset, statistics: TableStatistics, columns: list[str], max_bytes: int | None
) -> ReadRequest:
    def get_dtype_hint(name: str) -> np.dtype | None:
        column = statistics.columns.get(name)
        return column.get_dtype_hint() if column else None

    allows_new_columns = dataset.table.layout.allows_new_columns
    return ReadRequest(
        warnings=statistics.warnings,
        columns=None if allows_new_columns else columns,
        max_bytes=max_bytes,
        get_dtype_hint=get_dtype_hint,
        detects_codes=True,
    )


def scan_labeled_rows(
    dataset: Dataset,
    plan: ScanPlan,
    store: Callable[[LabeledBatch], object],
    shard: ShardSelector,
    max_bytes: int | None,
    threads: Threads,
    progress: Progress,
) -> TableStatistics:
    """Gather the statistics of one shard's training rows, and pass each batch to `store` for encoding."""
    statistics = TableStatistics(dataset.metadata, plan)
    request = replace(
        _make_request(dataset, statistics, dataset.list_feature_columns(), max_bytes), shard=shard
    )
    batches = dataset.iter_labeled_batches(request)
    # A text reader parses faster once it knows the statistics of the batch before.
    for batch in prefetch_iterator(batches, is_enabled=max_bytes is not None and not dataset.table.is_text):
        stored = statistics.update(replace(batch, features=dataset.select_features(batch.features)), threads)
        if stored.features.n_rows:
            store(stored)
        if dataset.source.is_file:
            progress.report_step(f"Reading {dataset.file_name}: {statistics.n_rows:,} rows")
    return statistics


def scan_until_complete(scan: Callable[[ScanPlan], TableStatistics], plan: ScanPlan) -> TableStatistics:
    """Run `scan`, and again if a column that began as numbers, or was too large to count, is categorical."""
    statistics = scan(plan)
    while revised_plan := plan_rescan(statistics):
        del statistics
        statistics = scan(revised_plan)
    return statistics


@dataclass
class TrainingEncoder:
    """Encodes the batches that a scan stored. It can be sent to a worker."""

    schema: Schema
    dtypes: dict[int, np.dtype]  # of each column of numbers or times
    weight_range: WeightRange | None
    metadata: DatasetMetadata

    @classmethod
    def from_statistics(cls, statistics: TableStatistics, progress: Progress) -> TrainingEncoder:
        schema = infer_schema(statistics, progress)
        dtypes = {}
        for index in schema.used_indices:
            column = schema.columns[index]
            if column.is_categorical:
                continue
            value_type = find_value_type(column.name, statistics.columns[column.name])
            if value_type:
                dtypes[index] = value_type.dtype
        return cls(schema, dtypes, statistics.weight_range, statistics.metadata)

    def encode(self, batch: LabeledBatch, threads: Threads) -> TrainingData:
        return encode_training_batch(
            batch, self.schema, self.dtypes, self.weight_range, self.metadata.options, threads
        )


def load_training_data(dataset: Dataset, threads: Threads, progress: Progress) -> TrainingData:
    """Read, type and encode a whole dataset in memory. Rows without a label or a weight are dropped."""
    dataset.require_target()
    check_shape(dataset)
    batches: list[LabeledBatch] = []

    def scan(plan: ScanPlan) -> TableStatistics:
        batches.clear()
        return scan_labeled_rows(dataset, plan, batches.append, ShardSelector(), None, threads, progress)

    statistics = scan_until_complete(scan, ScanPlan())
    check_has_rows(dataset, statistics)
    dataset.warnings.report(progress)
    encoder = TrainingEncoder.from_statistics(statistics, progress)
    source_rows = None
    if statistics.n_source_rows != statistics.n_rows:
        source_rows = np.concatenate([batch.list_source_rows() for batch in batches])
    parts = [encoder.encode(batches.pop(0), threads) for _ in range(len(batches))]
    data = parts[0] if len(parts) == 1 else TrainingData.stack(parts, consume=True)
    data = replace(data, source_rows=source_rows, n_source_rows=statistics.n_source_rows)
    if statistics.weight_range:
        data = with_weight_scale(data, statistics.weight_range)
    _warn_of_unexpected_values(dataset, data, progress)
    return data


def with_weight_scale(data: TrainingData, weight_range: WeightRange) -> TrainingData:
    """Return `data` with the weight of its average row. `weight_range` covers all of its rows."""
    n_rows = data.table.n_rows
    return replace(
        data,
        relative_count_per_row=int(data.weights.sum()) / n_rows if weight_range.are_relative else None,
        mean_weight=None if weight_range.are_integers else weight_range.total / n_rows,
    )


def _warn_of_unexpected_values(dataset: Dataset, data: TrainingData, progress: Progress) -> None:
    """Warn of values outside the range or the list of values that the schema file gives for a column."""
    if not dataset.schema_file.columns:
        return
    schema = data.table.schema
    for index in schema.used_indices:
        column = schema.columns[index]
        values = data.table.columns[index]
        entry = dataset.schema_file.columns.get(column.name)
        n_unexpected = 0
        if entry and entry.range and column.column_type == "number":
            is_outside = (values < entry.range[0]) | (values > entry.range[1])
            n_unexpected = int((np.ma.getdata(is_outside) & ~compute_null_mask(values)).sum())
        elif entry and entry.values and column.column_type == "category":
            n_unexpected = int((~np.isin(values, [0, *map(column.get_code, entry.values)])).sum())
        if n_unexpected:
            progress.warn(
                f"Column {column.name!r} has {n_unexpected:,} values that the schema file does not expect."
            )


def scan_all_columns(
    dataset: Dataset,
    plan: ScanPlan,
    threads: Threads,
    progress: Progress,
    store: Callable[[Batch, Batch], object] | None = None,
) -> TableStatistics:
    """Gather the statistics of every column and row. `store` gets each batch, as read and as parsed."""
    statistics = TableStatistics(dataset.metadata, plan)
    request = _make_request(dataset, statistics, dataset.names, None if store else BATCH_BYTES)
    for batch in dataset.table.iter_batches(request):
        parsed = statistics.update_features(batch, threads)
        if store:
            store(batch, parsed)
        progress.report_step(f"Reading {dataset.file_name}: {statistics.n_rows:,} rows")
    return statistics


def scan_columns(dataset: Dataset, names: list[str], plan: ScanPlan) -> TableStatistics:
    """Gather the statistics of the columns `names` in every row."""
    statistics = TableStatistics(dataset.metadata, plan)
    request = replace(_make_request(dataset, statistics, names, BATCH_BYTES), columns=names)
    for batch in dataset.table.iter_batches(request):
        statistics.update_features(dataset.select_features(batch, names), Threads(1))
    return statistics


def infer_column_types(
    dataset: Dataset,
    names: Collection[str],
    progress: Progress,
    is_lenient: bool = False,
    max_rows: int | None = None,
) -> tuple[list[Column], int]:
    """Infer the columns `names` for a learner that takes its categories as they arrive. Count the rows read.

    Reading stops at `max_rows`, or once no later row can change a type. The target's categories are complete
    unless `is_lenient`.
    """
    metadata = dataset.metadata
    if not names:
        return [], 0
    statistics = TableStatistics(metadata, ScanPlan(max_count_bytes=MAX_COUNT_BYTES))
    undecided = list(names)
    threads = Threads(1)
    request = replace(_make_request(dataset, statistics, undecided, BATCH_BYTES), columns=list(names))
    for batch in dataset.table.iter_batches(request):
        if max_rows is not None:
            batch = batch.take(slice(0, max_rows - statistics.n_rows))
        statistics.update_features(dataset.select_features(batch, undecided), threads)
        undecided = [
            name
            for name in undecided
            if not _is_decided(statistics.columns.get(name), dataset.table.is_text)
            or (name == metadata.target_name and not is_lenient)
        ]
        if not undecided or statistics.n_rows == max_rows:
            break
    inferrer = SchemaInferrer(
        statistics, is_partial=True, is_lenient=is_lenient, is_prefix=max_rows is not None
    )
    columns = [inferrer.infer_column(name) for name in names]
    inferrer.report(progress)
    return columns, statistics.n_rows


def _is_decided(column: ColumnStatistics | None, is_text: bool) -> bool:
    """Return True if no later row can change the type of `column`. `is_text` is that of its table."""
    if column is None:
        return False
    if column.value_types:
        return all(
            value_type.has_time_of_day or value_type.column_type != "datetime"
            for value_type in column.value_types
        )
    if column.is_nested or not (column.value_counts and column.value_counts.n_values):
        return column.is_nested
    has_only_text = column.text is None or (column.text.n_values > 0 and not column.text.by_style)
    return column.is_text or (has_only_text and not is_text)
