"""Sorting collected entries by bin and key, without allocating."""

import math
from typing import NamedTuple

import numpy as np

from clearwood.learners.batch.binned.collecting import BIN_AND_LABEL, KEY, LABEL_BITS, WEIGHT, make_entries
from clearwood.utils.arrays import Array, to_unsigned
from clearwood.utils.jit import inlined, kernel, subroutine

_MAX_INSERTION_SIZE = 12
_MAX_BUCKETS = 4096


class SortedEntries(NamedTuple):
    entries: Array
    bin_starts: Array  # int64 (bins + 1,): the entries of bin b are from bin_starts[b] to bin_starts[b + 1]


def sort_entries(entries: Array, n_bins: int) -> SortedEntries:
    """Sort `entries`, which is overwritten, and whose bins are below `n_bins`."""
    result = SortedEntries(make_entries(len(entries)), np.zeros(n_bins + 2, np.int64))
    stack = np.empty((len(entries) // _MAX_INSERTION_SIZE + 1, 2), np.int64)
    _sort_entries(entries, np.empty(_MAX_BUCKETS + 1, np.int64), stack, result)
    return result


@kernel
def _sort_entries(source: Array, bucket_starts: Array, stack: Array, result: SortedEntries) -> None:
    """Distribute `source` by bin, and then large ranges by key, until an insertion sort is fast."""
    entries, bin_starts = result
    for position in range(len(source)):
        bin_starts[to_unsigned((source[position, BIN_AND_LABEL] >> LABEL_BITS) + 2)] += 1
    stack_size = _accumulate_sizes(bin_starts[1:], np.int64(0), stack, np.int64(0))
    for position in range(len(source)):
        cursor = to_unsigned((source[position, BIN_AND_LABEL] >> LABEL_BITS) + 1)
        _copy_entry(source, position, entries, bin_starts[cursor])
        bin_starts[cursor] += 1

    while stack_size:
        start = stack[stack_size - 1, 0]
        end = stack[stack_size - 1, 1]
        stack_size = _distribute_by_key(
            entries[start:end], start, source, bucket_starts, stack, stack_size - 1
        )

    for position in range(1, len(entries)):
        bin_and_label = entries[to_unsigned(position), BIN_AND_LABEL]
        key = entries[to_unsigned(position), KEY]
        weight = entries[to_unsigned(position), WEIGHT]
        bin_start = bin_starts[to_unsigned(bin_and_label >> LABEL_BITS)]
        target = position
        while target > bin_start and entries[to_unsigned(target - 1), KEY] > key:
            _copy_entry(entries, target - 1, entries, target)
            target -= 1
        entries[to_unsigned(target), BIN_AND_LABEL] = bin_and_label
        entries[to_unsigned(target), KEY] = key
        entries[to_unsigned(target), WEIGHT] = weight


@inlined
def _copy_entry(source: Array, source_index: int, target: Array, target_index: int) -> None:
    for field in range(3):
        target[to_unsigned(target_index), field] = source[to_unsigned(source_index), field]


@inlined
def _accumulate_sizes(sizes: Array, offset: np.int64, stack: Array, stack_size: np.int64) -> np.int64:
    """Replace `sizes` by their running sum. Push each large range, plus `offset`, and return the new size."""
    total = 0
    for index in range(len(sizes)):
        if sizes[index] > _MAX_INSERTION_SIZE:
            stack[stack_size, 0] = offset + total
            stack[stack_size, 1] = offset + total + sizes[index]
            stack_size += 1
        total += sizes[index]
        sizes[index] = total
    return stack_size


@subroutine
def _distribute_by_key(
    entries: Array, offset: np.int64, buffer: Array, bucket_starts: Array, stack: Array, stack_size: np.int64
) -> np.int64:
    """Order `entries`, which start at `offset`, by buckets of equal width. Return the new stack size."""
    min_key = max_key = entries[0, KEY]
    for position in range(len(entries)):
        min_key = min(min_key, entries[position, KEY])
        max_key = max(max_key, entries[position, KEY])
        _copy_entry(entries, position, buffer, position)
    if min_key == max_key:
        return stack_size
    span = to_unsigned(max_key - min_key)
    shift = to_unsigned(max(math.frexp(span / min(len(entries), _MAX_BUCKETS // 2))[1], 0))
    starts = bucket_starts[: np.int64(span >> shift) + 2]
    starts[:] = 0
    for position in range(len(entries)):
        starts[(to_unsigned(buffer[position, KEY] - min_key) >> shift) + to_unsigned(1)] += 1
    stack_size = _accumulate_sizes(starts, offset, stack, stack_size)
    for position in range(len(entries)):
        bucket = to_unsigned(buffer[position, KEY] - min_key) >> shift
        _copy_entry(buffer, position, entries, starts[bucket])
        starts[bucket] += 1
    return stack_size
