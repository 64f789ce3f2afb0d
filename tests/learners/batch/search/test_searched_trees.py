"""The trees that `search` and `objective` give."""

import numpy as np
import polars as pl
import pytest
from helpers import WEIGHTS, fit_tree_json, make_random_table
from out_of_core import fit_out_of_core_json
from size_overrides import fit_json_with_overrides, fit_with_overrides
from sklearn.metrics import log_loss, roc_auc_score

import clearwood as cw
from clearwood.learners.batch.placement import SizeOverrides

SEARCH_SETTINGS = {
    "leaves": {"max_leaf_nodes": 7, "min_samples_leaf": 0.06},
    "depth": {"max_depth": 3, "class_weight": "balanced", "objective": "error"},
    "log-loss": {"max_depth": 4, "max_leaf_nodes": 9, "objective": "log_loss"},
    "thorough": {"search": "thorough", "min_samples_leaf": 5},
    "thorough-small": {"search": "thorough", "max_leaf_nodes": 6},
    "thorough-large": {"search": "thorough", "max_leaf_nodes": 70, "max_depth": 7},
}


@pytest.mark.slow
@pytest.mark.parametrize("max_sample_rows", [600, 5000])
@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("settings_name", SEARCH_SETTINGS)
def test_tree_is_invariant_to_row_order_threads_and_backend(settings_name, weighting, max_sample_rows):
    X, y = make_random_table(1500, n_classes=3)
    weights = WEIGHTS[weighting](len(y))
    settings = SEARCH_SETTINGS[settings_name]
    overrides = SizeOverrides(max_sample_rows=max_sample_rows)
    expected = fit_json_with_overrides(overrides, X, y, weights, n_jobs=1, **settings)
    order = np.random.default_rng(0).permutation(len(y))
    assert (
        fit_json_with_overrides(overrides, X[order], y[order], weights[order], n_jobs=2, **settings)
        == expected
    )
    assert fit_out_of_core_json(X, y, weights, max_sample_rows=max_sample_rows, **settings) == expected


@pytest.mark.parametrize("max_sample_rows", [300, 5000])
@pytest.mark.parametrize("settings_name", SEARCH_SETTINGS)
def test_tree_has_limits_and_counts_of_real_rows(settings_name, max_sample_rows):
    X, y = make_random_table(900, seed=3)
    weights = WEIGHTS["integer"](len(y))
    settings = SEARCH_SETTINGS[settings_name]
    model = fit_with_overrides(SizeOverrides(max_sample_rows=max_sample_rows), X, y, weights, **settings)
    tree = model.tree
    assert 1 < tree.n_leaves <= settings.get("max_leaf_nodes", np.inf)
    assert tree.compute_depth() <= settings.get("max_depth", np.inf)
    leaves = [model.row_predictor.find_leaf(row) for row in X.filter(weights > 0).to_dicts()]
    expected_counts = np.zeros_like(tree.counts)
    np.add.at(
        expected_counts, (leaves, np.searchsorted(model.schema.classes, y[weights > 0])), weights[weights > 0]
    )
    is_leaf = tree.left < 0
    np.testing.assert_array_equal(tree.counts[is_leaf], expected_counts[is_leaf])
    min_samples_leaf = settings.get("min_samples_leaf", 1)
    min_count = min_samples_leaf * weights.sum() if min_samples_leaf < 1 else min_samples_leaf
    assert tree.counts.sum(axis=1).min() >= min_count


@pytest.mark.slow
def test_small_tree_reaches_accuracy_of_large_one():
    X, y = cw.datasets.agrawal(100_000, function=2)
    X_test, y_test = cw.datasets.agrawal(20_000, function=2, seed=1)
    assert cw.TreeClassifier(max_leaf_nodes=14).fit(X, y).score(X_test, y_test) > 0.96
    assert cw.TreeClassifier(max_leaf_nodes=14, search="greedy").fit(X, y).score(X_test, y_test) < 0.9


@pytest.mark.parametrize(
    "settings", [{"max_leaf_nodes": 33}, {"max_depth": 6}, {"max_depth": 2, "criterion": "gini"}]
)
def test_auto_is_greedy_outside_its_range(settings):
    X, y = make_random_table(700)
    trees = [cw.TreeClassifier(search=search, **settings).fit(X, y) for search in ("auto", "greedy")]
    assert trees[0].export("text") == trees[1].export("text")


