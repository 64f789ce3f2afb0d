"""The split of one node, decoded to the user's column names and values."""

import math
from dataclasses import dataclass

from clearwood.data.arrays import TICKS_PER_DAY
from clearwood.data.schema import Column, Schema
from clearwood.data.temporal import format_ticks
from clearwood.data.values import Category
from clearwood.tree.nodes import Threshold, TreeStructure

_UINT64_LIMIT = 2**64


@dataclass(frozen=True)
class Split:
    """The condition that sends a row left. Without `threshold` and `categories`, only missing values do."""

    column: Column
    missing_left: bool
    # The largest value that goes left: a number, an ordinal category, or a temporal value as text.
    threshold: Category | None = None
    categories: tuple[Category, ...] = ()


def get_split(tree: TreeStructure, schema: Schema, node: int) -> Split:
    column = schema.columns[tree.column[node]]
    missing_left = bool(tree.missing_left[node])
    if column.column_type == "category":
        categories = tuple(column.categories[code - 1] for code in tree.get_subset(node))
        return Split(column, missing_left, categories=categories)
    threshold = tree.get_exact_threshold(node)
    if math.isnan(threshold):
        return Split(column, missing_left)
    return Split(column, missing_left, threshold=decode_threshold(column, threshold))


def format_threshold(column: Column, threshold: Threshold) -> str:
    """Format a numeric or temporal `threshold` for display."""
    if column.column_type == "duration":
        return format_time(column, int(threshold))
    return str(decode_threshold(column, threshold))


def format_time(column: Column, ticks: int) -> str:
    """Format a value of the temporal `column` exactly: in ISO form, or as a duration such as "1d2h30.5s"."""
    assert column.time_unit
    if column.column_type != "duration":
        return format_ticks(ticks, column.column_type, column.time_unit)
    ticks_per_day = TICKS_PER_DAY[column.time_unit]
    remainder = abs(ticks)
    text = ""
    for suffix, units_per_day in (("d", 1), ("h", 24), ("m", 24 * 60)):
        count, remainder = divmod(remainder, ticks_per_day // units_per_day)
        if count:
            text += f"{count}{suffix}"
    if remainder or not text:
        text += format_ticks(remainder, "duration", column.time_unit)
    return f"-{text}" if ticks < 0 else text


def decode_threshold(column: Column, threshold: Threshold) -> Category:
    """Return `threshold` as a value of `column`: an ordinal category, ISO text or a number."""
    if column.column_type == "ordinal":
        return column.categories[math.floor(threshold) - 1]
    if column.time_unit:
        text = format_ticks(int(threshold), column.column_type, column.time_unit)
        return f"{text}Z" if column.is_utc else text
    # The repr of a large float is not its exact value, which matters when it is compared with an int64.
    if abs(threshold) < _UINT64_LIMIT and threshold % 1 == 0:
        return int(threshold)
    return threshold
