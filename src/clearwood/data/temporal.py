"""Dates, times and durations: between Python objects, integer ticks and ISO text."""

import datetime as dt
from decimal import Decimal
from typing import Any

import numpy as np

from clearwood.data.arrays import TICKS_PER_DAY, TemporalArray, apply_null_mask
from clearwood.data.schema import ColumnType, TimeUnit
from clearwood.data.values import is_missing
from clearwood.exceptions import InputError
from clearwood.utils.arrays import Array

TEMPORAL_CLASSES = (dt.date, dt.time, dt.timedelta, np.datetime64, np.timedelta64)


def from_numpy_times(values: Array, column_type: ColumnType, is_utc: bool = False) -> TemporalArray:
    """Convert `values` to microseconds, which hold any date, unless they need nanosecond precision."""
    null_mask = np.isnat(values)
    stored_unit = np.datetime_data(values.dtype)[0]
    time_unit: TimeUnit = "us"
    if column_type == "datetime" and stored_unit in ("Y", "M", "W", "D"):
        column_type = "date"
        time_unit = "D"
    elif stored_unit == "ns" and (values.view(np.int64) % 1000)[~null_mask].any():
        time_unit = "ns"
    ticks = values.astype(f"{values.dtype.kind}8[{time_unit}]", copy=False).view(np.int64)
    if null_mask.any():
        ticks = apply_null_mask(np.where(null_mask, 0, ticks), null_mask)
    return TemporalArray(ticks, column_type, time_unit, is_utc)


def from_temporal_objects(values: list[Any], name: str) -> TemporalArray:
    converted = [None if is_missing(value) else _to_numpy_time(value) for value in values]
    types = {(column_type, is_utc) for _, column_type, is_utc in filter(None, converted)}
    if len(types) > 1:
        raise make_mixed_times_error(name)
    column_type, is_utc = types.pop()
    null = np.datetime64("NaT", "D") if column_type == "datetime" else np.timedelta64("NaT", "us")
    return from_numpy_times(np.array([item[0] if item else null for item in converted]), column_type, is_utc)


def make_mixed_times_error(name: str) -> InputError:
    return InputError(
        f"Column {name!r} mixes times with and without a time zone, or with and without a date."
    )


def _to_numpy_time(value: Any) -> tuple[Any, ColumnType, bool]:
    """Return a Python, pandas or NumPy time as a NumPy one, with its type and whether it had a zone."""
    if isinstance(value, dt.time):
        return np.timedelta64(dt.datetime.combine(dt.date.min, value, None) - dt.datetime.min), "time", False
    converted = value.to_numpy() if hasattr(value, "to_numpy") else value
    if isinstance(value, dt.timedelta | np.timedelta64):
        return np.timedelta64(converted), "duration", False
    if isinstance(converted, dt.datetime) and converted.tzinfo:
        converted = converted.astimezone(dt.UTC).replace(tzinfo=None)
    return np.datetime64(converted), "datetime", getattr(value, "tzinfo", None) is not None


def format_ticks(ticks: int, column_type: ColumnType, time_unit: TimeUnit) -> str:
    """Return a date or time in ISO form with no more digits than it needs, or a duration in seconds."""
    if column_type == "date":
        return str(np.datetime64(ticks, time_unit))
    ticks_per_second = TICKS_PER_DAY[time_unit] // 86_400
    if column_type == "duration":
        return f"{(Decimal(ticks) / ticks_per_second).normalize():f}s"
    seconds, remainder = divmod(ticks, ticks_per_second)
    fraction = f"{Decimal(remainder) / ticks_per_second:.9f}"[1:].rstrip("0.") if remainder else ""
    text = str(np.datetime64(seconds, "s")) + fraction
    return text.partition("T")[2] if column_type == "time" else text


def to_python_time(ticks: int, array: TemporalArray) -> Any:
    if array.column_type == "duration":
        return dt.timedelta(microseconds=ticks / (1000 if array.time_unit == "ns" else 1))
    cls: Any = {"date": dt.date, "time": dt.time}.get(array.column_type, dt.datetime)
    suffix = "Z" if array.is_utc else ""
    return cls.fromisoformat(format_ticks(ticks, array.column_type, array.time_unit) + suffix)
