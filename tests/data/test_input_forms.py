"""One table gives one schema and one set of predictions, whichever form it arrives in."""

import datetime as dt
import itertools
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import clearwood as cw

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::clearwood.DataNotice")]
ESTIMATORS = {"tree": cw.TreeClassifier, "stream": cw.StreamTreeClassifier, "trie": cw.TrieClassifier}
LABEL_SETS = [["no", "yes"], [0, 1, 2], [False, True], [1.5, 2.5], ["01", "02"]]
CATEGORY_SETS = [
    ["red", "green", "dark blue"],
    ["US", "NA", "DE"],
    ["a", "A", "b"],
    ["Århus", 'say "hi"', "x,y"],
]


@st.composite
def generate_tables(draw):
    """Draw a table with every column type, missing values and weights, and labels that depend on it."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows = draw(st.integers(150, 400))
    missing_rate = draw(st.sampled_from([0, 0.15]))
    categories = draw(st.sampled_from(CATEGORY_SETS))
    has_spelling_variants = draw(st.booleans())
    start = dt.datetime(2023, 12, 1)
    plans = ["Basic", "Basic", "Basic", "Plus", "Plus"]
    if has_spelling_variants:
        plans += ["BASIC", "plus ", "?"]
    columns = {
        "amount": (random.normal(size=n_rows) * 10 ** draw(st.integers(0, 4))).round(2).tolist(),
        "count": random.integers(-5, 60, n_rows).tolist(),
        "code": [f"{code:03d}" for code in random.integers(1, 6, n_rows)],
        "word": random.choice(categories, n_rows).tolist(),
        "plan": ["Basic", "Plus", *random.choice(plans, n_rows - 2).tolist()],
        "flag": (random.random(n_rows) < 0.5).tolist(),
        "day": [start.date() + dt.timedelta(int(days)) for days in random.integers(0, 90, n_rows)],
        "time": [start + dt.timedelta(minutes=int(minutes)) for minutes in random.integers(1, 9000, n_rows)],
    }
    signal = sum(
        np.unique(list(map(str, columns[name])), return_inverse=True)[1] % 2 for name in ("code", "word")
    )
    signal += sum(
        np.array(columns[name]) > sorted(columns[name])[n_rows // 2] for name in ("amount", "day", "time")
    )
    labels = draw(st.sampled_from(LABEL_SETS))
    frame = pl.DataFrame(
        {
            name: [
                None if row > 1 and random.random() < missing_rate else value
                for row, value in enumerate(values)
            ]
            for name, values in columns.items()
        }
    )
    weights = random.integers(0, 4, n_rows) if draw(st.booleans()) else random.integers(1, 9, n_rows) / 4
    label_indices = (signal + np.array(columns["flag"])) * len(labels) // 7
    return frame.with_columns(w=weights, y=pl.Series(labels).gather(label_indices))


def make_input_forms(frame, directory):
    frame.write_csv(directory / "table.csv")
    frame.write_parquet(directory / "table.parquet")
    frame.write_ndjson(directory / "table.jsonl")
    frame.write_excel(directory / "table.xlsx")
    forms = {suffix: directory / f"table.{suffix}" for suffix in ("csv", "parquet", "jsonl", "xlsx")}
    return forms | {
        "pandas": frame.to_pandas(),
        "polars": frame,
        "lazy": frame.lazy(),
        "arrow": frame.to_arrow(),
        "rows": frame.to_dicts(),
        "columns": frame.to_dict(as_series=False),
    }


def describe_schema(model):
    schema = model.model_.schema
    return [
        (column.name, column.column_type, list(column.categories), column.time_unit, column.is_utc)
        for column in (*schema.columns, schema.target)
    ]


@pytest.mark.parametrize("learner", ESTIMATORS)
@settings(max_examples=6, suppress_health_check=list(HealthCheck))
@given(frame=generate_tables())
def test_schema_and_predictions_are_invariant_to_input_form(learner, frame, cli, tmp_path):
    forms = make_input_forms(frame, tmp_path)
    csv_bytes = forms["csv"].read_bytes()
    models = {name: ESTIMATORS[learner]().fit(data, "y", "w") for name, data in forms.items()}
    command = ["stream", "--overwrite"] if learner == "stream" else ["train", "--method", learner]
    outcome = cli(*command, "-", "-t", "y", "--weight", "w", "-o", f"{learner}.cw", stdin=csv_bytes)
    assert outcome.code == 0, outcome.err
    models["pipe"] = cw.load(f"{learner}.cw")

    expected_schema = describe_schema(models["polars"])
    assert [column[1] for column in expected_schema[:8]] == [
        *["number"] * 2,
        *["category"] * 4,
        "date",
        "datetime",
    ]
    expected = models["polars"].predict_proba(frame)
    expected_labels = models["polars"].predict(frame).tolist()
    for name, model in models.items():
        assert describe_schema(model) == expected_schema, name
        assert [model.predict_one(row) for row in forms["rows"][:40]] == expected_labels[:40], name
    for (trained_on, model), (scored_on, data) in itertools.product(models.items(), forms.items()):
        np.testing.assert_array_equal(model.predict_proba(data), expected, f"{trained_on} to {scored_on}")
    assert cli("predict", f"{learner}.cw", "-", "-o", "out.parquet", stdin=csv_bytes).code == 0
    assert pl.read_parquet("out.parquet")["prediction"].to_list() == expected_labels


@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(frame=generate_tables(), block_bytes=st.sampled_from([200, 3000]))
def test_merged_statistics_give_same_tree_as_one_batch(frame, block_bytes, set_block_bytes, tmp_path):
    expected = cw.TreeClassifier().fit(frame, "y", "w").export("json")
    frame.write_csv(tmp_path / "table.csv")
    set_block_bytes(block_bytes)
    assert cw.TreeClassifier().fit(tmp_path / "table.csv", "y", "w").export("json") == expected
    on_disk = cw.TreeClassifier(work_dir=tmp_path / "work").fit(tmp_path / "table.csv", "y", "w")
    assert on_disk.export("json") == expected


@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(frame=generate_tables())
def test_single_row_frames_match_batch_prediction(frame):
    model = cw.TreeClassifier(pruning="none").fit(frame.drop("w"), "y")
    expected = model.apply(frame)[:30].tolist()
    pandas_frame = frame.to_pandas()
    assert [model.apply(frame[row : row + 1])[0] for row in range(30)] == expected
    assert [model.apply(pandas_frame.iloc[row : row + 1])[0] for row in range(30)] == expected


@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(frame=generate_tables())
def test_learn_one_matches_fit(frame):
    model = cw.StreamTreeClassifier()
    for row in frame.to_dicts():
        label = row.pop("y")
        weight = row.pop("w")
        model.learn_one(row, label, weight)
    expected = cw.StreamTreeClassifier().fit(frame, "y", "w")
    assert json.loads(model.export("json")) == json.loads(expected.export("json"))


@pytest.mark.parametrize("estimator", ESTIMATORS.values())
def test_pandas_dtypes_give_same_schema_from_parquet(estimator, tmp_path):
    rows = np.arange(120)
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(np.array(["S", "M", "L"])[rows % 3], ["S", "M", "L"], ordered=True),
            "grade": pd.Categorical(rows % 4, ordered=True),
            "store": pd.Categorical(rows % 5 * 100),
            "code": pd.Categorical(np.array(["1.5", "NA", "2.5"])[rows % 3]),
            "month": pd.period_range("2015-01", periods=120, freq="M"),
            "y": rows % 3 > 0,
        },
        index=pd.Index(rows[::-1] ** 2, name="__null_dask_index__"),
    )
    frame.to_parquet(tmp_path / "table.parquet")
    expected = describe_schema(estimator().fit(frame, "y"))
    assert [column[1] for column in expected] == [
        "ordinal",
        "ordinal",
        "category",
        "category",
        "date",
        "category",
    ]
    assert describe_schema(estimator().fit(tmp_path / "table.parquet", "y")) == expected
