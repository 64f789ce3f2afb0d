"""Splits on coded columns, found from each node's histogram of class counts by code.

Categorical columns are coded, and so are numeric ones with few distinct values. Code 0 is the missing value.
In the kernels, `histogram` is int64 (codes, classes), and `present_codes` is int64: the codes that occur in
the node, in ascending order.
"""

import math
from typing import NamedTuple

import numpy as np

from clearwood.learners.batch.entries import EntryLayout, unpack_label, unpack_row
from clearwood.learners.batch.splits import (
    MISSING_LEFT,
    MISSING_RIGHT,
    MISSING_UNSEEN,
    SPLIT,
    NodeRange,
    SearchContext,
    Splits,
    Subsets,
    compute_threshold_bits,
    evaluate_threshold,
    update_best_split,
)
from clearwood.tree.bucket_sort import sort_indices_by_key
from clearwood.tree.evidence import MAX_LOW_CARDINALITY, is_significant
from clearwood.tree.impurity import Frontier, Node, SplitCriterion, get_monotonic_sign, get_node
from clearwood.tree.subsets import (
    SubsetWorkspace,
    compute_subset_bits,
    count_members,
    find_best_subset,
    find_penalized_subset,
    has_few_categories,
    make_subset_workspace,
)
from clearwood.utils.arrays import Array, Record
from clearwood.utils.jit import inlined, kernel, subroutine

CODED_COLUMN_DTYPE = np.dtype([("column", "i8"), ("n_codes", "i8"), ("is_ordered", "?")], align=True)
MAX_UINT8_CODES = 256


class CodedColumns(NamedTuple):
    """A group of coded columns with the same dtype."""

    codes: Array  # uint8 or uint32 (columns, rows)
    columns: Array  # CODED_COLUMN_DTYPE (columns,)


class ColumnSelection(NamedTuple):
    """Which columns a search tries, and where it stores their splits."""

    mask: Array  # bool (columns, nodes); empty to try every column in every node
    output_stride: int  # column c stores its split of node i at c * output_stride + i


ALL_COLUMNS = ColumnSelection(np.empty((0, 0), np.bool_), output_stride=0)


class HistogramWorkspace(NamedTuple):
    """Buffers for a search. `histogram` and `code_mask` are all zero between nodes."""

    histogram: Array  # int64 (codes, classes)
    code_mask: Array  # bool (codes,)
    present_codes: Array  # int64 (codes + 1,)
    candidate: Array  # SPLIT (1,): the best split of the current column
    candidate_left_counts: Array  # int64 (classes,)
    subset_workspace: SubsetWorkspace


def make_histogram_workspace(n_codes: int, n_classes: int, has_histogram: bool = True) -> HistogramWorkspace:
    """Allocate for columns of up to `n_codes` codes. `search_histograms` needs no histogram buffer."""
    return HistogramWorkspace(
        histogram=np.zeros((n_codes if has_histogram else 1, n_classes), np.int64),
        code_mask=np.zeros(n_codes, np.bool_),
        present_codes=np.empty(n_codes + 1, np.int64),
        candidate=np.zeros(1, SPLIT),
        candidate_left_counts=np.empty(n_classes, np.int64),
        subset_workspace=make_subset_workspace(n_codes, n_classes),
    )


@kernel
def search_coded_columns(
    group: CodedColumns,
    row_entries: Array,
    nodes: NodeRange,
    context: SearchContext,
    workspace: HistogramWorkspace,
    best_splits: Splits,
    subsets: Subsets,
    selection: ColumnSelection,
) -> None:
    """Update `best_splits` of `nodes` from the columns of `group`.

    `row_entries` is int64 (rows,), with a segment for each node. Subsets vary in size, so a first call, with
    NO_SUBSETS, stores only their sizes. Once the best splits are known, a second call with `subsets`
    allocated repeats their searches and writes their codes.
    """
    first_node, segments = nodes
    frontier, criterion, layout, weights = context
    histogram = workspace.histogram
    writes_subsets = len(subsets.starts) > 0
    for index_in_group in range(len(group.columns)):
        column = group.columns[index_in_group]
        codes = group.codes[index_in_group]
        for offset in range(len(segments)):
            node_index = first_node + offset
            if writes_subsets and (
                column["is_ordered"] or best_splits.records[node_index]["column"] != column["column"]
            ):
                continue
            if len(selection.mask) and not selection.mask[column["column"], node_index]:
                continue
            node = get_node(frontier, node_index)
            entries = row_entries[segments[offset, 0] : segments[offset, 1]]
            _add_to_histogram(entries, codes, weights, layout, histogram)
            n_codes = column["n_codes"]
            if 3 * len(entries) < n_codes:
                n_present = _find_codes_in_rows(entries, codes, n_codes, layout, workspace)
            else:
                n_present = _find_codes_in_histogram(histogram[:n_codes], node, workspace.present_codes)
            present_codes = workspace.present_codes[:n_present]
            if n_present > 1:
                search_histogram(
                    histogram,
                    present_codes,
                    column,
                    column["column"] * selection.output_stride + node_index,
                    node,
                    criterion,
                    workspace,
                    best_splits,
                    subsets,
                )
            for code in present_codes:
                for label in node.classes:
                    histogram[code, label] = 0


