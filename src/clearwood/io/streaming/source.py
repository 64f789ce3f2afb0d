"""Opening the files or the pipe of a stream, and finding where a checkpoint stopped in each."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from clearwood.data.roles import RoleSpec
from clearwood.exceptions import InputError
from clearwood.io.adapters.resolution import resolve_source
from clearwood.io.adapters.resolved_files import ResolvedFiles
from clearwood.io.compression import match_signature
from clearwood.io.dataset import Dataset, open_dataset
from clearwood.io.decoding import iter_file_chunks
from clearwood.io.file_table import FileTable, Fragment
from clearwood.io.files import File, list_files
from clearwood.io.formats.detection import detect_binary_format
from clearwood.io.formats.text import TextReader
from clearwood.io.source import Source
from clearwood.io.streaming.blocks import (
    StreamBlock,
    compute_all_row_checksums,
    iter_line_blocks,
    iter_row_blocks,
    read_head,
)
from clearwood.io.streaming.files import StreamFile, inspect_file
from clearwood.io.streaming.matching import PositionMatcher, matches_sampled_rows
from clearwood.io.streaming.pipes import CHUNK_BYTES, StreamStopped, iter_pipe_chunks, wait_for_head
from clearwood.io.streaming.positions import (
    HEAD_BYTES,
    ROW_CHECKSUM_BYTES,
    SAMPLE_ROWS,
    ReadPosition,
    compute_row_checksums,
    make_changed_error,
)
from clearwood.io.table import ReadRequest, widen_batch_bytes
from clearwood.utils.arithmetic import ceil_divide
from clearwood.utils.messages import WarningCollector
from clearwood.utils.scratch import create_temporary_directory

_MIN_MERGED_HEAD_BYTES = 100  # A shorter match may be a coincidence.


@dataclass(frozen=True)
class StreamRequest:
    source: Source
    target: str | None
    weight: str | None
    roles: RoleSpec
    n_type_inference_rows: int | None
    # True if an offset column identifies replayed rows, so that a changed file is read from its start.
    has_offsets: bool
    stop_event: threading.Event


@dataclass
class Pipe:
    head: bytes
    chunks: Iterator[bytes]  # that follow the head


@dataclass
class StreamSource:
    """`dataset` has only the first file and those with unread rows, or the first rows of a pipe."""

    request: StreamRequest
    dataset: Dataset
    files: list[StreamFile]
    pipe: Pipe | None = None
    positions: Sequence[ReadPosition] = ()
    matches: dict[int, int] = field(default_factory=dict)  # from a file's index to its position's
    absent_positions: Sequence[ReadPosition] = ()  # of earlier inputs, which may have been merged into one

    def resume_from(self, positions: Sequence[ReadPosition]) -> None:
        """Match the files to `positions`. Raise if one was edited, since its rows would be learned twice."""
        matcher = PositionMatcher(self.files, positions)
        matcher.match_unchanged_files()
        matcher.match_heads(self.read_head)
        self.positions = positions
        self.matches = matcher.matches
        if self.request.has_offsets:
            return
        for file_index, position_index in matcher.list_replaced_files():
            if self._is_extension(file_index, positions[position_index]):
                self.matches[file_index] = position_index
        unmatched_positions = [positions[index] for index in matcher.list_unmatched_positions()]
        self.absent_positions = [
            position
            for position in unmatched_positions
            if position.head_size >= _MIN_MERGED_HEAD_BYTES and position.size
        ]
        if not self.matches and len(self.files) == 1:
            self._check_first_rows(unmatched_positions)
        was_interrupted = bool(positions) and positions[-1].size > 0 and not positions[-1].is_finished
        if was_interrupted and not self.matches and not self.pipe and len(self.files) == 1:
            raise make_changed_error(self.files[0].file.display_name)

    def _check_first_rows(self, positions: Sequence[ReadPosition]) -> None:
        """Raise if the one input starts with the rows of one of `positions`, though its head differs."""
        partition_checksum = self.files[0].partition_checksum
        samples = {
            position.first_row_checksums
            for position in positions
            if position.partition_checksum == partition_checksum
        }
        first_rows = self.read_head(0).split(b"\n")[:-1][:SAMPLE_ROWS] if samples else []
        if len(first_rows) == SAMPLE_ROWS and compute_row_checksums(first_rows) in samples:
            raise make_changed_error(self.files[0].file.display_name)

    def _is_extension(self, file_index: int, position: ReadPosition) -> bool:
        """Return True for a file that was rewritten with more rows, and False for one with only new rows."""
        fragment = self._open_fragment(file_index, WarningCollector())
        if fragment is None or position.size == 0:
            return position.size == 0
        row_checksums = compute_all_row_checksums(fragment.reader)
        previous_checksums = row_checksums[: ROW_CHECKSUM_BYTES * position.size]
        if (
            position.is_size_in_rows
            and len(previous_checksums) == ROW_CHECKSUM_BYTES * position.size
            and previous_checksums.startswith(position.first_row_checksums)
            and previous_checksums.endswith(position.last_row_checksums)
        ):
            return True
        if matches_sampled_rows(row_checksums, position):
            raise make_changed_error(fragment.reader.file.display_name)
        return False

    def get_position_key(self, file_index: int) -> int:
        """Return the index of a file's position, which for a new file is beyond the checkpoint's."""
        return self.matches.get(file_index, len(self.positions) + file_index)

    def may_grow(self, file_index: int) -> bool:
        return file_index == len(self.files) - 1 or self.files[file_index].is_recent

    def read_head(self, file_index: int) -> bytes:
        fragment = self._open_fragment(file_index, WarningCollector())
        if fragment is None or not isinstance(fragment.reader, TextReader):
            return b""
        file = self.files[file_index].file
        return read_head(fragment.reader, iter_file_chunks(file, 16 * HEAD_BYTES))

    def _open_fragment(self, file_index: int, warnings: WarningCollector) -> Fragment | None:
        """Return None for a file whose header is half-written."""
        table = self.dataset.table
        assert isinstance(table, FileTable)
        if file_index == 0:
            return table.open_fragment(table.files[0], warnings)
        stream_file = self.files[file_index]
        try:
            return table.open_fragment(stream_file.file_without_partial_line, warnings)
        except InputError:
            if stream_file.complete_line_bytes != 0:
                raise
        warnings.add(f"Skipped {stream_file.file.display_name}, whose first line is incomplete.")
        return None

    def iter_blocks(self, request: ReadRequest) -> Iterator[tuple[int, StreamBlock]]:
        """Yield each block of unread rows with the index of its file, until the stop event is set."""
        try:
            for file_index in range(len(self.files)):
                for block in self._iter_file_blocks(file_index, request):
                    yield file_index, block
        except StreamStopped:
            return

    def _iter_file_blocks(self, file_index: int, request: ReadRequest) -> Iterator[StreamBlock]:
        stream_file = self.files[file_index]
        previous = self.positions[self.matches[file_index]] if file_index in self.matches else None
        if previous and previous.signature and previous.signature == stream_file.signature:
            return
        fragment = self._open_fragment(file_index, request.warnings)
        if fragment is None:
            return
        if self.request.has_offsets:
            previous = None
        request = fragment.adapt_request(request)
        reader = fragment.reader
        if isinstance(reader, TextReader) and not (previous and _is_measured_in_rows(previous, stream_file)):
            chunk_bytes = widen_batch_bytes(CHUNK_BYTES, len(reader.layout.names))
            chunks = self._iter_chunks(stream_file.file, min(request.max_bytes or chunk_bytes, chunk_bytes))
            blocks = iter_line_blocks(reader, chunks, stream_file, previous, self.absent_positions, request)
        else:
            blocks = iter_row_blocks(reader, stream_file, previous, request, self.request.stop_event)
        for block in blocks:
            yield replace(block, batch=fragment.adapt_batch(block.batch)) if block.batch else block

    def _iter_chunks(self, file: File, chunk_bytes: int) -> Iterator[bytes]:
        if self.pipe:
            chunks: Iterator[bytes] = chain([self.pipe.head], self.pipe.chunks)
        else:
            chunks = iter_file_chunks(file, chunk_bytes)
        for chunk in chunks:
            if not self.pipe and self.request.stop_event.is_set():
                raise StreamStopped
            n_slices = max(round(len(chunk) / chunk_bytes), 1)
            step = max(ceil_divide(len(chunk), n_slices), 1)
            yield from (chunk[start : start + step] for start in range(0, len(chunk) or 1, step))


def _is_measured_in_rows(position: ReadPosition, stream_file: StreamFile) -> bool:
    """Return True if `position.size` is a row count.

    Format-1 checkpoints counted the rows of some text files, whose head is then the content digest.
    """
    return position.is_size_in_rows or position.matches_head(stream_file.content_digest)


def open_stream_source(
    request: StreamRequest, positions: Sequence[ReadPosition], stack: ExitStack
) -> StreamSource:
    """Open files, or wait for the first rows of a pipe, and match them to a checkpoint's `positions`."""
    request = replace(request, source=resolve_source(request.source, stack))
    path = None if str(request.source.path) == "-" else Path(request.source.path).expanduser()
    if path is not None and (not path.exists() or path.is_file() or path.is_dir()):
        stream = _open_files(request, positions, stack)
    else:
        stream = _open_pipe(path, request, positions, stack)
    stream.resume_from(positions)
    return stream


