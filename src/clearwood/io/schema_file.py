"""The schema file: TOML in which the user states what each column is."""

import tomllib
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from clearwood.data.schema import ColumnType
from clearwood.exceptions import InputError, suggest_choice
from clearwood.io.source import OPTION_NAMES, Source
from clearwood.utils.stores.paths import PathOrUri, to_local_path, to_path

_TYPE_NAMES: dict[str, ColumnType] = {
    "number": "number",
    "category": "category",
    "ordinal": "ordinal",
    "date": "date",
    "datetime": "datetime",
    "time": "time",
    "duration": "duration",
    "ignore": "ignored",
}
_CHECKSUM_PREFIX = b"\n# Checksum, by which `inspect -o` knows not to overwrite edits: "
_PREAMBLE = f"""\
# A Clearwood schema file. Edit it, and pass it to a command with --schema.
# type: {", ".join(_TYPE_NAMES)}.
# values: an ordinal's values from low to high, or the values that a category is expected to have.
# range: the values that a number is expected to lie between. interval: the width of its intervals.

"""


@dataclass
class ColumnEntry:
    column_type: ColumnType | None = None
    values: list[Any] | None = None
    range: list[float] | None = None
    interval: float | None = None


@dataclass
class SchemaFile:
    target: str | None = None
    columns: dict[str, ColumnEntry] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # of a Source

    def to_toml(self) -> str:
        import tomli_w

        columns = {
            name: _drop_none(
                {
                    "type": "ignore" if entry.column_type == "ignored" else entry.column_type,
                    "values": entry.values,
                    "range": entry.range,
                    "interval": entry.interval,
                }
            )
            for name, entry in self.columns.items()
        }
        document = {"target": self.target, "file": self.options or None, "columns": columns}
        return _PREAMBLE + tomli_w.dumps(_drop_none(document))


def _drop_none(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}


def read_schema_file(path: PathOrUri | None, storage_options: Mapping[str, Any] | None = None) -> SchemaFile:
    if path is None:
        return SchemaFile()
    file = to_path(path, storage_options)
    if not file.is_file():
        raise InputError(f"There is no schema file {path}.")
    local_path = to_local_path(file)
    try:
        document = tomllib.loads(local_path.read_text("utf-8-sig"))
        _check_keys(document, ["target", "file", "columns"], "at the top")
        options = document.get("file", {})
        _check_keys(options, OPTION_NAMES, "in [file]")
        Source("", **options)  # Validates their values.
        columns = document.get("columns", {})
        _check_keys(columns, None, "in [columns]")
        target = document.get("target")
        entries = {name: _parse_entry(name, table) for name, table in columns.items()}
        return SchemaFile(None if target is None else str(target), entries, options)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The schema file {path} (TOML, in UTF-8) has a mistake: {error}") from None


def _check_keys(table: object, allowed: list[str] | None, location: str) -> None:
    if not isinstance(table, dict):
        raise InputError(f"expected a table of keys and values {location}.")
    for key in table:
        if allowed is not None and key not in allowed:
            raise InputError(f"there is no key {key!r} {location}. {suggest_choice(key, allowed)}")


def _parse_entry(name: str, table: Any) -> ColumnEntry:
    location = f"for column {name!r}"
    table = {"type": table} if isinstance(table, str) else table
    _check_keys(table, ["type", "values", "range", "interval"], location)
    type_name = table.get("type")
    if type_name is not None and str(type_name).lower() not in _TYPE_NAMES:
        raise InputError(
            f"the type {location} cannot be {type_name!r}. {suggest_choice(type_name, list(_TYPE_NAMES))}"
        )
    column_type = None if type_name is None else _TYPE_NAMES[type_name.lower()]
    entry = ColumnEntry(column_type, table.get("values"), table.get("range"), table.get("interval"))
    needs_list = entry.values is not None or column_type == "ordinal"
    if needs_list and not _is_list_of(entry.values, str | int | float):
        raise InputError(f'the values {location} must be a list, such as ["low", "high"].')
    if entry.range is not None and not _is_range(entry.range):
        raise InputError(f"the range {location} must be two numbers, such as [0, 100].")
    if entry.interval is not None and not (isinstance(entry.interval, int | float) and entry.interval > 0):
        raise InputError(f"the interval {location} must be a number above 0.")
    return entry


def _is_range(bounds: Any) -> bool:
    return _is_list_of(bounds, int | float) and len(bounds) == 2 and bounds[0] <= bounds[1]


def _is_list_of(values: object, classes: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, classes) for value in values)


def append_checksum(text: bytes) -> bytes:
    return b"%s%s%08x\n" % (text, _CHECKSUM_PREFIX, zlib.crc32(text))


def is_edited(text: bytes) -> bool:
    """Return True unless `text` is empty or is exactly what `append_checksum` returned."""
    return bool(text) and text != append_checksum(text.rpartition(_CHECKSUM_PREFIX)[0])
