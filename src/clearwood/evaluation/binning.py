"""Dividing a column of numbers into bins, and a column of dates into calendar periods, in bounded memory."""

import datetime as dt
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from clearwood.exceptions import InputError, format_list, format_option
from clearwood.utils.arrays import Array
from clearwood.utils.checks import is_integer_at_least
from clearwood.utils.rounding import round_within

PERIODS = ("day", "week", "month", "quarter", "year")
_AUTOMATIC_PERIODS = ("day", "month", "quarter", "year")
_MAX_AUTOMATIC_PERIODS = 24
# By default, a column with at most this many distinct numbers has a group for each.
_MAX_DISCRETE_VALUES = 12
_DEFAULT_BIN_COUNT = 5
_MAX_BIN_COUNT = 1000
_MAX_SAMPLE_SIZE = 2**17
# To become a round number, an edge may move by this fraction of a bin's rows.
_EDGE_TOLERANCE = 0.1
# A day, an hour, 10 minutes and a minute.
_TIME_STEPS_PER_DAY = (1, 24, 24 * 6, 24 * 60)

type _RoundEdge = Callable[[Any, Any, Any], Any]  # takes a value and its bounds, as `round_within` does


@dataclass(frozen=True)
class Bins:
    """Bin i has the values from `edges[i - 1]` up to, but not including, `edges[i]`."""

    edges: Array
    labels: list[str]  # one more than `edges`, or none for a column without values

    def find_indices(self, values: Array) -> Array:
        edges = self.edges
        if values.dtype == np.float32:  # In float64, its 0.7 would be below the edge 0.7.
            edges = edges.astype(np.float32)
        return np.searchsorted(edges, values, side="right")


def make_number_bins(
    batches: Iterable[Array],
    bins: Any,
    name: str,
    format_value: Callable[[Any], str],
    round_edge: _RoundEdge = round_within,
) -> Bins:
    """Return the bins of the column `name`, whose non-null values are `batches`.

    `bins` is the edges, the number of quantile bins, or None. With edges, `batches` is not read.
    """
    if bins is not None and not (is_integer_at_least(bins, 2) and bins <= _MAX_BIN_COUNT):
        return _make_range_bins(_validate_edges(bins, name), format_value)
    sample, distinct_values = _summarize_numbers(batches)
    if len(distinct_values) <= min(bins or _MAX_DISCRETE_VALUES, _MAX_DISCRETE_VALUES):
        return Bins(distinct_values[1:], list(map(format_value, distinct_values)))
    return _make_range_bins(_choose_edges(sample, bins or _DEFAULT_BIN_COUNT, round_edge), format_value)


def _validate_edges(bins: Any, name: str) -> Array:
    edges = np.asarray(bins)
    is_vector = edges.ndim == 1 and len(edges) > 0 and edges.dtype.kind in "iuf"
    if not (
        is_vector and len(edges) < _MAX_BIN_COUNT and (edges[:-1] < edges[1:]).all() and edges[0] == edges[0]
    ):
        raise InputError(
            f"{format_option('bins')} for the numeric column {name!r} must be an integer from 2 to "
            f"{_MAX_BIN_COUNT:,}, or a list of increasing edges; got {bins!r}."
        )
    return edges


def _make_range_bins(edges: Array, format_value: Callable[[Any], str]) -> Bins:
    texts = list(map(format_value, edges))
    inner_labels = [f"[{low}, {high})" for low, high in pairwise(texts)]
    return Bins(edges, [f"< {texts[0]}", *inner_labels, f">= {texts[-1]}"])


def _summarize_numbers(batches: Iterable[Array]) -> tuple[Array, Array]:
    """Return a sorted sample of evenly spaced rows, and the distinct values until they are too many.

    The sample also has those distinct values, so that it is constant only if the column is.
    """
    sample = distinct_values = np.empty(0, np.uint8)  # The narrowest dtype, so that the values keep theirs.
    n_rows = 0
    step = 1
    for values in batches:
        if len(distinct_values) <= _MAX_DISCRETE_VALUES:
            distinct_values = np.union1d(distinct_values, values)[: _MAX_DISCRETE_VALUES + 1]
        sample = np.concatenate([sample, values[-n_rows % step :: step]])
        n_rows += len(values)
        while len(sample) > _MAX_SAMPLE_SIZE:
            sample = sample[::2]
            step *= 2
    return np.sort(np.concatenate([sample, np.setdiff1d(distinct_values, sample)])), distinct_values


def _choose_edges(sample: Array, n_bins: int, round_edge: _RoundEdge) -> Array:
    """Return round numbers near the quantiles of the sorted `sample`, which is not constant."""
    # An edge at the minimum would leave the first bin empty, so a frequent minimum gets a bin of its own.
    first_index = np.searchsorted(sample, sample[0], side="right")
    edges = set()
    for quantile_index in range(1, n_bins):
        fractions = (quantile_index + np.array([-_EDGE_TOLERANCE, 0, _EDGE_TOLERANCE])) / n_bins
        indices = np.maximum((fractions * len(sample)).astype(int), first_index)
        low, value, high = sample[indices]
        edges.add(round_edge(value.item(), low, high))
    return np.array(sorted(edges))


def round_ticks(ticks_per_day: int, ticks: int, low: int, high: int) -> Any:
    """Round a time or duration to the largest of _TIME_STEPS_PER_DAY that keeps it from `low` to `high`."""
    for steps_per_day in _TIME_STEPS_PER_DAY:
        step = ticks_per_day // steps_per_day
        rounded = round(ticks / step) * step
        if low <= rounded <= high:
            return rounded
    return round_within(ticks, low, high)


def make_period_bins(batches: Iterable[Array], period: Any, name: str) -> Bins:
    """Return a bin for each calendar period that occurs in `batches`, which hold days since 1970.

    If `period` is None, it is the shortest that gives at most _MAX_AUTOMATIC_PERIODS bins, or else the year.
    """
    if period is not None and not (isinstance(period, str) and period in PERIODS):
        raise InputError(
            f"{format_option('bins')} for the date column {name!r} must be one of {format_list(PERIODS)}; "
            f"got {period!r}."
        )
    days = np.empty(0, np.int64)
    for values in batches:
        days = np.union1d(days, values.astype(np.int64))
    for candidate in [period] if period else _AUTOMATIC_PERIODS:
        first_days = np.unique(_truncate_days(days, candidate))
        if len(first_days) <= _MAX_AUTOMATIC_PERIODS:
            break
    return Bins(first_days[1:], _format_periods(first_days.astype("M8[D]"), candidate))


def _truncate_days(days: Array, period: str) -> Array:
    """Return the first day of each day's `period`."""
    if period == "day":
        return days
    if period == "week":
        return days - (days + 3) % 7  # Day 0 is a Thursday, and an ISO week starts on Monday.
    months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
    months -= months % {"month": 1, "quarter": 3, "year": 12}[period]
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def _format_periods(first_days: Array, period: str) -> list[str]:
    if period == "week":
        dates: Sequence[dt.date] = first_days.tolist()
        return [f"{date:%G-W%V}" for date in dates]
    if period == "quarter":
        months = first_days.astype("M8[M]").astype(np.int64).tolist()
        return [f"{1970 + month // 12}-Q{month % 12 // 3 + 1}" for month in months]
    unit = {"day": "D", "month": "M", "year": "Y"}[period]
    return list(map(str, first_days.astype(f"M8[{unit}]")))
