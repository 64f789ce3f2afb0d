"""Estimator parameters as JSON data. Their keys are the public parameter names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from clearwood.tree.costs import has_named_axes


def to_json_value(value: Any) -> Any:
    """Return `value` as JSON data. Dicts become pairs, because their keys may be numbers or tuples."""
    if has_named_axes(value):
        value = value.to_dict("index")
    if isinstance(value, Mapping):
        return {"pairs": [[to_json_value(key), to_json_value(item)] for key, item in value.items()]}
    if value is None or type(value) in (str, int, float, bool):
        return value
    if hasattr(value, "__array__"):
        return to_json_value(np.asarray(value).tolist())
    if isinstance(value, list | tuple | set | range):
        return [to_json_value(item) for item in value]
    return str(value)


def from_json_value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        tuple(key) if isinstance(key, list) else key: from_json_value(item) for key, item in value["pairs"]
    }
