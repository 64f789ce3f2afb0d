"""Numeric columns whose values are hard to divide into bins."""

import numpy as np
import polars as pl


def _mix_in(rng, values, special_values, fraction):
    return np.where(rng.random(len(values)) < fraction, rng.choice(special_values, len(values)), values)


# Each takes a random generator and a row count.
COLUMN_FACTORIES = {
    "normal": lambda rng, n: rng.standard_normal(n, np.float32),
    "sorted": lambda rng, n: np.sort(rng.random(n)),
    "heavy ties": lambda rng, n: _mix_in(rng, rng.normal(size=n), [0.0, -0.0, 0.5, -9.0], 0.5),
    "many ties": lambda rng, n: rng.integers(-200, 200, n).astype(np.int16),
    "few values": lambda rng, n: rng.integers(0, 20, n).astype(np.uint8),
    "adjacent doubles": lambda rng, n: (np.float64(1).view(np.int64) + rng.integers(0, 999, n)).view(
        np.float64
    ),
    "infinities": lambda rng, n: _mix_in(rng, rng.normal(size=n), [-np.inf, np.inf], 0.55),
    "all magnitudes": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(-320, 308, n),
    "distant clusters": lambda rng, n: rng.choice([0, 10**9, 10**15], n) + rng.integers(0, 500, n),
    "extreme integers": lambda rng, n: _mix_in(
        rng, rng.integers(-(2**63), 2**63 - 1, n), [-(2**63), 2**63 - 1], 0.2
    ),
    "unsigned": lambda rng, n: rng.integers(0, 2**64 - 1, n, np.uint64) * (rng.random(n) < 0.8),
    "large neighbors": lambda rng, n: 2**62 + rng.integers(0, 999, n),
}


def make_difficult_table(n_rows, n_classes, seed):
    """Return a frame of some of those columns, with nulls and text, and labels from pure noise to none."""
    rng = np.random.default_rng(seed)
    columns = {}
    signal = rng.normal(size=n_rows) * rng.choice([0, 0.1, 1, 1000])
    for name in rng.choice(list(COLUMN_FACTORIES), rng.integers(1, 11), replace=False).tolist():
        values = COLUMN_FACTORIES[name](rng, n_rows)
        null_mask = rng.random(n_rows) < rng.choice([0, 0, 0.1, 0.6])
        signal += rng.random() ** 3 * np.where(null_mask, rng.random(), values.argsort().argsort() / n_rows)
        columns[name] = pl.Series(values).scatter(np.flatnonzero(null_mask), None)
    if rng.random() < 0.5:
        codes = rng.integers(0, rng.choice([3, 40]), n_rows)
        columns["text"] = pl.Series([f"v{code}" if code else None for code in codes])
        signal += 0.2 * (codes % 2)
    return pl.DataFrame(columns), np.minimum(
        signal.argsort().argsort() * (n_classes + 1) // n_rows, n_classes - 1
    )
