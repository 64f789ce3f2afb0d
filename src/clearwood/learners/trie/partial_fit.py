"""Incremental training: adding rows to a trie, or starting one with them."""

from dataclasses import replace
from typing import Any

import numpy as np

from clearwood.data.arrays import DictionaryArray
from clearwood.data.category_encoder import CategoryEncoder, freeze_column
from clearwood.data.incremental import IncrementalSchema
from clearwood.data.roles import RoleSpec
from clearwood.data.schema import MAX_CLASSES, Column, Schema
from clearwood.data.table import EncodedTable
from clearwood.exceptions import InputError, format_list
from clearwood.io.dataset import open_dataset
from clearwood.io.incremental_reader import IncrementalBatch, open_incremental_reader
from clearwood.learners.base import make_provenance
from clearwood.learners.trie.cases import Cases, concatenate_cases
from clearwood.learners.trie.fit import fit_cases, merge_schema_intervals
from clearwood.learners.trie.id_columns import drop_id_columns, filter_id_columns
from clearwood.learners.trie.model import InputState, TrieModel
from clearwood.learners.trie.params import TrieParams
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads

# A refit occurs when the total weight has grown by this factor, so a row takes amortized constant time.
_REFIT_GROWTH_FACTOR = 1.25
_NO_LIMIT = 2**62


def partial_fit(
    model: TrieModel | None,
    X: Any,
    y: Any,
    *,
    sample_weight: Any,
    classes: Any,
    params: TrieParams,
    threads: Threads,
    progress: Progress,
) -> TrieModel:
    """Return `model` with the rows of `X` added in place, or a new model if it is None or needs a refit."""
    previous_schema = model.schema if model else None
    used_indices = model.used_feature_indices if model else []
    roles = RoleSpec() if model else params.roles
    with open_dataset(
        X, y, sample_weight, roles, schema=previous_schema, used_indices=used_indices
    ) as dataset:
        metadata = dataset.metadata
        if model is None:
            params = merge_schema_intervals(params, dataset.schema_file)
            incremental_schema = IncrementalSchema(metadata.roles, _NO_LIMIT)
            incremental_schema.find_or_add(metadata.feature_names)
        else:
            if params.intervals is None and params.variant == model.params.variant:
                params = replace(params, intervals=model.params.intervals)
            incremental_schema = model.pop_incremental_schema() or _rebuild_incremental_schema(model)
            dataset = dataset.with_roles(incremental_schema.roles)
        reader = open_incremental_reader(dataset, previous_schema, used_indices, progress)
        id_trackers = model.input_state.id_trackers if model else {}
        batches = [
            filter_id_columns(batch, id_trackers, incremental_schema.roles)
            for batch in reader.iter_batches(None)
        ]
    if previous_schema is None:
        previous_schema = Schema((), reader.target, metadata.has_feature_names, metadata.source_names)

    batch_weights = [
        np.ones(len(batch.labels)) if batch.weights is None else batch.weights for batch in batches
    ]
    mean_weight = _resolve_mean_weight(model, np.concatenate([np.empty(0), *batch_weights]))
    if mean_weight and sample_weight is not None:
        batch_weights = [weights / mean_weight for weights in batch_weights]

    previous_version = (incremental_schema.n_bytes, incremental_schema.version)
    incremental_schema.add_null_values(metadata.options.null_values)
    batch_features = [
        _encode_features(incremental_schema, batch, row_mask=weights > 0, progress=progress)
        for batch, weights in zip(batches, batch_weights, strict=True)
    ]
    if model is not None and previous_version == (incremental_schema.n_bytes, incremental_schema.version):
        columns = previous_schema.columns
    else:
        columns = tuple(map(freeze_column, incremental_schema.columns))
    target = _with_new_classes(previous_schema.target, classes, [batch.labels for batch in batches])
    schema = replace(previous_schema, columns=columns, target=target)

    n_rows = model.input_state.n_rows if model else 0
    chunks = []
    for batch, features, weights in zip(batches, batch_features, batch_weights, strict=True):
        chunks.append(_make_batch_cases(batch, features, weights, schema, row_offset=n_rows))
        n_rows += batch.n_source_rows
    input_state = InputState(
        n_rows=n_rows,
        roles=incremental_schema.roles,
        mean_weight=mean_weight,
        incremental_schema=incremental_schema,
        id_trackers=id_trackers,
    )
    return _update_model(model, chunks, schema, input_state, params, threads, progress)


def _resolve_mean_weight(model: TrieModel | None, weights: Array) -> float | None:
    """Return the weight that counts as one row, or None as long as all weights are integer frequencies."""
    if model is None and not weights.any():
        raise InputError("There is nothing to learn from: no row has a label and a weight above zero.")
    mean_weight = model.input_state.mean_weight if model else None
    if not mean_weight and (weights % 1).any():
        return float(weights[weights > 0].mean())
    return mean_weight


