"""`algorithm="auto"` against each algorithm: python benchmarks/algorithms.py [DATA]."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import polars as pl
from measurement import N_THREADS, print_header, print_row, time_interleaved
from shapes import GENERATORS_BY_SHAPE

import clearwood as cw

ALGORITHMS = ("auto", "histogram", "sprint", "sliq")
PARAMS_BY_TITLE = {"Depth 10": {"criterion": "gini", "pruning": "none", "max_depth": 10}, "All defaults": {}}


def iter_datasets(data_directory):
    for name, generate in GENERATORS_BY_SHAPE.items():
        yield name, generate(1)
    if data_directory:
        yield "covertype", (pl.read_parquet(data_directory / "thesis/covertype.parquet"), "class", None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore", cw.DataNotice)
    for title, params in PARAMS_BY_TITLE.items():
        print_header(title, *ALGORITHMS, "auto / fastest")
        for name, dataset in iter_datasets(args.data):
            trees = [cw.TreeClassifier(algorithm=name, n_jobs=N_THREADS, **params) for name in ALGORITHMS]
            for tree in trees[1:]:
                tree.fit(*dataset)  # This compiles any kernel that the dataset is the first to need.
            durations = time_interleaved(*(partial(tree.fit, *dataset) for tree in trees), timeout_seconds=2)
            cells = [f"{1000 * seconds:.0f} ms" for seconds in durations]
            print_row(name, *cells, f"{durations[0] / min(durations[1:]):.2f}")


if __name__ == "__main__":
    main()
