"""Training a new subtree with a model's parameters."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clearwood.data.table import TrainingData
from clearwood.editing.nodes import Node, route_rows, unpack_nodes
from clearwood.learners.batch.in_memory import DEFAULT_SIZES
from clearwood.learners.batch.model import TreeModel
from clearwood.learners.batch.params import TreeParams
from clearwood.learners.batch.plan import TrainingPlan
from clearwood.learners.batch.sample import MAX_SAMPLE_ROWS
from clearwood.learners.batch.search.node_rows import LeafRanges
from clearwood.learners.batch.training import InMemoryRows, train_tree
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads


class SubtreeLimits(NamedTuple):
    max_depth: int | None
    max_leaves: int | None


def compute_remaining_limits(model: TreeModel, node_id: int, params: TreeParams) -> SubtreeLimits:
    """Return what the limits of `params` leave to a new subtree at `node_id`: at least one split."""
    ranges = LeafRanges(model.tree.left)
    n_other_leaves = ranges.n_leaves - int(ranges.ends[node_id] - ranges.starts[node_id])
    depth = len(model.list_ancestors(node_id))
    return SubtreeLimits(
        max_depth=None if params.max_depth is None else max(params.max_depth - depth, 1),
        max_leaves=None if params.max_leaf_nodes is None else max(params.max_leaf_nodes - n_other_leaves, 2),
    )


def grow_children(
    node: Node, data: TrainingData, plan: TrainingPlan, limits: SubtreeLimits, threads: Threads
) -> None:
    """Train the subtrees below the split of `node`. They share the leaves of `limits` by their losses."""
    branches = route_rows(node.split, data) - 1
    losses = plan.costs.compute_min_cost(data.count_classes(branches, 2) / data.count_per_row) + 1
    child_depth = None if limits.max_depth is None else limits.max_depth - 1
    n_free_leaves = limits.max_leaves
    fraction = losses.min() / losses.sum()
    for branch in np.argsort(losses, kind="stable"):  # The second child gets the leaves that the first left.
        max_leaves = n_free_leaves and max(round(n_free_leaves * fraction), 1)
        child_data = data.take(np.flatnonzero(branches == branch))
        n_leaves = grow_node(
            node.children[branch], child_data, plan, SubtreeLimits(child_depth, max_leaves), threads
        )
        n_free_leaves = n_free_leaves and n_free_leaves - n_leaves
        fraction = 1


def grow_node(
    node: Node, data: TrainingData, plan: TrainingPlan, limits: SubtreeLimits, threads: Threads
) -> int:
    """Train the subtree of `node` on `data`, with the parameters of `plan`. Return its number of leaves."""
    params = plan.params
    class_weight = params.class_weight
    if isinstance(class_weight, str):  # The classes are balanced over all rows, and not within the node.
        class_weight = dict(
            zip(plan.schema.target.categories, (1 / np.maximum(plan.class_counts, 1)).tolist(), strict=True)
        )
    min_samples_leaf = math.ceil(plan.criterion.min_leaf_count / plan.count_per_row)
    params = replace(
        params,
        max_depth=limits.max_depth,
        max_leaf_nodes=limits.max_leaves,
        min_samples_leaf=min_samples_leaf,
        class_weight=class_weight,
    )
    rows = InMemoryRows(
        schema=plan.schema,
        class_counts=data.count_classes()[0],
        count_per_row=data.count_per_row,
        max_nodes=None,
        data=data,
        threads=threads,
        sizes=DEFAULT_SIZES,
        max_sample_rows=MAX_SAMPLE_ROWS,
    )
    tree = train_tree(rows, params, None, threads, Progress())
    subtree = unpack_nodes(tree, is_new=True)[0]
    node.split = subtree.split
    node.children = subtree.children
    return tree.n_leaves
