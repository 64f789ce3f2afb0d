"""From strings to numbers, dates and durations. These modules import Polars, so import them on demand."""
