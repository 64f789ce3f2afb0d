"""Presorting: a numeric column becomes a sorted attribute list or, if it has few distinct values, codes.

A key is an int64 that sorts as its value does. `keys` and `entries` are int64 (rows,).
"""

import numpy as np

from clearwood.data.column_views import MISSING_KEY, convert_float_bits_to_key
from clearwood.learners.batch.entries import ENTRY_BITS, EntryLayout, unpack_rank, unpack_row, unpack_rows
from clearwood.learners.batch.splits import MAX_FEW_VALUES
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel

_MAX_INT64 = 2**63 - 1
_HASH_BITS = 12
_HASH_TABLE_SIZE = 1 << _HASH_BITS
_HASH_FACTOR = 0x61C8_8646_80B5_83EB
_MAX_MOVES_PER_ENTRY = 4


def write_keys(values: Array, keys: Array) -> None:
    """Fill `keys` with the keys of `values`. Missing values, and no others, get MISSING_KEY."""
    _write_unmasked_keys(values, keys)
    if values.dtype.kind != "f" and values.itemsize == 8 and keys.min() == MISSING_KEY:
        # A real value has that key, so use ranks as keys.
        keys[:] = np.unique(keys, return_inverse=True)[1]
    if np.ma.is_masked(values):
        np.putmask(keys, np.ma.getmask(values), MISSING_KEY)


def compute_keys(values: Array) -> Array:
    keys = np.empty(len(values), np.int64)
    write_keys(values, keys)
    return keys


def write_global_keys(values: Array, keys: Array) -> Array:
    """Fill `keys` with keys that depend only on the value, so they compare across chunks.

    Return the mask of missing `values`.
    """
    _write_unmasked_keys(values, keys)
    return keys == MISSING_KEY if values.dtype.kind == "f" else np.ma.getmaskarray(values)


def compute_non_null_keys(values: Array) -> Array:
    keys = np.empty(len(values), np.int64)
    null_mask = write_global_keys(values, keys)
    return keys[~null_mask]


def factorize_values(values: Array) -> tuple[Array, Array] | None:
    """Return uint8 codes for `values` (0 for missing) and the key of each code from 1.

    Return None if there are too many distinct values.
    """
    keys = compute_keys(values)
    codes = np.empty(len(values), np.uint8)
    first_rows = write_codes(keys, codes, MAX_FEW_VALUES)
    if first_rows is None:
        return None
    return codes, compute_non_null_keys(values[first_rows[1:]])


def decode_global_keys(keys: Array, dtype: np.dtype) -> Array:
    """Return the values of a column of `dtype` to which `write_global_keys` gives `keys`."""
    if dtype.kind == "f":
        return np.copysign(np.abs(keys).view(np.float64), keys)
    return (keys ^ MISSING_KEY).view(np.uint64) if dtype == np.uint64 else keys


def _write_unmasked_keys(values: Array, keys: Array) -> None:
    if values.dtype.kind == "f":
        np.copyto(keys.view(np.float64), values)
        _convert_float_bits_to_keys(keys)
    else:
        np.copyto(keys, np.ma.getdata(values), casting="unsafe")
        if values.dtype == np.uint64:
            keys ^= MISSING_KEY


@kernel
def _convert_float_bits_to_keys(keys: Array) -> None:
    """Replace the float64 bit patterns in `keys` by keys, with MISSING_KEY for NaN."""
    for index in range(len(keys)):
        keys[index] = convert_float_bits_to_key(keys[index])


def write_codes(keys: Array, codes: Array, max_distinct: int) -> Array | None:
    """Fill `codes` with the dense ranks of `keys` from 1, and 0 for missing. Return each code's first row.

    Return None if there are more than `max_distinct` keys other than MISSING_KEY.
    """
    first_rows = np.zeros(max_distinct + 1, np.int64)
    n_codes = _assign_codes_in_row_order(
        keys,
        codes,
        first_rows,
        slot_keys=np.empty(_HASH_TABLE_SIZE, np.int64),
        slot_codes=np.full(_HASH_TABLE_SIZE, -1, np.int16),
    )
    if n_codes < 0:
        return None
    order = np.concatenate(([0], 1 + np.argsort(keys[first_rows[1:n_codes]])))
    _map_codes(codes, np.argsort(order))
    return first_rows[order]


