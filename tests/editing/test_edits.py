"""Edits of a fitted tree."""

import datetime as dt
import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import WEIGHTS, list_nodes, make_random_table
from monotonic_checks import CONSTRAINTS, assert_monotonic

import clearwood as cw
from clearwood.editing.rounding import round_threshold


@pytest.fixture(scope="module")
def table():
    return make_random_table(1200)


@pytest.fixture(scope="module")
def tree(table):
    return cw.TreeClassifier(max_leaf_nodes=8).fit(*table)


def assert_counts_equal_recount(tree, X, y, weights):
    nodes = tree.model_.tree
    expected = np.zeros_like(nodes.counts)
    for row, label, weight in zip(X.to_dicts(), y, weights, strict=True):
        leaf = tree.model_.row_predictor.find_leaf(row)
        expected[[leaf, *tree.model_.list_ancestors(leaf)], label] += weight
    np.testing.assert_allclose(nodes.counts / nodes.counts[0].sum(), expected / expected[0].sum(), atol=1e-7)


def apply_random_edit(tree, X, y, weights, generator):
    node_id = int(generator.integers(len(tree.model_.tree.left)))
    column = str(generator.choice(X.columns))
    edits = [
        lambda: tree.with_split(node_id, X, y, weights, column=column),
        lambda: tree.with_split(node_id, X, y, weights, column="real", threshold=generator.normal()),
        lambda: tree.with_split(node_id, X, y, weights, column="color", categories=["c1", "c4"], regrow=True),
        lambda: tree.with_pruned_node(node_id),
        lambda: tree.with_grown_subtree(node_id, X, y, weights),
        lambda: tree.with_leaf_prediction(node_id, int(generator.integers(2))),
        lambda: tree.with_rounded_thresholds(X, y, weights),
        lambda: tree.with_refitted_leaves(X, y, weights),
    ]
    return edits[generator.integers(len(edits))]()


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("seed", range(3))
def test_random_edits_keep_counts_constraints_and_log(seed, weighting):
    generator = np.random.default_rng(seed)
    X, y = make_random_table(500, seed)
    weights = WEIGHTS[weighting](len(y))
    settings = {"max_leaf_nodes": 12} if seed else {"class_weight": "balanced", "min_samples_leaf": 0.02}
    tree = cw.TreeClassifier(monotonic_cst=CONSTRAINTS, **settings).fit(X, y, weights)
    n_edits = 0
    while n_edits < 6:
        before = tree.export("json")
        try:
            edited = apply_random_edit(tree, X, y, weights, generator)
        except cw.InputError:
            continue
        assert tree.export("json") == before
        tree = pickle.loads(pickle.dumps(edited))
        n_edits += 1
        assert f"edit_{n_edits}" in tree.model_.provenance
        assert_counts_equal_recount(tree, X, y, weights)
        assert_monotonic(tree, X, n_rows=10)


@pytest.mark.parametrize(
    "settings", [{}, {"max_leaf_nodes": 9}, {"pruning": "none"}, {"monotonic_cst": CONSTRAINTS}]
)
def test_refit_on_training_rows_changes_no_probability(table, settings):
    tree = cw.TreeClassifier(**settings).fit(*table)
    tolerance = (
        0.05 if "monotonic_cst" in settings else 1e-12
    )  # Leaves that pooling merged are smoothed anew.
    refitted = tree.with_refitted_leaves(*table)
    np.testing.assert_allclose(refitted.predict_proba(table[0]), tree.predict_proba(table[0]), atol=tolerance)


def test_candidates_equal_stumps_of_single_columns(tree, table):
    X, y = table
    candidates = tree.find_candidate_splits(0, X, y)
    assert candidates["score"].is_sorted(descending=True)
    assert set(candidates["column"]) >= set(X.columns) - {"shop"}
    for row in candidates.filter(pl.col("column") != "shop").to_dicts():
        stump = cw.TreeClassifier(max_depth=1, pruning="none", include_features=[row["column"]]).fit(X, y)
        counts = stump.model_.tree.counts
        assert (row["left_rows"], row["left_rate"]) == (counts[1].sum(), counts[1, 1] / counts[1].sum())
        assert row["gain"] == pytest.approx(stump.model_.tree.gain[0])


