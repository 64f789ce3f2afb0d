"""`clearwood stream --resume` learns and predicts each row exactly once."""

import copy
import json
import os
import pickle
import random
import shutil
import time
from pathlib import Path

import polars as pl
import pytest

import clearwood as cw
from clearwood.io.streaming import source
from clearwood.stream_runner.resume import lock_checkpoint
from clearwood.stream_runner.runner import StreamRunner

OPTIONS = ("-t", "y", "-o", "m.cw", "--resume", "--predictions", "p.csv", "--keep", "row", "--ignore", "row")
HEADER = "row,x,y\n"


class Crash(BaseException):
    """Ends a run as `kill -9` would: without a checkpoint."""


def make_rows(start, stop):
    return "".join(
        f"{row},{row * 7 % 10},{'fraud' if row * 7 % 10 > 6 else 'normal'}\n" for row in range(start, stop)
    )


def make_frame(start, stop):
    return pl.read_csv((HEADER + make_rows(start, stop)).encode())


def get_bin_keys(tree):
    return tree.model_.online_tree.grower.histograms.bin_keys


def read_predicted_rows():
    return pl.read_csv("p.csv")["row"].to_list()


@pytest.fixture
def resume(cli):
    def run(path, *options, stdin=""):
        outcome = cli("stream", path, *OPTIONS, "--json", *options, stdin=stdin.encode())
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out)

    return run


@pytest.fixture
def crash(cli, monkeypatch):
    """Return a function that runs the command, and crashes it at its `step`th batch or save."""

    def run(path, step, *options, stdin=b""):
        steps = iter(range(step))

        def wrap(method):
            def call_or_crash(*arguments):
                method(*arguments)
                if next(steps, None) is None:
                    with Path("p.csv").open("a") as predictions:
                        predictions.write("12,fra")
                    raise Crash

            return call_or_crash

        with monkeypatch.context() as patch:
            for name in ("_predict_and_learn", "save"):
                patch.setattr(StreamRunner, name, wrap(getattr(StreamRunner, name)))
            try:
                cli("stream", path, *OPTIONS, *options, stdin=stdin)
            except Crash:
                return True
        return False

    return run


