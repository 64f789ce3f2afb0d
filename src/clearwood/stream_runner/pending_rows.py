"""The buffer of rows that have been predicted, and whose labels have not arrived."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np

from clearwood.utils.arrays import Array

_MAX_ID_LENGTH = 64
_BYTES_PER_ID = 250
# From the name of a field to its key in a checkpoint.
_KEY_BY_FIELD = {
    "features": "held_cells",
    "weights": "held_weights",
    "predictions": "held_guesses",
    "probabilities": "held_probabilities",
}
_FIELD_BY_KEY = {key: field for field, key in _KEY_BY_FIELD.items()}


@dataclass
class LabelMatches:
    """How the rows of one batch enter and leave the buffer. All arrays are int64."""

    unlabeled_rows: Array  # the rows of the batch that enter the buffer
    write_indices: Array  # where each of them is stored
    label_rows: Array  # the rows of the batch that have a pending row's label
    read_indices: Array  # where that pending row is stored


def estimate_row_bytes(n_columns: int, n_classes: int) -> int:
    """Return the memory that one pending row needs."""
    return 2 * (8 * (n_columns + n_classes) + _BYTES_PER_ID)


class PendingRowBuffer:
    """A ring buffer, which drops a row once `capacity` later rows have entered.

    The arrays have `max_batch_rows` extra elements, so that a batch never overwrites a row that it reads.
    """

    def __init__(self, capacity: int, max_batch_rows: int) -> None:
        self.capacity = capacity
        self.n_dropped = 0
        self._array_length = capacity + max_batch_rows
        self._n_added = 0  # since the stream began, and so the next row's sequence number
        self._sequence_number_by_id: dict[Any, int] = {}
        self._id_ring: list[Any] = [None] * capacity
        self._arrays: dict[str, Array] = {}

    @property
    def n_pending(self) -> int:
        return len(self._sequence_number_by_id)

    def match_labels(self, ids: Sequence[Any], has_label: Array) -> LabelMatches:
        """Add the ids of a batch's unlabeled rows, and remove the pending ids of its labeled rows."""
        number_by_id = self._sequence_number_by_id
        id_ring = self._id_ring
        next_number = self._n_added
        unlabeled_rows = []
        label_rows = []
        matched_numbers = []
        for row, (row_id, is_labeled) in enumerate(zip(ids, has_label.tolist(), strict=True)):
            if is_labeled:
                if row_id in number_by_id:
                    label_rows.append(row)
                    matched_numbers.append(number_by_id.pop(row_id))
            elif row_id is not None:
                ring_index = next_number % self.capacity
                oldest_id = id_ring[ring_index]
                if number_by_id.get(oldest_id) == next_number - self.capacity:
                    self.n_dropped += 1
                    del number_by_id[oldest_id]
                number_by_id[row_id] = next_number
                id_ring[ring_index] = row_id
                next_number += 1
                unlabeled_rows.append(row)
        added_numbers = np.arange(self._n_added, next_number)
        self._n_added = next_number
        return LabelMatches(
            unlabeled_rows=np.array(unlabeled_rows, np.int64),
            write_indices=added_numbers % self._array_length,
            label_rows=np.array(label_rows, np.int64),
            read_indices=np.array(matched_numbers, np.int64) % self._array_length,
        )

    def read(self, field: str, indices: Array) -> Array:
        return self._arrays[field][indices]

    def write(self, field: str, indices: Array, values: Array, fill_value: float = 0) -> None:
        """Store `values`. If they have gained columns or classes, older rows get `fill_value` for those."""
        old_array = self._arrays.get(field)
        if old_array is None or old_array.shape[1:] != values.shape[1:]:
            array = np.zeros((self._array_length, *values.shape[1:]), values.dtype)
            if old_array is not None:
                n_used = min(self._n_added, self._array_length)
                old_width = old_array.shape[1]
                array[:n_used, :old_width] = old_array[:n_used]
                array[:n_used, old_width:] = fill_value
            self._arrays[field] = array
        self._arrays[field][indices] = values

    def _list_pending_indices(self) -> Array:
        return np.array(list(self._sequence_number_by_id.values()), np.int64) % self._array_length

    def serialize(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the header and the arrays of the pending rows, under their keys in a checkpoint."""
        header = {
            "capacity": self.capacity,
            "n_held": self._n_added,
            "n_dropped": self.n_dropped,
            "serials": list(self._sequence_number_by_id.items()),
        }
        indices = self._list_pending_indices()
        return header, {_KEY_BY_FIELD[field]: array[indices] for field, array in self._arrays.items()}

    def restore(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        """Load what `serialize` returned. Other keys of `arrays` are ignored."""
        self._n_added = header["n_held"]
        self.n_dropped = header["n_dropped"]
        self._sequence_number_by_id = dict(header["serials"])
        for row_id, number in self._sequence_number_by_id.items():
            self._id_ring[number % self.capacity] = row_id
        indices = self._list_pending_indices()
        for key, values in arrays.items():
            if key in _FIELD_BY_KEY:
                self.write(_FIELD_BY_KEY[key], indices, values)


def hash_long_ids(ids: list[str | None]) -> list[str | None]:
    """Replace each long id by its SHA-256, so that the size of a pending row is bounded."""
    return [
        row_id if row_id is None or len(row_id) <= _MAX_ID_LENGTH else sha256(row_id.encode()).hexdigest()
        for row_id in ids
    ]
