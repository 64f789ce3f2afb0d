"""The input types that ONNX and PMML share: each column is a string or a float64, times included."""

from collections.abc import Container

from clearwood.data.schema import Column, Schema
from clearwood.exceptions import InputError
from clearwood.tree.nodes import EXACT_FLOAT_LIMIT, Tree

_UNIT_NAMES = {"D": "days", "us": "microseconds", "ns": "nanoseconds"}


def is_text(column: Column) -> bool:
    return bool(column.categories) and isinstance(column.categories[0], str)


def is_boolean(column: Column) -> bool:
    return bool(column.categories) and isinstance(column.categories[0], bool)


def describe_unit(column: Column) -> str:
    """Return how to pass a `column` that had a unit in training, since engines parse none. Otherwise ""."""
    text_format = column.text_format
    if text_format.unit_suffix == "%" and text_format.percent_is_fraction:
        return ", as a fraction: 0.45 for 45%"
    return ", without its unit or currency" if text_format.unit_suffix or text_format.currency else ""


def describe_input(column: Column) -> str:
    """Return the type and unit of the value that an engine must be given for `column`."""
    if column.time_unit:
        epoch = " since 1970-01-01 UTC" if column.is_utc else " since 1970-01-01"
        origin = {"time": " since midnight", "duration": ""}.get(column.column_type, epoch)
        return _UNIT_NAMES[column.time_unit] + origin
    if is_text(column):
        return "text"
    if is_boolean(column):
        return "1 for true and 0 for false"
    return f"a number{describe_unit(column)}"


def check_float64_precision(tree: Tree, schema: Schema, format_name: str) -> None:
    """Raise if a threshold or category is a 64-bit integer that float64 cannot tell from its neighbors."""
    magnitudes = abs(tree.threshold)
    is_inexact = (magnitudes >= EXACT_FLOAT_LIMIT) & (magnitudes <= 2**64) & (tree.left >= 0)
    for index in tree.list_used_columns():
        column = schema.columns[index]
        has_inexact_category = any(
            isinstance(category, int) and abs(category) >= EXACT_FLOAT_LIMIT for category in column.categories
        )
        if has_inexact_category or index in tree.column[is_inexact]:
            raise InputError(
                f"{format_name} compares doubles, which cannot represent the integers or nanoseconds of "
                f"column {column.name!r} above 2**53. Export SQL, or rescale that column and train again."
            )


def make_unique_name(name: str, reserved_names: Container[str]) -> str:
    """Append underscores to `name` until it is not in `reserved_names`."""
    while name in reserved_names:
        name += "_"
    return name
