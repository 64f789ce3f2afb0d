"""One-vs-rest score counts in bounded memory, and the ranking metrics and curves from them."""

from dataclasses import dataclass, field

import numpy as np

from clearwood.evaluation.auc import compute_auc_variance
from clearwood.evaluation.intervals import Interval, compute_auc_interval
from clearwood.utils.arrays import Array

# The log loss clips probabilities to this value.
MIN_PROBABILITY = float(np.finfo(np.float64).eps)
# The limit on distinct scores, which the classes or the groups divide among them.
MAX_SCORES = 2**22
_MANTISSA_BITS = 52
_MIN_TRUNCATED_BITS = 30
_ROC_POINT_COUNT = 200
_CALIBRATION_BIN_COUNT = 10


@dataclass
class ScoreCounts:
    """The total weight of the positive rows and of the negative rows at each distinct score of one class.

    `scores` is sorted, and `positive_weights` and `negative_weights` are aligned with it. The counts are
    exact for up to `max_scores` distinct scores. Beyond that, the lowest `n_truncated_bits` bits of each
    score are cleared, which rounds it down and bounds the memory.
    """

    max_scores: int
    scores: Array = field(default_factory=lambda: np.empty(0))
    positive_weights: Array = field(default_factory=lambda: np.empty(0))
    negative_weights: Array = field(default_factory=lambda: np.empty(0))
    n_truncated_bits: int = 0

    def update(self, scores: Array, positive_weights: Array, negative_weights: Array) -> None:
        """Add a batch of rows. Each argument is float64 of shape (n_rows,)."""
        scores = np.concatenate([self.scores, scores])
        positive_weights = np.concatenate([self.positive_weights, positive_weights])
        negative_weights = np.concatenate([self.negative_weights, negative_weights])
        order = np.argsort(scores)
        score_bits = scores[order].view(np.uint64)
        while True:
            truncated = score_bits >> self.n_truncated_bits << self.n_truncated_bits
            run_starts = np.flatnonzero(np.append(True, truncated[1:] != truncated[:-1]))
            if len(run_starts) <= self.max_scores or self.n_truncated_bits >= _MANTISSA_BITS:
                break
            self.n_truncated_bits = max(self.n_truncated_bits + 2, _MIN_TRUNCATED_BITS)
        self.scores = truncated[run_starts].view(np.float64)
        self.positive_weights = np.add.reduceat(positive_weights[order], run_starts)
        self.negative_weights = np.add.reduceat(negative_weights[order], run_starts)

    def compute_auc(self) -> float | None:
        """Return the area under the ROC curve, or None if there are no positive or no negative rows."""
        pair_weight = self.positive_weights.sum() * self.negative_weights.sum()
        if not pair_weight:
            return None
        # A negative row with a tied score counts as half below.
        negatives_below = np.cumsum(self.negative_weights) - self.negative_weights / 2
        return float((self.positive_weights * negatives_below).sum() / pair_weight)

    def compute_auc_interval(self, n_positives: float, n_negatives: float) -> Interval | None:
        """Return DeLong's 95% interval for these effective sample sizes, or None if either is below 2."""
        auc = self.compute_auc()
        if auc is None:
            return None
        variance = compute_auc_variance(
            self.positive_weights, self.negative_weights, n_positives, n_negatives
        )
        return (
            None if variance is None else compute_auc_interval(auc, variance, min(n_positives, n_negatives))
        )

    def compute_ks(self) -> float:
        """Return the Kolmogorov-Smirnov distance between the scores of the positive and the negative rows."""
        true_positives, false_positives = self.count_predicted_positives()
        return float(np.abs(true_positives / true_positives[0] - false_positives / false_positives[0]).max())

    def compute_average_precision(self) -> float:
        """Return the mean, over the positive rows, of the precision at a threshold of that row's score."""
        true_positives, false_positives = self.count_predicted_positives()
        has_positives = self.positive_weights > 0
        precisions = true_positives[has_positives] / (true_positives + false_positives)[has_positives]
        return float(np.average(precisions, weights=self.positive_weights[has_positives]))

    def count_predicted_positives(self) -> tuple[Array, Array]:
        """Return the weights of the true positives and false positives, with each score as the threshold."""
        true_positives = np.cumsum(self.positive_weights[::-1])[::-1]
        false_positives = np.cumsum(self.negative_weights[::-1])[::-1]
        return true_positives, false_positives

    def compute_roc_curve(self) -> list[tuple[float, float]]:
        """Return (false positive rate, true positive rate) points, evenly spaced along the ROC curve."""
        true_positives, false_positives = self.count_predicted_positives()
        tpr = _to_ascending_rates(true_positives)
        fpr = _to_ascending_rates(false_positives)
        indices = np.searchsorted(tpr + fpr, np.linspace(0, 2, _ROC_POINT_COUNT)).clip(max=len(tpr) - 1)
        # Each point's predecessor is included too, so that a long segment keeps both of its ends.
        indices = np.union1d(indices, np.maximum(indices - 1, 0))
        return list(zip(fpr[indices].tolist(), tpr[indices].tolist(), strict=True))

    def compute_calibration_curve(self) -> list[tuple[float, float, float]]:
        """Return (mean predicted probability, fraction of positives, total weight) of each nonempty bin."""
        n_bins = _CALIBRATION_BIN_COUNT
        bin_indices = np.minimum((self.scores * n_bins).astype(int), n_bins - 1)
        weights = self.positive_weights + self.negative_weights
        score_sums = np.bincount(bin_indices, self.scores * weights, n_bins).tolist()
        positive_sums = np.bincount(bin_indices, self.positive_weights, n_bins).tolist()
        bin_weights = np.bincount(bin_indices, weights, n_bins).tolist()
        return [
            (score_sum / bin_weight, positive_sum / bin_weight, bin_weight)
            for score_sum, positive_sum, bin_weight in zip(
                score_sums, positive_sums, bin_weights, strict=True
            )
            if bin_weight
        ]


def _to_ascending_rates(counts: Array) -> Array:
    """Convert cumulative `counts`, which descend from their total, to rates that ascend from 0 to 1."""
    return np.append(counts, 0)[::-1] / max(counts[0], 1e-300)
