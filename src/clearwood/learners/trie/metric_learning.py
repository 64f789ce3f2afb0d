"""Learning the weights of the base distance tables, by minimizing the leave-one-out log loss of the vote.

The variables are `log_factors`: the logarithm of a factor on each initial weight, followed by that of one
factor on all of them.
"""

import math
from typing import NamedTuple

import numpy as np

from clearwood.learners.trie.distance import compute_terms
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel
from clearwood.utils.threads import Threads

_PROBABILITY_OFFSET = 0.02  # added inside the logarithm, which bounds the loss of one query
_L2_PENALTY = 3.0
_COMMON_FACTOR_L2_PENALTY = 0.5
_MAX_LOG_FACTOR = 6.0
_MAX_ITERATIONS = 25
_N_CHUNKS = 4  # Sums are taken over these chunks whatever the thread count, so that they round identically.
_GRADIENT_PADDING = 8  # rows between the gradients of two chunks, against false sharing


class LeaveOneOutSample(NamedTuple):
    """Training cases as queries, each with an even number of neighbors."""

    query_codes: Array  # uint8 (queries, columns)
    query_weights: Array  # float64 (queries,)
    neighbor_codes: Array  # uint8 (queries, columns, neighbors)
    neighbor_weights: Array  # float32 (queries, neighbors): 0 for padding, and without the query's own row
    is_same_class: Array  # bool (queries, neighbors)


@kernel
def _compute_loss(
    sample: LeaveOneOutSample,
    start: int,
    end: int,
    terms: Array,
    base_tables: Array,
    buffer: Array,
    gradient: Array,
) -> float:
    """Return the weighted log loss of the queries from `start` to `end`, and add its gradient to `gradient`.

    `terms` is float32 (columns, codes, codes), and `base_tables` float32 (columns, 2, codes, codes).
    `buffer` is float32 (neighbors,). `gradient` is float64 (at least columns, 2), by table weight.
    """
    n_columns = sample.neighbor_codes.shape[1]
    n_neighbors = sample.neighbor_codes.shape[2]
    loss = 0.0
    for query in range(start, end):
        codes = sample.neighbor_codes[query]

        distances = buffer
        for neighbor in range(n_neighbors):
            distances[neighbor] = 0 if sample.neighbor_weights[query, neighbor] > 0 else 1e30
        for column in range(n_columns):
            query_terms = terms[column, sample.query_codes[query, column]]
            for neighbor in range(n_neighbors):
                distances[neighbor] += query_terms[codes[column, neighbor]]
        min_distance = np.float32(1e30)
        for neighbor in range(n_neighbors):
            min_distance = min(min_distance, distances[neighbor])

        votes = buffer  # Each vote overwrites its distance.
        total_votes = 1e-300
        correct_votes = 0.0
        for neighbor in range(n_neighbors):
            similarity = math.exp(max(min_distance - distances[neighbor], np.float32(-40)))
            votes[neighbor] = sample.neighbor_weights[query, neighbor] * similarity
            total_votes += votes[neighbor]
            correct_votes += votes[neighbor] * sample.is_same_class[query, neighbor]
        probability = correct_votes / total_votes
        loss -= sample.query_weights[query] * math.log(probability + _PROBABILITY_OFFSET)
        if not 1e-5 < probability < 1 - 1e-5:
            continue  # The gradient is negligible.

        derivatives = buffer  # Each vote becomes the derivative of the loss by that neighbor's distance.
        scale = sample.query_weights[query] / (total_votes * (probability + _PROBABILITY_OFFSET))
        for neighbor in range(n_neighbors):
            derivatives[neighbor] *= scale * (sample.is_same_class[query, neighbor] - probability)
        for column in range(n_columns):
            value_distances = base_tables[column, 0, sample.query_codes[query, column]]
            vdm_distances = base_tables[column, 1, sample.query_codes[query, column]]
            even_value_sum = even_vdm_sum = odd_value_sum = odd_vdm_sum = np.float32(0)
            for even in range(0, n_neighbors - 1, 2):
                even_value_sum += derivatives[even] * value_distances[codes[column, even]]
                even_vdm_sum += derivatives[even] * vdm_distances[codes[column, even]]
                odd_value_sum += derivatives[even + 1] * value_distances[codes[column, even + 1]]
                odd_vdm_sum += derivatives[even + 1] * vdm_distances[codes[column, even + 1]]
            gradient[column, 0] += even_value_sum + odd_value_sum
            gradient[column, 1] += even_vdm_sum + odd_vdm_sum
    return loss


def scale_weights(initial_weights: Array, log_factors: Array) -> Array:
    """Return the (columns, 2) weights of the base tables."""
    return initial_weights * np.exp(log_factors[:-1].reshape(-1, 2) + log_factors[-1])


def optimize_log_factors(
    sample: LeaveOneOutSample,
    base_tables: Array,
    initial_weights: Array,
    start_log_factors: Array,
    threads: Threads,
) -> Array:
    """Return the log factors that minimize the penalized loss of `sample`, from `start_log_factors`."""
    from scipy.optimize import minimize

    n_queries, n_columns, n_neighbors = sample.neighbor_codes.shape
    chunk_bounds = np.linspace(0, n_queries, _N_CHUNKS + 1).astype(int).tolist()
    l2_penalties = np.append(np.full(initial_weights.size, _L2_PENALTY), _COMMON_FACTOR_L2_PENALTY)

    def compute_loss_and_gradient(log_factors: Array) -> tuple[float, Array]:
        weights = scale_weights(initial_weights, log_factors)
        terms = compute_terms(base_tables, weights)
        chunk_gradients = np.zeros((_N_CHUNKS, n_columns + _GRADIENT_PADDING, 2))

        def compute_chunk_loss(chunk: int) -> float:
            return _compute_loss(
                sample=sample,
                start=chunk_bounds[chunk],
                end=chunk_bounds[chunk + 1],
                terms=terms,
                base_tables=base_tables,
                buffer=np.empty(n_neighbors, np.float32),
                gradient=chunk_gradients[chunk],
            )

        loss = sum(threads.map(compute_chunk_loss, range(_N_CHUNKS), sample.neighbor_codes.size // 16))
        gradient = (chunk_gradients.sum(axis=0)[:n_columns] * weights).ravel()
        gradient = np.append(gradient, gradient.sum())
        penalty = float((l2_penalties * log_factors**2).sum())
        return loss + penalty, gradient + 2 * l2_penalties * log_factors

    result = minimize(
        compute_loss_and_gradient,
        start_log_factors,
        jac=True,
        method="L-BFGS-B",
        bounds=[(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)] * len(start_log_factors),
        options={"maxiter": _MAX_ITERATIONS, "ftol": 1e-4},
    )
    return result.x
