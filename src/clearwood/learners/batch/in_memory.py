"""Attribute lists in memory, maintained as in SPRINT or as in SLIQ."""

from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple, Self

import numpy as np

from clearwood.data.table import TrainingData
from clearwood.learners.batch.columns import PreparedColumns, prepare_columns
from clearwood.learners.batch.histograms import (
    ALL_COLUMNS,
    CodedColumns,
    make_histogram_workspace,
    search_coded_columns,
)
from clearwood.learners.batch.partitioning import (
    NO_CHILD_SIZES,
    SplitNodes,
    apply_splits_by_class_list,
    apply_splits_to_codes,
    apply_splits_to_lists,
    compute_child_indices,
    group_by_node,
    make_bitmap,
    map_storage_indices,
    partition_lists,
    update_class_list,
    write_child_segments,
)
from clearwood.learners.batch.scan import (
    SortedLists,
    choose_chunk_size,
    make_scan_states,
    make_scan_workspace,
    scan_lists,
)
from clearwood.learners.batch.scheduling import iter_tiles, list_node_ranges
from clearwood.learners.batch.splits import (
    NO_SUBSETS,
    NodeRange,
    SearchContext,
    Splits,
    Subsets,
    make_empty_splits,
    merge_best_splits,
)
from clearwood.tree.impurity import Frontier, SplitCriterion
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads


@dataclass(frozen=True, kw_only=True)
class InMemorySizes:
    """Sizes that affect speed, but not the tree. None selects a size from the table's shape."""

    max_coded_values: int | None = None  # distinct values of a numeric column that is stored as codes
    scan_chunk_size: int | None = None  # entries that are scanned together
    sliq_chunk_size: int = 2**18  # entries that SLIQ groups by node together
    # The others are for the histogram algorithm.
    map_sample_rows: int = 4096  # rows to which the code maps are fitted
    max_bins: int = 2**14  # of one attribute in one node
    min_batch_cost: int = 2**18  # bytes of records that are worth a task
    min_window_entries: int = 2**17  # entries that may always be collected together


DEFAULT_SIZES = InMemorySizes()


class _SearchTask(NamedTuple):
    group: CodedColumns | None  # None for the sorted lists
    columns: slice  # within the group or the lists
    nodes: slice


