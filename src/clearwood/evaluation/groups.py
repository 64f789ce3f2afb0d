"""The metrics of each group of rows, with confidence intervals, accumulated in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from clearwood.evaluation.intervals import Interval, compute_ratio_interval, compute_wilson_interval
from clearwood.evaluation.sample_size import compute_kish_rows
from clearwood.evaluation.scores import MAX_SCORES, ScoreCounts
from clearwood.utils.arrays import Array

# The fields of `GroupMetrics` that are an `Estimate`, in the order of the columns of `Evaluation.groups`.
GROUP_METRIC_NAMES = (
    "positive_rate",
    "selection_rate",
    "selection_ratio",
    "accuracy",
    "false_positive_rate",
    "false_negative_rate",
    "precision",
    "auc",
)


@dataclass(frozen=True)
class Estimate:
    """A metric and its 95% confidence interval. Each is None if it is undefined."""

    value: float | None = None
    interval: Interval | None = None


@dataclass
class GroupMetrics:
    """One row of `Evaluation.groups`, which documents the fields."""

    column: str
    group: str | None
    rows: float
    accuracy: Estimate
    positive_rate: Estimate = Estimate()
    selection_rate: Estimate = Estimate()
    selection_ratio: Estimate = Estimate()
    false_positive_rate: Estimate = Estimate()
    false_negative_rate: Estimate = Estimate()
    precision: Estimate = Estimate()
    auc: Estimate = Estimate()

    def to_dict(self) -> dict[str, str | float | None]:
        """Return the row's values, with the columns NAME, NAME_low and NAME_high for each metric."""
        row: dict[str, str | float | None] = {"column": self.column, "group": self.group, "rows": self.rows}
        for name in GROUP_METRIC_NAMES:
            estimate = getattr(self, name)
            low, high = estimate.interval or (None, None)
            row |= {name: estimate.value, f"{name}_low": low, f"{name}_high": high}
        return row


# A row's outcome is the sum of the flags that apply to it.
_POSITIVE = 4
_SELECTED = 2
_CORRECT = 1
_OUTCOMES = np.arange(8)
_IS_ANY = np.ones(len(_OUTCOMES), np.bool_)
_IS_POSITIVE = _OUTCOMES & _POSITIVE > 0
_IS_SELECTED = _OUTCOMES & _SELECTED > 0
_IS_CORRECT = _OUTCOMES & _CORRECT > 0
# By field of `GroupMetrics`: the event, and the condition among which its rate is taken.
_POSITIVE_CLASS_RATES = {
    "positive_rate": (_IS_POSITIVE, _IS_ANY),
    "selection_rate": (_IS_SELECTED, _IS_ANY),
    "false_positive_rate": (_IS_SELECTED, ~_IS_POSITIVE),
    "false_negative_rate": (~_IS_SELECTED, _IS_POSITIVE),
    "precision": (_IS_POSITIVE, _IS_SELECTED),
}
# Updating a group's scores has a fixed cost, so rows are buffered until the average group has this many.
_BUFFERED_ROWS_PER_GROUP = 200


@dataclass(frozen=True)
class _OutcomeWeights:
    """The total weight of each outcome, float64 (groups, outcomes). Methods select outcomes by a mask."""

    weights: Array
    # Equal to `weights` for frequency weights, so that the effective sample size is their sum.
    squared_weights: Array

    def count_effective_rows(self, mask: Array) -> list[float]:
        totals = self.weights[:, mask].sum(axis=1).tolist()
        squared_totals = self.squared_weights[:, mask].sum(axis=1).tolist()
        return list(map(compute_kish_rows, totals, squared_totals, strict=True))

    def estimate_rates(self, event: Array, condition: Array) -> list[Estimate]:
        """Return each group's rate of `event` among the rows that satisfy `condition`."""
        event_weights = self.weights[:, event & condition].sum(axis=1).tolist()
        totals = self.weights[:, condition].sum(axis=1).tolist()
        sizes = self.count_effective_rows(condition)
        return [
            Estimate(weight / total, compute_wilson_interval(weight / total, n_rows)) if total else Estimate()
            for weight, total, n_rows in zip(event_weights, totals, sizes, strict=True)
        ]

    def estimate_aucs(self, score_counts: Sequence[ScoreCounts]) -> list[Estimate]:
        positive_sizes = self.count_effective_rows(_IS_POSITIVE)
        negative_sizes = self.count_effective_rows(~_IS_POSITIVE)
        return [
            Estimate(scores.compute_auc(), scores.compute_auc_interval(n_positives, n_negatives))
            for scores, n_positives, n_negatives in zip(
                score_counts, positive_sizes, negative_sizes, strict=True
            )
        ]


