"""Reproduce the experiments of the papers: python benchmarks/papers.py [DATA] [NAME ...].

NAME is scaling, memory, vfdt, pruning or trie, and its figure is saved as docs/images/NAME.png. The last two
need DATA, the directory of public datasets.
"""

import math
import tempfile
import warnings
from collections import defaultdict
from functools import partial
from itertools import pairwise
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from measurement import CLEARWOOD_COMMAND, run_command, run_sections, time_call
from sklearn.pipeline import make_pipeline

import clearwood as cw

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
PUBLISHED_PARAMS = {"criterion": "gini", "subsets": "greedy"}
ALGORITHM_NAMES = ("SLIQ", "SPRINT")
STATLOG_DATASETS = ("australian", "pima", "dna", "letter", "satimage", "segment", "shuttle", "vehicle")
TRIE_DATASETS = ("dermatology", "pendigits", "satimage", "pima")
MAX_BATCH_TREE_ROWS = 100_000
PLOT_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    "font.size": 9,
}


def load_table(data_directory, name):
    return pl.read_parquet(next(data_directory.glob(f"*/{name}.parquet")))


def create_axes(n_columns):
    """Create a figure with one row of `n_columns` subplots, and return their axes."""
    _, axes = plt.subplots(1, n_columns, figsize=(10, 3.4), layout="constrained")
    return axes


def plot_lines(axes, x_values, y_values_by_label, **axes_properties):
    for label, y_values in y_values_by_label.items():
        axes.plot(x_values, y_values, marker="o", markersize=3.5, label=label)
    axes.set(**axes_properties)
    axes.legend(frameon=False)


def plot_pruning_rules(data_directory):
    trees_by_rule = {
        rule: cw.TreeClassifier(pruning=rule, **PUBLISHED_PARAMS)
        for rule in ("none", "mdl-full", "mdl-partial", "mdl-hybrid")
    }
    trees_by_rule["our defaults"] = cw.TreeClassifier()
    comparisons = [
        cw.compare(trees_by_rule, load_table(data_directory, name), "class") for name in STATLOG_DATASETS
    ]

    error_axes, size_axes = create_axes(n_columns=2)
    bar_width = 1 / 6
    for index, rule in enumerate(trees_by_rule):
        bar_positions = np.arange(len(STATLOG_DATASETS)) + (index - 2) / 6
        errors = [100 - 100 * comparison[rule].accuracy for comparison in comparisons]
        leaf_counts = [comparison[rule].size for comparison in comparisons]
        error_axes.bar(bar_positions, errors, bar_width, label=rule)
        size_axes.bar(bar_positions, leaf_counts, bar_width)
    for axes in (error_axes, size_axes):
        axes.set_xticks(range(len(STATLOG_DATASETS)), STATLOG_DATASETS, rotation=25)
    error_axes.set(ylabel="Error, %", ylim=(0, 38))
    error_axes.legend(frameon=False, ncols=3, loc="upper center")
    size_axes.set(ylabel="Leaves", yscale="log")


def time_algorithms(datasets):
    """Return, for each of ALGORITHM_NAMES, the seconds to fit each (X, y) of `datasets`."""
    durations_by_algorithm = {name: [] for name in ALGORITHM_NAMES}
    for X, y in datasets:
        for name, durations in durations_by_algorithm.items():
            tree = cw.TreeClassifier(
                algorithm=name.lower(), pruning="mdl-hybrid", max_depth=10, **PUBLISHED_PARAMS
            )
            durations.append(time_call(partial(tree.fit, X, y), n_repeats=3, timeout_seconds=2))
    return durations_by_algorithm


def add_noise_columns(X, n_total_columns, rng):
    n_noise_columns = n_total_columns - X.width
    return X.with_columns(pl.Series(f"noise{index}", rng.random(len(X))) for index in range(n_noise_columns))


