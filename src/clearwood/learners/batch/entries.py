"""The entry of an attribute list: a rank, a row index and a class label, packed into a non-negative int64.

Ranks order a column's values, and are equal only for equal values. Rank 0 is the missing value.
"""

from typing import NamedTuple

import numpy as np

from clearwood.utils.arrays import Array
from clearwood.utils.jit import inlined

ENTRY_BITS = 63


class EntryLayout(NamedTuple):
    """The bit offsets of an entry's fields. The label has the lowest bits."""

    row_shift: int
    rank_shift: int


def make_entry_layout(n_rows: int, n_classes: int) -> EntryLayout:
    label_bits = max((n_classes - 1).bit_length(), 1)
    return EntryLayout(row_shift=label_bits, rank_shift=label_bits + (n_rows - 1).bit_length())


def make_row_entries(labels: Array, layout: EntryLayout) -> Array:
    """Return an entry of rank 0 for each of `labels`, in row order."""
    entries = np.arange(0, len(labels) << layout.row_shift, 1 << layout.row_shift, dtype=np.int64)
    entries |= labels
    return entries


def unpack_rows(entries: Array, layout: EntryLayout) -> Array:
    return (entries & ((1 << layout.rank_shift) - 1)) >> layout.row_shift


# Labels and rows are unsigned, so that Numba does not check for a negative index.


@inlined
def unpack_label(entry: int, layout: EntryLayout) -> np.uint64:
    return np.uint64(entry & ((1 << layout.row_shift) - 1))


@inlined
def unpack_row(entry: int, layout: EntryLayout) -> np.uint64:
    return np.uint64(entry & ((1 << layout.rank_shift) - 1)) >> np.uint64(layout.row_shift)


@inlined
def unpack_rank(entry: int, layout: EntryLayout) -> int:
    return entry >> layout.rank_shift


@inlined
def has_different_rank(entry: int, other: int, layout: EntryLayout) -> bool:
    return entry ^ other >= 1 << layout.rank_shift
