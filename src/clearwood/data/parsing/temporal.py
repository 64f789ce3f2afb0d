"""Dates, times of day and durations in their common text formats."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import cast

import numpy as np
import polars as pl

from clearwood.data.patterns import (
    CLOCK_DURATION,
    DEPENDS_ON_DATE_ORDER,
    ISO_DURATION,
    MAX_SHAPE_LENGTH,
    REWRITES,
    find_time_format,
)

_MAX_SHAPES = 500
_MIN_DEDUPLICATED_ROWS = 2000
_MICROSECONDS = {"days": 86_400 * 10**6, "hours": 3_600 * 10**6, "minutes": 60 * 10**6, "seconds": 10**6}


def find_common_dtype(dtypes: Collection[pl.DataType]) -> pl.DataType | None:
    """Return the dtype that holds all of `dtypes`. Times with and without a zone or a date have none."""
    if all(dtype in (pl.Time, pl.Duration) for dtype in dtypes):
        return pl.Duration("us") if any(dtype == pl.Duration for dtype in dtypes) else pl.Time()
    zones = {"" if dtype in (pl.Time, pl.Duration) else getattr(dtype, "time_zone", None) for dtype in dtypes}
    if len(zones) > 1:
        return None
    return max(dtypes, key=lambda dtype: (dtype == pl.Datetime, getattr(dtype, "time_unit", "") == "ns"))


def parse_times(
    text: pl.Series, date_orders: Sequence[str], date_format: str | None = None
) -> dict[str, pl.Series]:
    """Parse the strings that are dates, times or durations, under each date order. Others become null.

    `date_format` is a strptime pattern to try before the built-in formats.
    """
    distinct = _find_repeated_values(text)
    if distinct is None:
        return _parse_rows(text, date_orders, date_format)
    indices = text.cast(pl.Enum(distinct)).to_physical()
    counts = np.bincount(indices.drop_nulls().to_numpy(), minlength=len(distinct))
    by_order = _parse_rows(distinct, date_orders, date_format, pl.Series(counts))
    return {date_order: values.gather(indices) for date_order, values in by_order.items()}


def _find_repeated_values(text: pl.Series) -> pl.Series | None:
    """Return the distinct strings, or None unless parsing only those saves time, as it does for dates."""
    if len(text) < _MIN_DEDUPLICATED_ROWS or 2 * cast(int, text.approx_n_unique()) > text.count():
        return None
    return text.drop_nulls().unique()


def _parse_rows(
    text: pl.Series, date_orders: Sequence[str], date_format: str | None, counts: pl.Series | None = None
) -> dict[str, pl.Series]:
    """As `parse_times`. `counts` has the number of rows that each element of `text` stands for."""
    depends_on_order = len(date_orders) > 1 and text.str.contains(DEPENDS_ON_DATE_ORDER).any()
    text = text.str.strip_chars()
    user_parts = [parse_with_format(text, date_format)] if date_format else []
    if user_parts and user_parts[0].count() == text.count():
        return dict.fromkeys(date_orders, user_parts[0])
    text = _rewrite_variants(text)
    text_by_shape = _split_by_shape(text, counts)

    @cache
    def parse_durations() -> pl.Series:
        return _parse_durations(text)

    def parse_in_order(date_order: str) -> pl.Series:
        parts = [part for part in user_parts if part.count()]
        for shape, select_text in text_by_shape.items():
            if (pattern := find_time_format(shape, date_order)) is not None:
                _append_if_compatible(parts, parse_with_format(select_text(), pattern))
        if sum(part.count() for part in parts) < text.count():
            _append_if_compatible(parts, parse_durations())
        if not parts:
            return text.clear(len(text)).cast(pl.Date)
        dtype = find_common_dtype({part.dtype for part in parts})
        assert dtype is not None
        return pl.select(pl.coalesce([part.cast(dtype, strict=False) for part in parts])).to_series()

    if depends_on_order:
        return {date_order: parse_in_order(date_order) for date_order in date_orders}
    return dict.fromkeys(date_orders, parse_in_order(date_orders[0]))


def _rewrite_variants(text: pl.Series) -> pl.Series:
    """Apply `REWRITES`. Searching takes a fraction of the time of replacing, so it comes first."""
    if text.str.contains(r"\dZ$").all():  # The most common rewrite needs no capture group.
        text = text.str.strip_suffix("Z") + "+00:00"
    if text.str.contains("|".join(f"(?:{regex})" for regex, _ in REWRITES)).any():
        for regex, replacement in REWRITES:
            text = text.str.replace_all(regex, replacement)
    return text


def _split_by_shape(text: pl.Series, counts: pl.Series | None) -> dict[str, Callable[[], pl.Series]]:
    """Return the shapes, most frequent first, each with a function for `text` with nulls in other shapes."""
    for shape in _compute_shapes(text.drop_nulls()[:1]):
        regex = pl.escape_regex(shape).replace("0", "[0-9]").replace("a", "[A-Za-z]+")
        if text.str.len_bytes().le(MAX_SHAPE_LENGTH).all() and text.str.contains(f"^{regex}$").all():
            return {shape: lambda: text}
    shapes = _compute_shapes(text).alias("shape")
    frame = shapes.to_frame().with_columns(count=1 if counts is None else counts).drop_nulls()
    totals = frame.group_by("shape").sum().sort("count", "shape", descending=True)

    def select_shape(shape: str) -> pl.Series:
        return text.set((shapes != shape).fill_null(True), None)

    return {shape: partial(select_shape, shape) for shape in totals["shape"][:_MAX_SHAPES]}


def _append_if_compatible(parts: list[pl.Series], part: pl.Series) -> None:
    if part.count() and find_common_dtype({part.dtype, *(other.dtype for other in parts)}):
        parts.append(part)


def _compute_shapes(text: pl.Series) -> pl.Series:
    """Replace each digit with 0 and each run of letters with a, so that a column has few shapes."""
    digits = text.str.slice(0, MAX_SHAPE_LENGTH).str.replace_many(list("123456789"), ["0"] * 9)
    return digits.str.replace_all("[A-Za-z]+", "a")


def parse_with_format(text: pl.Series, pattern: str) -> pl.Series:
    """Parse by a strptime `pattern`. A date without a day or a month is the first of its period."""
    has_date = any(code in pattern for code in ("%Y", "%y", "%F", "%D", "%s"))
    has_clock = any(code in pattern for code in ("%H", "%I", "%T", "%R", "%s"))
    if has_date and not any(code in pattern for code in ("%F", "%D", "%j", "%s", "%U", "%W", "%V")):
        for code, alternatives in (("%d", ("%d", "%e")), ("%m", ("%m", "%b", "%B"))):
            if not any(alternative in pattern for alternative in alternatives):
                text = text + " 1"
                pattern += f" {code}"
    dtype: pl.Date | pl.Time | pl.Datetime = pl.Date() if has_date else pl.Time()
    if has_date and has_clock:
        has_nanoseconds = "f" in pattern and text.str.contains(r"\.\d{6}0{0,2}[1-9]").any()
        dtype = pl.Datetime("ns" if has_nanoseconds else "us", "UTC" if "z" in pattern else None)
    try:
        return text.str.strptime(dtype, pattern.replace(".%f", "%.f"), strict=False)
    except pl.exceptions.PolarsError:
        return text.clear(len(text)).cast(dtype)


def _parse_durations(text: pl.Series) -> pl.Series:
    """Parse "2 days 18:00:00", "36:15" and "PT18H"."""
    if not (text.str.contains(CLOCK_DURATION).any() or text.str.contains(ISO_DURATION).any()):
        return text.clear(len(text)).cast(pl.Duration("us"))
    candidates = []
    for pattern in (CLOCK_DURATION, ISO_DURATION):
        fields = text.str.extract_groups(pattern).struct.unnest()
        parts = [(pl.col(unit).cast(pl.Float64) * scale).round() for unit, scale in _MICROSECONDS.items()]
        sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
        # Python and pandas negate only the days, as in "-1 days +23:00:00".
        negates_all = pl.lit(pattern == ISO_DURATION) | pl.col("days").is_null()
        clock_sign = pl.when(negates_all).then(sign).otherwise(1)
        total = sign * parts[0].fill_null(0) + clock_sign * pl.sum_horizontal(parts[1:])
        is_duration = pl.any_horizontal(part.is_not_null() for part in parts)
        candidates.append(
            fields.select(pl.when(is_duration).then(total).cast(pl.Int64, strict=False)).to_series()
        )
    return pl.select(pl.coalesce(candidates)).to_series().cast(pl.Duration("us"))
