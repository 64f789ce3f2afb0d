"""From column statistics to a schema. Every learner and every input form gets its types here."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from clearwood.data.categories import CategorySet, convert_categories, infer_categories
from clearwood.data.id_detection import format_id_warning
from clearwood.data.matching import MISSING_CODE
from clearwood.data.patterns import TypeClass, is_same_currency
from clearwood.data.schema import MAX_CATEGORIES, MAX_CATEGORY_BYTES, Column, Schema, TextFormat
from clearwood.data.statistics import ColumnStatistics, ScanPlan, TableStatistics
from clearwood.data.targets import check_classes, report_unlabeled_rows
from clearwood.data.temporal import make_mixed_times_error
from clearwood.data.text_statistics import (
    TextStatistics,
    ValueType,
    choose_style,
    find_unambiguous_styles,
    format_invalid_value,
)
from clearwood.data.values import NULL_TOKENS, is_all_text, is_na_category, to_category
from clearwood.exceptions import InputError, format_count, format_list, format_option, format_source_option
from clearwood.utils.messages import WarningCollector, format_noun_phrase
from clearwood.utils.progress import Progress

_MANY_VALUES = 20


def infer_schema(statistics: TableStatistics, progress: Progress) -> Schema:
    """Return the schema of a fully scanned training set, and report what was skipped or assumed."""
    metadata = statistics.metadata
    target_name = str(metadata.target_name)
    if statistics.n_rows == 0:
        cause = "there are no rows, or every sample weight is zero"
        if statistics.n_unlabeled:
            cause = f"the target {target_name!r} has no values"
        raise InputError(f"There is nothing to learn from: {cause}.")
    inferrer = SchemaInferrer(statistics)
    target = inferrer.infer_target()
    is_declared_categorical = (
        target_name in metadata.roles.categorical or statistics.target.is_declared_categorical
    )
    check_classes(target.categories, statistics.n_rows, target_name, is_declared_categorical)
    columns = inferrer.infer_columns(metadata.feature_names)
    statistics.warnings.report(progress)
    inferrer.report(progress)
    report_unlabeled_rows(statistics.n_unlabeled, target_name, progress)
    return Schema(tuple(columns), target, metadata.has_feature_names, metadata.source_names)


def plan_rescan(statistics: TableStatistics) -> ScanPlan | None:
    """Return the plan for another pass if `statistics` lack something that inference needs."""
    plan = statistics.plan
    inferrer = SchemaInferrer(statistics)
    uncounted = {name for name in statistics.columns if inferrer.needs_value_counts(name)}
    labels = statistics.target.value_counts
    na_is_class = plan.na_is_class or bool(
        statistics.n_unlabeled and labels and is_na_category(labels.counts)
    )
    revised = replace(plan, exact_count_columns=plan.exact_count_columns | uncounted, na_is_class=na_is_class)
    return None if revised == plan else revised


class SchemaInferrer:
    """The rules by which columns get their types and categories.

    With `is_partial`, more rows will follow, so no column is taken for an id. With `is_lenient`, a rare
    invalid value leaves its column's type alone, for the caller to reject its row. With `is_prefix`, the
    statistics are of only the first rows of their source.
    """

    def __init__(
        self,
        statistics: TableStatistics,
        is_partial: bool = False,
        is_lenient: bool = False,
        is_prefix: bool = False,
    ) -> None:
        self.statistics = statistics
        self.metadata = statistics.metadata
        self.is_partial = is_partial
        self.is_lenient = is_lenient
        self.is_prefix = is_prefix
        self.warnings = WarningCollector()
        self.null_counts: Counter[str] = Counter()
        self._excluded_names: dict[str, list[str]] = {}
        self._id_names: list[str] = []
        self._unambiguous_styles = find_unambiguous_styles(
            column.text for column in statistics.columns.values() if column.text
        )

    def infer_columns(self, names: Sequence[str]) -> list[Column]:
        """Infer the columns `names`, without empty unnamed ones, and then any that only later rows had."""
        late_names = sorted(self.statistics.columns.keys() - set(names))
        columns = [self.infer_column(name) for name in [*names, *late_names]]
        empty_names = {
            column.name
            for column in columns
            if column.name in self.metadata.unnamed_columns
            and column.column_type == "ignored"
            and not column.is_id
        }
        self.warnings.count("Left out", "empty column| with no name", len(empty_names))
        return [column for column in columns if column.name not in empty_names]

    def infer_column(self, name: str) -> Column:
        statistics = self.statistics.columns.get(name)
        column = Column(name, "ignored", null_values=self.metadata.options.null_values)
        if statistics is None:
            return column
        if statistics.is_nested:
            self._record_exclusion(name, "column| of lists or other nested values")
            return column
        if self._is_categorical(name, statistics):
            return self._infer_categorical(column, statistics)
        value_type = find_value_type(name, statistics)
        if value_type is None:
            return column
        column = Column(
            name,
            value_type.column_type,
            null_values=column.null_values,
            time_unit=value_type.time_unit,
            is_utc=value_type.is_utc,
        )
        # Dates are often stored as datetimes at midnight. A stream's first few rows may be so by chance.
        is_naive_datetime = column.column_type == "datetime" and not column.is_utc
        is_all_midnight = is_naive_datetime and not value_type.has_time_of_day
        has_enough_rows = not self.is_partial or self.statistics.n_rows >= _MANY_VALUES
        if is_all_midnight and has_enough_rows and not self.is_prefix:
            column = replace(column, column_type="date", time_unit="D")
        elif self.is_partial and column.time_unit == "ns":
            column = replace(column, time_unit="us")
        if statistics.text:
            column = replace(column, text_format=self._infer_text_format(name, statistics.text))
        return column

    def infer_target(self) -> Column:
        statistics = self.statistics.target
        name = str(self.metadata.target_name)
        if statistics.value_counts and statistics.value_counts.is_overflowing:
            raise InputError(
                f"The target {name!r} has too many different values, so it looks continuous, or like an id."
            )
        column = Column(name, "category", null_values=self.metadata.options.null_values)
        category_set = self._infer_categories(name, statistics, is_target=True)
        return _with_categories(column, category_set)

    def needs_value_counts(self, name: str) -> bool:
        statistics = self.statistics.columns[name]
        if statistics.is_nested or not self._is_categorical(name, statistics):
            return False
        counts = statistics.value_counts
        if counts and counts.is_overflowing:
            return False
        if statistics.has_uncounted_text:
            return True
        return counts is not None and counts.is_compact and not self._is_id(name, statistics)

    def _is_categorical(self, name: str, statistics: ColumnStatistics) -> bool:
        text = statistics.text
        if statistics.expected in ("number", "time"):
            if text and text.n_invalid and not self.is_lenient:
                raise InputError(f"{self._format_invalid_value(name, statistics)}.")
            return False
        has_values = statistics.value_counts is not None and statistics.value_counts.n_values > 0
        if statistics.value_types and (has_values and (text is None or text.n_invalid)):
            raise InputError(
                f"Column {name!r} holds different types of value in different parts of the table."
            )
        if statistics.is_text or text is None:
            return has_values or statistics.is_text
        if text.n_values == 0:  # Tokens such as "None" are categories, unless numbers may still come.
            return has_values and not statistics.value_types and not self.is_partial
        if text.type_class is None or text.first_code or len(text.unit_suffixes) > 1:
            return True
        if text.type_class == "number" and self._is_code(statistics, text):
            return True
        return text.n_invalid > 0 and not self._has_only_rare_invalid_values(name, statistics)

    def _is_code(self, statistics: ColumnStatistics, text: TextStatistics) -> bool:
        """Return True if text that parses as numbers is still meant as categories."""
        are_integers = all(value_type.dtype.kind != "f" for value_type in text.best.value_types)
        if are_integers and text.first_padded_integer:
            return True
        # In a typed table, integers are cast to text on purpose.
        if are_integers and not statistics.is_untyped and (text.n_invalid or not text.has_formatted_numbers):
            return True
        # "1,2" beside decimal points is a list of answers.
        is_comma_style = text.best_styles == ["comma"] and not self.metadata.options.decimal
        return (
            is_comma_style and self.metadata.options.delimiter == "," and "point" in self._unambiguous_styles
        )

    def _has_only_rare_invalid_values(self, name: str, statistics: ColumnStatistics) -> bool:
        """Return True if a few invalid values among many numbers are errors and not categories.

        Unless `is_lenient`, raise in that case.
        """
        assert statistics.text is not None
        best = statistics.text.best
        has_few_invalid_rows = (
            statistics.text.n_invalid <= max(1, best.n_parsed // 50) and best.n_distinct > 1
        )
        has_few_invalid_values = best.n_distinct > _MANY_VALUES and len(best.invalid_values) <= max(
            best.n_distinct // 10, 3
        )
        if (has_few_invalid_rows or has_few_invalid_values) and not self.is_lenient:
            raise InputError(
                f"{self._format_invalid_value(name, statistics)}, or "
                f"{format_option('categorical_features', [name])} if these are categories."
            )
        return has_few_invalid_rows or has_few_invalid_values

    @staticmethod
    def _format_invalid_value(name: str, statistics: ColumnStatistics) -> str:
        text = statistics.text
        assert text is not None and text.best.first_invalid is not None
        type_class: TypeClass = "time" if "time" in (text.type_class, statistics.expected) else "number"
        return format_invalid_value(name, type_class, text.best.first_invalid)

    def _infer_text_format(self, name: str, text: TextStatistics) -> TextFormat:
        options = self.metadata.options
        style = choose_style(name, text, self._unambiguous_styles, options)
        unit_suffix = next(iter(text.unit_suffixes - {None}), None)
        currency = min(text.currencies, default=None)
        check_currencies(name, text.currencies)
        self.null_counts.update(text.null_tokens)
        if unit_suffix == "%":
            self.warnings.add(f"Column {name!r} has percentages, which were read as fractions: 45% is 0.45.")
        elif unit_suffix:
            self.warnings.add(f"Column {name!r} was read as numbers of {unit_suffix!r}.")
        if text.has_short_years:
            self.warnings.add(f"Column {name!r} has years of two digits, which were read as 1970 to 2069.")
        if style == "comma" and options.delimiter in (",", None) and not options.decimal:
            self.warnings.add(
                f"Column {name!r} was read as numbers with a decimal comma. If its values are lists, pass "
                f"{format_option('categorical_features', [name])}."
            )
        date_format = options.date_format if text.type_class == "time" else None
        return TextFormat(style, date_format, unit_suffix, currency)

    def _infer_categorical(self, column: Column, statistics: ColumnStatistics) -> Column:
        name = column.name
        counts = statistics.value_counts
        if not self.is_partial and counts and counts.is_overflowing:
            self._record_exclusion(
                name,
                f"text column| with over {MAX_CATEGORIES:,} values "
                f"or {MAX_CATEGORY_BYTES >> 20} MB of distinct text, like an id",
            )
            return replace(column, is_id=True)
        if not self.is_partial and self._is_id(name, statistics):
            self._id_names.append(name)
            return replace(column, is_id=True)
        category_set = self._infer_categories(name, statistics, is_target=False)
        column = _with_categories(replace(column, column_type="category"), category_set)
        order = self.metadata.roles.ordinal.get(name)
        if order is not None:
            return _with_order(column, order)
        if statistics.order and name not in self.metadata.roles.categorical:
            present_codes = {column.get_code(value): None for value in statistics.order}
            ordered = [
                column.categories[code - 1]
                for code in present_codes
                if MISSING_CODE < code < column.unseen_code
            ]
            categories = map(to_category, statistics.order) if self.is_partial else ordered
            return replace(column, column_type="ordinal", categories=tuple(categories))
        self._warn_about_codes(column, statistics)
        has_discarded_counts = counts is not None and (counts.is_compact or counts.is_overflowing)
        if column.categories or statistics.has_uncounted_text or has_discarded_counts:
            return column
        return replace(column, column_type="ignored")

    def _is_id(self, name: str, statistics: ColumnStatistics) -> bool:
        counts = statistics.value_counts
        if counts is None or self.metadata.roles.is_categorical(name):
            return False
        return counts.is_id_like({*NULL_TOKENS, *self.metadata.options.null_values})

    def _infer_categories(self, name: str, statistics: ColumnStatistics, is_target: bool) -> CategorySet:
        metadata = self.metadata
        category_set = infer_categories(
            statistics.value_counts.counts if statistics.value_counts else {},
            metadata.options.null_values,
            statistics.is_declared_categorical,
            is_verbatim=is_target and not metadata.has_label_column,
        )
        self.null_counts.update(category_set.null_counts)
        merged = sorted(category_set.merged_counts)
        if merged:
            examples = ", ".join(f"{value!r} as {category_set.aliases[value]!r}" for value in merged[:3])
            n_values = format_count(sum(category_set.merged_counts.values()), "value")
            self.warnings.add(
                f"In column {name!r}, read {n_values} as the most frequent spelling of their category: "
                f"{examples}."
            )
        if statistics.is_untyped and name not in metadata.string_columns:
            is_requested = statistics.expected == "category" and (
                is_target or name not in metadata.listed_text_columns
            )
            convert_categories(category_set, is_requested)
        return category_set

    def _warn_about_codes(self, column: Column, statistics: ColumnStatistics) -> None:
        text = statistics.text
        if text is None or statistics.expected:
            return
        code = text.first_code or text.first_padded_integer
        if code and statistics.is_untyped and not text.n_invalid:
            self.warnings.add(
                f"Column {column.name!r} was read as codes, since numbers would lose digits ({code})."
            )
        elif len(column.categories) > _MANY_VALUES and is_all_text(column.categories):
            sample = list(map(str, column.categories[:: len(column.categories) // 100 + 1]))
            number_like_values = [
                value for value in sample if value.lstrip("+-$(")[:1].isdigit() and not value.isdigit()
            ]
            if len(number_like_values) > 0.8 * len(sample):
                self.warnings.add(
                    f"Column {column.name!r} was read as {len(column.categories):,} categories, "
                    f"since values such as {number_like_values[0]!r} are not valid numbers or dates. "
                    f"For dates in another format, pass {format_source_option('date_format')}."
                )

    def _record_exclusion(self, name: str, reason: str) -> None:
        self._excluded_names.setdefault(reason, []).append(name)

    def report(self, progress: Progress, includes_exclusions: bool = True) -> None:
        """Emit the warnings. `includes_exclusions` adds those about columns that training does not use."""
        self.warnings.report(progress)
        tokens = {token.strip() for token in self.null_counts} - {""}
        if tokens:
            n_values = sum(count for token, count in self.null_counts.items() if token.strip())
            progress.warn(
                f"Read {format_count(n_values, 'value')} as missing: {format_list(sorted(tokens))}."
            )
        if not includes_exclusions:
            return
        if self._id_names:
            progress.warn(format_id_warning(self._id_names))
        for reason, names in self._excluded_names.items():
            progress.warn(f"Left out {format_noun_phrase(len(names), reason)}: {format_list(sorted(names))}.")


def find_value_type(name: str, statistics: ColumnStatistics) -> ValueType | None:
    """Return the type that holds all numbers or times of a column, or None if it has none."""
    value_types = statistics.value_types | (statistics.text.best.value_types if statistics.text else set())
    if len(value_types) <= 1:
        return next(iter(value_types), None)
    column_types = {value_type.column_type for value_type in value_types}
    if column_types == {"number"}:
        dtypes = {value_type.dtype for value_type in value_types}
        is_unsigned = dtypes == {np.dtype(np.int64), np.dtype(np.uint64)}
        if is_unsigned and not any(value_type.has_negatives for value_type in value_types):
            return ValueType("number", np.dtype(np.uint64))
        return ValueType("number", np.result_type(*dtypes))
    if "number" in column_types:
        raise InputError(f"Column {name!r} holds different types of value in different parts of the table.")
    is_compatible = column_types <= {"date", "datetime"} or column_types <= {"time", "duration"}
    if not is_compatible or len({value_type.is_utc for value_type in value_types}) > 1:
        raise make_mixed_times_error(name)
    widest = max(value_types, key=lambda value_type: value_type.column_type in ("datetime", "duration"))
    time_unit = "ns" if any(value_type.time_unit == "ns" for value_type in value_types) else widest.time_unit
    has_time_of_day = any(value_type.has_time_of_day for value_type in value_types)
    return replace(widest, time_unit=time_unit, has_time_of_day=has_time_of_day)


def check_currencies(name: str, currencies: Collection[str]) -> None:
    if any(not is_same_currency(first, second) for first in currencies for second in currencies):
        raise InputError(
            f"Column {name!r} mixes the currencies {format_list(sorted(currencies))}. Convert them to one."
        )


def _with_categories(column: Column, category_set: CategorySet) -> Column:
    return replace(
        column,
        categories=tuple(category_set.categories),
        aliases=category_set.aliases,
        category_type=category_set.category_type,
        na_is_category=category_set.na_is_category,
    )


def _with_order(column: Column, order: Sequence[Any]) -> Column:
    """Return `column` as an ordinal. `order` may use another letter case, or text for numeric categories."""
    codes = [column.get_code(value) for value in order]
    categories = tuple(
        column.categories[code - 1] if MISSING_CODE < code < column.unseen_code else to_category(value)
        for code, value in zip(codes, order, strict=True)
    )
    unordered = [category for category in column.categories if category not in categories]
    if unordered or len(set(categories)) < len(categories):
        problem = f"lacks {format_list(unordered)}" if unordered else "repeats a value"
        raise InputError(f"The order given for column {column.name!r} {problem}.")
    return replace(column, column_type="ordinal", categories=categories)
