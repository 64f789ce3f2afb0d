"""Batch prediction: finding the leaf of every row of a table."""

import math
from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable
from clearwood.tree.nodes import EXACT_FLOAT_LIMIT, Threshold, TreeStructure
from clearwood.utils.arrays import Array, Record
from clearwood.utils.jit import allocate_on_stack, inlined, kernel, prefetch
from clearwood.utils.threads import Threads

# Every numeric condition is `value * sign <= bound`, which is false for a missing value. A node that sends
# missing values left therefore stores the condition for going right.
_PACKED_NODE = np.dtype(
    [
        ("bound", "f8"),
        ("sign", "f8"),
        ("children", "u4", 2),  # if the condition is false, and if it is true; at a leaf, the leaf itself
        ("offset", "u8"),  # of the split's column, from the first value of a row
    ]
)
# Smaller category codes have a bit in a uint64 mask. This bit is never set.
_MASK_CODE_LIMIT = 63
_N_LANES = 12
_PREFETCH_ROWS = 48
_LEVELS_PER_ROUND = 5
_BLOCK_ELEMENTS = 2**18
_MIN_BLOCK_ROWS = 2048
_ZERO_COPY_BLOCK_ROWS = 2**15
# Keeps the columns of a block out of each other's cache sets.
_COLUMN_PADDING = 8


class PackedSubsets(NamedTuple):
    masks: Array  # uint64 (nodes,): a bit for each small code that goes left; empty if no node has a subset
    has_large_codes: Array  # bool (nodes,): the subset has codes that its mask cannot represent
    starts: Array  # int64 (nodes + 1,)
    codes: Array  # int32


