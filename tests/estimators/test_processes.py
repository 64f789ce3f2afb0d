"""Estimators across forks, pickles and River's clones."""

import pickle
import subprocess
import sys

import pytest

import clearwood as cw

X, Y = cw.datasets.agrawal(500)
FORKING_PROGRAM = """
import os, signal, threading, warnings
import clearwood as cw

warnings.simplefilter("ignore")
X, y = cw.datasets.agrawal(500)
X.write_csv("a.csv")
row = X.row(0, named=True)
model = cw.StreamTreeClassifier().fit(X, y)
model.predict("a.csv"), model.predict(X.lazy()), model.predict_one(row)

def print_in_child(*calls):
    if pid := os.fork():
        return os.waitpid(pid, 0)
    signal.alarm(60)
    for call in calls:
        try:
            call()
            print("predicted", flush=True)
        except RuntimeError as error:
            print(error, flush=True)
    os._exit(0)

print_in_child(
    lambda: model.predict_one(row), lambda: model.predict("a.csv"), lambda: model.predict(X.lazy())
)
thread = threading.Thread(target=model._lock.acquire)
thread.start()
thread.join()
print_in_child(lambda: model.predict_one(row))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_forked_child_predicts_or_raises(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", FORKING_PROGRAM], cwd=tmp_path, capture_output=True, text=True
    )
    from_dict, from_file, from_lazy_frame, while_locked = result.stdout.splitlines()
    assert from_dict == "predicted"
    assert all(line == "predicted" or "'spawn'" in line for line in (from_file, from_lazy_frame))
    assert "another thread" in while_locked


@pytest.mark.parametrize("estimator", [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier])
def test_pickle_holds_model_file_and_no_internal_class(estimator):
    model = estimator(class_weight={"A": 2}).fit(X, Y)
    content = pickle.dumps(model)
    n_allowed_names = content.count(b"clearwood.estimators") + content.count(b"clearwood.npy")
    assert content.count(b"clearwood.") == n_allowed_names
    assert (pickle.loads(content).predict_proba(X) == model.predict_proba(X)).all()


def test_river_ensemble_can_be_cloned():
    ensemble = pytest.importorskip("river.ensemble")
    bagging = ensemble.BaggingClassifier(cw.StreamTreeClassifier(max_depth=3).for_river(), n_models=2, seed=0)
    for row, label in zip(X.to_dicts(), Y, strict=True):
        bagging.learn_one(row, label)
    clone = bagging.clone()
    assert [model.tree.max_depth for model in clone] == [3, 3]
    assert [model.predict_one(X.row(0, named=True)) for model in clone] == [None, None]
    assert bagging[0].clone({"max_depth": 5}).tree.max_depth == 5
    assert bagging[0].clone(include_attributes=True).tree.export("json") == bagging[0].tree.export("json")
