"""Kernels for the best-first search of a `Trie`, and for the vote of the neighbors that it finds.

They share these parameters:

- `roots`: int64 (roots,), the nodes at which a search starts.
- `lower_bounds`: float32, the flattened (columns, N_CODES, N_PREFIXES) result of `compute_lower_bounds`. For
  a full-length prefix, the bound is the exact distance term.
- `queries`: uint8 (columns, queries), the codes of the rows to search for.
- `query_order`: int64 (queries,), the order in which to process them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from clearwood.learners.trie.binning import N_CODES
from clearwood.learners.trie.distance import N_PREFIXES
from clearwood.learners.trie.nodes import END, LEFT_CHILD, N_NODE_FIELDS, SPLIT_COLUMN, START, Trie
from clearwood.utils.arrays import Array, to_unsigned
from clearwood.utils.jit import inlined, kernel, prefetch, subroutine

# The two fields of a case that a vote reads, interleaved so that they share a cache line.
WEIGHTED_LABEL = np.dtype([("weight", "f4"), ("label", "u4")])

_float32: Any = np.float32  # Typed as Any, because kernels annotate their float32 scalars as float.
_BOUNDS_PER_COLUMN = N_CODES * N_PREFIXES
_POSITION_RESOLUTION = 256  # `estimate_positions` stops at a node with at most this many cases.
_CACHE_LINE_BYTES = 64


class SearchLimits(NamedTuple):
    budget: int  # the maximum number of cases whose distance is computed
    max_neighbors: int
    margin: float  # the maximum distance of a neighbor, minus that of the nearest


class SearchWorkspace(NamedTuple):
    bound_offsets: Array  # uint64 (columns,): where the query's row of each column starts in lower_bounds
    heap_bounds: Array  # float32: the keys of a min-heap of the nodes to visit
    heap_nodes: Array  # int64
    neighbor_distances: Array  # float32
    neighbor_positions: Array  # int64


def make_workspace(n_columns: int, limits: SearchLimits, n_nodes: int, n_cases: int) -> SearchWorkspace:
    heap_capacity = min(n_nodes, 64 * limits.budget + 64) + 1
    neighbor_capacity = min(limits.budget, limits.max_neighbors, n_cases) + 4
    return SearchWorkspace(
        bound_offsets=np.empty(n_columns, np.uint64),
        heap_bounds=np.empty(heap_capacity, np.float32),
        heap_nodes=np.empty(heap_capacity, np.int64),
        neighbor_distances=np.empty(neighbor_capacity, np.float32),
        neighbor_positions=np.empty(neighbor_capacity, np.int64),
    )


@inlined
def _compute_bound_offset(queries: Array, column: int, query: int) -> int:
    return column * _BOUNDS_PER_COLUMN + queries[column, query] * N_PREFIXES


@inlined
def _sum_bound_pair(
    lower_bounds: Array, bound_offsets: Array, prefixes: Array, first_row: int, second_row: int
) -> tuple[float, float]:
    """Return the bounds on the query's distance to two rows of `prefixes`, uint8 (rows, padded columns)."""
    first_sum = second_sum = _float32(0)
    for column in range(len(bound_offsets)):
        first_sum += lower_bounds[bound_offsets[column] + prefixes[to_unsigned(first_row), column]]
        second_sum += lower_bounds[bound_offsets[column] + prefixes[to_unsigned(second_row), column]]
    return first_sum, second_sum


@inlined
def _push_node(workspace: SearchWorkspace, heap_size: int, bound: float, node: int) -> int:
    """Add `node` to the heap unless that is full, and return the new heap size."""
    bounds = workspace.heap_bounds
    nodes = workspace.heap_nodes
    if heap_size == len(nodes):
        return heap_size
    bounds[to_unsigned(heap_size)] = bound
    nodes[to_unsigned(heap_size)] = node
    index = heap_size
    while index > 0 and bounds[to_unsigned((index - 1) >> 1)] > bound:
        parent = to_unsigned((index - 1) >> 1)
        bounds[to_unsigned(index)] = bounds[parent]
        nodes[to_unsigned(index)] = nodes[parent]
        index = (index - 1) >> 1
    bounds[to_unsigned(index)] = bound
    nodes[to_unsigned(index)] = node
    return heap_size + 1


