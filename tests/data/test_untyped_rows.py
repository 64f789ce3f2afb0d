"""Rows that hold only strings are typed as the CSV file that they came from."""

import csv

import polars as pl
import pytest

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")

NAMES = ["distance", "delay", "code", "carrier"]
ROWS = [
    [str(100 + row * 37 % 900) if row % 9 else "", f"{row % 7}.5", f"00{row % 3}", ["UA", "DL"][row % 2]]
    for row in range(300)
]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
LABELS = ["1" if row[0] > "500" else "0" for row in ROWS]
EXPECTED_TYPES = ["number", "number", "category", "category"]


def get_column_types(estimator):
    return [column.column_type for column in estimator.model_.schema.columns]


def learn_each_row(rows, **params):
    tree = cw.StreamTreeClassifier(**params)
    for row, label in zip(rows, LABELS, strict=True):
        tree.learn_one(row, label)
    return tree


@pytest.mark.parametrize("rows", [RECORDS, ROWS], ids=["dicts", "lists"])
@pytest.mark.parametrize(
    ("estimator_class", "method"),
    [
        (cw.TreeClassifier, "fit"),
        (cw.StreamTreeClassifier, "partial_fit"),
        (cw.TrieClassifier, "partial_fit"),
    ],
)
def test_rows_of_strings_give_the_same_model_as_their_file(tmp_path, rows, estimator_class, method):
    path = tmp_path / "rows.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([NAMES, *ROWS])
    expected = getattr(estimator_class(), method)(path, LABELS)
    actual = getattr(estimator_class(), method)(rows, LABELS)
    assert get_column_types(actual) == EXPECTED_TYPES
    assert actual.predict_proba(rows).tolist() == expected.predict_proba(path).tolist()


@pytest.mark.parametrize("rows", [RECORDS, ROWS], ids=["dicts", "lists"])
def test_learn_one_equals_partial_fit(rows):
    tree = learn_each_row(rows)
    expected = cw.StreamTreeClassifier().partial_fit(rows, LABELS)
    assert get_column_types(tree) == EXPECTED_TYPES
    assert tree.predict_proba(rows).tolist() == expected.predict_proba(rows).tolist()


def test_integers_as_text_are_categories_in_typed_rows_or_on_request():
    typed_records = [record | {"delay": 1.5} for record in RECORDS]
    for tree in (
        learn_each_row(typed_records),
        learn_each_row(RECORDS, categorical_features=["distance"]),
        cw.StreamTreeClassifier().partial_fit(typed_records, LABELS),
        cw.StreamTreeClassifier().partial_fit(pl.DataFrame(RECORDS), LABELS),
    ):
        assert get_column_types(tree)[0] == "category"


@pytest.mark.parametrize("estimator_class", [cw.TreeClassifier, cw.StreamTreeClassifier])
def test_labels_stay_strings(estimator_class):
    records = [record | {"y": label} for record, label in zip(RECORDS, LABELS, strict=True)]
    assert estimator_class().fit(records, "y").classes_.tolist() == ["0", "1"]
