"""The gain of a split, computed from class counts alone, and upper bounds on it.

A gain is in weighted rows times impurity, which is bits for entropy. Counts are integers, so a gain does
not depend on the row order. The proxy impurity of some rows is, as in scikit-learn, their negated weighted
impurity, up to a constant per row. A gain is the children's proxy impurity minus their parent's.

Class counts (`counts`, `left_counts`) have shape (classes,) unless stated otherwise. They are int64 in
batch trees and float64 in stream trees.
"""

import math
from typing import NamedTuple

import numpy as np

from clearwood.utils.arrays import Array, Integer
from clearwood.utils.jit import inlined, kernel, subroutine

# Gains are rounded to about 2**-40 of their node's weight, so that mathematically equal gains compare equal.
_ROUNDING_FACTOR = 2.0**12
# A bound excludes a threshold only if it is too low by this fraction of the node's weight.
_BOUND_MARGIN = 2.0**-36
_EPSILON = 1e-300  # prevents division by zero
_LOG_TABLE_SIZE = 8192
_LOG2_TABLE = np.array([0.0] + [math.log2(count) for count in range(1, _LOG_TABLE_SIZE)])


class SplitCriterion(NamedTuple):
    """The impurity measure, and the other parameters that score a split."""

    class_weights: Array  # float64 (classes,): the weighted rows per count
    # float64 (classes,): the unweighted rows per count. Empty if equal to class_weights.
    unweighted_rows_per_count: Array
    # Both are 1 unless relative row weights vary within a class. See learners.batch.effective_size.
    design_effect: float
    weight_skew_factor: float
    # bool (columns,): the numeric columns whose thresholds are not counted. See `compute_threshold_bits`.
    # Empty until the columns have been read.
    has_many_values: Array
    # int64 (columns,): 1 or -1 if the rate of class 1 must rise or fall with the column. Empty if all are 0.
    monotonic_signs: Array
    count_per_row: float  # the count that equals one row
    min_leaf_count: int  # the minimum total count of a child
    uses_entropy: bool  # False for Gini
    has_mdl_penalty: bool  # a split's score is its gain minus the bits that encode it
    uses_greedy_subsets: bool  # True for SLIQ's subset search
    requires_significance: bool  # a high-cardinality column is split only on significant evidence


class Frontier(NamedTuple):
    """The nodes whose splits are being searched."""

    counts: Array  # int64 (nodes, classes)
    classes: Array  # uint16 (nodes, classes): the classes that are present come first
    summaries: Array  # _NODE_SUMMARY (nodes,)


class Node(NamedTuple):
    """The class statistics of one node."""

    counts: Array
    classes: Array  # uint16: the classes that are present, or both if there are only two
    size: int  # the sum of `counts`
    weight: float  # the same, times the class weights
    proxy_impurity: float


_NODE_SUMMARY = np.dtype([("n_classes", "i8"), ("size", "i8"), ("weight", "f8"), ("proxy_impurity", "f8")])


def make_frontier(counts: Array, criterion: SplitCriterion) -> Frontier:
    frontier = Frontier(counts, np.empty(counts.shape, np.uint16), np.empty(len(counts), _NODE_SUMMARY))
    _summarize_nodes(frontier, criterion)
    return frontier


@kernel
def _summarize_nodes(frontier: Frontier, criterion: SplitCriterion) -> None:
    """Fill the classes and the summaries of `frontier` from its counts."""
    for index in range(len(frontier.counts)):
        node = make_node(frontier.counts[index], frontier.classes[index], criterion)
        summary = frontier.summaries[index]
        summary["n_classes"] = len(node.classes)
        summary["size"] = node.size
        summary["weight"] = node.weight
        summary["proxy_impurity"] = node.proxy_impurity


@inlined
def make_node(counts: Array, classes: Array, criterion: SplitCriterion) -> Node:
    """Return the node with `counts`. The buffer `classes`, uint16 (classes,), receives its classes."""
    n_classes = 0
    size = counts[0] * 0  # Zero, in the dtype of `counts`.
    weight = term_sum = 0.0
    for label in range(len(counts)):
        count = counts[label]
        if count > 0 or len(counts) == 2:  # The loops for two classes read both.
            classes[n_classes] = label
            n_classes += 1
            size += count
            weight += count * criterion.class_weights[label]
            term_sum += _compute_term(count * criterion.class_weights[label], criterion.uses_entropy)
    proxy_impurity = _combine_terms(term_sum, weight, criterion.uses_entropy)
    return Node(counts, classes[:n_classes], size, weight, proxy_impurity)


@inlined
def get_node(frontier: Frontier, index: int) -> Node:
    summary = frontier.summaries[index]
    classes = frontier.classes[index, : summary["n_classes"]]
    counts = frontier.counts[index]
    return Node(counts, classes, summary["size"], summary["weight"], summary["proxy_impurity"])


