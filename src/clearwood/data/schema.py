"""What a model knows of its columns: their names, types and categories, and how to read their values."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from clearwood.data.matching import CategoryMatcher
from clearwood.data.values import Category
from clearwood.utils.arrays import Array

type ColumnType = Literal["number", "category", "ordinal", "date", "datetime", "time", "duration", "ignored"]
type TimeUnit = Literal["D", "us", "ns"]
type CategoryType = Literal["text", "number", "boolean"]

TEMPORAL_TYPES = ("date", "datetime", "time", "duration")
UNNAMED_TARGET = "y"
MAX_CLASSES = 10_000
MAX_COLUMNS = 100_000
MAX_CATEGORIES = 250_000
MAX_CATEGORY_BYTES = 2**24  # the total length of one column's distinct values


@dataclass(frozen=True)
class TextFormat:
    """How a column of numbers or dates was written as text in training."""

    style: str | None = None  # the decimal mark or the date order, if the values showed it
    date_format: str | None = None  # a strptime pattern that the user gave
    unit_suffix: str | None = None
    currency: str | None = None
    percent_is_fraction: bool = True  # False in format-1 models, which read 45% as 45


@dataclass(frozen=True)
class Column:
    name: str
    column_type: ColumnType
    categories: Sequence[Category] = ()  # a tuple, except in a stream, where it grows
    aliases: dict[str, str] = field(default_factory=dict)  # other strings that training merged into one
    time_unit: TimeUnit | None = None
    is_utc: bool = False
    text_format: TextFormat = TextFormat()
    null_values: tuple[str, ...] = ()  # that the user added to the default null tokens
    na_is_category: bool = False
    category_type: CategoryType = "text"  # what text is converted to when it becomes a new category
    is_id: bool = False  # True if the column is ignored because it looks like an id

    @property
    def is_categorical(self) -> bool:
        return self.column_type in ("category", "ordinal")

    @property
    def unseen_code(self) -> int:
        return len(self.categories) + 1

    @cached_property
    def matcher(self) -> CategoryMatcher:
        return CategoryMatcher(self.categories, self.aliases, self.null_values, self.na_is_category)

    def get_code(self, value: object) -> int:
        return self.matcher.get_code(value)

    def get_codes(self, values: Sequence[object]) -> Sequence[int]:
        # The common case of a training table spares building the matcher.
        if not self.null_values and tuple(values) == self.categories:
            return range(1, self.unseen_code)
        return self.matcher.get_codes(values)

    def with_null_values(self, null_values: Sequence[str]) -> Column:
        """Return this column with `null_values` added to those that it has."""
        if set(null_values) <= set(self.null_values):
            return self
        return replace(self, null_values=tuple(dict.fromkeys([*self.null_values, *null_values])))


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    target: Column
    has_feature_names: bool = True  # False if the names were generated
    source_names: tuple[str, ...] = ()  # every column of the training file, to read one without a header
    # The indices of the columns that had no missing value in training. Empty if the model did not record it.
    non_null_columns: frozenset[int] = frozenset()

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def classes(self) -> Array:
        classes = self.target.categories
        return np.array(classes, dtype=object if any(isinstance(label, str) for label in classes) else None)

    @cached_property
    def used_indices(self) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.column_type != "ignored"]


def generate_names(n_columns: int) -> list[str]:
    return [f"x{index}" for index in range(n_columns)]