def _open_dataset(request: StreamRequest, files: list[File], stack: ExitStack) -> Dataset:
    """Open `files`, skipping malformed rows, to which the caller applies its own policy."""
    source = request.source if request.source.bad_rows == "pad" else replace(request.source, bad_rows="skip")
    return stack.enter_context(
        open_dataset(source, request.target, request.weight, request.roles, files=files)
    )


def _list_stream_files(request: StreamRequest, warnings: WarningCollector) -> list[File]:
    if isinstance(request.source.path, ResolvedFiles):
        return request.source.path.files
    paths = list_files(request.source.resolve_path(), warnings, includes_rotated=True)
    return [File(path.absolute(), str(path)) for path in paths]


def _open_files(request: StreamRequest, positions: Sequence[ReadPosition], stack: ExitStack) -> StreamSource:
    warnings = WarningCollector()
    files = [inspect_file(file) for file in _list_stream_files(request, warnings)]
    signatures = {position.signature for position in positions}
    unread_files = [
        file for file in files[1:] if file.signature not in signatures and file.complete_line_bytes != 0
    ]
    dataset = _open_dataset(
        request, [file.file_without_partial_line for file in [files[0], *unread_files]], stack
    )
    dataset.warnings.merge(warnings)
    return StreamSource(request, dataset, files)


