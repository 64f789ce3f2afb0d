"""The ranking of columns that `inspect --target` and RelevanceSelector share."""

import numpy as np
import polars as pl
import pytest
from sklearn.utils.class_weight import compute_sample_weight

import clearwood as cw
from clearwood.io.dataset import open_dataset
from clearwood.learners.trie.relevance import rank_columns


def make_events(base_rate, category_count, row_count=30_000):
    """Only `signal` predicts the label. All columns are discrete, so rows repeat."""
    rng = np.random.default_rng(0)
    signal = rng.integers(0, 10, row_count)
    frame = pl.DataFrame(
        {
            "title": [f"t{code}" for code in rng.integers(0, category_count, row_count)],
            "coin": rng.integers(0, 2, row_count),
            "signal": signal,
        }
    )
    return frame, (rng.random(row_count) < np.where(signal == 9, 0.4, base_rate)).astype(int)


@pytest.mark.parametrize("category_count", [100, 3000])
@pytest.mark.parametrize("base_rate", [0.002, 0.2])
def test_inspect_ranks_signal_first(base_rate, category_count):
    X, y = make_events(base_rate, category_count)
    frame = X.with_columns(y=y)
    with open_dataset(frame, "y") as dataset:
        ranking = rank_columns(dataset, frame)
    assert ranking[0]["name"] == "signal"
    assert ranking[1]["bits"] < ranking[0]["bits"] / 50


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("category_count", [100, 3000])
def test_selector_scores_high_cardinality_noise_near_zero(category_count, is_weighted):
    X, y = make_events(0.2, category_count)
    weights = compute_sample_weight("balanced", y) if is_weighted else None
    selector = cw.RelevanceSelector(k=1).fit(X, y, weights)
    assert selector.get_feature_names_out().tolist() == ["signal"]
    assert selector.scores_[0] < 0.0005


def test_selector_scores_deterministic_category_at_label_entropy():
    codes = np.arange(20_000) % 1000
    selector = cw.RelevanceSelector().fit({"shop": [f"s{code}" for code in codes]}, codes % 2)
    assert selector.scores_[0] == pytest.approx(1, abs=0.01)
