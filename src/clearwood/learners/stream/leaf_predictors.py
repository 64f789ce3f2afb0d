"""A leaf's class probabilities: a prior times a power of the naive Bayes likelihood.

The prior is the leaf's class frequencies, over all its rows or over the recent ones. Power 0 is the majority
class and power 1 is naive Bayes; the powers between discount correlated columns. Each leaf uses the
predictor with the lowest recent Brier score. Predictor p has prior p // N_POWERS and power p % N_POWERS.

`leaf_counts` is float64 (2, classes + 1), one element of `OnlineTreeState.node_counts`, and `class_scores` is
the buffer of `RowWorkspace`. `n_classes` is passed so that it can be a constant.
"""

import math
from typing import Any

from clearwood.learners.stream.state import (
    ALL_ROWS,
    FOURTH_ROOT,
    LIKELIHOOD,
    N_POWERS,
    PRIOR,
    PROBABILITY,
    RECENT_PRIOR,
    RECENT_ROWS,
    SQUARE_ROOT,
)
from clearwood.utils.arrays import Array, Record, to_unsigned
from clearwood.utils.jit import inlined, jitable

# A bin's frequency within a class is shrunk toward its frequency among all rows, with this pseudocount.
_SMOOTHING_ROWS = 8.0
_RECENT_DECAY_RATE = 1 / 8
_PRIOR_WEIGHT_IN_RECENT = 0.1
_LOSS_DECAY_RATE = 1 / 1000
_MIN_ROWS_TO_SUBSAMPLE = 200
_SUBSAMPLING_FACTOR = 4
_COLUMNS_BETWEEN_RESCALING = 8
# If rows were independent, a leaf would be idle for this many of its mean intervals once in 3,000 visits.
_MAX_IDLE_INTERVALS = 8


@inlined
def compute_priors(leaf_counts: Array, class_totals: Array, class_scores: Array, n_classes: int) -> None:
    """Write both priors to `class_scores`, and reset its likelihoods to 1.

    One pseudocount, distributed as `class_totals` is, keeps a small leaf from predicting with certainty.
    """
    stream_scale = 1 / (class_totals[n_classes] + n_classes)
    leaf_scale = 1 / (leaf_counts[ALL_ROWS, n_classes] + 1)
    recent_scale = 1 / (leaf_counts[RECENT_ROWS, n_classes] + _PRIOR_WEIGHT_IN_RECENT)
    for label in range(n_classes):
        prior = (leaf_counts[ALL_ROWS, label] + (class_totals[label] + 1) * stream_scale) * leaf_scale
        recent_prior = (leaf_counts[RECENT_ROWS, label] + _PRIOR_WEIGHT_IN_RECENT * prior) * recent_scale
        class_scores[PRIOR, label] = prior
        class_scores[RECENT_PRIOR, label] = recent_prior
        class_scores[LIKELIHOOD, label] = 1


@inlined
def multiply_likelihoods(bin_counts: Array, bin_indices: Array, class_scores: Array, n_classes: int) -> None:
    """Multiply the likelihoods in `class_scores` by those of `bin_indices`, and scale the largest to 1.

    `bin_counts` is one histogram, float64 (entries, classes + 1). `bin_indices` is from `find_bins`.
    """
    # Until `compute_probabilities` runs, the PROBABILITY row is free to hold each class's normalizer.
    for label in range(n_classes):
        class_scores[PROBABILITY, label] = 1 / (bin_counts[0, label] + _SMOOTHING_ROWS)
    smoothing = _SMOOTHING_ROWS / bin_counts[0, n_classes]
    n_columns = len(bin_indices)
    for column in range(n_columns):
        bin_index = to_unsigned(abs(bin_indices[column]))
        if bin_index > 1 or bin_indices[column] == 1:  # Neither NOT_COUNTED nor NO_BIN.
            pseudocount = smoothing * bin_counts[bin_index, n_classes]
            if pseudocount > 0:
                for label in range(n_classes):
                    smoothed_count = bin_counts[bin_index, label] + pseudocount
                    class_scores[LIKELIHOOD, label] *= smoothed_count * class_scores[PROBABILITY, label]
        if column % _COLUMNS_BETWEEN_RESCALING == _COLUMNS_BETWEEN_RESCALING - 1 or column == n_columns - 1:
            max_likelihood = 1e-300
            for label in range(n_classes):
                max_likelihood = max(max_likelihood, class_scores[LIKELIHOOD, label])
            scale = 1 / max_likelihood
            for label in range(n_classes):
                class_scores[LIKELIHOOD, label] = max(class_scores[LIKELIHOOD, label] * scale, 1e-100)


@inlined
def compute_probabilities(predictor: int, class_scores: Array, n_classes: int) -> None:
    """Write the PROBABILITY row of `class_scores`, from its priors and likelihoods."""
    prior_index = predictor // N_POWERS
    power_index = predictor % N_POWERS
    # Each step is a loop of its own, which can be vectorized.
    for label in range(n_classes):
        class_scores[PROBABILITY, label] = class_scores[LIKELIHOOD, label] if power_index else 1.0
    for _ in range(N_POWERS - 1 - power_index if power_index else 0):
        for label in range(n_classes):
            class_scores[PROBABILITY, label] = math.sqrt(class_scores[PROBABILITY, label])
    total = 0.0
    for label in range(n_classes):
        class_scores[PROBABILITY, label] *= class_scores[prior_index, label]
        total += class_scores[PROBABILITY, label]
    scale = 1 / total
    for label in range(n_classes):
        class_scores[PROBABILITY, label] *= scale


