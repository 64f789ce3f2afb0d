"""A value means the same to every learner, entry point and export."""

import datetime as dt
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import cross_val_score

import clearwood as cw
from clearwood.data.arrays import DictionaryArray
from clearwood.data.categories import infer_categories, is_normalized
from clearwood.data.value_counts import ValueCounts

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
for_each_learner = pytest.mark.parametrize(
    "estimator", [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier]
)


def fit_on_values(estimator, first, second, **parameters):
    """`first` has the class "a", and `second`, which is more frequent, has "b"."""
    return estimator(**parameters).fit({"x": [first, second, second] * 200}, ["a", "b", "b"] * 200)


def predict_in_every_form(model, value):
    Path("row.csv").write_text(f"x,other\n{value.decode() if isinstance(value, bytes) else value},1\n")
    forms = [{"x": [value] * 2}, pd.DataFrame({"x": [value]}), pl.DataFrame({"x": [value] * 2}), "row.csv"]
    return {model.predict_one({"x": value}), *(model.predict(form)[0] for form in forms)}


def run_sql(model, values):
    frame = pl.DataFrame({"x": values})
    with closing(sqlite3.connect(":memory:")) as connection:
        frame.to_pandas().to_sql("data", connection, index=False)
        predictions = [row[0] for row in connection.execute(model.export("sql"))]
    query = model.export("sql", dialect="duckdb", table="frame")
    assert [row[0] for row in duckdb.sql(query).fetchall()] == predictions
    return predictions


@pytest.mark.slow
@for_each_learner
@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        ("yes", "no", ["YES", "yes ", " Yes", b"yes"]),
        ("M", "F", ["m"]),
        (True, False, ["True", "TRUE", 1, "1", 1.0]),
        ("True", "False", [True, 1, "true"]),
        ("01", "02", [1, 1.0, "1", "1.0", "001"]),
        (b"caf\xc3\xa9", b"tea", ["café", "CAFÉ", "cafe\u0301"]),
        (
            dt.date(2024, 1, 1),
            dt.date(2024, 1, 2),
            [dt.datetime(2024, 1, 1), "2024-01-01 00:00:00", "1 Jan 2024"],
        ),
    ],
)
def test_values_match_their_category_from_every_form(estimator, first, second, values, cli):
    model = fit_on_values(estimator, first, second, handle_unknown="error")
    for value in values:
        assert predict_in_every_form(model, value) == {"a"}, value


def test_exact_match_precedes_ambiguous_normalized_match():
    model = cw.TreeClassifier(pruning="none").fit({"x": ["aB", "Ab", "7", "007", "z", "z"]}, list("abcdee"))
    assert model.predict({"x": ["aB", " Ab", "7", "007"]}).tolist() == list("abcd")
    for value in ("ab", "07"):
        with pytest.raises(cw.InputError, match="never saw"):
            model.set_params(handle_unknown="error").predict({"x": [value]})


def test_sql_applies_null_values_trimming_and_case_folding():
    training = {"x": ["North", "a", "A", "Århus", None, "none given", "zz", "zz", "zz"]}
    model = cw.TreeClassifier(pruning="none").fit(
        cw.Source(training, missing=["none given"]), list("nbcdmmzzz")
    )
    values = ["NORTH", " north\t", "a ", "A", "ÅRHUS", "?", " N/A", "", "none given", None, "other"]
    assert run_sql(model, values) == model.predict({"x": values}).tolist()
    assert run_sql(model, values)[:10] == list("nnbcdmmmmm")


@for_each_learner
@pytest.mark.parametrize(
    ("token", "low", "high"),
    [(-999, 1, 9), (dt.date(1900, 1, 1), dt.date(2020, 1, 1), dt.date(2024, 1, 1)), ("n/k", "low", "high")],
)
def test_null_values_of_training_apply_to_every_form(estimator, token, low, high, cli):
    pl.DataFrame({"x": [token, low, high, high] * 200, "y": list("abaa") * 200}).write_csv("table.csv")
    estimator().fit(cw.Source("table.csv", missing=[token]), "y").save("model.cw")
    model = cw.load("model.cw")
    expected = model.predict_proba({"x": [None]}).tolist()
    assert predict_in_every_form(model, token) == {"a"}
    assert model.predict_proba({"x": [token]}).tolist() == expected
    assert model.predict_proba(cw.Source({"x": [token]}, missing=["other"])).tolist() == expected
    assert model.predict_proba(cw.Source({"x": [low]}, missing=[low])).tolist() == expected
    if estimator is cw.TreeClassifier:
        assert run_sql(model, [token, low, high]) == list("aba")


