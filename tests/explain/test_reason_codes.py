"""Reason codes are the columns on a row's path that raised the probability of the positive class."""

import io
from collections import Counter

import numpy as np
import polars as pl
import pytest
from explain.oracles import compute_expectation, iter_adjusted_trees, list_left_branches
from helpers import fit_unpruned, make_random_table
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")


def make_loans():
    """The default rate is 10%, plus 50 points for a high debt and 30 for renting."""
    rows = [
        (debt, home, "bad" if index < 10 + 50 * (debt > 5) + 30 * (home == "rent") else "good")
        for debt in (1, 9)
        for home in ("own", "rent")
        for index in range(100)
    ]
    return pl.DataFrame(rows, ["debt", "home", "outcome"], orient="row")


@pytest.fixture(scope="module")
def loan_tree():
    return fit_unpruned(make_loans(), "outcome", pos_label="bad")


def list_raising_columns(estimator, row, class_index):
    tree = estimator.model_.tree
    goes_left = list_left_branches(estimator, row)
    contributions = Counter()
    node = 0
    while tree.left[node] >= 0:
        child = tree.left[node] + (not goes_left[node])
        change = compute_expectation(tree, child) - compute_expectation(tree, node)
        contributions[estimator.feature_names_in_[tree.column[node]]] += change[class_index]
        node = child
    return [name for name, contribution in contributions.most_common() if contribution > 1e-12]


@pytest.mark.slow
@settings(max_examples=20)
@given(seed=st.integers(0, 10**6), n_classes=st.integers(2, 3), n_reasons=st.integers(1, 9))
def test_reasons_name_the_columns_that_raised_the_probability(seed, n_classes, n_reasons):
    X, y = make_random_table(300, seed, n_classes)
    fitted = fit_unpruned(X, y, criterion="gini", max_leaf_nodes=30, pos_label=seed % 2)
    X = make_random_table(15, seed + 1)[0]
    for tree in iter_adjusted_trees(fitted, seed):
        reason_rows = tree.get_reason_codes(X, n_reasons).rows()
        for row, label, reasons in zip(X.to_dicts(), tree.predict(X), reason_rows, strict=True):
            names = list_raising_columns(tree, list(row.values()), seed % 2 if n_classes == 2 else label)
            for name, reason in zip([*names, *[None] * n_reasons], reasons, strict=False):
                if name is None:
                    assert reason is None
                else:
                    assert name in reason.split()
                    assert (reason == f"{name} is missing") == (row[name] is None)


def test_reasons_omit_favorable_conditions(loan_tree):
    X = {"debt": [9, 9, 1, 1], "home": ["rent", "own", "rent", "own"]}
    assert loan_tree.get_reason_codes(X, n_reasons=3).to_dict(as_series=False) == {
        "reason_1": ["debt > 5", "debt > 5", "home = rent", None],
        "reason_2": ["home = rent", None, None, None],
        "reason_3": [None] * 4,
    }
    assert loan_tree.get_reason_codes(X).schema == {f"reason_{rank}": pl.String for rank in range(1, 5)}


def test_reason_states_missing_and_unseen_values():
    X = {"plan": ["a"] * 9 + ["b"] * 2}
    tree = fit_unpruned(X, X["plan"])
    rows = {"plan": ["a", "b", "new", None]}
    reasons = {
        label: tree.set_params(pos_label=label).fit(X, X["plan"]).get_reason_codes(rows, 1)["reason_1"]
        for label in "ab"
    }
    merged = reasons["a"].fill_null(reasons["b"])
    assert merged.to_list() == ["plan = a", "plan = b", "plan is unseen", "plan is missing"]


@pytest.mark.parametrize("order", ["C", "F"])
def test_matrix_gives_the_reasons_of_its_columns(order):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 40))
    y = X[:, 0] + X[:, 7] + X[:, 39] > 0
    X[20_000:][rng.random((10_000, 40)) < 0.2] = np.nan
    tree = cw.TreeClassifier(max_depth=5).fit(X[-3000:], y[-3000:])
    reasons = tree.get_reason_codes(np.asarray(X, order=order))
    assert_frame_equal(reasons[-100:], tree.get_reason_codes(X[-100:]))
    assert reasons["reason_1"].str.ends_with("is missing").any()
    assert_frame_equal(reasons, tree.get_reason_codes(pl.DataFrame(X, [f"x{index}" for index in range(40)])))


