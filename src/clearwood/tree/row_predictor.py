"""Single-row prediction from Python values, without the cost of building a table."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from clearwood.data.conversion import make_unsupported_error
from clearwood.data.encoding import UnseenValueHandler, encode_value, find_null_sentinels
from clearwood.data.matching import MISSING_CODE
from clearwood.data.rows import select_values
from clearwood.data.schema import Schema
from clearwood.tree.nodes import TreeStructure

# The column's key in a row, the threshold or the codes that go left, the left child, the child for a missing
# value, the column's encoder, and whether a Python int or float can be compared without encoding.
# CPython unpacks an exact tuple faster than a named one.
_Split = tuple[Any, Any, int, int, Callable[[Any], Any], bool]


class RowPredictor:
    def __init__(self, structure: TreeStructure, schema: Schema, unseen_handler: UnseenValueHandler) -> None:
        self.schema = schema
        self.unseen_handler = unseen_handler
        self.used_indices = structure.list_used_columns()
        self.used_names = frozenset(schema.names[index] for index in self.used_indices)
        used_columns = [schema.columns[index] for index in self.used_indices]
        self.categorical_columns = [
            (column.name, column.matcher.codes, column) for column in used_columns if column.is_categorical
        ]
        self.splits_by_position: list[_Split | None] = [None] * len(structure.left)
        self.splits_by_name = self.splits_by_position.copy()
        for node in np.flatnonzero(structure.left >= 0).tolist():
            index = int(structure.column[node])
            left = int(structure.left[node])
            missing_left = bool(structure.missing_left[node])
            column = schema.columns[index]
            condition: Any = structure.get_exact_threshold(node)
            encoder: Callable[[Any], Any] = partial(encode_value, column)
            if column.column_type == "category":
                condition = frozenset(structure.get_subset(node))
                if missing_left:
                    condition |= {MISSING_CODE}
                encoder = column.matcher.get_code
            compares_raw_numbers = column.column_type == "number" and not find_null_sentinels(column)
            missing_child = left if missing_left else left + 1
            fields = (condition, left, missing_child, encoder, compares_raw_numbers)
            self.splits_by_position[node] = (index, *fields)
            self.splits_by_name[node] = (column.name, *fields)

    def find_leaf(self, row: Any) -> int:
        """Return the leaf of `row`, which maps names to values, or has every column's value in order."""
        splits = self.splits_by_name
        if type(row) is dict and self.used_names <= row.keys():
            pass
        elif (
            type(row) is np.ndarray
            and row.shape == (len(self.schema.columns),)
            and row.dtype.kind == "f"
            and not self.categorical_columns
        ):
            row = row.tolist()
            splits = self.splits_by_position
        else:
            # Key order does not identify columns, so a dict needs the model's names, even generated ones.
            schema = replace(self.schema, has_feature_names=True) if isinstance(row, Mapping) else self.schema
            row = select_values(row, schema, self.used_indices)
        for name, codes, column in self.categorical_columns:
            value = row[name]
            if value.__hash__ is None:
                raise make_unsupported_error(name, is_nested=False)
            if value not in codes and column.get_code(value) == column.unseen_code:
                self.unseen_handler.handle(column, value)
        node = 0
        split = splits[0]
        while split:
            key, condition, left, missing_child, encoder, compares_raw_numbers = split
            value = row[key]
            if not (compares_raw_numbers and (type(value) is float or type(value) is int)):
                value = encoder(value)
                if type(condition) is frozenset:
                    node = left if value in condition else left + 1
                    split = splits[node]
                    continue
            if value <= condition:
                node = left
            elif value == value:  # False for NaN.
                node = left + 1
            else:
                node = missing_child
            split = splits[node]
        return node
