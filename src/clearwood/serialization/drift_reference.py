"""The distributions of a model's columns in its file's header. JSON keeps every float64 exactly."""

import numpy as np

from clearwood.data.schema import Schema
from clearwood.learners.drift_reference import ColumnDistribution, DriftReference
from clearwood.serialization.container import Header


def serialize_drift_reference(reference: DriftReference) -> list[Header]:
    return [
        {"column": index, "edges": distribution.edges.tolist(), "counts": distribution.counts.tolist()}
        for index, distribution in reference.items()
    ]


def deserialize_drift_reference(stored: list[Header], schema: Schema) -> DriftReference:
    reference = {}
    for entry in stored:
        index = entry["column"]
        distribution = ColumnDistribution(np.array(entry["edges"], float), np.array(entry["counts"], float))
        if index < 0 or not distribution.is_valid(schema.columns[index]):
            raise ValueError(f"The distribution of column {index} is invalid.")
        reference[index] = distribution
    return reference
