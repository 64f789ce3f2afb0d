"""Changing a tree inside the row loop: splitting nodes, and starting and discarding alternate trees."""

from clearwood.learners.stream.allocation import (
    activate_leaf,
    add_children,
    add_subset_code,
    allocate_pair,
    free_histogram,
    free_subtrees,
)
from clearwood.learners.stream.budget import (
    ALTERNATE_BUDGET_FRACTION,
    compute_max_histograms,
    estimate_node_bytes,
)
from clearwood.learners.stream.drift import BLOCK_ROWS
from clearwood.learners.stream.state import (
    ALL_ROWS,
    BAYES_FACTOR,
    DISCARD_ALTERNATE,
    EFDT,
    MAX_CATEGORY_BINS,
    N_LEAF_PREDICTORS,
    NO_EVENT,
    SPLIT_NODE,
    START_ALTERNATE,
    SUBSET_MASK_BITS,
    OnlineTreeState,
    RowWorkspace,
)
from clearwood.utils.arrays import Array
from clearwood.utils.jit import inlined, jitable, subroutine

_INHERITED_LOSS_FRACTION = 0.1
_MIN_ALTERNATE_ROWS = 1000
# The depth of the binary tree that stores a split with a branch for every bin.
_MAX_SPLIT_DEPTH = (MAX_CATEGORY_BINS + 1).bit_length()


@jitable
def count_required_capacity(state: OnlineTreeState) -> tuple[int, int, int]:
    """Return the most node pairs, histograms and subset codes that the pending event can take."""
    control = state.control[0]
    if control["event"] != SPLIT_NODE:
        n_roots = int(control["event"] == START_ALTERNATE)
        return n_roots, n_roots, 0
    n_branches = int(control["event_branches"])
    layout = state.column_layout[control["event_column"]]
    has_large_codes = layout["is_categorical"] != 0 and layout["capacity"] >= SUBSET_MASK_BITS
    n_codes = layout["capacity"] * min(n_branches - 1, _MAX_SPLIT_DEPTH) if has_large_codes else 0
    return n_branches - 1, n_branches, int(n_codes)


@subroutine
def apply_event(state: OnlineTreeState, workspace: RowWorkspace) -> bool:
    """Apply and clear the pending event. Return False, with nothing changed, if it needs Python first."""
    control = state.control[0]
    n_classes = len(state.class_weights)
    n_entries = state.bin_keys.shape[1]
    n_pairs, n_histograms, n_codes = count_required_capacity(state)
    can_add_histograms = len(state.bin_keys) < compute_max_histograms(state, n_entries, n_classes)
    if (
        control["event"] > DISCARD_ALTERNATE
        or n_pairs > state.free_pairs[0]
        or (n_histograms > state.free_histograms[0] and can_add_histograms)
        or n_codes > len(state.subset_codes) - control["n_codes"]
    ):
        return False
    node_index = control["event_node"]
    node = state.nodes[node_index]
    new_leaves = workspace.indices
    n_new_leaves = 0
    if control["event"] == SPLIT_NODE:
        _split_node(state, node_index, workspace.branches, new_leaves)
        n_new_leaves = control["event_branches"]
    elif control["event"] == START_ALTERNATE:
        node["cusum"] = 0
        if estimate_node_bytes(state, n_classes, 2) <= ALTERNATE_BUDGET_FRACTION * control["budget"]:
            new_leaves[0] = _start_alternate(state, node_index)
            n_new_leaves = 1
    else:
        free_subtrees(state, node["alternate"] + 0)  # Adding 0 widens int32 to int64.
        node["alternate"] = -1
        node["cusum"] = 0
    max_histograms = min(compute_max_histograms(state, n_entries, n_classes), len(state.bin_keys))
    for index in range(n_new_leaves):
        activate_leaf(state, new_leaves[index], max_histograms)
    control["event"] = NO_EVENT
    return True


@inlined
def assign_branches(state: OnlineTreeState, node_index: int, branches: Array) -> int:
    """Complete `branches`, which `find_split` has left for `node_index`, and return the number of leaves."""
    control = state.control[0]
    node = state.nodes[node_index]
    layout = state.column_layout[control["event_column"]]
    if not layout["is_categorical"]:
        return 2
    n_bins = layout["capacity"] + 2
    # Categories that have no bin cannot be listed, so their entry, the last, takes the last branch.
    last_branch = branches[n_bins - 1]
    n_branches = 0
    for bin_index in range(n_bins):
        if state.bin_counts[node["histogram_index"], layout["start"] + bin_index, -1] == 0:
            branches[bin_index] = -1
        elif control["split_rule"] == BAYES_FACTOR:
            branches[bin_index] = branches[bin_index] == last_branch
            n_branches = 2
        else:
            branches[bin_index] = n_branches
            n_branches += 1
    max_branches = 1 << min(control["max_depth"] - node["depth"], _MAX_SPLIT_DEPTH)
    if n_branches > max_branches:
        for bin_index in range(n_bins):
            if branches[bin_index] >= 0:
                branches[bin_index] = branches[bin_index] * max_branches // n_branches
    return int(min(n_branches, max_branches))


