"""Converting a shard's rows to codes for low-cardinality columns, and to bucketed records for the others."""

from dataclasses import dataclass

import numpy as np

from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable
from clearwood.learners.batch.histograms import CODED_COLUMN_DTYPE, MAX_UINT8_CODES, CodedColumns
from clearwood.learners.batch.out_of_core.rows import EncodedRows, ShardStatistics, merge_key_statistics
from clearwood.learners.batch.out_of_core.sorted_runs import (
    SortedRun,
    choose_splitters,
    count_buckets,
    group_records_by_bucket,
)
from clearwood.learners.batch.sorting import factorize_values
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress
from clearwood.utils.scratch import ScratchStore
from clearwood.utils.threads import Threads

_BUCKET_OFFSETS_NAME = "bucket-offsets"


@dataclass(frozen=True)
class ColumnPlan:
    """How each column is stored."""

    splitters: dict[int, Array]  # by numeric column that is stored as a sorted list
    distinct_keys: dict[int, Array]  # by numeric column that is stored as codes
    coded_groups: list[Array]  # CODED_COLUMN_DTYPE: the columns with uint8 codes, and those with uint32 codes


def plan_columns(schema: Schema, shard_statistics: list[ShardStatistics]) -> ColumnPlan:
    sampled_keys, distinct_keys = merge_key_statistics(shard_statistics)
    splitters = {column: choose_splitters(keys) for column, keys in sampled_keys.items()}
    categorical_columns = [
        (index, column.unseen_code, False)
        for index, column in enumerate(schema.columns)
        if column.column_type == "category"
    ]
    ordered_columns = [(index, len(keys) + 1, True) for index, keys in distinct_keys.items()]
    coded_columns = np.array(categorical_columns + ordered_columns, CODED_COLUMN_DTYPE)
    fits_uint8 = coded_columns["n_codes"] <= MAX_UINT8_CODES
    groups = (coded_columns[fits_uint8], coded_columns[~fits_uint8])
    return ColumnPlan(splitters, distinct_keys, [group for group in groups if len(group)])


@dataclass(frozen=True)
class DistributedRows:
    store: ScratchStore
    rows: EncodedRows
    plan: ColumnPlan
    bucket_offsets: dict[int, Array]  # by sorted column: int32 (chunks, buckets + 1)

    def compute_bucket_sizes(self) -> dict[int, Array]:
        return {column: np.diff(offsets).sum(axis=0) for column, offsets in self.bucket_offsets.items()}

    def read_codes(self, chunk: int) -> tuple[list[CodedColumns], Array, Array]:
        """Return the codes of each column group in `chunk`, its labels and its weights."""
        return self.store.get(f"codes.{chunk}")

    def has_records(self, column: int) -> bool:
        return all(self.store.has(f"records.{column}.{chunk}") for chunk in self.rows.chunks)

    def remove_records(self, column: int) -> None:
        for chunk in self.rows.chunks:
            self.store.remove(f"records.{column}.{chunk}")

    def read_records(self, run: SortedRun, n_fields: int) -> Array:
        """Return this shard's records of `run`, as int64 (records, n_fields)."""
        offsets = self.bucket_offsets[run.column].astype(np.int64)
        starts = offsets[:, run.buckets.start]
        stops = offsets[:, run.buckets.stop]
        if run.bucket_slice is not None:
            selected = run.bucket_slice.records
            sizes = stops - starts
            preceding_counts = np.cumsum(sizes) - sizes
            stops = starts + (selected.stop - preceding_counts).clip(0, sizes)
            starts = starts + (selected.start - preceding_counts).clip(0, sizes)
        arrays = [
            self.store.get_array(
                f"records.{run.column}.{chunk}", np.int64, starts[chunk] * n_fields, stops[chunk] * n_fields
            )
            for chunk in np.flatnonzero(stops > starts)
        ]
        return np.concatenate([np.empty(0, np.int64), *arrays]).reshape(-1, n_fields)


def load_distributed_rows(rows: EncodedRows, plan: ColumnPlan, store: ScratchStore) -> DistributedRows | None:
    """Return what an interrupted run wrote to `store` with `distribute_rows`, or None if it is incomplete."""
    names = [_BUCKET_OFFSETS_NAME, *(f"codes.{chunk}" for chunk in rows.chunks)]
    if not all(map(store.has, names)):
        return None
    return DistributedRows(store, rows, plan, store.get(_BUCKET_OFFSETS_NAME))


def distribute_rows(
    rows: EncodedRows, plan: ColumnPlan, store: ScratchStore, threads: Threads, progress: Progress
) -> DistributedRows:
    """Replace the content of `store` with the codes and the bucketed records of each chunk of `rows`."""
    store.clear()  # The disk may be too small for both the records and an interrupted run's lists.
    bucket_offsets = {
        column: np.empty((len(rows.chunks), count_buckets(splitters) + 1), np.int32)
        for column, splitters in plan.splitters.items()
    }

    def distribute_chunk(_: int, chunk: int) -> None:
        row_ids = rows.get_row_ids(chunk)
        progress.report_step(f"Sorting: rows up to {row_ids.stop - rows.chunk_offsets[0]:,}")
        data = rows.read_chunk(chunk)
        for column, splitters in plan.splitters.items():
            records, offsets = group_records_by_bucket(
                data.table.columns[column], row_ids.start, data.labels, data.weights, splitters
            )
            store.put_array(f"records.{column}.{chunk}", records)
            bucket_offsets[column][chunk] = offsets
        groups = [_encode_group(data.table, group, plan.distinct_keys) for group in plan.coded_groups]
        store.put(f"codes.{chunk}", (groups, data.labels, data.weights))

    threads.run(distribute_chunk, rows.chunks, rows.n_rows)
    store.put(_BUCKET_OFFSETS_NAME, bucket_offsets)
    return DistributedRows(store, rows, plan, bucket_offsets)


def _encode_group(table: EncodedTable, coded_columns: Array, distinct_keys: dict[int, Array]) -> CodedColumns:
    dtype = np.uint8 if coded_columns["n_codes"][0] <= MAX_UINT8_CODES else np.uint32
    codes = np.empty((len(coded_columns), table.n_rows), dtype)
    for index, column in enumerate(coded_columns["column"].tolist()):
        values = table.columns[column]
        codes[index] = _encode_numbers(values, distinct_keys[column]) if column in distinct_keys else values
    return CodedColumns(codes, coded_columns)


def _encode_numbers(values: Array, distinct_keys: Array) -> Array:
    """Return each value's 1-based index in `distinct_keys`, or 0 if it is missing."""
    factorized = factorize_values(values)
    assert factorized is not None
    local_codes, local_keys = factorized
    code_mapping = np.append(0, np.searchsorted(distinct_keys, local_keys) + 1).astype(np.uint8)
    return np.take(code_mapping, local_codes)
