"""Fitting a `NeighborIndex`: bin the columns, learn the distance, and calibrate the vote."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clearwood.learners.trie.binning import N_CODES, BinMapper, BinnedColumn, bin_columns, compute_class_prior
from clearwood.learners.trie.calibration import VoteCalibration, fit_calibration
from clearwood.learners.trie.cases import Cases
from clearwood.learners.trie.distance import assign_codes, compute_base_tables, compute_terms
from clearwood.learners.trie.metric_learning import LeaveOneOutSample, optimize_log_factors, scale_weights
from clearwood.learners.trie.neighbor_index import VOTE_MARGIN, NeighborIndex, make_search_limits
from clearwood.learners.trie.neighbor_search import SearchLimits
from clearwood.learners.trie.params import TrieParams
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads

_MAX_COLUMNS = 128
_MAX_QUERIES = 6000  # the cases that are left out, one at a time
_N_ROUNDS = 2  # of finding the neighbors and then optimizing the distance on them
_METRIC_LEARNING_LIMITS = SearchLimits(budget=512, max_neighbors=64, margin=math.inf)
_MAX_CALIBRATION_BUDGET = 1024
_MAX_CALIBRATION_VOTES = 2**22  # queries times classes


class _EncodedColumns(NamedTuple):
    """The selected columns under their final codes."""

    mappers: list[BinMapper]
    case_codes: Array  # uint8 (columns, cases)
    code_frequencies: Array  # float64 (columns, N_CODES)
    base_tables: Array  # float32 (columns, 2, N_CODES, N_CODES)


def fit_neighbor_index(
    cases: Cases, params: TrieParams, threads: Threads, progress: Progress
) -> NeighborIndex:
    progress.report_step("Binning the columns")
    prior = compute_class_prior(cases)
    columns = _select_columns(bin_columns(cases, threads))
    encoded = _encode_columns(columns, len(cases))
    initial_weights = _compute_initial_weights(columns)

    def build_index(log_factors: Array) -> NeighborIndex:
        return NeighborIndex.from_cases(
            cases,
            encoded.case_codes,
            mappers=encoded.mappers,
            terms=compute_terms(encoded.base_tables, scale_weights(initial_weights, log_factors)),
            code_frequencies=encoded.code_frequencies,
            prior=prior,
        )

    queries = cases.take(slice(_MAX_QUERIES))  # A random sample, since the cases are sorted by hash.
    log_factors = np.zeros(initial_weights.size + 1)
    if columns and len(cases) > 2:
        for round_index in range(_N_ROUNDS):
            progress.report_step(f"Learning the distance, round {round_index + 1} of {_N_ROUNDS}")
            sample = _make_sample(build_index(log_factors), queries, encoded.case_codes, threads)
            log_factors = optimize_log_factors(
                sample, encoded.base_tables, initial_weights, log_factors, threads
            )

    progress.report_step("Calibrating the vote")
    index = build_index(log_factors)
    queries = queries.take(slice(_MAX_CALIBRATION_VOTES // len(prior)))
    return replace(index, calibration=_calibrate_index(index, queries, encoded.case_codes, params, threads))


def _select_columns(columns: list[BinnedColumn]) -> list[BinnedColumn]:
    """Return the `_MAX_COLUMNS` most informative `columns` that are not constant, in their original order."""
    columns = [column for column in columns if np.count_nonzero(column.code_frequencies) > 1]
    sort_keys = [column.null_information - column.mutual_information for column in columns]
    ranking = np.argsort(sort_keys, kind="stable")
    return [columns[index] for index in np.sort(ranking[:_MAX_COLUMNS])]


def _encode_columns(columns: list[BinnedColumn], n_cases: int) -> _EncodedColumns:
    mappers = []
    case_codes = np.empty((len(columns), n_cases), np.uint8)
    code_frequencies = np.zeros((len(columns), N_CODES))
    base_tables = np.empty((len(columns), 2, N_CODES, N_CODES), np.float32)
    for index, column in enumerate(columns):
        final_codes = assign_codes(column)
        mappers.append(replace(column.mapper, codes=final_codes[column.mapper.codes]))
        np.take(final_codes, column.case_codes, out=case_codes[index], mode="clip")
        code_frequencies[index, final_codes] = column.code_frequencies
        base_tables[index] = compute_base_tables(column, final_codes)
    return _EncodedColumns(mappers, case_codes, code_frequencies, base_tables)


def _compute_initial_weights(columns: list[BinnedColumn]) -> Array:
    """Return the (columns, 2) weights of the base tables, which increase with a column's information."""
    scores = np.sqrt([max(column.mutual_information - column.null_information / 2, 0) for column in columns])
    weights = 5 * (scores / max(scores.sum(), 1e-300) + 0.02 / max(len(scores), 1))
    return np.repeat(weights, 2).reshape(-1, 2)


