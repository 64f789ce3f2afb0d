"""An on-disk fit gives the in-memory tree, stays within the memory limit, and removes its scratch files."""

import errno
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
from helpers import SETTINGS, WEIGHTS, fit_tree_json, make_random_table
from hypothesis import given
from hypothesis import strategies as st
from out_of_core import fit_in_small_blocks, fit_out_of_core_json, interrupt_before_write
from size_overrides import fit_json_with_overrides

import clearwood as cw
from clearwood.data import inference, value_counts
from clearwood.export.models import export_model
from clearwood.learners.batch import placement
from clearwood.learners.batch.out_of_core.sorted_runs import plan_sorted_runs
from clearwood.learners.batch.placement import SizeOverrides
from clearwood.utils.memory import parse_size

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["sliq", "sprint", "histogram", "auto"])
@pytest.mark.parametrize(
    ("name", "weighting", "n_classes"),
    [
        ("defaults", "none", 2),
        ("defaults", "integer", 3),
        ("defaults", "relative", 2),
        ("unpruned", "none", 3),
        ("published", "relative", 4),
        ("cost_sensitive", "integer", 2),
    ],
)
def test_tree_matches_in_memory_fit(algorithm, name, weighting, n_classes, tmp_path):
    X, y = make_random_table(3000, n_classes=n_classes)
    weights = None if weighting == "none" else WEIGHTS[weighting](len(y))
    actual = fit_out_of_core_json(
        X, y, weights, algorithm=algorithm, work_dir=tmp_path, max_sample_rows=900, **SETTINGS[name]
    )
    assert actual == fit_json_with_overrides(
        SizeOverrides(max_sample_rows=900), X, y, weights, **SETTINGS[name]
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("algorithm", ["sliq", "sprint", "histogram", "auto"])
def test_extreme_and_repeated_values_match_in_memory_fit(algorithm):
    generator = np.random.default_rng(0)
    offsets = generator.integers(0, 600, 2500)
    X = {
        "lowest": np.int64(-(2**63)) + np.maximum(offsets - 300, 0),
        "unsigned": generator.integers(0, 400, 2500).astype(np.uint64) * np.uint64(2**55),
        "mostly missing": np.where(generator.random(2500) < 0.8, np.nan, generator.normal(size=2500)),
        "infinite": generator.choice([-np.inf, -0.0, 0.0, np.inf], 2500),
        "sorted": np.arange(2500.0),
        "late": [None] * 2000 + generator.integers(0, 9, 500).tolist(),
        "empty": [None] * 2500,
    }
    y = generator.integers(0, 2, 2500)
    settings = {"pruning": "none", "max_depth": 7}
    assert fit_out_of_core_json(X, y, algorithm=algorithm, **settings) == fit_tree_json(X, y, **settings)


def fit_and_capture_warnings(fit_model):
    """Return the sorted warnings of `fit_model()`, and its model's schema and JSON."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = fit_model()
    return sorted(str(warning.message) for warning in caught), model.schema, export_model(model, "json")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_irregular_file_gives_same_warnings_schema_and_tree(suffix, set_block_bytes, tmp_path):
    set_block_bytes(3000)
    X, y = make_random_table(2000)
    row = pl.int_range(pl.len())
    table = X.with_columns(
        pl.when(row % 9 == 0)
        .then("COLOUR " + pl.col("color"))
        .otherwise("Colour " + pl.col("color"))
        .alias("color"),
        id="n" + row.cast(str),
        w=row % 4,
        y=pl.when(row % 50 > 0).then(pl.Series(y)),
    )
    path = tmp_path / f"table.{suffix}"
    if suffix == "csv":
        table.write_csv(path, null_value="NA")
    else:
        table.write_parquet(path, row_group_size=300)
    roles = {"ordinal": {"flag": [True, False]}, "categorical": ["steps"], "ignore": ["runs"]}
    estimator = cw.TreeClassifier(**{f"{role}_features": columns for role, columns in roles.items()})
    expected = fit_and_capture_warnings(lambda: estimator.fit(path, "y", "w").model_)
    assert fit_and_capture_warnings(lambda: fit_in_small_blocks(path, "y", "w", roles=roles)) == expected


def test_column_with_too_many_categories_is_ignored(tmp_path, monkeypatch):
    for module in (inference, value_counts):
        monkeypatch.setattr(module, "MAX_CATEGORIES", 100)
    X, y = make_random_table(1500)
    actual = fit_and_capture_warnings(lambda: cw.TreeClassifier(work_dir=tmp_path).fit(X, y).model_)
    assert actual == fit_and_capture_warnings(lambda: cw.TreeClassifier().fit(X, y).model_)
    messages, _, exported_json = actual
    assert "over 100 values" in messages[0]
    assert "shop" not in exported_json


def test_validation_file_matches_in_memory_fit(tmp_path):
    X, y = make_random_table(3000)
    path = tmp_path / "validation.parquet"
    X.with_columns(y=y)[2000:].write_parquet(path, row_group_size=200)
    expected = cw.TreeClassifier().fit(X[:2000], y[:2000], validation=(X[2000:], y[2000:])).export("json")
    assert fit_out_of_core_json(X[:2000], y[:2000], validation=path) == expected


@given(
    st.lists(st.lists(st.integers(0, 40), min_size=8, max_size=8), min_size=1, max_size=4).filter(np.any),
    st.integers(1, 60),
)
def test_sorted_runs_cover_list_in_order(bucket_sizes, run_rows):
    runs = plan_sorted_runs(0, np.array(bucket_sizes), run_rows)
    assert sum(run.size for run in runs) == np.sum(bucket_sizes)
    for values in ([run.owner for run in runs], [run.first_rank for run in runs]):
        assert values == sorted(values)
    for run in runs:
        is_single_range_bucket = len(run.buckets) == 1 and run.buckets[0] % 2 == 1
        assert run.size <= run_rows or is_single_range_bucket


def test_table_larger_than_available_memory_goes_to_disk(monkeypatch, capfd):
    X, y = cw.datasets.agrawal(400_000)
    expected = fit_tree_json(X, y, pruning="none", max_depth=5)
    monkeypatch.setattr(placement, "measure_available_bytes", lambda: 60 * 10**6)
    assert fit_tree_json(X, y, pruning="none", max_depth=5, verbose=True) == expected
    assert "Encoding" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("text", "size"), [("600MB", 6 * 10**8), ("1.5 GiB", 3 * 2**29), ("2g", 2 * 10**9), (1e6, 10**6)]
)
def test_parse_size_accepts_decimal_and_binary_units(text, size):
    assert parse_size(text) == size


def test_error_for_small_limit_suggests_sufficient_limit():
    X, y = make_random_table(500)
    with pytest.raises(ValueError, match="too small") as error_info:
        cw.TreeClassifier(memory_limit="1MB").fit(X, y)
    suggested_limit = re.findall(r"\d+MB", str(error_info.value))[-1]
    assert fit_tree_json(X, y, memory_limit=suggested_limit) == fit_tree_json(X, y)
    with pytest.raises(ValueError, match="such as '600MB'"):
        cw.TreeClassifier(memory_limit="plenty").fit(X, y)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.slow
def test_limit_bounds_peak_memory_of_process(cli, suffix):
    cli("generate", "agrawal", "--rows", 2_500_000, "--function", 7, "-o", f"big.{suffix}")
    script = "from clearwood.cli.app import main; main(); print(open('/proc/self/status').read())"
    args = ["train", f"big.{suffix}", "--target", "class", "-o", "m.cw", "--memory-limit", "600MB"]
    status = subprocess.run(
        [sys.executable, "-c", script, *args], capture_output=True, text=True, check=True
    ).stdout
    assert int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 < 600e6
    assert cw.load("m.cw").export("json") == fit_tree_json(*cw.datasets.agrawal(2_500_000, 7))


@pytest.mark.parametrize("error_class", [KeyboardInterrupt, RuntimeError])
@pytest.mark.parametrize("has_work_dir", [False, True])
def test_failed_first_run_removes_scratch_files(error_class, has_work_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with interrupt_before_write("sorted-run.2.1.level.2", error_class):
        fit_in_small_blocks(
            *make_random_table(3000), algorithm="sprint", work_dir=tmp_path if has_work_dir else None
        )
    assert not list(tmp_path.iterdir())


def test_small_or_full_disk_raises(tmp_path, monkeypatch):
    X, y = make_random_table(3000)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        with pytest.raises(ValueError, match=r"needs about \d+MB of scratch space"):
            fit_tree_json(X, y, work_dir=tmp_path)
    monkeypatch.setattr("pickle.dump", Mock(side_effect=OSError(errno.ENOSPC, "full")))
    with pytest.raises(ValueError, match="is full"):
        fit_tree_json(X, y, work_dir=tmp_path)
    assert not list(tmp_path.iterdir())
