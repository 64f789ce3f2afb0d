import gc
import weakref

import numpy as np
import pytest

from clearwood.utils.jit import kernel
from clearwood.utils.jit_binding import bind_kernel

pytestmark = pytest.mark.slow


# Only built-in types are bound here. The package's kernel cache stores the types, and other processes could
# not import a class of this module.
@kernel
def add_row(accumulator, table, row):
    totals, is_enabled, scale = accumulator
    if table[row, 0] < 0:
        raise ValueError("negative value")
    if is_enabled:
        for column in range(table.shape[1]):
            totals[column] += scale * table[row, column]
    return row + table.shape[1]


@pytest.mark.parametrize("is_enabled", [True, False])
def test_bound_call_matches_direct_call(is_enabled):
    table = np.arange(6.0).reshape(2, 3)
    actual, expected = ((np.zeros(3), is_enabled, 0.5) for _ in range(2))
    call = bind_kernel(add_row, actual, table, 1)
    for _ in range(3):
        table += 1
        assert call() == add_row(expected, table, 1)
        assert actual[0].tolist() == expected[0].tolist()


def test_bound_call_raises_the_kernel_error():
    with pytest.raises(ValueError, match="negative value"):
        bind_kernel(add_row, (np.zeros(1), True, 1.0), -np.ones((1, 1)), 0)()


def test_bound_call_owns_its_arguments():
    table = np.ones((1, 2))
    reference = weakref.ref(table)
    call = bind_kernel(add_row, (np.zeros(2), True, 1.0), table, 0)
    del table
    gc.collect()
    assert reference() is not None
    del call
    assert reference() is None
