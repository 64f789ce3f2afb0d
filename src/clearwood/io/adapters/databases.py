"""Running a query once, read-only, and fetching its result as Arrow batches."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from clearwood.data.conversion import is_instance_of
from clearwood.exceptions import InputError, format_source_option, make_missing_extra_error
from clearwood.io.adapters.arrow_streams import iter_reader_batches, iter_relation_batches
from clearwood.io.adapters.cursors import iter_cursor_batches
from clearwood.io.adapters.errors import iter_translating_errors
from clearwood.io.adapters.resolved_files import ResolvedFiles
from clearwood.io.adapters.spooling import spool_batches
from clearwood.io.database_uris import (
    EXAMPLE_QUERY,
    MISSING_QUERY_MESSAGE,
    is_connection,
    list_uri_secrets,
    parse_database_location,
)
from clearwood.io.table import BATCH_BYTES
from clearwood.utils.scratch import create_temporary_directory

_DISPLAY_NAME = "the query result"
_SELECT_PATTERN = re.compile(
    r"(?:[\s(]|--[^\n]*|/\*.*?\*/)*+(?:select|with|values|table|from|pivot|unpivot)\b",
    re.IGNORECASE | re.DOTALL,
)
_TOKEN_PATTERN = re.compile(r"""--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|\w+|\S""", re.DOTALL)
_CONNECT_TIMEOUT_SECONDS = 30
_DUCKDB_LIMIT_FRACTION = 0.25
_DUCKDB_BYTES_PER_THREAD = 125 * 10**6  # the minimum that its documentation gives


def spool_query(database: Any, query: str | None, limit_bytes: int | None) -> ResolvedFiles:
    """Run `query` on `database`: a URI, the path of a database file, or a connection, which stays open."""
    query = _check_query(query)
    secrets = []
    if is_connection(database):
        batches = _iter_connection_batches(database, query)
    elif isinstance(database, str | os.PathLike):
        engine, location = parse_database_location(database)
        if engine == "postgresql":
            secrets = list_uri_secrets(location)
            batches = _iter_postgresql_batches(location, query)
        elif engine == "sqlite":
            batches = _iter_sqlite_file_batches(Path(location), query)
        else:
            batches = _iter_duckdb_file_batches(location, query, limit_bytes)
    else:
        raise InputError(
            f"{format_source_option('query')} needs a database URI, or an ADBC or DB-API connection; got a "
            f"{type(database).__name__}. For a SQLAlchemy engine, pass engine.raw_connection()."
        )
    return spool_batches(iter_translating_errors(batches, _DISPLAY_NAME, secrets), _DISPLAY_NAME)


def _check_query(query: str | None) -> str:
    """Return `query` without a final semicolon. Raise unless it starts as a SELECT statement does."""
    if query is None:
        raise InputError(MISSING_QUERY_MESSAGE)
    if not isinstance(query, str) or not _SELECT_PATTERN.match(query):
        raise InputError(f"The query must be one SELECT statement, such as {EXAMPLE_QUERY}.")
    end = len(query)
    for token in reversed(list(_TOKEN_PATTERN.finditer(query))):
        if token[0] == ";":
            end = token.start()
        elif not token[0].startswith(("--", "/*")):
            break
    return query[:end]


def _iter_postgresql_batches(uri: str, query: str) -> Iterator[Any]:
    try:
        from adbc_driver_postgresql import StatementOptions, dbapi
    except ImportError:
        raise make_missing_extra_error("Reading from PostgreSQL", "postgres") from None
    if "connect_timeout=" not in uri and "PGCONNECT_TIMEOUT" not in os.environ:  # libpq would wait forever.
        separator = "&" if re.search(r"\?\w+=", uri) else "?"
        uri += f"{separator}connect_timeout={_CONNECT_TIMEOUT_SECONDS}"
    with dbapi.connect(uri) as connection, connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")
        cursor.adbc_statement.set_options(**{StatementOptions.BATCH_SIZE_HINT_BYTES.value: str(BATCH_BYTES)})
        yield from _iter_adbc_batches(cursor, query)


def _iter_adbc_batches(cursor: Any, query: str) -> Iterator[Any]:
    # The PostgreSQL driver wraps the query in COPY (...), which a final comment would cut off.
    cursor.execute(f"{query}\n")
    yield from iter_reader_batches(cursor.fetch_record_batch())


def _iter_sqlite_file_batches(path: Path, query: str) -> Iterator[Any]:
    """Use the standard library, since the ADBC driver fixes each column's type after the first batch."""
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        yield from _iter_sqlite_batches(connection, query)


