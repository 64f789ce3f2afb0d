"""The pruning sample: the distinct rows with the smallest hashes.

It does not depend on the row order, and the samples of a table's partitions can be merged.
"""

from dataclasses import dataclass, replace

import numpy as np

from clearwood.data.table import NO_WEIGHTS, TrainingData
from clearwood.utils.arrays import Array

MAX_SAMPLE_ROWS = 50_000
_MIN_SAMPLE_ROWS = 1000
_MAX_SAMPLE_ELEMENTS = 2_000_000


@dataclass(frozen=True)
class PruningSample:
    data: TrainingData  # distinct rows, in ascending order of their hashes
    frequencies: Array  # int64 (rows,): each row's occurrences in the table, including frequency weights
    hashes: Array  # uint64 (rows,)
    capacity: int  # the maximum number of rows

    @property
    def weighted_data(self) -> TrainingData:
        """The rows, each with the total weight of its occurrences."""
        weights = self.frequencies * self.data.weights if len(self.data.weights) else self.frequencies
        return replace(self.data, weights=weights)


def choose_sample_size(n_columns: int, n_classes: int, max_rows: int = MAX_SAMPLE_ROWS) -> int:
    """Return a size that depends on the table's shape, never on memory, so that the tree does not either."""
    return min(max_rows, max(_MAX_SAMPLE_ELEMENTS // (n_columns + n_classes), _MIN_SAMPLE_ROWS))


def draw_sample(
    data: TrainingData, hashes: Array, max_rows: int, previous: PruningSample | None = None
) -> PruningSample:
    """Return the sample of `data`, whose rows have `hashes`, merged with the `previous` rows' sample."""
    capacity = choose_sample_size(len(data.table.columns), data.n_classes, max_rows)
    if previous and len(previous.hashes) == capacity:
        rows = np.flatnonzero(hashes <= previous.hashes[-1])
    else:
        rows = _find_smallest_hashes(hashes, capacity)
    if len(rows) == 0 and previous:
        return previous
    frequencies = np.ones(len(rows), np.int64)
    has_frequency_weights = len(data.weights) and not data.relative_count_per_row
    if has_frequency_weights:
        frequencies = data.weights[rows]
        data = replace(data, weights=NO_WEIGHTS)
    sample = _deduplicate_rows(data, rows, frequencies, hashes[rows], capacity)
    return merge_samples(previous, sample) if previous else sample


def _find_smallest_hashes(hashes: Array, n_distinct: int) -> Array:
    """Return the rows of at least the `n_distinct` smallest distinct `hashes`, without sorting them all."""
    fraction = 1.1 * n_distinct / len(hashes)
    while fraction < 1:
        rows = np.flatnonzero(hashes < np.uint64(fraction * 2**64))
        n_selected = int(np.count_nonzero(np.diff(np.sort(hashes[rows]))))
        if n_selected >= n_distinct:
            return rows
        fraction *= 1.5 * n_distinct / max(n_selected, 1)
    return np.arange(len(hashes))


def merge_samples(first: PruningSample, second: PruningSample) -> PruningSample:
    data = TrainingData.stack([first.data, second.data])
    frequencies = np.concatenate((first.frequencies, second.frequencies))
    hashes = np.concatenate((first.hashes, second.hashes))
    return _deduplicate_rows(data, np.arange(len(hashes)), frequencies, hashes, first.capacity)


def _deduplicate_rows(
    data: TrainingData, rows: Array, frequencies: Array, hashes: Array, capacity: int
) -> PruningSample:
    """Return the sample of `rows` of `data`. `frequencies` and `hashes` are aligned with `rows`."""
    order = np.argsort(hashes)
    sorted_hashes = hashes[order]
    run_starts = np.flatnonzero(np.append(True, sorted_hashes[1:] != sorted_hashes[:-1]))
    total_frequencies = np.add.reduceat(frequencies[order], run_starts)[:capacity]
    run_starts = run_starts[:capacity]
    distinct_data = data.take(rows[order[run_starts]])
    return PruningSample(distinct_data, total_frequencies, sorted_hashes[run_starts], capacity)
