"""Two models' outputs and the labels, accumulated by batch, and the `ModelDiff` that they give."""

from dataclasses import replace

import numpy as np
import polars as pl

from clearwood.data.batch import LabeledBatch
from clearwood.data.conversion import from_sequence
from clearwood.data.table import EncodedTable
from clearwood.data.targets import LabelEncoder, drop_unlabeled_rows
from clearwood.evaluation.costs import make_model_cost_matrix
from clearwood.evaluation.monitoring.diff_result import ModelDiff
from clearwood.evaluation.monitoring.node_paths import PathFormatter
from clearwood.evaluation.monitoring.paired_metrics import (
    MetricDifference,
    compare_accuracy,
    compare_auc,
    compare_costs,
)
from clearwood.evaluation.sample_size import SampleSize
from clearwood.exceptions import InputError, format_list
from clearwood.io.dataset import Dataset
from clearwood.learners.base import Model, Output
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

_NO_LABEL = -1


class ModelColumns:
    """One model's outputs, as the columns of a frame whose names start with `prefix`.

    If the leaf determines the other outputs, it is the only column, so that rows can be grouped by it.
    """

    def __init__(self, model: Model, prefix: str, label_encoder: LabelEncoder) -> None:
        self.model = model
        self.prefix = prefix
        self.tree = model.tree_view
        classes = list(model.schema.target.categories)
        # The index of each of its classes among those of both models.
        self.class_indices = label_encoder.encode(from_sequence(classes, "y")).astype(np.int32)
        self._labels = pl.Series(f"{prefix}_prediction", classes)

    def predict(self, table: EncodedTable, threads: Threads) -> dict[str, Array]:
        outputs: list[Output] = [] if self.model.predicts_by_leaf else ["decision", "probabilities"]
        if self.tree is not None:
            outputs.append("leaf")
        arrays = self.model.compute_outputs(table, outputs, threads)
        return {f"{self.prefix}_{output}": array for output, array in zip(outputs, arrays, strict=True)}

    def _get_decisions(self, frame: pl.DataFrame) -> Array:
        if self.tree is not None and self.model.predicts_by_leaf:
            return self.tree.predicted_class[frame[f"{self.prefix}_leaf"].to_numpy()]
        return frame[f"{self.prefix}_decision"].to_numpy()

    def get_class_indices(self, frame: pl.DataFrame) -> Array:
        return self.class_indices[self._get_decisions(frame)]

    def get_predictions(self, frame: pl.DataFrame) -> pl.Series:
        return self._labels.gather(self._get_decisions(frame))

    def get_scores(self, frame: pl.DataFrame, class_index: int) -> Array:
        """Return the probabilities of the class that has `class_index` among those of both models."""
        model_class_index = self.class_indices.tolist().index(class_index)
        if self.tree is not None and self.model.predicts_by_leaf:
            return self.tree.probabilities[:, model_class_index][frame[f"{self.prefix}_leaf"].to_numpy()]
        return frame[f"{self.prefix}_probabilities"].arr.get(model_class_index).to_numpy()

    def rank_scores(self, frame: pl.DataFrame, class_index: int) -> Array:
        """Return integers from 0 that order the rows as `get_scores` does."""
        if self.tree is None or not self.model.predicts_by_leaf:
            return np.unique(self.get_scores(frame, class_index), return_inverse=True)[1]
        node_scores = self.tree.probabilities[:, self.class_indices.tolist().index(class_index)]
        return np.unique(node_scores, return_inverse=True)[1][frame[f"{self.prefix}_leaf"].to_numpy()]

    def make_formatter(self) -> PathFormatter | None:
        return None if self.tree is None else PathFormatter(self.tree, self.model.schema)


