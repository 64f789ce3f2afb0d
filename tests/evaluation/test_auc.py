"""DeLong's variance, against the definition over all pairs of rows."""

import numpy as np
import pytest

from clearwood.evaluation.auc import compute_auc_variance


def compute_pairwise_variance(positive_scores, negative_scores):
    wins = (np.sign(positive_scores[:, None] - negative_scores) + 1) / 2
    return wins.mean(axis=1).var(ddof=1) / wins.shape[0] + wins.mean(axis=0).var(ddof=1) / wins.shape[1]


@pytest.mark.parametrize("seed", range(5))
def test_variance_equals_the_pairwise_definition(seed):
    random = np.random.default_rng(seed)
    positives = random.integers(3, 12, 40)
    negatives = random.integers(0, 9, 70)
    counts = [np.bincount(scores, minlength=12).astype(float) for scores in (positives, negatives)]
    assert compute_auc_variance(*counts, 40, 70) == pytest.approx(
        compute_pairwise_variance(positives, negatives)
    )


def test_variance_is_undefined_for_one_row_of_a_class():
    assert compute_auc_variance(np.array([0.0, 1.0]), np.array([3.0, 2.0]), 1, 5) is None
