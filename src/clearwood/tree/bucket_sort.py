"""A stable argsort of keys in [0, 1], for kernels, which cannot allocate."""

from typing import NamedTuple

import numpy as np

from clearwood.utils.arrays import Array
from clearwood.utils.jit import inlined, subroutine


class SortBuffers(NamedTuple):
    keys: Array  # float64 (items,): the input
    order: Array  # int32 (items,): the output
    bucket_ends: Array  # int32 (items + 1,): offsets into `order`


def make_sort_buffers(n_items: int) -> SortBuffers:
    return SortBuffers(
        keys=np.empty(n_items), order=np.empty(n_items, np.int32), bucket_ends=np.empty(n_items + 1, np.int32)
    )


@subroutine
def sort_indices_by_key(buffers: SortBuffers, n_items: int) -> None:
    """Write the indices that sort the first `n_items` keys to `buffers.order`, using `n_items` buckets."""
    keys, order, bucket_ends = buffers
    for index in range(n_items + 1):
        bucket_ends[index] = 0
    for item in range(n_items):
        bucket_ends[_find_bucket(keys[item], n_items) + np.uint64(1)] += 1
    for index in range(n_items):
        bucket_ends[index + 1] += bucket_ends[index]
    for item in range(n_items):
        bucket = _find_bucket(keys[item], n_items)
        order[np.uint64(bucket_ends[bucket])] = item
        bucket_ends[bucket] += 1
    start = 0
    for end in bucket_ends[:n_items]:
        for index in range(start + 1, end):
            if keys[np.uint64(order[index])] < keys[np.uint64(order[index - 1])]:
                _sort_bucket(order[start:end], keys)
                break
        start = end


@inlined
def _find_bucket(key: float, n_buckets: int) -> np.uint64:
    return np.uint64(min(int(key * n_buckets), n_buckets - 1))


@inlined
def _sort_bucket(items: Array, keys: Array) -> None:
    """Shellsort `items`, which are int32 indices into `keys`, by key and then by index."""
    stride = 1
    while stride * 9 < len(items):
        stride = stride * 9 // 4 + 2
    while stride > 0:
        for start in range(stride, len(items)):
            item = items[start]
            index = start
            while index >= stride:
                previous_item = items[index - stride]
                if not (keys[previous_item], previous_item) > (keys[item], item):
                    break
                items[index] = previous_item
                index -= stride
            items[index] = item
        stride = 0 if stride == 1 else max((stride - 1) * 4 // 9, 1)
