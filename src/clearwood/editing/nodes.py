"""A tree as linked nodes, which can be changed and packed into arrays again."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from clearwood.data.schema import Schema
from clearwood.data.table import TrainingData
from clearwood.tree.cells import CellTree
from clearwood.tree.nodes import Threshold, TreeStructure, compute_left_children
from clearwood.tree.predictor import TreePredictor
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

NEW_NODE = -1


class EncodedSplit(NamedTuple):
    """A split with a column index and category codes, as in `TreeStructure`."""

    column: int
    threshold: Threshold = math.nan
    subset: tuple[int, ...] = ()
    missing_left: bool = False


_NO_SPLIT = EncodedSplit(column=-1)


@dataclass(eq=False)
class Node:
    source: int = NEW_NODE  # its id in the tree that is edited
    split: EncodedSplit = _NO_SPLIT
    children: list[Node] = field(default_factory=list)

    def make_leaf(self) -> None:
        self.split = _NO_SPLIT
        self.children = []


def get_encoded_split(structure: TreeStructure, node: int) -> EncodedSplit:
    return EncodedSplit(
        column=int(structure.column[node]),
        threshold=structure.get_exact_threshold(node),
        subset=tuple(structure.get_subset(node)),
        missing_left=bool(structure.missing_left[node]),
    )


def unpack_nodes(structure: TreeStructure, is_new: bool = False) -> list[Node]:
    """Return the nodes of `structure` by id. If `is_new`, they have no source."""
    nodes = [Node(NEW_NODE if is_new else index) for index in range(len(structure.left))]
    for index in np.flatnonzero(structure.left >= 0).tolist():
        left_child = structure.left[index]
        nodes[index].split = get_encoded_split(structure, index)
        nodes[index].children = nodes[left_child : left_child + 2]
    return nodes


def _list_nodes(root: Node) -> list[Node]:
    nodes = [root]
    for node in nodes:  # The list grows, in breadth-first order.
        nodes += node.children
    return nodes


def pack_nodes(root: Node) -> tuple[TreeStructure, Array]:
    """Return the tree below `root`, and the source of each of its nodes."""
    nodes = _list_nodes(root)
    columns, thresholds, subsets, missing_left = zip(*(node.split for node in nodes), strict=True)
    remainders = [value - int(float(value)) if isinstance(value, int) else 0 for value in thresholds]
    structure = TreeStructure(
        left=compute_left_children(np.array(columns) >= 0),
        column=np.array(columns, np.int64),
        threshold=np.array(list(map(float, thresholds))),
        threshold_remainder=np.array(remainders, np.int64),
        missing_left=np.array(missing_left, np.bool_),
        subset_starts=np.cumsum([0, *map(len, subsets)]),
        subset_codes=np.array([code for subset in subsets for code in subset], np.int32),
    )
    return structure, np.array([node.source for node in nodes])


def make_stump(split: EncodedSplit) -> TreeStructure:
    return pack_nodes(Node(split=split, children=[Node(), Node()]))[0]


def route_rows(split: EncodedSplit, data: TrainingData) -> Array:
    """Return each row's node in the stump of `split`: 1 if it goes left, and 2 if it goes right."""
    return TreePredictor(make_stump(split), data.table.schema).find_leaves(data.table, Threads(1))


def remove_unreachable_branches(root: Node, schema: Schema) -> None:
    """Replace each split that its ancestors' conditions decide by the child that rows can reach."""
    nodes = _list_nodes(root)
    reachable = {nodes[index] for index, _ in CellTree(pack_nodes(root)[0], schema).iter_nodes(0, {})}
    for node in reversed(nodes):
        children = [child for child in node.children if child in reachable]
        if len(children) == 1:
            node.source = children[0].source
            node.split = children[0].split
            node.children = children[0].children
