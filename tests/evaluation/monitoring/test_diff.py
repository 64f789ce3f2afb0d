"""`diff_models`, against `predict`, scikit-learn's metrics and DeLong's variance over all pairs of rows."""

import json
import re
from collections import Counter

import numpy as np
import polars as pl
import pytest
from helpers import WEIGHTS, fit_unpruned, make_random_table
from sklearn.metrics import accuracy_score, roc_auc_score

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
Z_95 = 1.959964


def compute_delong_half_width(old_scores, new_scores, y):
    def compare_pairs(scores):
        return (np.sign(scores[y == 1][:, None] - scores[y == 0]) + 1) / 2

    wins = compare_pairs(new_scores) - compare_pairs(old_scores)
    return Z_95 * np.sqrt(
        wins.mean(axis=1).var(ddof=1) / wins.shape[0] + wins.mean(axis=0).var(ddof=1) / wins.shape[1]
    )


def list_split_changes(old, new, X):
    return cw.diff_models(old, new, X).splits.select("change", "old", "new", "path").rows()


@pytest.fixture(scope="module")
def old():
    return fit_unpruned(*make_random_table(2000), criterion="gini", max_depth=3)


@pytest.fixture(scope="module", params=[cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier])
def new(request):
    return request.param().fit(*make_random_table(3000, seed=1))


@pytest.fixture(scope="module")
def test_set():
    return make_random_table(800, seed=2)


def test_changed_rows_equal_those_of_predict(old, new, test_set):
    X, y = test_set
    diff = cw.diff_models(old, new, X, y)
    old_labels = old.predict(X)
    new_labels = new.predict(X)
    rows = np.flatnonzero(old_labels != new_labels)
    columns = [
        rows,
        old_labels[rows],
        new_labels[rows],
        old.predict_proba(X)[rows, 1],
        new.predict_proba(X)[rows, 1],
    ]
    assert diff.changed_rows.rows() == list(zip(*columns, strict=True))
    assert diff.change_rate == len(rows) / 800 > 0
    expected = Counter(zip(old_labels[rows], new_labels[rows], strict=True))
    for old_label, new_label, row_count, old_correct, new_correct in diff.transitions.rows():
        labels = y[(old_labels == old_label) & (new_labels == new_label)]
        assert row_count == expected.pop((old_label, new_label))
        assert (old_correct, new_correct) == ((labels == old_label).sum(), (labels == new_label).sum())
    assert not expected
    assert dict(diff.segments.group_by("old_leaf").agg(pl.sum("rows")).rows()) == Counter(old.apply(X)[rows])
    assert json.loads(diff.to_json())["n_changed"] == len(rows)
    assert "Paired metrics" in repr(diff)


def test_intervals_equal_their_definitions(old, new, test_set):
    X, y = test_set
    diff = cw.diff_models(old, new, X, y)
    half_width = compute_delong_half_width(old.predict_proba(X)[:, 1], new.predict_proba(X)[:, 1], y)
    assert diff.auc.interval == pytest.approx(
        (diff.auc.difference - half_width, diff.auc.difference + half_width)
    )
    differences = np.append((new.predict(X) == y) * 1 - (old.predict(X) == y), [1, -1, 0, 0])
    weights = np.append(np.ones(800), [0.5] * 4)
    center = np.average(differences, weights=weights)
    half_width = Z_95 * np.sqrt(np.average((differences - center) ** 2, weights=weights) / 802)
    assert diff.accuracy.interval == pytest.approx((center - half_width, center + half_width))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("weight_name", WEIGHTS)
def test_metrics_equal_scikit_learn(n_classes, weight_name):
    models = [fit_unpruned(*make_random_table(1000, seed, n_classes), max_depth=4) for seed in (0, 1)]
    X, y = make_random_table(700, 2, n_classes)
    weights = WEIGHTS[weight_name](700)
    diff = cw.diff_models(*models, X, y, sample_weight=weights)
    for model, side in zip(models, ("old", "new"), strict=True):
        scores = model.predict_proba(X)[:, 1] if n_classes == 2 else model.predict_proba(X)
        assert getattr(diff.auc, side) == pytest.approx(
            roc_auc_score(y, scores, sample_weight=weights, multi_class="ovr")
        )
        assert getattr(diff.accuracy, side) == pytest.approx(
            accuracy_score(y, model.predict(X), sample_weight=weights)
        )


@pytest.mark.slow
def test_multiclass_interval_matches_the_bootstrap():
    models = [fit_unpruned(*make_random_table(1000, seed, 3), max_depth=4) for seed in (0, 1)]
    X, y = make_random_table(700, 2, 3)
    rng = np.random.default_rng(0)
    samples = (rng.multinomial(700, np.full(700, 1 / 700)) for _ in range(200))
    differences = [cw.diff_models(*models, X, y, sample_weight=weights).auc.difference for weights in samples]
    low, high = cw.diff_models(*models, X, y).auc.interval
    assert (high - low) / (2 * Z_95) == pytest.approx(np.std(differences), rel=0.15)


def test_frequency_weights_equal_repeated_rows(old, new, test_set):
    X, y = test_set
    weights = WEIGHTS["integer"](800)
    rows = np.repeat(np.arange(800), weights)
    weighted = cw.diff_models(old, new, X, y, sample_weight=weights)
    repeated = cw.diff_models(old, new, X[rows], y[rows])
    assert weighted.segments.equals(repeated.segments)
    assert weighted.auc.interval == pytest.approx(repeated.auc.interval)
    assert weighted.accuracy.interval == pytest.approx(repeated.accuracy.interval)


