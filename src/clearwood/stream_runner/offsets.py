"""Skipping the rows that a source replays, by a column whose values never decrease."""

from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import pairwise

import numpy as np
import polars as pl

from clearwood.exceptions import InputError
from clearwood.io.formats.base import FileBatch
from clearwood.io.streaming.reader import StreamBatch
from clearwood.utils.arrays import Array

MAX_TIED_ROWS = 10_000_000
_MAX_RECENT_OFFSETS = 2**18
_NO_OFFSET = int(np.iinfo(np.int64).min)


@dataclass
class OffsetState:
    """What a checkpoint stores. Without `row_hashes`, as in format 1, every row at `max_offset` was read."""

    max_offset: int | None = None
    row_hashes: Array | None = None  # uint64, of the rows at `max_offset`
    has_ties: bool = False


class OffsetFilter:
    """Rows below the maximum offset are replays. Rows at it are told apart by their content."""

    def __init__(self, state: OffsetState) -> None:
        self.state = state
        self.n_replayed = 0
        self._is_replaying = state.max_offset is not None
        self._follows_lower_offset = False
        self._replayable: tuple[Array, Array] | None = None  # sorted hashes, and how often each may recur
        self._recent_offsets: Array = np.empty(0, np.int64)
        self._max_forgotten_offset = self._max_offset

    @property
    def _max_offset(self) -> int:
        return _NO_OFFSET if self.state.max_offset is None else self.state.max_offset

    def drop_replayed_rows(self, batch: StreamBatch, name: str) -> StreamBatch:
        text = batch.rows.get_series(name).cast(pl.String)
        parsed = text.str.strip_chars().str.strip_suffix(".0").cast(pl.Int64, strict=False)
        reason = f"has an offset {name!r} that is not an integer"
        batch = batch.reject(dict.fromkeys(parsed.is_null().arg_true(), reason))
        offsets = parsed.drop_nulls().to_numpy()
        is_unordered = self._find_unordered_rows(offsets)
        reason = f"is out of order: its offset {name!r} is new, but lower than an earlier one"
        batch = batch.reject(dict.fromkeys(np.flatnonzero(is_unordered).tolist(), reason))
        is_new = self._find_new_rows(batch.rows, offsets[~is_unordered])
        if is_new.all():
            return batch
        self.n_replayed += len(is_new) - int(is_new.sum())
        # A malformed line before a replayed row has been rejected already.
        precedes_new_row = np.append(is_new, True)
        row_numbers = np.asarray(batch.rows.row_numbers)
        rejected_rows = [
            row for row in batch.rejected_rows if precedes_new_row[np.searchsorted(row_numbers, row.line)]
        ]
        return replace(batch.take(np.flatnonzero(is_new)), rejected_rows=rejected_rows)

    def _compute_previous_maxima(self, offsets: Array) -> Array:
        return np.maximum.accumulate(np.append(self._max_offset, offsets))[:-1]

    def _find_unordered_rows(self, offsets: Array) -> Array:
        """Return a mask of the rows whose offset is below the maximum, and known not to have been read."""
        maxima = self._compute_previous_maxima(offsets)
        recent = np.append(self._recent_offsets, offsets[offsets > maxima])
        is_unordered = (offsets < maxima) & (offsets > self._max_forgotten_offset)
        candidates = offsets[is_unordered]
        is_unordered[is_unordered] = recent[np.searchsorted(recent, candidates)] != candidates
        if len(recent) > _MAX_RECENT_OFFSETS:
            self._max_forgotten_offset = int(recent[-_MAX_RECENT_OFFSETS - 1])
        self._recent_offsets = recent[-_MAX_RECENT_OFFSETS:]
        return is_unordered

    def _find_new_rows(self, rows: FileBatch, offsets: Array) -> Array:
        is_new = offsets >= self._compute_previous_maxima(offsets)
        boundaries = [0, *(np.flatnonzero(np.diff(is_new)) + 1).tolist(), len(offsets)]
        for start, stop in pairwise(boundaries if len(offsets) else []):
            if is_new[start]:
                is_new[start:stop] = self._filter_sorted_rows(
                    rows.take(slice(start, stop)), offsets[start:stop]
                )
            else:
                self._is_replaying = True
                self._follows_lower_offset = True
                self._replayable = None
        return is_new

    def _filter_sorted_rows(self, rows: FileBatch, offsets: Array) -> Array:
        """Return a mask of the new rows, for `offsets` that ascend from at least the maximum."""
        state = self.state
        is_new = np.ones(len(offsets), np.bool_)
        n_tied = int(np.searchsorted(offsets, self._max_offset, side="right"))
        if n_tied and self._is_replaying:
            is_new[:n_tied] = self._filter_tied_rows(_hash_rows(rows.take(slice(0, n_tied))))
        state.has_ties |= bool(is_new[:n_tied].any() or (np.diff(offsets[n_tied:]) == 0).any())
        if n_tied < len(offsets):
            state.max_offset = int(offsets[-1])
            state.row_hashes = np.empty(0, np.uint64)
            self._is_replaying = False
        if state.row_hashes is not None:
            last_rows = rows.take(np.flatnonzero(is_new & (offsets == state.max_offset)))
            state.row_hashes = np.append(state.row_hashes, _hash_rows(last_rows))
            if len(state.row_hashes) > MAX_TIED_ROWS:
                raise InputError(f"More than {MAX_TIED_ROWS:,} rows have the offset {state.max_offset}.")
        return is_new

    def _filter_tied_rows(self, hashes: Array) -> Array:
        state = self.state
        if state.row_hashes is None:
            return np.zeros(len(hashes), np.bool_)
        if self._replayable is None:
            # Where offsets are unique, a replayed row may differ, as by its time of delivery.
            is_unique = self._follows_lower_offset and not state.has_ties and len(hashes) == 1
            self._replayable = np.unique(hashes if is_unique else state.row_hashes, return_counts=True)
        known_hashes, remaining_counts = self._replayable
        indices = np.searchsorted(known_hashes, hashes).clip(max=len(known_hashes) - 1)
        is_new = known_hashes[indices] != hashes
        for row in np.flatnonzero(~is_new).tolist():
            is_new[row] = remaining_counts[indices[row]] <= 0
            remaining_counts[indices[row]] -= 1
        return is_new


def _hash_rows(rows: FileBatch) -> Array:
    digests = (blake2b(text, digest_size=8).digest() for text in rows.serialize_rows())
    return np.frombuffer(b"".join(digests), "<u8")
