"""The tree is the one that brute force finds."""

import numpy as np
import polars as pl
import pytest
from helpers import fit_unpruned, list_nodes
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Row, assert_matches_oracle
from size_overrides import fit_json_with_overrides
from sklearn.tree import DecisionTreeClassifier

from clearwood.learners.batch.in_memory import InMemorySizes
from clearwood.learners.batch.placement import SizeOverrides


def make_random_rows(seed, n_rows, n_classes, max_categories, is_weighted):
    """Return a frame of up to three columns, its labels and weights, and the same as the oracle's rows."""
    rng = np.random.default_rng(seed)
    column_factories = [
        lambda: rng.normal(size=n_rows).tolist(),
        lambda: rng.integers(0, 4, n_rows).tolist(),
        lambda: (2**60 + rng.integers(0, 30, n_rows)).tolist(),
        lambda: rng.choice([-np.inf, -0.0, 0.0, 1e-300, 1.5, np.inf], n_rows).tolist(),
        lambda: [f"v{code}" for code in rng.integers(0, max_categories, n_rows)],
    ]
    columns_by_name = {}
    for index in range(rng.integers(1, 4)):
        null_fraction = rng.choice([0, 0, 0.2, 0.7])
        values = column_factories[rng.integers(5)]()
        columns_by_name[f"c{index}"] = [None if rng.random() < null_fraction else value for value in values]
    # Runs of one class along the first column, with noise, so that bounds have blocks to skip.
    labels = np.empty(n_rows, int)
    labels[np.argsort([str(value) for value in columns_by_name["c0"]])] = np.sort(
        rng.integers(0, n_classes, n_rows)
    )
    labels = np.where(rng.random(n_rows) < rng.random(), rng.integers(0, n_classes, n_rows), labels)
    weights = rng.integers(1, 5, n_rows) if is_weighted else np.ones(n_rows, int)
    frame = pl.DataFrame(columns_by_name)
    rows = list(map(Row, frame.to_dicts(), labels.tolist(), weights.tolist(), strict=True))
    return frame, labels, weights, rows


@settings(max_examples=250)
@given(
    seed=st.integers(0, 10**6),
    n_rows=st.integers(1, 130),
    n_classes=st.integers(2, 5),
    criterion=st.sampled_from(["gini", "entropy", "auto"]),
    algorithm=st.sampled_from(["sliq", "sprint", "histogram"]),
    min_leaf=st.sampled_from([1, 1, 4]),
    max_depth=st.sampled_from([None, None, 2]),
    is_weighted=st.booleans(),
    uses_histograms=st.booleans(),
)
def test_tree_matches_oracle(
    seed, n_rows, n_classes, criterion, algorithm, min_leaf, max_depth, is_weighted, uses_histograms
):
    frame, labels, weights, rows = make_random_rows(seed, n_rows, n_classes, 6, is_weighted)
    sizes = InMemorySizes(max_coded_values=n_rows if uses_histograms else 1)
    tree_json = fit_json_with_overrides(
        SizeOverrides(in_memory_sizes=sizes),
        frame,
        labels,
        weights,
        pruning="none",
        criterion=criterion,
        algorithm=algorithm,
        min_samples_leaf=min_leaf,
        max_depth=max_depth,
    )
    assert_matches_oracle(tree_json, rows, criterion, min_leaf, max_depth)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_classes", "n_categories", "subsets"), [(2, 12, "auto"), (4, 10, "auto"), (3, 10, "greedy")]
)
@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_subsets_match_oracle(n_classes, n_categories, subsets, criterion):
    rng = np.random.default_rng(n_classes)
    values = [None if code == n_categories else f"v{code}" for code in rng.integers(0, n_categories + 1, 120)]
    labels = rng.integers(0, n_classes, 120)
    tree = fit_unpruned({"c": values}, labels, criterion=criterion, subsets=subsets, max_depth=2)
    rows = [Row({"c": value}, label) for value, label in zip(values, labels.tolist(), strict=True)]
    assert_matches_oracle(tree.export("json"), rows, criterion, max_depth=2)