@inlined
def compute_proxy_impurity(counts: Array, classes: Array, criterion: SplitCriterion) -> tuple[float, float]:
    """Return the total weight and the proxy impurity of `counts`, of which only `classes` are read."""
    weight = term_sum = 0.0
    for label in classes:
        weight += counts[label] * criterion.class_weights[label]
        term_sum += _compute_term(counts[label] * criterion.class_weights[label], criterion.uses_entropy)
    return weight, _combine_terms(term_sum, weight, criterion.uses_entropy)


@inlined
def compute_entropy_bits(first_count: int, second_count: int) -> float:
    """Return the bits that encode a sequence of two symbols with these counts."""
    term_sum = _compute_entropy_term(float(first_count)) + _compute_entropy_term(float(second_count))
    return _compute_entropy_term(float(first_count + second_count)) - term_sum


@inlined
def _compute_log2(value: float) -> float:
    """Return log2(`value`), or 0 for 0. Small integers are looked up in a table."""
    integer = int(value)
    if integer < _LOG_TABLE_SIZE and integer == value:
        return _LOG2_TABLE[np.uint64(integer)]
    return math.log2(value)


@inlined
def _compute_entropy_term(weight: float) -> float:
    return weight * _compute_log2(weight)


@inlined
def _compute_term(weight: float, is_entropy: bool) -> float:
    """Return the term of a class with this `weight`: w * log2(w) for entropy, and w * w for Gini."""
    return weight * (_compute_log2(weight) if is_entropy else weight)


@inlined
def _combine_terms(term_sum: float, weight: float, is_entropy: bool) -> float:
    """Return the proxy impurity of rows with the total `weight`, whose classes' terms sum to `term_sum`."""
    return term_sum - _compute_term(weight, is_entropy) if is_entropy else term_sum / (weight + _EPSILON)


@inlined
def _compute_two_class_proxy(weight_0: float, weight_1: float, is_entropy: bool) -> float:
    term_sum = _compute_term(weight_0, is_entropy) + _compute_term(weight_1, is_entropy)
    return _combine_terms(term_sum, weight_0 + weight_1, is_entropy)


@inlined
def _compute_two_class_split_proxy(left_0: int, left_1: int, node: Node, criterion: SplitCriterion) -> float:
    """Return the children's summed proxy impurity, from the left child's counts of classes 0 and 1."""
    weights = criterion.class_weights
    right_0 = node.counts[0] - left_0
    right_1 = node.counts[1] - left_1
    left_proxy = _compute_two_class_proxy(left_0 * weights[0], left_1 * weights[1], criterion.uses_entropy)
    right_proxy = _compute_two_class_proxy(right_0 * weights[0], right_1 * weights[1], criterion.uses_entropy)
    return left_proxy + right_proxy


@inlined
def _compute_rounded_gain(children_proxy: float, node: Node) -> float:
    offset = node.weight * _ROUNDING_FACTOR  # Adding and subtracting it drops the low bits.
    return (children_proxy - node.proxy_impurity + offset) - offset


@inlined
def compute_split_gain(left_counts: Array, node: Node, criterion: SplitCriterion) -> float:
    """Return the gain of the split of `node` whose left child has `left_counts`."""
    is_entropy = criterion.uses_entropy
    if len(left_counts) == 2:
        children_proxy = _compute_two_class_split_proxy(left_counts[0], left_counts[1], node, criterion)
    else:
        left_term_sum = right_term_sum = left_weight = right_weight = 0.0
        for label in node.classes:
            class_left_weight = left_counts[label] * criterion.class_weights[label]
            class_right_weight = (node.counts[label] - left_counts[label]) * criterion.class_weights[label]
            left_weight += class_left_weight
            right_weight += class_right_weight
            left_term_sum += _compute_term(class_left_weight, is_entropy)
            right_term_sum += _compute_term(class_right_weight, is_entropy)
        left_proxy = _combine_terms(left_term_sum, left_weight, is_entropy)
        right_proxy = _combine_terms(right_term_sum, right_weight, is_entropy)
        children_proxy = left_proxy + right_proxy
    return _compute_rounded_gain(children_proxy, node)


def compute_split_gains(counts: Array, left: Array, criterion: SplitCriterion) -> Array:
    """Return the gain at each node of a tree with these `counts` and `left` children; 0 at a leaf."""
    gains = np.zeros(len(left))
    _write_split_gains(counts, left, criterion, np.empty(counts.shape[1], np.uint16), gains)
    return gains


@kernel
def _write_split_gains(
    counts: Array, left: Array, criterion: SplitCriterion, class_buffer: Array, gains: Array
) -> None:
    """Fill `gains`, float64 (nodes,), from `counts`, int64 (nodes, classes), and `left`, int64 (nodes,).

    `class_buffer` is uint16 (classes,).
    """
    for index in range(len(left)):
        if left[index] >= 0:
            node = make_node(counts[index], class_buffer, criterion)
            gains[index] = compute_split_gain(counts[left[index]], node, criterion)


