"""Exact path-dependent SHAP values of a tree's probabilities."""

from functools import partial
from typing import Any

import numpy as np

from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable
from clearwood.explain.caching import TreeCache
from clearwood.explain.shap_kernel import VISIT, ShapTree, ShapWorkspace, add_shap_values
from clearwood.export.models import require_leaf_probabilities
from clearwood.learners.base import Model
from clearwood.prediction.arrays import map_tables
from clearwood.tree.expected_values import compute_branch_fractions
from clearwood.tree.nodes import Tree
from clearwood.tree.predictor import TreePredictor
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

_N_LANES = 128
_TASK_ROWS = 1024
_VISITS_PER_ELEMENT = 8  # A row's visit is that much cheaper than an element of `Threads.run`.


class ShapExplainer:
    def __init__(self, tree: Tree, schema: Schema) -> None:
        self._predictor = TreePredictor(tree, schema)
        self._n_columns = len(schema.columns)
        self._depth = tree.compute_depth()
        self._leaf_values = np.ascontiguousarray(tree.probabilities.T * (tree.left < 0))
        visits = _list_visits(tree)
        # n points integrate a polynomial of degree 2n - 1, which is that of a path with 2n columns.
        n_points = max((_count_path_columns(visits) + 1) // 2, 1)
        points, weights = np.polynomial.legendre.leggauss(n_points)
        self._tree = ShapTree(
            visits=visits,
            packed_nodes=self._predictor.block_nodes,
            subsets=self._predictor.subsets,
            points=(points + 1) / 2,
            weights=weights / 2,
        )

    def compute_values(self, table: EncodedTable, threads: Threads) -> Array:
        """Return float64 (rows of `table`, columns, classes)."""
        n_classes = len(self._leaf_values)
        used_columns = self._predictor.used_columns
        shap_values = np.zeros((table.n_rows, self._n_columns, n_classes))
        task_rows = min(_TASK_ROWS, self._predictor.block_rows)

        def compute_block(_: int, start: int) -> None:
            rows = slice(start, min(start + task_rows, table.n_rows))
            values = self._predictor.copy_block(table, rows).reshape(-1)
            workspace = self._make_workspace()
            block = np.zeros((n_classes, len(used_columns), rows.stop - start))
            for index in range(n_classes - 1):
                add_shap_values(self._tree, self._leaf_values[index], values, workspace, block[index])
            block[-1] -= block[:-1].sum(axis=0)  # Probabilities sum to 1, so their changes sum to 0.
            shap_values[rows, used_columns] = block.T

        n_elements = table.n_rows * len(self._tree.visits) // _VISITS_PER_ELEMENT
        threads.run(compute_block, range(0, table.n_rows, task_rows), n_elements)
        return shap_values

    def _make_workspace(self) -> ShapWorkspace:
        shape = self._depth + 1, len(self._tree.points), _N_LANES
        return ShapWorkspace(
            states=np.empty((self._depth + 1, _N_LANES)), products=np.empty(shape), sums=np.empty(shape)
        )


_EXPLAINERS = TreeCache[ShapExplainer]()


def compute_shap_values(model: Model, X: Any, n_jobs: int | None, client: Any = None) -> Array:
    """Return float64 (rows of `X`, columns of the schema, classes)."""
    tree = require_leaf_probabilities(model, "SHAP values")
    explainer = _EXPLAINERS.get_value(model, partial(ShapExplainer, tree, model.schema))
    return map_tables(model, X, explainer.compute_values, n_jobs, client)


def _list_visits(tree: Tree) -> Array:
    """Return the `VISIT`s of a depth-first traversal of `tree`."""
    left_children = tree.left.tolist()
    columns = np.searchsorted(tree.list_used_columns(), tree.column).tolist()
    fractions = compute_branch_fractions(tree).tolist()
    visits = []
    # Each item has a visit, and by column the depth and the column fraction of the path's last branch.
    stack: list[tuple[tuple[Any, ...], dict[int, tuple[int, float]]]] = []

    def push_children(parent: int, depth: int, last_branches: dict[int, tuple[int, float]]) -> None:
        if left_children[parent] < 0:
            return
        column = columns[parent]
        previous_depth, previous_fraction = last_branches.get(column, (0, 1.0))
        for node in (left_children[parent] + 1, left_children[parent]):
            column_fraction = previous_fraction * fractions[node]
            fields = (
                node,
                parent,
                depth,
                column,
                fractions[node],
                column_fraction,
                previous_depth,
                previous_fraction,
            )
            stack.append(((False, *fields), {}))
            stack.append(((True, *fields), last_branches | {column: (depth, column_fraction)}))

    push_children(0, 1, {})
    while stack:
        visit, last_branches = stack.pop()
        visits.append(visit)
        is_entering, node, _, depth, *_ = visit
        if is_entering:
            push_children(node, depth + 1, last_branches)
    return np.array(visits, VISIT)


def _count_path_columns(visits: Array) -> int:
    """Return the maximum number of distinct columns on a path."""
    changes = np.where(visits["is_entering"], 1, -1)[visits["previous_depth"] == 0]
    return int(np.cumsum(changes).max(initial=0))
