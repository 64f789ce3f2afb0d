"""A fitted tree together with its schema and parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from clearwood.data.encoding import UnseenValueHandler
from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable
from clearwood.data.values import Category
from clearwood.exceptions import InputError
from clearwood.learners.base import SNAPSHOT_KEY, Model, Output
from clearwood.learners.batch.constraints import check_predictions, resolve_monotonic_signs
from clearwood.learners.drift_reference import DriftReference
from clearwood.tree.costs import Costs
from clearwood.tree.nodes import Tree
from clearwood.tree.predictor import TreePredictor
from clearwood.tree.row_predictor import RowPredictor
from clearwood.utils.arrays import Array
from clearwood.utils.checks import is_integer_at_least
from clearwood.utils.threads import Threads


class TreeModel(Model):
    learner_name = "tree"
    predicts_by_leaf = True

    def __init__(
        self,
        schema: Schema,
        tree: Tree,
        parameters: dict[str, Any],
        provenance: Mapping[str, str] | None = None,
        drift_reference: DriftReference | None = None,
        overrides: Mapping[int, int] | None = None,
    ) -> None:
        """`overrides` has the class index that the user set for some leaves, which `tree` predicts."""
        self._schema = schema
        self.tree = tree
        self.parameters = parameters
        self.provenance = dict(provenance or {})
        self.overrides = dict(overrides or {})
        # The distributions of unused columns may be private.
        used_indices = set(tree.list_used_columns()) if drift_reference else set()
        self.drift_reference = {
            index: distribution
            for index, distribution in (drift_reference or {}).items()
            if index in used_indices
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy the model without its cached properties."""
        return TreeModel, (
            self.schema,
            self.tree,
            self.parameters,
            dict(self.provenance),
            self.drift_reference,
            self.overrides,
        )

    @property
    def tree_view(self) -> Tree:
        return self.tree

    def without_unused_categories(self) -> TreeModel:
        """Return this model without the categories of its unused columns, which may be private.

        An ordinal column keeps its own: the user declared their order, and an edit's rows may not show it.
        """
        used_indices = set(self.tree.list_used_columns())
        columns = tuple(
            column
            if index in used_indices or column.column_type == "ordinal"
            else replace(column, categories=(), aliases={})
            for index, column in enumerate(self.schema.columns)
        )
        schema = replace(self.schema, columns=columns)
        return TreeModel(
            schema, self.tree, self.parameters, self.provenance, self.drift_reference, self.overrides
        )

    def load_drift_reference(self, threads: Threads) -> DriftReference:
        return self.drift_reference

    def with_predictions(self, tree: Tree, overrides: Mapping[int, int]) -> TreeModel:
        """Return a copy with `tree`, whose leaves in `overrides` predict those classes."""
        predicted_class = tree.predicted_class.copy()
        predicted_class[list(overrides)] = list(overrides.values())
        tree = replace(tree, predicted_class=predicted_class)
        if overrides:
            monotonic_cst = self.parameters.get("monotonic_cst")
            check_predictions(
                tree,
                self.schema,
                resolve_monotonic_signs(monotonic_cst, self.schema, self.positive_class_index),
            )
        return TreeModel(
            self.schema, tree, dict(self.parameters), self.provenance, self.drift_reference, overrides
        )

    def check_node_id(self, node_id: Any) -> None:
        if not is_integer_at_least(node_id, 0) or node_id >= len(self.tree.left):
            raise InputError(
                f"The tree has no node {node_id!r}. Its node ids are 0 to {len(self.tree.left) - 1}."
            )

    def list_ancestors(self, node: int) -> list[int]:
        """Return the nodes above `node`, from its parent to the root."""
        ancestors = []
        while (node := self.parents[node]) >= 0:
            ancestors.append(node)
        return ancestors

    def estimate_leaf_rows(self) -> Array | None:
        if SNAPSHOT_KEY in self.provenance and not self.drift_reference:
            return None  # Its leaves were counted over different periods of the stream.
        return self._leaf_rows

    @cached_property
    def _leaf_rows(self) -> Array:
        return self.tree.counts[self.tree.left < 0].sum(axis=1)

    def _apply_threshold(self, threshold: float) -> None:
        costs = Costs(np.ones(2), threshold=threshold, positive_class_index=self.positive_class_index)
        tree = replace(self.tree, predicted_class=costs.choose_classes(self.tree.probabilities))
        self.tree = self.with_predictions(tree, self.overrides).tree

    @cached_property
    def parents(self) -> list[int]:
        """Each node's parent, or -1 for the root."""
        return [-1, *np.repeat(np.flatnonzero(self.tree.left >= 0), 2).tolist()]

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def used_feature_indices(self) -> list[int]:
        return self.predictor.used_columns

    @cached_property
    def predictor(self) -> TreePredictor:
        return TreePredictor(self.tree, self.schema)

    @cached_property
    def row_predictor(self) -> RowPredictor:
        return RowPredictor(self.tree, self.schema, UnseenValueHandler(self.parameters))

    @cached_property
    def _node_outputs(self) -> dict[Output, Array]:
        return {
            "label": self.schema.classes[self.tree.predicted_class],
            "decision": self.tree.predicted_class,
            "probabilities": self.tree.probabilities,
            "leaf": np.arange(len(self.tree.left)),
        }

    @cached_property
    def node_labels(self) -> list[Category]:
        """Each node's predicted class."""
        return self._node_outputs["label"].tolist()

    def compute_outputs(
        self, table: EncodedTable, outputs: Sequence[Output], threads: Threads
    ) -> list[Array]:
        if len(outputs) == 1:
            return [self.predictor.predict(table, self._node_outputs[outputs[0]], threads)]
        leaves = self.predictor.find_leaves(table, threads)
        return [np.take(self._node_outputs[output], leaves, axis=0) for output in outputs]

    def summarize(self) -> dict[str, Any]:
        tree = self.tree
        leaves = np.flatnonzero(tree.left < 0)
        correct_count = tree.counts[leaves, tree.predicted_class[leaves]].sum()
        importances = tree.compute_importances(len(self.schema.columns))
        return {
            "target": self.schema.target.name,
            "rows": round(tree.counts[0].sum()),
            "classes": dict(zip(self.schema.target.categories, tree.counts[0].tolist(), strict=True)),
            "leaves": len(leaves),
            "depth": tree.compute_depth(),
            "training_accuracy": float(correct_count / tree.counts[0].sum()),
            "importances": {
                self.schema.names[index]: float(importances[index]) for index in tree.list_used_columns()
            },
        }
