"""The time to read a CSV file, to train from it, and to predict from a large CSV or Parquet file."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measurement import (
    CLEARWOOD_COMMAND,
    format_megabytes,
    format_with_ratio,
    measure_peak_memory,
    print_header,
    print_row,
    run_command,
    time_call,
    time_interleaved,
)
from sklearn.datasets import make_classification

import clearwood as cw

SKLEARN_SCRIPT = """
import pickle, sys, pandas
from sklearn.tree import DecisionTreeClassifier
table = pandas.read_csv(sys.argv[1])
tree = DecisionTreeClassifier().fit(pandas.get_dummies(table.drop(columns="class")), table["class"])
pickle.dump(tree, open(sys.argv[2], "wb"))
"""


def make_float_table(n_rows):
    X, y = make_classification(n_rows, n_features=19, n_informative=10, flip_y=0.05, random_state=0)
    return pl.from_numpy(X).with_columns(pl.Series("class", y))


def make_mixed_table(n_rows):
    """Return 11 columns of rounded floats, 5 of integers, 3 of strings, and a string target."""
    table = make_float_table(n_rows)
    return table.with_columns(
        pl.nth(range(11)).round(3),
        (pl.nth(range(11, 16)) * 100).cast(int),
        pl.nth(range(16, 19)).round().cast(int).cast(str) + "th",
        pl.Series("class", np.where(table["class"], "yes", "no")),
    )


def benchmark_reading_and_training(directory):
    data_path = directory / "table.csv"
    train_args = ("train", data_path, "--target", "class", "-o", directory / "model")
    train_clearwood = partial(run_command, *CLEARWOOD_COMMAND, *train_args)
    sklearn_command = (sys.executable, "-c", SKLEARN_SCRIPT, data_path, directory / "pickle")
    print_header(
        "1M rows, 20 columns",
        "polars.read_csv",
        "cw.read_table",
        "clearwood train",
        "pandas and scikit-learn",
    )
    for title, make_table in (("all floats", make_float_table), ("mixed", make_mixed_table)):
        make_table(1_000_000).write_csv(data_path)
        train_clearwood()  # Compiles the kernels.
        polars_seconds, read_seconds = time_interleaved(
            partial(pl.read_csv, data_path), partial(cw.read_table, data_path)
        )
        train_seconds = time_call(train_clearwood, n_repeats=3, timeout_seconds=20)
        sklearn_seconds = time_call(partial(run_command, *sklearn_command))
        print_row(
            title,
            f"{polars_seconds:.2f} s",
            format_with_ratio(read_seconds, polars_seconds),
            f"{train_seconds:.2f} s",
            format_with_ratio(sklearn_seconds, train_seconds),
        )


def benchmark_prediction(directory):
    print_header("clearwood predict, 10M rows of Agrawal F7", "Time", "Peak memory")
    model_path = directory / "model"
    cw.TreeClassifier().fit(*cw.datasets.agrawal(1_000_000, function=7)).save(model_path)
    for extension in ("csv", "parquet"):
        data_path = directory / f"large.{extension}"
        output_path = directory / f"predictions.{extension}"
        generate_args = ("generate", "agrawal", "--rows", 10_000_000, "--function", 7, "-o", data_path)
        run_command(*CLEARWOOD_COMMAND, *generate_args)
        predict_command = (*CLEARWOOD_COMMAND, "predict", model_path, data_path, "--proba", "-o", output_path)
        peak_bytes = measure_peak_memory(*predict_command)
        seconds = time_call(partial(run_command, *predict_command), n_repeats=1)
        print_row(extension, f"{seconds:.1f} s", format_megabytes(peak_bytes))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_reading_and_training(Path(temporary_directory))
        benchmark_prediction(Path(temporary_directory))
