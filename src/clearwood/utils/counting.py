"""Counting small integers."""

import numpy as np

from clearwood.utils.arrays import Array

# Up to this many, a comparison for each value is faster than `bincount`.
_MAX_COMPARED_VALUES = 8


def count_occurrences(indices: Array, n_values: int) -> Array:
    """Return how often each of range(`n_values`) is in `indices`, whose only other value may be -1."""
    if n_values <= _MAX_COMPARED_VALUES:
        return np.array([np.count_nonzero(indices == value) for value in range(n_values)], np.int64)
    return np.bincount(np.add(indices, 1, dtype=np.intp), minlength=n_values + 1)[1:]
