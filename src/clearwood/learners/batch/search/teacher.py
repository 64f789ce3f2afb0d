"""A random forest over coded rows, and synthetic rows that it labels."""

import math
from typing import NamedTuple

import numpy as np

from clearwood.learners.batch.pruning import compute_parents
from clearwood.learners.batch.search.coded_rows import CodedRows
from clearwood.learners.batch.search.graph import GraphBuilder, SplitGraph, make_root_level
from clearwood.learners.batch.search.node_rows import LeafRanges, NodeRows
from clearwood.learners.batch.search.split_finder import SplitFinder
from clearwood.tree.costs import Costs
from clearwood.tree.probabilities import compute_smoothed_probabilities
from clearwood.utils.arrays import Array, sum_rows

_N_TREES = 40
_ROW_FRACTION = 0.7
_COLUMN_FRACTION = 0.2
_SMOOTHING = 0.5
_SYNTHETIC_ROWS_PER_ROW = 10
_MAX_SYNTHETIC_ROWS = 40_000
_MAX_SYNTHETIC_ELEMENTS = 4_000_000
_MIN_NEIGHBORHOOD_ROWS = 40


class _Member(NamedTuple):
    """One tree of the forest."""

    tree: SplitGraph
    is_training_row: Array  # bool (rows,)
    leaves: Array  # int32 (rows,)
    synthetic_codes: Array  # (columns, synthetic rows)


class Teacher:
    """The forest is a function of the rows and `seed`."""

    def __init__(self, finder: SplitFinder, costs: Costs, seed: int) -> None:
        self._rows = rows = finder.rows
        self._costs = costs
        self._threads = finder.threads
        self._mean_weight = float(rows.row_weights.mean())
        max_rows = min(_MAX_SYNTHETIC_ROWS, _MAX_SYNTHETIC_ELEMENTS // (finder.n_columns + rows.n_classes))
        rows_per_tree = max(min(_SYNTHETIC_ROWS_PER_ROW * len(rows.labels), max_rows) // _N_TREES, 1)

        def make_member(index: int) -> _Member:
            generator = np.random.default_rng([seed, index])
            is_training_row = generator.permutation(len(rows.labels)) < _ROW_FRACTION * len(rows.labels)
            tree = _grow_random_tree(finder.without_threads(), is_training_row, generator)
            leaves = tree.find_leaves(rows).astype(np.int32)
            return _Member(
                tree, is_training_row, leaves, _draw_codes(tree, leaves, rows, rows_per_tree, generator)
            )

        self._members = finder.threads.map(make_member, range(_N_TREES), rows.group.codes.size)

    def compute_out_of_bag_cost(self) -> float:
        """Return the mean cost of a row's prediction by the trees that were not grown on it."""
        rows = self._rows
        votes = np.zeros((len(rows.labels), rows.n_classes))
        for member in self._members:
            test_rows = np.flatnonzero(~member.is_training_row)
            votes[test_rows] += self._compute_probabilities(member.tree)[member.leaves[test_rows]]
        predictions = self._costs.choose_classes(votes / np.maximum(votes.sum(axis=1, keepdims=True), 1))
        losses = self._costs.compute_class_costs(predictions)[np.arange(len(votes)), rows.labels]
        return float(np.average(losses, weights=rows.row_weights))

    def make_synthetic_rows(self) -> CodedRows:
        """Return rows near the real ones, with the classes that the forest predicts."""
        codes = np.concatenate([member.synthetic_codes for member in self._members], axis=1)
        n_rows = codes.shape[1]
        weights = np.full(n_rows, round(self._mean_weight))
        unlabeled = self._rows.with_rows(codes, np.zeros(n_rows, np.uint16), weights)
        trees = [member.tree for member in self._members]
        all_leaves = self._threads.map(lambda tree: tree.find_leaves(unlabeled), trees, codes.size)
        votes = np.zeros((n_rows, unlabeled.n_classes))
        for tree, leaves in zip(trees, all_leaves, strict=True):
            votes += self._compute_probabilities(tree)[leaves]
        labels = self._costs.choose_classes(votes / _N_TREES).astype(np.uint16)
        return self._rows.with_rows(codes, labels, weights)

    def _compute_probabilities(self, tree: SplitGraph) -> Array:
        return compute_smoothed_probabilities(tree.counts / self._mean_weight, tree.left, 1, _SMOOTHING)


def _grow_random_tree(finder: SplitFinder, row_mask: Array, generator: np.random.Generator) -> SplitGraph:
    """Grow an unpruned tree on the rows in `row_mask`, with random columns at each node."""
    n_columns = finder.n_columns
    n_tried_columns = max(2, round(math.sqrt(n_columns)), round(_COLUMN_FRACTION * n_columns))
    level = make_root_level(finder.rows, row_mask)
    builder = GraphBuilder(finder.rows, level)
    while len((level := level.take(sum_rows(np.sign(level.counts)) > 1)).nodes):
        is_tried = np.repeat(np.arange(n_columns)[:, None] < n_tried_columns, len(level.nodes), axis=1)
        splits = finder.find_best_splits(level, generator.permuted(is_tried, axis=0))
        retried = np.flatnonzero(splits.records["column"] < 0)  # The tried columns were constant.
        if len(retried):
            splits.records[retried], splits.left_counts[retried] = finder.find_best_splits(
                level.take(retried)
            )
        offsets, coded_splits = finder.encode_splits(level, splits)
        level = builder.add_splits(level.take(offsets), coded_splits)
    return builder.build()


def _draw_codes(
    tree: SplitGraph, leaves: Array, rows: CodedRows, n_drawn: int, generator: np.random.Generator
) -> Array:
    """Return the codes of `n_drawn` rows, each a mix of a real row and a partner from one node of `tree`."""
    node_rows = NodeRows(LeafRanges(tree.left), leaves)
    sources = generator.choice(len(leaves), n_drawn, p=rows.row_weights / rows.row_weights.sum())
    parents = compute_parents(tree.left)
    nodes = leaves[sources]
    while (is_small := (node_rows.count_rows(nodes) < _MIN_NEIGHBORHOOD_ROWS) & (nodes > 0)).any():
        nodes[is_small] = parents[nodes[is_small]]
    partners = node_rows.draw_rows(nodes, generator)

    codes = rows.group.codes[:, sources].astype(np.int64)
    partner_codes = rows.group.codes[:, partners].astype(np.int64)
    columns = rows.group.columns[:, None]
    steps = generator.uniform(-0.5, 1.5, codes.shape) * (partner_codes - codes)
    interpolated = np.clip(np.rint(codes + steps), 1, np.maximum(columns["n_codes"] - 1, 1))
    can_interpolate = columns["is_ordered"] & (codes > 0) & (partner_codes > 0)
    changed_codes = np.where(can_interpolate, interpolated, partner_codes)
    is_changed = generator.random(codes.shape) < 0.5
    return np.where(is_changed, changed_codes, codes).astype(rows.group.codes.dtype)
