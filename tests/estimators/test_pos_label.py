"""`pos_label`: the class that a threshold, the rules and the report refer to."""

import numpy as np
import pytest

import clearwood as cw

ESTIMATOR_CLASSES = [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier]
_RANDOM = np.random.default_rng(0)
X = _RANDOM.random((2000, 2))
IS_BAD = _RANDOM.random(2000) < X[:, 0] ** 2
Y = np.where(IS_BAD, "bad", "good")


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_threshold_applies_to_pos_label(estimator_class, tmp_path):
    fitted = estimator_class(pos_label="bad", threshold=0.2).fit(X, Y)
    changed = estimator_class(pos_label="bad").fit(X, Y).with_threshold(0.2)
    for estimator in (fitted, changed):
        estimator.save(tmp_path / "model.cw")
        loaded = cw.load(tmp_path / "model.cw")
        expected = np.where(estimator.predict_proba(X)[:, 0] >= 0.2, "bad", "good").tolist()
        assert loaded.pos_label == "bad"
        assert estimator.predict(X).tolist() == expected
        assert loaded.predict(X).tolist() == expected
        assert [loaded.predict_one(row) for row in X[:20]] == expected[:20]


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_pos_label_is_equivalent_to_renaming_the_classes(estimator_class):
    by_label = estimator_class(pos_label="bad", threshold=0.2).fit(X, Y)
    by_order = estimator_class(threshold=0.2).fit(X, IS_BAD)
    assert ((by_label.predict(X) == "bad") == by_order.predict(X)).mean() > 0.99


@pytest.mark.parametrize(
    ("labels", "pos_label", "expected_index"),
    [(Y, None, 1), (Y, "good", 1), (IS_BAD, False, 0), (IS_BAD, "false", 0), (IS_BAD * 1, "0", 0)],
)
def test_pos_label_is_matched_by_value(labels, pos_label, expected_index):
    assert cw.TreeClassifier(pos_label=pos_label).fit(X, labels).model_.positive_class_index == expected_index


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_invalid_pos_label_raises(estimator_class):
    with pytest.raises(cw.InputError, match="pos_label names 'fraud', but the classes are"):
        estimator_class(pos_label="fraud", threshold=0.2).fit(X, Y)
    with pytest.raises(cw.InputError, match="pos_label must be one class label"):
        estimator_class(pos_label=["bad"]).fit(X, Y)


def test_stream_warns_if_pos_label_has_not_arrived():
    with pytest.warns(UserWarning, match="pos_label names 'fraud', but the classes so far"):
        cw.StreamTreeClassifier(pos_label="fraud").fit(X, Y)


@pytest.mark.parametrize("estimator_class", [cw.TreeClassifier, cw.StreamTreeClassifier])
def test_exports_and_report_refer_to_pos_label(estimator_class, tmp_path):
    estimator = estimator_class(pos_label="bad").fit(X, Y)
    for export_format in ("text", "rules", "dot", "svg"):
        text = estimator.export(export_format)
        assert "bad: " in text
        assert "good: " not in text
    assert estimator.explain(X[:1])[0].rate_class == "bad"
    estimator.report(tmp_path / "report.html")
    assert "Color is the probability of bad" in (tmp_path / "report.html").read_text()
