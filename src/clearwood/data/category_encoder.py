"""The categories of one column of a stream, in order of arrival."""

from dataclasses import replace
from typing import Any

import numpy as np

from clearwood.data.arrays import DictionaryArray
from clearwood.data.categories import convert_category
from clearwood.data.matching import MISSING_CODE
from clearwood.data.schema import Column
from clearwood.data.values import Category, compute_merge_key, is_missing, to_category, to_text, trim_text
from clearwood.utils.arrays import Array

UNSEEN_CODE = -1
CATEGORY_ENTRY_BYTES = 320
_BYTES_PER_CHARACTER = 6


def format_placeholder(code: int) -> str:
    return f"(omitted id {code})"


def estimate_entry_bytes(value: object) -> int:
    """Return the memory of a name or category in its dictionaries, and in the copies that saving makes."""
    text = str(value)
    return CATEGORY_ENTRY_BYTES + _BYTES_PER_CHARACTER * len(text) * (1 if text.isascii() else 4)


class CategoryEncoder:
    """A column's categories in order of arrival. `column` grows with them.

    Strings are trimmed and merged as in batch training, unless their array `is_declared_categorical`. For the
    target, the caller has masked null tokens already, and a class keeps its padding.
    """

    def __init__(self, column: Column, is_target: bool = False) -> None:
        self.categories: list[Category] = list(column.categories)
        self.column = replace(column, categories=self.categories, aliases=dict(column.aliases))
        self.is_target = is_target
        self.codes = self.column.matcher.codes
        self.n_bytes = sum(map(estimate_entry_bytes, [*column.categories, *column.aliases]))
        self._code_by_merge_key: dict[str, int] = {}
        self._n_indexed = 0
        self._free_codes: list[int] = []  # of placeholders, which new categories replace
        for code in range(len(self.categories), 0, -1):
            if self.categories[code - 1] == format_placeholder(code):
                self._free_codes.append(code)

    def find(self, value: object, is_declared_categorical: bool = False) -> int:
        """Return the code that `value` is learned under, or UNSEEN_CODE if it would be a new category."""
        code = self.codes.get(value)
        if code is not None:
            return code
        if is_missing(value):
            return MISSING_CODE
        if not isinstance(value, str) or (self.categories and not isinstance(self.categories[0], str)):
            code = self.column.get_code(value)
        elif is_declared_categorical:
            return MISSING_CODE if value in self.column.null_values else UNSEEN_CODE
        else:
            code = self.column.matcher.get_exact_code(value)
            code = self._find_by_merge_key(value) if code is None else code
        is_null_token = code == MISSING_CODE and self.is_target
        return UNSEEN_CODE if code > len(self.categories) or is_null_token else code

    def _find_by_merge_key(self, value: str) -> int:
        for code, category in enumerate(self.categories[self._n_indexed :], self._n_indexed + 1):
            if isinstance(category, str):
                self._code_by_merge_key.setdefault(compute_merge_key(trim_text(category)), code)
        self._n_indexed = len(self.categories)
        return self._code_by_merge_key.get(compute_merge_key(trim_text(value)), UNSEEN_CODE)

    def is_new(self, value: object, is_declared_categorical: bool = False) -> bool:
        """Return True if `add` would store a category or an alias for `value`."""
        if value in self.codes:
            return False
        code = self.find(value, is_declared_categorical)
        return code == UNSEEN_CODE or (code != MISSING_CODE and isinstance(value, str))

    def add(self, value: object, is_declared_categorical: bool = False) -> None:
        code = self.find(value, is_declared_categorical)
        if code == UNSEEN_CODE:
            category = to_category(value)
            if isinstance(category, str) and not is_declared_categorical:
                keeps_padding = self.is_target and self.column.category_type == "text"
                text = category if keeps_padding else trim_text(category)
                category = convert_category(text, self.column.category_type)
            code = self._store_category(category)
            self.column.matcher.register(category, code)
            self.n_bytes += estimate_entry_bytes(category)
        if isinstance(value, str) and value not in self.codes:
            self.codes[value] = code
            self.column.aliases[str(value)] = to_text(self.categories[code - 1])
            self.n_bytes += estimate_entry_bytes(value)

    def _store_category(self, category: Category) -> int:
        if not self._free_codes:
            self.categories.append(category)
            return len(self.categories)
        code = self._free_codes.pop()
        self.n_bytes -= estimate_entry_bytes(self.categories[code - 1])
        self.codes.pop(self.categories[code - 1], None)
        self.categories[code - 1] = category
        self._code_by_merge_key.clear()
        self._n_indexed = 0
        return code

    def find_new_values(self, array: DictionaryArray, row_mask: Array | None = None) -> list[tuple[int, Any]]:
        """Return the first row and the value of each new category or alias, in order of arrival."""
        codes = self.codes
        is_new = [
            value not in codes and self.is_new(value, array.is_declared_categorical)
            for value in array.categories
        ]
        if not any(is_new):
            return []
        has_new_value = array.map_categories(np.array([*is_new, False]))
        rows = np.flatnonzero(has_new_value if row_mask is None else has_new_value & row_mask)
        first_rows = np.full(len(is_new), len(array))
        np.minimum.at(first_rows, array.indices[rows], rows)
        indices = np.flatnonzero(first_rows < len(array))
        indices = indices[np.argsort(first_rows[indices])]
        return [(int(first_rows[index]), array.categories[index]) for index in indices.tolist()]

    def encode(self, array: DictionaryArray, dtype: type = np.int64) -> Array:
        codes = [
            self.codes.get(value) or self.find(value, array.is_declared_categorical)
            for value in array.categories
        ]
        return array.map_categories(np.array([*codes, MISSING_CODE], dtype))


def freeze_column(column: Column) -> Column:
    """Return a copy that no longer grows. As in batch training, all categories are text if any is."""
    categories = column.categories
    if len({isinstance(category, str) for category in categories}) > 1:
        categories = list(map(to_text, categories))
    return replace(column, categories=tuple(categories), aliases=dict(column.aliases))
