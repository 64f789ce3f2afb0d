import io
import os
import sys
from dataclasses import dataclass

import pytest
from export_cases import case  # noqa: F401
from hypothesis import settings
from s3_server import bucket, s3_server  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.register_profile("fast", settings.get_profile("seeded"), max_examples=10)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@dataclass
class CommandResult:
    code: int
    out: str
    err: str


@pytest.fixture
def set_block_bytes(monkeypatch):
    """Return a function that makes every text file be read in blocks of about `block_bytes`.

    This is for tests of the public API, which has no such parameter. Others pass `ReadRequest.max_bytes`.
    """
    from clearwood.io.formats import text

    iter_file_chunks = text.iter_file_chunks

    def patch_block_bytes(block_bytes):
        monkeypatch.setattr(text, "iter_file_chunks", lambda file, *_: iter_file_chunks(file, block_bytes))

    return patch_block_bytes


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Run the command line in this process, in an empty directory."""
    from clearwood.cli.app import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*args, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["clearwood", *map(str, args)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
        return CommandResult(code, *capfd.readouterr())

    return run
