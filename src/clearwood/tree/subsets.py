"""The search for the best subset of a categorical column's categories.

`histogram` has a node's class counts, as (codes, classes), with code 0 for the missing value, which is a
category like any other here. `codes` lists, in ascending order, the codes that are present in the node.
Counts are int64 in batch trees and float64 in stream trees.
"""

import math
from typing import NamedTuple

import numpy as np

from clearwood.tree.bucket_sort import SortBuffers, make_sort_buffers, sort_indices_by_key
from clearwood.tree.evidence import remove_weights, subtract_penalty
from clearwood.tree.impurity import (
    Node,
    SplitCriterion,
    compute_entropy_bits,
    compute_split_gain,
    is_split_allowed,
)
from clearwood.utils.arrays import Array, Integer
from clearwood.utils.jit import inlined, subroutine

# The missing value does not count toward this limit.
MAX_EXHAUSTIVE_CATEGORIES = 10
_MAX_SORTING_CLASSES = 8
_MAX_REFINEMENT_ROUNDS = 4


class SubsetWorkspace(NamedTuple):
    """Buffers for the search. A category's index here is its index in `codes`."""

    is_member: Array  # bool (codes,): the members of the best subset so far, and finally of the result
    sizes: Array  # (codes,), with the histogram's dtype: the total count of each category
    sort_buffers: SortBuffers
    left: Array  # (classes,), with the histogram's dtype: on return, the class counts of the result


def make_subset_workspace(n_codes: int, n_classes: int, count_dtype: type = np.int64) -> SubsetWorkspace:
    return SubsetWorkspace(
        is_member=np.empty(n_codes, np.bool_),
        sizes=np.empty(n_codes, count_dtype),
        sort_buffers=make_sort_buffers(n_codes),
        left=np.empty(n_classes, count_dtype),
    )


@subroutine
def find_best_subset(
    histogram: Array, codes: Array, node: Node, criterion: SplitCriterion, workspace: SubsetWorkspace
) -> float:
    """Return the gain of the best subset of `codes`, or -inf if none is allowed.

    The subset, which is the side with fewer rows, is written to `workspace`.
    """
    _reset_subset(histogram, codes, node, workspace)
    is_sorting_exact = len(node.classes) == 2 and criterion.min_leaf_count == 1
    if has_few_categories(codes) and (criterion.uses_greedy_subsets or not is_sorting_exact):
        gain = _search_exhaustively(histogram, codes, node, criterion, workspace)
    elif criterion.uses_greedy_subsets:
        gain = _search_greedily(histogram, codes, node, criterion, workspace)
    else:
        gain = _search_sorted_prefixes(histogram, codes, node, criterion, is_sorting_exact, workspace)
        if not is_sorting_exact and gain > -math.inf:
            gain = _refine_by_gain(gain, histogram, codes, node, criterion, workspace)
    _select_smaller_side(histogram, codes, node, workspace)
    return gain


@subroutine
def find_penalized_subset(
    histogram: Array, codes: Array, node: Node, criterion: SplitCriterion, workspace: SubsetWorkspace
) -> float:
    """As `find_best_subset`, but a category joins the subset only if it adds more evidence than penalty."""
    _reset_subset(histogram, codes, node, workspace)
    score = _search_shrunken_prefixes(histogram, codes, node, criterion, workspace)
    if score == -math.inf:
        return score
    if score > 0:  # Refining a subset of noise would take most of the time.
        _refine_by_score(score, histogram, codes, node, criterion, workspace)
    _select_smaller_side(histogram, codes, node, workspace)
    return compute_split_gain(workspace.left, node, criterion)


@inlined
def has_few_categories(codes: Array) -> bool:
    return bool(len(codes) - (codes[0] == 0) <= MAX_EXHAUSTIVE_CATEGORIES)


