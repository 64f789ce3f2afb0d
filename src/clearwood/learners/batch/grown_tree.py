"""The tree that growth produces, whose splits have boundary ids in place of thresholds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clearwood.data.schema import Schema
from clearwood.learners.batch.splits import MISSING_LEFT, MISSING_UNSEEN
from clearwood.tree.nodes import EXACT_FLOAT_LIMIT, TreeStructure
from clearwood.tree.thresholds import compute_float_midpoints, compute_integer_midpoint
from clearwood.utils.arrays import Array, sum_rows

# Maps a column, and boundary ids from the "low" or "high" field of its splits, to the column's values.
type ValueLookup = Callable[[int, Array], Array]


@dataclass(kw_only=True)
class GrownTree:
    """One or more trees in breadth-first order, roots first. A right child follows its left sibling."""

    counts: Array  # int64 (nodes, classes)
    left: Array  # int64 (nodes,): the left child's index; -1 at a leaf
    splits: Array  # SPLIT (nodes,)
    subset_starts: Array  # int64 (nodes + 1,)
    subset_codes: Array  # int32
    look_up_values: ValueLookup


def resolve_splits(grown: GrownTree, schema: Schema) -> TreeStructure:
    """Return the splits of `grown` as conditions on the original values.

    At a node that had no missing values in training, they go to the larger child.
    """
    columns = grown.splits["column"].astype(np.int64)
    thresholds, remainders = _compute_thresholds(grown, columns, schema)
    node_sizes = sum_rows(grown.counts)
    is_left_larger = node_sizes[grown.left] > node_sizes[grown.left + 1]
    directions = grown.splits["missing_direction"]
    missing_left = np.where(directions == MISSING_UNSEEN, is_left_larger, directions == MISSING_LEFT)
    return TreeStructure(
        left=grown.left,
        column=columns,
        threshold=thresholds,
        threshold_remainder=remainders,
        missing_left=missing_left & (grown.left >= 0),
        subset_starts=grown.subset_starts,
        subset_codes=grown.subset_codes,
    )


def _compute_thresholds(grown: GrownTree, columns: Array, schema: Schema) -> tuple[Array, Array]:
    """Return the `threshold` and `threshold_remainder` arrays of a `TreeStructure`."""
    bounds = np.full((len(columns), 2), np.nan)
    integer_thresholds: dict[int, int] = {}
    split_nodes = np.flatnonzero(columns >= 0)
    sort_keys = columns[split_nodes].astype(np.min_scalar_type(len(schema.columns)))
    split_nodes = split_nodes[sort_keys.argsort(kind="stable")]
    boundary_ids = np.column_stack((grown.splits["low"][split_nodes], grown.splits["high"][split_nodes]))
    split_counts = np.bincount(sort_keys)
    ends = split_counts.cumsum().tolist()
    for index in split_counts.nonzero()[0].tolist():
        column = schema.columns[index]
        if column.column_type == "category":
            continue
        splits = slice(ends[index - 1] if index else 0, ends[index])
        nodes = split_nodes[splits]
        values = grown.look_up_values(index, boundary_ids[splits].reshape(-1)).reshape(-1, 2)
        if isinstance(values, np.ma.MaskedArray):
            # The other splits separate the missing values from all the rest.
            has_threshold = ~np.ma.getmaskarray(values)[:, 0]
            nodes = nodes[has_threshold]
            values = values.data[has_threshold]
        bounds[nodes] = values
        if values.dtype.kind != "f":
            is_large = np.maximum(-bounds[nodes, 0], bounds[nodes, 1]) >= EXACT_FLOAT_LIMIT / 2
            for position in np.flatnonzero(is_large | (column.time_unit is not None)):
                low, high = values[position].tolist()
                integer_thresholds[nodes[position]] = compute_integer_midpoint(low, high, column)
    thresholds = compute_float_midpoints(bounds[:, 0].copy(), bounds[:, 1].copy())
    remainders = np.zeros(len(columns), np.int64)
    for node, threshold in integer_thresholds.items():
        thresholds[node] = threshold
        remainders[node] = threshold - int(float(threshold))
    return thresholds, remainders
