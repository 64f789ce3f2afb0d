"""Atomic file writes."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from clearwood.exceptions import InputError
from clearwood.utils.stores.paths import AnyPath, PathOrUri, StorePath, to_path


def check_writable(path: PathOrUri) -> None:
    """Raise if `path` cannot be written. Call this before any long computation."""
    target = to_path(path)
    if target.is_dir():
        raise _make_directory_error(target)
    if isinstance(target, StorePath):  # Only a write shows whether a store permits it.
        _check_object_key(target)
        return
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {target}: the directory {target.parent} does not exist.")
    required_paths = []
    if target.exists():
        required_paths.append(target)
    if target.is_file() or not target.exists():  # `atomic_write` creates a temporary file beside it.
        required_paths.append(target.resolve().parent)
    if not all(os.access(required_path, os.W_OK) for required_path in required_paths):
        raise InputError(f"Cannot write {target}: permission denied.")


def _make_directory_error(target: AnyPath) -> InputError:
    return InputError(f"{target} is a directory. Pass the path of a file to write.")


def _check_object_key(target: StorePath) -> None:
    if not target.key or target.key.endswith("/"):
        raise _make_directory_error(target)


def atomic_write(path: PathOrUri) -> AbstractContextManager[IO[bytes]]:
    """Yield a temporary file, which replaces the file or the object `path` on success."""
    target = to_path(path)
    return _write_object(target) if isinstance(target, StorePath) else _write_local_file(target)


@contextmanager
def _write_object(target: StorePath) -> Iterator[IO[bytes]]:
    from clearwood.utils.scratch import create_temporary_directory

    _check_object_key(target)
    with create_temporary_directory() as directory:
        with (directory / "upload").open("wb") as stream:
            yield stream
        target.bucket.upload_file(target.key, directory / "upload")


@contextmanager
def _write_local_file(path: Path) -> Iterator[IO[bytes]]:
    check_writable(path)
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    temporary_path = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.partial")
    try:
        with temporary_path.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
