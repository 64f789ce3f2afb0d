"""The entry point of the batch tree learner."""

from dataclasses import replace

from clearwood.data.hashing import compute_fingerprint
from clearwood.io.dataset import Dataset
from clearwood.io.model_inputs import iter_validation_data
from clearwood.learners.base import make_provenance
from clearwood.learners.batch.model import TreeModel
from clearwood.learners.batch.params import TreeParams
from clearwood.learners.batch.placement import FitRequest, SizeOverrides, open_training_rows
from clearwood.learners.batch.training import train_tree
from clearwood.learners.drift_reference import build_drift_reference
from clearwood.learners.resources import Resources
from clearwood.utils.threads import Threads, resolve_thread_count


def fit(
    dataset: Dataset, params: TreeParams, resources: Resources, overrides: SizeOverrides | None = None
) -> TreeModel:
    """Fit a tree in memory, on disk or on a cluster. `overrides` lets tests choose small blocks."""
    progress = resources.progress
    request = FitRequest(
        params=params.without_fit_inputs(),
        selects_pruning_strength=params.pruning == "auto" and params.validation is None,
        resources=resources,
        overrides=overrides or SizeOverrides(),
    )
    with (
        Threads(resolve_thread_count(resources.n_jobs)) as threads,
        open_training_rows(dataset, request, threads) as rows,
    ):
        validation_batches = None
        if params.validation is not None:
            validation_batches = iter_validation_data(params.validation, rows.schema, threads, progress)
        tree = train_tree(rows, request.params, validation_batches, threads, progress)
        for warning in rows.list_leakage_warnings(tree):
            progress.warn(warning)
        summary = rows.summarize()
        fingerprint = compute_fingerprint(rows.schema, summary.hash_sum)
        provenance = make_provenance(dataset.file_name, fingerprint)
        schema = replace(rows.schema, non_null_columns=summary.non_null_columns)
        reference = build_drift_reference(
            schema, tree.list_used_columns(), summary.sample, rows.sum_over_chunks, rows.count_per_row
        )
        return TreeModel(schema, tree, params.to_dict(), provenance, reference).without_unused_categories()
