"""Rows as records of 16-bit fields: a row index, a class label, the attributes' codes and any weight.

The records are divided into parts. Within a part, a node's records are contiguous.
"""

from typing import NamedTuple

import numpy as np

from clearwood.data.column_views import TILE_ROWS, KeyTile, load_keys, make_key_tile
from clearwood.data.table import TrainingData
from clearwood.learners.batch.binned.code_maps import MAX_CODE, CodeMaps, encode_keys
from clearwood.utils.arithmetic import ceil_divide
from clearwood.utils.arrays import Array, Integer, to_unsigned
from clearwood.utils.jit import inlined, kernel

LABEL_FIELD = 2  # The row index has fields 0 and 1.
_FIELDS_PER_WORD = 4


class RecordFormat(NamedTuple):
    # int64 (attributes + 1,): attribute i has the fields from field_starts[i]. Over 16 bits, it has two.
    field_starts: Array
    n_words: int
    is_weighted: bool  # The weight is the last word.


class RowBlock(NamedTuple):
    """Some rows: their records, and their original values."""

    fields: Array  # uint16 (rows, fields)
    words: Array  # int64 (rows, words): the same memory
    views: Array  # COLUMN_VIEW (attributes,)
    record_format: RecordFormat


def make_record_format(maps: CodeMaps, is_weighted: bool) -> RecordFormat:
    field_counts = 1 + (maps.attributes["n_codes"] > MAX_CODE + 1)
    field_starts = np.cumsum([LABEL_FIELD + 1, *field_counts])
    n_words = ceil_divide(int(field_starts[-1]), _FIELDS_PER_WORD) + is_weighted
    return RecordFormat(field_starts, n_words, is_weighted)


def make_row_block(words: Array, views: Array, record_format: RecordFormat) -> RowBlock:
    return RowBlock(words.view(np.uint16), words, views, record_format)


def write_records(
    data: TrainingData, rows: slice, indices: Array, maps: CodeMaps, block: RowBlock, is_unknown: Array
) -> None:
    """Encode `rows` of `data` for the attributes `indices`.

    Set `is_unknown`, bool (attributes,), where a dictionary lacks a value.
    """
    labels = np.ascontiguousarray(data.labels[rows], np.uint16)
    _write_records(
        labels, rows.start, indices, maps, block, make_key_tile(), np.empty(TILE_ROWS, np.int32), is_unknown
    )
    if block.record_format.is_weighted:
        block.words[rows, -1] = data.weights[rows] if len(data.weights) else 1


@kernel
def _write_records(
    labels: Array,
    first_row: int,
    indices: Array,
    maps: CodeMaps,
    block: RowBlock,
    tile: KeyTile,
    codes: Array,
    is_unknown: Array,
) -> None:
    """Write a record for each of `labels`, uint16, from `first_row`. `codes` is int32 (TILE_ROWS,)."""
    null_mask = tile.null_mask
    for start in range(0, len(labels), TILE_ROWS):
        tile_labels = labels[start : start + TILE_ROWS]
        n_rows = len(tile_labels)
        tile_start = first_row + start
        fields = block.fields[tile_start : tile_start + n_rows]
        for row in range(n_rows):
            fields[row, 0] = (tile_start + row) & MAX_CODE
            fields[row, 1] = (tile_start + row) >> 16
            fields[row, LABEL_FIELD] = tile_labels[row]
        for index in indices:
            has_missing = load_keys(block.views[index], tile_start, n_rows, tile)
            encode_keys(tile.keys[:n_rows], index, maps, codes)
            n_missing = 0
            for row in range(n_rows if has_missing else 0):
                codes[row] *= not null_mask[row]
                n_missing += null_mask[row]
            if maps.attributes[index]["is_ordered"] and not maps.attributes[index]["is_binned"]:
                n_zeros = np.int32(0)
                for row in range(n_rows):
                    n_zeros = np.int32(n_zeros + (codes[row] == 0))
                if n_zeros > n_missing:
                    is_unknown[index] = True
            field, is_wide = get_code_field(block, index)
            for half in range(1 + is_wide):
                target = fields[:, field + to_unsigned(half)]
                source = codes.view(np.uint16)[half::2]
                for row in range(n_rows):
                    target[row] = source[row]


@inlined
def get_code_field(block: RowBlock, attribute_index: int) -> tuple[np.uint64, bool]:
    """Return the first field of an attribute's code, and whether it has a second."""
    field_starts = block.record_format.field_starts
    field = field_starts[attribute_index]
    return to_unsigned(field), field_starts[attribute_index + 1] > field + 1


@inlined
def read_code(fields: Array, record: Integer, field: np.uint64, is_wide: bool) -> int:
    code = int(fields[to_unsigned(record), field])
    return code | int(fields[to_unsigned(record), field + to_unsigned(1)]) << 16 if is_wide else code


@inlined
def read_row_index(fields: Array, record: Integer) -> int:
    return int(fields[to_unsigned(record), 0]) | int(fields[to_unsigned(record), 1]) << 16


def read_row_indices(words: Array) -> Array:
    return words.view(np.uint32)[:, 0]


@inlined
def read_weight(block: RowBlock, record: Integer) -> int:
    record_format = block.record_format
    return block.words[to_unsigned(record), record_format.n_words - 1] if record_format.is_weighted else 1
