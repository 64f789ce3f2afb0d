"""A tree as canonical JSON: equal trees give equal text. Nodes are a flat list, so depth is unlimited."""

import json
import math
from collections.abc import Mapping
from typing import Any

from clearwood.data.schema import Column, Schema
from clearwood.export.conditions import Split, get_split
from clearwood.tree.leaf_models import LeafModel
from clearwood.tree.nodes import Tree


def export_json(tree: Tree, schema: Schema, leaf_models: Mapping[int, LeafModel] | None = None) -> str:
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
    has_integer_counts = bool((tree.counts % 1 == 0).all())
    counts = tree.counts.astype(int if has_integer_counts else float).tolist()
    probabilities = tree.probabilities.tolist()
    class_indices = tree.predicted_class.tolist()
    node_lines = []
    for node, left_child in enumerate(tree.left.tolist()):
        fields: dict[str, Any] = {"id": node}
        if left_child >= 0:
            fields |= _describe_split(get_split(tree, schema, node))
            fields |= {"left": left_child, "right": left_child + 1}
        fields["prediction"] = schema.target.categories[class_indices[node]]
        fields["counts"] = counts[node]
        fields["probabilities"] = probabilities[node]
        if leaf_models and node in leaf_models:
            fields["leaf_model"] = str(leaf_models[node])
        node_lines.append(encode(fields))
    columns = [_describe_column(schema.columns[index]) for index in tree.list_used_columns()]
    header = f'{{"classes": {encode(schema.target.categories)},\n"columns": {encode(columns)},\n"nodes": [\n'
    return header + ",\n".join(node_lines) + "\n]}\n"


def _describe_column(column: Column) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": column.name, "kind": column.column_type}
    if column.column_type == "ordinal":
        fields["order"] = column.categories
    return fields


def _describe_split(split: Split) -> dict[str, Any]:
    fields: dict[str, Any] = {"column": split.column.name}
    if split.column.column_type == "category":
        fields["values"] = [_to_json_value(category) for category in split.categories]
    else:
        fields["threshold"] = _to_json_value(split.threshold)
    fields["missing"] = "left" if split.missing_left else "right"
    return fields


def _to_json_value(value: object) -> object:
    """Convert an infinite `value` to a string, since JSON has no infinity."""
    return str(value) if isinstance(value, float) and math.isinf(value) else value
