"""How far each input of a stream has been read, with the checksums that identify it in a later run."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

from clearwood.exceptions import InputError

HEAD_BYTES = 1024
SAMPLE_ROWS = 16
ROW_CHECKSUM_BYTES = 2


@dataclass(frozen=True)
class ReadPosition:
    """The part of one file or pipe that has been processed.

    `size` counts the decoded bytes below the header, or rows if `is_size_in_rows`. The `head_` fields
    describe the first of those bytes, or the file's content digest if `is_size_in_rows`.
    """

    head_size: int = 0
    head_checksum: int = 0
    size: int = 0
    checksum: int = 0
    is_finished: bool = False
    is_size_in_rows: bool = False
    name_checksum: int | None = None  # None for a pipe
    partition_checksum: int = 0
    signature: str = ""  # of the file when it was finished, by which an unchanged file is skipped unopened
    first_row_checksums: bytes = b""  # of SAMPLE_ROWS rows at each end, by which an edited file is recognized
    last_row_checksums: bytes = b""
    has_provisional_row: bool = False  # True if the last row was processed without its line terminator
    file_size: int = 0

    def with_head(self, text: bytes) -> ReadPosition:
        head = text[:HEAD_BYTES]
        return replace(self, head_size=len(head), head_checksum=zlib.crc32(head))

    def with_rows(self, first_rows: list[bytes], last_rows: list[bytes]) -> ReadPosition:
        """Add the rows at both ends of a batch to the samples."""
        sample_bytes = ROW_CHECKSUM_BYTES * SAMPLE_ROWS
        return replace(
            self,
            first_row_checksums=(self.first_row_checksums + compute_row_checksums(first_rows))[:sample_bytes],
            last_row_checksums=(self.last_row_checksums + compute_row_checksums(last_rows))[-sample_bytes:],
        )

    def advance(self, text: bytes, is_provisional: bool = False) -> ReadPosition:
        """Return the position after `text`, which is whole lines."""
        # The terminator of a provisional row was added by the decoder, and is not in the file.
        file_bytes = len(text) - 1 if is_provisional else len(text)
        head = text[: min(HEAD_BYTES - self.head_size, file_bytes)]
        is_sampled = len(self.first_row_checksums) == ROW_CHECKSUM_BYTES * SAMPLE_ROWS
        first_rows = [] if is_sampled else text.split(b"\n", SAMPLE_ROWS)[:-1]
        last_rows = _split_last_lines(text, SAMPLE_ROWS)
        return replace(
            self.with_rows(first_rows, last_rows),
            head_size=self.head_size + len(head),
            head_checksum=zlib.crc32(head, self.head_checksum),
            size=self.size + len(text),
            checksum=zlib.crc32(text, self.checksum),
            has_provisional_row=is_provisional,
        )

    def matches_head(self, text: bytes) -> bool:
        return 0 < self.head_size <= len(text) and zlib.crc32(text[: self.head_size]) == self.head_checksum


def compute_row_checksums(rows: Iterable[bytes]) -> bytes:
    """Return two bytes for each row, which is too few to reveal its values."""
    return b"".join((zlib.crc32(row) & 0xFFFF).to_bytes(ROW_CHECKSUM_BYTES) for row in rows)


def _split_last_lines(text: bytes, max_lines: int) -> list[bytes]:
    start = len(text)
    for _ in range(max_lines):
        start = text.rfind(b"\n", 0, max(start - 1, 0)) + 1
    return text[start:].split(b"\n")[:-1]


def make_changed_error(display_name: str) -> InputError:
    return InputError(
        f"{display_name} is not what the checkpoint had read: rows were changed or removed. "
        "Resume on the same rows with any new ones after them, "
        "or on a file with another name that has only new rows."
    )
