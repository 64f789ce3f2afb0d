"""Comparing the predictions of two models on the same rows, in one pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from clearwood.data.batch import Batch
from clearwood.data.names import NameIndex
from clearwood.data.roles import RoleSpec
from clearwood.evaluation.fingerprints import has_training_class_counts, is_training_fingerprint
from clearwood.evaluation.monitoring.diff_result import ModelDiff
from clearwood.evaluation.monitoring.paired_counts import PairedCounts
from clearwood.exceptions import InputError, format_count
from clearwood.io.dataset import Dataset, open_dataset
from clearwood.io.encoded_batches import EncodedReader, iter_shared_batches
from clearwood.io.formats.base import FileBatch
from clearwood.io.passthrough import find_passthrough_columns
from clearwood.learners.base import Model
from clearwood.prediction.arrays import make_model_reader
from clearwood.prediction.fingerprints import compute_dataset_fingerprint
from clearwood.utils.jit_deferral import deferral
from clearwood.utils.messages import WarningCollector
from clearwood.utils.progress import CollectedProgress, Progress
from clearwood.utils.threads import Threads, resolve_thread_count

_CHANGE_COLUMNS = ("row", "old_prediction", "new_prediction", "old_probability", "new_probability")


def compute_model_diff(
    old: Model,
    new: Model,
    X: Any,
    y: Any,
    *,
    sample_weight: Any,
    n_jobs: int | None,
    progress: Progress,
    consume_changed_rows: Callable[[Iterator[pl.DataFrame]], pl.DataFrame | None],
    passthrough: Sequence[str] = (),
) -> ModelDiff:
    """Compare `old` with `new` on `X`. `y` defaults to their target column, if `X` has it.

    `consume_changed_rows` must exhaust the frames of changed rows, which have the `passthrough` columns of a
    file. Its result becomes `changed_rows`.
    """
    counts = PairedCounts(old, new)
    reader_progress = CollectedProgress()
    with (
        Threads(resolve_thread_count(n_jobs)) as threads,
        _open_rows(old, new, X, y, sample_weight) as dataset,
    ):
        names = find_passthrough_columns(dataset, passthrough)
        if duplicate_names := [name for name in names if name in _CHANGE_COLUMNS]:
            raise InputError(
                f"Cannot keep the column {duplicate_names[0]!r}: an output column has that name."
            )
        readers = [
            make_model_reader(new, dataset, threads, reader_progress),
            # With its own collector, a value that both models read is not counted twice.
            make_model_reader(old, replace(dataset, warnings=WarningCollector()), threads, reader_progress),
        ]
        changed_rows = consume_changed_rows(_iter_changed_rows(counts, readers, names, progress))
        warning = _check_training_rows(counts, dataset, y, sample_weight, threads)
        if warning:
            reader_progress.warn(warning)
    for warning in dict.fromkeys(reader_progress.warnings):
        progress.warn(warning)
    if dataset.metadata.target_name is not None and counts.n_unlabeled:
        progress.warn(
            f"Accuracy and AUC leave out {format_count(counts.n_unlabeled, 'row')} with no "
            f"{dataset.metadata.target_name!r}."
        )
    return counts.build_result(changed_rows)


def _check_training_rows(
    counts: PairedCounts, dataset: Dataset, y: Any, sample_weight: Any, threads: Threads
) -> str | None:
    """Return a warning if either model was fitted to `dataset`. Equal class counts cause another pass."""
    if y is None:
        y = dataset.metadata.target_name
    class_counts = counts.count_classes()
    prefixes = []
    for side in (counts.old, counts.new):
        if has_training_class_counts(side.model, class_counts[side.class_indices], sample_weight is not None):
            deferral.add_steps(counts.n_rows * len(dataset.names))  # It reads unused columns too.
            fingerprint = compute_dataset_fingerprint(side.model, dataset, y, sample_weight, threads)
            if is_training_fingerprint(side.model, fingerprint):
                prefixes.append(side.prefix)
    if not prefixes:
        return None
    subject = "both models, so their" if len(prefixes) == 2 else f"the {prefixes[0]} model, so its"
    return f"These are the training rows of {subject} scores are optimistic. Compare on held-out rows."


@contextmanager
def _open_rows(old: Model, new: Model, X: Any, y: Any, sample_weight: Any) -> Iterator[Dataset]:
    with open_dataset(
        X, y, sample_weight, RoleSpec(), schema=new.schema, used_indices=new.used_feature_indices
    ) as dataset:
        metadata = dataset.metadata
        name_index = NameIndex(dataset.names)
        for model in (new, old):
            index = name_index.find(model.schema.target.name)
            if metadata.target_name is None and index is not None:
                target_name = dataset.names[index]
                feature_names = [name for name in metadata.feature_names if name != target_name]
                metadata = replace(
                    metadata, target_name=target_name, has_label_column=True, feature_names=feature_names
                )
        yield replace(dataset, metadata=metadata)


def _iter_changed_rows(
    counts: PairedCounts, readers: list[EncodedReader], passthrough: list[str], progress: Progress
) -> Iterator[pl.DataFrame]:
    new_reader, old_reader = readers
    for batch in iter_shared_batches(readers, passthrough):
        if batch.features.n_rows == 0:
            continue
        frame = pl.DataFrame(
            {
                **counts.old.predict(old_reader.encode(batch.features), old_reader.threads),
                **counts.new.predict(new_reader.encode(batch.features), new_reader.threads),
                "label": counts.encode_labels(batch, new_reader.dataset),
            }
        )
        counts.add_rows(frame, batch.weights)
        rows = np.flatnonzero(counts.old.get_class_indices(frame) != counts.new.get_class_indices(frame))
        passthrough_columns = [_get_series(batch.features, name).gather(rows) for name in passthrough]
        row_indices = pl.Series("row", batch.first_row + rows)
        yield pl.DataFrame([row_indices, *passthrough_columns, *counts.list_prediction_columns(frame[rows])])
        progress.report_step(f"Compared {batch.first_row + frame.height:,} rows")
    if not counts.size.total_weight:
        raise InputError("There are no rows to compare the models on.")


def _get_series(batch: Batch, name: str) -> pl.Series:
    assert isinstance(batch, FileBatch)
    return batch.get_series(name)
