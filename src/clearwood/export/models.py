"""Exports and summaries of any model, dispatched to its learner's module in this package."""

from typing import Any

from clearwood.exceptions import InputError, format_count, format_option
from clearwood.export.formatting import format_fractions, quote_value
from clearwood.learners.base import Model
from clearwood.learners.registry import import_learner_module
from clearwood.tree.leaf_models import count_naive_bayes_leaves
from clearwood.tree.nodes import Tree


def export_model(model: Model, format_name: str, **options: Any) -> Any:
    """Return `model` in the format `format_name`: a string, or bytes for ONNX."""
    return import_learner_module("export", model).export_model(model, format_name, **options)


def require_tree(model: Model, feature: str) -> Tree:
    """Return the current tree of `model`. If it has none, raise an error on `feature`, a plural noun."""
    tree = model.tree_view
    if tree is None:
        raise InputError(
            f"{feature} require a decision tree, but the model is a {model.learner_name}. "
            "Use explain, or train a tree."
        )
    return tree


def require_leaf_probabilities(model: Model, feature: str) -> Tree:
    """As `require_tree`, but also raise unless a row's leaf determines its probabilities."""
    tree = require_tree(model, feature)
    if n_bayes_leaves := count_naive_bayes_leaves(model.leaf_models):
        raise InputError(
            f"{feature} require constant leaves, but {n_bayes_leaves:,} of this tree's leaves predict by "
            f"naive Bayes. Train with {format_option('leaf_prediction', 'majority')}, or use "
            "model.with_majority_leaves() (--majority-leaves), whose predictions may differ."
        )
    return tree


def format_overview(model: Model, max_depth: int | None) -> str:
    """Return the output of `clearwood show`: the class distribution, and `model` down to `max_depth`."""
    summary = model.summarize()
    heading = (
        f"Predicts {quote_value(summary['target'])}: {format_fractions(summary['classes'])} of "
        f"{format_count(summary['rows'], 'training row')}\n"
    )
    return heading + import_learner_module("export", model).format_structure(model, max_depth)


def format_training_result(model: Model) -> str:
    """Return a phrase on the size and the training accuracy of `model`."""
    return import_learner_module("export", model).format_training_result(model.summarize())
