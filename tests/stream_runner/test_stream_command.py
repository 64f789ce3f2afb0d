import gzip
import json
import signal
import subprocess
import sys
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss

import clearwood as cw

X, Y = cw.datasets.agrawal(6000)
TABLE = X.with_columns(Y)
CSV = TABLE.write_csv().encode()
LINES = CSV.splitlines(keepends=True)
OPTIONS = ("-t", "class", "-o", "m.cw", "--json")
PREDICTION_OPTIONS = (*OPTIONS, "--predictions", "p.csv")


class RunResult(NamedTuple):
    predictions: list
    tree_json: str


@pytest.fixture(scope="module")
def expected():
    """The result of learning TABLE through the Python API."""
    tree = cw.StreamTreeClassifier()
    predictions = tree.test_then_train(X, Y).tolist()
    return RunResult(predictions, tree.export("json"))


def read_tree_json():
    return cw.load("m.cw").export("json")


def read_predictions():
    return pl.read_csv("p.csv")["prediction"].to_list()


def read_result():
    return RunResult(read_predictions(), read_tree_json())


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV[:-1],
        TABLE.write_ndjson().encode(),
        b"Loans\r\n\r\n"
        + TABLE.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n").encode(),
        CSV.decode().encode("utf-16"),
        b"".join(LINES[:3000]) + b"\n" + LINES[0] + b"".join(LINES[3000:]).replace(b",car1", b", CAR1"),
    ],
    ids=["csv", "no final newline", "json", "decimal comma", "utf-16", "repeated header and mixed case"],
)
@pytest.mark.parametrize("is_piped", [False, True])
def test_command_matches_python_api(cli, expected, content, is_piped):
    Path("rows").write_bytes(content)
    outcome = cli("stream", "-" if is_piped else "rows", *PREDICTION_OPTIONS, stdin=content)
    assert outcome.code == 0, outcome.err
    assert read_result() == expected
    assert not Path("m.rejects.csv").exists()


def test_metrics_and_baselines_match_predictions(cli):
    summary = json.loads(cli("stream", "-", *PREDICTION_OPTIONS, "--window", 500, "--proba", stdin=CSV).out)
    y = Y.to_numpy()
    window_y = y[-500:]
    output = pl.read_csv("p.csv")[-500:]
    is_correct = output["prediction"].to_numpy() == window_y
    window = summary["window"]
    assert window["accuracy"] == is_correct.mean()
    assert window["recall"]["A"] == pytest.approx(is_correct[window_y == "A"].mean())
    assert window["majority_accuracy"] == (window_y == "B").mean()
    assert summary["all"]["last_label_accuracy"] == (y[1:] == y[:-1]).mean()
    b_probabilities = np.where(output["prediction"] == "B", output["probability"], 1 - output["probability"])
    assert window["log_loss"] == pytest.approx(log_loss(window_y, b_probabilities))
    assert "Recall of A" in cli("stream", "-", "-t", "class", "-o", "other.cw", stdin=CSV).out
    assert "if " in cli("show", "m.cw").out


def test_malformed_lines_go_to_rejects_file(cli, expected):
    malformed_by_index = {
        5: b"oops" + LINES[1],
        40: b"1,2\n",
        2000: b'"open,' + LINES[1],
        3000: LINES[1][:-1] + b",extra\n",
        5000: LINES[1].replace(b"car", b"\xff"),
    }
    content = b"".join(malformed_by_index.get(index, b"") + line for index, line in enumerate(LINES))
    outcome = cli("stream", "-", *OPTIONS, "--encoding", "utf-8", stdin=content)
    assert json.loads(outcome.out)["rejected"] == 5
    assert read_tree_json() == expected.tree_json
    rejects = pl.read_csv("m.rejects.csv")
    line_numbers = [index + 1 + n_inserted for n_inserted, index in enumerate(malformed_by_index)]
    assert rejects["line"].to_list() == line_numbers
    assert "has 'oops105632.99010640955' in 'salary'" in rejects["reason"][0]
    assert rejects["text"][1] == "1,2"


def test_json_lines_reject_malformed_lines_and_add_new_keys(cli):
    rows = [
        {"x": row % 2, "y": "ab"[row % 2]} | ({"note": 'two\n"lines"'} if row > 50 else {})
        for row in range(100)
    ]
    json_lines = "\n".join(["{broken", *map(json.dumps, rows), "[1]"]).encode()
    outcome = cli("stream", "-", "-t", "y", "-o", "m.cw", "--json", "--type-rows", 10, stdin=json_lines)
    summary = json.loads(outcome.out)
    assert (summary["rows"], summary["rejected"]) == (100, 2)
    assert cw.load("m.cw").feature_names_in_.tolist() == ["x", "note"]

    csv = pl.DataFrame(rows).write_csv().encode()
    summary = json.loads(cli("stream", "-", "-t", "y", "-o", "n.cw", "--json", stdin=csv).out)
    assert (summary["rows"], summary["rejected"]) == (100, 0)


