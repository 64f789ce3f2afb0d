import numpy as np
import polars as pl
import pytest
from helpers import fit_unpruned, list_nodes, make_column, make_random_table
from oracle import find_leaf

import clearwood as cw


@pytest.mark.parametrize("seed", range(3))
def test_batch_and_single_row_predictions_match_json(seed):
    X, y = make_random_table(2000, seed, n_classes=3)
    tree = fit_unpruned(X, y, criterion="gini")
    X_test = make_random_table(1500, seed + 10)[0].with_columns(pl.col("color").replace("c1", "unseen"))
    nodes = list_nodes(tree)
    leaves = [find_leaf(nodes, row) for row in X_test.to_dicts()]
    assert tree.apply(X_test).tolist() == [leaf["id"] for leaf in leaves]
    assert tree.predict_proba(X_test).tolist() == [leaf["probabilities"] for leaf in leaves]
    for rows in (X_test.to_dicts(), X_test.rows()):
        assert [tree.predict_one(row) for row in rows] == [leaf["prediction"] for leaf in leaves]
    assert list(tree.predict_proba_one(X_test.row(0)).values()) == leaves[0]["probabilities"]


def test_prediction_is_invariant_to_array_layout_and_dtype():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 50, (150_000, 3)).astype(np.float32)
    y = X.sum(axis=1) > 70
    tree = fit_unpruned(X, y)
    for X_variant in (
        X,
        X.astype(np.float64),
        np.asfortranarray(X),
        X.astype(np.int8),
        np.repeat(X, 2, axis=1)[:, ::2],
    ):
        assert (tree.predict(X_variant) == y).all()
    assert tree.predict(X[:0]).shape == (0,)


def test_large_thresholds_compare_exactly_with_other_dtypes():
    tree = fit_unpruned(make_column(2**60 - 2, 2**60), [0, 1])
    assert tree.predict(make_column(float(2**60 - 128), float(2**60), np.nan)).tolist() == [0, 1, 1]
    assert tree.predict(make_column(-5, 100, dtype=np.int8)).tolist() == [0, 0]
    assert tree.predict(make_column(2**60 - 1, 2**64 - 1, dtype=np.uint64)).tolist() == [0, 1]


def test_rare_categories_and_missing_values_are_predicted():
    categories = ["common"] * 100_000
    # Too rare to be in a sample of the rows.
    categories[1] = "rare"
    categories[2] = None
    categories[7] = "rarer"
    X = pl.DataFrame({"category": categories})
    y = list(map(str, categories))
    assert cw.TreeClassifier(pruning="none").fit(X, y).predict(X[:8]).tolist() == y[:8]
