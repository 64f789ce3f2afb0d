"""`cw.sample`, `cw.split` and `clearwood sample`."""

from pathlib import Path

import polars as pl
import pytest

import clearwood as cw


@pytest.fixture
def table():
    X, y = cw.datasets.agrawal(3000)
    return X.with_columns(y).with_row_index("row_index").cast({"row_index": pl.Int64})


@pytest.fixture
def csv_path(table, tmp_path, set_block_bytes):
    """The path of `table` as a CSV file, which is read in several blocks."""
    set_block_bytes(2**14)
    table.write_csv(tmp_path / "rows.csv")
    return tmp_path / "rows.csv"


def split_and_check_partition(path, table, **options):
    train, test = cw.split(path, 0.25, **options)
    assert pl.concat([train, test]).sort("row_index").equals(table)
    return train, test


def test_sample_is_uniform_and_determined_by_seed(table, csv_path):
    sample = cw.sample(csv_path, 300, seed=1)
    assert len(sample) == 300
    assert sample.equals(table[sample["row_index"]])
    assert abs(sample["row_index"].mean() - 1500) < 200
    assert sample.equals(cw.sample(csv_path, 300, seed=1))
    assert not sample.equals(cw.sample(csv_path, 300))


def test_stratified_split_preserves_class_proportions(table, csv_path):
    _, test = split_and_check_partition(csv_path, table, stratify="class")
    assert len(test) == 750
    assert (test["class"] == "A").sum() == pytest.approx((table["class"] == "A").sum() / 4, abs=1)


def test_time_split_puts_latest_rows_in_test_set(table, csv_path):
    train, test = split_and_check_partition(csv_path, table, time="age")
    assert len(test) == pytest.approx(750, abs=100)
    assert train["age"].max() < test["age"].min()


def test_group_split_keeps_groups_disjoint(table, csv_path):
    train, test = split_and_check_partition(csv_path, table, group="car")
    assert len(test) == pytest.approx(750, abs=100)
    assert set(train["car"]).isdisjoint(test["car"])


def test_sample_with_escaped_formulas_round_trips(cli):
    Path("rows.csv").write_text("-band,y\n" + "-10 to 0,-ve\n0 to 10,+ve\n" * 20)
    cli("sample", "rows.csv", "--fraction", 1, "-o", "sample.csv")
    assert "'-ve" in Path("sample.csv").read_text()
    assert cw.read_table("sample.csv").equals(cw.read_table("rows.csv"))
