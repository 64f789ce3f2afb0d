"""Conditions as a person would state them, for text, rules, diagrams, explanations and the report.

A condition matches only the known categories and the values that it states. `UNSEEN_MARK` adds the values
that training never saw in its column, so that the text still determines every prediction.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clearwood.data.schema import Column, Schema
from clearwood.export.conditions import format_threshold
from clearwood.export.formatting import quote_value
from clearwood.export.paths import Condition, DecisionPath, extend_path
from clearwood.tree.nodes import TreeStructure

UNSEEN_MARK = "*"
ROOT_CONDITION = "all rows"
_MAX_LEGEND_CATEGORIES = 30
_MARK_LEGEND = (
    f"{UNSEEN_MARK} marks the branch for an unseen category, and for a missing value "
    'if no condition on that column says "missing".'
)


class NodeCondition(NamedTuple):
    node: int
    parent: int  # -1 at the root
    depth: int
    text: str  # the condition that leads from `parent` to `node`


class ConditionFormatter:
    """Formats the conditions of one tree."""

    def __init__(self, tree: TreeStructure, schema: Schema) -> None:
        self.tree = tree
        self.schema = schema
        # The columns in which the mark stands for missing values too, so that conditions do not state them.
        self._implicit_missing_columns = schema.non_null_columns - _find_missing_value_splits(tree, schema)
        # Paths share their ancestors' conditions. Hashing one would be slow, so the key has its id.
        self._conjuncts: dict[tuple[int, bool], tuple[Condition, str]] = {}

    def iter_nodes(self, max_depth: int | None = None) -> Iterator[NodeCondition]:
        """Yield the nodes down to `max_depth` in preorder, each with its condition given its ancestors'."""
        left_children = self.tree.left.tolist()
        stack: list[tuple[NodeCondition, DecisionPath]] = [(NodeCondition(0, -1, 0, ROOT_CONDITION), {})]
        while stack:
            item, path = stack.pop()
            yield item
            left_child = left_children[item.node]
            if left_child < 0 or item.depth == max_depth:
                continue
            column_index = int(self.tree.column[item.node])
            for child in (left_child + 1, left_child):
                child_path = extend_path(path, self.tree, self.schema, item.node, child == left_child)
                text = self.format_condition(column_index, child_path[column_index], path.get(column_index))
                stack.append((NodeCondition(child, item.node, item.depth + 1, text), child_path))

    def format_path(self, path: DecisionPath, shows_marks: bool = True) -> str:
        """Return the conjunction of `path`, such as "(age > 30 or missing) and car = Sports*"."""
        if len(path) == 1:
            [(column_index, condition)] = path.items()
            return self.format_condition(column_index, condition, shows_mark=shows_marks)
        texts = [self._format_conjunct(index, condition, shows_marks) for index, condition in path.items()]
        return " and ".join(texts) or "always"

    def _format_conjunct(self, column_index: int, condition: Condition, shows_mark: bool) -> str:
        key = id(condition), shows_mark
        if key not in self._conjuncts:
            text = self.format_condition(column_index, condition, shows_mark=shows_mark)
            needs_parentheses = self.is_disjunction(column_index, condition)
            self._conjuncts[key] = condition, f"({text})" if needs_parentheses else text
        return self._conjuncts[key][1]

    def format_condition(
        self,
        column_index: int,
        condition: Condition,
        context: Condition | None = None,
        shows_mark: bool = True,
    ) -> str:
        """Format `condition` for the rows that are known to satisfy `context`, on the same column."""
        name = quote_value(condition.column.name)
        states_missing = self._states_missing(column_index, condition)
        is_marked = self.is_marked(column_index, condition)
        if _count_known_values(condition):
            text = _format_values(condition, context or Condition(condition.column))
            if text is None:
                text = f"{name} is any value" if condition.allows_missing else f"{name} is not missing"
            if states_missing:
                text += " or missing"
        elif states_missing:
            text = f"{name} is missing"
        else:
            text = f"{name} is unseen" if is_marked else "never"
        return text + UNSEEN_MARK if is_marked and shows_mark else text

    def is_marked(self, column_index: int, condition: Condition) -> bool:
        """Return True if `condition` accepts values that its text does not state."""
        if condition.column.column_type == "category":
            return condition.excludes_codes
        return condition.allows_missing and column_index in self._implicit_missing_columns

    def list_legend_lines(self, is_complete: bool = False, pooling_note: str | None = None) -> list[str]:
        """Return what a reader needs to evaluate the conditions: orders, known categories and the mark.

        Long lists of known categories are truncated, unless `is_complete`. `pooling_note` comes first.
        """
        lines = [pooling_note] if pooling_note else []
        has_marks = False
        for index in self.tree.list_used_columns():
            column = self.schema.columns[index]
            has_marks |= self.is_marked(index, Condition(column))
            if column.column_type == "ordinal":
                order = " < ".join(map(quote_value, column.categories))
                name = quote_value(column.name)
                lines.append(f"{name} is ordered: {order} (any other value counts as missing)")
            elif column.column_type == "category" and self._may_omit_categories(index):
                lines.append(
                    _format_known_categories(column, None if is_complete else _MAX_LEGEND_CATEGORIES)
                )
        return [*lines, _MARK_LEGEND] if has_marks else lines

    def _may_omit_categories(self, column_index: int) -> bool:
        """Return True if an unmarked condition on the column may be negated.

        The categories that it accepts then appear in no condition, so a reader would take them for unseen.
        """
        code_columns = np.repeat(self.tree.column, np.diff(self.tree.subset_starts))
        left_codes = np.unique(self.tree.subset_codes[code_columns == column_index])
        return 2 * len(left_codes) > len(self.schema.columns[column_index].categories)

    def _states_missing(self, column_index: int, condition: Condition) -> bool:
        return condition.allows_missing and column_index not in self._implicit_missing_columns

    def is_disjunction(self, column_index: int, condition: Condition) -> bool:
        return self._states_missing(column_index, condition) and _count_known_values(condition) > 0


