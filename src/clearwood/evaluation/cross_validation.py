"""A table that is read and converted once, for cross-validating several models on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from clearwood.data.arrays import ColumnArray, DictionaryArray
from clearwood.data.batch import Batch, LabeledBatch
from clearwood.data.conversion import from_sequence, to_dictionary_array
from clearwood.data.encoding import encode_column
from clearwood.data.inference import SchemaInferrer
from clearwood.data.names import NameIndex
from clearwood.data.roles import ColumnRoles, RoleSpec
from clearwood.data.schema import Column, Schema
from clearwood.data.statistics import ScanPlan, TableStatistics
from clearwood.data.targets import LabelEncoder, check_classes, report_unlabeled_rows
from clearwood.evaluation.comparison import (
    FitFunction,
    FoldModel,
    Metric,
    Scorer,
    cross_validate,
    resolve_metric,
)
from clearwood.evaluation.metrics import select_positive_index
from clearwood.evaluation.results import Comparison
from clearwood.evaluation.splitters import CrossValidator
from clearwood.exceptions import InputError, format_count, format_option
from clearwood.io.dataset import Dataset, NamedLabels, is_column_reference, open_dataset
from clearwood.io.memory import MemoryTable, to_batch
from clearwood.io.scanning import check_shape
from clearwood.io.source import Source
from clearwood.io.table import ReadRequest
from clearwood.learners.base import Model
from clearwood.prediction.arrays import predict_array
from clearwood.tree.costs import make_cost_matrix
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads


class _CachedBatch(Batch):
    """Converts each column of `batch` once, for all folds."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.names = batch.names
        self.n_rows = batch.n_rows
        self._arrays: dict[int, ColumnArray] = {}

    def get_column(self, index: int) -> ColumnArray:
        if index not in self._arrays:
            self._arrays[index] = self.batch.get_column(index)
        return self._arrays[index]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CrossValidationData:
    """A table in memory with its labels. `load_cross_validation_data` creates it.

    The `indices` that the methods take count only the valid rows: those with a label and a weight.
    """

    # The table in the user's own type, such as a pandas DataFrame, with all of its rows and columns.
    table: Any
    column_names: list[str]
    has_feature_names: bool
    # The columns of `table` but the target, weight and group columns.
    features: Batch
    # Has the parsing options for `features`, and no path.
    source: Source
    roles: ColumnRoles
    target: Column
    # The indices of the valid rows in `table`. The three arrays below are aligned with it.
    valid_rows: Array
    # Indices into `classes`.
    labels: Array
    weights: Array | None
    # See `CrossValidator.iter_splits`.
    split_keys: Array | None

    @cached_property
    def classes(self) -> Array:
        return Schema((), self.target).classes

    def merge_roles(self, model_roles: RoleSpec) -> RoleSpec:
        """Return the table's roles and `model_roles` by name, as indices shift when the target is removed."""
        all_roles = (self.roles, model_roles.resolve(self.column_names, self.target.name))
        names = [*self.features.names, self.target.name]
        return RoleSpec(
            [name for name in names if any(name in roles.categorical for roles in all_roles)],
            {name: order for roles in all_roles for name, order in roles.ordinal.items() if name in names},
            [name for name in self.features.names if any(roles.is_ignored(name) for roles in all_roles)],
        )

    def take_features(self, indices: Array) -> Source:
        batch = self.features.take(self.valid_rows[indices])
        return replace(self.source, path=MemoryTable(batch, self.has_feature_names))

    def take_labels(self, indices: Array) -> DictionaryArray:
        return DictionaryArray(
            self.labels[indices], list(self.target.categories), is_declared_categorical=True
        )

    def to_class_indices(self, labels: Any) -> Array:
        """Return the index of each of `labels` in `classes`, or -1 if it is not there."""
        array = to_dictionary_array(from_sequence(labels, "prediction"))
        codes = encode_column(array, self.target).astype(np.int64)
        return np.where(codes < self.target.unseen_code, codes - 1, -1)

    def align_probabilities(self, probabilities: Array, class_indices: Array) -> Array:
        """Return a column for each of `classes`, from `probabilities`, which has those of `class_indices`."""
        aligned = np.zeros((len(probabilities), len(self.classes)))
        aligned[:, class_indices] = probabilities
        return aligned

    def make_fit_function(
        self, fit_model: Callable[[Source, Any, Array | None], Model], n_jobs: int | None
    ) -> FitFunction:
        """Adapt a Clearwood learner's `fit_model(X, y, sample_weight)` to take row indices."""

        def fit(train_indices: Array) -> FoldModel:
            train_indices, weights = self._add_absent_classes(train_indices)
            labels = NamedLabels(self.take_labels(train_indices), self.target.name)
            model = fit_model(self.take_features(train_indices), labels, weights)
            # A rare category is expected to be absent from the training rows of some fold.
            model.set_handle_unknown("ignore")
            class_indices = self.to_class_indices(model.schema.classes)

            def predict(test_indices: Array) -> Array:
                return class_indices[
                    predict_array(model, self.take_features(test_indices), "decision", n_jobs)
                ]

            def predict_proba(test_indices: Array) -> Array:
                probabilities = predict_array(
                    model, self.take_features(test_indices), "probabilities", n_jobs
                )
                return self.align_probabilities(probabilities, class_indices)

            tree = model.tree_view
            if tree is None:
                return FoldModel(predict, predict_proba, size=model.summarize()["cases"], size_unit="cases")
            return FoldModel(predict, predict_proba, size=tree.n_leaves, size_unit="leaves")

        return fit

    def compare(
        self,
        fit_functions: Mapping[str, FitFunction],
        cross_validator: CrossValidator,
        *,
        cost_matrix: Any,
        metric: Metric | None,
        pos_label: Any,
        progress: Progress,
    ) -> Comparison:
        scorer = Scorer(
            labels=self.labels,
            weights=self.weights,
            n_classes=len(self.classes),
            positive_index=select_positive_index(self.target, pos_label),
            costs=None if cost_matrix is None else make_cost_matrix(self.target, cost_matrix),
            metric=resolve_metric(metric, has_costs=cost_matrix is not None),
        )
        results = cross_validate(
            fit_functions, cross_validator, scorer, split_keys=self.split_keys, progress=progress
        )
        class_counts = np.bincount(self.labels, self.weights)
        return Comparison(
            resampling=cross_validator.describe(n_splits=len(results[0].scores)),
            rows=len(self.labels),
            majority_accuracy=float(class_counts.max() / class_counts.sum()),
            results=results,
            metric=scorer.metric,
        )

    def _add_absent_classes(self, indices: Array) -> tuple[Array, Array | None]:
        """Return `indices` and their weights, with a row of weight 0 for each class that they lack.

        A cost matrix may name any class, so every fold's model needs all of them.
        """
        weights = None if self.weights is None else self.weights[indices]
        class_indices, first_rows = np.unique(self.labels, return_index=True)
        class_counts = np.bincount(self.labels[indices], minlength=len(self.classes))
        extra_rows = first_rows[class_counts[class_indices] == 0]
        if len(extra_rows) == 0:
            return indices, weights
        if weights is None:
            weights = np.ones(len(indices))
        return np.append(indices, extra_rows), np.append(weights, np.zeros(len(extra_rows)))


