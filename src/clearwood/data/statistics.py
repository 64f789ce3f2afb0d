"""Column statistics: all that schema inference needs. They merge across batches and workers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from clearwood.data.arrays import (
    ColumnArray,
    DictionaryArray,
    NumericArray,
    TemporalArray,
    TextArray,
    is_all_null,
)
from clearwood.data.batch import ArrayBatch, Batch, LabeledBatch
from clearwood.data.conversion import NestedColumnError, to_dictionary_array
from clearwood.data.metadata import DatasetMetadata, ParseOptions
from clearwood.data.patterns import TypeClass, guess_type_class
from clearwood.data.schema import TEMPORAL_TYPES, Column
from clearwood.data.targets import WeightRange, drop_unlabeled_rows
from clearwood.data.text_statistics import MAX_EXAMPLES, Occurrence, TextStatistics, ValueType
from clearwood.data.value_counts import BYTES_PER_ENTRY, ValueCounts
from clearwood.data.values import is_all_text, is_number, is_numeric_null_token, to_text
from clearwood.utils.messages import WarningCollector
from clearwood.utils.threads import Threads

type ExpectedType = TypeClass | Literal["category"] | None

# With fewer rows in a column, threads would only contend for the GIL.
_MIN_PARALLEL_ROWS = 5000


class ColumnStatistics:
    """`expected` is the type that the user or the file declared, or None if the values decide."""

    def __init__(
        self, expected: ExpectedType, options: ParseOptions, counts_all_values: bool = False
    ) -> None:
        self.expected = expected
        self.options = options
        self.counts_all_values = counts_all_values  # even while they look like numbers or dates
        self.value_types: set[ValueType] = set()  # of batches that were numbers or times already
        self.text: TextStatistics | None = None
        self.value_counts: ValueCounts | None = None
        self.has_uncounted_text = False
        self.order: dict[Any, None] | None = None  # of an ordered categorical dtype
        self.is_declared_categorical = False  # by a categorical dtype
        self.is_untyped = False  # True if integers as text are numbers, as in a text file
        self.is_nested = False

    @property
    def is_unparsable(self) -> bool:
        """True once so many values have failed to parse that no later batch is worth trying."""
        text = self.text
        if text is None or self.expected:
            return False
        return len(text.best.invalid_values) > MAX_EXAMPLES and 50 * text.n_invalid > text.n_values

    def update(self, array: ColumnArray, locate: Callable[[int], str]) -> ColumnArray:
        """Add a batch. Return it in the form that is cheapest to encode once the schema is known."""
        if isinstance(array, NumericArray | TemporalArray) and self.expected != "category":
            if not is_all_null(array.values):
                self.value_types.add(_find_value_type(array))
            return array
        if isinstance(array, TextArray):
            self.is_untyped = True
            if self.expected != "category" and not self.is_unparsable:
                return self._update_from_text(array, locate)
            if self.value_counts and self.value_counts.is_overflowing:
                self.value_counts.n_values += array.series.count()
                return array
            return self._count_values(_to_strings(array))
        dictionary = to_dictionary_array(array)
        is_parsed = self.expected in ("number", "time") or not (
            self.expected or dictionary.is_declared_categorical
        )
        self.is_untyped |= is_parsed and dictionary.is_untyped
        if is_parsed and not self.is_unparsable:
            self._scan_dictionary(dictionary, locate)
        return self._count_values(dictionary)

    def _update_from_text(self, array: TextArray, locate: Callable[[int], str]) -> ColumnArray:
        from clearwood.data.parsing.text import list_first_values, scan_text

        series = array.series
        type_class: TypeClass | None
        if series.dtype.is_numeric():
            type_class = "number"
        elif series.dtype.is_temporal():
            type_class = "time"
        else:
            type_class = self._guess_type_class(list_first_values(series, 64))
        if type_class is None:
            dictionary = _to_strings(array)
            self._scan_dictionary(dictionary, locate, array.has_typed_numbers)
            return self._count_values(dictionary)
        statistics, parsed = scan_text(array, type_class, self.options, locate)
        self._merge_text(statistics)
        if self.counts_all_values or (parsed is None and not statistics.first_ambiguous):
            return self._count_values(_to_strings(array))
        self.has_uncounted_text |= series.count() > 0
        return array if parsed is None else replace(array, series=parsed)

    def _guess_type_class(self, sample: list[str]) -> TypeClass | None:
        if self.expected in ("number", "time"):
            return self.expected
        sample = [value for value in sample if not is_numeric_null_token(value[:20])]
        if self.options.date_format and sample:
            from clearwood.data.parsing.text import matches_date_format

            if matches_date_format(sample, self.options.date_format):
                return "time"
        return guess_type_class(sample)

    def _scan_dictionary(
        self, array: DictionaryArray, locate: Callable[[int], str], has_typed_numbers: bool = False
    ) -> None:
        values = array.categories
        if not is_all_text(values):
            if not any(isinstance(value, str) for value in values):
                return
            has_typed_numbers = any(map(is_number, values))
            self.is_untyped |= has_typed_numbers
            values = list(map(to_text, values))

        def locate_category(index: int) -> str:
            return locate(int(np.argmax(array.indices == index)))

        step = len(values) // 64 + 1
        type_class = self._guess_type_class(values[::step])
        if type_class is None:
            self._merge_text(_summarize_unparsed_text(array, values, locate_category))
            return
        from clearwood.data.parsing.text import scan_text, to_text_array

        counts = array.count_categories()
        used_indices = np.flatnonzero(counts).tolist()
        text = to_text_array([values[index] for index in used_indices], has_typed_numbers)
        statistics, _ = scan_text(
            text,
            type_class,
            self.options,
            lambda row: locate_category(used_indices[row]),
            counts[used_indices],
        )
        self._merge_text(statistics)

    def _merge_text(self, statistics: TextStatistics) -> None:
        self.text = self.text or TextStatistics()
        self.text.merge(statistics)

    def _count_values(self, array: DictionaryArray) -> DictionaryArray:
        self.is_declared_categorical |= array.is_declared_categorical
        if array.is_ordered:
            self.order = (self.order or {}) | dict.fromkeys(array.categories)
        self._merge_counts(ValueCounts.from_array(array))
        return array

    def _merge_counts(self, counts: ValueCounts) -> None:
        if self.value_counts is None:
            self.value_counts = counts
        else:
            self.value_counts.merge(counts)

    def merge(self, other: ColumnStatistics) -> None:
        self.value_types |= other.value_types
        if other.text:
            self._merge_text(other.text)
        if other.value_counts:
            self._merge_counts(other.value_counts)
        if other.order:
            self.order = (self.order or {}) | other.order
        self.has_uncounted_text |= other.has_uncounted_text
        self.is_declared_categorical |= other.is_declared_categorical
        self.is_untyped |= other.is_untyped
        self.is_nested |= other.is_nested

    @property
    def is_discarded(self) -> bool:
        """True if the column's batches need not be stored: it is excluded, or has to be read again."""
        counts = self.value_counts
        return self.is_nested or (
            counts is not None and (counts.is_overflowing or counts.is_compact) and self.is_text
        )

    @property
    def is_text(self) -> bool:
        """True if the column is categorical whatever later batches hold."""
        return self.expected == "category" or self.is_declared_categorical or self.is_unparsable

    def get_dtype_hint(self) -> np.dtype | None:
        """Return the dtype that a text reader can parse the next batch as, if all values so far had it."""
        text = self.text
        if text is None or self.value_counts:
            return None
        if text.null_tokens or text.currencies or text.unit_suffixes - {None}:
            return None
        dtypes = {value_type.dtype for value_type in text.best.value_types}
        if text.best_styles == ["point"] and np.dtype(np.float64) in dtypes:
            return np.dtype(np.float64)
        return None if text.has_formatted_numbers or dtypes != {np.dtype(np.int64)} else np.dtype(np.int64)


