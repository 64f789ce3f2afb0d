"""`measure_drift`, against the definition of the PSI on rows that are binned one at a time."""

import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import WEIGHTS, fit_unpruned, make_random_table
from hypothesis import given
from hypothesis import strategies as st

import clearwood as cw
from clearwood.evaluation.monitoring.stability import compute_shift

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
FIXTURES = Path(__file__).parents[2] / "serialization" / "fixtures"


def compute_psi_by_loop(training_bins, bins, weights=None):
    weights = np.ones(len(bins)) if weights is None else weights
    n_rows = weights.sum() ** 2 / (weights**2).sum() if (weights % 1).any() else weights.sum()
    training_counts = Counter(training_bins)
    counts = Counter()
    for key, weight in zip(bins, weights, strict=True):
        counts[key] += weight
    psi = 0
    for key in training_counts | counts:
        training_rate = training_counts[key] / len(training_bins)
        rate = counts[key] / weights.sum()
        expected = training_rate or min(0.5 / len(training_bins), rate)
        actual = rate or min(0.5 / n_rows, training_rate)
        psi += (actual - expected) * math.log(actual / expected)
    return psi


def list_bins(series, edges, categories):
    if series.dtype in (pl.String, pl.Boolean):
        return [value if value is None or value in categories else "unseen" for value in series]
    return [
        None if value is None else sum(float(value) > edge for edge in edges)
        for value in series.to_physical()
    ]


def get_column_row(drift, name):
    return drift.columns.row(by_predicate=pl.col("column") == name, named=True)


@pytest.fixture(scope="module")
def training_set():
    X, y = make_random_table(3000)
    return X.drop("shop"), y


@pytest.fixture(scope="module")
def tree(training_set):
    return fit_unpruned(*training_set, criterion="gini", max_depth=7)


@pytest.fixture(scope="module")
def shifted_table():
    X, _ = make_random_table(1500, seed=1)
    return X.with_columns(
        pl.col("real") + 0.7, pl.col("steps").replace(2, None), pl.col("color").replace("c1", "new")
    )


@pytest.mark.parametrize("weight_name", [None, *WEIGHTS])
def test_every_figure_equals_a_loop(tree, training_set, shifted_table, weight_name):
    weights = WEIGHTS[weight_name](1500) if weight_name else None
    drift = cw.measure_drift(tree, shifted_table, sample_weight=weights)
    X = training_set[0]
    assert drift.leaf_psi == pytest.approx(
        compute_psi_by_loop(tree.apply(X), tree.apply(shifted_table), weights)
    )
    assert drift.leaves["psi"].sum() == pytest.approx(drift.leaf_psi)
    assert drift.columns.height == len(tree.model_.used_feature_indices) >= 6
    for index, distribution in tree.model_.drift_reference.items():
        name = X.columns[index]
        categories = set(X[name])
        bins = list_bins(shifted_table[name], distribution.edges, categories)
        row = get_column_row(drift, name)
        expected = compute_psi_by_loop(list_bins(X[name], distribution.edges, categories), bins, weights)
        assert row["psi"] == pytest.approx(expected)
        assert drift.bins.filter(column=name)["psi"].sum() == pytest.approx(expected)
        assert row["missing_rate"] == pytest.approx(
            np.average([key is None for key in bins], weights=weights)
        )
        assert row["training_missing_rate"] == pytest.approx(X[name].is_null().mean())
        assert (row["unseen_rate"] or 0) == pytest.approx(
            np.average([key == "unseen" for key in bins], weights=weights)
        )
    is_predicted = tree.predict(shifted_table) == 1
    expected_rates = (tree.predict(X).mean(), np.average(is_predicted, weights=weights))
    assert drift.prediction_rates[1] == pytest.approx(expected_rates)


@pytest.mark.parametrize("estimator_class", [cw.TreeClassifier, cw.TrieClassifier])
@pytest.mark.parametrize("weight_name", WEIGHTS)
def test_training_rows_have_no_drift(estimator_class, weight_name, training_set):
    weights = WEIGHTS[weight_name](3000)
    model = estimator_class().fit(*training_set, weights)
    drift = cw.measure_drift(model, training_set[0], sample_weight=weights)
    assert drift.columns["psi"].count() > 1
    assert drift.max_psi == pytest.approx(0, abs=1e-9)


def test_file_in_small_blocks_equals_frame(tree, shifted_table, tmp_path, set_block_bytes):
    table = shifted_table.with_columns(weight=pl.int_range(pl.len()) % 3)
    table.write_csv(tmp_path / "rows.csv")
    tree.save(tmp_path / "tree.cw")
    set_block_bytes(10_000)
    for weight in (None, "weight"):
        from_file = cw.measure_drift(tmp_path / "tree.cw", tmp_path / "rows.csv", sample_weight=weight)
        assert from_file.to_dict() == cw.measure_drift(tree, table, sample_weight=weight).to_dict()


def test_matrix_over_several_blocks():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    tree = cw.TreeClassifier().fit(X, X[:, 2] > X[:, 0])
    drift = cw.measure_drift(tree, np.tile(X, (70, 1)))
    assert drift.rows == 140_000
    assert drift.max_psi == pytest.approx(0)


