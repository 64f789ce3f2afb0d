"""Drift and model differences against `predict`: python benchmarks/monitoring.py."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measurement import (
    CLEARWOOD_COMMAND,
    N_THREADS,
    print_header,
    print_row,
    run_command,
    time_interleaved,
)

import clearwood as cw

ROW_COUNTS = (1000, 1_000_000)
TRAINING_ROWS = 100_000


def make_frame(n_rows, seed):
    return cw.datasets.agrawal(n_rows, function=7, seed=seed)


def make_matrix(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 10))
    return X, X.sum(axis=1) + rng.normal(size=n_rows) > 0


def fit_two_trees(make_table, **params):
    return [
        cw.TreeClassifier(n_jobs=N_THREADS, **params).fit(*make_table(TRAINING_ROWS, seed)) for seed in (0, 1)
    ]


def print_timings(title, n_rows, *functions):
    for function in functions:
        function()  # This compiles any kernel that it is the first to need.
    baseline, *others = time_interleaved(*functions, timeout_seconds=3)
    cells = [f"{1000 * seconds:,.1f} ms ({seconds / baseline:.1f}x)" for seconds in others]
    print_row(title, f"{n_rows:,}", f"{1000 * baseline:,.1f} ms", *cells)


def time_python(title, make_table, **params):
    old, new = fit_two_trees(make_table, **params)
    for n_rows in ROW_COUNTS:
        X, y = make_table(n_rows, 2)
        functions = [
            partial(new.predict, X),
            partial(cw.measure_drift, new, X),
            partial(cw.diff_models, old, new, X, y),
        ]
        print_timings(title, n_rows, *functions)


def time_command_line(directory):
    old_path = directory / "old.cw"
    new_path = directory / "new.cw"
    for tree, path in zip(fit_two_trees(make_frame), (old_path, new_path), strict=True):
        tree.save(path)
    data_path = directory / "rows.csv"
    for n_rows in ROW_COUNTS:
        X, y = make_frame(n_rows, 2)
        X.with_columns(y=pl.Series(y)).write_csv(data_path)
        commands = [
            ("predict", new_path, data_path, "-o", directory / "predictions.csv"),
            ("drift", new_path, data_path, "-o", directory / "drift.html"),
            ("diff", old_path, new_path, data_path, "--target", "y", "-o", directory / "changes.csv"),
        ]
        functions = [partial(run_command, *CLEARWOOD_COMMAND, *command) for command in commands]
        print_timings("Command line, CSV", n_rows, *functions)


def main():
    warnings.simplefilter("ignore", cw.DataNotice)
    print_header("Input", "Rows", "`predict`", "Drift", "Diff")
    time_python("Polars frame", make_frame)
    time_python("NumPy matrix", make_matrix)
    time_python("NumPy matrix, depth 6", make_matrix, max_depth=6)
    with tempfile.TemporaryDirectory() as directory:
        time_command_line(Path(directory))


if __name__ == "__main__":
    main()
