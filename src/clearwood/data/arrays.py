"""One column's values, in the few forms to which every input is converted."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from clearwood.data.schema import ColumnType, TimeUnit
from clearwood.data.values import is_all_text, is_missing
from clearwood.utils.arrays import Array
from clearwood.utils.counting import count_occurrences
from clearwood.utils.forking import check_polars_threads

if TYPE_CHECKING:
    import polars as pl

type RowSelection = Array | slice

TICKS_PER_DAY = {"D": 1, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_MAX_INT64 = 2**63 - 1


@dataclass
class NumericArray:
    """Floats with NaN for missing values, or integers that are masked where missing."""

    values: Array

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: RowSelection) -> Self:
        return replace(self, values=self.values[rows])


@dataclass
class TemporalArray:
    """Integer ticks since 1970 or since midnight, masked where missing."""

    values: Array
    column_type: ColumnType
    time_unit: TimeUnit
    is_utc: bool = False
    # True if UTC is only the file format's convention, so that a column without a time zone accepts it too.
    is_zone_assumed: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: RowSelection) -> Self:
        return replace(self, values=self.values[rows])

    def has_time_of_day(self) -> bool:
        ticks = np.ma.getdata(self.values)
        ticks_per_day = TICKS_PER_DAY[self.time_unit]
        return bool((ticks[:256] % ticks_per_day).any() or (ticks % ticks_per_day).any())

    def to_ticks(self, time_unit: TimeUnit) -> Array:
        """Return ticks that compare with a threshold in `time_unit` as these do. A time keeps its date."""
        source_rate = TICKS_PER_DAY[self.time_unit]
        target_rate = TICKS_PER_DAY[time_unit]
        if source_rate == target_rate:
            return self.values
        if time_unit == "D":
            return self.values // source_rate
        if source_rate > target_rate:
            return -(-self.values // (source_rate // target_rate))
        bound = _MAX_INT64 // (target_rate // source_rate)
        return self.values.clip(-bound, bound) * (target_rate // source_rate)


@dataclass
class DictionaryArray:
    """Indices into a list of distinct values, with -1 for a missing value. Some values may be unused."""

    indices: Array
    categories: list[Any]
    is_declared_categorical: bool = (
        False  # True for a categorical dtype, whose values are not parsed or normalized
    )
    is_ordered: bool = False
    is_untyped: bool = False  # True if its rows hold only strings, so that integers as text are numbers
    _counts: Array | None = field(default=None, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.indices)

    def take(self, rows: RowSelection) -> Self:
        return replace(self, indices=self.indices[rows])

    def map_categories(self, table: Array) -> Array:
        """Return table[i] for each row with category i, and table[-1] for a missing value."""
        return np.take(table, self.indices, mode="wrap")

    def count_categories(self) -> Array:
        if self._counts is None:
            self._counts = count_occurrences(self.indices, len(self.categories))
            self._counts.flags.writeable = False
        return self._counts

    def drop_missing_categories(self) -> DictionaryArray:
        """Return the same values with None and NaN as index -1 and not as categories."""
        if is_all_text(self.categories):
            return self
        is_present = np.array([not is_missing(value) for value in self.categories], np.bool_)
        return self if is_present.all() else self._select_categories(is_present)

    def drop_unused_categories(self) -> DictionaryArray:
        return self._select_categories(self.count_categories() > 0)

    def _select_categories(self, mask: Array) -> DictionaryArray:
        new_indices = np.append(np.where(mask, np.cumsum(mask) - 1, -1), -1)
        categories = [self.categories[index] for index in np.flatnonzero(mask).tolist()]
        return replace(self, indices=self.map_categories(new_indices), categories=categories)


@dataclass
class TextArray:
    """A column of a text file: strings, or the numbers or dates that they have been parsed to."""

    series: pl.Series
    has_typed_numbers: bool = False  # True if it may hold JSON or workbook numbers, with a decimal point

    def __post_init__(self) -> None:
        check_polars_threads()

    def __len__(self) -> int:
        return len(self.series)

    def take(self, rows: RowSelection) -> Self:
        return replace(self, series=self.series[rows])


type TypedArray = NumericArray | TemporalArray | DictionaryArray
type ColumnArray = TypedArray | TextArray


def apply_null_mask(values: Array, null_mask: Array) -> Array:
    """Return `values` with NaN, or for integers a mask, where `null_mask` is True."""
    if not null_mask.any():
        return values
    if values.dtype.kind == "f":
        return np.where(null_mask, np.nan, values)
    return np.ma.MaskedArray(values, null_mask)


def compute_null_mask(values: Array) -> Array:
    return np.isnan(values) if values.dtype.kind == "f" else np.ma.getmaskarray(values)


def is_all_null(values: Array) -> bool:
    if values.dtype.kind == "f":
        return len(values) == 0 or (math.isnan(values[0]) and bool(np.isnan(values).all()))
    return len(values) == 0 or (np.ma.is_masked(values) and bool(np.ma.getmask(values).all()))


def make_null_array(n_rows: int) -> DictionaryArray:
    return DictionaryArray(np.full(n_rows, -1, np.int8), [])
