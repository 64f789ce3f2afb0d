"""False drift alarms, and predictions while labels are delayed."""

import numpy as np
import pytest

from clearwood import StreamTreeClassifier
from clearwood.learners.stream.drift import update_drift_detector
from clearwood.learners.stream.state import make_empty_nodes
from clearwood.utils.jit import kernel


@kernel
def count_alarms(nodes, is_wrong):
    n_alarms = 0
    for value in is_wrong:
        if update_drift_detector(nodes[0], value):
            nodes[0]["cusum"] = 0
            n_alarms += 1
    return n_alarms


@pytest.mark.parametrize("error_rate", [0, 0.2, 0.95, 0.999, 1])
def test_steady_error_rate_raises_no_alarm(error_rate):
    is_wrong = np.random.default_rng(0).random(50_000) < error_rate
    assert count_alarms(make_empty_nodes(1), is_wrong) == 0


@pytest.mark.parametrize("burst_rows", [1, 16])
def test_only_sustained_rise_raises_alarm(burst_rows):
    rng = np.random.default_rng(0)
    nodes = make_empty_nodes(1)
    assert count_alarms(nodes, np.repeat(rng.random(50_000 // burst_rows) < 0.2, burst_rows)) == 0
    assert count_alarms(nodes, np.repeat(rng.random(2000 // burst_rows) < 0.6, burst_rows)) > 0


def test_idle_leaf_ignores_its_recent_rows():
    # The left leaf has runs of classes 0 and 1, and ends in the rarer one.
    x = np.tile([0.0, 1.0], 3000)[:, None]
    left_labels = np.tile(np.repeat([0, 1], [70, 30]), 30)
    y = np.column_stack((left_labels, np.full(3000, 2))).ravel()
    tree = StreamTreeClassifier().fit(x, y)
    assert tree.predict([[0.0]]).tolist() == [1]
    assert "by its recent rows" in tree.export("text").splitlines()[1]

    tree.partial_fit(np.ones((100, 1)), np.full(100, 2))
    assert tree.predict([[0.0]]).tolist() == [0]
    assert tree.explain([[0.0]])[0].prediction == 0
    assert "by its recent rows" not in tree.export("text").splitlines()[1]

    tree.learn_one([0.0], 1)
    assert tree.predict_one([0.0]) == 1
