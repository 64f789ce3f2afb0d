"""`--delay`: replaying labeled rows as if each label arrived a fixed number of rows late."""

from typing import Any

import numpy as np

from clearwood.data.arrays import DictionaryArray
from clearwood.stream_runner.prequential import PrequentialEvaluator, StreamPredictions
from clearwood.utils.arrays import Array


class LabelDelayer:
    """Turns each row into two events for `evaluator`: its features, and its label `delay` rows later.

    A row's id is its position in the stream. `queued_labels` belong to the last of the `n_rows` so far.
    """

    def __init__(
        self, evaluator: PrequentialEvaluator, *, delay: int, queued_labels: list[Any], n_rows: int
    ) -> None:
        self.evaluator = evaluator
        self.delay = delay
        self.queued_labels = queued_labels
        self.n_rows = n_rows

    def process_batch(self, X: Array, labels: DictionaryArray, weights: Array | None) -> StreamPredictions:
        """Predict the rows of `X`, float64 (columns, rows), and learn the labels that become due."""
        n_columns, n_new_rows = X.shape
        self.queued_labels += labels.map_categories(np.array([*labels.categories, None], object)).tolist()
        n_due_labels = max(len(self.queued_labels) - self.delay, 0)
        n_events = n_new_rows + n_due_labels
        # Each of the last `n_due_labels` row events is followed by a label event.
        n_unpaired_rows = n_new_rows - n_due_labels
        row_indices = np.arange(n_new_rows)
        row_events = row_indices + np.maximum(row_indices - n_unpaired_rows, 0)
        label_events = row_events[n_unpaired_rows:] + 1

        event_X = np.full((n_columns, n_events), np.nan)
        event_X[:, row_events] = X
        ids = np.empty(n_events, np.int64)
        ids[row_events] = self.n_rows + row_indices
        self.n_rows += n_new_rows
        event_weights = None
        if weights is not None:
            event_weights = np.full(n_events, np.nan)
            event_weights[row_events] = weights
        predictions = self._process_events(event_X, event_weights, ids, label_events)
        return StreamPredictions(predictions.class_ids[row_events], predictions.probabilities[row_events])

    def flush(self, *, n_columns: int, has_weights: bool, max_batch_rows: int) -> None:
        """Learn all queued labels, at the end of the input."""
        while n_events := min(len(self.queued_labels), max_batch_rows):
            self._process_events(
                X=np.full((n_columns, n_events), np.nan),
                weights=np.full(n_events, np.nan) if has_weights else None,
                ids=np.empty(n_events, np.int64),
                label_events=np.arange(n_events),
            )

    def _process_events(
        self, X: Array, weights: Array | None, ids: Array, label_events: Array
    ) -> StreamPredictions:
        """Give the indices `label_events` the oldest queued labels and their ids, and process all events."""
        n_labels = len(label_events)
        ids[label_events] = self.n_rows - len(self.queued_labels) + np.arange(n_labels)
        labels = self.queued_labels[:n_labels]
        self.queued_labels = self.queued_labels[n_labels:]
        categories = list(dict.fromkeys(labels))
        index_by_label = {label: index for index, label in enumerate(categories) if label is not None}
        label_indices = np.full(len(ids), -1)
        label_indices[label_events] = [index_by_label.get(label, -1) for label in labels]
        # With an id, the event of a missing label would enter the buffer as an unlabeled row.
        nullable_ids = np.array(ids.tolist(), object)
        nullable_ids[label_events[label_indices[label_events] < 0]] = None
        event_labels = DictionaryArray(label_indices, categories)
        return self.evaluator.process_batch(X, event_labels, weights, nullable_ids.tolist())
