import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from clearwood.tree.bucket_sort import make_sort_buffers, sort_indices_by_key


@numba.njit
def call_sort(buffers, n_items):
    sort_indices_by_key(buffers, n_items)


@given(st.lists(st.floats(0, 1) | st.floats(0, 1e-3) | st.sampled_from([0.0, 0.5, 1.0]), min_size=1))
def test_order_matches_stable_argsort(keys):
    keys *= 7
    buffers = make_sort_buffers(len(keys))
    buffers.keys[:] = keys
    call_sort(buffers, len(keys))
    assert buffers.order.tolist() == np.argsort(keys, kind="stable").tolist()