def _open_pipe(
    path: Path | None, request: StreamRequest, positions: Sequence[ReadPosition], stack: ExitStack
) -> StreamSource:
    display_name = str(path or "stdin")
    chunks = iter_pipe_chunks(path, request.stop_event)
    min_bytes = max((position.head_size for position in positions), default=0)
    try:
        head, is_complete = wait_for_head(
            chunks, request.n_type_inference_rows, min_bytes, request.source.skip_rows or 0
        )
    except StreamStopped:
        raise KeyboardInterrupt from None
    if match_signature(head) or detect_binary_format(head[:HEAD_BYTES], display_name):
        raise InputError(
            f"{display_name} is not uncompressed CSV or JSON Lines. Pass a file path to read other formats."
        )
    head_path = stack.enter_context(create_temporary_directory()) / "head"
    head_file = File(head_path, display_name)
    head_path.write_bytes(head if is_complete else _drop_partial_line(head))
    dataset = _open_dataset(request, [inspect_file(head_file).file_without_partial_line], stack)
    return StreamSource(request, dataset, [StreamFile(head_file)], Pipe(head, chunks))


def _drop_partial_line(head: bytes) -> bytes:
    end = max(head.rfind(b"\n"), head.rfind(b"\r")) + 1
    is_utf16_le = head.startswith(b"\xff\xfe") or head[1:2] == b"\0"
    if is_utf16_le:  # A zero byte follows each line terminator.
        return head[: end - 1] + b"\n\0"
    return head[:end] or head
