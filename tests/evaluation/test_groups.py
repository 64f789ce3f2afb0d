"""Results by group, against the metrics of each group's rows, and the bins and periods that define groups."""

import datetime as dt
import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.optimize import brentq
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import clearwood as cw
from clearwood.evaluation.binning import make_number_bins
from clearwood.evaluation.intervals import compute_ratio_interval, compute_wilson_interval

FEATURES = ["debt", "age"]


def make_loans(row_count, seed):
    rng = np.random.default_rng(seed)
    region = rng.choice(["east", "north", "west"], row_count)
    debt = rng.integers(0, 6, row_count) + (region == "west")
    return pl.DataFrame(
        {
            "debt": debt,
            "age": rng.uniform(18, 78, row_count),
            "region": pl.Series(region).scatter(np.arange(0, row_count, 10), None),
            "day": np.datetime64("2024-01-01") + rng.integers(0, 366, row_count).astype("m8[D]"),
            "outcome": np.where(rng.random(row_count) < debt / 7 + 0.05, "bad", "good"),
        }
    )


LOANS = make_loans(600, seed=1)


def fit_model(estimator_class):
    model = estimator_class(pos_label="bad", include_features=FEATURES)
    return model.fit(make_loans(1500, seed=0), "outcome")


@pytest.fixture(scope="module")
def tree():
    return fit_model(cw.TreeClassifier)


def count_groups(tree, values, **options):
    table = LOANS[: len(values)].with_columns(key=pl.Series(values))
    return dict(cw.evaluate(tree, table, by="key", **options).groups.select("group", "rows").iter_rows())


@pytest.mark.parametrize("weighting", ["none", "integer", "relative"])
@pytest.mark.parametrize("estimator_class", [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier])
def test_group_metrics_equal_those_of_its_rows(estimator_class, weighting):
    model = fit_model(estimator_class)
    rng = np.random.default_rng(0)
    weights = {"none": np.ones(600), "integer": rng.integers(0, 3, 600), "relative": rng.random(600)}[
        weighting
    ]

    groups = cw.evaluate(
        model, LOANS, by="region", sample_weight=None if weighting == "none" else weights
    ).groups

    assert groups["group"].to_list() == ["east", "north", "west", None]
    for group in groups.iter_rows(named=True):
        mask = LOANS["region"].eq_missing(group["group"]).to_numpy()
        rows = LOANS.filter(mask)
        w = weights[mask]
        is_bad = (rows["outcome"] == "bad").to_numpy()
        is_selected = model.predict(rows) == "bad"
        events_and_conditions = {
            "positive_rate": (is_bad, w >= 0),
            "selection_rate": (is_selected, w >= 0),
            "accuracy": (is_selected == is_bad, w >= 0),
            "false_positive_rate": (is_selected, ~is_bad),
            "false_negative_rate": (~is_selected, is_bad),
            "precision": (is_bad, is_selected),
        }
        for name, (event, condition) in events_and_conditions.items():
            rate = np.average(event[condition], weights=w[condition])
            total = w[condition].sum()
            if weighting == "relative":
                interval = compute_wilson_interval(rate, total**2 / (w[condition] ** 2).sum())
            else:
                interval = binomtest(round(rate * total), int(total)).proportion_ci(method="wilson")
            assert [group[name], group[f"{name}_low"], group[f"{name}_high"]] == pytest.approx(
                [rate, *interval]
            )
        scores = model.predict_proba(rows)[:, 0]
        assert group["auc"] == pytest.approx(metrics.roc_auc_score(is_bad, scores, sample_weight=w))
        assert group["selection_ratio"] == pytest.approx(
            group["selection_rate"] / groups["selection_rate"].max()
        )
        subset_result = cw.evaluate(model, rows, sample_weight=w)
        assert (group["auc_low"], group["auc_high"]) == pytest.approx(subset_result.auc_interval)
        assert group["rows"] == subset_result.rows


