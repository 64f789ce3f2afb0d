"""The histogram of one leaf: for each column, class counts in bins that adapt to that leaf's rows.

A histogram is `keys`, float64 (entries,), and `counts`, float64 (entries, classes + 1). Entry 0 has the
leaf's totals. Then each column of `layout`, a COLUMN_LAYOUT_DTYPE array, has these entries:

| Entry                | Key                                          | Counts                      |
|----------------------|----------------------------------------------|-----------------------------|
| start                | the number of bins in use, or DROPPED_COLUMN | missing values              |
| start + 1 + bin      | the bin's maximum or its code; inf if unused | that bin                    |
| start + 1 + capacity | the minimum of a numeric column              | categories that have no bin |

Each distinct number gets a bin until all bins are in use. After that, low-weight bins merge to free one
for a value outside the range, and high-weight bins are split in half.
"""

import math

from clearwood.learners.stream.state import NUMERIC_BINS, RowWorkspace
from clearwood.utils.arrays import Array, to_unsigned
from clearwood.utils.jit import count_below, inlined, prefetch, subroutine

DROPPED_COLUMN = -1.0
# Special values in `bin_indices`. A number between two bins' keys has the negated index of the upper bin.
NOT_COUNTED = 0
NO_BIN = -1
_MAX_PROBES = 8
# The fractions of a leaf's weight above which an end bin is not extended, and a bin is split.
_MAX_END_BIN_FRACTION = 1.5 / NUMERIC_BINS
_MAX_BIN_FRACTION = 4 / NUMERIC_BINS


@inlined
def _find_category_bin(keys: Array, start: int, capacity: int, code: float) -> int:
    """Return the entry that has `code`, or else a free one by linear probing, or else the overflow entry."""
    n_probes = _MAX_PROBES if code > 0 else 0
    for probe in range(n_probes):
        bin_index = start + 1 + ((int(code) - 1 + probe) & (capacity - 1))
        if keys[to_unsigned(bin_index)] == code or keys[to_unsigned(bin_index)] == math.inf:
            return bin_index
    return start + 1 + capacity


@inlined
def find_bins(keys: Array, counts: Array, layout: Array, workspace: RowWorkspace) -> None:
    """Write the entry of each of `workspace.values` to `workspace.bin_indices`, and prefetch its counts."""
    bin_indices = workspace.bin_indices
    for column in range(len(layout)):
        value = workspace.values[column]
        start = layout[column]["start"]
        capacity = layout[column]["capacity"]
        is_categorical = layout[column]["is_categorical"]
        if capacity == 0 or keys[to_unsigned(start)] == DROPPED_COLUMN:
            bin_indices[column] = NOT_COUNTED
        elif value != value or (value == 0 and is_categorical):
            bin_indices[column] = start
        elif is_categorical:
            bin_index = _find_category_bin(keys, start, capacity, value)
            bin_indices[column] = bin_index if keys[to_unsigned(bin_index)] == value else NO_BIN
        else:
            n_below = count_below(keys, start + 1, value)
            n_bins = keys[to_unsigned(start)]
            bin_index = start + 1 + n_below
            prefetch(counts, (bin_index + 1) * counts.shape[1] - 1)
            prefetch(counts, bin_index * counts.shape[1])
            # Once all bins are in use, they are intervals that start at the column's minimum.
            is_in_interval = (n_bins == NUMERIC_BINS) & (value >= keys[to_unsigned(start + 1 + NUMERIC_BINS)])
            if (n_below < n_bins) & (is_in_interval | (keys[to_unsigned(bin_index)] == value)):
                bin_indices[column] = bin_index
            else:
                is_above_last_bin = n_below == n_bins
                bin_indices[column] = -(bin_index - is_above_last_bin) if n_bins else NO_BIN


