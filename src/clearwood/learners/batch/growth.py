"""The growth loop of every batch algorithm: breadth first, over attribute lists in any storage."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from clearwood.exceptions import InputError
from clearwood.learners.batch.children import find_impure_nodes, make_children, make_expand_mask
from clearwood.learners.batch.grown_tree import GrownTree, ValueLookup
from clearwood.learners.batch.splits import SPLIT, Splits, Subsets
from clearwood.learners.batch.subtree_merging import SubtreeMerger
from clearwood.tree.impurity import Frontier, SplitCriterion, make_frontier
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress

# Ranges of the frontier, each with its own lists.
type NodeGroups = Iterator[tuple[slice, AttributeLists]]


class AttributeLists(Protocol):
    """The storage of the rows. Nodes are numbered within the frontier, which initially is the roots."""

    def find_splits(self, frontier: Frontier) -> Splits:
        """Return the best split of each node of `frontier`."""

    def write_subsets(self, frontier: Frontier, splits: Splits, subsets: Subsets) -> None:
        """Fill `subsets.codes` for the categorical splits among `splits`."""

    def apply_splits(self, splits: Array, subsets: Subsets, expand_mask: Array) -> None:
        """Make the children in `expand_mask`, bool (nodes, 2), the next frontier, in that order.

        In `splits`, SPLIT (nodes,), a node with no such child has column -1.
        """

    def look_up_values(self, column: int, boundary_ids: Array) -> Array:
        """Return the values of `column` at `boundary_ids`, from the "low" or "high" field of splits."""

    def split_off_node_groups(self) -> NodeGroups | None:
        """Return ranges of the frontier, each with its own lists, if it is time to finish in memory."""


@dataclass(frozen=True, kw_only=True)
class GrowthLimits:
    max_depth: int | None = None
    max_leaves: int | None = None
    # Maps class counts, (nodes, classes), to a mask of the nodes whose split could survive pruning.
    can_survive_pruning: Callable[[Array], Array] | None = None
    # Prunes the subtrees that are finished in memory, so that only what can survive is held until the end.
    prune_subtrees: Callable[[GrownTree], GrownTree] | None = None
    # A branch ends after this many consecutive splits whose gain does not exceed their MDL penalty.
    max_no_gain_splits: int | None = None
    # More nodes would exceed the memory limit.
    max_nodes: int | None = None


def grow_tree(
    lists: AttributeLists,
    root_counts: Array,
    is_categorical: Array,
    criterion: SplitCriterion,
    limits: GrowthLimits,
    progress: Progress,
    stopping_state: _StoppingState | None = None,
) -> GrownTree:
    """Split every node that is impure and within `limits`.

    `root_counts` is int64 (roots, classes), and `is_categorical` is bool (columns,). A `stopping_state`
    makes the roots continue the paths of a larger tree.
    """
    state = stopping_state or _StoppingState.from_roots(len(root_counts), limits)
    builder = _TreeBuilder(root_counts, is_categorical)
    nodes = np.arange(len(root_counts))
    counts = root_counts
    node_groups = None
    while len(nodes) and state.depth != limits.max_depth:
        node_groups = lists.split_off_node_groups()
        if node_groups is not None:
            break
        progress.report_step(
            f"Growing level {state.depth + 1}: {len(nodes):,} open of {builder.n_nodes:,} nodes"
        )
        frontier = make_frontier(counts, criterion)
        splits = lists.find_splits(frontier)
        records = splits.records
        if state.depth == 0:  # Deeper nodes are checked before they join the frontier.
            records["column"][~_find_splittable_nodes(counts, criterion, limits)] = -1
        subset_starts = builder.compute_subset_starts(records)
        subsets = Subsets(subset_starts, np.empty(subset_starts[-1], np.int32))
        if len(subsets.codes):
            lists.write_subsets(frontier, splits, subsets)

        parents, child_counts = make_children(counts, splits)
        parent_records = records.take(parents)
        first_child = builder.n_nodes
        builder.add_level(nodes[parents], parent_records, subsets.codes, child_counts)

        is_splittable = _find_splittable_nodes(child_counts, criterion, limits)
        is_expanded = state.advance(parents, parent_records["score"], is_splittable)
        expanded_children = is_expanded.nonzero()[0]
        nodes = first_child + expanded_children
        counts = child_counts.take(expanded_children, axis=0)
        if limits.max_nodes is not None and builder.n_nodes > limits.max_nodes:
            raise InputError(
                f"The tree exceeds the memory limit at depth {state.depth}. Increase the limit, or bound "
                "the tree with max_depth, max_leaf_nodes or min_samples_leaf."
            )
        if len(nodes):
            expand_mask = make_expand_mask(records, parents, is_expanded)
            lists.apply_splits(records, subsets, expand_mask)

    grown = builder.build(lists.look_up_values)
    if node_groups is None:
        return grown
    merger = SubtreeMerger(grown, is_categorical)
    for roots, group_lists in node_groups:
        progress.report_step(
            f"Finishing in memory: nodes {roots.start + 1:,} to {roots.stop:,} of {len(nodes):,}"
        )
        group_limits = replace(limits, max_nodes=limits.max_nodes and limits.max_nodes - merger.n_nodes)
        subtrees = grow_tree(
            group_lists,
            counts[roots],
            is_categorical,
            criterion,
            group_limits,
            Progress(),
            state.select(roots),
        )
        if limits.prune_subtrees:
            subtrees = limits.prune_subtrees(subtrees)
        merger.add_subtrees(nodes[roots], subtrees)
        del group_lists, subtrees  # Both hold this group's rows, which must be freed before the next is read.
    return merger.merge()


def _find_splittable_nodes(counts: Array, criterion: SplitCriterion, limits: GrowthLimits) -> Array:
    is_splittable = find_impure_nodes(counts, min_size=2 * criterion.min_leaf_count)
    if limits.can_survive_pruning:
        is_splittable &= limits.can_survive_pruning(counts)
    return is_splittable


class _TreeBuilder:
    """Collects the nodes of a tree, one level at a time."""

    def __init__(self, root_counts: Array, is_categorical: Array) -> None:
        self.n_nodes = self._n_roots = len(root_counts)
        self._has_subset = np.append(is_categorical, False)  # The extra element serves column -1.
        self._has_categorical_column = bool(is_categorical.any())
        self._counts = [root_counts]
        self._parents = [np.empty(0, np.int64)]
        self._splits = [np.empty(0, SPLIT)]
        self._subset_codes = [np.empty(0, np.int32)]

    def compute_subset_starts(self, splits: Array) -> Array:
        starts = np.zeros(len(splits) + 1, np.int64)
        if self._has_categorical_column:
            np.add.accumulate(self._has_subset[splits["column"]] * splits["low"], out=starts[1:])
        return starts

    def add_level(self, parents: Array, splits: Array, subset_codes: Array, child_counts: Array) -> None:
        """Split the nodes `parents`. `child_counts` has two rows for each, the left child first."""
        self._parents.append(parents)
        self._splits.append(splits)
        self._subset_codes.append(subset_codes)
        self._counts.append(child_counts)
        self.n_nodes += len(child_counts)

    def build(self, look_up_values: ValueLookup) -> GrownTree:
        """Return the tree. This consumes the builder."""
        parents = np.concatenate(self._parents)
        left = np.full(self.n_nodes, -1, np.int64)
        left[parents] = self._n_roots + 2 * np.arange(len(parents))
        splits = np.zeros(self.n_nodes, SPLIT)
        splits["column"] = -1
        splits[parents] = np.concatenate(self._splits, dtype=SPLIT)
        subset_starts = self.compute_subset_starts(splits)
        return GrownTree(
            counts=_concatenate_and_free(self._counts),
            left=left,
            splits=splits,
            subset_starts=subset_starts,
            subset_codes=np.concatenate(self._subset_codes),
            look_up_values=look_up_values,
        )


def _concatenate_and_free(arrays: list[Array]) -> Array:
    """Concatenate `arrays`, removing each from the list as it is copied, so that none is held twice."""
    end = sum(map(len, arrays))
    result = np.empty((end, arrays[0].shape[1]), arrays[0].dtype)
    while arrays:
        start = end - len(arrays[-1])
        result[start:end] = arrays.pop()
        end = start
    return result


@dataclass(kw_only=True)
class _StoppingState:
    """The state of the stopping rules that depend on the path to each node of the frontier."""

    limits: GrowthLimits
    no_gain_counts: Array  # int64 (nodes,): the consecutive splits without gain at the end of the path
    min_path_scores: Array  # float64 (nodes,): the lowest split score on the path
    # The highest `max_leaves` - 1 minimum path scores of all splits so far, in ascending order.
    top_path_scores: Array = field(default_factory=lambda: np.empty(0))
    depth: int = 0

    @classmethod
    def from_roots(cls, n_roots: int, limits: GrowthLimits) -> _StoppingState:
        return cls(
            limits=limits,
            no_gain_counts=np.zeros(n_roots, np.int64),
            min_path_scores=np.full(n_roots, np.inf),
        )

    def select(self, nodes: slice) -> _StoppingState:
        """Return the state of the range `nodes` of the frontier, to grow it separately."""
        return replace(
            self, no_gain_counts=self.no_gain_counts[nodes], min_path_scores=self.min_path_scores[nodes]
        )

    def advance(self, parents: Array, scores: Array, is_splittable: Array) -> Array:
        """Move to the children of `parents`, whose splits have `scores`.

        Return a mask of the children that join the next frontier, among those in `is_splittable`.
        """
        limits = self.limits
        self.depth += 1
        if self.depth == limits.max_depth:
            return np.zeros_like(is_splittable)
        is_expanded = is_splittable.copy()
        if limits.max_no_gain_splits:
            no_gain_counts = np.repeat(np.where(scores <= 0, self.no_gain_counts[parents] + 1, 0), 2)
            is_expanded &= no_gain_counts < limits.max_no_gain_splits
        if limits.max_leaves:
            # Best-first growth makes splits in descending order of the lowest score on their path.
            max_splits = limits.max_leaves - 1
            path_scores = np.minimum(self.min_path_scores[parents], scores)
            self.top_path_scores = np.sort(np.concatenate((self.top_path_scores, path_scores)))[-max_splits:]
            child_path_scores = np.repeat(path_scores, 2)
            if len(self.top_path_scores) == max_splits:
                is_expanded &= child_path_scores >= self.top_path_scores[0]
            is_expanded &= self.depth < max_splits
            self.min_path_scores = child_path_scores[is_expanded]
        if limits.max_no_gain_splits:
            self.no_gain_counts = no_gain_counts[is_expanded]
        return is_expanded
