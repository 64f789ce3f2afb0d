"""Applying the column types that a file or a schema file declares."""

from collections.abc import Mapping
from typing import Any

from clearwood.data.names import NameIndex
from clearwood.data.roles import ColumnRoles
from clearwood.data.schema import ColumnType
from clearwood.exceptions import InputError, format_list, format_option
from clearwood.io.schema_file import ColumnEntry
from clearwood.io.source import Source, get_file_name
from clearwood.io.table import TableLayout
from clearwood.utils.messages import WarningCollector


def find_column_name(reference: Any, option: str, layout: TableLayout, source: Source) -> str:
    """Return the name in `layout` that `reference`, a name or a position, selects for parameter `option`."""
    name_index = NameIndex(layout.names)
    if name_index.locate(reference) is None and source.is_file:
        if layout.allows_new_columns and isinstance(reference, str):  # Later rows may have it.
            return reference
        if not layout.has_header:
            raise InputError(
                f"{format_option(option)}: {get_file_name(source)} has no header, "
                f"so there is no column {reference!r}. "
                f"Give its position, from 0 to {len(layout.names) - 1}, or -1 for the last."
            )
    return name_index.require_name(reference, option)


def apply_declared_types(
    roles: ColumnRoles,
    layout: TableLayout,
    entries: Mapping[str, ColumnEntry],
    target_name: str | None,
    warnings: WarningCollector,
) -> dict[str, ColumnType]:
    """Add to `roles` what the file's `layout` and the schema file's `entries` declare. Return the types.

    A role that the user gave takes precedence over `entries`, and those over `layout`.
    """
    entry_types: dict[str, ColumnType] = {
        name: entry.column_type for name, entry in entries.items() if entry.column_type
    }
    declared_types = {}
    ignored_by_file = []
    for name, column_type in (layout.declared_types | entry_types).items():
        if name in roles.ignore or roles.is_categorical(name):
            continue
        declared_types[name] = column_type
        if column_type == "ignored" and name != target_name and name not in (roles.include or ()):
            roles.ignore.add(name)
            if name not in entry_types:
                ignored_by_file.append(name)
        elif column_type == "ordinal":
            roles.ordinal[name] = entries[name].values or []
        elif column_type == "category":
            roles.categorical.add(name)
    if ignored_by_file:
        warnings.add(f"The file declares {format_list(sorted(ignored_by_file))} as ignored in training.")
    return declared_types


def list_text_entries(entries: Mapping[str, ColumnEntry]) -> frozenset[str]:
    """Return the columns whose listed values are all text or booleans, which must not become numbers."""
    return frozenset(
        name
        for name, entry in entries.items()
        if entry.values and all(isinstance(value, str | bool) for value in entry.values)
    )
