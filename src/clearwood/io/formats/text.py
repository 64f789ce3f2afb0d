"""Reading a text format in blocks of whole records. Files and pipes take the same path."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from clearwood.exceptions import InputError, format_source_option, truncate_text
from clearwood.io.compression import detect_compression, open_decompressed
from clearwood.io.decoding import (
    HEAD_BYTES,
    MAX_RECORD_BYTES,
    count_byte,
    decode_lines,
    iter_file_chunks,
)
from clearwood.io.files import File
from clearwood.io.formats.base import FileBatch, FileReader, RejectedRow
from clearwood.io.source import Source
from clearwood.io.table import BATCH_BYTES, ReadRequest, widen_batch_bytes
from clearwood.utils.messages import WarningCollector
from clearwood.utils.threads import prefetch_iterator

HEAD_ROWS = 200
_MAX_HEAD_BYTES = 2**22
_FIRST_BYTES_PER_COLUMN = 200  # The first block needs several rows, to show each column's dtype.
_MIN_COMPRESSION_RATIO = 10
_MIN_BYTES_PER_VALUE = 2.5
INVALID_BYTES = (
    f"has bytes that are not valid in the file's encoding (see {format_source_option('encoding')})"
)
TOO_LONG = f"is longer than the limit of {MAX_RECORD_BYTES >> 20} MB"


@dataclass(frozen=True)
class TextBlock:
    text: bytes  # whole lines
    first_line: int
    n_lines: int
    is_last: bool = False

    @cached_property
    def lines(self) -> list[str]:
        return self.text.decode(errors="surrogateescape").split("\n")[:-1]

    def get_line(self, number: int) -> str:
        line = self.lines[number - self.first_line][: MAX_RECORD_BYTES // 16]
        return line.encode(errors="surrogateescape").decode(errors="backslashreplace")


def find_text_problem(text: str) -> str | None:
    """Return why a record cannot be read in any format, or None."""
    if len(text) > MAX_RECORD_BYTES:
        return TOO_LONG
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        return INVALID_BYTES
    return None


def iter_file_lines(file: File, source: Source, warnings: WarningCollector) -> Iterator[str]:
    with closing(iter_file_chunks(file, HEAD_BYTES)) as chunks:
        for text in decode_lines(chunks, source.encoding, file.display_name, warnings):
            yield from text.decode(errors="replace").split("\n")[:-1]


def read_head_lines(file: File, source: Source, n_skipped: int = 0) -> list[str]:
    """Return the lines after the first `n_skipped`, up to HEAD_ROWS that are not blank."""
    lines = []
    n_nonempty = 0
    size = 0
    all_lines = iter_file_lines(file, source, WarningCollector())
    for line in islice(all_lines, n_skipped, n_skipped + 100 * HEAD_ROWS):
        lines.append(line)
        if line.strip():
            n_nonempty += 1
        size += len(line)
        if n_nonempty == HEAD_ROWS or (size > _MAX_HEAD_BYTES and n_nonempty > 2):
            break
    return lines


class TextReader(FileReader):
    is_text = True
    source: Source
    first_line = 1  # of the rows, below any header

    def find_block_end(self, text: bytes) -> int:
        """Return the length of the prefix of `text` that can be parsed without the lines to come."""
        return len(text)

    @abstractmethod
    def parse_block(self, block: TextBlock, request: ReadRequest) -> Iterator[FileBatch]:
        """Yield the rows of `block`. Malformed ones are in each batch's `rejected_rows`."""

    def iter_body(self, chunks: Iterable[bytes], warnings: WarningCollector) -> Iterator[bytes]:
        """Decode the file's bytes, and yield its lines from `first_line` on."""
        n_skipped = self.first_line - 1
        for text in decode_lines(chunks, self.source.encoding, self.file.display_name, warnings):
            if n_skipped:
                *skipped, text = text.split(b"\n", n_skipped)
                n_skipped -= len(skipped)
            yield text

    def iter_blocks(self, texts: Iterable[bytes], first_line: int) -> Iterator[TextBlock]:
        """Yield one block for each of `texts`, which may be empty, and then a last one with what is left."""
        pending = b""
        for text in texts:
            if not text:
                yield TextBlock(b"", first_line, 0)
                continue
            pending += text
            end = self.find_block_end(pending)
            block_text = pending[:end]
            pending = pending[end:]
            block = TextBlock(block_text, first_line, count_byte(block_text, "\n"))
            first_line += block.n_lines
            yield block
        yield TextBlock(pending, first_line, pending.count(b"\n"), is_last=True)

    def iter_batches(self, request: ReadRequest) -> Iterator[FileBatch]:
        # Only the first shard reports what every shard sees.
        warnings = request.warnings if request.shard.index == 0 else WarningCollector()
        n_columns = len(self.layout.names)
        first_bytes = max(HEAD_BYTES, _FIRST_BYTES_PER_COLUMN * n_columns)
        chunk_bytes = request.max_bytes or 2 * widen_batch_bytes(BATCH_BYTES, n_columns)
        with closing(iter_file_chunks(self.file, chunk_bytes, first_bytes)) as chunks:
            blocks = self.iter_blocks(self.iter_body(chunks, warnings), self.first_line)
            is_small = self.file.path.stat().st_size < HEAD_BYTES
            with closing(prefetch_iterator(blocks, is_enabled=not is_small)) as prefetched:
                for block in prefetched:
                    if block.text and request.shard.advance():
                        for batch in self.parse_block(block, request):
                            self._apply_error_policy(batch.rejected_rows, request.warnings)
                            yield batch

    def _apply_error_policy(self, rejected_rows: list[RejectedRow], warnings: WarningCollector) -> None:
        if not rejected_rows:
            return
        row = rejected_rows[0]
        location = f"{row.file}, line {row.line}"
        if self.source.bad_rows != "skip":
            raise InputError(
                f"{location} {row.reason}: {truncate_text(row.text, 100)!r}. "
                f"Correct it, or pass {format_source_option('bad_rows', 'skip')} to skip such rows."
            )
        warnings.count("Skipped", "malformed row", len(rejected_rows), f"{location} {row.reason}")

    def estimate_size(self) -> tuple[float, float]:
        size = float(self.file.path.stat().st_size)
        with self.file.path.open("rb") as stream:
            if compression := detect_compression(stream):
                with open_decompressed(stream, compression, self.file.display_name) as content:
                    n_bytes = len(content.read(BATCH_BYTES))
                    # Later rows may compress better than the first.
                    size *= max(1.5 * n_bytes / stream.tell(), _MIN_COMPRESSION_RATIO)
        return size / _MIN_BYTES_PER_VALUE, 0
