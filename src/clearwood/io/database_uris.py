"""Recognizing databases, and parsing their URIs. This module imports no driver."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from clearwood.exceptions import InputError, format_source_option
from clearwood.utils.redaction import is_secret_name

ENGINE_NAMES = {"sqlite": "SQLite", "duckdb": "DuckDB"}
EXAMPLE_QUERY = format_source_option("query", "select * from loans")
MISSING_QUERY_MESSAGE = f"A database needs a query, such as {EXAMPLE_QUERY}."
# SQLAlchemy's URIs may name a driver after the plus sign.
_URI_PATTERN = re.compile(r"(postgres(?:ql)?|sqlite|duckdb)(?:\+\w+)?://(.*)", re.IGNORECASE | re.DOTALL)
# The user name and the password may hold an unescaped @, and the password a / too.
_PASSWORD_PATTERN = re.compile(r"(://[^:/?]*):([^/@]*(?:(?!\?\w+=).)*)@", re.DOTALL)
_FILE_SIGNATURES = {"sqlite": rb"SQLite format 3\x00", "duckdb": rb".{8}DUCK..\x00\x00"}
_SIGNATURE_BYTES = 16


def is_database_uri(location: Any) -> bool:
    return isinstance(location, str) and _URI_PATTERN.match(location) is not None


def is_connection(data: Any) -> bool:
    return callable(getattr(data, "cursor", None))


def is_database(location: str) -> bool:
    return is_database_uri(location) or _detect_engine(Path(location).expanduser()) is not None


def find_database_file(uri: str) -> Path | None:
    """Return the file of a SQLite or DuckDB `uri`, or None for a server's."""
    match = _URI_PATTERN.match(uri)
    if not match or match[1].lower() not in _FILE_SIGNATURES:
        return None
    # As in SQLAlchemy, three slashes precede a relative path, and four an absolute one.
    return Path(match[2].removeprefix("/")).expanduser()


def parse_database_location(location: str | os.PathLike[str]) -> tuple[str, str]:
    """Return the engine, "postgresql", "sqlite" or "duckdb", and the URI or the path for its driver."""
    location = os.fspath(location)
    match = _URI_PATTERN.match(location)
    path = find_database_file(location)
    if match and path is None:
        _check_password_is_escaped(match[2])
        return "postgresql", f"postgresql://{match[2]}"
    # Nothing of the location is echoed, since a connection string of any syntax may hold a password.
    if path is None and not os.path.isfile(os.path.expanduser(location)):  # noqa: PTH111, PTH113
        raise InputError(
            f"{format_source_option('query')} needs a postgresql://, sqlite:/// or duckdb:/// URI, or the "
            "path of an existing SQLite or DuckDB file. For another database, pass its connection in Python."
        )
    path = path or Path(location).expanduser()
    if not path.is_file():
        raise InputError(
            f"There is no database file {str(path).partition('?')[0]}. "
            "In a URI, three slashes precede a relative path, and four an absolute one."
        )
    engine = _detect_engine(path)
    if engine is None:
        raise InputError(
            f"{path} is not a SQLite or DuckDB database, which {format_source_option('query')} needs."
        )
    return engine, str(path.absolute())


def list_uri_secrets(uri: str) -> list[str]:
    """Return the passwords in `uri`, as written and decoded. A driver's errors may quote either."""
    secrets = [password for _, password in _PASSWORD_PATTERN.findall(uri)]
    secrets += [value for name, value in re.findall(r"[?&](\w+)=([^&]*)", uri) if is_secret_name(name)]
    return [*secrets, *map(unquote, secrets)]


def remove_uri_secrets(uri: str) -> str:
    """Return `uri` without its passwords, so that the driver takes them from the environment."""
    uri = _PASSWORD_PATTERN.sub(r"\1@", uri)
    address, _, parameters = uri.partition("?")
    public = [item for item in parameters.split("&") if item and not is_secret_name(item.partition("=")[0])]
    return f"{address}?{'&'.join(public)}" if public else address


def _check_password_is_escaped(uri_without_scheme: str) -> None:
    """Raise if libpq would take part of the password for the host, and so look it up and quote it."""
    address = re.sub(r"^[^/@]*@", "", uri_without_scheme)
    if "@" in re.split(r"\?\w+=", address)[0]:
        raise InputError("In the user name and the password of a URI, write @ as %40 and / as %2F.")


def _detect_engine(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return match_database_signature(stream.read(_SIGNATURE_BYTES))


def match_database_signature(head: bytes) -> str | None:
    """Return the engine whose files start as `head` does, or None."""
    matches = (name for name, pattern in _FILE_SIGNATURES.items() if re.match(pattern, head, re.DOTALL))
    return next(matches, None)
