"""The parameter `monotonic_cst`, and the probabilities of a tree under it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from clearwood.data.names import NameIndex
from clearwood.data.schema import Schema
from clearwood.exceptions import InputError
from clearwood.tree.isotonic import pool_violators
from clearwood.tree.monotonic import list_ordered_leaves
from clearwood.tree.nodes import Tree, TreeStructure
from clearwood.utils.arrays import Array

NO_SIGNS = np.empty(0, np.int64)


def resolve_monotonic_signs(monotonic_cst: Any, schema: Schema, positive_class_index: int) -> Array:
    """Return each column's constraint on the probability of class 1, or `NO_SIGNS` if there is none."""
    if monotonic_cst is None:
        return NO_SIGNS
    signs = np.zeros(len(schema.columns), np.int64)
    for index, sign in _list_column_signs(monotonic_cst, schema):
        column = schema.columns[index]
        if not any(sign == valid_sign for valid_sign in (-1, 0, 1)):
            raise InputError(
                f"monotonic_cst must be 1 (rising), -1 (falling) or 0; got {sign!r} for {column.name!r}."
            )
        if sign and column.column_type == "category":
            raise InputError(
                f"monotonic_cst names {column.name!r}, whose categories have no order. "
                "List them from low to high in ordinal_features."
            )
        signs[index] = sign
    n_classes = len(schema.target.categories)
    if signs.any() and n_classes > 2:
        raise InputError(f"monotonic_cst requires two classes; got {n_classes}.")
    if not signs.any() or n_classes == 1:
        return NO_SIGNS
    return signs if positive_class_index == 1 else -signs


def _list_column_signs(monotonic_cst: Any, schema: Schema) -> list[tuple[int, Any]]:
    if isinstance(monotonic_cst, Mapping):
        name_index = NameIndex(schema.names)
        return [(name_index.require(name, "monotonic_cst"), sign) for name, sign in monotonic_cst.items()]
    if np.shape(monotonic_cst) != (len(schema.columns),):
        raise InputError(
            "monotonic_cst must be a dict such as {'debt': 1}, or have one value for each of the "
            f"{len(schema.columns)} columns; got {monotonic_cst!r}."
        )
    return list(enumerate(monotonic_cst))


def find_reversed_splits(left_counts: Array, right_counts: Array, signs: Array) -> Array:
    """Return a mask of the splits whose children's rates of class 1 are not in the order of their `signs`."""
    left = left_counts.astype(np.float64)
    right = right_counts.astype(np.float64)
    return (signs != 0) & (signs * (right[:, 1] * left[:, 0] - left[:, 1] * right[:, 0]) <= 0)


def constrain_probabilities(
    probabilities: Array, node_weights: Array, structure: TreeStructure, schema: Schema, signs: Array
) -> Array:
    """Return `probabilities`, (nodes, 2), with those of leaves that violate `signs` pooled."""
    pairs = list_ordered_leaves(structure, schema, signs)
    rates = pool_violators(probabilities[:, 1], node_weights, pairs)
    # Both columns come from one value, so that rounding cannot reverse the order of either.
    return np.column_stack((1 - rates, rates))


def merge_equal_leaves(left: Array, probabilities: Array) -> Array:
    """Return a mask of the nodes whose leaves differ. The others get their leaves' `probabilities`."""
    keeps_split = np.zeros(len(left), np.bool_)
    for node in reversed(np.flatnonzero(left >= 0).tolist()):
        child = left[node]
        is_uniform = probabilities[child, 1] == probabilities[child + 1, 1]
        keeps_split[node] = keeps_split[child] or keeps_split[child + 1] or not is_uniform
        if not keeps_split[node]:
            probabilities[node] = probabilities[child]
    return keeps_split


def check_predictions(tree: Tree, schema: Schema, signs: Array) -> None:
    """Raise if the classes that the leaves of `tree` predict violate `signs`."""
    for low, high in list_ordered_leaves(tree, schema, signs) if len(signs) else ():
        if tree.predicted_class[low] > tree.predicted_class[high]:
            first_label, second_label = schema.target.categories
            raise InputError(
                f"An overridden prediction would break monotonic_cst: leaf {low} cannot predict "
                f"{second_label!r} while leaf {high} predicts {first_label!r}."
            )
