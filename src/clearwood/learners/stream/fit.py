"""Training a stream tree on a dataset, in batches of bounded size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from clearwood.data.arrays import DictionaryArray
from clearwood.data.roles import ColumnRoles, RoleSpec
from clearwood.exceptions import InputError, format_count, format_list
from clearwood.io.dataset import Dataset, open_dataset
from clearwood.io.incremental_reader import IncrementalReader, open_incremental_reader
from clearwood.io.table import BYTES_PER_VALUE
from clearwood.learners.batch.model import TreeModel
from clearwood.learners.resources import Resources
from clearwood.learners.stream.model import StreamModel
from clearwood.learners.stream.online_tree import OnlineTree, PrequentialPredictions, make_online_tree
from clearwood.learners.stream.params import StreamParams
from clearwood.learners.stream.warm_start import initialize_from_tree
from clearwood.utils.arrays import Array
from clearwood.utils.memory import format_size, parse_size
from clearwood.utils.messages import WarningCollector
from clearwood.utils.progress import CollectedProgress, Progress
from clearwood.utils.threads import prefetch_iterator

DEFAULT_MEMORY_LIMIT = "1GB"
TEXT_BYTES_PER_VALUE = 4
# The rest of a memory limit is for the current batches, and for fragmentation.
_MODEL_MEMORY_FRACTION = 0.75
# Python, the libraries and the reader's blocks. It is a constant, so that runs are reproducible.
_PROCESS_OVERHEAD_BYTES = 350 * 10**6
_MIN_LIMIT_BYTES = 10**5
_MIN_PROCESS_LIMIT_BYTES = _PROCESS_OVERHEAD_BYTES + 10**7
_VALUES_PER_BATCH = 2**19
_WORKING_BYTES_PER_VALUE = 48

type PredictionCallback = Callable[[PrequentialPredictions], None]


@dataclass(frozen=True)
class StreamConfig:
    """The parameters and memory limit of a stream tree."""

    params: StreamParams
    memory_limit: str | int | None = None
    limits_entire_process: bool = False  # otherwise the limit is on the memory that the tree adds

    @property
    def budget(self) -> int:
        """The bytes that the model may use."""
        limit = parse_size(DEFAULT_MEMORY_LIMIT if self.memory_limit is None else self.memory_limit)
        min_limit = _MIN_PROCESS_LIMIT_BYTES if self.limits_entire_process else _MIN_LIMIT_BYTES
        if limit < min_limit:
            raise InputError(
                f"A memory limit of {self.memory_limit} is too small. "
                f"The minimum is {format_size(min_limit)}."
            )
        overhead = _PROCESS_OVERHEAD_BYTES if self.limits_entire_process else 0
        return int((limit - overhead) * _MODEL_MEMORY_FRACTION)

    def to_parameters(self) -> dict[str, Any]:
        """Return the values that the model stores, by the estimator's parameter names."""
        return self.params.to_dict() | {"memory_limit": self.memory_limit}

    def make_model_for_dataset(self, dataset: Dataset) -> StreamModel:
        metadata = dataset.metadata
        return self.make_model(
            metadata.roles,
            dataset.require_target(),
            has_feature_names=metadata.has_feature_names,
            source_names=metadata.source_names,
        )

    def make_model(
        self,
        roles: ColumnRoles,
        target_name: str,
        *,
        has_feature_names: bool,
        source_names: Sequence[str] = (),
    ) -> StreamModel:
        """Return a model that is empty, or a copy of `params.initial_tree`."""
        online_tree = make_online_tree(self.params.without_fit_inputs(), roles, target_name, self.budget)
        if self.params.initial_tree is not None:
            initial_model = self.params.initial_tree.with_majority_leaves()
            if not isinstance(initial_model, TreeModel):
                raise InputError(
                    "initial_tree must be a fitted TreeClassifier, or the path of its model file."
                )
            initialize_from_tree(online_tree, initial_model.tree, initial_model.schema)
            has_feature_names = initial_model.schema.has_feature_names
        return StreamModel(
            online_tree, self.to_parameters(), has_feature_names=has_feature_names, source_names=source_names
        )


