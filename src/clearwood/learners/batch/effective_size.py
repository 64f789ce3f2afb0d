"""The effective sample size of a table with relative row weights."""

from dataclasses import dataclass

import numpy as np

from clearwood.learners.batch.sample import PruningSample
from clearwood.utils.arrays import Array

# Equal weights must give factors of exactly 1.
_FACTOR_DIGITS = 6


@dataclass(frozen=True)
class EffectiveSize:
    """Computed within classes, so that weights that depend only on the class do not change the evidence."""

    mean_row_weights: Array  # float64 (classes,): the mean weight of a row
    design_effect: float = 1.0  # Kish's: the factor by which unequal weights raise the variance of a count
    weight_skew_factor: float = (
        1.0  # the weight of the rows that dominate that variance, in `mean_row_weights`
    )


def estimate_effective_size(sample: PruningSample) -> EffectiveSize:
    data = sample.data
    if not data.relative_count_per_row:  # Frequency weights count independent rows.
        return EffectiveSize(np.ones(data.n_classes))
    weights = data.weights.astype(np.float64)

    def sum_powers(exponent: int) -> Array:
        """Return sum(weight ** exponent) by class. A class that is not in `sample` gets the total."""
        sums = np.bincount(data.labels, weights**exponent * sample.frequencies, data.n_classes)
        return np.where(sums > 0, sums, sums.sum())

    row_counts, totals, squares, cubes = map(sum_powers, range(4))
    mean_row_weights = totals / row_counts
    # The variance of a class's rate comes mostly from the rows of the rarer classes.
    variance_fractions = 1 - row_counts / (row_counts.sum() + 1)

    def average_factors(class_factors: Array) -> float:
        return round(float(np.average(class_factors, weights=variance_fractions)), _FACTOR_DIGITS)

    return EffectiveSize(
        mean_row_weights,
        design_effect=average_factors(squares / totals / mean_row_weights),
        weight_skew_factor=average_factors(cubes / squares / mean_row_weights),
    )
