"""The population stability index (PSI) of two sets of counts over the same bins."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clearwood.utils.arrays import Array

# The conventional limits of a moderate and of a major shift.
MODERATE_PSI = 0.1
MAJOR_PSI = 0.25
_EMPTY_BIN_ROWS = 0.5
# The standard normal quantile for a one-sided test at the 1% level.
_Z_99 = 2.326348


@dataclass(frozen=True)
class DistributionShift:
    """The arrays are float64 (bins,)."""

    training_rates: Array
    rates: Array
    contributions: Array  # each bin's term of `psi`
    psi: float
    n_training_rows: float
    n_rows: float

    @cached_property
    def noise(self) -> float:
        """The PSI that sampling alone exceeds in about 1% of samples."""
        return _estimate_noise(self.training_rates, self.n_training_rows, self.n_rows)

    @property
    def rating(self) -> str:
        if self.psi < MODERATE_PSI:
            return "stable"
        if self.psi <= self.noise:
            return "within noise"
        return "moderate" if self.psi < MAJOR_PSI else "major"

    def rank_bins(self) -> list[int]:
        """Return the indices of the bins by descending contribution."""
        return np.argsort(-self.contributions, kind="stable").tolist()


def compute_shift(training_counts: Array, counts: Array, n_rows: float) -> DistributionShift:
    """Compare `counts`, whose effective sample size is `n_rows`, with `training_counts`."""
    n_training_rows = float(training_counts.sum())
    training_rates = training_counts / n_training_rows
    rates = counts / counts.sum()
    # An empty bin counts as half a row, or as the other rate if that is lower.
    expected = np.where(
        training_rates > 0, training_rates, np.minimum(_EMPTY_BIN_ROWS / n_training_rows, rates)
    )
    actual = np.where(rates > 0, rates, np.minimum(_EMPTY_BIN_ROWS / n_rows, training_rates))
    ratios = np.divide(actual, expected, out=np.ones(len(rates)), where=expected > 0)
    contributions = (actual - expected) * np.log(ratios)
    psi = float(contributions.sum())
    return DistributionShift(training_rates, rates, contributions, psi, n_training_rows, n_rows)


def _estimate_noise(training_rates: Array, n_training_rows: float, n_rows: float) -> float:
    """Without drift, the PSI is (1 / n_training_rows + 1 / n_rows) times a chi-squared variable."""
    # A bin that expects less than one row adds less than one degree of freedom.
    degrees_of_freedom = max(float(np.sqrt(np.minimum(training_rates * n_rows, 1)).sum()) - 1, 1)
    # Wilson and Hilferty's approximation of the quantile.
    variance = 2 / (9 * degrees_of_freedom)
    quantile = degrees_of_freedom * (1 - variance + _Z_99 * math.sqrt(variance)) ** 3
    return quantile * (1 / n_training_rows + 1 / n_rows)
