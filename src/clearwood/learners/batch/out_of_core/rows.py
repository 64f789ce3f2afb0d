"""A shard's encoded rows on disk, in chunks, and the statistics that encoding them yields."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from clearwood.data.hashing import compute_row_hashes
from clearwood.data.row_summary import RowSummary, summarize_rows
from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable, TrainingData
from clearwood.io.scanning import TrainingEncoder
from clearwood.learners.batch.sample import PruningSample, draw_sample
from clearwood.learners.batch.sorting import (
    compute_non_null_keys,
    factorize_values,
)
from clearwood.learners.batch.splits import MAX_FEW_VALUES
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress
from clearwood.utils.scratch import ScratchStore
from clearwood.utils.threads import Threads


@dataclass(frozen=True)
class EncodingPlan:
    encoder: TrainingEncoder
    shard_offsets: list[int]  # the id of each shard's first row, then the total row count
    chunk_rows: int
    key_sampling_rate: float
    draws_pruning_sample: bool
    max_sample_rows: int
    computes_checksum: bool
    uses_histograms: bool


@dataclass(frozen=True)
class ShardStatistics:
    class_counts: Array
    checksum: int  # depends on the row order
    summary: RowSummary | None  # None if the shard has no rows
    sampled_keys: dict[int, Array]  # by numeric column, for choosing splitters or code maps
    distinct_keys: dict[int, Array]  # by numeric column of low cardinality


@dataclass(frozen=True)
class EncodedRows:
    store: ScratchStore
    schema: Schema
    chunk_offsets: list[int]  # the id of each chunk's first row, then the end of the last chunk

    @property
    def chunks(self) -> range:
        return range(len(self.chunk_offsets) - 1)

    @property
    def n_rows(self) -> int:
        return self.chunk_offsets[-1] - self.chunk_offsets[0]

    def get_row_ids(self, chunk: int) -> range:
        """Return the positions of the rows of `chunk` among the rows of all shards."""
        return range(self.chunk_offsets[chunk], self.chunk_offsets[chunk + 1])

    def read_chunk(self, chunk: int) -> TrainingData:
        """Return the rows of `chunk`, memory-mapped, so that only the values in use are read."""
        columns, masks, labels, weights = self.store.get_mapped(f"rows.{chunk}")
        columns |= {index: np.ma.MaskedArray(columns[index], mask) for index, mask in masks.items()}
        return TrainingData(EncodedTable(self.schema, len(labels), columns), labels, weights)

    def read_pruning_sample(self) -> PruningSample | None:
        return self.store.get("pruning-sample")


def write_encoded_rows(
    chunks: Iterator[TrainingData],
    plan: EncodingPlan,
    first_row: int,
    store: ScratchStore,
    threads: Threads,
    progress: Progress,
) -> tuple[EncodedRows, ShardStatistics]:
    """Write `chunks`, whose row ids start at `first_row`, to `store`, and gather their statistics."""
    schema = plan.encoder.schema
    numeric_columns = [
        index
        for index, column in enumerate(schema.columns)
        if column.column_type not in ("category", "ignored")
    ]
    chunk_offsets = [first_row]
    class_counts = np.zeros(len(schema.target.categories), np.int64)
    checksum = 0
    summary = None
    key_samples = {column: [np.empty(0, np.int64)] for column in numeric_columns}
    distinct_keys: dict[int, Array] = {column: np.empty(0, np.int64) for column in numeric_columns}
    pruning_sample = None
    for chunk, data in enumerate(chunks):
        table = data.table
        progress.report_step(f"Encoding: {chunk_offsets[-1] - first_row:,} rows")
        _write_chunk(data, chunk, store)
        chunk_offsets.append(chunk_offsets[-1] + table.n_rows)
        class_counts += data.count_classes()[0]

        generator = np.random.default_rng(chunk_offsets[-1])
        sample_size = generator.binomial(table.n_rows, min(plan.key_sampling_rate, 1))
        sampled_rows = generator.integers(0, table.n_rows, sample_size)
        for column in numeric_columns:
            key_samples[column].append(compute_non_null_keys(table.columns[column][sampled_rows]))
            if column in distinct_keys:
                _update_distinct_keys(distinct_keys, column, table.columns[column])

        row_hashes = compute_row_hashes(data, threads)
        hashes = row_hashes.hashes
        summary = summarize_rows(data, row_hashes).merge(summary)
        if plan.computes_checksum:
            checksum = zlib.crc32(hashes.data, checksum)
            checksum = zlib.crc32(data.weights.tobytes(), checksum)
        if plan.draws_pruning_sample:
            pruning_sample = draw_sample(data, hashes, plan.max_sample_rows, pruning_sample)
    store.put("pruning-sample", pruning_sample)
    sampled_keys = {column: np.concatenate(keys) for column, keys in key_samples.items()}
    statistics = ShardStatistics(class_counts, checksum, summary, sampled_keys, distinct_keys)
    return EncodedRows(store, schema, chunk_offsets), statistics


def _write_chunk(data: TrainingData, chunk: int, store: ScratchStore) -> None:
    columns = dict(sorted(data.table.columns.items()))
    # A masked array is not mappable, but its parts are.
    arrays = {index: np.ascontiguousarray(values) for index, values in columns.items()}
    masks = {index: np.ma.getmask(values) for index, values in columns.items() if np.ma.is_masked(values)}
    store.put_mappable(f"rows.{chunk}", (arrays, masks, data.labels, data.weights))


def merge_key_statistics(
    shard_statistics: list[ShardStatistics],
) -> tuple[dict[int, Array], dict[int, Array]]:
    """Return the sampled keys of the numeric columns with many values, and all keys of the others."""
    sampled_keys = {}
    distinct_keys = {}
    for column in shard_statistics[0].sampled_keys:
        if all(column in statistics.distinct_keys for statistics in shard_statistics):
            keys = reduce(np.union1d, (statistics.distinct_keys[column] for statistics in shard_statistics))
            if len(keys) <= MAX_FEW_VALUES:
                distinct_keys[column] = keys
                continue
        sampled_keys[column] = np.concatenate(
            [statistics.sampled_keys[column] for statistics in shard_statistics]
        )
    return sampled_keys, distinct_keys


def _update_distinct_keys(distinct_keys: dict[int, Array], column: int, values: Array) -> None:
    """Add the keys of `values` to `distinct_keys[column]`, or delete that entry if they become too many."""
    factorized = factorize_values(values)
    if factorized is not None:
        distinct_keys[column] = np.union1d(distinct_keys[column], factorized[1])
    if factorized is None or len(distinct_keys[column]) > MAX_FEW_VALUES:
        del distinct_keys[column]
