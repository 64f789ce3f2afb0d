"""The training plan: the costs, criterion and limits that follow from the parameters and class counts."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from clearwood.data.schema import Schema
from clearwood.exceptions import InputError
from clearwood.learners.batch.constraints import resolve_monotonic_signs
from clearwood.learners.batch.effective_size import EffectiveSize
from clearwood.learners.batch.growth import GrowthLimits
from clearwood.learners.batch.params import TreeParams
from clearwood.learners.batch.pruning import apply_in_blocks, can_reduce_description_length
from clearwood.tree.costs import Costs, find_positive_class_index
from clearwood.tree.impurity import SplitCriterion
from clearwood.utils.arrays import Array

# At every node, the greedy subset search takes quadratic time in the number of categories.
_MAX_GREEDY_CATEGORIES = 10_000
# Under pruning="auto". Three consecutive splits without gain suffice to find the parity of three columns.
_MAX_NO_GAIN_SPLITS = 3


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    params: TreeParams
    schema: Schema
    class_counts: Array  # int64 (classes,)
    count_per_row: float  # the count that equals one row
    effective_size: EffectiveSize
    costs: Costs
    criterion: SplitCriterion
    is_categorical: Array  # bool (columns,)

    @property
    def n_columns(self) -> int:
        """The number of columns that a split may use."""
        return sum(column.column_type != "ignored" for column in self.schema.columns)

    def with_effective_size(self, effective_size: EffectiveSize) -> TrainingPlan:
        """Return a copy whose evidence for a split is measured in rows of `effective_size`."""
        unweighted_rows_per_count = 1 / effective_size.mean_row_weights
        class_weights = self.criterion.class_weights
        equals_class_weights = (abs(unweighted_rows_per_count - class_weights) <= 1e-9 * class_weights).all()
        if equals_class_weights or not self.criterion.has_mdl_penalty:
            unweighted_rows_per_count = np.empty(0)
        criterion = self.criterion._replace(
            unweighted_rows_per_count=unweighted_rows_per_count,
            design_effect=effective_size.design_effect,
            weight_skew_factor=effective_size.weight_skew_factor,
        )
        return replace(self, effective_size=effective_size, criterion=criterion)

    def with_min_leaf_count(self, min_leaf_count: int) -> TrainingPlan:
        return replace(self, criterion=self.criterion._replace(min_leaf_count=min_leaf_count))

    def make_limits(self, ccp_alpha: float | None) -> GrowthLimits:
        """Return the limits of growth. Given `ccp_alpha`, they exclude splits that pruning would remove."""
        params = self.params
        max_depth = 0 if params.max_leaf_nodes == 1 else params.max_depth
        limits = GrowthLimits(max_depth=max_depth, max_leaves=params.max_leaf_nodes)
        if ccp_alpha is None:
            return limits

        def can_survive_pruning(counts: Array) -> Array:
            can_survive = self.costs.compute_min_cost(counts) > ccp_alpha
            effective_counts = counts[~can_survive] * (
                self.count_per_row / self.effective_size.mean_row_weights
            )
            can_survive[~can_survive] = can_reduce_description_length(effective_counts, self.n_columns)
            return can_survive

        return replace(
            limits,
            can_survive_pruning=partial(
                apply_in_blocks, can_survive_pruning, count_per_row=self.count_per_row
            ),
            max_no_gain_splits=_MAX_NO_GAIN_SPLITS,
        )


def make_training_plan(
    params: TreeParams, schema: Schema, class_counts: Array, count_per_row: float
) -> TrainingPlan:
    """Validate `params` against a table with `schema` and `class_counts`, and return its plan."""
    costs = params.make_costs(schema.target, class_counts)
    is_greedy = params.subsets == "greedy"
    if is_greedy:
        _check_greedy_cardinality(schema)
    criterion = SplitCriterion(
        class_weights=costs.class_weights / count_per_row,
        unweighted_rows_per_count=np.empty(0),
        design_effect=1.0,
        weight_skew_factor=1.0,
        has_many_values=np.empty(0, np.bool_),
        monotonic_signs=resolve_monotonic_signs(
            params.monotonic_cst, schema, find_positive_class_index(schema.target, params.pos_label)
        ),
        count_per_row=float(count_per_row),
        min_leaf_count=_compute_min_leaf_count(
            params.min_samples_leaf, int(class_counts.sum()), count_per_row
        ),
        uses_entropy=params.criterion != "gini",
        has_mdl_penalty=params.criterion == "auto",
        uses_greedy_subsets=is_greedy,
        requires_significance=params.criterion == "auto" and params.pruning != "none",
    )
    effective_size = EffectiveSize(np.full(len(class_counts), float(count_per_row)))
    plan = TrainingPlan(
        params=params,
        schema=schema,
        class_counts=class_counts,
        count_per_row=count_per_row,
        effective_size=effective_size,
        costs=costs,
        criterion=criterion,
        is_categorical=np.array([column.column_type == "category" for column in schema.columns]),
    )
    return plan.with_effective_size(effective_size)


def _compute_min_leaf_count(min_samples_leaf: float, total_count: int, count_per_row: float) -> int:
    if min_samples_leaf == 1:
        return 1
    scale = total_count if min_samples_leaf < 1 else count_per_row
    return min(math.ceil(min_samples_leaf * scale), total_count)


def _check_greedy_cardinality(schema: Schema) -> None:
    for column in schema.columns:
        if column.column_type == "category" and len(column.categories) > _MAX_GREEDY_CATEGORIES:
            raise InputError(
                f"Column {column.name!r} has {len(column.categories):,} categories, but subsets='greedy' "
                f"supports at most {_MAX_GREEDY_CATEGORIES:,}. Use subsets='auto' (--subsets auto)."
            )
