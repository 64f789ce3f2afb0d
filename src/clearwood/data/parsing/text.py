"""Parsing a column of strings under each candidate style, and measuring the results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import polars as pl

from clearwood.data.arrays import TextArray
from clearwood.data.metadata import ParseOptions
from clearwood.data.parsing.numbers import (
    find_currencies,
    find_unit_suffix,
    has_decimal_point,
    mask_null_values,
    parse_numbers,
    parse_unformatted_numbers,
)
from clearwood.data.parsing.temporal import parse_times, parse_with_format
from clearwood.data.patterns import SHORT_YEAR, STYLES, TypeClass
from clearwood.data.schema import TextFormat
from clearwood.data.text_statistics import (
    MAX_EXAMPLES,
    Occurrence,
    StyleStatistics,
    TextStatistics,
    ValueType,
)
from clearwood.data.values import NUMERIC_NULL_TOKENS, is_numeric_null_token
from clearwood.utils.arrays import Array

PADDED_INTEGER = r"^\s*0\d+\s*$"
_PADDED_DECIMAL = r"^\s*0\d+\.\d"
_NULL_TOKEN = rf"(?i)^\s*({'|'.join(map(pl.escape_regex, sorted(NUMERIC_NULL_TOKENS)))})\s*$"
_SAMPLE_ROWS = 1000


@dataclass
class ParsedText:
    text: pl.Series  # with null for each null token
    values_by_style: dict[str, pl.Series]  # with null for each value that the style cannot read
    is_unformatted: bool = (
        False  # True for numbers with no unit, currency, thousands separator or decimal comma
    )
    unit_suffix: str | None = None
    currencies: list[str] = field(default_factory=list)

    def find_disagreements(self, styles: Sequence[str]) -> pl.Series | None:
        """Return a mask of the rows that two of `styles` read differently, or None if there are none."""
        first, *others = (self.values_by_style[style] for style in styles)
        for other in others:
            if other is first:
                continue
            is_comparable = first.dtype.is_numeric() or first.dtype == other.dtype
            differs = first.ne_missing(other) if is_comparable else first.is_not_null()
            if differs.any():
                return differs
        return None


def get_candidate_styles(type_class: TypeClass, options: ParseOptions) -> tuple[str, ...]:
    declared = options.decimal if type_class == "number" else options.date_order
    return (declared,) if declared else STYLES[type_class]


def parse_text(
    array: TextArray,
    type_class: TypeClass,
    styles: Sequence[str],
    text_format: TextFormat,
    null_values: Sequence[str],
) -> ParsedText:
    """Parse strings under each of `styles`. A style that the values rule out may be omitted."""
    text = mask_null_values(array.series.alias("value"), null_values)
    if type_class == "time":
        text = _mask_null_tokens(text)
        return ParsedText(text, parse_times(text, styles, text_format.date_format))
    numbers = parse_unformatted_numbers(text)
    if numbers.count() < text.count():
        text = _mask_unparsed_null_tokens(text, numbers)
    if numbers.count() == text.count():
        if numbers.dtype.is_integer() or array.has_typed_numbers:
            return ParsedText(text, dict.fromkeys(styles, numbers), is_unformatted=True)
        if "point" in styles and (len(styles) == 1 or has_decimal_point(text)):
            return ParsedText(text, {"point": numbers}, is_unformatted=True)
    unit_suffix = find_unit_suffix(text)
    values_by_style = parse_numbers(
        text, styles, unit_suffix, text_format.percent_is_fraction, array.has_typed_numbers
    )
    return ParsedText(text, values_by_style, unit_suffix=unit_suffix, currencies=find_currencies(text))


def _mask_null_tokens(text: pl.Series) -> pl.Series:
    return text.set(text.str.contains(_NULL_TOKEN), None)


def _mask_unparsed_null_tokens(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """As `_mask_null_tokens`, but faster if all strings that are null in `numbers` are null tokens."""
    for value in _iter_distinct(text.filter(pl.Series(np.isnan(numbers.to_numpy())))):
        if not is_numeric_null_token(value):
            return _mask_null_tokens(text)
        text = text.set(text == value, None)
    return text


def _iter_distinct(text: pl.Series) -> Iterator[str]:
    """Yield the distinct strings, with one pass for each. `unique` has a large fixed cost."""
    text = text.filter(text == text)  # Drops the nulls.
    while len(text):
        value = text[0]
        yield value
        text = text.filter(text != value)


def _count_null_tokens(original: pl.Series, masked: pl.Series, counts: Array | None) -> dict[str, int]:
    """Count the strings of `original` that are null in `masked`. `counts` is as in `scan_text`."""
    is_null = masked.is_null()
    tokens = original.filter(is_null)
    if counts is None:
        return {token: int((tokens == token).sum()) for token in _iter_distinct(tokens)}
    token_counts = pl.Series(counts).filter(is_null)
    return {token: int(token_counts.filter(tokens == token).sum()) for token in _iter_distinct(tokens)}


def scan_text(
    array: TextArray,
    type_class: TypeClass,
    options: ParseOptions,
    locate: Callable[[int], str],
    counts: Array | None = None,
) -> tuple[TextStatistics, pl.Series | None]:
    """Return the statistics of one batch, and its parsed values if no later batch can change them.

    `counts` gives the number of rows that each element stands for, if `array` has only distinct values.
    """
    if array.series.dtype != pl.String:
        return _scan_parsed(array, locate), array.series
    styles = get_candidate_styles(type_class, options)
    parsed = parse_text(
        array, type_class, styles, TextFormat(date_format=options.date_format), options.null_values
    )
    text = parsed.text

    def count_values(series: pl.Series) -> int:
        return series.count() if counts is None else int(counts[series.is_not_null().to_numpy()].sum())

    def find_first(mask: pl.Series) -> Occurrence | None:
        if not mask.any():
            return None
        row = mask.arg_true()[0]
        return Occurrence(locate(row), text[row])

    statistics = TextStatistics(count_values(text), set(list_first_values(text, MAX_EXAMPLES)))
    if text.count() < array.series.count():
        statistics.null_tokens.update(_count_null_tokens(array.series, text, counts))
    if not statistics.n_values:
        return statistics, None
    first_row = cast(int, text.is_not_null().arg_max()) if text.has_nulls() else 0
    statistics.first_value = Occurrence(locate(first_row), text[first_row])
    for style, values in parsed.values_by_style.items():
        result = _summarize_values(values, count_values(values))
        statistics.by_style[style] = result
        if values.count() < text.count():
            is_invalid = values.is_null() & text.is_not_null()
            result.invalid_values = set(text.filter(is_invalid).unique()[: MAX_EXAMPLES + 1])
            result.first_invalid = find_first(is_invalid)
    best_styles = statistics.best_styles
    if not best_styles:
        return statistics, None
    values = parsed.values_by_style[best_styles[0]]
    disagreements = parsed.find_disagreements(best_styles)
    statistics.first_ambiguous = None if disagreements is None else find_first(disagreements)
    statistics.unit_suffixes = {parsed.unit_suffix} if parsed.unit_suffix or (text != "0").any() else set()
    statistics.currencies = set(parsed.currencies)
    statistics.has_formatted_numbers = not (parsed.is_unformatted and values.dtype.is_integer())
    if type_class == "time":
        statistics.has_short_years = bool(text[:_SAMPLE_ROWS].str.contains(SHORT_YEAR).any())
    elif _may_have_codes(parsed, values):
        if values.dtype.is_integer():
            statistics.first_padded_integer = find_first(text.str.contains(PADDED_INTEGER))
        else:
            statistics.first_code = find_first(_find_codes(text, values))
    is_final = not (
        statistics.n_invalid
        or disagreements is not None
        or statistics.first_code
        or statistics.first_padded_integer
    )
    return statistics, values if is_final else None


def _may_have_codes(parsed: ParsedText, values: pl.Series) -> bool:
    """Rule out leading zeros and long ids by comparisons, which are much faster than a regex."""
    if not parsed.is_unformatted or cast(float, values.max()) >= 2**64:
        return True
    return ((parsed.text >= "00") & (parsed.text < "0:")).any()  # ":" follows "9".


def _find_codes(text: pl.Series, floats: pl.Series) -> pl.Series:
    """Return a mask of the strings whose digits a float would lose: long ids, and codes such as 038.9."""
    if cast(float, floats.max()) >= 2**64 and text.drop_nulls().str.contains(r"^\s*\d{19,}\s*$").all():
        return text.is_not_null()
    is_padded = text.str.contains(_PADDED_DECIMAL)
    if is_padded.any() and text.str.extract(r"\.(\d+)").str.len_bytes().drop_nulls().n_unique() > 1:
        return is_padded
    return is_padded.clear()


def _scan_parsed(array: TextArray, locate: Callable[[int], str]) -> TextStatistics:
    """Measure values that the file reader has already parsed."""
    series = array.series
    n_values = series.count()
    if not n_values:
        return TextStatistics()
    head = series[:20].to_list()
    first_row = 0 if head[0] is not None else cast(int, series.is_not_null().arg_max())
    statistics = TextStatistics(
        n_values, set(map(str, head)), Occurrence(locate(first_row), str(series[first_row]))
    )
    styles = STYLES["number" if series.dtype.is_numeric() else "time"]
    if series.dtype.is_float() and not array.has_typed_numbers:
        styles = ("point",)
    summary = _summarize_values(series, n_values)
    statistics.by_style = {
        style: StyleStatistics(n_values, summary.n_distinct, set(summary.value_types)) for style in styles
    }
    statistics.unit_suffixes = {None} if any(head) or series.to_physical().ne(0).any() else set()
    statistics.has_formatted_numbers = not series.dtype.is_integer()
    return statistics


def _summarize_values(values: pl.Series, n_parsed: int) -> StyleStatistics:
    if not n_parsed:
        return StyleStatistics()
    head = (values.drop_nulls() if values.has_nulls() else values)[:_SAMPLE_ROWS]
    n_distinct = len(np.unique(head.to_numpy()))  # n_unique has a large fixed cost.
    return StyleStatistics(n_parsed, n_distinct, {_find_value_type(values)})


def _find_value_type(values: pl.Series) -> ValueType:
    dtype: Any = values.dtype
    int64 = np.dtype(np.int64)
    if dtype.is_float():
        return ValueType("number", np.dtype(np.float64))
    if dtype.is_integer():
        numpy_dtype = np.dtype(np.uint64) if dtype == pl.UInt64 else int64
        return ValueType("number", numpy_dtype, has_negatives=cast(int, values.min()) < 0)
    if dtype == pl.Date:
        return ValueType("date", int64, "D")
    if dtype == pl.Datetime:
        has_time_of_day = bool(values.dt.time().to_physical().max())
        return ValueType("datetime", int64, dtype.time_unit, bool(dtype.time_zone), has_time_of_day)
    has_nanoseconds = dtype == pl.Time and bool((values.to_physical() % 1000).max())
    return ValueType("time" if dtype == pl.Time else "duration", int64, "ns" if has_nanoseconds else "us")


def matches_date_format(sample: list[str], date_format: str) -> bool:
    """Return True if over half of `sample` parses by the strptime pattern `date_format`."""
    text = pl.Series(sample, dtype=pl.String).str.strip_chars()
    return 2 * parse_with_format(text, date_format).count() > len(sample)


def list_first_values(text: pl.Series, n_rows: int) -> list[str]:
    """Return the strings among the first `n_rows`. `drop_nulls` has a large fixed cost."""
    return [value for value in text[:n_rows].to_list() if value is not None]


def to_text_array(values: list[str], has_typed_numbers: bool = False) -> TextArray:
    return TextArray(pl.Series("value", values, pl.String), has_typed_numbers)
