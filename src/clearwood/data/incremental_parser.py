"""Parsing the batches of a stream, whose columns may first get a value at any row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from clearwood.data.arrays import (
    ColumnArray,
    DictionaryArray,
    NumericArray,
    TemporalArray,
    TextArray,
    TypedArray,
    compute_null_mask,
)
from clearwood.data.batch import ArrayBatch, Batch
from clearwood.data.conversion import NestedColumnError, declare_categorical, from_polars, to_dictionary_array
from clearwood.data.encoding import is_comparable
from clearwood.data.inference import SchemaInferrer
from clearwood.data.metadata import DatasetMetadata
from clearwood.data.names import NameIndex
from clearwood.data.parser import ColumnParser
from clearwood.data.schema import Column
from clearwood.data.statistics import ScanPlan, TableStatistics
from clearwood.data.values import is_numeric_null_token, to_text
from clearwood.exceptions import truncate_text
from clearwood.utils.threads import Threads

if TYPE_CHECKING:
    import polars as pl

# The limits within which a column's categories are kept for its next batch.
_MIN_REUSE_ROWS = 1000
_MAX_REUSED_CATEGORIES = 256


@dataclass
class ParsedBatch:
    """The columns of a batch that have a type, with their values."""

    columns: dict[str, tuple[Column, TypedArray]]
    invalid_reasons: dict[int, str] = field(default_factory=dict)  # by row


def infer_from_first_value(
    name: str, array: ColumnArray, metadata: DatasetMetadata, null_values: Sequence[str] = ()
) -> Column:
    """Infer a column from its first value alone, so that the batch size cannot change its type."""
    options = replace(metadata.options, null_values=(*metadata.options.null_values, *null_values))
    if isinstance(array, TextArray | DictionaryArray):
        dictionary = to_dictionary_array(array)
        texts = [to_text(value).strip() for value in dictionary.categories]
        is_value = [not (is_numeric_null_token(text) or text in options.null_values) for text in texts]
        array = array.take(np.flatnonzero(dictionary.map_categories(np.array([*is_value, False])))[:1])
    statistics = TableStatistics(replace(metadata, options=options), ScanPlan())
    statistics.update_features(ArrayBatch([name], [array], min(len(array), 1)), Threads(1))
    return SchemaInferrer(statistics, is_partial=True, is_lenient=True).infer_column(name)


class IncrementalParser:
    """`columns` have their types already. With `is_lenient`, an invalid value is returned and not raised."""

    def __init__(
        self, columns: Iterable[Column], metadata: DatasetMetadata, parser: ColumnParser, is_lenient: bool
    ) -> None:
        self.columns = {column.name: column for column in columns if column.column_type != "ignored"}
        self.name_index = NameIndex(list(self.columns))
        self.metadata = metadata
        self.parser = parser
        self.is_lenient = is_lenient
        self._enum_types: dict[str, pl.Enum | None] = {}  # by name; None if there are too many categories

    def find_column(self, name: str) -> Column | None:
        index = self.name_index.find(name)
        return None if index is None else self.columns[self.name_index.names[index]]

    def parse(self, batch: Batch) -> ParsedBatch:
        result = ParsedBatch({})
        known_indices = self.name_index.find_or_add(batch.names, lambda _: False)
        for position, (name, known_index) in enumerate(zip(batch.names, known_indices, strict=True)):
            try:
                array = batch.get_column(position)
            except NestedColumnError:
                self.parser.warnings.add(
                    f"Left out the column {name!r}, which holds lists or other nested values."
                )
                continue
            if known_index is None:
                column = infer_from_first_value(name, array, self.metadata)
                if column.column_type == "ignored":
                    continue
                self.columns[name] = column
                self.name_index.append(name)
            else:
                column = self.columns[self.name_index.names[known_index]]
            if column.is_categorical and isinstance(array, TextArray) and len(array) >= _MIN_REUSE_ROWS:
                array = self._encode_by_previous_categories(name, array)
            if self.is_lenient:
                result.columns[name] = column, self._parse_leniently(array, column, result.invalid_reasons)
            else:
                result.columns[name] = column, self.parser.parse(array, column, batch.locate)
        return result

    def _encode_by_previous_categories(self, name: str, array: TextArray) -> ColumnArray:
        """Dictionary-encode `array` if it has few categories, and otherwise return it unchanged.

        A cast to known categories is as fast as PyArrow's encoder, and saves importing PyArrow.
        """
        import polars as pl

        text = array.series.alias("value")
        enum_type = self._enum_types.get(name, pl.Enum([]))
        if enum_type is None or text.dtype != pl.String:
            return array
        encoded = text.cast(enum_type, strict=False)
        if encoded.null_count() > text.null_count():
            categories = pl.concat([enum_type.categories, text]).unique().drop_nulls()
            if len(categories) > _MAX_REUSED_CATEGORIES:
                self._enum_types[name] = None
                return array
            self._enum_types[name] = enum_type = pl.Enum(categories.sort())
            encoded = text.cast(enum_type)
        return declare_categorical(from_polars(encoded), is_ordered=None)

    def _parse_leniently(
        self, array: ColumnArray, column: Column, invalid_reasons: dict[int, str]
    ) -> TypedArray:
        result = self.parser.try_parse(array, column)
        expected = "a number" if column.column_type == "number" else f"an unambiguous {column.column_type}"
        if result.invalid_rows is not None and result.invalid_values:
            for row, value in zip(result.invalid_rows.tolist(), result.invalid_values, strict=True):
                invalid_reasons.setdefault(
                    row, f"has {truncate_text(value)!r} in {column.name!r}, which is not {expected}"
                )
        parsed = result.array
        if column.time_unit is None or (isinstance(parsed, TemporalArray) and is_comparable(parsed, column)):
            return parsed
        assert not isinstance(parsed, DictionaryArray)
        for row in np.flatnonzero(~compute_null_mask(parsed.values)).tolist():
            invalid_reasons.setdefault(
                row, f"has a different date or time type in {column.name!r} than earlier rows"
            )
        return NumericArray(np.full(len(parsed), np.nan))
