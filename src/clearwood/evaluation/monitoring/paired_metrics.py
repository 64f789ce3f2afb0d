"""The differences in accuracy, AUC and cost between two models on the same rows, with 95% intervals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from clearwood.evaluation.auc import compute_placements, compute_variance_of_mean
from clearwood.evaluation.intervals import Z_95
from clearwood.utils.arrays import Array


@dataclass(frozen=True)
class MetricDifference:
    """One metric of two models on the same rows.

    Attributes
    ----------
    old, new : float
        Each model's metric.
    difference : float
        `new` minus `old`.
    interval : (float, float) or None
        The 95% confidence interval of `difference`, or None if there are too few rows.
    """

    old: float
    new: float
    difference: float
    interval: tuple[float, float] | None


def compare_accuracy(is_old_correct: Array, is_new_correct: Array, weights: Array) -> MetricDifference:
    """`weights` are in effective rows. The interval is Agresti and Min's, for paired proportions."""
    n_rows = float(weights.sum())
    old = float(weights[is_old_correct].sum()) / n_rows
    new = float(weights[is_new_correct].sum()) / n_rows
    # Half a row is added to each cell of the 2 by 2 table.
    n_fixed = float(weights[is_new_correct & ~is_old_correct].sum()) + 0.5
    n_broken = float(weights[is_old_correct & ~is_new_correct].sum()) + 0.5
    n_rows += 2
    center = (n_fixed - n_broken) / n_rows
    variance = ((n_fixed + n_broken) / n_rows - center**2) / n_rows
    return MetricDifference(old, new, new - old, _make_interval(center, variance))


def compare_costs(old_costs: Array, new_costs: Array, weights: Array, n_rows: float) -> MetricDifference:
    """Compare the mean costs of `n_rows` effective rows. The interval is the paired normal approximation."""
    old = float(np.average(old_costs, weights=weights))
    new = float(np.average(new_costs, weights=weights))
    difference = new - old
    if n_rows < 2:
        return MetricDifference(old, new, difference, None)
    half_width = Z_95 * math.sqrt(compute_variance_of_mean(new_costs - old_costs, weights, n_rows))
    return MetricDifference(old, new, difference, (difference - half_width, difference + half_width))


def compare_auc(
    ranks_by_class: Iterable[tuple[int, Array, Array]], y_true: Array, weights: Array
) -> MetricDifference | None:
    """Compare the mean one-vs-rest AUCs. The interval is DeLong's, and `weights` are in effective rows.

    `ranks_by_class` has class indices, each with the ranks of the rows' old and new scores, equal for ties.
    A class that none or all of the rows have is left out, and the result is None if that leaves none.
    """
    aucs = []
    # Each row's first-order effect on the sum of the classes' differences, per unit of its weight.
    influences = np.zeros(len(y_true))
    for class_index, old_ranks, new_ranks in ranks_by_class:
        is_positive = y_true == class_index
        if is_positive.all() or not is_positive.any():
            continue
        old_placements = _compute_row_placements(old_ranks, is_positive, weights)
        new_placements = _compute_row_placements(new_ranks, is_positive, weights)
        aucs.append(
            [np.average(old_placements, weights=weights), np.average(new_placements, weights=weights)]
        )
        group_sizes = np.where(is_positive, weights[is_positive].sum(), weights[~is_positive].sum())
        influences += (new_placements - old_placements) / group_sizes
    if not aucs:
        return None
    old, new = np.mean(aucs, axis=0).tolist()
    variance = _compute_stratified_variance(influences / len(aucs), y_true, weights)
    return MetricDifference(
        old, new, new - old, None if variance is None else _make_interval(new - old, variance)
    )


def _compute_row_placements(ranks: Array, is_positive: Array, weights: Array) -> Array:
    cells = 2 * ranks + is_positive
    counts = np.bincount(cells, weights, 2 * (int(ranks.max()) + 1))
    placements = np.empty_like(counts)
    placements[1::2], placements[::2] = compute_placements(counts[1::2], counts[::2])
    return placements[cells]


def _compute_stratified_variance(influences: Array, y_true: Array, weights: Array) -> float | None:
    """Return the variance of the weighted sum of `influences`, given the size of each class.

    A class of fewer than two rows has no variance estimate, so at least two others are required.
    """
    class_sizes = np.bincount(y_true, weights)
    class_indices = np.flatnonzero(class_sizes >= 2)
    if len(class_indices) < 2:
        return None
    variance = 0.0
    for class_index in class_indices:
        rows = y_true == class_index
        size = float(class_sizes[class_index])
        variance += size**2 * compute_variance_of_mean(influences[rows], weights[rows], size)
    return variance


def _make_interval(center: float, variance: float) -> tuple[float, float]:
    half_width = Z_95 * math.sqrt(variance)
    return max(center - half_width, -1.0), min(center + half_width, 1.0)