class InMemoryLists(ABC):
    """Implements `AttributeLists`. Both algorithms read the coded columns through a list of row entries."""

    def __init__(
        self,
        data: TrainingData,
        prepared: PreparedColumns,
        row_entries: Array,
        segments: Array,
        criterion: SplitCriterion,
        threads: Threads,
        sizes: InMemorySizes,
    ) -> None:
        """`row_entries` has an entry for each row of `data`, in a segment for each root."""
        self.prepared = prepared
        self.layout = prepared.layout
        self.row_entries = row_entries
        self.segments = segments
        self._weights = data.weights
        # Nodes that are finished in memory keep the flags of the whole table.
        if len(criterion.has_many_values) == 0:
            criterion = criterion._replace(has_many_values=prepared.has_many_values)
        self._criterion = criterion
        self._threads = threads
        self._n_columns = len(data.table.schema.columns)
        n_classes = data.n_classes
        chunk_size = sizes.scan_chunk_size or choose_chunk_size(n_classes)
        self._scan_workspaces = [make_scan_workspace(chunk_size, n_classes) for _ in range(threads.count)]
        self._histogram_workspaces = [
            make_histogram_workspace(prepared.max_codes, n_classes) for _ in range(threads.count)
        ]
        self._group_indices = [
            map_storage_indices(group.columns["column"], self._n_columns) for group in prepared.coded_groups
        ]

    @abstractmethod
    def find_splits(self, frontier: Frontier) -> Splits: ...

    def write_subsets(self, frontier: Frontier, splits: Splits, subsets: Subsets) -> None:
        context = self.make_search_context(frontier)
        node_sizes = (subsets.starts[1:] > subsets.starts[:-1]) * _compute_sizes(self.segments)

        def write_node_range(thread: int, nodes: slice) -> None:
            for group in self.prepared.coded_groups:
                self._search_codes(thread, group, slice(None), nodes, context, splits, subsets)

        node_ranges = list_node_ranges(node_sizes, self._threads.count)
        self._threads.run(write_node_range, node_ranges, int(node_sizes.sum()))

    def look_up_values(self, column: int, boundary_ids: Array) -> Array:
        return self.prepared.look_up_values(column, boundary_ids)

    def split_off_node_groups(self) -> None:
        return None

    def make_search_context(self, frontier: Frontier) -> SearchContext:
        return SearchContext(frontier, self._criterion, self.layout, self._weights)

    def _list_code_tasks(self) -> list[_SearchTask]:
        return [
            _SearchTask(group, columns, nodes)
            for group in self.prepared.coded_groups
            for columns, nodes in iter_tiles(
                _compute_sizes(self.segments), self._threads.count, len(group.columns)
            )
        ]

    def _search_codes(
        self,
        thread: int,
        group: CodedColumns,
        columns: slice,
        nodes: slice,
        context: SearchContext,
        best_splits: Splits,
        subsets: Subsets = NO_SUBSETS,
    ) -> None:
        search_coded_columns(
            group=CodedColumns(group.codes[columns], group.columns[columns]),
            row_entries=self.row_entries,
            nodes=NodeRange(nodes.start, self.segments[nodes]),
            context=context,
            workspace=self._histogram_workspaces[thread],
            best_splits=best_splits,
            subsets=subsets,
            selection=ALL_COLUMNS,
        )

    def _select_nodes(
        self, nodes: slice, splits: Array, storage_indices: Array, right_sizes: Array
    ) -> SplitNodes:
        """Return the range `nodes` of the frontier. `storage_indices` is indexed by column."""
        return SplitNodes(
            splits=splits[nodes],
            segments=self.segments[nodes],
            storage_indices=storage_indices[splits["column"][nodes]],
            right_sizes=right_sizes[nodes],
        )

    def _apply_coded_splits(
        self,
        thread: int,
        nodes: slice,
        splits: Array,
        subsets: Subsets,
        goes_right: Array,
        right_sizes: Array,
    ) -> None:
        node_subsets = Subsets(subsets.starts[nodes.start : nodes.stop + 1], subsets.codes)
        for group, storage_indices in zip(self.prepared.coded_groups, self._group_indices, strict=True):
            apply_splits_to_codes(
                group=group,
                row_entries=self.row_entries,
                nodes=self._select_nodes(nodes, splits, storage_indices, right_sizes),
                subsets=node_subsets,
                layout=self.layout,
                code_mask=self._histogram_workspaces[thread].code_mask,
                goes_right=goes_right,
            )


