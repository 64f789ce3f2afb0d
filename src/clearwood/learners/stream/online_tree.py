"""A grower with its incremental schema, classes, weights and costs: from features and labels to predictions.

A class has two numbers. Its id is its position in order of arrival, which never changes, and is what callers
see. Its index is its position in sorted order, as in `classes_`, and is what the grower sees.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from clearwood.data.arrays import DictionaryArray, TypedArray
from clearwood.data.category_encoder import CategoryEncoder, freeze_column
from clearwood.data.incremental import IncrementalSchema
from clearwood.data.roles import ColumnRoles
from clearwood.data.schema import UNNAMED_TARGET, Column
from clearwood.data.values import normalize_text, to_category
from clearwood.exceptions import InputError, format_list
from clearwood.learners.stream.grower import OnlineGrower, make_grower
from clearwood.learners.stream.params import StreamParams
from clearwood.learners.stream.state import RowBlock
from clearwood.learners.stream.weights import RunningWeightScaler
from clearwood.tree.costs import Costs, is_class, make_costs, parse_named_costs
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress

MAX_STREAM_CLASSES = 1000
NO_CLASS = -1
_SCHEMA_BUDGET_FRACTION = 0.2
_NO_WEIGHTS = np.empty(0)


@dataclass
class PrequentialPredictions:
    """The prediction for each row before it was learned."""

    predicted_ids: Array  # int64 (rows,)
    probabilities: Array  # float64 (rows, classes), by class id: has no rows if they were not requested
    true_ids: Array  # int64 (rows,): NO_CLASS for a row that was not learned


def split_budget(budget: int) -> tuple[int, int]:
    """Return the bytes of `budget` for the schema's categories, and those for the grower."""
    schema_budget = int(budget * _SCHEMA_BUDGET_FRACTION)
    return schema_budget, budget - schema_budget


