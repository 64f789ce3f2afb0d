"""Moving each node's records to its children, in place.

`segments` is uint32 (pairs, parts, 3). In each part, the smaller node of a pair has the records from the
first index to the second, and the larger node has those from the second to the third.
"""

from typing import NamedTuple

import numpy as np

from clearwood.data.column_views import TILE_ROWS, load_key
from clearwood.learners.batch.binned.code_maps import MAX_CODE, CodeMaps, encode_keys
from clearwood.learners.batch.binned.records import RowBlock, get_code_field, read_code, read_row_index
from clearwood.learners.batch.splits import MISSING_RIGHT, Subsets
from clearwood.utils.arrays import Array, Record, to_unsigned
from clearwood.utils.jit import inlined, kernel, subroutine

SPLIT_RULE = np.dtype(
    [
        ("parent", "i8"),  # in the previous level
        ("attribute", "i8"),
        ("code", "i8"),  # the largest code on the left of a threshold; -1 for a subset
        ("key", "i8"),  # the largest key on the left, if `is_code_shared`
        ("gain_per_row", "f8"),
        ("subset_start", "i8"),
        ("subset_end", "i8"),
        ("is_code_shared", "?"),  # rows on the right may have `code` too
        ("is_missing_left", "?"),
        ("is_left_smaller", "?"),
    ],
    align=True,
)


class SplitRules(NamedTuple):
    """The splits that make the sibling pairs of a level."""

    rules: Array  # SPLIT_RULE (pairs,)
    subset_codes: Array  # int32


def make_root_segments(root_bounds: Array, part_bounds: Array) -> Array:
    """Return the segments of roots and parts that lie between consecutive record indices in these bounds."""
    bounds = np.clip(root_bounds[:, None], part_bounds[:-1], part_bounds[1:])
    return np.stack([bounds[:-1], bounds[:-1], bounds[1:]], axis=2).astype(np.uint32)


def count_segment_rows(segments: Array) -> Array:
    """Return the rows of each node of a level, in all parts."""
    return np.diff(segments).sum(axis=1, dtype=np.int64).reshape(-1)


@inlined
def get_segment(segments: Array, node_index: int, part: int) -> tuple[int, int]:
    """Return the start and the end of the records of a level's node in `part`."""
    pair, side = node_index >> 1, node_index & 1
    return np.int64(segments[pair, part, side]), np.int64(segments[pair, part, side + 1])  # type: ignore[return-value]


@kernel
def write_split_rules(
    splits: Array, parents: Array, subsets: Subsets, maps: CodeMaps, keys: Array, codes: Array, rules: Array
) -> None:
    """Describe `splits[parents]` in `rules`, whose attributes are set.

    The buffers `keys` and `codes` are int64 (2,) and int32 (2,).
    The "low" field of a binned attribute's split is a key, equal to "high" if only missing values go left.
    """
    for pair, parent in enumerate(parents):
        split = splits[parent]
        rule = rules[pair]
        index = rule["attribute"]
        attribute = maps.attributes[index]
        rule["is_missing_left"] = split["missing_direction"] != MISSING_RIGHT
        rule["subset_start"] = subsets.starts[parent]
        rule["subset_end"] = subsets.starts[parent + 1]
        rule["code"] = split["low"] if attribute["is_ordered"] else -1
        if attribute["is_binned"]:
            rule["code"] = 0
            if split["low"] != split["high"]:
                keys[0] = rule["key"] = split["low"]
                keys[1] = split["high"]
                encode_keys(keys, index, maps, codes)
                rule["code"] = codes[0]
                rule["is_code_shared"] = codes[0] == codes[1]


def partition_records(
    block: RowBlock,
    split_rules: SplitRules,
    pairs: slice,
    parts: slice,
    parent_segments: Array,
    segments: Array,
    n_codes: int,
) -> None:
    """Split the parents of `pairs` in `parts`, and write their `segments`. `n_codes` bounds the subsets."""
    _partition_records(
        block,
        SplitRules(split_rules.rules[pairs], split_rules.subset_codes),
        (parts.start, parts.stop),
        parent_segments,
        np.zeros(n_codes, np.bool_),
        np.empty(TILE_ROWS, np.int64),
        segments[pairs],
    )


@kernel
def _partition_records(
    block: RowBlock,
    split_rules: SplitRules,
    part_range: tuple[int, int],
    parent_segments: Array,
    is_member: Array,
    moved_records: Array,
    segments: Array,
) -> None:
    """`is_member`, bool (codes,), is all False, and `moved_records` is int64 (TILE_ROWS,)."""
    words = block.words
    for pair, rule in enumerate(split_rules.rules):
        subset = split_rules.subset_codes[rule["subset_start"] : rule["subset_end"]]
        is_member[0] = rule["is_missing_left"]
        for code in subset:
            is_member[code] = True
        for part in range(part_range[0], part_range[1]):
            start, end = get_segment(parent_segments, rule["parent"], part)
            middle = start
            for tile_start in range(start, end, TILE_ROWS):
                tile_end = min(tile_start + TILE_ROWS, end)
                n_moved = _list_smaller_side(block, tile_start, tile_end, rule, is_member, moved_records)
                for index in range(n_moved):
                    source = to_unsigned(moved_records[index])
                    target = to_unsigned(middle + index)
                    for word in range(words.shape[1]):
                        words[source, word], words[target, word] = words[target, word], words[source, word]
                middle += n_moved
            segments[pair, part, 0] = start
            segments[pair, part, 1] = middle
            segments[pair, part, 2] = end
        for code in subset:
            is_member[code] = False


@inlined
def _list_smaller_side(
    block: RowBlock, start: int, end: int, rule: Record, is_member: Array, records: Array
) -> int:
    """Write to `records` those from `start` to `end` that go to the smaller child. Return their number."""
    fields = block.fields
    field, is_wide = get_code_field(block, rule["attribute"])
    is_left_smaller = rule["is_left_smaller"]
    n_records = 0
    if rule["code"] < 0:
        for record in range(start, end):
            records[to_unsigned(n_records)] = record
            is_left = is_member[to_unsigned(read_code(fields, record, field, is_wide))]
            n_records += is_left == is_left_smaller
        return n_records

    # The codes on one side are an interval, which wraps around to 0 for missing values on the right.
    is_shared = rule["is_code_shared"]
    first_code = 0 if rule["is_missing_left"] else 1
    last_code = rule["code"]
    if not is_left_smaller:
        first_code, last_code = last_code + 1 - is_shared, first_code - 1
    code_span = (last_code - first_code) & MAX_CODE
    for record in range(to_unsigned(start), to_unsigned(end)):
        records[to_unsigned(n_records)] = record
        n_records += (fields[record, field] - first_code) & MAX_CODE <= code_span
    return _drop_larger_side(block, field, rule, records[:n_records]) if is_shared else n_records


@subroutine
def _drop_larger_side(block: RowBlock, field: np.uint64, rule: Record, records: Array) -> int:
    """Remove from `records` those with the threshold's code that go to the larger child. Count the rest."""
    shared_code = rule["code"]
    n_dropped = 0
    for position, record in enumerate(records):
        records[to_unsigned(position - n_dropped)] = record
        if block.fields[to_unsigned(record), field] == shared_code:
            key = load_key(block.views[rule["attribute"]], read_row_index(block.fields, record))
            n_dropped += (key <= rule["key"]) != rule["is_left_smaller"]
    return len(records) - n_dropped