@kernel
def search_histograms(
    histograms: Array,
    columns: Array,
    first_node: int,
    frontier: Frontier,
    criterion: SplitCriterion,
    workspace: HistogramWorkspace,
    best_splits: Splits,
    subsets: Subsets,
) -> None:
    """As `search_coded_columns`, on the `histograms` of consecutive nodes from `first_node`.

    `histograms` is int64 (nodes, codes of all columns, classes). `columns` is as in `CodedColumns`.
    """
    for node_index in range(first_node, first_node + len(histograms)):
        node = get_node(frontier, node_index)
        code_offset = 0
        for column in columns:
            histogram = histograms[node_index - first_node, code_offset : code_offset + column["n_codes"]]
            code_offset += column["n_codes"]
            if len(subsets.starts) and best_splits.records[node_index]["column"] != column["column"]:
                continue
            n_present = _find_codes_in_histogram(histogram, node, workspace.present_codes)
            present_codes = workspace.present_codes[:n_present]
            if n_present > 1:
                search_histogram(
                    histogram,
                    present_codes,
                    column,
                    node_index,
                    node,
                    criterion,
                    workspace,
                    best_splits,
                    subsets,
                )


@kernel
def accumulate_histograms(
    codes: Array,
    code_offsets: Array,
    class_list: Array,
    first_node: int,
    labels: Array,
    weights: Array,
    histograms: Array,
) -> None:
    """Add each row to histograms[node - first_node, code_offsets[column] + code, label], if that exists.

    `codes` is unsigned (columns, rows), and `code_offsets` is int64 (columns,). `class_list` (int32: each
    row's node, or -1), `labels` (uint16) and `weights` (int64, or empty) are (rows,). `histograms` is int64.
    """
    for row in range(len(class_list)):
        node = np.uint64(class_list[row] - first_node)
        if node < np.uint64(len(histograms)):
            weight = weights[row] if len(weights) else 1
            for column in range(len(codes)):
                histograms[node, np.uint64(code_offsets[column] + codes[column, row]), labels[row]] += weight


@inlined
def _add_to_histogram(
    entries: Array, codes: Array, weights: Array, layout: EntryLayout, histogram: Array
) -> None:
    """Count the rows of `entries`. `codes` and `weights`, which may be empty, are indexed by row."""
    if len(weights):
        for index in range(len(entries)):
            row = unpack_row(entries[index], layout)
            histogram[codes[row], unpack_label(entries[index], layout)] += weights[row]
    else:
        for index in range(len(entries)):
            row = unpack_row(entries[index], layout)
            histogram[codes[row], unpack_label(entries[index], layout)] += 1


@inlined
def _find_codes_in_histogram(histogram: Array, node: Node, present_codes: Array) -> int:
    """Write the codes with a non-zero count to `present_codes`, and return their number."""
    n_present = 0
    for code in range(len(histogram)):
        count_bits = 0
        for label in node.classes:
            count_bits |= histogram[code, label]
        present_codes[n_present] = code
        n_present += count_bits != 0
    return n_present


