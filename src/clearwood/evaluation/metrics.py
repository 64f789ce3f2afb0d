"""Classification metrics, accumulated one batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from clearwood.data.schema import Column
from clearwood.data.values import Category
from clearwood.evaluation.groups import GroupMetrics
from clearwood.evaluation.intervals import compute_wilson_interval
from clearwood.evaluation.lift import DecileMetrics, compute_lift_table
from clearwood.evaluation.sample_size import SampleSize
from clearwood.evaluation.scores import MAX_SCORES, MIN_PROBABILITY, ScoreCounts
from clearwood.evaluation.thresholds import ThresholdMetrics, compute_threshold_metrics
from clearwood.exceptions import InputError
from clearwood.tree.costs import find_class_index, find_positive_class_index, is_class
from clearwood.utils.arrays import Array

_MIN_SCORES_PER_CLASS = 1000


@dataclass
class LeafMetrics:
    """The accuracy of one leaf's predicted class, on the training rows and on the evaluated rows.

    Attributes
    ----------
    leaf : int
        The leaf's node index, as `apply` returns it.
    prediction : class label
        The class that the leaf predicts.
    training_rows : float
        The total weight of the training rows in the leaf.
    training_rate : float or None
        The accuracy on those rows, or None if there are none.
    rows : float
        The total weight of the evaluated rows in the leaf.
    rate : float or None
        The accuracy on those rows, or None if there are none.
    interval : (float, float)
        The 95% Wilson confidence interval of `rate`.
    """

    leaf: int
    prediction: Category
    training_rows: float
    training_rate: float | None
    rows: float
    rate: float | None
    interval: tuple[float, float]


@dataclass(repr=False)
class Metrics:
    """The fields of `Evaluation`, which documents them and adds the display methods."""

    classes: list[Category]
    pos_label: Category | None
    rows: float
    accuracy: float
    accuracy_interval: tuple[float, float]
    majority_accuracy: float
    balanced_accuracy: float
    kappa: float | None
    precision: dict[Category, float | None]
    recall: dict[Category, float | None]
    confusion: Array
    log_loss: float | None
    brier_score: float | None
    auc: float | None
    auc_interval: tuple[float, float] | None
    gini: float | None
    ks: float | None
    average_precision: float | None
    expected_cost: float | None
    baseline_cost: float | None
    thresholds: list[ThresholdMetrics] = field(default_factory=list)
    decile_metrics: list[DecileMetrics] = field(default_factory=list)
    group_metrics: list[GroupMetrics] = field(default_factory=list)
    leaves: list[LeafMetrics] = field(default_factory=list)
    roc: dict[Category, list[tuple[float, float]]] = field(default_factory=dict)
    calibration: dict[Category, list[tuple[float, float, float]]] = field(default_factory=dict)
    fingerprint: str | None = None


class MetricAccumulator:
    """The running totals from which `Metrics` are computed, in bounded memory.

    Classes are indices. A true label of `n_classes` or more is a class that was unseen in training.
    `add_weights` is separate from `add_predictions` because the latter also takes aggregated rows.
    `positive_index` is as `select_positive_index` returns it.
    """

    def __init__(self, n_classes: int, positive_index: int | None) -> None:
        self.n_classes = n_classes
        self.positive_index = positive_index
        self.n_rows = 0
        # Indexed by [true class, predicted class]. It gains a row for each unseen class.
        self._confusion = np.zeros((n_classes, n_classes))
        self._log_loss_sum = 0.0
        self._brier_sum = 0.0
        max_scores = max(MAX_SCORES // n_classes, _MIN_SCORES_PER_CLASS)
        self._score_counts = [ScoreCounts(max_scores) for _ in range(n_classes)]
        # For binary models only: the positive class's scores on the rows of unseen classes.
        self._unseen_class_counts = ScoreCounts(MAX_SCORES)
        self._size = SampleSize()
        # Only weighted rows are added to these.
        self._positive_size = SampleSize()
        self._negative_size = SampleSize()

    @property
    def has_integer_weights(self) -> bool:
        return self._size.has_integer_weights

    @property
    def effective_rows_per_weight(self) -> float:
        return self._size.effective_rows / self._size.total_weight

    @property
    def _positive_class_indices(self) -> Sequence[int]:
        """The classes that are scored one-vs-rest. For a binary model, that is only the positive one."""
        if self.n_classes == 2 and self.positive_index is not None:
            return [self.positive_index]
        return range(self.n_classes)

    def add_weights(self, y_true: Array, weights: Array | None) -> None:
        """Add a batch to the sample size. Rows of weight 0 do not count."""
        self._size.add_rows(len(y_true), weights)
        if weights is None:
            self.n_rows += len(y_true)
        else:
            self.n_rows += int(np.count_nonzero(weights))
            is_positive = y_true == self.positive_index
            for size, rows in ((self._positive_size, is_positive), (self._negative_size, ~is_positive)):
                size.add_rows(int(rows.sum()), weights[rows])

    def add_predictions(
        self, y_true: Array, y_pred: Array, probabilities: Array | None, weights: Array | None
    ) -> None:
        """Add a batch. `probabilities` has shape (n_rows, n_classes), and the others (n_rows,)."""
        if weights is None:
            weights = np.ones(len(y_true))
        n_new_classes = max(int(y_true.max(initial=0)) + 1 - len(self._confusion), 0)
        self._confusion = np.pad(self._confusion, ((0, n_new_classes), (0, 0)))
        flat_counts = np.bincount(y_true * self.n_classes + y_pred, weights, self._confusion.size)
        self._confusion += flat_counts.reshape(self._confusion.shape)
        if probabilities is not None and len(y_true):
            self._add_probabilities(y_true, probabilities, weights)

    def _add_probabilities(self, y_true: Array, probabilities: Array, weights: Array) -> None:
        is_unseen = y_true >= self.n_classes
        true_class_probabilities = probabilities[
            np.arange(len(y_true)), np.minimum(y_true, self.n_classes - 1)
        ]
        true_class_probabilities[is_unseen] = 0
        log_likelihoods = np.log(np.clip(true_class_probabilities, MIN_PROBABILITY, 1))
        self._log_loss_sum -= float((weights * log_likelihoods).sum())
        if self.n_classes == 2:
            errors = probabilities[:, self.positive_index] - (y_true == self.positive_index)
            squared_errors = errors**2
        else:
            squared_errors = (
                np.einsum("nc,nc->n", probabilities, probabilities) - 2 * true_class_probabilities + 1
            )
        self._brier_sum += float((weights * squared_errors).sum())
        if self.n_classes == 2 and is_unseen.any():
            self._unseen_class_counts.update(
                probabilities[is_unseen, self.positive_index].astype(np.float64),
                positive_weights=weights[is_unseen],
                negative_weights=np.zeros_like(weights[is_unseen]),
            )
        for class_index in self._positive_class_indices:
            self._score_counts[class_index].update(
                probabilities[:, class_index].astype(np.float64),
                positive_weights=weights * (y_true == class_index),
                negative_weights=weights * (y_true != class_index),
            )

    def compute_metrics(self, classes: Sequence[Category], costs: Array | None) -> dict[str, Any]:
        """Return the fields of `Metrics` by name, except `leaves`, `group_metrics` and `fingerprint`.

        `classes` has the model's classes, followed by the unseen ones. `costs` starts with the model's.
        """
        scores = self.compute_scores(classes, costs)
        return scores | self._compute_curves(classes, self._pad_costs(costs, self.n_classes + 1))

    def compute_scores(self, classes: Sequence[Category], costs: Array | None) -> dict[str, Any]:
        """As `compute_metrics`, without the curves, the thresholds and the lift table."""
        total_weight = float(self._confusion.sum())
        if not total_weight:
            raise InputError("There are no labeled rows to score.")
        confusion = np.zeros((len(classes), len(classes)))
        confusion[: len(self._confusion), : self.n_classes] = self._confusion
        true_totals = confusion.sum(axis=1)
        predicted_totals = confusion.sum(axis=0)
        true_positives = confusion.diagonal()
        is_present = true_totals > 0
        accuracy = float(true_positives.sum()) / total_weight
        chance_accuracy = float((true_totals * predicted_totals).sum()) / total_weight**2
        padded_costs = self._pad_costs(costs, len(classes))
        constant_prediction_costs = true_totals @ padded_costs[:, : self.n_classes] / total_weight
        has_probabilities = any(len(counts.scores) for counts in self._score_counts)
        n_effective_rows = total_weight * self.effective_rows_per_weight
        return {
            "classes": list(classes),
            "pos_label": None if self.positive_index is None else classes[self.positive_index],
            "rows": total_weight if self.has_integer_weights else self.n_rows,
            "accuracy": accuracy,
            "accuracy_interval": compute_wilson_interval(accuracy, n_effective_rows),
            "majority_accuracy": float(true_totals.max()) / total_weight,
            "balanced_accuracy": float((true_positives[is_present] / true_totals[is_present]).mean()),
            "kappa": (accuracy - chance_accuracy) / (1 - chance_accuracy) if chance_accuracy < 1 else None,
            "precision": _compute_class_rates(classes, true_positives, predicted_totals),
            "recall": _compute_class_rates(classes, true_positives, true_totals),
            "confusion": confusion.astype(np.int64) if self.has_integer_weights else confusion,
            "log_loss": self._log_loss_sum / total_weight if has_probabilities else None,
            "brier_score": self._brier_sum / total_weight if has_probabilities else None,
            "expected_cost": None
            if costs is None
            else float((confusion * padded_costs).sum()) / total_weight,
            "baseline_cost": None if costs is None else float(constant_prediction_costs.min()),
            **self._compute_ranking_scores(),
        }

    def _get_scored_counts(self) -> dict[int, ScoreCounts]:
        """Return the counts by class index, of the scored classes that have positive and negative rows."""
        counts_by_index = {index: self._score_counts[index] for index in self._positive_class_indices}
        return {
            index: counts
            for index, counts in counts_by_index.items()
            if counts.positive_weights.any() and counts.negative_weights.any()
        }

    def _compute_ranking_scores(self) -> dict[str, Any]:
        """Return the metrics of the order of the scores, as means over the scored classes."""
        all_counts = list(self._get_scored_counts().values())
        if not all_counts:
            return dict.fromkeys(["auc", "auc_interval", "gini", "ks", "average_precision"])
        auc = fmean(counts.compute_auc() or 0 for counts in all_counts)
        return {
            "auc": auc,
            "auc_interval": self._compute_auc_interval(all_counts[0]) if self.n_classes == 2 else None,
            "gini": 2 * auc - 1,
            "ks": fmean(counts.compute_ks() for counts in all_counts),
            "average_precision": fmean(counts.compute_average_precision() for counts in all_counts),
        }

    def _compute_auc_interval(self, counts: ScoreCounts) -> tuple[float, float] | None:
        if self.has_integer_weights:
            return counts.compute_auc_interval(
                float(counts.positive_weights.sum()), float(counts.negative_weights.sum())
            )
        return counts.compute_auc_interval(self._positive_size.kish_rows, self._negative_size.kish_rows)

    def _compute_curves(self, classes: Sequence[Category], padded_costs: Array) -> dict[str, Any]:
        """Return `thresholds`, `decile_metrics`, `roc` and `calibration`."""
        counts_by_index = self._get_scored_counts()
        curves: dict[str, Any] = {
            "roc": {classes[index]: counts.compute_roc_curve() for index, counts in counts_by_index.items()},
            "calibration": {
                classes[index]: counts.compute_calibration_curve()
                for index, counts in counts_by_index.items()
            },
        }
        if self.positive_index is None or self.positive_index not in counts_by_index:
            return curves
        counts = counts_by_index[self.positive_index]
        curves["decile_metrics"] = compute_lift_table(counts)
        if self.n_classes == 2:
            order = [1 - self.positive_index, self.positive_index, 2]
            ordered_costs = padded_costs[np.ix_(order, order)]
            curves["thresholds"] = compute_threshold_metrics(counts, self._unseen_class_counts, ordered_costs)
        return curves

    def _pad_costs(self, costs: Array | None, n_labels: int) -> Array:
        """Extend `costs` to `n_labels` classes, giving unseen ones the maximum cost. None means 0-1 loss."""
        if costs is None:
            return 1 - np.eye(n_labels)
        known_costs = costs[: self.n_classes, : self.n_classes]
        return np.pad(known_costs, (0, n_labels - self.n_classes), constant_values=costs.max())


def select_positive_index(target: Column, pos_label: Any, model_pos_label: Any = None) -> int | None:
    """Return the index in `target` of `pos_label`, which must be a class, or else of `model_pos_label`.

    Without either, it is the second of two classes, and None for any other number of classes.
    """
    if pos_label is not None:
        return find_class_index(target, pos_label, "pos_label")
    if len(target.categories) == 2 or is_class(target, model_pos_label):
        return find_positive_class_index(target, model_pos_label)
    return None


def _compute_class_rates(
    classes: Sequence[Category], counts: Array, totals: Array
) -> dict[Category, float | None]:
    """Return `counts / totals` by class, with None where the total is 0."""
    return {
        label: count / total if total else None
        for label, count, total in zip(classes, counts.tolist(), totals.tolist(), strict=True)
    }
