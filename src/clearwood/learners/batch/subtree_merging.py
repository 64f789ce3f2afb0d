"""Merging subtrees that were grown separately with the tree above them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from clearwood.learners.batch.grown_tree import GrownTree, ValueLookup
from clearwood.tree.nodes import compute_left_children
from clearwood.utils.arrays import Array


class SubtreeMerger:
    """Collects the subtrees that replace leaves of `top`.

    A subtree outlives its attribute lists, so the values at its boundary ids are copied. A negative
    boundary id i then refers to a column's copied value -1 - i.
    """

    def __init__(self, top: GrownTree, is_categorical: Array) -> None:
        self.n_nodes = len(top.left)
        self._top = top
        self._is_categorical = is_categorical
        self._trees = [top]
        # For each node of `top`: itself, or the root that replaces it. Nodes are numbered through all trees.
        self._replacements = np.arange(self.n_nodes)
        self._copied_values: dict[int, list[Array]] = defaultdict(list)

    def add_subtrees(self, leaves: Array, subtrees: GrownTree) -> None:
        """Replace `leaves` of the top tree by the roots of `subtrees`, whose splits are modified."""
        splits = subtrees.splits
        for column in np.unique(splits["column"][splits["column"] >= 0]).tolist():
            if self._is_categorical[column]:
                continue
            nodes = np.flatnonzero(splits["column"] == column)
            for field in ("low", "high"):
                n_copied = sum(map(len, self._copied_values[column]))
                self._copied_values[column].append(subtrees.look_up_values(column, splits[field][nodes]))
                splits[field][nodes] = -1 - n_copied - np.arange(len(nodes))
        self._replacements[leaves] = self.n_nodes + np.arange(len(leaves))
        left = np.where(subtrees.left >= 0, subtrees.left + self.n_nodes, -1)
        # Replacing the lookup drops the last reference to the subtrees' lists.
        self._trees.append(replace(subtrees, left=left, look_up_values=self._top.look_up_values))
        self.n_nodes += len(left)

    def merge(self) -> GrownTree:
        left = np.concatenate([tree.left for tree in self._trees])
        order = self._compute_breadth_first_order(left)

        unordered_sizes = np.concatenate([np.diff(tree.subset_starts) for tree in self._trees])
        unordered_starts = np.cumsum(unordered_sizes) - unordered_sizes
        subset_sizes = unordered_sizes[order]
        subset_starts = np.concatenate(([0], np.cumsum(subset_sizes)))
        code_shifts = np.repeat(unordered_starts[order] - subset_starts[:-1], subset_sizes)
        code_order = code_shifts + np.arange(subset_starts[-1])
        return GrownTree(
            counts=np.concatenate([tree.counts for tree in self._trees])[order],
            left=compute_left_children(left[order] >= 0),
            splits=np.concatenate([tree.splits for tree in self._trees])[order],
            subset_starts=subset_starts,
            subset_codes=np.concatenate([tree.subset_codes for tree in self._trees])[code_order],
            look_up_values=_make_merged_lookup(self._top.look_up_values, self._copied_values),
        )

    def _compute_breadth_first_order(self, left: Array) -> Array:
        replacements = np.concatenate((self._replacements, np.arange(len(self._replacements), self.n_nodes)))
        nodes_by_depth = [replacements[:1]]
        while len(nodes_by_depth[-1]):
            left_children = left[nodes_by_depth[-1]]
            children = (left_children[left_children >= 0, None] + [0, 1]).reshape(-1)
            nodes_by_depth.append(replacements[children])
        return np.concatenate(nodes_by_depth)


def _make_merged_lookup(top_lookup: ValueLookup, copied_values: dict[int, list[Array]]) -> ValueLookup:
    def look_up_values(column: int, boundary_ids: Array) -> Array:
        is_in_top = boundary_ids >= 0
        top_values = top_lookup(column, boundary_ids[is_in_top])
        indices = np.where(is_in_top, np.cumsum(is_in_top) - 1, len(top_values) - 1 - boundary_ids)
        return np.ma.concatenate([top_values, *copied_values[column]])[indices]

    return look_up_values
