"""A schema and its columns in a model file's header."""

from typing import Any

from clearwood.data.roles import ColumnRoles
from clearwood.data.schema import Column, Schema, TextFormat
from clearwood.serialization.container import Header


def serialize_column(column: Column) -> Header:
    text_format = column.text_format
    return {
        "name": column.name,
        "kind": column.column_type,
        "levels": column.categories,
        "spellings": column.aliases,
        "unit": column.time_unit,
        "utc": column.is_utc,
        "written": text_format.style,
        "measure": text_format.unit_suffix,
        "marks": column.null_values,
        "is_id": column.is_id,
        "date_format": text_format.date_format,
        "currency": text_format.currency,
        "percent_is_fraction": text_format.percent_is_fraction,
        "na_is_category": column.na_is_category,
        "category_type": column.category_type,
    }


def deserialize_column(stored: Header) -> Column:
    text_format = TextFormat(
        style=stored["written"],
        date_format=stored["date_format"],
        unit_suffix=stored["measure"],
        currency=stored["currency"],
        percent_is_fraction=stored["percent_is_fraction"],
    )
    return Column(
        name=stored["name"],
        column_type=stored["kind"],
        categories=tuple(stored["levels"]),
        aliases=stored["spellings"],
        time_unit=stored["unit"],
        is_utc=stored["utc"],
        text_format=text_format,
        null_values=tuple(stored["marks"]),
        na_is_category=stored["na_is_category"],
        category_type=stored["category_type"],
        is_id=stored["is_id"],
    )


def serialize_role_patterns(roles: ColumnRoles) -> Header:
    return {
        "ignore_patterns": roles.ignore_patterns,
        "include": None if roles.include is None else sorted(roles.include),
        "include_patterns": roles.include_patterns,
    }


def deserialize_roles(names: list[Any], patterns: Header) -> ColumnRoles:
    categorical, ordinal, ignore = names
    include = None if patterns["include"] is None else set(patterns["include"])
    return ColumnRoles(
        set(categorical),
        ordinal,
        set(ignore),
        patterns["ignore_patterns"],
        include,
        patterns["include_patterns"],
    )


def serialize_schema(schema: Schema) -> Header:
    return {
        "columns": [serialize_column(column) for column in schema.columns],
        "target": serialize_column(schema.target),
        "named": schema.has_feature_names,
        "file_names": schema.source_names,
        "non_null_columns": sorted(schema.non_null_columns),
    }


def deserialize_schema(stored: Header) -> Schema:
    return Schema(
        columns=tuple(deserialize_column(column) for column in stored["columns"]),
        target=deserialize_column(stored["target"]),
        has_feature_names=stored["named"],
        source_names=tuple(stored["file_names"]),
        non_null_columns=frozenset(stored.get("non_null_columns", ())),
    )
