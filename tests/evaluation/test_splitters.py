"""Properties of the train/test splits of each resampling method."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from clearwood.evaluation.splitters import CrossValidator

DEFAULT_TEST_FRACTIONS = {"cv": 0.1, "holdout": 0.4}


@given(
    seed=st.integers(0, 1000),
    n_rows=st.integers(30, 200),
    resampling=st.sampled_from(["cv", "holdout", "loo", "bootstrap", "time", "group"]),
)
def test_splits_keep_training_and_test_rows_disjoint(seed, n_rows, resampling):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 3, n_rows)
    split_keys = rng.integers(0, 20, n_rows) if resampling in ("time", "group") else None
    splits = list(CrossValidator(resampling, seed=seed).iter_splits(labels, split_keys))
    for train_indices, test_indices in splits:
        assert len(train_indices) > 0
        assert len(test_indices) > 0
        assert set(train_indices).isdisjoint(test_indices)
        if resampling == "time":
            assert split_keys[train_indices].max() < split_keys[test_indices].min()
        if resampling == "group":
            assert set(split_keys[train_indices]).isdisjoint(split_keys[test_indices])
        if resampling in DEFAULT_TEST_FRACTIONS:
            class_counts = np.bincount(labels[test_indices], minlength=3)
            expected_counts = np.bincount(labels) * DEFAULT_TEST_FRACTIONS[resampling]
            assert np.abs(class_counts - expected_counts).max() <= 1.001
    if resampling in ("cv", "loo", "group"):
        all_test_indices = np.concatenate([test_indices for _, test_indices in splits])
        assert sorted(all_test_indices) == list(range(n_rows))


def test_bootstrap_redraws_a_sample_without_out_of_bag_rows():
    splits = list(CrossValidator("bootstrap", repeats=20).iter_splits(np.array([0, 1]), None))
    assert [len(test_indices) for _, test_indices in splits] == [1] * 20
