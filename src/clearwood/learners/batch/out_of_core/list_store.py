"""A shard's work at each level: scanning its sorted runs, counting its rows, and partitioning both.

SPRINT rewrites its runs, and stores each row's leaf on disk. SLIQ leaves the runs unchanged, and keeps its
class list in memory. File names include the level, so each step is idempotent.
"""

import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np

from clearwood.learners.batch.entries import EntryLayout, make_entry_layout, make_row_entries
from clearwood.learners.batch.histograms import accumulate_histograms
from clearwood.learners.batch.out_of_core.distribution import DistributedRows
from clearwood.learners.batch.out_of_core.sorted_runs import SortedRun, sort_records
from clearwood.learners.batch.partitioning import (
    SplitNodes,
    apply_splits_by_class_list,
    apply_splits_to_codes,
    apply_splits_to_lists,
    compact_list,
    compute_child_indices,
    gather_bits,
    group_by_node,
    make_bitmap,
    map_storage_indices,
    partition_lists,
    scatter_bits,
    update_class_list,
)
from clearwood.learners.batch.scan import (
    ScanStates,
    SortedLists,
    choose_chunk_size,
    make_scan_workspace,
    scan_lists,
)
from clearwood.learners.batch.splits import NodeRange, SearchContext, Subsets, make_empty_splits
from clearwood.tree.impurity import SplitCriterion, make_frontier
from clearwood.utils.arrays import Array
from clearwood.utils.scratch import ScratchStore
from clearwood.utils.threads import Threads

_LEVEL_SEPARATOR = ".level."
# A rough cost of one row, from which `Threads` decides whether to run in parallel.
_WORK_PER_ROW = 8


@dataclass(frozen=True)
class ListFormat:
    """What the driver and all shards must agree on about the lists."""

    layout: EntryLayout
    n_total_rows: int
    window_rows: int
    is_weighted: bool
    uses_sliq: bool

    @property
    def row_id_dtype(self) -> type[np.integer]:
        return np.uint32 if self.n_total_rows <= 2**32 else np.int64


def _format_level_name(name: str, level: int) -> str:
    return f"{name}{_LEVEL_SEPARATOR}{level}"


def recover_stored_levels(store: ScratchStore, max_level: int) -> dict[str, int]:
    """Return, by run or chunk, the deepest level up to `max_level` in `store`. Remove its other levels."""
    levels_by_name = defaultdict(list)
    for file_name in store.list_names():
        name, separator, suffix = file_name.partition(_LEVEL_SEPARATOR)
        if separator:
            levels_by_name[name].append(int(suffix))
    stored_levels = {}
    for name, levels in levels_by_name.items():
        if min(levels) <= max_level:
            stored_levels[name] = max(level for level in levels if level <= max_level)
        for level in levels:
            if level != stored_levels.get(name):
                store.remove(_format_level_name(name, level))
    return stored_levels


