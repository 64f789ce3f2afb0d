"""Collecting the original values of the rows in candidate bins.

`entries` is int64 (entries, 3): a bin and a class label packed together, a key, and a weight.
"""

from collections.abc import Iterator

import numpy as np

from clearwood.data.column_views import load_key, prefetch_key
from clearwood.learners.batch.binned.candidates import COLLECTED
from clearwood.learners.batch.binned.levels import (
    NodeBatch,
    compute_bin,
    compute_untrimmed_bin,
    get_bin_map,
    get_bin_range,
)
from clearwood.learners.batch.binned.partitioning import get_segment
from clearwood.learners.batch.binned.records import (
    LABEL_FIELD,
    RowBlock,
    get_code_field,
    read_row_index,
    read_weight,
)
from clearwood.utils.arrays import Array, to_unsigned
from clearwood.utils.jit import kernel, subroutine

BIN_AND_LABEL, KEY, WEIGHT = range(3)
LABEL_BITS = 16
LABEL_MASK = (1 << LABEL_BITS) - 1

_SCAN_ROWS = 512
_PREFETCH_DISTANCE = 16
_ROW_BITS = 32


def make_entries(n_entries: int) -> Array:
    return np.empty((n_entries, 3), np.int64)


def iter_entries(
    block: RowBlock, batch: NodeBatch, segments: Array, parts: slice, bin_states: Array, capacity: int
) -> Iterator[Array]:
    """Yield an entry for each value in a COLLECTED bin, in arrays of about `capacity` or fewer."""
    records = np.empty(_SCAN_ROWS, np.int64)
    step = 0
    while step >= 0:
        entries = make_entries(capacity + _SCAN_ROWS)
        part_range = (parts.start, parts.stop)
        n_entries, step = _collect_entries(
            block, batch, segments, part_range, bin_states, step, records, entries
        )
        yield entries[:n_entries]


@kernel
def _collect_entries(
    block: RowBlock,
    batch: NodeBatch,
    segments: Array,
    part_range: tuple[int, int],
    bin_states: Array,
    first_step: int,
    records: Array,
    entries: Array,
) -> tuple[int, int]:
    """Fill `entries`. Return their number, and the step from which to continue, or -1 after the last.

    A step scans one attribute in up to _SCAN_ROWS records. `records` is int64, and that long.
    """
    n_entries = 0
    step = -1
    for node_index in range(len(batch.nodes)):
        for part in range(part_range[0], part_range[1]):
            segment_start, segment_end = get_segment(segments, 2 * batch.first_pair + node_index, part)
            for start in range(segment_start, segment_end, _SCAN_ROWS):
                fields = block.fields[start : min(start + _SCAN_ROWS, segment_end)]
                for index, binning in enumerate(batch.binnings[node_index]):
                    step += 1
                    if step < first_step or not binning["has_candidates"]:
                        continue
                    first_bin, end_bin = get_bin_range(batch, node_index, index)
                    field = get_code_field(block, index)[0]
                    bin_map = get_bin_map(binning)
                    n_records = _list_candidates(
                        fields, field, bin_map, bin_states[first_bin:end_bin], records
                    )
                    if n_entries + n_records > len(entries):
                        _load_entry_keys(block.views, entries[:n_entries])
                        return n_entries, step
                    for offset in range(n_records):
                        record = to_unsigned(records[offset])
                        entry = entries[to_unsigned(n_entries + offset)]
                        bin_index = first_bin + compute_bin(fields[record, field], bin_map)
                        entry[BIN_AND_LABEL] = bin_index << LABEL_BITS | fields[record, LABEL_FIELD]
                        # The key's location stands here until `_load_entry_keys`.
                        entry[KEY] = index << _ROW_BITS | read_row_index(fields, record)
                        entry[WEIGHT] = read_weight(block, start + records[offset])
                    n_entries += n_records
    _load_entry_keys(block.views, entries[:n_entries])
    return n_entries, -1


@subroutine
def _list_candidates(
    fields: Array, field: np.uint64, bin_map: tuple[int, int], bin_states: Array, records: Array
) -> int:
    """Write to `records` the indices in `fields` whose code is in a COLLECTED bin. Return their number."""
    n_records = 0
    if bin_map[0] >= 0:
        for record in range(len(fields)):
            if bin_states[compute_untrimmed_bin(fields[record, field], bin_map)] == COLLECTED:
                records[to_unsigned(n_records)] = record
                n_records += 1
    else:
        for record in range(len(fields)):
            if bin_states[to_unsigned(compute_bin(fields[record, field], bin_map))] == COLLECTED:
                records[to_unsigned(n_records)] = record
                n_records += 1
    return n_records


@subroutine
def _load_entry_keys(views: Array, entries: Array) -> None:
    """Replace each attribute and row in `entries` by its key. Prefetching overlaps the cache misses."""
    row_mask = (1 << _ROW_BITS) - 1
    for position in range(len(entries)):
        ahead = entries[to_unsigned(min(position + _PREFETCH_DISTANCE, len(entries) - 1)), KEY]
        prefetch_key(views[to_unsigned(ahead >> _ROW_BITS)], ahead & row_mask)
        location = entries[position, KEY]
        entries[position, KEY] = load_key(views[to_unsigned(location >> _ROW_BITS)], location & row_mask)
