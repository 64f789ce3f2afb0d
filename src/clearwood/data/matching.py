"""Finding the category that a value means. Every input form and every export follows this one rule."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count
from typing import cast

import numpy as np

from clearwood.data.values import (
    NULL_TOKENS,
    Category,
    compute_value_key,
    is_all_text,
    is_missing,
    normalize_text,
    to_text,
    trim_text,
)

MISSING_CODE = 0
_AMBIGUOUS = -1
_MAX_FLOAT32 = 1e38


def widen_float32(category: Category) -> float | None:
    """Return the float64 that a float32 written as `category` converts to, if there is such a float32."""
    if not isinstance(category, float) or abs(category) >= _MAX_FLOAT32:
        return None
    as_float32 = np.float32(category)
    return float(as_float32) if float(str(as_float32)) == category else None


class CategoryMatcher:
    """Maps values to codes. Category i has code i + 1, and an unseen value has the code after the last.

    A value matches exactly first, then after trimming. Otherwise it is missing if it is a null token, or
    it matches the only category that it equals in another letter case or as a number, boolean or date.
    `categories` may grow, provided that `register` is called for each new one.
    """

    def __init__(
        self,
        categories: Sequence[Category],
        aliases: Mapping[str, str],
        null_values: Collection[str],
        na_is_category: bool,
    ) -> None:
        self.categories = categories
        default_tokens = NULL_TOKENS - {"NA"} if na_is_category else NULL_TOKENS
        self.null_tokens = default_tokens | set(null_values)
        self._null_keys = {compute_value_key(token) for token in null_values} - {None}
        self._folded_codes: dict[str, int] = {}
        self._value_codes: dict[object, int] = {}
        self._n_indexed = 0
        # Exact matches: each category under its value, its text and its aliases.
        self.codes: dict[object, int] = dict(zip(categories, count(1)))
        if not is_all_text(categories):
            for code, category in enumerate(categories, 1):
                self.register(category, code)
        for alias, category_text in aliases.items():
            if category_text in self.codes:
                self.codes.setdefault(alias, self.codes[category_text])
        # A null value that is added after training overrides a category.
        if null_values:
            for value in list(self.codes):
                text = trim_text(to_text(value))
                if text in null_values or compute_value_key(text) in self._null_keys:
                    self.codes[value] = MISSING_CODE

    def register(self, category: Category, code: int) -> None:
        self.codes[category] = code
        self.codes.setdefault(to_text(category), code)
        widened = widen_float32(category)
        if widened is not None:
            self.codes.setdefault(widened, code)

    def get_codes(self, values: Sequence[object]) -> list[int]:
        codes = list(map(self.codes.get, values))
        if None in codes:
            codes = [code or self.get_code(value) for code, value in zip(codes, values, strict=True)]
        return cast(list[int], codes)

    def get_code(self, value: object) -> int:
        code = self.get_exact_code(value)
        if code is None:
            code = self._find_normalized_code(trim_text(to_text(value)))
        return len(self.categories) + 1 if code is None else code

    def get_exact_code(self, value: object) -> int | None:
        """Return the code of `value` as it is or trimmed, MISSING_CODE for a null, or None."""
        code = self.codes.get(value)
        if code is not None:
            return code
        if type(value) is not str and is_missing(value):
            return MISSING_CODE
        text = trim_text(to_text(value))
        if text in self.codes:
            return self.codes[text]
        is_null = text in self.null_tokens or (self._null_keys and compute_value_key(text) in self._null_keys)
        return MISSING_CODE if is_null else None

    def _find_normalized_code(self, text: str) -> int | None:
        self._update_normalized_codes()
        code = self._folded_codes.get(normalize_text(text))
        if code is None and self._value_codes:
            code = self._value_codes.get(compute_value_key(text))
        return None if code == _AMBIGUOUS else code

    def _update_normalized_codes(self) -> None:
        n_categories = len(self.categories)
        for index in range(self._n_indexed, n_categories):
            category = self.categories[index]
            code = self.codes.get(category, index + 1)
            text = trim_text(to_text(category))
            _add_unique(self._folded_codes, normalize_text(text), code)
            value_key = compute_value_key(text)
            if value_key is not None:
                _add_unique(self._value_codes, value_key, code)
        self._n_indexed = n_categories


def _add_unique[Key](codes: dict[Key, int], key: Key, code: int) -> None:
    if codes.setdefault(key, code) != code:
        codes[key] = _AMBIGUOUS