def _encode_features(
    incremental_schema: IncrementalSchema, batch: IncrementalBatch, row_mask: Array, progress: Progress
) -> dict[int, Array]:
    """Return the encoded columns of `batch` by schema index. Only the rows in `row_mask` add categories."""
    indices = incremental_schema.find_or_add(list(batch.features), can_add=False)
    parsed_columns = {
        index: column
        for index, column in zip(indices, batch.features.values(), strict=True)
        if index is not None
    }
    encoded_columns = incremental_schema.encode(parsed_columns, row_mask, progress)
    return {
        index: np.maximum(values, 0) if index in incremental_schema.encoders else values
        for index, values in encoded_columns.items()
    }


def _make_batch_cases(
    batch: IncrementalBatch, features: dict[int, Array], weights: Array, schema: Schema, row_offset: int
) -> Cases:
    """Return the rows of `batch` that have a nonzero weight, numbered from `row_offset`."""
    rows = np.arange(len(weights)) if batch.source_rows is None else batch.source_rows
    class_indices = np.array([*schema.target.matcher.get_codes(batch.labels.categories), 0]) - 1
    cases = Cases(
        table=EncodedTable(schema, len(weights), features),
        labels=batch.labels.map_categories(class_indices).astype(np.uint16),
        weights=weights,
        first_rows=row_offset + rows,
        has_frequency_weights=not (weights % 1).any(),
    )
    return cases.take(np.flatnonzero(weights))


def _update_model(
    model: TrieModel | None,
    chunks: list[Cases],
    schema: Schema,
    input_state: InputState,
    params: TrieParams,
    threads: Threads,
    progress: Progress,
) -> TrieModel:
    """Add `chunks`, which have `schema`, to `model` if its index can take them, and otherwise refit."""
    provenance = make_provenance(file_name=None, fingerprint=None)
    if model is not None and not chunks:
        model.record_update(_discard_stale_schema(input_state, schema, model.schema), provenance)
        return model

    cases = concatenate_cases(chunks, schema)
    if model is not None and _can_add_without_refit(model, cases):
        if len(cases):
            model.add_cases(cases.deduplicate(threads))
        model.record_update(input_state, provenance)
        return model

    if model is not None:
        cases = concatenate_cases([_relabel_cases(model.cases, schema.target), cases], schema)
    cases, new_trackers = drop_id_columns(cases, input_state.roles, progress)
    input_state = replace(input_state, id_trackers=input_state.id_trackers | new_trackers)
    return fit_cases(
        cases.deduplicate(threads),
        params,
        input_state=_discard_stale_schema(input_state, schema, cases.table.schema),
        provenance=provenance,
        threads=threads,
        progress=progress,
    )


def _discard_stale_schema(input_state: InputState, input_schema: Schema, model_schema: Schema) -> InputState:
    """Return `input_state`, without its incremental schema if the model dropped columns as ids."""
    if model_schema.used_indices == input_schema.used_indices:
        return input_state
    return replace(input_state, incremental_schema=None)


def _relabel_cases(cases: Cases, target: Column) -> Cases:
    """Return `cases` with labels that index the classes of `target`, which may have gained some."""
    previous_classes = cases.table.schema.target.categories
    class_indices = np.array([target.get_code(label) - 1 for label in previous_classes], np.uint16)
    return replace(cases, labels=class_indices[cases.labels])


def _with_new_classes(target: Column, declared_classes: Any, label_arrays: list[DictionaryArray]) -> Column:
    """Add `declared_classes` and the labels of `label_arrays`. Return `target` itself if none is new."""
    encoder = CategoryEncoder(target, is_target=True)
    if declared_classes is not None:
        for label in declared_classes:
            encoder.add(label)
    for labels in label_arrays:
        for _, label in encoder.find_new_values(labels):
            encoder.add(label, labels.is_declared_categorical)
    fractional_labels = [label for label in encoder.categories if isinstance(label, float) and label % 1]
    if target.categories and fractional_labels and fractional_labels[0] not in target.categories:
        raise InputError(
            f"The classes are {format_list(target.categories)}, but these labels look continuous: "
            f"{format_list(fractional_labels)}."
        )
    if len(encoder.categories) > MAX_CLASSES:
        raise InputError(f"y has {len(encoder.categories):,} classes; the maximum is {MAX_CLASSES:,}.")
    if len(encoder.categories) == len(target.categories):
        return target
    frozen = freeze_column(encoder.column)
    return replace(frozen, categories=tuple(sorted(frozen.categories)))


def _rebuild_incremental_schema(model: TrieModel) -> IncrementalSchema:
    roles = model.input_state.roles
    id_names = {column.name for column in model.schema.columns if column.is_id}
    id_names -= model.input_state.id_trackers.keys()
    incremental_schema = IncrementalSchema(replace(roles, ignore=roles.ignore | id_names), _NO_LIMIT)
    incremental_schema.load_columns(model.schema.columns)
    return incremental_schema


def _can_add_without_refit(model: TrieModel, new_cases: Cases) -> bool:
    schema = new_cases.table.schema
    column_types = [column.column_type for column in schema.columns]
    total_weight = model.counts.sum() + new_cases.weights.sum()
    return (
        schema.target is model.schema.target
        and column_types == [column.column_type for column in model.schema.columns]
        and bool(total_weight < _REFIT_GROWTH_FACTOR * model.weight_at_fit)
    )
