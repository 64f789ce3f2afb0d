"""Small inputs on which other tree libraries fail or give wrong results."""

import copy
import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import fit_unpruned, list_nodes, make_column, make_random_table

import clearwood as cw

NAN = np.nan
INF = np.inf


def assert_predicts(tree, X, expected):
    """Assert that both `predict` and `predict_one` return the labels `expected` for the rows of `X`."""
    assert tree.predict(X).tolist() == list(expected)
    rows = X.to_dicts() if isinstance(X, pl.DataFrame) else X
    assert [tree.predict_one(row) for row in rows] == list(expected)


@pytest.mark.parametrize(
    "X",
    [
        make_column(1e-9, 2e-9, 8e-9, 9e-9),
        make_column(5e-324, 1e-323, 1.5e-323, 2e-323),
        make_column(-1.7e308, -1e308, 1e308, 1.7e308),
        make_column(1700000001, 1700000002, 1700000003, 1700000004),
        make_column(2**53 - 1, 2**53, 2**53 + 1, 2**53 + 2),
        make_column(-(2**63), -(2**63), -(2**63) + 1, 2**63 - 1),
        make_column(0, 2**64 - 2, 2**64 - 1, 2**64 - 1, dtype=np.uint64),
        make_column(1.0, 1.0, np.nextafter(1, 2), 2.0),
        make_column(1.0, 1.0, np.nextafter(np.float32(1), 2), 2.0, dtype=np.float32),
        make_column(-INF, -INF, INF, INF),
        make_column(-INF, -INF, -np.finfo(float).max, 0),
        make_column(0, 1, 2, 3, dtype="datetime64[s]"),
        make_column(0, 1, 2, 3, dtype="timedelta64[ms]"),
        make_column(*(1_700_000_000 * 10**9 + step for step in range(4)), dtype="datetime64[ns]"),
        pl.DataFrame({"at": [dt.time(9), dt.time(9, 30), dt.time(9, 30, 1), dt.time(23)]}),
        pl.DataFrame(
            {"on": [dt.date(1, 1, 1), dt.date(2020, 2, 28), dt.date(2020, 2, 29), dt.date(9999, 12, 31)]}
        ),
    ],
)
def test_split_separates_values_at_full_precision(X, tmp_path):
    fit_unpruned(X, [0, 0, 1, 1]).save(tmp_path / "m.cw")
    tree = cw.load(tmp_path / "m.cw")
    assert tree.get_n_leaves() == 2
    assert_predicts(tree, X, [0, 0, 1, 1])
    assert len(list_nodes(tree)) == 3


@pytest.mark.parametrize("scale", [1e-12, 3.0, 1e15])
def test_partition_is_invariant_to_feature_scale(scale):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = rng.integers(0, 2, 300)
    assert (fit_unpruned(X, y).apply(X) == fit_unpruned(X * scale, y).apply(X * scale)).all()


def test_temporal_thresholds_export_in_iso_format():
    days = pl.DataFrame({"day": [dt.date(2024, 1, 1), dt.date(2024, 1, 5)]})
    assert "day <= 2024-01-03:" in fit_unpruned(days, [0, 1]).export("text")
    seconds = pd.DataFrame({"at": pd.to_datetime(["2024-01-01 10:00:01", "2024-01-01 10:00:02"])})
    assert "at <= 2024-01-01T10:00:01:" in fit_unpruned(seconds, [0, 1]).export("text")


def test_value_equal_to_threshold_goes_left():
    tree = fit_unpruned(make_column(0.1, 0.2), [0, 1])
    threshold = list_nodes(tree)[0]["threshold"]
    X_near_threshold = make_column(np.nextafter(threshold, 0), threshold, np.nextafter(threshold, 1))
    assert_predicts(tree, X_near_threshold, [0, 0, 1])
    # The float32 nearest to 0.15 is greater than the float64 threshold.
    assert_predicts(tree, make_column(0.15, dtype=np.float32), [1])
    assert tree.predict_one({"x0": np.float32(0.15)}) == 1


