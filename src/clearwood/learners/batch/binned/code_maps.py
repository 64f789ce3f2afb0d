"""Monotone maps from a column's values to 16-bit codes. Code 0 is the missing value.

An attribute is a column that splits may use. A categorical attribute keeps its codes, and one with few values
has a code for each. Any other attribute is binned: its codes follow the distribution of a sample. That map
affects the speed, but never the tree.
"""

import math
from typing import NamedTuple

import numpy as np

from clearwood.data.column_views import convert_key_to_float_bits
from clearwood.data.schema import Schema
from clearwood.learners.batch.splits import MAX_FEW_VALUES
from clearwood.utils.arrays import Array, Record, to_unsigned
from clearwood.utils.jit import inlined, kernel, subroutine

MAX_CODE = 2**16 - 1
MAX_FREQUENT_VALUES = 8
# A value is frequent if it fills this fraction of the sample.
_MIN_FREQUENT_FRACTION = 1 / 64

# A value's position is its signed distance from the center, on the logarithmic scale of float32 bits.
# The high bits select a cell, which has a range of codes, and the low bits interpolate in it.
_MIN_DISTANCE = np.float32(2.0**-16)
_MAX_DISTANCE = 2.0**16 - 1
_MIN_DISTANCE_BITS = int(_MIN_DISTANCE.view(np.int32))
_CENTER_POSITION = 2**28
_FRACTION_BITS = 19
_N_CELLS = 2 * _CENTER_POSITION >> _FRACTION_BITS

# If this fraction of the sample is in crowded codes, as with distant clusters, positions come from a
# slower binary search among quantiles.
_MAX_CROWDED_FRACTION = 1 / 16
# A code is crowded beyond this fraction of the sample.
_MAX_CODE_FRACTION = 1 / 256
_MIN_CROWDED_KEYS = 8
_QUANTILE_BITS = 7
_N_QUANTILES = 1 << _QUANTILE_BITS
_POSITIONS_PER_QUANTILE = 2 * _CENTER_POSITION >> _QUANTILE_BITS

_HASH_BITS = 11
_TABLE_SIZE = 1 << _HASH_BITS
_HASH_FACTOR = 0x61C8_8646_80B5_83EB

ATTRIBUTE = np.dtype(
    [
        ("column", "i8"),
        ("n_codes", "i8"),
        ("n_keys", "i8"),  # the length of its row of `CodeMaps.keys`
        ("center", "i8"),  # the key of the sample's median
        ("scale", "f8"),  # the reciprocal of the sample's interquartile range
        ("is_ordered", "?"),
        ("is_binned", "?"),
        ("is_float", "?"),
        ("uses_quantiles", "?"),
    ],
    align=True,
)


class CodeMaps(NamedTuple):
    attributes: Array  # ATTRIBUTE (attributes,), in ascending order of column
    # int64 (attributes, MAX_FEW_VALUES): all distinct keys or, if binned, the frequent keys and any quantiles
    keys: Array
    # uint16 (attributes, _TABLE_SIZE): each cell's first code if binned, or else a hash table of codes
    tables: Array
    # int64 (attributes, MAX_FREQUENT_VALUES, 2): a frequent key's code, and the distance to any other code
    frequent_codes: Array


def build_code_maps(
    schema: Schema, dtypes: dict[int, np.dtype], samples: dict[int, Array], distinct_keys: dict[int, Array]
) -> CodeMaps:
    """Return the maps of the columns in `dtypes`, in that order.

    A numeric column is in `distinct_keys` if it has few values. If not, `samples` has sorted keys of it.
    """
    n_attributes = len(dtypes)
    maps = CodeMaps(
        attributes=np.zeros(n_attributes, ATTRIBUTE),
        keys=np.zeros((n_attributes, MAX_FEW_VALUES), np.int64),
        tables=np.zeros((n_attributes, _TABLE_SIZE), np.uint16),
        frequent_codes=np.zeros((n_attributes, MAX_FREQUENT_VALUES, 2), np.int64),
    )
    maps.attributes["column"] = list(dtypes)
    maps.attributes["is_float"] = [dtype.kind == "f" for dtype in dtypes.values()]
    for index, column in enumerate(dtypes):
        if schema.columns[column].column_type == "category":
            maps.attributes["n_codes"][index] = schema.columns[column].unseen_code
        elif column in distinct_keys:
            _build_dictionary(distinct_keys[column], index, maps)
        else:
            sample = samples[column].copy()
            _build_binned_map(sample, index, np.empty(len(sample), np.int32), maps)
    return maps


