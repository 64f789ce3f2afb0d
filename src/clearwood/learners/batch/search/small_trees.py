"""The search for a tree with few leaves: optimal pruning, refinement, and top-k search."""

from clearwood.learners.batch.search.graph import SplitGraph
from clearwood.learners.batch.search.growth import SearchSpace, grow_alternatives, grow_greedily
from clearwood.learners.batch.search.refinement import refine_tree

# The number of alternative splits of a node at each depth, by the maximum depth.
_WIDTHS_BY_DEPTH = {1: (1,), 2: (16, 1), 3: (8, 4, 1), 4: (8, 4, 2, 1), 5: (6, 3, 2, 1, 1)}
# The same if only the number of leaves is limited. Deeper nodes have one split.
_LEAF_BUDGET_WIDTHS = (6, 2, 2)
# With more, the class counts of all alternatives would take too much memory.
_MAX_TOP_K_CLASSES = 512


def search_small_tree(space: SearchSpace) -> SplitGraph:
    """Return the cheapest tree that is found in `space`, which has a budget of leaves."""
    max_leaves = space.max_leaves or 2**space.max_depth
    tree = refine_tree(space.prune(grow_greedily(space)), space)
    if space.finder.rows.n_classes > _MAX_TOP_K_CLASSES:
        return tree
    # A node with a small fraction of the average leaf's loss is not worth its alternatives.
    min_cost = space.compute_cost(tree) / (4 * max_leaves)
    graph = grow_alternatives(space, _choose_widths(space.max_depth, max_leaves), min_cost)
    top_k_tree = refine_tree(space.prune(graph), space)
    return min(tree, top_k_tree, key=space.compute_cost)


def _choose_widths(max_depth: int, max_leaves: int) -> tuple[int, ...]:
    if 2**max_depth <= 2 * max_leaves and max_depth in _WIDTHS_BY_DEPTH:
        return _WIDTHS_BY_DEPTH[max_depth]
    n_levels = 2 * (max_leaves - 1).bit_length() - 1
    return (_LEAF_BUDGET_WIDTHS + (1,) * n_levels)[: max(n_levels, len(_LEAF_BUDGET_WIDTHS))]
