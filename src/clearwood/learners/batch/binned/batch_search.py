"""The steps of the search of one batch of nodes, between which its rows are read."""

import numpy as np

from clearwood.learners.batch.binned.candidates import (
    BatchContext,
    make_candidate_workspace,
    search_coded_attributes,
    select_candidates,
)
from clearwood.learners.batch.binned.entry_sort import sort_entries
from clearwood.learners.batch.binned.refinement import Window, make_refinement_state, refine_candidates
from clearwood.learners.batch.histograms import make_histogram_workspace
from clearwood.learners.batch.splits import NO_SUBSETS, Splits, Subsets
from clearwood.utils.arrays import Array


class BatchSearch:
    """Call `select_candidates`, then `refine` or each `refine_window`, and then `find_subset_codes`."""

    def __init__(self, context: BatchContext, best_splits: Splits, n_codes: int) -> None:
        """Results go to `best_splits`. An attribute that is not binned has at most `n_codes` codes."""
        self.batch = context.batch
        self.histograms = context.histograms
        self.bin_states = np.zeros(len(context.histograms), np.uint8)
        self.n_collected_rows = 0.0  # With weights, this is an estimate.
        self._context = context
        self._best_splits = best_splits
        self._n_classes = context.histograms.shape[1]
        self._histogram_workspace = make_histogram_workspace(n_codes, self._n_classes) if n_codes else None
        self._state = make_refinement_state(self._n_classes)

    def select_candidates(self) -> None:
        if self._histogram_workspace:
            search_coded_attributes(self._context, self._histogram_workspace, self._best_splits, NO_SUBSETS)
        n_bins = int(self.batch.nodes["n_bins"].max())
        workspace = make_candidate_workspace(n_bins, self.batch.binnings.shape[1], self._n_classes)
        self.n_collected_rows = select_candidates(
            self._context, self._best_splits, workspace, self.bin_states
        )

    def refine(self, entries: Array) -> None:
        """Search the `entries` of all candidates."""
        self.refine_window(entries, 0, len(self.bin_states) + 1)

    def refine_window(self, entries: Array, start_bin: int, end_bin: int) -> None:
        """Search the `entries` of one `Window`."""
        window = Window(start_bin, end_bin, self.bin_states, sort_entries(entries, len(self.bin_states)))
        refine_candidates(self._context, window, self._state, self._best_splits)

    def find_subset_codes(self, is_categorical: Array) -> Array:
        """Return the codes of the winning subsets. `is_categorical` is by column, and False at index -1."""
        if not (self._histogram_workspace and is_categorical.any()):
            return NO_SUBSETS.codes
        frontier_indices = self.batch.nodes["frontier_index"]
        start = int(frontier_indices[frontier_indices >= 0].min())
        end = int(frontier_indices.max()) + 1
        records = self._best_splits.records[start:end]
        subset_starts = np.empty(end + 1, np.int64)  # The earlier nodes' elements are never read.
        subset_starts[start] = 0
        subset_starts[start + 1 :] = np.cumsum(np.where(is_categorical[records["column"]], records["low"], 0))
        subsets = Subsets(subset_starts, np.empty(subset_starts[-1], np.int32))
        search_coded_attributes(self._context, self._histogram_workspace, self._best_splits, subsets)
        return subsets.codes
