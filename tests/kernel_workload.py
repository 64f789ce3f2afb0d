"""Tiny fits of every method, quick enough to run with the JIT disabled. Prints their predictions."""

import json
import tempfile
import warnings

from helpers import make_random_table

import clearwood as cw


def compute_probabilities():
    X, y = make_random_table(120, n_classes=3)
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        estimators = [
            cw.TreeClassifier(),
            cw.TreeClassifier(algorithm="sliq", pruning="mdl-hybrid"),
            cw.TreeClassifier(work_dir=directory, algorithm="sprint", pruning="none"),
            cw.StreamTreeClassifier(grace_period=8, delta=0.5),
            cw.StreamTreeClassifier(split_rule="efdt", grace_period=8, delta=0.5),
            cw.TrieClassifier(),
            cw.TrieClassifier(variant="published"),
        ]
        probabilities = [estimator.fit(X, y).predict_proba(X[:20]).tolist() for estimator in estimators]
        X, y = make_random_table(400, n_classes=3)  # Only a column with over 255 values is binned.
        tree = cw.TreeClassifier(algorithm="histogram", pruning="none", max_depth=3).fit(X, y)
        return [*probabilities, tree.predict_proba(X[:20]).tolist()]


if __name__ == "__main__":
    print(json.dumps(compute_probabilities()))
