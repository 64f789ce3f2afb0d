"""Monotonic constraints on a fitted tree: the order that they put on its leaves.

`signs`, int64 (columns,), is 1 where a leaf's value may not fall as the column rises, -1 where it may not
rise, and otherwise 0.
"""

from clearwood.data.schema import Schema
from clearwood.tree.cells import ALL_CELLS, CellTree
from clearwood.tree.nodes import TreeStructure
from clearwood.utils.arrays import Array


def list_ordered_leaves(structure: TreeStructure, schema: Schema, signs: Array) -> list[tuple[int, int]]:
    """Return the pairs of adjacent leaves in which the first's value may not exceed the second's.

    A row moves from one to the other if a constrained column crosses one threshold.
    """
    if not signs[structure.list_used_columns()].any():
        return []
    tree = CellTree(structure, schema)
    pairs = []
    for node, region in tree.iter_nodes(0, {}):
        column = tree.columns[node]
        low_cell = tree.boundary_cells[node]
        both_cells = 3 * low_cell
        if not low_cell or not signs[column] or region.get(column, ALL_CELLS) & both_cells != both_cells:
            continue
        for low_leaf, low_region in tree.iter_leaves(tree.left[node], region | {column: low_cell}):
            for high_leaf, _ in tree.iter_leaves(tree.left[node] + 1, low_region | {column: 2 * low_cell}):
                pairs.append((low_leaf, high_leaf) if signs[column] > 0 else (high_leaf, low_leaf))
    return pairs
