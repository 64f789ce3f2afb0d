"""Helper functions and parameter sets that many test modules use."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import clearwood as cw

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="../shared/data does not exist")

# TreeClassifier parameters that exercise different code paths.
SETTINGS = {
    "defaults": {},
    "unpruned": {"pruning": "none", "criterion": "gini"},
    "published": {"pruning": "mdl-hybrid", "criterion": "gini", "subsets": "greedy", "min_samples_leaf": 3},
    "cost_sensitive": {"class_weight": "balanced", "criterion": "entropy", "max_leaf_nodes": 40},
}
# Sample weight generators: all ones, integers that include 0, and fractional values.
WEIGHTS = {
    "none": lambda n_rows: np.ones(n_rows),
    "integer": lambda n_rows: np.random.default_rng(1).integers(0, 4, n_rows),
    "relative": lambda n_rows: np.random.default_rng(1).lognormal(size=n_rows),
}


def fit_tree_json(X, y, sample_weight=None, **params):
    """Fit a TreeClassifier with `params`, and return its JSON export."""
    return cw.TreeClassifier(**params).fit(X, y, sample_weight).export("json")


def fit_unpruned(X, y, sample_weight=None, **params):
    return cw.TreeClassifier(**{"pruning": "none", **params}).fit(X, y, sample_weight)


def list_nodes(model):
    """Return the nodes in the JSON export of `model`, as dicts."""
    return json.loads(model.export("json"))["nodes"]


def make_column(*values, dtype=None):
    """Return `values` as an array of shape (n_values, 1)."""
    return np.array(values, dtype=dtype).reshape(-1, 1)


def make_random_table(n_rows, seed=0, n_classes=2):
    """Return a frame with every column type, and labels in range(`n_classes`) that depend on several columns.

    The columns include tied values, nulls, and integers that float64 cannot represent exactly.
    """
    rng = np.random.default_rng(seed)

    def insert_nulls(values):
        return pl.Series(values).scatter(np.flatnonzero(rng.random(n_rows) < 0.15), None)

    floats = rng.normal(size=n_rows)
    small_integers = rng.integers(0, 6, n_rows)
    large_integer_offsets = rng.integers(0, 400, n_rows)
    shop_codes = rng.integers(0, 300, n_rows)
    color_codes = rng.integers(0, 7, n_rows)
    minutes = rng.integers(0, 5000, n_rows)
    X = pl.DataFrame(
        {
            "real": insert_nulls(floats),
            "steps": insert_nulls(small_integers),
            "big": insert_nulls(2**62 + large_integer_offsets),
            "runs": np.where(rng.random(n_rows) < 0.7, 0.0, rng.random(n_rows)).astype(np.float32),
            "color": insert_nulls([f"c{code}" for code in color_codes]),
            "shop": [f"s{code}" for code in shop_codes],
            "when": insert_nulls(np.datetime64("2020-01-01", "us") + minutes * np.timedelta64(1, "m")),
            "flag": insert_nulls(rng.random(n_rows) < 0.3),
        }
    )
    signal = (
        floats
        + (small_integers > 2)
        + (large_integer_offsets > 250)
        + color_codes % 3
        + (shop_codes % 2) * 1.5
        + (minutes > 3000)
        + X["real"].is_null().to_numpy()
    )
    signal += rng.normal(size=n_rows) * 0.5
    class_boundaries = np.quantile(signal, np.linspace(0, 1, n_classes + 1)[1:-1])
    return X, np.searchsorted(class_boundaries, signal)
