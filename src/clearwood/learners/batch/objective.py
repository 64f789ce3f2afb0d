"""What pruning and the search minimize: the losses of a tree's leaves, plus a cost for each split."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clearwood.learners.batch.grown_tree import GrownTree
from clearwood.learners.batch.plan import TrainingPlan
from clearwood.learners.batch.pruning import (
    apply_in_blocks,
    compute_label_bits,
    compute_split_overhead_bits,
    find_min_cost_subtree,
)
from clearwood.learners.batch.subtrees import find_reachable_splits
from clearwood.utils.arrays import Array, sum_rows

# A split with more bits is a long list of categories, which can memorize a label with every few of them.
_MAX_SHORT_SPLIT_BITS = 12
_MIN_PROBABILITY = 1e-12


class CostWeights(NamedTuple):
    error: float = 0.0
    log_loss: float = 0.0  # per bit
    split_bits: float = 0.0
    excess_split_bits: float = 0.0  # added to `split_bits` beyond _MAX_SHORT_SPLIT_BITS


LOG_LOSS_WEIGHTS = CostWeights(log_loss=1.0, split_bits=0.5, excess_split_bits=0.5)
_SMALL_TREE_WEIGHTS = {
    "auto": CostWeights(error=1.0, log_loss=0.15, split_bits=0.4, excess_split_bits=0.3),
    "error": CostWeights(error=1.0, split_bits=0.2, excess_split_bits=0.2),
    "log_loss": LOG_LOSS_WEIGHTS,
}


@dataclass(frozen=True)
class Objective:
    plan: TrainingPlan
    weights: CostWeights
    alpha: float  # the fixed cost of a split

    @classmethod
    def from_plan(cls, plan: TrainingPlan, alpha: float) -> Objective:
        """Return the objective that the parameters of `plan` ask for."""
        params = plan.params
        if params.searches_small_tree or params.objective == "log_loss":
            return cls(plan, _SMALL_TREE_WEIGHTS[params.objective], alpha)
        return cls.from_errors(plan, alpha)

    @classmethod
    def from_errors(cls, plan: TrainingPlan, alpha: float) -> Objective:
        return cls(plan, CostWeights(error=1.0), alpha)

    @classmethod
    def from_description_length(cls, plan: TrainingPlan) -> Objective:
        """Return the bits that encode the labels and the tree together."""
        return cls(
            plan, CostWeights(log_loss=1.0, split_bits=1.0), compute_split_overhead_bits(plan.n_columns)
        )

    def compute_leaf_costs(self, counts: Array) -> Array:
        """Return the loss of each node of `counts`, int64 (nodes, classes), if it were a leaf."""
        plan = self.plan
        costs = np.zeros(len(counts))
        if self.weights.error:
            errors = apply_in_blocks(plan.costs.compute_min_cost, counts, plan.count_per_row)
            costs += self.weights.error * errors
        if self.weights.log_loss:
            bits = apply_in_blocks(compute_label_bits, counts, plan.effective_size.mean_row_weights)
            costs += self.weights.log_loss * bits
        return costs

    def compute_allowed_leaf_costs(self, counts: Array) -> Array:
        """As `compute_leaf_costs`, but infinite for a node that is smaller than the minimum leaf."""
        is_too_small = sum_rows(counts) < self.plan.criterion.min_leaf_count
        return np.where(is_too_small, np.inf, self.compute_leaf_costs(counts))

    def compute_split_costs(self, bits: Array) -> Array:
        excess_bits = np.maximum(bits - _MAX_SHORT_SPLIT_BITS, 0)
        return self.alpha + self.weights.split_bits * bits + self.weights.excess_split_bits * excess_bits

    def compute_tree_cost(self, counts: Array, left: Array, bits: Array) -> float:
        """Return the cost of a tree. `bits` has an element for each split."""
        leaf_costs = self.compute_allowed_leaf_costs(counts[left < 0])
        return float(leaf_costs.sum() + self.compute_split_costs(bits).sum())

    def compute_grown_cost(self, grown: GrownTree) -> float:
        return self.compute_tree_cost(grown.counts, grown.left, grown.splits["bits"][grown.left >= 0])

    def compute_unit_losses(self, probabilities: Array) -> Array:
        """Return the loss of one count of each class at nodes with `probabilities`, (nodes, classes)."""
        plan = self.plan
        errors = plan.costs.compute_class_costs(plan.costs.choose_classes(probabilities))
        losses = errors * (self.weights.error / plan.count_per_row)
        if self.weights.log_loss:
            bits = -np.log2(np.clip(probabilities, _MIN_PROBABILITY, 1))
            losses += bits * (self.weights.log_loss / plan.effective_size.mean_row_weights)
        return losses


class CostComplexityPruner:
    """Prunes trees by the objective of `plan`, for any cost of a split. The arrays are as in `GrownTree`."""

    def __init__(self, counts: Array, left: Array, bits: Array, plan: TrainingPlan) -> None:
        objective = Objective.from_plan(plan, alpha=0.0)
        self._left = left
        self._leaf_costs = objective.compute_leaf_costs(counts)
        self._bits_costs = objective.compute_split_costs(bits)
        self._is_compressing = np.zeros(len(left), np.bool_)
        if plan.params.objective == "auto" and not plan.params.searches_small_tree:
            length = Objective.from_description_length(plan)
            self._is_compressing = self._select(
                length.compute_leaf_costs(counts), length.compute_split_costs(bits)
            )

    @classmethod
    def from_grown(cls, grown: GrownTree, plan: TrainingPlan) -> CostComplexityPruner:
        return cls(grown.counts, grown.left, grown.splits["bits"], plan)

    def select_splits(self, alpha: float) -> Array:
        """Return a mask of the nodes that stay split, all of whose ancestors do too."""
        return self._select(self._leaf_costs, alpha + self._bits_costs) | self._is_compressing

    def _select(self, leaf_costs: Array, split_costs: Array) -> Array:
        return find_reachable_splits(self._left, find_min_cost_subtree(self._left, leaf_costs, split_costs))
