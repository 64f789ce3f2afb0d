"""The rows of every node of a tree, from the leaf of each row."""

import numpy as np

from clearwood.utils.arrays import Array
from clearwood.utils.counting import count_occurrences


class LeafRanges:
    """Ranks the leaves of a tree from left to right, so that each node has a range of them."""

    def __init__(self, left: Array) -> None:
        children = left.tolist()
        sizes = [1] * len(children)
        for node in reversed(np.flatnonzero(left >= 0).tolist()):
            sizes[node] = sizes[children[node]] + sizes[children[node] + 1]
        starts = [0] * len(children)
        for node in np.flatnonzero(left >= 0).tolist():
            starts[children[node]] = starts[node]
            starts[children[node] + 1] = starts[node] + sizes[children[node]]
        self.n_leaves = sizes[0]
        self.starts = np.array(starts)
        self.ends = self.starts + sizes


class NodeRows:
    def __init__(self, ranges: LeafRanges, leaves: Array) -> None:
        self._ranges = ranges
        # NumPy sorts small integers by radix.
        self.leaf_ranks = ranges.starts.astype(np.min_scalar_type(ranges.n_leaves))[leaves]
        self._order = np.argsort(self.leaf_ranks, kind="stable")
        self._bounds = np.append(0, np.cumsum(count_occurrences(self.leaf_ranks, ranges.n_leaves)))

    def get_rows(self, node: int) -> Array:
        return self._order[self._bounds[self._ranges.starts[node]] : self._bounds[self._ranges.ends[node]]]

    def count_rows(self, nodes: Array) -> Array:
        return self._bounds[self._ranges.ends[nodes]] - self._bounds[self._ranges.starts[nodes]]

    def draw_rows(self, nodes: Array, generator: np.random.Generator) -> Array:
        """Return a random row of each of `nodes`."""
        return self._order[
            self._bounds[self._ranges.starts[nodes]] + generator.integers(self.count_rows(nodes))
        ]
