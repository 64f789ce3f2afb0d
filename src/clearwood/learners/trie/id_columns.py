"""Keeping ids and free text out of a trie that is trained in batches."""

from dataclasses import replace

import numpy as np

from clearwood.data.conversion import to_dictionary_array
from clearwood.data.id_detection import IdTracker, format_id_warning, is_id_like
from clearwood.data.roles import ColumnRoles
from clearwood.data.schema import Column
from clearwood.data.table import EncodedTable
from clearwood.data.values import NULL_TOKENS, to_text
from clearwood.io.incremental_reader import IncrementalBatch
from clearwood.learners.trie.cases import Cases
from clearwood.utils.progress import Progress


def drop_id_columns(
    cases: Cases, roles: ColumnRoles, progress: Progress
) -> tuple[Cases, dict[str, IdTracker]]:
    """Drop the id columns of `cases`, by the same rule as `fit`. Also return a tracker for each, by name."""
    table = cases.table
    columns = list(table.schema.columns)
    encoded_columns = dict(table.columns)
    weights = cases.weights if cases.has_frequency_weights else None
    trackers = {}
    for index, codes in table.columns.items():
        column = columns[index]
        if column.column_type != "category" or roles.is_categorical(column.name):
            continue
        counts = np.bincount(codes, weights, column.unseen_code)[1:].astype(np.int64).tolist()
        text_length = sum(len(category) for category in column.categories if isinstance(category, str))
        if is_id_like(sum(counts), len(column.categories), max(counts, default=0), text_length):
            columns[index] = Column(column.name, "ignored", null_values=column.null_values, is_id=True)
            del encoded_columns[index]
            counts_by_text = dict(zip(map(to_text, column.categories), counts, strict=True))
            trackers[column.name] = IdTracker.from_id_counts(counts_by_text)
    if not trackers:
        return cases, trackers
    progress.warn(format_id_warning(trackers))
    schema = replace(table.schema, columns=tuple(columns))
    return replace(cases, table=EncodedTable(schema, table.n_rows, encoded_columns)), trackers


def filter_id_columns(
    batch: IncrementalBatch, trackers: dict[str, IdTracker], roles: ColumnRoles
) -> IncrementalBatch:
    """Update `trackers` with `batch`, and return it without the columns that are still ids.

    A column whose values have begun to repeat loses its tracker, and becomes categorical in `roles`.
    """
    for name in trackers.keys() & batch.features.keys():
        column, array = batch.features[name]
        dictionary = to_dictionary_array(array)
        null_tokens = {*NULL_TOKENS, *column.null_values}
        tracker = trackers[name]
        for index in dictionary.indices[dictionary.indices >= 0]:
            if tracker.is_final:
                break
            text = to_text(dictionary.categories[index])
            if text not in null_tokens:
                tracker.update(text)
        if not tracker.is_id:
            del trackers[name]
            roles.categorical.add(name)
    return replace(
        batch, features={name: item for name, item in batch.features.items() if name not in trackers}
    )