def load_cross_validation_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    *,
    roles: RoleSpec,
    progress: Progress,
    time: Any = None,
    group: Any = None,
) -> CrossValidationData:
    """Read `X` into memory and encode its labels. `time` and `group` are column references or values."""
    with open_dataset(X, y, sample_weight, roles) as dataset:
        dataset.require_target()
        check_shape(dataset)
        table = _load_table(dataset, progress)
    metadata = dataset.metadata
    excluded_names = set(dataset.names) - set(metadata.feature_names)
    # The values of a file are parsed by now, so its options must not be applied again.
    source = Source(None) if dataset.source.is_file else replace(dataset.source, path=None, schema=None)
    batch = _CachedBatch(to_batch(table))
    dataset = replace(dataset, table=MemoryTable(batch, metadata.has_feature_names))

    labeled_batch, target = _read_labels(dataset, batch, progress)
    valid_rows = labeled_batch.list_source_rows()
    labels = LabelEncoder(target).encode(labeled_batch.labels)
    split_keys = None
    if time is not None:
        split_keys = _encode_split_keys(batch, valid_rows, "time", time)
    elif group is not None:
        split_keys = _encode_split_keys(batch, valid_rows, "group", group)

    if is_column_reference(group):
        excluded_names.add(NameIndex(batch.names).require_name(group, "group"))
    feature_indices = [index for index, name in enumerate(batch.names) if name not in excluded_names]
    return CrossValidationData(
        table=table,
        column_names=batch.names,
        has_feature_names=metadata.has_feature_names,
        features=batch.select([batch.names[index] for index in feature_indices], feature_indices),
        source=source,
        roles=metadata.roles,
        target=target,
        valid_rows=valid_rows,
        labels=labels,
        weights=labeled_batch.weights,
        split_keys=split_keys,
    )


def _load_table(dataset: Dataset, progress: Progress) -> Any:
    """Return the table of `dataset` in memory: read a file, or materialize a Polars or Dask lazy frame."""
    if dataset.source.is_file:
        from clearwood.io.frames import read_frame

        return read_frame(dataset, progress, drops_ignored=False)
    table = dataset.source.path
    if hasattr(table, "collect"):
        return table.collect()
    if hasattr(table, "compute"):
        return table.compute()
    return table


def _read_labels(dataset: Dataset, batch: Batch, progress: Progress) -> tuple[LabeledBatch, Column]:
    """Return the labels and weights of the valid rows, without features, and the inferred target column."""
    target_name = dataset.require_target()
    [labeled_batch] = dataset.iter_labeled_batches(ReadRequest(max_bytes=None))
    statistics = TableStatistics(dataset.metadata, ScanPlan(na_is_class=dataset.source.is_file))
    labeled_batch = statistics.update(replace(labeled_batch, features=batch.select([], [])), Threads(1))
    report_unlabeled_rows(statistics.n_unlabeled, target_name, progress)
    target = SchemaInferrer(statistics).infer_target()
    is_categorical = target_name in dataset.metadata.roles.categorical
    check_classes(target.categories, statistics.n_rows, target_name, is_categorical)
    return labeled_batch, target


def _encode_split_keys(batch: Batch, valid_rows: Array, option: str, column: Any) -> Array:
    """Return an int64 key for each of `valid_rows`: the index of its group, or the rank of its time.

    `option` is "time" or "group", and `column` is its argument: a column of `batch`, or the values.
    """
    if is_column_reference(column):
        array = batch.get_column(NameIndex(batch.names).require(column, option))
    else:
        array = from_sequence(column, option)
    if option == "time" and isinstance(array, DictionaryArray) and not array.is_ordered:
        raise InputError(f"{format_option('time')} must have dates, times or numbers; got text.")
    keys = to_dictionary_array(array).indices
    if len(keys) != batch.n_rows:
        raise InputError(
            f"{format_option(option)} must have one value per row ({batch.n_rows:,}); got {len(keys):,}."
        )
    keys = keys[valid_rows].astype(np.int64)
    n_missing = int(np.count_nonzero(keys < 0))
    if n_missing:
        raise InputError(
            f"{format_option(option)} has {format_count(n_missing, 'missing value')}. "
            "Fill them, or remove those rows."
        )
    return keys
