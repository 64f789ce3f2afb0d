"""Warnings about target leakage: row counters that a tree uses, and columns that predict almost perfectly."""

import numpy as np

from clearwood.data.table import EncodedTable
from clearwood.exceptions import format_option
from clearwood.tree.nodes import Tree
from clearwood.utils.arrays import Array

_MIN_ROWS = 50
_MIN_LEAK_IMPORTANCE = 0.99
_MAX_LEAK_ERROR_RATIO = 0.02  # relative to the errors of always predicting the majority class


def list_leakage_warnings(tree: Tree, table: EncodedTable) -> list[str]:
    """Return a message for each column of `table` that `tree` splits on and that may leak the target."""
    schema = table.schema
    # Without column names, a warning could not be judged by what the column means.
    has_names = schema.has_feature_names or schema.source_names
    if table.n_rows < _MIN_ROWS or tree.n_leaves == 1 or not has_names:
        return []
    counter_columns = [
        index
        for index in tree.list_used_columns()
        if schema.columns[index].column_type == "number" and _is_row_counter(table.columns[index])
    ]
    messages = [
        f"The tree splits on {schema.names[index]!r}, which looks like a row counter and so may be a leak."
        for index in counter_columns
    ]
    importances = tree.compute_importances(len(schema.columns))
    errors = tree.counts.sum(axis=1) - tree.counts.max(axis=1)
    top_column = int(np.argmax(importances))
    is_nearly_perfect = errors[tree.left < 0].sum() <= _MAX_LEAK_ERROR_RATIO * errors[0]
    if (
        importances[top_column] >= _MIN_LEAK_IMPORTANCE
        and is_nearly_perfect
        and top_column not in counter_columns
        and len(table.columns) > 1
    ):
        messages.append(
            f"Column {schema.names[top_column]!r} alone gives the label away, so it may be a leak."
        )
    hint = f"If it is not available at prediction time, exclude it with {format_option('ignore_features')}."
    return [f"{message} {hint}" for message in messages]


def _is_row_counter(values: Array) -> bool:
    """Return whether `values` are distinct integers that start in increasing order or fill their range."""
    head = np.ma.getdata(values[:_MIN_ROWS])
    head_values = head.tolist()
    are_integers = all(value % 1 == 0 for value in head_values)  # False for NaN and infinities.
    if not are_integers or len(set(head_values)) < len(head) or np.ma.is_masked(values):
        return False
    is_dense = float(values.max()) - float(values.min()) < 2 * len(values)
    is_increasing = (head[1:] > head[:-1]).all()
    if not (is_dense or is_increasing):
        return False
    sorted_values = np.sort(values)
    return bool((sorted_values[1:] > sorted_values[:-1]).all())