@subroutine
def compute_multiway_gain(histogram: Array, codes: Array, node: Node, criterion: SplitCriterion) -> float:
    """Return the gain of a split with one child for each of `codes`. `histogram` is (codes, classes)."""
    children_proxy = 0.0
    for code in codes:
        term_sum = weight = 0.0
        for label in node.classes:
            class_weight = histogram[code, label] * criterion.class_weights[label]
            weight += class_weight
            term_sum += _compute_term(class_weight, criterion.uses_entropy)
        children_proxy += _combine_terms(term_sum, weight, criterion.uses_entropy)
    return _compute_rounded_gain(children_proxy, node)


@inlined
def is_split_allowed(left_size: int, node: Node, criterion: SplitCriterion) -> bool:
    return left_size >= criterion.min_leaf_count and node.size - left_size >= criterion.min_leaf_count


@inlined
def get_monotonic_sign(column: int, criterion: SplitCriterion) -> int:
    return int(criterion.monotonic_signs[column]) if len(criterion.monotonic_signs) else 0


@inlined
def obeys_monotonic_sign(left_counts: Array, monotonic_sign: Integer, node: Node) -> bool:
    """Return whether the rate of class 1 rises from the left child to the right one, or for -1 falls."""
    if monotonic_sign == 0:
        return True
    excess = float(left_counts[0]) * node.counts[1] - float(left_counts[1]) * node.counts[0]
    return bool(monotonic_sign * excess > 0)


@inlined
def compute_gain_bound(low: Array, high: Array, node: Node, criterion: SplitCriterion) -> float:
    """Return a strict upper bound on the gain of any left counts between the class counts `low` and `high`.

    Gain is convex in the counts, so its maximum is at a corner of their bounding box. With more than two
    classes it is a sum of one convex term per class, and each term is bounded at its own corners.
    """
    end_gain = -math.inf
    if len(low) == 2:
        low_proxy = _compute_two_class_split_proxy(low[0], low[1], node, criterion)
        high_proxy = _compute_two_class_split_proxy(high[0], high[1], node, criterion)
        end_gain = max(low_proxy, high_proxy) - node.proxy_impurity
    return complete_gain_bound(low, high, end_gain, node, criterion)


@inlined
def complete_gain_bound(
    low: Array, high: Array, end_gain: float, node: Node, criterion: SplitCriterion
) -> float:
    """As `compute_gain_bound`, given `end_gain`: the larger of the gains at `low` and at `high`."""
    if len(low) == 2:
        off_diagonal_max = max(
            _compute_two_class_split_proxy(low[0], high[1], node, criterion),
            _compute_two_class_split_proxy(high[0], low[1], node, criterion),
        )
        bound = max(end_gain, off_diagonal_max - node.proxy_impurity)
    else:
        bound = _compute_multiclass_bound(low, high, node, criterion)
    return bound + node.weight * _BOUND_MARGIN


@subroutine
def _compute_multiclass_bound(low: Array, high: Array, node: Node, criterion: SplitCriterion) -> float:
    """Return the sum over classes of the maximum gain term, for left counts between `low` and `high`."""
    weights = criterion.class_weights
    is_entropy = criterion.uses_entropy
    # The weights of the rows that always go left, always go right, or lie between and may go either way.
    all_left = all_right = all_between = 0.0
    for label in node.classes:
        all_left += low[label] * weights[label]
        all_between += (high[label] - low[label]) * weights[label]
        all_right += (node.counts[label] - high[label]) * weights[label]
    bound = -node.proxy_impurity if is_entropy else 0.0
    for label in node.classes:
        left = low[label] * weights[label]
        between = (high[label] - low[label]) * weights[label]
        right = (node.counts[label] - high[label]) * weights[label]
        others = max(all_between - between, 0.0)
        rate = (left + between + right) / node.weight
        # The rows between of this class, and those of the other classes, each go left or right.
        bound += max(
            _compute_gain_term(left, right + between, all_left, all_right + all_between, rate, is_entropy),
            _compute_gain_term(
                left, right + between, all_left + others, all_right + between, rate, is_entropy
            ),
            _compute_gain_term(
                left + between, right, all_left + between, all_right + others, rate, is_entropy
            ),
            _compute_gain_term(left + between, right, all_left + all_between, all_right, rate, is_entropy),
        )
    return bound


@inlined
def _compute_gain_term(
    left: float, right: float, all_left: float, all_right: float, rate: float, is_entropy: bool
) -> float:
    """Return one class's term of a gain.

    `left` and `right` are the class's weights in the children, `all_left` and `all_right` are the children's
    total weights, and `rate` is the class's fraction of the parent's weight.
    """
    if is_entropy:
        left_term = left * (_compute_log2(left) - _compute_log2(all_left))
        right_term = right * (_compute_log2(right) - _compute_log2(all_right))
        return left_term + right_term
    left_excess = left - rate * all_left
    right_excess = right - rate * all_right
    return left_excess**2 / (all_left + _EPSILON) + right_excess**2 / (all_right + _EPSILON)
