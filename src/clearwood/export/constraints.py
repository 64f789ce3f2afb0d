"""The note that tells readers how monotonic constraints change a tree's probabilities."""

import numpy as np

from clearwood.export.formatting import quote_value
from clearwood.learners.base import Model
from clearwood.learners.batch.constraints import resolve_monotonic_signs


def describe_pooling(model: Model) -> str | None:
    """Return the note, or None unless `model` splits on a column that `monotonic_cst` constrains."""
    schema = model.schema
    signs = resolve_monotonic_signs(model.parameters.get("monotonic_cst"), schema, model.positive_class_index)
    indices = np.intersect1d(np.flatnonzero(signs), model.used_feature_indices).astype(int)
    if not len(indices):
        return None
    names = ", ".join(quote_value(schema.names[index]) for index in indices)
    return (
        f"Leaves that would violate the monotonic constraint on {names} are pooled: their smoothed "
        "probability is their weighted mean, which can be far from a leaf's observed rate."
    )
