import numpy as np
import pytest
from helpers import make_random_table

import clearwood as cw


def make_risk_groups():
    """Return X and y for three groups, with 5%, 30% and 70% of the class "yes"."""
    y = np.concatenate([np.arange(1000) < n_positive for n_positive in (50, 300, 700)])
    return np.repeat([0, 1, 2], 1000)[:, None], np.where(y, "yes", "no")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["no", "no", "yes"]),
        ({"threshold": 0.2}, ["no", "yes", "yes"]),
        ({"threshold": 0.9}, ["no", "no", "no"]),
        ({"class_weight": {"yes": 5}}, ["no", "yes", "yes"]),
        ({"cost_matrix": [[0, 1], [5, 0]]}, ["no", "yes", "yes"]),
        ({"cost_matrix": {"yes": {"no": 50}}}, ["yes", "yes", "yes"]),
        ({"cost_matrix": {("no", "yes"): 5}}, ["no", "no", "no"]),
    ],
)
def test_costs_change_predictions_but_not_probabilities(settings, expected, tmp_path):
    cw.TreeClassifier(**settings).fit(*make_risk_groups()).save(tmp_path / "m.cw")
    tree = cw.load(tmp_path / "m.cw")
    assert tree.predict([[0], [1], [2]]).tolist() == expected
    np.testing.assert_allclose(tree.predict_proba([[0], [1], [2]])[:, 1], [0.05, 0.3, 0.7], atol=0.012)
    assert tree.get_params() == cw.TreeClassifier(**settings).get_params()


def test_prediction_minimizes_expected_cost():
    X, y = make_random_table(1500, n_classes=3)
    costs = np.array([[0, 1, 9], [2, 0, 1], [20, 3, 0.5]])
    tree = cw.TreeClassifier(cost_matrix=costs).fit(X, y)
    assert (tree.predict(X) == (tree.predict_proba(X) @ costs).argmin(axis=1)).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 1.5}, "between 0 and 1"),
        ({"threshold": 0.3, "cost_matrix": [[0, 1], [1, 0]]}, "either"),
        ({"cost_matrix": [[0, 1, 1]]}, "2 by 2"),
        ({"cost_matrix": [[0, 0], [0, 0]]}, "a cost of 0"),
        ({"class_weight": {"maybe": 2}}, "classes are 'no', 'yes'"),
        ({"class_weight": {"yes": -1}}, "negative"),
        ({"criterion": "ginni"}, "Did you mean 'gini'"),
        ({"max_depth": -1}, "max_depth"),
        ({"min_samples_leaf": 0}, "min_samples_leaf"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"categorical_features": ["x9"]}, "no column 'x9'"),
    ],
)
def test_invalid_parameter_raises(settings, message):
    with pytest.raises(ValueError, match=message):
        cw.TreeClassifier(**settings).fit(*make_risk_groups())
