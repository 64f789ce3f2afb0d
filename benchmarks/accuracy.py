"""Cross-validated error and leaf count of the default tree: python benchmarks/accuracy.py DATA.

The directory DATA contains thesis/, statlog/ and more/, with Parquet files whose target column is "class",
and peer-accuracy.csv, with the results of the other libraries on the same folds.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from measurement import print_header, print_row
from sklearn.model_selection import StratifiedKFold

import clearwood as cw

# The keys are values of the column "peer" in peer-accuracy.csv.
BASELINE_TITLES = {"c5.0": "C5.0", "j48": "Weka J48", "sklearn": "scikit-learn", "ydf_cart": "YDF CART"}


def read_baselines(data_directory):
    return pl.read_csv(data_directory / "peer-accuracy.csv", infer_schema_length=None)


def read_tables(data_directory):
    """Return the datasets by name."""
    paths = read_baselines(data_directory).filter(peer="j48").select("group", "dataset").rows()
    return {name: pl.read_parquet(data_directory / group / f"{name}.parquet") for group, name in paths}


def iter_folds(table, seed):
    n_folds = 10 if len(table) <= 20_000 else 3
    splitter = StratifiedKFold(n_folds, shuffle=True, random_state=seed)
    return splitter.split(np.zeros(len(table)), table["class"])


def cross_validate(table, seed):
    """Return the mean error in percent and the mean leaf count, over folds shuffled with `seed`."""
    fold_results = []
    for train_indices, test_indices in iter_folds(table, seed):
        tree = cw.TreeClassifier().fit(table[train_indices], "class")
        error_percent = 100 * (1 - tree.score(table[test_indices], "class"))
        fold_results.append((error_percent, tree.get_n_leaves()))
    return np.mean(fold_results, axis=0)


def print_results(title, results):
    """Print a row of `results`, which has one (error in percent, leaf count) pair for each library."""
    print_row(title, *(f"{error_percent:.2f}% / {n_leaves:.1f}" for error_percent, n_leaves in results))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the folds; the baselines used 0")
    args = parser.parse_args()

    baseline_table = read_baselines(args.data_directory)
    baseline_results = {
        (row["dataset"], row["peer"]): (row["error"], row["leaves"]) for row in baseline_table.to_dicts()
    }
    print_header("Error / leaves", "Clearwood", *BASELINE_TITLES.values())
    results_by_dataset = []
    for name, table in read_tables(args.data_directory).items():
        results = [cross_validate(table, args.seed)]
        results += [baseline_results[name, baseline] for baseline in BASELINE_TITLES]
        print_results(name, results)
        results_by_dataset.append(results)

    # Each has shape (n_datasets, n_libraries).
    errors, leaf_counts = np.moveaxis(np.array(results_by_dataset), source=2, destination=0)
    mean_leaf_counts = np.exp(np.log(leaf_counts).mean(axis=0))
    print_results(
        f"Mean of {len(results_by_dataset)} (geometric for leaves)",
        zip(errors.mean(axis=0), mean_leaf_counts, strict=True),
    )


if __name__ == "__main__":
    main()
