"""Upgrading the header of an older model file to the current format, in place."""

from clearwood.data.values import NULL_TOKENS, is_na_category
from clearwood.serialization.container import Header


def migrate_header(header: Header) -> None:
    if header["format"] == 1:
        _migrate_from_1(header)


def _migrate_from_1(header: Header) -> None:
    header["parameters"] |= {"handle_unknown": "warn", "include_features": None, "pos_label": None}
    header["role_patterns"] = {"ignore_patterns": [], "include": None, "include_patterns": []}
    options = header.get("checkpoint", {}).get("course", {})
    header["non_feature_names"] = [options[key] for key in ("id", "offset", "weight") if options.get(key)]
    is_stream = "columns" in header
    columns = header["columns"] if is_stream else [*header["schema"]["columns"], header["schema"]["target"]]
    # Format 1 applied the user's null values to every column, but a stream stored them only on some.
    reader_types = header.get("checkpoint", {}).get("types", {})
    null_values = [value for column in columns for value in column["marks"]]
    null_values += [
        value for entry in reader_types.values() for value in entry["marks"] if value not in NULL_TOKENS
    ]
    for column in columns:
        first_category = next(iter(column["levels"]), "")
        column["marks"] = list(dict.fromkeys(null_values))
        column["date_format"] = None
        column["currency"] = None
        column["percent_is_fraction"] = False
        column["na_is_category"] = is_na_category(column["levels"])
        column["category_type"] = {str: "text", bool: "boolean"}.get(type(first_category), "number")