@pytest.mark.parametrize("seed", range(5))
def test_greedy_subset_matches_sliq(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, 14, 900)
    labels = rng.integers(0, 4, 900)

    def compute_impurity(subset):
        child_counts = [np.bincount(labels[np.isin(codes, subset) == side]) for side in (True, False)]
        return sum(counts.sum() - (counts**2).sum() / counts.sum() for counts in child_counts)

    subset = []
    while len(subset) < 13:
        best_subset = min(([*subset, code] for code in range(14) if code not in subset), key=compute_impurity)
        if subset and compute_impurity(best_subset) >= compute_impurity(subset):
            break
        subset = best_subset
    tree = fit_unpruned(
        codes[:, None], labels, criterion="gini", subsets="greedy", max_depth=1, categorical_features=[0]
    )
    assert set(list_nodes(tree)[0]["values"]) in (set(subset), set(range(14)) - set(subset))


@pytest.mark.slow
@given(
    seed=st.integers(0, 10**6), n_classes=st.integers(2, 3), criterion=st.sampled_from(["gini", "entropy"])
)
def test_class_weighted_splits_match_oracle(seed, n_classes, criterion):
    frame, labels, _, rows = make_random_rows(seed, 70, n_classes, max_categories=5, is_weighted=False)
    class_weight = {label: [0.3, 2.5, 1.0][label] for label in set(labels.tolist())}
    tree = fit_unpruned(frame, labels, criterion=criterion, class_weight=class_weight)
    assert_matches_oracle(tree.export("json"), rows, criterion, class_weight=class_weight)


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize("n_classes", [2, 6])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_tree_matches_scikit_learn_without_ties(criterion, n_classes, is_weighted):
    rng = np.random.default_rng(n_classes)
    X = rng.integers(0, 2**20, (80_000, 5)).astype(np.float32)
    y = ((X[:, 0] + X[:, 1] * X[:, 2] / 2**20) / 2**18 + rng.normal(size=len(X))).astype(int) % n_classes
    weights = rng.uniform(0.2, 3, len(X)) if is_weighted else None
    tree = fit_unpruned(X, y, weights, criterion=criterion, max_depth=4)
    sklearn_tree = DecisionTreeClassifier(criterion=criterion, max_depth=4).fit(X, y, weights)
    leaf_pairs = set(zip(tree.apply(X), sklearn_tree.apply(X), strict=True))
    assert len(leaf_pairs) == tree.get_n_leaves() == sklearn_tree.get_n_leaves()
    np.testing.assert_allclose(tree.feature_importances_, sklearn_tree.feature_importances_, atol=1e-6)


@pytest.mark.parametrize("max_leaves", [2, 3, 7, 20])
def test_max_leaf_nodes_keeps_best_first_subtree(max_leaves):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2**20, (20_000, 4)).astype(np.float32)
    y = X[:, 0] + X[:, 1] + 2**18 * rng.normal(size=len(X)) > 2**20
    tree = fit_unpruned(X, y, criterion="gini", max_leaf_nodes=max_leaves)
    sklearn_tree = DecisionTreeClassifier(max_leaf_nodes=max_leaves).fit(X, y)
    leaf_pairs = set(zip(tree.apply(X), sklearn_tree.apply(X), strict=True))
    assert len(leaf_pairs) == tree.get_n_leaves() == max_leaves


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("seed", range(15))
def test_class_weights_scale_mdl_penalty(seed, n_classes):
    frame, labels, _, rows = make_random_rows(seed, 70, n_classes, max_categories=5, is_weighted=False)
    raw_weights = np.array([0.3, 2.9, 1.1])
    scaled_weights = raw_weights / raw_weights[labels].mean()  # As the estimator scales them.
    class_weight = {label: scaled_weights[label] for label in set(labels.tolist())}
    tree = fit_unpruned(frame, labels, class_weight=class_weight)
    assert_matches_oracle(tree.export("json"), rows, "auto", class_weight=class_weight)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_penalized_subset_matches_oracle(seed, n_classes):
    """The search is a heuristic above 10 categories, but finds the optimum when one of them stands out."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, 12, 100)
    class_rates = [0.1, 0.9] if n_classes == 2 else [0.1, 0.5, 0.4]
    labels = np.where(codes == seed, 0, rng.choice(n_classes, 100, p=class_rates))
    frame = pl.DataFrame({"c": [f"v{code}" for code in codes], "x": rng.random(100)})
    rows = [Row(values, label) for values, label in zip(frame.to_dicts(), labels.tolist(), strict=True)]
    tree = fit_unpruned(frame, labels, max_depth=1)
    assert_matches_oracle(tree.export("json"), rows, "auto", max_depth=1)
