"""How each database writes identifiers, literals and exact comparisons."""

import math
import re
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from clearwood.exceptions import InputError, suggest_choice

TEXT_LITERAL = "'{}'"
_INT64_RANGE = range(-(2**63), 2**63)
_SPECIAL_CHARACTER = re.compile(r"['\\$\x00-\x1f\x7f-\x9f\u2028\u2029]")


def _quote_standard_text(text: str) -> str:
    return " || char(0) || ".join("'" + part.replace("'", "''") + "'" for part in text.split("\0"))


def _quote_duckdb_text(text: str) -> str:
    return " || chr(0) || ".join(map(_quote_standard_text, text.split("\0")))


def _quote_postgres_text(text: str) -> str:
    if "\0" in text:
        raise InputError(f"PostgreSQL's text type cannot hold the NUL character in {text!r}.")
    if "\\" in text:
        return "E" + _quote_standard_text(text.replace("\\", "\\\\"))
    return _quote_standard_text(text)


def _quote_mysql_text(text: str) -> str:
    """The meaning of a backslash depends on sql_mode, so none is written."""
    if text.isascii() and not _SPECIAL_CHARACTER.search(text):
        return _quote_standard_text(text)
    return f"CONVERT(X'{text.encode().hex()}' USING utf8mb4)"


def _quote_with_backslashes(text: str) -> str:
    """A dollar sign is escaped too, since Spark substitutes ${name}."""

    def escape_character(match: re.Match[str]) -> str:
        return f"\\{match[0]}" if match[0] in "'\\" else f"\\u{ord(match[0]):04x}"

    return f"'{_SPECIAL_CHARACTER.sub(escape_character, text)}'"


def _quote_name(name: str, quote: str) -> str:
    if "\0" in name or not name:
        raise InputError(f"A SQL identifier cannot be empty or contain NUL; got {name!r}.")
    return quote + name.replace(quote, quote * 2) + quote


_quote_with_backticks = partial(_quote_name, quote="`")
_quote_standard_name = partial(_quote_name, quote='"')


def _quote_spark_name(name: str) -> str:
    if "${" in name:
        raise InputError(f"Spark would substitute a variable for part of the identifier {name!r}.")
    return _quote_with_backticks(name)


def _quote_bigquery_name(name: str) -> str:
    return "`" + _quote_with_backslashes(name)[1:-1].replace("`", "\\u0060") + "`"


def format_scientific(value: float) -> str:
    """Return `value` with an exponent, without which the literal would be a DECIMAL."""
    return repr(value) if "e" in repr(value) else f"{value!r}e0"


def _format_sqlite_double(value: float) -> str:
    """SQLite's parser may miss the nearest double. Then the literal is a mantissa times powers of 2."""
    if float(f"{value:.15g}") == value and 1e-22 < abs(value) < 1e22:
        with closing(sqlite3.connect(":memory:")) as connection:
            if connection.execute(f"SELECT {value!r}").fetchone()[0] == value:
                return repr(value)
    fraction, exponent = math.frexp(value)
    factor_count, remaining_bits = divmod(abs(exponent - 53), 62)
    operator = "*" if exponent > 53 else "/"
    factors = "".join(f" {operator} {2**bits}" for bits in [62] * factor_count + [remaining_bits])
    return f"({int(fraction * 2**53)} * 1.0{factors})"


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """Each string is a format template for a column or a value."""

    name: str
    quote_name: Callable[[str], str]
    quote_text: Callable[[str], str]
    format_double: Callable[[float], str] = format_scientific
    # These two are compared byte by byte, whatever the collation.
    exact_column: str
    exact_text: str = "{}"
    trim: str = "TRIM({}, ' \\t\\r\\n')"  # of ASCII white space
    is_nan: str | None = None  # None where a number cannot be NaN
    timestamp: str = "TIMESTAMP '{}'"
    utc_timestamp: str = "TIMESTAMP '{}+00:00'"
    time: str = "TIME '{}'"
    interval: str | None = None  # in microseconds; None where a duration is a number of seconds
    # How the leaf index is used by several outputs without the tree being inlined into each:
    array_lookup: str | None = None  # of {items} at {index}, from 1, which reads the index once
    optimizer_barrier: str | None = None  # a clause that keeps a subquery from being merged
    # Reads a column that was trained with a time zone. If its type has none, the value is in UTC.
    utc_column: str = "{name}"
    integer_range: range = range(-(2**63), 2**64)  # of literals that are exact
    padded_column: str = "{}"  # with the padding of a CHAR(n), as a client receives it
    # The limits on the name of an output column:
    max_name_length: int | None = None
    has_case_sensitive_names: bool = False
    invalid_name_pattern: re.Pattern[str] = re.compile(r"\x00")
    max_case_clauses: int | None = None  # of WHEN, in one CASE of the tree
    max_query_bytes: int | None = None  # only for a dialect that escapes every line break in quotes


