"""Costs that name a class which the training rows lack."""

import numpy as np
import pytest

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
X = np.arange(200.0)[:, None] % 2
Y = np.array(["late", "ok"] * 100, dtype=object)


def test_stream_costs_may_name_a_class_that_has_not_arrived(tmp_path):
    costs = {"late": {"ok": 5}, "fraud": {"ok": 100}}
    stream = cw.StreamTreeClassifier(cost_matrix=costs).partial_fit(X, Y)
    result = cw.evaluate(stream, [[1], [1], [1], [0]], ["ok", "late", "fraud", "late"])
    assert result.expected_cost == (5 + 100) / 4
    stream.report(tmp_path / "report.html", X, Y)
    assert "Expected cost" in (tmp_path / "report.html").read_text()
    with pytest.raises(cw.InputError, match="cost_matrix names 'fruad'"):
        cw.evaluate(stream, X, Y, cost_matrix={"fruad": {"ok": 100}})


def test_positional_stream_costs_do_not_apply_until_all_classes_arrive():
    stream = cw.StreamTreeClassifier(cost_matrix=1 - np.eye(3)).partial_fit(X, Y)
    assert cw.evaluate(stream, X, Y).expected_cost is None


@pytest.mark.parametrize("estimator_class", [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier])
@pytest.mark.parametrize("costs", [{"fraud": {"ok": 100}}, [[0, 1, 100], [1, 0, 1], [1, 1, 0]]])
@pytest.mark.parametrize("metric", [None, "brier_score"])
def test_compare_allows_a_fold_without_a_class_that_has_a_cost(estimator_class, costs, metric):
    y = Y.copy()
    y[-1] = "fraud"
    model = estimator_class(cost_matrix=costs, pos_label="fraud")
    comparison = cw.compare(model, X, y, time=np.arange(200) // 67, folds=2, cost_matrix=costs, metric=metric)
    assert comparison.results[0].cost >= 100 / 67 / 2


@pytest.mark.parametrize("estimator_class", [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier])
@pytest.mark.parametrize(
    "params", [{"cost_matrix": {"fraud": {"ok": 9}}}, {"threshold": 0.3}, {"class_weight": {"fraud": 9}}]
)
def test_compare_allows_a_fold_with_only_the_negative_class(estimator_class, params):
    model = estimator_class(pos_label="fraud", **params)
    comparison = cw.compare(model, X, ["ok"] * 199 + ["fraud"], time=np.arange(200), folds=3)
    assert comparison.results[0].scores == [1, 1, 49 / 50]
