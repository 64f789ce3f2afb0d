"""A fit in a work directory resumes to the same tree after interruptions and damage."""

import os
import random
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from helpers import WEIGHTS, fit_tree_json, make_random_table
from out_of_core import fit_out_of_core_json, intercept_writes, interrupt_before_write

import clearwood as cw
from clearwood.exceptions import Terminated
from clearwood.learners.batch.out_of_core.workspace import RUN_DIRECTORY_NAME, open_workspace

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")

X, Y = make_random_table(1500)
SAMPLE_WEIGHT = WEIGHTS["integer"](len(Y)) + 1
SETTINGS = {"algorithm": "sprint", "pruning": "none", "max_depth": 5, "n_jobs": 1}


def fit_tree(work_dir, X=X, y=Y, **settings):
    return fit_out_of_core_json(X, y, SAMPLE_WEIGHT, work_dir=work_dir, **SETTINGS | settings)


def fit_in_memory(**settings):
    return fit_tree_json(X, Y, SAMPLE_WEIGHT, **SETTINGS | settings)


def interrupt_fit(work_dir, before="splits.3", error_class=Terminated, **settings):
    """Raise `error_class` in a fit, at the write of the name `before`. Return the run directory."""
    with interrupt_before_write(before, error_class):
        fit_tree(work_dir, **settings)
    return work_dir / RUN_DIRECTORY_NAME


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["sliq", "sprint", "histogram", "auto"])
@pytest.mark.parametrize("fraction", [0.2, 0.45, 0.7, 0.95])
def test_resume_after_kill_at_any_write(algorithm, fraction, tmp_path):
    settings = {"algorithm": algorithm, "pruning": "auto", "max_depth": None}
    written_names = []
    with intercept_writes(written_names.append):
        fit_tree(tmp_path, **settings)
    write_counter = count()

    def raise_after_fraction(_):
        if next(write_counter) > fraction * len(written_names):
            raise Terminated

    with intercept_writes(raise_after_fraction), pytest.raises(Terminated):
        fit_tree(tmp_path, **settings)
    assert os.name != "posix" or (tmp_path / RUN_DIRECTORY_NAME).stat().st_mode & 0o777 == 0o700
    assert fit_tree(tmp_path, n_jobs=2, **settings) == fit_in_memory(**settings)
    assert not list(tmp_path.iterdir())


def test_changed_settings_or_data_raise_and_keep_checkpoints(tmp_path):
    interrupt_fit(tmp_path)
    with pytest.raises(cw.InputError, match="max_depth changed from 5 to 6"):
        fit_tree(tmp_path, max_depth=6)
    with pytest.raises(cw.InputError, match="the data changed"):
        fit_tree(tmp_path, X=X.with_columns(X["real"].clone().scatter(5, 0.125)))
    with pytest.warns(cw.DataNotice, match="had finished 3 levels"):
        assert fit_tree(tmp_path) == fit_in_memory()


KILL_SCRIPT = """
import os, signal
from clearwood.cli.app import main
from clearwood.utils.scratch import ScratchStore

put = ScratchStore.put

def put_or_kill(store, name, value):
    if name == "splits.4":
        os.kill(os.getpid(), signal.SIGKILL)
    put(store, name, value)

ScratchStore.put = put_or_kill
main()
"""


@pytest.mark.skipif(os.name != "posix", reason="sends SIGKILL")
@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["sprint", "histogram"])
def test_command_resumes_after_sigkill(cli, algorithm):
    cli("generate", "agrawal", "--rows", 30_000, "--function", 7, "-o", "table.parquet")
    args = [
        "train",
        "table.parquet",
        "--target=class",
        "-o",
        "m.cw",
        "--work-dir=work",
        "--algorithm",
        algorithm,
    ]
    args.append("--max-depth=10")  # A deeper tree would be finished in memory.
    assert subprocess.run([sys.executable, "-c", KILL_SCRIPT, *args], capture_output=True).returncode == -9
    assert "had finished 4 levels" in cli(*args).err
    assert cw.load("m.cw").export("json") == fit_tree_json(*cw.datasets.agrawal(30_000, 7), max_depth=10)
    assert not list(Path("work").iterdir())


