"""The lift table: how the positives concentrate in the rows with the highest scores."""

from dataclasses import dataclass

import numpy as np

from clearwood.evaluation.scores import ScoreCounts

_N_DECILES = 10
# The fraction of the total weight by which rounding may move a decile's boundary.
_BOUNDARY_TOLERANCE = 1e-12


@dataclass
class DecileMetrics:
    """One row of `Evaluation.lift`, which documents the fields."""

    decile: int
    min_probability: float
    rows: float
    positives: float
    positive_rate: float
    lift: float
    cumulative_lift: float
    cumulative_recall: float


def compute_lift_table(counts: ScoreCounts) -> list[DecileMetrics]:
    """Return the deciles of `counts`, which must have a positive row, in descending order of score.

    Tied rows that span a boundary are divided in proportion, which is the mean over their orders.
    """
    weights = (counts.positive_weights + counts.negative_weights)[::-1]
    cumulative_weights = np.cumsum(np.append(0, weights))
    cumulative_positives = np.cumsum(np.append(0, counts.positive_weights[::-1]))
    total_weight = float(cumulative_weights[-1])
    boundaries = np.linspace(0, total_weight, _N_DECILES + 1)
    positives_above = np.interp(boundaries, cumulative_weights, cumulative_positives).tolist()
    last_indices = np.searchsorted(cumulative_weights[1:], boundaries - _BOUNDARY_TOLERANCE * total_weight)
    min_scores = counts.scores[::-1][last_indices].tolist()
    decile_weight = total_weight / _N_DECILES
    results = []
    for decile in range(1, _N_DECILES + 1):
        positives = positives_above[decile] - positives_above[decile - 1]
        recall = positives_above[decile] / positives_above[-1]
        results.append(
            DecileMetrics(
                decile=decile,
                min_probability=min_scores[decile],
                rows=decile_weight,
                positives=positives,
                positive_rate=positives / decile_weight,
                lift=_N_DECILES * positives / positives_above[-1],
                cumulative_lift=_N_DECILES * recall / decile,
                cumulative_recall=recall,
            )
        )
    return results
