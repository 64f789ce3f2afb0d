"""Encoding a table in memory as records, by maps that are built from a sample of it."""

import numpy as np

from clearwood.data.column_views import TILE_ROWS, ColumnViews
from clearwood.data.table import EncodedTable, TrainingData
from clearwood.learners.batch.binned.code_maps import CodeMaps, build_code_maps
from clearwood.learners.batch.binned.records import (
    RecordFormat,
    RowBlock,
    make_record_format,
    make_row_block,
    write_records,
)
from clearwood.learners.batch.sorting import compute_non_null_keys, factorize_values
from clearwood.learners.batch.splits import MAX_FEW_VALUES
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

_TASK_VALUES = 2**19


def encode_table(
    data: TrainingData, column_views: ColumnViews, sample_rows: int, threads: Threads
) -> tuple[CodeMaps, RowBlock]:
    """Build maps from `sample_rows` rows of `data`, and return them with the records of all rows."""
    table = data.table
    dtypes = {column: values.dtype for column, values in table.columns.items()}
    samples, distinct_keys = _sample_keys(table, sample_rows)
    maps = build_code_maps(table.schema, dtypes, samples, distinct_keys)
    block = allocate_block(table.n_rows, make_record_format(maps, len(data.weights) > 0), column_views)
    incomplete_columns = encode_rows(data, maps, block, threads)
    if incomplete_columns:
        # The sample missed some rare values of a column that seemed to have few.
        columns = [table.columns[column] for column in incomplete_columns]
        results = threads.map(factorize_values, columns, table.n_rows)
        for column, factorized in zip(incomplete_columns, results, strict=True):
            if factorized is None:
                del distinct_keys[column]
            else:
                distinct_keys[column] = factorized[1]
        maps = build_code_maps(table.schema, dtypes, samples, distinct_keys)
        encode_rows(data, maps, block, threads, incomplete_columns)
    return maps, block


def _sample_keys(table: EncodedTable, sample_rows: int) -> tuple[dict[int, Array], dict[int, Array]]:
    """Return each numeric column's sorted keys in a sample, and its distinct ones if they are few."""
    rows: Array | slice = slice(None)
    if sample_rows < table.n_rows:
        rows = np.sort(np.random.default_rng(0).integers(0, table.n_rows, sample_rows))
    samples = {}
    distinct_keys = {}
    for column, values in table.columns.items():
        if table.schema.columns[column].column_type == "category":
            continue
        keys = samples[column] = np.sort(compute_non_null_keys(values[rows]))
        is_new = keys[1:] != keys[:-1]
        if np.count_nonzero(is_new) < MAX_FEW_VALUES:
            distinct_keys[column] = np.concatenate((keys[:1], keys[1:][is_new]))
    return samples, distinct_keys


def allocate_block(n_rows: int, record_format: RecordFormat, column_views: ColumnViews) -> RowBlock:
    words = np.empty((n_rows, record_format.n_words), np.int64)
    return make_row_block(words, column_views.views, record_format)


def encode_rows(
    data: TrainingData, maps: CodeMaps, block: RowBlock, threads: Threads, columns: list[int] | None = None
) -> list[int]:
    """Write the records of `data`, or only `columns` of them. Return those with unknown values."""
    all_columns = maps.attributes["column"]
    indices = (
        np.arange(len(all_columns)) if columns is None else np.flatnonzero(np.isin(all_columns, columns))
    )
    is_unknown = np.zeros(len(all_columns), np.bool_)
    task_rows = max(_TASK_VALUES // max(len(indices), 1), TILE_ROWS)

    def encode_range(_: int, start: int) -> None:
        write_records(data, slice(start, start + task_rows), indices, maps, block, is_unknown)

    threads.run(encode_range, range(0, data.table.n_rows, task_rows), data.table.n_rows * len(indices))
    return all_columns[is_unknown].tolist()
