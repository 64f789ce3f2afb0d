"""The partition bitmap, and the kernels that move rows to their child nodes by it.

The bitmap, `goes_right`, is uint64 (rows // 64 + 1,), with a bit set for each row that goes right.
`class_list` is int32 (rows,): each row's node in the frontier, or -1 if the row's leaf is final. `segments`
is int64 (nodes, 2): the start and the end of each node's entries in a list. Entries are int64.
"""

from typing import NamedTuple

import numpy as np

from clearwood.learners.batch.entries import EntryLayout, unpack_rank, unpack_row
from clearwood.learners.batch.histograms import CodedColumns
from clearwood.learners.batch.splits import MISSING_RIGHT, Subsets
from clearwood.utils.arrays import Array, Integer, Record
from clearwood.utils.jit import inlined, kernel

NO_CHILD_SIZES = np.empty((0, 2), np.int64)


class SplitNodes(NamedTuple):
    """Nodes whose splits are to be applied to their rows."""

    splits: Array  # SPLIT (nodes,)
    segments: Array  # int64 (nodes, 2)
    # int64 (nodes,): the index of the split's column among the lists or codes. -1 skips the node.
    storage_indices: Array
    right_sizes: Array  # int64 (nodes,): incremented by the number of rows that go right


def make_bitmap(n_rows: int) -> Array:
    return np.zeros(n_rows // 64 + 1, np.uint64)


def map_storage_indices(stored_columns: Array, n_columns: int) -> Array:
    """Return each column's index in `stored_columns`, or -1. The extra last element serves column -1."""
    storage_indices = np.full(n_columns + 1, -1, np.int64)
    storage_indices[stored_columns] = np.arange(len(stored_columns))
    return storage_indices


def compute_child_indices(expand_mask: Array) -> Array:
    """Return each child's index in the next frontier, or -1, from `expand_mask`, bool (nodes, 2)."""
    return np.where(expand_mask, np.cumsum(expand_mask).reshape(-1, 2) - 1, -1)


@inlined
def _get_bit(bitmap: Array, index: np.uint64) -> np.uint64:
    return bitmap[index >> np.uint64(6)] >> (index & np.uint64(63)) & np.uint64(1)


@inlined
def _set_bit_if(bitmap: Array, index: np.uint64, condition: bool | np.bool_) -> None:
    bitmap[index >> np.uint64(6)] |= np.uint64(condition) << (index & np.uint64(63))


@inlined
def _is_right_of_threshold(rank: Integer, max_left_rank: int, split: Record) -> bool:
    return (rank > max_left_rank) | ((rank == 0) & (split["missing_direction"] == MISSING_RIGHT))


@kernel
def apply_splits_to_lists(lists: Array, nodes: SplitNodes, layout: EntryLayout, goes_right: Array) -> None:
    """Set the bits of the rows that `nodes` send right. `lists` is (lists, entries), partitioned by node."""
    splits, segments, storage_indices, right_sizes = nodes
    for node in range(len(splits)):
        if storage_indices[node] >= 0:
            split = splits[node]
            max_left_rank = unpack_rank(split["low"], layout)
            right_size = 0
            for entry in lists[storage_indices[node], segments[node, 0] : segments[node, 1]]:
                if _is_right_of_threshold(unpack_rank(entry, layout), max_left_rank, split):
                    _set_bit_if(goes_right, unpack_row(entry, layout), np.bool_(True))
                    right_size += 1
            right_sizes[node] += right_size


@kernel
def apply_splits_by_class_list(
    entries: Array, column: int, class_list: Array, splits: Array, layout: EntryLayout, goes_right: Array
) -> None:
    """Set the bits of the rows that `splits`, SPLIT (nodes,), on `column` send right.

    `entries` is that column's unpartitioned list.
    """
    for entry in entries:
        row = unpack_row(entry, layout)
        if class_list[row] >= 0 and splits[class_list[row]]["column"] == column:
            split = splits[class_list[row]]
            max_left_rank = unpack_rank(split["low"], layout)
            is_right = _is_right_of_threshold(unpack_rank(entry, layout), max_left_rank, split)
            _set_bit_if(goes_right, row, is_right)


@kernel
def apply_splits_to_codes(
    group: CodedColumns,
    row_entries: Array,
    nodes: SplitNodes,
    subsets: Subsets,
    layout: EntryLayout,
    code_mask: Array,
    goes_right: Array,
) -> None:
    """Set the bits of the rows that `nodes` send right by a column of `group`.

    `row_entries` is (rows,), partitioned by node. The buffer `code_mask`, bool (codes,), is all False
    between calls.
    """
    splits, segments, storage_indices, right_sizes = nodes
    for node in range(len(splits)):
        if storage_indices[node] < 0:
            continue
        split = splits[node]
        codes = group.codes[storage_indices[node]]
        is_ordered = group.columns[storage_indices[node]]["is_ordered"]
        left_codes = subsets.codes[subsets.starts[node] : subsets.starts[node + 1]]
        code_mask[0] = split["missing_direction"] != MISSING_RIGHT
        for code in left_codes:
            code_mask[code] = True
        right_size = 0
        for entry in row_entries[segments[node, 0] : segments[node, 1]]:
            row = unpack_row(entry, layout)
            code = codes[row]
            if is_ordered:
                is_right = _is_right_of_threshold(np.int64(code), split["low"], split)
            else:
                is_right = not code_mask[code]
            _set_bit_if(goes_right, row, is_right)
            right_size += is_right
        right_sizes[node] += right_size
        code_mask[0] = False
        for code in left_codes:
            code_mask[code] = False


@kernel
def partition_lists(
    lists: Array,
    segments: Array,
    expand_mask: Array,
    goes_right: Array,
    layout: EntryLayout,
    buffer: Array,
    child_sizes: Array,
) -> None:
    """Stably partition each segment of `lists`, (lists, entries), in place. This is SPRINT's step.

    `expand_mask`, bool (nodes, 2), selects the children to keep, which end up adjacent at the start of the
    segment. Their sizes are written to `child_sizes`, int64 (nodes, 2), unless it is empty. `buffer` is
    int64 (entries,).
    """
    for list_index in range(len(lists)):
        for node in range(len(segments)):
            entries = lists[list_index, segments[node, 0] : segments[node, 1]]
            n_retained = n_right = np.uint64(0)
            if expand_mask[node, 0] and expand_mask[node, 1]:
                for index in range(len(entries)):
                    entry = entries[index]
                    right_bit = _get_bit(goes_right, unpack_row(entry, layout))
                    # Writing to both sides avoids a branch. The wrong copy is overwritten later.
                    entries[np.uint64(index) - n_right] = entry
                    buffer[n_right] = entry
                    n_right += right_bit
                right_entries = entries[len(entries) - np.int64(n_right) :]
                for index in range(len(right_entries)):
                    right_entries[index] = buffer[index]
                n_retained = np.uint64(len(entries))
            elif expand_mask[node, 0] or expand_mask[node, 1]:
                dropped_bit = np.uint64(expand_mask[node, 0])
                for index in range(len(entries)):
                    entry = entries[index]
                    entries[n_retained] = entry
                    n_retained += _get_bit(goes_right, unpack_row(entry, layout)) ^ dropped_bit
                n_right = np.uint64(0) if expand_mask[node, 0] else n_retained
            if len(child_sizes):
                child_sizes[node, 0] = n_retained - n_right
                child_sizes[node, 1] = n_right


@kernel
def write_child_segments(
    segments: Array, expand_mask: Array, right_sizes: Array, child_segments: Array, child_offsets: Array
) -> None:
    """Write the segments of the children that `partition_lists` retains to `child_segments`.

    The children of node i are those from `child_offsets[i]` to `child_offsets[i + 1]`.
    """
    n_children = 0
    for node in range(len(segments)):
        start = segments[node, 0]
        left_size = segments[node, 1] - start - right_sizes[node]
        for side in range(2):
            if expand_mask[node, side]:
                child_segments[n_children, 0] = start
                start += right_sizes[node] if side else left_size
                child_segments[n_children, 1] = start
                n_children += 1
        child_offsets[node + 1] = n_children


@kernel
def compact_list(entries: Array, segments: Array, child_sizes: Array) -> None:
    """Move the children that `partition_lists` retained, with their `child_sizes`, to the list's front."""
    end = 0
    for node in range(len(segments)):
        start = segments[node, 0]
        retained_entries = entries[start : start + child_sizes[node, 0] + child_sizes[node, 1]]
        if start > end:
            for index in range(len(retained_entries)):
                entries[np.uint64(end + index)] = retained_entries[index]
        end += len(retained_entries)


@kernel
def gather_bits(window_bitmap: Array, row_ids: Array, first_row: int, n_rows: int, bitmap: Array) -> None:
    """Set bit i of `bitmap` if the bit of `row_ids[i]` is set in `window_bitmap`.

    The window covers `n_rows` rows from `first_row`. `row_ids` is uint32 or int64, and may lie outside it.
    """
    for word_index in range((len(row_ids) + 63) // 64):
        word = np.uint64(0)
        word_row_ids = row_ids[word_index * 64 : word_index * 64 + 64]
        for index in range(len(word_row_ids)):
            row = np.uint64(word_row_ids[index] - first_row)
            if row < np.uint64(n_rows):
                word |= _get_bit(window_bitmap, row) << np.uint64(index)
        bitmap[word_index] |= word


@kernel
def scatter_bits(bitmap: Array, row_ids: Array, first_row: int, n_rows: int, window_bitmap: Array) -> None:
    """Set the bit of `row_ids[i]` in `window_bitmap` if bit i of `bitmap` is set: `gather_bits` reversed."""
    for index in range(len(row_ids)):
        row = np.uint64(row_ids[index] - first_row)
        if row < np.uint64(n_rows):
            _set_bit_if(window_bitmap, row, _get_bit(bitmap, np.uint64(index)) != 0)


@kernel
def update_class_list(class_list: Array, child_indices: Array, goes_right: Array) -> None:
    """Replace each row's node by its child in `child_indices`, int64 (nodes, 2). This is SLIQ's step."""
    for row in range(len(class_list)):
        if class_list[row] >= 0:
            class_list[row] = child_indices[class_list[row], _get_bit(goes_right, np.uint64(row))]


@kernel
def group_by_node(
    entries: Array, class_list: Array, layout: EntryLayout, grouped_entries: Array, segments: Array
) -> None:
    """Copy each node's `entries`, in order, to a segment of `grouped_entries`, and fill `segments`."""
    for node in range(len(segments)):
        segments[node, 1] = 0
    for entry in entries:
        if class_list[unpack_row(entry, layout)] >= 0:
            segments[class_list[unpack_row(entry, layout)], 1] += 1
    start = 0
    for node in range(len(segments)):
        size = segments[node, 1]
        segments[node, 0] = segments[node, 1] = start
        start += size
    for entry in entries:
        node = class_list[unpack_row(entry, layout)]
        if node >= 0:
            grouped_entries[segments[node, 1]] = entry
            segments[node, 1] += 1
