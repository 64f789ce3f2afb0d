"""Discretization for variant="auto": each column gets at most 64 codes, each with a class distribution."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from clearwood.data.table import as_float64, find_origin
from clearwood.learners.trie.cases import Cases
from clearwood.learners.trie.pooling import pool_categories
from clearwood.utils.arrays import Array
from clearwood.utils.jit import VECTOR_LENGTH, count_below, kernel
from clearwood.utils.threads import Threads

N_CODES = 2 * VECTOR_LENGTH
MAX_UNPOOLED_CATEGORIES = N_CODES - 2  # The other two codes are for missing and unseen values.
_MAX_BINS = N_CODES - 1  # The other code is for missing values.
_PRIOR_ROWS = 10.0  # the weight of the class prior in each code's class distribution
_MAX_THRESHOLD_CASES = 2**16  # the sample size for choosing bin thresholds
_MAX_SERIAL_CASES = 20_000  # Up to this many cases, one thread bins all columns.


@dataclass
class BinMapper:
    """Maps the values of one column to codes."""

    column_index: int
    origin: int  # subtracted from the values, so that large integers stay exact as floats
    thresholds: Array  # float64 (N_CODES,), padded with infinity; empty for a categorical column
    # uint8. Numeric: the code of each bin, then of a missing value.
    # Categorical: the code of a missing value, of each category, then of an unseen value.
    codes: Array

    @property
    def is_numeric(self) -> bool:
        return len(self.thresholds) > 0

    @property
    def missing_index(self) -> int:
        """The index in `codes` of the missing value."""
        return -1 if self.is_numeric else 0

    def encode(self, values: Array, out: Array) -> None:
        if self.is_numeric:
            _map_to_codes(as_float64(values, self.origin), self.thresholds, self.codes, out)
        else:
            np.take(self.codes, values, out=out, mode="clip")

    def encode_value(self, value: float) -> int:
        """Return the code that `encode` gives to one `value`, which is a Python int or float."""
        if not len(self.thresholds):
            return self.codes.item(min(int(value), len(self.codes) - 1))
        if value != value:
            return self.codes.item(-1)
        number = as_float64(np.array([value]), self.origin).item() if self.origin else float(value)
        return self.codes.item(bisect_left(self.thresholds.data, number))


@dataclass
class BinnedColumn:
    """A column under provisional codes, which increase with its values. See `distance.assign_codes`."""

    mapper: BinMapper
    case_codes: Array  # uint8 (cases,)
    code_frequencies: Array  # float64 (codes,): the fraction of the total weight
    class_distributions: Array  # float64 (codes, classes)
    bin_centers: Array | None  # float64 (codes,), with NaN for the missing value; None if categorical
    mutual_information: float  # with the class, in nats
    null_information: float  # the expected mutual information if the column were noise


@kernel
def _map_to_codes(values: Array, thresholds: Array, codes: Array, out: Array) -> None:
    """Write the code of each of `values`, float64 (rows,), to `out`, uint8 (rows,).

    `thresholds` and `codes` are those of a numeric `BinMapper`.
    """
    for row in range(len(values)):
        value = values[row]
        bin_index = count_below(thresholds, 0, value) + count_below(thresholds, VECTOR_LENGTH, value)
        is_present = value == value
        out[row] = codes[np.uint64(bin_index if is_present else len(codes) - 1)]


@kernel
def _accumulate_histogram(codes: Array, labels: Array, weights: Array, histogram: Array) -> None:
    """Add the float64 `weights` to `histogram`, float64 (codes, classes), by uint8 code and uint16 label."""
    for row in range(len(codes)):
        histogram[codes[row], labels[row]] += weights[row]


def compute_class_prior(cases: Cases) -> Array:
    """Return the class frequencies of `cases`, kept above 0 so that they have logarithms."""
    return np.maximum(cases.count_classes(), 1e-9) / cases.weights.sum()


def bin_columns(cases: Cases, threads: Threads) -> list[BinnedColumn]:
    prior = compute_class_prior(cases)
    columns = cases.table.columns
    work_size = len(cases) * len(columns) if len(cases) > _MAX_SERIAL_CASES else 0
    return threads.map(lambda column_index: _bin_column(cases, column_index, prior), columns, work_size)


def _bin_column(cases: Cases, column_index: int, prior: Array) -> BinnedColumn:
    mapper, case_codes, bin_centers = _fit_mapper(cases, column_index)
    histogram = np.zeros((int(mapper.codes.max()) + 1, cases.n_classes))
    _accumulate_histogram(codes=case_codes, labels=cases.labels, weights=cases.weights, histogram=histogram)
    code_weights = histogram.sum(axis=1)
    total_weight = code_weights.sum()
    n_effective_codes = float(np.count_nonzero(code_weights))

    if bin_centers is not None and len(histogram) > 3:
        # Smooth the counts of the bins, but not of the missing value, with a Gaussian kernel over ranks.
        bin_weights = code_weights[:-1]
        ranks = (np.cumsum(bin_weights) - bin_weights / 2) / max(bin_weights.sum(), 1e-300)
        bandwidth = 0.5 * total_weight**-0.33
        smoothing_matrix = np.exp(-0.5 * ((ranks[:, None] - ranks) / bandwidth) ** 2)
        histogram[:-1] = np.einsum("uv,vc->uc", smoothing_matrix, histogram[:-1])
        n_effective_codes = float((code_weights / np.maximum(histogram.sum(axis=1), 1e-300)).sum())

    distributions = (histogram + _PRIOR_ROWS * prior) / (histogram.sum(axis=1, keepdims=True) + _PRIOR_ROWS)
    joint_probabilities = code_weights[:, None] / total_weight * distributions
    mutual_information = float((joint_probabilities * np.log(distributions / prior)).sum())
    degrees_of_freedom = (n_effective_codes - 1) * (len(prior) - 1)
    smoothed_weight = total_weight + _PRIOR_ROWS * n_effective_codes
    null_information = degrees_of_freedom / (2 * smoothed_weight**2 / total_weight)
    return BinnedColumn(
        mapper=mapper,
        case_codes=case_codes,
        code_frequencies=code_weights / total_weight,
        class_distributions=distributions,
        bin_centers=bin_centers,
        mutual_information=max(mutual_information, 0.0),
        null_information=max(null_information, 0.0),
    )


def _fit_mapper(cases: Cases, column_index: int) -> tuple[BinMapper, Array, Array | None]:
    """Return the `mapper`, `case_codes` and `bin_centers` of a `BinnedColumn`."""
    values = cases.table.columns[column_index]
    column = cases.table.schema.columns[column_index]
    bin_centers = None
    if column.column_type != "category":
        sample = slice(_MAX_THRESHOLD_CASES)
        mapper, bin_centers = _fit_numeric_mapper(values[sample], cases.weights[sample], column_index)
    elif len(column.categories) <= MAX_UNPOOLED_CATEGORIES:
        codes = np.arange(column.unseen_code + 1, dtype=np.uint8)
        mapper = BinMapper(column_index, origin=0, thresholds=np.empty(0), codes=codes)
    else:
        codes, case_codes = pool_categories(cases, column_index, N_CODES, _PRIOR_ROWS)
        return BinMapper(column_index, origin=0, thresholds=np.empty(0), codes=codes), case_codes, None
    case_codes = np.empty(len(cases), np.uint8)
    mapper.encode(values, case_codes)
    return mapper, case_codes, bin_centers


def _fit_numeric_mapper(sample: Array, weights: Array, column_index: int) -> tuple[BinMapper, Array]:
    """Return a mapper for the values in `sample`, and its bin centers.

    The thresholds are quantiles of the mean of two distributions: of the rows, and of the distinct values.
    """
    origin = find_origin(sample)
    values = as_float64(sample, origin)
    is_present = ~np.isnan(values)
    distinct_values, inverse = np.unique(values[is_present], return_inverse=True)
    n_distinct = len(distinct_values)
    value_weights = np.bincount(inverse, weights[is_present], n_distinct)

    # The index in distinct_values of the largest value of each bin but the last.
    last_indices = np.arange(max(n_distinct - 1, 0))
    if n_distinct > _MAX_BINS:
        row_cdf = np.cumsum(value_weights) / value_weights.sum()
        value_cdf = np.arange(1, n_distinct + 1) / n_distinct
        mean_cdf = (row_cdf + value_cdf) / 2
        last_indices = np.unique(np.searchsorted(mean_cdf[:-2], np.arange(1, _MAX_BINS) / _MAX_BINS))

    lower = distinct_values[last_indices]
    upper = distinct_values[last_indices + 1]
    # Halving before the addition keeps the sum finite.
    midpoints = np.nan_to_num(lower / 2, neginf=-np.finfo(float).max) + np.nan_to_num(upper / 2)
    thresholds = np.full(N_CODES, np.inf)
    thresholds[: len(last_indices)] = np.where((lower <= midpoints) & (midpoints < upper), midpoints, lower)

    bin_starts = np.append(0, last_indices + 1)
    codes = np.arange(len(bin_starts) + 1, dtype=np.uint8)
    bin_centers = _compute_bin_centers(distinct_values, value_weights, bin_starts)
    return BinMapper(column_index, origin, thresholds, codes), np.append(bin_centers, np.nan)


def _compute_bin_centers(distinct_values: Array, value_weights: Array, bin_starts: Array) -> Array:
    """Return the weighted mean of each bin, on a scale where the finite values are within [-1, 1]."""
    if not len(distinct_values):
        return np.zeros(1)
    finite_values = distinct_values[np.isfinite(distinct_values)]
    scale = max(np.abs(finite_values).max(initial=0), np.finfo(float).tiny)
    scaled_values = np.clip(distinct_values / scale, -3, 3)  # Infinities lie one range beyond the rest.
    weighted_sums = np.add.reduceat(scaled_values * value_weights, bin_starts)
    return weighted_sums / np.add.reduceat(value_weights, bin_starts)
