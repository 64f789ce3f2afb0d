"""A file as typed Polars frames, with the values that training would see."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from clearwood.data.arrays import DictionaryArray, TextArray, compute_null_mask
from clearwood.data.batch import Batch
from clearwood.data.conversion import to_dictionary_array
from clearwood.data.encoding import encode_column, find_null_sentinels
from clearwood.data.inference import SchemaInferrer, find_value_type
from clearwood.data.matching import MISSING_CODE
from clearwood.data.names import is_unnamed_index
from clearwood.data.parser import ColumnParser
from clearwood.data.schema import Column
from clearwood.data.statistics import ScanPlan, TableStatistics
from clearwood.data.text_statistics import ValueType
from clearwood.data.values import NULL_TOKENS
from clearwood.exceptions import InputError
from clearwood.io.dataset import Dataset, get_named_column, open_dataset
from clearwood.io.formats.base import FileBatch
from clearwood.io.scanning import MAX_COUNT_BYTES, scan_all_columns, scan_until_complete
from clearwood.io.source import Source
from clearwood.io.table import ReadRequest
from clearwood.utils.messages import WarningCollector
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads, resolve_thread_count


def open_file_dataset(data: Any, *args: Any) -> Dataset:
    dataset = open_dataset(data, *args)
    if not dataset.source.is_file:
        raise InputError(
            "Expected a path, an open file, a query or a stream. For a table in memory, use its own library."
        )
    return dataset


class FrameConverter:
    """Converts the batches of a scanned dataset, so that each column has one dtype in all of them."""

    def __init__(self, dataset: Dataset, statistics: TableStatistics, columns: list[Column]) -> None:
        self.dataset = dataset
        self.statistics = statistics
        self.columns = columns
        self.parser = ColumnParser(dataset.metadata.options, WarningCollector())

    def iter_frames(self) -> Iterator[pl.DataFrame]:
        """Read the dataset again, in bounded batches."""

        def get_dtype_hint(name: str) -> np.dtype | None:
            column = self.statistics.columns.get(name)
            return column.get_dtype_hint() if column else None

        for batch in self.dataset.table.iter_batches(ReadRequest(get_dtype_hint=get_dtype_hint)):
            yield self.to_frame(batch, batch)

    def to_frame(self, source_batch: Batch | None, parsed_batch: Batch) -> pl.DataFrame:
        """Convert `source_batch`. `parsed_batch` has the same rows, with some columns already parsed."""
        assert source_batch is None or isinstance(source_batch, FileBatch)
        return pl.DataFrame(
            [self._convert(column, source_batch, parsed_batch).alias(column.name) for column in self.columns]
        )

    def _convert(self, column: Column, source_batch: FileBatch | None, parsed_batch: Batch) -> pl.Series:
        name = column.name
        statistics = self.statistics.columns.get(name)

        def get_source_series() -> pl.Series:
            if source_batch is None:
                return pl.Series([None] * parsed_batch.n_rows, dtype=pl.String)
            return source_batch.get_series(name)

        if statistics is None or statistics.is_nested:
            return get_source_series()
        if column.is_id:
            return _trim_ids(get_source_series(), column)
        if column.is_categorical:
            if (
                statistics.is_declared_categorical
                and not column.null_values
                and not self.dataset.table.is_text
            ):
                return get_source_series()
            array = to_dictionary_array(get_named_column(parsed_batch, name))
            if self.dataset.table.is_text and _has_only_exact_categories(array, column):
                source_series = get_source_series()
                if source_series.dtype == pl.String:
                    return source_series
            return _decode_categories(array, column)
        value_type = find_value_type(name, statistics)
        if value_type is None:
            series = get_source_series().clear(parsed_batch.n_rows)
            return series.cast(pl.Float64) if self.dataset.table.is_text else series
        series = get_source_series() if statistics.text is None else self._parse(column, parsed_batch)
        if statistics.text is not None or len({item.dtype for item in statistics.value_types}) > 1:
            series = series.cast(_to_polars_dtype(value_type))
        if not find_null_sentinels(column):
            return series
        encoded = encode_column(self.parser.parse(TextArray(series), column, str), column)
        return series.scatter(np.flatnonzero(compute_null_mask(encoded)), None)

    def _parse(self, column: Column, batch: Batch) -> pl.Series:
        array = get_named_column(batch, column.name)
        if isinstance(array, DictionaryArray):
            texts = pl.Series([*array.categories, None], dtype=pl.String)
            return self.parser.parse_series(TextArray(texts), column)[0].gather(array.indices)
        assert isinstance(array, TextArray)
        return mask_nans(self.parser.parse_series(array, column)[0])


def mask_nans(series: pl.Series) -> pl.Series:
    """Replace NaN with null. A sum finds out whether there is any much faster than the replacement does."""
    return series.fill_nan(None) if series.dtype.is_float() and math.isnan(series.sum()) else series


def _trim_ids(series: pl.Series, column: Column) -> pl.Series:
    if series.dtype != pl.String:
        return series
    trimmed = series.str.strip_chars()
    return trimmed.set(trimmed.is_in([*NULL_TOKENS, *column.null_values]).fill_null(False), None)


def _has_only_exact_categories(array: DictionaryArray, column: Column) -> bool:
    """Return True if no value of `array` is trimmed, merged, converted or missing in `column`."""
    categories = [None, *column.categories, None]
    codes = column.matcher.get_codes(array.categories)
    return bool(codes) and all(
        type(value) is str and categories[code] == value
        for value, code in zip(array.categories, codes, strict=True)
    )


def _decode_categories(array: DictionaryArray, column: Column) -> pl.Series:
    codes = np.array([*column.matcher.get_codes(array.categories), MISSING_CODE], np.uint32)
    categories = pl.Series([None, *column.categories, None])
    return (categories if column.categories else categories.cast(pl.String)).gather(
        array.map_categories(codes)
    )


def _to_polars_dtype(value_type: ValueType) -> pl.DataType:
    if value_type.column_type == "number":
        return pl.Series(np.empty(0, value_type.dtype)).dtype
    time_unit: Any = value_type.time_unit
    if value_type.column_type == "datetime":
        return pl.Datetime(time_unit, "UTC" if value_type.is_utc else None)
    if value_type.column_type == "date":
        return pl.Date()
    return pl.Time() if value_type.column_type == "time" else pl.Duration(time_unit)


def scan_for_frames(dataset: Dataset, progress: Progress) -> FrameConverter:
    """Scan `dataset` in bounded memory, and report what was skipped or assumed."""
    with Threads(resolve_thread_count(None)) as threads:
        statistics = scan_until_complete(
            lambda plan: scan_all_columns(dataset, plan, threads, progress),
            ScanPlan(max_count_bytes=MAX_COUNT_BYTES),
        )
    return _make_converter(dataset, statistics, progress)


def _make_converter(dataset: Dataset, statistics: TableStatistics, progress: Progress) -> FrameConverter:
    inferrer = SchemaInferrer(statistics)
    names = [name for name in dataset.names if not is_unnamed_index(name)]
    columns = [column for column in inferrer.infer_columns(names) if not is_unnamed_index(column.name)]
    dataset.warnings.report(progress)
    statistics.warnings.report(progress)
    inferrer.report(progress, includes_exclusions=False)
    return FrameConverter(dataset, statistics, columns)


def read_table(path: Any, **options: Any) -> pl.DataFrame:
    """Read a file, a glob or a directory as a typed Polars frame, as training would read it.

    Parameters
    ----------
    path : str, path-like or Source
        A file, a directory, a glob, or "-" for standard input. The format is detected from the content.
        It can also be a list of paths, an open file, an Arrow stream, or a database with the option `query`.
    **options
        Parameters of `Source`, such as `separator`, `encoding` or `missing`. They override those of `path`.

    Returns
    -------
    polars.DataFrame
        All rows, with each column's type inferred from all its values.

    Raises
    ------
    InputError
        If the file cannot be read, or a value is invalid or ambiguous.

    Warns
    -----
    DataNotice
        For rows that were skipped, and for values that were merged or read as missing.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import clearwood as cw
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "sales.csv")
    ...     _ = path.write_text("day;price\\n31.01.2024;1.234,5\\n01.02.2024;99,9\\n")
    ...     frame = cw.read_table(path)
    >>> frame.rows()
    [(datetime.date(2024, 1, 31), 1234.5), (datetime.date(2024, 2, 1), 99.9)]
    """
    source = replace(path, **options) if isinstance(path, Source) else Source(path, **options)
    with open_file_dataset(source) as dataset:
        return read_frame(dataset, Progress())


def read_frame(dataset: Dataset, progress: Progress, drops_ignored: bool = True) -> pl.DataFrame:
    """Return all rows. With `drops_ignored`, the columns that a schema file ignores are dropped."""
    batches: list[tuple[Batch, Batch]] = []
    with Threads(resolve_thread_count(None)) as threads:

        def scan(plan: ScanPlan) -> TableStatistics:
            batches.clear()
            return scan_all_columns(dataset, plan, threads, progress, lambda *pair: batches.append(pair))

        converter = _make_converter(dataset, scan_until_complete(scan, ScanPlan()), progress)
    frames = [converter.to_frame(*batches.pop(0)) for _ in range(len(batches))]
    if not frames:
        frames = [converter.to_frame(None, FileBatch([], [], "", range(0)))]
    frame = pl.concat(frames, how="vertical_relaxed")
    ignored = [name for name, entry in dataset.schema_file.columns.items() if entry.column_type == "ignored"]
    if ignored and drops_ignored:
        return frame.drop(pl.selectors.by_name(ignored, require_all=False))
    return frame
