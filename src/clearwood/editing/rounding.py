"""Round thresholds that send almost all rows the same way as the exact ones."""

import math
from collections.abc import Iterator
from decimal import Decimal

import numpy as np

from clearwood.tree.nodes import EXACT_FLOAT_LIMIT
from clearwood.utils.arrays import Array

_MAX_DIGITS = 15


def round_threshold(threshold: float, values: Array, weights: Array, tolerance: float) -> float:
    """Return the roundest number that moves at most the fraction `tolerance` of `weights` across it.

    `values` is float64, with NaN for missing ones. `weights` is empty if every row counts once.
    Neither side may lose all of its values.
    """
    if not 0 < abs(threshold) < EXACT_FLOAT_LIMIT:
        return threshold
    n_values = np.count_nonzero(~np.isnan(values))
    if len(weights):
        order = np.argsort(values)[:n_values]
        sorted_values = values[order]
        cumulative_weights = np.append(0, np.cumsum(weights[order]))
    else:
        sorted_values = np.sort(values)[:n_values]
        cumulative_weights = np.arange(n_values + 1)

    def compute_left_weight(value: float) -> int:
        return int(cumulative_weights[sorted_values.searchsorted(value, "right")])

    left_weight = compute_left_weight(threshold)
    total_weight = int(cumulative_weights[-1])
    max_moved_weight = tolerance * (int(weights.sum()) if len(weights) else len(values))
    for neighbors in _iter_round_neighbors(threshold):
        moved_weights = {value: compute_left_weight(value) - left_weight for value in neighbors}
        for candidate, moved_weight in sorted(moved_weights.items(), key=lambda item: abs(item[1])):
            keeps_both_branches = 0 < left_weight + moved_weight < total_weight
            if keeps_both_branches and abs(moved_weight) <= max_moved_weight:
                return candidate
    return threshold


def _iter_round_neighbors(value: float) -> Iterator[list[float]]:
    """Yield the two multiples around `value`, the nearer first, of ever finer steps: 100, 50, 10, 5, ..."""
    exact_value = Decimal(repr(value))
    for exponent in range(exact_value.adjusted() + 1, exact_value.adjusted() - _MAX_DIGITS, -1):
        for step in (Decimal(1).scaleb(exponent), Decimal(5).scaleb(exponent - 1)):
            multiples = [float(rounding(exact_value / step) * step) for rounding in (math.floor, math.ceil)]
            yield sorted(multiples, key=lambda multiple: abs(multiple - value))
