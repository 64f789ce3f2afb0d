"""`clearwood compile` runs this module, which gives each kind of job a small table."""

import sys
import warnings
from collections.abc import Callable
from itertools import product
from typing import Any, get_args

import numpy as np

import clearwood as cw
from clearwood.evaluation.running_metrics import RunningMetrics
from clearwood.learners.batch.params import Algorithm
from clearwood.learners.trie.params import Variant
from clearwood.utils.arrays import Array
from clearwood.utils.scratch import create_temporary_directory

_N_ROWS = 1600
_STEPS = np.arange(_N_ROWS)
_LABELS = (np.sin(_STEPS) > 0) ^ (_STEPS % 6 == 0)
# Relative weights need histograms of int64, which have their own kernels.
_WEIGHT_OPTIONS = (None, 1.5 + np.cos(_STEPS))


def _make_tables() -> list[Any]:
    """Return a table for each set of array types that kernels are compiled for."""
    columns: dict[str, Array] = {
        "continuous": np.where(_STEPS % 50 == 0, np.nan, np.sin(_STEPS)),
        "discrete": _STEPS % 3,
        "category": np.array(["a", "b"])[_STEPS % 2],
    }
    matrix = np.column_stack((np.sin(_STEPS), _STEPS % 3, _STEPS % 2))
    many_categories = np.strings.add("c", (_STEPS % 300).astype(str))
    return [columns, columns | {"many": many_categories}, matrix, matrix.astype(np.float32)]


def _use_model(model: Any, X: Any) -> None:
    model.predict_proba(X)
    model.explain(X)[0]
    row = {name: values[1] for name, values in X.items()} if isinstance(X, dict) else X[1]
    model.predict_one(row)
    cw.evaluate(model, X, _LABELS)
    cw.measure_drift(model, X)


def _compile_trees(X: Any) -> None:
    for algorithm, weights in product(get_args(Algorithm), _WEIGHT_OPTIONS):
        cw.TreeClassifier(algorithm=algorithm).fit(X, _LABELS, weights)
        with create_temporary_directory() as directory:
            cw.TreeClassifier(algorithm=algorithm, work_dir=directory).fit(X, _LABELS, weights)
    cw.TreeClassifier(pruning="mdl-hybrid").fit(X, _LABELS)
    tree = cw.TreeClassifier(search="thorough", max_depth=3).fit(X, _LABELS)
    _use_model(tree, X)
    tree.get_reason_codes(X)
    tree.compute_shap_values(X)


def _compile_streams(X: Any) -> None:
    for weights in _WEIGHT_OPTIONS:
        model = cw.StreamTreeClassifier(grace_period=8, delta=0.5).fit(X, _LABELS, weights)
    _use_model(model, X)
    if isinstance(X, dict):
        model.learn_one({name: values[1] for name, values in X.items()}, _LABELS[1])
    metrics = RunningMetrics(window_size=10, max_classes=2)  # Only `clearwood stream` uses it.
    class_ids = _LABELS.astype(np.int64)
    metrics.update(class_ids, metrics.add_baseline_predictions(class_ids, class_ids), model.predict_proba(X))


def _compile_tries(X: Any) -> None:
    for variant in get_args(Variant):
        _use_model(cw.TrieClassifier(variant=variant).fit(X, _LABELS).partial_fit(X, _LABELS), X)
    cw.RelevanceSelector(k=1).fit(X, _LABELS)


def compile_kernels(report_step: Callable[[str], None]) -> None:
    steps = {"trees": _compile_trees, "stream trees": _compile_streams, "tries": _compile_tries}
    with warnings.catch_warnings(action="ignore", category=cw.DataNotice):
        for title, compile_learner in steps.items():
            report_step(f"Compiling {title}")
            for X in _make_tables():
                compile_learner(X)


if __name__ == "__main__":
    compile_kernels(lambda step: print(step, file=sys.stderr, flush=True))
