"""SQL expressions for one column: its literals, its normalized value and the conditions on it."""

import math
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import batched

from clearwood.data.schema import Column
from clearwood.data.temporal import format_ticks
from clearwood.data.values import Category, to_text
from clearwood.exceptions import InputError
from clearwood.export.dialects import TEXT_LITERAL, Dialect
from clearwood.export.input_types import describe_unit, is_boolean, is_text
from clearwood.export.normalization import TextNormalizer, list_null_numbers
from clearwood.export.paths import Condition
from clearwood.export.sqlite_text import format_sqlite_parser
from clearwood.tree.nodes import EXACT_FLOAT_LIMIT, Threshold

_EXACT_FLOAT32S = 2**24  # A float32 holds every integer below this.
_MAX_CONJUNCTS = 100  # Parsers overflow on longer chains of AND.


def join_conjuncts(predicates: list[str]) -> str:
    while len(predicates) > _MAX_CONJUNCTS:
        groups = batched(predicates, _MAX_CONJUNCTS, strict=False)
        predicates = [f"({' AND '.join(group)})" for group in groups]
    return " AND ".join(predicates)


class ExpressionWriter:
    def __init__(self, dialect: Dialect, columns: Iterable[Column], clause_separator: str = "\n    ") -> None:
        self.dialect = dialect
        self._clause_separator = clause_separator
        self._is_sqlite = dialect.name == "sqlite"
        self._is_duckdb = dialect.name == "duckdb"
        self._format_double = cache(dialect.format_double)
        self._normalizers = {column.name: TextNormalizer(column) for column in columns if is_text(column)}

    def format_category(self, category: Category) -> str:
        if isinstance(category, str):
            return self.dialect.quote_text(category)
        if isinstance(category, bool):
            return to_text(category).upper()
        if math.isinf(category):
            raise InputError(f"SQL has no portable literal for the category or class {category}.")
        return self._format_number(category)

    def _format_number(self, value: Threshold) -> str:
        if value % 1 == 0 and int(value) in self.dialect.integer_range:
            # A double literal would round a 64-bit column, and an integer may be rounded to a float32.
            needs_double = isinstance(value, float) and _EXACT_FLOAT32S <= abs(value) < EXACT_FLOAT_LIMIT
            if not needs_double:
                return str(int(value))
        return self._format_double(float(value))

    def _format_texts(self, texts: list[str]) -> str:
        return ", ".join(self.dialect.exact_text.format(self.dialect.quote_text(text)) for text in texts)

    def _format_threshold(self, column: Column, threshold: Threshold) -> str:
        dialect = self.dialect
        unit = column.time_unit
        if unit is None:
            return self._format_number(threshold)
        ticks = int(threshold)
        if column.column_type == "date":
            template = TEXT_LITERAL if self._is_sqlite else "DATE '{}'"
            return template.format(format_ticks(ticks, "date", unit))
        is_naive_timestamp = column.column_type == "datetime" and not column.is_utc
        if unit == "ns" and not (self._is_sqlite or (self._is_duckdb and is_naive_timestamp)):
            unit = "us"  # The engine's type has no nanoseconds.
            ticks //= 1000
        if column.column_type == "duration":
            if dialect.interval:
                return dialect.interval.format(ticks)
            return self._format_number(ticks / (1e9 if unit == "ns" else 1e6))
        if column.column_type == "time":
            template = dialect.time
        elif self._is_duckdb and unit == "ns":
            template = "TIMESTAMP_NS '{}'"
        else:
            template = dialect.utc_timestamp if column.is_utc else dialect.timestamp
        text = format_ticks(ticks, column.column_type, unit).replace("T", " ")
        if template == TEXT_LITERAL:  # As text, an equal time with more digits must not sort after this.
            seconds, _, fraction = text.partition(".")
            text = f"{seconds}.{fraction:0<9}"
        return template.format(text)

    def _format_comparable(self, name: str, column: Column) -> str:
        """Return the expression `name` in the type or text form of the thresholds of `column`."""
        if column.column_type == "date":
            return f"SUBSTR({name}, 1, 10)" if self._is_sqlite else f"CAST({name} AS DATE)"
        if self._is_duckdb and column.column_type == "time":
            return f"CAST({name} AS TIME)"
        return name

    def format_normalized(self, column: Column, table_parts: Sequence[str]) -> str:
        """Return the expression that reads `column` as the model does, with NULL for each missing value."""
        name = self.dialect.quote_name(column.name)
        if is_text(column):
            return self._normalize_text(name, self._normalizers[column.name])
        expression = name
        if self._is_sqlite:
            expression = format_sqlite_parser(column, self._clause_separator)
        elif column.is_utc:
            expression = self._format_utc_column(column, table_parts)
        null_sentinels = [] if is_boolean(column) else list_null_numbers(column)
        if column.time_unit and null_sentinels:
            # Equal times may differ as text, but still lie in one interval of a tick.
            value = self._format_comparable(expression, column)
            is_null = " OR ".join(
                f"{value} > {self._format_threshold(column, ticks - 1)} "
                f"AND {value} <= {self._format_threshold(column, ticks)}"
                for ticks in null_sentinels
            )
            return f"CASE WHEN {is_null} THEN NULL ELSE {expression} END"
        for number in null_sentinels:
            expression = f"NULLIF({expression}, {self._format_number(number)})"
        return expression

    def _format_utc_column(self, column: Column, table_parts: Sequence[str]) -> str:
        quote_text = self.dialect.quote_text
        *qualifiers, table = table_parts
        return self.dialect.utc_column.format(
            name=self.dialect.quote_name(column.name),
            column=quote_text(column.name),
            table=quote_text(table),
            database=quote_text(qualifiers[-1]) if qualifiers else "DATABASE()",
        )

    def _normalize_text(self, name: str, normalizer: TextNormalizer, maps_null_tokens: bool = True) -> str:
        padded = self.dialect.padded_column.format(name)
        trimmed = self.dialect.trim.format(name)
        lowercase = f"LOWER({trimmed})"
        steps = [
            (padded, normalizer.padded_values, padded),
            (trimmed, normalizer.null_tokens if maps_null_tokens else [], "NULL"),
            (lowercase, normalizer.case_sensitive_keys, trimmed),
        ]
        clauses = [
            f"WHEN {self.dialect.exact_column.format(value)} IN ({self._format_texts(texts)}) THEN {result}"
            for value, texts, result in steps
            if texts
        ]
        if not clauses:
            return lowercase
        return self._clause_separator.join(["CASE", *clauses, f"ELSE {lowercase} END"])

    def format_condition(self, condition: Condition, expression: str | None = None) -> str:
        """Return a predicate on the normalized column: `expression`, or by default the column's name."""
        name = expression or self.dialect.quote_name(condition.column.name)
        comparisons = self._list_comparisons(name, condition)
        is_nan = self._format_is_nan(name, condition.column)
        if condition.allows_missing:
            disjuncts = [" AND ".join(comparisons) or "1 = 1"] if condition.allows_values else []
            disjuncts.append(f"{name} IS NULL")
            if is_nan:
                disjuncts.append(is_nan)
            return f"({' OR '.join(disjuncts)})"
        if not condition.allows_values:
            return "1 = 0"
        if is_nan and condition.high is None and condition.excludes_codes:
            comparisons.append(f"NOT ({is_nan})")  # Most databases sort NaN above every number.
        return " AND ".join(comparisons) or f"{name} IS NOT NULL"

    def format_inline_condition(self, condition: Condition, table_parts: Sequence[str]) -> str:
        """As `format_condition`, on the column as `table_parts` stores it."""
        column = condition.column
        if is_text(column) and condition.allows_missing == condition.excludes_codes:
            # Missing and unseen values take one branch, so the long list of null tokens is rarely needed.
            normalizer = self._normalizers[column.name]
            maps_null_tokens = normalizer.may_match_null_token(condition.codes)
            expression = self._normalize_text(
                self.dialect.quote_name(column.name), normalizer, maps_null_tokens
            )
        else:
            expression = self.format_normalized(column, table_parts)
        return self.format_condition(condition, expression)

    def _format_is_nan(self, name: str, column: Column) -> str | None:
        has_float_categories = bool(column.categories) and isinstance(column.categories[0], float)
        if self.dialect.is_nan and (column.column_type == "number" or has_float_categories):
            return self.dialect.is_nan.format(name)
        return None

    def _list_comparisons(self, name: str, condition: Condition) -> list[str]:
        column = condition.column
        value = self._format_comparable(name, column)
        if condition.codes:
            if is_text(column):
                value = self.dialect.exact_column.format(value)
                members = self._format_texts(self._normalizers[column.name].list_keys(condition.codes))
            else:
                members = ", ".join(map(self.format_category, condition.list_categories()))
            return [f"{value} {'NOT IN' if condition.excludes_codes else 'IN'} ({members})"]
        comparisons = []
        for threshold, operator, infinity_operator in (
            (condition.low, ">", ">="),
            (condition.high, "<=", "<"),
        ):
            if threshold == -math.inf:  # Infinity has no portable literal.
                comparisons.append(f"{value} {infinity_operator} {self._format_double(-sys.float_info.max)}")
            elif threshold is not None:
                comparisons.append(f"{value} {operator} {self._format_threshold(column, threshold)}")
        return comparisons

    def describe_type(self, column: Column) -> str:
        """Return the SQL type that the query expects of `column`."""
        if is_text(column):
            return "text"
        if is_boolean(column):
            return "boolean"
        if not column.time_unit:
            return f"number{describe_unit(column)}"
        if column.column_type == "duration":
            return "interval" if self.dialect.interval else "number of seconds"
        if column.is_utc and self.dialect.name == "mysql":
            return "TIMESTAMP, or DATETIME in UTC"
        timestamp = f"timestamp {'with' if column.is_utc else 'without'} time zone"
        type_name = {"date": "date", "time": "time of day"}.get(column.column_type, timestamp)
        if self._is_sqlite or (column.column_type == "time" and self.dialect.time == TEXT_LITERAL):
            zone = ", in UTC unless it has an offset" if column.is_utc else ""
            return f"{type_name}, as ISO text{zone}"
        return type_name