def _to_strings(array: TextArray) -> DictionaryArray:
    return to_dictionary_array(replace(array, series=array.series.cast(str)))


def _summarize_unparsed_text(
    array: DictionaryArray, values: list[str], locate_category: Callable[[int], str]
) -> TextStatistics:
    """Measure a batch that was not worth parsing, in case other batches of its column are numbers."""
    statistics = TextStatistics()
    counts = array.count_categories()
    statistics.n_values = int(counts.sum())
    used_indices = np.flatnonzero(counts)[: 2 * MAX_EXAMPLES].tolist()
    for index in used_indices:
        value = values[index]
        if is_numeric_null_token(value[:20]):
            statistics.null_tokens[value] += int(counts[index])
            statistics.n_values -= int(counts[index])
            continue
        statistics.examples.add(value[:100] if len(value) <= 100 else f"{value[:80]}... {index}")
        statistics.first_value = statistics.first_value or Occurrence(locate_category(index), value[:100])
    return statistics


def _find_value_type(array: NumericArray | TemporalArray) -> ValueType:
    if isinstance(array, NumericArray):
        return ValueType("number", array.values.dtype)
    return ValueType(
        array.column_type, array.values.dtype, array.time_unit, array.is_utc, array.has_time_of_day()
    )


@dataclass(frozen=True)
class ScanPlan:
    """What an earlier pass over the same rows showed that this one must do."""

    exact_count_columns: frozenset[str] = frozenset()  # whose exact value counts are needed
    na_is_class: bool = False
    max_count_bytes: int | None = None  # for the other columns' value counts together