def generate_file(generator, layout, first_row):
    lines = []
    for row in range(first_row, first_row + generator.choice([1, 3, 40, 300])):
        x = generator.randrange(1000)
        record = {"row": row, "note": generator.choice(["a", "two\nlines", "café, b"]), "x": x + 0.5}
        record["y"] = ["no", "normal", "fraud"][min(x // 300, 2)]
        if layout == "json":
            lines.append(json.dumps(record))
        else:
            record["note"] = f'"{record["note"]}"'
            lines.append(",".join(str(record[name]) for name in layout.split(",")))
    header = [] if layout == "json" else [layout]
    terminator = generator.choice(["\n", "\r\n"])
    return (terminator.join(header + lines) + generator.choice([terminator, ""])).encode(), row + 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_any_sequence_of_appends_and_crashes_equals_one_run(cli, crash, monkeypatch, seed):
    generator = random.Random(seed)
    layout = ["row,note,x,y", "row,y,note,x", "row,x,y,note", "json"][seed % 4]
    monkeypatch.setattr(source, "widen_batch_bytes", lambda *_: 1500)
    n_rows = 0
    for number in range(generator.randint(1, 3)):
        path = Path(f"logs/day={number}/events.txt" if seed % 3 else f"logs/{number}.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        content, n_rows = generate_file(generator, layout, n_rows)
        # Most truncations are near the end of a line, where the row still parses.
        line_ends = [index for index, byte in enumerate(content) if byte == ord("\n")] or [5]
        sizes = [generator.choice(line_ends) - generator.randint(-1, 4) for _ in range(3)]
        for size in sorted([*sizes, generator.randint(1, 60), len(content)]):
            path.write_bytes(content[:size])
            interval = generator.choice([0, 999])
            crash("logs", generator.choice([0, 1, 3, 999, 999]), "--checkpoint-every", interval)
    assert cli("stream", "logs", *OPTIONS).code == 0
    assert read_predicted_rows() == list(range(n_rows))
    assert not Path("m.rejects.csv").exists() or not Path("m.rejects.csv").read_text()

    Path("one").mkdir()
    monkeypatch.chdir("one")
    assert cli("stream", "../logs", *OPTIONS).code == 0
    assert Path("../p.csv").read_text() == Path("p.csv").read_text()
    assert cw.load("../m.cw").export("json") == cw.load("m.cw").export("json")


@pytest.mark.parametrize("is_piped", [False, True])
def test_truncated_label_adds_no_class(resume, is_piped):
    text = HEADER + make_rows(0, 300)
    for size, n_rows, n_rejected in ((text.index("\n201,") - 3, 200, 1), (len(text), 300, 0)):
        Path("a.csv").write_text(text[:size])
        summary = resume("-" if is_piped else "a.csv", stdin=text[:size])
        assert (summary["rows"], summary["rejected"]) == (n_rows, n_rejected)
        assert cw.load("m.cw").classes_.tolist() == ["fraud", "normal"]
        assert read_predicted_rows() == list(range(n_rows))


def test_truncated_number_is_replaced_though_another_partition_was_read_after_it(resume):
    Path("logs").mkdir()
    Path("logs/a.csv").write_text("row,y,x\n0,low,1\n1,low,2\n2,high,9")
    Path("logs/b.csv").write_text("row,y,x\n3,low,3\n4,high,800\n")
    assert resume("logs")["rows"] == 5
    assert resume("logs")["new_rows"] == 0
    Path("logs/a.csv").write_text("row,y,x\n0,low,1\n1,low,2\n2,high,900\n")
    assert resume("logs")["rows"] == 5
    expected = cw.StreamTreeClassifier(ignore_features=["row"]).fit("logs", "y")
    assert (get_bin_keys(cw.load("m.cw")) == get_bin_keys(expected)).all()
    assert not Path(".m.cw.rollback").exists()


def test_rollback_never_drops_rows_of_another_input(resume):
    Path("a.csv").write_text("row,y,x\n0,low,1\n1,high,9")
    Path("b.csv").write_text("row,y,x\n2,low,3\n")
    resume("a.csv")
    resume("b.csv")
    Path("a.csv").write_text("row,y,x\n0,low,1\n1,high,900\n3,low,2\n")
    assert "line 3 has grown" in resume("a.csv")["warnings"][0]
    assert read_predicted_rows() == [0, 1, 2, 3]


def write_frame(frame, path):
    if path.suffix == ".parquet":
        frame.write_parquet(path)
    else:
        frame.write_csv(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("n_rows", [6, 2000])
def test_edited_file_is_rejected_but_grown_or_replaced_file_is_learned(cli, resume, name, n_rows):
    path = Path("logs/day=1") / name
    path.parent.mkdir(parents=True)
    frame = make_frame(0, n_rows)
    write_frame(frame, path)
    resume("logs")
    first_row_edited = frame.with_columns(x=pl.when(pl.col("row") == 0).then(55).otherwise("x"))
    for edited in (first_row_edited, frame[1:], frame[:-1], make_frame(1, 2 * n_rows)):
        write_frame(edited, path)
        assert "changed or removed" in cli("stream", "logs", *OPTIONS).err
    write_frame(make_frame(0, n_rows + 5), path)
    assert resume("logs")["new_rows"] == 5
    write_frame(make_frame(n_rows + 5, n_rows + 50), path)
    resume("logs")
    assert read_predicted_rows() == list(range(n_rows + 50))


def test_edit_in_middle_of_large_file_is_rejected(cli, resume):
    text = HEADER + make_rows(0, 20_000)
    Path("a.csv").write_text(text)
    resume("a.csv")
    Path("a.csv").write_text(text.replace("\n10000,0", "\n10000,1"))
    os.utime("a.csv", (time.time() + 5,) * 2)
    assert "changed or removed" in cli("stream", "a.csv", *OPTIONS).err


def test_rotated_file_is_not_learned_again(resume):
    Path("logs").mkdir()
    Path("logs/b.csv").write_text(HEADER + make_rows(0, 100))
    resume("logs")
    Path("logs/a.csv").write_text(HEADER + make_rows(0, 120))
    Path("logs/b.csv").write_text(HEADER + make_rows(120, 150))
    resume("logs")
    assert read_predicted_rows() == list(range(150))


def test_equal_files_of_two_partitions_are_both_learned(resume):
    for day in (1, 2):
        shutil.rmtree("logs", ignore_errors=True)
        Path(f"logs/day={day}").mkdir(parents=True)
        Path(f"logs/day={day}/a.csv").write_text(HEADER + make_rows(0, 10))
        assert resume("logs")["new_rows"] == 10


def test_unchanged_files_are_not_opened(resume, monkeypatch):
    Path("logs").mkdir()
    for number in range(30):
        Path(f"logs/{number}.csv").write_text(HEADER + make_rows(number, number + 1))
    resume("logs")
    opened_names = []
    open_fragment = source.FileTable.open_fragment

    def record_and_open(table, file, warnings):
        opened_names.append(file.path.name)
        return open_fragment(table, file, warnings)

    monkeypatch.setattr(source.FileTable, "open_fragment", record_and_open)
    Path("logs/30.csv").write_text(HEADER + make_rows(30, 31))
    assert resume("logs")["new_rows"] == 1
    assert set(opened_names) <= {"0.csv", "30.csv"}


def test_second_process_on_same_checkpoint_is_rejected(cli, resume):
    Path("a.csv").write_text(HEADER + make_rows(0, 10))
    with lock_checkpoint(Path("m.cw")):
        assert "Another process" in cli("stream", "a.csv", *OPTIONS).err
    assert resume("a.csv")["rows"] == 10


def test_checkpoint_keeps_reader_options(resume):
    Path("a.csv").write_text("junk\nrow~x~y\n0~1,5~a\n")
    Path("b.csv").write_text("junk\nrow~x~y\n1~1.200~b\n2~7\n")
    resume("a.csv", "--separator", "~", "--skip-rows", 1, "--decimal", "comma", "--bad-rows", "pad")
    summary = resume("b.csv")
    assert (summary["rows"], summary["unlabeled"], summary["rejected"]) == (2, 1, 0)


def test_new_pipe_that_crashes_before_first_checkpoint_is_predicted_once(resume, crash):
    resume("-", stdin=HEADER + make_rows(0, 100))
    text = HEADER + make_rows(100, 300)
    assert crash("-", 1, stdin=text.encode())
    resume("-", stdin=text)
    assert read_predicted_rows() == list(range(300))


def test_partial_prediction_line_is_removed_when_pipe_is_not_replayed(resume, crash):
    resume("-", stdin=HEADER + make_rows(0, 100))
    assert crash("-", 1, stdin=(HEADER + make_rows(100, 200)).encode())
    resume("-", stdin=HEADER + make_rows(200, 300))
    assert read_predicted_rows() == list(range(300))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_tied_offsets_are_learned_once_from_any_replay(resume, monkeypatch, seed):
    generator = random.Random(seed)
    monkeypatch.setattr(source, "widen_batch_bytes", lambda *_: 200)
    n_tied = generator.choice([1, 3, 50])
    lines = [f"{row // n_tied},{line}\n" for row, line in enumerate(make_rows(0, 300).split())]
    stop = 0
    while stop < 300:
        text = ""
        for _ in range(generator.randint(1, 2)):  # A source may also replay within a run.
            start = generator.choice([stop, generator.randint(0, stop)]) if not text else max(stop - 60, 0)
            stop = max(stop, min(start + generator.randint(55, 120), 300))
            text += "".join(lines[start:stop])
        resume("-", "--offset", "n", stdin="n," + HEADER + text)
    assert read_predicted_rows() == list(range(300))


def test_replayed_row_with_unique_offset_may_differ(resume):
    resume("-", "--offset", "row", stdin=HEADER + make_rows(0, 10))
    assert resume("-", stdin=HEADER + make_rows(5, 20).replace(",", ", "))["new_rows"] == 10


def test_new_offset_out_of_order_is_rejected_and_not_dropped(resume):
    summary = resume(
        "-", "--offset", "row", stdin=HEADER + make_rows(0, 3) + make_rows(5, 7) + make_rows(4, 5)
    )
    assert (summary["rows"], summary["replayed"]) == (5, 0)
    assert "out of order" in pl.read_csv("m.rejects.csv")["reason"].item()


@pytest.mark.parametrize("is_piped", [False, True])
def test_concatenation_of_earlier_inputs_is_not_learned_again(resume, is_piped):
    for start, stop in ((0, 200), (200, 230), (230, 500), (0, 600), (0, 610)):
        text = HEADER + make_rows(start, stop)
        Path(f"{start}-{stop}.csv").write_text(text)
        resume("-" if is_piped else f"{start}-{stop}.csv", stdin=text)
    assert read_predicted_rows() == list(range(610))


def test_short_replay_of_a_pipe_is_an_error(cli, resume):
    resume("-", stdin=HEADER + make_rows(0, 100))
    assert (
        "changed or removed" in cli("stream", "-", *OPTIONS, stdin=(HEADER + make_rows(0, 50)).encode()).err
    )


def test_rows_appended_before_a_log_rotation_are_learned_in_order(resume):
    Path("logs").mkdir()
    Path("logs/app.csv").write_text(HEADER + make_rows(0, 100))
    resume("logs")
    Path("logs/app.csv.2").write_text(HEADER + make_rows(0, 150))
    Path("logs/app.csv.1").write_text(HEADER + make_rows(150, 170))
    Path("logs/app.csv").write_text(HEADER + make_rows(170, 200))
    resume("logs")
    assert read_predicted_rows() == list(range(200))


def test_rows_that_all_await_their_labels_are_not_an_error(resume):
    assert resume("-", "--id", "row", stdin=HEADER + "0,1,\n1,2,\n")["pending"] == 2


LATE_LABELS = (
    "id,x,y\n"
    + "".join(f"{row},{row % 10},\n" for row in range(100))
    + "".join(f"{row},,{'fraud' if row % 10 > 6 else 'normal'}\n" for row in range(60))
)
LEARN_ROW = {
    "learn_one": lambda tree: tree.learn_one({"ID": 500, "x": 3}, "normal"),
    "partial_fit": lambda tree: tree.partial_fit(pl.DataFrame({"id": [500], "x": [3]}), ["normal"]),
    "test_then_train": lambda tree: tree.test_then_train([{"id": 500, "x": 3}], ["normal"]),
}
COPY_MODEL = {
    "none": lambda tree: tree,
    "pickle": lambda tree: pickle.loads(pickle.dumps(tree)),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "with_threshold": lambda tree: tree.with_threshold(0.3),
}


def run_stream(cli, text, *options):
    outcome = cli("stream", "-", "-o", "m.cw", "--resume", "--json", *options, stdin=text.encode())
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


@pytest.mark.parametrize("copy_method", COPY_MODEL)
@pytest.mark.parametrize("learn_method", LEARN_ROW)
def test_checkpoint_survives_learning_in_python(cli, learn_method, copy_method):
    run_stream(cli, LATE_LABELS, "-t", "y", "--id", "id")
    tree = cw.load("m.cw")
    LEARN_ROW[learn_method](tree)
    COPY_MODEL[copy_method](tree).save("m.cw")

    summary = run_stream(cli, LATE_LABELS)
    assert (summary["rows"], summary["new_rows"], summary["pending"]) == (61, 0, 40)
    summary = run_stream(cli, LATE_LABELS + "".join(f"{row},,normal\n" for row in range(60, 100)))
    assert (summary["new_rows"], summary["pending"], summary["unmatched_labels"]) == (40, 0, 0)
    assert cw.load("m.cw").feature_names_in_.tolist() == ["x"]


def test_pending_row_is_learned_after_python_adds_columns_and_a_class(cli):
    rows = '{"id": 1, "x": 1, "y": "b"}\n{"id": 2, "x": 2}\n'
    run_stream(cli, rows, "-t", "y", "--id", "id")
    tree = cw.load("m.cw")
    tree.learn_one({"x": 3, "color": "red", "size": 1.5}, "a")
    tree.save("m.cw")
    summary = run_stream(cli, rows + '{"id": 2, "y": "b"}\n')
    assert (summary["rows"], summary["pending"], summary["all"]["accuracy"]) == (3, 0, 1)


def test_csv_without_a_column_added_in_python_is_an_error(cli):
    run_stream(cli, LATE_LABELS, "-t", "y", "--id", "id")
    tree = cw.load("m.cw")
    tree.learn_one({"x": 3, "size": 1.5}, "normal")
    tree.save("m.cw")
    outcome = cli("stream", "-", "-o", "m.cw", "--resume", stdin=LATE_LABELS.encode())
    assert outcome.code != 0
    assert "'size'" in outcome.err


def test_rollback_never_drops_rows_learned_in_python(cli):
    text = "y,x\n" + "a,10\nb,20\n" * 20 + "a,1"
    run_stream(cli, text, "-t", "y")
    assert Path(".m.cw.rollback").exists()
    tree = cw.load("m.cw")
    tree.learn_one({"x": 30}, "c")
    tree.save("m.cw")
    assert run_stream(cli, text + "0\nb,20\n")["rows"] == 43
    assert cw.load("m.cw").classes_.tolist() == ["a", "b", "c"]
