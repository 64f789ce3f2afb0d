"""The misclassification costs of a cost-sensitive model, for the report's metrics."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clearwood.data.values import Category
from clearwood.evaluation.tables import ResultTable, format_class
from clearwood.exceptions import InputError
from clearwood.learners.base import Model
from clearwood.tree.costs import make_cost_matrix, make_costs
from clearwood.utils.arrays import Array

_MAX_COST_ROWS = 12
_COST_DIGITS = 9


class ReportCosts(NamedTuple):
    matrix: Array  # float64 (true class, predicted class)
    source: str  # a sentence that says which parameter gave `matrix`


def resolve_costs(
    model: Model, class_counts: Mapping[Category, float], cost_matrix: Any
) -> ReportCosts | None:
    """Return the costs of `cost_matrix` or else of `model`, or None if all errors cost the same."""
    if cost_matrix is not None:
        return ReportCosts(make_cost_matrix(model.schema.target, cost_matrix), "Given for this report.")
    try:
        return _resolve_model_costs(model, np.array(list(class_counts.values()), np.float64))
    except InputError:  # A stream's costs may name a class that has not arrived yet.
        return None


def _resolve_model_costs(model: Model, class_counts: Array) -> ReportCosts | None:
    target = model.schema.target
    if (cost_matrix := model.parameters.get("cost_matrix")) is not None:
        return ReportCosts(make_cost_matrix(target, cost_matrix), "The model's cost matrix.")
    threshold = model.parameters.get("threshold")
    # A threshold overrides the class weights in predictions.
    class_weight = model.parameters.get("class_weight") if threshold is None else None
    pos_label = None if threshold is None else model.parameters.get("pos_label")
    weights = make_costs(target, class_counts, class_weight, None, threshold, pos_label).class_weights
    if (weights == weights[0]).all():
        return None
    origin = "class weights" if threshold is None else f"decision threshold of {threshold:g}"
    # Rounded, so that the metrics use exactly the costs that the report lists.
    relative_weights = np.array([float(f"{weight:.3g}") for weight in weights / weights.max()])
    matrix = relative_weights[:, None] * (1 - np.eye(len(weights)))
    return ReportCosts(matrix, f"Implied by the model's {origin}, and scaled to a maximum of 1.")


def make_cost_table(costs: ReportCosts, classes: Sequence[Category]) -> ResultTable:
    """List the largest nonzero costs."""
    true_indices, predicted_indices = np.nonzero(costs.matrix)
    values = costs.matrix[true_indices, predicted_indices]
    rows = [
        [
            format_class(classes[true_indices[index]]),
            format_class(classes[predicted_indices[index]]),
            f"{values[index]:,.{_COST_DIGITS}g}",
        ]
        for index in np.argsort(-values, kind="stable")[:_MAX_COST_ROWS]
    ]
    note = costs.source
    if len(rows) < len(values):
        note += f" The {len(rows)} largest of {len(values):,} costs."
    return ResultTable(
        title="Misclassification costs",
        header=["True class", "Predicted class", "Cost"],
        rows=rows,
        note=note,
        n_left_aligned=2,
    )
