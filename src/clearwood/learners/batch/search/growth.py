"""Growing graphs on coded rows: greedily, or with several alternative splits at each node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from clearwood.learners.batch.constraints import find_reversed_splits
from clearwood.learners.batch.objective import Objective
from clearwood.learners.batch.search.graph import (
    CodedSplits,
    GraphBuilder,
    Level,
    SplitGraph,
    concatenate_splits,
    make_root_level,
    partition_level,
)
from clearwood.learners.batch.search.knapsack import select_splits
from clearwood.learners.batch.search.split_finder import SplitFinder
from clearwood.learners.batch.splits import Splits
from clearwood.utils.arrays import Array, sum_rows

# From this many candidates, the last two are the best splits of the first one's children.
_MIN_LOOKAHEAD_WIDTH = 4

# Takes a level, and each node's source: its node in an old tree, or -1 below that tree's leaves. Returns the
# offsets of the nodes that get a split, those splits, and the sources of their children.
type SplitChooser = Callable[[Level, Array], tuple[Array, CodedSplits, Array]]


@dataclass(frozen=True, kw_only=True)
class SearchSpace:
    """The rows, the objective and the limits of a search."""

    finder: SplitFinder
    objective: Objective
    max_depth: int
    max_leaves: int | None

    def compute_cost(self, tree: SplitGraph) -> float:
        return self.objective.compute_tree_cost(tree.counts, tree.left, tree.splits.records["bits"])

    def prune(self, graph: SplitGraph, leaf_penalties: Array | float = 0.0) -> SplitGraph:
        """Return the cheapest tree in `graph` within the limits. `leaf_penalties` are by node."""
        records = graph.splits.records
        leaf_costs = self.objective.compute_allowed_leaf_costs(graph.counts) + leaf_penalties
        split_costs = self.objective.compute_split_costs(records["bits"])
        if len(signs := self.finder.criterion.monotonic_signs):
            split_signs = np.where(records["threshold"] > 0, signs[records["column"]], 0)
            split_costs[find_reversed_splits(graph.counts[1::2], graph.counts[2::2], split_signs)] = np.inf
        return graph.select(select_splits(graph.parents, leaf_costs, split_costs, self.max_leaves))

    def find_splittable_nodes(self, level: Level, min_cost: float = 0.0) -> Array:
        """Return a mask of the impure nodes of `level` whose loss exceeds `min_cost` and that of a split."""
        is_splittable = self.objective.compute_leaf_costs(level.counts) > max(min_cost, self.objective.alpha)
        is_splittable &= sum_rows(level.counts) >= 2 * self.finder.criterion.min_leaf_count
        return is_splittable & (sum_rows(np.sign(level.counts)) > 1)

    def find_greedy_splits(self, level: Level, depth: int) -> tuple[Array, CodedSplits]:
        """Return the offsets of the nodes of `level` that have a split, and the best split of each."""
        if depth + 1 == self.max_depth and len(level.nodes):
            _, splits = self.finder.find_top_splits(level, 1, self._score_by_objective)
        else:
            splits = self.finder.find_best_splits(level)
        return self.finder.encode_splits(level, splits)

    def _score_by_objective(self, counts: Array, splits: Splits) -> Array:
        """Score splits whose children will be leaves, for which the objective is known."""
        right_counts = (counts - splits.left_counts.reshape(-1, *counts.shape)).reshape(-1, counts.shape[1])
        costs = self.objective.compute_leaf_costs(splits.left_counts)
        costs += self.objective.compute_leaf_costs(right_counts)
        costs += self.objective.compute_split_costs(splits.records["bits"])
        return np.where(splits.records["column"] >= 0, -costs, -np.inf)


def grow_greedily(space: SearchSpace) -> SplitGraph:
    """Return the greedy tree, without the nodes that pruning would almost surely remove."""
    level = make_root_level(space.finder.rows)
    builder = GraphBuilder(space.finder.rows, level)
    for depth in range(space.max_depth):
        level = level.take(space.find_splittable_nodes(level))
        if space.max_leaves and len(level.nodes) > space.max_leaves:
            order = np.argsort(-space.objective.compute_leaf_costs(level.counts), kind="stable")
            level = level.take(np.sort(order[: space.max_leaves]))
        if len(level.nodes) == 0:
            break
        offsets, splits = space.find_greedy_splits(level, depth)
        level = builder.add_splits(level.take(offsets), splits)
    return builder.build()


def regrow_tree(
    tree: SplitGraph, space: SearchSpace, choose_splits: SplitChooser, n_new_levels: int
) -> tuple[SplitGraph, Array]:
    """Rebuild `tree` with `choose_splits`, and grow its leaves. Also return a mask of the new splits."""
    left = np.append(tree.left, -1)  # The extra element serves source -1.
    level = make_root_level(space.finder.rows)
    builder = GraphBuilder(space.finder.rows, level)
    sources = np.zeros(1, np.int64)
    new_depths = np.zeros(1, np.int64)  # below a leaf of `tree`
    is_new: list[bool] = []
    for depth in range(space.max_depth):
        old_offsets, old_splits, child_sources = choose_splits(level, sources)
        can_grow = (left[sources] < 0) & (new_depths < n_new_levels)
        leaves = np.flatnonzero(can_grow & space.find_splittable_nodes(level))
        indices, new_splits = space.find_greedy_splits(level.take(leaves), depth)
        new_offsets = leaves[indices]
        offsets = np.append(old_offsets, new_offsets)
        if len(offsets) == 0:
            break
        level = builder.add_splits(level.take(offsets), concatenate_splits([old_splits, new_splits]))
        is_new += [False] * len(old_offsets) + [True] * len(new_offsets)
        sources = np.append(child_sources, np.full(2 * len(new_offsets), -1))
        new_depths = np.repeat(np.append(new_depths[old_offsets], new_depths[new_offsets] + 1), 2)
    return builder.build(), np.array(is_new, np.bool_)


def grow_alternatives(space: SearchSpace, widths: Sequence[int], min_cost: float) -> SplitGraph:
    """Return a graph with up to `widths[depth]` splits at each node whose loss exceeds `min_cost`."""
    level = make_root_level(space.finder.rows)
    builder = GraphBuilder(space.finder.rows, level)
    for depth, width in enumerate(widths[: space.max_depth]):
        level = level.take(space.find_splittable_nodes(level, min_cost))
        if len(level.nodes) == 0:
            break
        if width == 1 or depth + 1 == space.max_depth:
            offsets, splits = space.find_greedy_splits(level, depth)
        else:
            offsets, splits = _find_alternatives(space.finder, level, width)
        level = builder.add_splits(level.take(offsets), splits)
    return builder.build()


def _find_alternatives(finder: SplitFinder, level: Level, width: int) -> tuple[Array, CodedSplits]:
    """Return up to `width` splits for each node of `level`, and the offset of each split's node."""
    n_column_splits = width - 2 if width >= _MIN_LOOKAHEAD_WIDTH else width
    top_offsets, top_splits = finder.find_top_splits(level, n_column_splits)
    indices, splits = finder.encode_splits(level.take(top_offsets), top_splits)
    offsets = top_offsets[indices]
    if n_column_splits == width:
        return offsets, splits
    # The best split of a child is often a better parent, and may be on the same column.
    parents, first_indices = np.unique(offsets, return_index=True)
    children = partition_level(level.take(parents), splits.take(first_indices), finder.rows)
    child_splits = finder.find_best_splits(children)
    child_splits.records["column"][child_splits.records["score"] <= 0] = -1
    child_offsets, promoted_splits = finder.encode_splits(children, child_splits)
    return np.append(offsets, parents[child_offsets // 2]), concatenate_splits([splits, promoted_splits])
