"""From NumPy, pandas, Polars and Arrow columns to column arrays. Each library is imported on demand."""

import math
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from itertools import compress, count
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from clearwood.data.arrays import (
    ColumnArray,
    DictionaryArray,
    NumericArray,
    TemporalArray,
    TextArray,
    TypedArray,
    apply_null_mask,
)
from clearwood.data.temporal import (
    TEMPORAL_CLASSES,
    format_ticks,
    from_numpy_times,
    from_temporal_objects,
    to_python_time,
)
from clearwood.data.values import is_all_text, is_missing, is_number, to_text
from clearwood.exceptions import InputError, UnsupportedValueError
from clearwood.utils.arrays import Array
from clearwood.utils.forking import check_polars_threads

if TYPE_CHECKING:
    import polars as pl

_SCALAR_CLASSES = (str, bytes, np.bool_, Real, Decimal, *TEMPORAL_CLASSES)
_INTEGER_TYPES = {int, np.int64, np.int32}
_MACHINE_NUMBER_TYPES = {*_INTEGER_TYPES, float, np.float64, np.float32, type(None)}
# From here, filling the nulls first is several times as fast as converting them.
_MIN_FILLED_ROWS = 50_000
_MAX_OFFSET_RANGE = 1024
# Up to here, a dict takes under a millisecond, and saves a small job the import of PyArrow.
_MAX_PYTHON_ROWS = 5000
# Python strings that are allocated in category order are faster to sort and to look up.
_MIN_SORTED_CATEGORIES = 1000


class NestedColumnError(UnsupportedValueError):
    """A column holds lists or dicts, which training excludes."""


def make_unsupported_error(name: str, is_nested: bool) -> UnsupportedValueError:
    error_class = NestedColumnError if is_nested else UnsupportedValueError
    # scikit-learn's estimator checks match the second sentence.
    return error_class(
        f"Column {name!r} holds lists or other objects. Each argument must be a string, a number or a date."
    )


def is_instance_of(data: object, module: str, *class_names: str) -> bool:
    """As `isinstance`, without importing `module`."""
    if module not in sys.modules:
        return False
    return isinstance(data, tuple(getattr(sys.modules[module], name) for name in class_names))


def to_numpy(data: Any) -> Array:
    if isinstance(data, np.ma.MaskedArray):
        return data
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError("The rows do not all have the same length.") from None
    if not isinstance(data, list | tuple):
        return array
    # NumPy would turn a list's numbers into text, or round its large integers, to suit the other values.
    has_large_floats = array.dtype.kind == "f" and bool((np.abs(array) >= 2**53).any())
    return np.array(data, dtype=object) if array.dtype.kind in "US" or has_large_floats else array


def from_sequence(column: Any, name: str) -> ColumnArray:
    """Convert a one-dimensional `column` of any supported library. `name` is for error messages."""
    if isinstance(column, NumericArray | TemporalArray | DictionaryArray | TextArray):
        return column
    if is_instance_of(column, "pandas", "Series", "Index", "Categorical"):
        return from_pandas(sys.modules["pandas"].Series(column, copy=False), name)
    if is_instance_of(column, "pyarrow", "Array", "ChunkedArray"):
        return from_arrow(column, name)
    if is_instance_of(column, "polars", "Series"):
        return from_polars(column)
    if isinstance(column, list) and column and all(isinstance(value, list) for value in column):
        return _from_objects(column, name)
    array = to_numpy(column)
    if array.ndim != 1:
        raise InputError(f"{name} should be a 1d array, got an array of shape {array.shape} instead.")
    return from_numpy(array, name)


def from_numpy(values: Array, name: str) -> TypedArray:
    dtype_kind = values.dtype.kind
    if dtype_kind == "f":
        return NumericArray(np.ma.filled(values, np.nan))
    if dtype_kind in "iu":
        return NumericArray(values)
    if dtype_kind == "c":
        raise InputError(f"Complex data not supported, as in column {name!r}.")
    if np.ma.is_masked(values):
        return from_numpy(np.where(np.ma.getmask(values), np.array(None), values.astype(object)), name)
    if dtype_kind in "Mm":
        return from_numpy_times(values, "datetime" if dtype_kind == "M" else "duration")
    if dtype_kind == "b":
        return DictionaryArray(values.view(np.int8), [False, True])
    if dtype_kind == "U":
        return _encode_by_search(values)
    if dtype_kind == "S":
        array = _encode_by_search(values)
        return replace(array, categories=list(map(to_text, array.categories)))
    return _from_objects(values.tolist(), name)