@inlined
def _remove_heap_top(workspace: SearchWorkspace, new_size: int) -> None:
    """Replace the top of the heap with its last item, which is at index `new_size`, and sift that down."""
    bounds = workspace.heap_bounds
    nodes = workspace.heap_nodes
    bound = bounds[to_unsigned(new_size)]
    node = nodes[to_unsigned(new_size)]
    index = 0
    while 2 * index + 1 < new_size:
        child = 2 * index + 1 + (bounds[to_unsigned(2 * index + 2)] < bounds[to_unsigned(2 * index + 1)])
        if bounds[to_unsigned(child)] >= bound:
            break
        bounds[to_unsigned(index)] = bounds[to_unsigned(child)]
        nodes[to_unsigned(index)] = nodes[to_unsigned(child)]
        index = child
    bounds[to_unsigned(index)] = bound
    nodes[to_unsigned(index)] = node


@inlined
def _insert_neighbor(
    workspace: SearchWorkspace, n_neighbors: int, max_neighbors: int, distance: float, position: int
) -> int:
    """Insert a case into the neighbors, which are sorted by distance, and return their new count."""
    distances = workspace.neighbor_distances
    positions = workspace.neighbor_positions
    index = n_neighbors
    while index > 0 and distances[to_unsigned(index - 1)] > distance:
        distances[to_unsigned(index)] = distances[to_unsigned(index - 1)]
        positions[to_unsigned(index)] = positions[to_unsigned(index - 1)]
        index -= 1
    distances[to_unsigned(index)] = distance
    positions[to_unsigned(index)] = position
    return min(n_neighbors + 1, max_neighbors)


@inlined
def _prefetch_node(trie: Trie, node: int) -> None:
    """Prefetch the children of `node` and, in case it is a leaf, its first codes."""
    left_child = trie.nodes[to_unsigned(node), LEFT_CHILD]
    row_bytes = trie.codes.shape[1]
    prefetch(trie.nodes, N_NODE_FIELDS * left_child)
    prefetch(trie.nodes, N_NODE_FIELDS * (left_child + 2) - 1)
    prefetch(trie.prefixes, row_bytes * left_child)
    prefetch(trie.codes, row_bytes * trie.nodes[to_unsigned(node), START])


@subroutine
def _search_trie(
    trie: Trie,
    roots: Array,
    lower_bounds: Array,
    queries: Array,
    query: int,
    limits: SearchLimits,
    workspace: SearchWorkspace,
) -> tuple[int, float]:
    """Write the neighbors of `queries[:, query]` to `workspace`. Return their count and minimum distance.

    The caller must skip those beyond `limits.margin`, which were found before a nearer one.
    """
    offsets = workspace.bound_offsets
    for column in range(len(offsets)):
        offsets[column] = _compute_bound_offset(queries, column, query)
    heap_size = 0
    for root in roots:
        root_bound = _sum_bound_pair(lower_bounds, offsets, trie.prefixes, root, root)[0]
        heap_size = _push_node(workspace, heap_size, root_bound, root)

    n_neighbors = 0
    budget = limits.budget
    min_distance = radius = _float32(np.inf)
    needs_sorting = limits.max_neighbors < limits.budget
    while heap_size and budget > 0 and workspace.heap_bounds[0] <= radius:
        node = workspace.heap_nodes[0]
        bound = workspace.heap_bounds[0]
        heap_size -= 1
        _remove_heap_top(workspace, heap_size)

        # Descend to a leaf through the nearer children, and push the farther ones.
        while trie.nodes[to_unsigned(node), LEFT_CHILD] >= 0 and bound <= radius:
            left = trie.nodes[to_unsigned(node), LEFT_CHILD]
            for child in range(left, left + 2):
                _prefetch_node(trie, child)
            left_bound, right_bound = _sum_bound_pair(lower_bounds, offsets, trie.prefixes, left, left + 1)
            node = left + (right_bound < left_bound)
            bound = min(left_bound, right_bound)
            farther_bound = max(left_bound, right_bound)
            if farther_bound <= radius:
                farther_child = left + (right_bound >= left_bound)
                heap_size = _push_node(workspace, heap_size, farther_bound, farther_child)
        if bound > radius:
            continue

        # Compute the distances of the leaf's cases, two at a time.
        start = trie.nodes[to_unsigned(node), START]
        end = min(trie.nodes[to_unsigned(node), END], start + budget)
        budget -= end - start
        row_bytes = trie.codes.shape[1]
        for byte_offset in range(start * row_bytes, end * row_bytes, _CACHE_LINE_BYTES):
            prefetch(trie.codes, byte_offset)
        for position in range(start, end, 2):
            distance, next_distance = _sum_bound_pair(
                lower_bounds, offsets, trie.codes, position, min(position + 1, end - 1)
            )
            min_distance = min(min_distance, min(distance, next_distance))
            if needs_sorting:
                if distance <= radius:
                    n_neighbors = _insert_neighbor(
                        workspace, n_neighbors, limits.max_neighbors, distance, position
                    )
                if next_distance <= radius and position + 1 < end:
                    n_neighbors = _insert_neighbor(
                        workspace, n_neighbors, limits.max_neighbors, next_distance, position + 1
                    )
                if n_neighbors == limits.max_neighbors:
                    radius = workspace.neighbor_distances[to_unsigned(n_neighbors - 1)]
            else:
                # A branchless append: write each case, and count it only if it is within the radius.
                workspace.neighbor_distances[to_unsigned(n_neighbors)] = distance
                workspace.neighbor_positions[to_unsigned(n_neighbors)] = position
                n_neighbors += distance <= radius
                workspace.neighbor_distances[to_unsigned(n_neighbors)] = next_distance
                workspace.neighbor_positions[to_unsigned(n_neighbors)] = position + 1
                n_neighbors += (next_distance <= radius) & (position + 1 < end)
        radius = min(radius, min_distance + _float32(limits.margin))
    return n_neighbors, min_distance


