"""The conditions that lead to chosen nodes of a tree, as text."""

import numpy as np

from clearwood.data.schema import Schema
from clearwood.export.paths import DecisionPath, extend_path
from clearwood.export.readable import ROOT_CONDITION, ConditionFormatter
from clearwood.tree.nodes import Tree


class PathFormatter:
    """Builds only the paths that are requested, as a tree may have far more nodes than a table shows."""

    def __init__(self, tree: Tree, schema: Schema) -> None:
        self.tree = tree
        self.schema = schema
        self._formatter = ConditionFormatter(tree, schema)
        self._split_nodes = np.flatnonzero(tree.left >= 0).tolist()
        self._paths: dict[int, DecisionPath] = {0: {}}

    def format_path(self, node: int) -> str:
        if node == 0:
            return ROOT_CONDITION
        return self._formatter.format_path(self._build_path(node), shows_marks=False)

    def format_split(self, node: int, shows_mark: bool) -> str:
        """Return the condition of the left branch of `node`, regardless of its ancestors."""
        path = extend_path({}, self.tree, self.schema, node, goes_left=True)
        return self._formatter.format_path(path, shows_mark)

    def _build_path(self, node: int) -> DecisionPath:
        stack = []
        while node not in self._paths:
            stack.append(node)
            node = self._split_nodes[(node - 1) // 2]
        for child in reversed(stack):
            goes_left = child == self.tree.left[node]
            self._paths[child] = extend_path(self._paths[node], self.tree, self.schema, node, goes_left)
            node = child
        return self._paths[node]
