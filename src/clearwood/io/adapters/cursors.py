"""From the rows of a DB-API cursor, which are Python objects of any types, to Arrow batches."""

import datetime
import json
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from types import NoneType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from clearwood.io.adapters.arrow_types import cast_column, find_common_type, parse_numbers
from clearwood.io.formats.columnar import MIXED_TYPE
from clearwood.io.table import BATCH_BYTES, MIN_BATCH_ROWS

_BYTES_PER_OBJECT = 48
_MAX_BATCH_GROWTH = 8
_ARROW_TYPES = {
    bool: pa.bool_(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    bytearray: pa.binary(),
    memoryview: pa.binary(),
    datetime.date: pa.date32(),
    datetime.time: pa.time64("us"),
    datetime.timedelta: pa.duration("us"),
}


def iter_cursor_batches(cursor: Any, query: str) -> Iterator[Any]:
    """Run `query`, and yield at least one batch. A column's type may differ between batches."""
    cursor.execute(query)
    rows = cursor.fetchmany(MIN_BATCH_ROWS)
    names = [str(column[0]) for column in cursor.description]  # A server-side cursor knows them only now.
    if not rows:
        yield pa.record_batch([pa.nulls(0)] * len(names), names=names)
    while rows:
        if isinstance(rows[0], Mapping):
            rows = [tuple(row.values()) for row in rows]
        batch = pa.record_batch([to_arrow_array(values) for values in zip(*rows, strict=True)], names=names)
        yield batch
        row_bytes = _BYTES_PER_OBJECT * len(names) + batch.nbytes // len(batch)
        row_count = min(BATCH_BYTES // row_bytes, _MAX_BATCH_GROWTH * len(batch))
        rows = cursor.fetchmany(max(row_count, MIN_BATCH_ROWS))


def to_arrow_array(values: Sequence[Any]) -> Any:
    """Convert `values` as `spool_batches` would if each were in a batch of its own."""
    classes = set(map(type, values)) - {NoneType}
    if not classes:
        return pa.nulls(len(values))
    if len(classes) == 1:
        return _convert_values(values, classes.pop())
    arrays = [
        _convert_values([value if type(value) is cls else None for value in values], cls) for cls in classes
    ]
    common_type = reduce(find_common_type, (array.type for array in arrays))
    arrays = [cast_column(array, common_type) for array in arrays]
    if common_type == MIXED_TYPE:
        return pa.ExtensionArray.from_storage(MIXED_TYPE, pc.coalesce(*(array.storage for array in arrays)))
    return pc.coalesce(*arrays)


def _convert_values(values: Sequence[Any], cls: type) -> Any:
    """Convert `values`, each of which is None or of the class `cls`."""
    if cls in _ARROW_TYPES:
        return pa.array(values, _ARROW_TYPES[cls])
    if issubclass(cls, datetime.datetime):
        has_time_zone = any(value is not None and value.tzinfo for value in values)
        return pa.array(values, pa.timestamp("us", "UTC" if has_time_zone else None))
    if cls is int:
        try:
            return pa.array(values, pa.int64())
        except OverflowError:
            return pa.array([None if value is None else float(value) for value in values], pa.float64())
    format_value = _format_json if issubclass(cls, dict | list) else str
    texts = pa.array([None if value is None else format_value(value) for value in values], pa.string())
    return parse_numbers(texts) if cls is Decimal else texts


def _format_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
