"""Discretization for variant="published": equal-width intervals, and an attribute's relevance under them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from clearwood.data.names import NameIndex
from clearwood.data.table import as_float64, find_origin
from clearwood.exceptions import InputError
from clearwood.learners.trie.cases import Cases
from clearwood.learners.trie.params import TrieParams
from clearwood.utils.arrays import Array
from clearwood.utils.checks import is_integer_at_least

_DEFAULT_INTERVALS = 10
_MAX_INTERVALS = 100_000


@dataclass(frozen=True)
class IntervalGrid:
    """Maps the values of one attribute to codes: interval indices, or the unchanged codes of categories."""

    column_index: int
    n_codes: int
    origin: int = 0  # subtracted from the values, so that large integers stay exact as floats
    low: float = 0.0  # the start of the first interval
    width: float = 0.0  # of an interval; 0 for a categorical column
    mean: float = 0.0  # imputed for missing values

    @property
    def is_categorical(self) -> bool:
        return not self.width

    def encode(self, values: Array) -> Array:
        if self.is_categorical:
            return values.astype(np.int32)
        floats = as_float64(values, self.origin)
        floats = np.where(np.isnan(floats), self.mean, floats)
        with np.errstate(over="ignore"):
            # Halving before the subtraction keeps the difference finite.
            codes = np.floor((floats / 2 - self.low / 2) / self.width * 2)
        return codes.clip(0, self.n_codes - 1).astype(np.int32)


def rank_attributes(cases: Cases, params: TrieParams) -> tuple[list[IntervalGrid], Array]:
    """Return the grid of every attribute and its relevance, in order of decreasing relevance."""
    grids = _make_grids(cases, params.intervals)
    relevances = np.empty(len(grids))
    for index, grid in enumerate(grids):
        codes = grid.encode(cases.table.columns[grid.column_index])
        histogram = compute_histogram(codes, grid.n_codes, cases)
        relevances[index] = compute_relevance(histogram, params.effective_purity)
    order = np.argsort(-relevances, kind="stable")
    return [grids[index] for index in order], relevances[order]


def compute_histogram(codes: Array, n_codes: int, cases: Cases) -> Array:
    """Return the (n_codes, classes) total weights of `cases`, which have these `codes`."""
    flat_indices = codes.astype(np.int64) * cases.n_classes + cases.labels
    return np.bincount(flat_indices, cases.weights, n_codes * cases.n_classes).reshape(n_codes, -1)


def is_semi_exclusive(histogram: Array, purity: float) -> Array:
    """Return (intervals, classes): whether the class has at least the fraction `purity` of the interval."""
    return (histogram >= purity * histogram.sum(axis=1, keepdims=True) - 1e-9) & (histogram > 0)


def compute_relevance(histogram: Array, purity: float) -> float:
    """Return the fraction of the rows that lie in semi-exclusive intervals."""
    return float(histogram[is_semi_exclusive(histogram, purity).any(axis=1)].sum() / histogram.sum())


def _make_grids(cases: Cases, intervals: Any) -> list[IntervalGrid]:
    """Return a grid for each column of `cases`.

    `intervals` is one bin spec, or a mapping from columns to bin specs in which "*" gives the default. A bin
    spec is an interval count, or {"interval": width, "range": [low, high]}.
    """
    schema = cases.table.schema
    bin_specs = {}
    default_spec = intervals
    if isinstance(intervals, Mapping):
        name_index = NameIndex(schema.names)
        bin_specs = {
            name_index.require(name, "intervals"): spec for name, spec in intervals.items() if name != "*"
        }
        default_spec = intervals.get("*")
    if default_spec is None:
        default_spec = _DEFAULT_INTERVALS
    default_count = _DEFAULT_INTERVALS if isinstance(default_spec, Mapping) else default_spec

    grids = []
    for index in cases.table.columns:
        column = schema.columns[index]
        if column.column_type == "category":
            grids.append(IntervalGrid(index, n_codes=column.unseen_code + 1))
        else:
            grids.append(_make_numeric_grid(cases, index, bin_specs.get(index, default_spec), default_count))
    return grids


def _make_numeric_grid(cases: Cases, column_index: int, bin_spec: Any, default_count: Any) -> IntervalGrid:
    name = cases.table.schema.columns[column_index].name
    count, width, value_range = _parse_bin_spec(bin_spec, default_count, name)
    origin = find_origin(cases.table.columns[column_index])
    values = as_float64(cases.table.columns[column_index], origin)
    is_finite = np.isfinite(values)
    if is_finite.any():
        values = values[is_finite]
        weights = cases.weights[is_finite]
    else:
        values = np.zeros(1)
        weights = np.ones(1)

    if value_range:
        low, high = (float(bound - origin) for bound in value_range)
    else:
        low, high = float(values.min()), float(values.max())
    if width is None and high - low < count and (values % 1 == 0).all():
        width = 1.0  # A small integer domain gets one interval for each value.
    if width is None:
        width = (high / count - low / count) or 1.0
    else:
        count = math.floor(min((high - low) / float(width), _MAX_INTERVALS)) + 1
    if count > _MAX_INTERVALS:
        raise InputError(
            f"intervals={bin_spec!r} gives column {name!r} more than {_MAX_INTERVALS:,} intervals. "
            "Use fewer or wider intervals."
        )
    mean = float((values * (weights / weights.sum())).sum())
    return IntervalGrid(
        column_index, n_codes=int(count), origin=origin, low=low, width=float(width), mean=mean
    )


def _parse_bin_spec(bin_spec: Any, default_count: Any, column_name: str) -> tuple[int, Any, Any]:
    """Validate `bin_spec`, and return its interval count, its width or None, and its range or None."""
    options = bin_spec if isinstance(bin_spec, Mapping) else {}
    count = default_count if isinstance(bin_spec, Mapping) else bin_spec
    width = options.get("interval")
    value_range = options.get("range")
    is_valid = (
        is_integer_at_least(count, 2)
        and set(options) <= {"interval", "range"}
        and (not value_range or _is_valid_range(value_range))
        and (width is None or (isinstance(width, Real) and float(width) > 0))
    )
    if not is_valid:
        raise InputError(
            f"intervals for column {column_name!r} must be an integer of at least 2, or a dict with a "
            f"positive 'interval' and a 'range' from low to high; got {bin_spec!r}."
        )
    return count, width, value_range


def _is_valid_range(bounds: Any) -> bool:
    return (
        isinstance(bounds, list | tuple)
        and len(bounds) == 2
        and all(isinstance(bound, Real) and math.isfinite(bound) for bound in bounds)
        and bounds[0] <= bounds[1]
    )
