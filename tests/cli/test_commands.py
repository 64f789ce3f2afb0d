"""The commands train, predict, show and generate, and the handling of errors and signals."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import clearwood as cw


@pytest.fixture
def trained_tree(cli):
    assert cli("generate", "agrawal", "--rows", 3000, "--function", 2, "-o", "people.csv").code == 0
    assert cli("train", "people.csv", "--target", "class", "-o", "model.cw").code == 0
    return cw.load("model.cw")


def test_train_gives_same_tree_from_csv_parquet_and_python(cli, trained_tree):
    cli("generate", "agrawal", "--rows", 3000, "-o", "people.parquet")
    summary = json.loads(cli("train", "people.parquet", "--target", "class", "-o", "other.cw", "--json").out)
    expected = cw.TreeClassifier().fit(*cw.datasets.agrawal(3000))
    assert trained_tree.export("json") == expected.export("json")
    assert cli("export", "other.cw", "--format", "json").out == expected.export("json")
    assert (summary["rows"], summary["leaves"]) == (3000, expected.get_n_leaves())
    assert summary["training_accuracy"] == trained_tree.score("people.csv", "class")


def test_predict_output_matches_estimator(cli, trained_tree):
    X, _ = cw.datasets.agrawal(3000)
    predictions = pl.read_csv(
        io.StringIO(cli("predict", "model.cw", "people.csv", "--proba", "--leaf", "--keep", "car").out)
    )
    assert predictions.columns == ["car", "prediction", "probability_A", "probability_B", "leaf"]
    assert predictions["prediction"].to_list() == trained_tree.predict(X).tolist()
    assert predictions["prediction"].to_list() == trained_tree.predict("people.csv").tolist()
    assert predictions["probability_B"].to_list() == trained_tree.predict_proba(X)[:, 1].tolist()
    assert predictions["leaf"].to_list() == trained_tree.apply(X).tolist()
    assert predictions["car"].equals(X["car"])
    cli("predict", "model.cw", "people.csv", "-o", "out.parquet")
    assert pl.read_parquet("out.parquet").equals(predictions.select("prediction"))


def test_show_prints_class_distribution_and_text_export(cli, trained_tree):
    output = cli("show", "model.cw").out
    assert output.startswith("Predicts class: B 6")
    assert output.endswith(trained_tree.export("text"))


@pytest.mark.parametrize(
    ("flags", "params"),
    [
        (
            "--method sliq",
            {"algorithm": "sliq", "criterion": "gini", "subsets": "greedy", "pruning": "mdl-hybrid"},
        ),
        (
            "--method sprint --pruning none --max-depth 3",
            {"criterion": "gini", "subsets": "greedy", "pruning": "none", "max_depth": 3},
        ),
        ("--min-samples-leaf 50 --max-leaf-nodes 6", {"min_samples_leaf": 50, "max_leaf_nodes": 6}),
        (
            "--class-weight A=3 --categorical elevel",
            {"class_weight": {"A": 3}, "categorical_features": ["elevel"]},
        ),
        ("--cost-matrix A:B=5", {"cost_matrix": [[0, 5], [1, 0]]}),
        ("--cost-matrix [[0,5],[1,0]]", {"cost_matrix": [[0, 5], [1, 0]]}),
        ("--threshold 0.8", {"threshold": 0.8}),
    ],
)
def test_train_flags_match_estimator_parameters(cli, trained_tree, flags, params):
    assert cli("train", "people.csv", "--target", "class", "-o", "model.cw", *flags.split()).code == 0
    expected = cw.TreeClassifier(**params).fit(*cw.datasets.agrawal(3000))
    assert cw.load("model.cw").export("json") == expected.export("json") != trained_tree.export("json")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("train nowhere.csv --target class -o new.cw", "nowhere.csv"),
        ("train people.csv --target clas -o new.cw", "Did you mean 'class'"),
        ("train people.csv --target salary -o new.cw", "looks continuous"),
        ("train people.csv --target class -o people.csv", "overwritten"),
        ("train people.csv --target class -o no/new.cw", "does not exist"),
        ("train people.csv --target class -o new.cw --class-weight heavy", "yes=5"),
        ("train people.csv --target class -o new.cw --pruning hard", "mdl-full"),
        ("predict people.csv model.cw", "not a Clearwood model"),
        ("predict model.cw people.csv -o people.csv", "overwritten"),
        ("predict model.cw people.csv --keep id -o new.parquet", "no column 'id'"),
        ("show nowhere.cw", "nowhere.cw"),
        ("generate agrawal --rows 5 --function 11 -o new.csv", "1 to 10"),
    ],
)
def test_invalid_arguments_print_error_and_change_no_file(cli, trained_tree, command, expected_message):
    original_files = {path: path.read_bytes() for path in Path().iterdir()}
    result = cli(*command.split())
    assert result.code != 0
    assert result.out == ""
    assert expected_message in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == original_files


@pytest.mark.slow
def test_cli_does_not_import_scikit_learn(trained_tree):
    script = "import sys; from clearwood.cli.app import main; main(); assert 'sklearn' not in sys.modules"
    args = ["train", "people.csv", "--target", "class", "-o", "model.cw"]
    assert subprocess.run([sys.executable, "-c", script, *args], capture_output=True).returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.parametrize("name", ["endless.csv", "endless.parquet"])
def test_interrupt_stops_command_and_removes_partial_output(tmp_path, name):
    args = ["generate", "agrawal", "--rows", str(10**8), "-o", str(tmp_path / name)]
    with subprocess.Popen(
        [sys.executable, "-m", "clearwood", *args], stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr.readline().startswith("Wrote")
        is_sigint_ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
        process.send_signal(signal.SIGTERM if is_sigint_ignored else signal.SIGINT)
        assert process.stderr.read().endswith("Stopped.\n")
    assert process.returncode == 130
    assert not list(tmp_path.iterdir())