def _from_objects(values: list[Any], name: str) -> TypedArray:
    if (numbers := _convert_machine_numbers(values)) is not None:
        return NumericArray(numbers)
    try:
        return infer_object_dtype(_encode_by_hashing(values), name)
    except TypeError:
        is_nested = all(
            value is None or isinstance(value, list | dict | np.ndarray | float) for value in values
        )
        is_mostly_nested = is_nested and 10 * sum(value.__hash__ is None for value in values) > len(values)
        raise make_unsupported_error(name, is_mostly_nested) from None


def _convert_machine_numbers(values: list[Any] | Array) -> Array | None:
    """Convert ints, floats and None as `infer_object_dtype` does, but without a Python step for each.

    Return None for other values, and where that function's dtype depends on more than their types.
    """
    if not (len(values) and type(values[0]) in _MACHINE_NUMBER_TYPES):
        return None
    types = set(map(type, values))
    if not types <= _MACHINE_NUMBER_TYPES:
        return None
    with suppress(OverflowError):
        if types <= _INTEGER_TYPES:
            return np.fromiter(values, np.int64, len(values))
        floats = np.fromiter(values, np.float64, len(values))
        null_mask = np.isnan(floats)
        if null_mask.all():
            return None
        if types.isdisjoint(_INTEGER_TYPES) or (np.rint(floats) != floats)[~null_mask].any():
            return floats
        present = list(compress(values, (~null_mask).tolist()))
        if set(map(type, present)) <= _INTEGER_TYPES:
            integers = np.zeros(len(values), np.int64)
            integers[~null_mask] = np.fromiter(present, np.int64, len(present))
            return apply_null_mask(integers, null_mask)
    return None


def _encode_by_hashing(values: list[Any]) -> DictionaryArray:
    index_by_value: dict[object, int] = defaultdict(count().__next__)
    indices = np.fromiter(map(index_by_value.__getitem__, values), np.int64, len(values))
    return DictionaryArray(indices, list(index_by_value)).drop_missing_categories()


def infer_object_dtype(array: DictionaryArray, name: str) -> TypedArray:
    """Return a column of Python objects as numbers or times if that is what they all are."""
    if array.categories and is_all_text(array.categories):
        return array
    values = [value.start_time if hasattr(value, "start_time") else value for value in array.categories]
    if not all(isinstance(value, _SCALAR_CLASSES) for value in values):
        raise make_unsupported_error(name, is_nested=False)
    if all(map(is_number, values)):
        return expand_categories(array, NumericArray(_to_numbers([*values, None])))
    if all(isinstance(value, TEMPORAL_CLASSES) for value in values):
        return expand_categories(array, from_temporal_objects([*values, None], name))
    return replace(
        array, categories=[to_text(value) if isinstance(value, bytes) else value for value in values]
    )


def expand_categories[Parsed: NumericArray | TemporalArray](array: DictionaryArray, parsed: Parsed) -> Parsed:
    """Return each row's value, from `parsed`: one value for each category, and then a missing value."""
    values = array.map_categories(np.ma.getdata(parsed.values))
    if np.ma.is_masked(parsed.values):
        values = apply_null_mask(values, array.map_categories(np.ma.getmaskarray(parsed.values)))
    return replace(parsed, values=values)


def _to_numbers(values: list[Any]) -> Array:
    null_mask = np.array([is_missing(value) for value in values])
    filled = [0 if is_null else value for value, is_null in zip(values, null_mask, strict=True)]
    if all(
        isinstance(value, Integral) or (isinstance(value, Decimal) and value % 1 == 0) for value in filled
    ):
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(filled) and max(filled) <= np.iinfo(dtype).max:
                return apply_null_mask(np.array([int(value) for value in filled], dtype), null_mask)
    return apply_null_mask(np.array(filled, np.float64), null_mask)


