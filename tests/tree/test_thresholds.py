import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clearwood.tree.thresholds import compute_float_midpoints


@given(st.floats(allow_nan=False), st.floats(allow_nan=False), st.booleans())
def test_threshold_separates_its_values(low, high, are_adjacent):
    low, high = sorted((low, np.nextafter(low, 0) if are_adjacent else high))
    threshold = compute_float_midpoints(np.array([low]), np.array([high]))[0]
    assert low <= threshold < high or low == high


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0.1, 0.2, 0.15),
        (23, 32, 27.5),
        (50012.2187, 50012.3554, 50012.287),
        (4, np.inf, 4),
        (1e-9, 2e-9, 1.5e-9),
    ],
)
def test_threshold_has_few_digits(low, high, expected):
    assert compute_float_midpoints(np.array([low], float), np.array([high], float))[0] == expected
