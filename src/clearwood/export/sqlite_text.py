"""Typed values from SQLite, where any column may hold text, as all do after `.import`."""

from clearwood.data.schema import Column
from clearwood.export.dialects import DIALECTS
from clearwood.export.input_types import is_boolean

_SQLITE = DIALECTS["sqlite"]
_CLOCK_CHARACTERS = "0123456789:."


def format_sqlite_parser(column: Column, clause_separator: str) -> str:
    """Return the expression that converts text in `column` to a boolean, a number or sortable ISO text."""
    name = _SQLITE.quote_name(column.name)
    if is_boolean(column):
        text = f"LOWER(TRIM({name}))"
        return f"CASE WHEN {text} IN ('1', 'true') THEN 1 WHEN {text} IN ('0', 'false') THEN 0 END"
    clauses = [f"WHEN {name} NOT GLOB '*[0-9]*' OR {name} GLOB '#*' THEN NULL"]
    if column.null_values:
        null_values = ", ".join(map(_SQLITE.quote_text, column.null_values))
        clauses.append(f"WHEN TRIM({name}) COLLATE BINARY IN ({null_values}) THEN NULL")
    if column.column_type == "time":
        text = f"TRIM({name})"
        clauses += [
            f"WHEN {text} GLOB '??:??*' AND LTRIM({text}, '{_CLOCK_CHARACTERS}') = '' THEN {text}",
            f"ELSE {_format_error('not an ISO time', name)}",
        ]
    elif column.column_type in ("date", "datetime"):
        clauses += _list_timestamp_clauses(name, column.is_utc)
    else:
        clauses.insert(0, f"WHEN TYPEOF({name}) <> 'text' THEN {name}")
        # The comparison converts text only if all of it is a number, where `+ 0` would parse a prefix.
        clauses += [
            f"WHEN CAST({text} AS NUMERIC) = {text} THEN {text} + 0"
            for text in _list_number_texts(name, column)
        ]
        clauses.append(f"ELSE {_format_error('not a number', name)}")
    return clause_separator.join(["CASE", *clauses]) + " END"


def _format_error(message: str, name: str) -> str:
    """Return an expression that fails the query with `message` and the value of `name`, unless it is NULL."""
    # SQLite has no function to raise an error, but it quotes an invalid JSON path.
    return f"JSON_EXTRACT('0', '{message}: ' || {name})"


def _list_timestamp_clauses(name: str, is_utc: bool) -> list[str]:
    """Return the CASE clauses that give a prefix of "YYYY-MM-DD HH:MM:SS.fffffffff", in UTC if `is_utc`."""
    text = f"TRIM({name})"
    has_clock = f"{text} GLOB '????-??-??[ T]??:??*'"
    zone = f"LTRIM(SUBSTR({text}, 17), '{_CLOCK_CHARACTERS}')"  # Character 17 follows the minutes.
    if is_utc:
        offset = f"REPLACE(LTRIM({zone}, ' ZUTCGM'), ':', '')"  # "", "-05" or "-0530"
        hhmm = f"SUBSTR({offset} || '00', 1, 5)"
        is_valid = f"({offset} = '' OR {offset} GLOB '[+-]??' OR {offset} GLOB '[+-]????')"
        # SQLite rounds to milliseconds, so it shifts only the minutes, and the seconds stay text.
        modifiers = f"(-{hhmm} / 100) || ' hours', (-{hhmm} % 100) || ' minutes'"
        seconds = f"SUBSTR({text}, 17, LENGTH({text}) - 16 - LENGTH({zone}))"
        value = f"STRFTIME('%Y-%m-%d %H:%M', SUBSTR({text}, 1, 16), {modifiers}) || {seconds}"
    else:
        is_valid = f"{zone} IN ('', 'Z')"
        value = f"RTRIM(REPLACE({text}, 'T', ' '), 'Z')"
    message = "not an ISO timestamp" if is_utc else "not an ISO timestamp without a time zone"
    return [
        f"WHEN {text} GLOB '????-??-??' THEN {text}",
        f"WHEN {has_clock} AND {is_valid} THEN {value}",
        f"ELSE {_format_error(message, name)}",
    ]


def _list_number_texts(name: str, column: Column) -> list[str]:
    """Return expressions for the text as it is, and without the unit or currency of training."""
    text_format = column.text_format
    unit = text_format.unit_suffix or text_format.currency
    if not unit or text_format.style == "comma":  # There, the point in "1.500 kg" separates thousands.
        return [name]
    stripped = f"TRIM(REPLACE({name}, {_SQLITE.quote_text(unit)}, ''))"
    if unit == "%" and text_format.percent_is_fraction:
        stripped = f"({stripped} || 'e-2')"
    return [name, stripped]
