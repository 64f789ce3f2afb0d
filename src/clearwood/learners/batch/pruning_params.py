"""Selecting the pruning penalty and the smoothing by cross-validation on the pruning sample."""

import math
from dataclasses import dataclass, replace

import numpy as np

from clearwood.data.table import NO_WEIGHTS, TrainingData
from clearwood.learners.batch.algorithms import build_in_memory_lists
from clearwood.learners.batch.effective_size import EffectiveSize, estimate_effective_size
from clearwood.learners.batch.grown_tree import GrownTree, resolve_splits
from clearwood.learners.batch.growth import grow_tree
from clearwood.learners.batch.in_memory import DEFAULT_SIZES, InMemorySizes
from clearwood.learners.batch.node_counts import NodeCounter
from clearwood.learners.batch.objective import CostComplexityPruner, Objective
from clearwood.learners.batch.plan import TrainingPlan
from clearwood.learners.batch.sample import PruningSample
from clearwood.learners.batch.subtrees import find_reachable_nodes
from clearwood.tree.probabilities import compute_smoothed_probabilities
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads

_N_FOLDS = 5
MAX_ALPHA = 16
_MAX_SMALL_TREE_ALPHA = 256
# Folds are run until they have tested this many rows, or a twentieth of the table if that is more.
_TARGET_TEST_ROWS = 10_000
SMOOTHING_CANDIDATES = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
# Doubling the number of leaves must reduce the test errors by this fraction.
_PENALTY_PER_DOUBLING = 0.007


@dataclass(frozen=True)
class PruningParams:
    ccp_alpha: float  # cost-complexity pruning keeps a split if it saves more training errors than this
    smoothing: float  # the weight, in rows, of a parent's probabilities in those of its children
    effective_size: EffectiveSize
    test_cost: float = 0.0  # the cross-validated misclassification cost of a row


def select_pruning_params(
    sample: PruningSample, plan: TrainingPlan, threads: Threads, sizes: InMemorySizes = DEFAULT_SIZES
) -> PruningParams:
    """Cross-validate trees on `sample`, and return the parameters with the best test results."""
    plan = plan.with_effective_size(estimate_effective_size(sample))
    alphas = _list_alpha_candidates(plan)
    test_weights = _assign_folds(sample)
    train_weights = test_weights.sum(axis=0) - test_weights
    if not train_weights.any(axis=1).all():
        return PruningParams(alphas[0], SMOOTHING_CANDIDATES[0], plan.effective_size)
    target_test_rows = max(_TARGET_TEST_ROWS, plan.class_counts.sum() / plan.count_per_row / 20)
    n_folds = min(_N_FOLDS, math.ceil(target_test_rows * _N_FOLDS / len(sample.frequencies)))
    # The minimum leaf is scaled by the sample's fraction of the table, rounding up.
    min_leaf_count = -(
        -plan.criterion.min_leaf_count * int(test_weights.sum()) // int(plan.class_counts.sum())
    )
    plan = plan.with_min_leaf_count(min_leaf_count)

    grown = _grow_fold_trees(sample.data, train_weights[:n_folds], alphas[0], plan, threads, sizes)
    test_counts = _count_test_rows(grown, sample.data, test_weights[:n_folds], plan, threads)
    train_counts = grown.counts / plan.count_per_row

    def compute_probabilities(smoothing: float) -> Array:
        return compute_smoothed_probabilities(train_counts, grown.left, n_folds, smoothing)

    probabilities = compute_probabilities(SMOOTHING_CANDIDATES[0])
    unit_losses = Objective.from_plan(plan, alpha=0.0).compute_unit_losses(probabilities)
    test_losses = (test_counts * unit_losses).sum(axis=1) * plan.count_per_row
    ccp_alpha, leaves = _select_alpha(grown, alphas, test_losses, plan)
    log_losses = [
        -(test_counts[leaves] * np.log(compute_probabilities(smoothing)[leaves] + 1e-12)).sum()
        for smoothing in SMOOTHING_CANDIDATES
    ]
    test_costs = plan.costs.compute_cost(
        plan.costs.choose_classes(probabilities[leaves]), test_counts[leaves]
    )
    test_cost = float(test_costs.sum() / test_counts[leaves].sum())
    return PruningParams(
        ccp_alpha, SMOOTHING_CANDIDATES[np.argmin(log_losses)], plan.effective_size, test_cost
    )


