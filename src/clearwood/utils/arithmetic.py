"""Integer arithmetic that the standard library lacks."""


def ceil_divide(dividend: int, divisor: int) -> int:
    """Return the ceiling of the quotient, with no rounding through a float."""
    return -(-dividend // divisor)
