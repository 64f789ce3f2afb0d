"""Deciding whether a node splits, and on which column, under each of the three split rules.

Below `find_split`, `keys` and `counts` are one column's entries of a histogram (see histograms.py), with the
missing values first, and `left_counts` is float64 (classes,). A gain is in bits, summed over the rows.
"""

import math
from typing import Any

import numpy as np

from clearwood.learners.stream.histograms import DROPPED_COLUMN
from clearwood.learners.stream.state import BAYES_FACTOR, NUMERIC_BINS, VFDT, OnlineTreeState, RowWorkspace
from clearwood.tree.impurity import Node, SplitCriterion, compute_multiway_gain, compute_split_gain, make_node
from clearwood.tree.subsets import find_best_subset
from clearwood.tree.thresholds import compute_midpoint
from clearwood.utils.arrays import Array
from clearwood.utils.jit import inlined, subroutine

_LN_2 = math.log(2)


@subroutine
def find_split(state: OnlineTreeState, workspace: RowWorkspace, node_index: int) -> bool:
    """Return True if `node_index` should split.

    The split is then in `event_column` and `event_threshold` of `state.control`. `workspace.branches` has 0
    for each bin that goes left, and 1 for the others.
    """
    control = state.control[0]
    layout = state.column_layout
    gains = workspace.gains
    left_counts = workspace.subsets.left
    histogram_index = state.nodes[node_index]["histogram_index"]
    keys = state.bin_keys[histogram_index]
    counts = state.bin_counts[histogram_index]
    n_columns = len(layout)
    criterion = _make_entropy_criterion(state.class_weights)
    node = make_node(counts[0, : len(state.class_weights)], workspace.present_classes, criterion)
    n_present_classes = 0
    for label in node.classes:
        n_present_classes += node.counts[label] > 0
    if n_present_classes < 2:
        return False
    n_observed_columns = 0
    for column in range(n_columns):
        n_observed_columns += layout[column]["capacity"] > 0
    uses_bayes_factor = control["split_rule"] == BAYES_FACTOR
    required_bits = math.log2(n_observed_columns) - control["log_delta"] / _LN_2
    min_saved_bits = required_bits if uses_bayes_factor else 0.0
    best_column = -1
    second_gain = 0.0
    # A last iteration evaluates the best column again, which leaves its partition in `workspace.branches`.
    for iteration in range(n_columns + 1):
        column = iteration
        if iteration == n_columns:
            if best_column < 0:
                return False
            if not uses_bayes_factor and not _apply_hoeffding_test(
                state, gains, node_index, best_column, second_gain, node.weight
            ):
                return False
            column = best_column
        start = layout[column]["start"]
        capacity = layout[column]["capacity"]
        gains[column] = -math.inf
        if capacity == 0 or keys[start] == DROPPED_COLUMN:
            continue
        column_keys = keys[start : start + capacity + 2]
        column_counts = counts[start : start + capacity + 2]
        if layout[column]["is_categorical"]:
            gain, penalty_bits = _find_categorical_split(
                column_counts, node, criterion, workspace, uses_bayes_factor
            )
        else:
            gain, penalty_bits, control["event_threshold"] = _find_numeric_split(
                column_keys, column_counts, node, criterion, workspace, min_saved_bits
            )
        if uses_bayes_factor and gain > 0:
            saved_bits = _compute_log_bayes_factor(left_counts, node, n_present_classes) - penalty_bits
            gain = gain - penalty_bits if saved_bits > required_bits else -math.inf
        elif not gain > 0:
            gain = -math.inf if uses_bayes_factor else 0.0
        gains[column] = gain
        if best_column < 0 and gain > -math.inf:
            best_column = column
        elif best_column >= 0 and column != best_column:
            second_gain = max(second_gain, min(gain, gains[best_column]))
            best_column = column if gain > gains[best_column] else best_column
    control["event_column"] = best_column
    return True


