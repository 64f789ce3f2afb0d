"""SAS, Stata and SPSS files."""

import datetime as dt
import sys
from functools import partial

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from helpers import fit_tree_json
from out_of_core import fit_out_of_core_json

import clearwood as cw

WRITERS = {
    "sav": pyreadstat.write_sav,
    "zsav": partial(pyreadstat.write_sav, compress=True),
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
}
GRADE_LABELS = {1: "low", 2: "middle", 3: "high"}


@pytest.fixture(scope="module")
def frame():
    generator = np.random.default_rng(0)
    n_rows = 3000
    frame = pd.DataFrame(
        {
            "income": np.where(
                generator.random(n_rows) < 0.1, np.nan, generator.integers(0, 4000, n_rows) / 4
            ),
            "town": generator.choice(["Århus", "Bern", ""], n_rows),
            "day": [
                dt.date(1959, 6, 1) + dt.timedelta(int(days)) for days in generator.integers(0, 900, n_rows)
            ],
            "grade": generator.integers(1, 4, n_rows).astype(float),
        }
    )
    score = (frame["income"] > 500) * 1 + (frame["town"] == "Bern") + (frame["day"] > dt.date(1960, 6, 1))
    return frame.assign(label=np.where(score + (frame["grade"] == 2) > 1, "yes", "no"))


@pytest.mark.parametrize("suffix", WRITERS)
def test_tree_equals_that_of_csv(suffix, frame, tmp_path):
    frame.to_csv(tmp_path / "table.csv", index=False)
    path = tmp_path / f"table.{suffix}"
    WRITERS[suffix](frame, path)
    expected = fit_tree_json(tmp_path / "table.csv", "label")
    assert fit_tree_json(path, "label") == expected
    assert fit_out_of_core_json(path.rename(tmp_path / "no-suffix"), "label") == expected


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_value_labels_are_categories_unless_most_values_lack_one(suffix, frame, tmp_path):
    path = tmp_path / f"table.{suffix}"
    labels = {"grade": {1: "low", 2: "middle"}, "income": {0: "none", 999: "999 or more"}}
    WRITERS[suffix](frame, path, variable_value_labels=labels)
    table = cw.read_table(path)
    assert table["grade"].to_list() == frame["grade"].map({1: "low", 2: "middle", 3: "3"}).tolist()
    assert table["income"].dtype.is_numeric()
    assert "grade = middle" in cw.TreeClassifier().fit(path, "label").export("text")


def write_labeled_file(path, **columns):
    labels = {"age": {99: "99 or older"}, "grade": GRADE_LABELS}
    labels = {name: labels[name] for name in columns if name in labels}
    pyreadstat.write_sav(pd.DataFrame(columns), path, variable_value_labels=labels)
    return path


def test_model_reads_labeled_measurement_as_numbers_in_small_file(tmp_path):
    ages = np.tile(np.arange(20.0, 100.0), 2)
    train_path = write_labeled_file(tmp_path / "train.sav", age=ages, label=np.where(ages > 60, "yes", "no"))
    tree = cw.TreeClassifier().fit(train_path, "label")
    assert tree.predict(write_labeled_file(tmp_path / "new.sav", age=[20.0, 99.0])).tolist() == ["no", "yes"]


@pytest.mark.parametrize("grades", [["low", "middle", "high"], [1, 2, 3]])
def test_model_reads_labels_or_values_as_in_training(grades, tmp_path):
    tree = cw.TreeClassifier(categorical_features=["grade"], handle_unknown="ignore")
    tree.fit({"grade": grades * 20}, ["no", "yes", "no"] * 20)
    for other_values in ([], range(10, 30)):
        path = write_labeled_file(tmp_path / "new.sav", grade=[1.0, 2.0, 3.0, *other_values])
        assert tree.predict(path)[:3].tolist() == ["no", "yes", "no"]


def test_later_files_use_labels_as_first_file_does(tmp_path):
    write_labeled_file(tmp_path / "1.sav", age=np.arange(20.0, 100.0))
    write_labeled_file(tmp_path / "2.sav", age=[20.0, 99.0])
    assert cw.read_table(tmp_path)["age"].to_list() == [*range(20, 100), 20, 99]


def test_user_defined_missing_values_are_missing(tmp_path):
    frame = pd.DataFrame({"age": [34.0, 98.0, 99.0, 51.0], "grade": [1.0, 9.0, 2.0, 3.0]})
    labels = {"age": {98: "unknown", 99: "refused"}, "grade": {**GRADE_LABELS, 9: "refused"}}
    missing_ranges = {"age": [{"lo": 98, "hi": 99}], "grade": [9]}
    pyreadstat.write_sav(
        frame, tmp_path / "table.sav", variable_value_labels=labels, missing_ranges=missing_ranges
    )
    assert cw.read_table(tmp_path / "table.sav").rows() == [
        (34, "low"),
        (None, None),
        (None, "middle"),
        (51, "high"),
    ]


def test_extended_missing_values_of_stata_are_missing(tmp_path):
    frame = pd.DataFrame({"grade": [1.0, "a", 2.0]})
    labels = {"grade": {**GRADE_LABELS, "a": "refused"}}
    pyreadstat.write_dta(
        frame, tmp_path / "table.dta", variable_value_labels=labels, missing_user_values={"grade": ["a"]}
    )
    assert cw.read_table(tmp_path / "table.dta")["grade"].to_list() == ["low", None, "middle"]


@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.99])
@pytest.mark.parametrize("suffix", WRITERS)
def test_truncated_file_raises(suffix, fraction, frame, tmp_path):
    path = tmp_path / f"table.{suffix}"
    WRITERS[suffix](frame, path)
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * fraction) | 1])
    with pytest.raises(cw.InputError, match="truncated"):
        cw.TreeClassifier().fit(path, "label")


def test_missing_extra_error_has_install_command(frame, tmp_path, monkeypatch):
    pyreadstat.write_sav(frame, tmp_path / "table.sav")
    monkeypatch.setitem(sys.modules, "polars_readstat", None)
    with pytest.raises(cw.InputError, match=r"pip install '\.\[stats\]'"):
        cw.read_table(tmp_path / "table.sav")
