"""The generated datasets of trees.py."""

import numpy as np
import polars as pl
from sklearn.datasets import make_classification

import clearwood as cw

DATASET_NAMES = ("Agrawal F2", "Agrawal F7", "28 continuous")
WEAK_SIGNAL_NAMES = ("Agrawal F7, 10% flipped", "9 columns of noise")


def make_numeric_dataset(name, n_rows):
    """Return the dataset `name` in a form that every library accepts: float32 `X`, and `y` in {0, 1}."""
    rng = np.random.default_rng(0)
    if name == "9 columns of noise":
        X, y = rng.standard_normal((n_rows, 9), np.float32), rng.integers(0, 2, n_rows)
    elif name == "Agrawal F7, 10% flipped":
        X, y = make_numeric_dataset("Agrawal F7", n_rows)
        y = y ^ (rng.random(n_rows) < 0.1)
    elif name == "28 continuous":
        X, y = make_classification(n_rows, n_features=28, n_informative=12, flip_y=0.05, random_state=0)
    else:
        frame, labels = cw.datasets.agrawal(n_rows, function=int(name.removeprefix("Agrawal F")))
        # "car12" becomes 12, and "zip3" becomes 3.
        X = frame.with_columns(pl.col("car", "zipcode").str.slice(3).cast(int)).to_numpy()
        y = (labels == "A").cast(int).to_numpy()
    return np.ascontiguousarray(X, np.float32), y


def to_jittered_float64(X):
    """Return `X` as float64, with noise in the low mantissa bits of every column that is not integral."""
    jitter = 1 + np.random.default_rng(0).uniform(-1e-8, 1e-8, X.shape)
    is_integer_column = (X % 1 == 0).all(axis=0)
    return np.where(is_integer_column, X, X * jitter)


def to_mixed_frame(X):
    """Return `X` as a frame with columns 4 and 5 (Agrawal's car and zipcode) as strings, and 5% nulls."""
    rng = np.random.default_rng(0)
    frame = pl.from_numpy(to_jittered_float64(X))
    frame = frame.with_columns(
        ("level " + pl.nth(index).round().cast(int).cast(str)).alias(frame.columns[index]) for index in (4, 5)
    )
    return pl.DataFrame([column.scatter(np.flatnonzero(rng.random(len(X)) < 0.05), None) for column in frame])
