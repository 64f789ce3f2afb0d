"""The schema of a stream, which gains columns and categories as they arrive.

Codes never change, and which values are stored does not depend on how the rows were batched.
"""

import heapq
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from clearwood.data.arrays import DictionaryArray, TemporalArray, TypedArray, is_all_null
from clearwood.data.category_encoder import (
    CATEGORY_ENTRY_BYTES,
    UNSEEN_CODE,
    CategoryEncoder,
    estimate_entry_bytes,
    format_placeholder,
)
from clearwood.data.conversion import declare_untyped, from_numpy, make_unsupported_error, to_dictionary_array
from clearwood.data.encoding import encode_column, encode_value
from clearwood.data.id_detection import IdTracker, format_id_warning, is_over_budget
from clearwood.data.incremental_parser import infer_from_first_value
from clearwood.data.matching import MISSING_CODE
from clearwood.data.metadata import DatasetMetadata
from clearwood.data.names import NameIndex
from clearwood.data.roles import ColumnRoles
from clearwood.data.rows import is_untyped_row
from clearwood.data.schema import MAX_CATEGORIES, MAX_COLUMNS, Column
from clearwood.data.table import as_float64, concatenate_values, find_origin
from clearwood.exceptions import InputError, format_option
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress

_TIME_OF_DAY = re.compile(r"[ T](?!00:00(:00(\.0+)?)?$)\d\d?:\d\d")


class _IdTransition(NamedTuple):
    """The row from which a column is an id, or no longer is one."""

    row: int
    column_index: int
    is_id: bool


