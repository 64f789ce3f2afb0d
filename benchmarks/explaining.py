"""Reason codes and rules against `predict`, and SHAP values against the shap package on the same tree."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import shap
from measurement import (
    CLEARWOOD_COMMAND,
    N_THREADS,
    format_with_ratio,
    print_header,
    print_row,
    run_command,
    time_interleaved,
)
from sklearn.datasets import make_classification

import clearwood as cw

ROW_COUNTS = (1000, 1_000_000)


def print_timings(title, reference, *functions):
    """Print the seconds of `reference`, and those of each of `functions` with its ratio to them."""
    reference_seconds, *durations = time_interleaved(reference, *functions, timeout_seconds=2)
    ratios = [format_with_ratio(seconds, reference_seconds) for seconds in durations]
    print_row(title, f"{reference_seconds:.3g} s", *ratios)


def make_numeric_case(n_leaves, n_classes, n_rows):
    """Return a tree of `n_leaves` on 20 continuous columns, with a matrix of `n_rows` and its labels."""
    X, y = make_classification(100_000, 20, n_informative=12, n_classes=n_classes, random_state=0)
    tree = cw.TreeClassifier(
        pruning="none", criterion="gini", search="greedy", max_leaf_nodes=n_leaves, n_jobs=N_THREADS
    )
    return tree.fit(X, y), np.resize(X, (n_rows, X.shape[1])), np.resize(y, n_rows)


def print_python_timings(title, tree, X, y):
    print_timings(
        f"{title}, {tree.get_n_leaves()} leaves, {len(X):,} rows",
        partial(tree.predict, X),
        partial(tree.get_reason_codes, X),
        partial(tree.get_rules, X, y),
    )


def benchmark_reasons_and_rules(directory):
    X, y = cw.datasets.agrawal(max(ROW_COUNTS), function=7)
    tree = cw.TreeClassifier(n_jobs=N_THREADS).fit(X[:200_000], y[:200_000])
    model_path = directory / "model.cw"
    data_path = directory / "rows.csv"
    tree.save(model_path)
    print_header("", "predict", "4 reason codes", "Rules on those rows")
    for n_rows in ROW_COUNTS:
        print_python_timings("NumPy", *make_numeric_case(256, 2, n_rows))
        print_python_timings("Polars", tree, X[:n_rows], y[:n_rows])
        X[:n_rows].with_columns(y[:n_rows]).write_csv(data_path)
        arguments = model_path, data_path, "-o", directory / "output.csv"
        print_timings(
            f"Command line, {n_rows:,} rows",
            partial(run_command, *CLEARWOOD_COMMAND, "predict", *arguments),
            partial(run_command, *CLEARWOOD_COMMAND, "predict", *arguments, "--reasons", 4),
            partial(run_command, *CLEARWOOD_COMMAND, "rules", *arguments),
        )


def make_shap_explainer(estimator):
    """Return the shap package's explainer of the same tree. For two classes, it computes only the second."""
    tree = estimator.model_.tree
    is_split = tree.left >= 0
    arrays = {
        "children_left": tree.left,
        "children_right": np.where(is_split, tree.left + 1, -1),
        "children_default": np.where(is_split, tree.left + ~tree.missing_left, -1),
        "features": tree.column,
        "thresholds": np.nan_to_num(tree.threshold),
        "values": tree.probabilities[:, 1:] if len(estimator.classes_) == 2 else tree.probabilities,
        "node_sample_weight": tree.counts.sum(axis=1),
    }
    model = {"trees": [{name: array.copy() for name, array in arrays.items()}], "input_dtype": np.float64}
    return shap.TreeExplainer(model, feature_perturbation="tree_path_dependent")


def benchmark_shap():
    print_header("SHAP values", "Clearwood, 1 thread", f"{N_THREADS} threads", "shap")
    cases = [
        (16, 2, 1000),
        (16, 2, 1_000_000),
        (256, 2, 1000),
        (256, 2, 20_000),
        (4096, 2, 1000),
        (256, 10, 1000),
    ]
    for n_leaves, n_classes, n_rows in cases:
        tree, X, _ = make_numeric_case(n_leaves, n_classes, n_rows)
        explainer = make_shap_explainer(tree)

        def compute_values(n_jobs, tree=tree, X=X):
            return tree.set_params(n_jobs=n_jobs).compute_shap_values(X)

        expected = explainer.shap_values(X[:200], check_additivity=False)
        actual = tree.compute_shap_values(X[:200])
        np.testing.assert_allclose(actual[..., 1] if n_classes == 2 else actual, expected, atol=1e-9)
        print_timings(
            f"{tree.get_n_leaves():,} leaves, {n_classes} classes, {n_rows:,} rows",
            partial(compute_values, 1),
            partial(compute_values, N_THREADS),
            partial(explainer.shap_values, X, check_additivity=False),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_reasons_and_rules(Path(temporary_directory))
    benchmark_shap()
