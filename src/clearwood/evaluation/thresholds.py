"""Precision, recall and cost of a binary classifier at each decision threshold."""

from dataclasses import dataclass

import numpy as np

from clearwood.evaluation.scores import ScoreCounts
from clearwood.utils.arrays import Array

_MAX_THRESHOLDS = 1000


@dataclass
class ThresholdMetrics:
    """The metrics of a binary classifier at one decision threshold.

    Attributes
    ----------
    threshold : float
        The positive class, `pos_label`, is predicted if its probability is at least this value.
    flag_rate : float
        The fraction of the rows that are predicted positive.
    precision : float or None
        None if no row is predicted positive.
    recall : float
        The true positive rate.
    cost : float
        The mean misclassification cost per row. Without a cost matrix, it is the error rate.
    true_positives, false_positives, false_negatives : float
        The numbers of such rows, or their total weights.
    """

    threshold: float
    flag_rate: float
    precision: float | None
    recall: float
    cost: float
    true_positives: float
    false_positives: float
    false_negatives: float


def compute_threshold_metrics(
    counts: ScoreCounts, unseen_class_counts: ScoreCounts, costs: Array
) -> list[ThresholdMetrics]:
    """Return the metrics at the achievable thresholds, in ascending order of threshold.

    `counts` has the positive class's scores of all rows. Rows of classes unseen in training are negatives
    there, and are also the positives of `unseen_class_counts`. `costs` is indexed by [true class, predicted
    class], in the order negative, positive, unseen.
    """
    true_positives, false_positives = counts.count_predicted_positives()
    total_positives = true_positives[0]
    total_negatives = false_positives[0]
    total_weight = total_positives + total_negatives
    unseen_at_or_above, _ = unseen_class_counts.count_predicted_positives()
    unseen_indices = np.searchsorted(unseen_class_counts.scores, counts.scores)
    unseen_false_positives = np.append(unseen_at_or_above, 0)[unseen_indices]
    known_false_positives = false_positives - unseen_false_positives
    # Every row reaches the lowest threshold, and a row of an unseen class costs the same either way.
    unseen_weight = unseen_false_positives[0]
    mean_costs = (
        true_positives * costs[1, 1]
        + known_false_positives * costs[0, 1]
        + (total_positives - true_positives) * costs[1, 0]
        + (total_negatives - unseen_weight - known_false_positives) * costs[0, 0]
        + unseen_weight * costs[-1, 0]
    ) / total_weight
    predicted_positives = true_positives + false_positives
    flag_rates = predicted_positives / total_weight
    recalls = true_positives / total_positives

    previous_scores = np.append(0, counts.scores)
    results = []
    for index in _select_threshold_indices(flag_rates, recalls, mean_costs).tolist():
        threshold = float(counts.scores[index])
        if not counts.n_truncated_bits:
            threshold = _round_midpoint(float(previous_scores[index]), threshold)
        if 0 < threshold < 1 and predicted_positives[index]:
            results.append(
                ThresholdMetrics(
                    threshold=threshold,
                    flag_rate=float(flag_rates[index]),
                    precision=float(true_positives[index] / predicted_positives[index]),
                    recall=float(recalls[index]),
                    cost=float(mean_costs[index]),
                    true_positives=float(true_positives[index]),
                    false_positives=float(false_positives[index]),
                    false_negatives=float(total_positives - true_positives[index]),
                )
            )

    # Under class imbalance, a threshold above every score may have the lowest cost.
    threshold = _round_midpoint(float(counts.scores[-1]), 1)
    if threshold < 1:
        unseen_weight = unseen_at_or_above[:1].sum()
        total_cost = (
            total_positives * costs[1, 0]
            + (total_negatives - unseen_weight) * costs[0, 0]
            + unseen_weight * costs[-1, 0]
        )
        mean_cost = float(total_cost / total_weight)
        results.append(
            ThresholdMetrics(
                threshold,
                flag_rate=0.0,
                precision=None,
                recall=0.0,
                cost=mean_cost,
                true_positives=0.0,
                false_positives=0.0,
                false_negatives=float(total_positives),
            )
        )
    return results


def _select_threshold_indices(flag_rates: Array, recalls: Array, mean_costs: Array) -> Array:
    """Return all indices or, above _MAX_THRESHOLDS, a subset that includes the minimum of `mean_costs`.

    The subset is evenly spaced in `flag_rates + recalls`, which descends from 2 to 0.
    """
    n_scores = len(mean_costs)
    if n_scores <= _MAX_THRESHOLDS:
        return np.arange(n_scores)
    indices = np.searchsorted(-(recalls + flag_rates), np.linspace(-2, 0, _MAX_THRESHOLDS))
    return np.union1d(indices.clip(max=n_scores - 1), np.argmin(mean_costs))


def _round_midpoint(low: float, high: float) -> float:
    """Return the midpoint with the fewest digits that stays in (low, high] and below 1, or else `high`."""
    for n_digits in range(1, 17):
        midpoint = round((low + high) / 2, n_digits)
        if low < midpoint <= high and midpoint < 1:
            return midpoint
    return high
