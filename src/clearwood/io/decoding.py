"""From the bytes of a file or a pipe to whole lines of UTF-8. This is the only decoder."""

import codecs
import re
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, islice

import numpy as np

from clearwood.exceptions import InputError, format_source_option
from clearwood.io.compression import detect_compression, open_decompressed
from clearwood.io.files import File
from clearwood.utils.arrays import Array
from clearwood.utils.messages import WarningCollector

MAX_RECORD_BYTES = 2**24
HEAD_BYTES = 2**16
_NON_ASCII_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]{0,30}+[\x80-\xff][A-Za-z\x80-\xff]*+")
# A few accented words are weak evidence, so each encoding has a prior. Windows-1252 also wins near-ties.
_ENCODING_PRIORS = {"utf-8": 10.0, "cp1252": 2.0, "cp1250": 1.0, "cp1251": 0.03}
_CP1252_SCORE_BONUS = 0.003


def iter_byte_windows(text: bytes, overlap: int = 0) -> Iterator[Array]:
    """Yield `text` as uint8 arrays that are small enough for their temporaries to stay in cache."""
    codes = np.frombuffer(text, np.uint8)
    return (codes[start : start + 2**18 + overlap] for start in range(0, len(codes), 2**18))


def count_byte(text: bytes, character: str) -> int:
    return sum(int(np.count_nonzero(codes == ord(character))) for codes in iter_byte_windows(text))


def iter_file_chunks(file: File, chunk_bytes: int, first_bytes: int = HEAD_BYTES) -> Generator[bytes]:
    """Yield the decompressed bytes of `file`, each chunk up to a line end. The first chunk is small."""
    with file.path.open("rb") as stream:
        size = min(first_bytes, chunk_bytes)
        if compression := detect_compression(stream):
            with open_decompressed(stream, compression, file.display_name) as content:
                while chunk := content.read(size) + content.readline(HEAD_BYTES):
                    yield chunk
                    size = chunk_bytes
            return
        while True:
            # Finding the line end first avoids a copy.
            start = stream.tell()
            stream.seek(start + size)
            size += len(stream.readline(HEAD_BYTES))
            stream.seek(start)
            chunk = stream.read(size if file.max_bytes is None else min(size, file.max_bytes - start))
            if not chunk:
                return
            yield chunk
            size = chunk_bytes


def detect_encoding(text: bytes) -> str:
    """Return the likeliest encoding of `text`, which has bytes beyond ASCII."""
    import chardet

    words = dict.fromkeys(match[0] for match in islice(_NON_ASCII_WORD.finditer(text), 5000))
    results = chardet.detect_all(
        b" ".join(words), ignore_threshold=True, include_encodings=_ENCODING_PRIORS, compat_names=False
    )
    scores = {name: _CP1252_SCORE_BONUS if name == "cp1252" else 0.0 for name in _ENCODING_PRIORS}
    for result in results:
        name = str(result["encoding"]).removesuffix("-sig")
        if name in scores:
            scores[name] += result["confidence"] * _ENCODING_PRIORS[name]
    return max(scores, key=scores.__getitem__)


def decode_lines(
    chunks: Iterable[bytes], encoding: str | None, display_name: str, warnings: WarningCollector
) -> Iterator[bytes]:
    """Yield whole lines in UTF-8, ending in LF, for each of `chunks`.

    A byte that is invalid in the encoding stays invalid, so that only its row is rejected. Without
    `encoding`, it is detected at the first line that is not ASCII.
    """
    chunks = iter(chunks)
    first = next(chunks, b"")
    if encoding is None and first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
        _warn_of_encoding(encoding, display_name, warnings)
    elif first.startswith(codecs.BOM_UTF8):
        first = first.removeprefix(codecs.BOM_UTF8)
        encoding = "utf-8"
    chunks = chain([first], chunks)
    encoding = encoding and codecs.lookup(encoding).name
    if encoding and encoding.startswith(("utf-16", "utf-32")):
        chunks = _decode_wide_chunks(chunks, encoding, display_name)
        encoding = "utf-8"
    for text in _iter_complete_lines(chunks):
        if not text.isascii():
            if encoding is None:
                encoding = detect_encoding(text)
                _warn_of_encoding(encoding, display_name, warnings)
            if not encoding.startswith("utf-8"):
                text = text.decode(encoding, "surrogateescape").encode(errors="surrogatepass")
        yield text


def _warn_of_encoding(encoding: str, display_name: str, warnings: WarningCollector) -> None:
    if encoding != "utf-8":
        name = f"Windows-{encoding[2:]} ({encoding})" if encoding.startswith("cp") else encoding.upper()
        warnings.add(
            f"Read {display_name} as {name}. If that is wrong, pass {format_source_option('encoding')}."
        )


def _decode_wide_chunks(chunks: Iterator[bytes], encoding: str, display_name: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
    try:
        for chunk in chunks:
            yield decoder.decode(chunk).encode(errors="surrogatepass").removeprefix(codecs.BOM_UTF8)
        decoder.decode(b"", final=True)
    except UnicodeError:
        raise InputError(f"{display_name} is truncated, or has bytes that are not {encoding}.") from None


def _iter_complete_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    partial_line = b""
    follows_return = False
    for text in chunks:
        if text:
            ends_in_return = text.endswith(b"\r")
            text = text.removeprefix(b"\n") if follows_return else text
            follows_return = ends_in_return
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = text.rfind(b"\n") + 1
        if not end:
            # A line beyond the limit is rejected whatever its length, so the rest of it is not kept.
            if len(partial_line) <= MAX_RECORD_BYTES:
                partial_line += text
            yield b""
            continue
        yield b"".join((partial_line, memoryview(text)[:end])) if partial_line or end < len(text) else text
        partial_line = text[end:]
    if partial_line:
        yield partial_line + b"\n"
