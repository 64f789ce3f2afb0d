"""Thresholds between two adjacent values: near their midpoint, with as few digits as that allows."""

import math
import sys

import numpy as np

from clearwood.data.schema import Column
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel, subroutine

# Rounding may move a threshold from the midpoint by half this fraction of the distance between the values.
_ROUNDING_TOLERANCE = 0.02
_MAX_FLOAT = sys.float_info.max
# A day, an hour, a minute, a second, a millisecond and a microsecond.
_ROUND_MICROSECONDS = (86_400 * 10**6, 3_600 * 10**6, 60 * 10**6, 10**6, 10**3, 1)


@subroutine
def compute_midpoint(low: float, high: float) -> float:
    """Return a float64 t with `low` <= t < `high`, which is finite if any such t is."""
    midpoint = low / 2 + high / 2
    n_decimals = np.ceil(-np.log10((high - low) * _ROUNDING_TOLERANCE))
    scale = 10.0 ** abs(n_decimals)
    rounded = np.rint(midpoint * scale) / scale if n_decimals > 0 else np.rint(midpoint / scale) * scale
    rounded += 0.0  # Turns -0.0 into 0.0.
    finite_fallback = max(low, -_MAX_FLOAT) if math.isinf(high) else -_MAX_FLOAT
    for threshold in (rounded, midpoint, finite_fallback):
        if low <= threshold < high and math.isfinite(threshold):
            return threshold
    return low


def compute_float_midpoints(low: Array, high: Array) -> Array:
    thresholds = np.empty(len(low))
    _write_midpoints(low, high, thresholds)
    return thresholds


@kernel
def _write_midpoints(low: Array, high: Array, thresholds: Array) -> None:
    """Fill `thresholds` with the midpoints of `low` and `high`. All are float64 (nodes,)."""
    for index in range(len(thresholds)):
        thresholds[index] = compute_midpoint(low[index], high[index])


def compute_integer_midpoint(low: int, high: int, column: Column) -> int:
    """Return an integer t with `low` <= t < `high`.

    For a datetime `column`, the midpoint is rounded down to the coarsest unit that keeps it in that range.
    """
    midpoint = (low + high) // 2
    if column.time_unit in ("us", "ns"):
        for microseconds in _ROUND_MICROSECONDS:
            step = microseconds * (1000 if column.time_unit == "ns" else 1)
            rounded = midpoint - midpoint % step
            if rounded >= low:
                return rounded
    return midpoint
