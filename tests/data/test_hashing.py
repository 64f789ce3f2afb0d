"""A row's hash depends on its values, and not on their dtype or memory layout."""

import numpy as np
import pytest

from clearwood.data.hashing import hash_rows
from clearwood.data.schema import Column, Schema
from clearwood.data.table import EncodedTable, TrainingData
from clearwood.utils.threads import Threads

MULTIPLIER = 0x2545_F491_4F6C_DD1D
SCHEMA = Schema((Column("x", "number"),), Column("y", "category"))


def compute_expected_hash(value, label):
    """Stored fingerprints depend on this function, so it must never change."""
    is_missing = value is None or value != value
    bits = 1 if is_missing else int(np.float64(float(value) + 0.0).view(np.uint64))
    if isinstance(value, int) and abs(float(value)) >= 2**53:
        label += value & 0xFFF
    mixed = ((label + MULTIPLIER) * MULTIPLIER ^ bits) % 2**64
    mixed = (mixed ^ mixed >> 32) * MULTIPLIER % 2**64
    return mixed ^ mixed >> 29


@pytest.mark.parametrize("step", [1, -3])
@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", ">f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
)
def test_hashes_match_oracle(dtype, has_mask, step):
    rng = np.random.default_rng(0)
    values = np.frombuffer(rng.bytes(24_000), dtype)[:3000].copy()
    if dtype == "?":
        values = values.view(np.uint8) > 127
    values[:9] = -0.0
    values = np.ma.MaskedArray(values, rng.random(3000) < 0.2)[::step] if has_mask else values[::step]
    labels = rng.integers(0, 3, len(values)).astype(np.uint16)
    with np.errstate(invalid="ignore"):
        actual = hash_rows(TrainingData(EncodedTable(SCHEMA, len(values), {0: values}), labels), Threads(1))
    assert actual.tolist() == list(map(compute_expected_hash, values.tolist(), labels.tolist(), strict=True))
