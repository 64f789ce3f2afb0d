"""The published split rules. VFDT is compared with a reference implementation in plain Python."""

import json
import math
from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clearwood as cw


def compute_total_entropy(counts):
    """Return the entropy in bits, summed over the rows."""
    total = sum(counts.values())
    return -sum(count * math.log2(count / total) for count in counts.values() if count)


class ReferenceNode:
    def __init__(self, columns, inherited_counts=()):
        self.histograms = {column: defaultdict(Counter) for column in columns}
        self.class_counts = Counter(inherited_counts)
        self.observed_counts = Counter()  # without the inherited counts
        self.split_column = None
        self.children = []  # pairs of a branch's values and its node

    def list_partitions(self, column):
        """Return each possible split of `column`, as the list of values of each branch."""
        values = sorted(self.histograms[column])
        if isinstance(values[0], str):
            return [[[value] for value in values]]
        return [[values[:index], values[index:]] for index in range(1, len(values))] or [[values]]

    def count_classes(self, column, values):
        return sum((self.histograms[column][value] for value in values), Counter())

    def compute_gain(self, column, partition):
        child_entropy = sum(compute_total_entropy(self.count_classes(column, values)) for values in partition)
        total_gain = round(compute_total_entropy(self.observed_counts) - child_entropy, 6)
        return total_gain / self.observed_counts.total()

    def find_best_partition(self, column):
        return max(self.list_partitions(column), key=lambda partition: self.compute_gain(column, partition))


def fit_reference_vfdt(rows, labels, *, delta, tau, grace_period):
    """Return the root, and the indices of the rows at which a leaf split."""
    columns = list(rows[0])
    root = ReferenceNode(columns)
    classes = set()
    split_rows = []
    for row_index, (row, label) in enumerate(zip(rows, labels, strict=True)):
        classes.add(label)
        node = root
        while node.split_column:
            node = next(child for values, child in node.children if row[node.split_column] in values)
        node.class_counts[label] += 1
        node.observed_counts[label] += 1
        for column, histogram in node.histograms.items():
            histogram[row[column]][label] += 1
        n_observed = node.observed_counts.total()
        if n_observed % grace_period or len(node.observed_counts) < 2:
            continue
        partitions = {column: node.find_best_partition(column) for column in node.histograms}
        gains = {column: node.compute_gain(column, partition) for column, partition in partitions.items()}
        best_column = max(gains, key=gains.get)
        best_gain = gains[best_column]
        second_gain = max([0, *(gain for column, gain in gains.items() if column != best_column)])
        epsilon = math.log2(len(classes)) * math.sqrt(math.log(1 / delta) / (2 * n_observed))
        if best_gain > 0 and (best_gain - second_gain > epsilon or epsilon < tau):
            node.split_column = best_column
            node.children = [
                (values, ReferenceNode(columns, node.count_classes(best_column, values)))
                for values in partitions[best_column]
            ]
            split_rows.append(row_index)
        else:
            node.histograms = {
                column: histogram
                for column, histogram in node.histograms.items()
                if best_gain - gains[column] <= epsilon
            }
    return root, split_rows


