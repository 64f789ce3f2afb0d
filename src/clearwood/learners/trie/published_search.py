"""The greedy search of variant="published".

A cell is one code of each attribute, and an entry is a cell with one of the classes that occur in it.
Entries are sorted by their codes, so a node of the trie is a range of entries with a common prefix, and
each depth branches on one attribute.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clearwood.learners.trie.cases import Cases
from clearwood.learners.trie.grids import IntervalGrid, compute_histogram
from clearwood.utils.arrays import Array
from clearwood.utils.jit import inlined, kernel, subroutine

TIE_TOLERANCE = 1e-9


class CellTrie(NamedTuple):
    codes: Array  # int32 (attributes, entries)
    labels: Array  # int64 (entries,)
    cumulative_weights: Array  # float64 (entries + 1,): the total weight of the preceding entries
    class_run_ends: Array  # int64 (entries,): the end of the run of equal labels that contains each entry
    case_indices: Array  # int64 (entries,): the first case of each entry
    code_offsets: Array  # int64 (attributes + 1,): each attribute's first row in joint_probabilities
    is_categorical: Array  # bool (attributes,)
    joint_probabilities: Array  # float64 (codes of all attributes, classes): P(class) P(code | class)


class CandidateMatches(NamedTuple):
    """For each query, the nearest entry and the nearest entry of another class."""

    entries: Array  # int64 (queries, 2): the second is -1 if there is only one class
    strengths: Array  # float64 (queries, 2): the number of the entry's prefixes that have only its class
    frequencies: Array  # float64 (queries, 2): the weight under the shortest such prefix, or of the entry


class FrontierBuffers(NamedTuple):
    """The nodes that the search holds. The first axis alternates between even and odd depths."""

    ranges: Array  # int64 (2, entries, 2): each node's start and end
    costs: Array  # float64 (2, entries)


def build_cell_trie(grids: Sequence[IntervalGrid], cases: Cases) -> CellTrie:
    codes = np.array([grid.encode(cases.table.columns[grid.column_index]) for grid in grids], np.int32)
    codes = codes.reshape(len(grids), len(cases))
    histograms = [
        compute_histogram(attribute_codes, grid.n_codes, cases)
        for attribute_codes, grid in zip(codes, grids, strict=True)
    ]
    joint_weights = np.concatenate([np.zeros((0, cases.n_classes)), *histograms])

    order = np.lexsort((cases.labels, *codes[::-1]))
    codes = codes[:, order]
    labels = cases.labels[order].astype(np.int64)
    differs_from_previous = (labels[1:] != labels[:-1]) | (codes[:, 1:] != codes[:, :-1]).any(axis=0)
    entry_starts = np.flatnonzero(np.append(True, differs_from_previous))
    entry_labels = labels[entry_starts]
    run_ends = np.append(np.flatnonzero(np.diff(entry_labels)) + 1, len(entry_labels))
    return CellTrie(
        codes=np.ascontiguousarray(codes[:, entry_starts]),
        labels=entry_labels,
        cumulative_weights=np.append(0, np.cumsum(np.add.reduceat(cases.weights[order], entry_starts))),
        class_run_ends=np.repeat(run_ends, np.diff(run_ends, prepend=0)),
        case_indices=order[entry_starts],
        code_offsets=np.cumsum([0, *map(len, histograms)]),
        is_categorical=np.array([grid.is_categorical for grid in grids], np.bool_),
        joint_probabilities=joint_weights / cases.weights.sum(),
    )


def find_candidates(trie: CellTrie, queries: Array, look_ahead: float) -> CandidateMatches:
    """Search `trie` for `queries`, int32 (queries, attributes). See `_find_nearest_entry` on `look_ahead`."""
    shape = (len(queries), 2)
    matches = CandidateMatches(
        entries=np.empty(shape, np.int64), strengths=np.zeros(shape), frequencies=np.zeros(shape)
    )
    n_entries = len(trie.labels)
    frontier = FrontierBuffers(ranges=np.empty((2, n_entries, 2), np.int64), costs=np.empty((2, n_entries)))
    _fill_matches(trie, queries, look_ahead, frontier, matches)
    return matches


@inlined
def _bisect_right(codes: Array, start: int, end: int, code: int) -> int:
    """Return the first index from `start` to `end` at which the sorted int32 `codes` exceed `code`."""
    while start < end:
        middle = (start + end) >> 1
        if codes[middle] > code:
            end = middle
        else:
            start = middle + 1
    return start


@inlined
def _get_joint_probability(trie: CellTrie, attribute: int, code: int, label: int) -> float:
    row = min(trie.code_offsets[attribute] + code, trie.code_offsets[attribute + 1] - 1)
    return float(trie.joint_probabilities[row, label])


@subroutine
def _find_nearest_entry(
    trie: CellTrie, query: Array, excluded_label: int, look_ahead: float, frontier: FrontierBuffers
) -> int:
    """Return the entry nearest to `query`, int32 (attributes,), or -1 if all have `excluded_label`.

    The search never backtracks, but keeps all nodes that tie, so that deeper attributes decide between them.
    On a numeric attribute, nodes within `look_ahead` intervals of the nearest count as tied.
    """
    ranges = frontier.ranges
    costs = frontier.costs
    ranges[0, 0, 0] = 0
    ranges[0, 0, 1] = len(trie.labels)
    costs[0, 0] = 0.0
    n_nodes = 1
    for depth in range(len(query)):
        codes = trie.codes[depth]
        query_code = query[depth]
        is_categorical = trie.is_categorical[depth]
        parent_buffer = depth & 1
        child_buffer = 1 - parent_buffer
        n_children = 0
        min_cost = np.inf
        keeps_all_children = False

        # Attempt 0 takes only the children with the query's category. If there is none, attempt 1 takes all.
        for attempt in range(0 if is_categorical else 1, 2):
            if n_children > 0:
                break
            for node in range(n_nodes):
                start = ranges[parent_buffer, node, 0]
                end = ranges[parent_buffer, node, 1]
                if attempt == 0:
                    start = _bisect_right(codes, start, end, query_code - 1)
                    end = _bisect_right(codes, start, end, query_code)
                while start < end:
                    child_end = _bisect_right(codes, start, end, codes[start])
                    is_pure = trie.class_run_ends[start] >= child_end
                    if not (is_pure and trie.labels[start] == excluded_label):
                        cost = float(abs(codes[start] - query_code))
                        if is_categorical and attempt == 1:
                            cost = 1 - _get_joint_probability(trie, depth, query_code, trie.labels[start])
                            # That cost depends on the class, so it is undefined for a child with several.
                            keeps_all_children = keeps_all_children or not is_pure
                        path_cost = costs[parent_buffer, node] + cost
                        ranges[child_buffer, n_children, 0] = start
                        ranges[child_buffer, n_children, 1] = child_end
                        costs[child_buffer, n_children] = path_cost
                        min_cost = min(min_cost, path_cost)
                        n_children += 1
                    start = child_end

        max_cost = min_cost + TIE_TOLERANCE + (0 if is_categorical else look_ahead)
        n_nodes = 0
        for child in range(n_children):
            path_cost = costs[child_buffer, child]
            if keeps_all_children or path_cost <= max_cost:
                ranges[child_buffer, n_nodes, 0] = ranges[child_buffer, child, 0]
                ranges[child_buffer, n_nodes, 1] = ranges[child_buffer, child, 1]
                costs[child_buffer, n_nodes] = 0.0 if keeps_all_children else path_cost - min_cost
                n_nodes += 1

    # Of the cells with the minimum cost, the most frequent wins, and then its most frequent class.
    leaf_buffer = len(query) & 1
    best_entry = -1
    best_weights = (0.0, 0.0)
    for node in range(n_nodes):
        if costs[leaf_buffer, node] <= TIE_TOLERANCE:
            start = ranges[leaf_buffer, node, 0]
            end = ranges[leaf_buffer, node, 1]
            cell_weight = trie.cumulative_weights[end] - trie.cumulative_weights[start]
            for entry in range(start, end):
                weights = (cell_weight, trie.cumulative_weights[entry + 1] - trie.cumulative_weights[entry])
                if trie.labels[entry] != excluded_label and (best_entry < 0 or weights > best_weights):
                    best_entry = entry
                    best_weights = weights
    return best_entry


@kernel
def _fill_matches(
    trie: CellTrie, queries: Array, look_ahead: float, frontier: FrontierBuffers, matches: CandidateMatches
) -> None:
    """Write the candidates of `queries`, int32 (queries, attributes), to `matches`, which starts zeroed."""
    n_attributes = queries.shape[1]
    cumulative_weights = trie.cumulative_weights
    for row in range(len(queries)):
        excluded_label = np.int64(-1)
        for candidate in range(2):
            entry = _find_nearest_entry(trie, queries[row], excluded_label, look_ahead, frontier)  # type: ignore[arg-type]
            matches.entries[row, candidate] = entry
            if entry < 0:
                break
            excluded_label = trie.labels[entry]
            matches.frequencies[row, candidate] = cumulative_weights[entry + 1] - cumulative_weights[entry]

            # Descend toward the entry, as far as the first node that has only its class.
            start, end = 0, len(trie.labels)
            for depth in range(n_attributes):
                codes = trie.codes[depth]
                start, end = (
                    _bisect_right(codes, start, end, codes[entry] - 1),
                    _bisect_right(codes, start, end, codes[entry]),
                )
                if trie.class_run_ends[start] >= end:
                    matches.strengths[row, candidate] = n_attributes - depth
                    matches.frequencies[row, candidate] = cumulative_weights[end] - cumulative_weights[start]
                    break
