"""The arrays of a stream tree, as its kernels take them."""

from typing import NamedTuple

import numpy as np

from clearwood.tree.subsets import SubsetWorkspace, make_subset_workspace
from clearwood.utils.arrays import Array
from clearwood.utils.jit import VECTOR_LENGTH

# The split rules. BAYES_FACTOR is split_rule="auto".
BAYES_FACTOR, VFDT, EFDT = range(3)

# The row loop applies the first three events itself, unless a pool must grow, as kernels cannot allocate.
NO_EVENT = 0
SPLIT_NODE = 1
START_ALTERNATE = 2
DISCARD_ALTERNATE = 3
# It returns to Python with these, which change the layout or belong in the drift log.
WIDEN_HISTOGRAMS = 4
REPLACE_SPLIT = 5
REPLACE_SUBTREE = 6

NUMERIC_BINS = VECTOR_LENGTH
MAX_CATEGORY_BINS = 512
SUBSET_MASK_BITS = 64

# A leaf predictor is one of two priors times one of these powers of the naive Bayes likelihood.
NAIVE_BAYES_POWERS = (0.0, 0.25, 0.5, 1.0)
N_POWERS = len(NAIVE_BAYES_POWERS)
N_LEAF_PREDICTORS = 2 * N_POWERS

# The indices along the second axis of `node_counts`: counts of all rows, and decayed class frequencies.
ALL_ROWS, RECENT_ROWS = range(2)
# The indices along the first axis of `class_scores`.
N_CLASS_SCORES = 6
PRIOR, RECENT_PRIOR, LIKELIHOOD, PROBABILITY, SQUARE_ROOT, FOURTH_ROOT = range(N_CLASS_SCORES)

# The hyperparameters, the counters and the pending event, which Python and the kernels share.
CONTROL_DTYPE = np.dtype(
    [
        ("split_rule", "i8"),
        ("detects_drift", "i8"),
        ("max_depth", "i8"),
        ("budget", "i8"),  # in bytes
        ("can_grow", "i8"),  # the memory budget allows more nodes
        ("first_predictor", "i8"),  # leaves select a predictor from this inclusive range
        ("last_predictor", "i8"),
        ("log_delta", "f8"),
        ("tau", "f8"),
        ("grace_period", "f8"),
        ("decision_threshold", "f8"),  # NaN if there is none
        ("positive_class", "i8"),  # the class index that `decision_threshold` applies to
        ("n_rows", "i8"),
        ("n_correct", "i8"),
        ("n_leaves", "i8"),  # of the main tree
        ("has_inactive_leaves", "i8"),  # which lack a histogram, and so cannot split
        ("n_codes", "i8"),  # the filled length of `subset_codes`, including the codes of freed nodes
        ("n_codes_in_use", "i8"),
        ("next_maintenance_row", "i8"),
        ("event", "i8"),
        ("event_node", "i8"),
        ("event_column", "i8"),
        ("event_threshold", "f8"),
        ("event_branches", "i8"),  # the number of leaves that the split makes
    ]
)

NODE_DTYPE = np.dtype(
    [
        # The split, as in `TreeStructure`. The codes of a subset that are below SUBSET_MASK_BITS are bits
        # of `subset_mask`, where bit 0 is the missing value. The others are a range of `subset_codes`.
        ("threshold", "f8"),
        ("subset_mask", "u8"),
        ("left", "i4"),
        ("column", "i4"),
        ("subset_start", "i4"),
        ("subset_end", "i4"),
        ("missing_left", "?"),
        ("is_categorical", "?"),
        ("in_use", "?"),
        ("leaf_predictor", "u1"),
        ("parent", "i4"),  # -1 at the root of the tree or of an alternate tree
        ("alternate", "i4"),  # the root of the alternate tree that may replace this subtree, or -1
        ("block_rows", "i2"),  # in the drift detector's current block
        ("block_errors", "i2"),
        ("histogram_index", "i4"),  # in the histogram pool, or -1
        ("depth", "i4"),
        ("next_split_attempt", "f8"),  # as a total weight of its histogram
        ("start_row", "i8"),  # the row of the stream at which its counts begin
        ("last_row", "i8"),  # the rows that the stream had learned when this leaf last learned one
        ("n_blocks", "f8"),
        ("baseline_error", "f8"),
        ("recent_error", "f8"),
        ("error_variance", "f8"),  # of a block's error rate around `recent_error`
        ("cusum", "f8"),
        # At the root of an alternate tree: the statistic of the replacement test, and its remaining rows.
        ("log_likelihood_ratio", "f8"),
        ("remaining_rows", "f8"),
        ("predictor_losses", "f8", N_LEAF_PREDICTORS),
    ],
    align=True,
)