def list_leaves(node):
    if not node.split_column:
        return [node]
    return [leaf for _, child in node.children for leaf in list_leaves(child)]


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([2, 3]), st.sampled_from([0.05, 0.2]))
def test_vfdt_matches_reference_implementation(seed, n_classes, tau):
    rng = np.random.default_rng(seed)
    n_rows = 5000
    a, b, c, d = (rng.integers(0, cardinality, n_rows) for cardinality in (4, 3, 5, 2))
    is_noise = rng.random(n_rows) < 0.1
    labels = np.where(is_noise, rng.integers(0, n_classes, n_rows), np.where(a > 1, b, c > 2) % n_classes)
    X = pl.DataFrame(
        {"a": a, "b": [f"b{value}" for value in b], "c": c * 1.5, "d": [f"d{value}" for value in d]}
    )
    parameters = {"delta": 1e-4, "tau": tau, "grace_period": 150}
    root, expected_split_rows = fit_reference_vfdt(X.to_dicts(), labels.tolist(), **parameters)
    assert expected_split_rows

    tree = cw.StreamTreeClassifier(split_rule="vfdt", drift=False, **parameters)
    n_leaves_by_row = [1]
    for row, label in zip(X.to_dicts(), labels.tolist(), strict=True):
        tree.learn_one(row, label)
        n_leaves_by_row.append(tree.model_.online_tree.grower.n_leaves)
    assert np.flatnonzero(np.diff(n_leaves_by_row)).tolist() == expected_split_rows
    leaf_counts = [node["counts"] for node in json.loads(tree.export("json"))["nodes"] if "left" not in node]
    expected_counts = [[leaf.class_counts[label] for label in range(n_classes)] for leaf in list_leaves(root)]
    assert sorted(leaf_counts) == sorted(expected_counts)


@pytest.mark.parametrize("split_rule", ["auto", "vfdt", "efdt"])
def test_tree_converges_to_batch_tree_without_noise(split_rule):
    X, y = cw.datasets.agrawal(150_000, function=3, noise=0)
    X = X.select(pl.col("age") // 5, "elevel", "hyears")
    tree = cw.StreamTreeClassifier(split_rule=split_rule, leaf_prediction="majority", drift=False).fit(X, y)
    batch_tree = cw.TreeClassifier().fit(X, y)
    assert (tree.predict(X) == batch_tree.predict(X)).all()
    assert tree.get_n_leaves() <= 2 * batch_tree.get_n_leaves()
    assert tree.feature_importances_[2] == 0


def test_vfdt_breaks_tie_once_bound_is_below_tau():
    y = np.random.default_rng(0).integers(0, 2, 4000)
    X = np.column_stack((y, y))
    tree = cw.StreamTreeClassifier(split_rule="vfdt")
    assert tree.partial_fit(X[:3399], y[:3399]).get_n_leaves() == 1
    assert tree.partial_fit(X[3399:], y[3399:]).get_n_leaves() == 2


def test_efdt_replaces_root_split():
    X = np.random.default_rng(0).integers(0, 2, (60_000, 2))
    y = np.where(np.arange(len(X)) < 3000, X[:, 0], X[:, 1])
    tree = cw.StreamTreeClassifier(split_rule="efdt", drift=False).fit(X, y)
    assert tree.export("text").splitlines()[1].startswith("if x1")
    assert tree.drift_log_[-1]["cause"] == "better split"
    assert tree.drift_log_[-1]["old_column"] == "x0"


def test_more_passes_improve_accuracy_on_small_table():
    X, y = cw.datasets.agrawal(3000)
    X_test, y_test = cw.datasets.agrawal(5000, seed=1)
    single_pass = cw.StreamTreeClassifier(split_rule="vfdt", n_passes=1).fit(X, y)
    multi_pass = cw.StreamTreeClassifier(split_rule="vfdt", n_passes=20).fit(X, y)
    assert multi_pass.score(X_test, y_test) > single_pass.score(X_test, y_test) + 0.1


def test_warm_start_matches_initial_tree_and_grows(tmp_path):
    X, y = cw.datasets.agrawal(3000)
    X_test, _ = cw.datasets.agrawal(5000, seed=1)
    batch_tree = cw.TreeClassifier().fit(X, y)
    batch_tree.save(tmp_path / "batch.cw")
    for initial_tree in (batch_tree, tmp_path / "batch.cw"):
        tree = cw.StreamTreeClassifier(initial_tree=initial_tree, leaf_prediction="majority", drift=False)
        assert tree.predict_one(X.row(0, named=True)) == batch_tree.predict(X[:1])[0]
        assert (tree.apply(X_test) == batch_tree.apply(X_test)).all()
        tree.partial_fit(*cw.datasets.agrawal(50_000, seed=2))
        assert tree.get_n_leaves() > batch_tree.get_n_leaves()