def plot_scaling():
    row_axes, column_axes = create_axes(n_columns=2)

    row_counts_in_millions = (0.1, 1, 2.5, 5, 10)
    datasets = (cw.datasets.agrawal(int(millions * 1e6), function=5) for millions in row_counts_in_millions)
    durations = time_algorithms(datasets)
    plot_lines(row_axes, row_counts_in_millions, durations, xlabel="Millions of rows", ylabel="Seconds")

    column_counts = (9, 50, 100, 200, 400)
    X, y = cw.datasets.agrawal(100_000, function=5)
    rng = np.random.default_rng(0)
    datasets = ((add_noise_columns(X, n_columns, rng), y) for n_columns in column_counts)
    durations = time_algorithms(datasets)
    plot_lines(column_axes, column_counts, durations, xlabel="Columns, at 100,000 rows", ylabel="Seconds")


def plot_memory_limits():
    limits_in_megabytes = (2000, 1000, 600, 450)
    durations_by_algorithm = {}
    with tempfile.TemporaryDirectory() as directory:
        data_path = f"{directory}/rows.parquet"
        generate_args = ("generate", "agrawal", "--rows", 5 * 10**6, "--function", 7, "-o", data_path)
        run_command(*CLEARWOOD_COMMAND, *generate_args)
        train_args = ("train", data_path, "-t", "class", "-o", f"{directory}/model", "--max-depth", 10)

        def run_training(method, limit_megabytes):
            flags = ("--method", method, "--memory-limit", f"{limit_megabytes}MB")
            run_command(*CLEARWOOD_COMMAND, *train_args, *flags)

        run_training("sliq", limit_megabytes=600)  # Compiles the kernels.
        for name in ALGORITHM_NAMES:
            durations_by_algorithm[name] = [
                time_call(partial(run_training, name.lower(), limit), n_repeats=1)
                for limit in limits_in_megabytes
            ]
    max_seconds = max(max(durations) for durations in durations_by_algorithm.values())
    plot_lines(
        create_axes(n_columns=1),
        limits_in_megabytes,
        durations_by_algorithm,
        xlabel="Memory limit on 5 million rows, MB",
        ylabel="Seconds",
        xlim=(2100, 400),
        ylim=(0, 1.2 * max_seconds),
    )


def compute_learning_curves(label_noise, row_counts):
    """Return curves[metric][model name]: the metric after each of the increasing `row_counts`.

    The metrics are "accuracy", in percent on noise-free rows, and "n_leaves". `label_noise` is the
    probability that a training label is flipped.
    """
    X, clean_labels = cw.datasets.agrawal(row_counts[-1], function=7, noise=0)
    X_test, y_test = cw.datasets.agrawal(100_000, function=7, noise=0, seed=1)
    X = X.drop("car", "zipcode")
    is_flipped = np.random.default_rng(0).random(len(clean_labels)) < label_noise
    y = np.where((clean_labels == "A").to_numpy() ^ is_flipped, "A", "B")
    stream_trees = {
        "VFDT": cw.StreamTreeClassifier(split_rule="vfdt", drift=False),
        "our default stream": cw.StreamTreeClassifier(),
    }
    curves = {"accuracy": defaultdict(list), "n_leaves": defaultdict(list)}
    for start, end in pairwise((0, *row_counts)):
        n_batch_rows = min(end, MAX_BATCH_TREE_ROWS)
        batch_tree = cw.TreeClassifier().fit(X[:n_batch_rows], y[:n_batch_rows])
        for tree in stream_trees.values():
            tree.partial_fit(X[start:end], y[start:end])
        trees = {**stream_trees, f"batch, at most {MAX_BATCH_TREE_ROWS:,} rows": batch_tree}
        for name, tree in trees.items():
            curves["accuracy"][name].append(100 * tree.score(X_test, y_test))
            curves["n_leaves"][name].append(tree.get_n_leaves())
    return curves


