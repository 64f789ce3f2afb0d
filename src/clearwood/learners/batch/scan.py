"""The scan of a sorted attribute list for a node's best threshold.

A node's entries may arrive in chunks of any size. Between chunks, a scan keeps the class counts so far and
the previous entry. Within a chunk, it counts the classes by block, and evaluates single thresholds only in
the blocks whose gain bound could beat the best known split, so the result is exact.

In the kernels, `chunk` is int64 (entries,), `weights` is int64 with the same shape or empty if the rows are
unweighted, and class counts are int64 (classes,).
"""

import math
from typing import NamedTuple

import numpy as np

from clearwood.learners.batch.entries import (
    EntryLayout,
    has_different_rank,
    unpack_label,
    unpack_rank,
    unpack_row,
)
from clearwood.learners.batch.splits import (
    MISSING_LEFT,
    MISSING_RIGHT,
    MISSING_UNSEEN,
    SPLIT,
    NodeRange,
    SearchContext,
    Splits,
    compute_threshold_bits,
    copy_counts,
    evaluate_threshold,
    update_best_split,
)
from clearwood.tree.impurity import Node, SplitCriterion, compute_gain_bound, get_monotonic_sign, get_node
from clearwood.utils.arrays import Array, Record
from clearwood.utils.jit import inlined, kernel

# Indices into the second axis of `ScanStates.counts`.
BELOW_COUNTS = 0  # of the entries so far, without the missing values
MISSING_COUNTS = 1
BEST_LEFT_COUNTS = 2

NO_ENTRY = -1
_BLOCK_SIZE = 16
_MAX_STACK_SIZE = 64
# SPLIT's fields come last, or Numba would warn that it treats this as a subtype of SPLIT.
_SCAN_STATE = np.dtype([("previous_entry", "i8"), ("n_thresholds", "i8"), *SPLIT.descr])


class SortedLists(NamedTuple):
    entries: Array  # int64 (lists, entries)
    columns: Array  # int64 (lists,): the column of each list


class ScanStates(NamedTuple):
    """The state that unfinished scans keep between chunks."""

    records: Array  # _SCAN_STATE (scans,): the column's best threshold so far, and the scan's position
    counts: Array  # int64 (scans, 3, classes)


class ScanWorkspace(NamedTuple):
    """Buffers for a scan. The length of `weights` sets the chunk size."""

    weights: Array  # int64 (chunk size,)
    prefix_counts: Array  # int64 (blocks + 1, classes): the left counts at the start of each block
    left_counts: Array  # int64 (classes,)
    range_stack: Array  # int64 (_MAX_STACK_SIZE, 2): the ranges of blocks that remain to be searched
    bound_stack: Array  # float64 (_MAX_STACK_SIZE,): their gain bounds


def make_scan_states(n_scans: int, n_classes: int) -> ScanStates:
    records = np.zeros(n_scans, _SCAN_STATE)
    records["score"] = -np.inf
    records["previous_entry"] = NO_ENTRY
    return ScanStates(records, np.zeros((n_scans, 3, n_classes), np.int64))


