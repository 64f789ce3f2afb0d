"""Scratch files: named values and arrays in a private directory."""

import errno
import mmap
import os
import pickle
import shutil
import tempfile
import threading
import zlib
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from clearwood.exceptions import InputError, format_option
from clearwood.utils.arrays import Array
from clearwood.utils.memory import format_size

_ALIGNMENT = 64
_CHECKSUM_BYTES = 4
_VERIFY_BLOCK_BYTES = 2**20
_PARTIAL_PREFIX = "partial."
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DISK_ADVICE = f"Free some space, or choose another disk with {format_option('work_dir')}."


class _ChecksumWriter:
    """Forwards writes to a file and accumulates their CRC-32."""

    def __init__(self, file: IO[bytes], seed: int) -> None:
        self._file = file
        self.checksum = seed

    def write(self, data: Buffer) -> int:
        self.checksum = zlib.crc32(data, self.checksum)
        return self._file.write(data)


class ScratchStore:
    """The files of `directory` whose names end in `suffix`. It never modifies any other file.

    Writes are atomic, so a killed process leaves no incomplete value. With a `salt`, each file ends in a
    CRC-32 of the salt, its name and its content, which also detects a stale or misplaced file.
    """

    def __init__(self, directory: Path, suffix: str, salt: bytes | None = None) -> None:
        self.directory = directory
        self._suffix = suffix
        self._salt = salt
        self._is_closed = False
        self._close_lock = threading.Lock()

    def get_path(self, name: str) -> Path:
        return self.directory / f"{name}{self._suffix}"

    def list_names(self) -> list[str]:
        file_names = (path.name for path in self.directory.iterdir())
        return [name.removesuffix(self._suffix) for name in file_names if name.endswith(self._suffix)]

    def has(self, name: str) -> bool:
        return self.get_path(name).exists()

    def put(self, name: str, value: object) -> None:
        with self._open_for_writing(name) as file:
            pickle.dump(value, file, protocol=5)

    def get(self, name: str) -> Any:
        with self.get_path(name).open("rb") as file:
            return pickle.load(file)

    def put_mappable(self, name: str, value: object) -> None:
        """Write `value` so that `get_mapped` need not read its contiguous arrays."""
        buffers: list[pickle.PickleBuffer] = []
        content = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        header = pickle.dumps((content, [buffer.raw().nbytes for buffer in buffers]))
        with self._open_for_writing(name) as file:
            for part in (memoryview(header), *(buffer.raw() for buffer in buffers)):
                file.write(part)
                file.write(bytes(-part.nbytes % _ALIGNMENT))

    def get_mapped(self, name: str) -> Any:
        """Return what `put_mappable` wrote. Its arrays are memory-mapped, and changes are not stored."""
        with self.get_path(name).open("rb") as file:
            content, sizes = pickle.load(file)
            end = file.tell()
            mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        buffers = []
        for size in sizes:
            start = end + -end % _ALIGNMENT
            end = start + size
            buffers.append(mapped[start:end])
        return pickle.loads(content, buffers=buffers)

    def map_array(self, name: str, dtype: DTypeLike) -> Array:
        """Memory-map what `put_array` wrote without a checksum, as a 1-D array. Changes are stored."""
        with self._lock_open_store():
            return np.asarray(np.memmap(self.get_path(name), dtype, "r+"))

    def put_array(self, name: str, array: Array) -> None:
        """Write the elements of `array` in C order, without its shape or dtype."""
        with self._open_for_writing(name) as file:
            file.write(array.reshape(-1).data)

    def get_array(self, name: str, dtype: DTypeLike, start: int = 0, stop: int | None = None) -> Array:
        """Read the elements from index `start` to `stop` of what `put_array` wrote, as a 1-D array."""
        path = self.get_path(name)
        item_size = np.dtype(dtype).itemsize
        if stop is None:
            trailer_size = 0 if self._salt is None else _CHECKSUM_BYTES
            stop = (path.stat().st_size - trailer_size) // item_size
        return np.fromfile(path, dtype, stop - start, offset=start * item_size)

    def remove(self, name: str) -> None:
        with self._lock_open_store():
            self.get_path(name).unlink(missing_ok=True)

    def clear(self) -> None:
        """Remove all files of this store. This is allowed after `close`."""
        for name in self.list_names():
            self.get_path(name).unlink(missing_ok=True)

    def close(self) -> None:
        """Make later changes fail. Threads outlive a Ctrl-C, and must not touch the next run's files."""
        with self._close_lock:
            self._is_closed = True

    def remove_damaged_files(self) -> int:
        """Remove interrupted writes and files with a wrong checksum. Return the count of the latter."""
        n_damaged = 0
        for name in self.list_names():
            if name.startswith(_PARTIAL_PREFIX):
                self.remove(name)
            elif not self._has_valid_checksum(name):
                self.remove(name)
                n_damaged += 1
        return n_damaged

    def _compute_checksum_seed(self, name: str) -> int:
        assert self._salt is not None
        return zlib.crc32(self._salt + self.get_path(name).name.encode())

    def _has_valid_checksum(self, name: str) -> bool:
        path = self.get_path(name)
        checksum = self._compute_checksum_seed(name)
        try:
            content_size = path.stat().st_size - _CHECKSUM_BYTES
            with path.open("rb") as file:
                for start in range(0, content_size, _VERIFY_BLOCK_BYTES):
                    block = file.read(min(_VERIFY_BLOCK_BYTES, content_size - start))
                    checksum = zlib.crc32(block, checksum)
                return file.read() == checksum.to_bytes(_CHECKSUM_BYTES)
        except OSError as error:
            if error.errno == errno.EIO:  # File systems with checksums report damage this way.
                return False
            raise

    @contextmanager
    def _lock_open_store(self) -> Iterator[None]:
        with self._close_lock:
            if self._is_closed:
                raise ValueError(f"The scratch store in {self.directory} is closed.")
            yield

    @contextmanager
    def _open_for_writing(self, name: str) -> Iterator[IO[bytes] | _ChecksumWriter]:
        partial_path = self.get_path(_PARTIAL_PREFIX + name)
        try:
            with self._lock_open_store():
                file = partial_path.open("wb")
            with file:
                if self._salt is None:
                    yield file
                else:
                    writer = _ChecksumWriter(file, self._compute_checksum_seed(name))
                    yield writer
                    file.write(writer.checksum.to_bytes(_CHECKSUM_BYTES))
        except OSError as error:
            if error.errno in _DISK_FULL_ERRNOS:
                raise InputError(f"The disk of {self.directory.parent} is full. {_DISK_ADVICE}") from None
            raise
        with self._lock_open_store():
            partial_path.replace(self.get_path(name))


def check_free_space(directory: Path, n_bytes: float) -> None:
    """Raise if the files in `directory` cannot grow to a total of `n_bytes`."""
    used_bytes = sum(path.lstat().st_size for path in directory.iterdir())
    usable_bytes = shutil.disk_usage(directory).free + used_bytes
    if n_bytes > usable_bytes:
        raise InputError(
            f"Training needs about {format_size(n_bytes)} of scratch space, and {directory.parent} has "
            f"{format_size(usable_bytes)}. {_DISK_ADVICE}"
        )


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a private directory on a disk. A RAM-backed one would take memory beyond any limit."""
    candidates = [Path(tempfile.gettempdir()), Path("/var/tmp")]
    on_disk = (path for path in candidates if os.access(path, os.W_OK) and not _is_ram_backed(path))
    parent = next(on_disk, candidates[0])
    with tempfile.TemporaryDirectory(prefix="clearwood-", dir=parent, ignore_cleanup_errors=True) as name:
        yield Path(name)


def _is_ram_backed(directory: Path) -> bool:
    import psutil

    resolved = directory.resolve()
    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if resolved.is_relative_to(mount.mountpoint)
    ]
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return innermost is not None and innermost.fstype in ("tmpfs", "ramfs")
