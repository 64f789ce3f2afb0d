"""The drift of one column, and the bins over which it is measured."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from clearwood.data.bin_counts import MISSING_BIN
from clearwood.data.schema import Column
from clearwood.evaluation.monitoring.stability import DistributionShift, compute_shift
from clearwood.export.conditions import format_threshold
from clearwood.export.formatting import quote_value
from clearwood.learners.drift_reference import ColumnDistribution
from clearwood.utils.arrays import Array

# A column with more categories pools the rare ones, as many small bins would make its PSI mostly noise.
_MAX_UNPOOLED_CATEGORIES = 20
_RARE_CATEGORY_RATE = 0.02
_POOL_RATE = 0.05


@dataclass(frozen=True)
class ColumnDrift:
    """`training` and `shift` are None if the model stores no distribution of the column."""

    column: Column
    missing_rate: float
    unseen_rate: float | None  # None unless the column is categorical
    training: ColumnDistribution | None
    shift: DistributionShift | None

    @property
    def training_missing_rate(self) -> float | None:
        return float(self.shift.training_rates[MISSING_BIN]) if self.shift else None

    def list_bins(self) -> list[tuple[int, str]]:
        """Return the index in `shift` and the label of each bin that has rows, in the order for display."""
        if self.shift is None or self.training is None:
            return []
        if self.column.is_categorical:
            labels = [*_label_categories(self.column, self.training), "(unseen)"]
        else:
            labels = _label_ranges(self.column, self.training.edges)
        has_rows = (self.shift.training_rates + self.shift.rates > 0).tolist()
        bins = [*enumerate(labels, start=1), (MISSING_BIN, "(missing)")]
        return [(index, label) for index, label in bins if has_rows[index]]


def measure_column_drift(
    column: Column, training: ColumnDistribution | None, counts: Array, n_rows: float
) -> ColumnDrift:
    """`counts` has the bins of `BinCounter`, and `n_rows` is its effective sample size."""
    total = counts.sum()
    missing_rate = float(counts[MISSING_BIN] / total)
    unseen_rate = float(counts[-1] / total) if column.is_categorical else None
    if training is None:
        return ColumnDrift(column, missing_rate, unseen_rate, None, None)
    training_counts = training.counts
    if column.is_categorical and len(column.categories) > _MAX_UNPOOLED_CATEGORIES:
        category_bins = _assign_category_bins(column, training)
        bins = np.concatenate(([MISSING_BIN], category_bins + 1, [category_bins.max() + 2]))
        training_counts = np.bincount(bins, training_counts)
        counts = np.bincount(bins, counts)
    return ColumnDrift(
        column, missing_rate, unseen_rate, training, compute_shift(training_counts, counts, n_rows)
    )


def _assign_category_bins(column: Column, training: ColumnDistribution) -> Array:
    """Return each category's bin, from 0.

    Rare categories are pooled in the order of their codes. Pooling by frequency would group those that
    were rare by chance, and one pool for all would hide a surge of one category.
    """
    category_indices = np.arange(len(column.categories))
    if len(category_indices) <= _MAX_UNPOOLED_CATEGORIES:
        return category_indices
    rates = training.counts[1:-1] / training.counts.sum()
    # The pools of an ordinal column are ranges of it.
    is_rare = (rates < _RARE_CATEGORY_RATE) | (column.column_type == "ordinal")
    rare_rates = rates * is_rare
    pool_indices = (np.cumsum(rare_rates) - rare_rates) // _POOL_RATE
    keys = np.where(is_rare, len(category_indices) + pool_indices, category_indices)
    return np.unique(keys, return_inverse=True)[1]


def _label_categories(column: Column, training: ColumnDistribution) -> list[str]:
    category_bins = _assign_category_bins(column, training)
    labels = []
    for bin_index in range(category_bins.max(initial=-1) + 1):
        indices = np.flatnonzero(category_bins == bin_index)
        first = quote_value(column.categories[indices[0]])
        last = quote_value(column.categories[indices[-1]])
        labels.append(first if len(indices) == 1 else f"{first} to {last} ({len(indices):,} categories)")
    return labels


def _label_ranges(column: Column, edges: Array) -> list[str]:
    texts = [format_threshold(column, edge) for edge in edges.tolist()]
    if not texts:
        return ["(not missing)"]
    return [f"<= {texts[0]}", *(f"{low} to {high}" for low, high in pairwise(texts)), f"> {texts[-1]}"]
