"""An explanation gives the actual reason for its prediction."""

import datetime as dt
import json

import numpy as np
import pytest
from explain.oracles import satisfies_condition
from helpers import make_random_table

import clearwood as cw
from clearwood.export.paths import iter_leaf_paths


def satisfies_path(path, row):
    return all(satisfies_condition(condition, row[index]) for index, condition in path.items())


def test_row_satisfies_only_rule_in_its_explanation(case):
    tree, X = case
    X = X[::20]
    paths = dict(iter_leaf_paths(tree.model_.tree, tree.model_.schema))
    rules = tree.export("rules").splitlines()
    for row, leaf, label, explanation in zip(
        X.rows(), tree.apply(X), tree.predict(X), tree.explain(X), strict=True
    ):
        assert [node for node, path in paths.items() if satisfies_path(path, row)] == [leaf]
        assert explanation.leaf == leaf
        assert explanation.prediction == label
        rule = next(line for line in rules if f"[leaf {leaf}," in line)
        for step in explanation.steps:
            assert step.condition in rule
            if step.value in (None, "new"):
                assert step.note


def test_explanation_text_mentions_unseen_category_support_and_threshold():
    X = {"age": [20, 21, 30, 31, 40, 41, 30], "car": ["van", "van", "van", "van", "van", "van", "sports"]}
    tree = cw.TreeClassifier(pruning="none").fit(X, list("aabbaaa"))
    assert "if car = van* and 25.5 < age <= 35.5 then b" in tree.export("rules")
    text = str(tree.explain({"age": [30], "car": ["bus"]})[0])
    assert "car = van*  (here bus: training never saw this category" in text
    assert "25.5 < age <= 35.5  (here 30)" in text
    assert "had 2 rows in training: 2 b." in text
    text = str(tree.with_threshold(0.01).explain(X)[0])
    assert "a is more probable, but b is predicted at or above the threshold 0.01." in text
    assert "<svg" in tree._repr_html_()


def test_naive_bayes_evidence_multiplies_to_posterior_odds():
    X, y = cw.datasets.agrawal(3000, function=7)
    tree = cw.StreamTreeClassifier(leaf_prediction="naive-bayes").fit(X, y)
    nodes = json.loads(tree.export("json"))["nodes"]
    for explanation, label in zip(tree.explain(X[:50]), tree.predict(X[:50]), strict=True):
        prior = dict(zip("AB", nodes[explanation.leaf]["probabilities"], strict=True))
        probabilities = explanation.probabilities
        other_label = "B" if label == "A" else "A"
        assert explanation.prediction == label
        assert "naive Bayes" in str(explanation)
        odds = prior[label] / prior[other_label] * np.prod(list(explanation.evidence.values()))
        assert odds == pytest.approx(probabilities[label] / probabilities[other_label])


def test_explanation_labels_both_rates_of_positive_class():
    tree = cw.TreeClassifier(pruning="none").fit({"age": [1, 2, 3, 4]}, ["no", "no", "no", "yes"])
    explanation = tree.explain({"age": 1})
    probability = tree.predict_proba_one({"age": 1})["yes"]
    assert (explanation.rate_class, explanation.observed_rate) == ("yes", 0)
    assert explanation.smoothed_probability == probability
    assert f"yes: 0.0% observed, {probability:.1%} smoothed" in str(explanation)


@pytest.mark.slow
@pytest.mark.parametrize("estimator_class", [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier])
def test_dict_is_explained_as_row_of_table(estimator_class):
    X, y = make_random_table(600)
    model = estimator_class().fit(X, y)
    X = X[:20]
    for row, expected in zip(X.to_dicts(), model.explain(X), strict=True):
        explanation = model.explain(row)
        assert explanation.to_dict() == expected.to_dict()
        assert explanation.prediction == model.predict_one(row)


def test_absent_key_is_missing_for_stream_tree_only():
    X, y = cw.datasets.agrawal(3000)
    stream_tree = cw.StreamTreeClassifier().fit(X, y)
    for row in ({"AGE": 23}, {}):
        assert stream_tree.explain(row).probabilities == stream_tree.predict_proba_one(row)
    with pytest.raises(ValueError, match="salary"):
        cw.TreeClassifier().fit(X, y).explain({"age": 23})


@pytest.mark.parametrize("microsecond", [0, 123456])
@pytest.mark.parametrize("time_zone", [None, dt.UTC])
def test_trie_explanation_truncates_text_but_not_timestamps(microsecond, time_zone):
    times = [dt.datetime(2024, 1, day, 18, 20, 7, microsecond, time_zone) for day in range(1, 29)]
    X = {"time": times, "note": ["a" * 40] * 14 + ["b" * 40] * 14}
    trie = cw.TrieClassifier().fit(X, [0] * 14 + [1] * 14)
    text = str(trie.explain({"time": times[10], "note": "a" * 40}))
    assert times[10].isoformat() in text
    assert "a" * 17 + "..." in text
