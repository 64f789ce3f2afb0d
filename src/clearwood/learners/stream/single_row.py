"""Predicting and learning one row at a time, without the cost of building a table."""

import difflib
import struct
from collections.abc import Callable, Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from clearwood.data.category_encoder import UNSEEN_CODE
from clearwood.data.encoding import UnseenValueHandler, parse_common_text
from clearwood.data.rows import to_mapping
from clearwood.data.targets import check_weights, to_weight_array
from clearwood.data.values import Category, is_missing
from clearwood.exceptions import InputError, format_list
from clearwood.learners.stream.online_tree import NO_CLASS, OnlineTree
from clearwood.learners.stream.state import RowBlock
from clearwood.utils.progress import Progress

_MAX_KEY_WARNINGS = 10


def _make_tuple_getter(keys: list[str]) -> Callable[[Any], Any]:
    """Return a function from a row to its values at `keys`. `itemgetter` needs several to return a tuple."""
    return itemgetter(*keys) if len(keys) > 1 else lambda row: [row[key] for key in keys]


class SingleRowProcessor:
    """Lookup tables and a one-row buffer for `online_tree`, valid until its columns or classes change."""

    def __init__(self, online_tree: OnlineTree, unseen_handler: UnseenValueHandler) -> None:
        self.online_tree = online_tree
        self.unseen_handler = unseen_handler
        self._rebuild_lookups()

    def _rebuild_lookups(self) -> None:
        online_tree = self.online_tree
        schema = online_tree.schema
        online_tree.sync_column_types()
        n_columns = len(schema.columns)
        self.classes = online_tree.target.categories
        self._schema_version = schema.version
        self._class_index_by_label = {
            label: int(online_tree.class_index_by_id[code - 1])
            for label, code in online_tree.class_encoder.codes.items()
            if code
        }
        self._refresh_costs = online_tree.refresh_costs
        self._block = RowBlock(
            values=np.array(schema.null_row, np.float64),
            column_stride=1,
            labels=np.zeros(1, np.int64),
            weights=np.ones(1),
            predictions=np.zeros(1, np.int64),
            probabilities=np.zeros((1, len(self.classes))),
        )
        # Memory views read and write single items faster than arrays do.
        self._values: Any = self._block.values.data
        self._labels = self._block.labels.data
        self._weights = self._block.weights.data
        self._predictions = self._block.predictions.data
        self._null_row = self._block.values.copy().data

        # By column name: the column's index, and the encoder of its common values, which is None for numbers.
        self._fields = schema.build_field_encoders()
        self._encoded_fields = [
            (name, index, encode) for name, (index, encode) in self._fields.items() if encode
        ]
        # One call reads the numbers of a dict that has every column, and another writes them.
        number_names = [name for name, (_, encode) in self._fields.items() if not encode]
        layout = "".join("8x" if encode else "d" for _, encode in self._fields.values())
        self._pack_numbers = partial(struct.Struct(layout).pack_into, self._values, 0)
        self._get_numbers = _make_tuple_getter(number_names)
        self._n_columns = n_columns

    def _write_row(self, row: Any, is_training: bool) -> None:
        """Encode `row` into the block. The fastest case is a dict with a common value for every column."""
        if type(row) is dict and len(row) == self._n_columns:
            values = self._values
            try:
                self._pack_numbers(*self._get_numbers(row))
                for name, index, encode in self._encoded_fields:
                    values[index] = encode(row[name])
                return
            except KeyError, TypeError, struct.error:
                pass
        self._write_fields(row, is_training)

    def _write_fields(self, row: Any, is_training: bool) -> None:
        """Encode the values of `row` one at a time, and leave only the uncommon ones to the schema."""
        schema = self.online_tree.schema
        source_row = row
        if type(row) is not dict:
            row = to_mapping(row, schema.name_index.names)
        values = self._values
        values[:] = self._null_row
        fields = self._fields
        if not row.keys() <= fields.keys():
            self._write_through_schema(self._map_keys_to_indices(row, is_training), is_training, source_row)
            return
        tracked_indices = schema.id_trackers if is_training else ()
        uncommon_values = {}
        for name, value in row.items():
            index, encode = fields[name]
            if index in tracked_indices:  # Id detection counts every value.
                uncommon_values[index] = value
            elif value is not None:
                if not encode and type(value) is str:
                    value = parse_common_text(value, schema.columns[index])
                try:
                    values[index] = encode(value) if encode else value
                except KeyError, TypeError, ValueError:
                    uncommon_values[index] = value
        if uncommon_values:
            self._write_through_schema(uncommon_values, is_training, source_row)

    def _write_through_schema(
        self, values_by_index: dict[int, Any], is_training: bool, source_row: Any
    ) -> None:
        """Encode `values_by_index` into the block, whose other values stay as they are."""
        schema = self.online_tree.schema
        encoded_values = schema.encode_row(values_by_index, is_training, source_row)
        if not is_training:
            self._check_unseen_values(values_by_index, encoded_values)
        if self._schema_version != schema.version:
            previous_values = self._values
            self._rebuild_lookups()
            self._values[: len(previous_values)] = previous_values
        for index in values_by_index:
            self._values[index] = encoded_values[index]

    def _map_keys_to_indices(self, row: Mapping[Any, Any], is_training: bool) -> dict[int, Any]:
        """Return the values of `row` by column index. If `is_training`, an unknown key adds a column."""
        keys = list(map(str, row))
        indices = self.online_tree.find_columns(keys, add_missing=is_training)
        if not is_training and None in indices:
            unknown_keys = [key for key, index in zip(keys, indices, strict=True) if index is None]
            self._warn_of_unknown_keys(unknown_keys, indices)
        return {index: value for index, value in zip(indices, row.values(), strict=True) if index is not None}

    def _check_unseen_values(self, values_by_index: dict[int, Any], encoded_values: list[float]) -> None:
        for index, value in values_by_index.items():
            column = self.online_tree.schema.columns[index]
            may_be_unseen = encoded_values[index] == UNSEEN_CODE or column.column_type == "ordinal"
            if may_be_unseen and column.is_categorical and column.get_code(value) == column.unseen_code:
                self.unseen_handler.handle(column, value)

    def _warn_of_unknown_keys(self, unknown_keys: list[str], indices: list[int | None]) -> None:
        """Warn if the row also lacks a column, which suggests that its key was renamed."""
        reported_names = self.unseen_handler.reported_names
        if len(reported_names) >= _MAX_KEY_WARNINGS or reported_names.issuperset(unknown_keys):
            return
        present_indices = set(indices)
        absent_names = [
            column.name
            for index, column in enumerate(self.online_tree.schema.columns)
            if index not in present_indices and column.column_type != "ignored"
        ]
        if absent_names:
            reported_names.update(unknown_keys)
            closest_names = difflib.get_close_matches(unknown_keys[0], absent_names, n=3, cutoff=0)
            Progress().warn(
                f"The row has the unknown key {format_list(unknown_keys, 3)} and lacks "
                f"{format_list(closest_names)}, which is treated as missing. Was the key renamed?"
            )

    def learn(self, row: Any, label: Any, weight: Any) -> None:
        online_tree = self.online_tree
        if weight is None:
            weight = 1.0
        elif weight != 1 or online_tree.weight_scaler.is_relative:
            weights = to_weight_array(weight, 1)
            check_weights(weights, lambda _: "this row")
            weight = online_tree.weight_scaler.scale(weights)[0] if weights[0] else 0.0
        class_index = self._class_index_by_label.get(label)
        if class_index is None:
            if is_missing(label):
                raise InputError(f"The label is missing: {label!r}. Use predict_one for an unlabeled row.")
            if not online_tree.add_class(label):
                online_tree.n_dropped_class_rows += 1
                return
            self._rebuild_lookups()
            class_index = int(online_tree.class_index_by_id[online_tree.class_encoder.find(label) - 1])
        if not weight:
            return
        if online_tree.schema.id_trackers:
            self._write_fields(row, True)
        else:
            self._write_row(row, True)
        self._labels[0] = class_index
        self._weights[0] = weight
        online_tree.grower.process_row(self._block, self._refresh_costs)

    def predict(self, row: Any) -> Category:
        self._write_row(row, False)
        self._labels[0] = NO_CLASS
        self.online_tree.grower.process_row(self._block, self._refresh_costs)
        return self.classes[self._predictions[0]]

    def predict_proba(self, row: Any) -> dict[Category, float]:
        self.predict(row)
        return dict(zip(self.classes, self._block.probabilities[0].tolist(), strict=True))
