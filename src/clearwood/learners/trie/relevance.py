"""Univariate feature scores, for `RelevanceSelector` and `clearwood inspect`."""

from typing import Any

import numpy as np

from clearwood.data.schema import Schema
from clearwood.data.table import TrainingData
from clearwood.io.dataset import Dataset, open_dataset
from clearwood.io.scanning import load_training_data
from clearwood.learners.trie.binning import MAX_UNPOOLED_CATEGORIES, bin_columns
from clearwood.learners.trie.cases import Cases, make_cases
from clearwood.learners.trie.fit import merge_schema_intervals
from clearwood.learners.trie.grids import rank_attributes
from clearwood.learners.trie.params import TrieParams
from clearwood.utils.arrays import Array
from clearwood.utils.progress import CollectedProgress, Progress
from clearwood.utils.threads import Threads, resolve_thread_count

_PRIOR_ROW_CANDIDATES = 2.0 ** np.arange(-4, 17)


def compute_relevances(
    X: Any,
    y: Any,
    sample_weight: Any,
    params: TrieParams,
    threads: Threads,
    progress: Progress,
) -> tuple[Schema, Array]:
    """Return the schema of `X`, and the score of each column.

    The score is the mutual information with `y` in bits, minus its expectation for noise. For
    variant="published", it is the fraction of the rows that lie in semi-exclusive intervals.
    """
    with open_dataset(X, y, sample_weight, params.roles) as dataset:
        data = load_training_data(dataset, threads, progress)
    params = merge_schema_intervals(params, dataset.schema_file)
    return data.table.schema, _compute_scores(data, make_cases(data, threads), params, threads)


def _compute_scores(data: TrainingData, cases: Cases, params: TrieParams, threads: Threads) -> Array:
    """Return the score of each column. `cases` are the distinct rows of `data`."""
    schema = data.table.schema
    scores = np.zeros(len(schema.columns))
    if params.variant == "published":
        grids, grid_scores = rank_attributes(cases, params)
        scores[[grid.column_index for grid in grids]] = grid_scores
        return scores
    design_effect = _compute_design_effect(data)
    for binned_column in bin_columns(cases, threads):
        index = binned_column.mapper.column_index
        column = schema.columns[index]
        if column.column_type == "category" and len(column.categories) > MAX_UNPOOLED_CATEGORIES:
            # The trie pools these categories by label, which inflates their information if rows repeat.
            nats = _estimate_held_out_information(data, index)
        else:
            nats = binned_column.mutual_information - binned_column.null_information * design_effect
        scores[index] = max(nats, 0) / np.log(2)
    return scores


def _compute_design_effect(data: TrainingData) -> float:
    """Return Kish's factor by which relative row weights raise the information of noise."""
    if not data.relative_count_per_row:
        return 1.0
    weights = np.sort(data.weights) / data.count_per_row  # Sorted, so that row order cannot change a sum.
    return float((weights**2).sum() / weights.sum())


def _estimate_held_out_information(data: TrainingData, column_index: int) -> float:
    """Return the nats by which the other rows of a row's category predict its label better than the prior.

    Each category's class rates are shrunk toward the table's, by the best of `_PRIOR_ROW_CANDIDATES`.
    """
    keys = data.table.columns[column_index].astype(np.int64) * data.n_classes + data.labels
    weights = data.weights / data.count_per_row if len(data.weights) else np.ones(len(keys))
    order = np.lexsort((weights, keys))
    keys, weights = keys[order], weights[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))

    # From here on, there is one element for each pair of category and class that occurs.
    codes, labels = np.divmod(keys[starts], data.n_classes)
    counts = np.add.reduceat(weights, starts)
    row_weights = np.add.reduceat(weights**2, starts) / counts if data.relative_count_per_row else 1.0
    other_counts = np.maximum(counts - row_weights, 0)
    other_category_counts = np.maximum(np.bincount(codes, counts)[codes] - row_weights, 0)
    base_rates = np.bincount(labels, counts)[labels] / counts.sum()

    def compute_information(prior_rows: float) -> float:
        rates = (other_counts + prior_rows * base_rates) / (other_category_counts + prior_rows)
        return float(np.average(np.log(rates / base_rates), weights=counts))

    selection_nats = float(
        np.log(len(_PRIOR_ROW_CANDIDATES)) / counts.sum()
    )  # The MDL penalty for the choice.
    return max(map(compute_information, _PRIOR_ROW_CANDIDATES)) - selection_nats


def rank_columns(dataset: Dataset, rows: Any) -> list[dict[str, Any]]:
    """Return both variants' scores for each column of these `rows` of `dataset`, by decreasing bits."""
    with Threads(resolve_thread_count(None)) as threads:
        sample = open_dataset(rows, dataset.require_target())
        sample = sample.with_roles(dataset.metadata.roles)
        data = load_training_data(sample, threads, CollectedProgress())
        cases = make_cases(data, threads)
        published_params = merge_schema_intervals(TrieParams(variant="published"), dataset.schema_file)
        fractions = _compute_scores(data, cases, published_params, threads)
        bits = _compute_scores(data, cases, TrieParams(), threads)
    names = cases.table.schema.names
    indices = sorted(cases.table.columns, key=lambda index: (-bits[index], index))
    return [
        {"name": names[index], "semi_exclusive": fractions[index], "bits": bits[index]} for index in indices
    ]