@pytest.mark.parametrize(
    ("column", "threshold", "typed_threshold"),
    [
        ("real", "0.25", 0.25),
        ("big", 2**62 + 101, 2**62 + 101),
        ("when", "2020-01-02 03:00", dt.datetime(2020, 1, 2, 3)),
    ],
)
def test_threshold_is_read_as_cell(tree, table, column, threshold, typed_threshold):
    X, y = table
    edited = tree.with_split(0, X, y, column=column, threshold=threshold, missing="right")
    assert edited.model_.tree.counts[1].sum() == (X[column] <= typed_threshold).sum()
    assert edited.get_n_leaves() <= 8


def test_new_threshold_keeps_reachable_subtrees():
    X = {"x": np.arange(300)}
    y = (np.arange(300) >= 100) & (np.arange(300) < 250)
    tree = cw.TreeClassifier().fit(X, y)
    assert [node.get("threshold") for node in list_nodes(tree)] == [99.5, None, 249.5, None, None]
    assert tree.with_split(0, X, y, column="x", threshold=90).get_n_leaves() == 3
    assert tree.with_split(0, X, y, column="x", threshold=260).get_n_leaves() == 2


def test_categories_of_right_branch_keep_predictions():
    X = pl.DataFrame({"color": ["red", "green", "blue"] * 40, "x": np.arange(120) % 40})
    y = np.where(X["color"] == "red", True, X["x"] > 33)
    tree = cw.TreeClassifier().fit(X, y)
    assert tree.with_split(0, X, y, column="color", categories=["green", "blue"]).score(X, y) == 1


def test_unused_categorical_column_can_be_split():
    X = pl.DataFrame({"x": np.arange(60), "color": ["red", "green", "blue"] * 20})
    y = np.arange(60) < 30
    tree = cw.TreeClassifier().fit(X, y)
    edited = tree.with_split(1, X, y, column="color", categories="red")
    assert "color = red" in edited.export("text")
    assert edited.with_pruned_node(1).model_.schema.columns[1].categories == ()


def test_edits_take_arrays():
    X = np.random.default_rng(0).random((200, 3)).astype(np.float32)
    y = X[:, 0] > 0.52
    edited = cw.TreeClassifier().fit(X, y).with_split(0, X, y, column=1, threshold=0.5)
    assert edited.score(X, y) == 1
    assert edited.model_.tree.column[:3].tolist() == [1, 0, 0]


def test_override_survives_refit_threshold_and_saving(tree, table, tmp_path):
    X, y = table
    leaves = tree.apply(X)
    label = 1 - tree.predict(X)[0]
    tree.with_leaf_prediction(leaves[0], label).with_refitted_leaves(X, y).save(tmp_path / "model.cw")
    for threshold in (0.01, 0.99):
        loaded = cw.load(tmp_path / "model.cw").with_threshold(threshold)
        assert (loaded.predict(X)[leaves == leaves[0]] == label).all()


def test_edit_that_breaks_constraint_is_refused():
    X = {"debt": np.arange(300)}
    y = (np.arange(300) > 100) & (np.arange(300) < 280)
    tree = cw.TreeClassifier(monotonic_cst={"debt": 1}).fit(X, y)
    with pytest.raises(cw.InputError, match="breaks monotonic_cst"):
        tree.with_split(2, X, y, column="debt", threshold=279)
    with pytest.raises(cw.InputError, match="would break monotonic_cst"):
        tree.with_leaf_prediction(1, True).with_leaf_prediction(2, False)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tree, X, y: tree.with_pruned_node(99), "no node 99"),
        (lambda tree, X, y: tree.with_pruned_node(14), "leaf already"),
        (lambda tree, X, y: tree.with_leaf_prediction(0, 1), "not a leaf"),
        (lambda tree, X, y: tree.with_leaf_prediction(14, "bad"), "classes are"),
        (lambda tree, X, y: tree.with_split(0, X, y, column="reel"), "reel"),
        (lambda tree, X, y: tree.with_split(0, X, y, column="runs", threshold=99), "same way"),
        (lambda tree, X, y: tree.with_split(0, X, y, column="real", threshold="high"), "high"),
        (lambda tree, X, y: tree.with_split(0, X, y, column="real", categories=["a"]), "takes a threshold"),
        (lambda tree, X, y: tree.with_split(0, X, y, column="color", threshold=1), "takes categories"),
        (lambda tree, X, y: tree.with_split(0, X, y, column="color", categories=["c9"]), "no category 'c9'"),
        (lambda tree, X, y: tree.with_split(0, X, y, column="color", categories=[]), "at least one"),
        (lambda tree, X, y: tree.with_refitted_leaves(X, y + 1), "model's classes"),
        (lambda tree, X, y: tree.with_rounded_thresholds(X, y, tolerance=5), "tolerance"),
    ],
)
def test_invalid_edit_raises(tree, table, edit, message):
    with pytest.raises(cw.InputError, match=message):
        edit(tree, *table)