@inlined
def add_row(
    keys: Array, counts: Array, layout: Array, workspace: RowWorkspace, label: int, weight: float
) -> None:
    """Count `workspace.values` with `label` and `weight`. `find_bins` must have run for this histogram."""
    total_index = to_unsigned(counts.shape[1] - 1)
    counts[0, to_unsigned(label)] += weight
    counts[0, total_index] += weight
    for column in range(len(layout)):
        bin_index = workspace.bin_indices[column]
        if bin_index < 0:
            bin_index = _allocate_bin(
                keys,
                counts,
                layout[column]["start"],
                layout[column]["capacity"],
                layout[column]["is_categorical"],
                workspace.values[column],
            )
        if bin_index != NOT_COUNTED:
            counts[to_unsigned(bin_index), to_unsigned(label)] += weight
            counts[to_unsigned(bin_index), total_index] += weight


@subroutine
def _allocate_bin(
    keys: Array, counts: Array, start: int, capacity: int, is_categorical: int, value: float
) -> int:
    """Return the entry in which to count `value`, which has no bin in the column at `start`."""
    if is_categorical:
        bin_index = _find_category_bin(keys, start, capacity, value)
        keys[bin_index] = value if bin_index <= start + capacity else math.inf
        return bin_index
    first_bin = start + 1
    last_bin = start + NUMERIC_BINS
    minimum_index = last_bin + 1
    keys[minimum_index] = min(keys[minimum_index], value)
    if keys[start] < NUMERIC_BINS:
        keys[start] += 1
    else:
        end_bin = last_bin if value > keys[last_bin] else first_bin
        if counts[end_bin, -1] < _MAX_END_BIN_FRACTION * counts[0, -1]:
            keys[end_bin] = max(keys[end_bin], value)
            return end_bin
        _merge_smallest_pair(keys, counts, first_bin)
    return _insert_bin(keys, counts, first_bin, first_bin + int(keys[start]) - 1, value)


@subroutine
def _insert_bin(keys: Array, counts: Array, first_bin: int, free_bin: int, value: float) -> int:
    """Insert an empty bin for `value`, shifting the higher bins toward `free_bin`, and return its index."""
    bin_index = first_bin + count_below(keys, first_bin, value)
    for destination in range(free_bin, bin_index, -1):
        keys[destination] = keys[destination - 1]
        for label in range(counts.shape[1]):
            counts[to_unsigned(destination), label] = counts[to_unsigned(destination - 1), label]
    keys[bin_index] = value
    for label in range(counts.shape[1]):
        counts[bin_index, label] = 0
    return bin_index


@subroutine
def _merge_smallest_pair(keys: Array, counts: Array, first_bin: int) -> None:
    """Merge the two adjacent bins with the lowest total weight, which frees the column's last bin."""
    last_bin = first_bin + NUMERIC_BINS - 1
    merged_bin = first_bin
    for bin_index in range(first_bin, last_bin):
        pair_weight = counts[bin_index, -1] + counts[bin_index + 1, -1]
        if pair_weight < counts[merged_bin, -1] + counts[merged_bin + 1, -1]:
            merged_bin = bin_index
    for bin_index in range(merged_bin, last_bin):
        keys[bin_index] = keys[bin_index + 1]
        for label in range(counts.shape[1]):
            merged_count = counts[to_unsigned(bin_index), label] if bin_index == merged_bin else 0
            counts[to_unsigned(bin_index), label] = counts[to_unsigned(bin_index + 1), label] + merged_count
    keys[last_bin] = math.inf


@subroutine
def split_large_bins(keys: Array, counts: Array, layout: Array, values: Array) -> None:
    """Split each high-weight bin that contains one of `values` at that value, a fair sample of the bin."""
    for column in range(len(layout)):
        start = layout[column]["start"]
        if layout[column]["capacity"] == 0 or layout[column]["is_categorical"] or keys[start] < NUMERIC_BINS:
            continue
        value = values[column]
        first_bin = start + 1
        last_bin = start + NUMERIC_BINS
        bin_index = min(first_bin + count_below(keys, first_bin, value), last_bin)
        max_weight = max(_MAX_BIN_FRACTION * counts[0, -1], NUMERIC_BINS)
        if value < keys[bin_index] and counts[bin_index, -1] > max_weight:
            _merge_smallest_pair(keys, counts, first_bin)
            bin_index = _insert_bin(keys, counts, first_bin, last_bin, value)
            for label in range(counts.shape[1]):
                half_count = counts[bin_index + 1, label] / 2
                counts[bin_index, label] = half_count
                counts[bin_index + 1, label] = half_count
