"""SHAP values equal the Shapley values of the tree's path-dependent expectation."""

import math
from functools import cache
from itertools import combinations

import numpy as np
import pytest
from explain.oracles import compute_expectation, iter_adjusted_trees, list_left_branches
from helpers import fit_unpruned, make_random_table
from hypothesis import given, settings
from hypothesis import strategies as st

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")


def compute_brute_force_values(estimator, row):
    """Apply the definition of the Shapley value: a weighted sum over every subset of the other columns."""
    tree = estimator.model_.tree
    goes_left = list_left_branches(estimator, row)
    columns = tree.list_used_columns()
    evaluate_subset = cache(lambda subset: compute_expectation(tree, 0, subset, goes_left))
    values = np.zeros((len(row), len(estimator.classes_)))
    for column in columns:
        for size in range(len(columns)):
            weight = 1 / (len(columns) * math.comb(len(columns) - 1, size))
            for subset in map(frozenset, combinations(set(columns) - {column}, size)):
                values[column] += weight * (evaluate_subset(subset | {column}) - evaluate_subset(subset))
    return values


def assert_sums_to_probabilities(estimator, X):
    totals = estimator.compute_shap_values(X).sum(axis=1) + estimator.expected_value_
    np.testing.assert_allclose(totals, estimator.predict_proba(X), rtol=0, atol=1e-11)


@pytest.mark.slow
@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), n_classes=st.integers(2, 4), max_leaf_nodes=st.integers(2, 25))
def test_values_equal_brute_force(seed, n_classes, max_leaf_nodes):
    X, y = make_random_table(300, seed, n_classes)
    fitted = fit_unpruned(X, y, criterion="gini", max_leaf_nodes=max_leaf_nodes)
    X_test = make_random_table(4, seed + 1)[0]  # Many of its shops are unseen.
    for estimator in iter_adjusted_trees(fitted, seed):
        expected = [compute_brute_force_values(estimator, row) for row in X_test.rows()]
        np.testing.assert_allclose(estimator.compute_shap_values(X_test), expected, rtol=0, atol=1e-12)
        assert_sums_to_probabilities(estimator, X)


def test_values_sum_to_probabilities(case):
    assert_sums_to_probabilities(*case)


def test_expected_value_is_weighted_mean_training_probability():
    X, y = make_random_table(500)
    weights = np.random.default_rng(0).integers(0, 4, 500)
    tree = cw.TreeClassifier(class_weight={0: 1, 1: 3}).fit(X, y, weights)
    assert tree.expected_value_ == pytest.approx(np.average(tree.predict_proba(X), axis=0, weights=weights))


def test_path_with_sixty_columns_stays_accurate():
    X = np.vstack([np.repeat(np.eye(60), 2, axis=0), np.zeros((200, 60))])
    tree = fit_unpruned(X, X.any(axis=1), criterion="gini")
    assert tree.get_depth() == 60
    assert_sums_to_probabilities(tree, np.random.default_rng(0).random((300, 60)) ** 100)


def test_values_are_invariant_to_threads_and_input_form(tmp_path):
    X, y = make_random_table(3000, n_classes=3)
    tree = cw.TreeClassifier(ignore_features=["flag"]).fit(X, y)
    expected = tree.compute_shap_values(X)
    assert expected.shape == (3000, X.width, 3)
    assert not expected[:, X.get_column_index("flag")].any()
    X.write_parquet(tmp_path / "rows.parquet")
    tree.set_params(n_jobs=1)
    np.testing.assert_array_equal(tree.compute_shap_values(tmp_path / "rows.parquet"), expected)
    np.testing.assert_array_equal(tree.compute_shap_values(X[7:8]), expected[7:8])
    assert tree.compute_shap_values(X[:0]).shape == (0, X.width, 3)


def test_stream_tree_requires_constant_leaves():
    X, y = cw.datasets.agrawal(3000, function=7)
    assert_sums_to_probabilities(cw.StreamTreeClassifier(leaf_prediction="majority").fit(X, y), X)
    tree = cw.StreamTreeClassifier(leaf_prediction="naive-bayes").fit(X, y)
    with pytest.raises(cw.InputError, match="SHAP values require constant leaves"):
        tree.compute_shap_values(X)
    assert_sums_to_probabilities(tree.with_majority_leaves(), X)
