"""The nodes of one tree level, and the bins of their histograms.

The nodes come in sibling pairs, the one with the smaller total count first. A root is paired with an empty
node. A histogram is (bins, classes), with the bins of all attributes in a row.
"""

import math
from typing import NamedTuple

import numpy as np

from clearwood.learners.batch.binned.code_maps import CodeMaps
from clearwood.utils.arrays import Array, Integer, Record, to_unsigned
from clearwood.utils.jit import inlined, kernel

# A bin's gain bound exceeds its best gain by about its rows, while noise grows as the node's square root.
_BINS_PER_SQRT_ROW = 3.0
_MIN_STRONG_GAIN = 0.02
_MAX_RESOLUTION = 4.0
_WIDE_ATTRIBUTES = 32
_MAX_COUNTS_PER_ROW = 4.0
_MIN_BINS = 2.0
# An attribute is counted again if its parent's bins are over 2**this times as wide as it needs, or half that
# after the weakest splits.
_MAX_SHIFT_EXCESS = 2
# Collecting is faster from code 0, which is worth some empty bins.
_MIN_TRIMMED_FRACTION = 0.2
# Subtraction is faster than counting if a node has this many values for each count in its histogram.
_MIN_VALUES_PER_CACHED_COUNT = 8

NODE = np.dtype(
    [
        ("frontier_index", "i8"),  # -1 if the node is not searched
        ("n_rows", "i8"),
        ("first_bin", "i8"),  # in the level
        ("n_bins", "i8"),
        ("cache_start", "i8"),  # its histogram's first bin in `Level.cache`, or -1
        ("parent", "i8"),  # in the previous level
    ]
)

# The bins of one attribute in one node. Bin 0 has the missing values, and bin b > 0 has 2**shift codes, which
# end at base_code + (b << shift). `base_code` is a multiple of 2**shift, so wider bins are unions of these.
BINNING = np.dtype(
    [
        ("first_bin", "i4"),  # in the node
        ("n_bins", "i4"),
        ("base_code", "i4"),
        ("min_code", "i4"),  # The node has no other codes outside this range than 0.
        ("max_code", "i4"),
        ("shift", "i4"),
        ("is_counted", "?"),  # False if the counts are the parent's minus the sibling's
        ("has_candidates", "?"),
    ],
    align=True,
)


class Level(NamedTuple):
    nodes: Array  # NODE (nodes,)
    binnings: Array  # BINNING (nodes, attributes)
    cache: Array  # (bins, classes): the histograms that the next level subtracts from


class NodeBatch(NamedTuple):
    """Consecutive sibling pairs of a level, whose histograms are in memory together."""

    first_pair: int
    nodes: Array
    binnings: Array

    @property
    def n_bins(self) -> int:
        last_node = self.nodes[-1]
        return int(last_node["first_bin"] + last_node["n_bins"] - self.nodes[0]["first_bin"])


def select_batch(level: Level, pairs: slice) -> NodeBatch:
    nodes = slice(2 * pairs.start, 2 * pairs.stop)
    return NodeBatch(pairs.start, level.nodes[nodes], level.binnings[nodes])


@inlined
def get_first_bin(batch: NodeBatch, node_index: int) -> int:
    """Return the index, in `batch`, of a node's first bin."""
    return batch.nodes[node_index]["first_bin"] - batch.nodes[0]["first_bin"]


@inlined
def get_bin_range(batch: NodeBatch, node_index: int, attribute_index: int) -> tuple[int, int]:
    """Return the start and the end, in `batch`, of the bins of one node and attribute."""
    binning = batch.binnings[node_index, attribute_index]
    start = get_first_bin(batch, node_index) + binning["first_bin"]
    return start, start + binning["n_bins"]


@inlined
def get_bin_map(binning: Record) -> tuple[int, int]:
    """Return the arguments of `compute_bin`."""
    shift = int(binning["shift"]) & 63  # The mask saves the compiler a check.
    return (1 << shift) - 1 - binning["base_code"], shift


@inlined
def compute_bin(code: Integer, bin_map: tuple[int, int]) -> int:
    addend, shift = bin_map
    return max((int(code) + addend) >> shift, 0)


@inlined
def compute_untrimmed_bin(code: Integer, bin_map: tuple[int, int]) -> np.uint64:
    """As `compute_bin`, but faster, for a `base_code` of 0."""
    addend, shift = bin_map
    return to_unsigned((int(code) + addend) >> shift)


@inlined
def compute_last_code(binning: Record, bin_index: int) -> int:
    return binning["base_code"] + (bin_index << binning["shift"])


def make_root_parent(maps: CodeMaps, cache: Array) -> Level:
    """Return a level with one node that has every code, to be the parent of the roots."""
    nodes = np.zeros(1, NODE)
    nodes["cache_start"] = -1
    binnings = np.zeros((1, len(maps.attributes)), BINNING)
    binnings["min_code"] = 1
    binnings["max_code"] = np.maximum(maps.attributes["n_codes"] - 1, 1)
    return Level(nodes, binnings, cache)


@kernel
def write_child_nodes(
    rules: Array,
    parents: Array,
    expand_mask: Array,
    sizes: Array,
    left_sizes: Array,
    nodes: Array,
) -> None:
    """Write the children of `parents`, which index `expand_mask`, to `nodes`, all but their bins.

    `rules` (SPLIT_RULE), and the total counts `sizes` and `left_sizes`, have an element for each parent.
    The total counts stand for the children's rows.
    """
    n_expanded = 0
    for pair, parent in enumerate(parents):
        for side in range(2):
            node = nodes[2 * pair + (side if rules[pair]["is_left_smaller"] else 1 - side)]
            node["parent"] = rules[pair]["parent"]
            node["n_rows"] = sizes[pair] - left_sizes[pair] if side else left_sizes[pair]
            node["frontier_index"] = n_expanded if expand_mask[parent, side] else -1
            n_expanded += expand_mask[parent, side]


