"""`clearwood drift` and `clearwood diff`."""

import json
from pathlib import Path

import polars as pl
import pytest

import clearwood as cw


@pytest.fixture(autouse=True)
def write_files(cli):
    X, y = cw.datasets.agrawal(3000)
    table = X.with_columns(group=pl.Series(y))
    cw.TreeClassifier(max_depth=1).fit(table, "group").save("old.cw")
    cw.TreeClassifier().fit(table, "group").save("new.cw")
    X, y = cw.datasets.agrawal(2000, seed=1)
    X.with_columns(group=pl.Series(y), id=pl.format("00{}", pl.int_range(pl.len()))).write_csv("test.csv")
    X.with_columns(pl.col("age") + 20).write_csv("older.csv")


def test_fail_above_sets_the_exit_code_and_still_writes_the_results(cli):
    assert cli("drift", "new.cw", "test.csv", "--fail-above", 0.25).code == 0
    assert cli("drift", "new.cw", "older.csv").code == 0
    result = cli("drift", "new.cw", "older.csv", "--fail-above", 0.25, "--json", "-o", "drift.html")
    assert result.code == 3
    assert "The PSI is above 0.25: (leaves)" in result.err
    assert result.out.strip() == cw.measure_drift("new.cw", "older.csv").to_json()
    assert "2,000 rows of older.csv" in Path("drift.html").read_text("utf-8")


def test_both_commands_read_stdin(cli):
    content = Path("test.csv").read_bytes()
    for args in (["drift", "new.cw"], ["diff", "old.cw", "new.cw"]):
        result = cli(*args, "-", stdin=content)
        assert "2,000 rows" in result.out
        assert result.out == cli(*args, "test.csv").out


def test_diff_writes_the_changed_rows(cli):
    result = cli("diff", "old.cw", "new.cw", "test.csv", "--json", "--keep", "id", "-o", "changes.parquet")
    expected = cw.diff_models("old.cw", "new.cw", "test.csv")
    assert json.loads(result.out) == json.loads(expected.to_json())
    changes = pl.read_parquet("changes.parquet")
    assert changes.drop("id").equals(expected.changed_rows)
    assert changes["id"].to_list() == [f"00{row}" for row in changes["row"]]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("drift new.cw test.csv --fail-above nan", "at least 0"),
        ("drift new.cw test.csv -o old.cw", "is a model file"),
        ("drift new.cw test.csv -o older.csv", "looks like data"),
        ("drift new.cw test.csv -o=-", "-o must name"),
        ("diff old.cw new.cw test.csv -o test.csv", "also an input"),
        ("diff old.cw new.cw test.csv --keep id", "no -o"),
        ("diff old.cw new.cw test.csv --target label", "'label'"),
    ],
)
def test_invalid_arguments_exit_with_1(cli, args, message):
    result = cli(*args.split())
    assert result.code == 1
    assert message in result.err
