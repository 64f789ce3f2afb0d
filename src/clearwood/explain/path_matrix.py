"""Decision paths as a sparse matrix, as in scikit-learn."""

import numpy as np
from scipy.sparse import csr_matrix

from clearwood.learners.batch.pruning import compute_parents
from clearwood.utils.arrays import Array


def build_path_matrix(left: Array, leaves: Array) -> csr_matrix:
    """Return an indicator, (rows, nodes), of the nodes from the root to each of `leaves`."""
    parents = compute_parents(left)
    distinct_leaves, leaf_indices = np.unique(leaves, return_inverse=True)
    path_indices = [np.arange(len(distinct_leaves))]
    nodes = [distinct_leaves]
    while (has_parent := nodes[-1] > 0).any():
        path_indices.append(path_indices[-1][has_parent])
        nodes.append(parents[nodes[-1][has_parent]])
    coordinates = np.concatenate(path_indices), np.concatenate(nodes)
    paths = csr_matrix(
        (np.ones(len(coordinates[0]), np.int64), coordinates), (len(distinct_leaves), len(left))
    )
    return paths[leaf_indices]