def test_infinity_is_not_treated_as_missing(tmp_path):
    X = make_column(-INF, 4, INF, NAN)
    fit_unpruned(X, list("aaab")).save(tmp_path / "m.cw")
    assert_predicts(cw.load(tmp_path / "m.cw"), X, "aaab")


def test_split_separates_missing_from_present_values():
    tree = fit_unpruned(make_column(7, 7, 7, NAN, NAN), [0, 0, 0, 1, 1])
    assert "x0 is missing: 1" in tree.export("text")
    assert_predicts(tree, make_column(NAN, 7, -INF, INF), [1, 0, 0, 0])


@pytest.mark.parametrize("column_order", [["u", "v"], ["v", "u"]])
def test_node_counts_include_rows_with_missing_values(column_order):
    X = pd.DataFrame({"u": [NAN, NAN, 5, 6], "v": [1, 2, 1, 2]})[column_order]
    nodes = list_nodes(fit_unpruned(X, [0, 0, 1, 1]))
    assert nodes[0]["column"] == "u"
    assert [node["counts"] for node in nodes] == [[2, 2], [2, 0], [0, 2]]


def test_missing_value_unseen_in_training_goes_to_larger_child():
    assert_predicts(fit_unpruned(make_column(1, 8, 9, 10), [0, 1, 1, 1]), make_column(NAN), [1])
    assert_predicts(fit_unpruned(make_column(1, 2, 3, 10), [1, 1, 1, 0]), make_column(None), [1])


@pytest.mark.parametrize("null_values", [[NAN] * 4, [None] * 4])
@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_all_null_column_is_ignored(null_values, make_frame):
    tree = fit_unpruned(make_frame({"empty": null_values, "x": [1, 2, 3, 4]}), [0, 0, 1, 1])
    assert tree.feature_importances_.tolist() == [0, 1]
    assert tree.predict(make_frame({"empty": ["text"], "x": [4]})).tolist() == [1]


@pytest.mark.parametrize(
    "y", [[1, NAN, 1], ["a", None, "a"], ["a", NAN, "a"], pd.array([1, None, 1]), pl.Series([1, None, 1])]
)
def test_missing_label_error_reports_row_index(y):
    with pytest.raises(ValueError, match=r"missing .* in row 1,"):
        fit_unpruned(make_column(1, 2, 3), y)


def test_categories_match_by_value_not_by_code():
    tree = fit_unpruned(pd.DataFrame({"c": pd.Categorical(["a", "b", "c"])}), [0, 1, 0])
    assert tree.predict(pd.DataFrame({"c": pd.Categorical(["b"])})).tolist() == [1]
    assert_predicts(tree, pl.DataFrame({"c": ["b"]}, {"c": pl.Enum(["z", "b"])}), [1])


def test_unseen_category_goes_to_larger_child():
    tree = fit_unpruned({"c": ["a", "b", "c"]}, [0, 1, 0])
    assert_predicts(tree, pl.DataFrame({"c": ["zz", None]}), [0, 0])
    assert "c != b*: 0" in tree.export("text")


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("pruning", ["none", "auto"])
def test_high_cardinality_feature_gives_one_leaf_per_class(n_classes, pruning):
    category_codes = np.repeat(np.arange(300), 10)
    X = pl.DataFrame({"c": [f"level{code}" for code in category_codes]})
    y = category_codes % n_classes
    tree = cw.TreeClassifier(pruning=pruning).fit(X, y)
    assert tree.get_n_leaves() == n_classes
    assert_predicts(tree, X, y)


