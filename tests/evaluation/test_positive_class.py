"""The metrics of the positive class, against scikit-learn, SciPy and row-by-row oracles."""

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binomtest, ks_2samp, norm
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import clearwood as cw

ESTIMATOR_CLASSES = [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier]


def make_loans(row_count, seed):
    """Return discrete features, so that scores tie, and labels whose rare class sorts first."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 6, (row_count, 2)).astype(float)
    return X, np.where(rng.random(row_count) < X[:, 0] / 8 + 0.05, "bad", "good")


def compute_delong_interval(is_positive, scores, weights):
    """Compare all pairs of rows. The sample size of each class is Kish's."""
    wins = (np.sign(scores[is_positive, None] - scores[~is_positive]) + 1) / 2
    class_weights = [weights[is_positive], weights[~is_positive]]
    placements = [np.average(wins, 1, class_weights[1]), np.average(wins, 0, class_weights[0])]
    auc = np.average(placements[0], weights=class_weights[0])
    variance = sum(
        np.average((values - auc) ** 2, weights=w) / (w.sum() ** 2 / (w**2).sum() - 1)
        for values, w in zip(placements, class_weights, strict=True)
    )
    return expit(norm.interval(0.95, logit(auc), variance**0.5 / (auc * (1 - auc))))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("estimator_class", [*ESTIMATOR_CLASSES, LogisticRegression])
def test_metrics_refer_to_pos_label(estimator_class, is_weighted):
    X, y = make_loans(400, seed=1)
    is_bad = y == "bad"
    weights = np.random.default_rng(2).random(400) * (1 + 4 * is_bad) if is_weighted else np.ones(400)
    options = {"sample_weight": weights if is_weighted else None, "cost_matrix": {"bad": {"good": 5}}}
    if estimator_class is LogisticRegression:
        model = estimator_class().fit(*make_loans(1500, seed=0))
        options["pos_label"] = "bad"
    else:
        model = estimator_class(pos_label="bad").fit(*make_loans(1500, seed=0))

    result = cw.evaluate(model, X, y, **options)

    scores = model.predict_proba(X)[:, 0]
    fpr, tpr, _ = metrics.roc_curve(is_bad, scores, sample_weight=weights)
    expected = {
        "gini": 2 * metrics.roc_auc_score(is_bad, scores, sample_weight=weights) - 1,
        "ks": np.abs(tpr - fpr).max() if is_weighted else ks_2samp(scores[is_bad], scores[~is_bad]).statistic,
        "average_precision": metrics.average_precision_score(is_bad, scores, sample_weight=weights),
        "brier_score": metrics.brier_score_loss(is_bad, scores, sample_weight=weights),
        "auc_interval": compute_delong_interval(is_bad, scores, weights),
    }
    for name, value in expected.items():
        assert getattr(result, name) == pytest.approx(value), name
    assert result.pos_label == "bad"
    assert list(result.roc) == list(result.calibration) == ["bad"]
    assert "positive class bad" in str(result)
    for point in result.thresholds:
        is_flagged = scores >= point.threshold
        costs = 5 * (is_bad & ~is_flagged) + (~is_bad & is_flagged)
        assert point.cost == pytest.approx(np.average(costs, weights=weights))
        assert point.true_positives == pytest.approx(weights[is_bad & is_flagged].sum())


def test_integer_weights_equal_repeated_rows():
    tree = cw.TreeClassifier(pos_label="bad").fit(*make_loans(1500, seed=0))
    X, y = make_loans(200, seed=1)
    weights = np.random.default_rng(0).integers(0, 4, 200)
    weighted = cw.evaluate(tree, X, y, sample_weight=weights)
    repeated = cw.evaluate(tree, X.repeat(weights, axis=0), y.repeat(weights))
    assert weighted.auc_interval == pytest.approx(repeated.auc_interval)
    assert weighted.lift.to_numpy() == pytest.approx(repeated.lift.to_numpy())


@pytest.mark.slow
def test_auc_interval_has_nominal_coverage():
    tree = cw.TreeClassifier(pos_label="bad").fit(*make_loans(5000, seed=0))
    true_auc = cw.evaluate(tree, *make_loans(500_000, seed=1)).auc
    intervals = [cw.evaluate(tree, *make_loans(100, seed)).auc_interval for seed in range(2, 502)]
    assert 0.92 < np.mean([low <= true_auc <= high for low, high in intervals]) < 0.98


def test_auc_interval_of_separated_classes_is_not_a_point():
    tree = cw.TreeClassifier().fit([[0], [1]] * 50, [0, 1] * 50)
    result = cw.evaluate(tree, [[0]] * 20 + [[1]] * 5, [0] * 20 + [1] * 5)
    assert result.auc_interval == pytest.approx(binomtest(5, 5).proportion_ci(method="wilson"))


