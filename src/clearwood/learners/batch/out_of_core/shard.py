"""One partition of the rows and one key range of every list, with the methods that the driver calls."""

from collections.abc import Callable
from contextlib import closing
from functools import partial, reduce
from typing import Concatenate, Protocol

import numpy as np

from clearwood.data.statistics import ScanPlan, TableStatistics
from clearwood.data.table import TrainingData
from clearwood.io.dataset import Dataset
from clearwood.io.scanning import TrainingEncoder, scan_labeled_rows
from clearwood.io.table import ShardSelector
from clearwood.learners.batch.algorithms import build_in_memory_lists
from clearwood.learners.batch.binned.code_maps import CodeMaps
from clearwood.learners.batch.binned.levels import NodeBatch
from clearwood.learners.batch.binned.partitioning import SplitRules
from clearwood.learners.batch.binned.windows import EntryRequest, Position
from clearwood.learners.batch.growth import AttributeLists, NodeGroups
from clearwood.learners.batch.in_memory import DEFAULT_SIZES, SprintLists
from clearwood.learners.batch.out_of_core.distribution import (
    ColumnPlan,
    DistributedRows,
    distribute_rows,
    load_distributed_rows,
)
from clearwood.learners.batch.out_of_core.list_store import ListFormat, ListStore, recover_stored_levels
from clearwood.learners.batch.out_of_core.node_groups import iter_node_groups, write_node_groups
from clearwood.learners.batch.out_of_core.record_store import RecordStore
from clearwood.learners.batch.out_of_core.rows import (
    EncodedRows,
    EncodingPlan,
    ShardStatistics,
    write_encoded_rows,
)
from clearwood.learners.batch.out_of_core.sorted_runs import SortedRun, count_record_fields
from clearwood.learners.batch.out_of_core.spooling import BatchSpooler
from clearwood.learners.batch.out_of_core.workspace import Workspace
from clearwood.learners.batch.plan import TrainingPlan
from clearwood.learners.batch.pruning_params import PruningParams, select_pruning_params
from clearwood.learners.batch.sample import PruningSample, merge_samples
from clearwood.learners.batch.scan import ScanStates
from clearwood.learners.batch.splits import Subsets
from clearwood.tree.impurity import SplitCriterion
from clearwood.tree.leakage import list_leakage_warnings
from clearwood.tree.nodes import Tree
from clearwood.utils.arrays import Array
from clearwood.utils.memory import release_freed_memory
from clearwood.utils.progress import Progress
from clearwood.utils.scratch import check_free_space
from clearwood.utils.threads import Threads, prefetch_iterator


