"""A model's rule for matching text, reduced to what other engines can run: trim, compare and lowercase."""

import string
from collections import defaultdict
from collections.abc import Iterable

from clearwood.data.encoding import find_null_sentinels
from clearwood.data.matching import MISSING_CODE, widen_float32
from clearwood.data.schema import Column
from clearwood.data.values import compute_value_key

WHITESPACE = " \t\r\n"
_ASCII_LOWERCASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class TextNormalizer:
    """An engine maps each value to a key, by the first of these steps that applies.

    1. One of `padded_values` is its own key.
    2. A value that is one of `null_tokens` once trimmed is missing.
    3. A trimmed value whose lowercase form is one of `case_sensitive_keys` keeps its case.
    4. Any other value is trimmed and lowercased.
    """

    def __init__(self, column: Column) -> None:
        self.column = column
        matcher = column.matcher
        self.variants: dict[int, list[str]] = defaultdict(list)  # by code
        codes_by_key: dict[str, set[int]] = defaultdict(set)
        self.padded_values = []
        for text, code in matcher.codes.items():
            if not isinstance(text, str):
                continue
            self.variants[code].append(text)
            trimmed = text.strip(WHITESPACE)
            if trimmed != text and matcher.get_code(trimmed) != code:
                self.padded_values.append(text)
            for key in _list_lowercase_forms(trimmed):
                codes_by_key[key].add(code)
        self.null_tokens = sorted(
            token for token in matcher.null_tokens if matcher.get_code(token) == MISSING_CODE
        )
        self.case_sensitive_keys = sorted(key for key, codes in codes_by_key.items() if len(codes) > 1)
        self._padded = set(self.padded_values)
        self._case_sensitive = set(self.case_sensitive_keys)

    def list_variants(self, code: int) -> list[str]:
        """Return the strings with `code`: as trained, in other letter cases, and as a canonical number."""
        candidates = []
        for text in self.variants[code]:
            value_key = compute_value_key(text)
            candidates += [text, text.strip(WHITESPACE), text.lower(), text.upper(), text.title()]
            if value_key is not None:
                candidates.append(str(value_key))
        return [text for text in dict.fromkeys(candidates) if self.column.get_code(text) == code]

    def may_match_null_token(self, codes: Iterable[int]) -> bool:
        """Return True if, without step 2, the key of a null token could be a key of one of `codes`."""
        if not all(token.isascii() for token in self.null_tokens):  # Engines differ in its lowercase form.
            return True
        lowercase_tokens = {token.lower() for token in self.null_tokens}
        return any(key.lower() in lowercase_tokens for key in self.list_keys(codes))

    def list_keys(self, codes: Iterable[int]) -> list[str]:
        """Return the keys that an engine can compute for a value with one of `codes`."""
        keys = []
        for code in sorted(codes):
            for text in self.list_variants(code):
                trimmed = text.strip(WHITESPACE)
                if text in self._padded:
                    keys.append(text)
                elif self._case_sensitive.isdisjoint(_list_lowercase_forms(trimmed)):
                    keys += _list_lowercase_forms(trimmed)
                else:
                    keys.append(trimmed)
        return list(dict.fromkeys(keys))


def _list_lowercase_forms(text: str) -> list[str]:
    """Return `text` in Unicode and in ASCII lowercase, since some engines convert only ASCII letters."""
    return [text.lower(), text.translate(_ASCII_LOWERCASE)]


def list_null_numbers(column: Column) -> list[int | float]:
    """Return the numbers or ticks that mean missing in a column that is not text."""
    numeric = (
        Column(column.name, "number", null_values=column.null_values) if column.is_categorical else column
    )
    numbers = list(find_null_sentinels(numeric))
    widened = [value for number in numbers if (value := widen_float32(number)) is not None]
    return list(dict.fromkeys([*numbers, *widened]))
