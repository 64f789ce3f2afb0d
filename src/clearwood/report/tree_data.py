"""The JSON data from which static/nodes.js builds a tree's nodes and rules.

Each number has a text too, so that the page rounds it as the text exports do.
"""

from typing import Any

import numpy as np

from clearwood.evaluation.metrics import LeafMetrics
from clearwood.evaluation.results import Evaluation
from clearwood.evaluation.tables import format_rate, format_weight
from clearwood.export.formatting import quote_value
from clearwood.export.graphs import get_class_color
from clearwood.export.node_statistics import select_rate_class
from clearwood.export.paths import DecisionPath, extend_path
from clearwood.export.readable import ROOT_CONDITION, ConditionFormatter
from clearwood.learners.base import Model
from clearwood.utils.arrays import Array


def make_tree_data(
    model: Model, formatter: ConditionFormatter, evaluation: Evaluation | None
) -> dict[str, Any]:
    """Return the classes and, under "nodes", lists that are indexed by node."""
    tree = model.tree_view
    assert tree is not None
    labels = [quote_value(label) for label in model.schema.target.categories]
    is_binary = len(labels) == 2
    positive_index = model.positive_class_index
    node_ids = range(len(tree.left))
    predicted_indices = tree.predicted_class.tolist()
    rate_indices = [select_rate_class(len(labels), positive_index, index) for index in predicted_indices]
    probabilities = tree.probabilities[node_ids, rate_indices]
    row_counts = tree.counts.sum(axis=1).tolist()
    observed_rates = [
        count / row_count if row_count else None
        for count, row_count in zip(tree.counts[node_ids, rate_indices].tolist(), row_counts, strict=True)
    ]
    shades = _compute_risk_shades(probabilities) if is_binary else probabilities
    conditions, clauses = _format_conditions(formatter)
    leaf_models = model.leaf_models
    nodes = {
        "leftChild": tree.left.tolist(),
        "splitColumn": tree.column.tolist(),
        "condition": conditions,
        "clause": clauses,
        "classIndex": predicted_indices,
        "method": [leaf_models[node].describe_in_full() if node in leaf_models else "" for node in node_ids],
        "shade": shades.round(2).tolist(),
        "probability": probabilities.tolist(),
        "probabilityText": list(map(format_rate, probabilities.tolist())),
        "observedRate": observed_rates,
        "observedRateText": list(map(format_rate, observed_rates)),
        "rowCount": row_counts,
        "rowCountText": list(map(format_weight, row_counts)),
    }
    if evaluation is not None:
        nodes["scored"] = _list_scored_statistics(model, evaluation, len(node_ids))
    leaf_class_indices = set(tree.predicted_class[tree.left < 0].tolist())
    return {
        "positiveClass": labels[positive_index] if is_binary else None,
        "classes": [
            {"label": label, "color": get_class_color(index), "hasRules": index in leaf_class_indices}
            for index, label in enumerate(labels)
        ],
        "nodes": nodes,
    }


def _compute_risk_shades(probabilities: Array) -> Array:
    """Map the root's probability to 0, the lowest to -1 and the highest to 1, so that rare events show."""
    differences = probabilities - probabilities[0]
    return differences / np.where(differences > 0, differences.max(), -differences.min() or 1)


def _format_conditions(formatter: ConditionFormatter) -> tuple[list[str], list[str]]:
    """Return each node's condition as its box states it, and as a rule's clause if that differs.

    A rule has the last clause of each column on its path, so the data stays linear in the node count.
    """
    tree = formatter.tree
    conditions = [ROOT_CONDITION] * len(tree.left)
    clauses = [""] * len(tree.left)
    left_children = tree.left.tolist()
    split_columns = tree.column.tolist()
    stack: list[tuple[int, DecisionPath]] = [(0, {})]
    while stack:
        node, path = stack.pop()
        left_child = left_children[node]
        if left_child < 0:
            continue
        column_index = split_columns[node]
        context = path.get(column_index)
        for child in (left_child, left_child + 1):
            child_path = extend_path(path, tree, formatter.schema, node, goes_left=child == left_child)
            condition = child_path[column_index]
            text = formatter.format_condition(column_index, condition, context)
            conditions[child] = text
            # A box omits the categories that its ancestors exclude, and a rule must state them.
            if context is not None and context.codes:
                text = formatter.format_condition(column_index, condition)
            if formatter.is_disjunction(column_index, condition):
                text = f"({text})"
            if text != conditions[child]:
                clauses[child] = text
            stack.append((child, child_path))
    return conditions, clauses


def shows_scored_positive_rate(model: Model, evaluation: Evaluation) -> bool:
    """Return whether a leaf's accuracy determines its positive rate: two classes, and no unseen one."""
    return len(model.schema.target.categories) == len(evaluation.classes) == 2


def _list_scored_statistics(
    model: Model, evaluation: Evaluation, node_count: int
) -> list[dict[str, Any] | None]:
    negative_labels = []
    if shows_scored_positive_rate(model, evaluation):
        negative_labels = [evaluation.classes[1 - model.positive_class_index]]
    statistics: list[dict[str, Any] | None] = [None] * node_count
    for metrics in evaluation.leaves:
        statistics[metrics.leaf] = _make_scored_statistics(metrics, metrics.prediction in negative_labels)
    return statistics


def _make_scored_statistics(metrics: LeafMetrics, is_complement: bool) -> dict[str, Any]:
    """Return the leaf's accuracy on the scored rows or, if `is_complement`, 1 minus that."""
    rate = metrics.rate
    low, high = metrics.interval
    if is_complement and rate is not None:
        rate = 1 - rate
        low, high = 1 - high, 1 - low
    return {
        "rate": rate,
        "rateText": format_rate(rate),
        "intervalText": "" if rate is None else f"{low:.0%} to {high:.0%}",
        "rowCount": metrics.rows,
        "rowCountText": format_weight(metrics.rows),
    }