class PairedCounts:
    """The total weight of each combination of both models' outputs and the label."""

    def __init__(self, old: Model, new: Model) -> None:
        self._label_encoder = LabelEncoder(new.schema.target)
        self.new = ModelColumns(new, "new", self._label_encoder)
        self.old = ModelColumns(old, "old", self._label_encoder)
        self._shared_classes = np.intersect1d(self.old.class_indices, self.new.class_indices).tolist()
        if not self._shared_classes:
            raise InputError(
                f"The models have no class in common: {format_list(old.schema.target.categories)} in the "
                f"old one, and {format_list(new.schema.target.categories)} in the new one."
            )
        is_binary = len(self._label_encoder.classes) == len(self._shared_classes) == 2
        self._positive_index = new.positive_class_index if is_binary else None
        self._frames: list[pl.DataFrame] = []
        self.size = SampleSize()
        self._labeled_size = SampleSize()
        self.n_rows = 0
        self.n_unlabeled = 0

    def encode_labels(self, batch: LabeledBatch, dataset: Dataset) -> Array:
        metadata = dataset.metadata
        labels = np.full(batch.n_source_rows, _NO_LABEL, np.int32)
        if metadata.target_name is not None:
            target = self._label_encoder.target.with_null_values(metadata.options.null_values)
            labeled = drop_unlabeled_rows(
                batch, replace(target, name=metadata.target_name), metadata.has_label_column
            )
            rows = slice(None) if labeled.source_rows is None else labeled.source_rows
            labels[rows] = self._label_encoder.encode(labeled.labels)
        return labels

    def add_rows(self, frame: pl.DataFrame, weights: Array | None) -> None:
        is_labeled = frame["label"].to_numpy() != _NO_LABEL
        n_labeled = int(np.count_nonzero(is_labeled))
        self.n_rows += frame.height
        self.n_unlabeled += frame.height - n_labeled
        self.size.add_rows(frame.height, weights)
        self._labeled_size.add_rows(n_labeled, None if weights is None else weights[is_labeled])
        if not (self.old.model.predicts_by_leaf and self.new.model.predicts_by_leaf):
            self._frames.append(frame.with_columns(rows=1.0 if weights is None else weights))
            return
        self._frames.append(_sum_by_leaves(frame, weights))
        # Merging only when the size has doubled keeps the time linear in the number of batches.
        if sum(map(len, self._frames)) > 2 * len(self._frames[0]):
            merged = pl.concat(self._frames)
            self._frames = [_sum_by_leaves(merged, merged["rows"].to_numpy())]

    def count_classes(self) -> Array:
        """Return the total weight of each label, by its index among the classes of both models."""
        frame = pl.concat(frame.select("label", "rows") for frame in self._frames)
        frame = frame.filter(pl.col("label") != _NO_LABEL)
        n_labels = len(self._label_encoder.classes)
        return np.bincount(frame["label"].to_numpy(), frame["rows"].to_numpy(), n_labels)

    def list_prediction_columns(self, frame: pl.DataFrame) -> list[pl.Series]:
        columns = [self.old.get_predictions(frame), self.new.get_predictions(frame)]
        if self._positive_index is not None:
            columns += [
                pl.Series(f"{side.prefix}_probability", side.get_scores(frame, self._positive_index))
                for side in (self.old, self.new)
            ]
        return columns

    def build_result(self, changed_rows: pl.DataFrame | None) -> ModelDiff:
        frame = pl.concat(self._frames).filter(pl.col("rows") > 0)
        old_indices = self.old.get_class_indices(frame)
        new_indices = self.new.get_class_indices(frame)
        labels = frame["label"].to_numpy()
        frame = frame.with_columns(is_old_correct=old_indices == labels, is_new_correct=new_indices == labels)
        labeled = frame.filter(pl.col("label") != _NO_LABEL)
        accuracy, auc = self._compare_metrics(labeled)
        changed = frame.filter(old_indices != new_indices)
        changes = changed.select(
            pl.col("^(old|new)_leaf$"),
            self.old.get_predictions(changed),
            self.new.get_predictions(changed),
            "rows",
            old_correct=pl.col("rows") * pl.col("is_old_correct"),
            new_correct=pl.col("rows") * pl.col("is_new_correct"),
        )
        return ModelDiff(
            rows=self.size.total_weight,
            accuracy=accuracy,
            auc=auc,
            expected_cost=self._compare_costs(labeled),
            changed_rows=changed_rows,
            _changes=changes if accuracy else changes.drop("old_correct", "new_correct"),
            _old_tree=self.old.make_formatter(),
            _new_tree=self.new.make_formatter(),
        )

    def _compare_metrics(
        self, frame: pl.DataFrame
    ) -> tuple[MetricDifference | None, MetricDifference | None]:
        size = self._labeled_size
        if not size.total_weight:
            return None, None
        weights = frame["rows"].to_numpy() * (size.effective_rows / size.total_weight)
        accuracy = compare_accuracy(
            frame["is_old_correct"].to_numpy(), frame["is_new_correct"].to_numpy(), weights
        )
        class_indices = self._shared_classes if self._positive_index is None else [self._positive_index]
        ranks_by_class = (
            (index, self.old.rank_scores(frame, index), self.new.rank_scores(frame, index))
            for index in class_indices
        )
        return accuracy, compare_auc(ranks_by_class, frame["label"].to_numpy(), weights)

    def _compare_costs(self, frame: pl.DataFrame) -> MetricDifference | None:
        costs = self._make_cost_matrix()
        if costs is None or frame.is_empty():
            return None
        labels = frame["label"].to_numpy()
        return compare_costs(
            old_costs=costs[labels, self.old.get_class_indices(frame)],
            new_costs=costs[labels, self.new.get_class_indices(frame)],
            weights=frame["rows"].to_numpy(),
            n_rows=self._labeled_size.effective_rows,
        )

    def _make_cost_matrix(self) -> Array | None:
        """Return the new model's costs, or else the old one's. Errors on other classes cost the maximum."""
        for side in (self.new, self.old):
            costs = make_model_cost_matrix(side.model.schema.target, side.model.parameters.get("cost_matrix"))
            if costs is not None:
                indices = side.class_indices
                matrix = costs.max() * (1 - np.eye(len(self._label_encoder.classes)))
                matrix[np.ix_(indices, indices)] = costs[: len(indices), : len(indices)]
                return matrix
        return None


def _sum_by_leaves(frame: pl.DataFrame, weights: Array | None) -> pl.DataFrame:
    """Total `weights` by both leaves and the label. Sorting one integer key is faster than `group_by`."""
    old_leaves = frame["old_leaf"].to_numpy()
    new_leaves = frame["new_leaf"].to_numpy()
    labels = frame["label"].to_numpy() - _NO_LABEL
    old_bits, new_bits, label_bits = (
        int(values.max()).bit_length() for values in (old_leaves, new_leaves, labels)
    )
    keys: Array = old_leaves.astype(np.int32 if old_bits + new_bits + label_bits < 32 else np.int64)
    for values, n_bits in ((new_leaves, new_bits), (labels, label_bits)):
        keys <<= n_bits
        keys |= values
    totals: Array
    if weights is None:
        keys, totals = np.unique(keys, return_counts=True)
    else:
        keys, key_indices = np.unique(keys, return_inverse=True)
        totals = np.bincount(key_indices, weights)
    keys = keys.astype(np.int64)
    return pl.DataFrame(
        {
            "old_leaf": keys >> (new_bits + label_bits),
            "new_leaf": (keys >> label_bits) & (2**new_bits - 1),
            "label": (keys & (2**label_bits - 1)) + _NO_LABEL,
            "rows": totals.astype(np.float64),
        }
    )
