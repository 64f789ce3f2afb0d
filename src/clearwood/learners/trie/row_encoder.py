"""Encoding one row of Python values for a trie, without the cost of building and reading a table."""

from collections.abc import Sequence
from typing import Any

from clearwood.data.conversion import make_unsupported_error
from clearwood.data.encoding import UnseenValueHandler, encode_value
from clearwood.data.rows import select_values
from clearwood.data.schema import Column, Schema


class RowEncoder:
    """Encodes the columns `column_indices` of `schema`, in that order."""

    def __init__(
        self, schema: Schema, column_indices: Sequence[int], unseen_handler: UnseenValueHandler
    ) -> None:
        self._schema = schema
        self._used_indices = sorted(column_indices)
        self._unseen_handler = unseen_handler
        columns = [schema.columns[index] for index in column_indices]
        self._names = frozenset(column.name for column in columns)
        # Each column, whether its Python ints and floats need no encoding, and its exact category codes.
        self._fields = [
            (
                column,
                column.column_type == "number" and not column.null_values,
                column.matcher.codes if column.column_type == "category" else {},
            )
            for column in columns
        ]

    def encode(self, row: Any) -> list[int | float]:
        """Return the values of `row` as an `EncodedTable` would hold them, with NaN for a missing number."""
        if not (type(row) is dict and self._schema.has_feature_names and self._names <= row.keys()):
            row = select_values(row, self._schema, self._used_indices)
        encoded_values = []
        for column, accepts_raw_numbers, codes in self._fields:
            value = row[column.name]
            if accepts_raw_numbers and (type(value) is float or type(value) is int):
                encoded_values.append(value)
            elif value.__hash__ is None:
                raise make_unsupported_error(column.name, is_nested=False)
            else:
                encoded_values.append(codes.get(value) or self._encode_value(column, value))
        return encoded_values

    def _encode_value(self, column: Column, value: Any) -> int | float:
        if column.is_categorical:
            code = column.get_code(value)
            if code == column.unseen_code:
                self._unseen_handler.handle(column, value)
            if column.column_type == "category":
                return code
        return encode_value(column, value)
