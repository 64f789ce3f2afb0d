"""Driving the shards from a dataset to sorted attribute lists, or to records for histograms."""

import hashlib
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

import numpy as np

from clearwood.data.row_summary import RowSummary
from clearwood.data.schema import Schema
from clearwood.data.statistics import ScanPlan, TableStatistics
from clearwood.data.table import TrainingData
from clearwood.exceptions import InputError, format_count
from clearwood.io.dataset import Dataset
from clearwood.io.scanning import MAX_COUNT_BYTES, TrainingEncoder, check_has_rows, scan_until_complete
from clearwood.io.table import BATCH_BYTES
from clearwood.learners.batch.binned.code_maps import build_code_maps
from clearwood.learners.batch.binned.lists import BinnedTable
from clearwood.learners.batch.entries import ENTRY_BITS, make_entry_layout
from clearwood.learners.batch.growth import AttributeLists
from clearwood.learners.batch.out_of_core.binned_lists import OutOfCoreBinnedLists, count_affordable_bins
from clearwood.learners.batch.out_of_core.budget import (
    BlockSizes,
    MemoryBudget,
    choose_block_sizes,
    estimate_node_bytes,
)
from clearwood.learners.batch.out_of_core.distribution import plan_columns
from clearwood.learners.batch.out_of_core.list_store import ListFormat
from clearwood.learners.batch.out_of_core.lists import OutOfCoreLists, count_finished_levels
from clearwood.learners.batch.out_of_core.pool import ShardPool, bind_call
from clearwood.learners.batch.out_of_core.rows import EncodingPlan, ShardStatistics, merge_key_statistics
from clearwood.learners.batch.out_of_core.run_record import (
    DATA_KEY,
    RunRecord,
    check_can_resume,
    load_run_record,
    save_run_record,
)
from clearwood.learners.batch.out_of_core.shard import Shard
from clearwood.learners.batch.out_of_core.sorted_runs import (
    BUCKETS_PER_RUN,
    SAMPLES_PER_BUCKET,
    SortedRun,
    plan_sorted_runs,
)
from clearwood.learners.batch.out_of_core.workspace import Workspace
from clearwood.learners.batch.params import TreeParams
from clearwood.learners.batch.plan import TrainingPlan
from clearwood.learners.batch.pruning_params import PruningParams
from clearwood.learners.batch.sample import PruningSample
from clearwood.tree.nodes import Tree
from clearwood.utils.arithmetic import ceil_divide
from clearwood.utils.arrays import Array
from clearwood.utils.memory import format_size
from clearwood.utils.progress import Progress
from clearwood.utils.scratch import ScratchStore
from clearwood.utils.version import __version__

_BYTES_PER_COLUMN = 3000
_BATCH_BYTES_PER_COLUMN = 2**13
_CATEGORY_COPIES = 3  # in the dictionaries that count, list and match them
_CLASS_LIST_BYTES_PER_ROW = 4
# Smaller buckets balance the shards better.
_CLUSTER_OVERSAMPLING = 4
_MAX_MAP_SAMPLE_ROWS = 2**14
_MIN_LARGE_TABLE_BINS = 2**12


@dataclass(frozen=True, kw_only=True)
class OutOfCoreConfig:
    params: TreeParams
    selects_pruning_strength: bool
    budget: MemoryBudget  # of one shard
    n_threads: int  # of one shard
    max_sample_rows: int
    # These follow from the budget if they are None.
    block_sizes: BlockSizes | None = None
    batch_bytes: int | None = None


