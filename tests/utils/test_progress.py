"""A warning cites the line that called the library."""

import warnings
from contextlib import contextmanager

import pytest

import clearwood as cw


@contextmanager
def expect_warnings_from_this_file():
    with warnings.catch_warnings(record=True, action="always") as recorded:
        yield
    assert {warning.filename for warning in recorded} == {__file__}


@pytest.mark.parametrize("estimator_class", [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier])
def test_warning_cites_the_caller(tmp_path, estimator_class):
    path = tmp_path / "rows.csv"
    path.write_text("color,rate,y\n" + "red,5%,a\nblue,7%,b\n" * 50 + "red,NA,\n")
    new_path = tmp_path / "new.csv"
    new_path.write_text("color,rate,y\ngreen,0.5,a\nred,0.1,b\n")
    with expect_warnings_from_this_file():
        estimator = estimator_class().fit(path, "y")
    with expect_warnings_from_this_file():
        estimator.predict(new_path)
    with expect_warnings_from_this_file():
        estimator.predict_one({"color": "pink", "rate": "5"})
    with expect_warnings_from_this_file():
        estimator.explain(new_path)[0]
    with expect_warnings_from_this_file():
        cw.evaluate(estimator, new_path, "y")
    with expect_warnings_from_this_file():
        cw.read_table(path)


@pytest.mark.parametrize("estimator_class", [cw.StreamTreeClassifier, cw.TrieClassifier])
def test_partial_fit_warning_cites_the_caller(tmp_path, estimator_class):
    path = tmp_path / "rows.csv"
    path.write_text("day,y\n2024-01-03 10:30:00,a\n")
    with expect_warnings_from_this_file():
        estimator = estimator_class().partial_fit({"day": ["2024-01-01", "2024-01-02"]}, [["a"], ["b"]])
    with expect_warnings_from_this_file():
        estimator.partial_fit(path, "y")
