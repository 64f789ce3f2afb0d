"""Distillation: growing a tree on the real rows together with synthetic rows that a random forest labels."""

import math
from dataclasses import replace

import numpy as np

from clearwood.learners.batch.objective import Objective
from clearwood.learners.batch.pruning import sum_leaf_counts
from clearwood.learners.batch.search.coded_rows import CodedRows
from clearwood.learners.batch.search.graph import SplitGraph
from clearwood.learners.batch.search.growth import SearchSpace, grow_greedily
from clearwood.learners.batch.search.knapsack import select_cheapest_splits
from clearwood.learners.batch.search.refinement import refine_tree
from clearwood.learners.batch.search.small_trees import search_small_tree
from clearwood.learners.batch.search.split_finder import SplitFinder
from clearwood.learners.batch.search.teacher import Teacher

_REAL_ROW_WEIGHT = 2
_ALPHA_FACTOR = 2**0.125
_MIN_ALPHA = 1e-6
# In standard deviations of the cross-validated number of errors.
_GUARD_MARGIN = 1.5


def distill_tree(base_tree: SplitGraph, test_cost: float, space: SearchSpace, seed: int) -> SplitGraph:
    """Return a tree of about the size of `base_tree`, whose cross-validated cost of a row is `test_cost`.

    Return `base_tree` if the distilled one is likely to be worse, as on nearly noise-free tables.
    """
    rows = space.finder.rows
    plan = space.objective.plan
    teacher = Teacher(space.finder, plan.costs, seed)
    union = _combine_rows(rows, teacher.make_synthetic_rows())
    student = _grow_student(union, base_tree.n_leaves, space)
    tree = _recount_tree(student, rows)
    space = replace(space, objective=Objective.from_errors(plan, _MIN_ALPHA))
    tree = space.prune(tree)

    # The tree may misclassify more training rows only as far as the teacher generalizes better.
    n_rows = rows.row_weights.sum() / plan.count_per_row
    errors, base_errors = map(space.compute_cost, (tree, base_tree))
    max_gain = max(test_cost - teacher.compute_out_of_bag_cost(), 0) * n_rows
    is_safe = errors - base_errors <= max_gain + _GUARD_MARGIN * math.sqrt(test_cost * n_rows)
    return tree if is_safe else base_tree


def _combine_rows(rows: CodedRows, synthetic: CodedRows) -> CodedRows:
    return rows.with_rows(
        np.concatenate((rows.group.codes, synthetic.group.codes), axis=1),
        np.concatenate((rows.labels, synthetic.labels)),
        np.concatenate((_REAL_ROW_WEIGHT * rows.row_weights, synthetic.row_weights)),
    )


def _grow_student(union: CodedRows, n_leaves: int, real_space: SearchSpace) -> SplitGraph:
    """Return a tree of about `n_leaves` for the rows of `union`, within the limits of `real_space`."""
    plan = real_space.objective.plan
    if plan.criterion.min_leaf_count > 1:
        scale = union.weights.sum() / real_space.finder.rows.row_weights.sum()
        plan = plan.with_min_leaf_count(math.ceil(plan.criterion.min_leaf_count * scale))
    finder = SplitFinder(union, plan.criterion, real_space.finder.threads)
    space = replace(real_space, finder=finder, objective=Objective.from_errors(plan, alpha=1.0))
    if plan.params.is_small_tree:
        return search_small_tree(replace(space, max_leaves=n_leaves))
    grown = grow_greedily(replace(space, max_leaves=None))
    space = replace(space, objective=_match_size(grown, space.objective, n_leaves))
    return refine_tree(space.prune(grown), space)


def _match_size(grown: SplitGraph, objective: Objective, n_leaves: int) -> Objective:
    """Return `objective` with the cost of a split that prunes `grown` most nearly to `n_leaves`."""
    leaf_costs = objective.compute_allowed_leaf_costs(grown.counts)
    size_errors = {}
    alpha = objective.alpha
    while True:
        size = int(select_cheapest_splits(grown.parents, leaf_costs, alpha).sum()) + 1
        size_errors[alpha] = abs(size - n_leaves)
        if size <= n_leaves:
            return replace(objective, alpha=min(size_errors, key=size_errors.__getitem__))
        alpha *= _ALPHA_FACTOR


def _recount_tree(tree: SplitGraph, rows: CodedRows) -> SplitGraph:
    """Return `tree` with the counts of `rows`, and without the splits that send all of them one way."""
    counts = np.zeros_like(tree.counts)
    np.add.at(counts, (tree.find_leaves(rows), rows.labels), rows.row_weights)
    counts = sum_leaf_counts(tree.left, counts)
    left = tree.left.tolist()
    is_empty = (~counts.any(axis=1)).tolist()
    nodes = [0]
    for index, node in enumerate(nodes):  # The list grows, in breadth-first order.
        while left[node] >= 0 and (is_empty[left[node]] or is_empty[left[node] + 1]):
            node = left[node] + is_empty[left[node]]
        nodes[index] = node
        if left[node] >= 0:
            nodes += [left[node], left[node] + 1]
    old_left = tree.left[nodes]
    is_split = old_left >= 0
    return SplitGraph(counts[nodes], np.flatnonzero(is_split), tree.splits.take(old_left[is_split] // 2))