@inlined
def _split_node(state: OnlineTreeState, node_index: int, branches: Array, new_leaves: Array) -> None:
    """Give `node_index` a leaf for each branch, under a balanced binary tree, and list them in `new_leaves`.

    Under EFDT, the node may already have children. Python has then counted it as one leaf.
    """
    control = state.control[0]
    nodes = state.nodes
    node = nodes[node_index]
    if node["left"] >= 0:
        free_subtrees(state, node["left"] + 0)  # Adding 0 widens int32 to int64.
        node["left"] = -1
    node["threshold"] = control["event_threshold"]
    for branch in range(control["event_branches"]):
        # The subtree at `index` has the branches from `start` to `stop`.
        index = node_index
        start = branch * 0  # Numba would give a literal 0 a separate type.
        stop = control["event_branches"]
        while stop - start > 1:
            middle = (start + stop) // 2
            if nodes[index]["left"] < 0:
                add_children(state, index, control["event_column"])
                _divide_bins(state, index, branches, start, middle, stop)
                _inherit_statistics(state, index)
            index = nodes[index]["left"] + (branch >= middle)
            start, stop = (middle, stop) if branch >= middle else (start, middle)
        new_leaves[branch] = index
    if control["split_rule"] != EFDT:
        free_histogram(state.free_histograms, node)
    root = node_index
    while nodes[root]["parent"] >= 0:
        root = nodes[root]["parent"]
    if root == 0:
        control["n_leaves"] += control["event_branches"] - 1


@inlined
def _divide_bins(
    state: OnlineTreeState, node_index: int, branches: Array, start: int, middle: int, stop: int
) -> None:
    """Send the bins of the branches from `start` to `middle` left at `node_index`, and up to `stop` right.

    The bins are those of the node that has the event. Each child gets the class counts of its bins.
    """
    control = state.control[0]
    node = state.nodes[node_index]
    histogram_index = state.nodes[control["event_node"]]["histogram_index"]
    first_entry = state.column_layout[node["column"]]["start"]
    keys = state.bin_keys[histogram_index, first_entry:]
    counts = state.bin_counts[histogram_index, first_entry:]
    child_counts = state.node_counts[node["left"] :]
    for bin_index in range(state.column_layout[node["column"]]["capacity"] + 2):
        if start <= branches[bin_index] < stop:
            side = int(branches[bin_index] >= middle)
            for label in range(counts.shape[1]):
                child_counts[side, ALL_ROWS, label] += counts[bin_index, label]
            if node["is_categorical"] and side == 0:
                add_subset_code(control, state.subset_codes, node, int(keys[bin_index]) if bin_index else 0)
    if not node["is_categorical"]:
        is_left_larger = child_counts[0, ALL_ROWS, -1] > child_counts[1, ALL_ROWS, -1]
        node["missing_left"] = branches[0] < middle if counts[0, -1] > 0 else is_left_larger


@inlined
def _inherit_statistics(state: OnlineTreeState, node_index: int) -> None:
    """Give the children of `node_index`, which have their counts, an age and its leaf predictor."""
    n_rows = state.control[0]["n_rows"]
    node = state.nodes[node_index]
    left_child = node["left"]
    child_weight = (
        state.node_counts[left_child, ALL_ROWS, -1] + state.node_counts[left_child + 1, ALL_ROWS, -1]
    )
    # A leaf's counts include those that it inherited, so its histogram began after its `start_row`.
    histogram_fraction = min(child_weight / state.node_counts[node_index, ALL_ROWS, -1], 1.0)
    histogram_age = (n_rows - node["start_row"]) * histogram_fraction
    parent_losses = node["predictor_losses"]
    for child_index in range(left_child, left_child + 2):
        child = state.nodes[child_index]
        child["start_row"] = n_rows - int(histogram_age)
        child["last_row"] = n_rows
        child["leaf_predictor"] = node["leaf_predictor"]
        for predictor in range(N_LEAF_PREDICTORS):
            child["predictor_losses"][predictor] = parent_losses[predictor] * _INHERITED_LOSS_FRACTION


@inlined
def _start_alternate(state: OnlineTreeState, node_index: int) -> int:
    """Give `node_index` an alternate tree of one leaf, and return that leaf."""
    alternate_index = allocate_pair(state)
    original = state.nodes[node_index]
    original["alternate"] = alternate_index
    alternate = state.nodes[alternate_index]
    alternate["depth"] = original["depth"]
    alternate["start_row"] = state.control[0]["n_rows"]
    alternate["remaining_rows"] = max(original["n_blocks"] * BLOCK_ROWS / 2, _MIN_ALTERNATE_ROWS)
    alternate["baseline_error"] = original["baseline_error"]
    alternate["recent_error"] = original["recent_error"]
    state.nodes[alternate_index + 1]["in_use"] = False
    return alternate_index
