"""The histogram algorithm on records in memory, with threads."""

import math
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from clearwood.data.column_views import ColumnViews
from clearwood.data.table import TrainingData
from clearwood.learners.batch.binned.batch_search import BatchSearch
from clearwood.learners.batch.binned.code_maps import CodeMaps
from clearwood.learners.batch.binned.collecting import iter_entries
from clearwood.learners.batch.binned.counting import count_records
from clearwood.learners.batch.binned.encoding import allocate_block, encode_rows, encode_table
from clearwood.learners.batch.binned.levels import NodeBatch
from clearwood.learners.batch.binned.lists import BinnedLists, BinnedTable
from clearwood.learners.batch.binned.partitioning import (
    SplitRules,
    count_segment_rows,
    make_root_segments,
    partition_records,
)
from clearwood.learners.batch.binned.records import RowBlock, make_record_format
from clearwood.learners.batch.binned.windows import EntryBuffer, EntryRequest, refine_in_windows
from clearwood.learners.batch.in_memory import DEFAULT_SIZES, InMemorySizes
from clearwood.learners.batch.splits import Splits
from clearwood.tree.impurity import Frontier, SplitCriterion
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

# A batch's cost is in bytes of records, and should fit in the CPU cache.
_MAX_BATCH_COST = 2**23
_BATCHES_PER_THREAD = 2
_COST_PER_HISTOGRAM_BYTE = 4
# A pair with over this fraction of a thread's share of the level is divided among threads.
_MAX_UNDIVIDED_FRACTION = 0.8
# An entry and its sorted copies take 72 bytes, so a batch collects at most one of this many values at once.
_VALUES_PER_ENTRY = 8
# A chunk's share of the entries varies.
_CAPACITY_MARGIN = 1.3


class _Chunk(NamedTuple):
    """The rows of one batch in some parts."""

    batch_index: int
    parts: slice


