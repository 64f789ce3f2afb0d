"""The prequential metrics of a stream and of two baselines. Classes are given by id, and -1 is no class."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clearwood.evaluation.scores import MIN_PROBABILITY
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel

# Checkpoints store arrays of these two dtypes, so their field names are part of the file format.
# A row's predicted class ids: by the model, by the majority class so far, and by the last label.
PREDICTIONS_DTYPE = np.dtype([("model", "i4"), ("majority", "i4"), ("last", "i4")])
# The same, with the true class id and the model's probability of it.
_WINDOW_DTYPE = np.dtype([("truth", "i4"), *PREDICTIONS_DTYPE.descr, ("probability", "f8")])
# The columns of `totals`.
_N_TOTALS = 5
_ROWS, _MODEL_CORRECT, _MAJORITY_CORRECT, _LAST_LABEL_CORRECT, _LOG_LOSS = range(_N_TOTALS)


@kernel
def _predict_baselines(true_ids: Array, class_counts: Array, baseline_ids: Array, predictions: Array) -> None:
    """Write the baselines' fields of `predictions`, PREDICTIONS_DTYPE (rows,), and learn `true_ids`.

    The others are int64: `true_ids` (rows,), `class_counts` (classes,) and `baseline_ids` (2,).
    """
    majority_id = baseline_ids[0]
    last_id = baseline_ids[1]
    for row in range(len(true_ids)):
        predictions[row]["majority"] = majority_id
        predictions[row]["last"] = last_id
        if true_ids[row] >= 0:
            last_id = true_ids[row]
            class_counts[last_id] += 1
            if majority_id < 0 or class_counts[last_id] > class_counts[majority_id]:
                majority_id = last_id
    baseline_ids[0] = majority_id
    baseline_ids[1] = last_id


@kernel
def _accumulate_scores(
    true_ids: Array, predictions: Array, probabilities: Array, totals: Array, window: Array, n_scored: int
) -> None:
    """Add each row that has a label and a prediction to `totals`, float64 (classes, 5), and to `window`.

    `window` is a ring buffer of _WINDOW_DTYPE that has received `n_scored` rows. `true_ids` is int64 (rows,),
    `predictions` is PREDICTIONS_DTYPE (rows,), and `probabilities` is float64 (rows, classes).
    """
    window_index = n_scored % len(window)
    for row in range(len(true_ids)):
        true_id = true_ids[row]
        prediction = predictions[row]
        if true_id < 0 or prediction["model"] < 0:
            continue
        probability = max(probabilities[row, true_id], MIN_PROBABILITY)
        entry = window[window_index]
        entry["truth"] = true_id
        entry["probability"] = probability
        entry["model"] = prediction["model"]
        entry["majority"] = prediction["majority"]
        entry["last"] = prediction["last"]
        totals[true_id, _ROWS] += 1
        totals[true_id, _MODEL_CORRECT] += prediction["model"] == true_id
        totals[true_id, _MAJORITY_CORRECT] += prediction["majority"] == true_id
        totals[true_id, _LAST_LABEL_CORRECT] += prediction["last"] == true_id
        totals[true_id, _LOG_LOSS] -= np.log(probability)
        window_index = window_index + 1 if window_index + 1 < len(window) else 0


class RunningMetrics:
    """Accuracy, log loss and recall, over all rows and over a sliding window of the last `window_size`."""

    def __init__(self, window_size: int, max_classes: int) -> None:
        self._class_counts = np.zeros(max_classes, np.int64)
        self._baseline_ids = np.full(2, -1)  # the majority class and the last label
        self._totals = np.zeros((max_classes, _N_TOTALS))  # by true class
        self._window = np.zeros(window_size, _WINDOW_DTYPE)

    @property
    def n_scored(self) -> int:
        return int(self._totals[:, _ROWS].sum())

    def add_baseline_predictions(self, predicted_ids: Array, true_ids: Array) -> Array:
        """Return PREDICTIONS_DTYPE (rows,), and update the baselines. Pass the rows in stream order."""
        predictions = np.empty(len(predicted_ids), PREDICTIONS_DTYPE)
        predictions["model"] = predicted_ids
        _predict_baselines(
            true_ids=true_ids,
            class_counts=self._class_counts,
            baseline_ids=self._baseline_ids,
            predictions=predictions,
        )
        return predictions

    def update(self, true_ids: Array, predictions: Array, probabilities: Array) -> None:
        """Score `predictions` from `add_baseline_predictions`, and `probabilities` by class id."""
        _accumulate_scores(
            true_ids=true_ids,
            predictions=predictions,
            probabilities=probabilities,
            totals=self._totals,
            window=self._window,
            n_scored=self.n_scored,
        )

    def compute_results(self, classes: Sequence[Any]) -> dict[str, Any]:
        """Return the metrics under the keys "all" and "window". `classes` has the label of each class id."""
        window = self._window[: self.n_scored]
        true_ids = window["truth"]
        is_correct = [window[predictor] == true_ids for predictor in ("model", "majority", "last")]
        row_values = [None, *is_correct, -np.log(window["probability"])]
        window_totals = np.column_stack(
            [np.bincount(true_ids, weights=values, minlength=len(self._totals)) for values in row_values]
        )
        return {
            "all": _compute_metrics(self._totals, classes),
            "window": _compute_metrics(window_totals, classes),
        }

    def to_arrays(self) -> dict[str, Array]:
        """Return the state, under its keys in a checkpoint."""
        return {
            "counts": self._class_counts,
            "baselines": self._baseline_ids,
            "totals": self._totals,
            "recent": self._window,
        }

    def load_arrays(self, arrays: dict[str, Array]) -> None:
        """Restore the state that `to_arrays` returned."""
        self._class_counts[:] = arrays["counts"]
        self._baseline_ids[:] = arrays["baselines"]
        self._baseline_ids.clip(-1, len(self._class_counts) - 1, out=self._baseline_ids)
        self._totals[:] = arrays["totals"]
        self._window = arrays["recent"].astype(_WINDOW_DTYPE)


def _compute_metrics(totals: Array, classes: Sequence[Any]) -> dict[str, Any]:
    n_rows, *sums = totals.sum(axis=0).tolist()
    names = ("accuracy", "majority_accuracy", "last_label_accuracy", "log_loss")
    return {
        "rows": int(n_rows),
        **{name: total / n_rows if n_rows else None for name, total in zip(names, sums, strict=True)},
        "recall": {
            label: totals[class_id, _MODEL_CORRECT] / totals[class_id, _ROWS]
            for class_id, label in enumerate(classes)
            if totals[class_id, _ROWS]
        },
    }
