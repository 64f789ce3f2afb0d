"""The best new split of a node whose two subtrees and their predictions stay as they are.

A row's delta is its loss in the left subtree minus its loss in the right one, so a split should minimize the
sum of the deltas that it sends to the left subtree.
"""

import math
from typing import NamedTuple

import numpy as np

from clearwood.learners.batch.entries import EntryLayout, unpack_label, unpack_row
from clearwood.learners.batch.histograms import MAX_UINT8_CODES, CodedColumns
from clearwood.learners.batch.search.graph import CODED_SPLIT, CodedSplits, Level, find_leaf, goes_left
from clearwood.tree.evidence import MAX_LOW_CARDINALITY
from clearwood.utils.arrays import Array, Record
from clearwood.utils.jit import inlined, kernel

# What becomes of a node.
KEEP_SPLIT = 0
USE_LEFT_CHILD = 1
USE_RIGHT_CHILD = 2
NEW_SPLIT = 3
NEW_SPLIT_SWAPPED = 4  # whose left child has the old right subtree

_MIN_IMPROVEMENT = 1e-9


class FixedTree(NamedTuple):
    left: Array  # int64 (nodes,)
    splits: CodedSplits
    unit_losses: Array  # float64 (nodes, classes): the loss of one count
    subtree_split_costs: Array  # float64 (nodes,): of the node's split and all below it
    split_costs_by_bits: Array  # float64 (MAX_LOW_CARDINALITY + 1,)
    min_leaf_count: int
    monotonic_signs: Array  # as in `SplitCriterion`


class Rows(NamedTuple):
    group: CodedColumns
    weights: Array  # int64 (rows,)
    layout: EntryLayout


class Decisions(NamedTuple):
    actions: Array  # int64 (nodes,)
    splits: CodedSplits  # each with a fixed range for its subset; valid where the action is a new split


class Workspace(NamedTuple):
    leaves: Array  # int64 (rows, 2): each row's leaf in both subtrees
    delta_rows: Array  # uint64 (rows,): the rows whose delta is not 0
    deltas: Array  # float64 (rows,)
    sums: Array  # float64 (codes,)
    leaf_sizes: Array  # int64 (nodes of the tree,); all zero between calls


def make_decisions(n_nodes: int) -> Decisions:
    splits = CodedSplits(np.zeros(n_nodes, CODED_SPLIT), np.zeros(n_nodes * MAX_LOW_CARDINALITY, np.int32))
    return Decisions(np.empty(n_nodes, np.int64), splits)


def make_workspace(n_rows: int, n_nodes: int) -> Workspace:
    return Workspace(
        leaves=np.empty((n_rows, 2), np.int64),
        delta_rows=np.empty(n_rows, np.uint64),
        deltas=np.empty(n_rows),
        sums=np.empty(MAX_UINT8_CODES),
        leaf_sizes=np.zeros(n_nodes, np.int64),
    )


@kernel
def reroute_nodes(
    level: Level,
    tree_nodes: Array,
    offsets: tuple[int, int],
    tree: FixedTree,
    rows: Rows,
    workspace: Workspace,
    decisions: Decisions,
) -> None:
    """Fill `decisions` for the nodes `offsets` of `level`, which are `tree_nodes` in `tree`."""
    codes = rows.group.codes
    for offset in range(offsets[0], offsets[1]):
        entries = level.entries[level.segments[offset, 0] : level.segments[offset, 1]]
        node = tree_nodes[offset]
        left_child = tree.left[node]
        old_split = tree.splits.records[left_child >> 1]
        n_deltas = 0
        total = old_cost = 0.0
        for index, entry in enumerate(entries):
            row = unpack_row(entry, rows.layout)
            label = unpack_label(entry, rows.layout)
            left_leaf = workspace.leaves[index, 0] = find_leaf(row, left_child, tree.left, tree.splits, codes)
            right_leaf = find_leaf(row, left_child + 1, tree.left, tree.splits, codes)
            workspace.leaves[index, 1] = right_leaf
            delta = rows.weights[row] * (
                tree.unit_losses[left_leaf, label] - tree.unit_losses[right_leaf, label]
            )
            workspace.delta_rows[n_deltas] = row
            workspace.deltas[n_deltas] = delta
            n_deltas += delta != 0
            total += delta
            old_cost += delta * goes_left(
                codes[old_split["column"], row], old_split, tree.splits.subset_codes
            )

        # Costs are relative to that of the old split with all rows sent right.
        split_costs = tree.subtree_split_costs
        old_split_cost = split_costs[node] - split_costs[left_child] - split_costs[left_child + 1]
        action = KEEP_SPLIT
        best_cost = old_cost - _MIN_IMPROVEMENT
        if total - split_costs[node] + split_costs[left_child] < best_cost:
            action = USE_LEFT_CHILD
            best_cost = total - split_costs[node] + split_costs[left_child]
        if split_costs[left_child + 1] - split_costs[node] < best_cost:
            action = USE_RIGHT_CHILD
            best_cost = split_costs[left_child + 1] - split_costs[node]
        fallback_action = action

        new_split = decisions.splits.records[offset]
        for column in range(len(codes)):
            n_codes = rows.group.columns[column]["n_codes"]
            is_ordered = rows.group.columns[column]["is_ordered"]
            # Without a significance test, a subset of many categories would memorize the labels.
            if not is_ordered and n_codes > MAX_LOW_CARDINALITY + 1:
                continue
            sums = workspace.sums[:n_codes]
            _sum_deltas(codes[column], n_deltas, workspace, sums)
            if is_ordered:
                cost, bits, threshold, is_swapped = _find_threshold(sums)
            else:
                cost, bits = _evaluate_subset(sums)
                threshold, is_swapped = 0, False
            is_constrained = len(tree.monotonic_signs) > 0 and tree.monotonic_signs[column] != 0
            if is_constrained and (is_swapped or column != old_split["column"]):
                continue  # Only the old split is known to have the right direction.
            if column == old_split["column"]:
                bits = old_split["bits"]
            else:
                cost += tree.split_costs_by_bits[round(bits)] - old_split_cost
            if cost < best_cost:
                best_cost = cost - _MIN_IMPROVEMENT
                action = NEW_SPLIT_SWAPPED if is_swapped else NEW_SPLIT
                new_split["column"] = column
                new_split["bits"] = bits
                new_split["threshold"] = threshold
                new_split["missing_left"] = (sums[0] < 0) != is_swapped

        if action >= NEW_SPLIT:
            new_split["subset_start"] = new_split["subset_end"] = offset * MAX_LOW_CARDINALITY
            column = new_split["column"]
            if not rows.group.columns[column]["is_ordered"]:
                sums = workspace.sums[: rows.group.columns[column]["n_codes"]]
                _sum_deltas(codes[column], n_deltas, workspace, sums)
                _write_subset(
                    sums, old_split, tree.splits.subset_codes, new_split, decisions.splits.subset_codes
                )
            if tree.min_leaf_count > 1 and _has_small_leaf(
                entries, new_split, action == NEW_SPLIT_SWAPPED, decisions, tree, rows, workspace
            ):
                action = fallback_action
        decisions.actions[offset] = action


