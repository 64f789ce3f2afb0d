"""Formatting of names, counts, percentages and tables, for all text output."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from clearwood.data.values import Category, to_text

MAX_LISTED_ITEMS = 10
_UNQUOTED_VALUE = re.compile(r"[^\W\d][\w.\-/]*")
_KEYWORDS = {"if", "then", "and", "in", "is", "not", "or", "missing", "true", "false"}


def quote_value(value: Category) -> str:
    """Format a name or category so that it cannot be read as syntax, a number or a terminal escape."""
    return _quote_text(value) if isinstance(value, str) else to_text(value)


@lru_cache(maxsize=1024)  # A tree repeats a few names at every node.
def _quote_text(value: str) -> str:
    if _UNQUOTED_VALUE.fullmatch(value) and value not in _KEYWORDS:
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    if quoted.isprintable():
        return quoted
    return "".join(map(_escape_unprintable, quoted))


def _escape_unprintable(character: str) -> str:
    return character if character.isprintable() else json.dumps(character)[1:-1]


def format_row_count(n_rows: float) -> str:
    """Format `n_rows`, which sample weights can make fractional."""
    if n_rows == 1:
        return "1 row"
    return f"{n_rows:,.0f} rows" if n_rows % 1 == 0 else f"{n_rows:,.2f} rows"


def format_percentage(probability: float) -> str:
    """Format `probability` with one decimal, without rounding it to 0% or 100%."""
    if 0.9995 <= probability < 1:
        return ">99.9%"
    if 0 < probability < 0.0005:
        return "<0.1%"
    return f"{probability:.1%}"


def format_fractions(values: Mapping[Any, float]) -> str:
    """List the keys with the largest `values`, each with its percentage of the total."""
    total = sum(values.values())
    keys = sorted(values, key=lambda key: -values[key])
    text = ", ".join(f"{quote_value(key)} {values[key] / total:.1%}" for key in keys[:MAX_LISTED_ITEMS])
    n_omitted = len(keys) - MAX_LISTED_ITEMS
    return f"{text} and {n_omitted:,} more" if n_omitted > 0 else text


def format_table(rows: Sequence[Sequence[str]], n_left_aligned: int = 1) -> str:
    """Format `rows` for a terminal. The columns after the first `n_left_aligned` are right-aligned."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad_cell(cell: str, column_index: int) -> str:
        padding = " " * (widths[column_index] - cell_len(cell))
        return cell + padding if column_index < n_left_aligned else padding + cell

    lines = ("  ".join(pad_cell(cell, index) for index, cell in enumerate(row)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)
