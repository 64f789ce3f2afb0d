"""Helpers for the tests of SQL, ONNX and PMML."""

import numpy as np
import polars as pl
import pytest


def assert_outputs_match(tree, X, labels, probabilities, leaves):
    assert list(leaves) == tree.apply(X).tolist()
    assert list(labels) == tree.predict(X).tolist()
    assert np.array(probabilities, float) == pytest.approx(tree.predict_proba(X), rel=1e-12)


def cast_to_float64(X):
    """Return `X` as ONNX and PMML take it: strings as they are, and float64 for the rest."""
    return X.with_columns(series.to_physical().cast(pl.Float64) for series in X if series.dtype != pl.String)
