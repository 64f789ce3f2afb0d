"""Single values: which are missing, how they are written as text, and which strings mean the same."""

import datetime as dt
import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

type Category = str | int | float | bool

NULL_TOKENS = frozenset(
    {
        *("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "<null>", "<NA>", "\\N"),
        *("#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#SPILL!", "#CALC!"),
    }
)
# Among numbers and dates these are missing too, in any letter case. Among text they are categories.
NUMERIC_NULL_TOKENS = frozenset(map(str.lower, NULL_TOKENS)) | {
    *("none", "nil", "nat", "n.a.", "$-", "$ -", "-", "--", ".", "\u2013", "\u2014")
}
# Strings this short are taken for case-sensitive codes, except for these.
_CASE_INSENSITIVE_SHORT_STRINGS = {"no", "ok", "on", "up", "ja", "si"}
_TWO_LETTER_CODE = re.compile("[A-Z]{2}")
_NUMBER = re.compile(r"[-+]?[0-9]{1,19}([.,][0-9]{0,20})?")
_ISO_DATETIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d[\d:.+Z-]*)?")
_BOOLEAN_KEYS = {"true": 1, "false": 0}


def is_missing(value: object) -> bool:
    """Return True for None, NaN, NaT and pandas' NA."""
    return value is None or type(value).__name__ in ("NAType", "MaskedConstant") or bool(value != value)


def is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool | np.timedelta64)


def is_all_text(values: Iterable[object]) -> bool:
    """Return True if every value is a `str`, without a Python-level step for each."""
    return set(map(type, values)) <= {str}


def is_numeric_null_token(text: str) -> bool:
    return text.strip().lower() in NUMERIC_NULL_TOKENS


def to_text(value: object) -> str:
    """Return `value` as a text file would hold it. Bytes that are not UTF-8 become hexadecimal."""
    if type(value) is str:
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    if isinstance(value, Real) and not isinstance(value, int | np.integer) and float(value).is_integer():
        return str(int(float(value)))
    return str(value)


def to_category(value: Any) -> Category:
    """Return `value` as one of the types that a model file can store."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if type(value) in (str, int, float, bool) else to_text(value)


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that keeps a spreadsheet from running `text` as a formula."""
    is_escaped = text.startswith(("'=", "'+", "'-", "'@")) and not text.endswith("'")
    return text[1:] if is_escaped else text


def trim_text(text: str) -> str:
    return unicodedata.normalize("NFC", unescape_formula(text.strip()))


def normalize_text(text: str) -> str:
    """Return `text` without differences in letter case, padding, runs of spaces and accent encoding."""
    return " ".join(unicodedata.normalize("NFC", text).split()).casefold()


def compute_merge_key(trimmed: str) -> str:
    """Return the key under which training merges strings. Short codes such as a and A keep their case."""
    key = normalize_text(trimmed)
    ignores_case = len(key) > 3 or (len(key) == 3 and key.isalpha()) or key in _CASE_INSENSITIVE_SHORT_STRINGS
    return key if ignores_case else trimmed


def compute_value_key(trimmed: str) -> object:
    """Return the number or datetime that `trimmed` denotes, with 1 and 0 for booleans, or None."""
    if _NUMBER.fullmatch(trimmed):
        return Decimal(trimmed.replace(",", "."))
    if _ISO_DATETIME.fullmatch(trimmed):
        try:
            return dt.datetime.fromisoformat(trimmed)
        except ValueError:
            return None
    return _BOOLEAN_KEYS.get(trimmed.lower())


def is_na_category(values: Collection[Category]) -> bool:
    """Return True if `values` are mostly two-letter codes such as US, among which NA is not missing."""
    others = {value for value in values if isinstance(value, str)} - NULL_TOKENS - {"YES", "NO"}
    n_codes = sum(1 for value in others if _TWO_LETTER_CODE.fullmatch(value))
    return bool(others) and 2 * n_codes >= len(others)
