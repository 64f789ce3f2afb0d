import math
from collections import Counter

import numpy as np
import polars as pl
import pytest
from helpers import fit_unpruned, list_nodes, make_random_table
from oracle import find_leaf

import clearwood as cw
from clearwood.learners.batch import plan


def to_nested_counts(nodes, index=0):
    """Return the subtree at `index` as nested (left, right) pairs, with the class counts at each leaf."""
    node = nodes[index]
    if "column" not in node:
        return tuple(node["counts"])
    return to_nested_counts(nodes, node["left"]), to_nested_counts(nodes, node["right"])


def prune_as_published(nodes, method):
    """Apply the SLIQ paper's recursion for `method`. Return the result as `to_nested_counts` does.

    A subtree is (node,) or (node, left subtree, right subtree), and an option is (bits, subtree).
    """
    subset_split_counts = Counter(node["column"] for node in nodes if "values" in node)

    def build_subtree(node):
        return (node, *(build_subtree(nodes[node[side]]) for side in ("left", "right") if side in node))

    def drop_child(child, parent_class):
        counts = child[0]["counts"]
        return sum(counts) - counts[parent_class], (child[0],)

    def prune_subtree(subtree, node_bits, allows_new_leaves, allows_drops):
        node, *children = subtree
        counts = node["counts"]
        options = []
        if allows_new_leaves or not children:
            options.append((node_bits + sum(counts) - max(counts), (node,)))
        if children:
            bits = node_bits + (math.log(subset_split_counts[node["column"]]) if "values" in node else 1)
            pruned = [prune_subtree(child, node_bits, allows_new_leaves, allows_drops) for child in children]
            dropped = [drop_child(child, counts.index(max(counts))) for child in children]
            child_pairs = [(pruned[0], dropped[1]), (dropped[0], pruned[1])] if allows_drops else []
            for (left_bits, left), (right_bits, right) in [*child_pairs, pruned]:
                options.append((bits + left_bits + right_bits, (node, left, right)))
        return min(options, key=lambda option: round(option[0], 8))

    def extract_counts(subtree):
        node, *children = subtree
        return tuple(map(extract_counts, children)) if children else tuple(node["counts"])

    tree = build_subtree(nodes[0])
    if method == "mdl-partial":
        _, tree = prune_subtree(tree, node_bits=2, allows_new_leaves=True, allows_drops=True)
    else:
        _, tree = prune_subtree(tree, node_bits=1, allows_new_leaves=True, allows_drops=False)
    if method == "mdl-hybrid":
        _, tree = prune_subtree(tree, node_bits=math.log2(3), allows_new_leaves=False, allows_drops=True)
    return extract_counts(tree)


@pytest.mark.parametrize("method", ["mdl-full", "mdl-partial", "mdl-hybrid"])
@pytest.mark.parametrize("seed", range(4))
def test_mdl_pruning_matches_paper(method, seed):
    X, y = make_random_table(1500, seed, n_classes=2 + seed % 2)
    X = X.drop("shop")
    unpruned = fit_unpruned(X, y, criterion="gini")
    pruned = cw.TreeClassifier(criterion="gini", pruning=method).fit(X, y)
    assert 1 < pruned.get_n_leaves() < unpruned.get_n_leaves()
    assert to_nested_counts(list_nodes(pruned)) == prune_as_published(list_nodes(unpruned), method)
    assert (pruned.predict(X) == pruned.predict_proba(X).argmax(axis=1)).all()


def test_validation_set_gives_smallest_optimal_subtree():
    X, y = make_random_table(2400)
    X = X.drop("shop")  # Only unpruned growth splits a high-cardinality column without significance.
    X_train, X_validation = X[:1600], X[1600:]
    y_train, y_validation = y[:1600], y[1600:]
    nodes = list_nodes(fit_unpruned(X_train, y_train))
    leaf_ids = [find_leaf(nodes, row)["id"] for row in X_validation.to_dicts()]
    leaf_counts = Counter(zip(leaf_ids, y_validation, strict=True))

    def find_best_subtree(node):
        """Return the validation class counts of `node`, and the (errors, leaves) of its best subtree."""
        counts = np.array([leaf_counts[node["id"], label] for label in (0, 1)])
        options = []
        if "column" in node:
            left_counts, left_best = find_best_subtree(nodes[node["left"]])
            right_counts, right_best = find_best_subtree(nodes[node["right"]])
            counts = left_counts + right_counts
            options.append(tuple(np.add(left_best, right_best)))
        return counts, min([(counts[1 - node["prediction"]], 1), *options])

    tree = cw.TreeClassifier().fit(X_train, y_train, validation=(X_validation, y_validation))
    n_errors = (tree.predict(X_validation) != y_validation).sum()
    assert (n_errors, tree.get_n_leaves()) == find_best_subtree(nodes[0])[1]
    tree_with_named_target = cw.TreeClassifier().fit(
        X_train.with_columns(label=y_train), "label", validation=X_validation.with_columns(label=y_validation)
    )
    assert tree_with_named_target.export("json") == tree.export("json")


def test_validation_set_with_other_pruning_raises():
    X, y = make_random_table(100)
    with pytest.raises(ValueError, match="one or the other"):
        cw.TreeClassifier(pruning="mdl-full").fit(X, y, validation=(X, y))


@pytest.mark.parametrize("settings", [{}, {"class_weight": "balanced"}])
def test_early_stopping_does_not_change_tree(settings, monkeypatch):
    X, y = make_random_table(3000, n_classes=3)
    expected = cw.TreeClassifier(**settings).fit(X, y).export("json")
    monkeypatch.setattr(plan, "can_reduce_description_length", lambda counts, _: np.ones(len(counts), bool))
    assert cw.TreeClassifier(**settings).fit(X, y).export("json") == expected


@pytest.mark.parametrize("n_rows", [3_000, 120_000])
@pytest.mark.parametrize("positive_rate", [0.5, 0.05])
def test_noise_is_pruned(n_rows, positive_rate):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    y = rng.random(n_rows) < positive_rate
    assert cw.TreeClassifier().fit(X, y).get_n_leaves() == 1
    assert cw.TreeClassifier(class_weight="balanced").fit(X, y).get_n_leaves() <= 3


@pytest.mark.parametrize("n_repeats", [5, 50_000])
def test_xor_is_learned_from_four_distinct_rows(n_repeats):
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    X = np.tile(corners, (n_repeats, 1))
    assert cw.TreeClassifier().fit(X, X[:, 0] ^ X[:, 1]).predict(corners).tolist() == [0, 1, 1, 0]


def test_split_for_rare_class_survives_pruning():
    X = np.random.default_rng(0).random((200_000, 2))
    tree = cw.TreeClassifier().fit(X, X[:, 0] > 0.99995)
    assert tree.predict([[0.99999, 0.5], [0.9, 0.5]]).tolist() == [True, False]


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 3))
    y = rng.random(len(X)) < 1 / (1 + np.exp(2 - 2 * X[:, 0] - X[:, 1]))
    probabilities = cw.TreeClassifier().fit(X[:20_000], y[:20_000]).predict_proba(X[20_000:])[:, 1]
    bins = (
        pl.DataFrame({"predicted": probabilities, "observed": y[20_000:]})
        .group_by(bin=(pl.col("predicted") * 5).floor())
        .mean()
    )
    assert (bins["predicted"] - bins["observed"]).abs().max() < 0.06


def test_fold_with_one_class_is_accepted():
    X = np.random.default_rng(0).random((3000, 3))
    y = np.arange(3000) == 7
    assert cw.TreeClassifier().fit(X, y).get_n_leaves() == 1