@kernel
def plan_cache(attributes_per_class: float, max_bins: int, nodes: Array) -> int:
    """Choose the `nodes` whose histograms are cached. Return their bins, which are at most `max_bins`."""
    n_bins = 0
    for node in nodes:
        is_worthwhile = node["n_rows"] * attributes_per_class >= _MIN_VALUES_PER_CACHED_COUNT * node["n_bins"]
        node["cache_start"] = -1
        if node["frontier_index"] >= 0 and is_worthwhile and n_bins + node["n_bins"] <= max_bins:
            node["cache_start"] = n_bins
            n_bins += node["n_bins"]
    return n_bins


@kernel
def plan_bins(
    parents: Level, rules: Array, attributes: Array, max_bins: int, nodes: Array, binnings: Array
) -> None:
    """Fill `binnings`, and the bins of `nodes`. `rules`, SPLIT_RULE (pairs,), made them from `parents`.

    A binned attribute gets about `max_bins` bins or fewer.
    """
    n_classes = parents.cache.shape[1]
    # Every attribute pays for finer bins, but they mostly save entries of the best few.
    min_resolution = min(math.sqrt(_WIDE_ATTRIBUTES / max(len(attributes), 1)), _MAX_RESOLUTION / 2)
    n_level_bins = 0
    for pair in range(len(rules)):
        smaller = nodes[2 * pair]
        larger = nodes[2 * pair + 1]
        is_larger_searched = larger["frontier_index"] >= 0
        can_subtract = is_larger_searched and parents.nodes[larger["parent"]]["cache_start"] >= 0
        resolution = _choose_resolution(rules[pair]["gain_per_row"])
        max_shift_excess = _MAX_SHIFT_EXCESS - (resolution == _MAX_RESOLUTION)
        resolution = max(resolution, min_resolution)
        smaller_bin_count = _choose_bin_count(smaller["n_rows"], n_classes, resolution, max_bins)
        larger_bin_count = _choose_bin_count(larger["n_rows"], n_classes, resolution, max_bins)
        smaller["n_bins"] = larger["n_bins"] = 0
        for index in range(len(attributes)):
            parent_binning = parents.binnings[larger["parent"], index]
            smaller_binning = binnings[2 * pair, index]
            larger_binning = binnings[2 * pair + 1, index]
            _inherit_code_ranges(parent_binning, rules[pair], index, smaller_binning, larger_binning)
            smaller_shift = larger_shift = 0
            if attributes[index]["is_binned"]:
                smaller_shift = _choose_shift(smaller_binning, smaller_bin_count)
                larger_shift = _choose_shift(larger_binning, larger_bin_count)
            is_subtracted = can_subtract and parent_binning["shift"] <= larger_shift + max_shift_excess
            if is_subtracted:
                larger_shift = max(larger_shift, int(parent_binning["shift"]))
                smaller_shift = min(smaller_shift, larger_shift)
            is_smaller_counted = is_subtracted or smaller["frontier_index"] >= 0
            _append_binning(smaller, smaller_binning, smaller_shift, is_smaller_counted)
            _append_binning(larger, larger_binning, larger_shift, is_larger_searched)
            larger_binning["is_counted"] &= not is_subtracted
        smaller["first_bin"] = n_level_bins
        larger["first_bin"] = n_level_bins + smaller["n_bins"]
        n_level_bins += smaller["n_bins"] + larger["n_bins"]


@inlined
def _choose_resolution(gain_per_row: float) -> float:
    """Return the factor on the number of bins after a split. Bounds exclude less where gains are small."""
    return min(max((_MIN_STRONG_GAIN / max(gain_per_row, 1e-12)) ** 0.25, 1.0), _MAX_RESOLUTION)


@inlined
def _choose_bin_count(n_rows: float, n_classes: int, resolution: float, max_bins: int) -> int:
    bin_count = min(
        _BINS_PER_SQRT_ROW * resolution * math.sqrt(n_rows), _MAX_COUNTS_PER_ROW * n_rows / n_classes
    )
    return min(int(max(bin_count, _MIN_BINS)), max_bins)


@inlined
def _inherit_code_ranges(parent: Record, rule: Record, index: int, smaller: Record, larger: Record) -> None:
    smaller["min_code"] = larger["min_code"] = parent["min_code"]
    smaller["max_code"] = larger["max_code"] = parent["max_code"]
    if rule["attribute"] == index and rule["code"] > 0:
        left = smaller if rule["is_left_smaller"] else larger
        right = larger if rule["is_left_smaller"] else smaller
        left["max_code"] = right["min_code"] = rule["code"]


@inlined
def _choose_shift(binning: Record, bin_count: int) -> int:
    codes_per_bin = (binning["max_code"] - binning["min_code"]) / bin_count
    exponent = int(np.float64(codes_per_bin).view(np.int64) >> 52) - 1022  # as `frexp`, but without a call
    return max(exponent, 0)


@inlined
def _append_binning(node: Record, binning: Record, shift: int, has_bins: bool) -> None:
    base_code = (binning["min_code"] - 1) >> shift << shift
    if base_code < _MIN_TRIMMED_FRACTION * binning["max_code"]:
        base_code = 0
    binning["shift"] = shift
    binning["base_code"] = base_code
    binning["first_bin"] = node["n_bins"]
    binning["n_bins"] = ((binning["max_code"] - 1 - base_code) >> shift) + 2 if has_bins else 0
    binning["is_counted"] = has_bins
    binning["has_candidates"] = False
    node["n_bins"] += binning["n_bins"]
