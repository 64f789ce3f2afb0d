"""Fitted trees and edge-case rows, shared by the tests of exports and explanations."""

import datetime as dt
import os

import numpy as np
import polars as pl
import pytest

import clearwood as cw

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
SPECIAL_CATEGORIES = [
    "a",
    "A",
    "a ",
    "it's",
    'say "hi"',
    "back\\slash",
    "two\nlines",
    "</script><b>",
    "${x}",
    "日本",
    "-- ;",
    "007",
]
SPECIAL_COLUMN_NAME = "a \"b\"; <i>\n'c' `é"


def make_mixed_table(n_rows, seed, unseen=()):
    """Return a table with every column type, and 10% missing values. `unseen` adds categories."""
    rng = np.random.default_rng(seed)
    X = pl.DataFrame(
        {
            "x": rng.normal(size=n_rows).round(2),
            "fine": 1 + rng.integers(0, 4, n_rows) * 2.0**-52,
            "extreme": rng.choice([-np.inf, -1e300, 3e-310, 5.5, np.inf, np.nan], n_rows),
            "select": rng.integers(-3, 4, n_rows) * 10**9,
            SPECIAL_COLUMN_NAME: rng.choice([*SPECIAL_CATEGORIES, *unseen], n_rows),
            "shop": rng.choice([f"s{number}" for number in range(90)] + list(unseen), n_rows),
            "size": rng.choice(["S", "M", "L", *unseen], n_rows),
            "code": rng.integers(0, 5 + len(unseen), n_rows),
            "rank": rng.integers(1, 4 + len(unseen), n_rows),
            "flag": rng.random(n_rows) < 0.5,
            "day": [dt.date(1969, 12, 28) + dt.timedelta(int(days)) for days in rng.integers(0, 9, n_rows)],
            "at": [
                dt.datetime(2024, 1, 1) + dt.timedelta(seconds=ticks / 2)
                for ticks in rng.integers(0, 9, n_rows)
            ],
        }
    )
    return X.with_columns(series.set(pl.Series(rng.random(n_rows) < 0.1), None) for series in X)


def make_boundary_rows(tree, X):
    """Return `X` with each float replaced by a threshold or by a double adjacent to one."""
    nodes = tree.model_.tree
    rng = np.random.default_rng(0)
    for index, series in enumerate(X):
        thresholds = nodes.threshold[(nodes.column == index) & ~np.isnan(nodes.threshold)]
        if series.dtype == pl.Float64 and len(thresholds):
            with np.errstate(over="ignore"):
                boundary_values = np.concatenate(
                    [thresholds, np.nextafter(thresholds, np.inf), np.nextafter(thresholds, -np.inf)]
                )
            X = X.with_columns(pl.Series(series.name, rng.choice(boundary_values, len(X))))
    return X


def make_deep_case():
    X = pl.DataFrame({"x": np.arange(1500.0)})
    return cw.TreeClassifier(pruning="none", criterion="gini").fit(X, np.arange(1500) % 2 == 0), X


def make_one_leaf_case():
    X = pl.DataFrame({"x": [1.0, 2.0]})
    return cw.TreeClassifier().fit(X, [7, 7]), X


def make_mixed_case(classes=("it's", "<b>\n\\", "c")):
    tree = cw.TreeClassifier(
        pruning="none",
        criterion="gini",
        categorical_features=["code"],
        ordinal_features={"size": ["S", "M", "L"], "rank": [3, 1, 2]},
    )
    tree.fit(make_mixed_table(1500, seed=0), np.random.default_rng(1).choice(classes, 1500))
    X = make_mixed_table(700, seed=2, unseen=["new"])
    assert len(tree.model_.used_feature_indices) == X.width
    return tree, X


def make_threshold_case():
    tree, X = make_mixed_case(classes=("it's", "<b>\n\\"))
    return tree.with_threshold(0.9), X


def make_edited_case():
    """Return a tree with an overridden leaf, a forced split, round thresholds and leaves without rows."""
    tree, X = make_mixed_case(classes=("it's", "<b>\n\\"))
    rows = make_mixed_table(300, seed=5)
    y = np.random.default_rng(1).choice(tree.classes_, 300)
    tree = tree.with_split(1, rows, y, column="size", threshold="M", missing="left", regrow=False)
    tree = tree.with_rounded_thresholds(rows, y, tolerance=0.1)
    leaf = int(tree.apply(X)[0])
    other_label = next(label for label in tree.classes_ if label != tree.predict(X)[0])
    assert not tree.model_.tree.counts.sum(axis=1).all()
    return tree.with_leaf_prediction(leaf, other_label), X


CASE_FACTORIES = {
    "mixed": make_mixed_case,
    "deep": make_deep_case,
    "one leaf": make_one_leaf_case,
    "threshold": make_threshold_case,
    "edited": make_edited_case,
}


@pytest.fixture(scope="session", params=list(CASE_FACTORIES))
def case(request):
    """Return a fitted tree and rows to score, with missing, unseen and boundary values."""
    tree, X = CASE_FACTORIES[request.param]()
    return tree, pl.concat([X, make_boundary_rows(tree, X)])
