"""95% confidence intervals of a proportion, of a ratio of proportions and of an AUC."""

import math

# The standard normal quantile for a two-sided 95% confidence interval.
Z_95 = 1.959964

type Interval = tuple[float, float]


def compute_wilson_interval(rate: float, n_rows: float) -> Interval:
    """Return the 95% Wilson score interval of a proportion `rate` that was observed on `n_rows` rows."""
    if not n_rows:
        return 0.0, 1.0
    center = rate + Z_95**2 / (2 * n_rows)
    half_width = Z_95 * math.sqrt((max(rate * (1 - rate), 0) + Z_95**2 / (4 * n_rows)) / n_rows)
    denominator = 1 + Z_95**2 / n_rows
    return max((center - half_width) / denominator, 0.0), min((center + half_width) / denominator, 1.0)


def compute_ratio_interval(
    rate: float, interval: Interval, reference_rate: float, reference_interval: Interval
) -> Interval:
    """Return the interval of `rate / reference_rate` from those of the two independent rates.

    This is the method of variance estimates recovery (MOVER-R), which also holds for a `rate` of 0.
    `reference_rate` must be positive.
    """
    # Each limit x of a rate p enters as p**2 - (p - x)**2.
    low, high = (limit * (2 * rate - limit) for limit in interval)
    reference_low, reference_high = (limit * (2 * reference_rate - limit) for limit in reference_interval)
    product = rate * reference_rate
    upper = (product + math.sqrt(max(product**2 - high * reference_low, 0))) / reference_low
    if not rate:
        return 0.0, upper
    return low / (product + math.sqrt(max(product**2 - low * reference_high, 0))), upper


def compute_auc_interval(auc: float, variance: float, n_minority_rows: float) -> Interval:
    """Return the normal interval of `auc` on the logit scale, which stays within [0, 1].

    Separated classes have an estimated `variance` of 0 in a sample of any size. They get the Wilson interval
    on `n_minority_rows` rows instead, whose variance is an upper bound on that of an AUC.
    """
    if not 1e-12 < auc < 1 - 1e-12:
        return compute_wilson_interval(round(auc), n_minority_rows)
    odds = auc / (1 - auc)
    odds_factor = math.exp(Z_95 * math.sqrt(variance) / (auc * (1 - auc)))
    return odds / (odds + odds_factor), odds / (odds + 1 / odds_factor)
