"""Stream trees against MOA and River.

    python benchmarks/streams.py [DATA] [SECTION ...]

DATA is the directory of public datasets. Without it, only the generated streams run. The sections are:

    batches     test-then-train time on rows in memory
    rows        time of predict_one and learn_one
    pipe        time of the command line on a CSV pipe
    accuracy    test-then-train accuracy
    orders      accuracy with shuffled rows, and with delayed labels
    endless     memory and throughput over 100 million rows

MOA needs Java, and the jar in the package capymoa (pip install --no-deps capymoa).
"""

import importlib.util
import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections import deque
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from measurement import (
    format_megabytes,
    format_with_ratio,
    print_header,
    print_row,
    read_status_bytes,
    run_sections,
    time_call,
    time_interleaved,
)
from river.tree import HoeffdingAdaptiveTreeClassifier, HoeffdingTreeClassifier

import clearwood as cw

CLEARWOOD_EXECUTABLE = Path(sys.executable).with_name("clearwood")
GENERATED_STREAM_NAMES = ["Agrawal F2", "LED"]
STREAM_NAMES = [*GENERATED_STREAM_NAMES, "electricity", "weather", "covertype", "kddcup99", "nyc-flights"]
MAX_RIVER_ROWS = 20_000
# The seven segments of each digit, from 0 to 9.
LED_SEGMENTS = "1110111 0010010 1011101 1011011 0111010 1101011 1101111 1010010 1111111 1111011"

MOA_DEFAULT_TREE = "trees.HoeffdingTree"
MOA_MAJORITY_LEAF_TREE = "trees.HoeffdingTree -l MC"
MOA_BINARY_SPLIT_TREE = "trees.HoeffdingTree -b"
MOA_ADAPTIVE_TREE = "trees.HoeffdingAdaptiveTree"
MOA_EFDT = "trees.EFDT"


class MoaResult(NamedTuple):
    seconds: float
    accuracy: float


def make_led_stream(n_rows):
    """Return a digit's 7 segments, each flipped with probability 0.1, and 17 random bits; and the digit."""
    rng = np.random.default_rng(0)
    digits = rng.integers(0, 10, n_rows)
    segments_by_digit = np.array([[bit == "1" for bit in pattern] for pattern in LED_SEGMENTS.split()])
    is_flipped = rng.random((n_rows, 7)) < 0.1
    random_bits = rng.random((n_rows, 17)) < 0.5
    X = np.hstack((segments_by_digit[digits] ^ is_flipped, random_bits))
    return pl.DataFrame(X), pl.Series("class", digits)


def select_available(names, data_directory):
    return [name for name in names if data_directory or name in GENERATED_STREAM_NAMES]


def load_stream(name, data_directory):
    if name == "Agrawal F2":
        return cw.datasets.agrawal(1_000_000, function=2)
    if name == "LED":
        return make_led_stream(500_000)
    table = pl.read_parquet(next(data_directory.glob(f"*/{name}.parquet")))
    return table.drop("class"), table["class"]


def write_arff(X, y, file):
    table = X.with_columns(y.cast(pl.String)).with_columns(pl.col(pl.Boolean).cast(pl.String))
    # Replace the characters that would need quotes.
    table = table.with_columns(pl.col(pl.String).str.replace_all(r"\W", "_"))
    print("@relation rows", file=file)
    for index, column in enumerate(table):
        if column.dtype.is_numeric():
            attribute_type = "numeric"
        else:
            attribute_type = "{" + ",".join(column.drop_nulls().unique().sort()) + "}"
        print("@attribute", f"c{index}", attribute_type, file=file)
    print("@data", file=file)
    print(table.write_csv(include_header=False, null_value="?"), file=file, flush=True)


def run_moa(X, y, learner_specs, *, include_parsing=False):
    """Return a MoaResult for each of `learner_specs`. With `include_parsing`, reading ARFF is timed too."""
    jar_path = Path(importlib.util.find_spec("capymoa").origin).parent / "jar" / "moa.jar"
    source_path = Path(__file__).with_name("MoaTrees.java")
    mode = "reading" if include_parsing else "learning"
    with tempfile.NamedTemporaryFile("w", suffix=".arff") as arff_file:
        write_arff(X, y, arff_file)
        command = ["java", "-Xmx8g", "-cp", jar_path, source_path, arff_file.name, mode, *learner_specs]
        stdout = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True)
    return [MoaResult(*map(float, line.split())) for line in stdout.splitlines()]


def make_river_tree(X, tree_class=HoeffdingTreeClassifier):
    """Return an unfitted `tree_class` that treats the non-numeric columns of `X` as categorical."""
    return tree_class(nominal_attributes=[column.name for column in X if not column.dtype.is_numeric()])