def flag_many_valued_columns(maps: CodeMaps, n_columns: int) -> Array:
    """Return `SplitCriterion.has_many_values`."""
    has_many_values = np.zeros(n_columns, np.bool_)
    has_many_values[maps.attributes["column"]] = maps.attributes["is_binned"]
    return has_many_values


def count_unbinned_codes(maps: CodeMaps) -> int:
    """Return the most codes of an attribute that is not binned, or 0 if all are."""
    n_codes = maps.attributes["n_codes"][~maps.attributes["is_binned"]]
    return int(n_codes.max(initial=2)) if len(n_codes) else 0


@kernel
def _build_dictionary(distinct_keys: Array, index: int, maps: CodeMaps) -> None:
    """Give the attribute `index` a code for each of `distinct_keys`: int64, ascending."""
    attribute = maps.attributes[index]
    attribute["is_ordered"] = True
    attribute["n_keys"] = len(distinct_keys)
    attribute["n_codes"] = len(distinct_keys) + 1
    for rank, key in enumerate(distinct_keys):
        maps.keys[index, rank] = key
        maps.tables[index, _find_slot(key, maps.tables[index], maps.keys[index])] = rank + 1


@inlined
def _find_slot(key: int, table: Array, keys: Array) -> np.uint64:
    """Return the slot of `table` that has the code of `key`, or else an empty one, by linear probing."""
    slot = np.uint64(key ^ key >> 29) * np.uint64(_HASH_FACTOR) >> np.uint64(64 - _HASH_BITS)
    # One branch for both conditions is predictable even if some keys are absent.
    while (table[slot] != 0) & (keys[to_unsigned(max(table[slot] - 1, 0))] != key):
        slot = (slot + np.uint64(1)) & np.uint64(_TABLE_SIZE - 1)
    return slot


