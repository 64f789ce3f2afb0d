"""Reading columns of any dtype and stride in one kernel, without copying them.

A key is an int64 that sorts as its value does. -0.0 and 0.0 have the same key.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clearwood.utils.arrays import Array, Record
from clearwood.utils.jit import inlined, load_scalar, prefetch_address, subroutine

# The key of NaN. It is also that of the smallest int64 and uint64, so masks mark the missing integers.
MISSING_KEY = -(2**63)
# The rows that a kernel converts together, so that they stay in the L1 cache.
TILE_ROWS = 256

_PREFETCH_STEP = 8
_MAX_INT64 = 2**63 - 1
_INFINITY_BITS = 0x7FF0_0000_0000_0000
_DTYPES = [np.dtype(name) for name in ("f4", "f8", "i8", "u8", "i4", "u4", "i2", "u2", "i1", "u1", "?")]
_VALUE_TYPES = {dtype: value_type for value_type, dtype in enumerate(_DTYPES)}
_FLOAT32, _FLOAT64, _INT64, _UINT64, _INT32, _UINT32, _INT16, _UINT16, _INT8 = range(9)

# `value_type` is an index into _DTYPES. Strides are in bytes. Without a mask, `mask_address` is 0.
COLUMN_VIEW = np.dtype(
    [(name, "i8") for name in ("value_type", "address", "stride", "mask_address", "mask_stride")]
)


class ColumnViews:
    """Describes `columns` in `views`, COLUMN_VIEW (columns,), which is valid while this object lives."""

    def __init__(self, columns: Sequence[Array]) -> None:
        self._arrays: list[Array] = []
        self.views = np.array([self._describe_column(column) for column in columns], COLUMN_VIEW)

    def _describe_column(self, column: Array) -> tuple[int, ...]:
        values = np.asarray(column)
        if values.dtype not in _VALUE_TYPES:  # such as float16, or another byte order
            values = values.astype(f"{values.dtype.kind}8")
        mask_location = self._retain_array(np.ma.getmaskarray(column)) if np.ma.is_masked(column) else (0, 0)
        return _VALUE_TYPES[values.dtype], *self._retain_array(values), *mask_location

    def _retain_array(self, array: Array) -> tuple[int, int]:
        self._arrays.append(array)
        return array.ctypes.data, array.strides[0]


class KeyTile(NamedTuple):
    keys: Array  # int64 (TILE_ROWS,)
    null_mask: Array  # bool (TILE_ROWS,)


def make_key_tile() -> KeyTile:
    return KeyTile(np.empty(TILE_ROWS, np.int64), np.empty(TILE_ROWS, np.bool_))


@inlined
def is_float_type(value_type: int) -> bool:
    return value_type <= _FLOAT64


@inlined
def convert_float_bits_to_key(bits: int) -> int:
    magnitude = bits & _MAX_INT64
    key = magnitude if bits >= 0 else -magnitude
    return MISSING_KEY if magnitude > _INFINITY_BITS else key


@inlined
def convert_key_to_float_bits(key: int) -> int:
    return abs(key) | key & MISSING_KEY


@inlined
def convert_integer_key_to_float(key: int, value_type: int) -> float:
    return float(np.uint64(key ^ MISSING_KEY)) if value_type == _UINT64 else float(key)


@inlined
def _load_float32_bits(address: int) -> int:
    return np.float64(load_scalar(address, np.float32)).view(np.int64)  # type: ignore[return-value]


@inlined
def _load_integer_key(address: int, value_type: int) -> np.int64:
    if value_type == _INT64:
        return np.int64(load_scalar(address, np.int64))
    if value_type == _INT32:
        return np.int64(load_scalar(address, np.int32))
    if value_type == _UINT64:
        return np.int64(load_scalar(address, np.int64) ^ MISSING_KEY)
    if value_type == _UINT32:
        return np.int64(load_scalar(address, np.uint32))
    if value_type == _INT16:
        return np.int64(load_scalar(address, np.int16))
    if value_type == _UINT16:
        return np.int64(load_scalar(address, np.uint16))
    if value_type == _INT8:
        return np.int64(load_scalar(address, np.int8))
    return np.int64(load_scalar(address, np.uint8))


@subroutine
def load_key(view: Record, row: int) -> int:
    """Return the key of `row` in the column `view`. It is arbitrary if the row is masked."""
    address = view["address"] + row * view["stride"]
    if view["value_type"] == _FLOAT32:
        return convert_float_bits_to_key(_load_float32_bits(address))
    if view["value_type"] == _FLOAT64:
        return convert_float_bits_to_key(load_scalar(address, np.int64))
    return int(_load_integer_key(address, view["value_type"]))


@inlined
def prefetch_key(view: Record, row: int) -> None:
    prefetch_address(view["address"] + row * view["stride"])


@subroutine
def load_keys(view: Record, first_row: int, n_rows: int, tile: KeyTile) -> bool:
    """Fill the first `n_rows` elements of `tile` from the column `view`, starting at `first_row`.

    Return whether any value is missing. If none is, the mask is not written.
    """
    keys, null_mask = tile
    value_type = view["value_type"]
    stride = view["stride"]
    address = view["address"] + first_row * stride
    # Prefetch the next tile. The columns of a row-major matrix each take other rows of it.
    for row in range(TILE_ROWS + (address >> 2) % _PREFETCH_STEP, 2 * TILE_ROWS, _PREFETCH_STEP):
        prefetch_address(address + row * stride)
    if value_type == _FLOAT32:
        for row in range(n_rows):
            keys[row] = _load_float32_bits(address + row * stride)
    elif value_type in (_FLOAT64, _INT64):
        for row in range(n_rows):
            keys[row] = load_scalar(address + row * stride, np.int64)
    elif value_type == _INT32:
        for row in range(n_rows):
            keys[row] = load_scalar(address + row * stride, np.int32)
    elif value_type == _INT8:
        for row in range(n_rows):
            keys[row] = load_scalar(address + row * stride, np.int8)
    else:
        for row in range(n_rows):
            keys[row] = _load_integer_key(address + row * stride, value_type)

    has_missing = False
    if is_float_type(value_type):
        for row in range(n_rows):  # A separate loop is vectorized, which a strided one is not.
            keys[row] = convert_float_bits_to_key(keys[row])
            has_missing |= keys[row] == MISSING_KEY
    if has_missing or view["mask_address"]:
        for row in range(n_rows):
            null_mask[row] = has_missing & (keys[row] == MISSING_KEY)
    if view["mask_address"]:
        has_missing = True
        mask_stride = view["mask_stride"]
        address = view["mask_address"] + first_row * mask_stride
        for row in range(n_rows):
            null_mask[row] |= load_scalar(address + row * mask_stride, np.uint8) != 0
    return has_missing
