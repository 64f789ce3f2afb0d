import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clearwood.utils.rounding import round_within


@pytest.mark.parametrize(
    ("value", "low", "high", "expected"),
    [(1234, 1190, 1260, 1200), (0.0374, 0.036, 0.038, 0.037), (6.0, -1.0, 13.0, 0.0), (-96, -120, -70, -100)],
)
def test_result_has_the_fewest_digits(value, low, high, expected):
    assert repr(round_within(value, low, high)) == repr(expected)


@given(st.lists(st.floats(allow_nan=False) | st.just(sys.float_info.max), min_size=3, max_size=3))
def test_result_is_within_the_range(numbers):
    low, value, high = sorted(numbers)
    assert low <= round_within(value, low, high) <= high