def test_file_in_small_blocks_equals_frame(old, new, test_set, tmp_path, set_block_bytes):
    X, y = test_set
    X.with_columns(y=y).write_csv(tmp_path / "rows.csv")
    set_block_bytes(5000)
    from_file = cw.diff_models(old, new, tmp_path / "rows.csv")
    from_frame = cw.diff_models(old, new, X, y)
    assert from_file.changed_rows["row"].equals(from_frame.changed_rows["row"])
    assert from_file.segments.equals(from_frame.segments)
    assert from_file.accuracy == from_frame.accuracy


def test_rows_without_labels_count_only_as_changes(old, new, test_set):
    X, y = test_set
    unlabeled = cw.diff_models(old, new, X)
    assert unlabeled.accuracy is unlabeled.auc is None
    assert unlabeled.transitions.columns == ["old_prediction", "new_prediction", "rows"]
    with pytest.warns(cw.DataNotice, match="leave out 300 rows with no 'y'"):
        diff = cw.diff_models(old, new, X.with_columns(y=pl.Series(y).scatter(range(300), None)))
    assert diff.changed_rows.equals(unlabeled.changed_rows)
    assert diff.accuracy == cw.diff_models(old, new, X[300:], y[300:]).accuracy


def test_model_does_not_differ_from_itself(old, test_set):
    diff = cw.diff_models(old, old, *test_set)
    assert (diff.n_changed, diff.changed_rows.height, diff.splits.height, diff.auc.interval) == (
        0,
        0,
        0,
        (0, 0),
    )
    assert "No prediction changes" in repr(diff)
    assert "same splits" in diff._repr_html_()


def test_models_with_different_classes_and_columns():
    X = {"a": [1, 2, 3] * 20, "b": ["x", "y", "z"] * 20}
    old = fit_unpruned({"a": X["a"]}, ["low", "low", "mid"] * 20)
    new = fit_unpruned({"b": X["b"]}, ["high", "low", "mid"] * 20)
    diff = cw.diff_models(old, new, X, ["high", "low", "mid"] * 20)
    assert diff.transitions.rows() == [("low", "high", 20, 0, 20)]
    assert (diff.accuracy.old, diff.accuracy.new) == pytest.approx((2 / 3, 1))
    assert diff.splits["change"].to_list() == ["column"]


def test_each_type_of_split_change():
    X = {"age": [20, 40, 60] * 20}
    stump = fit_unpruned(X, ["a", "b", "b"] * 20)
    deeper = fit_unpruned(X, ["a", "b", "a"] * 20)
    assert list_split_changes(stump, deeper, X) == [("added", "predict b", "age <= 50", "age > 30")]
    assert list_split_changes(deeper, stump, X) == [("removed", "age <= 50", "predict b", "age > 30")]
    assert list_split_changes(stump, fit_unpruned(X, ["b", "b", "a"] * 20), X) == [
        ("threshold", "age <= 30", "age <= 50", "all rows"),
        ("prediction", "predict a", "predict b", "age <= 50"),
        ("prediction", "predict b", "predict a", "age > 50"),
    ]
    X = {"age": [20, 40, None] * 20}
    changes = list_split_changes(
        fit_unpruned(X, ["a", "b", "a"] * 20), fit_unpruned(X, ["a", "b", "b"] * 20), X
    )
    assert changes == [("missing", "age <= 30 or missing", "age <= 30", "all rows")]


def test_mirrored_categories_pair_the_matching_children():
    old = fit_unpruned({"car": ["x", "y", "y"] * 20}, ["a", "b", "b"] * 20)
    new = fit_unpruned({"car": ["x", "x", "y"] * 20}, ["a", "a", "b"] * 20)
    assert [change for change, *_ in list_split_changes(old, new, {"car": ["x"]})] == ["categories"]


def test_invalid_input_raises(old, test_set):
    X, y = test_set
    with pytest.raises(cw.InputError, match="no rows"):
        cw.diff_models(old, old, X[:0])
    with pytest.raises(cw.InputError, match="no class in common"):
        cw.diff_models(old, fit_unpruned(X, np.where(y, "yes", "no"), max_depth=1), X)
    with pytest.raises(cw.InputError, match="is a feature"):
        cw.diff_models(old, old, X, "real")


def test_expected_cost_is_paired_under_either_models_costs():
    X, y = cw.datasets.agrawal(3000)
    costs = np.array([[0, 1], [50, 0]])
    unweighted = cw.TreeClassifier(max_depth=1).fit(X[:2000], y[:2000])
    cost_sensitive = cw.TreeClassifier(max_depth=1, cost_matrix=costs).fit(X[:2000], y[:2000])
    X, y = X[2000:], y[2000:]
    old_costs, new_costs = (
        costs[np.searchsorted(tree.classes_, y), np.searchsorted(tree.classes_, tree.predict(X))]
        for tree in (unweighted, cost_sensitive)
    )
    differences = new_costs - old_costs
    half_width = Z_95 * differences.std(ddof=1) / np.sqrt(len(y))
    diff = cw.diff_models(unweighted, cost_sensitive, X, y)
    assert diff.expected_cost.old == pytest.approx(old_costs.mean())
    assert diff.expected_cost.new == pytest.approx(cw.evaluate(cost_sensitive, X, y).expected_cost)
    assert diff.expected_cost.interval == pytest.approx(differences.mean() + np.array([-1, 1]) * half_width)
    assert re.search("Expected cost.*new is better", str(diff))
    assert re.search("Expected cost.*new is worse", str(cw.diff_models(cost_sensitive, unweighted, X, y)))
    assert cw.diff_models(unweighted, unweighted, X, y).expected_cost is None
