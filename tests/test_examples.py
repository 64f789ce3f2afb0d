"""Run each script of examples/ in a subprocess, as a user would."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("script_name", "expected_output"),
    [
        ("churn.py", "The SQL agrees"),
        ("larger_than_memory.sh", "Metrics on 300,000 rows"),
        ("live_stream.sh", "has exactly one prediction"),
    ],
)
def test_example_script_succeeds(script_name, expected_output, tmp_path):
    interpreter = sys.executable if script_name.endswith(".py") else "bash"
    # The shell scripts must find the `clearwood` executable of this environment.
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    process = subprocess.run(
        [interpreter, EXAMPLES_DIRECTORY / script_name],
        cwd=tmp_path,
        env=os.environ | {"PATH": search_path},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert expected_output in process.stdout
