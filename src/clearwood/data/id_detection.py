"""Recognizing ids and free text, which predict nothing and would put personal data into a model."""

import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from clearwood.exceptions import format_count, format_list, format_option

MIN_ID_VALUES = 50
_ID_DISTINCT_FRACTION = 0.9
_FREE_TEXT_DISTINCT_FRACTION = 0.5
_FREE_TEXT_MEAN_LENGTH = 30
_HYSTERESIS = 0.1
_MAX_REPEATS = 100
_MAX_TRACKED_VALUES = 1000
_MAX_TRACKED_IDS = 2**14
_BYTES_PER_TRACKED_VALUE = 200


def is_id_like(n_values: int, n_distinct: int, max_count: int, text_length: int, margin: float = 0) -> bool:
    """Return True if a column's non-null strings are nearly unique, or long and mostly unique.

    `text_length` is the total over the distinct strings. The most frequent one, with `max_count` rows, is not
    counted, as it may be a placeholder such as "unknown". `margin` lowers the required fraction.
    """
    if n_distinct < MIN_ID_VALUES or text_length == 0:
        return False
    is_long = text_length >= _FREE_TEXT_MEAN_LENGTH * n_distinct
    min_fraction = _FREE_TEXT_DISTINCT_FRACTION if is_long else _ID_DISTINCT_FRACTION
    return n_distinct - 1 >= (min_fraction - margin) * (n_values - max_count)


def format_id_warning(names: Collection[str]) -> str:
    sorted_names = sorted(names)
    return (
        f"Left out {format_count(len(names), 'text column')} whose values are nearly all different, like an "
        f"id or free text: {format_list(sorted_names)}. To use one, pass "
        f"{format_option('categorical_features', sorted_names[:1])}."
    )


def _compute_key(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


@dataclass
class IdTracker:
    """Applies `is_id_like` to a stream, one value at a time.

    Thousands of categories also begin like an id, so `is_id` is revoked once they start to repeat. A value's
    second occurrence is not a repeat if it follows the same value as its first did, as in a retried batch.
    """

    counts: Counter[int] = field(default_factory=Counter)  # by a checksum of the value, in order of arrival
    n_values: int = 0
    text_length: int = 0
    is_id: bool = False
    previous_key: int | None = None

    def __post_init__(self) -> None:
        self.max_count = max(self.counts.values(), default=0)
        self.is_final = False
        self._arrival_indices = {key: index for index, key in enumerate(self.counts)}

    @classmethod
    def from_id_counts(cls, counts: Mapping[str, int]) -> IdTracker:
        """Return the tracker of a column that looks like an id by these value `counts`."""
        counts_by_key = Counter({_compute_key(text): count for text, count in counts.items()})
        return cls(counts_by_key, counts_by_key.total(), sum(map(len, counts)), is_id=True)

    def _is_replay(self, key: int) -> bool:
        if self.counts[key] != 1 or self.previous_key is None:
            return False
        return self._arrival_indices[key] == self._arrival_indices[self.previous_key] + 1

    def update(self, text: str) -> None:
        key = _compute_key(text)
        if key not in self.counts:
            self._arrival_indices[key] = len(self.counts)
            self.text_length += len(text)
        if not self._is_replay(key):
            self.n_values += 1
        self.counts[key] += 1
        self.max_count = max(self.max_count, self.counts[key])
        self.previous_key = key
        n_distinct = len(self.counts)
        was_id = self.is_id
        margin = _HYSTERESIS if was_id else 0
        self.is_id = is_id_like(self.n_values, n_distinct, self.max_count, self.text_length, margin)
        if self.is_id:
            self.is_final = n_distinct >= _MAX_TRACKED_IDS
        else:
            n_repeats = self.n_values - self.max_count - n_distinct
            self.is_final = was_id or n_repeats >= _MAX_REPEATS or self.n_values >= _MAX_TRACKED_VALUES


def is_over_budget(tracker: IdTracker, all_trackers: Iterable[IdTracker], budget: int) -> bool:
    """Return True if `tracker` must end early, as an id, because `all_trackers` exceed `budget` bytes."""
    if not tracker.is_id or len(tracker.counts) % _MAX_TRACKED_VALUES:  # The sum is too slow for each value.
        return False
    return _BYTES_PER_TRACKED_VALUE * sum(len(other.counts) for other in all_trackers) > budget
