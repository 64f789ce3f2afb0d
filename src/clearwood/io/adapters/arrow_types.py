"""Converting the Arrow types that databases return to those that the same column has in a file."""

from itertools import permutations
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from clearwood.data.values import to_text
from clearwood.io.formats.columnar import MIXED_TYPE
from clearwood.utils.messages import WarningCollector

_INTERVAL_DTYPE = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_DAYS_PER_MONTH = 30  # as PostgreSQL and DuckDB compare intervals
_MICROSECONDS_PER_DAY = 86_400 * 10**6
# Drivers return infinity as an extreme integer, and PostgreSQL's may wrap around.
_MAX_FINITE_DAYS = 2 * 10**9
_MAX_FINITE_MICROSECONDS = 9 * 10**18
_OPAQUE_TEXT_TYPES = {"citext", "xml"}


def normalize_batch(batch: Any, warnings: WarningCollector) -> Any:
    for index, field in enumerate(batch.schema):
        column = batch.column(index)
        normalized = _normalize_column(column, field, warnings)
        if normalized is not column:
            batch = batch.set_column(index, field.name, normalized)
    return batch


def _normalize_column(column: Any, field: Any, warnings: WarningCollector) -> Any:
    arrow_type = field.type
    if arrow_type == pa.uuid():
        return _format_uuids(column.storage)
    if arrow_type == pa.month_day_nano_interval():
        return _to_durations(column)
    if arrow_type == pa.date32():
        return _mask_infinities(column, pa.int32(), _MAX_FINITE_DAYS)
    if pa.types.is_timestamp(arrow_type) and arrow_type.unit == "us":
        return _mask_infinities(column, pa.int64(), _MAX_FINITE_MICROSECONDS)
    if isinstance(arrow_type, pa.OpaqueType) and arrow_type.vendor_name == "PostgreSQL":
        if arrow_type.type_name == "numeric":
            return parse_numbers(column.storage)
        if arrow_type.type_name not in _OPAQUE_TEXT_TYPES:
            warnings.add(
                f"Column {field.name!r} has the type {arrow_type.type_name}, which is read as raw bytes. "
                "Cast it to text in the query."
            )
        return column.storage
    if (field.metadata or {}).get(b"POSTGRESQL:type") == b"money":
        warnings.add(
            f"Column {field.name!r} has the type money, which is read in minor units, such as cents. "
            "Cast it to numeric in the query."
        )
    return column


def parse_numbers(texts: Any) -> Any:
    """Convert the text of decimals to int64 if all are written as integers that fit, or else to float64."""
    if texts.null_count == len(texts):
        return pa.nulls(len(texts))
    series = pl.Series(texts)
    integers = series.cast(pl.Int64, strict=False)
    return (integers if integers.null_count() == series.null_count() else series.cast(pl.Float64)).to_arrow()


def _format_uuids(storage: Any) -> Any:
    digits = pl.Series(storage.cast(pa.binary())).bin.encode("hex")
    groups = [
        digits.str.slice(start, length) for start, length in ((0, 8), (8, 4), (12, 4), (16, 4), (20, 12))
    ]
    return pl.select(pl.concat_str(*groups, separator="-")).to_series().to_arrow().cast(pa.string())


def _to_durations(intervals: Any) -> Any:
    if len(intervals) == 0:
        return pa.array([], pa.duration("us"))
    fields = np.frombuffer(intervals.buffers()[1], _INTERVAL_DTYPE, intervals.offset + len(intervals))
    fields = fields[intervals.offset :]
    days = _DAYS_PER_MONTH * fields["months"].astype(np.int64) + fields["days"]
    microseconds = days * _MICROSECONDS_PER_DAY + fields["nanoseconds"] // 1000
    is_infinite = np.abs(days) > _MAX_FINITE_MICROSECONDS // _MICROSECONDS_PER_DAY
    null_mask = intervals.is_null().to_numpy(zero_copy_only=False) | is_infinite
    return pa.array(microseconds, pa.duration("us"), mask=null_mask)


def _mask_infinities(column: Any, integer_type: Any, max_ticks: int) -> Any:
    ticks = column.view(integer_type)
    is_infinite = pc.or_(pc.greater(ticks, max_ticks), pc.less(ticks, -max_ticks))
    return pc.if_else(is_infinite, None, column) if is_infinite.true_count else column


def find_common_type(first: Any, second: Any) -> Any:
    """Return the type of a column that has values of both types. The result is independent of row order."""
    if first == second or pa.null() in (first, second):
        return second if first == pa.null() else first
    if (first, second) in permutations([pa.int64(), pa.float64()]):
        return pa.float64()
    return MIXED_TYPE


def cast_column(column: Any, arrow_type: Any) -> Any:
    """Convert `column` to a result of `find_common_type`."""
    if column.type == arrow_type:
        return column
    if arrow_type != MIXED_TYPE:
        return column.cast(arrow_type, safe=False)
    if column.type == pa.binary():
        column = pa.array([None if value is None else to_text(value) for value in column.to_pylist()])
    return pa.ExtensionArray.from_storage(MIXED_TYPE, column.cast(pa.string()))
