"""Accuracy without the other metrics, which is faster than a full evaluation."""

from typing import Any

from clearwood.data.targets import LabelEncoder
from clearwood.exceptions import InputError
from clearwood.learners.base import Model
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads, resolve_thread_count


def compute_accuracy(model: Model, X: Any, y: Any, sample_weight: Any, n_jobs: int | None) -> float:
    correct_weight = 0.0
    total_weight = 0.0
    label_encoder = LabelEncoder(model.schema.target)
    progress = Progress()
    with (
        Threads(resolve_thread_count(n_jobs)) as threads,
        model.open_reader(X, threads, progress, y, sample_weight) as reader,
    ):
        for table, y_true, weights in reader.iter_labeled_tables(label_encoder):
            [y_pred] = model.compute_outputs(table, ["decision"], threads)
            is_correct = y_pred == y_true
            correct_weight += is_correct.sum() if weights is None else weights[is_correct].sum()
            total_weight += len(y_true) if weights is None else weights.sum()
    if not total_weight:
        raise InputError("There are no labeled rows to score.")
    label_encoder.report_unseen(progress)
    return float(correct_weight / total_weight)
