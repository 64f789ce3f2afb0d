"""Searching a batch's histograms: exactly where a bin has one code, and for candidate bins elsewhere.

A bin is a candidate unless its gain bound proves that the best threshold is neither in it nor beside it.
"""

import math
from typing import NamedTuple

import numpy as np

from clearwood.learners.batch.binned.code_maps import CodeMaps
from clearwood.learners.batch.binned.counting import is_bin_empty
from clearwood.learners.batch.binned.levels import NodeBatch, compute_bin, get_bin_map, get_bin_range
from clearwood.learners.batch.histograms import HistogramWorkspace, search_histogram
from clearwood.learners.batch.splits import Splits, Subsets, compute_threshold_bits
from clearwood.tree.impurity import (
    Frontier,
    Node,
    SplitCriterion,
    complete_gain_bound,
    compute_split_gain,
    get_monotonic_sign,
    get_node,
    is_split_allowed,
    obeys_monotonic_sign,
)
from clearwood.utils.arrays import Array, to_unsigned
from clearwood.utils.jit import inlined, kernel

# The states of a bin. A candidate that holds only the frequent value i has FIRST_FREQUENT + i.
EXCLUDED = 0
COLLECTED = 1
FIRST_FREQUENT = 2

_INITIAL_RANGES = 4
_MAX_SMALL_NODE_SIZE = 32
# Weights multiply a gain by at most their largest ratio. This allows for the rounding of both gains.
_INFLATION_MARGIN = 4.0

# The bins after one prefix and up to another. `bin_offset` converts a prefix's index to its last bin's.
_BIN_RANGE = np.dtype(
    [("bound", "f8"), ("low", "i4"), ("high", "i4"), ("attribute", "i4"), ("bin_offset", "i4")]
)


class BatchContext(NamedTuple):
    """The inputs of the search of one batch."""

    batch: NodeBatch
    histograms: Array
    maps: CodeMaps
    frontier: Frontier
    criterion: SplitCriterion


class CandidateWorkspace(NamedTuple):
    """Buffers for one node. An attribute with missing values has prefixes without them and with them."""

    prefix_counts: Array  # int64 (2 * bins, classes): the class counts up to each bin
    prefix_sizes: Array  # int64 (2 * bins,): their sums
    prefix_gains: Array  # float64 (2 * bins,): the gain of a split there, if a queued range ends there
    ranges: Array  # _BIN_RANGE (4 * bins,): a queue
    best_gains: Array  # float64 (attributes,): the best gain of a boundary so far
    monotonic_signs: Array  # int64 (attributes,)


def make_candidate_workspace(n_bins: int, n_attributes: int, n_classes: int) -> CandidateWorkspace:
    return CandidateWorkspace(
        prefix_counts=np.empty((2 * n_bins, n_classes), np.int64),
        prefix_sizes=np.empty(2 * n_bins, np.int64),
        prefix_gains=np.empty(2 * n_bins),
        ranges=np.empty(4 * n_bins, _BIN_RANGE),
        best_gains=np.empty(n_attributes),
        monotonic_signs=np.empty(n_attributes, np.int64),
    )


@kernel
def search_coded_attributes(
    context: BatchContext, workspace: HistogramWorkspace, best_splits: Splits, subsets: Subsets
) -> None:
    """Update `best_splits` from the attributes that are not binned. See `search_coded_columns`."""
    batch, histograms, maps, frontier, criterion = context
    for node_index in range(len(batch.nodes)):
        frontier_index = batch.nodes[node_index]["frontier_index"]
        if frontier_index < 0:
            continue
        node = get_node(frontier, frontier_index)
        for index, attribute in enumerate(maps.attributes):
            is_best = best_splits.records[frontier_index]["column"] == attribute["column"]
            if attribute["is_binned"] or (len(subsets.starts) and (attribute["is_ordered"] or not is_best)):
                continue
            start, end = get_bin_range(batch, node_index, index)
            base_code = batch.binnings[node_index, index]["base_code"]
            n_present = 0
            for bin_index in range(start, end):
                code = 0 if bin_index == start else base_code + bin_index - start
                for label in node.classes:
                    workspace.histogram[to_unsigned(code), label] = histograms[to_unsigned(bin_index), label]
                workspace.present_codes[to_unsigned(n_present)] = code
                n_present += not is_bin_empty(histograms, bin_index)
            if n_present > 1:
                search_histogram(
                    workspace.histogram,
                    workspace.present_codes[:n_present],
                    attribute,
                    frontier_index,
                    node,
                    criterion,
                    workspace,
                    best_splits,
                    subsets,
                )


