"""The scores of `get_rules` equal a recount. tests/export/test_sql.py runs its SQL clauses."""

import json

import numpy as np
import polars as pl
import pytest
from explain.oracles import iter_adjusted_trees
from helpers import WEIGHTS, fit_unpruned, make_random_table
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")


def approximate_ratio(numerator, denominator):
    return pytest.approx(numerator / denominator) if denominator else None


@pytest.mark.slow
@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    n_classes=st.integers(2, 3),
    label=st.sampled_from([None, 0, 1]),
    weight_name=st.sampled_from(list(WEIGHTS)),
)
def test_held_out_scores_equal_recount(seed, n_classes, label, weight_name):
    tree = fit_unpruned(*make_random_table(300, seed, n_classes), criterion="gini", max_leaf_nodes=20)
    X, y = make_random_table(60, seed + 1, n_classes=3)  # A tree with two classes never saw the third.
    weights = WEIGHTS[weight_name](60)
    rules = tree.get_rules(X, y, label=label, sample_weight=weights)
    assert rules.height == tree.get_n_leaves()
    leaves = tree.apply(X)
    for (rule_label,), group in rules.group_by("label"):
        assert group["precision"].is_sorted(descending=True, nulls_last=True)
        class_weights = weights * (y == rule_label)
        is_covered = np.zeros(60, bool)
        for rule in group.iter_rows(named=True):
            is_selected = leaves == rule["leaf"]
            is_covered |= is_selected
            rows = weights[is_selected].sum()
            true_positives = class_weights[is_selected].sum()
            assert rule_label == (rule["prediction"] if label is None else label)
            assert set(tree.predict(X)[is_selected]) <= {rule["prediction"]}
            assert rule["rows"] == pytest.approx(rows)
            assert rule["precision"] == approximate_ratio(true_positives, rows)
            assert rule["lift"] == approximate_ratio(
                true_positives * weights.sum(), rows * class_weights.sum()
            )
            assert rule["recall"] == approximate_ratio(true_positives, class_weights.sum())
            assert rule["cumulative_recall"] == approximate_ratio(
                class_weights[is_covered].sum(), class_weights.sum()
            )


def test_default_scores_are_those_of_training_rows():
    X, y = make_random_table(500, n_classes=3)
    tree = cw.TreeClassifier().fit(X, y)
    rules = tree.get_rules()
    assert_frame_equal(rules, tree.get_rules(X, y))
    for leaf, condition in rules.select("leaf", "condition").rows():
        assert any(
            line.startswith(f"if {condition} then") and f"[leaf {leaf}," in line
            for line in tree.export("rules").splitlines()
        )


def test_min_precision_keeps_a_prefix_and_drops_leaves_without_rows():
    _, tree = iter_adjusted_trees(fit_unpruned(*make_random_table(300)), seed=0)
    rules = tree.get_rules(label=1)
    assert rules["precision"].null_count() == (rules["rows"] == 0).sum() > 0
    for min_precision in (0, 0.5):
        n_rules = (rules["precision"] >= min_precision).sum()
        assert_frame_equal(tree.get_rules(label=1, min_precision=min_precision), rules[:n_rules])


def test_stream_tree_has_rules():
    X, y = cw.datasets.agrawal(3000)
    tree = cw.StreamTreeClassifier().fit(X, y)
    rules = tree.get_rules(X, y, label="A").filter(pl.col("rows") > 0).sort("leaf")
    assert rules["rows"].to_list() == np.unique_counts(tree.apply(X)).counts.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "fraud"}, "names 'fraud', but the classes are 0, 1"),
        ({"min_precision": 50}, "min_precision must be a number from 0 to 1"),
        ({"dialect": "postgre"}, "Did you mean 'postgres'"),
        ({"y": [0, 1]}, "require held-out rows"),
    ],
)
def test_invalid_option_raises(options, message):
    with pytest.raises(cw.InputError, match=message):
        fit_unpruned({"x": [1, 2]}, [0, 1]).get_rules(**options)


def test_command_prints_and_writes_the_same_rules(cli):
    rows = pl.DataFrame({"x": [1, 2, 3, 4], "fraud": [0, 0, 0, 1]})
    tree = fit_unpruned(rows, "fraud")
    tree.save("model.cw")
    rows[1:].write_csv("test.csv")
    expected = tree.get_rules(rows[1:], label=1, dialect="duckdb")
    args = "rules", "model.cw", "test.csv", "--label", 1, "--dialect", "duckdb"
    assert cli(*args, "-o", "rules.parquet").code == 0
    assert_frame_equal(pl.read_parquet("rules.parquet"), expected)
    assert json.loads(cli(*args, "--json").out) == expected.to_dicts()
    assert cli(*args).out.splitlines()[1].split()[3:] == ["1", "100.0%", "3.00", "100.0%", "x", ">", "3.5"]
    assert "x <= 3.5" in cli("rules", "model.cw").out
    assert "is also an input" in cli(*args, "-o", "test.csv").err
    rows[:2].write_csv("test.csv")
    assert cli(*args, "--min-precision", 0.5).out == "No rule has a precision of at least 0.5.\n"