def make_scan_workspace(chunk_size: int, n_classes: int) -> ScanWorkspace:
    return ScanWorkspace(
        weights=np.empty(chunk_size, np.int64),
        prefix_counts=np.empty((chunk_size // _BLOCK_SIZE + 2, n_classes), np.int64),
        left_counts=np.empty(n_classes, np.int64),
        range_stack=np.empty((_MAX_STACK_SIZE, 2), np.int64),
        bound_stack=np.empty(_MAX_STACK_SIZE),
    )


def choose_chunk_size(n_classes: int) -> int:
    """Return the number of entries that fit in the CPU cache together with their blocks' counts."""
    return min(max(2**20 // n_classes, 256), 2**15)


@kernel
def scan_lists(
    lists: SortedLists,
    nodes: NodeRange,
    context: SearchContext,
    states: ScanStates,
    is_first_call: bool,
    is_last_call: bool,
    workspace: ScanWorkspace,
    best_splits: Splits,
) -> None:
    """Scan the segment of each of `nodes` in each of `lists`. The last call updates `best_splits`.

    A list that arrives in several calls needs one of `states` for each node of the frontier. A list that
    arrives in one call needs only one.
    """
    first_node, segments = nodes
    frontier, criterion, layout, weights = context
    chunk_size = len(workspace.weights)
    for list_index in range(len(lists.columns)):
        column = lists.columns[list_index]
        for offset in range(len(segments)):
            node_index = first_node + offset
            node = get_node(frontier, node_index)
            state_index = 0 if is_first_call and is_last_call else node_index
            state = states.records[state_index]
            counts = states.counts[state_index]
            best = best_splits.records[node_index]
            if is_first_call:
                state["score"] = -math.inf
                state["previous_entry"] = NO_ENTRY
                state["n_thresholds"] = 0
                for label in node.classes:
                    counts[BELOW_COUNTS, label] = counts[MISSING_COUNTS, label] = 0
            end = segments[offset, 1]
            for start in range(segments[offset, 0], end, chunk_size):
                chunk = lists.entries[list_index, start : min(start + chunk_size, end)]
                chunk_weights = workspace.weights[: len(chunk) if len(weights) else 0]
                for index in range(len(chunk_weights)):
                    chunk_weights[index] = weights[unpack_row(chunk[index], layout)]
                _scan_chunk(
                    chunk,
                    chunk_weights,
                    column,
                    layout,
                    node,
                    criterion,
                    state,
                    counts,
                    best["score"],
                    workspace,
                )
            if is_last_call:
                bits = compute_threshold_bits(state["n_thresholds"], column, node, criterion)
                left_counts = counts[BEST_LEFT_COUNTS]
                best_left_counts = best_splits.left_counts[node_index]
                update_best_split(state, left_counts, column, bits, node, criterion, best, best_left_counts)


@inlined
def _scan_chunk(
    chunk: Array,
    weights: Array,
    column: int,
    layout: EntryLayout,
    node: Node,
    criterion: SplitCriterion,
    state: Record,
    counts: Array,
    best_score: float,
    workspace: ScanWorkspace,
) -> None:
    """Advance `state` and `counts`, (3, classes), over `chunk`. Other columns have reached `best_score`."""
    if unpack_rank(chunk[0], layout) == 0:
        n_missing = _count_missing(chunk, layout)
        _add_class_counts(chunk[:n_missing], weights[:n_missing], layout, counts[MISSING_COUNTS])
        state["previous_entry"] = chunk[n_missing - 1]
        chunk = chunk[n_missing:]
        weights = weights[n_missing:]
        if len(chunk) == 0:
            return
    if state["previous_entry"] == NO_ENTRY:
        state["previous_entry"] = chunk[0]
    starts_new_value = has_different_rank(state["previous_entry"], chunk[0], layout)
    state["n_thresholds"] += starts_new_value + _count_thresholds(chunk, layout)
    prefix_counts = workspace.prefix_counts
    n_blocks = _write_prefix_counts(chunk, weights, layout, node, counts[BELOW_COUNTS], prefix_counts)

    min_gain = best_score
    if criterion.has_mdl_penalty:
        # Later chunks may add thresholds, so this penalty can only increase.
        min_gain += compute_threshold_bits(state["n_thresholds"], column, node, criterion)
    has_missing = False
    for label in node.classes:
        has_missing |= counts[MISSING_COUNTS, label] > 0
    direction = MISSING_RIGHT if has_missing else MISSING_UNSEEN
    best_left = counts[BEST_LEFT_COUNTS]
    for pass_index in range(2 if has_missing else 1):
        if pass_index == 1:
            direction = MISSING_LEFT
            for block in range(n_blocks + 1):
                for label in node.classes:
                    prefix_counts[block, label] += counts[MISSING_COUNTS, label]
        _search_blocks(
            chunk,
            weights,
            n_blocks,
            direction,
            get_monotonic_sign(column, criterion),
            min_gain,
            layout,
            node,
            criterion,
            state,
            best_left,
            workspace,
        )
    state["previous_entry"] = chunk[len(chunk) - 1]


@inlined
def _count_missing(chunk: Array, layout: EntryLayout) -> int:
    low = 0
    high = len(chunk)
    while low < high:
        middle = (low + high) // 2
        if unpack_rank(chunk[middle], layout) == 0:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _count_thresholds(chunk: Array, layout: EntryLayout) -> int:
    next_entries = chunk[1:]
    n_thresholds = 0
    for index in range(len(next_entries)):
        n_thresholds += has_different_rank(chunk[index], next_entries[index], layout)
    return n_thresholds


@inlined
def _add_class_counts(entries: Array, weights: Array, layout: EntryLayout, counts: Array) -> None:
    if len(counts) == 2 and len(weights) == 0:
        count_1 = 0
        for index in range(len(entries)):
            count_1 += entries[index] & 1
        counts[0] += len(entries) - count_1
        counts[1] += count_1
    else:
        for index in range(len(entries)):
            counts[unpack_label(entries[index], layout)] += weights[index] if len(weights) else 1


@inlined
def _write_prefix_counts(
    chunk: Array, weights: Array, layout: EntryLayout, node: Node, below_counts: Array, prefix_counts: Array
) -> int:
    """Add `chunk` to `below_counts`, and return its number of blocks.

    `prefix_counts` receives the counts before each block and after the last.
    """
    n_blocks = (len(chunk) + _BLOCK_SIZE - 1) // _BLOCK_SIZE
    n_fast_blocks = 0
    if len(below_counts) == 2 and len(weights) == 0:
        # This is the hottest loop of a scan, so full blocks are counted in registers.
        n_fast_blocks = len(chunk) // _BLOCK_SIZE
        count_0 = below_counts[0]
        count_1 = below_counts[1]
        for block in range(n_fast_blocks):
            prefix_counts[block, 0] = count_0
            prefix_counts[block, 1] = count_1
            block_count_1 = 0
            for index in range(_BLOCK_SIZE):
                block_count_1 += chunk[np.uint64(block * _BLOCK_SIZE + index)] & 1
            count_0 += _BLOCK_SIZE - block_count_1
            count_1 += block_count_1
        below_counts[0] = count_0
        below_counts[1] = count_1
    for block in range(n_fast_blocks, n_blocks):
        copy_counts(below_counts, prefix_counts[block], node)
        start = block * _BLOCK_SIZE
        end = start + _BLOCK_SIZE
        _add_class_counts(chunk[start:end], weights[start:end], layout, below_counts)
    copy_counts(below_counts, prefix_counts[n_blocks], node)
    return n_blocks


@inlined
def _search_blocks(
    chunk: Array,
    weights: Array,
    n_blocks: int,
    missing_direction: int,
    monotonic_sign: int,
    min_gain: float,
    layout: EntryLayout,
    node: Node,
    criterion: SplitCriterion,
    state: Record,
    best_left_counts: Array,
    workspace: ScanWorkspace,
) -> None:
    """Search `chunk` by branch and bound: bisect ranges of blocks, and visit the higher bound first.

    A range is skipped if its bound is below `min_gain`, or below the best gain in `state`.
    """
    prefix_counts = workspace.prefix_counts
    range_stack = workspace.range_stack
    bound_stack = workspace.bound_stack
    range_stack[0, 0] = 0
    range_stack[0, 1] = n_blocks
    bound_stack[0] = math.inf
    stack_size = 1
    while stack_size:
        stack_size -= 1
        first_block = range_stack[stack_size, 0]
        end_block = range_stack[stack_size, 1]
        start = first_block * _BLOCK_SIZE
        end = min(end_block * _BLOCK_SIZE, len(chunk))
        previous_entry = chunk[start - 1] if start else state["previous_entry"]
        if bound_stack[stack_size] < max(min_gain, state["score"]):
            continue
        if not has_different_rank(previous_entry, chunk[end - 1], layout):
            continue
        if end_block - first_block == 1:
            copy_counts(prefix_counts[first_block], workspace.left_counts, node)
            _evaluate_block(
                chunk,
                weights,
                start,
                end,
                previous_entry,
                missing_direction,
                monotonic_sign,
                layout,
                node,
                criterion,
                state,
                best_left_counts,
                workspace.left_counts,
            )
            continue
        middle_block = (first_block + end_block) // 2
        for half in range(2):
            low = middle_block if half else first_block
            high = end_block if half else middle_block
            bound = compute_gain_bound(prefix_counts[low], prefix_counts[high], node, criterion)
            index = stack_size + half
            if half and bound < bound_stack[stack_size]:  # The first half goes on top.
                range_stack[index, 0] = first_block
                range_stack[index, 1] = middle_block
                bound_stack[index] = bound_stack[stack_size]
                index = stack_size
            range_stack[index, 0] = low
            range_stack[index, 1] = high
            bound_stack[index] = bound
        stack_size += 2


@inlined
def _evaluate_block(
    chunk: Array,
    weights: Array,
    start: int,
    end: int,
    previous_entry: int,
    missing_direction: int,
    monotonic_sign: int,
    layout: EntryLayout,
    node: Node,
    criterion: SplitCriterion,
    state: Record,
    best_left_counts: Array,
    left_counts: Array,
) -> None:
    """Evaluate the threshold before each entry of `chunk[start:end]`. `left_counts` starts at `start`."""
    left_size = 0
    for label in node.classes:
        left_size += left_counts[label]
    can_skip = len(weights) == 0 and criterion.min_leaf_count == 1
    for index in range(start, end):
        entry = chunk[np.uint64(index)]
        if has_different_rank(previous_entry, entry, layout):
            # A threshold between two untied rows of one class is no better than one of its neighbors.
            is_inside_class_run = (
                unpack_label(previous_entry, layout) == unpack_label(entry, layout)
                and can_skip
                and 2 <= index < len(chunk) - 1
                and has_different_rank(chunk[np.uint64(index - 2)], previous_entry, layout)
                and has_different_rank(entry, chunk[np.uint64(index + 1)], layout)
            )
            if not is_inside_class_run:
                evaluate_threshold(
                    left_counts,
                    left_size,
                    previous_entry,
                    entry,
                    missing_direction,
                    monotonic_sign if unpack_rank(previous_entry, layout) else 0,
                    node,
                    criterion,
                    state,
                    best_left_counts,
                )
        weight = weights[np.uint64(index)] if len(weights) else 1
        left_counts[unpack_label(entry, layout)] += weight
        left_size += weight
        previous_entry = entry
