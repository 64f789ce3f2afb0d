"""The reason codes of each leaf: the columns on its path that raised the probability of its class."""

from collections.abc import Iterator
from typing import NamedTuple

from clearwood.data.schema import Column, Schema
from clearwood.exceptions import InputError, format_option
from clearwood.export.formatting import quote_value
from clearwood.export.node_statistics import select_rate_class
from clearwood.export.paths import Condition, DecisionPath, extend_path
from clearwood.export.readable import format_known_values
from clearwood.tree.expected_values import compute_expected_values
from clearwood.tree.nodes import Tree
from clearwood.utils.arrays import Array
from clearwood.utils.checks import is_integer_at_least

MAX_REASONS = 1000
# A smaller change in probability is rounding error.
MIN_CONTRIBUTION = 1e-12


class Reason(NamedTuple):
    column_index: int
    text: str  # for a row whose value is neither missing nor an unseen category


class AttributedPath(NamedTuple):
    """The path to `node`, and by column index the change in each class's expected probability along it."""

    node: int
    conditions: DecisionPath
    contributions: dict[int, Array]  # float64 (classes,)


class PathAttributor:
    """Attributes the change in expected value at each branch to the column of its split."""

    def __init__(self, tree: Tree, schema: Schema) -> None:
        self.tree = tree
        self.schema = schema
        self.expected_values = compute_expected_values(tree)

    def extend_path(self, path: AttributedPath, child: int) -> AttributedPath:
        parent = path.node
        column_index = int(self.tree.column[parent])
        goes_left = bool(self.tree.left[parent] == child)
        contribution = self.expected_values[child] - self.expected_values[parent]
        if column_index in path.contributions:
            contribution += path.contributions[column_index]
        return AttributedPath(
            child,
            extend_path(path.conditions, self.tree, self.schema, parent, goes_left),
            path.contributions | {column_index: contribution},
        )

    def iter_leaf_paths(self) -> Iterator[AttributedPath]:
        left_children = self.tree.left.tolist()
        stack = [AttributedPath(0, {}, {})]
        while stack:
            path = stack.pop()
            left_child = left_children[path.node]
            if left_child < 0:
                yield path
            else:
                stack += [self.extend_path(path, left_child + 1), self.extend_path(path, left_child)]


def check_reason_count(n_reasons: int, parameter_name: str) -> None:
    if not is_integer_at_least(n_reasons, 1) or n_reasons > MAX_REASONS:
        raise InputError(
            f"{format_option(parameter_name)} must be an integer from 1 to {MAX_REASONS:,}; "
            f"got {n_reasons!r}."
        )


def list_reason_names(n_reasons: int) -> list[str]:
    return [f"reason_{rank}" for rank in range(1, n_reasons + 1)]


def find_leaf_reasons(
    tree: Tree, schema: Schema, positive_class_index: int, n_reasons: int
) -> dict[int, list[Reason]]:
    """Return up to `n_reasons` for each leaf, by decreasing contribution, and on a tie in path order.

    They are for the positive class of two, or else for the leaf's predicted class.
    """
    n_classes = len(schema.target.categories)
    # Leaves share their ancestors' conditions. Hashing one would be slow, so the key is its id.
    formatted: dict[int, tuple[Condition, Reason]] = {}

    def make_reason(column_index: int, condition: Condition) -> Reason:
        if id(condition) not in formatted:
            formatted[id(condition)] = condition, Reason(column_index, format_known_values(condition))
        return formatted[id(condition)][1]

    reasons = {}
    for path in PathAttributor(tree, schema).iter_leaf_paths():
        class_index = select_rate_class(n_classes, positive_class_index, int(tree.predicted_class[path.node]))
        contributions = {index: values.item(class_index) for index, values in path.contributions.items()}
        indices = [index for index, contribution in contributions.items() if contribution > MIN_CONTRIBUTION]
        indices.sort(key=contributions.__getitem__, reverse=True)
        reasons[path.node] = [make_reason(index, path.conditions[index]) for index in indices[:n_reasons]]
    return reasons


def format_missing_reason(column: Column) -> str:
    """Return the text that replaces a reason on `column` for a row whose value is missing."""
    return f"{quote_value(column.name)} is missing"


def format_unseen_reason(column: Column) -> str:
    """Return the text that replaces a reason on `column` for a row whose category training never saw."""
    return f"{quote_value(column.name)} is unseen"
