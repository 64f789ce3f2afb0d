"""Applying a pruning result, which is a bool mask `keeps_split` of the nodes that are not made leaves."""

from dataclasses import replace

import numpy as np

from clearwood.learners.batch.grown_tree import GrownTree
from clearwood.tree.nodes import compute_left_children
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel


def find_reachable_splits(left: Array, keeps_split: Array) -> Array:
    """Return a mask of the split nodes that are in `keeps_split` together with all their ancestors."""
    is_split = keeps_split & (left >= 0)
    _clear_descendants_of_leaves(left, is_split)
    return is_split


@kernel
def _clear_descendants_of_leaves(left: Array, is_split: Array) -> None:
    """Clear `is_split`, bool (nodes,), below each node where it is False. `left` is int64 (nodes,)."""
    for node in range(len(left)):
        if left[node] >= 0 and not is_split[node]:
            is_split[left[node]] = is_split[left[node] + 1] = False


def find_reachable_nodes(left: Array, is_split: Array) -> Array:
    """Return a mask of the roots and of the children of the nodes in `is_split`."""
    has_split_parent = np.repeat(is_split[left >= 0], 2)
    n_roots = len(left) - len(has_split_parent)
    return np.concatenate((np.ones(n_roots, np.bool_), has_split_parent))


def extract_subtree(grown: GrownTree, keeps_split: Array) -> tuple[GrownTree, Array]:
    """Return `grown` pruned to the splits in `keeps_split`, and the original index of each of its nodes."""
    is_split = find_reachable_splits(grown.left, keeps_split)
    nodes = np.flatnonzero(find_reachable_nodes(grown.left, is_split))
    n_roots = len(nodes) - 2 * int(np.count_nonzero(is_split))
    left = compute_left_children(is_split[nodes], n_roots)
    splits = grown.splits[nodes]
    splits["column"][left < 0] = -1
    subset_sizes = np.diff(grown.subset_starts)
    subtree = replace(
        grown,
        counts=grown.counts[nodes],
        left=left,
        splits=splits,
        subset_starts=np.concatenate(([0], np.cumsum(np.where(is_split, subset_sizes, 0)[nodes]))),
        subset_codes=grown.subset_codes[np.repeat(is_split, subset_sizes)],
    )
    return subtree, nodes
