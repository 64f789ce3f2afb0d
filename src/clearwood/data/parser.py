"""Reading a source's values as the types that a schema gives its columns. No type is guessed here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from clearwood.data.arrays import ColumnArray, DictionaryArray, TextArray, TypedArray
from clearwood.data.conversion import expand_categories, from_polars, infer_object_dtype, to_typed_array
from clearwood.data.inference import check_currencies
from clearwood.data.metadata import ParseOptions
from clearwood.data.patterns import TypeClass, is_same_currency
from clearwood.data.schema import Column
from clearwood.data.text_statistics import (
    Occurrence,
    TextStatistics,
    choose_style,
    find_unambiguous_styles,
    format_invalid_value,
)
from clearwood.data.values import is_number, to_text
from clearwood.exceptions import InputError
from clearwood.utils.arrays import Array
from clearwood.utils.messages import WarningCollector

if TYPE_CHECKING:
    import polars as pl

    from clearwood.data.parsing.text import ParsedText

# From a column's name to the statistics of the source's columns, read as far as that column is ambiguous.
type StyleScanner = Callable[[str], Mapping[str, TextStatistics]]


@dataclass
class ParseResult:
    array: TypedArray
    invalid_rows: Array | None = None
    invalid_values: list[str] | None = None


def get_type_class(column: Column) -> TypeClass:
    return "number" if column.column_type == "number" else "time"


def _describe_style(style: str | None) -> str:
    return f"written with a decimal {style}" if style in ("point", "comma") else str(style)


class ColumnParser:
    """Parses the text of one source. With `scan_styles`, its formats may differ from the training data's."""

    def __init__(
        self, options: ParseOptions, warnings: WarningCollector, scan_styles: StyleScanner | None = None
    ) -> None:
        self.options = options
        self.warnings = warnings
        self.scan_styles = scan_styles
        self.dtype_hints: dict[str, np.dtype | None] = {}  # by column; see `ReadRequest.get_dtype_hint`
        self._styles: dict[str, str] = {}

    def parse(self, array: ColumnArray, column: Column, locate: Callable[[int], str]) -> TypedArray:
        """Return `array` as categories, numbers or times. Raise on a value that is not one."""
        result = self.try_parse(array, column)
        if result.invalid_rows is not None and result.invalid_values:
            occurrence = Occurrence(locate(int(result.invalid_rows[0])), result.invalid_values[0])
            raise InputError(f"{format_invalid_value(column.name, get_type_class(column), occurrence)}.")
        return result.array

    def try_parse(self, array: ColumnArray, column: Column) -> ParseResult:
        """As `parse`, but return the invalid values, with a missing value in their rows."""
        if column.is_categorical:
            return ParseResult(to_typed_array(array))
        if isinstance(array, TextArray):
            series, is_invalid = self.parse_series(array, column)
            if is_invalid is None:
                return ParseResult(from_polars(series))
            rows = np.flatnonzero(is_invalid)
            return ParseResult(from_polars(series), rows, array.series.gather(rows).to_list())
        if isinstance(array, DictionaryArray):
            return self._parse_categories(array, column)
        return ParseResult(array)

    def _parse_categories(self, array: DictionaryArray, column: Column) -> ParseResult:
        values = [int(value) if isinstance(value, bool | np.bool_) else value for value in array.categories]
        if not any(isinstance(value, str) for value in values):
            return ParseResult(infer_object_dtype(replace(array, categories=values), column.name))
        from clearwood.data.parsing.text import to_text_array

        texts = list(map(to_text, values))
        series, is_invalid = self.parse_series(
            to_text_array([*texts, ""], any(map(is_number, values))), column
        )
        parsed = from_polars(series)
        assert not isinstance(parsed, DictionaryArray)
        typed = expand_categories(array, parsed)
        if is_invalid is None:
            return ParseResult(typed)
        rows = np.flatnonzero(array.map_categories(is_invalid))
        return ParseResult(typed, rows, [texts[index] for index in array.indices[rows].tolist()])

    def parse_series(self, array: TextArray, column: Column) -> tuple[pl.Series, Array | None]:
        """Return the parsed values, and a mask of the invalid ones if there are any."""
        from clearwood.data.parsing.numbers import replace_booleans
        from clearwood.data.parsing.text import get_candidate_styles, parse_text

        if array.series.dtype.is_numeric() or array.series.dtype.is_temporal():
            return array.series, None
        type_class = get_type_class(column)
        styles = get_candidate_styles(type_class, self.options)
        if column.name in self._styles:
            styles = (self._styles[column.name],)
        text_format = replace(
            column.text_format, date_format=self.options.date_format or column.text_format.date_format
        )
        null_values = (*column.null_values, *self.options.null_values)
        parsed = parse_text(
            replace(array, series=array.series.cast(str)), type_class, styles, text_format, null_values
        )
        self._check_units(parsed, column)
        values = self._select_values(parsed, column)
        is_natively_parsable = parsed.is_unformatted and parsed.text.count() == array.series.count()
        self.dtype_hints[column.name] = None
        if is_natively_parsable and values.dtype.is_signed_integer():
            self.dtype_hints[column.name] = np.dtype(np.int64)
        elif is_natively_parsable and values.dtype.is_float() and self._styles.get(column.name) == "point":
            self.dtype_hints[column.name] = np.dtype(np.float64)
        if values.count() == parsed.text.count():
            return values, None
        if type_class == "number" and (digits := replace_booleans(array.series)) is not None:
            result = self.parse_series(replace(array, series=digits), column)
            self.dtype_hints[column.name] = None
            return result
        return values, (values.is_null() & parsed.text.is_not_null()).to_numpy()

    def _select_values(self, parsed: ParsedText, column: Column) -> pl.Series:
        """Return the values under the source's style, which is fixed once some value depends on it."""
        by_style = parsed.values_by_style
        n_parsed = max(values.count() for values in by_style.values())
        best_styles = [style for style, values in by_style.items() if values.count() == n_parsed]
        if len(by_style) == 1 and column.text_format.style in (None, *by_style):
            self._styles[column.name] = best_styles[0]
        elif (
            len(best_styles) < len(by_style)
            or len(best_styles) == 1
            or parsed.find_disagreements(best_styles) is not None
        ):
            self._styles[column.name] = self._find_style(column, best_styles)
            self._report_changed_style(parsed, column)
        style = self._styles.get(column.name, best_styles[0])
        return by_style[style] if style in by_style else by_style[best_styles[0]].clear(len(parsed.text))

    def _report_changed_style(self, parsed: ParsedText, column: Column) -> None:
        """Warn if the style differs from training's, since one value can decide it for all the others."""
        style = self._styles[column.name]
        training_style = column.text_format.style
        is_declared_categorical = style in (self.options.decimal, self.options.date_order)
        if training_style not in (None, style) and not is_declared_categorical and not parsed.is_unformatted:
            self.warnings.add(
                f"Column {column.name!r} was {_describe_style(training_style)} in training, "
                f"but some values here show that it is {_describe_style(style)}, and all were read that way."
            )

    def _find_style(self, column: Column, candidates: list[str]) -> str:
        """Return the style of `column` in this source. `candidates` parse the most values of this batch."""
        training_style = column.text_format.style
        by_name = self.scan_styles(column.name) if self.scan_styles else {}
        statistics = by_name.get(column.name)
        if statistics and statistics.type_class == get_type_class(column):
            unambiguous_styles = find_unambiguous_styles(by_name.values())
            style = choose_style(column.name, statistics, unambiguous_styles, self.options, training_style)
            follows_training = style == training_style and style not in (*unambiguous_styles, "point")
            if statistics.is_ambiguous and follows_training:
                self.warnings.add(
                    f"Column {column.name!r} could be read in two ways ({statistics.first_ambiguous}), "
                    f"and was read as in training: {style}."
                )
            if style:
                return style
        if training_style in candidates:
            return training_style
        if len(candidates) == 1 or ("point" in candidates and self.options.delimiter != ";"):
            return candidates[0]
        raise InputError(
            f"Column {column.name!r} has values that can be read as {' or '.join(candidates)}, "
            "and training showed neither. Write them as unformatted numbers or ISO dates."
        )

    def _check_units(self, parsed: ParsedText, column: Column) -> None:
        expected = column.text_format
        if not parsed.text.count():
            return
        check_currencies(column.name, parsed.currencies)
        for currency in parsed.currencies:
            if expected.currency and not is_same_currency(currency, expected.currency):
                raise InputError(
                    f"Column {column.name!r} was in {expected.currency!r} in training, "
                    f"but here is in {currency!r}."
                )
        if parsed.unit_suffix == expected.unit_suffix:
            return
        unit = parsed.unit_suffix or min(parsed.currencies, default=None)
        expected_unit = expected.unit_suffix or expected.currency
        if unit and expected_unit:
            raise InputError(
                f"Column {column.name!r} was in {expected_unit!r} in training, but here is in {unit!r}."
            )
        if parsed.unit_suffix:
            interpretation = "fractions: 45% is 0.45" if parsed.unit_suffix == "%" else "numbers without it"
            self.warnings.add(
                f"Column {column.name!r} had no unit in training, but here has {parsed.unit_suffix!r}. "
                f"Its values were read as {interpretation}."
            )
        else:
            is_fraction = expected.unit_suffix == "%" and expected.percent_is_fraction
            interpretation = "fractions" if is_fraction else f"in {expected.unit_suffix!r}"
            self.warnings.add(
                f"Column {column.name!r} has no unit here, "
                f"and was taken to be {interpretation}, as in training."
            )
