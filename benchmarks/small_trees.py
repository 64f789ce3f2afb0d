"""Accuracy and time of the search, against greedy growth: python benchmarks/small_trees.py DATA.

The directory DATA is as for accuracy.py.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import iter_folds, read_tables
from measurement import print_header, print_row
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

import clearwood as cw

SETTINGS = {
    "Defaults": {},
    "8 leaves": {"max_leaf_nodes": 8},
    "16 leaves": {"max_leaf_nodes": 16},
    "Depth 3": {"max_depth": 3},
    "Depth 4": {"max_depth": 4},
    "Thorough": {"search": "thorough"},
}
RANKING_LIMITS = {"max_leaf_nodes": 8, "min_samples_leaf": 0.05}


def cross_validate(table, seed, settings):
    """Return the mean error in percent, leaf count and seconds of a fit, over the folds."""
    results = []
    for train_rows, test_rows in iter_folds(table, seed):
        train_table = table[train_rows]
        start_time = time.perf_counter()
        tree = cw.TreeClassifier(**settings).fit(train_table, "class")
        seconds = time.perf_counter() - start_time
        results.append((100 * (1 - tree.score(table[test_rows], "class")), tree.get_n_leaves(), seconds))
    return np.mean(results, axis=0)


def benchmark_errors(tables, seed, extra_settings):
    print_header(f"Fold seed {seed}", "Mean error", "Leaves", "Time over the defaults")
    # The settings alternate within each table, so that a slowdown affects them all.
    results = [
        [cross_validate(table, seed, extra_settings | settings) for settings in SETTINGS.values()]
        for table in tables
    ]
    errors, leaf_counts, seconds = np.moveaxis(np.array(results), source=2, destination=0)
    for index, title in enumerate(SETTINGS):
        print_row(
            title,
            f"{errors[:, index].mean():.2f}%",
            f"{np.exp(np.log(leaf_counts[:, index]).mean()):.1f}",
            f"{seconds[:, index].sum() / seconds[:, 0].sum():.1f}x",
        )


def compute_mean_auc(model, X, y, folds):
    scores = []
    for train_rows, test_rows in folds:
        probabilities = model.fit(X[train_rows], y[train_rows]).predict_proba(X[test_rows])[:, 1]
        scores.append(roc_auc_score(y[test_rows] == model.classes_[1], probabilities))
    return np.mean(scores)


def benchmark_ranking(tables, seed):
    results = []
    for table in tables:
        if table["class"].n_unique() == 2:
            X = table.drop("class")
            one_hot = pd.get_dummies(X.to_pandas()).to_numpy(np.float64)
            models = [
                (cw.TreeClassifier(**RANKING_LIMITS), X),
                (DecisionTreeClassifier(random_state=0, **RANKING_LIMITS), one_hot),
            ]
            y = table["class"].to_numpy()
            results.append(
                [compute_mean_auc(model, rows, y, iter_folds(table, seed)) for model, rows in models]
            )
    print_header("8 leaves of at least 5%", "Clearwood", "scikit-learn")
    print_row(f"Mean AUC of {len(results)}", *(f"{auc:.4f}" for auc in np.mean(results, axis=0)))


def benchmark_agrawal():
    X, y = cw.datasets.agrawal(100_000, function=2)
    X_test, y_test = cw.datasets.agrawal(100_000, function=2, seed=1)
    print_header("Agrawal F2, 14 leaves", "Accuracy")
    for search in ("auto", "greedy"):
        tree = cw.TreeClassifier(max_leaf_nodes=14, search=search).fit(X, y)
        print_row(search, f"{tree.score(X_test, y_test):.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument(
        "--seed", type=int, default=0, help="the seed of the folds; constants were chosen on 0"
    )
    parser.add_argument("--greedy", action="store_true", help="grow the small trees greedily")
    args = parser.parse_args()

    warnings.simplefilter("ignore", cw.DataNotice)  # Most folds have unseen categories.
    tables = list(read_tables(args.data_directory).values())
    for table in tables:  # Compiles every kernel that is timed.
        for settings in ({}, {"max_depth": 3}, {"max_leaf_nodes": 8}):
            cw.TreeClassifier(**settings).fit(table, "class")
    cw.TreeClassifier(search="thorough").fit(tables[0], "class")
    benchmark_errors(tables, args.seed, {"search": "greedy"} if args.greedy else {})
    benchmark_ranking(tables, args.seed)
    benchmark_agrawal()


if __name__ == "__main__":
    main()
