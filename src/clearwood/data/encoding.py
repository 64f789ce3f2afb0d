"""Encoding batches and single values by a schema, as the learners and predictors read them."""

import datetime as dt
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np

from clearwood.data.arrays import (
    DictionaryArray,
    NumericArray,
    TemporalArray,
    TypedArray,
    apply_null_mask,
    compute_null_mask,
    is_all_null,
    make_null_array,
)
from clearwood.data.batch import Batch, LabeledBatch
from clearwood.data.conversion import from_numpy, to_dictionary_array
from clearwood.data.matching import MISSING_CODE
from clearwood.data.metadata import HandleUnknown, ParseOptions
from clearwood.data.parser import ColumnParser
from clearwood.data.schema import Column, ColumnType, Schema, TextFormat, TimeUnit
from clearwood.data.table import NO_WEIGHTS, EncodedTable, TrainingData
from clearwood.data.targets import WeightRange
from clearwood.data.values import NULL_TOKENS, is_missing, is_number
from clearwood.exceptions import InputError, format_option, truncate_text
from clearwood.utils.arrays import Array
from clearwood.utils.messages import WarningCollector
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads

_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_UNFORMATTED_INTEGER = re.compile(r"-?[0-9]{1,18}")
_UNFORMATTED_FLOAT = re.compile(r"-?[0-9]+\.[0-9]+")
_ISO_DATETIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?")


def make_unseen_error(column: Column, value: object, location: str | None = None) -> InputError:
    suffix = f" at {location}" if location else ""
    return InputError(
        f"Column {column.name!r} has {truncate_text(repr(value))}{suffix}, which training never saw. "
        f"To predict such rows anyway, pass {format_option('handle_unknown', 'warn')}."
    )


