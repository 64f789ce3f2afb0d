"""Metrics, thresholds and per-leaf accuracy, checked against scikit-learn and against predictions."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import clearwood as cw
from clearwood.evaluation.scores import ScoreCounts

ESTIMATOR_CLASSES = [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier]


@settings(max_examples=20)
@given(
    seed=st.integers(0, 1000),
    n_classes=st.sampled_from([2, 4]),
    is_weighted=st.booleans(),
    estimator_class=st.sampled_from([*ESTIMATOR_CLASSES, LogisticRegression]),
)
def test_metrics_match_scikit_learn(seed, n_classes, is_weighted, estimator_class):
    rng = np.random.default_rng(seed)
    X = rng.random((900, 3))
    y = ((X[:, 0] + rng.random(900)) * n_classes / 2).astype(int)
    model = estimator_class().fit(X[:600], y[:600])
    X_test = X[600:]
    y_true = y[600:]
    costs = rng.random((n_classes, n_classes))
    weights = rng.random(300) if is_weighted else None

    result = cw.evaluate(model, X_test, y_true, cost_matrix=costs, sample_weight=weights)

    y_pred = model.predict(X_test)
    probabilities = model.predict_proba(X_test)
    y_score = probabilities[:, 1] if n_classes == 2 else probabilities
    expected = {
        "accuracy": metrics.accuracy_score(y_true, y_pred, sample_weight=weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred, sample_weight=weights),
        "kappa": metrics.cohen_kappa_score(y_true, y_pred, sample_weight=weights),
        "log_loss": metrics.log_loss(y_true, probabilities, sample_weight=weights),
        "auc": metrics.roc_auc_score(y_true, y_score, multi_class="ovr", sample_weight=weights),
        "brier_score": metrics.brier_score_loss(y_true, y_score, sample_weight=weights),
        "average_precision": metrics.average_precision_score(y_true, y_score, sample_weight=weights),
        "expected_cost": np.average(costs[y_true, y_pred], weights=weights),
        "baseline_cost": np.average(costs[y_true], axis=0, weights=weights).min(),
        "confusion": metrics.confusion_matrix(y_true, y_pred, sample_weight=weights),
    }
    for name, value in expected.items():
        assert getattr(result, name) == pytest.approx(value), name
    for rates, metric in ((result.precision, metrics.precision_score), (result.recall, metrics.recall_score)):
        expected_rates = metric(y_true, y_pred, average=None, zero_division=0, sample_weight=weights)
        assert [rate or 0 for rate in rates.values()] == pytest.approx(expected_rates)
    if not is_weighted:
        expected_interval = binomtest(int((y_pred == y_true).sum()), 300).proportion_ci(method="wilson")
        assert result.accuracy_interval == pytest.approx(expected_interval)
    assert json.loads(result.to_json())["accuracy"] == result.accuracy
    assert "Accuracy" in str(result)
    assert "<table>" in result._repr_html_()


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.filterwarnings("ignore:A trie's")
def test_threshold_metrics_match_predictions_with_threshold(estimator_class, tmp_path):
    model = estimator_class().fit(*cw.datasets.agrawal(2000, noise=0.3))
    X, y = cw.datasets.agrawal(500, seed=1)
    original_predictions = model.predict(X)
    thresholds = cw.evaluate(model, X, y).thresholds
    for point in thresholds[:: len(thresholds) // 5 + 1]:
        model.with_threshold(point.threshold).save(tmp_path / "model.cw")
        loaded_model = cw.load(tmp_path / "model.cw")
        y_pred = loaded_model.predict(X)
        assert (y_pred == "B").mean() == pytest.approx(point.flag_rate)
        assert (y_pred != y.to_numpy()).mean() == pytest.approx(point.cost)
        assert metrics.recall_score(y, y_pred, pos_label="B") == pytest.approx(point.recall)
        _, *counts = metrics.confusion_matrix(y, y_pred).ravel()
        assert counts == [point.false_positives, point.false_negatives, point.true_positives]
        assert [explanation.prediction for explanation in loaded_model.explain(X[:9])] == y_pred[:9].tolist()
    assert (model.predict(X) == original_predictions).all()


def test_threshold_above_all_scores_has_lowest_cost_on_imbalanced_data():
    rng = np.random.default_rng(0)
    X = {"x": rng.random(20_000)}
    y = rng.random(20_000) < np.where(X["x"] > 0.5, 0.1, 0.005)
    model = cw.TreeClassifier(class_weight="balanced").fit(X, y)
    best_point = min(cw.evaluate(model, X, y).thresholds, key=lambda point: point.cost)
    assert best_point.flag_rate == 0
    assert best_point.precision is None
    assert best_point.cost == pytest.approx(y.mean())
    assert not model.with_threshold(best_point.threshold).predict(X).any()


def test_leaf_metrics_count_unseen_classes_in_frames_and_files(tmp_path):
    tree = cw.TreeClassifier().fit(*cw.datasets.agrawal(2000))
    X, y = cw.datasets.agrawal(500, seed=1)
    table = X.with_columns(y.scatter([0, 1], "C"))
    table.write_csv(tmp_path / "rows.csv")
    with pytest.warns(cw.DataNotice, match="never saw"):
        result = cw.evaluate(tree, table)
        file_result = cw.evaluate(tree, tmp_path / "rows.csv")
    assert result.to_json() == file_result.to_json()
    assert result.classes == ["A", "B", "C"]
    assert result.recall["C"] == 0
    leaves = tree.apply(X)
    is_correct = tree.predict(X) == table["class"].to_numpy()
    for leaf_metrics in result.leaves:
        if leaf_metrics.rows:
            is_in_leaf = leaves == leaf_metrics.leaf
            assert leaf_metrics.rows == is_in_leaf.sum()
            assert leaf_metrics.rate == is_correct[is_in_leaf].mean()


def test_score_counts_stay_within_max_scores():
    rng = np.random.default_rng(0)
    scores = rng.random(50_000)
    is_positive = rng.random(50_000) < scores
    counts = ScoreCounts(max_scores=2000)
    for rows in np.split(np.arange(50_000), 10):
        positive_weights = is_positive[rows].astype(np.float64)
        counts.update(scores[rows], positive_weights, negative_weights=1 - positive_weights)
    assert len(counts.scores) <= 2000
    assert counts.compute_auc() == pytest.approx(metrics.roc_auc_score(is_positive, scores), abs=1e-3)
    true_positives, _ = counts.count_predicted_positives()
    assert true_positives[500] == (is_positive & (scores >= counts.scores[500])).sum()
