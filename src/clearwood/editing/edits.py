"""The edits of a tree."""

import math
from numbers import Real
from typing import Any

import numpy as np

from clearwood.data.table import TrainingData, as_float64
from clearwood.editing.candidates import format_split
from clearwood.editing.nodes import (
    EncodedSplit,
    Node,
    get_encoded_split,
    remove_unreachable_branches,
    route_rows,
    unpack_nodes,
)
from clearwood.editing.rebuilding import list_shrunken_leaves, log_edit, make_plan, prune_model, recount_model
from clearwood.editing.regrowth import SubtreeLimits, compute_remaining_limits, grow_children, grow_node
from clearwood.editing.rounding import round_threshold
from clearwood.editing.rows import LabeledRows, group_rows_by_node, select_node_rows
from clearwood.editing.user_splits import UserSplit
from clearwood.exceptions import InputError, format_count
from clearwood.learners.batch.model import TreeModel
from clearwood.tree.costs import find_class_index

# The fraction of a node's rows that rounding its threshold may move.
DEFAULT_TOLERANCE = 0.01


def prune_node(model: TreeModel, node_id: int) -> TreeModel:
    model.check_node_id(node_id)
    nodes = unpack_nodes(model.tree)
    if not nodes[node_id].children:
        raise InputError(f"Node {node_id} is a leaf already.")
    nodes[node_id].make_leaf()
    return prune_model(model, nodes[0], f"Pruned node {node_id}")


def set_leaf_prediction(model: TreeModel, node_id: int, label: Any) -> TreeModel:
    model.check_node_id(node_id)
    if model.tree.left[node_id] >= 0:
        raise InputError(
            f"Node {node_id} is not a leaf. Prune it first, to give all of its rows one prediction."
        )
    class_index = find_class_index(model.schema.target, label, "label")
    edited = model.with_predictions(model.tree, model.overrides | {int(node_id): class_index})
    return log_edit(edited, f"Set leaf {node_id} to predict {model.schema.target.categories[class_index]}")


def refit_leaves(model: TreeModel, rows: LabeledRows) -> TreeModel:
    root = unpack_nodes(model.tree)[0]
    return recount_model(model, root, rows.read(model), rows, "Refitted the leaves")


def round_thresholds(model: TreeModel, rows: LabeledRows, tolerance: float) -> TreeModel:
    if not isinstance(tolerance, Real) or not 0 <= tolerance < 1:
        raise InputError(
            f"tolerance must be a fraction of a node's rows, from 0 to below 1; got {tolerance!r}."
        )
    data = rows.read(model)
    node_rows = group_rows_by_node(model, data, rows.threads)
    nodes = unpack_nodes(model.tree)

    def round_node(node: Node) -> None:
        split = node.split
        indices = node_rows.get_rows(node.source)
        values = as_float64(data.table.columns[split.column][indices])
        weights = data.weights[indices] if len(data.weights) else data.weights
        threshold = round_threshold(split.threshold, values, weights, tolerance)
        node.split = split._replace(threshold=threshold)

    columns = model.schema.columns
    numeric_nodes = [
        node
        for node in nodes
        if node.children
        and columns[node.split.column].column_type == "number"
        and not math.isnan(node.split.threshold)
    ]
    for node in numeric_nodes:  # Most nodes are small, so threads would only contend for the GIL.
        round_node(node)
    while leaves := list_shrunken_leaves(model, nodes[0], data, rows.threads):
        for ancestor in {ancestor for leaf in leaves for ancestor in model.list_ancestors(leaf)}:
            nodes[ancestor].split = get_encoded_split(model.tree, ancestor)
    n_rounded = sum(node.split != get_encoded_split(model.tree, node.source) for node in numeric_nodes)
    return recount_model(model, nodes[0], data, rows, f"Rounded {format_count(n_rounded, 'threshold')}")


def grow_subtree(
    model: TreeModel, node_id: int, rows: LabeledRows, max_depth: int | None, max_leaf_nodes: int | None
) -> TreeModel:
    """Replace the subtree of `node_id`. Without limits of its own, it gets what the model's leave to it."""
    model.check_node_id(node_id)
    data = rows.read(model, model.schema.used_indices)
    plan = make_plan(model, data)
    nodes = unpack_nodes(model.tree)
    limits = SubtreeLimits(max_depth, max_leaf_nodes)
    if max_depth is None and max_leaf_nodes is None:
        limits = compute_remaining_limits(model, node_id, plan.params)
    node_data = select_node_rows(model, node_id, data, rows.threads)
    n_leaves = grow_node(nodes[node_id], node_data, plan, limits, rows.threads)
    if n_leaves == 1:
        rows.progress.warn(f"No split of node {node_id} survived pruning, so it is a leaf.")
    description = f"Regrew node {node_id} to {format_count(n_leaves, 'leaf', 'leaves')}"
    return recount_model(model, nodes[0], data, rows, description)


def set_split(
    model: TreeModel, node_id: int, rows: LabeledRows, user_split: UserSplit, regrow: bool | None
) -> TreeModel:
    """Give `node_id` the split `user_split`. See `TreeClassifier.with_split` for its subtrees."""
    model.check_node_id(node_id)
    column = user_split.find_column_index(model.schema)
    nodes = unpack_nodes(model.tree)
    node = nodes[node_id]
    keeps_column = node.split.column == column
    if regrow is None:
        regrow = bool(node.children) and not keeps_column
    data = rows.read(model, model.schema.used_indices if regrow else [column])
    plan = make_plan(model, data)
    node_data = select_node_rows(model, node_id, data, rows.threads)
    old_split = node.split
    node.split = user_split.resolve(node_data, plan)
    if regrow or not keeps_column:
        node.children = [Node(), Node()]
    elif _has_swapped_branches(old_split, node.split, node_data):
        node.children.reverse()
    description = f"Split node {node_id} at {format_split(node.split, plan)}"
    if not regrow:
        remove_unreachable_branches(nodes[0], plan.schema)
    if leaves := list_shrunken_leaves(model, nodes[0], data, rows.threads):
        raise InputError(
            f"With this split, leaf {leaves[0]} breaks min_samples_leaf={plan.params.min_samples_leaf}. "
            f"Prune node {node_id} first, or regrow its subtrees."
        )
    if regrow:
        grow_children(
            node, node_data, plan, compute_remaining_limits(model, node_id, plan.params), rows.threads
        )
        description += " and regrew its children"
    return recount_model(model, nodes[0], data, rows, description)


def _has_swapped_branches(old_split: EncodedSplit, new_split: EncodedSplit, node_data: TrainingData) -> bool:
    """Return whether most rows change sides, as when the user lists the right branch's categories."""
    if not new_split.subset:
        return False
    old_leaves, new_leaves = (route_rows(split, node_data) for split in (old_split, new_split))
    return bool(np.mean(old_leaves != new_leaves) > 0.5)
