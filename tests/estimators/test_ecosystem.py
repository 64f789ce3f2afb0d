"""The methods that other libraries expect, and compiling ahead of time."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import make_random_table

import clearwood as cw


@pytest.mark.parametrize("estimator", [cw.TreeClassifier(), cw.StreamTreeClassifier(), cw.TrieClassifier()])
def test_log_probabilities_are_logarithms(estimator):
    X, y = make_random_table(300, n_classes=3)
    estimator.fit(X, y)
    np.testing.assert_allclose(np.exp(estimator.predict_log_proba(X)), estimator.predict_proba(X))


@pytest.mark.parametrize(
    "estimator",
    [
        cw.TreeClassifier(pruning="none"),
        cw.TreeClassifier(max_depth=0),
        cw.StreamTreeClassifier(grace_period=8, delta=0.5),
    ],
)
def test_decision_path_has_leaf_and_its_ancestors(estimator):
    X, y = make_random_table(300)
    left = estimator.fit(X, y).model_.tree_view.left
    expected = np.zeros((len(y), len(left)), np.int64)
    expected[np.arange(len(y)), estimator.apply(X)] = 1
    for node in reversed(np.flatnonzero(left >= 0)):
        expected[:, node] = expected[:, left[node]] + expected[:, left[node] + 1]
    np.testing.assert_array_equal(estimator.decision_path(X).toarray(), expected)


def test_results_convert_to_frames():
    X, y = make_random_table(300)
    tree = cw.TreeClassifier().fit(X[:200], y[:200])
    assert cw.evaluate(tree, X, y).to_frame()["accuracy"].to_list() == [pytest.approx(tree.score(X, y))]
    comparison = cw.compare({"deep": tree, "stump": cw.TreeClassifier(max_depth=1)}, X, y, folds=2)
    assert comparison.to_frame().select("name", "accuracy").rows() == [
        (result.name, result.accuracy) for result in comparison.results
    ]
    assert tree.explain(X).to_frame()["prediction"].to_list() == tree.predict(X).tolist()


LIST_UNUSED_KERNELS = """
import importlib, json, pkgutil
import clearwood
from numba.core.dispatcher import Dispatcher
from clearwood.estimators.compilation import compile_kernels

compile_kernels(lambda step: None)
unused = set()
for module in pkgutil.walk_packages(clearwood.__path__, "clearwood."):
    if not module.name.endswith("__main__"):
        for value in vars(importlib.import_module(module.name)).values():
            is_kernel = isinstance(value, Dispatcher) and not value.targetoptions.get("no_cpython_wrapper")
            if is_kernel and not value.signatures:
                unused.add(f"{value.__module__}.{value.__name__}")
print(json.dumps(sorted(unused)))
"""


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_compile_reaches_every_kernel():
    process = subprocess.run([sys.executable, "-c", LIST_UNUSED_KERNELS], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == []
