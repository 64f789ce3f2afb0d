"""Slow, recursive definitions that reason codes and SHAP values are compared with."""

import copy
from dataclasses import replace

import numpy as np

from clearwood.data.encoding import encode_value
from clearwood.export.paths import Condition
from clearwood.learners.batch.model import TreeModel


def satisfies_condition(condition, value):
    condition = condition.with_ordinal_as_set()
    is_nan = value != value
    if value is None or is_nan:
        return condition.allows_missing
    if not condition.allows_values:
        return False
    if condition.column.categories:
        return (condition.column.get_code(value) in condition.codes) != condition.excludes_codes
    value = encode_value(condition.column, value)
    is_above_low = condition.low is None or value > condition.low
    return is_above_low and (condition.high is None or value <= condition.high)


def list_left_branches(estimator, row):
    """Return, for each split of the tree, whether `row` would go left there."""
    tree = estimator.model_.tree
    goes_left = {}
    for node in np.flatnonzero(tree.left >= 0).tolist():
        column = estimator.model_.schema.columns[tree.column[node]]
        condition = Condition(column).intersect_branch(tree, node, goes_left=True)
        goes_left[node] = satisfies_condition(condition, row[tree.column[node]])
    return goes_left


def compute_expectation(tree, node, known_columns=(), goes_left=None):
    """Return the probabilities below `node`. A split on another column is averaged by its training rows."""
    left = tree.left[node]
    if left < 0:
        return tree.probabilities[node]
    if tree.column[node] in known_columns:
        return compute_expectation(tree, left if goes_left[node] else left + 1, known_columns, goes_left)
    rows = tree.counts[left : left + 2].sum(axis=1)
    left_fraction = rows[0] / rows.sum() if rows.any() else 0.5
    left_value = compute_expectation(tree, left, known_columns, goes_left)
    right_value = compute_expectation(tree, left + 1, known_columns, goes_left)
    return left_fraction * left_value + (1 - left_fraction) * right_value


def iter_adjusted_trees(estimator, seed):
    """Yield `estimator`, and a copy with random probabilities in which some leaves have no rows."""
    yield estimator
    rng = np.random.default_rng(seed)
    model = estimator.model_
    tree = model.tree
    counts = tree.counts * (rng.random((len(tree.left), 1)) < 0.6)
    counts[np.argmin(tree.left)] += 1
    for node in np.flatnonzero(tree.left >= 0)[::-1]:
        counts[node] = counts[tree.left[node]] + counts[tree.left[node] + 1]
    probabilities = rng.dirichlet(np.ones(counts.shape[1]), len(counts))
    tree = replace(
        tree, counts=counts, probabilities=probabilities, predicted_class=probabilities.argmax(axis=1)
    )
    adjusted = copy.copy(estimator)
    adjusted.model_ = TreeModel(model.schema, tree, model.parameters)
    yield adjusted
