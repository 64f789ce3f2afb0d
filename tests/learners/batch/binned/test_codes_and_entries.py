"""Code maps are monotone, and entries are sorted as NumPy sorts them."""

import numpy as np
import pytest
from value_distributions import COLUMN_FACTORIES

from clearwood.data.schema import Column, Schema
from clearwood.learners.batch.binned.code_maps import MAX_CODE, build_code_maps, encode_keys
from clearwood.learners.batch.binned.collecting import KEY, LABEL_BITS
from clearwood.learners.batch.binned.entry_sort import sort_entries
from clearwood.learners.batch.sorting import compute_non_null_keys
from clearwood.utils.jit import kernel

SCHEMA = Schema((Column("x", "number"),), Column("y", "category"))


@kernel
def encode_first_attribute(keys, maps, codes):
    encode_keys(keys, np.int64(0), maps, codes)


def encode_sorted_values(name, n_sample_rows):
    """Return the sorted keys of a column of the distribution `name`, their codes, and the maps."""
    values = COLUMN_FACTORIES[name](np.random.default_rng(0), 20_000)
    keys = compute_non_null_keys(values)
    sample = np.sort(np.random.default_rng(1).choice(keys, n_sample_rows))
    maps = build_code_maps(SCHEMA, {0: values.dtype}, {0: sample}, {})
    codes = np.empty(len(keys), np.int32)
    encode_first_attribute(np.sort(keys), maps, codes)
    return np.sort(keys), codes, maps


@pytest.mark.parametrize("n_sample_rows", [0, 1, 5, 4096])
@pytest.mark.parametrize("name", COLUMN_FACTORIES)
def test_codes_are_monotone_and_isolate_frequent_values(name, n_sample_rows):
    keys, codes, maps = encode_sorted_values(name, n_sample_rows)
    assert 1 <= codes[0] <= codes[-1] <= MAX_CODE
    assert (np.diff(codes) >= 0).all()
    for rank in range(maps.attributes["n_keys"][0]):
        code, margin = maps.frequent_codes[0, rank]
        np.testing.assert_array_equal(abs(codes - code) < margin, keys == maps.keys[0, rank])


@pytest.mark.parametrize("name", COLUMN_FACTORIES)
def test_few_distinct_values_share_a_code(name):
    keys, codes, _ = encode_sorted_values(name, 4096)
    first_rows = np.unique(keys, return_index=True)[1]
    assert np.bincount(codes[first_rows]).max() <= len(keys) / 100


@pytest.mark.parametrize("n_bins", [1, 7, 5000])
@pytest.mark.parametrize("name", COLUMN_FACTORIES)
def test_entries_are_sorted_by_bin_and_key(name, n_bins):
    rng = np.random.default_rng(0)
    keys = compute_non_null_keys(COLUMN_FACTORIES[name](rng, 3000))
    bins = rng.integers(0, n_bins, len(keys))
    entries = np.column_stack(
        (bins << LABEL_BITS | rng.integers(0, 3, len(keys)), keys, np.arange(len(keys)))
    )
    actual, bin_starts = sort_entries(entries.copy(), n_bins)
    np.testing.assert_array_equal(actual, entries[np.lexsort((entries[:, KEY], bins))])
    np.testing.assert_array_equal(bin_starts[: n_bins + 1], np.searchsorted(np.sort(bins), range(n_bins + 1)))
