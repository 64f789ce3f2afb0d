"""Terminal output, with progress and warnings on stderr and results on stdout, and checks on output paths."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, TextIO

from clearwood.exceptions import InputError, to_flag_syntax
from clearwood.io.database_uris import find_database_file
from clearwood.io.files import is_delta_table, list_files
from clearwood.utils.files import check_writable
from clearwood.utils.messages import WarningCollector
from clearwood.utils.progress import Progress
from clearwood.utils.stores.paths import AnyPath, StorePath, to_path

if TYPE_CHECKING:
    from rich.spinner import Spinner

_LOG_INTERVAL_SECONDS = 2.0
_SPINNER_INTERVAL_SECONDS = 0.1
_TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xls", ".jsonl", ".arff", ".arrow"),
    *(".gz", ".zst", ".bz2", ".xz", ".zip", ".sas7bdat", ".xpt", ".dta", ".sav", ".zsav"),
)


class ConsoleProgress(Progress):
    """Shows each step beside `spinner` or, without one, logs a step every few seconds."""

    def __init__(self, spinner: Spinner | None, quiet: bool) -> None:
        self.warnings: list[str] = []
        self._spinner = spinner
        self._quiet = quiet
        self._last_report_time = time.monotonic()

    def _is_report_due(self, interval_seconds: float) -> bool:
        return not self._quiet and time.monotonic() - self._last_report_time > interval_seconds

    def report_step(self, message: str) -> None:
        if self._spinner:
            from rich.text import Text

            self._spinner.update(text=Text(message))
        elif self._is_report_due(_LOG_INTERVAL_SECONDS):
            self._last_report_time = time.monotonic()
            _print_to_stderr(message)

    def report_step_lazily(self, make_message: Callable[[], str]) -> None:
        """Report a step whose message is slow to compute: call `make_message` only if a report is due."""
        if self._is_report_due(_SPINNER_INTERVAL_SECONDS if self._spinner else _LOG_INTERVAL_SECONDS):
            self.report_step(make_message())
            self._last_report_time = time.monotonic()

    def warn(self, message: str) -> None:
        message = to_flag_syntax(message)
        self.warnings.append(message)
        _print_to_stderr(f"Note: {message}")


@contextmanager
def open_progress(quiet: bool = False) -> Iterator[ConsoleProgress]:
    """Yield a progress reporter, with a spinner if stderr is a terminal. If `quiet`, it only warns."""
    from clearwood.utils.jit import on_first_compile

    def report_compilation() -> None:
        if not quiet:
            _print_to_stderr("Compiling the Numba kernels for this machine. They are cached for later runs.")

    with ExitStack() as stack:
        stack.enter_context(on_first_compile(report_compilation))
        spinner = stack.enter_context(_show_spinner()) if sys.stderr.isatty() and not quiet else None
        yield ConsoleProgress(spinner, quiet)


@contextmanager
def _show_spinner() -> Iterator[Spinner]:
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner

    spinner = Spinner("dots")
    with Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=False):
        yield spinner


def _print_to_stderr(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_text(text: str) -> None:
    """Write `text` to stdout as UTF-8 in any locale, so that no name in a model causes an encoding error."""
    sys.stdout.buffer.write(text.encode())


def print_json(fields: dict[str, Any], stream: TextIO | None = None) -> None:
    print(json.dumps(fields, indent=2), file=stream)


def check_output(output: AnyPath | None, *inputs: AnyPath | str | None, is_model: bool = False) -> None:
    """Raise if `output` is not writable, is one of `inputs`, or is a model file and `is_model` is False.

    Commands call this before any work. An input may be a directory, a glob, or "-" for stdin.
    """
    if output is None or str(output) == "-":
        return
    check_writable(output)
    if not output.is_file():
        return

    for path in map(str, filter(None, inputs)):
        if _is_among_input_files(output, path):
            raise InputError(
                f"{output} is also an input, and would be overwritten. Choose another path for -o."
            )
    if not is_model:
        from clearwood.serialization.container import is_model_file

        if is_model_file(output):
            raise InputError(f"{output} is a model file, and would be overwritten. Choose another path.")


def check_not_a_table(output: AnyPath | None) -> None:
    """Raise if `output` is an existing file with the extension of a data file."""
    if output is not None and output.suffix.lower() in _TABLE_SUFFIXES and output.is_file():
        raise InputError(f"{output} looks like data, and would be overwritten. Choose another path for -o.")


def _is_among_input_files(output: AnyPath, input_path: str) -> bool:
    """Return True if the existing file `output` is read through `input_path`."""
    if isinstance(output, StorePath):
        if not input_path.startswith(output.bucket.url):
            return False
    elif input_path == "-":
        with suppress(OSError):  # Not every stdin has a file descriptor.
            return os.path.samestat(output.stat(), os.fstat(sys.stdin.fileno()))
        return False
    elif database_file := find_database_file(input_path):
        return database_file.is_file() and output.samefile(database_file)
    elif "://" in input_path:
        return False
    root = to_path(input_path)
    if is_delta_table(root):
        return root.resolve() in output.resolve().parents
    files = list_files(root, WarningCollector())
    if isinstance(output, StorePath):
        return output in files
    return any(output.samefile(str(file)) for file in files)
