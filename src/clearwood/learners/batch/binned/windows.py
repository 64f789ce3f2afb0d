"""Refining a batch in several windows, when its entries would not fit in memory together.

A position is a bin and a key, in that order.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clearwood.learners.batch.binned.batch_search import BatchSearch
from clearwood.learners.batch.binned.candidates import COLLECTED, EXCLUDED
from clearwood.learners.batch.binned.collecting import (
    BIN_AND_LABEL,
    KEY,
    LABEL_BITS,
    WEIGHT,
    iter_entries,
    make_entries,
)
from clearwood.learners.batch.binned.levels import NodeBatch
from clearwood.learners.batch.binned.records import RowBlock
from clearwood.utils.arrays import Array

_PLANNED_FRACTION = 0.9

type Position = tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class EntryRequest:
    batch: NodeBatch
    bin_states: Array  # EXCLUDED outside the window
    after: Position | None  # The previous window had the entries up to here.
    max_entries: int


class EntryBuffer:
    """Gathers the entries of `request`. If there are too many, it keeps all of those up to `limit`."""

    def __init__(self, request: EntryRequest) -> None:
        self.limit: Position | None = None
        self._request = request
        self._arrays = [make_entries(0)]
        self._lock = threading.Lock()

    def add(self, entries: Array, limit: Position | None = None) -> None:
        """Add `entries`, which another buffer has cut at `limit` if that is given. This is thread-safe."""
        if self._request.after:
            entries = entries[_is_after(entries, self._request.after)]
        with self._lock:
            self.limit = min(filter(None, (self.limit, limit)), default=None)
            self._arrays.append(self._drop_beyond_limit(entries))
            if sum(map(len, self._arrays)) > self._request.max_entries:
                self._compact()

    def add_block(self, block: RowBlock, segments: Array) -> None:
        """Add the requested entries of all parts of `block`."""
        request = self._request
        parts = slice(0, segments.shape[1])
        for entries in iter_entries(
            block, request.batch, segments, parts, request.bin_states, request.max_entries // 4
        ):
            self.add(entries.copy())  # The copy frees the unused capacity.

    def get_entries(self) -> Array:
        return self._drop_beyond_limit(np.concatenate(self._arrays))

    def _drop_beyond_limit(self, entries: Array) -> Array:
        return entries[~_is_after(entries, self.limit)] if self.limit else entries

    def _compact(self) -> None:
        entries = _merge_duplicates(self.get_entries())
        n_kept = self._request.max_entries // 2
        if len(entries) > n_kept:
            self.limit = (int(entries[n_kept, BIN_AND_LABEL]) >> LABEL_BITS, int(entries[n_kept, KEY]))
        self._arrays = [self._drop_beyond_limit(entries)]


def _is_after(entries: Array, position: Position) -> Array:
    bins = entries[:, BIN_AND_LABEL] >> LABEL_BITS
    return (bins > position[0]) | ((bins == position[0]) & (entries[:, KEY] > position[1]))


def _merge_duplicates(entries: Array) -> Array:
    """Return `entries` in order of position, with one for each position and class."""
    bins_and_labels = entries[:, BIN_AND_LABEL]
    entries = entries[np.lexsort((bins_and_labels, entries[:, KEY], bins_and_labels >> LABEL_BITS))]
    is_first = np.ones(len(entries), np.bool_)
    is_first[1:] = (entries[1:, :WEIGHT] != entries[:-1, :WEIGHT]).any(axis=1)
    merged = entries[is_first]
    merged[:, WEIGHT] = np.add.reduceat(entries[:, WEIGHT], np.flatnonzero(is_first))
    return merged


def refine_in_windows(
    search: BatchSearch, collect: Callable[[EntryRequest], EntryBuffer], max_entries: int
) -> None:
    """Refine `search` with about `max_entries` entries at a time."""
    bin_states = search.bin_states
    n_bins = len(bin_states)
    candidate_bins = np.flatnonzero(bin_states != EXCLUDED)
    collected_bins = candidate_bins[bin_states[candidate_bins] == COLLECTED]
    count_ends = np.cumsum(search.histograms[collected_bins].sum(axis=1), dtype=np.int64)
    # A window that is planned too long is cut, which is slow. With weights, its count only suggests its rows.
    max_count = _PLANNED_FRACTION * max_entries * count_ends[-1:].sum() / max(search.n_collected_rows, 1)
    window_bins = n_bins
    start_bin = 0
    # What the earlier windows had of `start_bin`: its class counts so far, at the last key so far.
    carried = make_entries(0)
    while True:
        first = int(np.searchsorted(collected_bins, start_bin + 1))
        earlier_count = count_ends[first - 1] if first else 0
        last = int(np.searchsorted(count_ends, earlier_count + max_count))
        last = min(max(last, first + 1), first + window_bins)
        end_bin = n_bins + 1
        if last < len(collected_bins):
            # The next window needs the last value of this one, so this must end with a candidate.
            end_bin = int(candidate_bins[np.searchsorted(candidate_bins, collected_bins[last]) - 1]) + 1

        window_states = np.zeros_like(bin_states)
        window_states[start_bin:end_bin] = bin_states[start_bin:end_bin]
        request = EntryRequest(
            batch=_restrict_candidates(search.batch, start_bin, end_bin),
            bin_states=window_states,
            after=(start_bin, int(carried[0, KEY])) if len(carried) else None,
            max_entries=max_entries,
        )
        buffer = collect(request) if len(collected_bins) else EntryBuffer(request)
        window_bins = min(2 * window_bins, n_bins)
        if buffer.limit:
            end_bin = buffer.limit[0] + 1
            window_bins = max(int(np.searchsorted(collected_bins, end_bin)) - first - 1, 1)
        entries = np.concatenate((carried, buffer.get_entries()))
        del buffer
        carried = _summarize_bin(entries, end_bin - 1)
        search.refine_window(entries, start_bin, end_bin)
        if end_bin > n_bins:
            return
        start_bin = end_bin - 1


def _restrict_candidates(batch: NodeBatch, start_bin: int, end_bin: int) -> NodeBatch:
    """Return `batch` with candidates only in the attributes that have bins from `start_bin` to `end_bin`."""
    binnings = batch.binnings.copy()
    starts = (batch.nodes["first_bin"] - batch.nodes["first_bin"][0])[:, None] + binnings["first_bin"]
    binnings["has_candidates"] &= (starts < end_bin) & (starts + binnings["n_bins"] > start_bin)
    return batch._replace(binnings=binnings)


def _summarize_bin(entries: Array, bin_index: int) -> Array:
    """Return the class counts of the `entries` in `bin_index`, as entries that all have its last key."""
    entries = entries[entries[:, BIN_AND_LABEL] >> LABEL_BITS == bin_index]
    if len(entries) == 0:
        return entries
    entries[:, KEY] = entries[:, KEY].max()
    return _merge_duplicates(entries)