class PeerClient(Protocol):
    def call[**Parameters, Result](
        self,
        index: int,
        method: Callable[Concatenate[Shard, Parameters], Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """Call `method` on shard `index`, without going through the driver."""


class Shard:
    # The results of `encode_rows`, `distribute_rows` and `sort_runs`, which run in that order.
    _rows: EncodedRows
    _distributed_rows: DistributedRows
    _lists: ListStore
    # The histogram algorithm has this in place of the last two.
    _records: RecordStore

    def __init__(
        self,
        dataset: Dataset,
        workspace: Workspace,
        threads: Threads,
        progress: Progress,
        *,
        index: int = 0,
        n_shards: int = 1,
        peers: PeerClient | None = None,
    ) -> None:
        self._dataset = dataset
        self._workspace = workspace
        self._threads = threads
        self._progress = progress
        self._index = index
        self._n_shards = n_shards
        self._peers = peers
        self._spooler = BatchSpooler(workspace.temporary_store, threads)

    def _call_shard[**Parameters, Result](
        self,
        index: int,
        method: Callable[Concatenate[Shard, Parameters], Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        if self._peers is None:
            return method(self, *args, **kwargs)
        return self._peers.call(index, method, *args, **kwargs)

    # Called on the first shard only.

    def select_pruning_params(self, plan: TrainingPlan) -> PruningParams:
        pruning_params = select_pruning_params(self.merge_pruning_samples(), plan, self._threads)
        release_freed_memory()
        return pruning_params

    def merge_pruning_samples(self) -> PruningSample:
        shard_samples = (
            self._call_shard(index, Shard.read_pruning_sample) for index in range(self._n_shards)
        )
        return reduce(merge_samples, filter(None, shard_samples))

    def list_leakage_warnings(self, tree: Tree) -> list[str]:
        return list_leakage_warnings(tree, self._rows.read_chunk(0).table) if self._rows.n_rows else []

    # Called by other shards.

    def read_pruning_sample(self) -> PruningSample | None:
        return self._rows.read_pruning_sample()

    def read_records(self, run: SortedRun, n_fields: int) -> Array:
        return self._distributed_rows.read_records(run, n_fields)

    # Called on every shard, in this order.

    def scan_rows(self, plan: ScanPlan, batch_bytes: int) -> TableStatistics:
        """Spool this shard's rows in batches of `batch_bytes`, replacing those of any previous scan."""
        self._spooler.clear()
        selector = ShardSelector(self._index, self._n_shards)
        statistics = scan_labeled_rows(
            self._dataset, plan, self._spooler.append, selector, batch_bytes, self._threads, self._progress
        )
        release_freed_memory()
        return statistics

    def encode_rows(self, plan: EncodingPlan) -> ShardStatistics:
        first_row = plan.shard_offsets[self._index]
        n_rows = plan.shard_offsets[self._index + 1] - first_row
        row_bytes = _estimate_disk_bytes_per_row(plan.encoder, plan.uses_histograms)
        check_free_space(self._workspace.directory, n_rows * row_bytes)
        chunks = prefetch_iterator(self._spooler.iter_chunks(plan.encoder, plan.chunk_rows))
        with closing(chunks):  # After an error, this waits for the prefetching thread.
            self._rows, statistics = write_encoded_rows(
                chunks, plan, first_row, self._workspace.temporary_store, self._threads, self._progress
            )
        release_freed_memory()
        return statistics

    def sum_over_chunks(self, function: Callable[[TrainingData], Array]) -> Array:
        rows = self._rows
        return self._threads.sum(lambda chunk: function(rows.read_chunk(chunk)), rows.chunks, rows.n_rows)

    def distribute_rows(self, plan: ColumnPlan) -> dict[int, Array]:
        """Write the codes and the records that `plan` calls for. Return each sorted column's bucket sizes."""
        previous = load_distributed_rows(self._rows, plan, self._workspace.lists)
        self._distributed_rows = previous or self._write_distributed_rows(plan)
        return self._distributed_rows.compute_bucket_sizes()

    def _write_distributed_rows(self, plan: ColumnPlan) -> DistributedRows:
        return distribute_rows(self._rows, plan, self._workspace.lists, self._threads, self._progress)

    def sort_runs(self, runs: list[SortedRun], list_format: ListFormat, n_finished_levels: int) -> None:
        """Fetch and sort the records of those `runs` that this shard owns.

        An interrupted run's lists are reused, unless they are deeper than `n_finished_levels`.
        """
        release_freed_memory()
        owned_runs = [run for run in runs if run.owner == self._index]
        self._lists = self._open_list_store(owned_runs, list_format, n_finished_levels)
        unsorted_columns = {run.column for run in self._lists.list_unsorted_runs()}
        if not all(map(self._distributed_rows.has_records, unsorted_columns)):
            # A run's files were damaged after its records had been removed.
            self._distributed_rows = self._write_distributed_rows(self._distributed_rows.plan)
            self._lists = self._open_list_store(owned_runs, list_format, n_finished_levels)
        n_fields = count_record_fields(list_format.is_weighted)

        def sort_run(_: int, run: SortedRun) -> None:
            self._progress.report_step(
                f"Sorting {self._rows.schema.names[run.column]!r}: run {run.index + 1}"
            )
            shards = range(self._n_shards) if run.bucket_slice is None else [run.bucket_slice.shard]
            records = [self._call_shard(index, Shard.read_records, run, n_fields) for index in shards]
            self._lists.write_run(run, np.concatenate(records))

        unsorted_runs = self._lists.list_unsorted_runs()
        for column in self._distributed_rows.plan.splitters:
            column_runs = [run for run in unsorted_runs if run.column == column]
            self._threads.run(sort_run, column_runs, list_format.n_total_rows)
            if self._n_shards == 1:  # On a cluster, the records are needed to rebuild a lost shard.
                self._distributed_rows.remove_records(column)
        release_freed_memory()

    def _open_list_store(self, runs: list[SortedRun], list_format: ListFormat, max_level: int) -> ListStore:
        stored_levels = recover_stored_levels(self._workspace.lists, max_level)
        return ListStore(
            self._distributed_rows,
            runs,
            list_format,
            stored_levels,
            self._workspace.temporary_store,
            self._threads,
        )

    # Called on every shard at each level. `ListStore` documents them.

    def scan_columns(
        self,
        initial_scans: dict[int, ScanStates],
        counts: Array,
        criterion: SplitCriterion,
        counts_only: bool,
    ) -> dict[int, ScanStates]:
        return self._lists.scan_columns(initial_scans, counts, criterion, counts_only)

    def compute_histograms(self, nodes: range, n_classes: int) -> Array:
        return self._lists.compute_histograms(nodes, n_classes)

    def compute_partition_bitmap(self, splits: Array, subsets: Subsets, window: int) -> Array:
        return self._lists.compute_partition_bitmap(splits, subsets, window)

    def store_partition_bitmap(self, window: int, bitmap: Array) -> None:
        self._lists.store_partition_bitmap(window, bitmap)

    def descend(self, level: int, expand_mask: Array) -> None:
        self._lists.descend(level, expand_mask)

    def look_up_keys(self, column: int, ranks: Array) -> Array:
        return self._lists.look_up_keys(column, ranks)

    # Called on every shard by the histogram algorithm. `RecordStore` documents them.

    def open_record_store(self, maps: CodeMaps, is_weighted: bool) -> None:
        self._records = RecordStore(self._rows, maps, is_weighted, self._threads)

    def count_batch(self, batch: NodeBatch, n_classes: int, dtype: np.dtype) -> Array:
        return self._records.count_batch(batch, n_classes, dtype)

    def collect_entries(self, request: EntryRequest) -> tuple[Array, Position | None]:
        return self._records.collect_entries(request)

    def descend_records(self, split_rules: SplitRules) -> None:
        self._records.descend(split_rules)

    def count_record_rows(self, n_nodes: int) -> Array:
        return self._records.count_node_rows(n_nodes)

    # Called on a single local shard, to finish the nodes between consecutive `node_bounds` in memory.

    def count_node_rows(self) -> Array:
        return self._lists.count_node_rows()

    def iter_sorted_groups(self, node_bounds: list[int], criterion: SplitCriterion) -> NodeGroups:
        def build_lists(data: TrainingData, roots: Array) -> AttributeLists:
            return SprintLists.from_data(data, criterion, self._threads, roots=roots)

        self._write_node_groups(self._lists.read_leaves, node_bounds)
        return iter_node_groups(self._rows, node_bounds, build_lists)

    def iter_binned_groups(
        self, node_bounds: list[int], frontier_indices: Array, plan: TrainingPlan, maps: CodeMaps
    ) -> NodeGroups:
        def build_lists(data: TrainingData, roots: Array) -> AttributeLists:
            return build_in_memory_lists(data, plan, self._threads, DEFAULT_SIZES, roots, maps)

        self._records.apply_pending_splits()
        self._write_node_groups(partial(self._records.read_leaves, frontier_indices), node_bounds)
        return iter_node_groups(self._rows, node_bounds, build_lists)

    def _write_node_groups(self, read_leaves: Callable[[int], Array], node_bounds: list[int]) -> None:
        self._progress.report_step("Gathering the rows of each node")
        write_node_groups(self._rows, read_leaves, node_bounds, self._threads)


def _estimate_disk_bytes_per_row(encoder: TrainingEncoder, uses_histograms: bool) -> int:
    if uses_histograms:
        value_bytes = sum(dtype.itemsize for dtype in encoder.dtypes.values())
        return value_bytes + 4 * len(encoder.schema.columns) + (28 if encoder.weight_range else 12)
    n_numeric_columns = len(encoder.dtypes)
    n_bytes = 26 * n_numeric_columns + 2 * len(encoder.schema.columns) + 8
    if encoder.weight_range:
        n_bytes += 8 * (n_numeric_columns + 2)
    return n_bytes
