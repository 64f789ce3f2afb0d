"""Training a batch tree: growing it, pruning it, and computing each node's prediction."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Protocol

import numpy as np

from clearwood.data.hashing import compute_row_hashes
from clearwood.data.row_summary import RowSummary, summarize_rows
from clearwood.data.schema import Schema
from clearwood.data.table import TrainingData
from clearwood.learners.batch import pruning
from clearwood.learners.batch.algorithms import build_in_memory_lists
from clearwood.learners.batch.constraints import NO_SIGNS, constrain_probabilities, merge_equal_leaves
from clearwood.learners.batch.grown_tree import GrownTree, resolve_splits
from clearwood.learners.batch.growth import AttributeLists, GrowthLimits, grow_tree
from clearwood.learners.batch.in_memory import InMemorySizes
from clearwood.learners.batch.objective import CostComplexityPruner, Objective
from clearwood.learners.batch.params import TreeParams
from clearwood.learners.batch.plan import TrainingPlan, make_training_plan
from clearwood.learners.batch.pruning_params import MAX_ALPHA, PruningParams, select_pruning_params
from clearwood.learners.batch.sample import PruningSample, draw_sample
from clearwood.learners.batch.search.fit import fit_to_all_rows, search_sample
from clearwood.learners.batch.subtrees import extract_subtree
from clearwood.tree.impurity import compute_split_gains
from clearwood.tree.leakage import list_leakage_warnings
from clearwood.tree.nodes import Tree
from clearwood.tree.predictor import TreePredictor
from clearwood.tree.probabilities import compute_smoothed_probabilities
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads

# Used unless cross-validation selects the smoothing.
_DEFAULT_SMOOTHING = 1.0
_CHUNK_ROWS = 2**18
# The cost of a split when two trees within a small budget are compared.
_SMALL_TREE_ALPHA = 1.0


class TrainingRows(Protocol):
    """The training set, in memory, on disk or on a cluster."""

    schema: Schema
    class_counts: Array  # int64 (classes,)
    count_per_row: float  # the count that equals one row
    max_nodes: int | None  # of a tree that fits in the memory limit

    def summarize(self) -> RowSummary: ...

    def select_pruning_params(self, plan: TrainingPlan) -> PruningParams: ...

    def read_sample(self) -> PruningSample:
        """Return the sample that `select_pruning_params` uses."""

    def sum_over_chunks(self, function: Callable[[TrainingData], Array]) -> Array:
        """Return the sum of the integer results of `function`, which must be picklable, over all rows."""

    def build_lists(self, plan: TrainingPlan) -> AttributeLists: ...

    def list_leakage_warnings(self, tree: Tree) -> list[str]: ...


@dataclass(kw_only=True)
class InMemoryRows:
    """Implements `TrainingRows`."""

    schema: Schema
    class_counts: Array
    count_per_row: float
    max_nodes: int | None
    data: TrainingData
    threads: Threads
    sizes: InMemorySizes
    max_sample_rows: int
    _summary: RowSummary | None = field(default=None, init=False)
    _sample: PruningSample | None = field(default=None, init=False)

    def summarize(self) -> RowSummary:
        return self._summary or summarize_rows(self.data, compute_row_hashes(self.data, self.threads))

    def select_pruning_params(self, plan: TrainingPlan) -> PruningParams:
        return select_pruning_params(self.read_sample(), plan, self.threads, self.sizes)

    def read_sample(self) -> PruningSample:
        if self._sample is None:
            row_hashes = compute_row_hashes(self.data, self.threads)
            self._summary = summarize_rows(self.data, row_hashes)  # Saves hashing the rows twice.
            self._sample = draw_sample(self.data, row_hashes.hashes, self.max_sample_rows)
        return self._sample

    def sum_over_chunks(self, function: Callable[[TrainingData], Array]) -> Array:
        starts = range(0, self.data.table.n_rows, _CHUNK_ROWS)
        return self.threads.sum(
            lambda start: function(self.data.take(slice(start, start + _CHUNK_ROWS))),
            starts,
            self.data.table.n_rows,
        )

    def build_lists(self, plan: TrainingPlan) -> AttributeLists:
        return build_in_memory_lists(self.data, plan, self.threads, self.sizes)

    def list_leakage_warnings(self, tree: Tree) -> list[str]:
        return list_leakage_warnings(tree, self.data.table)


def train_tree(
    rows: TrainingRows,
    params: TreeParams,
    validation_batches: Iterator[TrainingData] | None,
    threads: Threads,
    progress: Progress,
) -> Tree:
    """Grow a tree on `rows`. Prune it on `validation_batches` if given, or else by `params.pruning`."""
    plan = make_training_plan(params, rows.schema, rows.class_counts, rows.count_per_row)
    if validation_batches:
        # Reading one batch now makes an invalid validation set raise before the tree is grown.
        validation_batches = chain([next(validation_batches)], validation_batches)
        grown = _grow_on_all_rows(rows, plan, plan.make_limits(None), progress)
        return _build_tree(_prune_on_validation(grown, plan, validation_batches, threads), plan)
    if params.pruning != "auto":
        grown = _grow_on_all_rows(rows, plan, plan.make_limits(None), progress)
        grown, is_dropped = (grown, None) if params.pruning == "none" else _prune_by_mdl(grown, plan)
        return _build_tree(grown, plan, is_dropped=is_dropped)

    progress.report_step("Selecting the pruning strength")
    pruning_params = rows.select_pruning_params(plan)
    plan = plan.with_effective_size(pruning_params.effective_size)
    if params.uses_search and plan.n_columns:
        grown = _search_tree(rows, plan, pruning_params, threads, progress)
    else:
        grown = _grow_and_prune(rows, plan, pruning_params.ccp_alpha, progress)
    return _build_tree(grown, plan, pruning_params.smoothing)


def _grow_on_all_rows(
    rows: TrainingRows, plan: TrainingPlan, limits: GrowthLimits, progress: Progress
) -> GrownTree:
    progress.report_step("Preparing the columns")
    limits = replace(limits, max_nodes=rows.max_nodes)
    root_counts = plan.class_counts[None]
    grown = grow_tree(
        rows.build_lists(plan), root_counts, plan.is_categorical, plan.criterion, limits, progress
    )
    progress.report_step("Pruning")
    return _keep_best_first_splits(grown, plan.params)


def _keep_best_first_splits(grown: GrownTree, params: TreeParams) -> GrownTree:
    if params.max_leaf_nodes is None:
        return grown
    return extract_subtree(grown, pruning.find_best_first_splits(grown, params.max_leaf_nodes))[0]


def _grow_and_prune(
    rows: TrainingRows, plan: TrainingPlan, ccp_alpha: float, progress: Progress
) -> GrownTree:
    def prune_tree(grown: GrownTree) -> GrownTree:
        keeps_split = CostComplexityPruner.from_grown(grown, plan).select_splits(ccp_alpha)
        return extract_subtree(grown, keeps_split)[0]

    limits = plan.make_limits(ccp_alpha)
    # Pruning is bottom-up, so doing subtrees first gives the same tree, unless leaves are selected before it.
    if plan.params.max_leaf_nodes is None:
        limits = replace(limits, prune_subtrees=prune_tree)
    return prune_tree(_grow_on_all_rows(rows, plan, limits, progress))


def _search_tree(
    rows: TrainingRows,
    plan: TrainingPlan,
    pruning_params: PruningParams,
    threads: Threads,
    progress: Progress,
) -> GrownTree:
    progress.report_step("Searching for the best tree")
    sample = rows.read_sample()
    searched = search_sample(sample, plan, pruning_params, threads)
    if sample.weighted_data.weights.sum() == rows.class_counts.sum():
        return searched
    progress.report_step("Fitting the thresholds to all rows")
    # The sample may have too few rows of a rare class or category for the search, and its alpha, to see them.
    alpha = min(pruning_params.ccp_alpha, MAX_ALPHA)
    objective = Objective.from_plan(plan, _SMALL_TREE_ALPHA if plan.params.is_small_tree else alpha)
    searched = fit_to_all_rows(searched, sample, objective, rows.sum_over_chunks)
    greedy_plan = replace(plan, params=replace(plan.params, search="greedy"))
    greedy = _grow_and_prune(rows, greedy_plan, pruning_params.ccp_alpha, progress)
    return min(greedy, searched, key=objective.compute_grown_cost)


def _prune_on_validation(
    grown: GrownTree, plan: TrainingPlan, validation_batches: Iterator[TrainingData], threads: Threads
) -> GrownTree:
    """Return the smallest subtree with the minimum cost on `validation_batches`: reduced-error pruning."""
    # Constraints would merge nodes, so they are applied after pruning.
    tree = _build_tree(grown, replace(plan, criterion=plan.criterion._replace(monotonic_signs=NO_SIGNS)))
    predictor = TreePredictor(tree, plan.schema)
    counts = np.zeros_like(grown.counts)
    for batch in validation_batches:
        counts += batch.count_classes(predictor.find_leaves(batch.table, threads), len(counts))
    counts = pruning.sum_leaf_counts(grown.left, counts)
    losses = (counts * Objective.from_plan(plan, 0.0).compute_unit_losses(tree.probabilities)).sum(axis=1)
    return extract_subtree(grown, pruning.find_min_cost_subtree(grown.left, losses, split_costs=0.0))[0]


def _prune_by_mdl(grown: GrownTree, plan: TrainingPlan) -> tuple[GrownTree, Array | None]:
    """Return the tree after one of SLIQ's pruning methods, and the mask of any dropped children."""
    method = plan.params.pruning
    split_bits = pruning.compute_sliq_split_bits(grown, plan.is_categorical)
    if method != "mdl-partial":
        keeps_split = pruning.prune_mdl_full(
            grown.left, grown.counts / plan.count_per_row, plan.costs, split_bits
        )
        grown, original_nodes = extract_subtree(grown, keeps_split)
        split_bits = split_bits[original_nodes]
    if method == "mdl-full":
        return grown, None
    keeps_split, is_dropped = pruning.prune_mdl_partial(
        grown.left,
        grown.counts / plan.count_per_row,
        plan.costs,
        split_bits,
        allows_new_leaves=method == "mdl-partial",
    )
    grown, original_nodes = extract_subtree(grown, keeps_split)
    return grown, is_dropped[original_nodes]