def to_row_dicts(X, y):
    """Return the first MAX_RIVER_ROWS rows as dicts that omit nulls, and the list of their labels."""
    rows = [
        {name: value for name, value in row.items() if value is not None}
        for row in X[:MAX_RIVER_ROWS].to_dicts()
    ]
    return rows, y[:MAX_RIVER_ROWS].to_list()


def evaluate_row_by_row(make_model, rows, labels, label_delay=0):
    """Return the accuracy of a new model that predicts each row, and learns it `label_delay` rows later."""
    model = make_model()
    n_correct = 0
    pending_rows = deque()
    for row, label in zip(rows, labels, strict=True):
        n_correct += model.predict_one(row) == label
        pending_rows.append((row, label))
        if len(pending_rows) > label_delay:
            model.learn_one(*pending_rows.popleft())
    return n_correct / len(labels)


def time_test_then_train(X, y, **params):
    """Return the nanoseconds per row of a new StreamTreeClassifier with `params`."""
    return 1e9 / len(y) * time_call(lambda: cw.StreamTreeClassifier(**params).test_then_train(X, y))


def print_percentages(title, fractions):
    print_row(title, *(f"{100 * fraction:.1f}" for fraction in fractions))


def benchmark_batch_speed(data_directory):
    print_header("ns per row", "vfdt", "defaults", "MOA, majority leaves", "MOA", "MOA adaptive", "River")
    for name in select_available(["Agrawal F2", "LED", "electricity"], data_directory):
        X, y = load_stream(name, data_directory)
        # Encode the categories before the timing, as MOA does when it loads its rows.
        X = X.with_columns(pl.col(pl.String).cast(pl.Categorical))
        if y.dtype == pl.String:
            y = y.cast(pl.Categorical)
        vfdt_ns = time_test_then_train(X, y, split_rule="vfdt", drift=False)
        default_ns = time_test_then_train(X, y)

        moa_results = run_moa(X, y, [MOA_MAJORITY_LEAF_TREE, MOA_DEFAULT_TREE, MOA_ADAPTIVE_TREE])
        moa_majority_ns, moa_ns, moa_adaptive_ns = (1e9 / len(y) * result.seconds for result in moa_results)

        rows, labels = to_row_dicts(X, y)
        run_river = partial(evaluate_row_by_row, partial(make_river_tree, X), rows, labels)
        river_ns = 1e9 / len(rows) * time_call(run_river, n_repeats=1)

        print_row(
            name,
            f"{vfdt_ns:.0f}",
            f"{default_ns:.0f}",
            format_with_ratio(moa_majority_ns, vfdt_ns, "ns"),
            f"{moa_ns:.0f} ({moa_ns / vfdt_ns:.1f}x, {moa_ns / default_ns:.1f}x)",
            format_with_ratio(moa_adaptive_ns, default_ns, "ns"),
            f"{river_ns:.0f}",
        )


def benchmark_single_row_speed(data_directory):
    print_header("predict_one and learn_one", "Clearwood", "River")
    for name in select_available(["Agrawal F2", "electricity", "nyc-flights"], data_directory):
        X, y = load_stream(name, data_directory)
        rows, labels = to_row_dicts(X, y)
        durations = time_interleaved(
            partial(evaluate_row_by_row, cw.StreamTreeClassifier, rows, labels),
            partial(evaluate_row_by_row, partial(make_river_tree, X), rows, labels),
        )
        clearwood_microseconds, river_microseconds = (1e6 * seconds / len(rows) for seconds in durations)
        print_row(
            name,
            f"{clearwood_microseconds:.2f} µs",
            format_with_ratio(river_microseconds, clearwood_microseconds, "µs"),
        )


def benchmark_pipe_speed():
    print_header("CSV pipe", "Clearwood, whole process", "MOA from ARFF, warm")
    command = f"cat rows.csv | '{CLEARWOOD_EXECUTABLE}' stream - --target class -o model.cw --overwrite"
    for n_rows in (1_000_000, 10_000_000):
        X, y = cw.datasets.agrawal(n_rows)
        with tempfile.TemporaryDirectory() as directory:
            X.with_columns(y).write_csv(f"{directory}/rows.csv")
            run = partial(subprocess.run, command, shell=True, check=True, capture_output=True, cwd=directory)
            seconds = time_call(run, n_repeats=3, timeout_seconds=20)
        (moa_result,) = run_moa(X, y, [MOA_DEFAULT_TREE], include_parsing=True)
        print_row(f"{n_rows:,} rows", f"{seconds:.2f} s", format_with_ratio(moa_result.seconds, seconds))


