"""Whole processes on small files: `train`, with an empty and with a filled Numba cache, and `predict`."""

import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
from measurement import (
    CLEARWOOD_COMMAND,
    format_with_ratio,
    print_header,
    print_row,
    run_command,
    time_call,
    time_interleaved,
)
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier
from synthetic_data import make_numeric_dataset

import clearwood as cw

SKLEARN_TRAIN_SCRIPT = """
import csv, pickle, sys
from sklearn.tree import DecisionTreeClassifier
rows = list(csv.reader(open(sys.argv[1])))[1:]
tree = DecisionTreeClassifier().fit([list(map(float, row[:-1])) for row in rows], [row[-1] for row in rows])
pickle.dump(tree, open(sys.argv[2], "wb"))
"""
SKLEARN_PREDICT_SCRIPT = """
import pickle, sys
import pandas as pd
tree = pickle.load(open(sys.argv[1], "rb"))
pd.DataFrame({"prediction": tree.predict(pd.read_csv(sys.argv[2]))}).to_csv(sys.argv[3], index=False)
"""


def benchmark_training(directory):
    data_path = directory / "iris.csv"
    model_path = directory / "model"
    load_iris(as_frame=True).frame.to_csv(data_path, index=False)
    train_command = (*CLEARWOOD_COMMAND, "train", data_path, "--target", "target", "-o", model_path)
    train_clearwood = partial(run_command, *train_command, NUMBA_CACHE_DIR=str(directory / "cache"))
    train_sklearn = partial(run_command, sys.executable, "-c", SKLEARN_TRAIN_SCRIPT, data_path, model_path)

    cold_seconds = time_call(train_clearwood, n_repeats=1)
    warm_seconds, sklearn_seconds = time_interleaved(train_clearwood, train_sklearn)
    print_header("Whole process", "First run", "Later runs", "scikit-learn script")
    print_row(
        "clearwood train, iris",
        f"{cold_seconds:.1f} s",
        f"{warm_seconds:.2f} s",
        format_with_ratio(sklearn_seconds, warm_seconds),
    )


def benchmark_prediction(directory):
    X, y = make_numeric_dataset("Agrawal F7", 20_000)
    frame = pl.from_numpy(X).to_pandas()
    model_path = directory / "tree.cw"
    pickle_path = directory / "tree.pickle"
    cw.TreeClassifier().fit(frame, y).save(model_path)
    pickle_path.write_bytes(pickle.dumps(DecisionTreeClassifier().fit(frame, y)))
    data_path = directory / "rows.csv"
    output_path = directory / "predictions.csv"
    commands = [
        (*CLEARWOOD_COMMAND, "predict", model_path, data_path, "-o", output_path),
        (sys.executable, "-c", SKLEARN_PREDICT_SCRIPT, pickle_path, data_path, output_path),
    ]
    print_header("Whole process", "clearwood predict", "scikit-learn script")
    for n_rows in (100, 1000, 10_000):
        frame[:n_rows].to_csv(data_path, index=False)
        functions = [partial(run_command, *command) for command in commands]
        seconds, sklearn_seconds = time_interleaved(*functions, n_repeats=5)
        print_row(f"{n_rows:,} rows", f"{seconds:.2f} s", format_with_ratio(sklearn_seconds, seconds))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_training(Path(temporary_directory))
        benchmark_prediction(Path(temporary_directory))