@kernel
def estimate_positions(trie: Trie, root: int, lower_bounds: Array, queries: Array, positions: Array) -> None:
    """Write to `positions`, int64 (queries,), approximately where each query lies among the cases.

    The descent from `root` compares only the column that each node splits on.
    """
    nodes = trie.nodes
    for query in range(len(positions)):
        node = root
        while (
            nodes[to_unsigned(node), END] - nodes[to_unsigned(node), START] > _POSITION_RESOLUTION
            and nodes[to_unsigned(node), LEFT_CHILD] >= 0
        ):
            left = nodes[to_unsigned(node), LEFT_CHILD]
            column = nodes[to_unsigned(node), SPLIT_COLUMN]
            offset = _compute_bound_offset(queries, column, query)
            left_bound = lower_bounds[
                to_unsigned(offset + trie.prefixes[to_unsigned(left), to_unsigned(column)])
            ]
            right_bound = lower_bounds[
                to_unsigned(offset + trie.prefixes[to_unsigned(left + 1), to_unsigned(column)])
            ]
            node = left + (right_bound < left_bound)
        positions[query] = nodes[to_unsigned(node), START]


@kernel
def find_neighbors(
    trie: Trie,
    roots: Array,
    lower_bounds: Array,
    queries: Array,
    query_order: Array,
    limits: SearchLimits,
    workspace: SearchWorkspace,
    positions: Array,
    distances: Array,
) -> None:
    """Write each query's neighbors, in the order in which they would vote, to `positions` and `distances`.

    These are int64 and float32 (queries, neighbors), and are padded with -1 and infinity.
    """
    for query in query_order:
        n_neighbors, min_distance = _search_trie(trie, roots, lower_bounds, queries, query, limits, workspace)
        n_written = 0
        for index in range(n_neighbors):
            distance = workspace.neighbor_distances[index]
            if distance <= min_distance + _float32(limits.margin):
                positions[query, n_written] = workspace.neighbor_positions[index]
                distances[query, n_written] = distance
                n_written += 1
        for index in range(n_written, positions.shape[1]):
            positions[query, index] = -1
            distances[query, index] = np.inf


@kernel
def accumulate_votes(
    trie: Trie,
    roots: Array,
    lower_bounds: Array,
    queries: Array,
    query_order: Array,
    limits: SearchLimits,
    workspace: SearchWorkspace,
    weighted_labels: Array,
    votes: Array,
) -> None:
    """Add each neighbor's weight * exp(min_distance - distance) to `votes`, float64 (queries, classes).

    `weighted_labels` is WEIGHTED_LABEL (positions,).
    """
    for query in query_order:
        n_neighbors, min_distance = _search_trie(trie, roots, lower_bounds, queries, query, limits, workspace)
        for index in range(n_neighbors):
            distance = workspace.neighbor_distances[index]
            if distance <= min_distance + _float32(limits.margin):
                neighbor = weighted_labels[to_unsigned(workspace.neighbor_positions[index])]
                votes[query, neighbor["label"]] += neighbor["weight"] * math.exp(min_distance - distance)
