"""One row as the user passes it to `predict_one` or `learn_one`."""

from collections.abc import Mapping, Sequence
from typing import Any

from clearwood.data.names import match_columns
from clearwood.data.schema import Schema, generate_names
from clearwood.exceptions import InputError

_UNTYPED_CLASSES = frozenset({str, type(None)})


def has_keys(row: Any) -> bool:
    return (hasattr(row, "items") or hasattr(row, "_asdict")) and not hasattr(row, "toarray")


def is_row_dict(X: Any) -> bool:
    """Return True if `X` maps names to single values, and not to columns."""
    if not isinstance(X, Mapping) or not has_keys(X):
        return False
    return all(isinstance(value, str | bytes) or not hasattr(value, "__len__") for value in X.values())


def is_untyped_row(row: Any) -> bool:
    """Return True if `row` is a dict, list or tuple of only strings and None, as the `csv` module yields."""
    if not isinstance(row, dict | list | tuple | Mapping):
        return False
    values = row if isinstance(row, list | tuple) else row.values()
    return set(map(type, values)) <= _UNTYPED_CLASSES


def to_mapping(row: Any, names: list[str]) -> Mapping[Any, Any]:
    """Return `row` by column name. A sequence has a value for each of `names`, if there are any yet."""
    if hasattr(row, "toarray") and (len(row.shape) == 1 or row.shape[0] == 1):
        row = row.toarray().ravel()
    if hasattr(row, "_asdict"):
        return row._asdict()
    is_table = hasattr(row, "columns") or hasattr(row, "toarray")
    if is_table or isinstance(row, str) or not hasattr(row, "__len__"):
        raise InputError(
            "One row is a dict or a sequence of values. For a table, use predict or partial_fit."
        )
    if hasattr(row, "items"):
        return dict(row.items())
    if names and len(row) != len(names):
        raise InputError(f"The row has {len(row)} values, but the model has {len(names)} columns.")
    return dict(zip(names or generate_names(len(row)), row, strict=True))


def select_values(row: Any, schema: Schema, used_indices: Sequence[int]) -> dict[str, Any]:
    """Return the columns `used_indices` of `row`, of any supported type, under their names in `schema`."""
    mapping = to_mapping(row, schema.names)
    names = list(map(str, mapping))
    values = list(mapping.values())
    positions = match_columns(names, has_keys(row), schema, used_indices)
    return {
        schema.names[index]: values[position] for index, position in zip(used_indices, positions, strict=True)
    }
