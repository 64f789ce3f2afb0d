"""From the splits of one level to its children. Kernels do this, as it is most of a small tree's time."""

from typing import NamedTuple

import numpy as np

from clearwood.learners.batch.splits import Splits
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel


class Children(NamedTuple):
    """The children of the frontier's nodes that have a split. A right child follows its left sibling."""

    parents: Array  # int64 (splits,): indices in the frontier
    counts: Array  # int64 (2 * splits, classes)


def make_children(counts: Array, splits: Splits) -> Children:
    """Return the children that `splits` give the nodes with `counts`, int64 (nodes, classes)."""
    parents = (splits.records["column"] >= 0).nonzero()[0]
    child_counts = np.empty((2 * len(parents), counts.shape[1]), np.int64)
    _write_child_counts(counts, splits.left_counts, parents, child_counts)
    return Children(parents, child_counts)


@kernel
def _write_child_counts(counts: Array, left_counts: Array, parents: Array, child_counts: Array) -> None:
    for index in range(len(parents)):
        parent = parents[index]
        for label in range(counts.shape[1]):
            child_counts[2 * index, label] = left_counts[parent, label]
            child_counts[2 * index + 1, label] = counts[parent, label] - left_counts[parent, label]


def find_impure_nodes(counts: Array, min_size: int) -> Array:
    """Return a mask of the nodes with two or more classes and a total count of at least `min_size`."""
    is_impure = np.empty(len(counts), np.bool_)
    _write_impure_mask(counts, min_size, is_impure)
    return is_impure


@kernel
def _write_impure_mask(counts: Array, min_size: int, is_impure: Array) -> None:
    for node in range(len(counts)):
        size = n_classes = 0
        for label in range(counts.shape[1]):
            size += counts[node, label]
            n_classes += counts[node, label] > 0
        is_impure[node] = n_classes > 1 and size >= min_size


def make_expand_mask(splits: Array, parents: Array, is_expanded: Array) -> Array:
    """Return `is_expanded`, which is by child, as bool (nodes, 2).

    In `splits`, SPLIT (nodes,), set the column of each node without an expanded child to -1.
    """
    expand_mask = np.zeros((len(splits), 2), np.bool_)
    _write_expand_mask(splits, parents, is_expanded, expand_mask)
    return expand_mask


@kernel
def _write_expand_mask(splits: Array, parents: Array, is_expanded: Array, expand_mask: Array) -> None:
    for index in range(len(parents)):
        parent = parents[index]
        expand_mask[parent, 0] = is_expanded[2 * index]
        expand_mask[parent, 1] = is_expanded[2 * index + 1]
        if not (expand_mask[parent, 0] or expand_mask[parent, 1]):
            splits[parent]["column"] = -1
