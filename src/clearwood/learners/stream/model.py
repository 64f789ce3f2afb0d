"""A stream tree behind the `Model` interface. Unlike other models, it changes as it continues to learn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from clearwood.data.category_encoder import freeze_column
from clearwood.data.encoding import UnseenValueHandler
from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable
from clearwood.learners.base import SNAPSHOT_KEY, Model, Output, make_provenance
from clearwood.learners.batch.model import TreeModel
from clearwood.learners.stream.drift_events import CurvePoint
from clearwood.learners.stream.online_tree import NO_CLASS, OnlineTree
from clearwood.learners.stream.row_loop import process_rows
from clearwood.learners.stream.single_row import SingleRowProcessor
from clearwood.learners.stream.snapshot import take_snapshot, to_leaf_model
from clearwood.learners.stream.state import RowBlock
from clearwood.tree.leaf_models import LeafModel
from clearwood.tree.nodes import Tree
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

_VALUES_PER_BLOCK = 2**17
_MIN_BLOCK_ROWS = 64
_SNAPSHOT_PARAMETERS = (
    "class_weight",
    "cost_matrix",
    "pos_label",
    "threshold",
    "categorical_features",
    "ordinal_features",
    "ignore_features",
    "include_features",
    "handle_unknown",
)


class StreamSnapshot(NamedTuple):
    model: TreeModel
    leaf_predictors: Array  # int64 (nodes,)


class StreamModel(Model):
    learner_name = "stream"
    allows_absent_keys = True

    def __init__(
        self,
        online_tree: OnlineTree,
        parameters: dict[str, Any],
        *,
        has_feature_names: bool,
        source_names: Sequence[str] = (),
        checkpoint: tuple[dict[str, Any], dict[str, Array]] | None = None,
        provenance: Mapping[str, str] | None = None,
    ) -> None:
        self.online_tree = online_tree
        self.parameters = parameters
        self.has_feature_names = has_feature_names
        self.source_names = tuple(source_names)
        # The header and arrays that `clearwood stream` resumes from. Learning in Python keeps them.
        self.checkpoint = checkpoint
        self.provenance = provenance or make_provenance(None, None)
        self.unseen_handler = UnseenValueHandler(self.parameters)
        self._cache: dict[str, tuple[object, Any]] = {}  # by name: a version and the value

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "row_processor"}
        return state | {"_cache": {}}

    @cached_property
    def row_processor(self) -> SingleRowProcessor:
        return SingleRowProcessor(self.online_tree, self.unseen_handler)

    def invalidate_row_processor(self) -> None:
        """Call this before anything but the row processor changes the columns or classes."""
        vars(self).pop("row_processor", None)

    def _get_cached[Value](self, name: str, version: object, compute: Callable[[], Value]) -> Value:
        """Return the result of `compute`, which runs only if `version` has changed for `name`."""
        if name not in self._cache or self._cache[name][0] != version:
            self._cache[name] = version, compute()
        return self._cache[name][1]

    @property
    def schema(self) -> Schema:
        online_tree = self.online_tree
        return self._get_cached(
            "schema",
            (
                online_tree.schema.version,
                online_tree.class_encoder.n_bytes,
                online_tree.grower.has_missing.tobytes(),
            ),
            lambda: Schema(
                tuple(online_tree.schema.columns),
                online_tree.target,
                self.has_feature_names,
                self.source_names,
                online_tree.grower.non_null_columns,
            ),
        )

    @property
    def labels_by_class_id(self) -> Array:
        """The elements of `schema.classes`, in order of arrival."""
        return self.schema.classes[self.online_tree.class_index_by_id[:-1]]

    @property
    def used_feature_indices(self) -> list[int]:
        schema = self.schema
        id_indices = {index for index in schema.used_indices if schema.columns[index].is_id}
        if id_indices:  # The tree may have split on a column before it was detected as an id.
            nodes = self.online_tree.grower.nodes.records
            id_indices -= set(nodes["column"][nodes["left"] >= 0].tolist())
        return [index for index in schema.used_indices if index not in id_indices]

    def _take_snapshot(self, *, majority_leaves: bool) -> StreamSnapshot:
        tree, leaf_predictors = take_snapshot(self.online_tree, majority_leaves=majority_leaves)
        columns = tuple(map(freeze_column, self.schema.columns))
        schema = replace(self.schema, columns=columns, target=self.online_tree.target)
        parameters = {name: self.parameters.get(name) for name in _SNAPSHOT_PARAMETERS}
        return StreamSnapshot(TreeModel(schema, tree, parameters), leaf_predictors)

    @property
    def snapshot(self) -> StreamSnapshot:
        """An immutable copy of the current tree."""
        # The cache entry refers to these objects, so that their ids cannot be reused.
        dependencies = self.schema, self.online_tree.params
        version = self.online_tree.grower.n_rows, *map(id, dependencies)
        snapshot, _ = self._get_cached(
            "snapshot", version, lambda: (self._take_snapshot(majority_leaves=False), dependencies)
        )
        return snapshot

    def with_majority_leaves(self) -> TreeModel:
        snapshot = self._take_snapshot(majority_leaves=True).model
        origin = f"a stream tree, at row {self.online_tree.grower.n_rows:,}"
        provenance = {**self.provenance, SNAPSHOT_KEY: origin}
        return TreeModel(
            snapshot.schema, snapshot.tree, snapshot.parameters, provenance=provenance
        ).without_unused_categories()

    def compute_outputs(
        self, table: EncodedTable, outputs: Sequence[Output], threads: Threads
    ) -> list[Array]:
        grower = self.online_tree.grower
        state = grower.state
        n_rows = table.n_rows
        n_columns = len(self.schema.columns)
        columns = {
            index: table.get_column(index)
            for index in self.used_feature_indices
            if not self.schema.columns[index].is_id
        }
        class_indices = np.empty(n_rows, np.int64)
        probabilities = np.empty((n_rows if "probabilities" in outputs else 0, grower.n_classes))
        block_rows = min(max(_VALUES_PER_BLOCK // max(n_columns, 1), _MIN_BLOCK_ROWS), max(n_rows, 1))

        def predict_block(_: int, start: int) -> None:
            rows = slice(start, min(start + block_rows, n_rows))
            values = np.empty((n_columns, block_rows))
            self.online_tree.schema.fill_block(values, columns, rows)
            block = RowBlock(
                values=values.reshape(-1),
                column_stride=block_rows,
                labels=np.full(rows.stop - start, NO_CLASS),
                weights=np.empty(0),
                predictions=class_indices[rows],
                probabilities=probabilities[rows],
            )
            process_rows(state, grower.make_workspace(), block, 0, len(block.labels))

        results = {"decision": class_indices, "probabilities": probabilities}
        if "leaf" in outputs:
            results["leaf"] = self.snapshot.model.predictor.find_leaves(table, threads)
        if outputs != ["leaf"]:
            threads.run(predict_block, range(0, n_rows, block_rows), n_rows * n_columns)
        return [
            self.schema.classes[class_indices] if output == "label" else results[output] for output in outputs
        ]

    def estimate_leaf_rows(self) -> Array:
        """Each leaf has counted rows only since its own start, so its count is divided by its age."""
        grower = self.online_tree.grower
        tree = self.tree_view
        is_leaf = tree.left < 0
        pool_indices = np.concatenate(grower.nodes.list_nodes_by_depth(0))[is_leaf]
        ages = np.maximum(grower.n_rows - grower.nodes.records["start_row"][pool_indices], 1)
        rates = tree.counts[is_leaf].sum(axis=1) / ages
        return rates * (grower.class_totals[-1] / (rates.sum() or 1))

    def compute_learning_curve(self) -> list[dict[str, Any]]:
        """Return the test-then-train accuracy over each interval of the stream, and the size at its end."""
        grower = self.online_tree.grower
        points = [
            CurvePoint(n_rows=0, n_correct=0, n_leaves=1),
            *grower.history.curve,
            CurvePoint(grower.n_rows, grower.n_correct, grower.n_leaves),
        ]
        return [
            {
                "rows": end.n_rows,
                "accuracy": (end.n_correct - start.n_correct) / (end.n_rows - start.n_rows),
                "leaves": end.n_leaves,
            }
            for start, end in pairwise(points)
            if end.n_rows > start.n_rows
        ]

    def summarize(self) -> dict[str, Any]:
        grower = self.online_tree.grower
        class_counts = grower.class_totals[:-1].tolist()
        summary = self.snapshot.model.summarize()
        del summary["training_accuracy"]
        return summary | {
            "rows": grower.n_rows,
            "classes": dict(zip(self.online_tree.target.categories, class_counts, strict=True)),
            "running_accuracy": grower.n_correct / max(grower.n_rows, 1),
            "changes": grower.history.n_drift_events,
        }

    @property
    def tree_view(self) -> Tree:
        return self.snapshot.model.tree

    @property
    def leaf_models(self) -> dict[int, LeafModel]:
        predictors = self.snapshot.leaf_predictors
        return {node: to_leaf_model(int(predictors[node])) for node in np.flatnonzero(predictors).tolist()}

    def _apply_threshold(self, threshold: float) -> None:
        params = replace(self.online_tree.params, threshold=threshold, cost_matrix=None)
        self.online_tree.configure(params, self.online_tree.budget)
