"""The commands parse new files as they parsed the training file, and handle unusual inputs safely."""

import json
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
TRAIN_ARGS = ("rows", "-t", "y", "-o", "m.cw")


def write_lines(path, *lines):
    Path(path).write_text("\n".join([*lines, ""]))


@pytest.mark.parametrize("command", ["train", "stream"])
def test_model_stores_null_values_from_training(cli, command):
    write_lines("rows", "x,y", *["-999,high", "1,low", "2,low", "8,high", "9,high"] * 200)
    cli(command, *TRAIN_ARGS, "--missing=-999")
    write_lines("new", "x,z", "-999,1", ",1", "-998,1")
    assert cli("predict", "m.cw", "new").out.split()[1:] == ["high", "high", "low"]


@pytest.mark.parametrize("command", ["train", "stream"])
def test_unit_that_differs_from_training_raises(cli, command):
    write_lines("rows", "x,y", *["1 kg,low", "9 kg,high"] * 200)
    cli(command, *TRAIN_ARGS)
    write_lines("new", "x,z", "26 lb,1")
    assert "'kg' in training" in cli("predict", "m.cw", "new").err


def test_predict_uses_thousands_separator_from_training(cli):
    write_lines("rows", "x\ty", *["1.234,5\thigh", "2,5\tlow"] * 20)
    cli("train", *TRAIN_ARGS)
    write_lines("new", "x\tz", "1.234\t1")
    assert cli("predict", "m.cw", "new").out.split()[1] == "high"


def test_passthrough_floats_are_not_truncated_to_integers(cli):
    write_lines("rows", "x,y", *["1,low", "9,high"] * 20)
    cli("train", *TRAIN_ARGS)
    Path("parts").mkdir()
    for name, amount in (("a", 12), ("b", 12.5)):
        pl.DataFrame({"x": [1], "amount": [amount]}).write_parquet(f"parts/{name}.parquet")
    assert cli("predict", "m.cw", "parts", "--keep", "amount").out.split()[1:] == ["12,low", "12.5,low"]
    assert "Cannot keep" in cli("predict", "m.cw", "parts", "--keep", "amount", "-o", "p.parquet").err


def test_target_index_refers_to_columns_of_scored_file(cli):
    write_lines("rows", "x,y", *["1,low", "9,high"] * 20)
    write_lines("new", "truth,x,y", "low,1,high", "high,9,low")
    tree = cw.TreeClassifier().fit("rows", -1)
    assert tree.score("new", 0) == 1
    assert tree.score("new", -1) == 0
    with pytest.raises(cw.InputError, match="not the labels"):
        tree.score("new", 1)


def test_predict_requires_column_added_during_stream(cli):
    rows = [{"x": row % 2, "y": "ab"[row % 2]} | ({"coupon": "c"} if row > 50 else {}) for row in range(99)]
    write_lines("rows", *map(json.dumps, rows))
    cli("stream", *TRAIN_ARGS, "--type-rows", 10)
    write_lines("new", "x,y", "1,b")
    assert "needs the column 'coupon'" in cli("predict", "m.cw", "new").err


def test_integers_beyond_64_bits_are_read_as_text(cli):
    write_lines("rows", "sim,y", "89014103211118510720,a", "89014103211118510721,b")
    assert cw.read_table("rows")["sim"].to_list() == ["89014103211118510720", "89014103211118510721"]


def test_binary_and_duration_columns_are_handled(cli):
    ids = [uuid.UUID(int=2**127 + row).bytes for row in range(60)]
    frame = pl.DataFrame({"id": ids, "wait": [timedelta(1), timedelta(2)] * 30, "y": ["a", "b"] * 30})
    frame.write_parquet("rows")
    assert "like an id or free text: 'id'" in cli("train", *TRAIN_ARGS).err
    assert cli("inspect", "rows").code == 0
    assert ".parquet" in cli("predict", "m.cw", "rows", "--keep", "wait").err


@pytest.mark.parametrize("name", ["p.jsonl.gz", "p.parquet.gz", "p.csv.zst", "p.ods"])
def test_unsupported_output_format_raises(cli, name):
    assert "Tables are written as" in cli("generate", "agrawal", "--rows", 5, "-o", name).err
    assert not Path(name).exists()


@pytest.mark.slow
def test_stream_fails_when_predictions_pipe_is_closed(cli):
    cli("generate", "agrawal", "--rows", 1000, "-o", "rows.csv")
    args = ["stream", "rows.csv", "-t", "class", "-o", "m.cw", "--predictions", "-"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "clearwood", *args], text=True, **pipes) as process:
        process.stdout.close()
        assert process.stderr.read().endswith("were not saved.\n")
    assert process.returncode == 1


def test_category_aliases_match_without_padding_or_case(cli):
    write_lines("rows", "plan,y", *["Basic,yes", "Pro,no", "Pro,no"] * 60, "basic ,yes")
    write_lines("new", "plan,y", "basic ,yes", "basic ,YES", "Basic,YES", "Pro,no")
    tree = cw.TreeClassifier().fit("rows", "y")
    assert tree.predict(cw.read_table("new")).tolist() == ["yes", "yes", "yes", "no"]
    assert tree.predict({"plan": ["BASIC"]}).tolist() == ["yes"]
    write_lines("new", "plan,y", "BASIC,YES")
    schema = cw.TrieClassifier().fit("rows", "y").partial_fit("new", "y").model_.schema
    assert schema.columns[0].categories == ("Basic", "Pro")
    assert schema.target.categories == ("no", "yes")


def test_sqlite_query_parses_text_columns(cli):
    rows = [(auto, x) for auto in ("TRUE", "FALSE", "") for x in ("9", "10.5", "100", "")] * 20
    write_lines("rows", "auto,x,y", *(f"{auto},{x},c{auto}{x}" for auto, x in rows))
    tree = cw.TreeClassifier().fit("rows", "y")
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE data (auto TEXT, x TEXT)")
        database.executemany("INSERT INTO data VALUES (?, ?)", rows)
        assert database.execute(tree.export("sql")).fetchall() == [(f"c{auto}{x}",) for auto, x in rows]


def test_mistyped_output_path_overwrites_nothing(cli):
    write_lines("rows", "x,y", *["1,low", "9,high"] * 20)
    cli("stream", *TRAIN_ARGS, "--predictions", "p.csv")
    original_predictions = Path("p.csv").read_bytes()
    original_model = Path("m.cw").read_bytes()
    result = cli("stream", "rows", "-t", "y", "-o", "n.cw", "--resume", "--predictions", "p.csv")
    assert "p.1.csv" in result.err
    assert "checkpoint" in cli("train", *TRAIN_ARGS).err
    assert "looks like data" in cli("train", "rows", "-t", "y", "-o", "p.1.csv").err
    assert Path("p.1.csv").read_bytes() == original_predictions
    assert Path("m.cw").read_bytes() == original_model


def test_stream_with_delayed_labels_resumes_after_mistyped_target(cli):
    write_lines("rows", '{"id": 1, "x": 1}', '{"id": 1, "fraud": "no"}')
    args = ("stream", "rows", "--id", "id", "-o", "m.cw", "--resume", "-t")
    assert "'fraud'" in cli(*args, "frud").err
    assert "Learned 1 row" in cli(*args, "fraud").out
