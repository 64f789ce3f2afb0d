"""Copying an online tree to the immutable `Tree` that batch training also produces."""

import math
from dataclasses import replace

import numpy as np

from clearwood.data.incremental import IncrementalSchema
from clearwood.learners.stream.leaf_predictors import compute_priors, compute_probabilities, is_idle
from clearwood.learners.stream.online_tree import OnlineTree
from clearwood.learners.stream.state import ALL_ROWS, N_POWERS, NAIVE_BAYES_POWERS, PROBABILITY
from clearwood.tree.leaf_models import LeafModel
from clearwood.tree.nodes import Tree, TreeStructure
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel


def take_snapshot(online_tree: OnlineTree, *, majority_leaves: bool) -> tuple[Tree, Array]:
    """Return the tree and each node's leaf predictor. The tree's probabilities omit naive Bayes."""
    grower = online_tree.grower
    nodes = grower.nodes
    nodes_by_depth = nodes.list_nodes_by_depth(0)
    pool_indices = np.concatenate(nodes_by_depth)
    structure = _restore_threshold_origins(nodes.to_structure(pool_indices), online_tree.schema)
    left = structure.left
    is_split = left >= 0
    node_counts = nodes.counts[pool_indices]
    _sum_child_counts(node_counts, left, [len(indices) for indices in nodes_by_depth])
    records = nodes.records[pool_indices]
    predictors = np.where(is_split | majority_leaves, 0, records["leaf_predictor"]).astype(np.int64)
    idle_mask = is_idle(records, node_counts[:, ALL_ROWS, -1], grower.class_totals[-1], grower.n_rows)
    predictors[idle_mask] %= N_POWERS
    probabilities = np.empty((len(pool_indices), grower.n_classes))
    _fill_priors(
        node_counts=node_counts,
        class_totals=grower.class_totals,
        predictors=predictors,
        class_scores=grower.make_workspace().class_scores,
        probabilities=probabilities,
    )
    counts = node_counts[:, ALL_ROWS, :-1].copy()
    weighted_counts = counts * grower.class_weights
    entropy_bits = _compute_x_log_x(weighted_counts.sum(axis=1)) - _compute_x_log_x(weighted_counts).sum(
        axis=1
    )
    tree = Tree(
        **vars(structure),
        counts=counts,
        probabilities=probabilities,
        predicted_class=grower.costs.choose_classes(probabilities),
        gain=np.where(is_split, entropy_bits - entropy_bits[left] - entropy_bits[left + 1], 0.0),
    )
    return tree, predictors


def _sum_child_counts(node_counts: Array, left: Array, n_nodes_by_depth: list[int]) -> None:
    """Replace the counts of each internal node, which stopped at its split, by the sum of its children's."""
    stop = len(left)
    for n_nodes in reversed(n_nodes_by_depth):
        indices = np.arange(stop - n_nodes, stop)
        parents = indices[left[indices] >= 0]
        node_counts[parents] = node_counts[left[parents]] + node_counts[left[parents] + 1]
        stop -= n_nodes


def _compute_x_log_x(counts: Array) -> Array:
    return counts * np.log2(np.maximum(counts, 1e-300))


@kernel
def _fill_priors(
    node_counts: Array, class_totals: Array, predictors: Array, class_scores: Array, probabilities: Array
) -> None:
    """Write `probabilities`, float64 (nodes, classes), by the prior of each of `predictors`, int64 (nodes,).

    The other arrays are as in `OnlineTreeState` and `RowWorkspace`.
    """
    n_classes = probabilities.shape[1]
    for node in range(len(node_counts)):
        compute_priors(node_counts[node], class_totals, class_scores, n_classes)
        compute_probabilities(predictors[node], class_scores, n_classes)
        for label in range(n_classes):
            probabilities[node, label] = class_scores[PROBABILITY, label]


def _restore_threshold_origins(structure: TreeStructure, schema: IncrementalSchema) -> TreeStructure:
    """Return `structure` with exact integer thresholds on the columns that are stored as offsets or times."""
    thresholds = structure.threshold.copy()
    remainders = structure.threshold_remainder.copy()
    for column in structure.list_used_columns():
        if column in schema.origins or schema.columns[column].time_unit:
            for node in np.flatnonzero((structure.column == column) & np.isfinite(thresholds)).tolist():
                exact_threshold = math.floor(thresholds[node]) + schema.origins.get(column, 0)
                thresholds[node] = exact_threshold
                remainders[node] = exact_threshold - int(float(exact_threshold))
    return replace(structure, threshold=thresholds, threshold_remainder=remainders)


def to_leaf_model(predictor: int) -> LeafModel:
    uses_recent_rows, power_index = divmod(predictor, N_POWERS)
    return LeafModel(bool(uses_recent_rows), NAIVE_BAYES_POWERS[power_index])
