"""Monotonic constraints hold over all values, and give the same tree on every backend."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from helpers import WEIGHTS, fit_tree_json, list_nodes, make_random_table
from monotonic_checks import CONSTRAINTS, assert_monotonic
from out_of_core import fit_out_of_core_json
from sklearn.isotonic import isotonic_regression

import clearwood as cw
from clearwood.tree.isotonic import pool_violators

SETTINGS = {
    "defaults": {},
    "unpruned": {"pruning": "none", "criterion": "gini"},
    "partial": {"pruning": "mdl-partial", "criterion": "entropy", "min_samples_leaf": 4},
    "search": {"max_leaf_nodes": 12, "cost_matrix": [[0, 1], [3, 0]]},
    "thorough": {"search": "thorough", "pos_label": 0, "threshold": 0.4},
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("settings_name", SETTINGS)
def test_no_pair_of_rows_violates_constraint(settings_name, seed):
    X, y = make_random_table(500, seed)
    tree = cw.TreeClassifier(monotonic_cst=CONSTRAINTS, **SETTINGS[settings_name]).fit(X, y)
    assert_monotonic(tree, X)


def test_unconstrained_tree_fails_check():
    X, y = make_random_table(500)
    tree = cw.TreeClassifier(pruning="none").fit(X, y).set_params(monotonic_cst=CONSTRAINTS)
    with pytest.raises(AssertionError):
        assert_monotonic(tree, X)


def test_constraint_holds_after_pruning_on_validation_set():
    X, y = make_random_table(900)
    tree = cw.TreeClassifier(monotonic_cst=CONSTRAINTS).fit(X[:600], y[:600], validation=(X[600:], y[600:]))
    assert_monotonic(tree, X)


@pytest.mark.slow
@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("settings_name", SETTINGS)
def test_tree_is_invariant_to_algorithm_and_backend(settings_name, weighting):
    X, y = make_random_table(3000)
    weights = WEIGHTS[weighting](len(y))
    settings = {"monotonic_cst": CONSTRAINTS, **SETTINGS[settings_name]}
    expected = fit_tree_json(X, y, weights, algorithm="sprint", **settings)
    for algorithm in ("sliq", "histogram"):
        assert fit_tree_json(X, y, weights, algorithm=algorithm, **settings) == expected
    for algorithm in ("sprint", "histogram"):
        assert fit_out_of_core_json(X, y, weights, algorithm=algorithm, **settings) == expected


@pytest.mark.parametrize(("sign", "expected_threshold"), [(1, 2.5), (-1, 5.5)])
def test_split_is_best_in_allowed_direction(sign, expected_threshold):
    X = {"x": np.arange(10)}
    y = [0, 0, 0, 1, 1, 1, 0, 0, 0, 0]
    tree = cw.TreeClassifier(monotonic_cst=[sign], pruning="none", max_depth=1).fit(X, y)
    assert list_nodes(tree)[0]["threshold"] == expected_threshold


def test_missing_values_are_not_constrained():
    X = {"x": [None] * 10 + list(range(10))}
    y = [1] * 10 + [0] * 10
    assert cw.TreeClassifier(monotonic_cst={"x": 1}).fit(X, y).score(X, y) == 1


def test_ordinal_column_is_constrained():
    X = pl.DataFrame({"grade": ["A", "B", "C"] * 40})
    y = ["good", "bad", "good"] * 40
    settings = {"ordinal_features": {"grade": ["A", "B", "C"]}, "pos_label": "bad"}
    tree = cw.TreeClassifier(monotonic_cst={"grade": 1}, **settings).fit(X, y)
    rates = tree.predict_proba(X[:3])[:, 0]
    assert rates[0] < rates[1] == rates[2]


@pytest.mark.parametrize("seed", range(5))
def test_pooling_on_chain_equals_isotonic_regression(seed):
    generator = np.random.default_rng(seed)
    values, weights = generator.random((2, 30))
    pooled = pool_violators(values, weights, [(index, index + 1) for index in range(29)])
    np.testing.assert_allclose(pooled, isotonic_regression(values, sample_weight=weights))


@pytest.mark.parametrize("seed", range(30))
def test_pooling_obeys_partial_order_and_keeps_mean(seed):
    generator = np.random.default_rng(seed)
    values, weights = generator.random((2, 25))
    pairs = [
        (low, high) for low, high in product(range(25), repeat=2) if low < high and generator.random() < 0.12
    ]
    pooled = pool_violators(values, weights, pairs)
    assert all(pooled[low] <= pooled[high] for low, high in pairs)
    assert pooled @ weights == pytest.approx(values @ weights)


@pytest.mark.parametrize(
    ("monotonic_cst", "n_classes", "message"),
    [
        ({"color": 1}, 2, "ordinal_features"),
        ({"reel": 1}, 2, "reel"),
        ({"real": 2}, 2, "must be 1"),
        ([1, 0], 2, "each of the 8 columns"),
        ({"real": 1}, 3, "two classes"),
    ],
)
def test_invalid_constraint_raises(monotonic_cst, n_classes, message):
    with pytest.raises(cw.InputError, match=message):
        cw.TreeClassifier(monotonic_cst=monotonic_cst).fit(*make_random_table(100, n_classes=n_classes))
