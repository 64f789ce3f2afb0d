"""Isotonic regression on a partial order, by generalized pooling of adjacent violators."""

from collections import defaultdict
from graphlib import TopologicalSorter

from clearwood.utils.arrays import Array


def pool_violators(values: Array, weights: Array, pairs: list[tuple[int, int]]) -> Array:
    """Return values near `values`, in which the first index of each of `pairs` is at most the second.

    Indices that violate the order are pooled, and get their mean by the positive `weights`.
    """
    predecessors: dict[int, set[int]] = defaultdict(set)
    for low, high in pairs:
        predecessors[high].add(low)
    order = list(TopologicalSorter(predecessors).static_order())
    pool_values = values.tolist()
    pool_weights = weights.tolist()
    owners = list(range(len(values)))

    def find_pool(index: int) -> int:
        while owners[index] != index:
            owners[index] = owners[owners[index]]
            index = owners[index]
        return index

    for index in order:
        lower_pools = predecessors[index]
        while lower_pools := set(map(find_pool, lower_pools)) - {index}:
            # Taking the highest first keeps the pools that are above it in order.
            highest = max(sorted(lower_pools), key=pool_values.__getitem__)
            if pool_values[highest] <= pool_values[index]:
                break
            pool_weights[index] += pool_weights[highest]
            step = (pool_values[highest] - pool_values[index]) * pool_weights[highest] / pool_weights[index]
            pool_values[index] = min(pool_values[index] + step, pool_values[highest])
            owners[highest] = index
            lower_pools |= predecessors.pop(highest, set())
        predecessors[index] = lower_pools
    result = values.copy()
    result[order] = [pool_values[find_pool(index)] for index in order]
    return result