class GroupAccumulator:
    """The running totals of each group of one column. `positive_index` is None without a positive class."""

    def __init__(self, column: str, labels: Sequence[str | None], positive_index: int | None) -> None:
        self.column = column
        self.labels = labels
        self.positive_index = positive_index
        self._row_counts = np.zeros(len(labels))
        self._weights = np.zeros((len(labels), len(_OUTCOMES)))
        self._squared_weights = np.zeros_like(self._weights)
        self._score_counts = [ScoreCounts(MAX_SCORES // len(labels)) for _ in labels]
        # Batches of (groups, scores, is_positive, weights) that `_score_counts` does not have yet.
        self._pending_batches: list[tuple[Array, Array, Array, Array]] = []
        self._n_pending_rows = 0

    def add_predictions(self, groups: Array, y_true: Array, y_pred: Array, weights: Array | None) -> None:
        """Add a batch. `groups` has indices into `labels`, and the others have class indices."""
        cells = groups * len(_OUTCOMES)
        cells += _CORRECT * (y_true == y_pred).view(np.uint8)
        if self.positive_index is not None:
            cells += _POSITIVE * (y_true == self.positive_index).view(np.uint8)
            cells += _SELECTED * (y_pred == self.positive_index).view(np.uint8)
        shape = self._weights.shape
        cell_weights = np.bincount(cells, weights, self._weights.size).reshape(shape)
        self._weights += cell_weights
        if weights is None:
            self._squared_weights += cell_weights
            self._row_counts += cell_weights.sum(axis=1)
        else:
            self._squared_weights += np.bincount(cells, weights**2, self._weights.size).reshape(shape)
            self._row_counts += np.bincount(groups, weights > 0, len(self.labels))

    def add_probabilities(
        self, groups: Array, y_true: Array, probabilities: Array, weights: Array | None
    ) -> None:
        """Add a batch for the AUC. `probabilities` has shape (n_rows, n_classes)."""
        if self.positive_index is None:
            return
        scores = probabilities[:, self.positive_index].astype(np.float64)
        weights = np.ones(len(groups)) if weights is None else weights
        self._pending_batches.append(
            (groups.astype(np.uint16), scores, y_true == self.positive_index, weights)
        )
        self._n_pending_rows += len(groups)
        if self._n_pending_rows >= _BUFFERED_ROWS_PER_GROUP * len(self.labels):
            self._flush_scores()

    def _flush_scores(self) -> None:
        if not self._pending_batches:
            return
        groups, scores, is_positive, weights = map(np.concatenate, zip(*self._pending_batches, strict=True))
        self._pending_batches.clear()
        self._n_pending_rows = 0
        order = np.argsort(groups, kind="stable")  # NumPy sorts 16-bit integers by radix.
        scores = scores[order]
        positive_weights = (weights * is_positive)[order]
        negative_weights = (weights * ~is_positive)[order]
        stops = np.cumsum(np.bincount(groups)).tolist()
        for group, (start, stop) in enumerate(pairwise([0, *stops])):
            if start < stop:
                rows = slice(start, stop)
                self._score_counts[group].update(scores[rows], positive_weights[rows], negative_weights[rows])

    def add_leaves(
        self, groups: Array, y_true: Array, leaves: Array, node_probabilities: Array, weights: Array | None
    ) -> None:
        """As `add_probabilities`, for rows whose probabilities are `node_probabilities[leaves]`."""
        shape = (len(self.labels), len(node_probabilities), int(y_true.max(initial=0)) + 1)
        if np.prod(shape) < len(leaves):
            # Counting the rows of each leaf avoids sorting them.
            counts = np.bincount((groups * shape[1] + leaves) * shape[2] + y_true, weights)
            cells = np.flatnonzero(counts)
            groups, leaves, y_true = np.unravel_index(cells, shape)
            weights = counts[cells].astype(np.float64)
        self.add_probabilities(groups, y_true, node_probabilities[leaves], weights)

    def compute_metrics(self, *, has_integer_weights: bool) -> list[GroupMetrics]:
        """Return the metrics of each group that has a row of nonzero weight."""
        squared_weights = self._weights if has_integer_weights else self._squared_weights
        row_counts = self._weights.sum(axis=1) if has_integer_weights else self._row_counts
        indices = np.flatnonzero(row_counts).tolist()
        outcomes = _OutcomeWeights(self._weights[indices], squared_weights[indices])
        estimates = {"accuracy": outcomes.estimate_rates(_IS_CORRECT, _IS_ANY)}
        if self.positive_index is not None:
            self._flush_scores()
            estimates["auc"] = outcomes.estimate_aucs([self._score_counts[index] for index in indices])
            for name, (event, condition) in _POSITIVE_CLASS_RATES.items():
                estimates[name] = outcomes.estimate_rates(event, condition)
        results = [
            GroupMetrics(
                self.column,
                self.labels[index],
                float(row_counts[index]),
                **{name: values[position] for name, values in estimates.items()},
            )
            for position, index in enumerate(indices)
        ]
        _set_selection_ratios(results)
        return results


def find_reference_group(groups: Sequence[GroupMetrics]) -> GroupMetrics:
    """Return the group with the highest selection rate and, of tied ones, the largest."""
    return max(groups, key=lambda group: (group.selection_rate.value or 0, group.rows))


def _set_selection_ratios(groups: Sequence[GroupMetrics]) -> None:
    """Divide each selection rate by the highest one."""
    reference = find_reference_group(groups)
    highest = reference.selection_rate
    if not (highest.value and highest.interval):
        return
    for group in groups:
        rate = group.selection_rate
        assert rate.value is not None and rate.interval is not None
        interval = compute_ratio_interval(rate.value, rate.interval, highest.value, highest.interval)
        group.selection_ratio = Estimate(rate.value / highest.value, None if group is reference else interval)
