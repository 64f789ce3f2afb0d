"""Trees over coded rows in which a node may have several alternative splits, and their construction."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clearwood.learners.batch.entries import EntryLayout, unpack_label, unpack_row, unpack_rows
from clearwood.learners.batch.search.coded_rows import CodedRows
from clearwood.tree.predictor import contains_code
from clearwood.utils.arrays import Array, Integer, Record
from clearwood.utils.jit import inlined, kernel

CODED_SPLIT = np.dtype(
    [
        ("bits", "f8"),
        ("column", "i8"),
        ("threshold", "i8"),  # the largest code of a numeric column that goes left; 0 if categorical
        ("subset_start", "i8"),  # the range of the categories that go left, in an array of subset codes
        ("subset_end", "i8"),
        ("missing_left", "?"),
    ],
    align=True,
)
NO_SUBSET_CODES = np.empty(0, np.int32)


class CodedSplits(NamedTuple):
    records: Array  # CODED_SPLIT (splits,)
    subset_codes: Array  # int32

    def take(self, indices: Array) -> CodedSplits:
        return CodedSplits(self.records[indices], self.subset_codes)


NO_SPLITS = CodedSplits(np.empty(0, CODED_SPLIT), NO_SUBSET_CODES)


def concatenate_splits(parts: list[CodedSplits]) -> CodedSplits:
    """Return the splits of all `parts`, with only the subset codes that they use."""
    records = np.concatenate([part.records for part in parts], dtype=CODED_SPLIT)
    code_counts = np.array([len(part.subset_codes) for part in parts])
    part_offsets = np.repeat(np.cumsum(code_counts) - code_counts, [len(part.records) for part in parts])
    sizes = records["subset_end"] - records["subset_start"]
    ends = np.cumsum(sizes)
    shifts = np.repeat(records["subset_start"] + part_offsets - (ends - sizes), sizes)
    subset_codes = np.concatenate([part.subset_codes for part in parts])[shifts + np.arange(len(shifts))]
    records["subset_start"] = ends - sizes
    records["subset_end"] = ends
    return CodedSplits(records, subset_codes)


@dataclass(frozen=True)
class SplitGraph:
    """Node 0 is the root, and split i has the children 2i + 1 and 2i + 2.

    Splits are in ascending order of depth. It is a tree if no node has two.
    """

    counts: Array  # int64 (nodes, classes)
    parents: Array  # int64 (splits,): the node of each split
    splits: CodedSplits

    @property
    def n_leaves(self) -> int:
        return len(self.parents) + 1

    @cached_property
    def left(self) -> Array:
        """Each node's left child in a tree, or -1 at a leaf."""
        return compute_left_from_parents(self.parents)

    def select(self, is_selected: Array) -> SplitGraph:
        """Return the tree of the splits in `is_selected`, which has every ancestor of a split that it has."""
        keeps_node = np.append(True, np.repeat(is_selected, 2))
        new_indices = np.cumsum(keeps_node) - 1
        return SplitGraph(
            self.counts[keeps_node], new_indices[self.parents[is_selected]], self.splits.take(is_selected)
        )

    def find_leaves(self, rows: CodedRows) -> Array:
        """Return the leaf of each of `rows` in a tree."""
        leaves = np.empty(len(rows.labels), np.int64)
        _write_leaves(self.left, self.splits, rows.group.codes, leaves)
        return leaves


def compute_left_from_parents(parents: Array) -> Array:
    left = np.full(2 * len(parents) + 1, -1)
    left[parents] = 2 * np.arange(len(parents)) + 1
    return left


class Level(NamedTuple):
    """Nodes of one depth, with their rows."""

    nodes: Array  # int64 (nodes,): their indices in the graph
    counts: Array  # int64 (nodes, classes)
    segments: Array  # int64 (nodes, 2): the range of each node's rows in `entries`
    entries: Array  # int64

    @property
    def sizes(self) -> Array:
        return self.segments[:, 1] - self.segments[:, 0]

    def take(self, indices: Array | slice) -> Level:
        return Level(self.nodes[indices], self.counts[indices], self.segments[indices], self.entries)


