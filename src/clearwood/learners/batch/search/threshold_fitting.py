"""Fitting the thresholds and counts of a fixed tree to rows that are read in chunks.

Each numeric split has candidate thresholds between the sample's values around its own. One pass counts, for
all splits at once, the rows that each candidate would move between leaves. Counts are integers, so the result
does not depend on the chunks.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from clearwood.data.column_views import MISSING_KEY
from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable, TrainingData, as_float64
from clearwood.learners.batch.grown_tree import GrownTree, resolve_splits
from clearwood.learners.batch.node_counts import NodeCounter
from clearwood.learners.batch.objective import Objective
from clearwood.learners.batch.pruning import COST_TOLERANCE
from clearwood.learners.batch.search.node_rows import LeafRanges, NodeRows
from clearwood.learners.batch.sorting import compute_keys
from clearwood.tree.predictor import TreePredictor
from clearwood.tree.thresholds import compute_float_midpoints
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

_MAX_CANDIDATES_PER_SIDE = 128
_MAX_COUNT_ELEMENTS = 2**19

# Returns the sum of a function's results over the chunks of some rows.
type ChunkSummer = Callable[[Callable[[TrainingData], Array]], Array]


class _Candidates(NamedTuple):
    """The thresholds that one node may move to, in ascending order."""

    node: int
    column: int
    thresholds: Array  # float64
    boundary_rows: Array  # int64 (thresholds, 2): the sample's rows below and above each
    current_index: int


def recount_nodes(grown: GrownTree, schema: Schema, sum_over_chunks: ChunkSummer) -> GrownTree:
    """Return `grown` with the class counts of the rows of `sum_over_chunks`."""
    counter = NodeCounter(resolve_splits(grown, schema), schema)
    return replace(grown, counts=sum_over_chunks(counter.count_classes))


@dataclass(frozen=True)
class _MoveCounter:
    """Returns, for all candidates, the class counts of a chunk in the leaves below their node.

    The result is int64 (elements, classes), with a block of (thresholds, leaves) elements for each node.
    """

    predictor: TreePredictor
    left: Array
    ranges: LeafRanges
    all_candidates: list[_Candidates]

    def __call__(self, chunk: TrainingData) -> Array:
        node_rows = NodeRows(self.ranges, self.predictor.find_leaves(chunk.table, Threads(1)))
        leaf_counts = chunk.count_classes(node_rows.leaf_ranks, self.ranges.n_leaves)
        blocks = [self._count_block(chunk, node_rows, leaf_counts, item) for item in self.all_candidates]
        return np.concatenate(blocks)

    def _count_block(
        self, chunk: TrainingData, node_rows: NodeRows, leaf_counts: Array, candidates: _Candidates
    ) -> Array:
        node, column, thresholds, _, current_index = candidates
        first_leaf = self.ranges.starts[node]
        n_leaves = self.ranges.ends[node] - first_leaf
        rows = node_rows.get_rows(node)
        values = as_float64(chunk.table.columns[column][rows])
        can_move = (values > thresholds[0]) & (values <= thresholds[-1])
        rows = rows[can_move]
        # A row goes left under this candidate and all later ones.
        first_indices = np.searchsorted(thresholds, values[can_move])
        movable = chunk.take(rows)

        def count_in_child(child: int) -> Array:
            ranks = self.ranges.starts[self.predictor.find_leaves(movable.table, Threads(1), child)]
            return movable.count_classes(
                first_indices * n_leaves + ranks - first_leaf, len(thresholds) * n_leaves
            )

        steps = count_in_child(self.left[node]) - count_in_child(self.left[node] + 1)
        changes = np.cumsum(steps.reshape(len(thresholds), n_leaves, -1), axis=0)
        counts = leaf_counts[first_leaf : first_leaf + n_leaves] + (changes - changes[current_index])
        return counts.reshape(-1, chunk.n_classes)


def fit_thresholds(
    grown: GrownTree,
    columns: set[int],
    sample: EncodedTable,
    objective: Objective,
    sum_over_chunks: ChunkSummer,
) -> GrownTree:
    """Return `grown` with its thresholds on `columns` moved, where that lowers its cost on the chunks' rows.

    The boundary ids of `grown` are rows of `sample`, and its counts are of the chunks' rows.
    """
    schema = sample.schema
    predictor = TreePredictor(resolve_splits(grown, schema), schema)
    ranges = LeafRanges(grown.left)
    all_candidates = _list_candidates(grown, columns, sample, predictor, ranges)
    if not all_candidates:
        return grown
    leaf_costs = objective.compute_allowed_leaf_costs(
        sum_over_chunks(_MoveCounter(predictor, grown.left, ranges, all_candidates))
    )
    splits = grown.splits.copy()
    start = 0
    for node, _, thresholds, boundary_rows, current_index in all_candidates:
        end = start + len(thresholds) * (ranges.ends[node] - ranges.starts[node])
        costs = leaf_costs[start:end].reshape(len(thresholds), -1).sum(axis=1)
        best_indices = np.flatnonzero(costs <= costs.min() * (1 + COST_TOLERANCE))
        best_index = best_indices[np.argmin(np.abs(best_indices - current_index))]
        splits["low"][node], splits["high"][node] = boundary_rows[best_index]
        start = end
    if (splits == grown.splits).all():
        return grown
    # Each threshold was chosen as if the others stayed, so together they may be worse.
    moved = recount_nodes(replace(grown, splits=splits), schema, sum_over_chunks)
    return min(grown, moved, key=objective.compute_grown_cost)


def _list_candidates(
    grown: GrownTree, columns: set[int], sample: EncodedTable, predictor: TreePredictor, ranges: LeafRanges
) -> list[_Candidates]:
    nodes = np.flatnonzero(np.isin(grown.splits["column"], list(columns)))
    if len(nodes) == 0:
        return []
    elements_per_candidate = int((ranges.ends - ranges.starts)[nodes].sum()) * grown.counts.shape[1]
    steps = np.arange(
        1, min(_MAX_COUNT_ELEMENTS // (2 * elements_per_candidate), _MAX_CANDIDATES_PER_SIDE) + 1
    )
    distances = steps + steps**3 // 2**11  # Every nearby value is a candidate, and fewer of the distant ones.
    offsets = np.concatenate((-distances[::-1], [0], distances))
    node_rows = NodeRows(ranges, predictor.find_leaves(sample, Threads(1)))
    keys_by_column = {column: compute_keys(sample.columns[column]) for column in predictor.used_columns}
    all_candidates = []
    for node in nodes.tolist():
        split = grown.splits[node]
        column = int(split["column"])
        keys = keys_by_column[column]
        if keys[split["low"]] == MISSING_KEY:
            continue
        rows = node_rows.get_rows(node)
        rows = rows[keys[rows] != MISSING_KEY]
        rows = rows[np.argsort(keys[rows])]
        # The positions in `rows` after which the value changes.
        boundaries = np.flatnonzero(keys[rows[1:]] != keys[rows[:-1]])
        indices = np.searchsorted(keys[rows[boundaries]], keys[split["low"]]) + offsets
        is_valid = (indices >= 0) & (indices < len(boundaries))
        if is_valid.sum() > 1 and is_valid[len(steps)]:
            positions = boundaries[indices[is_valid]]
            boundary_rows = np.column_stack((rows[positions], rows[positions + 1]))
            current_index = int(is_valid[: len(steps)].sum())
            boundary_rows[current_index] = split["low"], split["high"]
            low_values, high_values = (as_float64(sample.columns[column][side]) for side in boundary_rows.T)
            thresholds = np.maximum.accumulate(compute_float_midpoints(low_values, high_values))
            all_candidates.append(_Candidates(node, column, thresholds, boundary_rows, current_index))
    return all_candidates
