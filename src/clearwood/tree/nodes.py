"""The fitted tree, as flat arrays."""

from dataclasses import dataclass

import numpy as np

from clearwood.utils.arrays import Array

type Threshold = int | float

# float64 represents every integer of smaller magnitude exactly.
EXACT_FLOAT_LIMIT = 2**53


@dataclass(frozen=True)
class TreeStructure:
    """The splits of a tree, in breadth-first order. A node's right child follows its left child.

    At a numeric split, a row goes left if its value is at most the threshold; with a NaN threshold, no
    value goes left. At a categorical split, it goes left if its code is in the node's subset. A missing
    value goes left if `missing_left` is True.
    """

    left: Array  # int64 (nodes,): the left child's index; -1 at a leaf
    column: Array  # int64 (nodes,): -1 at a leaf
    threshold: Array  # float64 (nodes,)
    threshold_remainder: Array  # int64 (nodes,): a large integer threshold minus its float64 rounding
    missing_left: Array  # bool (nodes,)
    subset_starts: Array  # int64 (nodes + 1,): offsets into `subset_codes`
    subset_codes: Array  # int32: ascending within a node

    def get_exact_threshold(self, node: int) -> Threshold:
        threshold = float(self.threshold[node])
        if self.threshold_remainder[node]:
            return int(threshold) + int(self.threshold_remainder[node])
        return threshold

    def get_subset(self, node: int) -> list[int]:
        return self.subset_codes[self.subset_starts[node] : self.subset_starts[node + 1]].tolist()

    def list_used_columns(self) -> list[int]:
        return np.bincount(self.column[self.left >= 0]).nonzero()[0].tolist()

    def compute_depth(self) -> int:
        """Return the number of splits on the longest path from a root to a leaf."""
        n_roots = len(self.left) - 2 * int((self.left >= 0).sum())
        last_left_child = np.maximum.accumulate(self.left)
        depth = 0
        level_end = n_roots
        while level_end < len(self.left):
            depth += 1
            level_end = last_left_child[level_end - 1] + 2
        return depth


@dataclass(frozen=True)
class Tree(TreeStructure):
    """The splits, with each node's training statistics and prediction."""

    counts: Array  # float64 (nodes, classes): the training rows, weighted by sample_weight
    probabilities: Array  # float64 (nodes, classes)
    predicted_class: Array  # int64 (nodes,): the predicted class index
    gain: Array  # float64 (nodes,): the decrease in weighted impurity

    @property
    def n_leaves(self) -> int:
        return int((self.left < 0).sum())

    def compute_importances(self, n_columns: int) -> Array:
        """Return each column's fraction of the total gain."""
        is_split = self.left >= 0
        split_gains = np.maximum(self.gain[is_split], 0)
        column_gains = np.bincount(self.column[is_split], split_gains, n_columns).astype(np.float64)
        return column_gains / column_gains.sum() if column_gains.any() else column_gains

    def is_valid(self, category_counts: Array, n_classes: int) -> bool:
        """Return whether kernels can traverse these arrays, which may be untrusted, within their bounds.

        `category_counts` has the number of categories of each column.
        """
        if not self._has_valid_shapes_and_dtypes(n_classes):
            return False
        split_nodes = np.flatnonzero(self.left >= 0)
        subset_sizes = np.diff(self.subset_starts)
        return bool(
            len(self.left) == 2 * len(split_nodes) + 1
            and (self.left[split_nodes] == 1 + 2 * np.arange(len(split_nodes))).all()
            and (self.left[split_nodes] > split_nodes).all()
            and ((self.column >= 0) == (self.left >= 0)).all()
            and (self.column >= -1).all()
            and (self.column < len(category_counts)).all()
            and ((self.predicted_class >= 0) & (self.predicted_class < n_classes)).all()
            and self.subset_starts[0] == 0
            and (subset_sizes >= 0).all()
            and self.subset_starts[-1] == len(self.subset_codes)
            and (self.subset_codes > 0).all()
            and (
                self.subset_codes <= np.repeat(np.append(category_counts, 0)[self.column], subset_sizes)
            ).all()
        )

    def _has_valid_shapes_and_dtypes(self, n_classes: int) -> bool:
        n_nodes = len(self.left)
        expectations = [
            (self.left, (n_nodes,), "i"),
            (self.column, (n_nodes,), "i"),
            (self.threshold, (n_nodes,), "f"),
            (self.threshold_remainder, (n_nodes,), "i"),
            (self.missing_left, (n_nodes,), "b"),
            (self.subset_starts, (n_nodes + 1,), "i"),
            (self.subset_codes, (self.subset_codes.size,), "i"),
            (self.counts, (n_nodes, n_classes), "f"),
            (self.probabilities, (n_nodes, n_classes), "f"),
            (self.predicted_class, (n_nodes,), "i"),
            (self.gain, (n_nodes,), "f"),
        ]
        return all(
            array.shape == shape and array.dtype.kind == dtype_kind
            for array, shape, dtype_kind in expectations
        )


def compute_left_children(is_split: Array, n_roots: int = 1) -> Array:
    """Return each node's left child, or -1 at a leaf, from the mask `is_split` in breadth-first order."""
    return np.where(is_split, n_roots + 2 * (np.cumsum(is_split) - 1), -1)
