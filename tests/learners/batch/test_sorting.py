import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from clearwood.learners.batch.entries import make_entry_layout, make_row_entries, unpack_rows
from clearwood.learners.batch.sorting import write_codes, write_keys, write_sorted_list

DTYPES = [np.float64, np.float32, np.int64, np.uint64, np.int8]


def compute_dense_ranks(array):
    """Return the ranks of `array` from 1, and 0 for masked values and NaN."""
    values = [None if value is None or value != value else value for value in array.tolist()]
    ranks = {value: rank for rank, value in enumerate(sorted(set(values) - {None}), 1)}
    return [ranks.get(value, 0) for value in values]


def assert_list_and_codes_follow_order(values):
    layout = make_entry_layout(len(values), n_classes=2)
    keys, entries = np.empty((2, len(values)), np.int64)
    write_keys(values, keys)
    write_sorted_list(keys, make_row_entries(np.zeros(len(values), np.uint16), layout), layout, entries)
    rows = unpack_rows(entries, layout)
    ranks = entries >> layout.rank_shift
    expected_ranks = compute_dense_ranks(values)
    assert sorted(rows) == list(range(len(values)))
    assert (np.diff(ranks) >= 0).all()
    assert compute_dense_ranks(np.ma.masked_equal(ranks, 0)) == np.array(expected_ranks)[rows].tolist()
    codes = np.empty(len(values), np.uint8)
    if write_codes(keys, codes, max_distinct=255) is not None:
        assert codes.tolist() == expected_ranks


@given(st.sampled_from(DTYPES).flatmap(lambda dtype: arrays(dtype, st.integers(1, 60))), st.integers(0, 3))
def test_ranks_order_values_of_any_dtype(values, null_spacing):
    if null_spacing and values.dtype.kind != "f":
        values = np.ma.MaskedArray(values, np.arange(len(values)) % (null_spacing + 1) == 0)
    assert_list_and_codes_follow_order(values)


@pytest.mark.parametrize("n_distinct", [3, 5000])
def test_ranks_distinguish_close_values_despite_outliers(n_distinct):
    offsets = np.random.default_rng(0).integers(0, n_distinct, 3000)
    assert_list_and_codes_follow_order(np.append(1 + offsets * 2.0**-52, [1e300, -1e300, np.nan]))
    assert_list_and_codes_follow_order(np.append(offsets, [2**63 - 1, -(2**63) + 1]))
