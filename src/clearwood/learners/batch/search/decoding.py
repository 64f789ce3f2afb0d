"""Converting a tree over coded rows to one over the original values, in the form that growth gives."""

from collections import deque
from functools import cache

import numpy as np

from clearwood.data.column_views import MISSING_KEY
from clearwood.data.table import EncodedTable
from clearwood.learners.batch.grown_tree import GrownTree
from clearwood.learners.batch.search.coded_rows import CodedRows
from clearwood.learners.batch.search.graph import NO_SUBSET_CODES, SplitGraph
from clearwood.learners.batch.search.node_rows import LeafRanges, NodeRows
from clearwood.learners.batch.sorting import compute_keys
from clearwood.learners.batch.splits import MISSING_LEFT, MISSING_RIGHT, MISSING_UNSEEN, SPLIT
from clearwood.tree.nodes import compute_left_children
from clearwood.utils.arrays import Array, Record, sum_rows


def decode_tree(tree: SplitGraph, rows: CodedRows, table: EncodedTable) -> GrownTree:
    """Return `tree`, whose `rows` are those of `table`. Its boundary ids are indices of rows."""
    node_rows = NodeRows(LeafRanges(tree.left), tree.find_leaves(rows))
    node_sizes = sum_rows(tree.counts)
    get_keys = cache(lambda column: compute_keys(table.columns[column]))
    splits = np.zeros(len(tree.counts), SPLIT)
    splits["column"] = -1
    subsets = [NO_SUBSET_CODES] * len(splits)
    nodes: list[int] = []
    queue = deque([0])
    while queue:
        index = len(nodes)
        nodes.append(queue.popleft())
        left_child = tree.left[nodes[-1]]
        if left_child < 0:
            continue
        children = [left_child, left_child + 1]
        coded_split = tree.splits.records[left_child // 2]
        split = splits[index]
        split["bits"] = coded_split["bits"]
        split["column"] = column = int(rows.table_columns[coded_split["column"]])
        if rows.group.columns["is_ordered"][coded_split["column"]]:
            left_rows, right_rows = map(node_rows.get_rows, children)
            if _write_boundary(get_keys(column), left_rows, right_rows, split):
                children.reverse()
        else:
            # An unseen category goes right, which must be the larger child.
            children.sort(key=node_sizes.__getitem__)
            subsets[index] = _write_subset(table.columns[column][node_rows.get_rows(children[0])], split)
        queue.extend(children)
    return GrownTree(
        counts=tree.counts[nodes],
        left=compute_left_children(splits["column"] >= 0),
        splits=splits,
        subset_starts=np.cumsum([0, *map(len, subsets)]),
        subset_codes=np.concatenate(subsets),
        look_up_values=lambda column, boundary_ids: table.columns[column][boundary_ids],
    )


def _write_boundary(keys: Array, left_rows: Array, right_rows: Array, split: Record) -> bool:
    """Complete the numeric `split` between two sets of rows. Return whether they must be swapped."""
    is_swapped = bool((keys[right_rows] == MISSING_KEY).all())
    if is_swapped:
        left_rows, right_rows = right_rows, left_rows
    left_keys = keys[left_rows]
    valid_right_rows = right_rows[keys[right_rows] != MISSING_KEY]
    split["low"] = left_rows[left_keys.argmax()]
    split["high"] = valid_right_rows[keys[valid_right_rows].argmin()]
    if left_keys.min() == MISSING_KEY:
        split["missing_direction"] = MISSING_LEFT
    elif len(valid_right_rows) < len(right_rows):
        split["missing_direction"] = MISSING_RIGHT
    else:
        split["missing_direction"] = MISSING_UNSEEN
    return is_swapped


def _write_subset(left_codes: Array, split: Record) -> Array:
    """Complete the categorical `split` whose left rows have `left_codes`, and return its subset."""
    codes = np.unique(left_codes).astype(np.int32)
    split["missing_direction"] = MISSING_LEFT if codes[0] == 0 else MISSING_RIGHT
    subset = codes[codes > 0]
    split["low"] = split["high"] = len(subset)
    return subset
