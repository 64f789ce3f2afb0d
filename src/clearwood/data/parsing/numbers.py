"""Formatted numbers: with a decimal point or comma, thousands, signs, currencies and units."""

import math
import re
from collections.abc import Collection, Sequence

import polars as pl

from clearwood.data.patterns import CURRENCY, UNIT_SUFFIX
from clearwood.data.values import compute_value_key

_SPACES = " '\u00a0\u202f\u2009\u2019"
_SEPARATORS = {"point": (".", ","), "comma": (",", ".")}  # the decimal and the thousands separator
_INTEGER_OR_THOUSANDS = re.compile(r"[-+]?([1-9]\d{0,2}\.\d{3}|\d+)")


def parse_unformatted_numbers(text: pl.Series) -> pl.Series:
    """Parse unformatted numbers, as integers if they all are. Other strings become null."""
    integers = text.cast(pl.Int64, strict=False)
    if integers.null_count() == text.null_count():
        return integers
    floats = text.cast(pl.Float64, strict=False)
    if integers.null_count() == floats.null_count():
        return integers
    n_nans = int(floats.is_nan().sum()) if math.isnan(floats.sum()) else 0  # The sum is much cheaper.
    n_numbers = floats.count() - n_nans
    if integers.count() == n_numbers:
        return integers
    unsigned = text.cast(pl.UInt64, strict=False)
    if unsigned.count() == n_numbers:
        return unsigned
    return floats.fill_nan(None) if n_nans else floats


def has_decimal_point(text: pl.Series) -> bool:
    """Return True if the first numbers in `text` show that a point does not separate thousands."""
    return any(
        value
        and value.count(".") == 1
        and "," not in value
        and value[-1].isdigit()
        and not _INTEGER_OR_THOUSANDS.fullmatch(value.strip())
        for value in text[:16].to_list()
    )


def find_unit_suffix(text: pl.Series) -> str | None:
    """Return the unit that follows every number in `text`, such as kg or %."""
    numbers = text.filter(text.str.contains(r"\d") & (text != "0"))  # Zero needs no unit.
    if numbers.is_empty() or not re.search(UNIT_SUFFIX, numbers[0].strip()):
        return None
    units = numbers.str.strip_chars().str.extract(UNIT_SUFFIX).str.strip_chars()
    return units[0] if units.n_unique() == 1 and not re.fullmatch(CURRENCY, units[0] or "") else None


def replace_booleans(text: pl.Series) -> pl.Series | None:
    """Return `text` with 1 and 0 for true and false, or None if it has neither."""
    text = text.cast(str)
    digits = (
        text.str.strip_chars().str.to_lowercase().replace_strict({"true": "1", "false": "0"}, default=None)
    )
    return digits.zip_with(digits.is_not_null(), text) if digits.count() else None


def find_currencies(text: pl.Series) -> list[str]:
    """Return the distinct currencies in `text`. A search for each is much faster than one extraction."""
    currencies = []
    remaining = text.filter(text.str.contains(CURRENCY))
    while len(remaining):
        currencies.append(re.findall(CURRENCY, remaining[0])[0])
        remaining = remaining.filter(~remaining.str.contains(currencies[-1], literal=True))
    return currencies


def parse_numbers(
    text: pl.Series,
    decimal_marks: Sequence[str],
    unit_suffix: str | None = None,
    percent_is_fraction: bool = True,
    has_typed_numbers: bool = False,
) -> dict[str, pl.Series]:
    """Parse the numbers that end in `unit_suffix`, under each of `decimal_marks`. Other strings are null."""
    stripped = _strip_symbols(text, unit_suffix)
    exponent = "e-2" if unit_suffix == "%" and percent_is_fraction else ""
    values_by_mark = {}
    for decimal_mark in decimal_marks:
        numbers = stripped
        if has_typed_numbers and decimal_mark == "comma":  # Native numbers always have a decimal point.
            is_native = text.cast(pl.Float64, strict=False).is_not_null()
            numbers = stripped.str.replace(".", ",", literal=True).zip_with(is_native, stripped)
        values_by_mark[decimal_mark] = _parse_grouped_digits(numbers, decimal_mark, exponent)
    return values_by_mark


def _strip_symbols(text: pl.Series, unit_suffix: str | None) -> pl.Series:
    """Remove `unit_suffix` and any currency, and write each negative number with a leading hyphen."""
    value = pl.first().str.strip_chars()
    if unit_suffix:
        value = pl.when(value.str.ends_with(unit_suffix) | (value == "0")).then(
            value.str.strip_suffix(unit_suffix).str.strip_chars()
        )
    text = text.to_frame().select(value).to_series()
    if text.str.contains(CURRENCY).any():
        text = text.str.replace(rf"\s?(?:{CURRENCY})\s?", "")
    if text.str.contains("^[(\u2212]|-$").any():
        text = text.str.replace("^\u2212", "-").str.replace(r"^\((\d[^()]*)\)$|^(\d[^-]*)-$", "-${1}${2}")
    return text


def _parse_grouped_digits(text: pl.Series, decimal_mark: str, exponent: str) -> pl.Series:
    """Parse numbers that may have thousands separators. `exponent` is appended to each."""
    decimal, thousands = _SEPARATORS[decimal_mark]
    separator = f"[{thousands}{_SPACES}]"
    grouped_pattern = (
        rf"^[-+]?([1-9]\d{{0,2}}({separator}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})({re.escape(decimal)}\d*)?$"
    )
    value = pl.first()
    digits: pl.Expr = (
        pl.when(value.str.contains(grouped_pattern))
        .then(value.str.replace_all(separator, ""))
        .when(~value.str.contains(thousands, literal=True))
        .then(value)
    )
    if decimal_mark == "comma":
        digits = digits.str.replace(",", ".", literal=True)
    if exponent:
        digits = digits + exponent  # A division would not always give the float nearest to the decimal.
    return parse_unformatted_numbers(text.to_frame().select(digits.alias(text.name)).to_series())


def mask_null_values(series: pl.Series, null_values: Collection[str]) -> pl.Series:
    """Replace the user's `null_values` with null. One that is a number matches by value."""
    if not null_values or not (series.dtype.is_numeric() or series.dtype == pl.String):
        return series
    keys = map(compute_value_key, null_values)
    numbers = [float(key) for key in keys if hasattr(key, "__float__") and not isinstance(key, int)]
    if series.dtype == pl.String:
        text = series.str.strip_chars()
        as_float = text.str.replace(r"[.,]0{1,2}$", "").cast(pl.Float64, strict=False)
        is_null = text.is_in(list(null_values)) | as_float.is_in(numbers)
    else:
        is_null = series.cast(pl.Float64).is_in(numbers)
    return series.set(is_null.fill_null(False), None)