class InMemoryBinnedLists(BinnedLists):
    """The records have a part for each thread. One thread searches a small batch, and several a large one."""

    def __init__(
        self,
        table: BinnedTable,
        block: RowBlock,
        column_views: ColumnViews,
        criterion: SplitCriterion,
        threads: Threads,
        sizes: InMemorySizes,
    ) -> None:
        """The records of `block` are in the order of their roots. `column_views` owns the block's views."""
        super().__init__(table, criterion, sizes.max_bins, max_cache_bytes=block.words.nbytes / 4)
        self._block = block
        self._column_views = column_views
        self._threads = threads
        self._min_batch_cost = sizes.min_batch_cost
        self._min_window_entries = sizes.min_window_entries
        self._n_parts = min(threads.count, math.ceil(block.words.nbytes / sizes.min_batch_cost))
        part_bounds = np.arange(self._n_parts + 1) * len(block.words) // self._n_parts
        self._parent_segments = self._segments = make_root_segments(
            np.cumsum([0, *table.root_rows]), part_bounds
        )
        # A batch is partitioned just before it is counted, so that its records are in the CPU cache.
        self._pending_rules: SplitRules | None = None

    @classmethod
    def from_data(
        cls,
        data: TrainingData,
        criterion: SplitCriterion,
        threads: Threads,
        sizes: InMemorySizes = DEFAULT_SIZES,
        roots: Array | None = None,
        maps: CodeMaps | None = None,
    ) -> Self:
        """Encode `data`, by `maps` if given. `roots`, int32 (rows,), assigns rows to several trees."""
        n_rows = data.table.n_rows
        if roots is not None and (roots[1:] < roots[:-1]).any():
            data = data.take(np.argsort(roots, kind="stable"))
        columns = data.table.columns
        column_views = ColumnViews(list(columns.values()))
        if maps is None:
            maps, block = encode_table(data, column_views, sizes.map_sample_rows, threads)
        else:
            block = allocate_block(n_rows, make_record_format(maps, len(data.weights) > 0), column_views)
            encode_rows(data, maps, block, threads)
        table = BinnedTable(
            maps=maps,
            dtypes={column: values.dtype for column, values in columns.items()},
            n_columns=len(data.table.schema.columns),
            n_classes=data.n_classes,
            root_rows=np.array([n_rows]) if roots is None else np.bincount(roots),
            total_count=int(data.weights.sum()) or n_rows,
        )
        return cls(table, block, column_views, criterion, threads, sizes)

    def split_off_node_groups(self) -> None:
        return None

    def descend(self, split_rules: SplitRules) -> None:
        self._pending_rules = split_rules
        self._parent_segments = self._segments
        self._segments = np.empty((len(split_rules.rules), self._n_parts, 3), np.uint32)

    def count_node_rows(self, n_nodes: int) -> Array:
        def partition_part(_: int, part: int) -> None:
            self._partition(slice(None), slice(part, part + 1))

        self._threads.run(partition_part, range(self._n_parts), int(self.level.nodes["n_rows"].sum()))
        self._pending_rules = None
        return count_segment_rows(self._segments)

    def search_level(self, frontier: Frontier, best_splits: Splits) -> Array:
        batches, chunks = self._divide_level()
        # A batch in one chunk is searched in the first step. The others wait for all chunks at each step.
        histograms: dict[int, list[Array]] = {
            chunk.batch_index: [] for chunk in chunks if not self._is_undivided(chunk)
        }
        entries: dict[int, list[list[Array] | None]] = {index: [] for index in histograms}
        searches: dict[int, BatchSearch] = {}
        subset_codes: dict[int, Array] = {}

        def count_chunk(_: int, chunk: _Chunk) -> None:
            batch = batches[chunk.batch_index]
            counted = self._partition_and_count(batch, chunk.parts)
            if self._is_undivided(chunk):
                search = self.start_search(batch, counted, frontier, best_splits)
                subset_codes[chunk.batch_index] = self._refine(search, [self._collect(search, chunk.parts)])
            else:
                histograms[chunk.batch_index].append(counted)

        def select_candidates(_: int, index: int) -> None:
            total, *others = histograms.pop(index)
            for other in others:
                total += other
            searches[index] = self.start_search(batches[index], total, frontier, best_splits)

        def collect_chunk(_: int, chunk: _Chunk) -> None:
            entries[chunk.batch_index].append(self._collect(searches[chunk.batch_index], chunk.parts))

        def refine_batch(_: int, index: int) -> None:
            subset_codes[index] = self._refine(searches[index], entries[index])

        n_values = int(self.level.nodes["n_rows"].sum()) * len(self.table.dtypes)
        self._threads.run(count_chunk, chunks, n_values)
        self._threads.run(select_candidates, list(histograms), n_values)
        self._threads.run(
            collect_chunk, [chunk for chunk in chunks if not self._is_undivided(chunk)], n_values
        )
        self._threads.run(refine_batch, searches, n_values)
        return np.concatenate([subset_codes[index] for index in range(len(batches))])

    def _divide_level(self) -> tuple[list[NodeBatch], list[_Chunk]]:
        """Return the level's batches, and their chunks with the costliest first."""
        nodes = self.level.nodes
        record_bytes = self._block.words.strides[0]
        node_costs = nodes["n_rows"] * record_bytes + nodes["n_bins"] * (
            _COST_PER_HISTOGRAM_BYTE * self.table.bin_bytes
        )
        pair_costs = node_costs[::2] + node_costs[1::2] + 1
        share = pair_costs.sum() / self._n_parts
        max_cost = share / _BATCHES_PER_THREAD if self._n_parts > 1 else share
        batches = self.list_batches(pair_costs, min(max(max_cost, self._min_batch_cost), _MAX_BATCH_COST))
        batch_costs = np.add.reduceat(pair_costs, [batch.first_pair for batch in batches])
        costs_and_chunks = []
        for index, (batch, cost) in enumerate(zip(batches, batch_costs.tolist(), strict=True)):
            is_large = len(batch.nodes) == 2 and cost > max(
                _MAX_UNDIVIDED_FRACTION * share, self._min_batch_cost
            )
            n_chunks = min(math.ceil(cost / max_cost), self._n_parts) if is_large else 1
            bounds = [chunk * self._n_parts // n_chunks for chunk in range(n_chunks + 1)]
            costs_and_chunks += [
                (cost / n_chunks, _Chunk(index, slice(*part_range))) for part_range in pairwise(bounds)
            ]
        costs_and_chunks.sort(key=lambda item: -item[0])
        return batches, [chunk for _, chunk in costs_and_chunks]

    def _is_undivided(self, chunk: _Chunk) -> bool:
        return bool(chunk.parts.stop - chunk.parts.start == self._n_parts)

    def _partition(self, pairs: slice, parts: slice) -> None:
        if self._pending_rules:
            segment_arrays = (self._parent_segments, self._segments)
            partition_records(
                self._block, self._pending_rules, pairs, parts, *segment_arrays, self.n_codes + 1
            )

    def _partition_and_count(self, batch: NodeBatch, parts: slice) -> Array:
        self._partition(slice(batch.first_pair, batch.first_pair + len(batch.nodes) // 2), parts)
        histograms = self.make_histograms(batch.n_bins)
        count_records(self._block, batch, self._segments, parts, histograms)
        return histograms

    def _compute_max_entries(self, batch: NodeBatch) -> int:
        n_values = int(batch.nodes["n_rows"].sum()) * batch.binnings.shape[1]
        return max(n_values // _VALUES_PER_ENTRY, self._min_window_entries)

    def _collect(self, search: BatchSearch, parts: slice) -> list[Array] | None:
        """Return the entries in `parts`, or None if they would take too much memory."""
        share = (parts.stop - parts.start) / self._n_parts
        max_entries = self._compute_max_entries(search.batch)
        if search.n_collected_rows > max_entries:
            return None
        capacity = int(_CAPACITY_MARGIN * share * search.n_collected_rows)
        arrays = []
        n_entries = 0
        for entries in iter_entries(
            self._block, search.batch, self._segments, parts, search.bin_states, capacity
        ):
            arrays.append(entries)
            n_entries += len(entries)
            if n_entries > max_entries:
                return None
        return arrays

    def _refine(self, search: BatchSearch, collected: list[list[Array] | None]) -> Array:
        """Finish `search` with what `_collect` returned for its chunks. Return the codes of its subsets."""

        def collect_window(request: EntryRequest) -> EntryBuffer:
            buffer = EntryBuffer(request)
            buffer.add_block(self._block, self._segments)
            return buffer

        if None in collected:
            collected.clear()
            refine_in_windows(search, collect_window, self._compute_max_entries(search.batch))
        else:
            arrays = [entries for chunk in collected for entries in chunk or ()]
            collected.clear()
            search.refine(arrays.pop() if len(arrays) == 1 else np.concatenate(arrays))
        return search.find_subset_codes(self.is_categorical)
