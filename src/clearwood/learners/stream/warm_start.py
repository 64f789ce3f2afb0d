"""Starting an online tree from a fitted batch tree."""

from dataclasses import replace

import numpy as np

from clearwood.data.schema import Schema
from clearwood.data.table import LARGE_INTEGER
from clearwood.exceptions import InputError
from clearwood.learners.stream.allocation import add_children, add_subset_code, free_histogram
from clearwood.learners.stream.budget import update_can_grow
from clearwood.learners.stream.online_tree import OnlineTree
from clearwood.learners.stream.state import ALL_ROWS
from clearwood.tree.nodes import Tree


def initialize_from_tree(online_tree: OnlineTree, tree: Tree, schema: Schema) -> None:
    """Copy the splits and leaf counts of `tree`, which has `schema`, into the empty `online_tree`."""
    grower = online_tree.grower
    nodes = grower.nodes
    _load_columns(online_tree, tree, schema)
    online_tree.set_target(schema.target)
    classes = schema.target.categories
    has_all_classes = all(online_tree.add_class(label) for label in classes)
    if not has_all_classes or not update_can_grow(grower.state, len(tree.left)):
        raise InputError(
            "initial_tree is too large for this memory_limit. Increase memory_limit, or prune the tree."
        )
    count_indices = [*(online_tree.target.get_code(label) - 1 for label in classes), -1]
    grower.class_totals[count_indices] = [*tree.counts[0], tree.counts[0].sum()]
    free_histogram(grower.histograms.free_indices, nodes.records[0])
    grower.reserve(n_pairs=tree.n_leaves - 1, n_histograms=0, n_codes=len(tree.subset_codes))
    state = grower.state
    pool_indices = np.zeros(len(tree.left), np.int64)
    for node, left_child in enumerate(tree.left.tolist()):
        pool_index = int(pool_indices[node])
        if left_child < 0:
            nodes.counts[pool_index, ALL_ROWS, count_indices] = [*tree.counts[node], tree.counts[node].sum()]
            continue
        column = int(tree.column[node])
        missing_left = bool(tree.missing_left[node])
        first = add_children(state, pool_index, column)
        if column in online_tree.schema.encoders:
            for code in [*tree.get_subset(node), 0] if missing_left else tree.get_subset(node):
                add_subset_code(state.control[0], state.subset_codes, state.nodes[pool_index], code)
        pool_indices[left_child : left_child + 2] = first, first + 1
        origin = online_tree.schema.origins.get(column, 0)
        nodes.records["threshold"][pool_index] = tree.get_exact_threshold(node) - origin
        nodes.records["missing_left"][pool_index] = missing_left
    grower.activate_leaves(pool_indices[tree.left < 0].tolist())
    grower.control["n_leaves"] = tree.n_leaves
    grower.set_costs(online_tree.compute_costs(online_tree.target))


def _load_columns(online_tree: OnlineTree, tree: Tree, schema: Schema) -> None:
    # A batch tree stores no categories for its unused columns, so their types are inferred again.
    columns = tuple(
        replace(column, column_type="ignored") if column.is_categorical and not column.categories else column
        for column in schema.columns
    )
    # Integers that float64 cannot represent are stored as offsets from one of the column's thresholds.
    is_large = (np.abs(tree.threshold) >= LARGE_INTEGER) & (np.abs(tree.threshold) < 2**64)
    origins = dict(zip(tree.column[is_large].tolist(), map(int, tree.threshold[is_large]), strict=True))
    online_tree.schema.load_columns(columns, [origins.get(index, 0) for index in range(len(columns))])
    online_tree.sync_column_types()
    online_tree.grower.has_missing[:] = [
        index not in schema.non_null_columns for index in range(len(columns))
    ]
