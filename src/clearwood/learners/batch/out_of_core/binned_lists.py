"""The histogram algorithm over shards. The driver sums their histograms, and refines their entries.

Each level's splits are checkpointed. A resumed run encodes the rows again and applies them.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from clearwood.learners.batch.binned.lists import BinnedLists, BinnedTable
from clearwood.learners.batch.binned.partitioning import SplitRules
from clearwood.learners.batch.binned.windows import EntryBuffer, EntryRequest, refine_in_windows
from clearwood.learners.batch.growth import NodeGroups
from clearwood.learners.batch.in_memory import DEFAULT_SIZES
from clearwood.learners.batch.out_of_core.budget import BlockSizes
from clearwood.learners.batch.out_of_core.lists import format_splits_name
from clearwood.learners.batch.out_of_core.node_groups import divide_nodes
from clearwood.learners.batch.out_of_core.pool import ShardPool, bind_call
from clearwood.learners.batch.out_of_core.shard import Shard
from clearwood.learners.batch.plan import TrainingPlan
from clearwood.learners.batch.splits import Splits
from clearwood.tree.impurity import Frontier
from clearwood.utils.arithmetic import ceil_divide
from clearwood.utils.arrays import Array
from clearwood.utils.scratch import ScratchStore

# Moving the rows into memory costs about as much as it saves over this many levels.
_MIN_IN_MEMORY_LEVELS = 12
# Of a bin beyond its counts: in the states, the sort's offsets and the shards' requests.
_EXTRA_BIN_BYTES = 12
_HISTOGRAM_BYTES_PER_ENTRY = 16


def count_affordable_bins(block_sizes: BlockSizes, n_attributes: int, bin_bytes: int, n_shards: int) -> int:
    """Return the bins of each attribute with which the histograms of one node fit in memory."""
    # A shard holds a few copies in any case. The driver holds one for each shard.
    n_copies = ceil_divide(n_shards, 4)
    max_bins = block_sizes.histogram_bytes // (
        max(n_attributes, 1) * (n_copies * bin_bytes + _EXTRA_BIN_BYTES)
    )
    return min(max(max_bins, 2), DEFAULT_SIZES.max_bins)


class OutOfCoreBinnedLists(BinnedLists):
    def __init__(
        self,
        table: BinnedTable,
        plan: TrainingPlan,
        pool: ShardPool,
        checkpoints: ScratchStore,
        block_sizes: BlockSizes,
    ) -> None:
        max_bins = count_affordable_bins(block_sizes, len(table.dtypes), table.bin_bytes, pool.size)
        super().__init__(table, plan.criterion, max_bins, max_cache_bytes=block_sizes.histogram_bytes)
        self._plan = plan
        self._pool = pool
        self._checkpoints = checkpoints
        self._block_sizes = block_sizes
        self._depth = 0

    def search_level(self, frontier: Frontier, best_splits: Splits) -> Array:
        name = format_splits_name(self._depth)
        if self._checkpoints.has(name):
            (best_splits.records[:], best_splits.left_counts[:]), subset_codes = self._checkpoints.get(name)
            self.level.nodes["cache_start"] = -1
            return subset_codes
        subset_codes = self._search_batches(frontier, best_splits)
        self._checkpoints.put(name, (best_splits, subset_codes))
        return subset_codes

    def _search_batches(self, frontier: Frontier, best_splits: Splits) -> Array:
        table = self.table
        max_bytes = self._block_sizes.histogram_bytes
        node_bytes = self.level.nodes["n_bins"] * (self._pool.size * table.bin_bytes + _EXTRA_BIN_BYTES)
        subset_codes = []
        for batch in self.list_batches(node_bytes[::2] + node_bytes[1::2], max_bytes):
            call = bind_call(Shard.count_batch, batch, table.n_classes, table.count_dtype)
            histograms = reduce(np.add, self._pool.run_on_all(call))
            search = self.start_search(batch, histograms, frontier, best_splits)
            max_entries = max_bytes // (_HISTOGRAM_BYTES_PER_ENTRY * self._pool.size) + 2
            refine_in_windows(search, self._collect_entries, max_entries)
            subset_codes.append(search.find_subset_codes(self.is_categorical))
        return np.concatenate(subset_codes)

    def _collect_entries(self, request: EntryRequest) -> EntryBuffer:
        buffer = EntryBuffer(request)
        for entries, limit in self._pool.run_on_all(bind_call(Shard.collect_entries, request)):
            buffer.add(entries, limit)
        return buffer

    def descend(self, split_rules: SplitRules) -> None:
        self._pool.run_replayable(bind_call(Shard.descend_records, split_rules))
        self._depth += 1

    def count_node_rows(self, n_nodes: int) -> Array:
        return reduce(np.add, self._pool.run_on_all(bind_call(Shard.count_record_rows, n_nodes)))

    def split_off_node_groups(self) -> NodeGroups | None:
        shard = self._pool.local_shard
        if shard is None or self._checkpoints.has(format_splits_name(self._depth)):
            return None
        max_depth = self._plan.params.max_depth
        ends_soon = max_depth is not None and max_depth - self._depth < _MIN_IN_MEMORY_LEVELS
        if ends_soon and self.level.binnings.nbytes < self._block_sizes.histogram_bytes:
            return None
        nodes = self.level.nodes
        searched_nodes = nodes[nodes["frontier_index"] >= 0]
        row_counts = np.empty(len(searched_nodes), np.int64)
        row_counts[searched_nodes["frontier_index"]] = searched_nodes["n_rows"]
        node_bounds = divide_nodes(row_counts, self._block_sizes.in_memory_rows)
        if node_bounds is None:
            return None
        plan = replace(self._plan, criterion=self.criterion)
        return shard.iter_binned_groups(node_bounds, nodes["frontier_index"], plan, self.table.maps)
