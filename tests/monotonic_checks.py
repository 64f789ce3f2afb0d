"""A check of monotonic constraints that only calls `predict` and `predict_proba`."""

import numpy as np
import polars as pl

# For the columns of `make_random_table`. The data disagrees with some of them.
CONSTRAINTS = {"real": 1, "steps": -1, "big": 1, "when": -1, "runs": 1}


def assert_monotonic(tree, X, n_rows=40):
    """Move random combinations of the values in `X` through all values of each constrained column."""
    rows = pl.DataFrame([column.sample(n_rows, seed=index) for index, column in enumerate(X)])
    positive_index = tree.model_.positive_class_index
    for name, sign in tree.monotonic_cst.items():
        values = X.select(pl.col(name).drop_nulls().unique().sort())
        grid = rows.drop(name).join(values, how="cross", maintain_order="left_right")
        probabilities = tree.predict_proba(grid)[:, positive_index]
        decisions = (tree.predict(grid) == tree.classes_[positive_index]).astype(int)
        for outputs in (probabilities, decisions):
            assert (sign * np.diff(outputs.reshape(n_rows, -1)) >= 0).all()