@inlined
def _make_entropy_criterion(class_weights: Array) -> SplitCriterion:
    """Return plain information gain. NumPy scalars avoid literal types, which would add signatures."""
    unweighted_rows_per_count = class_weights[:0]
    design_effect = 1.0
    weight_skew_factor = 1.0
    has_many_values = class_weights[:0].view(np.bool_)  # Empty. A kernel cannot allocate.
    monotonic_signs = class_weights[:0].view(np.int64)
    count_per_row = 1.0
    min_leaf_count: Any = np.int64(1)
    uses_entropy: Any = np.bool_(True)
    has_mdl_penalty: Any = np.bool_(False)
    is_greedy: Any = np.bool_(False)
    requires_significance: Any = np.bool_(False)
    return SplitCriterion(
        class_weights,
        unweighted_rows_per_count,
        design_effect,
        weight_skew_factor,
        has_many_values,
        monotonic_signs,
        count_per_row,
        min_leaf_count,
        uses_entropy,
        has_mdl_penalty,
        is_greedy,
        requires_significance,
    )


@inlined
def _apply_hoeffding_test(
    state: OnlineTreeState,
    gains: Array,
    node_index: int,
    best_column: int,
    second_gain: float,
    node_weight: float,
) -> bool:
    """Return True if `best_column` passes the test of VFDT or EFDT. `gains` is float64 (columns,).

    VFDT also drops the columns that trail by more than the Hoeffding bound from the node's histogram.
    """
    control = state.control[0]
    histogram_index = state.nodes[node_index]["histogram_index"]
    n_rows = state.bin_counts[histogram_index, 0, -1]
    gain_range = math.log2(len(state.class_weights))
    epsilon = gain_range * math.sqrt(-control["log_delta"] / (2 * n_rows))
    margin = epsilon * node_weight
    best_gain = gains[best_column]
    if control["split_rule"] != VFDT:
        current_column = state.nodes[node_index]["column"]
        current_gain = max(gains[current_column], 0.0) if current_column >= 0 else 0.0
        return bool(best_gain - current_gain > margin)
    for column in range(len(gains)):
        if best_gain - gains[column] > margin and state.column_layout[column]["capacity"]:
            state.bin_keys[histogram_index, state.column_layout[column]["start"]] = DROPPED_COLUMN
    return bool(best_gain > 0 and (best_gain - second_gain > margin or epsilon < control["tau"]))


@inlined
def _find_numeric_split(
    keys: Array,
    counts: Array,
    node: Node,
    criterion: SplitCriterion,
    workspace: RowWorkspace,
    min_saved_bits: float,
) -> tuple[float, float, float]:
    """Return the best split's gain, its description length in bits, and its threshold.

    The threshold is NaN if the split separates only the missing values. A positive `min_saved_bits` skips
    the thresholds that cannot save that much. The partition and its left counts are left in `workspace`.
    """
    left_counts = workspace.subsets.left
    n_bins = int(keys[0])
    n_missing_directions = 2 if counts[0, -1] > 0 else 1
    penalty_bits = math.log2(max(n_bins - 1, 1) * n_missing_directions)
    best_gain = -math.inf
    best_bin = 0
    missing_left = False
    # Chi-squared is about the number of classes even on noise, so with many it would skip no threshold.
    required_bits = min_saved_bits + penalty_bits
    can_skip = min_saved_bits > 0 and len(node.classes) < 2 * required_bits
    # A scan from entry 0 sends the missing values left, and a scan from entry 1 sends them right.
    for first_entry in range(2 - n_missing_directions, 2):
        for label in node.classes:
            left_counts[label] = 0
        for bin_index in range(first_entry, n_bins):
            for label in node.classes:
                left_counts[label] += counts[bin_index, label]
            if can_skip and _is_saving_below(required_bits, left_counts, node):
                continue
            gain = compute_split_gain(left_counts, node, criterion)
            if gain > best_gain:
                best_gain = gain
                best_bin = bin_index
                missing_left = first_entry == 0
    if best_gain == -math.inf:
        return best_gain, 0.0, math.nan
    for label in node.classes:
        left_counts[label] = 0
    for bin_index in range(len(keys)):
        goes_left = bin_index <= best_bin and (bin_index > 0 or missing_left)
        workspace.branches[bin_index] = not goes_left
        if goes_left:
            for label in node.classes:
                left_counts[label] += counts[bin_index, label]
    if best_bin == 0:
        return best_gain, penalty_bits, math.nan
    lower = keys[best_bin]
    upper = keys[best_bin + 1]
    # Once bins are intervals, the next one may have values anywhere above `lower`.
    if n_bins == NUMERIC_BINS and math.isfinite(upper - lower):
        are_integers = lower % 1 == 0 and upper % 1 == 0
        upper = min(upper, lower + 1 if are_integers else lower + (upper - lower) / 8)
    return best_gain, penalty_bits, compute_midpoint(lower, upper)