def _build_tree(
    grown: GrownTree,
    plan: TrainingPlan,
    smoothing: float = _DEFAULT_SMOOTHING,
    is_dropped: Array | None = None,
) -> Tree:
    counts = grown.counts / plan.count_per_row
    probabilities = compute_smoothed_probabilities(counts, grown.left, n_roots=1, smoothing=smoothing)
    if is_dropped is not None:
        # A dropped child predicts its parent's class. It keeps its own probabilities if they agree with that.
        predictions = plan.costs.choose_classes(probabilities)
        parents = pruning.compute_parents(grown.left)
        overridden = np.flatnonzero(is_dropped & (predictions != predictions[parents]))
        probabilities[overridden] = probabilities[parents[overridden]]
    structure = resolve_splits(grown, plan.schema)
    if len(signs := plan.criterion.monotonic_signs):
        probabilities = constrain_probabilities(
            probabilities, counts.sum(axis=1), structure, plan.schema, signs
        )
        grown, nodes = extract_subtree(grown, merge_equal_leaves(grown.left, probabilities))
        structure = resolve_splits(grown, plan.schema)
        counts = counts[nodes]
        probabilities = probabilities[nodes]
    predictions = plan.costs.choose_classes(probabilities)
    gains = compute_split_gains(grown.counts, grown.left, plan.criterion)
    return Tree(
        **vars(structure), counts=counts, probabilities=probabilities, predicted_class=predictions, gain=gains
    )
