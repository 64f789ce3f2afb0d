"""The mean prediction below each node, which reason codes and SHAP values measure changes from."""

import numpy as np

from clearwood.tree.nodes import Tree
from clearwood.utils.arrays import Array


def compute_branch_fractions(tree: Tree) -> Array:
    """Return float64 (nodes,): each node's fraction of its parent's training rows, and 1 for the root.

    If neither sibling has a row, each gets one half.
    """
    sibling_rows = tree.counts[1:].sum(axis=1).reshape(-1, 2)
    parent_rows = sibling_rows.sum(axis=1, keepdims=True)
    fractions = np.full_like(sibling_rows, 0.5)
    np.divide(sibling_rows, parent_rows, out=fractions, where=parent_rows > 0)
    return np.append(1.0, fractions)


def compute_expected_values(tree: Tree) -> Array:
    """Return float64 (nodes, classes): the mean of the leaves' probabilities over each node's training rows.

    An internal node's own probabilities would not do: after smoothing, both children can exceed them.
    """
    fractions = compute_branch_fractions(tree)[:, None]
    values = tree.probabilities.copy()
    for parents in reversed(_list_splits_by_depth(tree)):
        left = tree.left[parents]
        right = left + 1
        values[parents] = fractions[left] * values[left] + fractions[right] * values[right]
    return values


def _list_splits_by_depth(tree: Tree) -> list[Array]:
    levels = []
    splits = np.flatnonzero(tree.left[:1] >= 0)
    while len(splits):
        levels.append(splits)
        children = np.arange(tree.left[splits[0]], tree.left[splits[-1]] + 2)
        splits = children[tree.left[children] >= 0]
    return levels
