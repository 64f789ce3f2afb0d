"""Taking nodes and histograms from their pools, and returning them. The caller ensures the capacity."""

import math

from clearwood.learners.stream.index_stack import pop_index, push_index
from clearwood.learners.stream.state import SUBSET_MASK_BITS, OnlineTreeState, make_empty_nodes
from clearwood.utils.arrays import Array, Record, to_unsigned
from clearwood.utils.jit import jitable, subroutine

_EMPTY_NODES = make_empty_nodes(1)


@jitable
def allocate_pair(state: OnlineTreeState) -> int:
    """Return the index of the first of two empty nodes."""
    first = pop_index(state.free_pairs)
    for node_index in range(first, first + 2):
        state.nodes[node_index] = _EMPTY_NODES[0]
        state.nodes[node_index]["in_use"] = True
        state.node_counts[node_index].fill(0)
    return first


@jitable
def add_children(state: OnlineTreeState, node_index: int, column: int) -> int:
    """Make `node_index` a split on `column` with an empty subset, and return its left child."""
    left_child = allocate_pair(state)
    node = state.nodes[node_index]
    node["left"] = left_child
    node["column"] = column
    node["is_categorical"] = state.column_layout[column]["is_categorical"] != 0
    node["missing_left"] = False
    node["subset_mask"] = 0
    state.control[0]["n_codes_in_use"] -= node["subset_end"] - node["subset_start"]
    node["subset_start"] = node["subset_end"] = state.control[0]["n_codes"]
    for child_index in range(left_child, left_child + 2):
        state.nodes[child_index]["parent"] = node_index
        state.nodes[child_index]["depth"] = node["depth"] + 1
    return left_child


@jitable
def add_subset_code(control: Record, subset_codes: Array, node: Record, code: int) -> None:
    """Send the category `code` left at `node`, the latest split. Code 0 is the missing value."""
    if code < SUBSET_MASK_BITS:
        node["subset_mask"] |= to_unsigned(1) << to_unsigned(code)
        node["missing_left"] |= code == 0
        return
    index = control["n_codes"]
    while index > node["subset_start"] and subset_codes[index - 1] > code:
        subset_codes[index] = subset_codes[index - 1]
        index -= 1
    subset_codes[index] = code
    node["subset_end"] += 1
    control["n_codes"] += 1
    control["n_codes_in_use"] += 1


@jitable
def activate_leaf(state: OnlineTreeState, node_index: int, max_histograms: int) -> None:
    """Give the leaf at `node_index` an empty histogram, unless `max_histograms` are in use."""
    control = state.control[0]
    leaf = state.nodes[node_index]
    leaf["next_split_attempt"] = control["grace_period"]
    leaf["leaf_predictor"] = max(leaf["leaf_predictor"], control["first_predictor"])
    if len(state.bin_keys) - state.free_histograms[0] >= max_histograms:
        control["has_inactive_leaves"] = True
        return
    histogram_index = pop_index(state.free_histograms)
    leaf["histogram_index"] = histogram_index
    state.bin_counts[histogram_index].fill(0)
    keys = state.bin_keys[histogram_index]
    keys.fill(math.inf)
    for column in range(len(state.column_layout)):
        if state.column_layout[column]["capacity"]:
            keys[state.column_layout[column]["start"]] = 0


@jitable
def free_histogram(free_histograms: Array, node: Record) -> None:
    if node["histogram_index"] >= 0:
        push_index(free_histograms, node["histogram_index"])
        node["histogram_index"] = -1


@subroutine
def free_subtrees(state: OnlineTreeState, first: int) -> None:
    """Free the pair of nodes at `first`, with their descendants and alternate trees."""
    control = state.control[0]
    free_pairs = state.free_pairs
    push_index(free_pairs, first)
    # The pairs from `position` to the top of the stack are the queue of a breadth-first search.
    position = free_pairs[0]
    while position <= free_pairs[0]:
        for node_index in range(free_pairs[position], free_pairs[position] + 2):
            node = state.nodes[node_index]
            for child_pair in (node["left"], node["alternate"]):
                if child_pair >= 0:
                    push_index(free_pairs, child_pair)
            free_histogram(state.free_histograms, node)
            control["n_codes_in_use"] -= node["subset_end"] - node["subset_start"]
            state.nodes[node_index] = _EMPTY_NODES[0]
        position += 1
    control["can_grow"] = True