def make_root_level(rows: CodedRows, row_mask: Array | None = None) -> Level:
    """Return a level of one node, which has the `rows` in `row_mask`, or all of them."""
    entries = rows.entries if row_mask is None else rows.entries[row_mask]
    indices = unpack_rows(entries, rows.layout)
    counts = np.zeros((1, rows.n_classes), np.int64)
    np.add.at(counts[0], rows.labels[indices], rows.row_weights[indices])
    return Level(np.zeros(1, np.int64), counts, np.array([[0, len(entries)]]), entries)


def partition_level(level: Level, splits: CodedSplits, rows: CodedRows, first_child: int = 0) -> Level:
    """Return the two children of each node of `level` under its one of `splits`."""
    n_children = 2 * len(level.nodes)
    children = Level(
        nodes=np.arange(first_child, first_child + n_children),
        counts=np.zeros((n_children, rows.n_classes), np.int64),
        segments=np.empty((n_children, 2), np.int64),
        entries=np.empty(level.sizes.sum(), np.int64),
    )
    _partition_rows(level, splits, rows.group.codes, rows.weights, rows.layout, children)
    return children


class GraphBuilder:
    """Collects a graph, one level at a time."""

    def __init__(self, rows: CodedRows, root: Level) -> None:
        self._rows = rows
        self._n_nodes = 1
        self._counts = [root.counts]
        self._parents = [np.empty(0, np.int64)]
        self._splits = [NO_SPLITS]

    def add_splits(self, level: Level, splits: CodedSplits) -> Level:
        """Give each node of `level`, which may repeat, its one of `splits`. Return their children."""
        children = partition_level(level, splits, self._rows, self._n_nodes)
        self._n_nodes += len(children.nodes)
        self._counts.append(children.counts)
        self._parents.append(level.nodes)
        self._splits.append(splits)
        return children

    def build(self) -> SplitGraph:
        return SplitGraph(
            np.concatenate(self._counts), np.concatenate(self._parents), concatenate_splits(self._splits)
        )


@inlined
def goes_left(code: int, split: Record, subset_codes: Array) -> bool:
    if code == 0:
        return bool(split["missing_left"])
    if split["subset_end"] > split["subset_start"]:
        return bool(contains_code(subset_codes, split["subset_start"], split["subset_end"], code))
    return bool(code <= split["threshold"])


@inlined
def find_leaf(row: Integer, node: int, left: Array, splits: CodedSplits, codes: Array) -> int:
    """Return the leaf that `row` reaches from `node`, in the tree of `left` and `splits`."""
    while left[node] >= 0:
        split = splits.records[left[node] >> 1]
        node = left[node] + (not goes_left(codes[split["column"], row], split, splits.subset_codes))
    return node


@kernel
def _write_leaves(left: Array, splits: CodedSplits, codes: Array, leaves: Array) -> None:
    for row in range(len(leaves)):
        leaves[row] = find_leaf(row, 0, left, splits, codes)


@kernel
def _partition_rows(
    level: Level, splits: CodedSplits, codes: Array, weights: Array, layout: EntryLayout, children: Level
) -> None:
    """Fill the counts, segments and entries of `children`. A right child's rows are in reverse order."""
    end = 0
    for index in range(len(level.nodes)):
        split = splits.records[index]
        column_codes = codes[split["column"]]
        entries = level.entries[level.segments[index, 0] : level.segments[index, 1]]
        start = next_left = end
        end = start + len(entries)
        next_right = end - 1
        for entry in entries:
            row = unpack_row(entry, layout)
            is_left = goes_left(column_codes[row], split, splits.subset_codes)
            # Writing to both sides avoids a branch. The wrong one is overwritten later.
            children.entries[np.uint64(next_left)] = entry
            children.entries[np.uint64(next_right)] = entry
            next_left += is_left
            next_right -= 1 - is_left
            child = np.uint64(2 * index + 1 - is_left)
            children.counts[child, unpack_label(entry, layout)] += weights[row] if len(weights) else 1
        children.segments[2 * index, 0] = start
        children.segments[2 * index, 1] = children.segments[2 * index + 1, 0] = next_left
        children.segments[2 * index + 1, 1] = end
