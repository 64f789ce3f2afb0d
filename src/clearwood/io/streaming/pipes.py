"""The bytes of a pipe, as soon as they have arrived."""

import queue
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

CHUNK_BYTES = 2**21
DEFAULT_TYPE_INFERENCE_ROWS = 1000
_POLL_SECONDS = 0.1
_MAX_QUEUED_READS = 8
_MAX_HEAD_BYTES = 2**23
# The types of a slow pipe are inferred from the rows that arrive within this time.
_HEAD_TIMEOUT_SECONDS = 1.0
_HEADER_MARGIN_LINES = 20


class StreamStopped(Exception):
    """The stop event was set. Unlike the end of the input, it leaves an unfinished line unread."""


def _read_into_queue(
    path: Path | None, chunk_queue: queue.Queue[bytes | OSError | None], stop_event: threading.Event
) -> None:
    try:
        stream: Any = (
            getattr(sys.stdin.buffer, "raw", sys.stdin.buffer) if path is None else path.open("rb", 0)
        )
        with suppress(AttributeError, ImportError, OSError):  # Linux can transfer more at a time.
            import fcntl

            fcntl.fcntl(stream.fileno(), fcntl.F_SETPIPE_SZ, 2**20)
        while not stop_event.is_set() and (chunk := stream.read(2**20)):
            chunk_queue.put(chunk)
        chunk_queue.put(None)
    except OSError as error:
        chunk_queue.put(error)


def iter_pipe_chunks(path: Path | None, stop_event: threading.Event) -> Iterator[bytes]:
    """Yield the bytes that have arrived, or none after an idle interval. A `path` of None is standard input.

    After `stop_event` is set, the bytes already read are yielded, and then StreamStopped is raised.
    """
    chunk_queue: queue.Queue[bytes | OSError | None] = queue.Queue(_MAX_QUEUED_READS)
    threading.Thread(target=_read_into_queue, args=(path, chunk_queue, stop_event), daemon=True).start()
    is_open = True
    while is_open:
        chunks: list[bytes] = []
        with suppress(queue.Empty):
            while is_open and sum(map(len, chunks)) < CHUNK_BYTES:
                chunk = chunk_queue.get(block=not chunks, timeout=_POLL_SECONDS)
                if isinstance(chunk, OSError):
                    raise chunk
                is_open = chunk is not None
                chunks.append(chunk or b"")
        yield b"".join(chunks)
        if stop_event.is_set() and not (is_open and chunks):
            raise StreamStopped


def wait_for_head(
    chunks: Iterator[bytes], n_type_inference_rows: int | None, min_bytes: int, n_skipped: int
) -> tuple[bytes, bool]:
    """Return enough of a pipe to infer its layout and types from, and whether that is all of it.

    Without `n_type_inference_rows`, a slow pipe is not waited for. There are at least `min_bytes` below the
    first line.
    """
    head = bytearray()
    n_lines = -n_skipped
    first_row_time = None
    for chunk in chunks:
        head += chunk
        n_lines += max(chunk.count(b"\n"), chunk.count(b"\r"))
        n_header_lines = 0 if head.startswith(b"{") else 1
        header_bytes = head.find(b"\n") if n_header_lines else 0
        if len(head) > 4 * _MAX_HEAD_BYTES:
            return bytes(head), False
        if n_lines <= n_header_lines or len(head) - header_bytes <= min_bytes:
            continue
        first_row_time = first_row_time or time.monotonic()
        is_slow = n_type_inference_rows is None and time.monotonic() - first_row_time > _HEAD_TIMEOUT_SECONDS
        n_required = (
            DEFAULT_TYPE_INFERENCE_ROWS + _HEADER_MARGIN_LINES
            if n_type_inference_rows is None
            else n_type_inference_rows + n_header_lines
        )
        if is_slow or n_lines >= n_required or len(head) > _MAX_HEAD_BYTES:
            return bytes(head), False
    return bytes(head), True
