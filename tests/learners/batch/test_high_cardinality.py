"""Columns with thousands of categories: the few that matter are found, and noise is ignored."""

import json

import numpy as np
import polars as pl
import pytest
from helpers import fit_tree_json, list_nodes
from size_overrides import fit_json_with_overrides
from sklearn.metrics import roc_auc_score
from sklearn.utils.class_weight import compute_sample_weight

import clearwood as cw
from clearwood.learners.batch.placement import SizeOverrides

RISKY_CODES = np.arange(100, 110)
RISKY_MERCHANTS = {f"m{code}" for code in RISKY_CODES}


def draw_codes(rng, row_count, category_count, skew):
    frequencies = (np.arange(category_count) + 3.0) ** -skew
    return rng.choice(category_count, row_count, p=frequencies / frequencies.sum())


def make_payments(category_count=5000, skew=0.0, class_count=2, row_count=40_000):
    """Class 0 has a rate of 60% at ten merchants, and elsewhere 0.2%, or 2% for large amounts."""
    rng = np.random.default_rng(0)
    codes = draw_codes(rng, row_count, category_count, skew)
    codes[:300] = np.tile(RISKY_CODES, 30)
    amount = rng.random(row_count)
    rates = np.where(np.isin(codes, RISKY_CODES), 0.6, np.where(amount > 0.9, 0.02, 0.002))
    labels = np.where(rng.random(row_count) < rates, 0, rng.integers(1, class_count, row_count))
    return pl.DataFrame({"amount": amount, "merchant": [f"m{code}" for code in codes]}), labels


def make_applicants(seed, base_rate=0.05, skew=0.0, row_count=30_000):
    """The label depends weakly on the score, and not on the 3,000 titles."""
    rng = np.random.default_rng(seed)
    score = rng.normal(size=row_count)
    labels = (rng.random(row_count) < base_rate * np.where(score > 0, 1.4, 0.6)).astype(int)
    titles = [f"t{code}" for code in draw_codes(rng, row_count, 3000, skew)]
    return pl.DataFrame({"title": titles, "score": score}), labels


def list_split_columns(tree):
    return {node["column"] for node in list_nodes(tree) if "column" in node}


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize(
    "table_options", [{}, {"category_count": 500}, {"skew": 1.0}, {"class_count": 4}], ids=str
)
def test_risky_categories_are_found_exactly(table_options, class_weight):
    tree = cw.TreeClassifier(class_weight=class_weight).fit(*make_payments(**table_options))
    assert set(list_nodes(tree)[0]["values"]) == RISKY_MERCHANTS
    assert "amount" in list_split_columns(tree)


def test_pruning_keeps_subset_that_its_sample_cannot_detect():
    tree_json = fit_json_with_overrides(SizeOverrides(max_sample_rows=500), *make_payments())
    assert set(json.loads(tree_json)["nodes"][0]["values"]) == RISKY_MERCHANTS


def test_many_categories_with_large_effects_are_split_in_half():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 1000, 30_000)
    labels = rng.random(len(codes)) < np.where(codes % 2, 0.9, 0.1)
    tree = cw.TreeClassifier().fit({"shop": [f"s{code}" for code in codes]}, labels)
    assert tree.get_n_leaves() == 2
    assert (tree.predict({"shop": [f"s{code}" for code in range(1000)]}) == np.arange(1000) % 2).all()


@pytest.mark.parametrize("table_options", [{}, {"skew": 1.0}, {"base_rate": 0.5}], ids=str)
@pytest.mark.parametrize(
    "settings",
    [{}, {"class_weight": "balanced"}, {"cost_matrix": {1: {0: 20}}}, {"threshold": 0.05}],
    ids=str,
)
def test_noisy_categories_are_not_split(settings, table_options):
    tree = cw.TreeClassifier(**settings).fit(*make_applicants(0, **table_options))
    X, y = make_applicants(1, **table_options)
    assert list_split_columns(tree) == {"score"}
    assert roc_auc_score(y, tree.predict_proba(X)[:, 1]) > 0.58


@pytest.mark.parametrize("base_rate", [0.05, 0.3])
@pytest.mark.parametrize("weighting", ["balanced", "lognormal"])
def test_relative_row_weights_are_not_evidence(weighting, base_rate):
    X, y = make_applicants(0, base_rate)
    weights = compute_sample_weight("balanced", y)
    if weighting == "lognormal":
        weights = np.random.default_rng(1).lognormal(size=len(y))
    assert list_split_columns(cw.TreeClassifier().fit(X, y, weights)) == {"score"}


def test_unpruned_growth_splits_without_significance():
    X, y = make_applicants(0, row_count=3000)
    tree = cw.TreeClassifier(pruning="none", max_depth=1, categorical_features=["title"])
    assert tree.fit(X.select("title"), y).get_n_leaves() == 2


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_tree_is_invariant_to_algorithm_and_row_order(class_weight):
    X, y = make_payments(skew=1.0, class_count=3)
    expected = fit_tree_json(X, y, class_weight=class_weight, n_jobs=1)
    order = np.random.default_rng(0).permutation(len(y))
    actual = fit_tree_json(X[order], y[order], class_weight=class_weight, algorithm="sliq", n_jobs=2)
    assert actual == expected