@inlined
def _sum_deltas(codes: Array, n_deltas: int, workspace: Workspace, sums: Array) -> None:
    for code in range(len(sums)):
        sums[code] = 0
    for index in range(n_deltas):
        sums[codes[workspace.delta_rows[index]]] += workspace.deltas[index]


@inlined
def _find_threshold(sums: Array) -> tuple[float, float, int, bool]:
    """Return the minimum cost, its bits and threshold, and whether the high codes go to the left subtree."""
    total = 0.0
    for code in range(1, len(sums)):
        total += sums[code]
    best_cost = math.inf
    best_threshold = previous_code = n_thresholds = 0
    is_swapped = False
    prefix = 0.0
    for code in range(1, len(sums)):
        if sums[code] != 0:
            if min(prefix, total - prefix) < best_cost:
                best_cost = min(prefix, total - prefix)
                is_swapped = total - prefix < prefix
                best_threshold = (previous_code + code) // 2 if previous_code else 0
            prefix += sums[code]
            n_thresholds += previous_code > 0
            previous_code = code
    return best_cost + min(sums[0], 0.0), math.log2(max(n_thresholds, 1)), best_threshold, is_swapped


@inlined
def _evaluate_subset(sums: Array) -> tuple[float, float]:
    """Return the cost and the bits of sending each category with a negative sum to the left subtree."""
    cost = 0.0
    n_categories = 0
    for value in sums:
        cost += min(value, 0.0)
        n_categories += value != 0
    return cost, max(n_categories - 1.0, 0.0)


@inlined
def _write_subset(
    sums: Array, old_split: Record, old_codes: Array, split: Record, subset_codes: Array
) -> None:
    """Fill the subset of `split`. A category whose sum is 0 keeps its side if the column is the same."""
    for code in range(len(sums)):
        stays_left = split["column"] == old_split["column"] and goes_left(code, old_split, old_codes)
        is_member = sums[code] < 0 or (sums[code] == 0 and stays_left)
        if code == 0:
            split["missing_left"] = is_member
        elif is_member:
            subset_codes[split["subset_end"]] = code
            split["subset_end"] += 1


@inlined
def _has_small_leaf(
    entries: Array,
    split: Record,
    is_swapped: bool,
    decisions: Decisions,
    tree: FixedTree,
    rows: Rows,
    workspace: Workspace,
) -> bool:
    """Return whether `split` would leave a leaf with some rows, but fewer than the minimum."""
    leaves = workspace.leaves
    for index, entry in enumerate(entries):
        row = unpack_row(entry, rows.layout)
        is_left = goes_left(rows.group.codes[split["column"], row], split, decisions.splits.subset_codes)
        leaves[index, 0] = leaves[index, 0] if is_left != is_swapped else leaves[index, 1]
        workspace.leaf_sizes[leaves[index, 0]] += rows.weights[row]
    has_small_leaf = False
    for index in range(len(entries)):
        has_small_leaf |= 0 < workspace.leaf_sizes[leaves[index, 0]] < tree.min_leaf_count
        workspace.leaf_sizes[leaves[index, 0]] = 0
    return has_small_leaf
