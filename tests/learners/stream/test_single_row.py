"""`learn_one` and `predict_one` on awkward values, against the path for tables."""

import datetime as dt
import math
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")

LARGE_INTEGER = 2**60
FIRST_DAY = dt.date(2020, 1, 1)
FIRST_TIME = dt.datetime(1969, 12, 31, 23, 59, 55, 5)
ROLES = {"ordinal_features": {"size": ["small", "medium", "large"]}, "ignore_features": ["note"]}
# By column: the types in which a row may hold its value.
CONVERTERS = {
    "real": [float, np.float64, np.float32, str, Decimal],
    "count": [int, float, np.int8, str],
    "serial": [int, np.int64, str],
    "color": [str, np.str_, str.upper, " {} ".format],
    "flag": [bool, np.bool_],
    "size": [str, np.str_],
    "day": [lambda day: day, str, np.datetime64],
    "time": [lambda time: time, str, np.datetime64],
    "user": [str],
    "note": [str],
}
NULL_VALUES = [None, math.nan, np.float32("nan"), pd.NA, "NA"]


def make_table(n_rows, seed):
    """Return rows with missing values, late categories and an id, whose class depends on most columns."""
    rng = np.random.default_rng(seed)
    levels = rng.integers(0, 10, (8, n_rows))
    X = pl.DataFrame(
        {
            "real": levels[0] / 8,
            "count": levels[1],
            "serial": LARGE_INTEGER + levels[2],
            "color": [f"color{level + row // 100}" for row, level in enumerate(levels[3])],
            "flag": levels[4] > 4,
            "size": np.array(["small", "medium", "large"])[levels[5] // 4],
            "day": [FIRST_DAY + dt.timedelta(int(level)) for level in levels[6]],
            "time": [FIRST_TIME + dt.timedelta(seconds=int(level)) for level in levels[7]],
            "user": [f"user{seed}-{row}" for row in range(n_rows)],
            "note": ["text"] * n_rows,
        }
    )
    masked_columns = [
        pl.when(pl.Series(rng.random(n_rows) > 0.05) | (pl.int_range(n_rows) == 0)).then(name)
        for name in X.columns
    ]
    return X.select(masked_columns), (levels.sum(axis=0) // 16).tolist()


def vary_row(row, rng):
    """Return `row` with its keys shuffled, and with some values in another type or absent if missing."""
    varied_row = {}
    for name in rng.permutation(list(row)).tolist():
        value = row[name]
        if value is not None:
            converters = CONVERTERS[name]
            varied_row[name] = converters[rng.integers(len(converters))](value)
        elif rng.random() < 0.7:
            varied_row[name] = NULL_VALUES[rng.integers(len(NULL_VALUES))]
    return varied_row


def make_tree():
    return cw.StreamTreeClassifier(grace_period=8, delta=0.5, **ROLES)


@pytest.mark.slow
@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([list(CONVERTERS), ["real", "count"], ["color", "real"]]))
def test_rows_learn_the_same_tree_as_a_table(seed, names):
    X, y = make_table(500, seed)
    X = X.select(names)
    roles = ROLES if "size" in names else {}
    expected_tree, tree = (cw.StreamTreeClassifier(grace_period=8, delta=0.5, **roles) for _ in range(2))
    expected_predictions = expected_tree.test_then_train(X, y).tolist()
    assert expected_tree.get_n_leaves() > 1

    rng = np.random.default_rng(seed)
    predictions = []
    for index, (row, label) in enumerate(zip(X.to_dicts(), y, strict=True)):
        # A category is stored as it was first written, so rows vary only in the other columns.
        varied_row = vary_row(row, rng) | {name: row[name] for name in names if name == "color"}
        equivalent_row = [row, varied_row, tuple(row.values())][rng.integers(3) if index else 0]
        predictions.append(tree.predict_one(equivalent_row))
        tree.learn_one(equivalent_row, label)
    assert predictions == expected_predictions
    assert tree.export("json") == expected_tree.export("json")


@pytest.mark.slow
@settings(max_examples=6)
@given(st.integers(0, 1000))
def test_row_probabilities_match_table_probabilities(seed):
    tree = make_tree().fit(*make_table(500, seed))
    queries = make_table(800, seed + 1)[0][::8]  # The last rows have unseen categories.
    rng = np.random.default_rng(seed)
    for row, expected in zip(queries.to_dicts(), tree.predict_proba(queries).tolist(), strict=True):
        for equivalent_row in (row, vary_row(row, rng), vary_row(row, rng) | {"extra": 1}):
            assert list(tree.predict_proba_one(equivalent_row).values()) == expected


@pytest.mark.slow
def test_rows_and_tables_can_alternate_with_changes_of_parameters():
    X, y = make_table(900, seed=0)
    expected_tree, tree = make_tree(), make_tree()
    for start, memory_limit in zip(range(0, 900, 150), ["1GB", "150kB", "1GB"] * 2, strict=True):
        middle = start + 75
        stop = start + 150
        expected_tree.set_params(memory_limit=memory_limit).partial_fit(X[start:stop], y[start:stop])
        tree.set_params(memory_limit=memory_limit).partial_fit(X[start : start + 5], y[start : start + 5])
        for row in range(start + 5, stop):
            if row == middle:
                tree.partial_fit(X[row], [y[row]])
            else:
                tree.learn_one(X.row(row, named=True), y[row])
    assert tree.export("json") == expected_tree.export("json")
    row = X.row(0, named=True)
    assert pickle.loads(pickle.dumps(tree)).predict_proba_one(row) == tree.predict_proba_one(row)


def test_invalid_row_is_not_learned_and_leaves_no_value_behind():
    X, y = make_table(200, seed=0)
    tree = make_tree().fit(X, y)
    expected_export = tree.export("json")
    expected_probabilities = tree.predict_proba_one({})
    for changes in ({"real": "many"}, {"real": [1]}, {"color": ["red"]}):
        with pytest.raises(cw.InputError):
            tree.learn_one(X.row(0, named=True) | changes, y[0])
        assert tree.predict_proba_one({}) == expected_probabilities
    assert tree.export("json") == expected_export
