"""The fields that every explanation has: the prediction, the probabilities and the decision note."""

from typing import Any

import numpy as np

from clearwood.data.schema import Schema
from clearwood.data.values import Category
from clearwood.export.formatting import quote_value
from clearwood.utils.arrays import Array


def describe_decision(
    schema: Schema, parameters: dict[str, Any], positive_class_index: int, probabilities: Array, decision: int
) -> tuple[Category, dict[Category, float], str | None]:
    """Return a row's predicted class, its `probabilities` by class, and its decision note.

    `decision` is the index of the predicted class. The note is None unless another class is more probable,
    which the threshold or the costs in the model's `parameters` can cause.
    """
    classes = schema.target.categories
    prediction = classes[decision]
    most_probable_index = int(np.argmax(probabilities))
    note = None
    if probabilities[decision] < probabilities[most_probable_index]:
        threshold = parameters.get("threshold")
        if threshold is None:
            cause = f"under the model's costs {quote_value(prediction)} has the lowest expected cost"
        else:
            positive_class = quote_value(classes[positive_class_index])
            cause = f"{positive_class} is predicted at or above the threshold {threshold}"
        note = f"{quote_value(classes[most_probable_index])} is more probable, but {cause}."
    return prediction, dict(zip(classes, probabilities.tolist(), strict=True)), note
