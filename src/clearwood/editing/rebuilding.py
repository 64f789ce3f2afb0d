"""Making a model of an edited tree: its counts, probabilities, predictions and provenance."""

from dataclasses import replace

import numpy as np

from clearwood.data.hashing import compute_row_hashes
from clearwood.data.row_summary import summarize_rows
from clearwood.data.table import TrainingData
from clearwood.editing.nodes import NEW_NODE, Node, pack_nodes, remove_unreachable_branches
from clearwood.editing.provenance import describe_edit_rows
from clearwood.editing.rows import LabeledRows
from clearwood.exceptions import format_count
from clearwood.learners.batch.constraints import constrain_probabilities
from clearwood.learners.batch.model import TreeModel
from clearwood.learners.batch.node_counts import NodeCounter
from clearwood.learners.batch.params import TreeParams
from clearwood.learners.batch.plan import TrainingPlan, make_training_plan
from clearwood.learners.batch.pruning_params import SMOOTHING_CANDIDATES
from clearwood.learners.drift_reference import build_drift_reference
from clearwood.tree.impurity import compute_split_gains
from clearwood.tree.nodes import Tree
from clearwood.tree.probabilities import compute_smoothed_probabilities
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

_EDIT_KEY_PREFIX = "edit_"
# Gives a leaf without rows a weight when constraints pool it.
_MIN_NODE_WEIGHT = 1e-9


def make_plan(model: TreeModel, data: TrainingData) -> TrainingPlan:
    """Return the plan of a fit of `model`'s parameters on `data`."""
    params = TreeParams.from_mapping(model.parameters)
    return make_training_plan(params, data.table.schema, data.count_classes()[0], data.count_per_row)


def recount_model(
    model: TreeModel, root: Node, data: TrainingData, rows: LabeledRows, description: str
) -> TreeModel:
    """Return `model` with the tree below `root`, and all of its statistics from `data`, read from `rows`."""
    threads = rows.threads
    remove_unreachable_branches(root, data.table.schema)
    structure, sources = pack_nodes(root)
    plan = make_plan(model, data)
    integer_counts = NodeCounter(structure, plan.schema).count_classes(data, threads)
    counts = integer_counts / data.count_per_row
    probabilities = compute_smoothed_probabilities(counts, structure.left, 1, _infer_smoothing(model.tree))
    tree = Tree(
        **vars(structure),
        counts=counts,
        probabilities=probabilities,
        predicted_class=plan.costs.choose_classes(probabilities),
        gain=compute_split_gains(integer_counts, structure.left, plan.criterion),
    )
    summary = summarize_rows(data, compute_row_hashes(data, threads))
    null_columns = data.table.columns.keys() - summary.non_null_columns
    schema = replace(plan.schema, non_null_columns=plan.schema.non_null_columns - null_columns)
    reference = build_drift_reference(
        schema, structure.list_used_columns(), summary.sample, lambda count: count(data), data.count_per_row
    )
    recounted = TreeModel(schema, tree, dict(model.parameters), model.provenance, reference)
    description += f", counted on {format_count(round(counts[0].sum()), 'row')}"
    edited = _finish_model(recounted, model, sources, plan, description)
    entries = describe_edit_rows(model, len(list_edits(edited)), rows.compute_fingerprint(model), counts[0])
    edited.provenance = {**edited.provenance, **entries}
    return edited


def list_shrunken_leaves(model: TreeModel, root: Node, data: TrainingData, threads: Threads) -> list[int]:
    """Return the leaves of `model` that the edited tree below `root` takes under `min_samples_leaf`."""
    min_count = make_plan(model, data).criterion.min_leaf_count
    if min_count == 1:
        return []
    structure, sources = pack_nodes(root)
    sizes = NodeCounter(structure, data.table.schema).count_classes(data, threads).sum(axis=1)
    old_sizes = NodeCounter(model.tree, data.table.schema).count_classes(data, threads).sum(axis=1)[sources]
    is_old_leaf = (structure.left < 0) & (sources != NEW_NODE)
    return sources[is_old_leaf & (sizes < np.minimum(old_sizes, min_count))].tolist()


def prune_model(model: TreeModel, root: Node, description: str) -> TreeModel:
    """Return `model` with the tree below `root`, whose nodes all keep their statistics."""
    structure, sources = pack_nodes(root)
    old = model.tree
    tree = Tree(
        **vars(structure),
        counts=old.counts[sources],
        probabilities=old.probabilities[sources],
        predicted_class=old.predicted_class[sources],
        gain=np.where(structure.left >= 0, old.gain[sources], 0),
    )
    plan = make_training_plan(TreeParams.from_mapping(model.parameters), model.schema, old.counts[0], 1.0)
    pruned = TreeModel(model.schema, tree, dict(model.parameters), model.provenance, model.drift_reference)
    return _finish_model(pruned, model, sources, plan, description)


def _finish_model(
    model: TreeModel, original: TreeModel, sources: Array, plan: TrainingPlan, description: str
) -> TreeModel:
    """Apply the constraints and the overrides of `original` to the new `model`, and log the edit."""
    tree = model.tree
    if len(signs := plan.criterion.monotonic_signs):
        weights = tree.counts.sum(axis=1) + _MIN_NODE_WEIGHT
        probabilities = constrain_probabilities(tree.probabilities, weights, tree, model.schema, signs)
        tree = replace(
            tree, probabilities=probabilities, predicted_class=plan.costs.choose_classes(probabilities)
        )
    overrides = {
        leaf: original.overrides[source]
        for leaf, source in enumerate(sources.tolist())
        if source in original.overrides and tree.left[leaf] < 0
    }
    return log_edit(model.with_predictions(tree, overrides), description).without_unused_categories()


def list_edits(model: TreeModel) -> list[str]:
    return [text for key, text in model.provenance.items() if key.startswith(_EDIT_KEY_PREFIX)]


def log_edit(model: TreeModel, description: str) -> TreeModel:
    """Append `description` to the provenance of `model`, and return it."""
    n_edits = len(list_edits(model))
    model.provenance = {**model.provenance, f"{_EDIT_KEY_PREFIX}{n_edits + 1}": description}
    return model


def _infer_smoothing(tree: Tree) -> float:
    """Return the smoothing that reproduces the most probabilities of `tree`. Model files do not store it."""

    def count_matches(smoothing: float) -> int:
        probabilities = compute_smoothed_probabilities(tree.counts, tree.left, 1, smoothing)
        return int(np.isclose(probabilities, tree.probabilities, rtol=1e-9, atol=0).sum())

    return max(SMOOTHING_CANDIDATES, key=count_matches)
