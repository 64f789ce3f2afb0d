"""Compressed files, which are recognized by their first bytes."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Buffer, Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from typing import IO, Any

from clearwood.exceptions import InputError

COMPRESSION_SUFFIX = re.compile(r"\.(gz|zst|bz2|xz|zip)$", re.IGNORECASE)
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a skippable frame.
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ",
    "zip": rb"PK\x03\x04",
}
_SIGNATURE_BYTES = 10
_READ_BYTES = 2**17
# bzip2 raises a plain OSError, and an encrypted zip archive a RuntimeError.
_DECODING_ERRORS = (
    EOFError,
    OSError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
)


class _MultiStreamReader(io.RawIOBase):
    """Decompresses concatenated streams, as pbzip2 writes them.

    `bz2.open` and `lzma.open` treat a damaged stream after the first, or xz's padding, as the file's end.
    """

    def __init__(self, stream: IO[bytes], make_decompressor: Callable[[], Any]) -> None:
        self._stream = stream
        self._make_decompressor = make_decompressor
        self._decompressor = make_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        target = memoryview(buffer)
        while True:
            compressed = b""
            if self._decompressor.eof:
                compressed = self._skip_padding(self._decompressor.unused_data)
                if not compressed:
                    return 0
                self._decompressor = self._make_decompressor()
            elif self._decompressor.needs_input:
                compressed = self._stream.read(_READ_BYTES)
                if not compressed:
                    raise EOFError
            if content := self._decompressor.decompress(compressed, len(target)):
                target[: len(content)] = content
                return len(content)

    def _skip_padding(self, unused_data: bytes) -> bytes:
        """Return the first bytes of the next stream, or none at the end of the file."""
        compressed = unused_data.lstrip(b"\0")
        while not compressed and (block := self._stream.read(_READ_BYTES)):
            compressed = block.lstrip(b"\0")
        return compressed


_OPENERS: dict[str, Any] = {
    "gzip": gzip.open,
    "zstd": zstd.open,
    "bzip2": lambda stream: io.BufferedReader(_MultiStreamReader(stream, bz2.BZ2Decompressor)),
    "xz": lambda stream: io.BufferedReader(_MultiStreamReader(stream, lzma.LZMADecompressor)),
}


def match_signature(head: bytes) -> str | None:
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, head)), None)


def detect_compression(stream: IO[bytes]) -> str | None:
    """Return the compression of the seekable `stream`. A zip archive counts only if it has one file."""
    name = match_signature(stream.read(_SIGNATURE_BYTES))
    if name == "zip":
        try:
            with zipfile.ZipFile(stream) as archive:
                name = name if len(_list_members(archive)) == 1 else None
        except zipfile.BadZipFile:
            name = None
    stream.seek(0)
    return name


@contextmanager
def open_decompressed(stream: IO[bytes], compression: str, display_name: str) -> Iterator[IO[bytes]]:
    """Yield the content of `stream`. Reading it raises an InputError if it is damaged."""
    try:
        if compression == "zip":
            with zipfile.ZipFile(stream) as archive, archive.open(_list_members(archive)[0]) as member:
                yield member
        else:
            with _OPENERS[compression](stream) as content:
                yield content
    except _DECODING_ERRORS as error:
        if getattr(error, "errno", None):  # The file could not be read, which says nothing of its content.
            raise
        raise InputError(
            f"{display_name} is a {compression} file that is damaged, truncated or encrypted."
        ) from None


def _list_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Return the files of `archive`, without the metadata that macOS adds."""
    return [
        member
        for member in archive.infolist()
        if not member.is_dir() and not re.search(r"(^|/)(__MACOSX/|\.DS_Store$)", member.filename)
    ]
