"""The `path` of a `Source` whose files are already listed or spooled."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clearwood.exceptions import InputError
from clearwood.io.files import File
from clearwood.utils.messages import WarningCollector
from clearwood.utils.scratch import create_temporary_directory


@dataclass(eq=False)
class ResolvedFiles(os.PathLike[str]):
    """As a path it is only `display_name`, so no message or model can get a URI or a query from it."""

    display_name: str
    files: list[File] = field(default_factory=list)
    warnings: WarningCollector = field(default_factory=WarningCollector)
    encoding: str | None = None  # of text that was decoded before it was spooled
    resources: ExitStack = field(default_factory=ExitStack)  # also released by garbage collection

    def __fspath__(self) -> str:
        return self.display_name

    def __str__(self) -> str:
        return self.display_name

    def __getstate__(self) -> dict[str, Any]:
        """A worker's copy does not own the temporary files."""
        return vars(self) | {"resources": ExitStack()}

    @contextmanager
    def create_spool_directory(self) -> Iterator[Path]:
        """Yield a directory that lasts until `resources` is closed, or until the block raises."""
        with ExitStack() as stack:
            directory = stack.enter_context(create_temporary_directory())
            try:
                yield directory
            except OSError as error:
                raise InputError(
                    f"Cannot spool {self.display_name} to {directory.parent}: {error.strerror or error}. "
                    "Set TMPDIR to use another disk."
                ) from None
            self.resources.push(stack.pop_all())
