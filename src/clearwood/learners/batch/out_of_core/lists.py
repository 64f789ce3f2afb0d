"""The attribute lists as the growth loop sees them, distributed over shards.

Each level's splits and partition bitmap are checkpointed, so a resumed run does not search those levels.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import batched

import numpy as np

from clearwood.data.table import NO_WEIGHTS
from clearwood.learners.batch.growth import NodeGroups
from clearwood.learners.batch.histograms import make_histogram_workspace, search_histograms
from clearwood.learners.batch.out_of_core.budget import BlockSizes
from clearwood.learners.batch.out_of_core.distribution import ColumnPlan
from clearwood.learners.batch.out_of_core.list_store import ListFormat
from clearwood.learners.batch.out_of_core.node_groups import divide_nodes
from clearwood.learners.batch.out_of_core.pool import ShardPool, bind_call
from clearwood.learners.batch.out_of_core.shard import Shard
from clearwood.learners.batch.scan import (
    BELOW_COUNTS,
    BEST_LEFT_COUNTS,
    MISSING_COUNTS,
    NO_ENTRY,
    ScanStates,
    SortedLists,
    make_scan_states,
    make_scan_workspace,
    scan_lists,
)
from clearwood.learners.batch.sorting import decode_global_keys
from clearwood.learners.batch.splits import (
    NO_SUBSETS,
    NodeRange,
    SearchContext,
    Splits,
    Subsets,
    make_empty_splits,
)
from clearwood.tree.impurity import Frontier, SplitCriterion
from clearwood.utils.arithmetic import ceil_divide
from clearwood.utils.arrays import Array
from clearwood.utils.scratch import ScratchStore


def format_splits_name(level: int) -> str:
    return f"splits.{level}"


def _list_bitmap_names(level: int, n_rows: int, window_rows: int) -> list[str]:
    n_windows = ceil_divide(n_rows, window_rows)
    return [f"bitmap.{level}.{window}" for window in range(n_windows)]


def count_finished_levels(checkpoints: ScratchStore, n_rows: int, window_rows: int) -> int:
    """Return the number of consecutive levels, from the root, that are complete in `checkpoints`.

    `n_rows` are those of the partition bitmap, which the histogram algorithm does not have.
    """
    level = 0
    while all(
        map(checkpoints.has, [format_splits_name(level), *_list_bitmap_names(level, n_rows, window_rows)])
    ):
        level += 1
    return level


@dataclass(kw_only=True)
class OutOfCoreLists:
    """Implements `AttributeLists`."""

    pool: ShardPool
    checkpoints: ScratchStore
    column_plan: ColumnPlan
    dtypes: dict[int, np.dtype]  # by numeric column
    list_format: ListFormat
    block_sizes: BlockSizes
    criterion: SplitCriterion
    finishes_in_memory: bool

    def __post_init__(self) -> None:
        self._level = 0
        self._subset_codes = np.empty(0, np.int32)

    def find_splits(self, frontier: Frontier) -> Splits:
        name = format_splits_name(self._level)
        if not self.checkpoints.has(name):
            best_splits = make_empty_splits(*frontier.counts.shape)
            self._search_sorted_columns(frontier, best_splits)
            subset_codes = self._search_coded_columns(frontier, best_splits)
            self.checkpoints.put(name, (best_splits, subset_codes))
        best_splits, self._subset_codes = self.checkpoints.get(name)
        return best_splits

    def _search_sorted_columns(self, frontier: Frontier, best_splits: Splits) -> None:
        """Update `best_splits` from the sorted lists, for as many columns at a time as fit in memory."""
        n_nodes, n_classes = frontier.counts.shape
        empty_scans = make_scan_states(n_nodes, n_classes)
        column_bytes = self.pool.size * (empty_scans.records.nbytes + empty_scans.counts.nbytes)
        columns_per_pass = max(self.block_sizes.histogram_bytes // column_bytes, 1)
        empty_list = np.empty((1, 0), np.int64)
        empty_nodes = NodeRange(0, np.zeros((n_nodes, 2), np.int64))
        context = SearchContext(frontier, self.criterion, self.list_format.layout, NO_WEIGHTS)
        for columns in batched(self.column_plan.splitters, columns_per_pass, strict=False):
            scans_by_shard = self._scan_shards(dict.fromkeys(columns, empty_scans), frontier.counts)
            for column in columns:
                # Ending the merged scan on an empty list compares its best threshold with `best_splits`.
                scan_lists(
                    lists=SortedLists(empty_list, np.array([column])),
                    nodes=empty_nodes,
                    context=context,
                    states=reduce(_merge_scans, (scans[column] for scans in scans_by_shard)),
                    is_first_call=False,
                    is_last_call=True,
                    workspace=make_scan_workspace(1, n_classes),
                    best_splits=best_splits,
                )

    def _scan_shards(self, empty_scans: dict[int, ScanStates], counts: Array) -> list[dict[int, ScanStates]]:
        """Scan each shard's range of the columns, starting from the class counts of the ranges before it."""
        initial_scans = [empty_scans]
        count_call = bind_call(Shard.scan_columns, empty_scans, counts, self.criterion, counts_only=True)
        for shard_counts in self.pool.run_each([count_call] * (self.pool.size - 1)):
            previous = initial_scans[-1]
            initial_scans.append(
                {column: _advance_scans(scans, shard_counts[column]) for column, scans in previous.items()}
            )
        return self.pool.run_each(
            [
                bind_call(Shard.scan_columns, scans, counts, self.criterion, counts_only=False)
                for scans in initial_scans
            ]
        )

    def _search_coded_columns(self, frontier: Frontier, best_splits: Splits) -> Array:
        """Update `best_splits` from the shards' summed histograms. Return the winning subsets' codes."""
        groups = self.column_plan.coded_groups
        if not groups:
            return np.empty(0, np.int32)
        columns = np.concatenate(groups).astype(groups[0].dtype)
        categorical_columns = columns["column"][~columns["is_ordered"]]
        n_nodes, n_classes = frontier.counts.shape
        buffers = make_histogram_workspace(int(columns["n_codes"].max()), n_classes, has_histogram=False)
        node_bytes = self.pool.size * 8 * n_classes * int(columns["n_codes"].sum())
        nodes_per_pass = max(self.block_sizes.histogram_bytes // node_bytes, 1)
        subset_offsets = np.zeros(n_nodes + 1, np.int64)
        code_arrays = []
        for start in range(0, n_nodes, nodes_per_pass):
            stop = min(start + nodes_per_pass, n_nodes)
            call = bind_call(Shard.compute_histograms, range(start, stop), n_classes)
            histograms = reduce(np.add, self.pool.run_on_all(call))
            search_histograms(
                histograms, columns, start, frontier, self.criterion, buffers, best_splits, NO_SUBSETS
            )

            # The first search gave the size of each winning subset. The second writes its codes.
            records = best_splits.records[start:stop]
            subset_sizes = np.where(np.isin(records["column"], categorical_columns), records["low"], 0)
            subset_offsets[start] = 0
            subset_offsets[start + 1 : stop + 1] = np.cumsum(subset_sizes)
            subsets = Subsets(subset_offsets, np.empty(subset_offsets[stop], np.int32))
            search_histograms(
                histograms, columns, start, frontier, self.criterion, buffers, best_splits, subsets
            )
            code_arrays.append(subsets.codes)
        return np.concatenate(code_arrays)

    def write_subsets(self, frontier: Frontier, splits: Splits, subsets: Subsets) -> None:
        subsets.codes[:] = self._subset_codes

    def apply_splits(self, splits: Array, subsets: Subsets, expand_mask: Array) -> None:
        names = _list_bitmap_names(self._level, self.list_format.n_total_rows, self.list_format.window_rows)
        for window, name in enumerate(names):
            if not self.checkpoints.has(name):
                call = bind_call(Shard.compute_partition_bitmap, splits, subsets, window)
                self.checkpoints.put(name, reduce(np.bitwise_or, self.pool.run_on_all(call)))
            self.pool.run_replayable(
                bind_call(Shard.store_partition_bitmap, window, self.checkpoints.get(name))
            )
        self.pool.run_replayable(bind_call(Shard.descend, self._level, expand_mask))
        self._level += 1

    def split_off_node_groups(self) -> NodeGroups | None:
        shard = self.pool.local_shard
        if not self.finishes_in_memory or shard is None:
            return None
        if self.checkpoints.has(format_splits_name(self._level)):
            return None
        node_bounds = divide_nodes(shard.count_node_rows(), self.block_sizes.in_memory_rows)
        return shard.iter_sorted_groups(node_bounds, self.criterion) if node_bounds else None

    def look_up_values(self, column: int, boundary_ids: Array) -> Array:
        if column in self.column_plan.distinct_keys:
            keys = np.append(0, self.column_plan.distinct_keys[column])[boundary_ids]
            null_mask = boundary_ids == 0
        else:
            ranks = boundary_ids >> self.list_format.layout.rank_shift
            keys = reduce(np.maximum, self.pool.run_on_all(bind_call(Shard.look_up_keys, column, ranks)))
            null_mask = ranks == 0
        dtype = self.dtypes.get(column, np.dtype(np.float64))
        return np.ma.MaskedArray(decode_global_keys(np.where(null_mask, 0, keys), dtype), null_mask)


def _advance_scans(initial: ScanStates, shard_counts: ScanStates) -> ScanStates:
    """Return the next shard's initial state, from one shard's `initial` state and its counts-only scan."""
    result = ScanStates(initial.records.copy(), initial.counts.copy())
    result.counts[:, [BELOW_COUNTS, MISSING_COUNTS]] += shard_counts.counts[:, [BELOW_COUNTS, MISSING_COUNTS]]
    last_entries = shard_counts.records["previous_entry"]
    np.copyto(result.records["previous_entry"], last_entries, where=last_entries != NO_ENTRY)
    return result


def _merge_scans(lower: ScanStates, upper: ScanStates) -> ScanStates:
    """Keep each node's better threshold from the scans of two key ranges. On a tie, `lower` wins."""
    upper_wins = upper.records["score"] > lower.records["score"]
    records = lower.records.copy()
    records[upper_wins] = upper.records[upper_wins]
    records["n_thresholds"] = lower.records["n_thresholds"] + upper.records["n_thresholds"]
    counts = lower.counts.copy()
    counts[upper_wins, BEST_LEFT_COUNTS] = upper.counts[upper_wins, BEST_LEFT_COUNTS]
    return ScanStates(records, counts)