def _compute_query_weights(queries: Cases) -> Array:
    return np.sqrt(queries.weights) if queries.has_frequency_weights else queries.weights


def _make_sample(
    index: NeighborIndex, queries: Cases, case_codes: Array, threads: Threads
) -> LeaveOneOutSample:
    positions, _, weights = _find_leave_one_out_neighbors(
        index, queries, case_codes, _METRIC_LEARNING_LIMITS, threads
    )
    neighbor_codes = index.trie.codes[positions][:, :, : len(case_codes)] - np.uint8(N_CODES)
    return LeaveOneOutSample(
        query_codes=case_codes[:, : len(queries)].T.copy(),
        query_weights=_compute_query_weights(queries),
        neighbor_codes=neighbor_codes.transpose(0, 2, 1).copy(),
        neighbor_weights=weights,
        is_same_class=index.weighted_labels["label"][positions] == queries.labels[:, None],
    )


def _calibrate_index(
    index: NeighborIndex, queries: Cases, case_codes: Array, params: TrieParams, threads: Threads
) -> VoteCalibration:
    """Return the calibration that fits the leave-one-out votes for `queries`."""
    prediction_limits = make_search_limits(params)
    limits = SearchLimits(
        budget=min(prediction_limits.budget, _MAX_CALIBRATION_BUDGET),
        max_neighbors=prediction_limits.max_neighbors + 1,  # One of them is the query itself.
        margin=math.inf,
    )
    positions, distances, weights = _find_leave_one_out_neighbors(index, queries, case_codes, limits, threads)
    distances[weights == 0] = 1e30
    excess_distances = distances - distances.min(axis=1, keepdims=True)
    neighbor_votes = weights * np.exp(-np.minimum(excess_distances, 50)) * (excess_distances <= VOTE_MARGIN)

    n_classes = len(index.prior)
    flat_indices = np.arange(len(queries))[:, None] * n_classes + index.weighted_labels["label"][positions]
    votes = np.bincount(flat_indices.ravel(), neighbor_votes.ravel(), len(queries) * n_classes)
    votes = votes.reshape(len(queries), n_classes)
    return fit_calibration(votes, queries.labels, _compute_query_weights(queries), index.prior)


def _find_leave_one_out_neighbors(
    index: NeighborIndex, queries: Cases, case_codes: Array, limits: SearchLimits, threads: Threads
) -> tuple[Array, Array, Array]:
    """Return the trie positions, distances and weights of the neighbors, each (queries, neighbors).

    `queries` must be the first cases of `index`, and `case_codes` is uint8 (columns, all cases). A query's
    own case loses the weight of one row or, if weights are relative, all of it. Padding has weight 0.
    """
    positions, distances = index.find_neighbors(case_codes[:, : len(queries)], limits, threads)
    if positions.shape[1] % 2:  # The loss kernel sums the neighbors in pairs.
        positions = np.pad(positions, ((0, 0), (0, 1)), constant_values=-1)
        distances = np.pad(distances, ((0, 0), (0, 1)))
    weights = np.where(positions >= 0, index.weighted_labels["weight"][positions], 0)
    positions = np.maximum(positions, 0)
    is_query = index.trie.case_indices[positions] == np.arange(len(queries))[:, None]
    weights[is_query] = np.maximum(weights[is_query] - 1, 0) if queries.has_frequency_weights else 0
    return positions, distances, weights
