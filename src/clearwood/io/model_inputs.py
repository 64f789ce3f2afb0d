"""Opening the rows that a fitted model predicts, is scored on or is pruned by."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from clearwood.data.metadata import HandleUnknown
from clearwood.data.schema import Schema
from clearwood.data.table import TrainingData
from clearwood.data.targets import LabelEncoder
from clearwood.exceptions import InputError, format_list
from clearwood.io.adapters.resolution import is_path_list
from clearwood.io.dataset import open_dataset
from clearwood.io.encoded_batches import EncodedReader
from clearwood.io.scanning import check_shape
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads


@contextmanager
def open_reader(
    X: Any,
    y: Any,
    sample_weight: Any,
    schema: Schema,
    used_indices: Sequence[int],
    handle_unknown: HandleUnknown,
    threads: Threads,
    progress: Progress,
) -> Iterator[EncodedReader]:
    with open_dataset(X, y, sample_weight, schema=schema, used_indices=used_indices) as dataset:
        if y is not None:
            check_shape(dataset, needs_features=False)
        yield EncodedReader(dataset, schema, used_indices, handle_unknown, threads, progress)


def iter_validation_data(
    validation: Any, schema: Schema, threads: Threads, progress: Progress
) -> Iterator[TrainingData]:
    """`validation` is a pair (X, y), or a table that has the target's column."""
    is_pair = isinstance(validation, tuple | list) and len(validation) == 2
    if is_pair and isinstance(validation, list) and is_path_list(validation[1:]):  # Two files.
        is_pair = False
    X, y = validation if is_pair else (validation, schema.target.name)
    n_known = 0
    with open_reader(X, y, None, schema, schema.used_indices, "warn", threads, progress) as reader:
        for table, labels, _ in reader.iter_labeled_tables(LabelEncoder(schema.target)):
            # No tree can predict a class that training never saw, so such rows cannot favor one.
            known_rows = np.flatnonzero(labels < len(schema.target.categories))
            n_known += len(known_rows)
            if len(known_rows):
                yield TrainingData(table, labels.astype(np.uint16)).take(known_rows)
    if n_known == 0:
        raise InputError(
            f"No label of the validation set is one of the classes {format_list(schema.target.categories)}."
        )
