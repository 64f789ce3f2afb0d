"""The training rows that a trie stores. Duplicate rows are merged into one weighted case."""

from dataclasses import dataclass, replace

import numpy as np

from clearwood.data.hashing import hash_rows
from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable, TrainingData, concatenate_values
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads


@dataclass
class Cases:
    table: EncodedTable
    labels: Array  # uint16
    weights: Array  # float64, in units of one row
    first_rows: Array  # int64: the index of each case's first occurrence in the training data
    has_frequency_weights: bool = True  # False if the weights are relative

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def n_classes(self) -> int:
        return len(self.table.schema.target.categories)

    def count_classes(self) -> Array:
        """Return the total weight of each class."""
        return np.bincount(self.labels, self.weights, self.n_classes)

    def take(self, rows: Array | slice) -> Cases:
        return Cases(
            table=self.table.take(rows),
            labels=self.labels[rows],
            weights=self.weights[rows],
            first_rows=self.first_rows[rows],
            has_frequency_weights=self.has_frequency_weights,
        )

    def deduplicate(self, threads: Threads) -> Cases:
        """Return the distinct cases with their summed weights, sorted by hash and so in random order."""
        hashes = hash_rows(TrainingData(self.table, self.labels), threads)
        order = np.argsort(hashes)
        hashes = hashes[order]
        group_starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
        rows = order[group_starts]
        columns = self.table.columns
        arrays = threads.map(lambda values: values[rows], columns.values(), len(rows) * len(columns))
        return Cases(
            table=EncodedTable(self.table.schema, len(rows), dict(zip(columns, arrays, strict=True))),
            labels=self.labels[rows],
            weights=np.add.reduceat(self.weights[order], group_starts),
            first_rows=np.minimum.reduceat(self.first_rows[order], group_starts),
            has_frequency_weights=self.has_frequency_weights,
        )


def make_cases(data: TrainingData, threads: Threads) -> Cases:
    """Return the distinct rows of `data`."""
    n_rows = data.table.n_rows
    cases = Cases(
        table=data.table,
        labels=data.labels,
        weights=data.weights.astype(np.float64) if len(data.weights) else np.ones(n_rows),
        first_rows=np.arange(n_rows) if data.source_rows is None else data.source_rows,
        has_frequency_weights=data.relative_count_per_row is None,
    )
    # The weights are summed while they are still integers, so that row order cannot change the sums.
    cases = cases.deduplicate(threads)
    return replace(cases, weights=cases.weights / data.count_per_row)


def concatenate_cases(chunks: list[Cases], schema: Schema) -> Cases:
    """Concatenate `chunks` under `schema`. A column that a chunk lacks is filled with missing values."""
    columns = {
        index: _concatenate_column(chunks, index, column.column_type)
        for index, column in enumerate(schema.columns)
        if column.column_type != "ignored"
    }
    labels = np.concatenate([chunk.labels for chunk in chunks])
    return Cases(
        table=EncodedTable(schema, len(labels), columns),
        labels=labels,
        weights=np.concatenate([chunk.weights for chunk in chunks]),
        first_rows=np.concatenate([chunk.first_rows for chunk in chunks]),
        has_frequency_weights=all(chunk.has_frequency_weights for chunk in chunks),
    )


def _concatenate_column(chunks: list[Cases], column_index: int, column_type: str) -> Array:
    arrays = [chunk.table.columns.get(column_index) for chunk in chunks]
    dtype = next((array.dtype for array in arrays if array is not None), np.dtype(np.float64))
    missing_value: Array
    if column_type == "category":
        missing_value = np.zeros(1, dtype)
    elif dtype.kind == "f":
        missing_value = np.full(1, np.nan)
    else:
        missing_value = np.ma.MaskedArray(np.zeros(1, dtype), mask=True)
    return concatenate_values(
        [
            missing_value.repeat(len(chunk)) if array is None else array
            for chunk, array in zip(chunks, arrays, strict=True)
        ]
    )
