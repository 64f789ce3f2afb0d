"""Splits below a tree's leaves that separate probabilities, also where the prediction stays the same."""

from dataclasses import replace
from functools import partial

import numpy as np

from clearwood.learners.batch.objective import LOG_LOSS_WEIGHTS, Objective
from clearwood.learners.batch.plan import TrainingPlan
from clearwood.learners.batch.search.graph import CodedSplits, Level, SplitGraph
from clearwood.learners.batch.search.growth import SearchSpace, regrow_tree
from clearwood.utils.arrays import Array

_NEW_LEVELS = 4
# In a tree with fewer leaves, tied probabilities cost more AUC than a split on weak evidence does.
_MAX_WEAK_EVIDENCE_LEAVES = 8
_WEAK_EVIDENCE_ALPHA = 0.01
# Pruning found no reliable gain in errors below the leaves, so a new prediction needs more evidence.
_NEW_PREDICTION_BITS = 10.0


def add_ranking_splits(tree: SplitGraph, space: SearchSpace) -> SplitGraph:
    """Return `tree` with the further splits that lower the log loss most, within the budget of leaves."""
    plan = space.objective.plan
    if plan.params.is_small_tree and space.max_leaves:
        objective = Objective(plan, LOG_LOSS_WEIGHTS, _WEAK_EVIDENCE_ALPHA)
        max_leaves = min(space.max_leaves, _MAX_WEAK_EVIDENCE_LEAVES)
        tree = _extend_tree(tree, replace(space, objective=objective, max_leaves=max_leaves))
    return _extend_tree(tree, replace(space, objective=Objective.from_description_length(plan)))


def _extend_tree(tree: SplitGraph, space: SearchSpace) -> SplitGraph:
    if space.max_leaves is not None and tree.n_leaves >= space.max_leaves:
        return tree
    grown, is_new = regrow_tree(tree, space, partial(_keep_splits, tree), _NEW_LEVELS)
    penalties = _NEW_PREDICTION_BITS * _find_new_predictions(grown, is_new, space.objective.plan)
    penalties[grown.parents[~is_new]] = np.inf
    return space.prune(grown, penalties)


def _find_new_predictions(grown: SplitGraph, is_new: Array, plan: TrainingPlan) -> Array:
    """Return a mask of the nodes below the splits `is_new` that predict another class than the old leaf."""
    predictions = plan.costs.choose_classes(grown.counts / grown.counts.sum(axis=1, keepdims=True))
    old_predictions = predictions.copy()
    for split in np.flatnonzero(is_new).tolist():
        old_predictions[2 * split + 1 : 2 * split + 3] = old_predictions[grown.parents[split]]
    return predictions != old_predictions


def _keep_splits(tree: SplitGraph, _: Level, sources: Array) -> tuple[Array, CodedSplits, Array]:
    left = np.append(tree.left, -1)[sources]
    offsets = np.flatnonzero(left >= 0)
    return offsets, tree.splits.take(left[offsets] // 2), (left[offsets, None] + [0, 1]).reshape(-1)