@dataclass(kw_only=True)
class OutOfCoreRows:
    """Implements `TrainingRows` for rows that are encoded on the shards' disks."""

    schema: Schema
    class_counts: Array
    count_per_row: float
    max_nodes: int | None
    n_rows: int
    dtypes: dict[int, np.dtype]  # by numeric column
    shard_statistics: list[ShardStatistics]
    pool: ShardPool
    checkpoints: ScratchStore
    budget: MemoryBudget
    record: RunRecord
    run_rows: int
    n_finished_levels: int
    uses_histograms: bool
    uses_sliq: bool

    def summarize(self) -> RowSummary:
        summaries = (statistics.summary for statistics in self.shard_statistics)
        return reduce(RowSummary.merge, filter(None, summaries))

    def select_pruning_params(self, plan: TrainingPlan) -> PruningParams:
        if not self.checkpoints.has("pruning-strength"):
            pruning_params = self.pool.run_on_first(bind_call(Shard.select_pruning_params, plan))
            self.checkpoints.put("pruning-strength", pruning_params)
        return self.checkpoints.get("pruning-strength")

    def read_sample(self) -> PruningSample:
        return self.pool.run_on_first(bind_call(Shard.merge_pruning_samples))

    def sum_over_chunks(self, function: Callable[[TrainingData], Array]) -> Array:
        return reduce(operator.add, self.pool.run_on_all(bind_call(Shard.sum_over_chunks, function)))

    def build_lists(self, plan: TrainingPlan) -> AttributeLists:
        return self._build_binned_lists(plan) if self.uses_histograms else self._build_sorted_lists(plan)

    def _build_binned_lists(self, plan: TrainingPlan) -> AttributeLists:
        sampled_keys, distinct_keys = merge_key_statistics(self.shard_statistics)
        samples = {column: np.sort(keys) for column, keys in sampled_keys.items()}
        dtypes = {index: self.dtypes.get(index, np.dtype(np.float64)) for index in self.schema.used_indices}
        maps = build_code_maps(self.schema, dtypes, samples, distinct_keys)
        self._check_histograms_fit(int(maps.attributes["n_codes"][~maps.attributes["is_binned"]].sum()))
        table = BinnedTable(
            maps=maps,
            dtypes=dtypes,
            n_columns=len(self.schema.columns),
            n_classes=len(self.class_counts),
            root_rows=np.array([self.n_rows]),
            total_count=int(self.class_counts.sum()),
        )
        self.pool.run_replayable(bind_call(Shard.open_record_store, maps, table.is_weighted))
        return OutOfCoreBinnedLists(table, plan, self.pool, self.checkpoints, self.record.block_sizes)

    def _check_histograms_fit(self, n_codes: int) -> None:
        histogram_bytes = 8 * n_codes * len(self.class_counts)
        self.budget.check_fits(histogram_bytes * (self.pool.size + 4), "for the histograms of one node")

    def _build_sorted_lists(self, plan: TrainingPlan) -> AttributeLists:
        column_plan = plan_columns(self.schema, self.shard_statistics)
        self._check_histograms_fit(sum(int(group["n_codes"].sum()) for group in column_plan.coded_groups))

        sizes_by_shard = self.pool.run_replayable(bind_call(Shard.distribute_rows, column_plan))
        runs = []
        for column in column_plan.splitters:
            bucket_sizes = np.array([sizes[column] for sizes in sizes_by_shard])
            runs += plan_sorted_runs(column, bucket_sizes, self.run_rows)
        list_format = self._choose_list_format(runs)
        self.pool.run_replayable(bind_call(Shard.sort_runs, runs, list_format, self.n_finished_levels))
        has_many_values = np.isin(np.arange(len(self.schema.columns)), list(column_plan.splitters))
        return OutOfCoreLists(
            pool=self.pool,
            checkpoints=self.checkpoints,
            column_plan=column_plan,
            dtypes=self.dtypes,
            list_format=list_format,
            block_sizes=self.record.block_sizes,
            criterion=plan.criterion._replace(has_many_values=has_many_values),
            finishes_in_memory=plan.params.algorithm == "auto",
        )

    def _choose_list_format(self, runs: list[SortedRun]) -> ListFormat:
        n_classes = len(self.class_counts)
        layout = make_entry_layout(max((run.size for run in runs), default=1), n_classes)
        if layout.rank_shift + self.n_rows.bit_length() > ENTRY_BITS:
            raise InputError(
                f"The product of {self.n_rows:,} rows and {n_classes:,} classes exceeds the maximum of 2**42."
            )
        return ListFormat(
            layout=layout,
            n_total_rows=self.n_rows,
            window_rows=self.record.block_sizes.window_rows,
            is_weighted=int(self.class_counts.sum()) != self.n_rows,
            uses_sliq=self.uses_sliq,
        )

    def list_leakage_warnings(self, tree: Tree) -> list[str]:
        return self.pool.run_on_first(bind_call(Shard.list_leakage_warnings, tree))


