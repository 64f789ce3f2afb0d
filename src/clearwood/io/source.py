"""`Source`: the location of a table, and the user's options for reading it."""

import codecs
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, get_args

from clearwood.data.metadata import DateOrder, DecimalMark
from clearwood.exceptions import InputError, suggest_choice
from clearwood.io.database_uris import is_database_uri, remove_uri_secrets
from clearwood.utils.redaction import redact_secrets
from clearwood.utils.stores.options import StorageOptions
from clearwood.utils.stores.paths import AnyPath, to_path

BadRows = Literal["error", "skip", "pad"]

_SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}


@dataclass(frozen=True)
class Source:
    """A table, with options for reading it.

    Every method that takes `X` accepts a `Source`. An option that is None is detected from the data.

    Parameters
    ----------
    path : str, path-like or table
        A file, a directory, a glob or a Delta table, local or at s3://, gs:// or az://, or "-" for standard
        input. It can also be a list of paths, an open file, a database (see `query`), an Arrow stream, or a
        table in memory. To the last three, only `decimal`, `date_order`, `missing`, `schema` and
        `date_format` apply.
    separator : str, default=None
        The field delimiter: one character, or "comma", "semicolon", "tab", "pipe" or "space".
    header : bool, default=None
        Whether the first row holds the column names. Without a header, the names are x0, x1 and so on.
    skip_rows : int, default=None
        The number of lines above the table.
    encoding : str, default=None
        The text encoding, such as "utf-8" or "cp1252".
    sheet : str or int, default=None
        The name or position of a workbook's sheet. By default, the sheet that has the required columns, or
        else the largest.
    decimal : {"point", "comma"}, default=None
        The decimal mark.
    date_order : {"day-first", "month-first", "year-first"}, default=None
        The order of the fields in a date such as 01/02/2024.
    missing : list of str, default=None
        Additional missing-value markers, such as "-999". A model stores them, and applies them to every
        input.
    bad_rows : {"error", "skip", "pad"}, default=None
        How to handle a row with too few or too many fields. "pad" fills a short row with missing values.
        None means "error".
    schema : str or path-like, default=None
        A schema file, as `clearwood inspect -o` writes.
    date_format : str, default=None
        A strptime pattern, such as "%Y%m%d", for dates in a format that is not recognized.
    storage_options : dict, default=None
        The credentials and settings of an object store, such as {"aws_region": "eu-west-1"}. They take
        precedence over the store's environment variables. A repr or a pickle leaves out the secrets.
    query : str, default=None
        A SELECT statement to run on `path`, which is then a postgresql://, sqlite:/// or duckdb:/// URI, a
        SQLite or DuckDB file, or an ADBC or DB-API connection. Each call that reads the source runs it once.

    See Also
    --------
    read_table : Read a source as a Polars frame.

    Examples
    --------
    >>> import clearwood as cw
    >>> table = {"income": [20, 80, -999] * 20, "risk": ["high", "low", "high"] * 20}
    >>> tree = cw.TreeClassifier().fit(cw.Source(table, missing=["-999"]), "risk")
    >>> tree.predict({"income": [90, -999, None]}).tolist()
    ['low', 'high', 'high']
    """

    path: Any
    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    missing: Sequence[str] | None = None
    bad_rows: BadRows | None = None
    schema: str | os.PathLike[str] | None = None
    date_format: str | None = None
    storage_options: Mapping[str, Any] | None = None
    query: str | None = None

    def __repr__(self) -> str:
        options = self.__getstate__()
        path = options.pop("path")
        arguments = [f"{name}={value!r}" for name, value in options.items() if value is not None]
        return redact_secrets(f"Source({', '.join([repr(path), *arguments])})")

    def __getstate__(self) -> dict[str, Any]:
        """Leave the password of a database out of a pickle and of the repr."""
        return vars(self) | ({"path": remove_uri_secrets(self.path)} if is_database_uri(self.path) else {})

    def __deepcopy__(self, _: object) -> Source:
        """Keep the password. A source is immutable, so it needs no copy."""
        return self

    def __post_init__(self) -> None:
        if self.storage_options is not None:
            object.__setattr__(self, "storage_options", StorageOptions(self.storage_options))
        for name, allowed in (("decimal", DecimalMark), ("date_order", DateOrder), ("bad_rows", BadRows)):
            value = getattr(self, name)
            if value is not None and value not in get_args(allowed):
                raise InputError(f"{name} cannot be {value!r}. {suggest_choice(value, get_args(allowed))}")
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(str(self.separator), str(self.separator))
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
                raise InputError(
                    "The separator must be one character, or comma, semicolon, tab, pipe or space; "
                    f"got {separator!r}."
                )
            object.__setattr__(self, "separator", separator)
        if self.skip_rows is not None and not (isinstance(self.skip_rows, Integral) and self.skip_rows >= 0):
            raise InputError(f"skip_rows must be an integer, at least 0; got {self.skip_rows!r}.")
        if self.header not in (None, True, False):
            raise InputError(f"header must be true or false; got {self.header!r}.")
        if self.missing is not None:
            values = self.missing if isinstance(self.missing, list | tuple | set) else [self.missing]
            object.__setattr__(self, "missing", tuple(str(value).strip() for value in values))
        if self.date_format is not None and "%" not in str(self.date_format):
            raise InputError(
                f"date_format must be a strptime pattern such as '%Y%m%d'; got {self.date_format!r}."
            )
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
                codecs.getincrementaldecoder(self.encoding)
            except LookupError, TypeError:
                raise InputError(
                    f"{self.encoding!r} is not a known encoding. Try utf-8, utf-16 or cp1252."
                ) from None

    @property
    def is_file(self) -> bool:
        return isinstance(self.path, str | os.PathLike) and self.query is None

    def resolve_path(self) -> AnyPath:
        """Return `path` as a local path, or as a path in a store that has `storage_options`."""
        return to_path(self.path, self.storage_options)

    def get_options(self) -> dict[str, Any]:
        """Return the options that were set, as the [file] table of a schema file holds them."""
        return {name: value for name in OPTION_NAMES if (value := getattr(self, name)) is not None}

    def with_defaults(self, options: dict[str, Any]) -> Source:
        return replace(self, **(options | self.get_options())) if options else self


OPTION_NAMES = [
    field.name for field in fields(Source) if field.name not in ("path", "schema", "storage_options", "query")
]


def to_source(data: Any) -> Source:
    return data if isinstance(data, Source) else Source(data)


def get_file_name(source: Source) -> str | None:
    """Return the last component of the path, which reveals none of the user's directories, or None."""
    return Path(source.path).name if source.is_file else None
