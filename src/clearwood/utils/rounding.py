"""Round numbers for the edges of bins."""

import math

_MAX_DIGITS = 18


def round_within(value: float, low: float, high: float) -> float:
    """Return `value` rounded to the fewest digits that keep it in [low, high]. An integer stays one."""
    if not math.isfinite(value):
        return value
    if low <= 0 <= high:
        return type(value)(0)
    first_digit = -math.floor(math.log10(abs(value))) - 1
    for n_digits in range(first_digit, first_digit + _MAX_DIGITS):
        try:
            rounded = round(value, n_digits)
        except OverflowError:
            continue
        if low <= rounded <= high:
            return rounded
    return value
