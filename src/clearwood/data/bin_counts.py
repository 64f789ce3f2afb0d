"""Counting the rows of an encoded table by bin, for several columns in one pass."""

from collections.abc import Mapping
from itertools import accumulate, pairwise

import numpy as np

from clearwood.data.column_views import (
    TILE_ROWS,
    ColumnViews,
    KeyTile,
    convert_integer_key_to_float,
    convert_key_to_float_bits,
    is_float_type,
    load_keys,
    make_key_tile,
)
from clearwood.data.schema import Column, Schema
from clearwood.data.table import NO_WEIGHTS, EncodedTable, TrainingData
from clearwood.utils.arrays import Array, Record
from clearwood.utils.jit import kernel, subroutine

MISSING_BIN = 0
_LAYOUT = np.dtype([(name, "i8") for name in ("first_bin", "first_edge", "n_edges", "is_categorical")])


def count_bins(column: Column, edges: Array) -> int:
    return column.unseen_code + 1 if column.is_categorical else len(edges) + 2


class BinCounter:
    """Counts the columns in `edges_by_column`, which has the ascending bin edges under each index.

    In every column, bin 0 has the missing values. A categorical column has no edges, and its bins are its
    codes. In any other, bin i has the values above edge i - 2, up to and including edge i - 1.
    """

    def __init__(self, schema: Schema, edges_by_column: Mapping[int, Array]) -> None:
        self.column_indices = list(edges_by_column)
        columns = [schema.columns[index] for index in edges_by_column]
        all_edges = list(edges_by_column.values())
        edge_counts = list(map(len, all_edges))
        self._bin_offsets = list(accumulate(map(count_bins, columns, all_edges, strict=True), initial=0))
        self._edges = np.concatenate([np.empty(0), *all_edges])
        edge_offsets = accumulate(edge_counts, initial=0)
        are_categorical = [column.is_categorical for column in columns]
        layouts = zip(self._bin_offsets, edge_offsets, edge_counts, are_categorical, strict=False)
        self._layouts = np.array(list(layouts), _LAYOUT)

    @property
    def n_bins(self) -> int:
        return self._bin_offsets[-1]

    def count_rows(self, table: EncodedTable, weights: Array = NO_WEIGHTS) -> Array:
        """Return the total weight in each bin of each column, concatenated, in the dtype of `weights`."""
        counts = np.zeros(self.n_bins, weights.dtype)
        column_views = ColumnViews([table.get_column(index) for index in self.column_indices])
        _count_columns(
            views=column_views.views,
            layouts=self._layouts,
            edges=self._edges,
            n_rows=table.n_rows,
            weights=np.require(weights, requirements=["C", "W"]),
            tile=make_key_tile(),
            values=np.empty(TILE_ROWS),
            counts=counts,
        )
        return counts

    def count_training_rows(self, data: TrainingData) -> Array:
        return self.count_rows(data.table, data.weights)

    def split_counts(self, counts: Array) -> dict[int, Array]:
        """Return the result of `count_rows` by column index."""
        ranges = zip(self.column_indices, pairwise(self._bin_offsets), strict=True)
        return {index: counts[start:end] for index, (start, end) in ranges}


@kernel
def _count_columns(
    views: Array,
    layouts: Array,
    edges: Array,
    n_rows: int,
    weights: Array,
    tile: KeyTile,
    values: Array,
    counts: Array,
) -> None:
    """Add the rows of `views`, COLUMN_VIEW (columns,), to `counts`. `layouts` is _LAYOUT (columns,).

    `weights` is (rows,) or empty. `tile` and `values`, float64 (TILE_ROWS,), are buffers.
    """
    for start in range(0, n_rows, TILE_ROWS):
        tile_values = values[: min(n_rows - start, TILE_ROWS)]
        tile_weights = weights[start : start + TILE_ROWS]
        for column in range(len(views)):
            layout = layouts[column]
            column_edges = edges[layout["first_edge"] : layout["first_edge"] + layout["n_edges"]]
            column_counts = counts[layout["first_bin"] :]
            _load_floats(views[column], start, tile, tile_values)
            if not (layout["is_categorical"] or len(weights)):
                _count_between_edges(tile_values, column_edges, column_counts)
                continue
            bins = tile.keys
            _find_bins(tile_values, column_edges, layout["is_categorical"], bins)
            for row in range(len(tile_values)):
                column_counts[np.uint64(bins[row])] += tile_weights[row] if len(weights) else 1


@subroutine
def _load_floats(view: Record, first_row: int, tile: KeyTile, values: Array) -> None:
    """Fill `values` from the column `view`, starting at `first_row`, with NaN for missing values."""
    keys, null_mask = tile
    value_type = view["value_type"]
    has_missing = load_keys(view, first_row, len(values), tile)
    if is_float_type(value_type):
        for row in range(len(values)):
            values[row] = np.int64(convert_key_to_float_bits(keys[row])).view(np.float64)
    else:
        for row in range(len(values)):
            values[row] = convert_integer_key_to_float(keys[row], value_type)
    for row in range(len(values) if has_missing else 0):
        values[row] = np.nan if null_mask[row] else values[row]


@subroutine
def _count_between_edges(values: Array, edges: Array, counts: Array) -> None:
    """Add `values` to `counts`. One comparison for each edge is vectorized, which a search is not."""
    n_remaining = 0
    for row in range(len(values)):
        n_remaining += not np.isnan(values[row])
    counts[MISSING_BIN] += len(values) - n_remaining
    for index in range(len(edges)):
        edge = edges[index]
        n_above = 0
        for row in range(len(values)):
            n_above += values[row] > edge
        counts[index + 1] += n_remaining - n_above
        n_remaining = n_above
    counts[len(edges) + 1] += n_remaining


@subroutine
def _find_bins(values: Array, edges: Array, is_categorical: int, bins: Array) -> None:
    """Write the bin of each of `values` to `bins`, int64 (TILE_ROWS,)."""
    if is_categorical:
        for row in range(len(values)):
            bins[row] = np.int32(MISSING_BIN if np.isnan(values[row]) else values[row])
        return
    for row in range(len(values)):
        bins[row] = not np.isnan(values[row])
    for edge in edges:
        for row in range(len(values)):
            bins[row] += values[row] > edge
