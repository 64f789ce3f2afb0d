"""Weka's ARFF, dense or sparse, and KEEL's dialect of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import polars as pl

from clearwood.data.parsing.temporal import parse_with_format
from clearwood.data.schema import MAX_COLUMNS, ColumnType
from clearwood.exceptions import InputError, format_count, truncate_text
from clearwood.io.decoding import iter_file_chunks
from clearwood.io.files import File
from clearwood.io.formats.base import (
    FileBatch,
    OpenRequest,
    RawColumn,
    TextColumn,
    make_unique_name,
)
from clearwood.io.formats.regular_blocks import RowCollector, parse_regular_block
from clearwood.io.formats.text import TextBlock, TextReader, find_text_problem, iter_file_lines
from clearwood.io.source import Source
from clearwood.io.table import BATCH_BYTES, ReadRequest, TableLayout
from clearwood.utils.messages import WarningCollector

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s++({_QUOTED}|[^\s{{]++)\s*+(.*)", re.IGNORECASE)
_COMMA_VALUE = re.compile(rf"""\s*+({_QUOTED}|(?:[^,%'"\s][^,%]*+)?+)\s*+(,|%|$)""")
_SPACED_VALUE = re.compile(rf"""[\s,]*+({_QUOTED}|[^,%'"\s]++)\s*+(%|$|,|(?<=\s))""")
_SPARSE_VALUE = re.compile(rf"\s*+(\d{{1,9}})\s++({_QUOTED}|[^,}}]*+)\s*+([,}}])")
_ROW_WEIGHT = r"(?<=[^\n])[,\s]\s*\{\s*([\d.eE+-]+)\s*\}[ \t\r]*(?:%[^'\"\n]*)?$"
_NEEDS_SLOW_PARSER = re.compile(rb"""['"%{]""")
_NULL_TOKENS = ["", "?", "<null>"]
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_JAVA_DATE_TOKEN = re.compile(r"'[^']*'|([A-Za-z])\1*|%")
_JAVA_DATE_FIELDS = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m",
    "dd": "%d", "d": "%d", "EEE": "%a", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M",
    "ss": "%S", "SSS": "%3f", "a": "%p", "Z": "%z", "XXX": "%:z",
}  # fmt: skip


class _MalformedRowError(Exception):
    pass


@dataclass
class ArffReader(TextReader):
    file: File
    source: Source
    layout: TableLayout
    sparse_defaults: list[str | None] = field(default_factory=list)  # the values that a sparse row omits
    date_formats: dict[str, str] = field(default_factory=dict)
    first_line: int = 1

    def parse_block(self, block: TextBlock, request: ReadRequest) -> Iterator[FileBatch]:
        names = self.layout.names
        is_regular = not (
            self.layout.weight or _NEEDS_SLOW_PARSER.search(block.text) or b"\n\n" in block.text
        )
        frame = (
            parse_regular_block(block.text, names, ",", request) if is_regular and len(names) > 1 else None
        )
        if frame is not None and frame.height == block.n_lines:
            columns: list[RawColumn] = [TextColumn(_mask_null_tokens(series)) for series in frame]
            lines = range(block.first_line, block.first_line + block.n_lines)
            yield self._apply_types(
                FileBatch(names, columns, self.file.display_name, lines, get_line=block.get_line)
            )
            return
        collector = RowCollector(names, self.file.display_name, block)
        for line_number, line in enumerate(map(str.strip, block.lines), block.first_line):
            try:
                if line and line[0] != "%":
                    collector.add(line_number, self._split_row(line))
            except _MalformedRowError as error:
                collector.reject(line_number, str(error))
            if collector.is_full:
                yield self._apply_types(collector.flush())
        yield self._apply_types(collector.flush())

    def _split_row(self, line: str) -> list[str | None]:
        if problem := find_text_problem(line):
            raise _MalformedRowError(problem)
        weights: list[str | None] = []
        if self.layout.weight:
            match = re.search(_ROW_WEIGHT, line)
            weights = [match[1] if match else "1"]
            line = line[: match.start()].rstrip(", \t") if match else line
        if line.startswith("{"):
            return _split_sparse_row(line, self.sparse_defaults) + weights
        width = len(self.sparse_defaults)
        values = _split_values(line, _COMMA_VALUE)
        if values is None or len(values) != width:
            spaced_values = _split_values(line, _SPACED_VALUE)
            values = spaced_values if spaced_values and len(spaced_values) == width else values
        if values is None:
            raise _MalformedRowError("has a quote that is not closed, or text after one")
        while len(values) > width and values[-1] is None:
            values.pop()
        if len(values) < width and self.source.bad_rows == "pad":
            values += [None] * (width - len(values))
        if len(values) != width:
            raise _MalformedRowError(
                f"has {format_count(len(values), 'field')}, but the table has {width} columns"
            )
        return values + weights

    def _apply_types(self, batch: FileBatch) -> FileBatch:
        for index, name in enumerate(batch.names):
            text = batch.columns[index].to_series()
            if name in self.date_formats:
                dates = parse_with_format(text, self.date_formats[name])
                invalid_rows = (dates.is_null() & text.is_not_null()).arg_true()
                if len(invalid_rows):
                    row = invalid_rows[0]
                    raise InputError(
                        f"{batch.locate(row)}: {text[row]!r} does not fit the date format of {name!r}."
                    )
                batch.columns[index] = TextColumn(dates)
            elif self.layout.declared_types.get(name) == "category":
                batch.columns[index] = TextColumn(text, is_declared_categorical=True)
        return batch


@dataclass(frozen=True)
class _Attribute:
    """One @attribute line."""

    name: str
    column_type: ColumnType | None = None  # None for a date, whose values decide
    sparse_default: str | None = "0"  # the value that a sparse row omits
    date_format: str | None = None  # a strptime pattern


def open_arff(file: File, request: OpenRequest) -> ArffReader:
    """Parse the header of `file`, up to its @data line."""
    attributes: list[_Attribute] = []
    target = None
    for line_number, line in enumerate(iter_file_lines(file, request.source, WarningCollector()), 1):
        keyword, argument = [*line.split(maxsplit=1), "", ""][:2]
        keyword = keyword.lower()
        location = f"{file.display_name}, line {line_number}"
        if keyword == "@attribute" and len(attributes) <= MAX_COLUMNS:
            attributes.append(_parse_attribute(line.strip(), location))
        elif keyword in ("@output", "@outputs"):
            is_declared_categorical = any(attribute.name == argument.strip() for attribute in attributes)
            target = argument.strip() if is_declared_categorical else None
        elif keyword == "@data" and attributes:
            return _build_reader(file, request.source, attributes, target, first_line=line_number + 1)
        elif keyword and keyword[0] != "%" and keyword not in ("@relation", "@input", "@inputs"):
            raise InputError(
                f"{location}: expected @attribute (at most {MAX_COLUMNS:,}) and then @data, "
                f"but found {truncate_text(line)!r}."
            )
    raise InputError(f"{file.display_name} has no @data line.")


def _build_reader(
    file: File, source: Source, attributes: list[_Attribute], target: str | None, first_line: int
) -> ArffReader:
    """Return the reader of the rows from `first_line` on, with one more column if any row has a weight."""
    names = [attribute.name for attribute in attributes]
    types = {attribute.name: attribute.column_type for attribute in attributes if attribute.column_type}
    layout = TableLayout(names, declared_types=types, target=target, delimiter=",")
    reader = ArffReader(
        file,
        source,
        layout,
        sparse_defaults=[attribute.sparse_default for attribute in attributes],
        date_formats={
            attribute.name: attribute.date_format
            for attribute in attributes
            if attribute.date_format is not None
        },
        first_line=first_line,
    )
    if not _has_row_weights(reader):
        return reader
    weight_name = make_unique_name("instance_weight", names)
    return replace(reader, layout=replace(layout, names=[*names, weight_name], weight=weight_name))


def _has_row_weights(reader: ArffReader) -> bool:
    candidate = re.compile(rb"\{\s*[\d.eE+-]+\s*\}")
    texts = reader.iter_body(iter_file_chunks(reader.file, BATCH_BYTES), WarningCollector())
    lines = (line.strip() for text in texts if candidate.search(text) for line in TextBlock(text, 0, 0).lines)
    return any(not line.startswith("%") and re.search(_ROW_WEIGHT, line) for line in lines)


def _parse_attribute(line: str, location: str) -> _Attribute:
    match = _ATTRIBUTE.fullmatch(line)
    name = _unquote(match[1]) if match else ""
    declaration = match[2] if match else ""
    type_name = re.split(r"[\s\[%]", declaration, maxsplit=1)[0].lower()
    if declaration.startswith("{") and "}" in declaration:
        text = declaration[1 : declaration.rindex("}")]
        values = _split_values(text, _COMMA_VALUE if "," in text else _SPACED_VALUE)
        return _Attribute(name, "category", sparse_default=values[0] if values else None)
    if type_name in ("numeric", "real", "integer"):
        return _Attribute(name, "number")
    if type_name == "string":
        return _Attribute(name, "category")
    if type_name == "date":
        java_pattern = _unquote(declaration[4:].strip())
        if not java_pattern:
            return _Attribute(name)
        date_format = _JAVA_DATE_TOKEN.sub(
            lambda token: _convert_date_field(token[0], location), java_pattern
        )
        return _Attribute(name, date_format=date_format)
    raise InputError(
        f"{location}: the type must be numeric, string, date or a list in braces, "
        f"but found {truncate_text(line)!r}."
    )


def _convert_date_field(token: str, location: str) -> str:
    if token[0] in "'%":
        return token.strip("'").replace("%", "%%")
    if token not in _JAVA_DATE_FIELDS:
        raise InputError(f"{location}: the date format has {token!r}, which Clearwood does not read.")
    return _JAVA_DATE_FIELDS[token]


def _mask_null_tokens(series: pl.Series) -> pl.Series:
    return series.str.strip_chars().replace(_NULL_TOKENS, None) if series.dtype == pl.String else series


def _unquote(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token.strip()
    if "\\" not in token:
        return token[1:-1]
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])


def _parse_value(token: str) -> str | None:
    """Only an unquoted ? is missing."""
    return None if token.strip() in _NULL_TOKENS else _unquote(token)


def _split_values(line: str, pattern: re.Pattern[str]) -> list[str | None] | None:
    values = []
    position = 0
    while match := pattern.match(line, position):
        values.append(_parse_value(match[1]))
        position = match.end()
        if match[2] == "%" or (position == len(line) and match[2] != ","):
            return values
    return None


def _split_sparse_row(line: str, defaults: list[str | None]) -> list[str | None]:
    values = defaults.copy()
    if line[1:].strip() == "}":
        return values
    position = 1
    while (match := _SPARSE_VALUE.match(line, position)) and int(match[1]) < len(values):
        values[int(match[1])] = _parse_value(match[2])
        position = match.end()
        if match[3] == "}" and line[position:].lstrip()[:1] in ("", "%"):
            return values
    raise _MalformedRowError(
        f"lacks a column's number below {len(values)} and its value at character {position + 1}"
    )
