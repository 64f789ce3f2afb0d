"""The kernel of path-dependent SHAP values.

Take a leaf, and a column on its path. Let z be the product of the branch fractions of that column's splits,
and o be 1 if the row takes all of those branches, or else 0. With the factor f(t) = z + t (o - z), the leaf
adds to the column's Shapley value the integral over t in [0, 1] of

    leaf value * (product of all columns' factors) * (o - z) / f(t).

That is a polynomial of degree below the number of columns on the path, so Gauss-Legendre quadrature is exact.
One traversal shares the work among leaves: products go down the tree, and their sums come back up. Each
branch applies its column's new term, and cancels the term of the previous branch on that column.
"""

from typing import NamedTuple

import numpy as np

from clearwood.tree.predictor import PackedSubsets, is_in_bound, is_in_subset
from clearwood.utils.arrays import Array, Record
from clearwood.utils.jit import inlined, kernel

# One step of a depth-first traversal, which enters and later leaves each node but the root.
VISIT = np.dtype(
    [
        ("is_entering", "?"),
        ("node", "i8"),
        ("parent", "i8"),
        ("depth", "i8"),
        ("column", "i8"),  # of the parent's split, as an index in the used columns
        ("fraction", "f8"),  # of the parent's training rows
        ("column_fraction", "f8"),  # z, down to this node
        ("previous_depth", "i8"),  # of the nearest ancestor whose branch is on the same column, or 0
        ("previous_fraction", "f8"),  # z, down to that ancestor
    ],
    align=True,
)

# Whether a row takes all the branches on one column down to a node. As floats, they vectorize with the sums.
_FAILED_EARLIER = 0.0
_FAILED_HERE = 1.0
_SATISFIED = 2.0


class ShapTree(NamedTuple):
    visits: Array  # VISIT (2 * (nodes - 1),)
    packed_nodes: Array  # as `TreePredictor.block_nodes`
    subsets: PackedSubsets
    points: Array  # float64 (points,): of the quadrature, in (0, 1)
    weights: Array  # float64 (points,)


class ShapWorkspace(NamedTuple):
    """The state of the current path, by depth. Each lane holds one row."""

    states: Array  # float64 (depth + 1, lanes)
    products: Array  # float64 (depth + 1, points, lanes)
    sums: Array  # float64 (depth + 1, points, lanes): of leaf value * product, over the leaves below


@kernel
def add_shap_values(
    tree: ShapTree, leaf_values: Array, values: Array, workspace: ShapWorkspace, shap_values: Array
) -> None:
    """Add to `shap_values`, float64 (used columns, rows), those of one class.

    `leaf_values` is float64 (nodes,), and 0 at internal nodes. `values` is a flat block of the predictor.
    """
    n_rows = shap_values.shape[1]
    max_lanes = workspace.states.shape[1]
    for lane in range(max_lanes):
        workspace.states[0, lane] = _SATISFIED
        for point in range(len(tree.points)):
            workspace.products[0, point, lane] = 1.0
            workspace.sums[0, point, lane] = 0.0
    for start in range(0, n_rows, max_lanes):
        n_lanes = min(max_lanes, n_rows - start)
        for visit in tree.visits:
            if visit["is_entering"]:
                _update_states(tree, visit, values[start:], workspace.states, n_lanes)
                _multiply_factors(tree, visit, leaf_values[visit["node"]], workspace, n_lanes)
            else:
                _integrate_sums(tree, visit, workspace, shap_values[visit["column"]][start:], n_lanes)


@inlined
def _update_states(tree: ShapTree, visit: Record, values: Array, states: Array, n_lanes: int) -> None:
    parent = np.uint64(visit["parent"])
    packed_node = tree.packed_nodes[parent]
    column_values = values[np.int64(packed_node["offset"]) :]
    expected_outcome = np.uint64(np.int64(packed_node["children"][1]) == visit["node"])
    node_states = states[visit["depth"]]
    previous_states = states[visit["previous_depth"]]
    for lane in range(n_lanes):
        outcome = is_in_bound(column_values[lane], packed_node)
        node_states[lane] = _SATISFIED if outcome == expected_outcome else _FAILED_HERE
    subsets = tree.subsets
    if len(subsets.masks) and (subsets.masks[parent] or subsets.has_large_codes[parent]):
        for lane in range(n_lanes):
            outcome = is_in_subset(column_values[lane], parent, subsets)
            node_states[lane] = _SATISFIED if outcome == expected_outcome else _FAILED_HERE
    for lane in range(n_lanes):
        state = node_states[lane]
        node_states[lane] = state if previous_states[lane] == _SATISFIED else _FAILED_EARLIER


@inlined
def _multiply_factors(
    tree: ShapTree, visit: Record, leaf_value: float, workspace: ShapWorkspace, n_lanes: int
) -> None:
    """Replace the factor of the column's previous branch by this one's, and start this node's sums."""
    depth = visit["depth"]
    states = workspace.states[depth]
    if_failed_earlier = visit["fraction"]
    for point in range(len(tree.points)):
        t = tree.points[point]
        previous_factor = _compute_factor(visit["previous_fraction"], 1.0, t)
        if_satisfied = _compute_factor(visit["column_fraction"], 1.0, t) / previous_factor
        if_failed_here = _compute_factor(visit["column_fraction"], 0.0, t) / previous_factor
        parent_products = workspace.products[depth - 1, point]
        products = workspace.products[depth, point]
        sums = workspace.sums[depth, point]
        for lane in range(n_lanes):
            ratio = _select_by_state(states[lane], if_satisfied, if_failed_here, if_failed_earlier)
            product = parent_products[lane] * ratio
            products[lane] = product
            sums[lane] = product * leaf_value


@inlined
def _integrate_sums(
    tree: ShapTree, visit: Record, workspace: ShapWorkspace, shap_values: Array, n_lanes: int
) -> None:
    """Add this branch's term to its column's `shap_values`, and this node's sums to its parent's."""
    depth = visit["depth"]
    states = workspace.states[depth]
    fraction = visit["column_fraction"]
    previous_fraction = visit["previous_fraction"]
    for point in range(len(tree.points)):
        t = tree.points[point]
        weight = tree.weights[point]
        previous_term = (1 - previous_fraction) / _compute_factor(previous_fraction, 1.0, t)
        if_satisfied = weight * ((1 - fraction) / _compute_factor(fraction, 1.0, t) - previous_term)
        if_failed_here = weight * (-1 / (1 - t) - previous_term)  # z cancels, so it may be 0.
        parent_sums = workspace.sums[depth - 1, point]
        sums = workspace.sums[depth, point]
        for lane in range(n_lanes):
            total = sums[lane]
            shap_values[lane] += total * _select_by_state(states[lane], if_satisfied, if_failed_here, 0.0)
            parent_sums[lane] += total


@inlined
def _compute_factor(z: float, o: float, t: float) -> float:
    return z + t * (o - z)


@inlined
def _select_by_state(
    state: float, if_satisfied: float, if_failed_here: float, if_failed_earlier: float
) -> float:
    if_failed = if_failed_here if state == _FAILED_HERE else if_failed_earlier
    return if_satisfied if state == _SATISFIED else if_failed
