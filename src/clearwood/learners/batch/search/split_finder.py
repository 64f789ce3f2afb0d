"""The best splits of the nodes of a level, by the same kernel and criterion as greedy growth."""

import copy
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from clearwood.learners.batch.histograms import (
    ALL_COLUMNS,
    CodedColumns,
    ColumnSelection,
    HistogramWorkspace,
    make_histogram_workspace,
    search_coded_columns,
)
from clearwood.learners.batch.scheduling import iter_tiles
from clearwood.learners.batch.search.coded_rows import CodedRows
from clearwood.learners.batch.search.graph import CODED_SPLIT, CodedSplits, Level
from clearwood.learners.batch.splits import (
    MISSING_LEFT,
    MISSING_UNSEEN,
    NO_SUBSETS,
    NodeRange,
    SearchContext,
    Splits,
    Subsets,
    make_empty_splits,
    merge_best_splits,
)
from clearwood.tree.impurity import SplitCriterion, make_frontier
from clearwood.utils.arrays import Array, sum_rows
from clearwood.utils.threads import Threads

# Of the splits of every column that are held together.
_MAX_BLOCK_ELEMENTS = 2**19

# Maps class counts, (nodes, classes), and the splits of every column, by column and then by node, to a score
# for each split.
type SplitScorer = Callable[[Array, Splits], Array]


class SplitFinder:
    def __init__(self, rows: CodedRows, criterion: SplitCriterion, threads: Threads) -> None:
        self.rows = rows
        self.threads = threads
        self.n_columns = len(rows.group.columns)
        signs = criterion.monotonic_signs
        self.criterion = criterion._replace(
            has_many_values=np.zeros(self.n_columns, np.bool_),
            monotonic_signs=signs[rows.table_columns] if len(signs) else signs,
        )
        self._workspaces = [self._make_workspace() for _ in range(threads.count)]

    def without_threads(self) -> SplitFinder:
        """Return a copy with its own buffers, for one of several concurrent callers."""
        finder = copy.copy(self)
        finder.threads = Threads(1)
        finder._workspaces = [self._make_workspace()]
        return finder

    def _make_workspace(self) -> HistogramWorkspace:
        return make_histogram_workspace(int(self.rows.group.columns["n_codes"].max()), self.rows.n_classes)

    def find_best_splits(self, level: Level, column_mask: Array = ALL_COLUMNS.mask) -> Splits:
        """Return each node's best split. `column_mask`, bool (columns, nodes), limits the candidates."""
        context = self._make_context(level)
        make_splits = partial(make_empty_splits, *level.counts.shape)
        splits_by_thread: dict[int, Splits] = defaultdict(make_splits)

        def search_tile(thread: int, tile: tuple[slice, slice]) -> None:
            selection = ColumnSelection(column_mask, output_stride=0)
            self._search(thread, level, tile, context, selection, splits_by_thread[thread])

        self._run_tiles(search_tile, level)
        return merge_best_splits(list(splits_by_thread.values()) or [make_splits()])

    def find_top_splits(
        self, level: Level, n_splits: int, scorer: SplitScorer | None = None
    ) -> tuple[Array, Splits]:
        """Return the best splits of each node's `n_splits` best columns, in order, and the node of each."""
        block_size = max(_MAX_BLOCK_ELEMENTS // (self.n_columns * (self.rows.n_classes + 5)), 1)
        records = []
        left_counts = []
        for start in range(0, len(level.nodes), block_size):
            block = level.take(slice(start, start + block_size))
            n_nodes = len(block.nodes)
            splits = self._find_column_splits(block)
            scores = scorer(block.counts, splits) if scorer else splits.records["score"]
            columns = np.argsort(-scores.reshape(-1, n_nodes), axis=0, kind="stable")[:n_splits]
            indices = (columns * n_nodes + np.arange(n_nodes)).T.reshape(-1)
            records.append(splits.records[indices])
            left_counts.append(splits.left_counts[indices])
        offsets = np.repeat(np.arange(len(level.nodes)), min(n_splits, self.n_columns))
        return offsets, Splits(np.concatenate(records), np.concatenate(left_counts))

    def encode_splits(self, level: Level, splits: Splits) -> tuple[Array, CodedSplits]:
        """Return the offsets of the nodes of `level` that have one of `splits`, and those splits, coded."""
        offsets = np.flatnonzero(splits.records["column"] >= 0)
        level = level.take(offsets)
        splits = Splits(splits.records[offsets], splits.left_counts[offsets])
        columns = splits.records["column"]
        low = splits.records["low"]
        is_ordered = self.rows.group.columns["is_ordered"][columns]
        starts = np.append(0, np.cumsum(np.where(is_ordered, 0, low)))
        subsets = Subsets(starts, np.empty(starts[-1], np.int32))
        if len(subsets.codes):
            everything = (slice(None), slice(0, None))
            self._search(0, level, everything, self._make_context(level), ALL_COLUMNS, splits, subsets)
        records = np.zeros(len(columns), CODED_SPLIT)
        records["bits"] = splits.records["bits"]
        records["column"] = columns
        records["threshold"] = np.where(is_ordered & (low > 0), (low + splits.records["high"]) // 2, 0)
        records["subset_start"] = starts[:-1]
        records["subset_end"] = starts[1:]
        directions = splits.records["missing_direction"]
        is_left_larger = 2 * sum_rows(splits.left_counts) > sum_rows(level.counts)
        records["missing_left"] = (directions == MISSING_LEFT) | (
            (directions == MISSING_UNSEEN) & is_left_larger
        )
        return offsets, CodedSplits(records, subsets.codes)

    def _find_column_splits(self, level: Level) -> Splits:
        """Return the best split of every column in every node, by column and then by node."""
        n_nodes = len(level.nodes)
        context = self._make_context(level)
        splits = make_empty_splits(self.n_columns * n_nodes, self.rows.n_classes)
        selection = ColumnSelection(ALL_COLUMNS.mask, output_stride=n_nodes)

        def search_tile(thread: int, tile: tuple[slice, slice]) -> None:
            self._search(thread, level, tile, context, selection, splits)

        self._run_tiles(search_tile, level)
        return splits

    def _make_context(self, level: Level) -> SearchContext:
        frontier = make_frontier(level.counts, self.criterion)
        return SearchContext(frontier, self.criterion, self.rows.layout, self.rows.weights)

    def _run_tiles(self, search_tile: Callable[[int, tuple[slice, slice]], None], level: Level) -> None:
        if len(level.nodes):
            tiles = iter_tiles(level.sizes, self.threads.count, self.n_columns)
            self.threads.run(search_tile, tiles, int(level.sizes.sum()) * self.n_columns)

    def _search(
        self,
        thread: int,
        level: Level,
        tile: tuple[slice, slice],
        context: SearchContext,
        selection: ColumnSelection,
        best_splits: Splits,
        subsets: Subsets = NO_SUBSETS,
    ) -> None:
        columns, nodes = tile
        group = self.rows.group
        search_coded_columns(
            group=CodedColumns(group.codes[columns], group.columns[columns]),
            row_entries=level.entries,
            nodes=NodeRange(nodes.start, level.segments[nodes]),
            context=context,
            workspace=self._workspaces[thread],
            best_splits=best_splits,
            subsets=subsets,
            selection=selection,
        )
