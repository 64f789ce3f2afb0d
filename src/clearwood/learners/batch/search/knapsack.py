"""Optimal pruning of a graph of splits to a budget of leaves."""

import numpy as np

from clearwood.learners.batch.pruning import COST_TOLERANCE, find_min_cost_subtree
from clearwood.learners.batch.search.graph import compute_left_from_parents
from clearwood.learners.batch.subtrees import find_reachable_splits
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel

# The exact method takes time in proportion to the square of the budget.
_MAX_EXACT_LEAVES = 64
_SPLIT_COST_GROWTH = 2**0.125


def select_splits(parents: Array, leaf_costs: Array, split_costs: Array, max_leaves: int | None) -> Array:
    """Return a mask of the splits of the cheapest tree with at most `max_leaves`, in a graph.

    `parents` is as in `SplitGraph`. Without a small budget, the graph must be a tree.
    """
    if max_leaves is None or max_leaves > _MAX_EXACT_LEAVES:
        is_selected = select_cheapest_splits(parents, leaf_costs, split_costs)
        while max_leaves and is_selected.sum() >= max_leaves:
            split_costs = split_costs * _SPLIT_COST_GROWTH
            is_selected = select_cheapest_splits(parents, leaf_costs, split_costs)
        return is_selected
    max_leaves = min(max_leaves, len(parents) + 1)
    costs = np.repeat(leaf_costs[:, None], max_leaves, axis=1)
    choices = np.full((len(leaf_costs), max_leaves, 2), -1, np.int32)
    _fill_cost_table(parents, split_costs, costs, choices)
    is_selected = np.zeros(len(parents), np.bool_)
    stack = [(0, max_leaves - 1)]
    while stack:
        node, budget = stack.pop()
        split, left_budget = choices[node, budget].tolist()
        if split >= 0:
            is_selected[split] = True
            stack += [(2 * split + 1, left_budget), (2 * split + 2, budget - 1 - left_budget)]
    return is_selected


def select_cheapest_splits(parents: Array, leaf_costs: Array, split_costs: Array | float) -> Array:
    """Return a mask of the splits of a tree's cheapest subtree."""
    left = compute_left_from_parents(parents)
    node_split_costs = np.zeros(len(left))
    node_split_costs[parents] = split_costs
    return find_reachable_splits(left, find_min_cost_subtree(left, leaf_costs, node_split_costs))[parents]


@kernel
def _fill_cost_table(parents: Array, split_costs: Array, costs: Array, choices: Array) -> None:
    """Lower `costs[node, budget]` from the node's cost as a leaf to its minimum with `budget` splits at most.

    `choices[node, budget]` receives the split that gives it, and the budget of that split's left child.
    """
    for split in range(len(parents) - 1, -1, -1):
        node = parents[split]
        for budget in range(1, costs.shape[1]):
            for left_budget in range(budget):
                right_cost = costs[2 * split + 2, budget - 1 - left_budget]
                cost = split_costs[split] + costs[2 * split + 1, left_budget] + right_cost
                # On a tie, the leaf wins, and then the first of the node's splits.
                factor = 1 + COST_TOLERANCE if choices[node, budget, 0] > split else 1 - COST_TOLERANCE
                if cost < costs[node, budget] * factor:
                    costs[node, budget] = cost
                    choices[node, budget, 0] = split
                    choices[node, budget, 1] = left_budget
