"""Arrow types and schemas, with the dtypes that pandas recorded in their metadata.

This module imports PyArrow and Polars, so import it on demand.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from clearwood.data.arrays import DictionaryArray
from clearwood.data.names import is_unnamed_index
from clearwood.data.values import to_text

_PERIOD_EXTENSION = "pandas.period"
_FLOAT_TYPE_IDS = {pa.float32().id, pa.float64().id}
_INTEGER_TYPE_IDS = {pa.from_numpy_dtype(np.dtype(code)).id for code in "bhiqBHIQ"}
_EXTENSION_NAME = b"ARROW:extension:name"


def find_categorical_columns(schema: Any) -> dict[str, bool]:
    """Return, for each categorical column of an Arrow `schema`, whether it is ordered."""
    is_ordered = {
        field.name: field.type.ordered and not _is_polars_enum(field.metadata or {})
        for field in schema
        if pa.types.is_dictionary(field.type)
    }
    # Parquet keeps the dictionary type only for strings.
    for column in (schema.pandas_metadata or {}).get("columns", ()):
        if column.get("pandas_type") == "categorical":
            is_ordered[column["field_name"]] = bool((column.get("metadata") or {}).get("ordered"))
    return is_ordered


def find_index_columns(schema: Any) -> list[str]:
    """Return the columns that pandas or Dask wrote for a data frame's index."""
    index_columns = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in schema.names if name in index_columns or is_unnamed_index(name)]


def _is_polars_enum(metadata: Mapping[bytes, bytes]) -> bool:
    return any(key.startswith(b"_PL_ENUM") for key in metadata)


def is_numpy_compatible(column: Any, field: Any = None) -> bool:
    """Return True if the Arrow array `column` holds numbers that NumPy can represent without a mask."""
    type_id = column.type.id
    is_number = type_id in _FLOAT_TYPE_IDS or (type_id in _INTEGER_TYPE_IDS and not column.null_count)
    return is_number and not (field and field.metadata)


def from_arrow_dictionary(column: Any, name: str) -> DictionaryArray:
    """Convert the dictionary-encoded Arrow array `column`, keeping its encoding."""
    if isinstance(column, pa.ChunkedArray):
        column = column.unify_dictionaries().combine_chunks()
    indices = column.indices.cast(pa.int32())
    values = to_polars(column.dictionary, name)
    categories = list(map(to_text, values)) if values.dtype == pl.Binary else values.to_list()
    indices = (indices.fill_null(-1) if indices.null_count else indices).to_numpy()
    array = DictionaryArray(indices, categories, is_declared_categorical=True, is_ordered=column.type.ordered)
    return array.drop_missing_categories()


def to_polars(column: Any, name: str, field: Any = None) -> pl.Series:
    """Convert an Arrow array, including the types that Polars cannot import."""
    arrow_type = column.type
    metadata = (field and field.metadata) or {}
    if isinstance(arrow_type, pa.BaseExtensionType):
        column = column.cast(arrow_type.storage_type)
        if arrow_type.extension_name == _PERIOD_EXTENSION:
            return _convert_periods(column, name, arrow_type.__arrow_ext_serialize__())
        return to_polars(column, name)
    if metadata.get(_EXTENSION_NAME) == _PERIOD_EXTENSION.encode():
        return _convert_periods(column, name, metadata[b"ARROW:extension:metadata"])
    if pa.types.is_decimal256(arrow_type):
        text = pl.Series(name, column.cast(pa.string()))
        integers = text.cast(pl.Int64, strict=False)
        return integers if integers.null_count() == text.null_count() else text.cast(pl.Float64)
    if pa.types.is_timestamp(arrow_type) and arrow_type.tz not in (None, "UTC"):
        column = column.cast(pa.timestamp(arrow_type.unit, "UTC"))
    elif pa.types.is_date64(arrow_type):
        column = column.cast(pa.date32(), safe=False)
    return pl.Series(name, column)


def _convert_periods(ordinals: Any, name: str, extension_metadata: bytes) -> pl.Series:
    """Return the start time of each pandas period, or its ordinal if pandas is not installed."""
    try:
        import pandas as pd
    except ImportError:
        return pl.Series(name, ordinals)
    values = ordinals.fill_null(np.iinfo(np.int64).min).to_numpy()
    periods = pd.PeriodIndex.from_ordinals(values, freq=json.loads(extension_metadata)["freq"])
    return pl.Series(name, periods.start_time.to_numpy().astype("M8[us]"))
