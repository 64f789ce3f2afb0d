"""Building a batch's histograms: by counting its records, and by subtraction.

`histograms` is (bins, classes). It is int32 unless the total count needs int64.
"""

import numpy as np

from clearwood.data.column_views import TILE_ROWS
from clearwood.learners.batch.binned.levels import (
    Level,
    NodeBatch,
    compute_bin,
    compute_last_code,
    get_bin_map,
    get_bin_range,
    get_first_bin,
)
from clearwood.learners.batch.binned.partitioning import get_segment
from clearwood.learners.batch.binned.records import (
    LABEL_FIELD,
    RowBlock,
    get_code_field,
    read_code,
    read_weight,
)
from clearwood.learners.batch.binned.vector_bins import ADDEND, N_LANES, OFFSET, SHIFT, write_indices
from clearwood.utils.arithmetic import ceil_divide
from clearwood.utils.arrays import Array, Record, to_unsigned
from clearwood.utils.jit import inlined, kernel, prefetch, subroutine

# The indices of a tile should fit in the L1 cache.
_TILE_VALUES = 1024


def count_records(
    block: RowBlock, batch: NodeBatch, segments: Array, parts: slice, histograms: Array
) -> None:
    """Add the records in `parts` to `histograms`. `segments` are those of the level."""
    n_attributes = batch.binnings.shape[1]
    lane_maps = np.zeros((ceil_divide(n_attributes, N_LANES), 3, N_LANES), np.int32)
    indices = np.empty(_TILE_VALUES + n_attributes + N_LANES, np.uint32)
    _count_records(block, batch, segments, (parts.start, parts.stop), lane_maps, indices, histograms)


@kernel
def _count_records(
    block: RowBlock,
    batch: NodeBatch,
    segments: Array,
    part_range: tuple[int, int],
    lane_maps: Array,
    indices: Array,
    histograms: Array,
) -> None:
    """`lane_maps` and `indices` are the buffers of `_count_all_attributes`."""
    # A vector reads beyond its record, which the last two cannot allow.
    max_vector_end = len(block.fields) - 2
    for node_index in range(len(batch.nodes)):
        binnings = batch.binnings[node_index]
        first_bin = get_first_bin(batch, node_index)
        histogram = histograms[first_bin : first_bin + batch.nodes[node_index]["n_bins"]]
        uses_vectors = _write_lane_maps(block, binnings, histogram, lane_maps)
        for part in range(part_range[0], part_range[1]):
            start, end = get_segment(segments, 2 * batch.first_pair + node_index, part)
            if uses_vectors and start < max_vector_end:
                vector_end = min(end, max_vector_end)
                _count_all_attributes(block, start, vector_end, lane_maps, indices, histogram)
                start = vector_end
            for tile_start in range(start, end, TILE_ROWS):
                tile_end = min(tile_start + TILE_ROWS, end)
                for index, binning in enumerate(binnings):
                    if binning["is_counted"]:
                        _count_attribute(block, tile_start, tile_end, index, binning, histogram)


@inlined
def _write_lane_maps(block: RowBlock, binnings: Array, histogram: Array, lane_maps: Array) -> bool:
    """Prepare `_count_all_attributes`, or return False if it does not apply to this node."""
    field_starts = block.record_format.field_starts
    if field_starts[-1] - field_starts[0] > len(binnings) or histogram.size >= 2**31:
        return False
    for index, binning in enumerate(binnings):
        if not binning["is_counted"]:
            return False
        group, lane = index // N_LANES, index % N_LANES
        lane_maps[group, ADDEND, lane], lane_maps[group, SHIFT, lane] = get_bin_map(binning)
        lane_maps[group, OFFSET, lane] = binning["first_bin"] * histogram.shape[1]
    return True