@inlined
def compute_subset_bits(member_count: int, codes: Array, criterion: SplitCriterion) -> float:
    """Return the bits that encode a subset of `member_count` of `codes`, or its complement.

    That is a bit for each category or, if shorter, the size of the smaller side in unary and its members.
    """
    mask_bits = len(codes) - 1.0
    if has_few_categories(codes):
        return mask_bits
    other_count = len(codes) - member_count
    list_bits = min(member_count, other_count) + compute_entropy_bits(member_count, other_count)
    # Unequal row weights raise the gain of noise, most of all for a short list that holds the heaviest rows.
    return min(mask_bits * criterion.design_effect, list_bits * criterion.weight_skew_factor)


@inlined
def count_members(codes: Array, workspace: SubsetWorkspace) -> int:
    member_count = 0
    for index in range(len(codes)):
        member_count += workspace.is_member[index]
    return member_count


@inlined
def _reset_subset(histogram: Array, codes: Array, node: Node, workspace: SubsetWorkspace) -> None:
    """Empty the subset, and compute the size of each category."""
    for index in range(len(codes)):
        workspace.is_member[index] = False
        workspace.sizes[index] = 0
        for label in node.classes:
            workspace.sizes[index] += histogram[codes[index], label]


@inlined
def _select_smaller_side(histogram: Array, codes: Array, node: Node, workspace: SubsetWorkspace) -> None:
    """Replace the subset by its complement if that has fewer rows, and write its class counts."""
    size = _count_subset_rows(histogram, codes, node, workspace)
    if 2 * size > node.size or (2 * size == node.size and not workspace.is_member[0]):
        for index in range(len(codes)):
            workspace.is_member[index] = not workspace.is_member[index]
        for label in node.classes:
            workspace.left[label] = node.counts[label] - workspace.left[label]


@inlined
def _is_sorting_class(label: int, node: Node) -> bool:
    """Return whether to sort the categories by their rate of `label`. Two classes give the same order."""
    if len(node.classes) == 2:
        return bool(label == node.classes[0])
    larger_count = 0
    for other in node.classes:
        count = node.counts[label]
        other_count = node.counts[other]
        larger_count += other_count > count or (other_count == count and other < label)
    return larger_count < _MAX_SORTING_CLASSES


@inlined
def _move_category(
    index: int, sign: Integer, histogram: Array, codes: Array, node: Node, workspace: SubsetWorkspace
) -> int:
    """Add category `index` to the left counts (`sign` 1), or remove it (-1). Return the change in size."""
    for label in node.classes:
        workspace.left[label] += sign * histogram[codes[index], label]
    return sign * workspace.sizes[index]


@subroutine
def _compute_allowed_gain(size: int, node: Node, criterion: SplitCriterion, left_counts: Array) -> float:
    """Return the gain of `left_counts`, whose sum is `size`, or -inf if a child would be too small."""
    if is_split_allowed(size, node, criterion):
        return compute_split_gain(left_counts, node, criterion)
    return -math.inf


@subroutine
def _count_subset_rows(histogram: Array, codes: Array, node: Node, workspace: SubsetWorkspace) -> int:
    """Write the class counts of the current subset to `workspace.left`, and return their sum."""
    for label in node.classes:
        workspace.left[label] = 0
    size = 0
    for index in range(len(codes)):
        size += _move_category(index, np.int64(workspace.is_member[index]), histogram, codes, node, workspace)
    return size


@subroutine
def _search_exhaustively(
    histogram: Array, codes: Array, node: Node, criterion: SplitCriterion, workspace: SubsetWorkspace
) -> float:
    """Visit the subsets in Gray-code order, so that each differs from the previous one by one category."""
    size = _count_subset_rows(histogram, codes, node, workspace)
    best_gain = -math.inf
    best_member_mask = member_mask = 0
    for step in range(1, 1 << (len(codes) - 1)):
        index = 0
        while not step >> index & 1:
            index += 1
        member_mask ^= 1 << index
        sign = 2 * (member_mask >> index & 1) - 1
        size += _move_category(index, sign, histogram, codes, node, workspace)
        gain = _compute_allowed_gain(size, node, criterion, workspace.left)
        if gain > best_gain:
            best_gain = gain
            best_member_mask = member_mask
    for index in range(len(codes)):
        workspace.is_member[index] = best_member_mask >> index & 1
    return best_gain


