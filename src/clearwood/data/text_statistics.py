"""Statistics of the types and formats in a column of text. They merge across batches."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np

from clearwood.data.metadata import ParseOptions
from clearwood.data.patterns import STYLES, TypeClass
from clearwood.data.schema import ColumnType, TimeUnit
from clearwood.exceptions import InputError, format_source_option, truncate_text

MAX_EXAMPLES = 200


@dataclass(frozen=True)
class Occurrence:
    location: str
    value: str

    def __str__(self) -> str:
        return f"{self.location}: {truncate_text(self.value)!r}"


@dataclass(frozen=True)
class ValueType:
    """The type of one batch of numbers or times."""

    column_type: ColumnType
    dtype: np.dtype
    time_unit: TimeUnit | None = None
    is_utc: bool = False
    has_time_of_day: bool = False
    has_negatives: bool = True  # False if known not to, which lets int64 widen to uint64


@dataclass
class StyleStatistics:
    """The result of parsing with one decimal mark or date order."""

    n_parsed: int = 0
    n_distinct: int = 0  # among the first parsed values of a batch
    value_types: set[ValueType] = field(default_factory=set)
    invalid_values: set[str] = field(default_factory=set)
    first_invalid: Occurrence | None = None

    def merge(self, other: StyleStatistics) -> None:
        self.n_parsed += other.n_parsed
        self.n_distinct = max(self.n_distinct, other.n_distinct)
        self.value_types |= other.value_types
        if len(self.invalid_values) <= MAX_EXAMPLES:
            self.invalid_values |= other.invalid_values
        self.first_invalid = self.first_invalid or other.first_invalid


@dataclass
class TextStatistics:
    n_values: int = 0  # not counting nulls and null tokens
    examples: set[str] = field(default_factory=set)
    first_value: Occurrence | None = None
    by_style: dict[str, StyleStatistics] = field(default_factory=dict)
    null_tokens: Counter[str] = field(default_factory=Counter)
    unit_suffixes: set[str | None] = field(default_factory=set)
    currencies: set[str] = field(default_factory=set)
    first_ambiguous: Occurrence | None = None  # a value that two styles read differently
    first_padded_integer: Occurrence | None = None  # such as 007
    first_code: Occurrence | None = None  # that no number can stand for, such as 038.9 beside 250.00
    has_short_years: bool = False
    has_formatted_numbers: bool = False  # anything but unformatted integers

    def get_style(self, style: str) -> StyleStatistics:
        """Return the statistics of `style`. Under a style that was not tried, every value is invalid."""
        return self.by_style.get(style) or StyleStatistics(
            invalid_values=set(self.examples), first_invalid=self.first_value
        )

    def merge(self, other: TextStatistics) -> None:
        for style in {**self.by_style, **other.by_style}:
            self.by_style[style] = self.get_style(style)
            self.by_style[style].merge(other.get_style(style))
        self.n_values += other.n_values
        if len(self.examples) <= MAX_EXAMPLES:
            self.examples |= other.examples
        self.null_tokens.update(other.null_tokens)
        self.unit_suffixes |= other.unit_suffixes
        self.currencies |= other.currencies
        self.first_value = self.first_value or other.first_value
        self.first_ambiguous = self.first_ambiguous or other.first_ambiguous
        self.first_padded_integer = self.first_padded_integer or other.first_padded_integer
        self.first_code = self.first_code or other.first_code
        self.has_short_years |= other.has_short_years
        self.has_formatted_numbers |= other.has_formatted_numbers

    @property
    def best_styles(self) -> list[str]:
        """The styles that parse the largest number of values. They share one type class."""
        n_parsed = max((statistics.n_parsed for statistics in self.by_style.values()), default=0)
        if n_parsed == 0:
            return []
        for styles in STYLES.values():
            best = [
                style
                for style in styles
                if style in self.by_style and self.by_style[style].n_parsed == n_parsed
            ]
            if best:
                return best
        return []

    @property
    def best(self) -> StyleStatistics:
        return self.get_style(next(iter(self.best_styles), ""))

    @property
    def type_class(self) -> TypeClass | None:
        styles = self.best_styles
        if not styles:
            return None
        return "number" if styles[0] in STYLES["number"] else "time"

    @property
    def n_invalid(self) -> int:
        return self.n_values - self.best.n_parsed

    @property
    def is_ambiguous(self) -> bool:
        return self.first_ambiguous is not None and len(self.best_styles) > 1


def find_unambiguous_styles(columns: Iterable[TextStatistics]) -> set[str]:
    """Return the styles that the values of some column determine by themselves."""
    return {
        column.best_styles[0] for column in columns if len(column.best_styles) == 1 and not column.n_invalid
    }


def choose_style(
    name: str,
    statistics: TextStatistics,
    unambiguous_styles: Collection[str],
    options: ParseOptions,
    training_style: str | None = None,
) -> str | None:
    """Return the style to read a column with, or None if every style reads it alike.

    An ambiguous column follows the source's other columns, and then `training_style`. A point is a
    decimal mark by default, except where the delimiter suggests otherwise.
    """
    styles = statistics.best_styles
    if not statistics.is_ambiguous:
        return styles[0] if len(styles) == 1 else None
    assert statistics.first_ambiguous is not None
    matching_styles = [style for style in styles if style in unambiguous_styles]
    if len(matching_styles) == 1:
        return matching_styles[0]
    is_number = statistics.type_class == "number"
    if is_number and options.delimiter == ",":
        return "point"
    if training_style in styles:
        return training_style
    has_comma = "," in statistics.first_ambiguous.value
    if is_number and options.delimiter != ";" and not (has_comma and options.delimiter):
        return "point"
    question = "that mark separates decimals or thousands" if is_number else "the day, month or year is first"
    choices = " or ".join(
        format_source_option("decimal" if is_number else "date_order", style) for style in styles
    )
    raise InputError(
        f"Column {name!r} is ambiguous at {statistics.first_ambiguous}. No value shows whether {question}. "
        f"Pass {choices}."
    )


def format_invalid_value(name: str, type_class: TypeClass, occurrence: Occurrence) -> str:
    """Return the message, without its last period, for a value that its column's parser cannot read."""
    null_option = format_source_option("missing", [truncate_text(occurrence.value.strip())])
    advice = f"Correct it, or pass {null_option} if it marks a missing value"
    if type_class == "number":
        return f"Column {name!r} holds numbers, but not at {occurrence}. {advice}"
    return (
        f"Column {name!r} holds dates or times, but not at {occurrence}. {advice}, "
        f"or {format_source_option('date_format')} if it is in another format"
    )
