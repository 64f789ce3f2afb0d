"""The inspect command, schema files, column flags, and the tables that predict writes."""

import json
import tomllib
from pathlib import Path

import polars as pl
import pytest

import clearwood as cw

SIZES = ["S", "M", "L", "XL"]


@pytest.fixture
def shop_csv(cli):
    rows = []
    for row in range(200):
        visits = "" if row % 10 == 0 else row % 9
        bought = "yes" if row % 4 > 1 and row % 7 > 1 else "no"
        rows.append(f"c{row};{SIZES[row % 4]};{row % 7},5;{1000 + row % 3};{visits};{bought}")
    Path("shop.csv").write_text("\n".join(["id;size;price;branch;visits;bought", *rows]))


def train_model(cli, *flags):
    result = cli("train", "shop.csv", "-o", "m.cw", *flags)
    assert result.code == 0, result.err
    return cw.load("m.cw")


def test_inspect_prints_types_missing_values_and_class_counts(cli, shop_csv):
    lines = [
        " ".join(line.split()) for line in cli("inspect", "shop.csv", "--target", "bought").out.splitlines()
    ]
    assert lines[0] == "200 rows, 6 columns"
    assert lines[3].startswith("0 id ignored (an id) 0 200 categories")
    assert {
        "1 size category 0 4 categories: L, M, S, XL",
        "2 price number 0 0.5 to 6.5",
        "4 visits number 20 (10.0%) 0 to 8",
    } < set(lines)
    assert lines[-2:] == ["no 128 64.0%", "yes 72 36.0%"]
    profile = json.loads(cli("inspect", "shop.csv", "--json").out)
    assert profile["columns"][2] == {
        "name": "price",
        "type": "number",
        "missing": 0,
        "left_out": None,
        "range": [0.5, 6.5],
    }


def test_unedited_schema_file_gives_same_tree(cli, shop_csv):
    cli("inspect", "shop.csv", "--target", "bought", "-o", "shop.toml")
    document = tomllib.loads(Path("shop.toml").read_text())
    assert document["columns"]["price"] == {"type": "number", "range": [0.5, 6.5], "interval": 0.6}
    expected = train_model(cli, "--target", "5").export("json")
    assert train_model(cli, "--schema", "shop.toml").export("json") == expected


def test_schema_file_is_equivalent_to_flags(cli, shop_csv):
    Path("shop.toml").write_text(
        'target = "BOUGHT"\n[file]\nmissing = [8]\n[columns]\nprice = "ignore"\nbranch = "category"\n'
        'size = {type = "ordinal", values = ["S", "M", "L", "XL"]}\nvisits = {range = [0, 5]}\n'
    )
    flags = "--target bought --missing 8 --ignore price --categorical branch --ordinal size=S,M,L,XL"
    from_flags = train_model(cli, *flags.split(), "--pruning", "none")
    from_schema_file = train_model(cli, "--schema", "shop.toml", "--pruning", "none")
    assert from_schema_file.export("json") == from_flags.export("json")
    assert "size <= M" in from_flags.export("text")
    assert "branch = " in from_flags.export("text")
    assert "price" not in from_flags.export("text")
    assert (
        "'visits' has 40 values that the schema file does not expect"
        in cli("train", "shop.csv", "--schema", "shop.toml", "-o", "m.cw").err
    )
    assert cli("predict", "m.cw", "shop.csv", "--schema", "shop.toml").out.count("\n") == 201


@pytest.mark.parametrize(
    ("schema_text", "expected_message"),
    [
        ("[columns.size]\ntype = 'ordnal'", "Did you mean 'ordinal'"),
        ("[columns.sise]\ntype = 'category'", "Did you mean 'size'"),
        ("[columns.size]\ntype = 'ordinal'\nvalues = ['S', 'M']", "lacks 'L', 'XL'"),
        ("[columns.size]\ntype = 'number'", "line 2: 'S'"),
        ("[file]\nseperator = ';'", "Did you mean 'separator'"),
        ("target = ", "has a mistake"),
    ],
)
def test_invalid_schema_file_prints_error(cli, shop_csv, schema_text, expected_message):
    Path("shop.toml").write_text(schema_text)
    result = cli("train", "shop.csv", "--target", "bought", "--schema", "shop.toml", "-o", "m.cw")
    assert result.code == 1
    assert expected_message in result.err


def test_csv_output_escapes_spreadsheet_formulas(cli):
    values = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "-5", "+1.5e3", "-", "a=b"]
    pl.DataFrame({"=note": values, "x": [-1, 1] * 4, "y": ["=no", "yes"] * 4}).write_csv("in.csv")
    cli("train", "in.csv", "--target", "y", "--ignore", "0", "--pruning", "none", "-o", "m.cw")
    cli("predict", "m.cw", "in.csv", "--keep", "=note,x", "-o", "out.csv")
    written = pl.read_csv("out.csv")
    assert written["'=note"].to_list() == ["'" + cell for cell in values[:4]] + values[4:]
    assert written.select("x", "prediction").rows()[:2] == [(-1, "'=no"), (1, "yes")]
    cli("predict", "m.cw", "in.csv", "--keep", "=note", "--keep", "x", "-o", "out.parquet")
    assert pl.read_parquet("out.parquet").row(0) == ("=1+1", -1, "=no")


def test_error_in_late_row_preserves_previous_output(cli, shop_csv):
    train_model(cli, "--target", "bought")
    Path("many.csv").write_text("size,price\n" + "S,1.5\n" * 50_000 + "S,free\n")
    Path("out.csv").write_text("previous")
    assert "line 50002: 'free'" in cli("predict", "m.cw", "many.csv", "-o", "out.csv").err
    assert Path("out.csv").read_text() == "previous"
    assert not list(Path().glob(".*"))


def test_output_does_not_overwrite_file_in_input_glob(cli, shop_csv):
    train_model(cli, "--target", "bought")
    for data in ("*.csv", "."):
        assert "overwritten" in cli("predict", "m.cw", data, "-o", "shop.csv").err


def test_predict_on_empty_input_writes_only_header(cli, shop_csv):
    train_model(cli, "--target", "bought")
    Path("none.csv").write_text("id,size,price\n")
    assert cli("predict", "m.cw", "none.csv", "--keep", "id").out == "id,prediction\n"
    assert "no rows" in cli("train", "none.csv", "--target", "size", "-o", "other.cw").err
