"""Choosing the adapter of a source. Each adapter's libraries are imported only if it is used."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from clearwood.data.conversion import is_instance_of
from clearwood.io.adapters.file_objects import is_seekable, spool_file_object
from clearwood.io.adapters.one_shot import spool_once
from clearwood.io.adapters.resolved_files import ResolvedFiles
from clearwood.io.database_uris import is_connection, is_database_uri
from clearwood.io.source import Source, to_source

_PATH_PATTERN = re.compile(r"[/\\*]|\.[A-Za-z]\w*$")


def needs_adapter(source: Source) -> bool:
    """Return True if `resolve_source` turns `source` into files."""
    data = source.path
    if source.query is not None or is_database_uri(data):
        return True
    if source.is_file or _is_resident_frame(data):
        return False
    return _is_arrow_stream(data) or _is_file_object(data) or is_path_list(data) or is_connection(data)


def resolve_source(source: Source, stack: ExitStack, limit_bytes: int | None = None) -> Source:
    """Return a source that can be read any number of times, with the same rows, until `stack` is closed.

    All rows are fetched before this returns, so a failure cannot leave a result of only some of them.
    `limit_bytes` is the user's memory limit, which a database engine in this process must share.
    """
    if not needs_adapter(source):
        return source
    data = source.path
    if source.query is not None or is_database_uri(data) or is_connection(data):
        from clearwood.io.adapters.databases import spool_query

        resolved = spool_query(data, source.query, limit_bytes)
        stack.callback(resolved.resources.close)
    elif is_path_list(data):
        resolved = _resolve_path_list(source)
        stack.callback(resolved.resources.close)
    elif _is_arrow_stream(data):
        from clearwood.io.adapters.arrow_streams import resolve_arrow_stream

        resolved = resolve_arrow_stream(data, stack)
    elif is_seekable(data):
        resolved = spool_file_object(data)
        stack.callback(resolved.resources.close)
    else:
        resolved = spool_once(data, spool_file_object)
    return replace(source, path=resolved, query=None, encoding=resolved.encoding or source.encoding)


@contextmanager
def open_resolved_source(X: Any) -> Iterator[Source]:
    """Yield `X` as a source for several calls of `open_dataset`, so that a query runs only once."""
    with ExitStack() as stack:
        yield resolve_source(to_source(X), stack)


def _is_resident_frame(data: Any) -> bool:
    return (
        is_instance_of(data, "pandas", "DataFrame")
        or is_instance_of(data, "polars", "DataFrame", "LazyFrame")
        or is_instance_of(data, "pyarrow", "Table", "RecordBatch")
    )


def _is_arrow_stream(data: Any) -> bool:
    if is_instance_of(data, "pyarrow.dataset", "Dataset", "Scanner"):
        return True
    # The class is asked, since an instance may offer its columns as attributes. A series has a dtype.
    return hasattr(type(data), "__arrow_c_stream__") and not hasattr(type(data), "dtype")


def _is_file_object(data: Any) -> bool:
    return callable(getattr(data, "read", None))


def is_path_list(data: Any) -> bool:
    """Return False for other lists of strings, which are usually a row that was passed as a table."""
    if not isinstance(data, list | tuple) or not all(isinstance(item, str | os.PathLike) for item in data):
        return False
    return any(
        isinstance(item, os.PathLike) or _PATH_PATTERN.search(item) or (item and os.path.exists(item))  # noqa: PTH110
        for item in data
    )


def _resolve_path_list(source: Source) -> ResolvedFiles:
    from clearwood.io.file_table import resolve_files

    resolved = ResolvedFiles("the list of files")
    for path in source.path:
        resolved.files += resolve_files(
            replace(source, path=path).resolve_path(), resolved.warnings, resolved.resources
        )
    return resolved