@subroutine
def _count_all_attributes(
    block: RowBlock, start: int, end: int, lane_maps: Array, indices: Array, histogram: Array
) -> None:
    """Compute a tile's flat indices into `histogram`, then increment them. One loop for both is slower."""
    fields = block.fields
    n_attributes = len(block.views)
    n_words = block.record_format.n_words
    n_classes = histogram.shape[1]
    counts = histogram.flat
    tile_rows = _TILE_VALUES // n_attributes + 1
    for tile_start in range(start, end, tile_rows):
        n_rows = min(tile_rows, end - tile_start)
        for row in range(n_rows):
            record = tile_start + row
            prefetch(block.words, (record + tile_rows) * n_words)
            label = fields[to_unsigned(record), LABEL_FIELD]
            field = record * fields.shape[1] + LABEL_FIELD + 1
            position = row * n_attributes
            for group in range(len(lane_maps)):
                lane = group * N_LANES
                write_indices(
                    fields, field + lane, lane_maps[group], n_classes, label, indices, position + lane
                )
        if block.record_format.is_weighted:
            for row in range(n_rows):
                weight = read_weight(block, tile_start + row)
                for index in range(n_attributes):
                    counts[indices[to_unsigned(row * n_attributes + index)]] += weight
        else:
            for position in range(n_rows * n_attributes):
                counts[indices[position]] += 1


@subroutine
def _count_attribute(
    block: RowBlock, start: int, end: int, index: int, binning: Record, node_histogram: Array
) -> None:
    fields = block.fields
    field, is_wide = get_code_field(block, index)
    bin_map = get_bin_map(binning)
    histogram = node_histogram[binning["first_bin"] :]
    for record in range(to_unsigned(start), to_unsigned(end)):
        bin_index = compute_bin(read_code(fields, record, field, is_wide), bin_map)
        histogram[to_unsigned(bin_index), fields[record, LABEL_FIELD]] += read_weight(block, record)


@kernel
def complete_histograms(batch: NodeBatch, parents: Level, histograms: Array, cache: Array) -> None:
    """Subtract the counts that `count_records` skipped, narrow the code ranges, and fill the `cache`."""
    for node_index, node in enumerate(batch.nodes):
        if node["frontier_index"] < 0:
            continue
        for index, binning in enumerate(batch.binnings[node_index]):
            start, end = get_bin_range(batch, node_index, index)
            histogram = histograms[start:end]
            if not binning["is_counted"]:
                parent_binning = parents.binnings[node["parent"], index]
                parent_start = parents.nodes[node["parent"]]["cache_start"] + parent_binning["first_bin"]
                _merge_bins(parents.cache[parent_start:], parent_binning, 1, histogram, binning)
                sibling_start = get_bin_range(batch, node_index - 1, index)[0]
                sibling_binning = batch.binnings[node_index - 1, index]
                _merge_bins(histograms[sibling_start:], sibling_binning, -1, histogram, binning)
            _narrow_code_range(histogram, binning)
        if node["cache_start"] >= 0:
            source = histograms[get_first_bin(batch, node_index) :]
            target = cache[node["cache_start"] :]
            for label in range(histograms.shape[1]):
                for bin_index in range(node["n_bins"]):
                    target[bin_index, label] = source[bin_index, label]


@inlined
def _merge_bins(source: Array, source_binning: Record, sign: int, target: Array, binning: Record) -> None:
    """Add `sign` times the histogram `source` to `target`, whose bins are at least as wide.

    The sibling's rows outside the range of `target` cancel in its first and last bins.
    """
    bin_map = get_bin_map(binning)
    last_bin = len(target) - 1
    code_step = 1 << source_binning["shift"]
    for label in range(target.shape[1]):
        target[0, label] += sign * source[0, label]
        code = int(source_binning["base_code"])
        for source_bin in range(1, source_binning["n_bins"]):
            code += code_step
            bin_index = min(max(compute_bin(code, bin_map), 1), last_bin)
            target[to_unsigned(bin_index), label] += sign * source[to_unsigned(source_bin), label]


@inlined
def is_bin_empty(histogram: Array, bin_index: int) -> bool:
    count_bits = 0
    for label in range(histogram.shape[1]):
        count_bits |= histogram[to_unsigned(bin_index), label]
    return count_bits == 0


@inlined
def _narrow_code_range(histogram: Array, binning: Record) -> None:
    first_bin = 1
    last_bin = len(histogram) - 1
    while first_bin < last_bin and is_bin_empty(histogram, first_bin):
        first_bin += 1
    while first_bin < last_bin and is_bin_empty(histogram, last_bin):
        last_bin -= 1
    binning["min_code"] = max(binning["min_code"], compute_last_code(binning, first_bin - 1) + 1)
    binning["max_code"] = min(binning["max_code"], compute_last_code(binning, last_bin))
