"""Gathering the rows of consecutive frontier nodes from a shard's disk, to finish them in memory."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from clearwood.data.table import EncodedTable, TrainingData
from clearwood.learners.batch.growth import AttributeLists, NodeGroups
from clearwood.learners.batch.out_of_core.rows import EncodedRows
from clearwood.utils.arrays import Array
from clearwood.utils.memory import release_freed_memory
from clearwood.utils.threads import Threads

# Maps a group's rows, and their roots in it, to its lists.
type ListsFactory = Callable[[TrainingData, Array], AttributeLists]


def divide_nodes(row_counts: Array, max_rows: int) -> list[int] | None:
    """Return the bounds of groups of nodes with up to `max_rows` rows each, or None if a node has more."""
    if row_counts.max() > max_rows:
        return None
    row_ends = np.cumsum(row_counts)
    node_bounds = [0]
    while node_bounds[-1] < len(row_counts):
        first_row = row_ends[node_bounds[-1] - 1] if node_bounds[-1] else 0
        node_bounds.append(int(np.searchsorted(row_ends, first_row + max_rows, side="right")))
    return node_bounds


def write_node_groups(
    rows: EncodedRows, read_leaves: Callable[[int], Array], node_bounds: list[int], threads: Threads
) -> None:
    """Write each group's rows. `read_leaves` returns the node of each row of a chunk, or -1."""
    n_groups = len(node_bounds) - 1
    # The extra element puts finished rows, whose node is -1, in a last group that is dropped.
    group_by_node = np.append(np.repeat(np.arange(n_groups), np.diff(node_bounds)), n_groups)
    group_by_node = group_by_node.astype(np.min_scalar_type(n_groups + 1))

    def split_chunk(_: int, chunk: int) -> None:
        data = rows.read_chunk(chunk)
        leaves = read_leaves(chunk)
        groups = group_by_node[leaves]
        order = np.argsort(groups, kind="stable")
        ends = np.cumsum(np.bincount(groups, minlength=n_groups + 1))
        for group, group_rows in enumerate(np.split(order, ends[:-1])[:n_groups]):
            subset = data.take(group_rows)
            content = (subset.table.columns, subset.labels, subset.weights, leaves[group_rows])
            rows.store.put(f"node-group.{group}.{chunk}", content)

    threads.run(split_chunk, rows.chunks, rows.n_rows)


def iter_node_groups(rows: EncodedRows, node_bounds: list[int], build_lists: ListsFactory) -> NodeGroups:
    """Yield the nodes and the lists of each group that `write_node_groups` wrote."""
    for group, (first_node, end_node) in enumerate(pairwise(node_bounds)):
        release_freed_memory()
        yield slice(first_node, end_node), build_lists(*_load_group(rows, group, first_node))


def _load_group(rows: EncodedRows, group: int, first_node: int) -> tuple[TrainingData, Array]:
    subsets = []
    leaf_arrays = []
    for chunk in rows.chunks:
        name = f"node-group.{group}.{chunk}"
        columns, labels, weights, leaves = rows.store.get(name)
        rows.store.remove(name)
        subsets.append(TrainingData(EncodedTable(rows.schema, len(labels), columns), labels, weights))
        leaf_arrays.append(leaves)
    return TrainingData.stack(subsets, consume=True), np.concatenate(leaf_arrays) - np.int32(first_node)