@pytest.mark.slow
def test_large_table_gives_the_reasons_of_its_parts():
    rng = np.random.default_rng(0)
    X = pl.from_numpy(rng.normal(size=(1000, 3)), ["a", "b", "name_longer_than_a_string_view"])
    tree = cw.TreeClassifier().fit(X, X.sum_horizontal() > 0)
    expected = pl.concat([tree.get_reason_codes(X)] * 150)
    assert tree.get_reason_codes(pl.concat([X] * 150)).equals(expected)


def test_explanation_separates_favorable_conditions(loan_tree):
    explanation = loan_tree.explain({"debt": 9, "home": "own"})
    assert explanation.prediction == "bad"
    because, despite = str(explanation).split("Because:")[1].split("Despite:")
    assert "debt > 5" in because
    assert "home" not in because
    assert "home = own" in despite


def test_step_contributions_sum_to_probability(case):
    tree, X = case
    for explanation in tree.explain(X[::100]):
        total = explanation.expected_value + sum(step.contribution for step in explanation.steps)
        assert total == pytest.approx(explanation.probabilities[explanation.prediction])


def test_reasons_follow_a_stream_tree_as_it_learns():
    X, y = cw.datasets.agrawal(6000, function=2)
    tree = cw.StreamTreeClassifier(leaf_prediction="majority")
    for start in (0, 3000):
        tree.partial_fit(X[start : start + 3000], y[start : start + 3000])
        assert_frame_equal(tree.get_reason_codes(X), tree.with_majority_leaves().get_reason_codes(X))


def test_single_leaf_and_empty_table_give_string_columns(loan_tree):
    stump = cw.TreeClassifier().fit({"x": [1, 2]}, [0, 0])
    assert stump.get_reason_codes({"x": [1, 2]}, 1).to_dict(as_series=False) == {"reason_1": [None, None]}
    assert loan_tree.get_reason_codes(make_loans()[:0], 3).dtypes == [pl.String] * 3


@pytest.mark.parametrize("n_reasons", [0, -1, 1.5, True, "2", 10**9])
def test_invalid_reason_count_raises(loan_tree, n_reasons):
    with pytest.raises(cw.InputError, match=r"n_reasons.* must be an integer from 1"):
        loan_tree.get_reason_codes(make_loans(), n_reasons)


@pytest.mark.parametrize("flags", [[], pytest.param(["--workers", 2], marks=pytest.mark.slow)])
def test_command_streams_the_same_reasons(flags, cli, set_block_bytes):
    X, y = make_random_table(2000)
    tree = cw.TreeClassifier().fit(X, y)
    tree.save("model.cw")
    X.write_csv("rows.csv")
    set_block_bytes(20_000)
    result = cli("predict", "model.cw", "rows.csv", "--reasons", 3, "--proba", "-o", "out.parquet", *flags)
    assert result.code == 0, result.err
    assert_frame_equal(pl.read_parquet("out.parquet")[:, 3:], tree.get_reason_codes(X, 3))


@pytest.mark.slow
def test_dask_frame_gives_the_same_reasons_and_shap_values(loan_tree):
    X = make_loans().drop("outcome")
    partitioned = pytest.importorskip("dask.dataframe").from_pandas(X.to_pandas(), npartitions=3)
    assert_frame_equal(loan_tree.get_reason_codes(partitioned), loan_tree.get_reason_codes(X))
    np.testing.assert_array_equal(
        loan_tree.compute_shap_values(partitioned), loan_tree.compute_shap_values(X)
    )


def test_command_rejects_passthrough_with_name_of_reason(loan_tree, cli):
    loan_tree.save("model.cw")
    make_loans().with_columns(reason_1=1).write_csv("rows.csv")
    for args in (["predict", "model.cw", "rows.csv"], ["export", "model.cw", "--format", "sql"]):
        assert "Cannot keep the column" in cli(*args, "--reasons", 1, "--keep", "reason_1").err
        assert "--reasons must be an integer" in cli(*args, "--reasons", 0).err


@pytest.mark.slow
def test_command_rejects_models_without_constant_leaves(cli):
    X, y = cw.datasets.agrawal(3000, function=7)
    X.write_csv("rows.csv")
    args = "predict", "model.cw", "rows.csv", "--reasons", 1
    cw.TrieClassifier().fit(X, y).save("model.cw")
    assert "require a decision tree" in cli(*args).err
    cw.StreamTreeClassifier(leaf_prediction="naive-bayes").fit(X, y).save("model.cw")
    assert "--majority-leaves" in cli(*args).err
    assert pl.read_csv(io.StringIO(cli(*args, "--majority-leaves").out))["reason_1"].count() > 0
