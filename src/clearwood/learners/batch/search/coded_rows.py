"""The rows of the search, with a small integer code for every value."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clearwood.data.column_views import MISSING_KEY
from clearwood.data.table import NO_WEIGHTS, TrainingData
from clearwood.learners.batch.entries import EntryLayout, make_entry_layout, make_row_entries
from clearwood.learners.batch.histograms import CODED_COLUMN_DTYPE, MAX_UINT8_CODES, CodedColumns
from clearwood.learners.batch.sorting import compute_keys
from clearwood.tree.evidence import MAX_LOW_CARDINALITY
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

_MAX_BINS = MAX_UINT8_CODES - 1
_MIN_CATEGORY_ROWS = 5


@dataclass(frozen=True)
class CodedRows:
    """Code 0 is the missing value. The other codes of a numeric column are quantile bins, in order.

    A "column" of the search is an index into `group`, and `table_columns` maps it to the table's.
    """

    group: CodedColumns
    table_columns: Array  # int64 (columns,)
    labels: Array  # uint16 (rows,)
    weights: Array  # int64 (rows,); empty if every row counts once
    n_classes: int

    @cached_property
    def layout(self) -> EntryLayout:
        return make_entry_layout(len(self.labels), self.n_classes)

    @cached_property
    def entries(self) -> Array:
        return make_row_entries(self.labels, self.layout)

    @cached_property
    def row_weights(self) -> Array:
        """The weight of every row, also if `weights` is empty."""
        return self.weights if len(self.weights) else np.ones(len(self.labels), np.int64)

    def with_rows(self, codes: Array, labels: Array, weights: Array) -> CodedRows:
        """Return other rows of the same columns."""
        group = CodedColumns(np.ascontiguousarray(codes), self.group.columns)
        return replace(self, group=group, labels=labels, weights=weights)


def encode_rows(data: TrainingData, threads: Threads) -> CodedRows:
    """Code every column of `data`."""
    table = data.table
    table_columns = sorted(table.columns)

    def encode_column(index: int) -> tuple[Array, int, bool]:
        column = table.schema.columns[index]
        is_ordered = column.column_type != "category"
        if is_ordered:
            codes = _assign_bins(compute_keys(table.columns[index]))
        elif len(column.categories) > MAX_LOW_CARDINALITY:
            codes = _merge_rare_categories(table.columns[index])
        else:
            codes = table.columns[index]
        return codes, int(codes.max()) + 1, is_ordered

    encoded = threads.map(encode_column, table_columns, table.n_rows * len(table_columns))
    columns = np.array(
        [(index, n_codes, is_ordered) for index, (_, n_codes, is_ordered) in enumerate(encoded)],
        CODED_COLUMN_DTYPE,
    )
    dtype = np.uint8 if columns["n_codes"].max() <= MAX_UINT8_CODES else np.uint32
    codes = np.stack([codes for codes, _, _ in encoded], dtype=dtype, casting="unsafe")
    weights = NO_WEIGHTS if (data.weights == 1).all() else data.weights
    return CodedRows(
        CodedColumns(codes, columns), np.array(table_columns), data.labels, weights, data.n_classes
    )


def _assign_bins(keys: Array) -> Array:
    """Return the bin of each of `keys`, from 1, or 0 if it is missing. With few values, each has a bin."""
    distinct_keys, ranks, counts = np.unique(keys, return_inverse=True, return_counts=True)
    n_missing_keys = int(distinct_keys[0] == MISSING_KEY)
    counts = counts[n_missing_keys:]
    bins = np.arange(len(counts))
    if len(counts) > _MAX_BINS:
        # A frequent value must not use up the bins of the others.
        counts = np.minimum(counts, counts.sum() // _MAX_BINS + 1)
        bins = (np.cumsum(counts) - counts) * _MAX_BINS // counts.sum()
    return np.concatenate((np.zeros(n_missing_keys), bins + 1)).astype(np.uint8)[ranks]


def _merge_rare_categories(codes: Array) -> Array:
    """Return `codes` with one code for all rare categories, whose rows a subset could otherwise memorize."""
    is_frequent = np.bincount(codes) >= _MIN_CATEGORY_ROWS
    is_frequent[0] = False
    new_codes = np.where(is_frequent, np.cumsum(is_frequent) + 1, 1)
    new_codes[0] = 0
    return new_codes[codes]