class TableStatistics:
    def __init__(self, metadata: DatasetMetadata, plan: ScanPlan) -> None:
        self.metadata = metadata
        self.plan = plan
        self.columns: dict[str, ColumnStatistics] = {}
        self.target = ColumnStatistics("category", metadata.options)
        self.n_rows = 0  # that have a label and a positive weight
        self.n_source_rows = 0
        self.n_unlabeled = 0
        self.weight_range: WeightRange | None = None
        self.warnings = WarningCollector()

    def get_column(self, name: str) -> ColumnStatistics:
        if name not in self.columns:
            self.columns[name] = ColumnStatistics(
                self._get_expected_type(name), self.metadata.options, name in self.plan.exact_count_columns
            )
        return self.columns[name]

    def _get_expected_type(self, name: str) -> ExpectedType:
        declared_type = self.metadata.declared_types.get(name)
        is_target = name == self.metadata.target_name and self.metadata.has_label_column
        if is_target or self.metadata.roles.is_categorical(name):
            return "category"
        if declared_type in TEMPORAL_TYPES:
            return "time"
        return "number" if declared_type == "number" else None

    def update_features(self, batch: Batch, threads: Threads) -> ArrayBatch:
        """Add a batch. Return the columns that may be used, ready to be stored and encoded later."""
        columns = list(map(self.get_column, batch.names))

        def update_column(index: int) -> ColumnArray | None:
            try:
                array = columns[index].update(batch.get_column(index), batch.locate)
            except NestedColumnError:
                columns[index].is_nested = True
                return None
            return None if columns[index].is_discarded else array

        is_parallel = batch.matrix is None and batch.n_rows >= _MIN_PARALLEL_ROWS
        n_elements = batch.n_rows * len(columns) if is_parallel else 0
        arrays = threads.map(update_column, range(len(columns)), n_elements)
        self.n_rows += batch.n_rows
        self._limit_value_counts()
        names = [name for name, array in zip(batch.names, arrays, strict=True) if array is not None]
        return ArrayBatch(names, [array for array in arrays if array is not None], batch.n_rows)

    def update(self, batch: LabeledBatch, threads: Threads) -> LabeledBatch:
        """As `update_features`, for the rows that have a label and a positive weight."""
        metadata = self.metadata
        target = Column(
            str(metadata.target_name),
            "category",
            null_values=metadata.options.null_values,
            na_is_category=self.plan.na_is_class,
        )
        self.target.is_untyped |= isinstance(batch.labels, TextArray)
        self.n_source_rows += batch.n_source_rows
        batch = drop_unlabeled_rows(batch, target, metadata.has_label_column)
        self.n_unlabeled += batch.n_source_rows - batch.features.n_rows
        self.target.update(batch.labels, batch.features.locate)  # A class stays even if all its rows weigh 0.
        if batch.weights is not None:
            batch = batch.drop(batch.weights == 0)
        if batch.weights is not None and len(batch.weights):
            self.weight_range = WeightRange.from_weights(batch.weights).merge(self.weight_range)
        return replace(batch, features=self.update_features(batch.features, threads))

    def measure_categories(self) -> tuple[int, int]:
        """Return the number and the memory of the categories so far, apart from those of likely ids."""
        counts = [column.value_counts for column in self.columns.values() if column.value_counts]
        counts = [
            item for item in counts if not item.is_overflowing and item.n_distinct < 0.9 * item.n_values
        ]
        n_categories = sum(item.n_distinct for item in counts)
        return n_categories, BYTES_PER_ENTRY * n_categories + sum(item.text_bytes for item in counts)

    def _limit_value_counts(self) -> None:
        """Compact the largest value counts until the rest fit in `plan.max_count_bytes`."""
        if self.plan.max_count_bytes is None:
            return
        counts = [
            column.value_counts
            for column in self.columns.values()
            if column.value_counts and not column.counts_all_values
        ]
        excess = sum(value_counts.n_bytes for value_counts in counts) - self.plan.max_count_bytes
        if excess <= 0:
            return
        for value_counts in sorted(counts, key=lambda value_counts: -value_counts.n_bytes):
            excess -= value_counts.n_bytes
            value_counts.compact()
            if excess <= 0:
                break

    def merge(self, other: TableStatistics) -> None:
        for name, column in other.columns.items():
            self.get_column(name).merge(column)
        self.target.merge(other.target)
        self.n_rows += other.n_rows
        self.n_source_rows += other.n_source_rows
        self.n_unlabeled += other.n_unlabeled
        if other.weight_range:
            self.weight_range = other.weight_range.merge(self.weight_range)
        self.warnings.merge(other.warnings)
        self._limit_value_counts()
