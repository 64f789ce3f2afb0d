"""No command's output overwrites a model file or a user's edits."""

import errno
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from clearwood.io.sampling import Sampler


@pytest.fixture(autouse=True)
def train_models(cli):
    assert cli("generate", "agrawal", "--rows", 200, "-o", "rows.csv").code == 0
    for name in ("model.cw", "other.cw"):
        assert cli("train", "rows.csv", "--target", "class", "-o", name).code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ("predict", "model.cw", "rows.csv", "-o"),
        ("export", "model.cw", "--format", "json", "-o"),
        ("report", "model.cw", "-o"),
        ("inspect", "rows.csv", "-o"),
        ("sample", "rows.csv", "--rows", 5, "-o"),
        ("generate", "agrawal", "--rows", 5, "-o"),
        ("stream", "rows.csv", "--target", "class", "-o", "stream.cw", "--predictions"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_non_model_output_does_not_overwrite_model_file(cli, arguments):
    original = Path("other.cw").read_bytes()
    assert "is a model" in cli(*arguments, "other.cw").err
    assert Path("other.cw").read_bytes() == original


def test_inspect_overwrites_schema_file_only_if_unedited(cli):
    path = Path("schema.toml")
    assert cli("inspect", "rows.csv", "-o", path).code == 0
    assert cli("inspect", "rows.csv", "--target", "class", "-o", path).code == 0
    edited = path.read_text().replace('type = "number"', 'type = "ignore"', 1)
    path.write_text(edited)
    assert "has edits" in cli("inspect", "rows.csv", "-o", path).err
    assert path.read_text() == edited


def test_failed_split_replaces_neither_output(cli, monkeypatch):
    Path("a.csv").write_text("x\n" + "".join(f"{row}\n" for row in range(100)))
    arguments = ("sample", "a.csv", "-o", "train.csv", "--test", "test.csv")
    cli(*arguments)
    expected = Path("train.csv").read_text(), Path("test.csv").read_text()
    iter_rows = Sampler.iter_rows

    def raise_on_training_rows(sampler, is_sampled):
        yield from iter_rows(sampler, is_sampled)
        if not is_sampled:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Sampler, "iter_rows", raise_on_training_rows)
    assert "No space" in cli(*arguments, "--seed", 1).err
    assert (Path("train.csv").read_text(), Path("test.csv").read_text()) == expected


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_commands_succeed_with_closed_or_cp1252_standard_streams(redirection, tmp_path):
    (tmp_path / "a.csv").write_text("x,类别\n" + "1,是\n2,否\n" * 20, "utf-8")
    program = f"{shlex.quote(sys.executable)} -m clearwood"
    commands = ("train a.csv -t 1 -o m.cw", "predict m.cw a.csv")
    script = " && ".join(f"{program} {command} {redirection}" for command in commands)
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(script, shell=True, cwd=tmp_path, env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr
    assert ("是".encode() in result.stdout) == (redirection in ("", "2>&-"))
