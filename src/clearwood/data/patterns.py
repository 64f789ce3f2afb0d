"""The patterns of numbers and dates as text. They need no Polars, so other text is ruled out cheaply."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, get_args

from clearwood.data.metadata import DateOrder, DecimalMark

type TypeClass = Literal["number", "time"]

# A style is a convention that text does not always reveal: the decimal mark, or the order of a date's fields.
STYLES: dict[TypeClass, tuple[str, ...]] = {"number": get_args(DecimalMark), "time": get_args(DateOrder)}

CURRENCY_SYMBOLS = {
    **dict.fromkeys(("USD", "CAD", "AUD", "NZD", "MXN", "SGD", "HKD", "BRL"), "$"),
    **dict.fromkeys(("JPY", "CNY"), "¥"),
    **{"EUR": "€", "GBP": "£", "INR": "₹"},
    **{code: code for code in ("CHF", "SEK", "NOK", "DKK", "PLN", "CZK", "ZAR", "KRW", "AED")},
}
CURRENCY = "[$€£¥₹]|" + "|".join(CURRENCY_SYMBOLS)
# A unit of letters stands apart from its number, which distinguishes it from a code such as 4G.
UNIT_SUFFIX = r"\d(\s?[%°][^\W\d_]?|\s[^\W\d_](?:[^\W\d_]|[/²³.]){0,9})$"
_NUMBER_LIKE = re.compile(
    rf"[-+\u2212(]?\s?(?:{CURRENCY})?\s?[-(]?[.,]?\d[\d.,' \u00a0\u202f\u2009\u2019]*+(?:[eE][-+]?\d+)?"
    rf"\s?(?:{CURRENCY}|[%°][^\W\d]?|(?<=\s)[^\W\d](?:[^\W\d]|[/²³.]){{0,9}})?[-)]?|[-+]?(?i:inf|infinity)"
)
_DIGIT_OR_INFINITY = re.compile(r"\d|inf", re.IGNORECASE)
_DOTTED_DATE = re.compile(r"\d+\.\d\d?\.")

SHORT_YEAR = r"^\s*\d\d?[-/. ](\d\d?|[A-Za-z]+)[-/. ]\d\d($|[ T,])"
DEPENDS_ON_DATE_ORDER = r"^\s*\d\d?[-/.]\d"
CLOCK_DURATION = (
    r"^(?P<sign>-)?(?:(?P<days>\d{1,6}) days?,? ?\+?)?"
    r"(?:(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?)?$"
)
ISO_DURATION = (
    r"^(?P<sign>-)?P(?:(?P<days>\d{1,6})D)?"
    r"(?:T(?:(?P<hours>\d{1,9})H)?(?:(?P<minutes>\d{1,9})M)?(?:(?P<seconds>\d{1,12}(?:\.\d+)?)S)?)?$"
)
# Applied before a shape is computed. Each is valid both in Python and in Polars.
REWRITES = (
    (r"\s\s+", " "),
    (r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", ""),
    (r"(?i)\bsept\b", "Sep"),
    (r"([\dMm]) ?(?:Z|UTC|GMT)$", "${1}+00:00"),
    (r" ?(?:UTC|GMT)([+-])(\d)(:\d\d)?$", "${1}0${2}${3}"),
    (r" ?(?:UTC|GMT)([+-]\d\d)", "${1}"),
    (r"(:\d\d:\d\d):(\d{3}[ AP])", "${1}.${2}"),
)
MAX_SHAPE_LENGTH = 48
_DATE_SHAPES = {
    r"0000([-/.])00?\1(?:00?)": "%Y{0}%m{0}%d",
    r"00?([-/.])00?\1(?:0000)": "{first}{0}{second}{0}%Y",
    r"00?([-/])00?\1(?:00)": "{first}{0}{second}{0}%y",
    r"00(\.)00\.00": "{first}.{second}.%y",
    r"00?(\.? |-|/|)a(\.?,? |-|/|)0000": "%d{0}%B{1}%Y",
    r"00?([- ])a\1(?:00)": "%d{0}%B{0}%y",
    r"00a00(?=:)": "%d%B%y",
    r"a(\.? |-)00?(,? |-)0000": "%B{0}%d{1}%Y",
    r"0000([-/ ])a\1(?:00?)": "%Y{0}%B{0}%d",
}
_CLOCK_SHAPE = (
    r"00?(?P<colon>{colons})00(?P<seconds>(?P=colon)00(?P<fraction>\.0{{1,9}})?)?"
    r"(?P<meridiem> ?a)?(?P<zone> ?[+-]00:?00|[+-]00)?"
)


@lru_cache(maxsize=4096)
def find_time_format(shape: str, date_order: str) -> str | None:
    """Return the strptime pattern for a `shape`, which has 0 for each digit and a for each word."""
    clock = re.fullmatch(_CLOCK_SHAPE.format(colons=":"), shape)
    if clock:
        return None if clock["zone"] else _build_clock_format(clock)
    first, second = ("%d", "%m") if date_order == "day-first" else ("%m", "%d")
    clock_shape = _CLOCK_SHAPE.format(colons="[:.]")
    for date_shape, date_format in _DATE_SHAPES.items():
        match = re.fullmatch(f"{date_shape}(?:(?P<separator>a|:|,? ){clock_shape})?", shape)
        if not match:
            continue
        if date_order == "year-first" and "{first}" in date_format:
            if not shape.startswith("00-00-00") or "%Y" in date_format:
                return None
            date_format = "%y-%m-%d"
        pattern = date_format.format(*match.groups(), first=first, second=second)
        if match["separator"]:
            pattern += match["separator"].replace("a", "T") + _build_clock_format(match)
        return pattern
    return None


def _build_clock_format(match: re.Match[str]) -> str:
    fields = ["%I" if match["meridiem"] else "%H", "%M"]
    if match["seconds"]:
        fields.append("%S%.f" if match["fraction"] else "%S")
    pattern = match["colon"].join(fields)
    if match["meridiem"]:
        pattern += match["meridiem"].replace("a", "%p")
    if match["zone"]:
        pattern += match["zone"].rstrip("+-0:") + "%#z"
    return pattern


def is_number_like(text: str) -> bool:
    return len(text) < 400 and bool(_NUMBER_LIKE.fullmatch(text)) and not _DOTTED_DATE.match(text)


def is_time_like(text: str) -> bool:
    if not 3 < len(text) <= MAX_SHAPE_LENGTH or not re.search(r"\d\D+\d|^-?P[\dT]|\d days?$", text):
        return False
    if re.match(CLOCK_DURATION, text) or re.match(ISO_DURATION, text):
        return True
    for pattern, replacement in REWRITES:
        text = re.sub(pattern, re.sub(r"\$\{(\d)\}", r"\\g<\1>", replacement), text)
    shape = re.sub("[A-Za-z]+", "a", re.sub(r"\d", "0", text))
    return find_time_format(shape, "day-first") is not None


def guess_type_class(sample: Sequence[str]) -> TypeClass | None:
    """Return the type class to try parsing `sample` as, or None if its strings are clearly neither."""
    candidates = [text.strip() for text in sample if _DIGIT_OR_INFINITY.search(text, 0, MAX_SHAPE_LENGTH)]
    others = [text for text in candidates if not is_number_like(text)]
    n_numbers = len(candidates) - len(others)
    n_times = sum(map(is_time_like, others[:20])) * len(others) / max(len(others[:20]), 1)
    # Among a few distinct strings, one number may fill nearly all rows.
    if max(n_numbers, n_times) <= (0.3 * len(sample) if len(sample) > 20 else 0):
        return None
    return "time" if n_times > n_numbers else "number"


def is_same_currency(first: str, second: str) -> bool:
    """Return True if two symbols or codes can denote one currency, as $ and USD can."""
    return first == second or CURRENCY_SYMBOLS.get(first) == second or CURRENCY_SYMBOLS.get(second) == first
