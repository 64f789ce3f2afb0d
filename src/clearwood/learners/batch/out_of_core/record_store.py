"""A shard's records for the histogram algorithm: a memory-mapped file for each chunk of rows."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from clearwood.data.column_views import ColumnViews
from clearwood.learners.batch.binned.code_maps import CodeMaps, count_unbinned_codes
from clearwood.learners.batch.binned.counting import count_records
from clearwood.learners.batch.binned.encoding import allocate_block, encode_rows
from clearwood.learners.batch.binned.levels import NodeBatch
from clearwood.learners.batch.binned.partitioning import (
    SplitRules,
    count_segment_rows,
    make_root_segments,
    partition_records,
)
from clearwood.learners.batch.binned.records import (
    RowBlock,
    make_record_format,
    make_row_block,
    read_row_indices,
)
from clearwood.learners.batch.binned.windows import EntryBuffer, EntryRequest, Position
from clearwood.learners.batch.out_of_core.rows import EncodedRows
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

_ONLY_PART = slice(0, 1)


class RecordStore:
    """Only the chunks that threads are working on are mapped, so only they count as resident."""

    def __init__(self, rows: EncodedRows, maps: CodeMaps, is_weighted: bool, threads: Threads) -> None:
        self._rows = rows
        self._store = rows.store
        self._maps = maps
        self._record_format = make_record_format(maps, is_weighted)
        self._threads = threads
        # The next pass over the chunks starts with these, which saves a pass for each.
        self._is_encoded = False
        self._pending_rules: list[SplitRules] = []

    def descend(self, split_rules: SplitRules) -> None:
        self._pending_rules.append(split_rules)

    def count_batch(self, batch: NodeBatch, n_classes: int, dtype: np.dtype) -> Array:
        """Return the histograms of `batch`, as `count_records` does."""
        make_histograms = partial(np.zeros, (batch.n_bins, n_classes), dtype)
        histograms_by_thread: dict[int, Array] = defaultdict(make_histograms)

        def count_chunk(thread: int, block: RowBlock, segments: Array) -> None:
            count_records(block, batch, segments, _ONLY_PART, histograms_by_thread[thread])

        self._visit_chunks(count_chunk)
        return reduce(np.add, histograms_by_thread.values() or [make_histograms()])

    def collect_entries(self, request: EntryRequest) -> tuple[Array, Position | None]:
        """Return the entries and the limit of an `EntryBuffer`."""
        buffer = EntryBuffer(request)
        self._visit_chunks(lambda _, block, segments: buffer.add_block(block, segments))
        return buffer.get_entries(), buffer.limit

    def count_node_rows(self, n_nodes: int) -> Array:
        """Return the rows of each of the level's `n_nodes` nodes."""
        counts = np.zeros((self._threads.count, n_nodes), np.int64)

        def count_chunk(thread: int, _: RowBlock, segments: Array) -> None:
            counts[thread] += count_segment_rows(segments)

        self._visit_chunks(count_chunk)
        return counts.sum(axis=0)

    def apply_pending_splits(self) -> None:
        self._visit_chunks(lambda *_: None)

    def read_leaves(self, frontier_indices: Array, chunk: int) -> Array:
        """Return each row's element of `frontier_indices`, by node, or -1. No split may be pending."""
        words = self._map_words(chunk)
        segments = self._map_segments(chunk)
        sizes = count_segment_rows(segments)
        shifts = segments[:, 0, :2].reshape(-1) - (np.cumsum(sizes) - sizes)
        records = np.repeat(shifts, sizes) + np.arange(sizes.sum())
        leaves = np.full(len(words), -1, np.int32)
        leaves[read_row_indices(words)[records]] = np.repeat(frontier_indices, sizes)
        return leaves

    def _map_words(self, chunk: int) -> Array:
        return self._store.map_array(f"records.{chunk}", np.int64).reshape(-1, self._record_format.n_words)

    def _map_segments(self, chunk: int) -> Array:
        return self._store.map_array(f"segments.{chunk}", np.uint32).reshape(-1, 1, 3)

    def _visit_chunks(self, visit: Callable[[int, RowBlock, Array], None]) -> None:
        """Call `visit(thread_index, block, segments)` for each chunk, at the current level."""
        n_codes = count_unbinned_codes(self._maps) + 1

        def visit_chunk(thread: int, chunk: int) -> None:
            data = self._rows.read_chunk(chunk)
            column_views = ColumnViews(list(data.table.columns.values()))
            if self._is_encoded:
                block = make_row_block(self._map_words(chunk), column_views.views, self._record_format)
                segments = self._map_segments(chunk)
            else:
                block = allocate_block(data.table.n_rows, self._record_format, column_views)
                encode_rows(data, self._maps, block, Threads(1))
                bounds = np.array([0, data.table.n_rows])
                segments = make_root_segments(bounds, bounds)
            for split_rules in self._pending_rules:
                parent_segments = segments
                segments = np.empty((len(split_rules.rules), 1, 3), np.uint32)
                partition_records(
                    block, split_rules, slice(None), _ONLY_PART, parent_segments, segments, n_codes
                )
                del parent_segments
            if not self._is_encoded:
                self._store.put_array(f"records.{chunk}", block.words)
            if self._pending_rules or not self._is_encoded:
                self._store.put_array(f"segments.{chunk}", segments)
            visit(thread, block, segments)

        self._threads.run(visit_chunk, self._rows.chunks, self._rows.n_rows)
        self._is_encoded = True
        self._pending_rules.clear()
