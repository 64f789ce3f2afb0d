"""The labeled rows of an edit, in memory and encoded by the model's schema."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from clearwood.data.matching import MISSING_CODE
from clearwood.data.names import NameIndex
from clearwood.data.roles import RoleSpec
from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable, TrainingData
from clearwood.data.targets import LabelEncoder, WeightRange
from clearwood.exceptions import InputError, format_list
from clearwood.io.dataset import open_dataset
from clearwood.io.model_inputs import open_reader
from clearwood.io.scanning import load_training_data, with_weight_scale
from clearwood.learners.batch.model import TreeModel
from clearwood.learners.batch.search.node_rows import LeafRanges, NodeRows
from clearwood.prediction.fingerprints import compute_dataset_fingerprint
from clearwood.utils.progress import CollectedProgress, Progress
from clearwood.utils.threads import Threads


@dataclass
class LabeledRows:
    """The arguments of `fit`. Without `y`, the labels are in the column that had them in training."""

    X: Any
    y: Any
    sample_weight: Any
    threads: Threads
    progress: Progress
    _fingerprint: str | None = field(default=None, init=False)

    def read(self, model: TreeModel, extra_columns: Collection[int] = ()) -> TrainingData:
        """Return the columns that `model` uses and `extra_columns`, under a schema with their categories."""
        y = self._get_target(model)
        schema = self._restore_categories(model.schema, y, extra_columns)
        indices = sorted({*model.used_feature_indices, *extra_columns})
        handle_unknown = model.parameters["handle_unknown"]
        label_encoder = LabelEncoder(schema.target)
        batches = []
        weight_batches = []
        with open_reader(
            self.X, y, self.sample_weight, schema, indices, handle_unknown, self.threads, self.progress
        ) as reader:
            for table, labels, weights in reader.iter_labeled_tables(label_encoder):
                columns = {index: table.get_column(index) for index in indices}
                batches.append(
                    TrainingData(EncodedTable(schema, table.n_rows, columns), labels.astype(np.uint16))
                )
                weight_batches.append(np.ones(table.n_rows) if weights is None else weights)
        if unseen_labels := label_encoder.classes[len(schema.target.categories) :]:
            raise InputError(
                f"The labels include {format_list(unseen_labels)}, but the model's classes are "
                f"{format_list(schema.target.categories)}. Drop those rows, or train a new model."
            )
        all_weights = np.concatenate([np.empty(0), *weight_batches])
        if not all_weights.any():
            raise InputError("The edit needs at least one row with a label and a positive weight.")
        data = TrainingData.stack(batches, consume=True)
        if not all_weights.all():
            data = data.take(np.flatnonzero(all_weights))
            all_weights = all_weights[all_weights > 0]
        weight_range = WeightRange.from_weights(all_weights)
        return with_weight_scale(replace(data, weights=weight_range.to_integers(all_weights)), weight_range)

    def compute_fingerprint(self, model: TreeModel) -> str | None:
        """Return the fingerprint that `evaluate` computes for these rows, from all of their columns.

        It is cached, since no edit changes how `model` reads them.
        """
        if self._fingerprint is None:
            y = self._get_target(model)
            weights = self.sample_weight
            with model.open_reader(self.X, self.threads, CollectedProgress(), y, weights) as reader:
                self._fingerprint = compute_dataset_fingerprint(
                    model, reader.dataset, y, weights, self.threads
                )
        return self._fingerprint

    def _get_target(self, model: TreeModel) -> Any:
        return model.schema.target.name if self.y is None else self.y

    def _restore_categories(self, schema: Schema, y: Any, indices: Collection[int]) -> Schema:
        """Return `schema` with the categories of these rows in those columns that a model stores none of."""
        columns = list(schema.columns)
        indices = [
            index
            for index in indices
            if columns[index].column_type == "category" and not columns[index].categories
        ]
        if not indices:
            return schema
        names = [columns[index].name for index in indices]
        roles = RoleSpec(include=names, categorical=names)
        with open_dataset(self.X, y, None, roles, schema=schema, used_indices=indices) as dataset:
            options = dataset.metadata.options
            # All columns of a model have the same null values.
            options = replace(options, null_values=(*options.null_values, *columns[indices[0]].null_values))
            dataset = replace(dataset, metadata=replace(dataset.metadata, options=options))
            new_schema = load_training_data(dataset, self.threads, CollectedProgress()).table.schema
        new_names = NameIndex(new_schema.names)
        for index in indices:
            new_index = new_names.find(columns[index].name)
            new_column = columns[index] if new_index is None else new_schema.columns[new_index]
            columns[index] = replace(
                columns[index], categories=new_column.categories, aliases=new_column.aliases
            )
        return replace(schema, columns=tuple(columns))


def group_rows_by_node(model: TreeModel, data: TrainingData, threads: Threads) -> NodeRows:
    return NodeRows(LeafRanges(model.tree.left), model.predictor.find_leaves(data.table, threads))


def select_node_rows(model: TreeModel, node_id: int, data: TrainingData, threads: Threads) -> TrainingData:
    """Return the rows of `data` that reach `node_id`. For the split search, unseen values become missing."""
    node_data = data.take(group_rows_by_node(model, data, threads).get_rows(node_id))
    if node_data.table.n_rows == 0:
        raise InputError(f"None of the {data.table.n_rows:,} rows reaches node {node_id}.")
    for index, values in node_data.table.columns.items():
        column = data.table.schema.columns[index]
        if column.column_type == "category":
            values[values == column.unseen_code] = MISSING_CODE
    return node_data
