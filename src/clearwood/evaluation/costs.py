"""The misclassification costs by which a model is evaluated."""

from dataclasses import replace
from typing import Any

from clearwood.data.schema import Column
from clearwood.data.values import to_category
from clearwood.tree.costs import is_class, make_cost_matrix, parse_named_costs
from clearwood.utils.arrays import Array


def make_model_cost_matrix(target: Column, cost_matrix: Any) -> Array | None:
    """Return a model's own `cost_matrix` by [true class, predicted class], or None if it does not apply.

    A stream's costs may name classes that have not arrived. Those follow the classes of `target`. A matrix
    without names applies only once all of its classes have arrived, since their order is unknown until then.
    """
    if cost_matrix is None:
        return None
    named_costs = parse_named_costs(cost_matrix)
    if named_costs is None:
        is_complete = len(cost_matrix) == len(target.categories)
        return make_cost_matrix(target, cost_matrix) if is_complete else None
    for label in (label for pair in named_costs for label in pair):
        if not is_class(target, label):
            target = replace(target, categories=(*target.categories, to_category(label)))
    return make_cost_matrix(target, named_costs)
