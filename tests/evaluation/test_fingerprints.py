"""Fingerprints identify the training rows, and evaluating on those rows warns."""

import re
import warnings

import polars as pl
import pytest

import clearwood as cw

X, Y = cw.datasets.agrawal(600)
TABLE = X.with_columns(
    Y, weight=pl.col("age") / 7, loan=pl.when(pl.col("age") > 70).then(-999).otherwise("loan")
)


def fit_and_get_fingerprint(X, y, **params):
    return cw.TreeClassifier(**params).fit(X, y).model_.provenance["fingerprint_of_the_training_rows"]


def test_fingerprint_depends_on_values_but_not_on_row_order(tmp_path):
    X, y = cw.datasets.agrawal(2000)
    fingerprint = fit_and_get_fingerprint(X, y)
    assert fit_and_get_fingerprint(X[::-1], y[::-1], pruning="none") == fingerprint
    assert fit_and_get_fingerprint(X, y, work_dir=tmp_path) == fingerprint
    assert fit_and_get_fingerprint(X.with_columns(pl.col("age") + 1), y) != fingerprint


@pytest.mark.parametrize("weight_column", [None, "weight"])
@pytest.mark.parametrize("estimator", [cw.TreeClassifier(max_depth=1), cw.TrieClassifier()])
def test_evaluation_on_training_rows_warns_and_matches_fingerprint(estimator, weight_column, tmp_path):
    data_path = tmp_path / "train.csv"
    report_path = tmp_path / "report.html"
    TABLE.write_csv(data_path)
    model = estimator.fit(cw.Source(data_path, missing=["-999"]), "class", sample_weight=weight_column)
    with pytest.warns(cw.DataNotice, match="training rows"):
        cw.evaluate(model, TABLE.reverse(), sample_weight=weight_column)
    with pytest.warns(cw.DataNotice, match="training rows"):
        model.report(report_path, data_path, sample_weight=weight_column)
    html = report_path.read_text()
    training_fingerprint, scored_fingerprint = re.findall(r">([0-9a-f]{16})<", html)
    assert training_fingerprint == scored_fingerprint
    assert "scores are optimistic" in html
    with warnings.catch_warnings(action="error"):
        cw.evaluate(model, TABLE.with_columns(pl.col("salary") + 1), sample_weight=weight_column)


def test_table_of_unknown_size_is_fingerprinted_in_batches():
    model = cw.TreeClassifier(max_depth=1).fit(TABLE, "class", sample_weight="weight")
    with pytest.warns(cw.DataNotice, match="training rows"):
        cw.evaluate(model, TABLE.lazy(), sample_weight="weight")


@pytest.mark.parametrize(
    "edit",
    [
        lambda tree, rows: tree.with_split(0, rows, "class", column="age", threshold=40),
        lambda tree, rows: tree.with_grown_subtree(0, rows, "class"),
        lambda tree, rows: tree.with_refitted_leaves(rows, "class"),
        lambda tree, rows: tree.with_rounded_thresholds(rows, "class"),
    ],
)
def test_evaluation_warns_on_rows_of_training_and_of_edit(edit, tmp_path):
    training_rows, edit_rows = TABLE[:350], TABLE[350:]
    tree = cw.TreeClassifier(max_depth=2).fit(training_rows, "class")
    edit(tree, edit_rows).save(tmp_path / "edited.cw")
    edited = cw.load(tmp_path / "edited.cw")
    for rows in (training_rows, edit_rows):
        with pytest.warns(cw.DataNotice, match="training rows"):
            cw.evaluate(edited, rows)
    with warnings.catch_warnings(action="error"):
        cw.evaluate(tree, edit_rows)
        cw.evaluate(edited, edit_rows.with_columns(pl.col("salary") + 1))


@pytest.mark.parametrize("weight_column", [None, "weight"])
def test_diff_warns_on_training_rows_of_either_model(weight_column):
    def fit_tree(rows):
        return cw.TreeClassifier(max_depth=1).fit(rows, "class", sample_weight=weight_column)

    fitted, other = fit_tree(TABLE), fit_tree(TABLE[:300])
    for old, new, subject in [
        (fitted, other, "the old"),
        (other, fitted, "the new"),
        (fitted, fitted, "both"),
    ]:
        with pytest.warns(cw.DataNotice, match=f"training rows of {subject} model"):
            cw.diff_models(old, new, TABLE, sample_weight=weight_column)
    with warnings.catch_warnings(action="error"):
        cw.diff_models(fitted, other, TABLE.with_columns(pl.col("salary") + 1), sample_weight=weight_column)
        cw.diff_models(fitted, other, TABLE.drop("class"), sample_weight=weight_column)
