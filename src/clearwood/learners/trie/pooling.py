"""Codes for a high-cardinality categorical column.

The most frequent categories keep a code each. The rest are clustered into pools by class distribution.
"""

import numpy as np

from clearwood.learners.trie.cases import Cases
from clearwood.utils.arrays import Array

_N_FOLDS = 5
_MAX_POOLS = 32
_MAX_CLASSES = 16  # The rarer classes are merged into one.
_N_POWER_ITERATIONS = 8


def project_onto_principal_axis(points: Array, weights: Array) -> Array:
    """Return the coordinate of each of `points`, (points, dimensions), on their first principal component.

    This avoids BLAS, whose results can depend on the thread count.
    """
    centered = points - np.einsum("n,nc->c", weights, points) / max(weights.sum(), 1e-300)
    axis = centered[np.argmax(weights * np.einsum("nc,nc->n", centered, centered))]
    for _ in range(_N_POWER_ITERATIONS):
        axis = np.einsum("n,nc->c", weights * np.einsum("nc,c->n", centered, axis), centered)
        axis = axis / max(np.abs(axis).max(), 1e-300)
    return np.einsum("nc,c->n", centered, axis)


def pool_categories(
    cases: Cases, column_index: int, max_codes: int, prior_rows: float
) -> tuple[Array, Array]:
    """Return the `BinMapper.codes` of a column, which are below `max_codes`, and the code of each case.

    A case's code is computed out of fold, because its own label would leak into it and overstate the
    column's information. `prior_rows` is the weight of the class prior in each category's distribution.
    """
    categories = cases.table.columns[column_index].astype(np.int64)
    n_categories = cases.table.schema.columns[column_index].unseen_code + 1
    class_ranks = np.argsort(np.argsort(-cases.count_classes(), kind="stable"))
    labels = np.minimum(class_ranks, _MAX_CLASSES - 1)[cases.labels]
    n_classes = min(len(class_ranks), _MAX_CLASSES)

    def compute_histogram(rows: Array | slice) -> Array:
        flat_indices = categories[rows] * n_classes + labels[rows]
        counts = np.bincount(flat_indices, cases.weights[rows], n_categories * n_classes)
        return counts.reshape(n_categories, n_classes)

    full_histogram = compute_histogram(slice(None))
    prior = full_histogram.sum(axis=0) / full_histogram.sum()

    def compute_distributions(histogram: Array) -> Array:
        return (histogram + prior_rows * prior) / (histogram.sum(axis=1, keepdims=True) + prior_rows)

    # Category 0, the missing value, is never pooled.
    category_weights = full_histogram.sum(axis=1)
    by_frequency = 1 + np.argsort(-category_weights[1:], kind="stable")
    unpooled = np.append(0, by_frequency[: max_codes - 1 - _MAX_POOLS])
    category_weights[unpooled] = 0
    centroids = _find_centroids(compute_distributions(full_histogram), category_weights)

    def assign_pools(histogram: Array) -> Array:
        # The negative squared distance to each centroid, up to a constant for each category.
        similarities = np.einsum("nc,kc->nk", compute_distributions(histogram), 2 * centroids)
        similarities -= (centroids**2).sum(axis=1)
        codes = (len(unpooled) + np.argmax(similarities, axis=1)).astype(np.uint8)
        codes[unpooled] = np.arange(len(unpooled))
        return codes

    folds = np.arange(len(cases)) % _N_FOLDS
    case_codes = np.empty(len(cases), np.uint8)
    for fold in range(_N_FOLDS):
        rows = np.flatnonzero(folds == fold)
        case_codes[rows] = assign_pools(full_histogram - compute_histogram(rows))[categories[rows]]
    return assign_pools(full_histogram), case_codes


def _find_centroids(points: Array, weights: Array) -> Array:
    """Cluster the `points` of nonzero weight by bisecting along principal axes, and return the means."""
    clusters = [np.flatnonzero(weights)]
    if not len(clusters[0]):
        return np.array([points[-1]])
    while 2 * len(clusters) <= _MAX_POOLS:
        halves = []
        for cluster in clusters:
            is_positive = project_onto_principal_axis(points[cluster], weights[cluster]) > 0
            halves += [half for half in (cluster[is_positive], cluster[~is_positive]) if len(half)]
        if len(halves) == len(clusters):
            break
        clusters = halves
    return np.array([np.average(points[cluster], axis=0, weights=weights[cluster]) for cluster in clusters])