@inlined
def _find_codes_in_rows(
    entries: Array, codes: Array, n_codes: int, layout: EntryLayout, workspace: HistogramWorkspace
) -> int:
    """As `_find_codes_in_histogram`, but faster for a node with far fewer `entries` than `n_codes`."""
    unsorted_codes = workspace.subset_workspace.sizes
    sort_buffers = workspace.subset_workspace.sort_buffers
    n_present = 0
    for entry in entries:
        code = codes[unpack_row(entry, layout)]
        if not workspace.code_mask[code]:
            workspace.code_mask[code] = True
            unsorted_codes[n_present] = code
            sort_buffers.keys[n_present] = code / n_codes
            n_present += 1
    sort_indices_by_key(sort_buffers, n_present)
    for rank, index in enumerate(sort_buffers.order[:n_present]):
        workspace.present_codes[rank] = unsorted_codes[index]
        workspace.code_mask[unsorted_codes[index]] = False
    return n_present


@inlined
def search_histogram(
    histogram: Array,
    present_codes: Array,
    column: Record,
    node_index: int,
    node: Node,
    criterion: SplitCriterion,
    workspace: HistogramWorkspace,
    best_splits: Splits,
    subsets: Subsets,
) -> None:
    """Update one node of `best_splits` from one `column`. Write its subset if `subsets` is allocated."""
    candidate = workspace.candidate[0]
    subset_workspace = workspace.subset_workspace
    if column["is_ordered"]:
        left_counts = workspace.candidate_left_counts
        monotonic_sign = get_monotonic_sign(column["column"], criterion)
        _find_best_threshold(
            histogram,
            present_codes,
            monotonic_sign,
            node,
            criterion,
            candidate,
            left_counts,
            subset_workspace.left,
        )
        bits = compute_threshold_bits(len(present_codes) - 1, column["column"], node, criterion)
    else:
        if (
            criterion.has_mdl_penalty
            and not criterion.uses_greedy_subsets
            and not has_few_categories(present_codes)
        ):
            gain = find_penalized_subset(histogram, present_codes, node, criterion, subset_workspace)
        else:
            gain = find_best_subset(histogram, present_codes, node, criterion, subset_workspace)
        candidate["score"] = gain
        left_counts = subset_workspace.left
        bits = compute_subset_bits(count_members(present_codes, subset_workspace), present_codes, criterion)
        category_count = column["n_codes"] - 1
        is_tested = criterion.requires_significance and category_count > MAX_LOW_CARDINALITY
        if is_tested and not is_significant(left_counts, bits, category_count, node, criterion):
            return
        is_member = subset_workspace.is_member
        subset_size = 0
        for index in range(len(present_codes)):
            if is_member[index] and present_codes[index] != 0:
                if len(subsets.starts):
                    subsets.codes[subsets.starts[node_index] + subset_size] = present_codes[index]
                subset_size += 1
        candidate["low"] = candidate["high"] = subset_size
        is_missing_member = present_codes[0] == 0 and is_member[0]
        candidate["missing_direction"] = MISSING_LEFT if is_missing_member else MISSING_RIGHT
    best = best_splits.records[node_index]
    best_left_counts = best_splits.left_counts[node_index]
    update_best_split(candidate, left_counts, column["column"], bits, node, criterion, best, best_left_counts)


@subroutine
def _find_best_threshold(
    histogram: Array,
    present_codes: Array,
    monotonic_sign: int,
    node: Node,
    criterion: SplitCriterion,
    best: Record,
    best_left_counts: Array,
    left_counts: Array,
) -> None:
    """Write the best threshold to `best` and `best_left_counts`. `left_counts` is a buffer."""
    best["score"] = -math.inf
    has_missing = present_codes[0] == 0
    direction = MISSING_LEFT if has_missing else MISSING_UNSEEN
    # A second pass skips code 0, which sends the missing values right.
    for first_index in range(2 if has_missing else 1):
        if first_index == 1:
            direction = MISSING_RIGHT
        left_size = 0
        for label in node.classes:
            left_counts[label] = 0
        for index in range(first_index, len(present_codes) - 1):
            code = present_codes[index]
            for label in node.classes:
                left_counts[label] += histogram[np.uint64(code), label]
                left_size += histogram[np.uint64(code), label]
            next_code = present_codes[index + 1]
            evaluate_threshold(
                left_counts,
                left_size,
                code,
                next_code,
                direction,
                monotonic_sign if code else 0,
                node,
                criterion,
                best,
                best_left_counts,
            )
