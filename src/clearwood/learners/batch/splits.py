"""The best split found so far for each node, and the inputs that every split search shares.

Among splits with equal scores, the first column wins, then the lowest threshold, then missing values
going left.
"""

import math
from typing import NamedTuple

import numpy as np

from clearwood.learners.batch.entries import EntryLayout
from clearwood.tree.evidence import compute_evidence, subtract_penalty
from clearwood.tree.impurity import (
    Frontier,
    Node,
    SplitCriterion,
    compute_split_gain,
    is_split_allowed,
    obeys_monotonic_sign,
)
from clearwood.utils.arrays import Array, Integer, Record
from clearwood.utils.jit import inlined

# The direction of missing values at a split.
MISSING_RIGHT = 0
MISSING_LEFT = 1
MISSING_UNSEEN = 2  # the node has no missing value in the split's column

# A numeric column has many values if the table has more distinct ones than this.
MAX_FEW_VALUES = 255
_MAX_PENALIZED_THRESHOLDS = 4095.0

SPLIT = np.dtype(
    [
        ("score", "f8"),  # the gain, minus the penalty for `bits` if the criterion has an MDL penalty
        ("bits", "f8"),  # the bits that encode this split among those of its column
        # A threshold lies between two boundary ids, which are list entries or codes.
        # For a categorical split, both fields hold the size of its subset.
        ("low", "i8"),
        ("high", "i8"),
        ("column", "i4"),  # -1 if the node has no split
        ("missing_direction", "i4"),
    ]
)


class Splits(NamedTuple):
    records: Array  # SPLIT (nodes,)
    left_counts: Array  # int64 (nodes, classes): the class counts of the left child


class Subsets(NamedTuple):
    """The codes that go left at node i are codes[starts[i]:starts[i + 1]], in ascending order."""

    starts: Array  # int64 (nodes + 1,)
    codes: Array  # int32


NO_SUBSETS = Subsets(np.empty(0, np.int64), np.empty(0, np.int32))


class SearchContext(NamedTuple):
    """The inputs of a split search that are the same for every column."""

    frontier: Frontier
    criterion: SplitCriterion
    layout: EntryLayout
    weights: Array  # int64 (rows,); empty if the rows are unweighted


class NodeRange(NamedTuple):
    """Consecutive nodes of the frontier. A node's segment is the range of its entries in a list."""

    first_node: int
    segments: Array  # int64 (nodes, 2): the start and the end


def make_empty_splits(n_nodes: int, n_classes: int) -> Splits:
    records = np.zeros(n_nodes, SPLIT)
    records["score"] = -np.inf
    records["column"] = -1
    return Splits(records, np.zeros((n_nodes, n_classes), np.int64))


def merge_best_splits(candidates: list[Splits]) -> Splits:
    """Return each node's best split among `candidates`, which cover different columns. Reuse the first."""
    best = candidates[0]
    for candidate in candidates[1:]:
        is_better = candidate.records["score"] > best.records["score"]
        is_tied = candidate.records["score"] == best.records["score"]
        has_earlier_column = candidate.records["column"] < best.records["column"]
        nodes = np.flatnonzero(is_better | (is_tied & has_earlier_column))
        best.records[nodes] = candidate.records[nodes]
        best.left_counts[nodes] = candidate.left_counts[nodes]
    return best


@inlined
def copy_counts(source: Array, destination: Array, node: Node) -> None:
    for label in node.classes:
        destination[label] = source[label]


@inlined
def evaluate_threshold(
    left_counts: Array,
    left_size: int,
    low: int,
    high: int,
    missing_direction: int,
    monotonic_sign: Integer,
    node: Node,
    criterion: SplitCriterion,
    best: Record,
    best_left_counts: Array,
) -> None:
    """Store the threshold between `low` and `high` in `best` if it is its column's best so far.

    `left_counts` and `best_left_counts` are int64 (classes,). Thresholds may be evaluated in any order.
    `monotonic_sign` is 0 for the split between missing values and all others, which have no order.
    """
    if is_split_allowed(left_size, node, criterion) and obeys_monotonic_sign(
        left_counts, monotonic_sign, node
    ):
        gain = compute_split_gain(left_counts, node, criterion)
        if gain > best["score"] or (
            gain == best["score"]
            and (low < best["low"] or (low == best["low"] and missing_direction == MISSING_LEFT))
        ):
            best["score"] = gain
            best["low"] = low
            best["high"] = high
            best["missing_direction"] = missing_direction
            copy_counts(left_counts, best_left_counts, node)


@inlined
def compute_threshold_bits(n_thresholds: int, column: int, node: Node, criterion: SplitCriterion) -> float:
    """Return the bits that encode one of the `n_thresholds` thresholds of `column` in `node`.

    Bins cannot count the values of a column with many, so every algorithm counts the node's rows there.
    """
    if criterion.has_many_values[column]:
        return math.log2(min(max(node.size / criterion.count_per_row - 1, 1.0), _MAX_PENALIZED_THRESHOLDS))
    return math.log2(max(n_thresholds, 1))


@inlined
def update_best_split(
    candidate: Record,
    left_counts: Array,
    column: int,
    bits: float,
    node: Node,
    criterion: SplitCriterion,
    best: Record,
    best_left_counts: Array,
) -> None:
    """Store `candidate`, the best split of `column`, in `best` if it is the node's best so far.

    The candidate's score is its gain, without the penalty for `bits`. The counts are int64 (classes,).
    """
    gain = candidate["score"]
    score = gain - bits if criterion.has_mdl_penalty else gain
    # Weights can only raise the penalty, so a split that has already lost needs no unweighted gain.
    if len(criterion.unweighted_rows_per_count) and score >= best["score"] and score > -math.inf:
        score = subtract_penalty(gain, compute_evidence(left_counts, node, criterion), bits, node, criterion)
    if score > best["score"] or (score == best["score"] and column < best["column"]):
        best["score"] = score
        best["bits"] = bits
        best["column"] = column
        best["low"] = candidate["low"]
        best["high"] = candidate["high"]
        best["missing_direction"] = candidate["missing_direction"]
        copy_counts(left_counts, best_left_counts, node)