def format_known_values(condition: Condition) -> str:
    """Format `condition` for a row whose value is neither missing nor an unseen category."""
    text = _format_values(condition, Condition(condition.column)) if _count_known_values(condition) else None
    return text or f"{quote_value(condition.column.name)} is not missing"


def _find_missing_value_splits(tree: TreeStructure, schema: Schema) -> set[int]:
    """Return the columns with a split that separates missing values from unseen categories.

    Unseen categories always go right, and one mark cannot stand for both branches.
    """
    columns = np.unique(tree.column[(tree.left >= 0) & tree.missing_left]).tolist()
    return {index for index in columns if schema.columns[index].column_type == "category"}


def _format_known_categories(column: Column, max_categories: int | None) -> str:
    labels = list(map(quote_value, column.categories[:max_categories]))
    if n_omitted := len(column.categories) - len(labels):
        labels.append(f"and {n_omitted:,} more")
    return f"{quote_value(column.name)} has the known categories {{{', '.join(labels)}}}"


def _count_known_values(condition: Condition) -> float:
    """Return the number of training's categories that `condition` accepts. A range has infinitely many."""
    column = condition.column
    if not condition.allows_values:
        return 0
    if column.column_type == "ordinal":
        return len(_get_ordinal_codes(condition))
    if column.column_type != "category":
        return math.inf
    n_codes = len(condition.codes)
    return len(column.categories) - n_codes if condition.excludes_codes else n_codes


def _format_values(condition: Condition, context: Condition) -> str | None:
    """Format the non-missing values that `condition` accepts. Return None if it accepts all of them."""
    if condition.column.column_type == "category":
        return _format_category_condition(condition, context)
    if condition.column.column_type == "ordinal":
        return _format_ordinal_range(condition)
    return _format_range(condition)


def _format_category_condition(condition: Condition, context: Condition) -> str | None:
    """List the accepted categories or, if they are fewer, the other categories of `context`."""
    is_negated = 2 * _count_known_values(condition) > _count_known_values(context)
    if not is_negated:
        codes = _list_known_codes(condition)
    elif condition.excludes_codes:  # Then `context` does too. This avoids listing every category.
        codes = condition.codes - context.codes
    else:
        codes = _list_known_codes(context) - condition.codes
    if not codes:
        return None
    column = condition.column
    labels = [quote_value(column.categories[code - 1]) for code in sorted(codes)]
    return format_membership(quote_value(column.name), labels, is_negated)


def format_membership(name: str, labels: list[str], is_negated: bool = False) -> str:
    """Format the condition that the column `name` is one of `labels`. All of them are quoted already."""
    if len(labels) == 1:
        return f"{name} {'!=' if is_negated else '='} {labels[0]}"
    return f"{name} {'not in' if is_negated else 'in'} {{{', '.join(labels)}}}"


def _list_known_codes(condition: Condition) -> frozenset[int]:
    if condition.excludes_codes:
        return frozenset(range(1, condition.column.unseen_code)) - condition.codes
    return condition.codes


def _get_ordinal_codes(condition: Condition) -> range:
    n_categories = len(condition.column.categories)
    first = 1 if condition.low is None else math.floor(condition.low) + 1
    last = n_categories if condition.high is None else math.floor(condition.high)
    return range(first, last + 1)


def _format_ordinal_range(condition: Condition) -> str | None:
    """Format inclusive bounds, so that each category in the text is an accepted one."""
    name = quote_value(condition.column.name)
    categories = condition.column.categories
    codes = _get_ordinal_codes(condition)
    first = quote_value(categories[codes[0] - 1])
    last = quote_value(categories[codes[-1] - 1])
    if len(codes) == len(categories):
        return None
    if len(codes) == 1:
        return f"{name} = {first}"
    if codes[0] == 1:
        return f"{name} <= {last}"
    if codes[-1] == len(categories):
        return f"{name} >= {first}"
    return f"{first} <= {name} <= {last}"


def _format_range(condition: Condition) -> str | None:
    column = condition.column
    low = None if condition.low is None else format_threshold(column, condition.low)
    high = None if condition.high is None else format_threshold(column, condition.high)
    return format_bounds(quote_value(column.name), low, high)


def format_bounds(name: str, low: str | None, high: str | None) -> str | None:
    """Format `low` < `name` <= `high`, where None is unbounded. Return None if both are."""
    if low is None:
        return None if high is None else f"{name} <= {high}"
    return f"{name} > {low}" if high is None else f"{low} < {name} <= {high}"