class ListStore:
    def __init__(
        self,
        distributed_rows: DistributedRows,
        runs: list[SortedRun],
        list_format: ListFormat,
        stored_levels: dict[str, int],
        bitmap_store: ScratchStore,
        threads: Threads,
    ) -> None:
        """`runs` are those that this shard owns. `stored_levels` comes from `recover_stored_levels`."""
        self._distributed_rows = distributed_rows
        self._rows = distributed_rows.rows
        self._store = distributed_rows.store
        self._runs = runs
        self._format = list_format
        self._stored_levels = stored_levels
        self._bitmap_store = bitmap_store
        self._threads = threads
        self._work_size = _WORK_PER_ROW * self._rows.n_rows
        self._level = 0
        self._n_nodes = 1
        self._class_list = np.zeros(self._rows.n_rows if list_format.uses_sliq else 0, np.int32)

    def write_run(self, run: SortedRun, records: Array) -> None:
        """Sort `records`, which are all those of `run`, and store them as level 0."""
        entries, row_ids, distinct_keys = sort_records(records, run.first_rank, self._format.layout)
        self._store.put_array(f"{run.name}.keys", distinct_keys)
        self._store.put_array(f"{run.name}.weights", np.ascontiguousarray(records[:, 2:]))
        self._store.put(_format_level_name(run.name, 0), (entries, np.array([[0, len(entries)]])))
        self._store.put_array(f"{run.name}.rows", row_ids.astype(self._format.row_id_dtype))
        self._update_stored_level(run.name, 0)

    def list_unsorted_runs(self) -> list[SortedRun]:
        def is_complete(run: SortedRun) -> bool:
            names = (f"{run.name}.{field}" for field in ("keys", "weights", "rows"))
            return run.name in self._stored_levels and all(map(self._store.has, names))

        return [run for run in self._runs if not is_complete(run)]

    def _update_stored_level(self, name: str, level: int) -> None:
        previous_level = self._stored_levels.get(name, level)
        if previous_level != level:
            self._store.remove(_format_level_name(name, previous_level))
        self._stored_levels[name] = level

    def look_up_keys(self, column: int, ranks: Array) -> Array:
        """Return the key of each of `ranks` that this shard has, and the minimum int64 for the others."""
        keys = np.full(len(ranks), np.iinfo(np.int64).min, np.int64)
        for run in self._runs:
            if run.column != column or run.first_rank == 0:
                continue
            offsets = ranks - run.first_rank
            matches = np.flatnonzero((offsets >= 0) & (offsets < run.size))
            if len(matches):
                distinct_keys = self._store.get_array(f"{run.name}.keys", np.int64)
                matches = matches[offsets[matches] < len(distinct_keys)]
                keys[matches] = distinct_keys[offsets[matches]]
        return keys

    def read_leaves(self, chunk: int) -> Array:
        """Return each row's node in the frontier, or -1. Under SLIQ this is a view of the class list."""
        row_ids = self._rows.get_row_ids(chunk)
        if self._format.uses_sliq:
            start = row_ids.start - self._rows.chunk_offsets[0]
            return self._class_list[start : start + len(row_ids)]
        if self._level == 0:
            return np.zeros(len(row_ids), np.int32)
        return self._store.get_array(_format_level_name(f"leaves.{chunk}", self._level), np.int32)

    def count_node_rows(self) -> Array:
        """Return the number of this shard's rows in each node of the frontier."""
        counts = np.zeros(self._n_nodes + 1, np.int64)
        for chunk in self._rows.chunks:
            counts += np.bincount(self.read_leaves(chunk) + 1, minlength=len(counts))
        return counts[1:]

    def _read_row_ids(self, run: SortedRun) -> Array:
        return self._store.get_array(f"{run.name}.rows", self._format.row_id_dtype)

    def _make_row_ids(self, chunk: int) -> Array:
        row_ids = self._rows.get_row_ids(chunk)
        return np.arange(row_ids.start, row_ids.stop, dtype=self._format.row_id_dtype)

    def _read_stored_entries(self, run: SortedRun) -> tuple[Array, Array]:
        return self._store.get(_format_level_name(run.name, 0 if self._format.uses_sliq else self._level))

    def _read_entries_by_node(self, run: SortedRun) -> tuple[Array, Array]:
        """Return the entries of `run`, grouped by node, and the (nodes, 2) bounds of the groups."""
        entries, segments = self._read_stored_entries(run)
        if not self._format.uses_sliq or self._level == 0:
            return entries, segments
        grouped_entries = np.empty_like(entries)
        segments = np.empty((self._n_nodes, 2), np.int64)
        leaves = self._class_list[self._read_row_ids(run)]
        group_by_node(entries, leaves, self._format.layout, grouped_entries, segments)
        return grouped_entries, segments

    def scan_columns(
        self,
        initial_scans: dict[int, ScanStates],
        counts: Array,
        criterion: SplitCriterion,
        counts_only: bool,
    ) -> dict[int, ScanStates]:
        """Continue each column's `initial_scans` through this shard's runs, and return the final states.

        `counts` is the frontier's (nodes, classes). With `counts_only`, thresholds are not evaluated.
        """
        n_nodes, n_classes = counts.shape
        frontier = make_frontier(counts, criterion)
        best_splits = make_empty_splits(n_nodes, n_classes)
        # No threshold can beat an infinite score, so the scan then only counts.
        best_splits.records["score"] = np.inf if counts_only else -np.inf

        def scan_column(column: int) -> ScanStates:
            scans = ScanStates(*(array.copy() for array in initial_scans[column]))
            buffers = make_scan_workspace(choose_chunk_size(n_classes), n_classes)
            for run in self._runs:
                if run.column != column:
                    continue
                entries, segments = self._read_entries_by_node(run)
                weights = self._store.get_array(f"{run.name}.weights", np.int64)
                scan_lists(
                    lists=SortedLists(entries[None], np.array([column])),
                    nodes=NodeRange(0, segments),
                    context=SearchContext(frontier, criterion, self._format.layout, weights),
                    states=scans,
                    is_first_call=False,
                    is_last_call=False,
                    workspace=buffers,
                    best_splits=best_splits,
                )
                del weights  # Freed before the next run is read.
            return scans

        final_scans = self._threads.map(scan_column, initial_scans, self._work_size)
        return dict(zip(initial_scans, final_scans, strict=True))

    def compute_histograms(self, nodes: range, n_classes: int) -> Array:
        """Return the class counts of `nodes`, as int64 (nodes, codes of all coded columns, classes)."""
        n_codes = np.concatenate([group["n_codes"] for group in self._distributed_rows.plan.coded_groups])
        code_offsets = np.cumsum(n_codes) - n_codes
        make_histograms = partial(np.zeros, (len(nodes), n_codes.sum(), n_classes), np.int64)
        histograms_by_thread: dict[int, Array] = defaultdict(make_histograms)

        def count_chunk(thread: int, chunk: int) -> None:
            histograms = histograms_by_thread[thread]
            groups, labels, weights = self._distributed_rows.read_codes(chunk)
            leaves = self.read_leaves(chunk)
            first_column = 0
            for group in groups:
                offsets = code_offsets[first_column:]
                accumulate_histograms(group.codes, offsets, leaves, nodes.start, labels, weights, histograms)
                first_column += len(group.codes)

        self._threads.run(count_chunk, self._rows.chunks, self._work_size)
        return sum(histograms_by_thread.values(), make_histograms())

    def compute_partition_bitmap(self, splits: Array, subsets: Subsets, window: int) -> Array:
        """Return a bitmap of the rows in `window` that this shard's runs and codes send to the right."""
        window_rows = self._format.window_rows
        first_row = window * window_rows
        bitmap = make_bitmap(min(window_rows, self._format.n_total_rows - first_row))
        bitmap_lock = threading.Lock()

        def apply_to_source(_: int, source: SortedRun | int) -> None:
            if isinstance(source, SortedRun):
                goes_right = self._apply_splits_to_run(source, splits)
                row_ids = self._read_row_ids(source)
            else:
                goes_right = self._apply_splits_to_chunk(source, splits, subsets)
                row_ids = self._make_row_ids(source)
            with bitmap_lock:
                scatter_bits(goes_right, row_ids, first_row, window_rows, bitmap)

        split_columns = set(np.unique(splits["column"]).tolist()) - {-1}
        sources: list[SortedRun | int] = [run for run in self._runs if run.column in split_columns]
        has_coded_split = bool(split_columns - self._distributed_rows.plan.splitters.keys())
        if has_coded_split:
            offsets = self._rows.chunk_offsets
            sources += [
                chunk
                for chunk in self._rows.chunks
                if offsets[chunk] < first_row + window_rows and offsets[chunk + 1] > first_row
            ]
        self._threads.run(apply_to_source, sources, self._work_size)
        return bitmap

    def _apply_splits_to_run(self, run: SortedRun, splits: Array) -> Array:
        """Return a bitmap of the rows of `run` that the splits on its column send to the right."""
        goes_right = make_bitmap(run.size)
        entries, segments = self._read_stored_entries(run)
        layout = self._format.layout
        if self._format.uses_sliq:
            leaves = self._class_list[self._read_row_ids(run)]
            apply_splits_by_class_list(entries, run.column, leaves, splits, layout, goes_right)
        else:
            list_indices = np.where(splits["column"] == run.column, 0, -1)
            nodes = SplitNodes(splits, segments, list_indices, right_sizes=np.zeros(len(splits), np.int64))
            apply_splits_to_lists(entries[None], nodes, layout, goes_right)
        return goes_right

    def _apply_splits_to_chunk(self, chunk: int, splits: Array, subsets: Subsets) -> Array:
        """Return a bitmap of the rows of `chunk` that the splits on coded columns send to the right."""
        schema = self._rows.schema
        groups, labels, _ = self._distributed_rows.read_codes(chunk)
        layout = make_entry_layout(len(labels), len(schema.target.categories))
        entries = np.empty(len(labels), np.int64)
        segments = np.empty((len(splits), 2), np.int64)
        goes_right = make_bitmap(len(labels))
        group_by_node(make_row_entries(labels, layout), self.read_leaves(chunk), layout, entries, segments)
        for group in groups:
            indices_in_group = map_storage_indices(group.columns["column"], len(schema.columns))
            right_sizes = np.zeros(len(splits), np.int64)
            apply_splits_to_codes(
                group=group,
                row_entries=entries,
                nodes=SplitNodes(splits, segments, indices_in_group[splits["column"]], right_sizes),
                subsets=subsets,
                layout=layout,
                code_mask=np.zeros(group.columns["n_codes"].max(), np.bool_),
                goes_right=goes_right,
            )
        return goes_right

    def store_partition_bitmap(self, window: int, bitmap: Array) -> None:
        self._bitmap_store.put_array(f"bitmap.{window}", bitmap)

    def _read_partition_bitmap(self, window: int) -> Array:
        return self._bitmap_store.get_array(f"bitmap.{window}", np.uint64)

    def descend(self, level: int, expand_mask: Array) -> None:
        """Move from `level` to the next by the stored bitmaps. `expand_mask` is bool (nodes, 2)."""
        if level < self._level:
            return
        window_rows = self._format.window_rows
        full_bitmap = self._read_partition_bitmap(0) if self._format.n_total_rows <= window_rows else None
        child_indices = compute_child_indices(expand_mask)

        def read_partition_bits(row_ids: Array) -> Array:
            goes_right = make_bitmap(len(row_ids))
            if full_bitmap is not None:
                gather_bits(full_bitmap, row_ids, 0, window_rows, goes_right)
                return goes_right
            for window in range(int(row_ids.min()) // window_rows, int(row_ids.max()) // window_rows + 1):
                bitmap = self._read_partition_bitmap(window)
                gather_bits(bitmap, row_ids, window * window_rows, window_rows, goes_right)
            return goes_right

        def descend_source(_: int, source: SortedRun | int) -> None:
            name = source.name if isinstance(source, SortedRun) else f"leaves.{source}"
            if self._stored_levels.get(name, 0) > level:  # An interrupted fit has partitioned it.
                return
            next_name = _format_level_name(name, level + 1)
            if isinstance(source, SortedRun):
                goes_right = read_partition_bits(self._read_row_ids(source))
                self._store.put(next_name, self._partition_run(source, expand_mask, goes_right))
            else:
                leaves = self.read_leaves(source)
                update_class_list(leaves, child_indices, read_partition_bits(self._make_row_ids(source)))
                if not self._format.uses_sliq:
                    self._store.put_array(next_name, leaves)
            self._update_stored_level(name, level + 1)

        runs = [] if self._format.uses_sliq else self._runs
        self._threads.run(descend_source, [*runs, *self._rows.chunks], self._work_size)
        self._level = level + 1
        self._n_nodes = int(expand_mask.sum())

    def _partition_run(self, run: SortedRun, expand_mask: Array, goes_right: Array) -> tuple[Array, Array]:
        """Return the entries of `run` in the children of `expand_mask`, and each child's bounds."""
        entries, segments = self._read_entries_by_node(run)
        child_sizes = np.zeros(expand_mask.shape, np.int64)
        buffer = np.empty_like(entries)
        partition_lists(
            entries[None], segments, expand_mask, goes_right, self._format.layout, buffer, child_sizes
        )
        compact_list(entries, segments, child_sizes)
        sizes = child_sizes[expand_mask]
        ends = np.cumsum(sizes)
        return entries[: ends[-1]], np.column_stack((ends - sizes, ends))