def _list_alpha_candidates(plan: TrainingPlan) -> Array:
    """Return powers of sqrt(2) from 0.25 errors, widened by the class weights, and then infinity."""
    weights = plan.costs.class_weights
    min_log_weight, max_log_weight = np.log2([weights.min(), weights.max()])
    max_log_alpha = math.log2(_MAX_SMALL_TREE_ALPHA if plan.params.searches_small_tree else MAX_ALPHA)
    exponents = np.arange(
        round(2 * max(min_log_weight, -4)) - 4, round(2 * (max_log_weight + max_log_alpha)) + 1
    )
    return np.append(2 ** (exponents / 2), np.inf)


def _assign_folds(sample: PruningSample) -> Array:
    """Return each row's test weight in each fold, as (folds, rows).

    The occurrences of the rows are assigned round-robin, in class order, so the folds are stratified.
    """
    frequencies = sample.frequencies
    order = np.argsort(sample.data.labels, kind="stable")
    first_occurrences = np.empty(len(order), np.int64)
    first_occurrences[order] = np.cumsum(frequencies[order]) - frequencies[order]
    fold_offsets = (np.arange(_N_FOLDS)[:, None] - first_occurrences) % _N_FOLDS
    fold_frequencies = frequencies // _N_FOLDS + (fold_offsets < frequencies % _N_FOLDS)
    return fold_frequencies * sample.data.weights if len(sample.data.weights) else fold_frequencies


def _stack_folds(data: TrainingData, fold_weights: Array) -> tuple[TrainingData, Array]:
    """Return a row for each non-zero element of `fold_weights`, (folds, rows), and each such row's fold."""
    rows_by_fold = [np.flatnonzero(weights != 0) for weights in fold_weights]
    folds = np.repeat(np.arange(len(fold_weights)), list(map(len, rows_by_fold)))
    rows = np.concatenate(rows_by_fold)
    weights = fold_weights.reshape(-1)[folds * fold_weights.shape[1] + rows]
    return replace(data.take(rows), weights=NO_WEIGHTS if (weights == 1).all() else weights), folds


def _grow_fold_trees(
    data: TrainingData,
    train_weights: Array,
    min_alpha: float,
    plan: TrainingPlan,
    threads: Threads,
    sizes: InMemorySizes,
) -> GrownTree:
    """Grow the trees of all folds together, as the roots of one frontier."""
    stacked, folds = _stack_folds(data, train_weights)
    lists = build_in_memory_lists(stacked, plan, threads, sizes, folds.astype(np.int32))
    limits = replace(plan.make_limits(min_alpha), max_leaves=None)
    root_counts = stacked.count_classes(folds, len(train_weights))
    return grow_tree(lists, root_counts, plan.is_categorical, plan.criterion, limits, Progress())


def _count_test_rows(
    grown: GrownTree, data: TrainingData, test_weights: Array, plan: TrainingPlan, threads: Threads
) -> Array:
    """Return the class counts of its fold's test rows at each node of `grown`."""
    stacked, folds = _stack_folds(data, test_weights)
    counter = NodeCounter(resolve_splits(grown, plan.schema), plan.schema)
    return counter.count_classes(stacked, threads, roots=folds) / plan.count_per_row


def _select_alpha(
    grown: GrownTree, alphas: Array, test_losses: Array, plan: TrainingPlan
) -> tuple[float, Array]:
    """Return the best of the ascending `alphas`, or on a tie the largest, and the leaves that it gives."""
    pruner = CostComplexityPruner.from_grown(grown, plan)
    results = []
    for alpha in alphas:
        is_split = pruner.select_splits(alpha)
        leaves = np.flatnonzero(find_reachable_nodes(grown.left, is_split) & ~is_split)
        loss = math.log(test_losses[leaves].sum() + 1) + _PENALTY_PER_DOUBLING * math.log2(len(leaves))
        results.append((loss, float(alpha), leaves))
    _, best_alpha, best_leaves = min(reversed(results), key=lambda result: result[0])
    return best_alpha, best_leaves