# A column's range in every histogram: `capacity` + 2 entries, or none until its first value arrives.
COLUMN_LAYOUT_DTYPE = np.dtype(
    [
        ("start", "i8"),
        ("capacity", "i8"),  # in bins
        ("is_categorical", "i8"),
        ("max_value", "f8"),  # a larger value or code needs a wider layout
    ]
)


class OnlineTreeState(NamedTuple):
    """Every axis of length classes + 1 ends in the sum over the classes."""

    control: Array  # CONTROL_DTYPE (1,)
    nodes: Array  # NODE_DTYPE (nodes,): the root is node 0, and siblings are adjacent
    node_counts: Array  # float64 (nodes, 2, classes + 1)
    subset_codes: Array  # int32
    free_pairs: Array  # an index stack of the first node of each free pair: see index_stack.py
    free_histograms: Array  # an index stack
    column_layout: Array  # COLUMN_LAYOUT_DTYPE (columns,)
    bin_keys: Array  # float64 (histograms, entries): see histograms.py
    bin_counts: Array  # float64 (histograms, entries, classes + 1)
    class_totals: Array  # float64 (classes + 1,): of the entire stream
    class_weights: Array  # float64 (classes,)
    cost_matrix: Array  # float64 (true classes, predicted classes): empty if all errors cost the same
    has_missing: Array  # bool (columns,): True once a learned row had a missing value


class RowWorkspace(NamedTuple):
    """The scratch buffers of one thread."""

    values: Array  # float64 (columns,): the current row
    bin_indices: Array  # int64 (columns,): the histogram entry of each value
    gains: Array  # float64 (columns,)
    class_scores: Array  # float64 (N_CLASS_SCORES, classes)
    present_classes: Array  # uint16 (classes,)
    indices: Array  # int64 (bins,): of a column's nonempty bins, or of the new leaves of a split
    branches: Array  # int64 (bins,): from the last split search, the new leaf that each bin goes to, or -1
    subsets: SubsetWorkspace


def make_row_workspace(n_columns: int, n_classes: int) -> RowWorkspace:
    n_bins = MAX_CATEGORY_BINS + 2
    return RowWorkspace(
        values=np.empty(n_columns),
        bin_indices=np.empty(n_columns, np.int64),
        gains=np.empty(n_columns),
        class_scores=np.empty((N_CLASS_SCORES, n_classes)),
        present_classes=np.empty(n_classes, np.uint16),
        indices=np.empty(n_bins, np.int64),
        branches=np.empty(n_bins, np.int64),
        subsets=make_subset_workspace(n_bins, n_classes, np.float64),
    )


class RowBlock(NamedTuple):
    """Input rows, and the output arrays for the prediction that each gets before it is learned."""

    # float64, flat: numbers, or category codes with 0 for missing and -1 for unseen
    values: Array
    column_stride: int
    labels: Array  # int64 (rows,): class indices, with -1 for a row that is only predicted
    weights: Array  # float64 (rows,): empty if every weight is 1
    predictions: Array  # int64 (rows,): class indices
    probabilities: Array  # float64 (rows, classes): has no rows if they were not requested
    row_stride: int = 1


def make_empty_nodes(n_nodes: int) -> Array:
    nodes = np.zeros(n_nodes, NODE_DTYPE)
    for field in ("left", "column", "parent", "alternate", "histogram_index"):
        nodes[field] = -1
    return nodes
