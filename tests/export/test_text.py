"""The text and the rules are readable, and evaluating them reproduces `predict`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from export.interpreter import assert_exports_predict
from helpers import fit_unpruned, make_column, make_random_table
from hypothesis import given
from hypothesis import strategies as st

import clearwood as cw
from clearwood.learners.base import Model
from clearwood.learners.batch.model import TreeModel

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
FIXTURES = Path(__file__).parents[1] / "serialization" / "fixtures"
SIZES = ["S", "M", "L", "XL"]
COLUMN_NAMES = ["amount", "count", "color", "shop", "size", "flag"]


def make_table(rng, n_rows, null_columns, unseen=()):
    X = pl.DataFrame(
        {
            "amount": rng.normal(size=n_rows).round(1),
            "count": rng.integers(0, 5, n_rows),
            "color": rng.choice(["red", "and", "dark*", *unseen], n_rows),
            "shop": rng.choice([*"abcdefgh", *unseen], n_rows),
            "size": rng.choice([*SIZES, *unseen], n_rows),
            "flag": rng.random(n_rows) < 0.5,
        }
    )
    return X.with_columns(X[name].set(pl.Series(rng.random(n_rows) < 0.2), None) for name in null_columns)


def fit_random_tree(learner, X, rng):
    y = rng.integers(0, rng.integers(2, 4), len(X))
    if learner == "stream":
        params = {"split_rule": "vfdt", "grace_period": 10, "tau": 1.0, "delta": 0.5}
        return cw.StreamTreeClassifier(ordinal_features={"size": SIZES}, **params).fit(X, y)
    class_weight = {0: 9} if learner == "weighted" else None
    return fit_unpruned(X, y, criterion="gini", class_weight=class_weight, ordinal_features={"size": SIZES})


def list_conditions(tree):
    lines = tree.export("text").splitlines()
    return [line.split("if ", 1)[1].split(":")[0] for line in lines if line.startswith(("if ", "|"))]


@pytest.mark.slow
@given(
    learner=st.sampled_from(["batch", "weighted", "stream"]),
    seed=st.integers(0, 2**32),
    null_columns=st.sets(st.sampled_from(COLUMN_NAMES)),
)
def test_text_and_rules_predict_with_missing_and_unseen_values(learner, seed, null_columns):
    rng = np.random.default_rng(seed)
    tree = fit_random_tree(learner, make_table(rng, 150, sorted(null_columns)), rng)
    assert tree.get_n_leaves() > 1
    assert_exports_predict(tree, make_table(rng, 150, COLUMN_NAMES, unseen=["new"]))
    for condition in list_conditions(tree):
        assert "missing" not in condition or null_columns.intersection(condition.split())


@pytest.mark.slow
def test_text_and_rules_predict_on_edge_cases(case):
    tree, X = case
    # A reader matches an alias, such as "A" for "a", with its category.
    columns = tree.model_.schema.columns
    X = X.with_columns(X[column.name].replace(column.aliases) for column in columns if column.aliases)
    assert_exports_predict(tree, X[::10])


def test_format_1_model_states_missing_values_in_every_column():
    tree = cw.load(FIXTURES / "tree.cw")
    X = pl.read_csv(FIXTURES / "rows.csv", try_parse_dates=True)
    rng = np.random.default_rng(0)
    assert tree.model_.schema.non_null_columns == frozenset()
    assert_exports_predict(
        tree, X.with_columns(column.set(pl.Series(rng.random(len(X)) < 0.3), None) for column in X)
    )


def test_conditions_use_the_shorter_list_given_the_path():
    counts = {"a": [9, 0], "b": [8, 1], "c": [7, 2], "d": [7, 2], "e": [0, 20]}
    rows = [
        (name, label) for name in counts for label, count in enumerate(counts[name]) for _ in range(count)
    ]
    names, y = zip(*rows, strict=True)
    tree = fit_unpruned({"shop": names}, y, criterion="gini", max_leaf_nodes=4)
    assert sorted(list_conditions(tree)) == sorted(
        ["shop = e", "shop != e*", "shop in {a, b}", "shop in {c, d}*", "shop = a", "shop = b"]
    )


def test_legend_lists_categories_that_no_condition_names():
    contracts = ["monthly"] * 5 + ["annual", "biennial"]
    tree = fit_unpruned({"contract": contracts}, [1] * 5 + [0, 0])
    assert list_conditions(tree) == ["contract != monthly", "contract = monthly*"]
    assert "contract has the known categories {annual, biennial, monthly}" in tree.export("text")


def test_missing_is_stated_if_its_branch_differs_from_that_of_unseen_categories():
    tree = fit_unpruned({"car": ["van", "van", "bus"]}, [0, 0, 1])
    model = tree.model_
    tree.model_ = TreeModel(
        model.schema, replace(model.tree, missing_left=model.tree.left >= 0), model.parameters
    )
    assert list_conditions(tree) == ["car = bus or missing", "car = van*"]
    assert_exports_predict(tree, pl.DataFrame({"car": ["van", "bus", "new", None]}))


def test_only_column_with_missing_values_states_them():
    X = {"age": [1, 2, 3, 4, 5, 6, 7, 7, 7], "debt": [1, 1, 1, 1, 1, 1, 1, 9, None]}
    tree = fit_unpruned(X, [0, 0, 1, 1, 1, 0, 0, 1, 1], criterion="gini")
    assert sorted(list_conditions(tree)) == sorted(
        ["age <= 2.5", "age > 2.5*", "2.5 < age <= 5.5", "age > 5.5*", "debt <= 5", "debt > 5 or missing"]
    )


@pytest.mark.parametrize("format_name", ["text", "rules", "svg", "dot"])
def test_every_node_shows_rate_of_positive_class(format_name, monkeypatch):
    tree = fit_unpruned({"age": [1, 2, 3, 4]}, ["no", "no", "no", "yes"])
    probabilities = tree.predict_proba({"age": [1]})[0]
    output = tree.export(format_name)
    assert f"yes: 0.0% observed, {probabilities[1]:.1%} smoothed" in output
    assert "leaf 1" in output
    assert "no: " not in output
    assert output.count("* marks the branch") == 1
    monkeypatch.setattr(Model, "positive_class_index", 0)
    output = tree.export(format_name)
    assert f"no: 100.0% observed, {probabilities[0]:.1%} smoothed" in output
    assert "yes: " not in output


def test_node_shows_rate_of_its_prediction_with_three_classes():
    text = fit_unpruned({"age": [1, 2, 3]}, list("abc")).export("text")
    assert all(f"{label}: 100.0% observed" in text for label in "abc")


def test_text_predicts_for_every_column_type():
    X, y = make_random_table(500, n_classes=3)
    assert_exports_predict(fit_unpruned(X, y), pl.concat([X, make_random_table(300, seed=1)[0]]))


def test_thresholds_round_trip():
    X = pl.DataFrame({"x": [0.001, 0.002, 0.003, 0.004, float(np.nextafter(0.004, 1))]})
    assert_exports_predict(fit_unpruned(X, [0, 1, 0, 1, 0]), X)


def test_special_characters_are_quoted():
    values = ["a, b", "missing", "x}", '"', "line\nbreak", "\x1b[31m", "7", "", " ", "日本", "\u2028", "true"]
    X = pl.DataFrame({"odd: name\n": values * 2}).cast(pl.Categorical)
    tree = fit_unpruned(X, X.to_series())
    assert_exports_predict(tree, X)
    assert "\x1b" not in tree.export("text")


def test_ordinal_column_lists_its_order():
    sizes = ["small", "medium", "large"]
    tree = fit_unpruned({"size": sizes}, [0, 0, 1], ordinal_features={"size": sizes})
    assert list_conditions(tree) == ["size <= medium*", "size = large"]
    order = "size is ordered: small < medium < large (any other value counts as missing)"
    assert order in tree.export("text").splitlines()
    assert tree.predict({"size": ["large", "huge"]}).tolist() == [1, 0]
    assert [tree.predict_one([size]) for size in ("large", "huge")] == [1, 0]


def test_max_depth_summarizes_deeper_splits():
    text = fit_unpruned(make_column(1, 2, 3, 4), [0, 1, 0, 1]).export("text", max_depth=1)
    assert text.count("if x0") == 2
    assert "more splits" in text


def test_unknown_format_suggests_closest_match():
    with pytest.raises(ValueError, match="Did you mean 'json'"):
        fit_unpruned(make_column(1), [0]).export("jsn")


@pytest.mark.slow
def test_trie_states_shorter_list_and_positive_class():
    colors = ["red"] * 300 + ["blue", "green", "gray"] * 100
    y = ["yes" if color == "red" else "no" for color in colors]
    X = {"color": colors, "noise": np.random.default_rng(0).random(600)}
    lines = cw.TrieClassifier().fit(X, y).export("text", max_depth=1).splitlines()
    assert sorted(lines[-2:]) == ["color != red: yes 0.0% (300 rows)", "color = red: yes 100.0% (300 rows)"]
