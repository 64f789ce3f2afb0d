"""The content of the HTML report, tested in Chromium."""

import re
from collections import Counter

import numpy as np
import pytest

import clearwood as cw

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::clearwood.DataNotice")]
MARKUP = '</script><img src="x" onerror="window.ran=1"><!--'


def read_table(page, title):
    rows = page.locator(f".result-table:has(h3:text('{title}')) tbody tr")
    return [row.locator("td").all_inner_texts() for row in rows.all()]


def read_cards(page):
    return dict(text.splitlines()[:2] for text in page.locator(".cards div").all_inner_texts())


@pytest.mark.parametrize(
    ("estimator_class", "learner_heading"),
    [
        (cw.TreeClassifier, "Decision rules"),
        (cw.StreamTreeClassifier, "Drift log"),
        (cw.TrieClassifier, "Example cases"),
    ],
)
def test_report_escapes_user_text(open_report, estimator_class, learner_heading):
    X = {MARKUP: [MARKUP, "b"] * 100}
    y = [MARKUP, "b"] * 100
    model = estimator_class().fit(X, y)
    text = open_report(model, X, y, title=MARKUP, notes=MARKUP, examples=True).inner_text("body")
    assert text.count(MARKUP) > 2
    for expected_text in (
        learner_heading,
        "ROC curve",
        "True positive rate",
        "Calibration curve",
        "Confusion matrix",
        "Feature importance",
        "Fingerprint of the scored rows",
    ):
        assert expected_text in text
    assert "No test set was given" in open_report(model).inner_text("body")


@pytest.mark.parametrize("estimator_class", [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier])
@pytest.mark.parametrize(
    ("params", "false_negative_cost", "false_positive_cost"),
    [
        ({"cost_matrix": {("Yes", "No"): 5}}, 5, 1),
        ({"class_weight": {"Yes": 5}}, 1, 0.2),
        ({"threshold": 0.2}, 1, 0.25),
    ],
)
def test_cost_sensitive_report_opens_with_costs(
    open_report,
    churn_training_set,
    churn_test_set,
    estimator_class,
    params,
    false_negative_cost,
    false_positive_cost,
):
    model = estimator_class(**params).fit(*churn_training_set)
    X, y = churn_test_set
    page = open_report(model, X, y)
    error_costs = np.where(y == "Yes", false_negative_cost, false_positive_cost)
    baseline_cost = min(np.mean(error_costs * (y != label)) for label in ("No", "Yes"))
    cards = read_cards(page)
    assert list(cards)[:2] == ["Expected cost", "Baseline cost"]
    assert float(cards["Expected cost"]) == pytest.approx(
        np.mean(error_costs * (model.predict(X) != y)), abs=1e-3
    )
    assert float(cards["Baseline cost"]) == pytest.approx(baseline_cost, abs=1e-3)
    assert "Majority baseline" not in cards
    expected_rows = [["Yes", "No", str(false_negative_cost)], ["No", "Yes", str(false_positive_cost)]]
    assert read_table(page, "Misclassification costs") == expected_rows
    assert read_table(open_report(model), "Misclassification costs") == expected_rows


def test_stream_report_accepts_cost_of_class_that_has_not_arrived(open_report, churn_training_set):
    model = cw.StreamTreeClassifier(cost_matrix={("Later", "No"): 5}).partial_fit(*churn_training_set)
    assert ["cost_matrix", "Later predicted as No: 5"] in read_table(open_report(model), "Hyperparameters")


def test_threshold_table_has_counts(open_report, churn_tree, churn_test_set):
    X, y = churn_test_set
    rows = read_table(open_report(churn_tree, X, y), "Decision thresholds")
    assert len(rows) > 3
    for threshold, _, *counts in rows:
        is_flagged = churn_tree.predict_proba(X)[:, 1] >= float(threshold)
        masks = [is_flagged & (y == "Yes"), is_flagged & (y == "No"), ~is_flagged & (y == "Yes")]
        assert counts[:3] == [f"{mask.sum():,}" for mask in masks]


def test_confusion_matrix_has_all_26_classes(open_report, letter_tree, letter_data):
    X, y = letter_data
    page = open_report(letter_tree, X, y)
    cells = page.locator(".confusion-matrix th[scope=row] ~ td").all_inner_texts()
    assert len(cells) == 26 * 26
    assert sum(int(text) for text in cells if text != "·") == len(y)


def test_most_frequent_errors_are_shown_among_100_classes(open_report):
    labels = np.arange(100).repeat(10)
    tree = cw.TreeClassifier(criterion="gini", pruning="none").fit(labels[:, None], labels)
    # The errors are in the least frequent classes.
    errors = [(97, 98)] * 5 + [(99, 96)] * 3
    y_true, x = np.array([*zip(labels[:900], labels[:900], strict=True), *errors]).T
    page = open_report(tree, x[:, None], y_true)
    expected_rows = [[*map(str, pair), str(count)] for pair, count in Counter(errors).most_common()]
    assert [row[:3] for row in read_table(page, "Most frequent errors")] == expected_rows
    assert page.locator(".confusion-matrix th[scope=row]").all_inner_texts()[-4:] == ["96", "97", "98", "99"]


def test_provenance_has_date_and_no_python_literals(open_report, churn_training_set):
    model = cw.StreamTreeClassifier(
        class_weight={"Yes": np.float64(2)},
        cost_matrix=np.array([[0, 1], [2.5, 0]]),
        ordinal_features={"TechSupport": ("No", "Yes")},
        categorical_features=["Contract"],
    ).fit(*churn_training_set)
    page = open_report(model)
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", dict(read_table(page, "Metadata"))["Report date"])
    parameters = dict(read_table(page, "Hyperparameters"))
    assert parameters["class_weight"] == "Yes: 2"
    assert parameters["cost_matrix"] == "0, 1; 2.5, 0"
    assert parameters["ordinal_features"] == "TechSupport: No, Yes"
    assert not re.search(r"""[][{}()'"]|True|False|None""", " ".join(parameters.values()))


def test_stream_report_has_overall_accuracy(open_report, churn_training_set):
    model = cw.StreamTreeClassifier().fit(*churn_training_set)
    accuracy = f"{model.model_.summarize()['running_accuracy']:.1%}"
    page = open_report(model)
    assert read_cards(page)["Stream accuracy"] == accuracy
    assert accuracy in page.inner_text("section:has(h2:text('Training history'))")
