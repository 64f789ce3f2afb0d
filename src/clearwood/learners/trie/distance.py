"""The learned distance: a sum of one term for each column, which is looked up by the two rows' codes.

A term is a weighted sum of two base tables: the distance between the values, and the distance between
their class distributions (the value difference metric, VDM).

A code has six bits, assigned so that codes with a common prefix are similar. Prefixes are numbered as in a
binary heap: 1 is the empty prefix, and the full codes are N_CODES to N_PREFIXES - 1.
"""

import numpy as np

from clearwood.learners.trie.binning import N_CODES, BinnedColumn
from clearwood.learners.trie.pooling import project_onto_principal_axis
from clearwood.utils.arrays import Array

N_PREFIXES = 2 * N_CODES
EMPTY_PREFIX = 1


def assign_codes(column: BinnedColumn) -> Array:
    """Return the final code of each provisional code of `column`.

    The codes are ordered by value or, for categories, by class distribution. Each bit then divides the rows
    as evenly as the remaining bits allow.
    """
    frequencies = column.code_frequencies
    n_codes = len(frequencies)
    order = np.arange(n_codes)
    if column.bin_centers is None:
        projections = project_onto_principal_axis(column.class_distributions, frequencies)
        order = np.argsort(projections, kind="stable")
    cumulative = np.append(0, np.cumsum(frequencies[order])).tolist()

    final_codes = np.empty(n_codes, np.uint8)
    # Each item assigns order[start:end] to the `capacity` final codes from `first_code`.
    stack = [(0, n_codes, 0, N_CODES)]
    while stack:
        start, end, first_code, capacity = stack.pop()
        if end - start == 1:
            final_codes[order[start]] = first_code
            continue
        half = capacity // 2
        median = (cumulative[start] + cumulative[end]) / 2
        candidates = range(max(start + 1, end - half), min(end - 1, start + half) + 1)
        split = min(candidates, key=lambda index: abs(cumulative[index] - median))
        stack.append((start, split, first_code, half))
        stack.append((split, end, first_code + half, half))
    return final_codes


def compute_base_tables(column: BinnedColumn, final_codes: Array) -> Array:
    """Return float32 (2, N_CODES, N_CODES): the value and VDM distances, each scaled to a mean near 1."""
    frequencies = column.code_frequencies
    n_codes = len(frequencies)
    # A table's scale is at least a fraction of its maximum, which bounds the distances to a rare code.
    if column.bin_centers is None:
        value_distances = 1 - np.eye(n_codes)
        min_value_scale = 0.5
    else:
        value_distances = _compute_numeric_distances(column.bin_centers, frequencies)
        min_value_scale = 0.5 if n_codes <= 3 else 1e-4
    distributions = column.class_distributions
    vdm_distances = np.array([np.abs(distributions - row).sum(axis=1) for row in distributions])

    tables = np.zeros((2, N_CODES, N_CODES), np.float32)
    final_indices = np.ix_(final_codes, final_codes)
    tables[0][final_indices] = _normalize_distances(value_distances, frequencies, min_value_scale)
    tables[1][final_indices] = _normalize_distances(vdm_distances, frequencies, min_scale=0.1)
    return tables


def _compute_numeric_distances(bin_centers: Array, code_frequencies: Array) -> Array:
    """Return the (codes, codes) distances by value plus by rank. Ranks limit the effect of outliers."""
    distances = np.zeros((len(bin_centers), len(bin_centers)))
    bin_frequencies = code_frequencies[:-1] / max(code_frequencies[:-1].sum(), 1e-300)
    ranks = np.cumsum(bin_frequencies) - bin_frequencies / 2
    for coordinates in (bin_centers[:-1], ranks):
        differences = np.abs(coordinates[:, None] - coordinates)
        mean_difference = np.einsum("u,uv,v->", bin_frequencies, differences, bin_frequencies)
        distances[:-1, :-1] += differences / max(mean_difference, 1e-300)
    # The missing value, which is the last code, is at the expected distance of a random value.
    distances[-1, :-1] = distances[:-1, -1] = (distances[:-1, :-1] * bin_frequencies).sum(axis=1)
    distances[-1, -1] = (distances[-1, :-1] * bin_frequencies).sum()
    return distances


def _normalize_distances(distances: Array, code_frequencies: Array, min_scale: float) -> Array:
    """Divide `distances` by their mean, or by `min_scale` times their maximum if that is larger."""
    mean_distance = np.einsum("u,uv,v->", code_frequencies, distances, code_frequencies)
    scale = max(mean_distance, min_scale * distances.max())
    return distances / scale if scale > 1e-290 else np.zeros_like(distances)


def compute_terms(base_tables: Array, table_weights: Array) -> Array:
    """Return (columns, codes, codes): the sum of each column's `base_tables` under `table_weights`.

    `base_tables` is (columns, 2, codes, codes), and `table_weights` is (columns, 2).
    """
    weights = table_weights.astype(np.float32)[:, :, None, None]
    return base_tables[:, 0] * weights[:, 0] + base_tables[:, 1] * weights[:, 1]


def compute_lower_bounds(terms: Array, code_frequencies: Array) -> Array:
    """Return (columns, query codes, prefixes): the minimum term over the training codes with each prefix."""
    lower_bounds = np.zeros((len(terms), N_CODES, N_PREFIXES), np.float32)
    lower_bounds[:, :, N_CODES:] = terms
    minima = np.where(code_frequencies[:, None, :] > 0, terms, np.float32(np.inf))
    while minima.shape[2] > 1:
        minima = np.minimum(minima[:, :, ::2], minima[:, :, 1::2])
        n_prefixes = minima.shape[2]
        lower_bounds[:, :, n_prefixes : 2 * n_prefixes] = minima
    return lower_bounds


def compute_expected_terms(terms: Array, code_frequencies: Array) -> Array:
    """Return (columns, prefixes): the expected term between two rows that both have each prefix."""
    expected_terms = np.zeros((len(terms), N_PREFIXES))
    weighted_sums = terms * code_frequencies[:, :, None] * code_frequencies[:, None, :]
    frequencies = code_frequencies
    while frequencies.shape[1] > 1:
        # Drop the last bit, which merges each pair of adjacent prefixes.
        weighted_sums = weighted_sums[:, ::2] + weighted_sums[:, 1::2]
        weighted_sums = weighted_sums[:, :, ::2] + weighted_sums[:, :, 1::2]
        frequencies = frequencies[:, ::2] + frequencies[:, 1::2]
        n_prefixes = frequencies.shape[1]
        diagonals = np.einsum("auu->au", weighted_sums)
        expected_terms[:, n_prefixes : 2 * n_prefixes] = diagonals / np.maximum(frequencies**2, 1e-300)
    return expected_terms
