"""Columns of Python numbers are converted in bulk. The oracle converts each distinct value on its own."""

import math

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from clearwood.data.arrays import DictionaryArray
from clearwood.data.conversion import from_sequence, infer_object_dtype, to_python_values
from clearwood.data.values import is_missing

INTEGERS = st.integers(-3, 3) | st.integers(-(2**63), 2**64) | st.integers(-9, 9).map(np.int64)
FLOATS = st.floats() | st.floats(width=32).map(np.float32) | st.integers(-3, 3).map(float)
NULLS = st.sampled_from([None, math.nan])
COLUMNS = st.one_of(
    st.lists(values, min_size=1)
    for values in (INTEGERS, INTEGERS | NULLS, FLOATS | NULLS, INTEGERS | FLOATS | NULLS)
)


@given(COLUMNS)
def test_object_column_matches_conversion_of_distinct_values(values):
    categories = list(dict.fromkeys(value for value in values if not is_missing(value)))
    codes = {value: index for index, value in enumerate(categories)}
    indices = np.array([codes.get(value, -1) for value in values])
    expected = infer_object_dtype(DictionaryArray(indices, categories), "x")
    actual = from_sequence(np.array(values, object), "x")
    assert actual.values.dtype == expected.values.dtype
    assert to_python_values(actual) == to_python_values(expected)


def test_pandas_object_column_keeps_large_integers_exact():
    values = [2**60 + 1, None, 3]
    assert to_python_values(from_sequence(pd.Series(values, dtype=object), "x")) == values