def test_unseen_ordinal_is_not_missing_and_never_raises():
    params = {"ordinal_features": {"size": ["S", "M", "L"]}, "handle_unknown": "error"}
    tree = cw.TreeClassifier(**params).fit({"size": ["S", "M", "L"] * 50}, [0, 0, 1] * 50)
    X = {"size": ["S", "L", "XL", "XL", None] * 100}
    with pytest.warns(cw.DataNotice, match="200 values that training never saw .*'XL'"):
        drift = cw.measure_drift(tree, X)
    assert drift.bins.select("bin", "rate").rows() == [
        ("S", 0.2),
        ("M", 0),
        ("L", 0.2),
        ("(unseen)", 0.4),
        ("(missing)", 0.2),
    ]
    counts = Counter(tree.set_params(handle_unknown="ignore").apply(X))
    assert dict(drift.leaves.select("leaf", "rate").rows()) == {
        leaf: count / 500 for leaf, count in counts.items()
    }


def test_rare_categories_are_pooled_but_a_surge_is_detected():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 500, 22_000)
    X = pl.DataFrame({"shop": [f"s{code}" for code in codes]})
    tree = cw.TreeClassifier().fit(X[:20_000], codes[:20_000] % 2)
    stable = cw.measure_drift(tree, X[20_000:])
    assert stable.bins.height == 20
    assert stable.columns["psi"][0] < 0.03
    assert (
        cw.measure_drift(tree, X[20_000:]["shop"].scatter(range(600), "s7").to_frame()).columns["psi"][0]
        > 0.25
    )


def test_dates_have_readable_bins():
    days = np.datetime64("2024-01-01") + np.arange(1000) % 2 * 10
    tree = cw.TreeClassifier().fit({"day": days}, np.arange(1000) % 2)
    assert cw.measure_drift(tree, {"day": days})._repr_html_().count("<table>") == 3
    assert cw.measure_drift(tree, {"day": days}).bins["bin"].to_list() == ["<= 2024-01-06", "> 2024-01-06"]


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), max_size=12))
def test_psi_is_symmetric_finite_and_not_negative(pairs):
    first, second = np.array([(1, 1), *pairs], float).T
    shift = compute_shift(first, second, second.sum())
    assert (shift.contributions >= 0).all()
    assert math.isfinite(shift.psi)
    assert shift.psi == pytest.approx(compute_shift(second, first, first.sum()).psi)


@pytest.mark.parametrize(("n_bins", "n_rows"), [(2, 200), (10, 1000), (300, 100)])
def test_noise_level_is_rarely_exceeded_without_drift(n_bins, n_rows):
    rng = np.random.default_rng(0)
    rates = rng.dirichlet(np.full(n_bins, 5))
    shifts = [
        compute_shift(rng.multinomial(5000, rates), rng.multinomial(n_rows, rates), n_rows)
        for _ in range(1000)
    ]
    assert np.mean([shift.psi > shift.noise for shift in shifts]) < 0.025
    assert np.mean([shift.psi > shift.noise / 3 for shift in shifts]) > 0.05


def test_few_rows_warn_of_noise(tree):
    with pytest.warns(cw.DataNotice, match="sampling noise"):
        drift = cw.measure_drift(tree, make_random_table(60, seed=2)[0])
    assert 0.1 < drift.leaf_psi < drift.leaf_psi_noise


def test_format_1_tree_has_only_the_leaf_psi():
    drift = cw.measure_drift(FIXTURES / "tree.cw", FIXTURES / "rows.csv")
    assert drift.max_psi == drift.leaf_psi >= 0
    assert drift.columns["psi"].count() == 0 < drift.columns["missing_rate"].count()
    assert json.loads(drift.to_json())["bins"] == []
    assert "format-1" in repr(drift)


@pytest.mark.slow
@pytest.mark.parametrize("split_rule", ["auto", "efdt"])
def test_stream_tree_allows_for_the_ages_of_its_leaves(split_rule):
    tree = cw.StreamTreeClassifier(split_rule=split_rule).fit(*cw.datasets.agrawal(200_000, function=5))
    X, _ = cw.datasets.agrawal(20_000, function=5, seed=5)
    assert cw.measure_drift(tree, X).leaf_psi < 0.03
    assert cw.measure_drift(tree, X.with_columns(pl.col("loan") / 2)).leaf_psi > 0.25
    assert cw.measure_drift(tree.with_majority_leaves(), X).max_psi is None


def test_warm_started_stream_tree_has_no_false_drift():
    initial_tree = cw.TreeClassifier().fit(*cw.datasets.agrawal(20_000, function=5))
    tree = cw.StreamTreeClassifier(initial_tree=initial_tree).fit(
        *cw.datasets.agrawal(5000, function=5, seed=1)
    )
    assert cw.measure_drift(tree, cw.datasets.agrawal(20_000, function=5, seed=2)[0]).leaf_psi < 0.05


def test_single_leaf_has_no_drift():
    drift = cw.measure_drift(cw.TreeClassifier().fit({"x": [1, 1] * 9}, [0, 1] * 9), {"x": [5, 6]})
    assert (drift.max_psi, drift.columns.height, drift.leaves["condition"].to_list()) == (0, 0, ["all rows"])


def test_invalid_input_raises(tree, shifted_table):
    with pytest.raises(cw.InputError, match="no rows"):
        cw.measure_drift(tree, shifted_table[:0])
    with pytest.raises(cw.InputError, match="'real'"):
        cw.measure_drift(tree, shifted_table.drop("real"))
    with pytest.raises(cw.InputError, match="not negative"):
        cw.measure_drift(tree, shifted_table, sample_weight=-np.ones(1500))
    with pytest.raises(cw.InputError, match="model must be a Clearwood estimator"):
        cw.measure_drift(object(), shifted_table)
