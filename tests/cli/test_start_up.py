"""Commands interpret the kernels on a small table. Their oracle is this process, which compiles them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import clearwood as cw

pytestmark = pytest.mark.slow

RUN_AND_REPORT_NUMBA = """
import sys
from clearwood.cli.app import run
run()
print("numba" in sys.modules, file=sys.stderr)
"""


def make_table(n_rows, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "float32": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)).astype(np.float32),
        "int8": rng.integers(-100, 100, n_rows, np.int8),
        "large_integer": 2**60 + rng.integers(0, 50, n_rows),
        "shop": rng.integers(0, 80, n_rows),
        "day": np.datetime64("2024-01-01") + rng.integers(0, 300, n_rows),
    }
    score = (columns["float32"] > 0.1) * 1 + (columns["int8"] > 0) + (columns["large_integer"] > 2**60 + 25)
    score += (columns["shop"] % 2) + (columns["day"] > np.datetime64("2024-06-01"))
    return pl.DataFrame(columns).with_columns(
        shop="s" + pl.col("shop").cast(str), weight=rng.random(n_rows), label=score > 2
    )


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("start_up")
    for seed, name in enumerate(("old.cw", "new.cw")):
        tree = cw.TreeClassifier().fit(make_table(5000, seed).drop("weight"), "label")
        assert len(tree.model_.used_feature_indices) == 5
        tree.save(directory / name)
    with pytest.warns(cw.DataNotice, match="holds its training rows"):
        cw.TrieClassifier().fit(make_table(300, 0), "label").save(directory / "trie.cw")
    make_table(300, 2).write_csv(directory / "small.csv")
    make_table(300, 2).write_parquet(directory / "small.parquet")
    wide_table = pl.from_numpy(np.random.default_rng(0).normal(size=(400, 200)))
    wide_table = wide_table.with_columns(label=pl.nth(0) > 0)
    wide_table.write_parquet(directory / "wide.parquet")
    cw.TreeClassifier().fit(wide_table, "label").save(directory / "wide.cw")
    (directory / "parts").mkdir()
    for index, n_rows in enumerate((100, 20_000)):
        make_table(n_rows, index).write_parquet(directory / f"parts/{index}.parquet")
    return directory


def run_in_subprocess(args, **environment):
    """Return stdout, the other lines of stderr, and whether Numba was imported."""
    process = subprocess.run(
        [sys.executable, "-c", RUN_AND_REPORT_NUMBA, *args],
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
    )
    assert process.returncode == 0, process.stderr
    *messages, has_numba = process.stderr.splitlines()
    return process.stdout, messages, has_numba == "True"


@pytest.mark.parametrize(
    ("command", "expects_numba"),
    [
        ("predict new.cw small.csv --proba --leaf --reasons 2", False),
        ("predict new.cw small.parquet --proba --leaf", False),
        ("evaluate new.cw small.parquet --by shop --weight weight --json", False),
        ("explain new.cw small.csv --row 7", False),
        ("drift new.cw small.parquet --json", False),
        ("drift new.cw small.csv --weight weight --json", False),
        ("diff old.cw new.cw small.csv --json", False),
        ("rules new.cw small.csv --json", False),
        ("show new.cw", False),
        ("export new.cw --format sql", False),
        ("predict trie.cw small.csv --proba", True),
        ("predict wide.cw wide.parquet", False),
        ("evaluate wide.cw wide.parquet --json", True),  # The fingerprint hashes every column.
        ("drift new.cw parts --json", True),
    ],
)
def test_output_matches_compiled_kernels(command, expects_numba, directory, cli):
    args = [str(directory / arg) if Path(directory, arg).exists() else arg for arg in command.split()]
    output, _, has_numba = run_in_subprocess(args)
    assert output == cli(*args).out
    assert has_numba == expects_numba


def test_kernels_compile_after_a_first_batch_was_interpreted(directory, cli, tmp_path):
    args = ["predict", str(directory / "new.cw"), str(directory / "parts"), "--leaf", "-o"]
    _, messages, _ = run_in_subprocess([*args, "actual.csv"], NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    cli(*args, "expected.csv")
    assert Path("actual.csv").read_text() == Path("expected.csv").read_text()
    assert sum(message.startswith("Compiling") for message in messages) == 1