def from_pandas(series: Any, name: str) -> ColumnArray:
    pd = sys.modules["pandas"]
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return DictionaryArray(
            series.array.codes,
            dtype.categories.tolist(),
            is_declared_categorical=True,
            is_ordered=bool(dtype.ordered),
        )
    if isinstance(dtype, pd.DatetimeTZDtype):
        return from_numpy_times(series.dt.tz_convert(None).to_numpy(), "datetime", is_utc=True)
    if isinstance(dtype, pd.ArrowDtype):
        return from_sequence(series.array.__arrow_array__(), name)
    if isinstance(dtype, pd.PeriodDtype):
        return from_pandas(series.dt.start_time, name)
    if isinstance(dtype, pd.SparseDtype) or (isinstance(dtype, np.dtype) and dtype.kind != "O"):
        return from_numpy(series.to_numpy(), name)
    if dtype.kind == "f":
        return NumericArray(series.to_numpy(dtype.numpy_dtype, na_value=np.nan))
    if dtype.kind in "iu":
        values = series.to_numpy(dtype.numpy_dtype, na_value=0)
        return NumericArray(apply_null_mask(values, series.isna().to_numpy()))
    if dtype == np.object_ and (numbers := _convert_machine_numbers(series.to_numpy())) is not None:
        return NumericArray(numbers)
    try:
        indices, categories = series.array.factorize()
    except TypeError:
        return _from_objects(series.tolist(), name)
    array = DictionaryArray(indices, categories.tolist())
    return array if isinstance(dtype, pd.StringDtype) else infer_object_dtype(array, name)


def from_polars(series: pl.Series) -> TypedArray:
    import polars as pl

    name = series.name
    dtype = series.dtype
    if dtype.is_float() or dtype == pl.Null:
        if dtype not in (pl.Float32, pl.Float64):
            series = series.cast(pl.Float64)
        if len(series) > _MIN_FILLED_ROWS and series.has_nulls():
            series = series.alias("value").fill_null(math.nan)
        return NumericArray(series.to_numpy())
    series = series.alias("value")  # Polars would take a name such as ^a$ for a pattern.
    if dtype.is_decimal() or dtype in (pl.Int128, pl.UInt128):
        integers = series.cast(pl.Int64, strict=False)
        is_exact = not getattr(dtype, "scale", 0) and integers.null_count() == series.null_count()
        return from_polars(integers if is_exact else series.cast(pl.String).cast(pl.Float64))
    if dtype.is_integer():
        if not series.has_nulls():
            return NumericArray(series.to_numpy())
        return NumericArray(apply_null_mask(series.fill_null(0).to_numpy(), series.is_null().to_numpy()))
    if dtype in (pl.Date, pl.Datetime):
        return from_numpy_times(series.to_numpy(), "datetime", bool(getattr(dtype, "time_zone", None)))
    if dtype == pl.Time:
        return from_numpy_times(series.to_physical().cast(pl.Duration("ns")).to_numpy(), "time")
    if dtype == pl.Duration:
        return from_numpy_times(series.to_numpy(), "duration")
    if dtype == pl.Boolean:
        return DictionaryArray(series.cast(pl.Int8).fill_null(-1).to_numpy(), [False, True])
    if dtype in (pl.Object, pl.Binary):
        return _from_objects(series.to_list(), name)
    if dtype.is_nested():
        raise make_unsupported_error(name, is_nested=True)
    if dtype == pl.Categorical:
        categories = (series.drop_nulls() if series.has_nulls() else series).unique().sort()
        physical_codes = categories.to_physical().to_numpy()
        index_by_code = np.full(int(physical_codes.max(initial=0)) + 2, -1, np.int32)
        index_by_code[physical_codes] = np.arange(len(physical_codes))
        indices = np.take(index_by_code, _get_physical_codes(series), mode="wrap")
        return DictionaryArray(indices, categories.to_list(), is_declared_categorical=True)
    if isinstance(dtype, pl.Enum):
        return DictionaryArray(
            _get_physical_codes(series), dtype.categories.to_list(), is_declared_categorical=True
        )
    return _encode_strings(series.cast(pl.String))


def from_arrow(column: Any, name: str, field: Any = None) -> TypedArray:
    """Convert the Arrow array `column`. `field` is its Arrow field, whose metadata may name a pandas type."""
    import pyarrow as pa

    from clearwood.data import arrow

    if arrow.is_numpy_compatible(column, field):
        return NumericArray(column.to_numpy(zero_copy_only=False))
    if pa.types.is_nested(column.type):
        raise make_unsupported_error(name, is_nested=True)
    if pa.types.is_dictionary(column.type):
        return arrow.from_arrow_dictionary(column, name)
    return from_polars(arrow.to_polars(column, name, field))


def declare_categorical(array: TypedArray, is_ordered: bool | None) -> TypedArray:
    """Apply an entry of `find_categorical_columns`. None is for a column that is not categorical."""
    if is_ordered is not None:
        return replace(to_dictionary_array(array), is_declared_categorical=True, is_ordered=is_ordered)
    return replace(array, is_declared_categorical=False) if isinstance(array, DictionaryArray) else array