@kernel
def select_candidates(
    context: BatchContext, best_splits: Splits, workspace: CandidateWorkspace, bin_states: Array
) -> float:
    """Mark the bins that could beat `best_splits` in `bin_states`, uint8 (bins,), which is all EXCLUDED.

    Return the rows in the COLLECTED bins. With weights, that is an estimate.
    """
    batch, _, maps, frontier, criterion = context
    n_collected_rows = 0.0
    for node_index in range(len(batch.nodes)):
        frontier_index = batch.nodes[node_index]["frontier_index"]
        if frontier_index < 0:
            continue
        node = get_node(frontier, frontier_index)
        n_ranges = _queue_attributes(context, node_index, node, workspace)
        if n_ranges == 0:
            return 0.0
        bits = 0.0
        if criterion.has_mdl_penalty:  # All binned attributes have the same penalty.
            column = maps.attributes[workspace.ranges[0]["attribute"]]["column"]
            bits = compute_threshold_bits(n_ranges, column, node, criterion)
        min_gain = best_splits.records[frontier_index]["score"] + bits
        tolerance = bits * (_compute_max_inflation(node, criterion) - 1)
        n_bins, min_gain = _bisect_ranges(n_ranges, min_gain, tolerance, node, criterion, workspace)
        for bin_range in workspace.ranges[:n_bins]:
            index = bin_range["attribute"]
            bin_index = bin_range["high"] + bin_range["bin_offset"]
            if bin_range["bound"] < max(min_gain, workspace.best_gains[index]) or bin_states[bin_index]:
                continue
            batch.binnings[node_index, index]["has_candidates"] = True
            bin_states[bin_index] = _classify_candidate(context, node_index, index, bin_index)
            if bin_states[bin_index] == COLLECTED:
                sizes = workspace.prefix_sizes
                bin_size = sizes[bin_range["high"]] - sizes[bin_range["low"]]
                n_collected_rows += bin_size / node.size * batch.nodes[node_index]["n_rows"]
    return n_collected_rows


@inlined
def _compute_max_inflation(node: Node, criterion: SplitCriterion) -> float:
    """Return an upper bound on the factor by which `subtract_penalty` multiplies the bits."""
    inflation = 1.0
    if len(criterion.unweighted_rows_per_count):
        for label in node.classes:
            ratio = criterion.class_weights[label] / criterion.unweighted_rows_per_count[label]
            inflation = max(inflation, _INFLATION_MARGIN * ratio)
    return inflation


@inlined
def _queue_attributes(
    context: BatchContext, node_index: int, node: Node, workspace: CandidateWorkspace
) -> int:
    """Write the prefixes of each binned attribute, and queue its bins in a few ranges. Count the ranges."""
    histograms = context.histograms
    n_prefixes = n_ranges = 0
    for index, attribute in enumerate(context.maps.attributes):
        if not attribute["is_binned"]:
            continue
        workspace.best_gains[index] = -math.inf
        workspace.monotonic_signs[index] = get_monotonic_sign(attribute["column"], context.criterion)
        start, end = get_bin_range(context.batch, node_index, index)
        n_bins = end - start - 1
        step = (n_bins + _INITIAL_RANGES - 1) // _INITIAL_RANGES
        for includes_missing in range(1 if is_bin_empty(histograms, start) else 2):
            prefix_counts = workspace.prefix_counts[n_prefixes:]
            prefix_sizes = workspace.prefix_sizes[n_prefixes:]
            _write_prefixes(histograms[start:end], includes_missing, node, prefix_counts, prefix_sizes)
            for low in range(0, n_bins, step):
                bin_range = workspace.ranges[to_unsigned(n_ranges)]
                bin_range["low"] = n_prefixes + low
                bin_range["high"] = n_prefixes + min(low + step, n_bins)
                bin_range["attribute"] = index
                bin_range["bin_offset"] = start - n_prefixes
                n_ranges += 1
            _evaluate_prefix(n_prefixes, index, node, context.criterion, workspace)
            n_prefixes += end - start
            if _separates_classes(prefix_counts[: end - start], node, context.criterion):
                return n_ranges  # A later attribute could only tie, and lose.
    return n_ranges


@inlined
def _separates_classes(prefix_counts: Array, node: Node, criterion: SplitCriterion) -> bool:
    """Return whether a small node has two classes, and a prefix has all of one and none of the other."""
    if node.size > _MAX_SMALL_NODE_SIZE or len(node.classes) != 2 or criterion.min_leaf_count > 1:
        return False
    # With either, a smaller gain may win.
    if len(criterion.unweighted_rows_per_count) or len(criterion.monotonic_signs):
        return False
    first, second = node.classes[0], node.classes[1]
    is_separated = False
    for prefix in range(len(prefix_counts)):
        counts = prefix_counts[prefix]
        is_separated |= (counts[first] == node.counts[first]) & (counts[second] == 0)
        is_separated |= (counts[second] == node.counts[second]) & (counts[first] == 0)
    return is_separated