def load_out_of_core_rows(
    dataset: Dataset, config: OutOfCoreConfig, pool: ShardPool, workspace: Workspace, progress: Progress
) -> OutOfCoreRows:
    """Read and encode `dataset` on the shards of `pool`. Raise if `workspace` holds a different run."""
    if workspace.n_damaged_files:
        progress.warn(
            f"Found {format_count(workspace.n_damaged_files, 'damaged file')} in {workspace.directory}. "
            "The affected work is redone."
        )
    previous = load_run_record(workspace)
    inputs = _describe_settings(config, pool.size)
    check_can_resume(workspace, previous, inputs)

    progress.report_step("Reading")
    encoder, shard_offsets = _scan_dataset(dataset, config, pool, progress)
    schema = encoder.schema
    n_rows = shard_offsets[-1]
    n_columns = sum(column.column_type != "ignored" for column in schema.columns)
    n_classes = len(schema.target.categories)

    budget = config.budget
    if config.selects_pruning_strength:
        budget.check_pruning_sample_fits(n_rows, n_columns, n_classes)
    uses_sliq = config.params.algorithm == "sliq" and pool.local_shard is not None
    class_list_bytes = _CLASS_LIST_BYTES_PER_ROW * n_rows if uses_sliq else 0
    budget.check_fits(2 * class_list_bytes, "for SLIQ's class list (SPRINT needs none)")
    working_bytes = budget.working_bytes - class_list_bytes
    if previous:
        block_sizes = previous.block_sizes
    else:
        block_sizes = config.block_sizes or choose_block_sizes(working_bytes, n_columns, config.n_threads)
    uses_histograms = _should_use_histograms(config, block_sizes, (n_rows, n_columns, n_classes), pool.size)
    run_rows = min(block_sizes.run_rows, ceil_divide(n_rows, pool.size))

    if uses_histograms:
        key_sampling_rate = min(_MAX_MAP_SAMPLE_ROWS, block_sizes.chunk_rows) / n_rows
    else:
        key_sampling_rate = _choose_key_sampling_rate(n_rows, run_rows, pool.size)
    encoding_plan = EncodingPlan(
        encoder=encoder,
        shard_offsets=shard_offsets,
        chunk_rows=block_sizes.chunk_rows,
        key_sampling_rate=key_sampling_rate,
        draws_pruning_sample=config.selects_pruning_strength,
        max_sample_rows=config.max_sample_rows,
        computes_checksum=workspace.is_resumable,
        uses_histograms=uses_histograms,
    )
    shard_statistics = pool.run_replayable(bind_call(Shard.encode_rows, encoding_plan))
    inputs[DATA_KEY] = _compute_data_digest(encoding_plan, shard_statistics)
    check_can_resume(workspace, previous, inputs)

    record = RunRecord(inputs, pool.size, block_sizes)
    n_finished_levels = count_finished_levels(
        workspace.checkpoints, 0 if uses_histograms else n_rows, block_sizes.window_rows
    )
    if previous:
        progress.warn(
            f"Resuming the run in {workspace.directory}, which had finished {n_finished_levels} levels."
        )
    else:
        save_run_record(workspace, record)

    class_counts = np.sum([statistics.class_counts for statistics in shard_statistics], axis=0)
    has_relative_weights = encoder.weight_range and encoder.weight_range.are_relative
    return OutOfCoreRows(
        schema=schema,
        class_counts=class_counts,
        count_per_row=int(class_counts.sum()) / n_rows if has_relative_weights else 1.0,
        max_nodes=working_bytes // 2 // estimate_node_bytes(n_classes),
        n_rows=n_rows,
        dtypes=encoder.dtypes,
        shard_statistics=shard_statistics,
        pool=pool,
        checkpoints=workspace.checkpoints,
        budget=budget,
        record=record,
        run_rows=run_rows,
        n_finished_levels=n_finished_levels,
        uses_histograms=uses_histograms,
        uses_sliq=uses_sliq,
    )