@subroutine
def _search_greedily(
    histogram: Array, codes: Array, node: Node, criterion: SplitCriterion, workspace: SubsetWorkspace
) -> float:
    """Apply SLIQ's rule: add the category that gives the best split, until none improves it."""
    size = _count_subset_rows(histogram, codes, node, workspace)
    best_gain = -math.inf
    while True:
        best_index = -1
        best_index_gain = best_gain
        for index in range(len(codes)):
            right_size = node.size - size - workspace.sizes[index]
            if not workspace.is_member[index] and right_size >= criterion.min_leaf_count:
                _move_category(index, np.int64(1), histogram, codes, node, workspace)
                gain = compute_split_gain(workspace.left, node, criterion)
                _move_category(index, np.int64(-1), histogram, codes, node, workspace)
                if gain > best_index_gain:
                    best_index = index
                    best_index_gain = gain
        if best_index < 0:
            return best_gain
        workspace.is_member[best_index] = True
        size += _move_category(best_index, np.int64(1), histogram, codes, node, workspace)
        if size >= criterion.min_leaf_count:
            best_gain = best_index_gain


@subroutine
def _search_sorted_prefixes(
    histogram: Array,
    codes: Array,
    node: Node,
    criterion: SplitCriterion,
    is_sorting_exact: bool,
    workspace: SubsetWorkspace,
) -> float:
    """For each of the largest classes, sort the categories by its rate and try every prefix."""
    best_gain = -math.inf
    rates, order, _ = workspace.sort_buffers
    for label in node.classes:
        if not _is_sorting_class(label, node):
            continue
        for index in range(len(codes)):
            rates[index] = histogram[codes[index], label] / workspace.sizes[index]
        sort_indices_by_key(workspace.sort_buffers, len(codes))
        # With two classes, a split that has any gain keeps the categories of equal rate together.
        skips_ties = is_sorting_exact and rates[order[0]] < rates[order[len(codes) - 1]]
        for other in node.classes:
            workspace.left[other] = 0
        size = best_length = 0
        for length in range(1, len(codes)):
            size += _move_category(order[length - 1], np.int64(1), histogram, codes, node, workspace)
            if skips_ties and rates[order[length - 1]] == rates[order[length]]:
                continue
            gain = _compute_allowed_gain(size, node, criterion, workspace.left)
            if gain > best_gain:
                best_gain = gain
                best_length = length
        if best_length:
            for rank in range(len(codes)):
                workspace.is_member[order[rank]] = rank < best_length
    return best_gain


@subroutine
def _refine_by_gain(
    best_gain: float,
    histogram: Array,
    codes: Array,
    node: Node,
    criterion: SplitCriterion,
    workspace: SubsetWorkspace,
) -> float:
    """Move single categories to the other side while that raises `best_gain`. Return the final gain."""
    size = _count_subset_rows(histogram, codes, node, workspace)
    for _ in range(_MAX_REFINEMENT_ROUNDS):
        previous_gain = best_gain
        for index in range(len(codes)):
            sign = -1 if workspace.is_member[index] else 1
            size += _move_category(index, sign, histogram, codes, node, workspace)
            gain = _compute_allowed_gain(size, node, criterion, workspace.left)
            if gain > best_gain:
                best_gain = gain
                workspace.is_member[index] = sign == 1
            else:
                size += _move_category(index, -sign, histogram, codes, node, workspace)
        if best_gain == previous_gain:
            break
    return best_gain


