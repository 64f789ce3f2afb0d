"""A batch tree in a model file."""

from typing import Any

import numpy as np

from clearwood.learners.batch.model import TreeModel
from clearwood.serialization.container import Arrays, Header
from clearwood.serialization.drift_reference import deserialize_drift_reference, serialize_drift_reference
from clearwood.serialization.schema import deserialize_schema, serialize_schema
from clearwood.tree.nodes import Tree


def serialize_model(model: TreeModel) -> tuple[Header, Arrays]:
    tree = model.tree
    arrays = {
        "left": tree.left,
        "column": tree.column,
        "threshold": tree.threshold,
        "threshold_rest": tree.threshold_remainder,
        "missing_left": tree.missing_left,
        "subset_starts": tree.subset_starts,
        "subset_codes": tree.subset_codes,
        "counts": tree.counts,
        "probabilities": tree.probabilities,
        "decision": tree.predicted_class,
        "gain": tree.gain,
    }
    header = {
        "schema": serialize_schema(model.schema),
        "drift_reference": serialize_drift_reference(model.drift_reference),
        "overridden_leaves": sorted(model.overrides),
    }
    return header, arrays


def deserialize_model(header: Header, arrays: Arrays, parameters: dict[str, Any]) -> TreeModel:
    schema = deserialize_schema(header["schema"])
    tree = Tree(
        left=arrays["left"],
        column=arrays["column"],
        threshold=arrays["threshold"],
        threshold_remainder=arrays["threshold_rest"],
        missing_left=arrays["missing_left"],
        subset_starts=arrays["subset_starts"],
        subset_codes=arrays["subset_codes"],
        counts=arrays["counts"],
        probabilities=arrays["probabilities"],
        predicted_class=arrays["decision"],
        gain=arrays["gain"],
    )
    category_counts = np.array([len(column.categories) for column in schema.columns])
    if not tree.is_valid(category_counts, len(schema.target.categories)):
        raise ValueError("The node arrays do not form a valid tree.")
    reference = deserialize_drift_reference(header.get("drift_reference", []), schema)
    overrides = {leaf: int(tree.predicted_class[leaf]) for leaf in header.get("overridden_leaves", [])}
    return TreeModel(schema, tree, parameters, dict(header["provenance"]), reference, overrides)
