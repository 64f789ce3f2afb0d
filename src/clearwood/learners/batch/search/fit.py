"""Running the search on the sample, and fitting its tree to all rows."""

import math
from dataclasses import replace

import numpy as np

from clearwood.data.table import TrainingData
from clearwood.learners.batch.grown_tree import GrownTree
from clearwood.learners.batch.objective import CostComplexityPruner, Objective
from clearwood.learners.batch.params import TreeParams
from clearwood.learners.batch.plan import TrainingPlan
from clearwood.learners.batch.pruning_params import PruningParams
from clearwood.learners.batch.sample import PruningSample
from clearwood.learners.batch.search.coded_rows import encode_rows
from clearwood.learners.batch.search.decoding import decode_tree
from clearwood.learners.batch.search.distillation import distill_tree
from clearwood.learners.batch.search.graph import SplitGraph
from clearwood.learners.batch.search.growth import SearchSpace, grow_greedily
from clearwood.learners.batch.search.ranking import add_ranking_splits
from clearwood.learners.batch.search.small_trees import search_small_tree
from clearwood.learners.batch.search.split_finder import SplitFinder
from clearwood.learners.batch.search.threshold_fitting import ChunkSummer, fit_thresholds, recount_nodes
from clearwood.learners.batch.sorting import factorize_values
from clearwood.learners.batch.subtrees import extract_subtree
from clearwood.utils.arrays import sum_rows
from clearwood.utils.threads import Threads

# Replaces an infinite cost of a split, under which trees could not be compared.
_MAX_SEARCH_ALPHA = 2.0**16
_MAX_SMALL_TREE_DEPTH = 12
_MAX_DEPTH = 1000
_MAX_GROWTH_ALPHA = 0.5
# In standard deviations of a leaf's size in the sample.
_MIN_LEAF_MARGIN = 3


def search_sample(
    sample: PruningSample, plan: TrainingPlan, pruning_params: PruningParams, threads: Threads
) -> GrownTree:
    """Return the best tree that is found for `sample`. Its boundary ids are rows of the sample."""
    data = sample.weighted_data
    params = plan.params
    plan = _scale_min_leaf(plan, int(data.weights.sum()))
    objective = Objective.from_plan(plan, min(pruning_params.ccp_alpha, _MAX_SEARCH_ALPHA))
    rows = encode_rows(data, threads)
    space = SearchSpace(
        finder=SplitFinder(rows, plan.criterion, threads),
        objective=objective,
        max_depth=_choose_max_depth(params),
        max_leaves=params.leaf_budget,
    )
    tree = search_small_tree(space) if params.is_small_tree else _grow_large_tree(space)
    if params.search == "thorough":
        if not params.is_small_tree:
            space = replace(space, max_leaves=tree.n_leaves)
        tree = distill_tree(tree, pruning_params.test_cost, space, seed=int(sample.hashes.sum()))
    if params.objective != "error":
        tree = add_ranking_splits(tree, space)
    grown = decode_tree(tree, rows, data.table)
    binned_columns = {
        column
        for column in _find_numeric_columns(grown, data)
        if factorize_values(data.table.columns[column]) is None
    }
    for _ in range(2):  # The second pass reaches the values between the first one's candidates.
        previous = grown
        grown = fit_thresholds(grown, binned_columns, data.table, objective, lambda count: count(data))
        if grown is previous:
            break
    return grown


def fit_to_all_rows(
    grown: GrownTree, sample: PruningSample, objective: Objective, sum_over_chunks: ChunkSummer
) -> GrownTree:
    """Return the result of `search_sample` with the thresholds and the counts of all rows."""
    table = sample.data.table
    grown = recount_nodes(grown, table.schema, sum_over_chunks)
    grown = fit_thresholds(
        grown, _find_numeric_columns(grown, sample.data), table, objective, sum_over_chunks
    )
    is_large_enough = sum_rows(grown.counts) >= objective.plan.criterion.min_leaf_count
    return extract_subtree(grown, is_large_enough[grown.left] & is_large_enough[grown.left + 1])[0]


def _choose_max_depth(params: TreeParams) -> int:
    max_depth = _MAX_SMALL_TREE_DEPTH if params.is_small_tree else _MAX_DEPTH
    return min(max_depth, params.max_depth or max_depth, (params.leaf_budget or _MAX_DEPTH) - 1)


def _grow_large_tree(space: SearchSpace) -> SplitGraph:
    """Return the greedy tree, pruned as without the search."""
    objective = space.objective
    # A node with fewer errors than alpha may still have a split that compresses its labels.
    growth_objective = replace(objective, alpha=min(objective.alpha, _MAX_GROWTH_ALPHA))
    grown = grow_greedily(replace(space, objective=growth_objective))
    bits = np.zeros(len(grown.left))
    bits[grown.parents] = grown.splits.records["bits"]
    is_split = CostComplexityPruner(grown.counts, grown.left, bits, objective.plan).select_splits(
        objective.alpha
    )
    tree = grown.select(is_split[grown.parents])
    if space.max_leaves and tree.n_leaves > space.max_leaves:
        return space.prune(tree)
    return tree


def _find_numeric_columns(grown: GrownTree, data: TrainingData) -> set[int]:
    used_columns = set(grown.splits["column"][grown.left >= 0].tolist())
    return {index for index in used_columns if data.table.schema.columns[index].column_type != "category"}


def _scale_min_leaf(plan: TrainingPlan, sample_count: int) -> TrainingPlan:
    """Return `plan` with a minimum leaf for the sample that almost surely implies the one for all rows."""
    fraction = sample_count / int(plan.class_counts.sum())
    if fraction == 1 or plan.criterion.min_leaf_count == 1:
        return plan
    expected_count = plan.criterion.min_leaf_count * fraction
    margin = _MIN_LEAF_MARGIN * math.sqrt(expected_count * plan.count_per_row * (1 - fraction))
    return plan.with_min_leaf_count(min(math.ceil(expected_count + margin), sample_count))
