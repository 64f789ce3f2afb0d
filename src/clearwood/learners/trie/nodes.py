"""The compressed binary trie of variant="auto".

Cases are reordered so that those of each node are contiguous, and a case's index in that order is its
*position*. A node stores the common prefix of its cases' codes in each column.
"""

from typing import NamedTuple

import numpy as np

from clearwood.learners.trie.distance import N_PREFIXES
from clearwood.utils.arithmetic import ceil_divide
from clearwood.utils.arrays import Array, to_unsigned
from clearwood.utils.jit import inlined, kernel

# The fields of a row of `Trie.nodes`. A node has the positions from START to END. The right child follows
# LEFT_CHILD. In a leaf, LEFT_CHILD and SPLIT_COLUMN are -1.
START, END, LEFT_CHILD, SPLIT_COLUMN = range(4)
N_NODE_FIELDS = 4

_MAX_LEAF_CASES = 32  # unless they have the same codes
_WORD_BYTES = 8  # Rows of codes are padded to full words, to be moved and compared a word at a time.
_BIT_LENGTHS = np.array([number.bit_length() for number in range(N_PREFIXES)], np.uint8)


class Trie(NamedTuple):
    """The arrays may have unused capacity at their ends."""

    codes: Array  # uint8 (positions, padded columns): as full-length prefixes, which are N_CODES + code
    case_indices: Array  # int64 (positions,)
    nodes: Array  # int64 (nodes, N_NODE_FIELDS)
    prefixes: Array  # uint8 (nodes, padded columns)


class _SplitWorkspace(NamedTuple):
    words: Array  # uint64 (positions, words): a view of Trie.codes
    right_words: Array  # uint64 (cases of the root, words): a buffer for the right side of a partition
    right_case_indices: Array  # int64 (cases of the root,): likewise
    masks: Array  # uint64 (2, words): the codes of a node's first case, and the bits that vary in the node
    mask_bytes: Array  # uint8 (2, padded columns): a view of masks


def make_empty_trie(n_columns: int) -> Trie:
    n_words = max(ceil_divide(n_columns, _WORD_BYTES), 1)
    return Trie(
        codes=np.zeros((0, n_words * _WORD_BYTES), np.uint8),
        case_indices=np.zeros(0, np.int64),
        nodes=np.zeros((0, N_NODE_FIELDS), np.int64),
        prefixes=np.zeros((0, n_words * _WORD_BYTES), np.uint8),
    )


def build_subtrie(trie: Trie, start: int, end: int, root: int, expected_terms: Array) -> tuple[Trie, int]:
    """Reorder the positions from `start` to `end` in place, under new nodes that are numbered from `root`.

    Return the trie, whose node arrays may have been reallocated, and its node count. `expected_terms` is
    from `compute_expected_terms`.
    """
    words = trie.codes.view(np.uint64)
    masks = np.empty((2, words.shape[1]), np.uint64)
    workspace = _SplitWorkspace(
        words=words,
        right_words=np.empty_like(words[start:end]),
        right_case_indices=np.empty(end - start, np.int64),
        masks=masks,
        mask_bytes=masks.view(np.uint8),
    )
    next_node = root
    n_nodes = root + 1
    while next_node < n_nodes:
        capacity = n_nodes + 4 * (end - start) // _MAX_LEAF_CASES + 4
        trie = trie._replace(
            nodes=ensure_capacity(trie.nodes, capacity), prefixes=ensure_capacity(trie.prefixes, capacity)
        )
        if next_node == root:
            trie.nodes[root] = start, end, -1, -1
        next_node, n_nodes = _split_nodes(trie, workspace, expected_terms, next_node, n_nodes)
    return trie, n_nodes


def ensure_capacity(array: Array, min_length: int) -> Array:
    """Return `array` if it is writable and has `min_length` rows, and otherwise a zero-padded copy."""
    if len(array) >= min_length and array.flags.writeable:
        return array
    resized = np.zeros((max(min_length, len(array) * 5 // 4), *array.shape[1:]), array.dtype)
    resized[: len(array)] = array
    return resized


@kernel
def _split_nodes(
    trie: Trie, workspace: _SplitWorkspace, expected_terms: Array, node: int, n_nodes: int
) -> tuple[int, int]:
    """Split the nodes from `node` on, breadth first, until none is left or `trie.nodes` is full.

    A node splits on the next bit of the column whose prefix has the largest of `expected_terms`, float64
    (columns, prefixes). Return the first unprocessed node and the new node count.
    """
    words = workspace.words
    while node < n_nodes and n_nodes + 2 <= len(trie.nodes):
        start = trie.nodes[node, START]
        end = trie.nodes[node, END]
        for word in range(words.shape[1]):
            first_word = words[start, word]
            varying_word = to_unsigned(0)
            for position in range(start, end):
                varying_word |= words[to_unsigned(position), word] ^ first_word
            workspace.masks[0, word] = first_word
            workspace.masks[1, word] = varying_word

        max_term = -1.0
        split_column = -1
        for column in range(trie.prefixes.shape[1]):
            varying_bits = workspace.mask_bytes[1, column]
            prefix = workspace.mask_bytes[0, column] >> _BIT_LENGTHS[varying_bits]
            trie.prefixes[node, column] = prefix
            if varying_bits and expected_terms[column, prefix] > max_term:
                max_term = expected_terms[column, prefix]
                split_column = column

        if end - start > _MAX_LEAF_CASES and split_column >= 0:
            bit = _BIT_LENGTHS[workspace.mask_bytes[1, split_column]] - 1
            middle = _partition_cases(trie, workspace, start, end, split_column, bit)
            trie.nodes[node, LEFT_CHILD] = n_nodes
            trie.nodes[node, SPLIT_COLUMN] = split_column
            for side in range(2):
                child = trie.nodes[n_nodes + side]
                child[START] = middle if side else start
                child[END] = end if side else middle
                child[LEFT_CHILD] = -1
                child[SPLIT_COLUMN] = -1
            n_nodes += 2
        node += 1
    return node, n_nodes


@inlined
def _partition_cases(
    trie: Trie, workspace: _SplitWorkspace, start: int, end: int, column: int, bit: int
) -> int:
    """Stably partition the positions from `start` to `end` by `bit` of `column`, and return the boundary.

    The loop is branchless: it writes each case to both sides, and advances only one of them.
    """
    words = workspace.words
    right_words = workspace.right_words
    right_case_indices = workspace.right_case_indices
    left_end = start
    n_right = 0
    for position in range(start, end):
        goes_right = trie.codes[to_unsigned(position), column] >> bit & 1
        case_index = trie.case_indices[to_unsigned(position)]
        for word in range(words.shape[1]):
            words[to_unsigned(left_end), word] = right_words[to_unsigned(n_right), word] = words[
                to_unsigned(position), word
            ]
        trie.case_indices[to_unsigned(left_end)] = right_case_indices[to_unsigned(n_right)] = case_index
        left_end = left_end + 1 - goes_right
        n_right = n_right + goes_right
    for offset in range(n_right):
        trie.case_indices[to_unsigned(left_end + offset)] = right_case_indices[offset]
        for word in range(words.shape[1]):
            words[to_unsigned(left_end + offset), word] = right_words[offset, word]
    return left_end
