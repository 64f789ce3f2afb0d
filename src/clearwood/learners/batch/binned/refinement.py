"""The exact search of the thresholds in and between candidate bins."""

import math
from typing import NamedTuple

import numpy as np

from clearwood.data.column_views import MISSING_KEY
from clearwood.learners.batch.binned.candidates import COLLECTED, EXCLUDED, FIRST_FREQUENT, BatchContext
from clearwood.learners.batch.binned.collecting import BIN_AND_LABEL, KEY, LABEL_MASK, WEIGHT
from clearwood.learners.batch.binned.counting import is_bin_empty
from clearwood.learners.batch.binned.entry_sort import SortedEntries
from clearwood.learners.batch.binned.levels import get_bin_range
from clearwood.learners.batch.splits import (
    MISSING_LEFT,
    MISSING_RIGHT,
    MISSING_UNSEEN,
    SPLIT,
    Splits,
    compute_threshold_bits,
    evaluate_threshold,
    update_best_split,
)
from clearwood.tree.impurity import Node, get_monotonic_sign, get_node
from clearwood.utils.arrays import Array, to_unsigned
from clearwood.utils.jit import inlined, kernel


class Window(NamedTuple):
    """The candidates in a range of bins. Each window starts with the last bin of the one before."""

    start_bin: int
    end_bin: int  # for the last window, over the number of bins
    bin_states: Array
    sorted_entries: SortedEntries


class RefinementState(NamedTuple):
    """The search of one attribute in one node, which may continue in the next window."""

    best: Array  # SPLIT (1,), whose "low" and "high" are keys
    best_left_counts: Array  # int64 (classes,)
    left_counts: Array  # int64 (classes,)


def make_refinement_state(n_classes: int) -> RefinementState:
    return RefinementState(np.zeros(1, SPLIT), np.empty(n_classes, np.int64), np.empty(n_classes, np.int64))


@kernel
def refine_candidates(
    context: BatchContext, window: Window, state: RefinementState, best_splits: Splits
) -> None:
    """Update `best_splits` from each binned attribute whose bins end in `window`."""
    batch, histograms, maps, frontier, criterion = context
    best = state.best[0]
    for node_index in range(len(batch.nodes)):
        frontier_index = batch.nodes[node_index]["frontier_index"]
        if frontier_index < 0:
            continue
        node = get_node(frontier, frontier_index)
        for index, binning in enumerate(batch.binnings[node_index]):
            start, end = get_bin_range(batch, node_index, index)
            if not binning["has_candidates"] or end <= window.start_bin or start >= window.end_bin:
                continue
            if start >= window.start_bin:
                best["score"] = -math.inf
            column = maps.attributes[index]["column"]
            monotonic_sign = get_monotonic_sign(column, criterion)
            has_missing = not is_bin_empty(histograms, start)
            direction = MISSING_RIGHT if has_missing else MISSING_UNSEEN
            for pass_index in range(2 if has_missing else 1):
                if pass_index == 1:
                    direction = MISSING_LEFT
                _scan_bins(
                    context, window, start, end, maps.keys[index], direction, monotonic_sign, node, state
                )
            if end >= window.end_bin:
                continue
            if has_missing:
                # The missing values against all others. This comes last, so that it wins a tie.
                size = _reset_left_counts(histograms, start, direction, node, state.left_counts)
                key = int(np.int64(MISSING_KEY))
                evaluate_threshold(
                    state.left_counts,
                    size,
                    key,
                    key,
                    direction,
                    np.int64(0),
                    node,
                    criterion,
                    best,
                    state.best_left_counts,
                )
            update_best_split(
                best,
                state.best_left_counts,
                column,
                compute_threshold_bits(end - start, column, node, criterion),
                node,
                criterion,
                best_splits.records[frontier_index],
                best_splits.left_counts[frontier_index],
            )


@inlined
def _reset_left_counts(
    histograms: Array, missing_bin: int, direction: int, node: Node, left_counts: Array
) -> int:
    for label in node.classes:
        left_counts[label] = 0
    return _add_bins(histograms[missing_bin : missing_bin + (direction == MISSING_LEFT)], node, left_counts)


@inlined
def _add_bins(histogram: Array, node: Node, left_counts: Array) -> int:
    """Add all bins of `histogram` to `left_counts`, and return their total count."""
    size = 0
    for label in node.classes:
        count = 0
        for bin_index in range(len(histogram)):
            count += histogram[bin_index, label]
        left_counts[label] += count
        size += count
    return size


@inlined
def _scan_bins(
    context: BatchContext,
    window: Window,
    start: int,
    end: int,
    frequent_keys: Array,
    direction: int,
    monotonic_sign: int,
    node: Node,
    state: RefinementState,
) -> None:
    """Evaluate each threshold between two adjacent values in the candidates among bins `start` to `end`."""
    histograms = context.histograms
    criterion = context.criterion
    entries, bin_starts = window.sorted_entries
    _, best_left_counts, left_counts = state
    best = state.best[0]
    left_size = _reset_left_counts(histograms, start, direction, node, left_counts)
    next_bin = start + 1  # The bins before it are in `left_counts`.
    has_previous = False
    previous_key = 0
    for bin_index in range(max(start + 1, window.start_bin), min(end, window.end_bin)):
        bin_state = window.bin_states[to_unsigned(bin_index)]
        if bin_state == EXCLUDED:
            continue
        skipped_size = _add_bins(histograms[next_bin:bin_index], node, left_counts)
        left_size += skipped_size
        has_previous &= skipped_size == 0
        next_bin = bin_index + 1
        is_collected = bin_state == COLLECTED
        first_position = bin_starts[bin_index]
        # A bin that is not collected has one frequent value, and no entries.
        for position in range(first_position, bin_starts[next_bin] if is_collected else first_position + 1):
            key = (
                entries[to_unsigned(position), KEY]
                if is_collected
                else frequent_keys[bin_state - FIRST_FREQUENT]
            )
            if has_previous and key != previous_key:
                evaluate_threshold(
                    left_counts,
                    left_size,
                    previous_key,
                    key,
                    direction,
                    monotonic_sign,
                    node,
                    criterion,
                    best,
                    best_left_counts,
                )
            if is_collected:
                entry = entries[to_unsigned(position)]
                left_counts[to_unsigned(entry[BIN_AND_LABEL] & LABEL_MASK)] += entry[WEIGHT]
                left_size += entry[WEIGHT]
            else:
                left_size += _add_bins(histograms[bin_index:next_bin], node, left_counts)
            has_previous = True
            previous_key = key
