"""Scores, significance tests and input validation of `cw.compare`."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import clearwood as cw

GERMAN_CREDIT_PATH = Path(__file__).parents[3] / "shared/data/thesis/german-credit.parquet"


def make_noisy_dataset():
    rng = np.random.default_rng(0)
    X = rng.random((80, 2))
    y = X[:, 0] + 0.3 * rng.random(80) > 0.6
    return X, y


def test_leave_one_out_and_bootstrap_scores_match_reference():
    X, y = make_noisy_dataset()
    knn = KNeighborsClassifier(1)
    [loo_result] = cw.compare([knn], X, y, resampling="loo").results
    assert loo_result.scores == cross_val_score(knn, X, y, cv=LeaveOneOut()).tolist()
    [bootstrap_result] = cw.compare([knn], X, y, resampling="bootstrap").results
    # The training accuracy of 1-NN is 1.
    assert bootstrap_result.accuracy == pytest.approx(0.368 + 0.632 * loo_result.accuracy, abs=0.03)


def test_comparison_reports_significance_and_model_size():
    X, y = make_noisy_dataset()
    models = [
        cw.TreeClassifier(),
        cw.TrieClassifier(),
        DecisionTreeClassifier(max_depth=1),
        DummyClassifier(),
    ]
    comparison = cw.compare(models, X, y)
    assert [result.within_noise for result in comparison.results] == [False, True, True, False]
    assert comparison["DecisionTreeClassifier(max_depth=1)"].size == 2
    assert "not significant" in str(comparison)
    assert "significantly worse" in comparison._repr_html_()


def test_group_splits_prevent_leakage():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(100), 6)
    table = pl.DataFrame(
        {"patient": patients, "x": rng.random(100)[patients], "ill": rng.integers(0, 2, 100)[patients]}
    )
    models = [cw.TreeClassifier(pruning="none"), KNeighborsClassifier(1)]
    row_comparison = cw.compare(models, table, "ill")
    assert all(result.accuracy > 0.95 for result in row_comparison.results)
    group_comparison = cw.compare(models, table.to_pandas(), "ill", group="patient")
    assert all(result.accuracy < 0.65 for result in group_comparison.results)


def test_column_indices_count_target_column_and_single_split_has_no_p_value():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 300)
    table = pl.DataFrame({"y": y, "leak": y, "noise": rng.random(300)})
    models = [cw.TreeClassifier(ignore_features=[1]), DummyClassifier()]
    best_result, other_result = cw.compare(models, table, "y", test_size=0.5, repeats=1).results
    assert best_result.accuracy < 0.7
    assert other_result.p_value is None
    assert not other_result.within_noise


@pytest.mark.skipif(not GERMAN_CREDIT_PATH.exists(), reason="The shared data directory is missing.")
def test_cost_sensitive_tree_has_lower_cost_on_german_credit():
    costs = {"bad": {"good": 5}}
    models = {"default": cw.TreeClassifier(), "cost_sensitive": cw.TreeClassifier(cost_matrix=costs)}
    comparison = cw.compare(models, GERMAN_CREDIT_PATH, "class", cost_matrix=costs)
    assert comparison.best == "cost_sensitive"
    assert comparison["cost_sensitive"].cost < 0.7 * comparison["default"].cost


@pytest.mark.parametrize("cost_matrix", [{("rare", "A"): 9}, [[0, 1, 1], [1, 0, 1], [9, 9, 0]]])
def test_cost_matrix_may_name_class_absent_from_fold(cost_matrix):
    X, y = cw.datasets.agrawal(600)
    models = {
        estimator_class.__name__: estimator_class(cost_matrix=cost_matrix)
        for estimator_class in (cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier)
    }
    comparison = cw.compare(models, X, ["rare", *y[1:]], folds=3, cost_matrix=cost_matrix)
    assert all(name in str(comparison) for name in models)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"folds": 10, "group": [0, 1, 2] * 2}, "`folds=10` needs at least 10 groups; got 3."),
        ({"folds": 3, "time": [0, 1, 2] * 2}, "`folds=3` needs at least 4 distinct times; got 3."),
        ({"group": [0] * 6}, "A train/test split needs at least 2 groups; got 1."),
        ({"time": [0, 1]}, "`time` must have one value per row (6); got 2."),
        ({"time": [0, 1, None] * 2}, "`time` has 2 missing values."),
        ({"time": ["a", "b"] * 3}, "`time` must have dates, times or numbers; got text."),
        ({"time": [0, 1] * 3, "test_size": 0.5}, "`time` and `test_size` are mutually exclusive."),
        ({"resampling": "cv", "test_size": 0.5}, "`test_size` and `resampling='cv'` are mutually exclusive."),
        ({"resampling": "group"}, "`resampling='group'` needs a column. Name it with `group`."),
        ({"test_size": 0.001}, "`test_size=0.001` on 6 rows leaves the training set or the test set empty."),
    ],
)
def test_invalid_split_options_raise_with_parameter_and_value(options, expected_message):
    with pytest.raises(cw.InputError) as error:
        cw.compare([DummyClassifier()], np.zeros((6, 1)), [0, 1] * 3, **options)
    assert expected_message in str(error.value)