@inlined
def _sort_by_shrunken_rate(
    label: int, prior_count: float, histogram: Array, codes: Array, node: Node, workspace: SubsetWorkspace
) -> None:
    """Order the categories by observed over expected count of `label`, with `prior_count` added to both."""
    base_rate = node.counts[label] / node.size
    for index in range(len(codes)):
        observed = histogram[codes[index], label] + prior_count
        expected = workspace.sizes[index] * base_rate + prior_count
        # The sort needs keys in [0, 1].
        workspace.sort_buffers.keys[index] = observed / (observed + expected)
    sort_indices_by_key(workspace.sort_buffers, len(codes))


@inlined
def _compute_score(
    left_counts: Array, evidence: float, bits: float, node: Node, criterion: SplitCriterion
) -> float:
    gain = (
        compute_split_gain(left_counts, node, criterion)
        if len(criterion.unweighted_rows_per_count)
        else evidence
    )
    return subtract_penalty(gain, evidence, bits, node, criterion)


@subroutine
def _search_shrunken_prefixes(
    histogram: Array, codes: Array, node: Node, criterion: SplitCriterion, workspace: SubsetWorkspace
) -> float:
    """Return the best score among one prefix for each class: that with the most evidence net of its bits."""
    unweighted_node, unweighted_criterion = remove_weights(node, criterion)
    best_score = -math.inf
    order = workspace.sort_buffers.order
    for label in node.classes:
        if node.counts[label] == 0 or not _is_sorting_class(label, node):
            continue
        # The prior holds one row of the rarer outcome, so 1 event in 1 row ranks below 20 in 1,000.
        class_rows = node.counts[label] * unweighted_criterion.class_weights[label]
        rarer_rows = max(min(class_rows, unweighted_node.weight - class_rows), 1.0)
        _sort_by_shrunken_rate(label, node.counts[label] / rarer_rows, histogram, codes, node, workspace)
        for other in node.classes:
            workspace.left[other] = 0
        size = best_length = 0
        best_net_evidence = score = -math.inf
        for length in range(1, len(codes)):
            size += _move_category(order[length - 1], np.int64(1), histogram, codes, node, workspace)
            evidence = _compute_allowed_gain(size, unweighted_node, unweighted_criterion, workspace.left)
            bits = compute_subset_bits(length, codes, criterion)
            if evidence - bits > best_net_evidence:
                best_net_evidence = evidence - bits
                best_length = length
                score = _compute_score(workspace.left, evidence, bits, node, criterion)
        if score > best_score:
            best_score = score
            for rank in range(len(codes)):
                workspace.is_member[order[rank]] = rank < best_length
    return best_score


@subroutine
def _refine_by_score(
    score: float,
    histogram: Array,
    codes: Array,
    node: Node,
    criterion: SplitCriterion,
    workspace: SubsetWorkspace,
) -> None:
    """Move single categories to the other side while that raises both the net evidence and `score`."""
    unweighted_node, unweighted_criterion = remove_weights(node, criterion)
    size = _count_subset_rows(histogram, codes, node, workspace)
    member_count = count_members(codes, workspace)
    evidence = _compute_allowed_gain(size, unweighted_node, unweighted_criterion, workspace.left)
    net_evidence = evidence - compute_subset_bits(member_count, codes, criterion)
    for _ in range(_MAX_REFINEMENT_ROUNDS):
        previous_score = score
        for index in range(len(codes)):
            sign = -1 if workspace.is_member[index] else 1
            size += _move_category(index, sign, histogram, codes, node, workspace)
            evidence = _compute_allowed_gain(size, unweighted_node, unweighted_criterion, workspace.left)
            bits = compute_subset_bits(member_count + sign, codes, criterion)
            moved_score = -math.inf
            if evidence - bits > net_evidence:
                moved_score = _compute_score(workspace.left, evidence, bits, node, criterion)
            if moved_score > score:
                score = moved_score
                net_evidence = evidence - bits
                workspace.is_member[index] = sign == 1
                member_count += sign
            else:
                size += _move_category(index, -sign, histogram, codes, node, workspace)
        if score == previous_score:
            break
