"""The commands from a train/test split to an exported model, run in sequence."""

import json
from pathlib import Path

import polars as pl
import pytest

import clearwood as cw


@pytest.mark.slow
def test_commands_run_from_split_to_export(cli, set_block_bytes):
    set_block_bytes(2**14)
    X, y = cw.datasets.agrawal(3000)
    X.with_columns(y).with_row_index("n").cast({"n": pl.Int64}).write_csv("rows.csv")
    result = cli("sample", "rows.csv", "-o", "train.parquet", "--test", "test.csv", "--stratify", "class")
    assert "600 rows of 3,000" in result.err

    training_args = ("train.parquet", "-t", "class", "--ignore", "n")
    comparison = json.loads(cli("compare", *training_args, "--time", "n", "--json").out)
    assert {scores["name"] for scores in comparison["results"]} == {"tree", "stream", "trie"}

    for method in ("stream", "trie", "trie-class", "tree"):
        cli("train", *training_args, "-o", "model.cw", "--method", method)
        assert "Balanced accuracy" in cli("evaluate", "model.cw", "test.csv").out
        assert "Row 599. Predicted" in cli("explain", "model.cw", "test.csv", "--row", 599).out
        explanation = json.loads(cli("explain", "model.cw", "test.csv", "--json").out)
        assert explanation["prediction"] == cw.load("model.cw").predict("test.csv")[0]
        assert cli("report", "model.cw", "test.csv", "-o", "report.html", "--notes", "User notes").code == 0
        assert "User notes" in Path("report.html").read_text("utf-8")
    assert "Row index 600 is out of range" in cli("explain", "model.cw", "test.csv", "--row", 600).err

    assert cli("evaluate", "model.cw", "test.csv", "--threshold", 0.9, "-o", "strict.cw").code == 0
    assert cli("export", "strict.cw", "-o", "model.sql", "--dialect", "duckdb").code == 0
    expected_sql = cw.load("model.cw").with_threshold(0.9).export("sql", dialect="duckdb")
    assert Path("model.sql").read_text("utf-8") == expected_sql


@pytest.mark.slow
def test_pos_label_groups_and_metric_flags(cli):
    for seed, name in enumerate(["train.csv", "test.csv"]):
        X, y = cw.datasets.agrawal(1000, seed=seed)
        X.with_columns(y).write_csv(name)
    cli("train", "train.csv", "-t", "class", "--pos-label", "A", "--ignore", "loan", "-o", "model.cw")
    scoring_args = ("model.cw", "test.csv", "--by", "age", "--by", "loan", "--bins", "age=40,")

    result = json.loads(cli("evaluate", *scoring_args, "--json").out)

    expected = cw.evaluate(cw.load("model.cw"), "test.csv", by=["age", "loan"], bins={"age": [40]})
    assert result["pos_label"] == "A"
    assert result["groups"] == expected.groups.to_dicts()
    assert result["lift"] == expected.lift.to_dicts()
    assert "Selection rate: predicted B" in cli("evaluate", *scoring_args, "--pos-label", "B").out
    conflict = cli("evaluate", *scoring_args, "--pos-label", "B", "--threshold", 0.3)
    assert "applies to the model's positive class 'A'" in conflict.err
    cli("report", *scoring_args, "-o", "report.html")
    assert "Errors by loan" in Path("report.html").read_text("utf-8")
    assert (
        "--by and --bins require a test set" in cli("report", "model.cw", "--by", "age", "-o", "r.html").err
    )
    comparison = cli("compare", "train.csv", "-t", "class", "--metric", "ks", "--folds", 2, "--json")
    assert json.loads(comparison.out)["metric"] == "ks"