@pytest.mark.parametrize(
    ("threshold", "tolerance", "expected"),
    [
        (49_870.5, 0.01, 50_000),
        (43_210.5, 0.01, 43_000),
        (43_210.5, 0, 43_210),
        (-120.5, 0.01, 0),
        (99_990.5, 0.01, 99_000),
    ],
)
def test_threshold_is_roundest_within_tolerance(threshold, tolerance, expected):
    values = np.arange(-1000.0, 100_000)
    assert round_threshold(threshold, values, np.ones(len(values), np.int64), tolerance) == expected


def test_command_prints_scores_and_saves_log(cli):
    X, y = cw.datasets.agrawal(2000)
    X.with_columns(y).write_csv("loans.csv")
    cli("train", "loans.csv", "-t", y.name, "-o", "v1.cw", "--max-leaf-nodes", 8, "--monotonic-cst", "loan=1")
    assert "salary <=" in cli("edit", "v1.cw", "loans.csv", "--candidates", 0).out
    result = cli(
        "edit", "v1.cw", "loans.csv", "--split", "0:salary<=50,000", "--round", "-o", "v2.cw", "--json"
    )
    scores = json.loads(result.out)
    assert scores["before"]["accuracy"] == pytest.approx(cw.load("v1.cw").score(X, y))
    assert scores["after"]["accuracy"] == pytest.approx(cw.load("v2.cw").score(X, y))
    cli("report", "v2.cw", "-o", "report.html")
    assert "Split node 0 at salary &lt;= 50000" in Path("report.html").read_text()
    assert "Before" in cli("edit", "v2.cw", "loans.csv", "--prune", 0).out
    assert "left branch" in cli("edit", "v2.cw", "loans.csv", "--split", "0:age>=40").err


def test_edits_keep_min_samples_leaf():
    X = {"x": np.arange(1000) + 0.5}
    y = (X["x"] > 101) & (X["x"] < 400)
    tree = cw.TreeClassifier(min_samples_leaf=101).fit(X, y)
    assert tree.with_rounded_thresholds(X, y).model_.tree.counts.sum(axis=1).min() == 101
    with pytest.raises(cw.InputError, match="leaf 4 breaks min_samples_leaf"):
        tree.with_split(0, X, y, column="x", threshold=110)


def test_override_appears_in_text_and_explanation(tree, table):
    X, _ = table
    edited = tree.with_leaf_prediction(tree.apply(X)[0], 1 - tree.predict(X)[0])
    assert edited.export("text").count("prediction set by an edit") == 1
    assert "An edit" in edited.explain(X)[0].decision_note


@pytest.fixture(scope="module")
def table_with_unused_columns():
    return pl.DataFrame(
        {
            "size": pl.Series(["small", "medium", "large"] * 40, dtype=pl.Enum(["small", "medium", "large"])),
            "color": ["red", "green", "blue", "-999", "red"] * 24,
            "amount": [1, 2] * 60,
            "label": ["no", "yes"] * 60,
        }
    )


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
def test_unused_ordinal_column_keeps_its_order_for_edits_on_text(table_with_unused_columns, tmp_path):
    table_with_unused_columns.write_csv(tmp_path / "table.csv")
    frame = table_with_unused_columns.to_pandas()
    frame["size"] = frame["size"].cat.as_ordered()
    tree = cw.TreeClassifier().fit(frame, "label")
    edited = tree.with_split(1, tmp_path / "table.csv", "label", column="size", threshold="medium")
    leaves = edited.apply({"size": ["small", "medium", "large"], "amount": [1, 1, 1]})
    assert leaves[0] == leaves[1] != leaves[2]


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
@pytest.mark.parametrize("header", ["same", "uppercase", "absent"])
def test_categories_of_unused_column_are_read_as_in_training(header, table_with_unused_columns, tmp_path):
    path = tmp_path / "table.csv"
    table_with_unused_columns.write_csv(path)
    tree = cw.TreeClassifier().fit(cw.Source(path, missing=["-999"]), "label")
    frame = table_with_unused_columns.rename(str.upper if header == "uppercase" else str)
    frame.write_csv(path, include_header=header != "absent")
    edited = tree.with_split(1, path, "label", column="color", categories=["red"])
    assert edited.model_.schema.columns[1].categories == ("blue", "green", "red")
