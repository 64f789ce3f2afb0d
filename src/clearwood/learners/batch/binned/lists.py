"""The histogram algorithm as the growth loop sees it, for rows in any storage."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from clearwood.learners.batch.binned.batch_search import BatchSearch
from clearwood.learners.batch.binned.candidates import BatchContext
from clearwood.learners.batch.binned.code_maps import CodeMaps, count_unbinned_codes, flag_many_valued_columns
from clearwood.learners.batch.binned.counting import complete_histograms
from clearwood.learners.batch.binned.levels import (
    BINNING,
    NODE,
    Level,
    NodeBatch,
    make_root_parent,
    plan_bins,
    plan_cache,
    select_batch,
    write_child_nodes,
)
from clearwood.learners.batch.binned.partitioning import SPLIT_RULE, SplitRules, write_split_rules
from clearwood.learners.batch.partitioning import map_storage_indices
from clearwood.learners.batch.sorting import decode_global_keys
from clearwood.learners.batch.splits import SPLIT, Splits, Subsets, make_empty_splits
from clearwood.tree.impurity import Frontier, SplitCriterion
from clearwood.utils.arrays import Array, sum_rows

# A guess for the roots, between a strong signal and noise.
_ROOT_GAIN_PER_ROW = 0.002


@dataclass(frozen=True, kw_only=True)
class BinnedTable:
    """What the search needs to know of the rows."""

    maps: CodeMaps
    dtypes: dict[int, np.dtype]  # by column
    n_columns: int
    n_classes: int
    root_rows: Array  # (roots,)
    total_count: int

    @cached_property
    def count_dtype(self) -> np.dtype:
        return np.dtype(np.int32 if self.total_count < 2**31 else np.int64)

    @cached_property
    def bin_bytes(self) -> int:
        return self.n_classes * self.count_dtype.itemsize

    @cached_property
    def is_weighted(self) -> bool:
        """Weights are positive integers, so they all are 1 if their sum is the number of rows."""
        return self.total_count != int(self.root_rows.sum())


class BinnedLists(ABC):
    """Implements `AttributeLists`. A subclass stores the records, and schedules the batches."""

    def __init__(
        self, table: BinnedTable, criterion: SplitCriterion, max_bins: int, max_cache_bytes: float
    ) -> None:
        self.table = table
        self.criterion = criterion._replace(
            has_many_values=flag_many_valued_columns(table.maps, table.n_columns)
        )
        self.n_codes = count_unbinned_codes(table.maps)
        self._max_bins = max_bins
        self._max_cache_bytes = max_cache_bytes
        attributes = table.maps.attributes
        # These are indexed by column, and have an extra element for column -1.
        self._attribute_indices = map_storage_indices(attributes["column"], table.n_columns)
        self._is_binned = np.append(self.criterion.has_many_values, False)
        self.is_categorical = np.append(~attributes["is_ordered"], False)[self._attribute_indices]

        # The splits of each level, with keys. Boundary ids 2 * i and 2 * i + 1 refer to the i-th of them.
        self._splits_by_level = [np.empty(0, SPLIT)]
        self._subset_codes = np.empty(0, np.int32)
        self._sizes = self._left_sizes = np.empty(0, np.int64)  # of the frontier's nodes
        self._parents = self.level = make_root_parent(table.maps, self.make_histograms(0))
        n_roots = len(table.root_rows)
        rules = np.zeros(n_roots, SPLIT_RULE)
        rules["gain_per_row"] = _ROOT_GAIN_PER_ROW
        nodes = np.zeros(2 * n_roots, NODE)
        nodes["frontier_index"][::2] = -1
        nodes["frontier_index"][1::2] = np.arange(n_roots)
        nodes["n_rows"][1::2] = table.root_rows
        self._plan_level(rules, nodes)

    @abstractmethod
    def search_level(self, frontier: Frontier, best_splits: Splits) -> Array:
        """Fill `best_splits` by a `BatchSearch` of each batch. Return the codes of the subsets among them."""

    @abstractmethod
    def descend(self, split_rules: SplitRules) -> None:
        """Partition the records by `split_rules`, at any time before the next level reads them."""

    @abstractmethod
    def count_node_rows(self, n_nodes: int) -> Array:
        """Return the rows of each of the `n_nodes` nodes that the last `descend` made."""

    def make_histograms(self, n_bins: int) -> Array:
        return np.zeros((n_bins, self.table.n_classes), self.table.count_dtype)

    def list_batches(self, pair_costs: Array, max_cost: float) -> list[NodeBatch]:
        """Divide the level into batches of under twice `max_cost`. A costlier pair is alone in its batch."""
        batch_indices = (np.cumsum(pair_costs) - pair_costs) // max_cost
        is_first = (batch_indices[1:] != batch_indices[:-1]) | (pair_costs[1:] > max_cost)
        bounds = [0, *(np.flatnonzero(is_first) + 1).tolist(), len(pair_costs)]
        return [select_batch(self.level, slice(start, end)) for start, end in pairwise(bounds)]

    def start_search(
        self, batch: NodeBatch, histograms: Array, frontier: Frontier, best_splits: Splits
    ) -> BatchSearch:
        """Return the search of `batch`, with its candidates selected from the counted `histograms`."""
        complete_histograms(batch, self._parents, histograms, self.level.cache)
        context = BatchContext(batch, histograms, self.table.maps, frontier, self.criterion)
        search = BatchSearch(context, best_splits, self.n_codes)
        search.select_candidates()
        return search

    def find_splits(self, frontier: Frontier) -> Splits:
        best_splits = make_empty_splits(*frontier.counts.shape)
        self._subset_codes = self.search_level(frontier, best_splits)
        self._sizes = frontier.summaries["size"]
        self._left_sizes = sum_rows(best_splits.left_counts)
        records = best_splits.records
        n_earlier_splits = sum(map(len, self._splits_by_level))
        self._splits_by_level.append(records.copy())
        nodes = np.flatnonzero(self._is_binned[records["column"]])
        records["low"][nodes] = 2 * (n_earlier_splits + nodes)
        records["high"][nodes] = 2 * (n_earlier_splits + nodes) + 1
        return best_splits

    def write_subsets(self, frontier: Frontier, splits: Splits, subsets: Subsets) -> None:
        found = self._splits_by_level[-1]
        subset_sizes = np.where(self.is_categorical[found["column"]], found["low"], 0)
        subsets.codes[:] = self._subset_codes[np.repeat(splits.records["column"] >= 0, subset_sizes)]

    def apply_splits(self, splits: Array, subsets: Subsets, expand_mask: Array) -> None:
        parents = np.flatnonzero(splits["column"] >= 0)
        frontier_indices = self.level.nodes["frontier_index"]
        level_indices = np.empty(len(splits) + 1, np.int64)
        level_indices[frontier_indices] = np.arange(len(frontier_indices))
        sizes = self._sizes[parents]
        left_sizes = self._left_sizes[parents]
        rules = np.zeros(len(parents), SPLIT_RULE)
        rules["parent"] = level_indices[parents]
        rules["attribute"] = self._attribute_indices[splits["column"][parents]]
        rules["is_left_smaller"] = 2 * left_sizes <= sizes
        rules["gain_per_row"] = splits["score"][parents] / sizes * self.criterion.count_per_row
        buffers = np.empty(2, np.int64), np.empty(2, np.int32)
        write_split_rules(self._splits_by_level[-1], parents, subsets, self.table.maps, *buffers, rules)

        nodes = np.empty(2 * len(parents), NODE)
        write_child_nodes(rules, parents, expand_mask, sizes, left_sizes, nodes)
        self.descend(SplitRules(rules, subsets.codes))
        if self.table.is_weighted:
            nodes["n_rows"] = self.count_node_rows(len(nodes))
        self._plan_level(rules, nodes)

    def _plan_level(self, rules: Array, nodes: Array) -> None:
        """Make `nodes`, the children of `rules`, the current level."""
        attributes = self.table.maps.attributes
        binnings = np.empty((len(nodes), len(attributes)), BINNING)
        self._parents = self.level
        plan_bins(self._parents, rules, attributes, self._max_bins, nodes, binnings)
        max_cached_bins = int(self._max_cache_bytes // self.table.bin_bytes)
        n_cached_bins = plan_cache(len(attributes) / self.table.n_classes, max_cached_bins, nodes)
        self.level = Level(
            nodes, binnings, np.empty((n_cached_bins, self.table.n_classes), self.table.count_dtype)
        )

    def look_up_values(self, column: int, boundary_ids: Array) -> Array:
        if self._is_binned[column]:
            if len(self._splits_by_level) > 1:
                self._splits_by_level = [np.concatenate(self._splits_by_level)]
            splits = self._splits_by_level[0][boundary_ids // 2]
            keys = np.where(boundary_ids % 2, splits["high"], splits["low"])
            null_mask = splits["low"] == splits["high"]
        else:
            keys = self.table.maps.keys[self._attribute_indices[column], boundary_ids - 1]
            null_mask = boundary_ids == 0
        values = decode_global_keys(np.where(null_mask, 0, keys), self.table.dtypes[column])
        return np.ma.MaskedArray(values, null_mask)
