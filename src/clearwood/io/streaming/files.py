"""Identifying a file by its size and its first and last bytes, without parsing it."""

import codecs
import time
import zlib
from dataclasses import dataclass, replace
from hashlib import sha256

from clearwood.io.compression import match_signature
from clearwood.io.files import File
from clearwood.io.formats.detection import detect_binary_format
from clearwood.io.streaming.positions import ReadPosition

_END_BYTES = 2**16
_MAX_IDLE_SECONDS = 3600


@dataclass(frozen=True)
class StreamFile:
    file: File
    size: int = 0
    content_digest: bytes = b""  # of the size and both ends
    signature: str = ""  # differs after any change to the file
    name_checksum: int | None = None
    partition_checksum: int = 0
    complete_line_bytes: int | None = None  # of the lines that have a terminator, if it is uncompressed text
    is_recent: bool = True  # so that its writer may still be running

    @property
    def file_without_partial_line(self) -> File:
        """The file without a half-written last line, which would mislead detection and type inference."""
        return replace(self.file, max_bytes=self.complete_line_bytes or self.file.max_bytes)

    def make_position(self) -> ReadPosition:
        return ReadPosition(
            name_checksum=self.name_checksum, partition_checksum=self.partition_checksum, file_size=self.size
        )

    def may_extend_last_row(self, position: ReadPosition) -> bool:
        """Return False if the provisional row of `position` is known to have been complete."""
        if self.signature and self.signature == position.signature:
            return False
        if self.complete_line_bytes is None:
            return True
        with self.file.path.open("rb") as stream:
            stream.seek(position.file_size)
            return stream.read(1) not in (b"", b"\n", b"\r")


def inspect_file(file: File) -> StreamFile:
    status = file.path.stat()
    size = status.st_size
    with file.path.open("rb") as stream:
        start = stream.read(min(size, _END_BYTES))
        end_offset = stream.seek(max(size - _END_BYTES, 0))
        end = stream.read(size - end_offset)
    content_digest = sha256(start + end).digest() + size.to_bytes(8)
    # Only the modification time shows an edit between the two ends.
    modified_time = status.st_mtime_ns if size > 2 * _END_BYTES else 0
    partitions = [part for part in file.path.parent.parts if "=" in part]
    complete_line_bytes = _measure_complete_lines(start, end, end_offset, file.display_name)
    return StreamFile(
        # What is appended from now on is left for the next run.
        file if complete_line_bytes is None else replace(file, max_bytes=size),
        size,
        content_digest,
        signature=sha256(content_digest + str(modified_time).encode()).hexdigest()[:16],
        name_checksum=_hash_names([*partitions, file.path.name]),
        partition_checksum=_hash_names(partitions),
        complete_line_bytes=complete_line_bytes,
        is_recent=time.time() - status.st_mtime < _MAX_IDLE_SECONDS,
    )


def _hash_names(names: list[str]) -> int:
    """Return a checksum of `names`, so that a model stores none of the user's paths."""
    return zlib.crc32("/".join(names).encode(errors="surrogateescape"))


def _measure_complete_lines(start: bytes, end: bytes, end_offset: int, display_name: str) -> int | None:
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:2]
    if is_utf16 or match_signature(start) or detect_binary_format(start[:512], display_name):
        return None
    index = max(end.rfind(b"\n"), end.rfind(b"\r"))
    return None if index < 0 < end_offset else end_offset + index + 1
