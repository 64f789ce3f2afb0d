"""The exceptions and warnings that users see, and helpers that format their messages."""

import ast
import difflib
import re
import shlex
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """The user's data, files or parameters are invalid. The message names the cause."""


class UnsupportedValueError(InputError, TypeError):
    """A column holds an object that is not a string, a number or a date."""


class DataNotice(UserWarning):
    """A warning that part of the data was skipped, merged or excluded, or looks wrong."""


class Terminated(KeyboardInterrupt):
    """The process received a termination signal, such as SIGTERM, and may be restarted."""


def format_list(items: Iterable[object], max_items: int = 8) -> str:
    """Join the reprs of the first `max_items` items, and append the count of omitted items."""
    items = list(items)
    quoted = ", ".join(truncate_text(repr(item)) for item in items[:max_items])
    return quoted if len(items) <= max_items else f"{quoted} and {len(items) - max_items:,} more"


def truncate_text(text: str, max_length: int = 60) -> str:
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return text such as "1 row" or "1,200 rows". `plural` is for a `noun` whose plural is irregular."""
    if count == 1:
        return f"{count:,} {noun}"
    return f"{count:,} {plural or noun + 's'}"


def suggest_choice(name: object, choices: Sequence[str]) -> str:
    """Return a sentence that suggests the closest of `choices` to the unknown `name`, or lists them."""
    choice_by_key = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(str(name).casefold(), choice_by_key, n=1)
    if matches:
        return f"Did you mean {choice_by_key[matches[0]]!r}?"
    return f"The choices are {format_list(choices, max_items=20)}."


def make_missing_extra_error(feature: str, extra: str) -> InputError:
    """Return the error for a `feature` whose optional dependencies, the package's `extra`, are absent."""
    return InputError(
        f"{feature} needs the extra {extra!r}. In Clearwood's source directory, run: pip install '.[{extra}]'"
    )


def format_option(name: str, value: object = None) -> str:
    """Name a parameter in a message. The command line rewrites this syntax as the matching flag."""
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


def format_source_option(name: str, value: object = ...) -> str:
    """As `format_option`, for a parameter of `Source`."""
    argument = "..." if value is ... else repr(value)
    return f"`Source({name}={argument})`"


_OPTION_PATTERN = re.compile(
    r"`(?:Source\((?P<source>\w+)=(?P<argument>[^`]*)\)|(?P<name>[a-z_]+)(?:=(?P<value>[^`]*))?)`"
)
_FLAG_NAMES = {
    "y": "target",
    "sample_weight": "weight",
    "categorical_features": "categorical",
    "ordinal_features": "ordinal",
    "ignore_features": "ignore",
    "include_features": "include",
}


def to_flag_syntax(message: str) -> str:
    """Rewrite the parameters that `format_option` and `format_source_option` named as flags."""

    def to_flag(match: re.Match[str]) -> str:
        name = match["source"] or match["name"]
        flag = "--" + _FLAG_NAMES.get(name, name).replace("_", "-")
        try:
            value = ast.literal_eval(match["argument"] or match["value"] or "...")
        except ValueError, SyntaxError:
            return match[0]
        if isinstance(value, list) and value:
            value = value[0]
        if value is ... or value is True:
            return flag
        return f"{flag} {shlex.quote(str(value))}"

    return _OPTION_PATTERN.sub(to_flag, message)
