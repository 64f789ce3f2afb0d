"""Progress reporting and data warnings of long-running operations."""

import contextlib
import os
import sys
import warnings
from pathlib import Path

from clearwood.exceptions import DataNotice

# A warning from a context manager has a frame of contextlib between two of this package.
_LIBRARY_PREFIXES = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__.removesuffix(".py"))


def warn_caller(message: str | Warning, category: type[Warning]) -> None:
    """Emit a warning that cites the innermost line outside this package."""
    warnings.warn(message, category, skip_file_prefixes=_LIBRARY_PREFIXES)


class Progress:
    """Discards progress messages, and emits each warning as a `DataNotice`."""

    def report_step(self, message: str) -> None:
        """Report the current step of the operation."""

    def warn(self, message: str) -> None:
        """Report a warning about the data."""
        warn_caller(message, DataNotice)


class PrintedProgress(Progress):
    """Prints each progress message to stderr."""

    def report_step(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)


class CollectedProgress(Progress):
    """Stores warnings in a list, so that they can be sent to another thread or process and emitted there."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warn(self, message: str) -> None:
        self.warnings.append(message)
