"""The same rows and parameters give the same tree, however the rows are stored, ordered and scanned."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from helpers import SETTINGS, WEIGHTS, fit_tree_json, make_random_table
from size_overrides import fit_json_with_overrides

from clearwood.learners.batch.in_memory import InMemorySizes
from clearwood.learners.batch.placement import SizeOverrides


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("settings_name", SETTINGS)
def test_tree_is_invariant_to_algorithm_threads_row_order_and_coding(settings_name, weighting, n_classes):
    X, y = make_random_table(5000, n_classes=n_classes)
    weights = WEIGHTS[weighting](len(y))
    settings = SETTINGS[settings_name]
    overrides = SizeOverrides(max_sample_rows=2000)
    expected = fit_json_with_overrides(overrides, X, y, weights, algorithm="sprint", n_jobs=1, **settings)
    assert expected.count("\n") > 20
    for algorithm in ("sprint", "sliq", "histogram"):
        actual = fit_json_with_overrides(overrides, X, y, weights, algorithm=algorithm, n_jobs=2, **settings)
        assert actual == expected
    order = np.random.default_rng(0).permutation(len(y))
    assert fit_json_with_overrides(overrides, X[order], y[order], weights[order], **settings) == expected
    lists_only = replace(overrides, in_memory_sizes=InMemorySizes(max_coded_values=1))
    assert fit_json_with_overrides(lists_only, X, y, weights, **settings) == expected


@pytest.mark.slow
@pytest.mark.parametrize("chunk_size", [1, 2, 7, 16, 33, 500])
@pytest.mark.parametrize("algorithm", ["sliq", "sprint"])
@pytest.mark.parametrize("settings_name", ["defaults", "unpruned"])
def test_tree_is_invariant_to_chunk_size(chunk_size, algorithm, settings_name):
    X, y = make_random_table(700, n_classes=2 + chunk_size % 2)
    settings = SETTINGS[settings_name]
    sizes = InMemorySizes(scan_chunk_size=chunk_size, sliq_chunk_size=chunk_size)
    actual = fit_json_with_overrides(
        SizeOverrides(in_memory_sizes=sizes), X, y, algorithm=algorithm, **settings
    )
    assert actual == fit_tree_json(X, y, **settings)


@pytest.mark.parametrize("max_sample_rows", [300, 10_000])
@pytest.mark.parametrize("settings_name", SETTINGS)
def test_integer_weights_equal_repeated_rows(settings_name, max_sample_rows):
    X, y = make_random_table(900)
    weights = WEIGHTS["integer"](len(y))
    settings = SETTINGS[settings_name]
    overrides = SizeOverrides(max_sample_rows=max_sample_rows)
    repeated_rows = np.repeat(np.arange(len(y)), weights)
    expected = fit_json_with_overrides(overrides, X[repeated_rows], y[repeated_rows], **settings)
    assert fit_json_with_overrides(overrides, X, y, weights, **settings) == expected


def test_tree_is_invariant_to_scale_of_relative_weights():
    X, y = make_random_table(900)
    weights = WEIGHTS["relative"](len(y))
    expected = fit_tree_json(X, y, weights)
    for scale in (1e-7, 123.456):
        assert fit_tree_json(X, y, weights * scale) == expected
    assert fit_tree_json(X, y, np.full(len(y), 0.01)) == fit_tree_json(X, y)


def test_tree_is_invariant_to_dataframe_library_and_dtype():
    X, y = make_random_table(1500)
    expected = fit_tree_json(X, y)
    assert fit_tree_json(X.to_arrow(), y) == expected
    assert fit_tree_json(X.to_pandas(use_pyarrow_extension_array=True), y) == expected
    X_cast = X.with_columns(
        pl.col("steps", "runs").cast(pl.Float64),
        pl.col("color").cast(pl.Categorical),
        pl.col("when").dt.cast_time_unit("ns"),
    )
    assert fit_tree_json(X_cast, y) == expected
    X_without_large_integers = X.drop("big")
    expected = fit_tree_json(X_without_large_integers, y)
    assert fit_tree_json(X_without_large_integers.to_pandas(), y) == expected
