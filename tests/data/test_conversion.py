import numpy as np
import polars as pl
import pytest

from clearwood.data.conversion import from_polars, to_python_values


@pytest.mark.parametrize("n_rows", [50, 5001, 20_000])
@pytest.mark.parametrize("n_categories", [1, 30, 4000])
@pytest.mark.parametrize("null_fraction", [0, 0.2, 1])
def test_encoded_strings_decode_to_the_input(n_rows, n_categories, null_fraction):
    rng = np.random.default_rng(0)
    categories = ["", *(f"é{index}" + "x" * (index % 25) for index in range(1, n_categories))]
    values = [
        None if rng.random() < null_fraction else categories[index]
        for index in rng.integers(0, n_categories, n_rows)
    ]
    chunks = [pl.Series(part, dtype=pl.String) for part in (["skipped", *values[:20]], values[20:])]
    array = from_polars(pl.concat(chunks, rechunk=False)[1:])
    assert to_python_values(array) == values
    assert sorted(array.categories) == sorted(set(values) - {None})
