"""Encoded tables and training data, which the learners and predictors read."""

from dataclasses import dataclass, field, replace

import numpy as np

from clearwood.data.schema import Schema
from clearwood.utils.arrays import Array
from clearwood.utils.counting import count_occurrences

NO_WEIGHTS = np.empty(0, np.int64)
LARGE_INTEGER = 2**52


@dataclass
class EncodedTable:
    """One array for each column of the schema that is in use, under its index.

    Categories are codes. Numbers, times and the ranks of ordinals are floats with NaN for missing
    values, or integers that are masked there.
    """

    schema: Schema
    n_rows: int
    columns: dict[int, Array]
    # Replaces `columns` when the user's array already has the schema's numeric columns in order.
    matrix: Array | None = None

    def get_column(self, index: int) -> Array:
        return self.columns[index] if self.matrix is None else self.matrix[:, index]

    def take(self, rows: Array | slice) -> EncodedTable:
        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        columns = {index: values[rows] for index, values in self.columns.items()}
        return EncodedTable(self.schema, n_rows, columns, None if self.matrix is None else self.matrix[rows])


def concatenate_values(chunks: list[Array]) -> Array:
    if len({chunk.dtype.kind == "f" for chunk in chunks}) > 1:
        return np.concatenate(list(map(as_float64, chunks)))
    values = np.concatenate([np.ma.getdata(chunk) for chunk in chunks])
    if any(map(np.ma.is_masked, chunks)):
        return np.ma.MaskedArray(values, np.concatenate([np.ma.getmaskarray(chunk) for chunk in chunks]))
    return values


def find_origin(values: Array) -> int:
    """Return the first value if it is a large integer, and otherwise 0. `as_float64` subtracts it."""
    integers = np.ma.compressed(values) if values.dtype.kind in "iu" else values[:0]
    return int(integers[0]) if len(integers) and abs(int(integers[0])) >= LARGE_INTEGER else 0


def as_float64(values: Array, origin: int = 0) -> Array:
    """Return an ordered column minus `origin`, with NaN for missing values."""
    data = np.ma.getdata(values)
    floats = np.require(data, np.float64, ["C", "W"])
    if origin:
        floats = floats - float(origin)
        if data.dtype.kind != "f":
            exact_offsets = (data.astype(np.uint64) - np.uint64(origin % 2**64)).view(np.int64)
            floats = np.where(np.abs(floats) < 2**62, exact_offsets, floats)
    return np.where(np.ma.getmask(values), np.nan, floats) if np.ma.is_masked(values) else floats


@dataclass
class TrainingData:
    """Rows with their classes and weights."""

    table: EncodedTable
    labels: Array  # uint16: indices in the schema's classes
    # Positive int64s, or empty if every row counts once.
    weights: Array = field(default_factory=lambda: NO_WEIGHTS)
    # The weight of an average row if weights are relative; None if they are frequencies.
    relative_count_per_row: float | None = None
    source_rows: Array | None = None  # each row's index in the user's table, if some were dropped
    n_source_rows: int = 0
    mean_weight: float | None = None  # of the user's weights, unless they are frequencies

    @property
    def count_per_row(self) -> float:
        """The weight that counts as one row."""
        return self.relative_count_per_row or 1.0

    @property
    def n_classes(self) -> int:
        return len(self.table.schema.target.categories)

    def take(self, rows: Array | slice) -> TrainingData:
        weights = self.weights[rows] if len(self.weights) else NO_WEIGHTS
        return replace(self, table=self.table.take(rows), labels=self.labels[rows], weights=weights)

    @staticmethod
    def stack(batches: list[TrainingData], consume: bool = False) -> TrainingData:
        """Concatenate `batches`. With `consume`, their columns are removed one by one, to save memory."""
        get_column = dict.pop if consume else dict.__getitem__
        columns = {
            index: concatenate_values([get_column(batch.table.columns, index) for batch in batches])
            for index in list(batches[0].table.columns)
        }
        labels = np.concatenate([batch.labels for batch in batches])
        weights = np.concatenate([batch.weights for batch in batches])
        return TrainingData(
            EncodedTable(batches[0].table.schema, len(labels), columns),
            labels,
            weights,
            batches[-1].relative_count_per_row,
        )

    def count_classes(self, groups: Array | None = None, n_groups: int = 1) -> Array:
        """Return the weighted class counts, int64 (n_groups, n_classes). `groups` has each row's group."""
        bins = self.labels if groups is None else groups.astype(np.int64) * self.n_classes + self.labels
        if len(self.weights):
            counts = np.zeros(n_groups * self.n_classes, np.int64)
            np.add.at(counts, bins, self.weights)
        else:
            counts = count_occurrences(bins, n_groups * self.n_classes)
        return counts.reshape(n_groups, self.n_classes)