_SQLITE = Dialect(
    name="sqlite",
    # In double quotes, the name of an absent column would be read as a string.
    quote_name=_quote_with_backticks,
    quote_text=_quote_standard_text,
    format_double=_format_sqlite_double,
    exact_column="{} COLLATE BINARY",
    trim="TRIM({}, CHAR(32, 9, 13, 10))",
    timestamp=TEXT_LITERAL,
    utc_timestamp=TEXT_LITERAL,
    time=TEXT_LITERAL,
    optimizer_barrier="LIMIT -1 OFFSET 0",
    integer_range=_INT64_RANGE,
)
_DUCKDB = Dialect(
    name="duckdb",
    quote_name=_quote_standard_name,
    quote_text=_quote_duckdb_text,
    # DuckDB loads Yes and No as booleans. LTRIM raises on those, where a cast would match nothing.
    exact_column="LTRIM({}, '') COLLATE \"C\"",
    trim="TRIM({}, E' \\t\\r\\n')",
    is_nan="ISNAN({})",
    utc_timestamp="TIMESTAMPTZ '{}+00:00'",
    interval="INTERVAL '{} microseconds'",
    array_lookup="[{items}][{index}]",
    utc_column="MAKE_TIMESTAMPTZ(EPOCH_US({name}))",
)
_POSTGRES = Dialect(
    name="postgres",
    quote_name=_quote_standard_name,
    quote_text=_quote_postgres_text,
    exact_column='CAST({} AS TEXT) COLLATE "C"',
    trim="BTRIM(CAST({} AS TEXT) COLLATE \"C\", E' \\t\\r\\n')",
    is_nan="{} = CAST('NaN' AS DOUBLE PRECISION)",
    utc_timestamp="TIMESTAMPTZ '{}+00:00'",
    interval="INTERVAL '{} microseconds'",
    optimizer_barrier="OFFSET 0",
    utc_column=(
        "CASE WHEN PG_TYPEOF({name}) = CAST('timestamp' AS REGTYPE) "
        "THEN CAST({name} AS TIMESTAMP) AT TIME ZONE 'UTC' ELSE {name} END"
    ),
    padded_column='CONCAT({}) COLLATE "C"',  # A cast to TEXT would remove the padding.
    max_name_length=63,
    has_case_sensitive_names=True,
)
_MYSQL = Dialect(
    name="mysql",
    quote_name=_quote_with_backticks,
    quote_text=_quote_mysql_text,
    exact_column="CAST(CONVERT({} USING utf8mb4) AS BINARY)",
    exact_text="CAST({} AS BINARY)",
    trim="REGEXP_REPLACE(CONVERT({} USING utf8mb4), '^[[:space:]]+|[[:space:]]+$', '')",
    optimizer_barrier=f"LIMIT {2**64 - 1}",
    # MariaDB has no literal with an offset, so values are compared as DATETIME in UTC.
    utc_timestamp="TIMESTAMP '{}'",
    # A TIMESTAMP is read in the session's zone and a DATETIME is not. Only the catalog tells them apart.
    utc_column=(
        "CASE WHEN EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = {database} "
        "AND table_name = {table} AND column_name = {column} AND data_type = 'timestamp')\n    "
        "THEN TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP({name}) SECOND ELSE {name} END"
    ),
    max_name_length=64,
    invalid_name_pattern=re.compile(r"[\x00\U00010000-\U0010ffff]|\s\Z"),
)
_SPARK = Dialect(
    name="spark",
    quote_name=_quote_spark_name,
    quote_text=_quote_with_backslashes,
    exact_column="CAST({} AS BINARY)",
    exact_text="CAST({} AS BINARY)",
    trim="BTRIM({}, ' \\t\\r\\n')",
    is_nan="ISNAN({})",
    timestamp="TIMESTAMP_NTZ '{}'",
    time=TEXT_LITERAL,
    array_lookup="ELEMENT_AT(ARRAY({items}), {index})",
    utc_column=(
        "CASE WHEN TYPEOF({name}) = 'timestamp_ntz' "
        "THEN CAST(CAST({name} AS STRING) || 'Z' AS TIMESTAMP) ELSE {name} END"
    ),
    invalid_name_pattern=re.compile(r"\x00|\$(?=\{)"),
    max_case_clauses=32,  # Spark's Java compiler needs memory quadratic in this.
)
_BIGQUERY = Dialect(
    name="bigquery",
    quote_name=_quote_bigquery_name,
    quote_text=_quote_with_backslashes,
    exact_column="COLLATE({}, '')",
    is_nan="IS_NAN({})",
    timestamp="DATETIME '{}'",
    array_lookup="[{items}][ORDINAL({index})]",
    integer_range=_INT64_RANGE,
    max_name_length=300,
    invalid_name_pattern=re.compile(r"[^\w &%=+:'<>#|-]"),
    max_query_bytes=1_024_000,
)
_SNOWFLAKE = Dialect(
    name="snowflake",
    quote_name=_quote_standard_name,
    quote_text=_quote_with_backslashes,
    exact_column="COLLATE({}, '')",
    is_nan="{} = CAST('NaN' AS DOUBLE)",
    timestamp="CAST('{}' AS TIMESTAMP_NTZ)",
    utc_timestamp="CAST('{} +00:00' AS TIMESTAMP_TZ)",
    max_name_length=255,
    has_case_sensitive_names=True,
)
DIALECTS = {
    dialect.name: dialect for dialect in (_SQLITE, _DUCKDB, _POSTGRES, _MYSQL, _SPARK, _BIGQUERY, _SNOWFLAKE)
}
DIALECTS["postgresql"] = _POSTGRES


def get_dialect(name: str) -> Dialect:
    if str(name).lower() not in DIALECTS:
        raise InputError(f"Unknown SQL dialect {name!r}. {suggest_choice(name, list(DIALECTS))}")
    return DIALECTS[name.lower()]
