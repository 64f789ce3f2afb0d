"""Reading a dataset by a fitted model's schema, in one pass and in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from clearwood.data.batch import Batch, LabeledBatch
from clearwood.data.encoding import BatchEncoder
from clearwood.data.metadata import HandleUnknown
from clearwood.data.names import NameIndex, make_missing_columns_error, match_columns
from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable
from clearwood.data.targets import LabelEncoder, check_weights, drop_unlabeled_rows, report_unlabeled_rows
from clearwood.exceptions import InputError, format_option
from clearwood.io.dataset import Dataset
from clearwood.io.memory import ColumnsBatch
from clearwood.io.table import BATCH_BYTES, ReadRequest, ShardSelector
from clearwood.utils.arrays import Array
from clearwood.utils.jit_deferral import deferral
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads


class EncodedReader:
    """Yields the columns `used_indices` of `schema`, matched in `dataset` by name or else by position."""

    def __init__(
        self,
        dataset: Dataset,
        schema: Schema,
        used_indices: Sequence[int],
        handle_unknown: HandleUnknown,
        threads: Threads,
        progress: Progress,
    ) -> None:
        self.dataset = dataset
        self.schema = schema
        self.threads = threads
        self.progress = progress
        self.source_names = find_source_names(dataset, schema, used_indices)
        columns = {
            name: schema.columns[index] for name, index in zip(self.source_names, used_indices, strict=True)
        }
        self._model_names = {name: column.name for name, column in columns.items()}
        parser = dataset.make_parser(dataset.warnings, columns)
        self.encoder = BatchEncoder(schema, used_indices, parser, handle_unknown)
        # The required keys that no line of an open-ended table has had yet.
        self._unseen_names: set[str] = set()
        if dataset.table.layout.allows_new_columns:
            self._unseen_names = set(self.source_names) - set(dataset.names)

    def _make_request(self, shard: ShardSelector | None, passthrough: Sequence[str]) -> ReadRequest:
        dtype_hints = self.encoder.parser.dtype_hints
        model_names = {
            name: model_name for name, model_name in self._model_names.items() if name not in passthrough
        }
        return ReadRequest(
            warnings=self.dataset.warnings,
            columns=list(dict.fromkeys([*self.source_names, *passthrough])),
            shard=shard or ShardSelector(),
            max_bytes=None if self.dataset.table.is_resident else BATCH_BYTES,
            get_dtype_hint=lambda name: dtype_hints.get(model_names.get(name, "")),
        )

    def find_indices(self, batch: Batch) -> list[int | None]:
        """Return the position in `batch` of each used column, or None where JSON Lines lack it."""
        self._unseen_names.difference_update(batch.names)
        if not self.dataset.table.layout.allows_new_columns:
            positions = {name: index for index, name in enumerate(batch.names)}
            return [positions.get(name) for name in self.source_names]
        indices = list(map(NameIndex(batch.names).find, self.source_names))
        self._unseen_names -= {
            name for name, index in zip(self.source_names, indices, strict=True) if index is not None
        }
        return indices

    def encode(self, batch: Batch) -> EncodedTable:
        deferral.add_rows(batch.n_rows)
        return self.encoder.encode(batch, self.find_indices(batch), self.threads)

    def iter_batches(
        self, shard: ShardSelector | None = None, passthrough: Sequence[str] = ()
    ) -> Iterator[Batch]:
        """Yield the batches to `encode`, at least one, and then report the warnings."""
        is_empty = True
        for batch in self.dataset.table.iter_batches(self._make_request(shard, passthrough)):
            is_empty = False
            yield batch
        if is_empty:
            yield ColumnsBatch([], [], 0)
        self._finish(shard)

    def iter_tables(self, shard: ShardSelector | None = None) -> Iterator[EncodedTable]:
        return map(self.encode, self.iter_batches(shard))

    def iter_weighted_tables(self) -> Iterator[tuple[EncodedTable, Array | None]]:
        """Yield all rows with their weights, whether or not they have labels."""
        if self.dataset.metadata.weight_name is None and self.dataset.weight_values is None:
            yield from ((table, None) for table in self.iter_tables())
            return
        for batch in iter_shared_batches([self]):
            yield self.encode(batch.features), batch.weights

    def iter_labeled_tables(
        self, label_encoder: LabelEncoder
    ) -> Iterator[tuple[EncodedTable, Array, Array | None]]:
        """Yield the rows that have a label, with their class indices and weights."""
        for batch in self.iter_labeled_batches():
            yield self.encode(batch.features), label_encoder.encode(batch.labels), batch.weights

    def iter_labeled_batches(self, passthrough: Sequence[str] = ()) -> Iterator[LabeledBatch]:
        """Yield the rows that have a label, not yet encoded, and with the columns `passthrough` too."""
        metadata = self.dataset.metadata
        target_name = self.dataset.require_target()
        self._check_target_is_not_feature()
        target = self.schema.target.with_null_values(metadata.options.null_values)
        n_unlabeled = 0
        for batch in self.dataset.iter_labeled_batches(self._make_request(None, passthrough)):
            labeled = drop_unlabeled_rows(batch, replace(target, name=target_name), metadata.has_label_column)
            n_unlabeled += batch.n_source_rows - labeled.features.n_rows
            yield labeled
        self._finish(None)
        report_unlabeled_rows(n_unlabeled, target_name, self.progress)

    def _check_target_is_not_feature(self) -> None:
        target_name = self.dataset.metadata.target_name
        if self.dataset.metadata.has_label_column and target_name in self.source_names:
            raise InputError(
                f"{format_option('y')} selects column {target_name!r}, which is a feature and not the labels."
            )

    def _finish(self, shard: ShardSelector | None) -> None:
        if self._unseen_names and (shard is None or shard.count == 1):
            raise make_missing_columns_error(sorted(self._unseen_names), self.dataset.names)
        self.dataset.warnings.report(self.progress)


def iter_shared_batches(
    readers: Sequence[EncodedReader], passthrough: Sequence[str] = ()
) -> Iterator[LabeledBatch]:
    """Read the table of `readers` once, in batches that each can `encode`, and then report the warnings."""
    requests = [reader._make_request(None, passthrough) for reader in readers]
    name_sets = [set(request.columns or ()) for request in requests]

    def get_shared_hint(name: str) -> np.dtype | None:
        hints = {
            request.get_dtype_hint(name)
            for request, names in zip(requests, name_sets, strict=True)
            if name in names
        }
        return hints.pop() if len(hints) == 1 else None

    for reader in readers:
        reader._check_target_is_not_feature()
    columns = list(dict.fromkeys(name for request in requests for name in request.columns or ()))
    shared_request = replace(requests[0], columns=columns, get_dtype_hint=get_shared_hint)
    for batch in readers[0].dataset.iter_labeled_batches(shared_request):
        if batch.weights is not None:
            check_weights(batch.weights, batch.features.locate)
        yield batch
    for reader in readers:
        reader._finish(None)


def find_source_names(dataset: Dataset, schema: Schema, used_indices: Sequence[int]) -> list[str]:
    """Return the name in `dataset` of each of the model's columns `used_indices`."""
    layout = dataset.table.layout
    names = layout.names
    if not (schema.has_feature_names and layout.has_header):
        names = dataset.metadata.feature_names or names
    if (
        dataset.source.is_file and layout.allows_new_columns
    ):  # Later lines may have the keys that the first lack.
        name_index = NameIndex(names)
        matches = {schema.names[index]: name_index.find(schema.names[index]) for index in used_indices}
        if any(match is not None for match in matches.values()):
            return [name if match is None else names[match] for name, match in matches.items()]
    if dataset.source.is_file and set(schema.names) <= set(names):  # Its table has named them by position.
        return [schema.names[index] for index in used_indices]
    try:
        return [names[index] for index in match_columns(names, layout.has_header, schema, used_indices)]
    except InputError as error:
        raise InputError(f"{dataset.file_name}: {error}" if dataset.source.is_file else str(error)) from None