def benchmark_accuracy(data_directory):
    print_header(
        "Accuracy, %", "Clearwood", "MOA", "binary splits", "EFDT", "adaptive", "majority", "last label"
    )
    for name in select_available(STREAM_NAMES, data_directory):
        X, y = load_stream(name, data_directory)
        y_true = y.to_numpy()
        y_pred = cw.StreamTreeClassifier().test_then_train(X, y)
        moa_results = run_moa(X, y, [MOA_DEFAULT_TREE, MOA_BINARY_SPLIT_TREE, MOA_EFDT, MOA_ADAPTIVE_TREE])
        clearwood_accuracy = (y_pred == y_true).mean()
        moa_accuracies = [result.accuracy for result in moa_results]
        majority_accuracy = y.value_counts()["count"].max() / len(y)
        last_label_accuracy = (y_true[1:] == y_true[:-1]).mean()
        print_percentages(name, [clearwood_accuracy, *moa_accuracies, majority_accuracy, last_label_accuracy])


def benchmark_shuffled_and_delayed_accuracy(data_directory):
    """Use only MAX_RIVER_ROWS rows, because River is slow: a random sample, and then the first rows."""
    print_header(
        "Accuracy, %", "shuffled", "River", "River adaptive", "1,000 rows late", "River", "River adaptive"
    )
    for name in select_available(STREAM_NAMES, data_directory):
        X, y = load_stream(name, data_directory)
        model_factories = (
            cw.StreamTreeClassifier,
            partial(make_river_tree, X),
            partial(make_river_tree, X, HoeffdingAdaptiveTreeClassifier),
        )
        order = np.random.default_rng(0).permutation(len(y))
        rows, labels = to_row_dicts(X[order], y[order])
        shuffled_accuracies = [evaluate_row_by_row(factory, rows, labels) for factory in model_factories]
        rows, labels = to_row_dicts(X, y)
        delayed_accuracies = [
            evaluate_row_by_row(factory, rows, labels, label_delay=1000) for factory in model_factories
        ]
        print_percentages(name, [*shuffled_accuracies, *delayed_accuracies])


def benchmark_long_stream(n_rows=100_000_000):
    """Learn Agrawal F7, whose oblique decision boundary keeps the tree growing, under a memory limit."""
    print_header("100M rows under 500 MB", "peak", "second tenth", "last tenth", "leaves")
    with tempfile.TemporaryDirectory() as directory:
        generate_args = ["generate", "agrawal", "--rows", str(n_rows), "--function", "7"]
        stream_args = ["stream", "-", "-t", "class", "-o", f"{directory}/model.cw"]
        producer = subprocess.Popen([CLEARWOOD_EXECUTABLE, *generate_args], stdout=subprocess.PIPE)
        consumer = subprocess.Popen(
            [CLEARWOOD_EXECUTABLE, *stream_args, "--memory-limit", "500MB", "--json"],
            stdin=producer.stdout,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        row_counts = []
        timestamps = []
        peak_bytes = 0
        for line in consumer.stderr:
            if " rows, " in line:  # A progress line starts like "1,000 rows, 12 leaves".
                row_counts.append(int(line.split()[0].replace(",", "")))
                timestamps.append(time.perf_counter())
                peak_bytes = read_status_bytes("VmHWM", consumer.pid)
        n_leaves = json.load(consumer.stdout)["leaves"]
        producer.wait()
        consumer.wait()

    def compute_interval_seconds(start_fraction, end_fraction):
        row_range = [start_fraction * n_rows, end_fraction * n_rows]
        start_time, end_time = np.interp(row_range, row_counts, timestamps)
        return end_time - start_time

    print_row(
        "clearwood stream",
        format_megabytes(peak_bytes),
        f"{compute_interval_seconds(0.1, 0.2):.1f} s",
        f"{compute_interval_seconds(0.89, 0.99):.1f} s",
        f"{n_leaves:,}",
    )


def main():
    warnings.simplefilter("ignore", cw.DataNotice)
    cw.StreamTreeClassifier().fit(*cw.datasets.agrawal(1000))  # Compiles the kernels.
    stream_sections = {
        "batches": benchmark_batch_speed,
        "rows": benchmark_single_row_speed,
        "accuracy": benchmark_accuracy,
        "orders": benchmark_shuffled_and_delayed_accuracy,
    }
    sections = {name: partial(run, None) for name, run in stream_sections.items()}
    run_sections(sections | {"pipe": benchmark_pipe_speed, "endless": benchmark_long_stream}, stream_sections)


if __name__ == "__main__":
    main()