@kernel
def _build_binned_map(sample: Array, index: int, code_buffer: Array, maps: CodeMaps) -> None:
    """Fit the attribute `index` to `sample`, which is int64, ascending, and overwritten.

    `code_buffer` is int32, and as long.
    """
    attribute = maps.attributes[index]
    attribute["is_ordered"] = attribute["is_binned"] = True
    attribute["n_codes"] = MAX_CODE + 1
    frequent_codes = maps.frequent_codes[index]
    codes_per_key = (MAX_CODE - _N_CELLS - 2 * MAX_FREQUENT_VALUES - 2) / max(len(sample), 1)

    n_keys = n_others = start = 0
    while start < len(sample):
        end = start + 1
        while end < len(sample) and sample[end] == sample[start]:
            end += 1
        if end - start > max(_MIN_FREQUENT_FRACTION * len(sample), 1) and n_keys < MAX_FREQUENT_VALUES:
            maps.keys[index, n_keys] = sample[start]
            frequent_codes[n_keys, 1] = 1 + int((end - start) * codes_per_key / 2)
            n_keys += 1
        else:
            for position in range(start, end):
                sample[n_others] = sample[position]
                n_others += 1
        start = end
    attribute["n_keys"] = n_keys
    sample = sample[:n_others]
    _fit_center_and_scale(sample, attribute)
    _fit_cells(sample, codes_per_key, index, maps, code_buffer)
    encode_keys(sample, index, maps, code_buffer)
    if _count_crowded_keys(sample, code_buffer) > _MAX_CROWDED_FRACTION * n_others:
        attribute["uses_quantiles"] = True
        for rank in range(_N_QUANTILES + 1):
            maps.keys[index, MAX_FREQUENT_VALUES + rank] = sample[rank * (n_others - 1) // _N_QUANTILES]
        _fit_cells(sample, codes_per_key, index, maps, code_buffer)
    for rank in range(n_keys):
        encode_keys(maps.keys[index, rank : rank + 1], index, maps, code_buffer)
        frequent_codes[rank, 0] = code_buffer[0]


@inlined
def _fit_center_and_scale(sample: Array, attribute: Record) -> None:
    is_float = attribute["is_float"]
    center = 0
    scale = 1.0
    if len(sample):
        median = sample[len(sample) // 2]
        if math.isfinite(_subtract_keys(median, center, is_float)):
            center = median
        quartile_range = _subtract_keys(sample[3 * len(sample) // 4], sample[len(sample) // 4], is_float)
        if 1e-300 < quartile_range < 1e300:
            scale = 1 / quartile_range
    attribute["center"] = center
    attribute["scale"] = scale


@subroutine
def _fit_cells(sample: Array, codes_per_key: float, index: int, maps: CodeMaps, positions: Array) -> None:
    """Give each cell one code, and more for its keys of `sample`. `positions` is a buffer."""
    _write_positions(sample, index, maps, positions)
    n_below = 0
    for cell in range(_N_CELLS + 1):
        while n_below < len(sample) and positions[n_below] < cell << _FRACTION_BITS:
            n_below += 1
        maps.tables[index, cell] = 1 + cell + int(n_below * codes_per_key)


@inlined
def _count_crowded_keys(sample: Array, codes: Array) -> int:
    """Return how many distinct keys of `sample` have a code that too many smaller keys have as well."""
    max_keys_per_code = max(_MAX_CODE_FRACTION * len(sample), _MIN_CROWDED_KEYS)
    n_crowded = n_in_code = 0
    for position in range(1, len(sample)):
        is_new_key = sample[position] != sample[position - 1]
        n_in_code = n_in_code + is_new_key if codes[position] == codes[position - 1] else 0
        n_crowded += is_new_key and n_in_code > max_keys_per_code
    return n_crowded


@inlined
def _subtract_keys(key: int, other: int, is_float: bool | np.bool_) -> float:
    """Return the difference of two keys' values, which is monotone in `key` despite rounding."""
    if is_float:
        value = np.int64(convert_key_to_float_bits(key)).view(np.float64)
        return float(value - np.int64(convert_key_to_float_bits(other)).view(np.float64))
    return float(np.uint64(key - other)) if key >= other else -float(np.uint64(other - key))


@inlined
def _compute_position(distance: float) -> int:
    magnitude = np.float32(abs(distance) if abs(distance) < _MAX_DISTANCE else _MAX_DISTANCE)
    offset = int(np.float32(magnitude + _MIN_DISTANCE).view(np.int32)) - _MIN_DISTANCE_BITS
    return _CENTER_POSITION + (offset if distance >= 0 else -offset)


@inlined
def _compute_quantile_position(key: int, quantiles: Array) -> int:
    rank = 0
    for bit in range(_QUANTILE_BITS - 1, -1, -1):
        rank += (quantiles[to_unsigned(rank + (1 << bit))] <= key) << bit
    lower = quantiles[to_unsigned(rank)]
    width = _subtract_keys(quantiles[to_unsigned(rank + 1)], lower, np.False_) + 1
    fraction = min(max(_subtract_keys(key, lower, np.False_) / width, 0.0), 1.0)
    return rank * _POSITIONS_PER_QUANTILE + int(fraction * (_POSITIONS_PER_QUANTILE - 1))


@subroutine
def _write_positions(keys: Array, index: int, maps: CodeMaps, positions: Array) -> None:
    attribute = maps.attributes[index]
    if attribute["uses_quantiles"]:
        quantiles = maps.keys[index, MAX_FREQUENT_VALUES:]
        for row in range(len(keys)):
            positions[row] = _compute_quantile_position(keys[row], quantiles)
        return
    center = attribute["center"]
    scale = attribute["scale"]
    is_float = attribute["is_float"]
    for row in range(len(keys)):
        positions[row] = _compute_position(_subtract_keys(keys[row], center, is_float) * scale)


@subroutine
def encode_keys(keys: Array, index: int, maps: CodeMaps, codes: Array) -> None:
    """Write the code of each of `keys`, int64, to `codes`, int32. A key outside a dictionary gets 0."""
    attribute = maps.attributes[index]
    table = maps.tables[index]
    known_keys = maps.keys[index]
    if not attribute["is_ordered"]:
        for row in range(len(keys)):
            codes[row] = keys[row]
        return
    if not attribute["is_binned"]:
        for row in range(len(keys)):
            codes[row] = table[_find_slot(keys[row], table, known_keys)]
        return

    _write_positions(keys, index, maps, codes)
    for row in range(len(keys)):
        cell = codes[row] >> _FRACTION_BITS
        fraction = codes[row] & (1 << _FRACTION_BITS) - 1
        first_code = int(table[to_unsigned(cell)])
        width = int(table[to_unsigned(cell + 1)]) - first_code
        codes[row] = first_code + (width * fraction >> _FRACTION_BITS)
    for rank in range(attribute["n_keys"]):
        key = known_keys[rank]
        margin = maps.frequent_codes[index, rank, 1]
        for row in range(len(keys)):
            codes[row] += (margin if keys[row] >= key else 0) + (margin if keys[row] > key else 0)