@inlined
def _write_prefixes(
    histogram: Array, includes_missing: int, node: Node, prefix_counts: Array, prefix_sizes: Array
) -> None:
    prefix_sizes[: len(histogram)] = 0
    for label in node.classes:
        count = (includes_missing - 1) * histogram[0, label]
        for bin_index in range(len(histogram)):
            count += histogram[bin_index, label]
            prefix_counts[bin_index, label] = count
            prefix_sizes[bin_index] += count


@inlined
def _bisect_ranges(
    n_ranges: int,
    min_gain: float,
    tolerance: float,
    node: Node,
    criterion: SplitCriterion,
    workspace: CandidateWorkspace,
) -> tuple[int, float]:
    """Search the queued ranges by branch and bound, breadth first, for gains of at least `min_gain`.

    Each boundary between bins is a real split, so `min_gain` rises to its gain minus `tolerance`. Move the
    single bins that remain to the front of the queue. Return their number, and the final `min_gain`.
    """
    prefix_counts, prefix_sizes, prefix_gains, ranges, best_gains, _ = workspace
    for bin_range in ranges[:n_ranges]:
        gain = _evaluate_prefix(bin_range["high"], bin_range["attribute"], node, criterion, workspace)
        min_gain = max(min_gain, gain - tolerance)
    n_bins = position = 0
    while position < n_ranges:
        bin_range = ranges[to_unsigned(position)]
        position += 1
        low = int(bin_range["low"])
        high = int(bin_range["high"])
        index = bin_range["attribute"]
        low_size = prefix_sizes[to_unsigned(low)]
        high_size = prefix_sizes[to_unsigned(high)]
        if low_size == high_size or min(high_size, node.size - low_size) < criterion.min_leaf_count:
            continue
        low_counts = prefix_counts[to_unsigned(low)]
        end_gain = max(prefix_gains[to_unsigned(low)], prefix_gains[to_unsigned(high)])
        bound = complete_gain_bound(low_counts, prefix_counts[to_unsigned(high)], end_gain, node, criterion)
        if bound < max(min_gain, best_gains[to_unsigned(index)]):
            continue
        if high - low == 1:
            bin_range["bound"] = bound
            ranges[to_unsigned(n_bins)] = bin_range
            n_bins += 1
            continue
        middle = (low + high) >> 1
        min_gain = max(min_gain, _evaluate_prefix(middle, index, node, criterion, workspace) - tolerance)
        for half in range(2):
            half_range = ranges[to_unsigned(n_ranges + half)]
            half_range["low"] = middle if half else low
            half_range["high"] = high if half else middle
            half_range["attribute"] = index
            half_range["bin_offset"] = bin_range["bin_offset"]
        n_ranges += 2
    return n_bins, min_gain


@inlined
def _evaluate_prefix(
    prefix: int, index: int, node: Node, criterion: SplitCriterion, workspace: CandidateWorkspace
) -> float:
    """Return the gain of the split after `prefix`, and update the best gain of the attribute `index`."""
    gain = compute_split_gain(workspace.prefix_counts[to_unsigned(prefix)], node, criterion)
    workspace.prefix_gains[to_unsigned(prefix)] = gain
    if not is_split_allowed(workspace.prefix_sizes[to_unsigned(prefix)], node, criterion):
        return -math.inf
    monotonic_sign = workspace.monotonic_signs[to_unsigned(index)]
    if not obeys_monotonic_sign(workspace.prefix_counts[to_unsigned(prefix)], monotonic_sign, node):
        return -math.inf
    workspace.best_gains[to_unsigned(index)] = max(workspace.best_gains[to_unsigned(index)], gain)
    return gain


@inlined
def _classify_candidate(context: BatchContext, node_index: int, index: int, bin_index: int) -> int:
    binning = context.batch.binnings[node_index, index]
    first_bin = get_bin_range(context.batch, node_index, index)[0]
    for rank in range(context.maps.attributes[index]["n_keys"]):
        code = context.maps.frequent_codes[index, rank, 0]
        margin = context.maps.frequent_codes[index, rank, 1]
        # No other code is within `margin` of this one, so a bin that is no wider holds no other value.
        is_isolated = margin >= 1 << binning["shift"]
        is_in_range = binning["min_code"] <= code <= binning["max_code"]
        if is_in_range and is_isolated and first_bin + compute_bin(code, get_bin_map(binning)) == bin_index:
            return FIRST_FREQUENT + rank
    return COLLECTED