class TreePredictor:
    """A tree's splits, packed for one kernel that compares float64 values.

    If float64 cannot represent a column's thresholds exactly, both they and the column's values are
    replaced by their ranks among those thresholds.
    """

    def __init__(self, structure: TreeStructure, schema: Schema) -> None:
        self.used_columns = structure.list_used_columns()
        self._depth = structure.compute_depth()
        thresholds, self._large_thresholds = _rank_large_thresholds(structure)

        # The extra element serves column -1, at a leaf.
        is_categorical = np.array([column.column_type == "category" for column in schema.columns] + [False])
        is_categorical_split = is_categorical[structure.column]
        self.subsets = _pack_subsets(structure, is_categorical_split)

        # A row-major matrix is read in place. Other tables are copied to column-major blocks.
        self._matrix_nodes = _pack_nodes(structure, thresholds, is_categorical_split)
        self.block_rows = max(_BLOCK_ELEMENTS // max(len(self.used_columns), 1), _MIN_BLOCK_ROWS)
        self._column_stride = self.block_rows + _COLUMN_PADDING
        self.block_nodes = self._matrix_nodes.copy()
        block_columns = np.searchsorted(self.used_columns, structure.column)
        self.block_nodes["offset"] = block_columns * self._column_stride

    def find_leaves(self, table: EncodedTable, threads: Threads, roots: Array | int = 0) -> Array:
        """Return the index of the leaf that each row of `table` reaches from its node in `roots`."""
        return self.predict(table, np.arange(len(self._matrix_nodes)), threads, roots)

    def predict(
        self, table: EncodedTable, node_outputs: Array, threads: Threads, roots: Array | int = 0
    ) -> Array:
        """Return the element of `node_outputs` at the leaf of each row of `table`."""
        row_roots = np.broadcast_to(roots, table.n_rows)
        if not self.used_columns:
            return node_outputs[row_roots]
        predictions = np.empty((table.n_rows, *node_outputs.shape[1:]), node_outputs.dtype)
        matrix = table.matrix
        is_zero_copy = matrix is not None and matrix.flags.c_contiguous and not self._large_thresholds
        block_rows = _ZERO_COPY_BLOCK_ROWS if is_zero_copy else self.block_rows

        def predict_block(_: int, start: int) -> None:
            rows = slice(start, min(start + block_rows, table.n_rows))
            if matrix is not None and is_zero_copy:
                values = matrix[rows].reshape(-1)
                row_stride = matrix.shape[1]
                packed_nodes = self._matrix_nodes
            else:
                values = self.copy_block(table, rows).reshape(-1)
                row_stride = 1
                packed_nodes = self.block_nodes
            values.flags.writeable = False  # One compiled signature then serves read-only input too.
            row_nodes = row_roots[rows].copy()
            _traverse_tree(values, row_stride, packed_nodes, self._depth, self.subsets, row_nodes)
            np.take(node_outputs, row_nodes, axis=0, out=predictions[rows], mode="clip")

        threads.run(predict_block, range(0, table.n_rows, block_rows), table.n_rows)
        return predictions

    def copy_block(self, table: EncodedTable, rows: slice) -> Array:
        """Return `rows` of `table` as float64 (used columns, column stride), with NaN for missing values."""
        block = np.empty((len(self.used_columns), self._column_stride))
        for index, column in enumerate(self.used_columns):
            values = table.columns[column][rows] if table.matrix is None else table.matrix[rows, column]
            floats = block[index, : len(values)]
            if column in self._large_thresholds:
                floats[:] = _count_thresholds_below(self._large_thresholds[column], np.ma.getdata(values))
            else:
                floats[:] = values
            if type(values) is not np.ndarray and np.ma.is_masked(values):
                np.putmask(floats, np.ma.getmask(values), np.nan)
        return block


def _rank_large_thresholds(structure: TreeStructure) -> tuple[Array, dict[int, list[Threshold]]]:
    """Return each node's threshold, or its rank if its column has one that is too large for float64.

    Also return the sorted exact thresholds of each such column.
    """
    thresholds = structure.threshold.copy()
    large_thresholds = {}
    for column in set(structure.column[np.abs(thresholds) >= EXACT_FLOAT_LIMIT].tolist()):
        nodes = np.flatnonzero((structure.column == column) & ~np.isnan(thresholds))
        exact_thresholds = [structure.get_exact_threshold(node) for node in nodes.tolist()]
        large_thresholds[column] = sorted(set(exact_thresholds))
        thresholds[nodes] = [bisect_left(large_thresholds[column], exact) for exact in exact_thresholds]
    return thresholds, large_thresholds


def _count_thresholds_below(thresholds: list[Threshold], values: Array) -> Array:
    """Return how many of the sorted `thresholds` are less than each of `values`, compared exactly."""
    if values.dtype.kind == "f":
        float_thresholds = list(map(_round_down_to_float, thresholds))
        ranks = np.searchsorted(float_thresholds, values.astype(np.float64))
        return np.where(np.isnan(values), np.nan, ranks)
    bounds = np.iinfo(values.dtype)
    start = bisect_left(thresholds, bounds.min)
    end = bisect_right(thresholds, bounds.max)
    integer_thresholds = np.array(list(map(math.floor, thresholds[start:end])), values.dtype)
    return start + np.searchsorted(integer_thresholds, values)


def _round_down_to_float(threshold: Threshold) -> float:
    nearest = float(threshold)
    return nearest if nearest <= threshold else math.nextafter(nearest, -math.inf)


def _pack_nodes(structure: TreeStructure, thresholds: Array, is_categorical_split: Array) -> Array:
    packed_nodes = np.zeros(len(thresholds), _PACKED_NODE)
    is_negated = structure.missing_left & ~is_categorical_split
    packed_nodes["sign"] = np.where(is_negated, -1, 1)
    negated_bounds = np.where(np.isnan(thresholds), np.inf, np.nextafter(-thresholds, -np.inf))
    packed_nodes["bound"] = np.where(is_negated, negated_bounds, thresholds)
    child_if_false = np.where(is_negated, structure.left, structure.left + 1)
    child_if_true = np.where(is_negated, structure.left + 1, structure.left)
    children = np.column_stack((child_if_false, child_if_true))
    node_indices = np.arange(len(packed_nodes))
    packed_nodes["children"] = np.where(structure.left[:, None] < 0, node_indices[:, None], children)
    packed_nodes["offset"] = np.maximum(structure.column, 0)
    return packed_nodes


def _pack_subsets(structure: TreeStructure, is_categorical_split: Array) -> PackedSubsets:
    masks = (is_categorical_split & structure.missing_left).astype(np.uint64)  # Code 0 is the missing value.
    code_nodes = np.repeat(np.arange(len(masks)), np.diff(structure.subset_starts))
    is_small = structure.subset_codes < _MASK_CODE_LIMIT
    np.add.at(masks, code_nodes[is_small], np.uint64(1) << structure.subset_codes[is_small].astype(np.uint64))
    return PackedSubsets(
        masks=masks if is_categorical_split.any() else masks[:0],
        has_large_codes=np.bincount(code_nodes[~is_small], minlength=len(masks)) > 0,
        starts=structure.subset_starts.copy(),
        codes=structure.subset_codes.copy(),
    )


@kernel
def _traverse_tree(
    values: Array,
    row_stride: int,
    packed_nodes: Array,
    depth: int,
    subsets: PackedSubsets,
    row_nodes: Array,
) -> None:
    """Replace each row's root in `row_nodes`, int64 (rows,), by its leaf.

    `values` is a flat float array, in which row i starts at i * `row_stride`. `packed_nodes` is _PACKED_NODE
    (nodes,). Each of _N_LANES lanes holds one row. The lanes move down a level in turn and without branches,
    so that their loads overlap. After each round of levels, a lane whose row has reached its leaf starts the
    next row.
    """
    lane_rows = allocate_on_stack(_N_LANES)
    lane_offsets = allocate_on_stack(_N_LANES)  # of each row in `values`
    lane_nodes = allocate_on_stack(_N_LANES)
    last_row = len(row_nodes) - 1
    for lane in range(_N_LANES):
        lane_rows[lane] = min(lane, last_row)
        lane_offsets[lane] = min(lane, last_row) * row_stride
        lane_nodes[lane] = row_nodes[lane_rows[lane]]
    n_started_rows = _N_LANES
    n_active_lanes = 1
    levels_per_round = depth if depth <= 2 * _LEVELS_PER_ROUND else _LEVELS_PER_ROUND
    while n_active_lanes:
        for _ in range(levels_per_round):
            if len(subsets.masks):
                for lane in range(_N_LANES):
                    packed_node = packed_nodes[lane_nodes[lane]]
                    value = values[lane_offsets[lane] + packed_node["offset"]]
                    outcome = is_in_bound(value, packed_node)
                    outcome |= is_in_subset(value, lane_nodes[lane], subsets)
                    lane_nodes[lane] = packed_node["children"][outcome]
            else:
                for lane in range(_N_LANES):
                    packed_node = packed_nodes[lane_nodes[lane]]
                    value = values[lane_offsets[lane] + packed_node["offset"]]
                    lane_nodes[lane] = packed_node["children"][is_in_bound(value, packed_node)]
        if levels_per_round == depth and n_started_rows + _N_LANES <= len(row_nodes):
            # Every lane has reached a leaf and gets a new row, so nothing needs a test.
            for lane in range(_N_LANES):
                row_nodes[lane_rows[lane]] = lane_nodes[lane]
                lane_rows[lane] = n_started_rows
                lane_offsets[lane] = n_started_rows * row_stride
                lane_nodes[lane] = row_nodes[np.uint64(n_started_rows)]
                _prefetch_row(values, n_started_rows + _PREFETCH_ROWS, row_stride)
                n_started_rows += 1
            continue
        n_active_lanes = 0
        for lane in range(_N_LANES):
            row = lane_rows[lane]
            node = lane_nodes[lane]
            row_nodes[row] = node
            is_leaf = packed_nodes[node]["children"][0] == node
            starts_next_row = is_leaf & (n_started_rows <= last_row)
            next_row = np.uint64(min(n_started_rows, last_row))
            next_root = np.uint64(row_nodes[next_row])
            _prefetch_row(values, n_started_rows + _PREFETCH_ROWS, row_stride)
            row = next_row if starts_next_row else row
            node = next_root if starts_next_row else node
            lane_rows[lane] = row
            lane_offsets[lane] = row * np.uint64(row_stride)
            lane_nodes[lane] = node
            n_started_rows += starts_next_row
            n_active_lanes += starts_next_row | (not is_leaf)


@inlined
def _prefetch_row(values: Array, row: int, row_stride: int) -> None:
    prefetch(values, row * row_stride)
    prefetch(values, row * row_stride + row_stride // 2)


@inlined
def is_in_bound(value: float, packed_node: Record) -> np.uint64:
    return np.uint64(value * packed_node["sign"] <= packed_node["bound"])


@inlined
def is_in_subset(code: float, node: np.uint64, subsets: PackedSubsets) -> np.uint64:
    if subsets.has_large_codes[node] and code > 0:
        return contains_code(subsets.codes, subsets.starts[node], subsets.starts[node + np.uint64(1)], code)
    bit = np.uint64(np.int64(code if abs(code) < _MASK_CODE_LIMIT else _MASK_CODE_LIMIT) & 63)
    return subsets.masks[node] >> bit & np.uint64(1)


@inlined
def contains_code(codes: Array, start: int, end: int, code: float) -> np.uint64:
    """Return 1 if `code` is in the sorted, non-empty `codes[start:end]`, by a branchless binary search."""
    size = end - start
    while size > 1:
        half = size >> 1
        start += half * (codes[np.uint64(start + half)] <= code)
        size -= half
    return np.uint64(codes[np.uint64(start)] == code)