def plot_vfdt_curves():
    row_counts = (10**3, 10**4, 10**5, 10**6, 3 * 10**6, 10**7)
    noise_percents = (0, 10, 20, 30, 40)
    row_curves = compute_learning_curves(0.1, row_counts)
    curves_by_noise = [compute_learning_curves(percent / 100, (2 * 10**6,)) for percent in noise_percents]

    _, axes = plt.subplots(2, 2, figsize=(10, 6.4), layout="constrained")
    y_axes_by_metric = {
        "accuracy": {"ylabel": "Accuracy on clean rows, %", "yscale": "linear"},
        "n_leaves": {"ylabel": "Leaves", "yscale": "log"},
    }
    for column_index, (metric, y_axis) in enumerate(y_axes_by_metric.items()):
        row_axes, noise_axes = axes[:, column_index]
        x_label = "Rows seen, with 10% of labels wrong"
        plot_lines(row_axes, row_counts, row_curves[metric], xlabel=x_label, xscale="log", **y_axis)
        final_values = {
            name: [curves[metric][name][-1] for curves in curves_by_noise] for name in row_curves[metric]
        }
        x_label = "Wrong labels among 2 million rows, %"
        plot_lines(noise_axes, noise_percents, final_values, xlabel=x_label, **y_axis)


def compute_holdout_errors(table, models):
    """Return the error of each of `models`, in percent, over five holdout splits of `table`."""
    models_by_name = {str(index): model for index, model in enumerate(models)}
    comparison = cw.compare(models_by_name, table, "class", resampling="holdout", repeats=5)
    return [100 - 100 * comparison[name].accuracy for name in models_by_name]


def make_selection_pipeline(n_features, selected_percent):
    """Return the published trie on the most relevant `selected_percent` of `n_features` features."""
    n_selected = math.ceil(selected_percent * n_features / 100)
    selector = cw.RelevanceSelector(n_selected, variant="published")
    return make_pipeline(selector, cw.TrieClassifier(variant="published"))


def plot_trie_parameters(data_directory):
    tables = {name: load_table(data_directory, name) for name in TRIE_DATASETS}
    selection_axes, interval_axes = create_axes(n_columns=2)

    selected_percents = (10, 25, 50, 75, 100)
    errors_by_dataset = {}
    for name, table in tables.items():
        pipelines = [make_selection_pipeline(table.width - 1, percent) for percent in selected_percents]
        errors_by_dataset[name] = compute_holdout_errors(table, pipelines)
    plot_lines(
        selection_axes,
        selected_percents,
        errors_by_dataset,
        xlabel="Attributes kept by relevance, %",
        ylabel="Error, %",
    )

    interval_counts = (2, 3, 5, 10, 20, 50, 100)
    errors_by_dataset = {}
    for name, table in tables.items():
        tries = [cw.TrieClassifier(variant="published", intervals=count) for count in interval_counts]
        errors_by_dataset[name] = compute_holdout_errors(table, tries)
    plot_lines(
        interval_axes,
        interval_counts,
        errors_by_dataset,
        xlabel="Intervals of each number",
        ylabel="Error, %",
        xscale="log",
        ylim=(0, 46),
    )


def save_plot(name, plot_experiment, *args):
    plot_experiment(*args)
    plt.savefig(IMAGE_DIRECTORY / f"{name}.png", dpi=100)


def main():
    warnings.simplefilter("ignore")
    plt.rcParams.update(PLOT_STYLE)
    experiments = {"scaling": plot_scaling, "memory": plot_memory_limits, "vfdt": plot_vfdt_curves}
    data_experiments = {"pruning": plot_pruning_rules, "trie": plot_trie_parameters}
    run_sections(
        {name: partial(save_plot, name, plot) for name, plot in experiments.items()},
        {name: partial(save_plot, name, plot) for name, plot in data_experiments.items()},
    )


if __name__ == "__main__":
    main()
