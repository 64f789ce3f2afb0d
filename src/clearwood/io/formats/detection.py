"""Choosing a file's reader. The content decides; only C4.5's files are known by their names."""

import re
from contextlib import closing

from clearwood.data.names import check_names
from clearwood.exceptions import InputError, format_source_option
from clearwood.io.compression import detect_compression
from clearwood.io.database_uris import ENGINE_NAMES, MISSING_QUERY_MESSAGE, match_database_signature
from clearwood.io.decoding import iter_file_chunks
from clearwood.io.files import File
from clearwood.io.formats.arff import open_arff
from clearwood.io.formats.base import FileReader, OpenRequest
from clearwood.io.formats.c45 import open_c45
from clearwood.io.formats.delimited import open_delimited
from clearwood.io.formats.json_lines import open_json_lines
from clearwood.io.formats.text import read_head_lines
from clearwood.io.formats.workbook import open_workbook

_SIGNATURE_BYTES = 512
_BINARY_FORMATS = {
    "parquet": rb"PAR1[^ -~\n]",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01[\x00\x01]",
    "SPSS": rb"\$FL[23]@",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}",
}
_STATISTICAL_SUFFIXES = {"Stata": ".dta", "SPSS": ".sav", "SAS": ".sas7bdat", "SAS transport": ".xpt"}
_UNSUPPORTED_FORMATS = {
    "a Clearwood model": rb"PK.{20,40}clearwood\.npy",
    "an HDF5 file": rb"\x89HDF",
    "a NumPy file": rb"\x93NUMPY",
    "a pickle": rb"\x80[\x02-\x05]",
    "an Avro file": rb"Obj\x01",
    "an ORC file": rb"ORC[^ -~]",
    "an R data file": rb"RD[XA][23]\n|X\n\x00\x00\x00",
    "a PDF document": rb"%PDF-",
    "an HTML page": rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype html|html|head|meta|body|table|style|div)[\s>])",
    "an XML document": rb"(\xef\xbb\xbf)?\s*<\?xml",
}


def detect_binary_format(head: bytes, display_name: str) -> str | None:
    """Return the binary format that `head` starts, or None for text. Raise for one that is not read."""
    if engine := match_database_signature(head):
        raise InputError(f"{display_name} is a {ENGINE_NAMES[engine]} database. {MISSING_QUERY_MESSAGE}")
    for description, signature in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, head, re.DOTALL):
            raise InputError(
                f"{display_name} is {description}, where a table was expected. "
                "Clearwood reads delimited text, JSON Lines, Parquet, Arrow, workbooks, SAS, Stata, SPSS, "
                "ARFF and C4.5."
            )
    return next((name for name, signature in _BINARY_FORMATS.items() if re.match(signature, head)), None)


def open_file(file: File, request: OpenRequest) -> FileReader:
    reader = _open_by_format(file, request)
    try:
        check_names(reader.layout.names)
    except InputError as error:
        raise InputError(f"{file.display_name}: {error}") from None
    return reader


def _open_by_format(file: File, request: OpenRequest) -> FileReader:
    with closing(iter_file_chunks(file, _SIGNATURE_BYTES)) as chunks:
        head = next(chunks, b"")[:_SIGNATURE_BYTES]
    binary_format = detect_binary_format(head, file.display_name)
    if binary_format:
        with file.path.open("rb") as stream:
            if detect_compression(stream):
                raise InputError(
                    f"{file.display_name} is a compressed {binary_format} file. Decompress it first."
                )
    # PyArrow is imported only if it is needed.
    if binary_format == "parquet":
        from clearwood.io.formats.parquet import open_parquet

        return open_parquet(file, request)
    if binary_format == "arrow":
        from clearwood.io.formats.arrow_ipc import open_arrow

        return open_arrow(file, request)
    if binary_format in _STATISTICAL_SUFFIXES:
        from clearwood.io.formats.statistical import open_statistical

        return open_statistical(file, request, _STATISTICAL_SUFFIXES[binary_format])
    if binary_format == "workbook":
        return open_workbook(file, request)
    lines = [line.strip() for line in read_head_lines(file, request.source)]
    start = "".join(lines[:20])[:400]
    if 4 * start.count("\0") > len(start):
        raise InputError(
            f"{file.display_name} is not a table in any format that Clearwood reads. "
            "If it is UTF-16 text without a byte-order mark, "
            f"pass {format_source_option('encoding', 'utf-16-le')}."
        )
    lines = [line for line in lines if line and line[0] != "%"]
    first = lines[0] if lines else ""
    if file.suffix == ".arff" or re.match(r"@(relation|attribute)\s", first, re.IGNORECASE):
        return open_arff(file, request)
    is_mostly_objects = 2 * sum(line.startswith('{"') for line in lines) > len(lines)
    if (
        file.suffix in (".jsonl", ".ndjson", ".json")
        or re.match(r'\[?\s*\{\s*"|\[$', first)
        or is_mostly_objects
    ):
        return open_json_lines(file, request)
    return open_c45(file, request) if file.suffix in (".data", ".test") else open_delimited(file, request)
