"""Parsing a stream's batches by types that are inferred once. An invalid value rejects only its row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from clearwood.data.arrays import DictionaryArray, NumericArray, TypedArray, make_null_array
from clearwood.data.incremental_parser import IncrementalParser
from clearwood.data.names import NameIndex
from clearwood.data.schema import Column
from clearwood.data.targets import mask_and_trim_labels
from clearwood.exceptions import InputError, format_list
from clearwood.io.formats.base import FileBatch, RejectedRow
from clearwood.io.scanning import infer_column_types
from clearwood.io.streaming.blocks import StreamBlock
from clearwood.io.streaming.pipes import DEFAULT_TYPE_INFERENCE_ROWS
from clearwood.io.streaming.source import StreamSource
from clearwood.io.table import ReadRequest
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress

MAX_NEW_KEYS = 2000  # of JSON Lines, beyond those of the first rows
_RESUMED_TYPE_ROWS = 100_000


@dataclass
class StreamBatch:
    rows: FileBatch  # before type conversion
    features: dict[str, tuple[Column, TypedArray]]
    target: Column | None  # None until some row has had a label
    labels: DictionaryArray
    weights: Array | None  # NaN where a row has none
    rejected_rows: list[RejectedRow] = field(default_factory=list)

    def take(self, rows: Array | slice) -> StreamBatch:
        features = {name: (column, array.take(rows)) for name, (column, array) in self.features.items()}
        weights = None if self.weights is None else self.weights[rows]
        return StreamBatch(
            self.rows.take(rows), features, self.target, self.labels.take(rows), weights, self.rejected_rows
        )

    def reject(self, reasons: dict[int, str]) -> StreamBatch:
        """Return the batch with the rows in `reasons` moved to `rejected_rows`."""
        if not reasons:
            return self
        new_rows = [self.rows.reject(row, reason) for row, reason in reasons.items()]
        rejected_rows = self.rejected_rows + new_rows
        batch = self.take(np.delete(np.arange(self.rows.n_rows), list(reasons)))
        return replace(batch, rejected_rows=sorted(rejected_rows, key=lambda row: row.line))


class StreamReader:
    """`known_columns` are those of a checkpoint. `non_feature_names` are columns such as an id."""

    def __init__(
        self,
        source: StreamSource,
        known_columns: Sequence[Column],
        non_feature_names: Sequence[str],
        passthrough_names: Sequence[str],
    ) -> None:
        self.source = source
        self.dataset = source.dataset
        self.metadata = source.dataset.metadata
        self.non_feature_names = set(non_feature_names)
        self.passthrough_names = set(passthrough_names)
        self.known_columns = list(known_columns)
        self.seen_names: set[str] = set()
        self.has_too_many_keys = False

    def make_parser(self, n_type_inference_rows: int | None, progress: Progress) -> IncrementalParser:
        """Infer the types that are not known yet: from all rows of a file, or the first rows of a pipe."""
        dataset = self.dataset
        metadata = self.metadata
        if metadata.weight_name:
            metadata.declared_types[metadata.weight_name] = "number"
        known_index = NameIndex([column.name for column in self.known_columns])
        names = [name for name in dataset.names if self._is_parsed(name)]
        known = {
            name: self.known_columns[index] for name in names if (index := known_index.find(name)) is not None
        }
        if n_type_inference_rows is None and (self.source.pipe or self.known_columns):
            n_type_inference_rows = DEFAULT_TYPE_INFERENCE_ROWS if self.source.pipe else _RESUMED_TYPE_ROWS
        new_names = [name for name in names if name not in known]
        inferred, _ = infer_column_types(
            dataset, new_names, progress, is_lenient=True, max_rows=n_type_inference_rows
        )
        columns = known | {column.name: column for column in inferred if column.column_type != "ignored"}
        parser = dataset.make_parser(dataset.warnings, known)
        return IncrementalParser([*self.known_columns, *columns.values()], metadata, parser, is_lenient=True)

    def _is_parsed(self, name: str) -> bool:
        metadata = self.metadata
        if name in (metadata.target_name, metadata.weight_name):
            return True
        is_index = name in self.dataset.table.layout.index_names and name not in metadata.feature_names
        return not (name in self.non_feature_names or metadata.roles.is_ignored(name) or is_index)

    def iter_batches(
        self, parser: IncrementalParser, max_bytes: int
    ) -> Iterator[tuple[int, StreamBlock, StreamBatch | None]]:
        """Yield each block with the index of its file and its parsed rows."""

        def get_dtype_hint(name: str) -> np.dtype | None:
            column = None if name in self.passthrough_names else parser.find_column(name)
            return parser.parser.dtype_hints.get(column.name) if column else None

        request = ReadRequest(self.dataset.warnings, max_bytes=max_bytes, get_dtype_hint=get_dtype_hint)
        for file_index, block in self.source.iter_blocks(request):
            yield file_index, block, self._parse(block.batch, parser) if block.batch else None

    def _parse(self, batch: FileBatch, parser: IncrementalParser) -> StreamBatch:
        metadata = self.metadata
        indices = [
            index
            for index, name in enumerate(batch.names)
            if self._register_key(name) and self._is_parsed(name)
        ]
        parsed = parser.parse(batch.select([batch.names[index] for index in indices], indices))
        features = dict(parsed.columns)
        target, labels = features.pop(str(metadata.target_name), (None, None))
        weights = None
        if metadata.weight_name:
            _, array = features.pop(metadata.weight_name, (None, NumericArray(np.full(batch.n_rows, np.nan))))
            if not isinstance(array, NumericArray):
                raise InputError(f"The weights in column {metadata.weight_name!r} must be numbers.")
            weights = np.ma.filled(array.values.astype(np.float64), np.nan)
            for row in np.flatnonzero((weights < 0) | np.isinf(weights)).tolist():
                parsed.invalid_reasons.setdefault(row, "has a weight that is negative or infinite")
        if target is None or labels is None:
            labels = make_null_array(batch.n_rows)
        else:
            labels = mask_and_trim_labels(labels, target)
        stream_batch = StreamBatch(batch, features, target, labels, weights, batch.rejected_rows)
        return stream_batch.reject(parsed.invalid_reasons)

    def _register_key(self, name: str) -> bool:
        """Record the column `name`. Return False if it is new and exceeds MAX_NEW_KEYS."""
        is_required = name in (self.metadata.target_name, self.metadata.weight_name)
        is_full = len(self.seen_names) >= len(self.dataset.names) + MAX_NEW_KEYS
        if is_full and name not in self.seen_names and not is_required:
            self.has_too_many_keys = True
            return False
        self.seen_names.add(name)
        return True

    def report(self, progress: Progress) -> None:
        roles = self.metadata.roles
        requested = {
            *roles.ignore,
            *roles.categorical,
            *roles.ordinal,
            *self.passthrough_names,
            self.metadata.weight_name,
        }
        missing_names = sorted(name for name in requested - self.seen_names if name)
        if self.dataset.table.layout.allows_new_columns and self.seen_names and missing_names:
            progress.warn(f"No line had the key {format_list(missing_names)}.")
        if self.has_too_many_keys:
            progress.warn(f"Skipped the keys that came after the first {MAX_NEW_KEYS:,} new ones.")
        self.dataset.warnings.report(progress)