class IncrementalSchema:
    """A column is "ignored" until its first value arrives. `budget` is the bytes for names and categories.

    With `tracks_ids`, a text column is encoded as missing while it looks like an id, and has `is_id` set.
    """

    def __init__(self, roles: ColumnRoles, budget: int, tracks_ids: bool = False) -> None:
        self.tracks_ids = tracks_ids
        self.id_trackers: dict[int, IdTracker] = {}  # of the columns that are still undecided
        self._unreported_id_names: set[str] = set()
        self.roles = roles
        self.budget = budget
        self.columns: list[Column] = []
        self.encoders: dict[int, CategoryEncoder] = {}
        self.origins: dict[int, int] = {}  # subtracted from columns of large integers; see `find_origin`
        self.null_row: list[float] = []  # each column's encoding of a missing value
        self.name_index = NameIndex([])
        self.null_values: tuple[str, ...] = ()
        self.n_bytes = 0
        self.version = 0  # of columns or their types
        self.overflowing_columns: set[str] = set()  # the columns whose new categories exceeded the budget
        self._truncated_names: set[str] = set()

    def find_or_add(
        self, names: list[str], can_add: bool = True, ignores_budget: bool = False
    ) -> list[int | None]:
        """Return the index of each of `names`. New columns are added while the budget allows."""

        def add_column(name: str) -> bool:
            size = 2 * estimate_entry_bytes(name)
            fits = can_add and len(self.columns) < MAX_COLUMNS and 2 * (self.n_bytes + size) < self.budget
            if fits or ignores_budget:
                self.n_bytes += size
                self.version += 1
                self.columns.append(Column(name, "ignored", null_values=self.null_values))
                self.null_row.append(math.nan)
            return fits or ignores_budget

        return self.name_index.find_or_add(names, add_column)

    def load_columns(self, columns: Sequence[Column], origins: Sequence[int] | None = None) -> None:
        """Start an empty schema from `columns`."""
        self.find_or_add([column.name for column in columns], ignores_budget=True)
        for index, column in enumerate(columns):
            self._set_column(index, column, origins[index] if origins else 0)
        self.null_values = tuple(dict.fromkeys(value for column in columns for value in column.null_values))

    def add_null_values(self, null_values: Sequence[str]) -> None:
        if set(null_values) <= set(self.null_values):
            return
        self.null_values = tuple(dict.fromkeys([*self.null_values, *null_values]))
        for index, column in enumerate(self.columns):
            self._set_column(index, column, self.origins.get(index, 0))

    def _set_column(self, index: int, column: Column, origin: int = 0) -> None:
        column = column.with_null_values(self.null_values)
        if column.column_type == "category":
            if index in self.encoders:
                self.n_bytes -= self.encoders[index].n_bytes
            encoder = CategoryEncoder(column)
            self.encoders[index] = encoder
            column = encoder.column
            self.null_row[index] = MISSING_CODE
            self.n_bytes += encoder.n_bytes
        if origin:
            self.origins[index] = origin
        self.columns[index] = column
        self.version += 1

    def _initialize_column(self, index: int, column: Column, array: TypedArray) -> None:
        """Give column `index` the type of `column`, if `array` has a non-null value."""
        column = replace(column, name=self.columns[index].name)
        if column.is_categorical:
            dictionary = to_dictionary_array(array)
            if dictionary.indices.max(initial=-1) >= 0:
                is_ordinal = column.column_type == "ordinal"
                self._set_column(index, column if is_ordinal else replace(column, categories=(), aliases={}))
                if self.tracks_ids and not (is_ordinal or self.roles.is_categorical(column.name)):
                    self.id_trackers[index] = IdTracker()
        elif column.column_type != "ignored" and not is_all_null(values := encode_column(array, column)):
            origin = find_origin(values) if column.column_type == "number" else 0
            self._set_column(index, column, origin)

    def _is_full(self, index: int, size: int) -> bool:
        """Return True if column `index` cannot store `size` more bytes.

        No column may use more bytes than are still free, so that an id leaves memory for the others.
        """
        encoder = self.encoders[index]
        return (
            encoder.n_bytes + 2 * size > self.budget - self.n_bytes
            or len(encoder.categories) >= MAX_CATEGORIES
        )

    def _add_category(self, index: int, value: object, is_declared_categorical: bool = False) -> None:
        encoder = self.encoders[index]
        if not encoder.is_new(value, is_declared_categorical):
            return
        if self._is_full(index, estimate_entry_bytes(value)):
            self.overflowing_columns.add(encoder.column.name)
            return
        self.n_bytes -= encoder.n_bytes
        encoder.add(value, is_declared_categorical)
        self.n_bytes += encoder.n_bytes

    def encode(
        self, parsed: Mapping[int, tuple[Column, TypedArray]], row_mask: Array | None, progress: Progress
    ) -> dict[int, Array]:
        """Encode parsed columns by index. Only the rows in `row_mask` can bring new categories."""
        encoded = {}
        dictionaries = {}
        for index, (column, array) in parsed.items():
            if self.columns[index].column_type == "ignored":
                self._initialize_column(index, column, array)
            if index in self.encoders:
                if index in self.id_trackers or not self.columns[index].is_id:
                    dictionaries[index] = to_dictionary_array(array)
            elif self.columns[index].column_type != "ignored":
                encoded[index] = encode_column(array, self.columns[index])
                self._check_time_of_day(self.columns[index], array, progress)
        transitions = self._find_id_transitions(dictionaries, row_mask)
        if not transitions:
            return encoded | self._encode_categories(dictionaries, row_mask)
        segments = []
        boundaries = [0, *(transition.row for transition in transitions), None]
        for transition, (start, stop) in zip([None, *transitions], pairwise(boundaries), strict=True):
            if transition is not None:
                self._set_is_id(transition.column_index, transition.is_id)
            if start == stop:
                continue
            rows = slice(start, stop)
            segment = {
                index: array.take(rows).drop_unused_categories() for index, array in dictionaries.items()
            }
            segments.append(self._encode_categories(segment, None if row_mask is None else row_mask[rows]))
        return encoded | {
            index: concatenate_values([segment[index] for segment in segments]) for index in dictionaries
        }

    def _encode_categories(
        self, dictionaries: Mapping[int, DictionaryArray], row_mask: Array | None
    ) -> dict[int, Array]:
        new_values = [
            (row, index, value)
            for index, dictionary in dictionaries.items()
            if not self.columns[index].is_id
            and not (
                self.columns[index].name in self.overflowing_columns
                and self._is_full(index, CATEGORY_ENTRY_BYTES)
            )
            for row, value in self.encoders[index].find_new_values(dictionary, row_mask)
        ]
        for _, index, value in sorted(new_values, key=lambda item: item[:2]):
            self._add_category(index, value, dictionaries[index].is_declared_categorical)
        return {
            index: np.full(len(dictionary), MISSING_CODE, np.int32)
            if self.columns[index].is_id
            else self.encoders[index].encode(dictionary, np.int32)
            for index, dictionary in dictionaries.items()
        }

    def _update_id_tracker(self, index: int, value: object) -> bool | None:
        """Return whether the column is an id, if `value` changes that, and otherwise None."""
        tracker = self.id_trackers[index]
        was_id = tracker.is_id
        if self.encoders[index].find(value) != MISSING_CODE:
            tracker.update(value if isinstance(value, str) else "")
        if tracker.is_final or is_over_budget(tracker, self.id_trackers.values(), self.budget):
            del self.id_trackers[index]
            self.version += 1
        return None if tracker.is_id == was_id else tracker.is_id

    def _find_id_transitions(
        self, dictionaries: Mapping[int, DictionaryArray], row_mask: Array | None
    ) -> list[_IdTransition]:
        """Update the trackers in row order, as `encode_row` does, since they share a budget."""

        def iter_tracked_values(index: int) -> Iterator[tuple[int, int, Any]]:
            array = dictionaries[index]
            has_value = array.indices >= 0
            for row in np.flatnonzero(has_value if row_mask is None else has_value & row_mask):
                yield int(row), index, array.categories[array.indices[row]]
                if index not in self.id_trackers:
                    return

        tracked_indices = self.id_trackers.keys() & dictionaries.keys()
        return [
            _IdTransition(row, index, is_id)
            for row, index, value in heapq.merge(*map(iter_tracked_values, tracked_indices))
            if (is_id := self._update_id_tracker(index, value)) is not None
        ]

    def _set_is_id(self, index: int, is_id: bool) -> None:
        """Set `is_id` of column `index`. Its codes get placeholder names, as the learner counted them."""
        column = self.columns[index]
        placeholders = tuple(map(format_placeholder, range(1, len(column.categories) + 1)))
        self._set_column(index, replace(column, categories=placeholders, aliases={}, is_id=is_id))
        if is_id:
            self._unreported_id_names.add(column.name)
        else:
            self._unreported_id_names.discard(column.name)

    def stop_tracking_ids(self) -> None:
        """Make the current decisions final, since the values will repeat in a further pass over the rows."""
        self.id_trackers.clear()
        self.version += 1

    def report_ids(self, progress: Progress) -> None:
        names = self._unreported_id_names
        self._unreported_id_names = set()
        if names:
            progress.warn(format_id_warning(names))

    def _check_time_of_day(self, column: Column, array: TypedArray, progress: Progress) -> None:
        if column.column_type == "date" and isinstance(array, TemporalArray) and array.has_time_of_day():
            self._report_truncation(column.name, progress)

    def _report_truncation(self, name: str, progress: Progress) -> None:
        if name not in self._truncated_names:
            self._truncated_names.add(name)
            progress.warn(
                f"Column {name!r} began with dates, so the times of day in later rows are not learned. "
                "To learn them, give its first value a time, or its type as datetime in a schema file."
            )

    def fill_block(self, block: Array, columns: dict[int, Array], rows: slice) -> None:
        """Write `rows` of the encoded `columns` at the start of `block`: float64 (columns, rows)."""
        block = block[:, : rows.stop - rows.start]
        for index, null_value in enumerate(self.null_row):
            if index not in columns:
                block[index] = null_value
                continue
            values = columns[index][rows]
            needs_conversion = index in self.origins or np.ma.is_masked(values)
            block[index] = as_float64(values, self.origins.get(index, 0)) if needs_conversion else values

    def encode_row(self, row: dict[int, Any], learns: bool, source_row: Any) -> list[float]:
        """Return one row's values, given by column index, as `encode` and `fill_block` would.

        `source_row` is the whole row as the user passed it, on which the type of a new column depends.
        """
        values = self.null_row.copy()
        for index, value in sorted(row.items()):
            name = self.columns[index].name
            if self.columns[index].column_type == "ignored":
                if not learns or self.roles.is_ignored(name):
                    continue
                self._initialize_from_value(index, value, source_row)
                values[index] = self.null_row[index]
            column = self.columns[index]
            if value.__hash__ is None:
                raise make_unsupported_error(name, is_nested=False)
            if index in self.id_trackers and learns:
                is_id = self._update_id_tracker(index, value)
                if is_id is not None:
                    self._set_is_id(index, is_id)
                    self.report_ids(Progress())
            if self.columns[index].is_id:
                continue
            if index in self.encoders and learns:
                self._add_category(index, value)
                values[index] = self.encoders[index].find(value)
            elif index in self.encoders:
                code = column.get_code(value)
                values[index] = UNSEEN_CODE if code == column.unseen_code else code
            elif column.column_type != "ignored":
                encode = _encode_training_value if learns else encode_value
                values[index] = encode(column, value) - self.origins.get(index, 0)
                if learns and column.column_type == "date" and _TIME_OF_DAY.search(str(value)):
                    self._report_truncation(name, Progress())
        return values

    def _initialize_from_value(self, index: int, value: Any, source_row: Any) -> None:
        if value is None or value.__hash__ is None:
            return
        name = self.columns[index].name
        array = from_numpy(np.fromiter([value], object, 1), name)
        if is_untyped_row(source_row):
            array = declare_untyped(array)
        metadata = DatasetMetadata([name], None, None, self.roles)
        column = infer_from_first_value(name, array, metadata, self.null_values)
        if column.is_categorical:
            self._initialize_column(index, column, array)
        elif column.column_type != "ignored" and not math.isnan(number := encode_value(column, value)):
            origin = find_origin(np.array([number])) if column.column_type == "number" else 0
            self._set_column(index, column, origin)

    def build_field_encoders(self) -> dict[str, tuple[int, Callable[[Any], Any] | None]]:
        """Return by name each column's index, and a function that encodes its common values.

        The function is None for numbers. It raises KeyError or TypeError on a value that needs `encode_row`.
        """
        return {
            column.name: (index, self._make_field_encoder(index)) for index, column in enumerate(self.columns)
        }

    def _make_field_encoder(self, index: int) -> Callable[[Any], Any] | None:
        column = self.columns[index]
        if column.is_id:
            return lambda _: MISSING_CODE
        if index in self.encoders:
            return self.encoders[index].codes.__getitem__
        if column.column_type == "number" and index not in self.origins:
            return partial(encode_value, column) if column.null_values else None
        if self.roles.is_ignored(column.name):
            return lambda _: math.nan
        no_common_values: dict[object, float] = {}
        return no_common_values.__getitem__


def _encode_training_value(column: Column, value: Any) -> int | float:
    """As `encode_value`, with a further remedy in its error, since one value decided the column's type."""
    try:
        return encode_value(column, value)
    except InputError as error:
        if column.column_type != "number" or not isinstance(value, str):
            raise
        option = format_option("categorical_features", [column.name])
        raise InputError(f"{error} If these are categories, start again with {option}.") from None