def test_null_values_apply_to_float_matrix():
    X = np.array([[-999.0], [1], [9], [9]] * 50)
    model = cw.TreeClassifier().fit(cw.Source(X, missing=[-999]), list("abaa") * 50)
    assert model.predict(X[:3].astype(np.float32)).tolist() == list("aba")
    assert model.predict_one(X[0]) == "a"


@for_each_learner
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1.5", " ", "20.25"], "number"),
        (["$1,200.50", "$3.00"], "number"),
        (["2024-01-31", "2024-02-01"], "date"),
        (["10", "20"], "category"),
        (pd.Categorical(["1.5", "2.5"] * 30), "category"),
        ([1.5, "n/a", 2], "number"),
        (["None", ""], "category"),
    ],
)
def test_text_in_frame_gets_same_type_as_in_file(estimator, values, expected):
    column = values if isinstance(values, pd.Categorical) else (values * 30)[:60]
    model = estimator().fit(pd.DataFrame({"x": column}), [0, 1] * 30)
    if values[0] == "None" and estimator is cw.StreamTreeClassifier:
        expected = "ignored"  # Numbers may still come.
    assert model.model_.schema.columns[0].column_type == expected


def test_stream_column_is_typed_by_first_non_null_value():
    model = cw.StreamTreeClassifier()
    for value in ("", "?", "-", 1.5, "2.5", "NA"):
        model.learn_one({"x": value}, "a")
    assert model.model_.schema.columns[0].column_type == "number"


@for_each_learner
def test_handle_unknown_warns_raises_or_ignores(estimator, cli):
    model = fit_on_values(estimator, "red", "blue")
    with pytest.warns(cw.DataNotice, match="'x' has 2 values that training never saw .the first: 'pink'"):
        model.predict({"x": ["pink", "red", "gray", None]})
    with pytest.warns(cw.DataNotice, match="'x' has 'pink'") as caught:
        model.predict_one({"x": "pink"})
        model.predict_one({"x": "gray"})
    assert len(caught) == 1
    model.save("model.cw")
    model.set_params(handle_unknown="error")
    with pytest.raises(cw.InputError, match=r"'pink' at row 1.*handle_unknown='warn'"):
        model.predict({"x": ["red", "pink"]})
    with pytest.raises(cw.InputError, match="'pink'"):
        model.predict_one({"x": "pink"})
    with warnings.catch_warnings(action="error"):
        model.set_params(handle_unknown="ignore").predict({"x": ["pink", "red"]})
    outcome = cli("predict", "model.cw", "-", "--handle-unknown", "error", stdin=b"x\npink\n")
    assert outcome.code == 1
    assert "--handle-unknown warn" in outcome.err


@for_each_learner
def test_include_and_ignore_features_take_glob_patterns(estimator):
    X = {name: np.arange(60) % 7 for name in ("age", "pay_1", "Pay_2", "pay_id", "a*b", "other")}

    def list_used_columns(**parameters):
        schema = estimator(**parameters).fit(X, [0, 1] * 30).model_.schema
        return [schema.names[index] for index in schema.used_indices]

    assert list_used_columns(include_features=["age", "pay_*"], ignore_features=["*_id"]) == [
        "age",
        "pay_1",
        "Pay_2",
    ]
    assert list_used_columns(ignore_features=["a*b", "pay_?"]) == ["age", "pay_id", "other"]
    with pytest.raises(cw.InputError, match=r"include_features.*no column matches 'pai_\*'"):
        list_used_columns(include_features=["pai_*"])


def test_glob_patterns_apply_to_new_keys_after_reload(tmp_path):
    model = cw.StreamTreeClassifier(include_features=["pay_*"])
    model.learn_one({"pay_1": 1, "id": 1}, "a")
    model.save(tmp_path / "model.cw")
    model = cw.load(tmp_path / "model.cw")
    model.learn_one({"pay_2": 1, "name": "x"}, "b")
    schema = model.model_.schema
    assert [schema.names[index] for index in schema.used_indices] == ["pay_1", "pay_2"]


@for_each_learner
def test_classes_are_sorted_and_keep_those_of_zero_weight(estimator):
    X = pd.DataFrame({"x": np.arange(600) * 37 % 100})
    y = pd.cut(X["x"], [-1, 50, 100], labels=["low", "high"])
    assert cross_val_score(estimator(), X, y, scoring="roc_auc", cv=2).min() > 0.9
    labels = np.where(X["x"] == 7, "rare", y)
    model = estimator().fit(X, labels, sample_weight=labels != "rare")
    assert model.classes_.tolist() == ["high", "low", "rare"]
    assert np.isfinite(model.predict_proba(X)).all()
    assert "rare" not in model.predict(X)


def test_bagging_supports_rare_class():
    X = np.arange(60.0).reshape(-1, 1)
    y = np.where(X[:, 0] < 1, 0, np.where(X[:, 0] < 30, 1, 2))
    assert BaggingClassifier(cw.TreeClassifier(), n_estimators=8, random_state=0).fit(X, y).score(X, y) > 0.9


