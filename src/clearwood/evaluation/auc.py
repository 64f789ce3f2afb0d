"""DeLong's variance of the area under the ROC curve, from the class weights at each distinct score."""

import numpy as np

from clearwood.utils.arrays import Array


def compute_placements(positive_weights: Array, negative_weights: Array) -> tuple[Array, Array]:
    """Return the placement value of a positive row and of a negative row at each score.

    The arguments are the total weights at each distinct score, in ascending order, and both sums must be
    positive. A placement value is the fraction of the other class that a row is correctly ordered against,
    with a tie as half. The weighted mean of either result is the AUC.
    """
    negatives_below = np.cumsum(negative_weights) - negative_weights / 2
    positives_below = np.cumsum(positive_weights) - positive_weights / 2
    return negatives_below / negative_weights.sum(), 1 - positives_below / positive_weights.sum()


def compute_variance_of_mean(values: Array, weights: Array, n_rows: float) -> float:
    """Return the variance of the weighted mean of `values`, for an effective sample size `n_rows` above 1.

    DeLong's variance is the sum of this over the two classes' placement values. For the paired difference
    of two AUCs, `values` are the differences between the two models' placement values.
    """
    total_weight = weights.sum()
    deviations = values - (values * weights).sum() / total_weight
    return float((deviations**2 * weights).sum() / total_weight) / (n_rows - 1)


def compute_auc_variance(
    positive_weights: Array, negative_weights: Array, n_positives: float, n_negatives: float
) -> float | None:
    """Return DeLong's variance of the AUC, or None unless both effective sample sizes are at least 2."""
    if min(n_positives, n_negatives) < 2:
        return None
    positive_placements, negative_placements = compute_placements(positive_weights, negative_weights)
    positive_variance = compute_variance_of_mean(positive_placements, positive_weights, n_positives)
    negative_variance = compute_variance_of_mean(negative_placements, negative_weights, n_negatives)
    return positive_variance + negative_variance