@pytest.mark.parametrize("input_type", ["file", "gzip", "pipe", "offset", "directory", "parquet"])
def test_resume_processes_each_row_once(cli, expected, input_type):
    has_offsets = input_type == "offset"
    table = TABLE.with_row_index("n") if has_offsets else TABLE
    offset_options = ["--offset", "n"] if has_offsets else []
    path = {"pipe": "-", "offset": "-", "directory": "days", "parquet": "days"}.get(input_type, "rows")
    Path("days").mkdir()
    runs = [(0, 2500, 2500), (2000, 6000, 3500), (5000, 6000, 0)]
    for run_index, (start, stop, n_new_rows) in enumerate(runs):
        content = table[start if has_offsets else 0 : stop].write_csv().encode()
        Path("rows").write_bytes(gzip.compress(content) if input_type == "gzip" else content)
        new_rows = TABLE[stop - n_new_rows : stop]
        if n_new_rows and input_type == "parquet":
            new_rows.write_parquet(f"days/{run_index}.parquet")
        elif n_new_rows:
            new_rows.write_csv(f"days/{run_index}.csv")
        outcome = cli("stream", path, *PREDICTION_OPTIONS, "--resume", *offset_options, stdin=content)
        assert json.loads(outcome.out)["new_rows"] == n_new_rows, outcome.err
    assert read_result() == expected


def test_checkpoint_rejects_conflicting_options_and_inputs(cli):
    Path("rows.csv").write_bytes(CSV)
    cli("stream", "rows.csv", *OPTIONS)
    assert "--resume" in cli("stream", "rows.csv", *OPTIONS).err
    assert "without --id" in cli("stream", "rows.csv", *OPTIONS, "--resume", "--id", "age").err
    Path("rows.csv").write_bytes(b"".join(LINES[:100] + LINES[101:]))
    assert "changed or removed" in cli("stream", "rows.csv", *OPTIONS, "--resume").err
    Path("next.csv").write_bytes(b"".join(LINES[:1] + LINES[-10:]))
    outcome = cli("stream", "next.csv", "-o", "m.cw", "--resume")
    assert "all are taken as new" in outcome.err
    assert "10 rows (6,010 in total)" in outcome.out
    outcome = cli("stream", "rows.csv", *OPTIONS, "--overwrite", "--memory-limit", "100MB")
    assert "minimum is 360MB" in outcome.err


def learn_with_delayed_labels(delay):
    """Return the result of TABLE through the Python API, with each label `delay` rows late."""
    tree = cw.StreamTreeClassifier()
    queue = deque()
    predictions = []
    for row, label in zip(X.to_dicts(), Y, strict=True):
        predictions.append(tree.predict_one(row))
        queue.append((row, label))
        if len(queue) > delay:
            tree.learn_one(*queue.popleft())
    for row, label in queue:
        tree.learn_one(row, label)
    return RunResult(predictions, tree.export("json"))


def make_event_lines(delay):
    """Return TABLE as JSON Lines in which each label is a separate event, `delay` rows after its row."""
    events = []
    for index in range(len(Y) + delay):
        if index < len(Y):
            events.append({"id": index} | X.row(index, named=True))
        if index >= delay:
            events.append({"id": index - delay, "class": Y[index - delay]})
    return [json.dumps(event).encode() + b"\n" for event in events]


def test_delayed_labels_match_python_api(cli):
    expected = learn_with_delayed_labels(300)
    pairs = zip(expected.predictions, Y, strict=True)
    expected_accuracy = np.mean([prediction == label for prediction, label in pairs if prediction])
    outcome = cli("stream", "-", *PREDICTION_OPTIONS, "--delay", 300, stdin=CSV)
    assert read_result() == expected
    assert json.loads(outcome.out)["all"]["accuracy"] == expected_accuracy

    lines = make_event_lines(300)
    Path("m.cw").unlink()
    for stop in (100, 5000, len(lines)):
        outcome = cli(
            "stream", "-", *PREDICTION_OPTIONS, "--id", "id", "--resume", stdin=b"".join(lines[:stop])
        )
    assert read_result() == expected
    assert json.loads(outcome.out)["all"]["accuracy"] == expected_accuracy

    outcome = cli(
        "stream", "-", *OPTIONS, "--id", "id", "--buffer", 100, "--overwrite", stdin=b"".join(lines)
    )
    summary = json.loads(outcome.out)
    assert (summary["rows"], summary["dropped_pending"], summary["unmatched_labels"]) == (100, 5900, 5900)


def test_train_and_predict_commands_support_stream_tree(cli, expected):
    Path("rows.csv").write_bytes(CSV)
    train_args = ("train", "rows.csv", "-t", "class", "-o", "m.cw")
    assert "test-then-train accuracy" in cli(*train_args, "--method", "stream").out
    assert read_tree_json() == expected.tree_json
    cli("predict", "m.cw", "rows.csv", "-o", "p.csv", "--proba", "--leaf")
    assert read_predictions() == cw.load("m.cw").predict(X).tolist()
    assert "--pruning is for" in cli(*train_args, "--method", "vfdt", "--pruning", "none").err


