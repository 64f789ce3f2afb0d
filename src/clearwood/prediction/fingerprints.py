"""The fingerprint of the rows that a fitted model is applied to."""

from dataclasses import replace
from typing import Any

from clearwood.data.batch import LabeledBatch
from clearwood.data.hashing import compute_fingerprint, hash_rows, sum_hashes
from clearwood.data.roles import RoleSpec
from clearwood.data.statistics import ScanPlan, TableStatistics
from clearwood.data.table import TrainingData
from clearwood.exceptions import InputError
from clearwood.io.dataset import Dataset, open_dataset
from clearwood.io.scanning import (
    MAX_COUNT_BYTES,
    TrainingEncoder,
    load_training_data,
    scan_labeled_rows,
    scan_until_complete,
)
from clearwood.io.table import BATCH_BYTES, ShardSelector, widen_batch_bytes
from clearwood.learners.base import Model
from clearwood.utils.progress import CollectedProgress
from clearwood.utils.threads import Threads

_MAX_LOADED_BYTES = 2**28


def compute_dataset_fingerprint(
    model: Model, scored_dataset: Dataset, y: Any, sample_weight: Any, threads: Threads
) -> str | None:
    """Return the fingerprint that training on `scored_dataset` would record, or None if it would raise.

    A model keeps no categories of its unused columns, so the rows are read again as training reads them.
    """
    columns = model.schema.columns
    null_values = [
        *(scored_dataset.source.missing or ()),
        *(value for column in columns for value in column.null_values),
    ]
    source = replace(scored_dataset.source, missing=list(dict.fromkeys(null_values)) or None)
    roles = RoleSpec.from_parameters(model.parameters)
    # A pipe cannot be read twice, but it has been copied to a temporary file.
    files = getattr(scored_dataset.table, "files", None)
    try:
        with open_dataset(source, y, sample_weight, roles, files=files) as dataset:
            dataset.metadata.roles.ignore |= {
                column.name for column in columns if column.column_type == "ignored"
            }
            return _hash_dataset(dataset, threads)
    except InputError:
        return None


def _is_loadable(dataset: Dataset) -> bool:
    if dataset.table.is_resident:
        return True
    n_values, text_bytes = dataset.table.estimate_size()
    return 8 * n_values + text_bytes <= _MAX_LOADED_BYTES


def _hash_dataset(dataset: Dataset, threads: Threads) -> str:
    # Discards warnings, as the evaluation pass has already emitted the relevant ones.
    progress = CollectedProgress()
    if _is_loadable(dataset):  # This takes one pass, and not two.
        data = load_training_data(dataset, threads, progress)
        return compute_fingerprint(data.table.schema, _sum_row_hashes(data, threads))

    batch_bytes = widen_batch_bytes(BATCH_BYTES, len(dataset.names))

    def scan(plan: ScanPlan) -> TableStatistics:
        return scan_labeled_rows(
            dataset, plan, lambda _: None, ShardSelector(), batch_bytes, threads, progress
        )

    statistics = scan_until_complete(scan, ScanPlan(max_count_bytes=MAX_COUNT_BYTES))
    encoder = TrainingEncoder.from_statistics(statistics, progress)
    hash_sums = []

    def hash_batch(batch: LabeledBatch) -> None:
        hash_sums.append(_sum_row_hashes(encoder.encode(batch, threads), threads))

    scan_labeled_rows(dataset, statistics.plan, hash_batch, ShardSelector(), batch_bytes, threads, progress)
    return compute_fingerprint(encoder.schema, sum(hash_sums))


def _sum_row_hashes(data: TrainingData, threads: Threads) -> int:
    return sum_hashes(hash_rows(data, threads), data.weights)
