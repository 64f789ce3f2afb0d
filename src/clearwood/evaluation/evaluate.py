"""Evaluation of a model on a table or on a source of any size."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from clearwood.data.schema import Column
from clearwood.data.table import EncodedTable
from clearwood.data.targets import LabelEncoder
from clearwood.evaluation.costs import make_model_cost_matrix
from clearwood.evaluation.fingerprints import (
    TRAINING_ROWS_WARNING,
    has_training_class_counts,
    is_training_fingerprint,
)
from clearwood.evaluation.grouping import ColumnGrouping, ValueGrouping, make_groupings
from clearwood.evaluation.groups import GroupAccumulator
from clearwood.evaluation.intervals import compute_wilson_interval
from clearwood.evaluation.metrics import LeafMetrics, MetricAccumulator, select_positive_index
from clearwood.evaluation.results import Evaluation
from clearwood.io.encoded_batches import EncodedReader
from clearwood.learners.base import Model, Output
from clearwood.prediction.fingerprints import compute_dataset_fingerprint
from clearwood.tree.costs import make_cost_matrix
from clearwood.tree.nodes import Tree
from clearwood.utils.arrays import Array
from clearwood.utils.jit_deferral import deferral
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads, resolve_thread_count

# The limit on the number of elements in one block's output array.
_MAX_BLOCK_ELEMENTS = 2**21


class _LabeledBlock(NamedTuple):
    table: EncodedTable
    y_true: Array  # int64
    weights: Array | None
    group_indices: list[Array]  # one array for each grouping


def evaluate_model(
    model: Model,
    X: Any,
    y: Any,
    *,
    sample_weight: Any,
    cost_matrix: Any,
    n_jobs: int | None,
    progress: Progress,
    with_fingerprint: bool = False,
    detects_training_rows: bool = True,
    pos_label: Any = None,
    by: Any = None,
    bins: Any = None,
    default_cost_matrix: Any = None,
) -> Evaluation:
    """Compute the metrics of `model` on `X`, one block at a time.

    `y` defaults to the model's target column, and `pos_label` to the model's. `cost_matrix` defaults to
    `default_cost_matrix`, which is some model's parameter, and then to this model's. With `with_fingerprint`,
    the result has the fingerprint of the rows, which reads them again. So may `detects_training_rows`.
    """
    target = model.schema.target
    tree = model.tree_view
    n_classes = len(target.categories)
    if y is None:
        y = target.name
    if default_cost_matrix is None:
        default_cost_matrix = model.parameters.get("cost_matrix")
    costs = (
        make_model_cost_matrix(target, default_cost_matrix)
        if cost_matrix is None
        else make_cost_matrix(target, cost_matrix)
    )
    positive_index = select_positive_index(target, pos_label, model.parameters.get("pos_label"))

    # If the leaf determines the prediction, the class counts of the leaves determine every metric.
    predicts_by_leaf = model.predicts_by_leaf
    requested_outputs: list[Output] = [] if predicts_by_leaf else ["decision", "probabilities"]
    if tree is not None:
        requested_outputs.append("leaf")
    max_block_rows = _MAX_BLOCK_ELEMENTS if predicts_by_leaf else _MAX_BLOCK_ELEMENTS // n_classes

    label_encoder = LabelEncoder(target)
    accumulator = MetricAccumulator(n_classes, positive_index)
    class_counts = np.zeros(n_classes)
    leaf_counts = np.zeros((0 if tree is None else len(tree.left), n_classes))
    fingerprint = None
    with (
        Threads(resolve_thread_count(n_jobs)) as threads,
        model.open_reader(X, threads, progress, y, sample_weight) as reader,
    ):
        groupings = make_groupings(reader.dataset, by, bins, model.schema.columns, progress)
        group_accumulators = [GroupAccumulator(item.name, item.labels, positive_index) for item in groupings]
        for block in _iter_blocks(reader, label_encoder, groupings, max_block_rows):
            table, y_true, weights, _ = block
            arrays = model.compute_outputs(table, requested_outputs, threads)
            outputs = dict(zip(requested_outputs, arrays, strict=True))
            accumulator.add_weights(y_true, weights)
            class_counts += np.bincount(y_true, weights, n_classes)[:n_classes]
            if not predicts_by_leaf:
                accumulator.add_predictions(y_true, outputs["decision"], outputs["probabilities"], weights)
            if tree is not None:
                n_labels = len(label_encoder.classes)
                leaf_counts = _add_leaf_counts(leaf_counts, outputs["leaf"], y_true, weights, n_labels)
            _add_groups(group_accumulators, block, outputs, tree if predicts_by_leaf else None)
            progress.report_step(f"Scored {accumulator.n_rows:,} rows")
        has_weights = sample_weight is not None
        if with_fingerprint or (
            detects_training_rows and has_training_class_counts(model, class_counts, has_weights)
        ):
            progress.report_step("Computing the fingerprint")
            deferral.add_steps(accumulator.n_rows * len(reader.dataset.names))  # It reads unused columns too.
            fingerprint = compute_dataset_fingerprint(model, reader.dataset, y, sample_weight, threads)
    if is_training_fingerprint(model, fingerprint):
        progress.warn(TRAINING_ROWS_WARNING)
    if tree is not None and predicts_by_leaf:
        leaves, y_true = np.nonzero(leaf_counts)
        accumulator.add_predictions(
            y_true, tree.predicted_class[leaves], tree.probabilities[leaves], leaf_counts[leaves, y_true]
        )
    label_encoder.report_unseen(progress)

    metrics = accumulator.compute_metrics(label_encoder.classes, costs)
    metrics["group_metrics"] = [
        group
        for item in group_accumulators
        for group in item.compute_metrics(has_integer_weights=accumulator.has_integer_weights)
    ]
    leaf_metrics = []
    if tree is not None:
        leaf_metrics = _compute_leaf_metrics(tree, target, leaf_counts, accumulator.effective_rows_per_weight)
    return Evaluation(**metrics, leaves=leaf_metrics, fingerprint=fingerprint if with_fingerprint else None)


def _iter_blocks(
    reader: EncodedReader, label_encoder: LabelEncoder, groupings: Sequence[ColumnGrouping], max_rows: int
) -> Iterator[_LabeledBlock]:
    """Yield the labeled rows of `reader` in blocks of at most `max_rows`."""
    group_columns = [grouping.name for grouping in groupings if not isinstance(grouping, ValueGrouping)]
    # A feature is read anyway, and faster than as a passthrough column.
    passthrough = [name for name in group_columns if name not in reader.source_names]
    for batch in reader.iter_labeled_batches(passthrough):
        table = reader.encode(batch.features)
        y_true = label_encoder.encode(batch.labels)
        group_indices = [grouping.assign_rows(batch) for grouping in groupings]
        for start in range(0, table.n_rows, max_rows):
            rows = slice(start, start + max_rows)
            yield _LabeledBlock(
                table=table.take(rows),
                y_true=y_true[rows].astype(np.int64),
                weights=None if batch.weights is None else batch.weights[rows],
                group_indices=[indices[rows] for indices in group_indices],
            )
    for grouping in groupings:
        grouping.check_row_count()


def _add_groups(
    accumulators: Sequence[GroupAccumulator],
    block: _LabeledBlock,
    outputs: dict[Output, Array],
    tree: Tree | None,
) -> None:
    """Add `block` to each of `accumulators`. With `tree`, the leaves in `outputs` give the predictions."""
    _, y_true, weights, group_indices = block
    for accumulator, groups in zip(accumulators, group_indices, strict=True):
        if tree is None:
            accumulator.add_predictions(groups, y_true, outputs["decision"], weights)
            accumulator.add_probabilities(groups, y_true, outputs["probabilities"], weights)
        else:
            accumulator.add_predictions(groups, y_true, tree.predicted_class[outputs["leaf"]], weights)
            accumulator.add_leaves(groups, y_true, outputs["leaf"], tree.probabilities, weights)


def _add_leaf_counts(
    leaf_counts: Array, leaves: Array, y_true: Array, weights: Array | None, n_labels: int
) -> Array:
    """Return `leaf_counts` plus one block, with shape (n_nodes, n_labels). Unseen classes add columns."""
    leaf_counts = np.pad(leaf_counts, ((0, 0), (0, n_labels - leaf_counts.shape[1])))
    leaf_counts += np.bincount(leaves * n_labels + y_true, weights, leaf_counts.size).reshape(
        leaf_counts.shape
    )
    return leaf_counts


def _compute_leaf_metrics(
    tree: Tree, target: Column, leaf_counts: Array, effective_rows_per_weight: float
) -> list[LeafMetrics]:
    leaves = np.flatnonzero(tree.left < 0)
    class_indices = tree.predicted_class[leaves]
    results = []
    for leaf, class_index, training_rows, training_correct, rows, correct in zip(
        leaves.tolist(),
        class_indices.tolist(),
        tree.counts[leaves].sum(axis=1).tolist(),
        tree.counts[leaves, class_indices].tolist(),
        leaf_counts[leaves].sum(axis=1).tolist(),
        leaf_counts[leaves, class_indices].tolist(),
        strict=True,
    ):
        results.append(
            LeafMetrics(
                leaf=leaf,
                prediction=target.categories[class_index],
                training_rows=training_rows,
                training_rate=training_correct / training_rows if training_rows else None,
                rows=rows,
                rate=correct / rows if rows else None,
                interval=compute_wilson_interval(correct / (rows or 1), rows * effective_rows_per_weight),
            )
        )
    return results
