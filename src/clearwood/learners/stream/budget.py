"""The memory of a stream tree. It is estimated from counts and never measured, so runs are reproducible."""

from clearwood.learners.stream.state import NODE_DTYPE, OnlineTreeState
from clearwood.utils.jit import jitable

# The fractions of the budget that nodes may reach by splits, by alternate trees, and by new classes.
# The second is above the first, so that a tree that has stopped growing can be replaced.
SPLIT_BUDGET_FRACTION = 0.4
ALTERNATE_BUDGET_FRACTION = SPLIT_BUDGET_FRACTION + 0.05
CLASS_BUDGET_FRACTION = 0.9
# These count free capacity, and the copies that exports make.
_BYTES_PER_NODE = 2 * NODE_DTYPE.itemsize + 100
_BYTES_PER_NODE_COUNT = 64
_BYTES_PER_SUBSET_CODE = 12


@jitable
def estimate_node_bytes(state: OnlineTreeState, n_classes: int, n_extra_nodes: int) -> int:
    """Return the size of the nodes in use and `n_extra_nodes`, if there were `n_classes`."""
    n_nodes = len(state.nodes) - 2 * state.free_pairs[0] + n_extra_nodes
    code_bytes = _BYTES_PER_SUBSET_CODE * state.control[0]["n_codes_in_use"]
    return int(n_nodes * (_BYTES_PER_NODE + _BYTES_PER_NODE_COUNT * (n_classes + 1)) + code_bytes)


@jitable
def compute_histogram_bytes(n_entries: int, n_classes: int) -> int:
    """Return the size of one histogram: each entry has a key, a count for each class, and their sum."""
    return 8 * n_entries * (n_classes + 2)


@jitable
def compute_max_histograms(state: OnlineTreeState, n_entries: int, n_classes: int) -> int:
    """Return how many histograms of `n_entries` and `n_classes` fit beside the nodes."""
    budget = state.control[0]["budget"]
    # Memory for nodes is reserved in steps, so that the histogram pool seldom has to shrink.
    step = max(budget // 50, 1)
    reserved_bytes = (estimate_node_bytes(state, n_classes, 0) // step + 1) * step
    return int(max(budget - reserved_bytes, 0) // compute_histogram_bytes(n_entries, n_classes))


@jitable
def update_can_grow(state: OnlineTreeState, n_new_nodes: int) -> bool:
    """Return True if `n_new_nodes` fit the budget. Otherwise suspend splits until nodes are freed."""
    control = state.control[0]
    n_bytes = estimate_node_bytes(state, len(state.class_weights), n_new_nodes)
    control["can_grow"] = n_bytes <= SPLIT_BUDGET_FRACTION * control["budget"]
    return bool(control["can_grow"])