def test_columns_match_by_name():
    X, y = make_random_table(400)
    tree = fit_unpruned(X, y)
    assert (tree.predict(X.select(reversed(X.columns)).with_columns(extra=1)) == tree.predict(X)).all()
    with pytest.raises(ValueError, match="needs the column 'real'"):
        tree.predict(X.drop("real"))
    with pytest.raises(ValueError, match="needs the column 'real'"):
        tree.predict_one(X.drop("real").row(0, named=True))


@pytest.mark.parametrize("pruning", ["none", "auto", "mdl-hybrid"])
def test_unsplittable_data_gives_single_leaf(pruning):
    single_class_tree = cw.TreeClassifier(pruning=pruning).fit(make_column(1, 2, 3), list("kkk"))
    assert single_class_tree.predict_proba(make_column(1, 9)).tolist() == [[1], [1]]
    assert single_class_tree.get_n_leaves() == 1

    constant_feature_tree = cw.TreeClassifier(pruning=pruning).fit(make_column(5, 5, 5), [0, 1, 1])
    assert constant_feature_tree.get_n_leaves() == 1
    assert constant_feature_tree.get_depth() == 0

    single_row_tree = cw.TreeClassifier(pruning=pruning).fit([[1]], ["only"])
    assert single_row_tree.predict_one([2]) == "only"


def test_zero_weight_equals_dropping_row():
    X = make_column(1, 2, 5)
    y = np.array([0, 0, 1])
    expected = fit_unpruned(X[[0, 2]], y[[0, 2]]).export("json")
    assert fit_unpruned(X, y, sample_weight=[1, 0, 1]).export("json") == expected


def test_integer_weight_equals_repeating_row():
    X = make_column(1, 2, 5)
    y = np.array([0, 2, 1])
    row_indices = [0, 0, 1, 2]
    expected = fit_unpruned(X[row_indices], y[row_indices]).export("json")
    assert fit_unpruned(X, y, sample_weight=[2, 1, 1]).export("json") == expected


@pytest.mark.parametrize(
    ("sample_weight", "expected_message"),
    [([0, 0, 0], "zero"), ([1, -1, 1], "row 1"), ([1, NAN, 1], "row 1"), ([1, 1], "3 rows")],
)
def test_invalid_sample_weight_raises(sample_weight, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        fit_unpruned(make_column(1, 2, 5), np.array([0, 2, 1]), sample_weight)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_tie_between_columns_selects_first_column(n_jobs):
    x = np.random.default_rng(0).random(40_000)
    tree = fit_unpruned(np.column_stack([x, x, -x]), np.sin(30 * x) > 0, n_jobs=n_jobs)
    assert tree.feature_importances_.tolist() == [1, 0, 0]


def test_pruning_retains_split_that_changes_only_probabilities():
    y = np.concatenate([np.arange(1000) < 10, np.arange(1000) < 400])
    tree = cw.TreeClassifier().fit(np.repeat([0, 1], 1000)[:, None], y)
    assert tree.get_n_leaves() == 2
    np.testing.assert_allclose(tree.predict_proba([[0], [1]])[:, 1], [0.01, 0.40], atol=0.004)


@pytest.mark.parametrize("n_negative", [3, 100])
def test_small_leaf_probability_is_smoothed(n_negative):
    y = [0] * n_negative + [1] * 3
    assert 0.5 < cw.TreeClassifier().fit(make_column(*y), y).predict_proba([[1]])[0, 1] < 0.9


@pytest.mark.slow
def test_very_deep_tree_predicts_serializes_and_exports(tmp_path):
    X = np.arange(1500)[:, None]
    y = np.arange(1500) % 2
    tree = fit_unpruned(X, y)
    assert tree.get_depth() > 1000
    assert_predicts(tree, X, y)
    tree.save(tmp_path / "m.cw")
    for restored_tree in (copy.deepcopy(tree), pickle.loads(pickle.dumps(tree)), cw.load(tmp_path / "m.cw")):
        assert restored_tree.export("json") == tree.export("json")
    assert tree.export("text").count(" [") - 1 == 2 * 1499
