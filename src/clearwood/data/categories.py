"""From a whole column's value counts to its categories."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from clearwood.data.matching import MISSING_CODE, CategoryMatcher
from clearwood.data.schema import CategoryType
from clearwood.data.values import (
    NULL_TOKENS,
    Category,
    compute_merge_key,
    is_all_text,
    is_na_category,
    to_category,
    to_text,
    trim_text,
)

_MANY_CATEGORIES = 20
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0)?")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)([.,][0-9]+)?([eE][-+]?[0-9]+)?")
# In values joined by line ends: padding, a run of spaces, other white space, or an escaped formula.
_UNNORMALIZED_SUBSTRINGS = (
    "\n ",
    " \n",
    "  ",
    "\t",
    "\r",
    "\x0b",
    "\x0c",
    "\x1c",
    "\x1d",
    "\x1e",
    "\x1f",
    "\n'",
)


@dataclass
class CategorySet:
    categories: list[Category]  # sorted
    aliases: dict[str, str] = field(default_factory=dict)
    category_type: CategoryType = "text"
    na_is_category: bool = False
    merged_counts: dict[str, int] = field(default_factory=dict)  # of strings merged into a more frequent one
    null_counts: dict[str, int] = field(default_factory=dict)


def infer_categories(
    counts: Mapping[Any, int],
    null_values: tuple[str, ...],
    is_declared_categorical: bool,
    is_verbatim: bool = False,
) -> CategorySet:
    """Drop null tokens, and merge strings that differ in case or padding under the most frequent one.

    If `is_declared_categorical`, only `null_values` apply. If `is_verbatim`, as for labels that were passed
    as values, there are no default null tokens and a category keeps its padding.
    """
    if not is_all_text(counts):
        counts = _unify_types(counts)
    result = CategorySet([])
    if is_declared_categorical or not is_all_text(counts):
        matcher = CategoryMatcher(list(counts), {}, null_values, na_is_category=False)
        result.categories = sorted(value for value in counts if matcher.codes[value] != MISSING_CODE)
        return result
    sorted_values = sorted(counts)
    sample = sorted_values[:: len(sorted_values) // 300 + 1]
    result.na_is_category = is_na_category([trim_text(value) for value in sample])
    if not null_values and is_normalized(sorted_values):
        result.categories = sorted_values
        return result

    matcher = CategoryMatcher((), {}, null_values, result.na_is_category)
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    raw_values: dict[str, list[str]] = defaultdict(list)
    for value, count in counts.items():
        if not is_verbatim and matcher.get_exact_code(value) == MISSING_CODE:
            result.null_counts[value] = count
            continue
        trimmed = trim_text(value)
        key = compute_merge_key(trimmed)
        groups[key][value if is_verbatim else trimmed] += count
        raw_values[key].append(value)
    for key, group in groups.items():
        category = min(group, key=lambda value: (-group[value], value))
        result.categories.append(category)
        for value in raw_values[key]:
            result.aliases |= {alias: category for alias in (value, trim_text(value)) if alias != category}
            if value != category and len(raw_values[key]) > 1:
                result.merged_counts[value] = counts[value]
    result.categories.sort()
    result.aliases = dict(sorted(result.aliases.items()))
    return result


def _unify_types(counts: Mapping[Any, int]) -> Counter[Any]:
    """Return `counts` keyed by types that a model file can store. If any key is text, all become text."""
    values = list(map(to_category, counts))
    if any(isinstance(value, str) for value in values):
        values = list(map(to_text, values))
    unified: Counter[Any] = Counter()
    for value, count in zip(values, counts.values(), strict=True):
        unified[value] += count
    return unified


def is_normalized(values: list[str]) -> bool:
    """Return True if nothing would be trimmed, merged or null, without a Python-level step for each value."""
    text = "\n".join(["", *values, ""])
    if not text.isascii() or any(pattern in text for pattern in _UNNORMALIZED_SUBSTRINGS):
        return False
    folded = text.lower().split("\n")[1:-1]
    return len(folded) == len(set(folded)) == len(values) and NULL_TOKENS.isdisjoint(values)


def convert_categories(category_set: CategorySet, is_requested: bool) -> None:
    """Turn text from a file into the booleans or numbers that a typed table would have.

    Numbers are converted only if `is_requested`, as for the target, and only if that loses no digits.
    """
    texts: list[Any] = category_set.categories
    if not texts or not is_all_text(texts):
        return
    if len(texts) <= 2 and {text if is_requested else text.lower() for text in texts} <= {"true", "false"}:
        category_set.category_type = "boolean"
    elif is_requested and _can_convert_to_numbers(texts):
        category_set.category_type = "number"
    else:
        return
    values = [convert_category(text, category_set.category_type) for text in texts]
    if any(isinstance(value, float) for value in values):
        values = list(map(float, values))
    category_set.categories = sorted(set(values))
    category_set.aliases = {}


def convert_category(text: str, category_type: CategoryType) -> Category:
    """Return `text` as a value of `category_type`, or unchanged if it is not one."""
    if category_type == "boolean":
        return {"true": True, "false": False}.get(text.lower(), text)
    if category_type == "number" and (integer := _INTEGER.fullmatch(text)):
        return int(integer[1])
    if category_type == "number" and _DECIMAL.fullmatch(text):
        return float(text.replace(",", "."))
    return text


def _can_convert_to_numbers(texts: list[str]) -> bool:
    """Return True if converting `texts` to numbers merges no distinct labels.

    "1" and "1.0" are one label, but "1.1" and "1.10" may be two section numbers.
    """
    if all(map(_INTEGER.fullmatch, texts)):
        return True
    if not all(map(_DECIMAL.fullmatch, texts)):
        return False
    values = [convert_category(text, "number") for text in texts]
    is_lossless = [to_text(value) for value in values] == [text.removesuffix(".0") for text in texts]
    return is_lossless or len(set(values)) == len(texts) > _MANY_CATEGORIES
