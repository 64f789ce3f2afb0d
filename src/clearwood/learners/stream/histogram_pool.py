"""The storage of the leaves' histograms. It is resized in place, so that two copies never exist."""

import math

import numpy as np

from clearwood.learners.stream.index_stack import list_indices, make_index_stack
from clearwood.learners.stream.state import COLUMN_LAYOUT_DTYPE, MAX_CATEGORY_BINS, NUMERIC_BINS
from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel

_MIN_CATEGORY_BINS = 4
_MAX_COPIED_ELEMENTS = 2**15


class HistogramPool:
    """Histograms that share one column layout. `OnlineTreeState` describes the arrays."""

    def __init__(
        self, *, column_layout: Array, bin_keys: Array, bin_counts: Array, free_indices: list[int]
    ) -> None:
        self.column_layout = column_layout
        self.bin_keys = bin_keys
        self.bin_counts = bin_counts
        self.free_indices = make_index_stack(free_indices, len(bin_keys))

    @property
    def capacity(self) -> int:
        return len(self.bin_keys)

    @property
    def n_in_use(self) -> int:
        return len(self.bin_keys) - self.free_indices.item(0)

    def reserve(self, n_histograms: int, max_histograms: int) -> None:
        """Grow to at most `max_histograms`, if fewer than `n_histograms` are free."""
        old_capacity = self.capacity
        if n_histograms <= self.free_indices[0] or old_capacity >= max_histograms:
            return
        new_capacity = min(old_capacity + old_capacity // 8 + n_histograms, max_histograms)
        self._resize(new_capacity, *self.bin_counts.shape[1:])
        added_indices = range(new_capacity - 1, old_capacity - 1, -1)
        self.free_indices = make_index_stack([*added_indices, *list_indices(self.free_indices)], new_capacity)

    def _resize(self, n_histograms: int, n_entries: int, n_counts: int) -> None:
        self.bin_keys = _make_resizable(self.bin_keys)
        self.bin_counts = _make_resizable(self.bin_counts)
        self.bin_keys.resize((n_histograms, n_entries), refcheck=False)
        self.bin_counts.resize((n_histograms, n_entries, n_counts), refcheck=False)

    def compact(self) -> Array:
        """Release the free histograms' memory. Return the new index for each old one, and a final -1."""
        n_in_use = self.n_in_use
        new_indices = np.append(np.arange(self.capacity), -1)
        free_indices = list_indices(self.free_indices)
        destinations = sorted(index for index in free_indices if index < n_in_use)
        sources = sorted(set(range(n_in_use, self.capacity)) - set(free_indices))
        for destination, source in zip(destinations, sources, strict=True):
            self.bin_keys[destination] = self.bin_keys[source]
            self.bin_counts[destination] = self.bin_counts[source]
            new_indices[source] = destination
        self.free_indices = make_index_stack([], n_in_use)
        self._resize(n_in_use, *self.bin_counts.shape[1:])
        return new_indices

    def set_column_types(self, is_categorical: Array) -> None:
        """Follow a schema that has gained columns or inferred their types. No count moves."""
        layout = np.zeros(len(is_categorical), COLUMN_LAYOUT_DTYPE)
        layout[: len(self.column_layout)] = self.column_layout
        layout["is_categorical"] = is_categorical
        self.column_layout = widen_layout(layout, np.full(len(layout), np.nan))

    def change_layout(self, new_layout: Array) -> None:
        """Move all keys and counts to `new_layout`, which has no fewer bins in any column."""
        n_histograms, n_old_entries, n_counts = self.bin_counts.shape
        n_entries = count_entries(new_layout)
        new_entries = _map_entries(self.column_layout, new_layout)
        is_added_column = (new_layout["capacity"] > 0) & (self.column_layout["capacity"] == 0)
        added_missing_entries = new_layout["start"][is_added_column]
        self.column_layout = new_layout
        self._resize(n_histograms, n_entries, n_counts)
        old_keys = _view_prefix(self.bin_keys, (n_histograms, n_old_entries))
        old_counts = _view_prefix(self.bin_counts, (n_histograms, n_old_entries, n_counts))
        chunk_size = max(_MAX_COPIED_ELEMENTS // (n_entries * n_counts), 1)
        # Backward, since each histogram moves to a higher address.
        for stop in range(n_histograms, 0, -chunk_size):
            chunk = slice(max(stop - chunk_size, 0), stop)
            keys = old_keys[chunk].copy()
            counts = old_counts[chunk].copy()
            self.bin_keys[chunk] = np.inf
            self.bin_counts[chunk] = 0
            self.bin_keys[chunk, new_entries] = keys
            self.bin_counts[chunk, new_entries] = counts
            # An added column has no bins in use, and was missing in every earlier row.
            self.bin_keys[chunk, added_missing_entries] = 0
            self.bin_counts[chunk, added_missing_entries] = self.bin_counts[chunk, :1]

    def expand_classes(self, new_count_indices: Array) -> None:
        """Move the counts of every entry to `new_count_indices`, whose last is that of their sum."""
        n_histograms, n_entries, _ = self.bin_counts.shape
        n_counts = int(new_count_indices[-1]) + 1
        self._resize(n_histograms, n_entries, n_counts)
        run_starts = np.flatnonzero(new_count_indices[1:] != new_count_indices[:-1] + 1) + 1
        run_bounds = np.array([0, *run_starts.tolist(), len(new_count_indices)])
        _spread_rows(self.bin_counts.reshape(-1), new_count_indices, run_bounds, np.zeros(n_counts))


@kernel
def _spread_rows(flat_counts: Array, new_indices: Array, run_bounds: Array, row_buffer: Array) -> None:
    """Lengthen, in place, the rows of len(`new_indices`) that start `flat_counts`, until they fill it.

    `run_bounds` divides `new_indices` into runs of consecutive values, whose copies can be vectorized.
    `row_buffer` has the new length of a row, and is zero. It stays so wherever no count moves.
    """
    # Backward, since each row moves to a higher address.
    for row in range(len(flat_counts) // len(row_buffer) - 1, -1, -1):
        old_row = flat_counts[row * len(new_indices) :]
        new_row = flat_counts[row * len(row_buffer) :]
        for run in range(len(run_bounds) - 1):
            source = old_row[run_bounds[run] : run_bounds[run + 1]]
            destination = row_buffer[new_indices[run_bounds[run]] :]
            for index in range(len(source)):
                destination[index] = source[index]
        for index in range(len(row_buffer)):
            new_row[index] = row_buffer[index]


def make_histogram_pool() -> HistogramPool:
    """Return a pool with no histograms, columns or classes."""
    return HistogramPool(
        column_layout=np.zeros(0, COLUMN_LAYOUT_DTYPE),
        bin_keys=np.zeros((0, 1)),
        bin_counts=np.zeros((0, 1, 1)),
        free_indices=[],
    )


def _make_resizable(array: Array) -> Array:
    """Return an equal array that owns its memory, which a loaded or unpickled `array` may not."""
    base = array.base
    if isinstance(base, np.ndarray) and base.dtype == array.dtype and base.size == array.size:
        array = base
    return array if array.flags.owndata else array.copy()


def _view_prefix(array: Array, shape: tuple[int, ...]) -> Array:
    """Return the start of the memory of `array`, as an array of `shape`."""
    return array.reshape(-1)[: math.prod(shape)].reshape(shape)


def _map_entries(old_layout: Array, new_layout: Array) -> Array:
    """Return the index under `new_layout` of each entry of a histogram under `old_layout`."""
    new_entries = np.arange(count_entries(old_layout))
    new_entries[1:] += np.repeat(new_layout["start"] - old_layout["start"], _count_column_entries(old_layout))
    # A column's last entry stays last, after any added bins.
    has_bins = old_layout["capacity"] > 0
    last_entries = old_layout["start"] + old_layout["capacity"] + 1
    new_entries[last_entries[has_bins]] += (new_layout["capacity"] - old_layout["capacity"])[has_bins]
    return new_entries


def _count_column_entries(layout: Array) -> Array:
    return np.where(layout["capacity"] > 0, layout["capacity"] + 2, 0)


def count_entries(layout: Array) -> int:
    """Return the length of a histogram that has the column layout `layout`."""
    return 1 + int(_count_column_entries(layout).sum())


def widen_layout(layout: Array, values: Array) -> Array:
    """Return a copy of `layout` with enough bins for the row `values`.

    Below MAX_CATEGORY_BINS, a categorical column has a bin for every code, so no two codes collide.
    """
    layout = layout.copy()
    is_categorical = layout["is_categorical"] > 0
    capacities = layout["capacity"]
    for column in np.flatnonzero(values > layout["max_value"]).tolist():
        if is_categorical[column]:
            next_power_of_two = 1 << (int(values[column]) - 1).bit_length()
            capacities[column] = min(max(next_power_of_two, _MIN_CATEGORY_BINS), MAX_CATEGORY_BINS)
        else:
            capacities[column] = NUMERIC_BINS
    sizes = _count_column_entries(layout)
    layout["start"] = 1 + np.cumsum(sizes) - sizes
    has_max_capacity = capacities == np.where(is_categorical, MAX_CATEGORY_BINS, NUMERIC_BINS)
    layout["max_value"] = np.where(has_max_capacity, np.inf, np.where(is_categorical, capacities, -np.inf))
    return layout