def _describe_settings(config: OutOfCoreConfig, n_shards: int) -> dict[str, object]:
    """Return the values, other than the data, that a resumed run must share with the interrupted one."""
    return {
        **{name: repr(value) for name, value in config.params.to_dict().items()},
        "selects_pruning_strength": config.selects_pruning_strength,
        "version": __version__,
        "n_shards": n_shards,
        "memory_limit": format_size(config.budget.limit_bytes) if config.budget.is_user_limit else None,
    }


def _compute_data_digest(plan: EncodingPlan, shard_statistics: list[ShardStatistics]) -> str:
    checksums = [statistics.checksum for statistics in shard_statistics]
    description = (plan.encoder.schema, plan.encoder.dtypes, plan.shard_offsets, checksums)
    return hashlib.sha256(repr(description).encode()).hexdigest()


def _scan_dataset(
    dataset: Dataset, config: OutOfCoreConfig, pool: ShardPool, progress: Progress
) -> tuple[TrainingEncoder, list[int]]:
    """Spool the rows on every shard. Return their encoder, and the (shards + 1) row offsets of the shards."""
    budget = config.budget
    n_columns = len(dataset.names)
    budget.check_fits(_BYTES_PER_COLUMN * n_columns, f"for {n_columns:,} columns")
    # Each column of a batch has a fixed cost, so a wide table gets larger batches if they fit.
    wide_batch_bytes = min(_BATCH_BYTES_PER_COLUMN * n_columns, budget.working_bytes // 16)
    batch_bytes = config.batch_bytes or max(wide_batch_bytes, BATCH_BYTES)
    shard_sizes: list[int] = []

    def scan_shards(plan: ScanPlan) -> TableStatistics:
        statistics, *others = pool.run_replayable(bind_call(Shard.scan_rows, plan, batch_bytes))
        shard_sizes[:] = [statistics.n_rows, *(other.n_rows for other in others)]
        for other in others:
            statistics.merge(other)
        n_categories, n_bytes = statistics.measure_categories()
        budget.check_fits(_CATEGORY_COPIES * n_bytes, f"for {n_categories:,} categories")
        return statistics

    max_count_bytes = min(budget.working_bytes // (2 * _CATEGORY_COPIES), MAX_COUNT_BYTES)
    statistics = scan_until_complete(scan_shards, ScanPlan(max_count_bytes=max_count_bytes))
    check_has_rows(dataset, statistics)
    dataset.warnings.report(progress)
    return TrainingEncoder.from_statistics(statistics, progress), list(accumulate(shard_sizes, initial=0))


def _should_use_histograms(
    config: OutOfCoreConfig, block_sizes: BlockSizes, shape: tuple[int, int, int], n_shards: int
) -> bool:
    """`shape` has the numbers of rows, columns and classes. With too few bins, most values are collected."""
    if config.params.algorithm != "auto":
        return config.params.algorithm == "histogram"
    n_rows, n_columns, n_classes = shape
    n_bins = count_affordable_bins(block_sizes, n_columns, 4 * n_classes, n_shards)
    return n_bins >= min(2 * math.sqrt(n_rows), _MIN_LARGE_TABLE_BINS)


def _choose_key_sampling_rate(n_rows: int, run_rows: int, n_shards: int) -> float:
    if run_rows == n_rows:  # A single run needs no splitters.
        return 0
    oversampling = 1 if n_shards == 1 else _CLUSTER_OVERSAMPLING
    return SAMPLES_PER_BUCKET * BUCKETS_PER_RUN * oversampling / run_rows
