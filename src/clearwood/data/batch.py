"""A block of rows. Its columns are converted to column arrays only when they are requested."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearwood.data.arrays import ColumnArray, RowSelection, make_null_array
from clearwood.utils.arrays import Array


class Batch(ABC):
    names: list[str]
    n_rows: int
    matrix: Array | None = None  # the whole batch, if it is one array of floats

    @abstractmethod
    def get_column(self, index: int) -> ColumnArray: ...

    def get_single_row(self, indices: Sequence[int]) -> list[Any] | None:
        """Return columns `indices` of the only row as Python values, if that is faster than `get_column`."""
        return None

    def take(self, rows: RowSelection) -> Batch:
        return BatchView(self, self.names, range(len(self.names)), rows)

    def select(self, names: list[str], indices: Sequence[int | None]) -> Batch:
        """Return the columns at `indices` under `names`. An index of None gives a column of nulls."""
        return BatchView(self, names, indices, None)

    def filter_columns(self, predicate: Callable[[str], bool]) -> Batch:
        """Return the columns whose names satisfy `predicate`."""
        indices = [index for index, name in enumerate(self.names) if predicate(name)]
        if len(indices) == len(self.names):
            return self
        return self.select([self.names[index] for index in indices], indices)

    def locate(self, row: int) -> str:
        """Return the position of a row in its source, for a message."""
        return f"row {row}"


class ArrayBatch(Batch):
    """Columns that have already been converted."""

    def __init__(self, names: list[str], arrays: Sequence[ColumnArray], n_rows: int) -> None:
        self.names = names
        self.arrays = arrays
        self.n_rows = n_rows

    def get_column(self, index: int) -> ColumnArray:
        return self.arrays[index]


class BatchView(Batch):
    """The columns `indices` and the `rows` of `parent`, without a copy."""

    def __init__(
        self, parent: Batch, names: list[str], indices: Sequence[int | None], rows: RowSelection | None
    ) -> None:
        self.parent = parent
        self.names = names
        self.indices = indices
        self.rows = rows
        self.n_rows = parent.n_rows if rows is None else count_selected_rows(rows, parent.n_rows)

    def get_column(self, index: int) -> ColumnArray:
        parent_index = self.indices[index]
        if parent_index is None:
            return make_null_array(self.n_rows)
        array = self.parent.get_column(parent_index)
        return array if self.rows is None else array.take(self.rows)

    def locate(self, row: int) -> str:
        if isinstance(self.rows, slice):
            row = range(self.parent.n_rows)[self.rows][row]
        elif self.rows is not None:
            row = int(self.rows[row])
        return self.parent.locate(row)


def count_selected_rows(rows: RowSelection, n_rows: int) -> int:
    return len(range(n_rows)[rows]) if isinstance(rows, slice) else len(rows)


@dataclass
class LabeledBatch:
    """A batch that is split into features, labels and weights."""

    features: Batch
    labels: ColumnArray
    weights: Array | None  # float64
    first_row: int  # the index in the dataset of the source batch's first row
    n_source_rows: int
    source_rows: Array | None = None  # the index of each row in the source batch, if some were dropped

    def take(self, rows: Array) -> LabeledBatch:
        return LabeledBatch(
            self.features.take(rows),
            self.labels.take(rows),
            None if self.weights is None else self.weights[rows],
            self.first_row,
            self.n_source_rows,
            rows if self.source_rows is None else self.source_rows[rows],
        )

    def list_source_rows(self) -> Array:
        """Return the index in the dataset of each row."""
        rows = np.arange(self.n_source_rows) if self.source_rows is None else self.source_rows
        return self.first_row + rows

    def drop(self, mask: Array) -> LabeledBatch:
        """Return the batch without the rows where `mask` is True."""
        return self.take(np.flatnonzero(~mask)) if mask.any() else self
