"""A brute-force reference for trees: every split of every node is evaluated from scratch on Python values."""

import json
import math
from datetime import datetime
from itertools import combinations
from typing import Any, NamedTuple

TIE_TOLERANCE = 1e-9


class Row(NamedTuple):
    values: dict[str, Any]  # by column name; None is the missing value
    label: int
    weight: int = 1


class Split(NamedTuple):
    column: str
    left_values: set[Any]


def list_many_valued_columns(rows):
    return [column for column in rows[0].values if len({row.values[column] for row in rows} - {None}) > 255]


def compute_impurity(rows, criterion, class_weight):
    """Return the total weight of `rows` times their impurity."""
    counts = {}
    for row in rows:
        counts[row.label] = counts.get(row.label, 0) + row.weight * class_weight.get(row.label, 1)
    total = sum(counts.values())
    if criterion == "gini":
        return total - sum(count * count for count in counts.values()) / total
    return -sum(count * math.log2(count / total) for count in counts.values())


def list_candidates(rows, column):
    """Return each split of `column`, as the values that go left, in the order in which ties are won."""
    distinct_values = {row.values[column] for row in rows}
    sorted_values = sorted(distinct_values - {None})
    if any(isinstance(value, str) for value in sorted_values):
        sizes = range(1, len(distinct_values))
        return [set(subset) for size in sizes for subset in combinations(distinct_values, size)]
    has_missing = None in distinct_values
    candidates = [{None}] if has_missing and sorted_values else []
    for end in range(1, len(sorted_values)):
        if has_missing:
            candidates.append({*sorted_values[:end], None})
        candidates.append(set(sorted_values[:end]))
    return candidates


def compute_split_bits(rows, split, has_many_values):
    """Return the bits that encode `split` among those of its column."""
    distinct_values = {row.values[split.column] for row in rows}
    if not any(isinstance(value, str) for value in distinct_values):
        n_values = min(sum(row.weight for row in rows), 4096) if has_many_values else len(distinct_values)
        return math.log2(max(n_values - 1, 1))
    mask_bits = len(distinct_values) - 1
    if len(distinct_values - {None}) <= 10:
        return mask_bits
    sizes = [len(split.left_values), len(distinct_values - split.left_values)]
    return min(mask_bits, min(sizes) + sum(size * math.log2(len(distinct_values) / size) for size in sizes))


def compute_gain(rows, children, criterion, class_weight):
    child_impurity = sum(compute_impurity(child, criterion, class_weight) for child in children)
    return compute_impurity(rows, criterion, class_weight) - child_impurity


def compute_inflation(rows, children, class_weight):
    """Return the factor by which `class_weight` multiplies the gain, and so the penalty. It is at least 1."""
    if not class_weight:
        return 1
    evidence = compute_gain(rows, children, "entropy", {})
    if evidence < TIE_TOLERANCE:
        return max(1, *(class_weight[row.label] for row in rows))
    return max(1, compute_gain(rows, children, "entropy", class_weight) / evidence)


def partition_rows(rows, split):
    left_rows = [row for row in rows if row.values[split.column] in split.left_values]
    right_rows = [row for row in rows if row.values[split.column] not in split.left_values]
    return left_rows, right_rows


def score_column(rows, column, has_many_values, criterion, min_leaf, class_weight):
    """Return (score, split) for each split that ties for best in `column`."""
    results = []
    for left_values in list_candidates(rows, column):
        split = Split(column, left_values)
        children = partition_rows(rows, split)
        if min(sum(row.weight for row in child) for child in children) >= min_leaf:
            gain = compute_gain(rows, children, criterion, class_weight)
            bits = compute_split_bits(rows, split, has_many_values) if criterion == "auto" else 0
            results.append((gain, bits, split, children))
    max_net_gain = max((gain - bits for gain, bits, _, _ in results), default=0)
    return [
        (gain - bits * compute_inflation(rows, children, class_weight), split)
        for gain, bits, split, children in results
        if gain - bits >= max_net_gain - TIE_TOLERANCE
    ]


def find_best_splits(rows, many_valued_columns, criterion, min_leaf, class_weight):
    """Return the splits that tie for best, starting with the one that must win the tie."""
    scored_splits = [
        scored_split
        for column in rows[0].values
        for scored_split in score_column(
            rows, column, column in many_valued_columns, criterion, min_leaf, class_weight
        )
    ]
    max_score = max((score for score, _ in scored_splits), default=0)
    return [split for score, split in scored_splits if score >= max_score - TIE_TOLERANCE]


def is_routed_left(node, value):
    if value is None:
        return node["missing"] == "left"
    if "values" in node:
        return value in node["values"]
    threshold = node["threshold"]
    if isinstance(threshold, str):
        threshold = datetime.fromisoformat(threshold) if isinstance(value, datetime) else float(threshold)
    return threshold is not None and value <= threshold


def find_leaf(nodes, values):
    """Return the leaf of the exported `nodes` that a row with `values`, by column name, reaches."""
    node = nodes[0]
    while "column" in node:
        side = "left" if is_routed_left(node, values[node["column"]]) else "right"
        node = nodes[node[side]]
    return node


def assert_matches_oracle(tree_json, rows, criterion, min_leaf=1, max_depth=None, class_weight=None):
    """Assert that each node of `tree_json` has the counts of its `rows`, and their best split if any."""
    tree = json.loads(tree_json)
    many_valued_columns = list_many_valued_columns(rows)
    stack = [(0, 0, rows)]
    while stack:
        node_index, depth, node_rows = stack.pop()
        node = tree["nodes"][node_index]
        counts = [sum(row.weight for row in node_rows if row.label == label) for label in tree["classes"]]
        assert node["counts"] == counts
        is_impure = len({row.label for row in node_rows}) > 1
        best_splits = []
        if is_impure and depth != max_depth:
            best_splits = find_best_splits(
                node_rows, many_valued_columns, criterion, min_leaf, class_weight or {}
            )
        assert ("column" in node) == bool(best_splits)
        if not best_splits:
            continue
        column = node["column"]
        distinct_values = {row.values[column] for row in node_rows}
        split = Split(column, {value for value in distinct_values if is_routed_left(node, value)})
        assert column == best_splits[0].column
        if "values" in node:  # Any of the tied subsets may win.
            assert split in best_splits
        else:
            assert split == best_splits[0]
        left_rows, right_rows = partition_rows(node_rows, split)
        stack += [(node["left"], depth + 1, left_rows), (node["right"], depth + 1, right_rows)]
