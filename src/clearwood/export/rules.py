"""A tree as one rule for each leaf."""

from collections.abc import Mapping
from dataclasses import dataclass

from clearwood.data.schema import Schema
from clearwood.data.values import Category
from clearwood.export.formatting import format_percentage, format_row_count, quote_value
from clearwood.export.node_statistics import compute_node_statistics
from clearwood.export.paths import iter_leaf_paths
from clearwood.export.readable import ConditionFormatter
from clearwood.tree.leaf_models import LeafModel
from clearwood.tree.nodes import Tree


@dataclass(frozen=True)
class Rule:
    leaf: int
    condition: str
    prediction: Category
    rows: float  # the leaf's training rows, by their sample weights
    support: float  # the fraction of all training rows that reach the leaf
    confidence: float  # the fraction of the leaf's rows whose class is `prediction`


def list_rules(tree: Tree, schema: Schema) -> list[Rule]:
    """Return the rules by decreasing support. They are mutually exclusive, so any order predicts the same."""
    row_counts = tree.counts.sum(axis=1).tolist()
    formatter = ConditionFormatter(tree, schema)
    rules = []
    for leaf, path in iter_leaf_paths(tree, schema):
        class_index = int(tree.predicted_class[leaf])
        prediction = schema.target.categories[class_index]
        n_rows = row_counts[leaf]
        support = n_rows / row_counts[0]
        confidence = float(tree.counts[leaf, class_index]) / (n_rows or 1)
        rules.append(Rule(leaf, formatter.format_path(path), prediction, n_rows, support, confidence))
    return sorted(rules, key=lambda rule: -rule.rows)


def export_rules(
    tree: Tree,
    schema: Schema,
    positive_class_index: int,
    leaf_models: Mapping[int, LeafModel] | None = None,
    pooling_note: str | None = None,
) -> str:
    lines = []
    for rule in list_rules(tree, schema):
        statistics = compute_node_statistics(tree, schema, rule.leaf, positive_class_index)
        support = f"support {format_percentage(rule.support)} ({format_row_count(rule.rows)})"
        details = [
            f"{statistics.name}, {support}, confidence {format_percentage(rule.confidence)}",
            statistics.format_rates(includes_probability=True),
        ]
        if leaf_models and rule.leaf in leaf_models:
            details.append(str(leaf_models[rule.leaf]))
        lines.append(f"if {rule.condition} then {quote_value(rule.prediction)}  [{'; '.join(details)}]")
    lines += ConditionFormatter(tree, schema).list_legend_lines(is_complete=True, pooling_note=pooling_note)
    return "\n".join(lines) + "\n"
