"""Misclassification costs from class weights, a cost matrix or a threshold, and the predictions they give."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from clearwood.data.schema import Column
from clearwood.exceptions import InputError, format_list
from clearwood.utils.arrays import Array

# Class weights must be positive, or a node with only that class would have no weight and no impurity.
_MIN_RELATIVE_WEIGHT = 1e-9
DEFAULT_POSITIVE_INDEX = 1


@dataclass(frozen=True)
class Costs:
    """Misclassification costs, scaled so that misclassifying one row costs 1 on average."""

    # float64 (classes,): the mean cost of misclassifying a row of each class.
    class_weights: Array
    # float64 (true class, predicted class); None if the cost depends only on the true class.
    matrix: Array | None = None
    # The minimum probability at which the positive class, of two, is predicted.
    threshold: float | None = None
    positive_class_index: int = DEFAULT_POSITIVE_INDEX

    def choose_classes(self, probabilities: Array) -> Array:
        """Return the class index of minimum expected cost for each row. On a tie, the first class wins."""
        if self.threshold is not None:
            index = self.positive_class_index
            return np.where(probabilities[:, index] >= self.threshold, index, 1 - index)
        if self.matrix is None:
            return np.argmax(self._apply_class_weights(probabilities), axis=1)
        return np.argmin(self._compute_cost_by_prediction(probabilities), axis=1)

    def compute_cost(self, class_indices: Array, counts: Array) -> Array:
        """Return the cost of predicting `class_indices[i]` for the class counts `counts[i]`, for each i."""
        return (counts * self.compute_class_costs(class_indices)).sum(axis=1)

    def compute_class_costs(self, class_indices: Array) -> Array:
        """Return the cost of one row of each class under each of the predictions `class_indices`."""
        if self.matrix is not None:
            return self.matrix.T[class_indices]
        return self.class_weights * (class_indices[:, None] != np.arange(len(self.class_weights)))

    def compute_min_cost(self, counts: Array) -> Array:
        """Return the cost of the best single prediction for each row of `counts`, (nodes, classes)."""
        if self.matrix is not None:
            return self._compute_cost_by_prediction(counts).min(axis=1)
        return self.compute_cost(np.argmax(self._apply_class_weights(counts), axis=1), counts)

    def _apply_class_weights(self, counts: Array) -> Array:
        return counts if (self.class_weights == 1).all() else counts * self.class_weights

    def _compute_cost_by_prediction(self, counts: Array) -> Array:
        # The rounding of a matrix product would depend on the BLAS and its threads.
        return np.einsum("nt,tp->np", counts, np.asarray(self.matrix))


def make_costs(
    target: Column,
    class_counts: Array,
    class_weight: Any,
    cost_matrix: Any,
    threshold: float | None,
    pos_label: Any = None,
) -> Costs:
    """Validate the parameters after `class_counts` against `target`, and combine them."""
    n_classes = len(target.categories)
    positive_index = DEFAULT_POSITIVE_INDEX
    if pos_label is not None and n_classes > 1:
        positive_index = find_class_index(target, pos_label, "pos_label")
    weights = _parse_class_weight(target, class_counts, class_weight)
    matrix = None
    if threshold is not None:
        check_threshold(threshold, cost_matrix)
        if n_classes != 2:
            raise InputError(f"threshold requires two classes; got {n_classes}. Use cost_matrix instead.")
        threshold = float(threshold)
        weights = weights * np.where(np.arange(2) == positive_index, 1 - threshold, threshold)
    elif cost_matrix is not None and n_classes > 1:
        matrix = make_cost_matrix(target, cost_matrix)
        matrix = (matrix - matrix.min(axis=1, keepdims=True)) * weights[:, None]
        weights = matrix.sum(axis=1) / (n_classes - 1)
    if not weights.any():
        raise InputError(
            "class_weight and cost_matrix give every misclassification a cost of 0; "
            "at least one must be positive."
        )
    if matrix is None and (weights == weights[0]).all():
        return Costs(np.ones(n_classes), None, threshold, positive_index)
    max_weight = weights.max()
    weights = np.maximum(weights / max_weight, _MIN_RELATIVE_WEIGHT)
    scale = class_counts.sum() / (class_counts * weights).sum()
    if matrix is not None:
        matrix = matrix / max_weight * scale
    return Costs(weights * scale, matrix, threshold, positive_index)


def is_class(target: Column, label: object) -> bool:
    return 0 < target.get_code(label) < target.unseen_code


def find_positive_class_index(target: Column, pos_label: Any) -> int:
    """Return the index of `pos_label`, or the default if it is None or has not occurred in `target`."""
    return target.get_code(pos_label) - 1 if is_class(target, pos_label) else DEFAULT_POSITIVE_INDEX


def check_threshold(threshold: Any, cost_matrix: Any) -> None:
    """Raise unless `threshold` is in (0, 1) and `cost_matrix` is None."""
    if cost_matrix is not None:
        raise InputError("Pass either threshold or cost_matrix, not both: each determines the predictions.")
    if not isinstance(threshold, Real) or not 0 < float(threshold) < 1:
        raise InputError(f"threshold must be a probability between 0 and 1; got {threshold!r}.")


def find_class_index(target: Column, label: object, parameter_name: str) -> int:
    if not is_class(target, label):
        raise InputError(
            f"{parameter_name} names {label!r}, but the classes are {format_list(target.categories)}."
        )
    return target.get_code(label) - 1


def _to_finite_floats(values: Any, parameter_name: str) -> Array:
    try:
        floats = np.array(values, np.float64)
    except TypeError, ValueError:
        raise InputError(f"{parameter_name} must contain numbers; got {values!r}.") from None
    if not np.isfinite(floats).all():
        raise InputError(f"{parameter_name} must contain finite numbers; got {values!r}.")
    return floats


def _parse_class_weight(target: Column, class_counts: Array, class_weight: Any) -> Array:
    """Return one weight for each class from `class_weight`: None, "balanced" or a mapping."""
    weights = np.ones(len(target.categories))
    if class_weight is None:
        return weights
    if isinstance(class_weight, str) and class_weight == "balanced":
        return class_counts.max() / np.maximum(class_counts, 1)
    if not isinstance(class_weight, Mapping):
        raise InputError(
            f"class_weight must be 'balanced' or a dict from class to weight; got {class_weight!r}."
        )
    user_weights = _to_finite_floats(list(class_weight.values()), "class_weight")
    if (user_weights < 0).any():
        raise InputError(f"class_weight cannot be negative; got {user_weights.min():g}.")
    # A rare class may be absent from one fold, so an unknown label is an error only if a class has no weight.
    user_codes = {target.get_code(label) for label in class_weight}
    covers_all_classes = user_codes.issuperset(range(1, target.unseen_code))
    for label, weight in zip(class_weight, user_weights, strict=True):
        if covers_all_classes and target.get_code(label) == target.unseen_code:
            continue
        weights[find_class_index(target, label, "class_weight")] = weight
    return weights


def has_named_axes(table: Any) -> bool:
    """Return whether `table` is a pandas frame with an index other than the default one."""
    is_frame = hasattr(table, "iloc") and hasattr(table, "columns")
    return is_frame and (type(table.index).__name__ != "RangeIndex" or table.index.start != 0)


def parse_named_costs(costs: Any) -> dict[tuple[Any, Any], Any] | None:
    """Return `costs` by (true label, predicted label), or None if it is an array in class order."""
    if has_named_axes(costs):
        costs = costs.to_dict("index")
    if not isinstance(costs, Mapping):
        return None
    costs_by_labels: dict[tuple[Any, Any], Any] = {}
    for key, value in costs.items():
        if isinstance(value, Mapping):
            costs_by_labels |= {(key, predicted): cost for predicted, cost in value.items()}
        elif isinstance(key, tuple) and len(key) == 2:
            costs_by_labels[key] = value
        else:
            raise InputError(
                "A cost_matrix dict must be {true: {predicted: cost}} or {(true, predicted): cost}; "
                f"got the item {key!r}: {value!r}."
            )
    return costs_by_labels


def make_cost_matrix(target: Column, costs: Any) -> Array:
    """Return float64 (true class, predicted class) from `costs`: an array in class order, or by label."""
    n_classes = len(target.categories)
    costs_by_labels = parse_named_costs(costs)
    if costs_by_labels is None:
        matrix = _to_finite_floats(costs, "cost_matrix")
        if matrix.shape != (n_classes, n_classes):
            raise InputError(
                f"cost_matrix must be {n_classes} by {n_classes}, with true classes as rows and predicted "
                f"ones as columns, in the order {format_list(target.categories)}; got shape {matrix.shape}."
            )
        return matrix
    matrix = 1 - np.eye(n_classes)
    for labels, user_cost in costs_by_labels.items():
        cost = _to_finite_floats(user_cost, "cost_matrix")
        true_index, predicted_index = (find_class_index(target, label, "cost_matrix") for label in labels)
        matrix[true_index, predicted_index] = cost
    return matrix