@given(count=st.integers(0, 40), reference_count=st.integers(1, 60))
def test_ratio_interval_inverts_the_interval_of_a_difference(count, reference_count):
    rate, reference = count / 40, reference_count / 60
    low, high = compute_wilson_interval(rate, 40)
    reference_low, reference_high = compute_wilson_interval(reference, 60)

    # Newcombe's limits of rate - ratio * reference.
    def compute_lower_limit(ratio):
        return rate - ratio * reference - np.hypot(rate - low, ratio * (reference_high - reference))

    def compute_upper_limit(ratio):
        return rate - ratio * reference + np.hypot(high - rate, ratio * (reference - reference_low))

    expected = [brentq(compute_lower_limit, 0, 1e6) if count else 0, brentq(compute_upper_limit, 0, 1e6)]
    actual = compute_ratio_interval(rate, (low, high), reference, (reference_low, reference_high))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "ndjson"])
def test_groups_do_not_depend_on_the_input_form(tree, tmp_path, suffix):
    table = LOANS.with_columns(LOANS["outcome"].scatter([3, 599], None))
    path = tmp_path / f"loans.{suffix}"
    getattr(table, f"write_{suffix}")(path)
    by = ["region", "age", "day", "debt"]
    with pytest.warns(cw.DataNotice, match="Left out 2 rows"):
        expected = cw.evaluate(tree, table, by=by).groups
        assert_frame_equal(cw.evaluate(tree, path, by=by).groups, expected)
        assert_frame_equal(cw.evaluate(tree, table.to_pandas(), by=by).groups, expected)
        by_values = cw.evaluate(tree, path, by=table["region"]).groups
    assert_frame_equal(by_values, expected.filter(column="region"))


@pytest.mark.slow
def test_groups_do_not_depend_on_batches(tree, tmp_path):
    table = make_loans(400_000, seed=2)
    table.write_csv(tmp_path / "loans.csv")
    by = ["region", "age", "day"]
    expected = cw.evaluate(tree, table, by=by).groups
    assert_frame_equal(cw.evaluate(tree, tmp_path / "loans.csv", by=by).groups, expected)


def test_scikit_learn_classifier_is_grouped_by_a_column_that_it_does_not_use():
    table = LOANS.select(*FEATURES, "region", "outcome").to_pandas()
    model = LogisticRegression().fit(table[FEATURES], table["outcome"])
    groups = cw.evaluate(model, table, "outcome", by="region", pos_label="bad").groups
    is_selected = model.predict(table[FEATURES]) == "bad"
    assert groups["selection_rate"][0] == pytest.approx(is_selected[table["region"] == "east"].mean())
    by_values = cw.evaluate(model, table[FEATURES], table["outcome"], by=table["region"], pos_label="bad")
    assert_frame_equal(by_values.groups, groups)


def test_numbers_are_grouped_by_value_or_by_bin(tree):
    assert count_groups(tree, [2.5, -1.0, 2.5, None]) == {"-1": 1, "2.5": 2, None: 1}
    assert count_groups(tree, [2**62, 2**62 + 1, None]) == {str(2**62): 1, str(2**62 + 1): 1, None: 1}
    assert count_groups(tree, range(500)) == {
        "< 100": 100,
        "[100, 200)": 100,
        "[200, 300)": 100,
        "[300, 400)": 100,
        ">= 400": 100,
    }
    assert count_groups(tree, range(100), bins=2) == {"< 50": 50, ">= 50": 50}
    assert count_groups(tree, np.float32([0.6, 0.7, 0.8]), bins=[0.7]) == {"< 0.7": 1, ">= 0.7": 2}
    assert count_groups(tree, [0] * 500 + list(range(1, 21))) == {"< 1": 500, ">= 1": 20}
    assert count_groups(tree, [True, False, True]) in ({"0": 1, "1": 2}, {"false": 1, "true": 2})
    assert count_groups(tree, [None, None]) == {None: 2}


@settings(max_examples=50)
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=60), st.sampled_from([None, 2, 7]))
def test_automatic_bins_are_ordered_and_cover_every_value(values, bin_count):
    values = np.array(values)
    bins = make_number_bins([values[:5], values[5:]], bin_count, "x", str)
    indices = bins.find_indices(np.sort(values))
    assert (np.diff(indices) >= 0).all()
    assert indices[0] == 0
    assert indices[-1] == len(bins.labels) - 1


