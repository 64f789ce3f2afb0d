"""A tree as an ONNX graph: a TreeEnsemble returns the leaf index, and each output is gathered by it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from clearwood.data.matching import MISSING_CODE
from clearwood.data.schema import Column, Schema
from clearwood.exceptions import InputError, make_missing_extra_error
from clearwood.export.input_types import check_float64_precision, describe_input, is_text, make_unique_name
from clearwood.export.normalization import TextNormalizer, list_null_numbers
from clearwood.tree.nodes import Tree
from clearwood.utils.arrays import Array
from clearwood.utils.version import __version__

_BRANCH_LEQ = 0
_BRANCH_GT = 3
_BRANCH_MEMBER = 6
_ML_DOMAIN = "ai.onnx.ml"
_OPSETS = {"": 21, _ML_DOMAIN: 5}
_TEXT_INPUT = "text, trimmed, and in the letter case of training, lowercase, uppercase or title case"


def export_onnx(tree: Tree, schema: Schema, missing: str = "") -> bytes:
    """Return a serialized model with an input of shape (rows, 1) for each column that `tree` uses.

    A missing value is NaN in a numeric input, and the string `missing` in a text input.
    """
    try:
        import onnx
    except ImportError:
        raise make_missing_extra_error("ONNX export", "onnx") from None
    check_float64_precision(tree, schema, "ONNX")
    used_indices = tree.list_used_columns() or [0]
    graph = _GraphBuilder(onnx, schema.names)
    features = [_add_feature(graph, schema.columns[index], missing) for index in used_indices]
    leaf_index = graph.add_node(
        "TreeEnsemble",
        [graph.add_node("Concat", features, axis=1)],
        domain=_ML_DOMAIN,
        **_build_ensemble_attributes(tree, schema, used_indices),
    )
    leaf_index = graph.add_node("Reshape", [leaf_index, graph.add_constant([-1])])
    leaf_index = graph.add_node("Cast", [leaf_index], to=onnx.TensorProto.INT64)
    leaves = np.flatnonzero(tree.left < 0)
    graph.add_output("prediction", schema.classes[tree.predicted_class[leaves]], leaf_index)
    graph.add_output("probabilities", tree.probabilities[leaves], leaf_index)
    graph.add_output("leaf", leaves, leaf_index)
    metadata = {f"class_{index}": str(label) for index, label in enumerate(schema.target.categories)}
    return graph.serialize(metadata)


class _GraphBuilder:
    """Collects inputs, nodes and outputs. No node gets one of `column_names`."""

    def __init__(self, onnx: Any, column_names: Iterable[str]) -> None:
        self.onnx = onnx
        self.column_names = set(column_names)
        self.inputs: list[Any] = []
        self.nodes: list[Any] = []
        self.outputs: list[Any] = []

    def add_input(self, column: Column) -> str:
        data_type = self.onnx.TensorProto.STRING if is_text(column) else self.onnx.TensorProto.DOUBLE
        description = _TEXT_INPUT if is_text(column) else describe_input(column)
        self.inputs.append(
            self.onnx.helper.make_tensor_value_info(column.name, data_type, ["rows", 1], description)
        )
        return column.name

    def add_node(self, operator: str, inputs: list[str], name: str = "", **attributes: Any) -> str:
        """Return the name of the node's output. An attribute that is an array becomes a tensor."""
        name = make_unique_name(name or f"{operator}_{len(self.nodes)}", self.column_names)
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = self.onnx.numpy_helper.from_array(value)
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_constant(self, values: Any) -> str:
        return self.add_node("Constant", [], value=np.asarray(values))

    def add_output(self, name: str, leaf_values: Array, leaf_index: str) -> None:
        helper = self.onnx.helper
        name = self.add_node("Gather", [self.add_constant(leaf_values), leaf_index], name, axis=0)
        data_type = helper.np_dtype_to_tensor_dtype(leaf_values.dtype)
        self.outputs.append(helper.make_tensor_value_info(name, data_type, ["rows", *leaf_values.shape[1:]]))

    def serialize(self, metadata: dict[str, str]) -> bytes:
        helper = self.onnx.helper
        model = helper.make_model(
            helper.make_graph(self.nodes, "clearwood_tree", self.inputs, self.outputs),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=10,
            producer_name="clearwood",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()


def _add_feature(graph: _GraphBuilder, column: Column, missing: str) -> str:
    """Return a float64 tensor of the values or category codes of `column`, with NaN for missing."""
    feature = graph.add_input(column)
    if is_text(column):
        return _add_text_encoder(graph, column, missing)
    for number in list_null_numbers(column):
        is_null = graph.add_node("Equal", [feature, graph.add_constant(float(number))])
        feature = graph.add_node("Where", [is_null, graph.add_constant(np.nan), feature])
    return _add_number_encoder(graph, column, feature) if column.categories else feature


def _add_text_encoder(graph: _GraphBuilder, column: Column, missing: str) -> str:
    if missing in column.matcher.codes:
        raise InputError(
            f"missing={missing!r} is a category of column {column.name!r}. "
            "Set missing to a string that is not a category."
        )
    normalizer = TextNormalizer(column)
    codes: dict[str, float] = dict.fromkeys(normalizer.null_tokens, np.nan)
    for code in range(1, column.unseen_code):
        codes |= dict.fromkeys(normalizer.list_variants(code), float(code))
    codes[missing] = np.nan
    encoded = graph.add_node(
        "LabelEncoder",
        [column.name],
        domain=_ML_DOMAIN,
        keys_strings=list(codes),
        values_floats=list(codes.values()),
        default_float=_get_default_code(column),
    )
    return graph.add_node("Cast", [encoded], to=graph.onnx.TensorProto.DOUBLE)


def _add_number_encoder(graph: _GraphBuilder, column: Column, feature: str) -> str:
    """Replace numeric categories by their codes, since onnxruntime truncates a set's members to integers."""
    codes = {
        float(value): np.nan if code == MISSING_CODE else float(code)
        for value, code in column.matcher.codes.items()
        if isinstance(value, int | float)
    }
    encoded = graph.add_node(
        "LabelEncoder",
        [feature],
        domain=_ML_DOMAIN,
        keys_tensor=np.array(list(codes)),
        values_tensor=np.array(list(codes.values())),
        default_tensor=np.array([_get_default_code(column)]),
    )
    # Runtimes disagree on whether a NaN key matches.
    return graph.add_node("Where", [graph.add_node("IsNaN", [feature]), feature, encoded])


def _get_default_code(column: Column) -> float:
    """Return the code of an unseen category, which is missing in an ordinal column."""
    return np.nan if column.column_type == "ordinal" else float(column.unseen_code)


def _list_splits_depth_first(tree: Tree) -> list[int]:
    """Return the internal nodes in preorder, in which the reference evaluator reads their sets."""
    left_children = tree.left.tolist()
    splits = []
    stack = [0]
    while stack:
        node = stack.pop()
        if left_children[node] >= 0:
            splits.append(node)
            stack += [left_children[node] + 1, left_children[node]]
    return splits


def _build_ensemble_attributes(tree: Tree, schema: Schema, used_indices: list[int]) -> dict[str, Any]:
    """Return the attributes of a TreeEnsemble whose output is the index of a leaf among the leaves."""
    splits = _list_splits_depth_first(tree)
    is_leaf = tree.left < 0
    onnx_ids = np.cumsum(is_leaf) - 1  # ONNX numbers leaves and splits separately.
    onnx_ids[splits] = np.arange(len(splits))
    feature_ids = {column_index: feature_id for feature_id, column_index in enumerate(used_indices)}
    attributes: dict[str, Any] = defaultdict(list)
    members: list[float] = []
    for node in splits or [0]:  # A tree of one leaf is a split with that leaf on both sides.
        column_index = used_indices[0] if is_leaf[node] else int(tree.column[node])
        threshold = float(tree.threshold[node])
        mode = _BRANCH_LEQ
        if schema.columns[column_index].column_type == "category" and tree.get_subset(node):
            mode = _BRANCH_MEMBER
            threshold = 0.0
            members += [*tree.get_subset(node), np.nan]
        elif np.isnan(threshold):  # Only missing values go left.
            mode = _BRANCH_GT
            threshold = np.inf
        attributes["nodes_featureids"].append(feature_ids[column_index])
        attributes["nodes_modes"].append(mode)
        attributes["nodes_splits"].append(threshold)
        attributes["nodes_missing_value_tracks_true"].append(int(tree.missing_left[node]))
        for offset, branch in enumerate(("true", "false")):
            child = node if is_leaf[node] else tree.left[node] + offset
            attributes[f"nodes_{branch}nodeids"].append(int(onnx_ids[child]))
            attributes[f"nodes_{branch}leafs"].append(int(is_leaf[child]))
    if members:
        attributes["membership_values"] = np.array(members)
    return attributes | {
        "nodes_modes": np.array(attributes["nodes_modes"], np.uint8),
        "nodes_splits": np.array(attributes["nodes_splits"]),
        "n_targets": 1,
        "tree_roots": [0],
        "leaf_targetids": [0] * tree.n_leaves,
        "leaf_weights": np.arange(tree.n_leaves, dtype=np.float64),
    }
