"""What one hashing pass learns about training rows. It merges, and does not depend on the row order."""

from dataclasses import dataclass, replace

import numpy as np

from clearwood.data.hashing import RowHashes, sum_hashes
from clearwood.data.table import TrainingData
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel

# The number of buckets is a power of 2, and is lower for a wide table.
_MAX_BUCKET_BITS = 11
_MIN_BUCKET_BITS = 5
_SAMPLE_ELEMENT_BITS = 19


@dataclass(frozen=True)
class RowSummary:
    """`sample` has one distinct row for each nonempty hash bucket: the one with the smallest hash."""

    hash_sum: int
    non_null_columns: frozenset[int]
    sample: TrainingData  # each row's weight is the total of its duplicates
    sample_hashes: Array  # uint64 (sampled rows,)

    def merge(self, other: RowSummary | None) -> RowSummary:
        if other is None:
            return self
        rows = TrainingData.stack([self.sample, other.sample])
        hashes = np.concatenate((self.sample_hashes, other.sample_hashes))
        return RowSummary(
            self.hash_sum + other.hash_sum,
            self.non_null_columns & other.non_null_columns,
            *_sample_buckets(rows, hashes),
        )


def summarize_rows(data: TrainingData, row_hashes: RowHashes) -> RowSummary:
    hashes, non_null_columns = row_hashes
    return RowSummary(sum_hashes(hashes, data.weights), non_null_columns, *_sample_buckets(data, hashes))


def _sample_buckets(data: TrainingData, hashes: Array) -> tuple[TrainingData, Array]:
    """Return the sample of `data` and its hashes. Unlike sorting, this is fast with many duplicates too."""
    bucket_bits = _SAMPLE_ELEMENT_BITS - len(data.table.columns).bit_length()
    n_buckets = 2 ** min(max(bucket_bits, _MIN_BUCKET_BITS), _MAX_BUCKET_BITS)
    min_hashes = np.full(n_buckets, 2**64 - 1, np.uint64)
    rows = np.zeros(n_buckets, np.int64)
    total_weights = np.zeros(n_buckets, np.int64)
    _find_bucket_minima(
        hashes, np.require(data.weights, np.int64, ["C", "W"]), min_hashes, rows, total_weights
    )
    is_filled = total_weights > 0
    return replace(data.take(rows[is_filled]), weights=total_weights[is_filled]), min_hashes[is_filled]


@kernel
def _find_bucket_minima(
    hashes: Array, weights: Array, min_hashes: Array, rows: Array, total_weights: Array
) -> None:
    """For each bucket, write the smallest of its `hashes`, a row that has it, and the weight of all that do.

    `weights` is int64 (rows,), or empty. The other three arrays have an element for each bucket.
    """
    bucket_mask = np.uint64(len(min_hashes) - 1)
    for row in range(len(hashes)):
        bucket = hashes[row] & bucket_mask
        if hashes[row] <= min_hashes[bucket]:
            if hashes[row] < min_hashes[bucket]:
                min_hashes[bucket] = hashes[row]
                total_weights[bucket] = 0
            rows[bucket] = row
            total_weights[bucket] += weights[row] if len(weights) else 1