class SprintLists(InMemoryLists):
    """Every list is partitioned at each level, so a node's entries are contiguous."""

    def __init__(
        self,
        data: TrainingData,
        prepared: PreparedColumns,
        row_entries: Array,
        segments: Array,
        criterion: SplitCriterion,
        threads: Threads,
        sizes: InMemorySizes,
    ) -> None:
        super().__init__(data, prepared, row_entries, segments, criterion, threads, sizes)
        self._list_indices = map_storage_indices(prepared.lists.columns, self._n_columns)
        self._scan_states = [make_scan_states(1, data.n_classes) for _ in range(threads.count)]
        # A list is partitioned just before its next scan, so that the scan finds it in the CPU cache.
        # These describe the pending partition, which at first does nothing.
        self._parent_segments = segments
        self._expand_mask = np.zeros((len(segments), 2), np.bool_)
        self._child_offsets = np.arange(len(segments) + 1)
        self._goes_right = make_bitmap(len(row_entries))

    @classmethod
    def from_data(
        cls,
        data: TrainingData,
        criterion: SplitCriterion,
        threads: Threads,
        sizes: InMemorySizes = DEFAULT_SIZES,
        roots: Array | None = None,
    ) -> Self:
        """Presort `data`. `roots`, int32 (rows,), assigns each row to one of several trees grown together."""
        prepared, row_entries = prepare_columns(data, threads, sizes.max_coded_values)
        if roots is None:
            segments = np.array([[0, len(row_entries)]])
            return cls(data, prepared, row_entries, segments, criterion, threads, sizes)

        segments = np.empty((roots.max() + 1, 2), np.int64)
        grouped_rows = np.empty_like(row_entries)
        group_by_node(row_entries, roots, prepared.layout, grouped_rows, segments)
        del row_entries  # Freed before the lists are grouped.

        def group_list(thread: int, entries: Array) -> None:
            buffer = prepared.thread_buffers[thread]
            np.copyto(buffer, entries)
            group_by_node(buffer, roots, prepared.layout, entries, segments.copy())

        if len(segments) > 1:
            threads.run(group_list, prepared.lists.entries, prepared.lists.entries.size)
        return cls(data, prepared, grouped_rows, segments, criterion, threads, sizes)

    def find_splits(self, frontier: Frontier) -> Splits:
        context = self.make_search_context(frontier)
        make_splits = partial(make_empty_splits, *frontier.counts.shape)
        splits_by_thread: dict[int, Splits] = defaultdict(make_splits)

        def run_task(thread: int, task: _SearchTask) -> None:
            group, columns, nodes = task
            if group is None:
                self._partition_and_scan(thread, columns, nodes, context, splits_by_thread[thread])
            else:
                self._search_codes(thread, group, columns, nodes, context, splits_by_thread[thread])

        n_lists = len(self.prepared.lists.columns)
        tiles = iter_tiles(_compute_sizes(self._parent_segments), self._threads.count, n_lists)
        tasks = [_SearchTask(None, columns, parents) for columns, parents in tiles] + self._list_code_tasks()
        self._threads.run(run_task, tasks, int(_compute_sizes(self.segments).sum()) * self._n_columns)
        return merge_best_splits(list(splits_by_thread.values()) or [make_splits()])

    def _partition_and_scan(
        self, thread: int, columns: slice, parents: slice, context: SearchContext, best_splits: Splits
    ) -> None:
        """Apply the pending partition of `parents` to the lists `columns`, and scan their children."""
        lists = SortedLists(self.prepared.lists.entries[columns], self.prepared.lists.columns[columns])
        partition_lists(
            lists=lists.entries,
            segments=self._parent_segments[parents],
            expand_mask=self._expand_mask[parents],
            goes_right=self._goes_right,
            layout=self.layout,
            buffer=self.prepared.thread_buffers[thread],
            child_sizes=NO_CHILD_SIZES,
        )
        start = self._child_offsets[parents.start]
        end = self._child_offsets[parents.stop]
        scan_lists(
            lists=lists,
            nodes=NodeRange(start, self.segments[start:end]),
            context=context,
            states=self._scan_states[thread],
            is_first_call=True,
            is_last_call=True,
            workspace=self._scan_workspaces[thread],
            best_splits=best_splits,
        )

    def apply_splits(self, splits: Array, subsets: Subsets, expand_mask: Array) -> None:
        node_sizes = _compute_sizes(self.segments)
        is_split = splits["column"] >= 0
        right_sizes = np.zeros(len(splits), np.int64)
        bitmaps_by_thread: dict[int, Array] = defaultdict(partial(make_bitmap, len(self.row_entries)))

        def apply_to_node_range(thread: int, nodes: slice) -> None:
            goes_right = bitmaps_by_thread[thread]
            if len(self.prepared.lists.columns):
                split_nodes = self._select_nodes(nodes, splits, self._list_indices, right_sizes)
                apply_splits_to_lists(self.prepared.lists.entries, split_nodes, self.layout, goes_right)
            if self.prepared.coded_groups:
                self._apply_coded_splits(thread, nodes, splits, subsets, goes_right, right_sizes)
                partition_lists(
                    lists=self.row_entries[None],
                    segments=self.segments[nodes],
                    expand_mask=expand_mask[nodes],
                    goes_right=goes_right,
                    layout=self.layout,
                    buffer=self.prepared.thread_buffers[thread],
                    child_sizes=NO_CHILD_SIZES,
                )

        node_ranges = list_node_ranges(node_sizes * is_split, self._threads.count)
        self._threads.run(apply_to_node_range, node_ranges, int(node_sizes.sum()))
        self._goes_right = reduce(np.bitwise_or, bitmaps_by_thread.values())
        parents = is_split.nonzero()[0]
        self._parent_segments = self.segments.take(parents, axis=0)
        self._expand_mask = expand_mask.take(parents, axis=0)
        self._child_offsets = np.zeros(len(parents) + 1, np.int64)
        self.segments = np.empty((np.count_nonzero(expand_mask), 2), np.int64)
        write_child_segments(
            self._parent_segments, self._expand_mask, right_sizes[parents], self.segments, self._child_offsets
        )