@for_each_learner
def test_labels_match_their_class_in_another_spelling(estimator):
    X = {"x": ["p", "q"] * 200}
    model = estimator().fit(X, ["True", "False"] * 200)
    assert model.score(X, [1, 0] * 200) == model.score(X, ["TRUE ", "false"] * 200) == 1
    with pytest.warns(cw.DataNotice, match="never saw the class 'maybe'"):
        assert model.score(X, ["maybe", "False"] * 200) == 0.5


def test_labels_passed_as_values_are_returned_verbatim():
    model = cw.TreeClassifier().fit({"x": [1, 2, 3] * 20}, [" low", "N/A", "null"] * 20)
    assert model.predict({"x": [1, 2, 3]}).tolist() == [" low", "N/A", "null"]


def test_percentages_have_one_scale_and_currencies_must_agree(cli):
    Path("table.csv").write_text("x,price,y\n" + "20%,$1,a\n45%,$1,b\n45%,$9,c\n" * 30)
    model = cw.TreeClassifier().fit("table.csv", "y")
    assert model.predict({"x": [0.2, 0.45], "price": [1, 1]}).tolist() == ["a", "b"]
    assert model.predict_one({"x": "45%", "price": "USD 9"}) == "c"
    with pytest.raises(cw.InputError, match=r"in '\$' in training, but here is in '¥'"):
        model.predict({"x": [0.2], "price": ["¥900"]})


def test_stream_warns_of_renamed_key():
    model = cw.StreamTreeClassifier().fit({"income": [1, 9] * 50, "age": [3, 4] * 50}, [0, 1] * 50)
    with pytest.warns(cw.DataNotice, match="'incomes' and lacks 'income'"):
        model.predict_one({"incomes": 9, "age": 3})


def test_column_matching_handles_generated_names_duplicates_and_index_order():
    matrix = np.random.default_rng(0).normal(size=(100, 3))
    labels = matrix[:, 1] > 0
    model = cw.TreeClassifier().fit(matrix, labels)
    assert model.score(pd.DataFrame(matrix, columns=["x1", "x2", "x3"]), labels) == 1
    assert model.predict_one(scipy.sparse.csr_matrix(matrix)[0]) == labels[0]
    frame = pd.DataFrame(matrix, columns=["id", "x", "id"])
    assert cw.TreeClassifier().fit(frame[["x"]], labels).score(frame, labels) == 1
    with pytest.warns(cw.DataNotice, match="same index values in different orders"):
        cw.TreeClassifier().fit(frame[["x"]].sort_values("x"), pd.Series(labels))


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("x,flag,y\n" + "1,true,1.5\n9,false,2.5\n" * 200 + "Total,,\n", [1.5, 2.5]),
        ("x,town,y\n" + "1,Bonn,a\n9,Graz,b\n" * 60_000 + "9,Köln,b\n", ["a", "b"]),
    ],
    ids=["total", "late accent"],
)
def test_train_and_stream_read_same_table(text, labels, cli):
    Path("table.csv").write_text(text, "cp1252")
    cli("train", "table.csv", "-t", "y", "-o", "batch.cw", "--method", "trie")
    cli("stream", "table.csv", "-t", "y", "-o", "stream.cw")
    batch = cw.load("batch.cw").model_
    stream = cw.load("stream.cw").model_
    assert list(batch.schema.target.categories) == list(stream.schema.target.categories) == labels
    assert [set(column.categories) for column in batch.schema.columns] == [
        set(column.categories) for column in stream.schema.columns
    ]
    assert batch.summarize()["rows"] == stream.summarize()["rows"]


@given(st.lists(st.text("aAbB ?N/'=\t\né", max_size=4), unique=True, min_size=1))
def test_is_normalized_agrees_with_slow_path(values):
    counts = dict.fromkeys(values, 1)
    slow = infer_categories(counts, ("unused token",), is_declared_categorical=False)
    assert not is_normalized(sorted(values)) or (slow.categories, slow.aliases) == (sorted(values), {})


@given(st.lists(st.tuples(st.lists(st.sampled_from(["a", "bb", "ccc", "dddd"])), st.booleans()), min_size=1))
def test_compacted_value_counts_keep_distinct_count(batches):
    total = ValueCounts()
    for values, should_compact in batches:
        categories = sorted(set(values))
        indices = np.array([categories.index(value) for value in values], int)
        total.merge(ValueCounts.from_array(DictionaryArray(indices, categories)))
        if should_compact:
            total.compact()
    distinct = {value for values, _ in batches for value in values}
    assert (total.n_distinct, total.text_bytes) == (len(distinct), sum(map(len, distinct)))