@inlined
def find_top_class(class_scores: Array, n_classes: int) -> int:
    """Return the first class that has the highest value in the PROBABILITY row of `class_scores`."""
    top_class = 0
    top_probability = class_scores[PROBABILITY, 0]
    for label in range(1, n_classes):
        if class_scores[PROBABILITY, label] > top_probability:
            top_class = label
            top_probability = class_scores[PROBABILITY, label]
    return top_class


@jitable
def is_idle(leaf: Record, leaf_weight: Any, stream_weight: float, n_rows: int) -> Any:
    """Return True if `leaf` has learned no row for much longer than usual. It may be an array of leaves.

    Its recent rows are then from an earlier phase of the stream, and say little about a row that arrives
    now. With delayed labels, that is the case for most rows of a stream that is sorted by time.
    """
    weight_since_start = stream_weight * (n_rows - leaf["start_row"] + 1) / max(n_rows, 1)
    return (n_rows - leaf["last_row"]) * leaf_weight > _MAX_IDLE_INTERVALS * weight_since_start


@inlined
def compute_sampling_weight(leaf_weight: float, row_number: int) -> int:
    """Return how many rows this one represents in the predictors' losses, or 0 if it is not sampled.

    A leaf with enough rows scores its predictors on a subsample, selected by a hash of `row_number`.
    """
    if leaf_weight < _MIN_ROWS_TO_SUBSAMPLE:
        return 1
    is_sampled = (row_number * 0x9E3779B1 >> 24) % _SUBSAMPLING_FACTOR == 0
    return _SUBSAMPLING_FACTOR if is_sampled else 0


@inlined
def select_predictor(
    leaf: Record,
    last_predictor: int,
    class_scores: Array,
    true_label: int,
    weight: float,
    sampling_weight: int,
    n_classes: int,
) -> None:
    """Add this row to the decayed Brier loss of each predictor, and give `leaf` the one with the lowest."""
    losses = leaf["predictor_losses"]
    for label in range(n_classes):
        root_likelihood = math.sqrt(class_scores[LIKELIHOOD, label])
        class_scores[SQUARE_ROOT, label] = root_likelihood
        class_scores[FOURTH_ROOT, label] = math.sqrt(root_likelihood)
    best_predictor = 0
    for prior_index in range(last_predictor // N_POWERS + 1):
        # The four powers share one pass over the classes. A suffix is an index in NAIVE_BAYES_POWERS.
        sum0 = sum1 = sum2 = sum3 = 0.0
        squares0 = squares1 = squares2 = squares3 = 0.0
        for label in range(n_classes):
            score0 = class_scores[prior_index, label]
            score1 = score0 * class_scores[FOURTH_ROOT, label]
            score2 = score0 * class_scores[SQUARE_ROOT, label]
            score3 = score0 * class_scores[LIKELIHOOD, label]
            sum0 += score0
            sum1 += score1
            sum2 += score2
            sum3 += score3
            squares0 += score0 * score0
            squares1 += score1 * score1
            squares2 += score2 * score2
            squares3 += score3 * score3
        true0 = class_scores[prior_index, true_label]
        true1 = true0 * class_scores[FOURTH_ROOT, true_label]
        true2 = true0 * class_scores[SQUARE_ROOT, true_label]
        briers_minus_one = (
            (squares0 - 2 * true0 * sum0) / (sum0 * sum0),
            (squares1 - 2 * true1 * sum1) / (sum1 * sum1),
            (squares2 - 2 * true2 * sum2) / (sum2 * sum2),
            (squares3 - 2 * true0 * class_scores[LIKELIHOOD, true_label] * sum3) / (sum3 * sum3),
        )
        for power_index in range(N_POWERS):
            predictor = prior_index * N_POWERS + power_index
            decayed_loss = losses[predictor] * (1 - sampling_weight * _LOSS_DECAY_RATE)
            losses[predictor] = decayed_loss + sampling_weight * weight * (briers_minus_one[power_index] + 1)
            best_predictor = predictor if losses[predictor] < losses[best_predictor] else best_predictor
    leaf["leaf_predictor"] = best_predictor


@inlined
def count_label(
    leaf_counts: Array, true_label: int, weight: float, detects_drift: int, n_classes: int
) -> None:
    """Add one row to `leaf_counts`. The recent frequencies are updated only if `detects_drift`."""
    leaf_counts[ALL_ROWS, true_label] += weight
    leaf_counts[ALL_ROWS, n_classes] += weight
    if detects_drift:
        rate = min(weight * _RECENT_DECAY_RATE, 0.5)
        for label in range(n_classes + 1):
            leaf_counts[RECENT_ROWS, label] *= 1 - rate
        leaf_counts[RECENT_ROWS, true_label] += rate
        leaf_counts[RECENT_ROWS, n_classes] += rate