@inlined
def _find_categorical_split(
    counts: Array, node: Node, criterion: SplitCriterion, workspace: RowWorkspace, is_binary: bool
) -> tuple[float, float]:
    """Return the gain and description length of the best subset if `is_binary`, or of the multiway split."""
    n_categories = 0
    for bin_index in range(len(counts)):
        workspace.branches[bin_index] = 1
        workspace.indices[n_categories] = bin_index
        n_categories += counts[bin_index, -1] > 0
    nonempty_bins = workspace.indices[:n_categories]
    if n_categories < 2:
        return -math.inf, 0.0
    if not is_binary:
        return compute_multiway_gain(counts, nonempty_bins, node, criterion), 0.0
    gain = find_best_subset(counts, nonempty_bins, node, criterion, workspace.subsets)
    n_left = 0
    for index in range(n_categories):
        workspace.branches[nonempty_bins[index]] = not workspace.subsets.is_member[index]
        n_left += workspace.subsets.is_member[index]
    # The code gives the subset's size, and then which subset of that size, so a small subset is cheap.
    n_right = n_categories - n_left
    log_binomial = math.lgamma(n_categories + 1.0) - math.lgamma(n_left + 1.0) - math.lgamma(n_right + 1.0)
    return gain, min(n_categories - 1.0, math.log2(n_categories) + log_binomial / _LN_2)


@inlined
def _is_saving_below(bits: float, left_counts: Array, node: Node) -> bool:
    """Return True if the split certainly saves no more than `bits`.

    Pearson's chi-squared statistic is an upper bound on the saving in nats, and needs no logarithm.
    """
    n_left = 0.0
    for label in node.classes:
        n_left += left_counts[label]
    scaled_chi_squared = 0.0
    for label in node.classes:
        deviation = left_counts[label] * node.size - n_left * node.counts[label]
        scaled_chi_squared += deviation**2 / node.counts[label]
    return bool(scaled_chi_squared <= bits * _LN_2 * n_left * (node.size - n_left))


@inlined
def _compute_log_bayes_factor(left_counts: Array, node: Node, n_present_classes: int) -> float:
    """Return the bits by which the split shortens the Krichevsky-Trofimov code of the node's labels."""
    nats = 0.0
    n_left = 0.0
    for label in node.classes:
        count = node.counts[label]
        n_left += left_counts[label]
        nats += math.lgamma(left_counts[label] + 0.5) + math.lgamma(count - left_counts[label] + 0.5)
        nats -= math.lgamma(count + 0.5) + math.lgamma(0.5)
    prior_weight = n_present_classes / 2
    nats -= math.lgamma(n_left + prior_weight) + math.lgamma(node.size - n_left + prior_weight)
    return (nats + math.lgamma(node.size + prior_weight) + math.lgamma(prior_weight)) / _LN_2