class UnseenValueHandler:
    """Applies `handle_unknown` to single rows. It warns once for each column."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self.parameters = parameters  # the model's, which `set_params` may change
        self.reported_names: set[str] = set()

    def handle(self, column: Column, value: object) -> None:
        policy = self.parameters["handle_unknown"]
        if policy == "error":
            raise make_unseen_error(column, value)
        if policy == "warn" and column.name not in self.reported_names:
            self.reported_names.add(column.name)
            Progress().warn(
                f"Column {column.name!r} has {truncate_text(repr(value))}, which training never saw. "
                "Further unseen values of this column are not reported."
            )


def encode_column(array: TypedArray, column: Column) -> Array:
    """Return one parsed column as an `EncodedTable` holds it."""
    if column.is_categorical:
        dictionary = to_dictionary_array(array)
        return dictionary.map_categories(_build_code_table(column.get_codes(dictionary.categories), column))
    assert not isinstance(array, DictionaryArray)
    if isinstance(array, NumericArray) and column.column_type == "number":
        values = array.values
    elif isinstance(array, TemporalArray) and column.time_unit and is_comparable(array, column):
        values = array.to_ticks(column.time_unit)
    elif is_all_null(array.values):
        return np.full(len(array), np.nan)
    else:
        actual = "number"
        if isinstance(array, TemporalArray):
            actual = _format_type(array.column_type, array.is_utc)
        expected = _format_type(column.column_type, column.is_utc)
        raise InputError(f"Column {column.name!r} held a {expected} in training, but here a {actual}.")
    null_sentinels = find_null_sentinels(column)
    if not null_sentinels:
        return values
    data = np.ma.getdata(values)
    is_null = compute_null_mask(values)
    for number in null_sentinels:
        is_null = is_null | (data == number)  # A Python scalar compares at the precision of the array.
    return apply_null_mask(data, is_null)


def _build_code_table(codes: Sequence[int], column: Column) -> Array:
    """Return a table for `DictionaryArray.lookup`: `codes`, and then the code of a missing value."""
    table = np.array([*codes, MISSING_CODE], np.min_scalar_type(column.unseen_code))
    if column.column_type == "category":
        return table
    return np.where((table == MISSING_CODE) | (table == column.unseen_code), np.nan, table)


def _format_type(column_type: str, is_utc: bool) -> str:
    if column_type != "datetime":
        return column_type
    return "datetime with a time zone" if is_utc else "datetime without a time zone"


def is_comparable(array: TemporalArray, column: Column) -> bool:
    """Return True if the times in `array` can be compared with those that `column` had in training."""
    types = {array.column_type, column.column_type}
    is_clock_duration = array.column_type == "time" and column.column_type == "duration"
    has_same_zone = array.is_utc == column.is_utc or array.is_zone_assumed
    return has_same_zone and (len(types) == 1 or types == {"date", "datetime"} or is_clock_duration)


def find_null_sentinels(column: Column) -> tuple[int | float, ...]:
    """Return the encoded numbers or ticks that the null values of `column` stand for."""
    if not column.null_values or column.is_categorical:
        return ()
    return _parse_null_values(
        column.null_values, column.column_type, column.time_unit, column.is_utc, column.text_format
    )


@lru_cache(maxsize=4096)
def _parse_null_values(
    null_values: tuple[str, ...],
    column_type: ColumnType,
    time_unit: TimeUnit | None,
    is_utc: bool,
    text_format: TextFormat,
) -> tuple[int | float, ...]:
    column = Column("", column_type, time_unit=time_unit, is_utc=is_utc, text_format=text_format)
    numbers = []
    for text in null_values:
        with suppress(InputError):  # Such as "n/k", which only text can hold.
            numbers.append(encode_value(column, text, warns=False))
    return tuple(number for number in numbers if not math.isnan(number))


def encode_value(column: Column, value: Any, warns: bool = True) -> int | float:
    """Return one value of a column that has an order, as `encode_column` would. NaN is missing."""
    if column.column_type == "ordinal":
        code = column.get_code(value)
        return code if MISSING_CODE < code < column.unseen_code else math.nan
    if is_missing(value):
        return math.nan
    if isinstance(value, str):
        value = parse_common_text(value, column)
    if column.column_type == "number" and is_number(value):
        number = int(value) if isinstance(value, Integral) else float(value)
        return math.nan if column.null_values and value in find_null_sentinels(column) else number
    if not column.null_values and not column.is_utc:
        if type(value) is dt.date and column.time_unit == "D":
            return (value - _EPOCH.date()).days
        is_naive_datetime = type(value) is dt.datetime and value.tzinfo is None
        if is_naive_datetime and column.column_type == "datetime" and column.time_unit == "us":
            return (value - _EPOCH) // _MICROSECOND
    array = from_numpy(np.fromiter([value], object, 1), column.name)
    parser = ColumnParser(ParseOptions(), WarningCollector())
    values = encode_column(parser.parse(array, column, lambda _: "this row"), column)
    if warns:
        parser.warnings.report(Progress())
    return math.nan if compute_null_mask(values)[0] else values[0].item()


def parse_common_text(text: str, column: Column) -> Any:
    """Parse unambiguous `text` without a call to Polars. Return other text unchanged."""
    if column.text_format.unit_suffix:  # Its absence is reported.
        return text
    if column.column_type == "number":
        if _UNFORMATTED_INTEGER.fullmatch(text):
            return int(text)
        if column.text_format.style != "comma" and _UNFORMATTED_FLOAT.fullmatch(text):
            return float(text)
        if text in NULL_TOKENS:
            return math.nan
    elif not column.text_format.date_format and _ISO_DATETIME.fullmatch(text):
        with suppress(ValueError):
            return dt.datetime.fromisoformat(text)
    return text


def decode_column(values: Array, column: Column) -> TypedArray:
    """Invert `encode_column`, for `values` that have no unseen category."""
    if column.is_categorical:
        return DictionaryArray(np.nan_to_num(values).astype(np.int64) - 1, list(column.categories))
    if column.time_unit and values.dtype.kind != "f":
        return TemporalArray(values, column.column_type, column.time_unit, column.is_utc)
    return NumericArray(values)


class BatchEncoder:
    """Encodes the batches of one source. Only the columns `used_indices` of `schema` are read."""

    def __init__(
        self,
        schema: Schema,
        used_indices: Sequence[int],
        parser: ColumnParser,
        handle_unknown: HandleUnknown = "ignore",
    ) -> None:
        self.schema = schema
        self.used_indices = list(used_indices)
        self.parser = parser
        self.handle_unknown = handle_unknown
        null_values = parser.options.null_values
        self.columns = [schema.columns[index] for index in used_indices]
        if null_values:
            self.columns = [column.with_null_values(null_values) for column in self.columns]

    def encode(self, source_batch: Batch, indices: Sequence[int | None], threads: Threads) -> EncodedTable:
        """Encode `source_batch`. `indices` gives the index in it of each used column, or None if absent."""
        matrix = source_batch.matrix
        if matrix is not None and indices == self.used_indices and self._can_use_matrix(matrix):
            return EncodedTable(self.schema, source_batch.n_rows, {}, matrix)
        arrays = self._encode_single_row(source_batch, indices) if source_batch.n_rows == 1 else None
        if arrays is None:
            batch = source_batch.select([column.name for column in self.columns], indices)
            positions = range(len(self.columns))
            n_elements = batch.n_rows * len(positions)
            results = threads.map(
                lambda position: self._encode_column(batch, position), positions, n_elements
            )
            arrays = [values for values, _ in results]
            for column, (_, unseen) in zip(self.columns, results, strict=True):
                if unseen:
                    self._report_unseen(column, *unseen, batch)
        return EncodedTable(
            self.schema, source_batch.n_rows, dict(zip(self.used_indices, arrays, strict=True))
        )

    def _can_use_matrix(self, matrix: Array) -> bool:
        has_all_columns = matrix.shape[1] == len(self.schema.columns)
        return has_all_columns and all(
            column.column_type == "number" and not column.null_values for column in self.columns
        )

    def _encode_column(self, batch: Batch, position: int) -> tuple[Array, tuple[Array, Any] | None]:
        """Return the encoded values, and the rows and first value of any unseen categories."""
        column = self.columns[position]
        array = self.parser.parse(batch.get_column(position), column, batch.locate)
        if not column.is_categorical or self.handle_unknown == "ignore":
            return encode_column(array, column), None
        dictionary = to_dictionary_array(array)
        codes = column.get_codes(dictionary.categories)
        values = dictionary.map_categories(_build_code_table(codes, column))
        if column.unseen_code not in codes:
            return values, None
        rows = np.flatnonzero(
            dictionary.map_categories(np.array([*codes, MISSING_CODE]) == column.unseen_code)
        )
        if len(rows) == 0:
            return values, None
        first_value = dictionary.categories[dictionary.indices[rows[0]]]
        return values, (rows, first_value)

    def _report_unseen(self, column: Column, rows: Array, first_value: Any, batch: Batch) -> None:
        if self.handle_unknown == "error":
            raise make_unseen_error(column, first_value, batch.locate(int(rows[0])))
        example = truncate_text(repr(first_value))
        self.parser.warnings.count(
            f"Column {column.name!r} has", "value| that training never saw", len(rows), example
        )

    def _encode_single_row(self, batch: Batch, indices: Sequence[int | None]) -> list[Array] | None:
        """Encode Python numbers and known categories one by one. Return None if the row has other values."""
        present_indices = [index for index in indices if index is not None]
        row = batch.get_single_row(present_indices)
        if row is None or len(row) < len(indices):
            return None
        arrays = []
        for column, value in zip(self.columns, row, strict=True):
            if column.is_categorical:
                if not isinstance(value, str | int | float | None):
                    return None
                code = column.get_code(value)
                if code == column.unseen_code:
                    return None
                arrays.append(_build_code_table([code], column)[:1])
            elif isinstance(value, str) or (column.null_values and type(value) is float):
                return None
            elif type(value) in (int, float) and column.column_type == "number" and not column.null_values:
                arrays.append(np.array([value]))
            else:
                arrays.append(np.array([encode_value(column, value)]))
        return arrays


def encode_training_batch(
    batch: LabeledBatch,
    schema: Schema,
    dtypes: dict[int, np.dtype],
    weight_range: WeightRange | None,
    options: ParseOptions,
    threads: Threads,
) -> TrainingData:
    """Encode a batch that `TableStatistics.update` returned. `dtypes` has each column of numbers or times."""
    features = batch.features
    positions = {name: position for position, name in enumerate(features.names)}
    parser = ColumnParser(options, WarningCollector())

    def encode_feature(index: int) -> Array:
        column = schema.columns[index]
        position = positions.get(column.name)
        array = make_null_array(features.n_rows) if position is None else features.get_column(position)
        values = encode_column(parser.parse(array, column, features.locate), column)
        return _cast_values(values, dtypes[index]) if index in dtypes else values

    indices = schema.used_indices
    n_elements = features.n_rows * (len(indices) - len(dtypes))
    arrays = threads.map(encode_feature, indices, n_elements)
    table = EncodedTable(schema, features.n_rows, dict(zip(indices, arrays, strict=True)))
    labels = to_dictionary_array(batch.labels)
    class_indices = np.array([*schema.target.matcher.get_codes(labels.categories), MISSING_CODE]) - 1
    weights = NO_WEIGHTS
    if weight_range and batch.weights is not None:
        weights = weight_range.to_integers(batch.weights)
    relative_count_per_row = 1.0 if weight_range and weight_range.are_relative else None
    if (class_indices[:-1] == np.arange(len(labels.categories))).all():  # A cast is faster than a lookup.
        return TrainingData(table, labels.indices.astype(np.uint16), weights, relative_count_per_row)
    return TrainingData(
        table, labels.map_categories(class_indices.astype(np.uint16)), weights, relative_count_per_row
    )


def _cast_values(values: Array, dtype: np.dtype) -> Array:
    if values.dtype == dtype or values.dtype.kind == dtype.kind == "i":  # Narrower integers stay narrow.
        return values
    null_mask = compute_null_mask(values)
    return apply_null_mask(np.where(null_mask, 0, np.ma.getdata(values)).astype(dtype), null_mask)