def declare_untyped[Converted: ColumnArray](array: Converted) -> Converted:
    """Return `array`, whose strings are then typed as those of a text file."""
    return replace(array, is_untyped=True) if isinstance(array, DictionaryArray) else array


def _get_physical_codes(series: pl.Series) -> Array:
    import polars as pl

    codes = series.to_physical()
    if codes.has_nulls():
        codes = codes.cast(pl.Int32).fill_null(-1)
    return codes.to_numpy().astype(np.int32)


def _encode_strings(text: pl.Series) -> DictionaryArray:
    import polars as pl

    if len(text) <= _MAX_PYTHON_ROWS:
        return _encode_by_hashing(text.to_list())
    check_polars_threads()
    encoded = text.to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    index_series = pl.Series(encoded.indices)  # PyArrow's own conversions would import pandas.
    indices = (index_series.fill_null(-1) if index_series.has_nulls() else index_series).to_numpy()
    categories = pl.Series(encoded.dictionary)
    if len(categories) < _MIN_SORTED_CATEGORIES:
        return DictionaryArray(indices, categories.to_list())
    order = categories.arg_sort()
    new_indices = np.full(len(order) + 1, -1, np.int32)
    new_indices[order.to_numpy()] = np.arange(len(order))
    return DictionaryArray(np.take(new_indices, indices, mode="wrap"), categories.gather(order).to_list())


def to_typed_array(array: ColumnArray) -> TypedArray:
    return from_polars(array.series) if isinstance(array, TextArray) else array


def to_dictionary_array(column: ColumnArray) -> DictionaryArray:
    """Return the same values as categories."""
    array = to_typed_array(column)
    if isinstance(array, DictionaryArray):
        return array
    values = np.ma.getdata(array.values)
    encoded = _encode_by_offset(values) or _encode_by_search(values)
    if np.ma.is_masked(array.values):
        encoded.indices = np.where(np.ma.getmask(array.values), -1, encoded.indices.astype(np.int64))
    if isinstance(array, TemporalArray):
        encoded.categories = [
            format_ticks(ticks, array.column_type, array.time_unit) for ticks in encoded.categories
        ]
    elif values.dtype == np.float32:
        encoded.categories = [
            value if value % 1 == 0 else float(str(np.float32(value))) for value in encoded.categories
        ]
    return encoded.drop_missing_categories() if values.dtype.kind == "f" else encoded


def _encode_by_offset(values: Array) -> DictionaryArray | None:
    """Use integers in a narrow range, minus their minimum, as indices. Return None for other `values`."""
    if len(values) == 0:
        return None
    if values.dtype.kind in "iu" and 0 <= np.bitwise_or.reduce(values) <= 127:
        values = values.astype(np.int8)  # Most class labels fit, and each later pass is faster.
    minimum = values.min().item()
    maximum = values.max().item()
    if not (maximum - minimum < _MAX_OFFSET_RANGE and abs(minimum) < 2**23 and minimum % 1 == 0):
        return None
    is_narrow = values.dtype == np.int8 and minimum >= 0
    indices = values.astype(np.int8 if is_narrow else np.int32)
    if values.dtype.kind == "f" and (indices != values).any():
        return None
    np.subtract(indices, int(minimum), out=indices)
    return DictionaryArray(indices, [minimum + offset for offset in range(int(maximum - minimum) + 1)])


def _encode_by_search(values: Array) -> DictionaryArray:
    """Dictionary-encode `values` by binary search in a sample of them, which avoids a full sort."""
    distinct = np.unique(values[:: max(len(values) // 1000, 1)])
    indices = np.searchsorted(distinct[:-1], values)
    is_unknown = distinct[indices] != values
    if is_unknown.any():
        distinct = np.union1d(distinct, values[is_unknown])
        indices = np.searchsorted(distinct, values)
    return DictionaryArray(indices, distinct.tolist())


def to_python_values(column: ColumnArray) -> list[Any]:
    """Return the values as Python objects, with None where they are missing."""
    array = to_typed_array(column)
    if isinstance(array, DictionaryArray):
        values = [None if index < 0 else array.categories[index] for index in array.indices.tolist()]
    elif isinstance(array, TemporalArray):
        values = [None if ticks is None else to_python_time(ticks, array) for ticks in array.values.tolist()]
    else:
        return [value if value == value else None for value in array.values.tolist()]  # False for NaN.
    return [value if type(value) is str or not is_missing(value) else None for value in values]
