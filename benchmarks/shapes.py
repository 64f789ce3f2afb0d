"""Generated datasets with shapes that no default was tuned on.

Each generator takes `scale`, which multiplies the size of the dataset, and returns (X, y, sample_weight).
"""

import numpy as np
import polars as pl

N_ROWS = 30_000


def _make_gaussian_data(n_rows, n_columns=12, n_classes=2):
    """Return float32 `X`, `y` with classes of equal size, and the random generator for further draws."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns), np.float32)
    signal = X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * rng.standard_normal(n_rows)
    ranks = np.argsort(np.argsort(signal))
    return X, ranks * n_classes // n_rows, rng


def _to_frame(X):
    return pl.from_numpy(X, [f"c{index}" for index in range(X.shape[1])])


def make_tiny_dataset(scale):
    X, y, _ = _make_gaussian_data(200 * scale)
    return _to_frame(X), y, None


def make_wide_dataset(scale):
    X, y, _ = _make_gaussian_data(10_000, n_columns=5_000 * scale)
    return X, y, None


def make_multiclass_dataset(scale):
    X, y, _ = _make_gaussian_data(N_ROWS * scale, n_classes=200)
    return _to_frame(X), y, None


def make_high_cardinality_dataset(scale):
    X, y, rng = _make_gaussian_data(300_000 * scale, n_columns=4)
    shop_ids = rng.permutation(len(y)) % 100_000
    frame = _to_frame(X).with_columns(shop="s" + pl.Series(shop_ids).cast(str))
    return frame, y ^ (shop_ids % 5 == 0), None


def make_mostly_missing_dataset(scale):
    X, y, rng = _make_gaussian_data(N_ROWS * scale)
    null_mask = rng.random(X.shape) < 0.8
    return _to_frame(np.where(null_mask, np.float32(np.nan), X)), y, None


def make_imbalanced_dataset(scale):
    """Make one row in 1,000 positive."""
    X, y, _ = _make_gaussian_data(N_ROWS * scale, n_classes=1000)
    return _to_frame(X), y // 999, None


def make_categorical_dataset(scale):
    X, y, _ = _make_gaussian_data(N_ROWS * scale)
    frame = _to_frame(X)
    string_columns = [("w" + (pl.col(name) * 4).cast(int).cast(str)).alias(name) for name in frame.columns]
    return frame.select(string_columns), y, None


def make_sorted_dataset(scale):
    X, y, _ = _make_gaussian_data(N_ROWS * scale)
    order = np.argsort(X[:, 0])
    return _to_frame(X[order]), y[order], None


def make_duplicated_dataset(scale):
    """Sample 300 distinct rows with replacement, and flip 10% of the labels."""
    X, y, rng = _make_gaussian_data(300)
    row_indices = rng.integers(0, 300, N_ROWS * scale)
    is_flipped = rng.random(len(row_indices)) < 0.1
    return _to_frame(X[row_indices]), y[row_indices] ^ is_flipped, None


def make_weighted_dataset(scale):
    X, y, rng = _make_gaussian_data(N_ROWS * scale)
    return _to_frame(X), y, rng.lognormal(size=len(y))


# The keys are the SHAPE arguments of everything.py.
GENERATORS_BY_SHAPE = {
    "tiny": make_tiny_dataset,
    "many_classes": make_multiclass_dataset,
    "many_levels": make_high_cardinality_dataset,
    "mostly_missing": make_mostly_missing_dataset,
    "rare_class": make_imbalanced_dataset,
    "all_text": make_categorical_dataset,
    "already_sorted": make_sorted_dataset,
    "duplicates": make_duplicated_dataset,
    "weighted": make_weighted_dataset,
    "wide": make_wide_dataset,
}
