"""Writing a table batch by batch, atomically, as CSV or Parquet."""

import gzip
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, cast

import polars as pl

from clearwood.exceptions import InputError
from clearwood.utils.files import atomic_write
from clearwood.utils.stores.paths import AnyPath

# A spreadsheet runs a cell that starts like this, unless it is just a number or a sign.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^ *[+-]([0-9][0-9.,]*|\.[0-9]+)?([eE][+-]?[0-9]+)? *$"
_UNSUPPORTED_SUFFIXES = re.compile(
    r"\.(xlsx?|ods|json|jsonl|ndjson|arrow|feather|ipc|arff|sas7bdat|xpt|dta|z?sav|zip|zst|bz2|xz)(\.gz)?$|\.(parquet|pq)\.gz$",
    re.IGNORECASE,
)


def is_parquet(path: AnyPath | None) -> bool:
    return path is not None and path.suffix.lower() in (".parquet", ".pq")


def check_format(path: AnyPath) -> None:
    if match := _UNSUPPORTED_SUFFIXES.search(path.name):
        raise InputError(f"Tables are written as .csv, .tsv, .csv.gz or .parquet, not as {match[0]}.")


def write_table(batches: Iterable[pl.DataFrame], path: AnyPath | None) -> None:
    """Write Parquet if the suffix says so, and otherwise CSV. No path, or "-", means standard output."""
    write_tables([(batches, path)])


def write_tables(tables: Iterable[tuple[Iterable[pl.DataFrame], AnyPath | None]]) -> None:
    """As `write_table`, but no file is replaced until all of them have been written."""
    with ExitStack() as stack:
        for batches, path in tables:
            if path is None or str(path) == "-":
                write_csv(batches, sys.stdout.buffer, ",")
                continue
            check_format(path)
            stream = stack.enter_context(atomic_write(path))
            _write_by_suffix(batches, path, stream)
            stream.flush()


def _write_by_suffix(batches: Iterable[pl.DataFrame], path: AnyPath, stream: IO[bytes]) -> None:
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]]
    separator = "\t" if ".tsv" in suffixes else ","
    if is_parquet(path):
        _write_parquet(iter(batches), stream)
    elif path.suffix.lower() == ".gz":
        with gzip.GzipFile(filename="", mode="wb", compresslevel=4, fileobj=stream, mtime=0) as archive:
            write_csv(batches, cast(IO[bytes], archive), separator)
    else:
        write_csv(batches, stream, separator)


def _escape_formula(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    return pl.when(is_formula).then("'" + text).otherwise(text)


def write_csv(
    batches: Iterable[pl.DataFrame], stream: IO[bytes], separator: str, with_header: bool = True
) -> None:
    for batch_index, batch in enumerate(batches):
        for name, dtype in batch.schema.items():
            if dtype.is_nested() or dtype in (pl.Duration, pl.Binary):
                raise InputError(
                    f"CSV cannot hold the column {name!r}, of {dtype}. Write to a .parquet file."
                )
        if batch_index == 0 and with_header:
            names = pl.Series(batch.columns).to_frame().select(_escape_formula(pl.first())).to_series()
            header = pl.DataFrame([names.to_list()], orient="row")
            stream.write(header.write_csv(include_header=False, separator=separator).encode())
        text_names = [
            name for name, dtype in batch.schema.items() if dtype in (pl.String, pl.Categorical, pl.Enum)
        ]
        batch = batch.with_columns(
            _escape_formula(pl.nth(batch.get_column_index(name)).cast(pl.String)).alias(name)
            for name in text_names
        )
        stream.write(batch.write_csv(include_header=False, separator=separator).encode())
    stream.flush()


def _write_parquet(batches: Iterator[pl.DataFrame], stream: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    first = next(batches).to_arrow()
    # Dictionaries only slow down the writing of floats.
    dictionary_names = [field.name for field in first.schema if field.type not in ("float", "double")]
    with pq.ParquetWriter(
        stream, first.schema, compression="zstd", use_dictionary=dictionary_names, write_page_checksum=True
    ) as writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch.to_arrow().cast(first.schema))
