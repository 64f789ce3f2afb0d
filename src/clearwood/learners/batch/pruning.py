"""Pruning methods. Each returns `keeps_split`, a bool mask of the nodes that are not made leaves.

The mask is arbitrary below a pruned node. In the kernels, `left` is int64 (nodes,), costs are float64
(nodes,), and masks are bool (nodes,).
"""

import heapq
import math
from collections.abc import Callable

import numpy as np

from clearwood.learners.batch.grown_tree import GrownTree
from clearwood.tree.costs import Costs
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel

# Total costs within this relative tolerance are equal, and the smaller tree wins.
COST_TOLERANCE = 1e-11
_BLOCK_ELEMENTS = 2**16
# The options of partial MDL pruning, in the order in which they win ties.
_DROP_RIGHT = 0
_DROP_LEFT = 1
_DROP_NEITHER = 2


def apply_in_blocks(function: Callable[[Array], Array], counts: Array, count_per_row: float | Array) -> Array:
    """Return function(counts / unit), computed by block: with many classes, `counts` dominates memory."""
    block_size = max(_BLOCK_ELEMENTS // counts.shape[1], 1)
    starts = range(0, len(counts) or 1, block_size)
    return np.concatenate([function(counts[start : start + block_size] / count_per_row) for start in starts])


def find_min_cost_subtree(left: Array, leaf_costs: Array, split_costs: Array | float) -> Array:
    """Select the subtree that minimizes the sum of its nodes' `leaf_costs` and `split_costs`."""
    keeps_split = np.zeros(len(left), np.bool_)
    _prune_bottom_up(
        left,
        subtree_costs=leaf_costs.astype(np.float64),
        split_costs=np.zeros(len(left)) + split_costs,
        keeps_split=keeps_split,
    )
    return keeps_split


@kernel
def _prune_bottom_up(left: Array, subtree_costs: Array, split_costs: Array, keeps_split: Array) -> None:
    """Fill `keeps_split`. `subtree_costs` starts as each node's cost as a leaf, and ends as its minimum."""
    for node in range(len(left) - 1, -1, -1):
        if left[node] >= 0:
            cost = split_costs[node] + subtree_costs[left[node]] + subtree_costs[left[node] + 1]
            if cost < subtree_costs[node] * (1 - COST_TOLERANCE):
                subtree_costs[node] = cost
                keeps_split[node] = True


def sum_leaf_counts(left: Array, leaf_counts: Array) -> Array:
    """Return the class counts of every node, from `leaf_counts`, of which only the leaves are read."""
    counts = leaf_counts.copy()
    _write_parent_counts(left, counts)
    return counts


@kernel
def _write_parent_counts(left: Array, counts: Array) -> None:
    """Set each split node's `counts`, int64 (nodes, classes), to the sum of its children's."""
    for node in range(len(left) - 1, -1, -1):
        if left[node] >= 0:
            for label in range(counts.shape[1]):
                counts[node, label] = counts[left[node], label] + counts[left[node] + 1, label]


def compute_parents(left: Array) -> Array:
    """Return each node's parent. The root is its own parent."""
    return np.concatenate(([0], np.repeat(np.flatnonzero(left >= 0), 2)))


def compute_label_bits(counts: Array) -> Array:
    """Return the bits that encode each node's labels, under a Dirichlet prior of 1 / classes."""
    bits = np.empty(len(counts))
    _write_label_bits(counts, bits)
    return bits


@kernel
def _write_label_bits(counts: Array, bits: Array) -> None:
    """Fill `bits`, float64 (nodes,), from `counts`, float64 (nodes, classes)."""
    prior = 1 / counts.shape[1]
    log_gamma_prior = math.lgamma(prior)
    for node in range(len(counts)):
        total = log_likelihood = 0.0
        for count in counts[node]:
            if count > 0:
                total += count
                log_likelihood += math.lgamma(count + prior) - log_gamma_prior
        bits[node] = (math.lgamma(total + 1) - log_likelihood) / math.log(2)


def compute_split_overhead_bits(n_columns: int) -> float:
    """Return the bits that encode a split's column and its two new nodes, without its threshold or subset."""
    return math.log2(max(n_columns, 1)) + 2


def can_reduce_description_length(counts: Array, n_columns: int) -> Array:
    """Return whether the ideal split, which isolates the majority class, would compress each node."""
    majority_counts = np.zeros_like(counts)
    majority_counts[:, 0] = counts.max(axis=1)
    ideal_bits = compute_label_bits(majority_counts) + compute_split_overhead_bits(n_columns)
    return compute_label_bits(counts) > ideal_bits


def find_best_first_splits(grown: GrownTree, max_leaves: int) -> Array:
    """Select the splits that growth would make up to `max_leaves` if it always took the highest score."""
    left = grown.left.tolist()
    scores = grown.splits["score"].tolist()
    keeps_split = np.zeros(len(left), np.bool_)
    heap = [(-scores[0], 0)] if left[0] >= 0 else []
    for _ in range(max_leaves - 1):
        if not heap:
            break
        _, node = heapq.heappop(heap)
        keeps_split[node] = True
        for child in (left[node], left[node] + 1):
            if left[child] >= 0:
                heapq.heappush(heap, (-scores[child], child))
    return keeps_split


def compute_sliq_split_bits(grown: GrownTree, is_categorical: Array) -> Array:
    """Return SLIQ's cost of each split: 1 if numeric, and otherwise ln(splits on its column in `grown`)."""
    columns = grown.splits["column"]
    split_counts = np.bincount(columns[columns >= 0], minlength=len(is_categorical))
    column_bits = np.where(is_categorical, np.log(np.maximum(split_counts, 1)), 1.0)
    return np.append(column_bits, 0.0)[columns]  # The extra element serves column -1.


def prune_mdl_full(left: Array, counts: Array, costs: Costs, split_bits: Array) -> Array:
    """Apply SLIQ's full pruning: a node is a leaf or keeps both children, which takes one bit to encode."""
    return find_min_cost_subtree(left, 1 + costs.compute_min_cost(counts), 1 + split_bits)


def prune_mdl_partial(
    left: Array, counts: Array, costs: Costs, split_bits: Array, *, allows_new_leaves: bool
) -> tuple[Array, Array]:
    """Apply SLIQ's partial pruning: a node keeps one child, both or, with `allows_new_leaves`, neither.

    Also return a mask of the dropped children, whose rows get their parent's prediction.
    """
    node_bits = 2.0 if allows_new_leaves else math.log2(3)
    predictions = costs.choose_classes(counts / counts.sum(axis=1, keepdims=True))
    dropped_costs = costs.compute_cost(predictions[compute_parents(left)], counts)
    leaf_costs = node_bits + costs.compute_min_cost(counts)
    if not allows_new_leaves:
        leaf_costs[left >= 0] = np.inf
    keeps_split, is_dropped = np.zeros((2, len(left)), np.bool_)
    _prune_children_bottom_up(
        left,
        subtree_costs=leaf_costs,
        split_costs=node_bits + split_bits,
        dropped_costs=dropped_costs,
        keeps_split=keeps_split,
        is_dropped=is_dropped,
    )
    return keeps_split & ~is_dropped, is_dropped


@kernel
def _prune_children_bottom_up(
    left: Array,
    subtree_costs: Array,
    split_costs: Array,
    dropped_costs: Array,
    keeps_split: Array,
    is_dropped: Array,
) -> None:
    """As `_prune_bottom_up`, but a split may drop one child, at that child's cost in `dropped_costs`."""
    for node in range(len(left) - 1, -1, -1):
        left_child = left[node]
        if left_child < 0:
            continue
        right_child = left_child + 1
        for option in (_DROP_RIGHT, _DROP_LEFT, _DROP_NEITHER):
            cost = split_costs[node]
            cost += dropped_costs[left_child] if option == _DROP_LEFT else subtree_costs[left_child]
            cost += dropped_costs[right_child] if option == _DROP_RIGHT else subtree_costs[right_child]
            if cost < subtree_costs[node] * (1 - COST_TOLERANCE):
                subtree_costs[node] = cost
                keeps_split[node] = True
                is_dropped[left_child] = option == _DROP_LEFT
                is_dropped[right_child] = option == _DROP_RIGHT
