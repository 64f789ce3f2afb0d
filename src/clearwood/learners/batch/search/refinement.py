"""Refinement: choosing each split of a tree again, from the root down, given the subtrees below it."""

import numpy as np

from clearwood.learners.batch.scheduling import list_node_ranges
from clearwood.learners.batch.search import rerouting
from clearwood.learners.batch.search.graph import (
    CodedSplits,
    Level,
    SplitGraph,
    concatenate_splits,
)
from clearwood.learners.batch.search.growth import SearchSpace, regrow_tree
from clearwood.tree.evidence import MAX_LOW_CARDINALITY
from clearwood.tree.probabilities import compute_smoothed_probabilities
from clearwood.utils.arrays import Array

_MAX_PASSES = 5
_NEW_LEVELS_PER_PASS = 2


def refine_tree(tree: SplitGraph, space: SearchSpace) -> SplitGraph:
    """Return `tree` after as many passes of refinement as lower its cost."""
    cost = space.compute_cost(tree)
    for _ in range(_MAX_PASSES):
        refined = regrow_tree(tree, space, _Rerouter(tree, space).reroute_level, _NEW_LEVELS_PER_PASS)[0]
        refined = space.prune(refined)
        refined_cost = space.compute_cost(refined)
        if refined_cost >= cost:
            break
        tree = refined
        cost = refined_cost
    return tree


class _Rerouter:
    def __init__(self, tree: SplitGraph, space: SearchSpace) -> None:
        self._space = space
        self._old_splits = tree.splits
        self._left = np.append(tree.left, -1)  # The extra element serves source -1.
        objective = space.objective
        rows = space.finder.rows
        row_counts = tree.counts / objective.plan.count_per_row
        probabilities = compute_smoothed_probabilities(row_counts, tree.left, n_roots=1, smoothing=1.0)
        self._fixed_tree = rerouting.FixedTree(
            left=tree.left,
            splits=tree.splits,
            unit_losses=objective.compute_unit_losses(probabilities),
            subtree_split_costs=_sum_subtrees(
                tree, objective.compute_split_costs(tree.splits.records["bits"])
            ),
            split_costs_by_bits=objective.compute_split_costs(np.arange(MAX_LOW_CARDINALITY + 1.0)),
            min_leaf_count=space.finder.criterion.min_leaf_count,
            monotonic_signs=space.finder.criterion.monotonic_signs,
        )
        self._rows = rerouting.Rows(rows.group, rows.row_weights, rows.layout)
        self._workspaces = [
            rerouting.make_workspace(len(rows.labels), len(tree.left))
            for _ in range(space.finder.threads.count)
        ]

    def reroute_level(self, level: Level, sources: Array) -> tuple[Array, CodedSplits, Array]:
        """Implements `SplitChooser`. If a node is replaced by one of its children, `sources` is updated."""
        offsets = [np.empty(0, np.int64)]
        splits = [self._old_splits.take(offsets[0])]
        child_sources = [np.empty((0, 2), np.int64)]
        pending = np.flatnonzero(self._left[sources] >= 0)
        while len(pending):
            actions, new_splits = self._decide(level.take(pending), sources[pending])
            left = self._left[sources[pending]]
            is_unchanged = actions == rerouting.KEEP_SPLIT
            is_new = actions >= rerouting.NEW_SPLIT
            is_swapped = actions == rerouting.NEW_SPLIT_SWAPPED
            children = np.column_stack((left + is_swapped, left + ~is_swapped))
            offsets += [pending[is_unchanged], pending[is_new]]
            splits += [self._old_splits.take(left[is_unchanged] // 2), new_splits.take(is_new)]
            child_sources += [children[is_unchanged], children[is_new]]
            is_replaced = ~(is_unchanged | is_new)
            pending = pending[is_replaced]
            sources[pending] = (left + (actions == rerouting.USE_RIGHT_CHILD))[is_replaced]
            pending = pending[self._left[sources[pending]] >= 0]
        return np.concatenate(offsets), concatenate_splits(splits), np.concatenate(child_sources).reshape(-1)

    def _decide(self, level: Level, sources: Array) -> rerouting.Decisions:
        finder = self._space.finder
        decisions = rerouting.make_decisions(len(sources))

        def decide_range(thread: int, nodes: slice) -> None:
            rerouting.reroute_nodes(
                level=level,
                tree_nodes=sources,
                offsets=(nodes.start, nodes.stop),
                tree=self._fixed_tree,
                rows=self._rows,
                workspace=self._workspaces[thread],
                decisions=decisions,
            )

        node_ranges = list_node_ranges(level.sizes, finder.threads.count, finder.n_columns)
        finder.threads.run(decide_range, node_ranges, int(level.sizes.sum()) * finder.n_columns)
        return decisions


def _sum_subtrees(tree: SplitGraph, split_values: Array) -> Array:
    """Return, for each node of `tree`, the sum of `split_values` over its own split and all below it."""
    sums = [0.0] * len(tree.counts)
    for split, (node, value) in reversed(
        list(enumerate(zip(tree.parents.tolist(), split_values.tolist(), strict=True)))
    ):
        sums[node] = value + sums[2 * split + 1] + sums[2 * split + 2]
    return np.array(sums)