@dataclass
class _EncodedStreamBatch:
    X: Array  # float64 (columns, rows), by the column indices of the tree's schema
    is_categorical: Array  # bool (columns,): as it was when this batch was encoded
    labels: DictionaryArray
    weights: Array | None


@dataclass(frozen=True)
class OverflowCounts:
    """What a tree has left out so far, because of its limits on classes and categories."""

    n_dropped_class_rows: int
    overflowing_columns: frozenset[str]


def count_overflow(online_tree: OnlineTree) -> OverflowCounts:
    return OverflowCounts(online_tree.n_dropped_class_rows, frozenset(online_tree.schema.overflowing_columns))


def compute_batch_rows(budget: int, n_columns: int) -> int:
    """Return the rows in a batch. A wide table gets more values, since each column has a fixed cost."""
    max_values = budget // 8 // _WORKING_BYTES_PER_VALUE
    n_values = min(max(_VALUES_PER_BATCH, 1024 * n_columns), max_values)
    return max(n_values // (n_columns + 2), 16)


class TrainingPass:
    """One pass over a table or file. It continues `model`, or if that is None, makes one from `config`."""

    def __init__(self, model: StreamModel | None, config: StreamConfig, progress: Progress) -> None:
        self.model = model
        self.config = config
        self.progress = progress

    def learn(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        on_predictions: PredictionCallback | None = None,
        classes: Any = None,
    ) -> StreamModel:
        """Open a dataset, and pass it to `learn_dataset`."""
        used_indices = self.model.used_feature_indices if self.model else []
        schema = self.model.schema if self.model and used_indices else None
        roles = RoleSpec() if self.model else self.config.params.roles
        with open_dataset(X, y, sample_weight, roles, schema=schema, used_indices=used_indices) as dataset:
            return self.learn_dataset(dataset, on_predictions=on_predictions, classes=classes)

    def learn_dataset(
        self, dataset: Dataset, *, on_predictions: PredictionCallback | None = None, classes: Any = None
    ) -> StreamModel:
        """Add any `classes`, and learn every row. `on_predictions` is called after each batch."""
        model = self.model or self.config.make_model_for_dataset(dataset)
        online_tree = model.online_tree
        dataset = dataset.with_roles(online_tree.schema.roles)
        reader = open_incremental_reader(dataset, model.schema, model.used_feature_indices, self.progress)
        initial_overflow = count_overflow(online_tree)
        model.invalidate_row_processor()
        online_tree.schema.add_null_values(dataset.metadata.options.null_values)
        online_tree.set_target(reader.target)
        if not online_tree.schema.columns and not dataset.table.layout.allows_new_columns:
            online_tree.schema.find_or_add(dataset.metadata.feature_names, ignores_budget=True)
        online_tree.find_columns(list(reader.names.values()), add_missing=True)
        if classes is not None:
            for label in classes:
                online_tree.add_class(label)

        n_columns = len(dataset.names)
        max_rows = compute_batch_rows(online_tree.budget, n_columns)
        # A value is smaller in a text file than in memory.
        value_bytes = TEXT_BYTES_PER_VALUE if dataset.table.is_text else BYTES_PER_VALUE
        max_bytes = max_rows * (n_columns + 2) * value_bytes
        # A warning from the thread that reads ahead could not cite the caller's line.
        reader_progress = CollectedProgress()
        batches = _iter_encoded_batches(online_tree, replace(reader, progress=reader_progress), max_bytes)
        has_several_batches = dataset.table.n_rows is None or dataset.table.n_rows > max_rows
        n_rows = 0
        for batch in prefetch_iterator(batches, is_enabled=has_several_batches):
            online_tree.sync_column_types(batch.is_categorical)
            predictions = online_tree.predict_and_learn(
                batch.X, batch.labels, batch.weights, proba=False, strict=True
            )
            n_rows += len(batch.labels)
            if on_predictions:
                on_predictions(predictions)
            self.progress.report_step(f"Learned {online_tree.grower.n_rows:,} rows")
        for message in reader_progress.warnings:
            self.progress.warn(message)
        if not n_rows and self.model is None:
            raise InputError("There is nothing to learn from: the table has no rows with a label.")
        report_overflow(online_tree, self.progress, initial_overflow)
        return model


def _iter_encoded_batches(
    online_tree: OnlineTree, reader: IncrementalReader, max_bytes: int
) -> Iterator[_EncodedStreamBatch]:
    schema = online_tree.schema

    @lru_cache(maxsize=1)
    def is_matrix_encoded(_schema_version: int) -> bool:
        """Return True if a float matrix with the dataset's columns already has the encoded values."""
        model_names = [reader.names.get(name) for name in reader.dataset.names]
        return (
            not schema.origins
            and model_names == [column.name for column in schema.columns]
            and all(column.column_type == "number" and not column.null_values for column in schema.columns)
        )

    for batch in reader.iter_batches(max_bytes, lambda: is_matrix_encoded(schema.version)):
        if batch.matrix is None:
            row_mask = None if batch.weights is None else batch.weights > 0
            X = online_tree.encode_features(batch.features, len(batch.labels), row_mask, reader.progress)
        else:
            X = np.array(batch.matrix, np.float64, order="C").T
        yield _EncodedStreamBatch(X, online_tree.compute_categorical_mask(), batch.labels, batch.weights)


def report_overflow(online_tree: OnlineTree, progress: Progress, previous: OverflowCounts) -> None:
    """Warn of id columns, and of the rows and categories that were left out since `previous`."""
    online_tree.schema.report_ids(progress)
    n_dropped_rows = online_tree.n_dropped_class_rows - previous.n_dropped_class_rows
    if n_dropped_rows > 0:
        n_classes = len(online_tree.target.categories)
        cause = online_tree.describe_class_limit() or f"the limit of {n_classes:,} classes was reached"
        progress.warn(f"Did not learn {format_count(n_dropped_rows, 'row')} of further classes: {cause}.")
    if names := sorted(online_tree.schema.overflowing_columns - previous.overflowing_columns):
        progress.warn(
            f"The memory limit allows no more categories in {format_list(names)}, so new values count as "
            "unseen. If that is an id column, ignore it."
        )


def report_unseen_cost_classes(online_tree: OnlineTree, progress: Progress) -> None:
    if labels := online_tree.list_unseen_cost_classes():
        progress.warn(
            f"class_weight or cost_matrix names {format_list(labels)}, "
            f"but the classes so far are {format_list(online_tree.target.categories)}."
        )
    pos_label = online_tree.params.pos_label
    if pos_label is not None and online_tree.class_encoder.find(pos_label) < 0:
        progress.warn(
            f"pos_label names {pos_label!r}, "
            f"but the classes so far are {format_list(online_tree.target.categories)}."
        )


def fit(dataset: Dataset, params: StreamParams, resources: Resources) -> StreamModel:
    progress = resources.progress
    config = StreamConfig(params, resources.memory_limit, resources.limits_entire_process)
    model = TrainingPass(None, config, progress).learn_dataset(dataset)
    for _ in range(params.n_passes - 1):
        model.online_tree.schema.stop_tracking_ids()
        # The first pass has reported what the reader skipped.
        TrainingPass(model, config, progress).learn_dataset(replace(dataset, warnings=WarningCollector()))
    if not model.online_tree.grower.n_rows:
        raise InputError(
            "There is nothing to learn from: no row has a label, or every sample weight is zero."
        )
    report_unseen_cost_classes(model.online_tree, progress)
    return model
