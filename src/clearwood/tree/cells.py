"""The regions of the feature space that reach the nodes of a tree."""

from collections.abc import Iterator

import numpy as np

from clearwood.data.schema import Schema
from clearwood.tree.nodes import TreeStructure

# By column, a bit for each cell that a row may be in. An absent column allows every cell.
type _Region = dict[int, int]

ALL_CELLS = -1
_MISSING_CELL = 1


class CellTree:
    """A tree whose splits are sets of cells.

    Cell 0 is the missing value. The others are the categories, or the intervals between the thresholds.
    """

    def __init__(self, structure: TreeStructure, schema: Schema) -> None:
        self.left: list[int] = structure.left.tolist()
        self.columns: list[int] = structure.column.tolist()
        self.left_cells = [0] * len(self.left)
        # At a split with a threshold, the last cell that goes left.
        self.boundary_cells = [0] * len(self.left)
        for column in structure.list_used_columns():
            nodes = np.flatnonzero(structure.column == column)
            if schema.columns[column].column_type == "category":
                for node in nodes.tolist():
                    self.left_cells[node] = sum(1 << code for code in structure.get_subset(node))
                continue
            nodes = nodes[~np.isnan(structure.threshold[nodes])]
            thresholds = {node: structure.get_exact_threshold(node) for node in nodes.tolist()}
            cells = {value: 2 << rank for rank, value in enumerate(sorted(set(thresholds.values())))}
            for node, value in thresholds.items():
                self.boundary_cells[node] = cells[value]
                self.left_cells[node] = 2 * cells[value] - 2
        for node in np.flatnonzero(structure.missing_left).tolist():
            self.left_cells[node] |= _MISSING_CELL

    def iter_nodes(self, root: int, region: _Region) -> Iterator[tuple[int, _Region]]:
        """Yield each node from `root` down that a row of `region` can reach, with its part of `region`."""
        stack = [(root, region)]
        while stack:
            node, region = stack.pop()
            yield node, region
            if self.left[node] < 0:
                continue
            column = self.columns[node]
            cells = region.get(column, ALL_CELLS)
            left_cells = cells & self.left_cells[node]
            if left_cells in (0, cells):
                stack.append((self.left[node] + (left_cells == 0), region))
            else:
                stack.append((self.left[node], region | {column: left_cells}))
                stack.append((self.left[node] + 1, region | {column: cells ^ left_cells}))

    def iter_leaves(self, root: int, region: _Region) -> Iterator[tuple[int, _Region]]:
        return (item for item in self.iter_nodes(root, region) if self.left[item[0]] < 0)