class OnlineTree:
    """A tree that gains columns, categories and classes as they arrive. See `make_online_tree`."""

    def __init__(
        self,
        *,
        params: StreamParams,
        budget: int,
        schema: IncrementalSchema,
        grower: OnlineGrower,
        class_encoder: CategoryEncoder,
        weight_scaler: RunningWeightScaler,
        n_dropped_class_rows: int = 0,
        non_feature_names: Iterable[str] = (),
    ) -> None:
        self.params = params
        self.budget = budget
        self.schema = schema
        self.grower = grower
        self.class_encoder = class_encoder
        self.weight_scaler = weight_scaler
        self.n_dropped_class_rows = n_dropped_class_rows  # not learned, as their class exceeded a limit
        self.non_feature_names = frozenset(non_feature_names)  # the id, offset and weight of a stream run
        self._sort_classes()

    def configure(self, params: StreamParams, budget: int) -> None:
        """Continue with other `params`, and within `budget` bytes."""
        if params is not self.params:
            self.params = params
            self.grower.set_params(params)
            self.grower.set_costs(self.compute_costs(self.target))
        self.budget = budget
        self.schema.budget, grower_budget = split_budget(budget)
        self.grower.set_budget(grower_budget)

    def set_target(self, target: Column) -> None:
        """Parse labels as `target` does, unless a class has already arrived."""
        if not self.class_encoder.categories:
            column = replace(target, name=self.target.name, column_type="category", categories=(), aliases={})
            self.class_encoder = CategoryEncoder(column, is_target=True)
            self._sort_classes()

    def find_columns(self, names: list[str], *, add_missing: bool = True) -> list[int | None]:
        """Return the schema's index for each of `names`, or None for a name that it does not have.

        A new column with the target's name would leak the labels, so it is never added. Nor is one of
        `non_feature_names`.
        """
        target_name = self.target.name
        excluded_names = {target_name} - {UNNAMED_TARGET}
        if self.non_feature_names:
            normalized_names = set(map(normalize_text, self.non_feature_names))
            excluded_names.update(name for name in names if normalize_text(name) in normalized_names)
        skipped_names = {
            name for name in excluded_names.intersection(names) if self.schema.name_index.find(name) is None
        }
        feature_names = [name for name in names if name not in skipped_names]
        indices = iter(self.schema.find_or_add(feature_names, add_missing))
        return [None if name in skipped_names else next(indices) for name in names]

    def encode_features(
        self,
        features: Mapping[str, tuple[Column, TypedArray]],
        n_rows: int,
        row_mask: Array | None,
        progress: Progress,
    ) -> Array:
        """Return float64 (columns, rows). Add new columns, and new categories of the rows in `row_mask`."""
        indices = self.find_columns(list(features))
        features_by_index = {
            index: item for index, item in zip(indices, features.values(), strict=True) if index is not None
        }
        encoded = self.schema.encode(features_by_index, row_mask, progress)
        block = np.empty((len(self.schema.columns), n_rows))
        self.schema.fill_block(block, encoded, slice(0, n_rows))
        return block

    def compute_categorical_mask(self) -> Array:
        return np.array([column.column_type == "category" for column in self.schema.columns], np.bool_)

    def sync_column_types(self, is_categorical: Array | None = None) -> None:
        """Give the grower the schema's columns, or `is_categorical` if another thread is encoding ahead."""
        if is_categorical is None:
            is_categorical = self.compute_categorical_mask()
        current = self.grower.histograms.column_layout["is_categorical"]
        if len(current) != len(is_categorical) or (current != is_categorical).any():
            self.grower.set_column_types(is_categorical)

    def _sort_classes(self) -> None:
        """Rebuild `target` and the maps between ids and indices, which both map NO_CLASS to itself."""
        column = freeze_column(self.class_encoder.column)
        sorted_ids = sorted(range(len(column.categories)), key=column.categories.__getitem__)
        self.target = replace(column, categories=tuple(map(column.categories.__getitem__, sorted_ids)))
        self.class_id_by_index = np.array([*sorted_ids, NO_CLASS])
        self.class_index_by_id = np.full(len(sorted_ids) + 1, NO_CLASS)
        self.class_index_by_id[self.class_id_by_index[:-1]] = np.arange(len(sorted_ids))

    def describe_class_limit(self) -> str | None:
        """Return the reason why the parameters allow no further class, or None if they allow one."""
        n_classes = len(self.class_encoder.categories)
        matrix = self.params.cost_matrix
        if self.params.threshold is not None and n_classes >= 2:
            return "a threshold needs two classes"
        if matrix is not None and parse_named_costs(matrix) is None and n_classes >= len(matrix):
            return f"cost_matrix has {len(matrix)} classes"
        return None

    def add_class(self, label: object, *, is_declared_categorical: bool = False, strict: bool = True) -> bool:
        """Make `label` a class if it is new, and return False if a limit prevents that.

        `is_declared_categorical` is as in `DictionaryArray`. If `strict`, a limit that the parameters set
        raises instead.
        """
        encoder = self.class_encoder
        n_classes = len(encoder.categories)
        if encoder.find(label, is_declared_categorical) > 0:
            if len(encoder.column.aliases) < MAX_STREAM_CLASSES:
                encoder.add(label, is_declared_categorical)
            return True
        if isinstance(label, float) and math.isinf(label):
            raise InputError(f"The label {self.target.name!r} contains infinity, which is not a class.")
        class_limit = self.describe_class_limit()
        if class_limit and strict:
            raise InputError(
                f"The label {label!r} would add a class to {format_list(self.target.categories)}, "
                f"but {class_limit}."
            )
        if class_limit or n_classes >= MAX_STREAM_CLASSES or not self.grower.can_fit_classes(n_classes + 1):
            return False
        self._validate_costs(label)
        old_ids = self.class_id_by_index[:-1]
        encoder.add(label, is_declared_categorical)
        self._sort_classes()
        self.grower.expand_classes(self.class_index_by_id[old_ids], n_classes + 1)
        self.grower.set_costs(self.compute_costs(self.target))
        return True

    @property
    def _has_costs(self) -> bool:
        return self.params.class_weight is not None or self.params.cost_matrix is not None

    def _validate_costs(self, new_label: object) -> None:
        """Raise on invalid costs before `new_label` is added, or a retry would succeed without them."""
        classes = (*self.target.categories, to_category(new_label))
        if self._has_costs or self.params.threshold is not None:
            self.compute_costs(replace(self.target, categories=classes), np.ones(len(classes)))

    def compute_costs(self, target: Column, class_counts: Array | None = None) -> Costs:
        """Return the user's costs among the classes of `target`. The default counts are the stream's."""
        n_classes = len(target.categories)
        if n_classes < 2:
            return Costs(np.ones(n_classes))
        is_known = partial(is_class, target)
        weights = self.params.class_weight
        if isinstance(weights, Mapping):
            weights = {label: weight for label, weight in weights.items() if is_known(label)}
        matrix = self.params.cost_matrix
        if matrix is not None and (named_costs := parse_named_costs(matrix)) is not None:
            matrix = {pair: cost for pair, cost in named_costs.items() if all(map(is_known, pair))}
        elif matrix is not None and len(matrix) > n_classes:
            matrix = None
        if class_counts is None:
            class_counts = self.grower.class_totals[:-1] + 1
        threshold = self.params.threshold
        # Only a threshold needs pos_label. Without one, that class may still arrive.
        pos_label = None if threshold is None else self.params.pos_label
        return make_costs(target, class_counts, weights, matrix, threshold, pos_label)

    def refresh_costs(self) -> None:
        """Recompute the costs from the current class counts, on which class_weight="balanced" depends."""
        if self._has_costs:
            self.grower.set_costs(self.compute_costs(self.target))

    def list_unseen_cost_classes(self) -> list[Any]:
        """Return the labels in class_weight and cost_matrix that have not occurred."""
        labels = [*self.params.class_weight] if isinstance(self.params.class_weight, Mapping) else []
        labels += [label for pair in parse_named_costs(self.params.cost_matrix) or () for label in pair]
        return [label for label in dict.fromkeys(labels) if self.class_encoder.find(label) < 0]

    def predict_and_learn(
        self, X: Array, labels: DictionaryArray, weights: Array | None, *, proba: bool, strict: bool
    ) -> PrequentialPredictions:
        """Predict each row of `X`, float64 (columns, rows), and then learn it if it has a label.

        `X` is in C or Fortran order. `proba` requests probabilities, and `strict` is as in `add_class`.
        """
        n_rows = len(labels)
        label_codes = self.class_encoder.encode(labels)  # id + 1; 0 if missing; -1 if unknown
        is_learned = None
        if weights is not None and n_rows:
            is_learned = (weights > 0) & (label_codes != 0)
            weights = self.weight_scaler.scale(weights * is_learned)
        predicted_ids = np.empty(n_rows, np.int64)
        true_ids = np.empty(n_rows, np.int64)
        probability_blocks = []
        # A segment ends in a row with a new label, which is only predicted, before its class exists.
        # The next segment starts with that row, learns it, and discards its second prediction.
        start = 0
        n_repeated_rows = 0
        for stop, label in [*self.class_encoder.find_new_values(labels), (n_rows, None)]:
            is_new_class = (
                stop < n_rows and self.class_encoder.find(label, labels.is_declared_categorical) < 0
            )
            if is_new_class and len(self.class_encoder.categories) >= MAX_STREAM_CLASSES:
                continue
            rows = slice(start, min(stop + 1, n_rows))
            codes = label_codes[rows].copy()
            codes[stop - start :] = 0
            if is_learned is not None:
                codes *= is_learned[rows]
            self.n_dropped_class_rows += int((codes < 0).sum())
            true_ids[rows] = np.maximum(codes, 0) - 1
            segment_ids, probabilities = self._process_segment(X, rows, true_ids[rows], weights, proba)
            predicted_ids[start + n_repeated_rows : rows.stop] = segment_ids[n_repeated_rows:]
            probability_blocks.append(probabilities[n_repeated_rows:])
            start = stop
            n_repeated_rows = 1
            if stop < n_rows:
                self.add_class(label, is_declared_categorical=labels.is_declared_categorical, strict=strict)
                code = self.class_encoder.find(label, labels.is_declared_categorical)
                label_codes[labels.indices == labels.indices[stop]] = code
        probabilities = _stack_probabilities(probability_blocks, len(self.class_encoder.categories))
        return PrequentialPredictions(predicted_ids, probabilities, true_ids)

    def _process_segment(
        self, X: Array, rows: slice, true_ids: Array, weights: Array | None, proba: bool
    ) -> tuple[Array, Array]:
        """Run the grower on `rows` of `X` and `weights`. Return the predictions and probabilities by id."""
        n_rows = len(true_ids)
        n_classes = len(self.class_encoder.categories)
        row_stride, column_stride = (1, X.shape[1]) if X.flags.c_contiguous else (len(X), 1)
        block = RowBlock(
            values=X.ravel("A")[rows.start * row_stride :],
            row_stride=row_stride,
            column_stride=column_stride,
            labels=self.class_index_by_id[true_ids],
            weights=_NO_WEIGHTS if weights is None else weights[rows],
            predictions=np.full(n_rows, NO_CLASS),
            probabilities=np.zeros((n_rows if proba else 0, n_classes)),
        )
        if n_classes:
            self.grower.process_rows(block, 0, n_rows, self.refresh_costs)
        return self.class_id_by_index[block.predictions], block.probabilities[:, self.class_index_by_id[:-1]]


def make_online_tree(params: StreamParams, roles: ColumnRoles, target_name: str, budget: int) -> OnlineTree:
    """Return an empty tree that stays within `budget` bytes."""
    schema_budget, grower_budget = split_budget(budget)
    return OnlineTree(
        params=params,
        budget=budget,
        schema=IncrementalSchema(roles, schema_budget, tracks_ids=True),
        grower=make_grower(params, grower_budget),
        class_encoder=CategoryEncoder(Column(target_name, "category"), is_target=True),
        weight_scaler=RunningWeightScaler(),
    )


def _stack_probabilities(blocks: list[Array], n_classes: int) -> Array:
    """Concatenate `blocks`, with zeros for the classes that arrived after each."""
    probabilities = np.zeros((sum(map(len, blocks)), n_classes))
    start = 0
    for block in blocks:
        probabilities[start : start + len(block), : block.shape[1]] = block
        start += len(block)
    return probabilities
