"""The decision path of a tree's prediction."""

from collections.abc import Callable
from typing import Any

from clearwood.data.matching import MISSING_CODE
from clearwood.data.schema import Column
from clearwood.data.table import EncodedTable
from clearwood.explain.decisions import describe_decision
from clearwood.explain.explanations import Explanation, PathExplanation, Step
from clearwood.export.constraints import describe_pooling
from clearwood.export.node_statistics import compute_node_statistics
from clearwood.export.readable import ConditionFormatter
from clearwood.export.reasons import AttributedPath, PathAttributor
from clearwood.learners.batch.model import TreeModel
from clearwood.utils.threads import Threads


def make_explainer(
    model: TreeModel, table: EncodedTable, get_values: Callable[[int], dict[str, Any]], threads: Threads
) -> Callable[[int], Explanation]:
    """Return a function from the index of a row of `table` to its explanation."""
    tree = model.tree
    describer = PathDescriber(model)
    leaves = model.predictor.find_leaves(table, threads)

    def explain_row(row: int) -> Explanation:
        leaf = int(leaves[row])
        class_index = int(tree.predicted_class[leaf])
        prediction, probabilities, note = describe_decision(
            model.schema,
            model.parameters,
            model.positive_class_index,
            tree.probabilities[leaf],
            class_index,
        )
        if leaf in model.overrides:
            note = "An edit of the model set this leaf's prediction, whatever its probabilities."
        return PathExplanation(
            prediction, probabilities, note, **describer.describe_path(leaf, class_index, get_values(row))
        )

    return explain_row


class PathDescriber:
    def __init__(self, model: TreeModel) -> None:
        self._model = model
        self._formatter = ConditionFormatter(model.tree, model.schema)
        self._attributor = PathAttributor(model.tree, model.schema)
        self._pooling_note = describe_pooling(model)

    def describe_path(self, leaf: int, class_index: int, values: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of a `PathExplanation` for a row with `values`, predicted as `class_index`."""
        model = self._model
        support = dict(zip(model.schema.target.categories, model.tree.counts[leaf].tolist(), strict=True))
        path = self._trace_path(leaf)
        steps = []
        for column_index, condition in path.conditions.items():
            column = condition.column
            value = values[column.name]
            note = _describe_special_value(value, column)
            # The mark appears only beside a note, which then serves as its legend.
            text = self._formatter.format_condition(column_index, condition, shows_mark=note is not None)
            contribution = float(path.contributions[column_index][class_index])
            steps.append(Step(column.name, value, text, note, contribution))
        statistics = compute_node_statistics(model.tree, model.schema, leaf, model.positive_class_index)
        return {
            "steps": steps,
            "expected_value": float(self._attributor.expected_values[0, class_index]),
            "leaf": leaf,
            "support": support,
            "rate_class": statistics.rate_class,
            "observed_rate": statistics.observed_rate,
            "smoothed_probability": statistics.smoothed_probability,
            "pooling_note": self._pooling_note,
        }

    def _trace_path(self, leaf: int) -> AttributedPath:
        nodes = []
        node = leaf
        while node > 0:
            nodes.append(node)
            node = self._model.parents[node]
        path = AttributedPath(0, {}, {})
        for child in reversed(nodes):
            path = self._attributor.extend_path(path, child)
        return path


def _describe_special_value(value: Any, column: Column) -> str | None:
    """Return a note on how `value` is routed if it is missing or an unseen category, or else None."""
    is_missing = column.get_code(value) == MISSING_CODE if column.is_categorical else value is None
    if is_missing:
        return "the value is missing, and missing values take this branch"
    if column.categories and column.get_code(value) == column.unseen_code:
        routing = "count as missing" if column.column_type == "ordinal" else "take this branch"
        return f"training never saw this category, and unseen categories {routing}"
    return None
