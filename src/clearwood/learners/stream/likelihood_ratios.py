"""Each column's contribution to the prediction of a naive Bayes leaf, for explanations."""

import numpy as np

from clearwood.learners.stream.histograms import find_bins
from clearwood.learners.stream.leaf_predictors import multiply_likelihoods
from clearwood.learners.stream.online_tree import OnlineTree
from clearwood.learners.stream.state import (
    LIKELIHOOD,
    N_POWERS,
    NAIVE_BAYES_POWERS,
    OnlineTreeState,
    RowWorkspace,
)
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel


def compute_likelihood_ratios(
    online_tree: OnlineTree, columns: dict[int, Array], leaves: Array, class_pairs: Array
) -> Array:
    """Return float64 (rows, columns): the factor by which each value multiplies the odds of two classes.

    `columns` has the encoded values by column index, and `leaves` each row's node index in the snapshot.
    `class_pairs` is int64 (rows, 2): the class indices of the numerator and of the denominator.
    """
    grower = online_tree.grower
    n_rows = len(leaves)
    n_columns = len(online_tree.schema.columns)
    values = np.empty((n_columns, n_rows))
    online_tree.schema.fill_block(values, columns, slice(0, n_rows))
    pool_indices = np.concatenate(grower.nodes.list_nodes_by_depth(0))
    records = grower.nodes.records[pool_indices[leaves]]
    ratios = np.ones((n_rows, n_columns))
    _fill_ratios(
        state=grower.state,
        workspace=grower.make_workspace(),
        values=values,
        histogram_indices=records["histogram_index"].astype(np.int64),
        class_pairs=class_pairs,
        ratios=ratios,
    )
    powers = np.array(NAIVE_BAYES_POWERS)[records["leaf_predictor"] % N_POWERS, None]
    return ratios**powers


@kernel
def _fill_ratios(
    state: OnlineTreeState,
    workspace: RowWorkspace,
    values: Array,
    histogram_indices: Array,
    class_pairs: Array,
    ratios: Array,
) -> None:
    """Write `ratios`, float64 (rows, columns), for `values`, float64 (columns, rows).

    `histogram_indices` is int64 (rows,). A row whose histogram is absent or empty is skipped.
    """
    n_classes = len(state.class_weights)
    n_columns = len(workspace.values)
    class_scores = workspace.class_scores
    for row in range(len(histogram_indices)):
        histogram_index = histogram_indices[row]
        if histogram_index < 0 or state.bin_counts[histogram_index, 0, n_classes] == 0:
            continue
        for column in range(n_columns):
            workspace.values[column] = values[column, row]
        counts = state.bin_counts[histogram_index]
        find_bins(state.bin_keys[histogram_index], counts, state.column_layout, workspace)
        for column in range(n_columns):
            for label in range(n_classes):
                class_scores[LIKELIHOOD, label] = 1
            bin_indices = workspace.bin_indices[column : column + 1]
            multiply_likelihoods(counts, bin_indices, class_scores, n_classes)
            numerator = class_scores[LIKELIHOOD, class_pairs[row, 0]]
            ratios[row, column] = numerator / class_scores[LIKELIHOOD, class_pairs[row, 1]]
