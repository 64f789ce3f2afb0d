"""The storage of a mutable tree: growing its arrays, and reading its nodes in order."""

from dataclasses import dataclass, field

import numpy as np

from clearwood.learners.stream.index_stack import list_indices, make_index_stack
from clearwood.learners.stream.state import ALL_ROWS, NODE_DTYPE, SUBSET_MASK_BITS, make_empty_nodes
from clearwood.tree.nodes import TreeStructure, compute_left_children
from clearwood.utils.arrays import Array


@dataclass(eq=False)
class NodePool:
    """Nodes are allocated in adjacent pairs. The second node of a root's pair is unused."""

    records: Array = field(default_factory=lambda: make_empty_nodes(0))
    counts: Array = field(default_factory=lambda: np.zeros((0, 2, 1)))  # `OnlineTreeState.node_counts`
    subset_codes: Array = field(default_factory=lambda: np.zeros(16, np.int32))
    free_pairs: Array = field(default_factory=lambda: make_index_stack([], 0))

    @property
    def n_in_use(self) -> int:
        return len(self.records) - 2 * self.free_pairs.item(0)

    def reserve_pairs(self, n_pairs: int) -> None:
        """Grow the arrays, if fewer than `n_pairs` are free."""
        if n_pairs <= self.free_pairs[0]:
            return
        old_size = len(self.records)
        n_added = max(old_size // 8 * 2 + 32, 2 * n_pairs)
        new_size = old_size + n_added
        self.records = np.concatenate((self.records, make_empty_nodes(n_added)), dtype=NODE_DTYPE)
        self.counts = np.concatenate((self.counts, np.zeros((n_added, *self.counts.shape[1:]))))
        added_pairs = range(new_size - 2, old_size - 2, -2)
        self.free_pairs = make_index_stack([*added_pairs, *list_indices(self.free_pairs)], new_size // 2)

    def compact_subset_codes(self, n_extra_codes: int) -> int:
        """Drop the codes of freed nodes, leave capacity for `n_extra_codes`, and return the filled length."""
        starts = self.records["subset_start"]
        ends = self.records["subset_end"]
        sizes = ends - starts
        used_codes = self.subset_codes[_concatenate_ranges(starts, sizes)]
        n_codes = len(used_codes)
        self.subset_codes = np.zeros(2 * (n_codes + n_extra_codes), np.int32)
        self.subset_codes[:n_codes] = used_codes
        ends[:] = np.cumsum(sizes)
        starts[:] = ends - sizes
        return n_codes

    def list_nodes_by_depth(self, root: int) -> list[Array]:
        """Return the node indices of the subtree at `root`, as one array for each depth."""
        nodes_by_depth = [np.array([root])]
        while True:
            left_children = self.records["left"][nodes_by_depth[-1]]
            left_children = left_children[left_children >= 0]
            if not len(left_children):
                return nodes_by_depth
            nodes_by_depth.append(np.column_stack((left_children, left_children + 1)).ravel())

    def count_leaves(self, root: int) -> int:
        n_nodes = sum(map(len, self.list_nodes_by_depth(root)))
        return (n_nodes + 1) // 2

    def find_path(self, node: int) -> list[int]:
        """Return the node indices from the root of its tree or alternate tree down to `node`."""
        path = [node]
        parents = self.records["parent"]
        while (parent := parents.item(path[-1])) >= 0:
            path.append(parent)
        return path[::-1]

    def rank_by_priority(self, n_rows: int, *, include_inactive: bool) -> Array:
        """Return the nodes that have histograms, by descending errors per row of the stream, now at `n_rows`.

        `include_inactive` adds the leaves that have no histogram.
        """
        records = self.records
        is_candidate = records["histogram_index"] >= 0
        if include_inactive:
            is_candidate |= (records["left"] < 0) & records["in_use"]
            is_candidate[1] = False  # The unused node of the root's pair.
        candidates = np.flatnonzero(is_candidate)
        counts = self.counts[candidates, ALL_ROWS]
        n_errors = counts[:, -1] - counts[:, :-1].max(axis=1, initial=0)
        priorities = (n_errors + 1) / (n_rows + 1 - records["start_row"][candidates])
        return candidates[np.argsort(-priorities, kind="stable")]

    def to_structure(self, node_indices: Array) -> TreeStructure:
        """Return the splits of `node_indices`, which list a tree in breadth-first order."""
        records = self.records[node_indices]
        n_nodes = len(node_indices)
        is_split = records["left"] >= 0
        mask_bytes = records["subset_mask"].astype("<u8").view(np.uint8)
        mask_bits = np.unpackbits(mask_bytes, bitorder="little").reshape(-1, SUBSET_MASK_BITS)
        small_code_nodes, bit_indices = np.nonzero(mask_bits[:, 1:])
        sizes = records["subset_end"] - records["subset_start"]
        large_codes = self.subset_codes[_concatenate_ranges(records["subset_start"], sizes)]
        codes = np.concatenate((bit_indices + 1, large_codes))
        code_nodes = np.concatenate((small_code_nodes, np.repeat(np.arange(n_nodes), sizes)))
        return TreeStructure(
            left=compute_left_children(is_split),
            column=records["column"].astype(np.int64),
            threshold=np.where(is_split & ~records["is_categorical"], records["threshold"], np.nan),
            threshold_remainder=np.zeros(n_nodes, np.int64),
            missing_left=records["missing_left"].copy(),
            subset_starts=np.append(0, np.cumsum(np.bincount(code_nodes, minlength=n_nodes))),
            subset_codes=codes[np.argsort(code_nodes, kind="stable")].astype(np.int32),
        )


def _concatenate_ranges(starts: Array, sizes: Array) -> Array:
    """Return range(start, start + size) for each of `starts` and `sizes`, in one array."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
