"""A sample sort that divides each numeric column into sorted runs, each small enough to fit in memory.

Splitters drawn from a sample define buckets: 0 for missing values, then alternately the keys between two
splitters (odd) and the keys equal to one (even). A run is a range of buckets or, if one value fills many
runs, a slice of its bucket. Ranks start from the run's position in the full list, so runs need not
communicate. The row field of an entry is an index into the run's array of row ids.

A record is the unsorted form of an entry, as int64 fields: the key, the row id and label, and any weight.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from clearwood.learners.batch.entries import EntryLayout, make_row_entries, unpack_rank, unpack_row
from clearwood.learners.batch.sorting import write_global_keys, write_keys, write_sorted_list
from clearwood.utils.arithmetic import ceil_divide
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel

BUCKETS_PER_RUN = 4
SAMPLES_PER_BUCKET = 32
_LABEL_BITS = 16
_SEARCH_BLOCK_SIZE = 256


class BucketSlice(NamedTuple):
    shard: int
    records: range  # among that shard's records in the bucket


@dataclass(frozen=True)
class SortedRun:
    column: int
    index: int  # within the column
    owner: int  # a shard's index
    buckets: range
    size: int
    first_rank: int  # 0 for missing values
    bucket_slice: BucketSlice | None = None

    @property
    def name(self) -> str:
        return f"sorted-run.{self.column}.{self.index}"


def choose_splitters(sampled_keys: Array) -> Array:
    return np.unique(np.sort(sampled_keys)[SAMPLES_PER_BUCKET::SAMPLES_PER_BUCKET])


def count_buckets(splitters: Array) -> int:
    return 2 * len(splitters) + 2


def count_record_fields(is_weighted: bool) -> int:
    return 3 if is_weighted else 2


def plan_sorted_runs(column: int, bucket_sizes: Array, run_rows: int) -> list[SortedRun]:
    """Divide `column` into runs of about `run_rows` entries, so that each shard owns one range of keys.

    `bucket_sizes` is (shards, buckets).
    """
    total_sizes = bucket_sizes.sum(axis=0).tolist()
    n_rows = sum(total_sizes)
    n_shards = len(bucket_sizes)
    half_shard_rows = ceil_divide(n_rows, n_shards) // 2
    runs: list[SortedRun] = []
    position = 0

    def choose_owner(size: int) -> int:
        return min((position + size // 2) * n_shards // n_rows, n_shards - 1)

    for bucket, size in enumerate(total_sizes):
        buckets = range(bucket, bucket + 1)
        first_rank = position + 1 if bucket else 0
        has_single_value = bucket % 2 == 0
        if has_single_value and size > min(run_rows, half_shard_rows + 1):
            slice_rows = max(min(run_rows, half_shard_rows), 1)
            for bucket_slice in _iter_bucket_slices(bucket_sizes[:, bucket].tolist(), slice_rows):
                slice_size = len(bucket_slice.records)
                owner = choose_owner(slice_size)
                runs.append(
                    SortedRun(column, len(runs), owner, buckets, slice_size, first_rank, bucket_slice)
                )
                position += slice_size
        elif size:
            run = SortedRun(column, len(runs), choose_owner(size), buckets, size, first_rank)
            if runs and _can_merge(runs[-1], run, run_rows):
                last = runs[-1]
                runs[-1] = replace(last, buckets=range(last.buckets.start, bucket + 1), size=last.size + size)
            else:
                runs.append(run)
            position += size
    return runs


def _iter_bucket_slices(sizes_by_shard: list[int], slice_rows: int) -> Iterator[BucketSlice]:
    for shard, size in enumerate(sizes_by_shard):
        for start in range(0, size, slice_rows):
            yield BucketSlice(shard, range(start, min(start + slice_rows, size)))


def _can_merge(previous: SortedRun, run: SortedRun, run_rows: int) -> bool:
    return (
        previous.first_rank > 0
        and previous.bucket_slice is None
        and previous.owner == run.owner
        and previous.size + run.size <= run_rows
    )


def group_records_by_bucket(
    values: Array, first_row: int, labels: Array, weights: Array, splitters: Array
) -> tuple[Array, Array]:
    """Return the (rows, fields) records of one column of a chunk, and the (buckets + 1,) bucket offsets.

    `first_row` is the id of the chunk's first row. `weights` is empty if the rows are unweighted.
    """
    keys = np.empty(len(values), np.int64)
    null_mask = write_global_keys(values, keys)
    buckets = np.empty(len(values), np.uint32)
    _find_buckets(keys, splitters, buckets)
    buckets[null_mask] = 0
    offsets = np.concatenate(([0], np.cumsum(np.bincount(buckets, minlength=count_buckets(splitters)))))
    records = np.empty((len(values), count_record_fields(len(weights) > 0)), np.int64)
    _scatter_records(keys, buckets, first_row, labels.copy(), weights.copy(), offsets.copy(), records)
    return records, offsets


@kernel
def _find_buckets(keys: Array, splitters: Array, buckets: Array) -> None:
    """Fill `buckets`, uint32 (rows,), from `keys`, int64 (rows,), and the sorted int64 `splitters`."""
    if len(splitters) == 0:
        for row in range(len(keys)):
            buckets[row] = 1
        return
    # The binary searches of a block advance together, which hides the latency of their loads.
    for start in range(0, len(keys), _SEARCH_BLOCK_SIZE):
        block = keys[start : start + _SEARCH_BLOCK_SIZE]
        indices = buckets[start : start + _SEARCH_BLOCK_SIZE]
        for row in range(len(block)):
            indices[row] = 0
        size = len(splitters)
        while size > 1:
            half = size >> 1
            for row in range(len(block)):
                indices[row] += half * (splitters[np.uint64(indices[row] + half)] <= block[row])
            size -= half
        for row in range(len(block)):
            splitter = splitters[indices[row]]
            indices[row] = 2 * indices[row] + 1 + (block[row] >= splitter) + (block[row] > splitter)


@kernel
def _scatter_records(
    keys: Array, buckets: Array, first_row: int, labels: Array, weights: Array, cursors: Array, records: Array
) -> None:
    """Write each row to `records`, int64 (rows, fields), at its bucket's cursor, and advance that cursor.

    `keys` (int64), `buckets` (uint32) and `labels` (integers) are (rows,). `weights` is int64 (rows,), or
    empty. `cursors` is int64 (buckets + 1,), and initially holds the bucket offsets.
    """
    for row in range(len(keys)):
        position = np.uint64(cursors[buckets[row]])
        cursors[buckets[row]] += 1
        records[position, 0] = keys[row]
        records[position, 1] = (first_row + row) << _LABEL_BITS | labels[row]
        if len(weights):
            records[position, 2] = weights[row]


def sort_records(records: Array, first_rank: int, layout: EntryLayout) -> tuple[Array, Array, Array]:
    """Return a run's sorted entries, the row id of each of its `records`, and its distinct keys by rank."""
    unsorted_entries = make_row_entries(records[:, 1] & ((1 << _LABEL_BITS) - 1), layout)
    row_ids = records[:, 1] >> _LABEL_BITS
    keys = np.empty(len(records), np.int64)
    if first_rank == 0:
        return unsorted_entries, row_ids, keys[:0]
    entries = np.empty_like(unsorted_entries)
    write_keys(records[:, 0], keys)
    write_sorted_list(keys, unsorted_entries, layout, entries)
    n_distinct = _assign_dense_ranks(first_rank, records, layout, entries, keys)
    return entries, row_ids, keys[:n_distinct]


@kernel
def _assign_dense_ranks(
    first_rank: int, records: Array, layout: EntryLayout, entries: Array, distinct_keys: Array
) -> int:
    """Renumber the ranks of the sorted `entries` consecutively from `first_rank`, and return their count.

    `records` is int64 (rows, fields). `entries` and `distinct_keys`, which receives each rank's key, are
    int64 (rows,).
    """
    row_and_label_mask = (1 << layout.rank_shift) - 1
    n_distinct = 0
    previous_rank = -1
    for position in range(len(entries)):
        entry = entries[position]
        n_distinct += unpack_rank(entry, layout) != previous_rank
        previous_rank = unpack_rank(entry, layout)
        distinct_keys[np.uint64(n_distinct - 1)] = records[unpack_row(entry, layout), 0]
        entries[position] = (first_rank + n_distinct - 1) << layout.rank_shift | entry & row_and_label_mask
    return n_distinct
