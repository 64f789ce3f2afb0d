"""C4.5's .data and .test files, with the .names file beside them if there is one."""

import re
from dataclasses import dataclass, replace
from functools import partial

from clearwood.data.schema import ColumnType
from clearwood.io.compression import COMPRESSION_SUFFIX
from clearwood.io.files import File
from clearwood.io.formats.base import OpenRequest, make_unique_name
from clearwood.io.formats.delimited import DelimitedReader, open_delimited
from clearwood.io.formats.text import iter_file_lines, read_head_lines
from clearwood.utils.messages import WarningCollector

_TYPES: dict[str, ColumnType | None] = {
    "continuous": "number",
    "ignore": "ignored",
    "label": "ignored",
    "date": None,
    "time": None,
    "timestamp": None,
}
_MAX_NAMES_BYTES = 2**24


@dataclass
class Declarations:
    classes: list[str]
    attributes: dict[str, ColumnType | None]


def open_c45(file: File, request: OpenRequest) -> DelimitedReader:
    names_path = file.path.with_name(COMPRESSION_SUFFIX.sub("", file.path.name)).with_suffix(".names")
    declarations = None
    if names_path.is_file() and names_path.stat().st_size < _MAX_NAMES_BYTES:
        lines = iter_file_lines(File(names_path, names_path.name), request.source, WarningCollector())
        declarations = parse_names("\n".join(lines))
    head = [line for line in read_head_lines(file, request.source) if line.strip() and line[0] != "|"]
    has_comments = not head or 2 * sum("," in line.partition("|")[0] for line in head) > len(head)
    head = [(line.partition("|")[0] if has_comments else line).strip() for line in head]
    has_periods = bool(head) and all(line.endswith(".") for line in head[1:] or head)
    clean_text = partial(
        _clean_text, has_comments=has_comments and declarations is not None, has_periods=has_periods
    )

    warnings = WarningCollector()
    reader = open_delimited(file, replace(request, warnings=warnings), clean_text)
    rows = [list(map(str.strip, reader.splitter.split_unquoted(line.removesuffix(".")))) for line in head]
    columns = declarations and _assign_column_types(declarations, reader.width, rows)
    if not columns:
        if names_path.is_file():
            warnings.add(
                f"{names_path.name} does not declare these {reader.width} columns in C4.5 syntax, "
                "so it was not used."
            )
        request.warnings.merge(warnings)
        return reader
    types, target = columns
    if request.source.header is None and reader.layout.names != list(types):
        source = replace(request.source, header=False, skip_rows=request.source.skip_rows or 0)
        reader = open_delimited(file, replace(request, source=source), clean_text)
    declared_types = {name: column_type for name, column_type in types.items() if column_type}
    layout = replace(
        reader.layout,
        names=list(types),
        has_header=True,
        unnamed=frozenset(),
        declared_types=declared_types,
        target=target,
    )
    return reader.with_layout(layout)


def _clean_text(text: bytes, has_comments: bool, has_periods: bool) -> bytes:
    """Remove comments and the periods that end rows. Without `has_comments`, only whole comment lines go."""
    if b"|" in text:
        text = re.sub(rb"[ \t]*+(?<!\\)\|.*" if has_comments else rb"(?m)^\|.*", b"", text)
    return re.sub(rb"\.[ \t]*+\n", b"\n", text) if has_periods else text


def _assign_column_types(
    declarations: Declarations, width: int, rows: list[list[str]]
) -> tuple[dict[str, ColumnType | None], str] | None:
    """Return each column's type, in order, and the name of the class. None if they do not fit `width`."""
    classes = declarations.classes
    attributes = declarations.attributes
    if len(classes) == 1 and classes[0] in attributes and len(attributes) == width:  # As C5.0 allows.
        return attributes, classes[0]
    if len(attributes) + 1 != width:
        return None
    target = make_unique_name("class", attributes)
    # The format puts the class last, but some published files have it first.
    rows = [row for row in rows if row]
    last_values = [row[-1] for row in rows if row[-1] != "?"]
    is_class_last = 2 * sum(value in classes for value in last_values) >= len(last_values)
    if not is_class_last and 2 * sum(row[0] in classes for row in rows) > len(rows):
        return {target: "category", **attributes}, target
    return {**attributes, target: "category"}, target


def parse_names(text: str) -> Declarations | None:
    """Return what a .names file declares, or None if it is prose, as many are."""
    text = re.sub(r"(?<!\\)\|.*", "", text)
    entries = [
        entry.strip() for entry in re.split(r"(?<!\\)\.(?=\s|$)|(?<![,:\s])[ \t]*+\n", text) if entry.strip()
    ]
    if len(entries) < 2 or ":" in entries[0]:
        return None
    attributes: dict[str, ColumnType | None] = {}
    for entry in entries[1:]:
        name, colon, values = entry.partition(":")
        if not colon or not name.strip() or name.strip() in attributes:
            return None
        attributes[name.strip()] = _TYPES.get(values.split(",")[0].strip(), "category")
    return Declarations([label.strip() for label in entries[0].split(",")], attributes)
