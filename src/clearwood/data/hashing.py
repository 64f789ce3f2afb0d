"""A hash of each row's values, which replaces a random number wherever row order must not matter."""

import hashlib
import json
from itertools import compress
from typing import NamedTuple

import numpy as np

from clearwood.data.column_views import (
    TILE_ROWS,
    ColumnViews,
    KeyTile,
    convert_integer_key_to_float,
    convert_key_to_float_bits,
    is_float_type,
    load_keys,
    make_key_tile,
)
from clearwood.data.matching import MISSING_CODE
from clearwood.data.schema import Schema
from clearwood.data.table import TrainingData
from clearwood.data.values import is_all_text, to_text
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel
from clearwood.utils.threads import Threads

_TASK_ELEMENTS = 2**19
_MULTIPLIER = 0x2545_F491_4F6C_DD1D


class RowHashes(NamedTuple):
    hashes: Array  # uint64 (rows,)
    non_null_columns: frozenset[int]  # the indices of the columns that have no missing value


def hash_rows(training_data: TrainingData, threads: Threads) -> Array:
    """Return a uint64 hash of each row's values, class and relative weight, if any.

    3, 3.0 and float32(3) have the same hash.
    """
    return compute_row_hashes(training_data, threads).hashes


def compute_row_hashes(training_data: TrainingData, threads: Threads) -> RowHashes:
    """Return the result of `hash_rows`, with the columns in which the same pass found no missing value."""
    table = training_data.table
    indices = sorted(table.columns)
    columns = [table.columns[index] for index in indices]
    are_codes = np.array(
        [table.schema.columns[index].column_type == "category" for index in indices] + [False]
    )
    if training_data.relative_count_per_row:
        columns.append(training_data.weights)
    column_views = ColumnViews(columns)
    task_rows = max(_TASK_ELEMENTS // max(len(columns), 1), TILE_ROWS)
    hashes = np.empty(table.n_rows, np.uint64)
    have_nulls = np.zeros(len(columns), np.bool_)  # Threads can share it, as they only write True.

    def hash_range(_: int, start: int) -> None:
        rows = slice(start, start + task_rows)
        hashes[rows] = training_data.labels[rows]
        _update_hashes(column_views.views, are_codes, start, make_key_tile(), hashes[rows], have_nulls)

    threads.run(hash_range, range(0, table.n_rows, task_rows), table.n_rows * len(columns))
    return RowHashes(hashes, frozenset(compress(indices, (~have_nulls).tolist())))


@kernel
def _update_hashes(
    views: Array, are_codes: Array, first_row: int, tile: KeyTile, hashes: Array, have_nulls: Array
) -> None:
    """Mix the rows of `views`, COLUMN_VIEW (columns,), from `first_row` into `hashes`: uint64 (rows,).

    Set `have_nulls` for each column with a missing value. It and `are_codes` are bool (columns,).
    """
    keys, null_mask = tile
    for start in range(0, len(hashes), TILE_ROWS):
        tile_hashes = hashes[start : start + TILE_ROWS]
        for column in range(len(views)):
            view = views[column]
            n_rows = len(tile_hashes)
            has_missing = load_keys(view, first_row + start, n_rows, tile)
            if not have_nulls[column]:
                has_missing_code = False
                for row in range(n_rows if are_codes[column] else 0):
                    has_missing_code |= keys[row] == MISSING_CODE
                if has_missing or has_missing_code:
                    have_nulls[column] = True
            value_type = view["value_type"]
            if is_float_type(value_type):
                for row in range(n_rows):
                    keys[row] = convert_key_to_float_bits(keys[row])
            else:
                for row in range(n_rows):
                    value = convert_integer_key_to_float(keys[row], value_type)
                    if abs(value) >= 2**53 and not (has_missing and null_mask[row]):
                        tile_hashes[row] += np.uint64(
                            keys[row] & 0xFFF
                        )  # The float may have lost these bits.
                    keys[row] = np.float64(value).view(np.int64)
            for row in range(n_rows if has_missing else 0):
                keys[row] += (1 - keys[row]) * null_mask[row]  # 1 if missing, without a branch
            for row in range(n_rows):
                mixed = (tile_hashes[row] + np.uint64(_MULTIPLIER)) * np.uint64(_MULTIPLIER) ^ np.uint64(
                    keys[row]
                )
                mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(_MULTIPLIER)
                tile_hashes[row] = mixed ^ mixed >> np.uint64(29)


def sum_hashes(hashes: Array, weights: Array) -> int:
    """Return the weighted sum of `hashes`, which is additive over batches. Weight 2 counts as two rows."""
    return int((hashes * weights.astype(np.uint64) if len(weights) else hashes).sum())


def compute_fingerprint(schema: Schema, total: int) -> str:
    """Return a table's fingerprint from `total`, the sum of its row hashes.

    It detects an accidental change, but is not cryptographically secure.
    """
    columns = [
        (
            column.name,
            column.column_type,
            column.categories if is_all_text(column.categories) else list(map(to_text, column.categories)),
        )
        for column in (*schema.columns, schema.target)
    ]
    return hashlib.sha256(json.dumps([columns, total % 2**64]).encode()).hexdigest()[:16]