@pytest.mark.parametrize(
    ("period", "expected"),
    [
        (None, {"1969-12-31": 1, "2024-12-29": 1, "2024-12-30": 1, "2025-01-02": 1}),
        ("week", {"1970-W01": 1, "2024-W52": 1, "2025-W01": 2}),
        ("month", {"1969-12": 1, "2024-12": 2, "2025-01": 1}),
        ("quarter", {"1969-Q4": 1, "2024-Q4": 2, "2025-Q1": 1}),
        ("year", {"1969": 1, "2024": 2, "2025": 1}),
    ],
)
def test_dates_are_grouped_by_period(tree, period, expected):
    days = ["1969-12-31", "2024-12-29", "2024-12-30", "2025-01-02"]
    times = [dt.datetime.fromisoformat(f"{day} 23:59") for day in days]
    for values in (days, times):
        assert count_groups(tree, [*values, None], bins=period) == expected | {None: 1}


def test_times_of_day_are_binned(tree):
    assert count_groups(tree, [dt.time(9), dt.time(17, 30), dt.time(9)]) == {"09:00:00": 2, "17:30:00": 1}


def test_groups_follow_the_models_column_types():
    table = pl.DataFrame({"size": ["S", "M", "L"] * 40, "code": list(range(30)) * 4, "y": [0, 1] * 60})
    model = cw.TreeClassifier(ordinal_features={"size": ["S", "M", "L"]}, categorical_features=["code"])
    groups = cw.evaluate(model.fit(table, "y"), table[:90], by=["size", "code"]).groups
    assert groups["group"].to_list() == ["S", "M", "L", *map(str, range(30))]


def test_multiclass_groups_need_pos_label_for_rates():
    X = np.arange(300)[:, None] % 3
    model = cw.TreeClassifier().fit(X, X[:, 0])
    result = cw.evaluate(model, X[:30], X[:30, 0], by=0)
    assert result.groups["accuracy"].to_list() == [1, 1, 1]
    assert result.groups["selection_rate"].to_list() == [None] * 3
    assert "need a pos_label" in str(result)
    result = cw.evaluate(model, X[:30], X[:30, 0], by=0, pos_label=2)
    assert result.groups["selection_ratio"].to_list() == [0, 0, 1]
    assert result.lift["lift"][0] == pytest.approx(3)


def test_groups_are_displayed_and_escaped(tree, tmp_path):
    table = LOANS.with_columns(pl.col("region").replace({"east": "<img src=x>", "west": "\x1b[2J"}))
    result = cw.evaluate(tree, table, by="region")
    assert json.loads(result.to_json())["groups"] == result.groups.to_dicts()
    assert "Selection rates by region" in str(result)
    assert "\x1b" not in str(result)
    tree.report(tmp_path / "report.html", table, by="region")
    page = (tmp_path / "report.html").read_text()
    assert "Results by group" in page
    assert "&lt;img src=x&gt;" in page
    assert "<img" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "regoin"}, "no column 'regoin'.*region"),
        ({"by": ["age", "regoin"]}, "no column 'regoin'"),
        ({"by": [1, 2, 3]}, "one value per row; got 3 values"),
        ({"by": np.zeros(601)}, "one value per row; got 601 values"),
        ({"bins": 3}, "requires `by`"),
        ({"by": "region", "bins": 3}, "'region' is categorical"),
        ({"by": "age", "bins": [60, 25]}, "increasing edges"),
        ({"by": "age", "bins": "month"}, "numeric column 'age'"),
        ({"by": "day", "bins": 3}, "date column 'day'"),
        ({"by": ["age", "day"], "bins": 3}, "must say which"),
        ({"pos_label": "fraud"}, "pos_label names 'fraud'"),
    ],
)
def test_invalid_options_raise(tree, options, message):
    with pytest.raises(cw.InputError, match=message):
        cw.evaluate(tree, LOANS, **options)


def test_too_many_groups_raise(tree):
    table = make_loans(10_001, seed=0).with_columns(id=pl.format("id{}", pl.int_range(10_001)))
    with pytest.raises(cw.InputError, match="at most 10,000 groups, but column 'id'"):
        cw.evaluate(tree, table, by="id")
