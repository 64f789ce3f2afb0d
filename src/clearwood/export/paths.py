"""Decision paths, in which all splits on one column are merged into one condition."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from clearwood.data.matching import widen_float32
from clearwood.data.schema import Column, Schema
from clearwood.data.values import Category
from clearwood.tree.nodes import Threshold, TreeStructure


@dataclass(frozen=True)
class Condition:
    """The values of `column` that a path accepts. By default it accepts all of them.

    An ordered value is accepted if `low` < value <= `high`, where None is unbounded. A category is accepted
    if its code is in `codes` or, if `excludes_codes`, is not in them, which includes unseen categories.
    """

    column: Column
    allows_missing: bool = True
    allows_values: bool = True  # False if it accepts no value other than missing
    low: Threshold | None = None
    high: Threshold | None = None
    codes: frozenset[int] = frozenset()
    excludes_codes: bool = True

    def intersect_branch(self, tree: TreeStructure, node: int, goes_left: bool) -> Condition:
        """Return the part of this condition that takes the branch `goes_left` of the split at `node`."""
        is_subset = self.column.column_type == "category"
        threshold_or_codes = tree.get_subset(node) if is_subset else tree.get_exact_threshold(node)
        return self.intersect_split(threshold_or_codes, bool(tree.missing_left[node]), goes_left)

    def intersect_split(
        self, threshold_or_codes: Threshold | list[int], missing_left: bool, goes_left: bool
    ) -> Condition:
        """As `intersect_branch`, for a split's threshold or the category codes that it sends left."""
        allows_missing = self.allows_missing and missing_left == goes_left
        if isinstance(threshold_or_codes, list):
            return self._intersect_subset(frozenset(threshold_or_codes), goes_left, allows_missing)
        return self._intersect_threshold(threshold_or_codes, goes_left, allows_missing)

    def _intersect_subset(
        self, left_codes: frozenset[int], goes_left: bool, allows_missing: bool
    ) -> Condition:
        if goes_left:
            codes = left_codes - self.codes if self.excludes_codes else left_codes & self.codes
        else:
            codes = self.codes | left_codes if self.excludes_codes else self.codes - left_codes
        excludes_codes = self.excludes_codes and not goes_left
        return _make_set_condition(self.column, codes, excludes_codes, allows_missing)

    def _intersect_threshold(self, threshold: Threshold, goes_left: bool, allows_missing: bool) -> Condition:
        if math.isnan(threshold):  # Only missing values go left.
            allows_values = self.allows_values and not goes_left
            return replace(self, allows_missing=allows_missing, allows_values=allows_values)
        low = self.low
        high = self.high
        if goes_left:
            high = threshold if high is None else min(high, threshold)
        else:
            low = threshold if low is None else max(low, threshold)
        allows_values = self.allows_values and (low is None or high is None or low < high)
        return Condition(self.column, allows_missing, allows_values, low, high)

    def with_ordinal_as_set(self) -> Condition:
        """Convert the bounds on an ordinal column to codes. An unseen category counts as missing."""
        if self.column.column_type != "ordinal":
            return self
        low = -math.inf if self.low is None else self.low
        high = math.inf if self.high is None else self.high
        all_codes = frozenset(range(1, self.column.unseen_code))
        codes = frozenset(code for code in all_codes if self.allows_values and low < code <= high)
        if self.allows_missing:
            return _make_set_condition(
                self.column, all_codes - codes, excludes_codes=True, allows_missing=True
            )
        return _make_set_condition(self.column, codes, excludes_codes=False, allows_missing=False)

    def list_categories(self) -> list[Category]:
        """Return the categories of `codes`, followed by the float64 value of each one's float32."""
        categories = [self.column.categories[code - 1] for code in sorted(self.codes)]
        widened_values = [
            value
            for value in map(widen_float32, categories)
            if value is not None and self.column.get_code(value) in self.codes
        ]
        return list(dict.fromkeys([*categories, *widened_values]))


def _make_set_condition(
    column: Column, codes: frozenset[int], excludes_codes: bool, allows_missing: bool
) -> Condition:
    allows_values = excludes_codes or bool(codes)
    return Condition(column, allows_missing, allows_values, codes=codes, excludes_codes=excludes_codes)


# By column index, in the order of each column's first split on the path.
type DecisionPath = dict[int, Condition]


def extend_path(
    path: DecisionPath, tree: TreeStructure, schema: Schema, node: int, goes_left: bool
) -> DecisionPath:
    """Return a copy of `path` that also takes the branch `goes_left` of the split at `node`."""
    column_index = int(tree.column[node])
    condition = path.get(column_index) or Condition(schema.columns[column_index])
    return path | {column_index: condition.intersect_branch(tree, node, goes_left)}


def iter_leaf_paths(
    tree: TreeStructure, schema: Schema, root: int = 0, is_leaf: list[bool] | None = None
) -> Iterator[tuple[int, DecisionPath]]:
    """Yield each leaf below `root`, from left to right, with its path from `root`.

    `is_leaf`, indexed by node, makes some internal nodes count as leaves too.
    """
    left_children = tree.left.tolist()
    stack: list[tuple[int, DecisionPath]] = [(root, {})]
    while stack:
        node, path = stack.pop()
        left_child = left_children[node]
        if left_child < 0 or (is_leaf and is_leaf[node]):
            yield node, path
        else:
            stack.append((left_child + 1, extend_path(path, tree, schema, node, goes_left=False)))
            stack.append((left_child, extend_path(path, tree, schema, node, goes_left=True)))


@dataclass(frozen=True)
class Branch:
    """One clause of an if/elif/else chain, which leads to `node`. The last clause has no conditions."""

    node: int
    conditions: list[Condition]
    is_leaf: bool


def list_branches(
    tree: TreeStructure, schema: Schema, node: int, is_leaf: list[bool], *, flatten: bool
) -> list[Branch]:
    """Return a branch for each child of `node` or, if `flatten`, for each leaf below it.

    Exporters flatten where their format can nest no deeper. `is_leaf` is as in `iter_leaf_paths`.
    """
    if flatten:
        *paths, (last_node, _) = iter_leaf_paths(tree, schema, node, is_leaf)
    else:
        left_child = int(tree.left[node])
        paths = [(left_child, extend_path({}, tree, schema, node, goes_left=True))]
        last_node = left_child + 1
    branches = []
    for descendant, path in paths:
        conditions = [condition.with_ordinal_as_set() for condition in path.values()]
        branches.append(Branch(descendant, conditions, is_leaf[descendant]))
    branches.append(Branch(last_node, [], is_leaf[last_node]))
    return branches