def _iter_sqlite_batches(connection: sqlite3.Connection, query: str) -> Iterator[Any]:
    with closing(connection.cursor()) as cursor:
        cursor.row_factory = None
        [was_read_only] = cursor.execute("PRAGMA query_only").fetchone()
        cursor.execute("PRAGMA query_only = 1")
        try:
            yield from iter_cursor_batches(cursor, query)
        finally:
            cursor.execute(f"PRAGMA query_only = {was_read_only}")


def _iter_duckdb_file_batches(path: str, query: str, limit_bytes: int | None) -> Iterator[Any]:
    try:
        import duckdb
    except ImportError:
        raise make_missing_extra_error("Reading from DuckDB", "duckdb") from None
    with create_temporary_directory() as directory:
        # By default, DuckDB spills beside the database.
        config: dict[str, Any] = {"temp_directory": str(directory)}
        if limit_bytes is not None:
            engine_bytes = int(_DUCKDB_LIMIT_FRACTION * limit_bytes)
            config["memory_limit"] = f"{engine_bytes}B"
            config["threads"] = max(min(engine_bytes // _DUCKDB_BYTES_PER_THREAD, os.cpu_count() or 1), 1)
        with duckdb.connect(path, read_only=True, config=config) as connection:
            yield from _iter_duckdb_batches(connection, query)


def _iter_duckdb_batches(connection: Any, query: str) -> Iterator[Any]:
    """Use `connection` itself, since its cursors see no temporary tables or registered frames."""
    # DuckDB would run every statement, and lets COPY write files even from a read-only connection.
    statement_types = [statement.type.name for statement in connection.extract_statements(query)]
    if statement_types == ["MULTI"] and ";" not in query:  # It has a PIVOT. Only a SELECT can be a subquery.
        query = f"SELECT * FROM ({query}\n)"
    elif statement_types != ["SELECT"]:
        raise InputError(f"The query must be one SELECT statement; got {', '.join(statement_types)}.")
    yield from iter_relation_batches(connection.sql(query))


def _iter_connection_batches(connection: Any, query: str) -> Iterator[Any]:
    if isinstance(connection, sqlite3.Connection):
        yield from _iter_sqlite_batches(connection, query)
    elif is_instance_of(connection, "duckdb", "DuckDBPyConnection"):
        yield from _iter_duckdb_batches(connection, query)
    else:
        with closing(_open_streaming_cursor(connection)) as cursor:
            iter_batches = _iter_adbc_batches if hasattr(cursor, "adbc_statement") else iter_cursor_batches
            yield from iter_batches(cursor, query)


def _open_streaming_cursor(connection: Any) -> Any:
    """Return a server-side cursor for the drivers whose default cursor loads the entire result."""
    driver_connection = getattr(connection, "driver_connection", connection)  # of SQLAlchemy's proxy
    if is_instance_of(driver_connection, "psycopg", "Connection") or is_instance_of(
        driver_connection, "psycopg2.extensions", "connection"
    ):
        return connection.cursor("clearwood", withhold=driver_connection.autocommit)
    if is_instance_of(driver_connection, "pymysql.connections", "Connection"):
        from pymysql.cursors import SSCursor

        return connection.cursor(SSCursor)
    return connection.cursor()