def wait_until(condition, timeout_seconds=200):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def count_prediction_lines():
    path = Path("p.csv")
    return path.read_bytes().count(b"\n") if path.exists() else 0


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_slow_pipe_is_predicted_promptly_and_resumes_after_signal(cli, expected, signal_number):
    is_killed = signal_number == signal.SIGKILL
    args = ["stream", "-", *PREDICTION_OPTIONS, "--resume"]
    command = [sys.executable, "-m", "clearwood", *args, "--checkpoint-every", "0.3" if is_killed else "999"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        try:
            for start, stop in ((0, 3), (3, 4), (4, 2000), (2000, 2500)):
                partial_line = LINES[stop][:9] if stop == 2500 else b""
                process.stdin.write(b"".join(LINES[start:stop]) + partial_line)
                process.stdin.flush()
                wait_until(lambda stop=stop: count_prediction_lines() == stop)
                if is_killed:
                    wait_until(Path("m.cw").exists)
            process.send_signal(signal_number)
            assert process.wait(60) == (-signal_number if is_killed else 128 + signal_number)
        finally:
            process.kill()
    outcome = cli(*args, stdin=CSV)
    if not is_killed:
        assert json.loads(outcome.out)["new_rows"] == 6000 - 2499
    assert read_result() == expected


def test_headerless_file_keeps_column_positions(cli):
    Path("rows.csv").write_text(
        "".join(f"{int(row % 100 < 50)},{row % 100},{row % 7}\n" for row in range(2000))
    )
    cli("stream", "rows.csv", "-t", 0, "-o", "m.cw")
    assert json.loads(cli("evaluate", "m.cw", "rows.csv", "--json").out)["accuracy"] > 0.95


@pytest.mark.slow
def test_json_keys_match_ignoring_case_and_are_limited_in_number(cli):
    rows = [
        {"userId" if row < 3000 else "userid": row % 2, f"k{row}": 1, "y": row % 2} for row in range(4000)
    ]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    args = ("stream", "rows.jsonl", "-t", "y", "-o", "m.cw", "--json")
    outcome = cli(*args, "--ignore", "oops", "--memory-limit", "400MB")
    assert json.loads(outcome.out)["window"]["accuracy"] == 1
    assert "Skipped the keys" in outcome.err
    assert "No line had the key 'oops'" in outcome.err
    assert "not a table" in cli("train", "rows.jsonl", "-t", "y", "-o", "n.cw").err


def test_resume_handles_passthrough_columns_weights_and_unlabeled_rows(cli):
    lines = [f"{10**19 + row},1.10,{'abc' if row == 70 else 1},{'ab?'[row % 3]}\n" for row in range(90)]
    Path("rows.csv").write_text("id,p,w,y\n" + "".join(lines[:80]) + lines[80][:-2])
    base_args = ("stream", "rows.csv", "-t", "y", "-o", "m.cw")
    args = (*base_args, "--weight", "w", "--resume", "--predictions", "p.csv", "--json")
    summary = json.loads(cli(*args, "--keep", "id", "--keep", "p").out)
    assert (summary["rejected"], summary["unlabeled"]) == (1, 27)
    assert Path("p.csv").read_text().splitlines()[2].startswith(f"{10**19 + 1},1.10,")
    Path("rows.csv").write_text("id,p,w,y\n" + "".join(lines))
    assert "other columns" in cli(*args).err
    assert "another --ignore" in cli(*args, "--ignore", "p").err
    assert json.loads(cli(*args, "--keep", "id", "--keep", "p").out)["new_rows"] == 6
    Path("m.cw").write_bytes(Path("m.cw").read_bytes()[:-100])
    assert "damaged" in cli(*base_args).err


def test_resume_learns_only_new_file_even_if_it_sorts_first(cli):
    Path("days").mkdir()
    for day in (2, 3, 1):
        TABLE[100 * day :][:100].write_parquet(f"days/{day}.parquet")
        assert json.loads(cli("stream", "days", *OPTIONS, "--resume").out)["new_rows"] == 100


def test_moved_checkpoint_truncates_only_matching_predictions_file(cli, expected, monkeypatch):
    cli("stream", "-", *PREDICTION_OPTIONS, stdin=b"".join(LINES[:3001]))
    original_directory = Path.cwd()
    model_bytes = Path("m.cw").read_bytes()
    assert original_directory.name.encode() not in model_bytes
    original_text = Path("p.csv").read_text()
    unrelated_predictions = ["other"] * 5000
    for directory_name, text, retained_predictions in (
        ("moved", original_text + "A\nB\n", expected.predictions[:3000]),
        ("unrelated", "\n".join(["prediction", *unrelated_predictions, ""]), unrelated_predictions),
    ):
        (original_directory / directory_name).mkdir()
        monkeypatch.chdir(original_directory / directory_name)
        Path("m.cw").write_bytes(model_bytes)
        Path("p.csv").write_text(text)
        cli("stream", "-", *PREDICTION_OPTIONS, "--resume", stdin=CSV)
        assert read_predictions() == retained_predictions + expected.predictions[3000:]
