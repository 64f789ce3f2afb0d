"""The pools of nodes and histograms, and the inputs that fill them by a faster path."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clearwood as cw
from clearwood import StreamTreeClassifier
from clearwood.learners.stream.histogram_pool import HistogramPool
from clearwood.learners.stream.index_stack import push_index
from clearwood.learners.stream.state import COLUMN_LAYOUT_DTYPE
from clearwood.learners.stream.validation import is_valid_tree


def make_high_cardinality_stream(n_rows):
    """Return X and y, whose class follows one column of 700 categories and later another of 90."""
    rng = np.random.default_rng(0)
    shops = rng.integers(0, 700, n_rows)
    towns = rng.integers(0, 90, n_rows)
    X = pl.DataFrame({"shop": shops.astype(str), "town": towns.astype(str), "x": rng.random(n_rows)})
    return X.cast({pl.String: pl.Categorical}), np.where(np.arange(n_rows) < n_rows // 3, shops, towns) % 3


@given(st.permutations(range(6)), st.integers(1, 4))
def test_expand_classes_matches_indexing(class_indices, n_entries):
    old_counts = np.random.default_rng(0).random((3, n_entries, 5))
    pool = HistogramPool(
        column_layout=np.zeros(0, COLUMN_LAYOUT_DTYPE),
        bin_keys=np.zeros((3, n_entries)),
        bin_counts=old_counts.copy(),
        free_indices=[],
    )
    count_indices = np.array([*class_indices[:4], 6])
    expected_counts = np.zeros((3, n_entries, 7))
    expected_counts[:, :, count_indices] = old_counts
    pool.expand_classes(count_indices)
    np.testing.assert_array_equal(pool.bin_counts, expected_counts)


@pytest.mark.parametrize("memory_limit", ["2MB", None])
@pytest.mark.parametrize("split_rule", ["auto", "vfdt", "efdt"])
def test_counters_match_tree_on_drifting_categories(split_rule, memory_limit):
    X, y = make_high_cardinality_stream(12_000)
    tree = StreamTreeClassifier(split_rule=split_rule, memory_limit=memory_limit, leaf_prediction="majority")
    tree.set_params(tau=0.3, grace_period=50).fit(X, y)
    online_tree = tree.model_.online_tree
    grower = online_tree.grower
    records = grower.nodes.records
    assert tree.get_n_leaves() > 1
    assert is_valid_tree(online_tree)
    assert grower.n_leaves == tree.get_n_leaves()
    assert grower.control["n_codes_in_use"].item() == (records["subset_end"] - records["subset_start"]).sum()
    assert (tree.predict(X) == tree.with_majority_leaves().predict(X)).all()


def test_warm_start_keeps_large_category_codes():
    X, y = make_high_cardinality_stream(12_000)
    batch_tree = cw.TreeClassifier().fit(X[:4000], y[:4000])
    tree = StreamTreeClassifier(initial_tree=batch_tree, leaf_prediction="majority")
    rows = X[:300]
    assert [tree.predict_one(row) for row in rows.to_dicts()] == batch_tree.predict(rows).tolist()


@pytest.mark.parametrize("pool", ["nodes", "histograms"])
def test_tree_with_freed_storage_in_use_is_invalid(pool):
    online_tree = StreamTreeClassifier().fit(*cw.datasets.agrawal(3000)).model_.online_tree
    grower = online_tree.grower
    assert is_valid_tree(online_tree)
    if pool == "nodes":
        push_index(grower.nodes.free_pairs, grower.nodes.records["left"][0])
    else:
        push_index(grower.histograms.free_indices, grower.nodes.records["histogram_index"].max())
    assert not is_valid_tree(online_tree)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_matrix_gives_same_tree_as_frame(dtype, order):
    rng = np.random.default_rng(0)
    X = rng.random((6000, 4)).astype(dtype, order=order)
    y = (X[:, 0] + X[:, 1] * np.arange(6000) / 2000).astype(int)  # Classes arrive in later batches.
    X[rng.random(X.shape) < 0.1] = np.nan
    X[:1500, 3] = np.nan
    weights = rng.integers(0, 3, 6000)
    frame = pl.from_numpy(X, [f"x{index}" for index in range(4)])
    # The limit makes the batches small.
    tree = StreamTreeClassifier(memory_limit="2MB")
    expected_tree = StreamTreeClassifier(memory_limit="2MB")
    assert tree.test_then_train(X, y, weights).tolist() == (
        expected_tree.test_then_train(frame, y, weights).tolist()
    )
    assert tree.export("json") == expected_tree.export("json")
