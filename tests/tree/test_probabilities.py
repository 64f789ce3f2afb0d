import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from clearwood.tree.probabilities import compute_smoothed_probabilities


@given(
    st.lists(st.lists(st.integers(0, 30), min_size=3, max_size=3).filter(any), min_size=2, max_size=2),
    st.sampled_from([1.0, 32.0]),
)
def test_smoothing_preserves_majority_class(child_counts, smoothing):
    counts = np.array([np.sum(child_counts, axis=0), *child_counts], float)
    probabilities = compute_smoothed_probabilities(counts, np.array([1, -1, -1]), 1, smoothing)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (counts[np.arange(3), probabilities.argmax(axis=1)] == counts.max(axis=1)).all()
