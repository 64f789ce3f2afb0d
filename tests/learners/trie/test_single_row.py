"""A trie's one-row predictions and lazy explanations, against the path for tables."""

import copy
import datetime as dt
import math
import pickle
from collections import namedtuple
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
for_each_variant = pytest.mark.parametrize("variant", ["auto", "published"])

LARGE_INTEGER = 2**60
FIRST_DAY = dt.date(2020, 1, 1)
NULL_VALUES = [None, math.nan, np.float32("nan"), pd.NA, "", "NA"]
VALUES_BY_COLUMN = {
    "real": [0.25, -math.inf, math.inf, 1, "0.75", " 0.5 ", np.float32(0.3), np.int8(1), Decimal("0.6")],
    "count": [3, 3.5, "7", np.uint64(2), 10**18, -1],
    "serial": [LARGE_INTEGER + 1, LARGE_INTEGER + 6, np.int64(LARGE_INTEGER + 9), str(LARGE_INTEGER + 4), 0],
    "color": ["red", "RED", " blue", np.str_("green"), b"red", "unseen", 7],
    "flag": [True, False, np.True_, "true", 0, 1.0],
    "size": ["small", "large", "Medium", "unseen"],
    "day": [FIRST_DAY, "2020-01-05", dt.datetime(2020, 1, 8), np.datetime64("2020-01-03")],
}


def make_table(n_rows, seed=0):
    """Return rows whose class depends on every column."""
    rng = np.random.default_rng(seed)
    levels = rng.integers(0, 10, (len(VALUES_BY_COLUMN), n_rows))
    X = pl.DataFrame(
        {
            "real": (levels[0] + rng.random(n_rows)) / 10,
            "count": levels[1],
            "serial": LARGE_INTEGER + levels[2],
            "color": np.array(["red", "green", "blue"])[levels[3] // 4],
            "flag": levels[4] > 4,
            "size": np.array(["small", "medium", "large"])[levels[5] // 4],
            "day": [FIRST_DAY + dt.timedelta(int(level)) for level in levels[6]],
        }
    )
    is_present = pl.Series(rng.random(n_rows) > 0.1)
    return X.with_columns(pl.when(is_present).then(pl.col("count", "color"))), levels.sum(axis=0) // 16


def fit_trie(**params):
    trie = cw.TrieClassifier(ordinal_features={"size": ["small", "medium", "large"]}, **params)
    return trie.fit(*make_table(600))


get_shared_trie = cache(fit_trie)


def assert_row_matches_table(trie, row):
    table = [row, row]  # A table of one row has a fast path of its own.
    assert list(trie.predict_proba_one(row).values()) == trie.predict_proba(table)[0].tolist()
    assert trie.predict_one(row) == trie.predict(table)[0]


@pytest.mark.slow
@for_each_variant
@settings(max_examples=60)
@given(
    st.fixed_dictionaries(
        {name: st.sampled_from(values + NULL_VALUES) for name, values in VALUES_BY_COLUMN.items()},
        optional={"extra": st.sampled_from([1, "text", None])},
    )
)
def test_row_prediction_matches_table_prediction(variant, row):
    assert_row_matches_table(get_shared_trie(variant=variant), row)


def test_value_at_each_bin_threshold_has_the_code_of_the_table_path():
    for mapper in get_shared_trie().model_.index.mappers:
        if mapper.is_numeric and not mapper.origin:
            values = np.concatenate([mapper.thresholds, np.nextafter(mapper.thresholds, np.inf), [np.nan]])
            expected_codes = np.empty(len(values), np.uint8)
            mapper.encode(values, expected_codes)
            assert list(map(mapper.encode_value, values.tolist())) == expected_codes.tolist()


def test_all_row_types_give_the_same_probabilities():
    trie = get_shared_trie()
    row = make_table(1, seed=1)[0].row(0, named=True)
    equivalent_rows = [
        list(row.values()),
        namedtuple("Row", row)(**row),
        pd.Series(row),
        {name.upper(): row[name] for name in reversed(row)},
    ]
    for equivalent_row in equivalent_rows:
        assert trie.predict_proba_one(equivalent_row) == trie.predict_proba_one(row)


def test_keys_match_generated_names_by_position():
    X = np.random.default_rng(0).random((200, 2))
    trie = cw.TrieClassifier().fit(X, X[:, 0] > X[:, 1])
    assert_row_matches_table(trie, {"x1": 0.9, "x2": 0.1})
    assert_row_matches_table(trie, {"x1": 0.9, "x0": 0.1})


def test_invalid_row_raises():
    trie = fit_trie(handle_unknown="error")
    row = make_table(1, seed=1)[0].row(0, named=True)
    for changes, message in [
        ({"color": "pink"}, "never saw"),
        ({"size": "huge"}, "never saw"),
        ({"real": "many"}, "many"),
        ({"real": [1]}, "lists"),
        ({"color": ["red"]}, "lists"),
    ]:
        with pytest.raises(cw.InputError, match=message):
            trie.predict_one(row | changes)
    del row["real"]
    with pytest.raises(cw.InputError, match="needs the column 'real'"):
        trie.predict_one(row)


@for_each_variant
def test_row_prediction_follows_parameters_and_new_cases(variant):
    X, y = make_table(600)
    trie = cw.TrieClassifier(variant=variant).fit(X, y > 1)
    row = X.row(0, named=True) | {"color": "pink"}
    initial_label = trie.predict_one(row)
    other_label = not initial_label
    assert trie.with_threshold(1 - 1e-12 if initial_label else 1e-12).predict_one(row) == other_label
    assert trie.set_params(class_weight={other_label: 1e12}).predict_one(row) == other_label
    assert trie.set_params(class_weight=None).predict_one(row) == initial_label
    with pytest.raises(cw.InputError, match="never saw"):
        trie.set_params(handle_unknown="error").predict_one(row)
    trie.partial_fit([row], [other_label])
    assert trie.predict_proba_one(row) == pickle.loads(pickle.dumps(trie)).predict_proba_one(row)


@pytest.mark.slow
@for_each_variant
def test_explanation_is_independent_of_block_and_access_order(variant):
    trie = get_shared_trie(variant=variant)
    queries = make_table(70, seed=1)[0]
    explanations = trie.explain(queries)
    for row in (69, 0, 32, 31, 33):
        expected = trie.explain(queries[row])[0].to_dict()
        explanation = explanations[row]
        first_case = explanation.cases[0]
        assert explanation.to_dict() == expected
        assert next(iter(explanation.cases)) is first_case


def test_lazy_cases_behave_as_a_list_and_outlive_an_update():
    trie = fit_trie()
    query = make_table(1, seed=1)[0]
    expected_cases = list(trie.explain(query)[0].cases)
    explanations = trie.explain(query)
    trie.partial_fit(query, [1])
    assert len(expected_cases) > 7
    for key in (0, 4, 5, -1, slice(3), slice(3, 7), slice(None, None, -1), slice(4, 1, -2), slice(0)):
        assert explanations[0].cases[key] == expected_cases[key]
    cases = explanations[0].cases
    assert (len(cases), cases, repr(cases)) == (len(expected_cases), expected_cases, repr(expected_cases))
    for duplicate in (copy.deepcopy(cases), pickle.loads(pickle.dumps(cases))):
        assert type(duplicate) is list
        assert duplicate == expected_cases
    with pytest.raises(IndexError):
        cases[len(cases)]
