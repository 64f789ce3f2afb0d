"""How often each value of a column occurs, in bounded memory."""

from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from itertools import compress
from typing import Any

import numpy as np

from clearwood.data.arrays import DictionaryArray
from clearwood.data.id_detection import MIN_ID_VALUES, is_id_like
from clearwood.data.schema import MAX_CATEGORIES, MAX_CATEGORY_BYTES
from clearwood.data.values import is_all_text, to_text
from clearwood.utils.arrays import Array

BYTES_PER_ENTRY = 120  # a string's header and its dict entry


class ValueCounts:
    """Exact counts, until `compact` keeps only a hash, a length and a count for each distinct value.

    Past MAX_CATEGORIES or MAX_CATEGORY_BYTES nothing is kept. Whether that happens depends on the
    values alone, and not on their batches or on `compact`.
    """

    def __init__(self) -> None:
        self.counts: Counter[Any] = Counter()
        self.n_values = 0
        self.text_bytes = 0
        self.is_overflowing = False
        self._hashes: Array | None = None
        self._lengths: Array = np.empty(0, np.int32)
        self._hash_counts: Array = np.empty(0, np.int64)

    @classmethod
    def from_array(cls, array: DictionaryArray) -> ValueCounts:
        result = cls()
        counts = array.count_categories()
        result.n_values = int(counts.sum())
        values = list(compress(array.categories, (counts > 0).tolist()))
        result.text_bytes = _sum_lengths(values)
        if not result._check_overflow(len(values)):
            dict.update(result.counts, zip(values, counts[counts > 0].tolist(), strict=True))
        return result

    @property
    def is_compact(self) -> bool:
        return self._hashes is not None

    @property
    def n_distinct(self) -> int:
        return len(self.counts) if self._hashes is None else len(self._hashes)

    @property
    def n_bytes(self) -> int:
        """The approximate memory that the exact counts take."""
        return self.text_bytes + BYTES_PER_ENTRY * len(self.counts) if self.counts else 0

    def merge(self, other: ValueCounts) -> None:
        self.n_values += other.n_values
        self.is_overflowing |= other.is_overflowing
        if self.is_overflowing:
            pass
        elif self.is_compact or other.is_compact:
            hashes, lengths, counts = map(
                np.concatenate, zip(self._to_compact_form(), other._to_compact_form(), strict=True)
            )
            self._hashes, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
            self._hash_counts = np.bincount(inverse, counts).astype(np.int64)
            self._lengths = lengths[first_indices]
            self.text_bytes = int(self._lengths.sum())
            self.counts = Counter()
        elif not self.counts:
            self.counts = other.counts.copy()
            self.text_bytes = other.text_bytes
        else:
            self.text_bytes += _sum_lengths([value for value in other.counts if value not in self.counts])
            self.counts.update(other.counts)
        self._check_overflow(self.n_distinct)

    def compact(self) -> None:
        self._hashes, self._lengths, self._hash_counts = self._to_compact_form()
        self.counts = Counter()

    def _to_compact_form(self) -> tuple[Array, Array, Array]:
        """Return the hash, the length and the count of each distinct value."""
        if self._hashes is not None:
            return self._hashes, self._lengths, self._hash_counts
        lengths = [len(value) if isinstance(value, str) else 0 for value in self.counts]
        counts = np.fromiter(self.counts.values(), np.int64)
        return _hash_texts(map(to_text, self.counts)), np.array(lengths, np.int32), counts

    def is_id_like(self, null_tokens: set[str]) -> bool:
        if self.n_distinct < MIN_ID_VALUES:
            return False
        if self._hashes is None:
            non_null_counts: dict[Any, int] = self.counts
            if present_tokens := self.counts.keys() & null_tokens:
                non_null_counts = {
                    key: count for key, count in self.counts.items() if key not in present_tokens
                }
            counts = np.fromiter(non_null_counts.values(), np.int64, len(non_null_counts))
        else:
            counts = self._hash_counts[~np.isin(self._hashes, _hash_texts(null_tokens))]
        return is_id_like(int(counts.sum()), len(counts), int(counts.max(initial=0)), self.text_bytes)

    def _check_overflow(self, n_distinct: int) -> bool:
        self.is_overflowing |= n_distinct > MAX_CATEGORIES or self.text_bytes > MAX_CATEGORY_BYTES
        if self.is_overflowing:
            self.counts = Counter()
            self._hashes = None
        return self.is_overflowing


def _hash_texts(texts: Iterable[str]) -> Array:
    digests = (blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), np.uint64)


def _sum_lengths(values: list[Any]) -> int:
    strings = values if is_all_text(values) else [value for value in values if isinstance(value, str)]
    return sum(map(len, strings))
