"""Reading one file or pipe from a read position, in blocks after which a checkpoint can be saved."""

import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from clearwood.io.decoding import count_byte, iter_file_chunks
from clearwood.io.formats.base import FileBatch, FileReader
from clearwood.io.formats.text import TextReader
from clearwood.io.streaming.files import StreamFile
from clearwood.io.streaming.pipes import CHUNK_BYTES, StreamStopped
from clearwood.io.streaming.positions import (
    HEAD_BYTES,
    SAMPLE_ROWS,
    ReadPosition,
    compute_row_checksums,
    make_changed_error,
)
from clearwood.io.table import BATCH_BYTES, ReadRequest
from clearwood.utils.messages import WarningCollector


@dataclass(frozen=True)
class StreamBlock:
    """Both fields are None when a pipe is idle.

    A tail is the end of a text file that its writer may not have finished: a line without its terminator, an
    open quote or a footer. Only a tail has `start_position`, which holds if none of its rows is processed.
    """

    batch: FileBatch | None = None
    position: ReadPosition | None = None  # after the batch; None if more batches share its lines
    start_position: ReadPosition | None = None


def read_head(reader: TextReader, chunks: Iterable[bytes]) -> bytes:
    """Return at least HEAD_BYTES of the decoded text below the header, or all of it."""
    head = b""
    for text in reader.iter_body(chunks, WarningCollector()):
        head += text
        if len(head) >= HEAD_BYTES:
            break
    return head


def compute_all_row_checksums(reader: FileReader) -> bytes:
    """Return the hashes that the read positions of this file would sample from."""
    if isinstance(reader, TextReader):
        texts = reader.iter_body(iter_file_chunks(reader.file, CHUNK_BYTES), WarningCollector())
        return b"".join(compute_row_checksums(text.split(b"\n")[:-1]) for text in texts)
    batches = reader.iter_batches(ReadRequest(max_bytes=BATCH_BYTES))
    return b"".join(
        compute_row_checksums(batch.serialize_rows()) for batch in batches if isinstance(batch, FileBatch)
    )


class _TerminatedLines:
    """Iterates over a file's decoded text, except for a last line without a terminator."""

    def __init__(self, reader: TextReader, chunks: Iterable[bytes], warnings: WarningCollector) -> None:
        self.is_exhausted = False
        self.unterminated_line = b""
        self.texts = reader.iter_body(self._iter_chunks(chunks), warnings)

    def _iter_chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        yield from chunks
        self.is_exhausted = True

    def iter_terminated(self, texts: Iterable[bytes]) -> Iterator[bytes]:
        for text in texts:
            # The decoder holds back an unterminated line until the chunks end.
            if self.is_exhausted:
                self.unterminated_line += text
            else:
                yield text


def iter_line_blocks(
    reader: TextReader,
    chunks: Iterable[bytes],
    stream_file: StreamFile,
    previous: ReadPosition | None,
    absent_positions: Sequence[ReadPosition],
    request: ReadRequest,
) -> Iterator[StreamBlock]:
    """Yield the blocks after `previous`, and after any of `absent_positions` that were appended to it."""
    lines = _TerminatedLines(reader, chunks, request.warnings)
    position = stream_file.make_position()
    first_line = reader.first_line
    remainder = b""
    if previous and previous.size:
        position, n_lines, remainder = _skip_to(previous, position, lines.texts, reader, request.warnings)
        first_line += n_lines
        if lines.is_exhausted:  # The last row still has no terminator.
            position = replace(
                position,
                has_provisional_row=True,
                head_size=previous.head_size,
                head_checksum=previous.head_checksum,
            )
    texts = lines.iter_terminated(lines.texts)
    candidates = list(absent_positions) if previous and previous.size else []
    while candidates:
        remainder = _extend_to_head_size(remainder, texts)
        merged = next((candidate for candidate in candidates if candidate.matches_head(remainder)), None)
        if merged is None:
            break
        candidates.remove(merged)
        position, n_lines, remainder = _skip_to(
            merged, position, chain([remainder], texts), reader, request.warnings
        )
        first_line += n_lines
    for block in reader.iter_blocks(chain([remainder], texts), first_line):
        if block.is_last:
            text = block.text + lines.unterminated_line
            block = replace(block, text=text, n_lines=text.count(b"\n"))
            position = replace(position, is_finished=True, signature=stream_file.signature)
        if not block.text:
            yield StreamBlock(position=position if block.is_last else None)
            continue
        batches = list(reader.parse_block(block, request))
        is_tail = block.is_last and len(batches) == 1
        start_position = position if is_tail else None
        position = position.advance(block.text, is_provisional=is_tail)
        yield from map(StreamBlock, batches[:-1])
        yield StreamBlock(batches[-1] if batches else None, position, start_position)


def _extend_to_head_size(text: bytes, texts: Iterator[bytes]) -> bytes:
    """Append from `texts` until `text` has HEAD_BYTES, the input ends, or a pipe is idle."""
    while len(text) < HEAD_BYTES and (more_text := next(texts, b"")):
        text += more_text
    return text


def _skip_to(
    previous: ReadPosition,
    position: ReadPosition,
    texts: Iterator[bytes],
    reader: TextReader,
    warnings: WarningCollector,
) -> tuple[ReadPosition, int, bytes]:
    """Verify the text that `previous` covers. Return the position, the line count and the next text."""
    n_lines = 0
    end_size = position.size + previous.size
    checksum = 0
    for text in texts:
        end = end_size - position.size
        if end > len(text):
            checksum = zlib.crc32(text, checksum)
            position = position.advance(text)
            n_lines += count_byte(text, "\n")
            continue
        if zlib.crc32(text[: end - 1] + b"\n", checksum) != previous.checksum:
            break
        line_end = text.find(b"\n", end - 1) + 1
        n_lines += text.count(b"\n", 0, line_end)
        if line_end > end:
            warnings.add(
                f"{reader.file.display_name}, line {reader.first_line + n_lines - 1} has grown "
                "since it was read as the last row of a finished file. It was not learned again."
            )
        return position.advance(text[:line_end]), n_lines, text[line_end:]
    raise make_changed_error(reader.file.display_name)


def iter_row_blocks(
    reader: FileReader,
    stream_file: StreamFile,
    previous: ReadPosition | None,
    request: ReadRequest,
    stop_event: threading.Event,
) -> Iterator[StreamBlock]:
    position = replace(
        stream_file.make_position().with_head(stream_file.content_digest), is_size_in_rows=True
    )
    for batch in reader.iter_batches(request):
        assert isinstance(batch, FileBatch)
        if stop_event.is_set():
            raise StreamStopped
        n_skipped = max((previous.size if previous else 0) - position.size, 0)
        first_rows = batch.take(slice(0, SAMPLE_ROWS)).serialize_rows() if position.size < SAMPLE_ROWS else []
        last_rows = batch.take(slice(max(batch.n_rows - SAMPLE_ROWS, 0), None)).serialize_rows()
        position = replace(position.with_rows(first_rows, last_rows), size=position.size + batch.n_rows)
        if n_skipped < batch.n_rows:
            yield StreamBlock(batch.take(slice(n_skipped, None)), position)
    yield StreamBlock(position=replace(position, is_finished=True, signature=stream_file.signature))