def make_rare_class_table(n_rows, seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, 4))
    return X, generator.random(n_rows) < 0.2 / (1 + np.exp(2 - 1.5 * X[:, 0] - X[:, 1]))


@pytest.mark.parametrize(
    "settings", [{"max_leaf_nodes": 8, "min_samples_leaf": 0.05}, {}, {"search": "thorough"}]
)
def test_auto_objective_ranks_rare_class(settings):
    X, y = make_rare_class_table(6000, seed=0)
    X_test, y_test = make_rare_class_table(6000, seed=1)
    probabilities = {
        objective: cw.TreeClassifier(objective=objective, **settings).fit(X, y).predict_proba(X_test)[:, 1]
        for objective in ("auto", "error", "log_loss")
    }
    assert roc_auc_score(y_test, probabilities["auto"]) > 0.72
    assert roc_auc_score(y_test, probabilities["error"]) < 0.6
    assert log_loss(y_test, probabilities["log_loss"]) < log_loss(y_test, probabilities["error"])


def test_costs_change_searched_predictions():
    X, y = make_rare_class_table(4000, seed=0)
    tree = cw.TreeClassifier(max_leaf_nodes=6, cost_matrix=[[0, 1], [20, 0]]).fit(X, y)
    predictions = tree.predict(X)
    assert 20 * (y & ~predictions).sum() + (~y & predictions).sum() < 0.7 * min(20 * y.sum(), (~y).sum())


def test_rare_class_outside_sample_is_found():
    values = np.arange(20_000.0)
    model = fit_with_overrides(
        SizeOverrides(max_sample_rows=200), {"x": values}, values < 12, max_leaf_nodes=4
    )
    np.testing.assert_array_equal(model.tree.counts[1:], [[0, 12], [19_988, 0]])


def test_rare_categories_are_not_memorized():
    generator = np.random.default_rng(0)
    X = pl.DataFrame({"x": generator.random(600), "ticket": generator.integers(0, 350, 600).astype(str)})
    y = generator.random(600) < 0.2 + 0.6 * (X["x"].to_numpy() > 0.5)
    tree = cw.TreeClassifier(max_leaf_nodes=8, min_samples_leaf=0.05, categorical_features=["ticket"]).fit(
        X, y
    )
    assert tree.feature_importances_[1] == 0


def test_thorough_search_keeps_noise_free_tree_exact():
    X, y = cw.datasets.agrawal(3000, function=3, noise=0)
    assert cw.TreeClassifier(search="thorough").fit(X, y).score(X, y) == cw.TreeClassifier().fit(X, y).score(
        X, y
    )


@pytest.mark.parametrize("search", ["auto", "thorough"])
@pytest.mark.parametrize(
    ("X", "y"),
    [
        ({"x": [1.0]}, ["a"]),
        ({"id": [f"u{index}" for index in range(300)]}, ["a", "a", "b"] * 100),
        ({"x": [np.nan] * 30}, ["a", "a", "b"] * 10),
        ({"x": [1.0, 2.0]}, ["a", "b"]),
        ({"x": [1, 1, 1, 1]}, ["a", "b", "a", "b"]),
        ({"x": [None, None, 3.0, None] * 9, "z": ["p"] * 36}, ["a", "a", "b", "a"] * 9),
    ],
)
def test_degenerate_tables_give_greedy_predictions(X, y, search):
    tree = cw.TreeClassifier(search=search, max_depth=3).fit(X, y)
    np.testing.assert_array_equal(tree.predict(X), cw.TreeClassifier(search="greedy").fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search": "thorough", "criterion": "gini"}, "requires criterion='auto'"),
        ({"objective": "log_loss", "pruning": "none"}, "requires pruning='auto'"),
        ({"search": "optimal"}, "search"),
    ],
)
def test_invalid_settings_raise(settings, message):
    with pytest.raises(cw.InputError, match=message):
        fit_tree_json({"x": [1, 2]}, [0, 1], **settings)


@pytest.mark.parametrize("objective", ["auto", "log_loss"])
def test_huge_frequencies_give_valid_tree(objective):
    X, y = make_random_table(300)
    tree = cw.TreeClassifier(max_leaf_nodes=6, objective=objective).fit(X, y, np.full(300, 10**12))
    assert tree.get_n_leaves() == 6


def test_large_budget_is_not_spent_on_noise():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(1000, 20))
    y = generator.random(1000) < 0.2 + 0.5 * (X[:, 0] > 0)
    assert cw.TreeClassifier(max_leaf_nodes=32).fit(X, y).get_n_leaves() <= 8
