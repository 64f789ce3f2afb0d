"""The files of one out-of-core fit, in a temporary directory or in a resumable `work_dir`.

Each file that a resumed fit reads is checksummed, and is a pure function of its name and of the data and
settings in the run record. So damaged files are simply removed, and whatever is missing is recomputed.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from clearwood.exceptions import InputError, Terminated, format_option
from clearwood.utils.scratch import ScratchStore, create_temporary_directory
from clearwood.utils.stores.paths import require_local_path

RUN_DIRECTORY_NAME = "clearwood-run"
RUN_RECORD_NAME = "run"
_SALT_NAME = "salt"


class CannotResumeError(InputError):
    """The work directory holds another run, which is left unchanged."""


@dataclass(frozen=True)
class Workspace:
    directory: Path
    temporary_store: ScratchStore  # rewritten by every run, so it needs no checksums
    lists: ScratchStore  # a shard's attribute lists
    checkpoints: ScratchStore  # the run record, and the result of each level
    is_resumable: bool
    n_damaged_files: int  # removed when the directory was opened

    @classmethod
    def from_directory(
        cls, directory: Path, salt: bytes | None = None, n_damaged_files: int = 0
    ) -> Workspace:
        """Return the stores in `directory`. They are checksummed and resumable if there is a `salt`."""
        return cls(
            directory,
            temporary_store=ScratchStore(directory, ".cw-temporary"),
            lists=ScratchStore(directory, ".cw-list", salt),
            checkpoints=ScratchStore(directory, ".cw-checkpoint", salt),
            is_resumable=salt is not None,
            n_damaged_files=n_damaged_files,
        )

    @property
    def stores(self) -> tuple[ScratchStore, ...]:
        return self.temporary_store, self.lists, self.checkpoints


@contextmanager
def open_workspace(work_dir: str | os.PathLike[str] | None) -> Iterator[Workspace]:
    """Yield a workspace under `work_dir`, or in a temporary directory if that is None.

    Its files are removed on exit, except in a `work_dir` after SIGTERM or after a resumed run has failed.
    """
    if work_dir is None:
        with create_temporary_directory() as directory:
            yield Workspace.from_directory(directory)
        return
    directory = require_local_path(work_dir, format_option("work_dir")).absolute() / RUN_DIRECTORY_NAME
    with _lock_directory(directory):
        directory.mkdir(mode=0o700, exist_ok=True)
        _check_is_private(directory)
        previous_salt, n_damaged_files = _verify_previous_run(directory)
        salt = previous_salt or secrets.token_bytes(16)
        workspace = Workspace.from_directory(directory, salt, n_damaged_files)
        keep_files = previous_salt is not None
        try:
            if previous_salt is None:
                _remove_files(directory)
                _make_salt_store(directory).put(_SALT_NAME, salt)
            yield workspace
            keep_files = False
        except Terminated:
            keep_files = True
            raise
        finally:
            for store in workspace.stores:
                store.close()
            if not keep_files:
                _remove_files(directory)
                with suppress(OSError):  # It holds files of the user's.
                    directory.rmdir()


def _make_salt_store(directory: Path) -> ScratchStore:
    return ScratchStore(directory, ".cw-salt", salt=b"")


def _verify_previous_run(directory: Path) -> tuple[bytes | None, int]:
    """Remove damaged files. Return the previous run's salt if it can be resumed, and the damaged count."""
    salt_store = _make_salt_store(directory)
    n_damaged_files = salt_store.remove_damaged_files()
    if not salt_store.has(_SALT_NAME):
        return None, n_damaged_files
    salt = salt_store.get(_SALT_NAME)
    workspace = Workspace.from_directory(directory, salt)
    n_damaged_files += workspace.checkpoints.remove_damaged_files()
    if not workspace.checkpoints.has(RUN_RECORD_NAME):  # Only it says which data the files came from.
        return None, n_damaged_files
    workspace.temporary_store.clear()
    return salt, n_damaged_files + workspace.lists.remove_damaged_files()


def _remove_files(directory: Path) -> None:
    for store in (_make_salt_store(directory), *Workspace.from_directory(directory).stores):
        with suppress(OSError):  # A failed cleanup must not discard the fitted tree.
            store.clear()


def _check_is_private(directory: Path) -> None:
    """Raise if other users could write to `directory`, whose files are unpickled."""
    if os.name != "posix":
        return
    status = directory.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise CannotResumeError(
            f"{directory} must be owned by you and have mode 700. Change its mode, or choose another "
            f"{format_option('work_dir')}."
        )


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold a lock on a file next to `directory`, or raise if another run does."""
    from filelock import FileLock, Timeout

    lock_path = directory.with_suffix(".lock")
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise CannotResumeError(
            f"Another run is using {directory}. Give each run its own {format_option('work_dir')}."
        ) from None
    try:
        yield
    finally:
        # Unlinking before the release is safe, because filelock rejects a lock on an unlinked file.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()