def test_ranking_metrics_are_undefined_for_one_class():
    tree = cw.TreeClassifier().fit([[0], [1]] * 50, [0, 1] * 50)
    result = cw.evaluate(tree, [[0], [1]], [0, 0])
    assert [result.gini, result.ks, result.average_precision, result.auc_interval, result.lift] == [None] * 5
    assert result.brier_score == pytest.approx(0.5, abs=0.05)


def test_lift_table_splits_ties_in_proportion():
    tree = cw.TreeClassifier(pos_label="bad").fit(*make_loans(1500, seed=0))
    X, y = make_loans(500, seed=1)
    scores = tree.predict_proba(X)[:, 0]
    sorted_scores = np.sort(scores)[::-1]
    tie_rates = np.array([(y[scores == score] == "bad").mean() for score in sorted_scores])
    positives = tie_rates.reshape(10, 50).sum(axis=1)

    lift = cw.evaluate(tree, X, y).lift

    assert lift["min_probability"].to_list() == sorted_scores[49::50].tolist()
    assert lift["positives"].to_numpy() == pytest.approx(positives)
    assert lift["lift"].to_numpy() == pytest.approx(positives / 50 / (y == "bad").mean())
    assert lift["cumulative_recall"].to_numpy() == pytest.approx(positives.cumsum() / positives.sum())
    assert lift["cumulative_lift"].to_numpy() == pytest.approx(lift["lift"].cum_sum() / np.arange(1, 11))


@pytest.mark.parametrize(
    ("metric", "compute_score", "sign"),
    [
        ("auc", metrics.roc_auc_score, -1),
        ("gini", lambda y, scores: 2 * metrics.roc_auc_score(y, scores) - 1, -1),
        ("ks", lambda y, scores: ks_2samp(scores[y], scores[~y]).statistic, -1),
        ("average_precision", metrics.average_precision_score, -1),
        ("brier_score", metrics.brier_score_loss, 1),
        ("log_loss", metrics.log_loss, 1),
        ("balanced_accuracy", lambda y, scores: metrics.balanced_accuracy_score(y, scores >= 0.5), -1),
        ("kappa", lambda y, scores: metrics.cohen_kappa_score(y, scores >= 0.5), -1),
    ],
)
def test_compare_ranks_by_metric(metric, compute_score, sign):
    X, y = make_loans(900, seed=0)
    models = {
        "leaf": cw.TreeClassifier(max_depth=0),
        "tree": cw.TreeClassifier(pos_label="bad"),
        "linear": LogisticRegression(),
    }
    periods = np.arange(900) // 300

    comparison = cw.compare(models, X, y, time=periods, folds=2, metric=metric)

    for name, model in models.items():
        expected = []
        for period in (1, 2):
            model.fit(X[periods < period], y[periods < period])
            scores = model.predict_proba(X[periods == period])[:, 0]
            expected.append(compute_score(y[periods == period] == "bad", scores))
        assert comparison[name].metric_scores == pytest.approx(expected)
    losses = [sign * result.metric_mean for result in comparison.results]
    assert losses == sorted(losses)
    assert comparison.results[-1].name == "leaf"
    assert f"by {metric}" in str(comparison)


def test_compare_leaves_out_splits_with_one_class():
    X, y = make_loans(300, seed=0)
    y[200:] = "good"
    with pytest.warns(cw.DataNotice, match="auc leaves out 1 of 2 splits"):
        comparison = cw.compare(cw.TreeClassifier(), X, y, time=np.arange(300) // 100, folds=2, metric="auc")
    assert len(comparison.results[0].metric_scores) == 1


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (cw.TreeClassifier(), {"metric": "aux"}, "metric cannot be 'aux'"),
        (cw.TreeClassifier(), {"metric": "expected_cost"}, "requires `cost_matrix`"),
        (cw.TreeClassifier(), {"metric": "auc", "resampling": "loo"}, "undefined on every split"),
        (cw.TreeClassifier(), {"pos_label": "fraud"}, "pos_label names 'fraud'"),
        (LinearSVC(), {"metric": "auc"}, "LinearSVC has no predict_proba"),
        (
            [cw.TreeClassifier(pos_label="bad"), cw.TreeClassifier(pos_label="good")],
            {"metric": "average_precision"},
            "different values of pos_label",
        ),
    ],
)
def test_compare_rejects_invalid_metric_options(models, options, message):
    with pytest.raises(cw.InputError, match=message):
        cw.compare(models, *make_loans(30, seed=0), **options)