class SliqLists(InMemoryLists):
    """The lists never change. A class list maps each row to its node."""

    def __init__(
        self,
        data: TrainingData,
        prepared: PreparedColumns,
        row_entries: Array,
        criterion: SplitCriterion,
        threads: Threads,
        sizes: InMemorySizes,
    ) -> None:
        segments = np.array([[0, len(row_entries)]])
        super().__init__(data, prepared, row_entries.copy(), segments, criterion, threads, sizes)
        self.class_list = np.zeros(len(row_entries), np.int32)
        self._ungrouped_row_entries = row_entries
        self._chunk_size = sizes.sliq_chunk_size

    @classmethod
    def from_data(
        cls,
        data: TrainingData,
        criterion: SplitCriterion,
        threads: Threads,
        sizes: InMemorySizes = DEFAULT_SIZES,
    ) -> Self:
        """Presort `data`."""
        prepared, row_entries = prepare_columns(data, threads, sizes.max_coded_values)
        return cls(data, prepared, row_entries, criterion, threads, sizes)

    def find_splits(self, frontier: Frontier) -> Splits:
        context = self.make_search_context(frontier)
        splits_by_thread = [make_empty_splits(*frontier.counts.shape) for _ in range(self._threads.count)]

        def run_task(thread: int, task: _SearchTask) -> None:
            group, columns, nodes = task
            if group is None:
                self._scan_list(thread, columns.start, context, splits_by_thread[thread])
            else:
                self._search_codes(thread, group, columns, nodes, context, splits_by_thread[thread])

        n_lists = len(self.prepared.lists.columns)
        tasks = [_SearchTask(None, slice(index, index + 1), slice(None)) for index in range(n_lists)]
        self._threads.run(run_task, tasks + self._list_code_tasks(), len(self.row_entries) * self._n_columns)
        return merge_best_splits(splits_by_thread)

    def _scan_list(self, thread: int, list_index: int, context: SearchContext, best_splits: Splits) -> None:
        """Scan one list for all nodes, grouping each chunk of it by node first."""
        entries = self.prepared.lists.entries[list_index]
        buffer = self.prepared.thread_buffers[thread]
        grouped_chunk = SortedLists(buffer[None], self.prepared.lists.columns[list_index : list_index + 1])
        nodes = NodeRange(0, np.empty_like(self.segments))
        states = make_scan_states(*context.frontier.counts.shape)
        for start in range(0, len(entries), self._chunk_size):
            end = start + self._chunk_size
            group_by_node(entries[start:end], self.class_list, self.layout, buffer, nodes.segments)
            scan_lists(
                lists=grouped_chunk,
                nodes=nodes,
                context=context,
                states=states,
                is_first_call=start == 0,
                is_last_call=end >= len(entries),
                workspace=self._scan_workspaces[thread],
                best_splits=best_splits,
            )

    def apply_splits(self, splits: Array, subsets: Subsets, expand_mask: Array) -> None:
        goes_right = make_bitmap(len(self.row_entries))
        lists = self.prepared.lists
        for index in np.flatnonzero(np.isin(lists.columns, splits["column"])):
            apply_splits_by_class_list(
                lists.entries[index], lists.columns[index], self.class_list, splits, self.layout, goes_right
            )
        right_sizes = np.zeros(len(splits), np.int64)
        self._apply_coded_splits(0, slice(0, len(splits)), splits, subsets, goes_right, right_sizes)
        update_class_list(self.class_list, compute_child_indices(expand_mask), goes_right)
        self.segments = np.empty((expand_mask.sum(), 2), np.int64)
        group_by_node(
            self._ungrouped_row_entries, self.class_list, self.layout, self.row_entries, self.segments
        )


def _compute_sizes(segments: Array) -> Array:
    return segments[:, 1] - segments[:, 0]
