"""The distributions of a model's columns in training, which `measure_drift` compares new rows with.

A sample chooses the bin edges, and all rows are then counted, so the counts are exact.
"""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from clearwood.data.bin_counts import BinCounter, count_bins
from clearwood.data.hashing import compute_row_hashes
from clearwood.data.row_summary import summarize_rows
from clearwood.data.schema import Column, Schema
from clearwood.data.table import EncodedTable, TrainingData, as_float64
from clearwood.tree.thresholds import compute_integer_midpoint
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel
from clearwood.utils.rounding import round_within
from clearwood.utils.threads import Threads

_N_BINS = 10
# An edge may be this far from its decile, as a fraction of the rows, so that it can be a round number.
_QUANTILE_TOLERANCE = 0.01
_DECILES = np.arange(1, _N_BINS) / _N_BINS
_LOW_QUANTILES = _DECILES - _QUANTILE_TOLERANCE
_HIGH_QUANTILES = _DECILES + _QUANTILE_TOLERANCE
NO_EDGES = np.empty(0)


@dataclass(frozen=True)
class ColumnDistribution:
    """`BinCounter` defines the bins."""

    edges: Array  # float64, ascending; empty for a categorical column
    counts: Array  # float64 (bins,): the training rows, weighted by sample_weight

    def is_valid(self, column: Column) -> bool:
        """Return whether these arrays, which may be untrusted, describe `column`."""
        return bool(
            self.edges.ndim == 1
            and np.isfinite(self.edges).all()
            and (self.edges[1:] > self.edges[:-1]).all()
            and self.counts.shape == (count_bins(column, self.edges),)
            and (np.isfinite(self.counts) & (self.counts >= 0)).all()
            and self.counts.any()
        )


# By column index.
type DriftReference = dict[int, ColumnDistribution]


def compute_drift_reference(
    schema: Schema, column_indices: Sequence[int], data: TrainingData, threads: Threads
) -> DriftReference:
    """Return the distributions of the columns `column_indices` in `data`, which `schema` encoded."""
    table = data.table
    if table.matrix is not None:
        columns = {index: table.get_column(index) for index in schema.used_indices}
        data = replace(data, table=EncodedTable(schema, table.n_rows, columns))
    sample = summarize_rows(data, compute_row_hashes(data, threads)).sample
    return build_drift_reference(
        schema, column_indices, sample, lambda function: function(data), data.count_per_row
    )


def build_drift_reference(
    schema: Schema,
    column_indices: Sequence[int],
    sample: TrainingData,
    sum_over_chunks: Callable[[Callable[[TrainingData], Array]], Array],
    count_per_row: float,
) -> DriftReference:
    """As `compute_drift_reference`, for the rows of `sum_over_chunks`, whose `RowSummary` has `sample`."""
    if not column_indices:
        return {}
    edges = {
        index: _choose_edges(schema.columns[index], sample.table.columns[index], sample.weights)
        for index in column_indices
    }
    counter = BinCounter(schema, edges)
    counts = counter.split_counts(sum_over_chunks(counter.count_training_rows) / count_per_row)
    return {index: ColumnDistribution(edges[index], counts[index]) for index in column_indices}


def _choose_edges(column: Column, values: Array, weights: Array) -> Array:
    """Return round numbers near the deciles of `values`, or between all of them if they are few."""
    if column.is_categorical:
        return NO_EDGES
    floats = as_float64(values)
    distinct_values = np.empty(len(floats))
    cumulative_weights = np.empty(len(floats), np.int64)
    n_distinct = _accumulate_distinct(floats, floats.argsort(), weights, distinct_values, cumulative_weights)
    if n_distinct == 0:
        return NO_EDGES
    distinct_values = distinct_values[:n_distinct]
    if n_distinct == 1:
        distinct_values = _add_neighbors(float(distinct_values[0]), column)
    bounds: Iterable[tuple[float, float]]
    if n_distinct <= _N_BINS:
        bounds = pairwise(distinct_values.tolist())
    else:
        fractions = cumulative_weights[:n_distinct] / cumulative_weights[n_distinct - 1]
        low_indices = fractions[:-2].searchsorted(_LOW_QUANTILES)
        high_indices = np.maximum(fractions.searchsorted(_HIGH_QUANTILES), low_indices + 1)
        bounds = zip(
            distinct_values[low_indices].tolist(), distinct_values[high_indices].tolist(), strict=True
        )
    return np.array(sorted({_choose_round_edge(low, high, column) for low, high in bounds}))


@kernel
def _accumulate_distinct(
    values: Array, order: Array, weights: Array, distinct_values: Array, cumulative_weights: Array
) -> int:
    """Write the distinct finite `values`, which `order` sorts, and the weight up to each. Count them."""
    n_distinct = total_weight = 0
    for row in order:
        if math.isfinite(values[row]):
            if n_distinct == 0 or values[row] != distinct_values[n_distinct - 1]:
                n_distinct += 1
            total_weight += weights[row]
            distinct_values[n_distinct - 1] = values[row]
            cumulative_weights[n_distinct - 1] = total_weight
    return n_distinct


def _add_neighbors(value: float, column: Column) -> Array:
    """Return `value` between two others, so that any departure from a constant has a bin."""
    step = max(1.0, math.ulp(value)) if column.time_unit or value.is_integer() else abs(value) / 100
    return np.unique(np.clip([value - step, value, value + step], -sys.float_info.max, sys.float_info.max))


def _choose_round_edge(low: float, high: float, column: Column) -> float:
    """Return the number with the fewest digits in the middle half of the range from `low` to `high`.

    It keeps its distance from both, so that rounding a frequent value to float32 does not change its bin.
    """
    if column.time_unit:
        return float(compute_integer_midpoint(math.floor(low), math.ceil(high), column))
    midpoint = low / 2 + high / 2
    tolerance = high / 4 - low / 4
    edge = round_within(midpoint, midpoint - tolerance, midpoint + tolerance)
    return edge if low <= edge < high else low
