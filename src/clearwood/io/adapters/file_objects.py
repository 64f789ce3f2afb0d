"""Open files, in binary or text mode."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clearwood.io.adapters.errors import iter_translating_errors
from clearwood.io.adapters.resolved_files import ResolvedFiles
from clearwood.io.files import File

_CHUNK_SIZE = 2**20


def is_seekable(stream: Any) -> bool:
    try:
        stream.tell()
        return bool(stream.seekable())
    except AttributeError, OSError, ValueError:
        return False


def spool_file_object(stream: Any) -> ResolvedFiles:
    """Copy `stream` from its position to its end. It stays open, and at that position if it can seek."""
    name = getattr(stream, "name", None)
    # Any other name may be a URL with a token.
    is_local_file = isinstance(name, str) and Path(name).is_file()
    resolved = ResolvedFiles(Path(str(name)).name if is_local_file else "the file object")
    with resolved.create_spool_directory() as directory:
        path = directory / resolved.display_name  # Its extension helps to detect the format.
        with path.open("wb") as spool:
            for chunk in iter_translating_errors(_iter_chunks(stream), resolved.display_name):
                if isinstance(chunk, str):
                    resolved.encoding = "utf-8"
                    chunk = chunk.encode(errors="replace")
                spool.write(chunk)
    resolved.files.append(File(path, resolved.display_name))
    return resolved


def _iter_chunks(stream: Any) -> Iterator[bytes | str]:
    position = stream.tell() if is_seekable(stream) else None
    try:
        while chunk := stream.read(_CHUNK_SIZE):
            yield chunk
    finally:
        if position is not None:
            stream.seek(position)
    if chunk is None:
        raise io.UnsupportedOperation("it is non-blocking, so its end is unknown")
    # The response of urllib.request.urlopen ends without an error if its connection is dropped.
    if type(stream).__name__ == "HTTPResponse" and getattr(stream, "length", None):
        raise ConnectionError(f"the connection was closed with {stream.length:,} bytes remaining")
