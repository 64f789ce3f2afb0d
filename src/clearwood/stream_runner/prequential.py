"""Prequential evaluation: each row is predicted on arrival, and scored and learned when its label arrives."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clearwood.data.arrays import DictionaryArray
from clearwood.evaluation.running_metrics import RunningMetrics
from clearwood.learners.stream.online_tree import MAX_STREAM_CLASSES, OnlineTree
from clearwood.stream_runner.pending_rows import LabelMatches, PendingRowBuffer
from clearwood.utils.arrays import Array


@dataclass
class StreamPredictions:
    class_ids: Array  # int64 (rows,)
    probabilities: Array  # float64 (rows, classes), by class id
    output_rows: Array | None = None  # the indices of the rows that are not just labels, or None for all


class PrequentialEvaluator:
    """`pending_rows` is needed only for labels that arrive after their rows."""

    def __init__(
        self,
        online_tree: OnlineTree,
        window_size: int,
        pending_rows: PendingRowBuffer | None,
        n_unmatched_labels: int = 0,
    ) -> None:
        self.online_tree = online_tree
        self.pending_rows = pending_rows
        self.metrics = RunningMetrics(window_size, MAX_STREAM_CLASSES)
        self.n_unmatched_labels = n_unmatched_labels  # whose rows were not in the buffer

    def process_batch(
        self, X: Array, labels: DictionaryArray, weights: Array | None, ids: list[Any] | None
    ) -> StreamPredictions:
        """Predict, score and learn the rows of `X`, float64 (columns, rows). Modifies `X` and `weights`.

        With `ids`, a labeled row stands for the pending row that has its id, if there is one.
        """
        buffer = self.pending_rows
        matches = None
        output_rows = None
        if buffer is not None and ids is not None:
            has_label = labels.indices >= 0
            matches = buffer.match_labels(ids, has_label)
            is_unmatched = has_label & self._find_featureless_rows(X)
            is_unmatched[matches.label_rows] = False
            self.n_unmatched_labels += int(is_unmatched.sum())
            labels = replace(labels, indices=np.where(is_unmatched, -1, labels.indices))
            is_output = ~is_unmatched
            is_output[matches.label_rows] = False
            output_rows = np.flatnonzero(is_output)
            _exchange_inputs(buffer, matches, X, weights)
        if weights is not None:
            weights = np.nan_to_num(weights, nan=1.0)
        result = self.online_tree.predict_and_learn(X, labels, weights, proba=True, strict=False)
        predictions = self.metrics.add_baseline_predictions(result.predicted_ids, result.true_ids)
        if buffer is not None and matches is not None:
            # A late label is scored against the predictions that were made when its row arrived.
            for field, values in (("predictions", predictions), ("probabilities", result.probabilities)):
                buffer.write(field, matches.write_indices, values[matches.unlabeled_rows])
                values[matches.label_rows] = buffer.read(field, matches.read_indices)
        # Another memory layout would compile the kernel again.
        self.metrics.update(result.true_ids, predictions, np.ascontiguousarray(result.probabilities))
        return StreamPredictions(result.predicted_ids, result.probabilities, output_rows)

    def _find_featureless_rows(self, X: Array) -> Array:
        """Return a mask of the rows of `X` in which every value is missing."""
        null_values = np.array(self.online_tree.schema.null_row)[:, None]
        return ((null_values == X) | np.isnan(X)).all(axis=0)


def _exchange_inputs(
    buffer: PendingRowBuffer, matches: LabelMatches, X: Array, weights: Array | None
) -> None:
    """Store the unlabeled rows of `X` and `weights`, and fill in the label rows from `buffer`."""
    buffer.write("features", matches.write_indices, X[:, matches.unlabeled_rows].T, fill_value=np.nan)
    X[:, matches.label_rows] = buffer.read("features", matches.read_indices).T
    if weights is not None:
        buffer.write("weights", matches.write_indices, weights[matches.unlabeled_rows])
        # A weight that arrives with the label overrides the pending row's.
        label_weights = weights[matches.label_rows]
        pending_weights = buffer.read("weights", matches.read_indices)
        weights[matches.label_rows] = np.where(np.isnan(label_weights), pending_weights, label_weights)
