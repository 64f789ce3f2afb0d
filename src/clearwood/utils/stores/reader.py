"""An object as a seekable binary file, read by range requests."""

import io
from bisect import bisect_right
from collections.abc import Buffer, Iterable
from contextlib import ExitStack
from functools import lru_cache
from itertools import accumulate
from operator import itemgetter
from pathlib import Path

from clearwood.utils.stores.bucket import Bucket, ObjectStatus

type ByteRange = tuple[int, int]  # start and stop

_MIN_REQUEST_BYTES = 2**18
_MAX_PREFETCH_BYTES = 2**23
_MAX_WINDOW_BYTES = 2**24
_MAX_REQUEST_BYTES = 2**26  # of a response that is streamed to a file
_MAX_SKIPPED_BYTES = 2**13  # between two ranges that one request fetches
_DOWNLOAD_CONCURRENCY = 8


def merge_ranges(ranges: Iterable[ByteRange]) -> list[ByteRange]:
    """Return sorted, disjoint ranges that cover `ranges`."""
    merged: list[ByteRange] = []
    for start, stop in sorted(ranges):
        if merged and start <= merged[-1][1] + _MAX_SKIPPED_BYTES:
            merged[-1] = (merged[-1][0], max(merged[-1][1], stop))
        else:
            merged.append((start, stop))
    return merged


def download_ranges(
    bucket: Bucket, key: str, status: ObjectStatus, ranges: list[ByteRange], path: Path
) -> None:
    """Write the concatenation of `ranges` to `path`, with concurrent requests and in bounded memory."""
    from concurrent.futures import ThreadPoolExecutor

    def download_range(start: int, stop: int, file_offset: int) -> None:
        with path.open("r+b") as stream:
            stream.seek(file_offset)
            stream.writelines(bucket.iter_range(key, status, start, stop))

    path.write_bytes(b"")
    pool = ThreadPoolExecutor(_DOWNLOAD_CONCURRENCY)
    futures = []
    file_offset = 0
    try:
        for range_start, range_stop in ranges:
            for start in range(range_start, range_stop, _MAX_REQUEST_BYTES):
                stop = min(start + _MAX_REQUEST_BYTES, range_stop)
                futures.append(pool.submit(download_range, start, stop, file_offset))
                file_offset += stop - start
        for future in futures:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _fetch_range(bucket: Bucket, key: str, status: ObjectStatus, start: int, stop: int) -> bytes:
    return b"".join(bucket.iter_range(key, status, start, stop))


# Format detection opens a file several times, and reads the same header or footer.
_fetch_small_range = lru_cache(maxsize=8)(_fetch_range)


class ObjectReader(io.RawIOBase):
    """Reads one version of an object. The read-ahead doubles while the reads are sequential."""

    def __init__(self, bucket: Bucket, key: str, status: ObjectStatus) -> None:
        self._bucket = bucket
        self._key = key
        self._status = status
        self._position = 0
        self._window = b""
        self._window_start = 0
        self._prefetch_bytes = _MIN_REQUEST_BYTES
        self._spool: io.BufferedReader | None = None
        self._spooled_ranges: list[ByteRange] = []
        self._spool_offsets: list[int] = []
        self._resources = ExitStack()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._status.st_size}
        if origins[whence] + offset < 0:
            raise OSError(f"Cannot seek to the negative position {origins[whence] + offset}.")
        self._position = origins[whence] + offset
        return self._position

    def close(self) -> None:
        self._resources.close()
        super().close()

    def prefetch_ranges(self, ranges: Iterable[ByteRange]) -> None:
        """Download `ranges` to a temporary file, in place of the previous ones, to serve the next reads."""
        from clearwood.utils.scratch import create_temporary_directory

        self._spooled_ranges = []
        self._resources.close()
        size = self._status.st_size
        merged = merge_ranges((start, min(stop, size)) for start, stop in ranges if 0 <= start < size)
        path = self._resources.enter_context(create_temporary_directory()) / "ranges"
        download_ranges(self._bucket, self._key, self._status, merged, path)
        self._spool = self._resources.enter_context(path.open("rb"))
        self._spooled_ranges = merged
        self._spool_offsets = [0, *accumulate(stop - start for start, stop in merged)]

    def readinto(self, buffer: Buffer) -> int:
        target = memoryview(buffer).cast("B")[: max(self._status.st_size - self._position, 0)]
        n_bytes = len(target) and (self._read_spool(target) or self._read_window(target))
        self._position += n_bytes
        return n_bytes

    def _read_spool(self, target: memoryview) -> int:
        index = bisect_right(self._spooled_ranges, self._position, key=itemgetter(0)) - 1
        if self._spool is None or index < 0:
            return 0
        start, stop = self._spooled_ranges[index]
        if self._position >= stop:
            return 0
        self._spool.seek(self._spool_offsets[index] + self._position - start)
        return self._spool.readinto(target[: stop - self._position])

    def _read_window(self, target: memoryview) -> int:
        window_stop = self._window_start + len(self._window)
        if not self._window_start <= self._position < window_stop:
            is_sequential = 0 < window_stop == self._position
            doubled = min(2 * self._prefetch_bytes, _MAX_PREFETCH_BYTES)
            self._prefetch_bytes = doubled if is_sequential else _MIN_REQUEST_BYTES
            n_bytes = min(max(len(target), self._prefetch_bytes), _MAX_WINDOW_BYTES)
            stop = min(self._position + n_bytes, self._status.st_size)
            fetch = _fetch_small_range if n_bytes == _MIN_REQUEST_BYTES else _fetch_range
            self._window = fetch(self._bucket, self._key, self._status, self._position, stop)
            self._window_start = self._position
        content = memoryview(self._window)[self._position - self._window_start :][: len(target)]
        target[: len(content)] = content
        return len(content)
