"""A stream's predictions or rejected rows, written so that a resumed run repeats none."""

import io
import os
import sys
import zlib
from itertools import count
from pathlib import Path
from typing import IO

import polars as pl

from clearwood.exceptions import InputError
from clearwood.io.writers import check_format, is_parquet, write_csv

_SIGNATURE_BYTES = 2**16


def check_appendable(path: Path) -> None:
    check_format(path)
    if is_parquet(path) or path.suffix.lower() == ".gz":
        raise InputError(f"{path} grows row by row, so it must be a .csv or .tsv file.")


class AppendWriter:
    """A CSV file, or "-" for standard output, that grows as rows arrive."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_stdout = str(path) == "-"
        self._stream: IO[bytes] | None = None

    def close(self) -> None:
        if self._stream and not self.is_stdout:
            self._stream.close()

    def _get_size(self) -> int:
        return self.path.stat().st_size if not self.is_stdout and self.path.is_file() else 0

    def _read_end(self, size: int) -> bytes:
        if size == 0:
            return b""
        with self.path.open("rb") as stream:
            start = stream.seek(max(size - _SIGNATURE_BYTES, 0))
            return stream.read(size - start)

    def _compute_signature(self, size: int) -> list[int]:
        """A file is identified by its content, so that it may move and no model stores a user's path."""
        return [size, zlib.crc32(self._read_end(size))]

    def truncate(self, size: int) -> None:
        if size < self._get_size():
            os.truncate(self.path, size)

    def restore(self, signature: list[int], is_replayed: bool) -> None:
        """Undo a crash, if `sync` returned `signature` for this file.

        The rows after it are removed if they will be written again, and otherwise only a partial line is.
        """
        size = self._get_size()
        if size <= signature[0] or self._compute_signature(signature[0]) != signature:
            return
        partial_line = self._read_end(size).rpartition(b"\n")[2]
        self.truncate(signature[0] if is_replayed else size - len(partial_line))

    def write(self, rows: pl.DataFrame) -> None:
        separator = "\t" if self.path.suffix.lower() == ".tsv" else ","
        needs_header = self._stream is None and self._get_size() == 0
        if self._stream is None:
            if not needs_header:
                self._check_header(rows, separator)
            self._stream = sys.stdout.buffer if self.is_stdout else self.path.open("ab")
            if self._read_end(self._get_size())[-1:] not in (b"", b"\n"):
                self._stream.write(b"\n")
        write_csv([rows], self._stream, separator, needs_header)

    def _check_header(self, rows: pl.DataFrame, separator: str) -> None:
        expected = io.BytesIO()
        write_csv([rows.clear()], expected, separator)
        with self.path.open("rb") as stream:
            if stream.read(expected.tell()) != expected.getvalue():
                raise InputError(
                    f"{self.path} has other columns than this run would add to it. Choose another path."
                )

    def sync(self) -> list[int]:
        """Flush the file to disk, and return its signature: the size and a checksum of the end."""
        if self._stream and self._get_size():
            os.fsync(self._stream.fileno())
        return self._compute_signature(self._get_size())

    def rename_existing(self) -> Path | None:
        """Move an earlier run's file to the first free path such as `predictions.1.csv`, and return that."""
        if not self._get_size():
            return None
        path = self.path
        backup_paths = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in count(1))
        return path.rename(next(backup for backup in backup_paths if not backup.exists()))