def truncate_file(path):
    os.truncate(path, path.stat().st_size // 2)


def empty_file(path):
    path.write_bytes(b"")


def zero_file(path):
    path.write_bytes(bytes(path.stat().st_size))


def flip_bit(path):
    content = bytearray(path.read_bytes())
    if content:
        content[len(content) // 2] ^= 0x10
    path.write_bytes(content)


DAMAGE_FUNCTIONS = [truncate_file, empty_file, zero_file, flip_bit, os.remove]


@pytest.mark.slow
@pytest.mark.parametrize(
    "pattern",
    [
        "salt.*",
        "run.*",
        "splits.1.*",
        "bitmap.1.1.*",
        "bucket-offsets.*",
        "codes.1.*",
        "leaves.1.*",
        "sorted-run.0.1.keys.*",
        "sorted-run.0.1.rows.*",
        "sorted-run.0.1.weights.*",
        "sorted-run.0.1.level.*",
    ],
)
def test_each_type_of_file_is_verified(pattern, tmp_path):
    (path,) = interrupt_fit(tmp_path).glob(pattern)
    flip_bit(path)
    with pytest.warns(cw.DataNotice, match="Found 1 damaged file in"):
        assert fit_tree(tmp_path) == fit_in_memory()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("before", "settings"),
    [
        ("sorted-run.2.1.level.0", {}),
        ("sorted-run.2.1.level.3", {}),
        ("bitmap.2.1", {"algorithm": "sliq"}),
        ("splits.1", {"algorithm": "histogram", "pruning": "auto", "search": "greedy"}),
    ],
)
def test_resume_after_random_damage(before, settings, seed, tmp_path):
    generator = random.Random(seed)
    paths = sorted(interrupt_fit(tmp_path, before, **settings).iterdir())
    for path in generator.sample(paths, min(3 ** (seed + 1), len(paths))):
        generator.choice(DAMAGE_FUNCTIONS)(path)
    assert fit_tree(tmp_path, **settings) == fit_in_memory(**settings)


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["splits.*", "bitmap.*", "sorted-run.*", "codes.*", "run.*", "salt.*"])
def test_stale_files_of_another_run_are_not_used(pattern, tmp_path):
    other_directory = interrupt_fit(tmp_path / "other", y=np.roll(Y, 1))
    directory = interrupt_fit(tmp_path / "work")
    for path in other_directory.glob(pattern):
        shutil.copy(path, directory)
    assert fit_tree(tmp_path / "work") == fit_in_memory()


def test_content_of_another_level_is_not_used(tmp_path):
    directory = interrupt_fit(tmp_path)
    shutil.copy(*directory.glob("bitmap.0.0.*"), *directory.glob("bitmap.1.0.*"))
    (path,) = directory.glob("splits.2.*")
    shutil.copy(*directory.glob("splits.1.*"), path)
    with pytest.warns(cw.DataNotice, match="Found 2 damaged files"):
        assert fit_tree(tmp_path) == fit_in_memory()


def test_files_whose_removal_was_lost_are_harmless(tmp_path):
    directory = interrupt_fit(tmp_path / "work", "sorted-run.2.1.level.1")
    shutil.copytree(directory, tmp_path / "snapshot")
    interrupt_fit(tmp_path / "work", "sorted-run.2.1.level.4")
    shutil.copytree(tmp_path / "snapshot", directory, dirs_exist_ok=True)
    assert fit_tree(tmp_path / "work") == fit_in_memory()


@pytest.mark.parametrize("error_class", [KeyboardInterrupt, RuntimeError])
@pytest.mark.parametrize("before", ["batch.0", "splits.3"])
def test_interrupted_resume_keeps_finished_levels(before, error_class, tmp_path):
    interrupt_fit(tmp_path)
    interrupt_fit(tmp_path, before, error_class)
    written_names = []
    with intercept_writes(written_names.append), pytest.warns(cw.DataNotice, match="had finished 3 levels"):
        assert fit_tree(tmp_path) == fit_in_memory()
    assert [name for name in written_names if name.startswith("splits")] == ["splits.3", "splits.4"]
    assert all(name.endswith("level.4") for name in written_names if name.startswith("sorted-run"))


def test_user_files_are_not_removed(tmp_path):
    directory = tmp_path / RUN_DIRECTORY_NAME
    directory.mkdir(mode=0o700)
    (directory / "results").mkdir()
    user_paths = [tmp_path / "notes.txt", directory / "run", directory / "results" / "model.cw"]
    for path in user_paths:
        path.write_text("mine")
    interrupt_fit(tmp_path, error_class=KeyboardInterrupt)
    interrupt_fit(tmp_path)
    assert fit_tree(tmp_path) == fit_in_memory()
    remaining = {path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    assert remaining == dict.fromkeys(user_paths, "mine")


@pytest.mark.slow
def test_concurrent_runs_are_rejected_and_first_run_completes(tmp_path):
    script = (
        "import sys; from clearwood.learners.batch.out_of_core.workspace import open_workspace\n"
        "with open_workspace(sys.argv[1]): pass"
    )
    error_outputs = []

    def start_other_runs(name):
        if name != "splits.2":
            return
        with pytest.raises(cw.InputError, match="Another run is using"):
            fit_tree(tmp_path)
        process = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
        error_outputs.append(process.stderr)

    with intercept_writes(start_other_runs):
        assert fit_tree(tmp_path) == fit_in_memory()
    assert "Another run is using" in error_outputs[0]


def test_thread_that_outlives_its_run_cannot_write(tmp_path):
    with pytest.raises(Terminated), open_workspace(tmp_path) as workspace:
        raise Terminated
    with pytest.raises(ValueError, match="is closed"):
        workspace.lists.put("late", 1)


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions")
def test_run_directory_that_others_can_write_is_rejected(tmp_path):
    interrupt_fit(tmp_path).chmod(0o777)
    with pytest.raises(cw.InputError, match="have mode 700"):
        fit_tree(tmp_path)
