"""The histogram algorithm gives the tree of SPRINT and of brute force, whatever its bins."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from helpers import SETTINGS, WEIGHTS, fit_tree_json
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Row, assert_matches_oracle
from out_of_core import SMALL_BLOCK_SIZES
from size_overrides import fit_json_with_overrides
from value_distributions import COLUMN_FACTORIES, make_difficult_table

from clearwood.learners.batch.binned import batch_search
from clearwood.learners.batch.binned.entry_sort import sort_entries
from clearwood.learners.batch.in_memory import InMemorySizes
from clearwood.learners.batch.placement import SizeOverrides

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")

OVERRIDES = {
    "default": SizeOverrides(),
    "small batches": SizeOverrides(in_memory_sizes=InMemorySizes(min_batch_cost=500)),
    "two bins": SizeOverrides(in_memory_sizes=InMemorySizes(max_bins=2)),
    "small windows in memory": SizeOverrides(
        in_memory_sizes=InMemorySizes(max_bins=8, min_window_entries=2, min_batch_cost=5000)
    ),
    "map of two rows": SizeOverrides(in_memory_sizes=InMemorySizes(map_sample_rows=2)),
    "on disk": SizeOverrides(SMALL_BLOCK_SIZES),
    "small windows": SizeOverrides(replace(SMALL_BLOCK_SIZES, histogram_bytes=3000, in_memory_rows=1)),
    "map of few rows on disk": SizeOverrides(
        replace(SMALL_BLOCK_SIZES, chunk_rows=150, histogram_bytes=9000)
    ),
}
ALL_SETTINGS = SETTINGS | {
    "large leaves": {"pruning": "none", "min_samples_leaf": 0.1},
    "class weights": {"pruning": "none", "class_weight": "balanced"},
}


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    n_rows=st.sampled_from([300, 900, 4000]),
    n_classes=st.sampled_from([2, 2, 3, 9]),
    overrides_name=st.sampled_from(list(OVERRIDES)),
    settings_name=st.sampled_from(list(ALL_SETTINGS)),
    weighting=st.sampled_from(["none", *WEIGHTS]),
    n_jobs=st.integers(1, 3),
)
def test_tree_matches_sprint(seed, n_rows, n_classes, overrides_name, settings_name, weighting, n_jobs):
    X, y = make_difficult_table(n_rows, n_classes, seed)
    weights = WEIGHTS[weighting](n_rows)
    overrides = OVERRIDES[overrides_name]
    params = ALL_SETTINGS[settings_name] | ({"max_depth": 5} if overrides.block_sizes and seed % 4 else {})
    actual = fit_json_with_overrides(overrides, X, y, weights, algorithm="histogram", n_jobs=n_jobs, **params)
    assert actual == fit_tree_json(X, y, weights, algorithm="sprint", **params)


@pytest.mark.slow
@pytest.mark.parametrize("overrides_name", ["default", "map of two rows", "small windows"])
@pytest.mark.parametrize("name", COLUMN_FACTORIES)
def test_tree_matches_oracle(name, overrides_name):
    rng = np.random.default_rng(len(name))
    column = pl.Series(COLUMN_FACTORIES[name](rng, 700)).scatter(rng.integers(0, 700, 30), None)
    X = pl.DataFrame({"tested": column, "few": rng.integers(0, 5, 700)})
    y = rng.integers(0, 2, 700)
    rows = list(map(Row, X.to_dicts(), y.tolist(), strict=True))
    tree_json = fit_json_with_overrides(
        OVERRIDES[overrides_name], X, y, algorithm="histogram", pruning="none", max_depth=2
    )
    assert_matches_oracle(tree_json, rows, "auto", max_depth=2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_large_table_matches_sprint(seed):
    """Large nodes subtract histograms, and are divided among the threads."""
    X, y = make_difficult_table(120_000, 2 + seed % 2, seed)
    params = {"pruning": "none", "max_depth": 12, "criterion": ["gini", "auto"][seed // 3]}
    expected = fit_tree_json(X, y, algorithm="sprint", **params)
    assert fit_tree_json(X, y, algorithm="histogram", n_jobs=3, **params) == expected


@pytest.mark.parametrize("n_distinct", [255, 256])
def test_rare_values_outside_the_sample_count_toward_many_values(n_distinct):
    rng = np.random.default_rng(0)
    values = np.concatenate((rng.integers(0, 10, 20_000), np.arange(n_distinct)))
    X = np.column_stack((values, rng.random(len(values))))
    y = rng.integers(0, 2, len(values))
    params = {"pruning": "none", "max_depth": 6}
    assert fit_tree_json(X, y, algorithm="histogram", **params) == fit_tree_json(
        X, y, algorithm="sprint", **params
    )


@pytest.mark.slow
def test_category_codes_beyond_16_bits_match_sprint():
    rng = np.random.default_rng(0)
    codes = rng.permutation(210_000) % 70_000
    X = {"shop": codes, "x": rng.random(len(codes))}
    y = (codes % 3 == 0) ^ (X["x"] > 0.8)
    params = {"pruning": "none", "criterion": "gini", "max_depth": 3, "categorical_features": ["shop"]}
    assert fit_tree_json(X, y, algorithm="histogram", **params) == fit_tree_json(
        X, y, algorithm="sprint", **params
    )


@pytest.mark.parametrize(
    "block_sizes", [None, replace(SMALL_BLOCK_SIZES, chunk_rows=5000, histogram_bytes=10**6)]
)
def test_dominant_weight_does_not_collect_most_values(block_sizes, monkeypatch):
    """A node with nearly all rows then has nearly no weight, and still needs many bins."""
    rng = np.random.default_rng(0)
    X, y = rng.random((20_000, 4)), rng.integers(0, 2, 20_000)
    weights = np.append(10**6, np.ones(19_999, int))
    entry_counts = []

    def count_and_sort(entries, n_bins):
        entry_counts.append(len(entries))
        return sort_entries(entries, n_bins)

    monkeypatch.setattr(batch_search, "sort_entries", count_and_sort)
    params = {"pruning": "none", "max_depth": 8}
    actual = fit_json_with_overrides(
        SizeOverrides(block_sizes), X, y, weights, algorithm="histogram", **params
    )
    assert actual == fit_tree_json(X, y, weights, algorithm="sprint", **params)
    assert sum(entry_counts) < 0.3 * X.size * 8


@pytest.mark.parametrize("max_bins", [8, 64])
@pytest.mark.parametrize("seed", range(6))
def test_threshold_between_two_windows_is_found(seed, max_bins):
    """A deep tree on one batch has many windows, some of which are separated by empty bins."""
    X, y = make_difficult_table(900, 2, seed)
    overrides = SizeOverrides(in_memory_sizes=InMemorySizes(max_bins=max_bins, min_window_entries=2))
    params = {"pruning": "none", "class_weight": "balanced"}
    actual = fit_json_with_overrides(overrides, X, y, algorithm="histogram", **params)
    assert actual == fit_tree_json(X, y, algorithm="sprint", **params)
