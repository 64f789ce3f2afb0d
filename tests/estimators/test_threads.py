"""Threads that share an estimator get the results of one thread."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
X = np.random.default_rng(0).random((3000, 4))
ROWS = [dict(zip("abcd", row, strict=True)) for row in X.tolist()]
LABELS = (X[:, 0] * np.linspace(2, 40, len(X))).astype(int).tolist()


@pytest.fixture(autouse=True)
def switch_threads_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("estimator", [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier])
def test_concurrent_predictions_equal_sequential_predictions(estimator):
    model = estimator().fit(ROWS, LABELS)
    expected = list(map(model.predict_proba_one, ROWS[:300]))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.predict_proba_one, ROWS[:300])) == expected


def learn_rows(model):
    if isinstance(model, cw.TrieClassifier):
        for start in range(100, 1000, 100):
            model.partial_fit(ROWS[start : start + 100], LABELS[start : start + 100])
        return
    for row, label in zip(ROWS[100:], LABELS[100:], strict=True):
        model.learn_one(row, label)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [cw.StreamTreeClassifier, cw.TrieClassifier])
def test_concurrent_predictions_do_not_affect_training(estimator):
    model = estimator().fit(ROWS[:100], LABELS[:100])
    expected = estimator().fit(ROWS[:100], LABELS[:100])
    learn_rows(expected)
    is_finished = threading.Event()

    def predict_until_finished():
        while not is_finished.wait(0.001):
            model.predict_one(ROWS[0])
            model.predict_proba(ROWS[:20])

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(predict_until_finished) for _ in range(2)]
        try:
            learn_rows(model)
        finally:
            is_finished.set()
    for future in futures:
        future.result()
    np.testing.assert_array_equal(model.predict_proba(ROWS), expected.predict_proba(ROWS))


def test_copies_have_separate_locks():
    model = cw.StreamTreeClassifier().fit(X, X[:, 0] > 0.5)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model.with_threshold(0.5)]
    assert len({id(estimator._lock) for estimator in (model, *copies)}) == 4
