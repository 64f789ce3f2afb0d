"""scikit-learn's conventions for `X`, `y` and estimator tags."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from clearwood.data.conversion import to_numpy
from clearwood.exceptions import InputError
from clearwood.io.memory import is_records
from clearwood.utils.arrays import Array
from clearwood.utils.progress import warn_caller


def flatten_target(y: Any) -> Any:
    """Return `y`, converted to one dimension with a warning if it is a column vector.

    A column name or index is returned unchanged.
    """
    if y is None:
        raise InputError("Training requires y to be passed, but the target y is None.")
    if isinstance(y, str | Integral):
        return y
    is_nested = isinstance(y, list | tuple) and len(y) > 0 and isinstance(y[0], list | tuple | np.ndarray)
    shape = np.shape(y) if is_nested else getattr(y, "shape", ())
    if shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected. It was flattened."
        warn_caller(message, DataConversionWarning)
        return np.asarray(y)[:, 0]
    return y


def set_input_tags(tags: Any) -> Any:
    """Declare in scikit-learn's `tags` that `X` may be sparse, or hold NaN, categories and strings."""
    tags.input_tags.allow_nan = True
    tags.input_tags.sparse = True
    tags.input_tags.categorical = True
    tags.input_tags.string = True
    return tags


def select_rows_and_columns(
    table: Any, names: list[str], columns: list[int], rows: Array | None = None
) -> Any:
    """Return a subset of `table`, as a table of the same library.

    `names` are the names of all its columns. `columns` and `rows` are the indices to select, and None
    selects all rows.
    """
    row_indexer: Any = slice(None) if rows is None else rows
    selected_names = {names[index] for index in columns}
    if hasattr(table, "iloc"):  # pandas
        return table.iloc[row_indexer, columns]
    if hasattr(table, "column_names"):  # PyArrow
        return (table if rows is None else table.take(rows)).select(columns)
    if hasattr(table, "lazy"):  # Polars
        return table.lazy().collect()[row_indexer][:, columns]
    if is_records(table):
        records = table if rows is None else [table[row] for row in rows]
        return [{key: value for key, value in row.items() if str(key) in selected_names} for row in records]
    if isinstance(table, Mapping):
        if rows is not None:
            raise InputError(
                "For classifiers of other libraries, X must be a data frame or an array, not a dict."
            )
        return {key: values for key, values in table.items() if str(key) in selected_names}
    matrix = table.tocsr() if hasattr(table, "tocsr") else to_numpy(table)
    return matrix[row_indexer][:, columns]
