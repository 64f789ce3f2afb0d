"""A tree as indented text, which is precise enough to reproduce its predictions."""

from collections.abc import Collection, Mapping

from clearwood.data.schema import Schema
from clearwood.exceptions import InputError
from clearwood.export.formatting import format_row_count, quote_value
from clearwood.export.node_statistics import compute_node_statistics
from clearwood.export.readable import ConditionFormatter
from clearwood.tree.leaf_models import LeafModel
from clearwood.tree.nodes import Tree

_INDENT = "|   "


def check_max_depth(max_depth: int | None) -> None:
    if max_depth is not None and max_depth < 1:
        raise InputError(f"max_depth, the maximum depth to show, must be at least 1; got {max_depth!r}.")


def export_text(
    tree: Tree,
    schema: Schema,
    positive_class_index: int,
    max_depth: int | None = None,
    leaf_models: Mapping[int, LeafModel] | None = None,
    overrides: Collection[int] = (),
    pooling_note: str | None = None,
) -> str:
    """Return one line for each node, and then the legend. A subtree below `max_depth` gets one line."""
    check_max_depth(max_depth)
    formatter = ConditionFormatter(tree, schema)
    lines = []
    for node, _, depth, condition in formatter.iter_nodes(max_depth):
        statistics = compute_node_statistics(tree, schema, node, positive_class_index)
        is_leaf = bool(tree.left[node] < 0)
        line = f"{_INDENT * (depth - 1)}if {condition}:" if depth else f"{condition}:"
        if is_leaf:
            line += f" {quote_value(statistics.prediction)}"
        elif depth == max_depth:
            line += f" ... more splits, on the whole {quote_value(statistics.prediction)}"
        details = [
            f"{statistics.name}, {format_row_count(statistics.n_rows)}",
            statistics.format_rates(includes_probability=is_leaf),
        ]
        if leaf_models and node in leaf_models:
            details.append(str(leaf_models[node]))
        if node in overrides:
            details.append("prediction set by an edit")
        lines.append(f"{line}  [{'; '.join(details)}]")
    lines += formatter.list_legend_lines(is_complete=True, pooling_note=pooling_note)
    return "\n".join(lines) + "\n"