@kernel
def _assign_codes_in_row_order(
    keys: Array, codes: Array, first_rows: Array, slot_keys: Array, slot_codes: Array
) -> int:
    """Number `keys` by first occurrence into `codes`, uint8 (rows,). Return the number of codes.

    Return -1 if `first_rows`, int64 (codes,), overflows. `slot_keys` (int64) and `slot_codes` (int16, and -1
    if empty) form a hash table with linear probing.
    """
    n_codes = 1
    for row in range(len(keys)):
        key = keys[row]
        slot = np.uint64(key ^ key >> 29) * np.uint64(_HASH_FACTOR) >> np.uint64(64 - _HASH_BITS)
        while slot_codes[slot] < 0 or slot_keys[slot] != key:
            if slot_codes[slot] >= 0:
                slot = (slot + np.uint64(1)) & np.uint64(_HASH_TABLE_SIZE - 1)
            elif key == MISSING_KEY:
                slot_keys[slot] = key
                slot_codes[slot] = 0
                first_rows[0] = row
            elif n_codes == len(first_rows):
                return -1
            else:
                slot_keys[slot] = key
                slot_codes[slot] = n_codes
                first_rows[n_codes] = row
                n_codes += 1
        codes[row] = slot_codes[slot]
    return n_codes


@kernel
def _map_codes(codes: Array, new_codes: Array) -> None:
    """Replace each of `codes`, uint8 (rows,), by its element of `new_codes`, int64 (codes,)."""
    for row in range(len(codes)):
        codes[row] = new_codes[codes[row]]


def write_sorted_list(keys: Array, row_entries: Array, layout: EntryLayout, entries: Array) -> None:
    """Fill `entries` with `row_entries`, ranked and sorted by `keys`.

    The high bits of each key become its entry's rank, so that NumPy's sort suffices in place of an argsort.
    If dropping the low bits made distinct keys equal, the few affected entries are reordered afterward.
    """
    min_key, max_key, used_bits = _summarize_keys(keys)
    n_trailing_zeros = (used_bits & -used_bits).bit_length() - 1 if used_bits else 0
    n_key_bits = max(max_key - min_key, 0).bit_length() + 1
    n_dropped_bits = max(n_key_bits - (ENTRY_BITS - layout.rank_shift), 0)
    _pack_entries(keys, row_entries, min_key, n_dropped_bits, layout, entries)
    entries.sort()
    if n_dropped_bits > n_trailing_zeros and not _rerank_ties(keys, layout, entries):
        np.take(row_entries, np.argsort(keys), out=entries)
        entries |= (keys[unpack_rows(entries, layout)] != MISSING_KEY).astype(np.int64) << layout.rank_shift
        _rerank_ties(keys, layout, entries)


@kernel
def _summarize_keys(keys: Array) -> tuple[int, int, int]:
    """Return the minimum and the maximum of the `keys` that are not missing, and the bitwise OR of all."""
    min_key = _MAX_INT64
    max_key = MISSING_KEY
    used_bits = 0
    for index in range(len(keys)):
        key = keys[index]
        min_key = min(min_key, _MAX_INT64 if key == MISSING_KEY else key)
        max_key = max(max_key, key)
        used_bits |= key
    return min_key, max_key, used_bits


@kernel
def _pack_entries(
    keys: Array, row_entries: Array, min_key: int, n_dropped_bits: int, layout: EntryLayout, entries: Array
) -> None:
    """Fill `entries` with `row_entries`, ranked by the high bits of `keys` - `min_key`."""
    for index in range(len(keys)):
        rank = np.int64((np.uint64(keys[index]) - np.uint64(min_key)) >> np.uint64(n_dropped_bits)) + 1
        entries[index] = (0 if keys[index] == MISSING_KEY else rank) << layout.rank_shift | row_entries[index]


@kernel
def _rerank_ties(keys: Array, layout: EntryLayout, entries: Array) -> bool:
    """Insertion-sort each run of `entries` with equal rank by its full `keys`, and assign dense ranks.

    Return False, with the work unfinished, if that needs too many moves.
    """
    remaining_moves = _MAX_MOVES_PER_ENTRY * len(entries)
    row_and_label_mask = (1 << layout.rank_shift) - 1
    start = rank = 0
    while start < len(entries) and entries[start] <= row_and_label_mask:  # Missing values keep rank 0.
        start += 1
    while start < len(entries):
        run_rank = unpack_rank(entries[start], layout)
        end = start + 1
        while end < len(entries) and unpack_rank(entries[end], layout) == run_rank:
            entry = entries[end]
            key = keys[unpack_row(entry, layout)]
            index = end
            while index > start and keys[unpack_row(entries[index - 1], layout)] > key:
                entries[index] = entries[index - 1]
                index -= 1
            entries[index] = entry
            remaining_moves -= end - index
            if remaining_moves < 0:
                return False
            end += 1
        for index in range(start, end):
            # An untied entry does not load its key, which would be a cache miss.
            rank += (
                index == start
                or keys[unpack_row(entries[index], layout)] != keys[unpack_row(entries[index - 1], layout)]
            )
            entries[index] = rank << layout.rank_shift | entries[index] & row_and_label_mask
        start = end
    return True
