"""Reading training rows for an incremental model, which may gain columns, categories and classes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from clearwood.data.arrays import DictionaryArray, TypedArray
from clearwood.data.batch import Batch
from clearwood.data.conversion import to_dictionary_array
from clearwood.data.incremental_parser import IncrementalParser
from clearwood.data.names import NameIndex
from clearwood.data.schema import Column, Schema
from clearwood.data.targets import (
    check_classes,
    drop_unlabeled_rows,
    mask_and_trim_labels,
    report_unlabeled_rows,
)
from clearwood.data.values import to_category
from clearwood.io.dataset import Dataset
from clearwood.io.encoded_batches import find_source_names
from clearwood.io.scanning import check_shape, infer_column_types
from clearwood.io.table import ReadRequest
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress

_MIN_ROWS_TO_CHECK_CLASSES = 21


@dataclass
class IncrementalBatch:
    """The labeled rows of one batch, parsed, under the model's column names."""

    features: dict[str, tuple[Column, TypedArray]]
    labels: DictionaryArray
    weights: Array | None
    source_rows: Array | None  # the index of each row in the batch, if some had no label
    n_source_rows: int
    matrix: Array | None = None  # floats (rows, all columns of the dataset), in place of `features`


@dataclass
class IncrementalReader:
    dataset: Dataset
    names: dict[str, str]  # from each feature's name in the dataset to its name in the model
    target: Column
    parser: IncrementalParser
    progress: Progress

    def iter_batches(
        self, max_bytes: int | None, accepts_matrix: Callable[[], bool] = lambda: False
    ) -> Iterator[IncrementalBatch]:
        """A batch that is one array of floats is not parsed, if `accepts_matrix` returns True for it."""
        dataset = self.dataset
        metadata = dataset.metadata

        def get_dtype_hint(name: str) -> np.dtype | None:
            return self.parser.parser.dtype_hints.get(self.names.get(name, ""))

        columns = None if dataset.table.layout.allows_new_columns else dataset.list_feature_columns()
        request = ReadRequest(dataset.warnings, columns, max_bytes=max_bytes, get_dtype_hint=get_dtype_hint)
        n_unlabeled = 0
        for source_batch in dataset.iter_labeled_batches(request):
            batch = drop_unlabeled_rows(source_batch, self.target, metadata.has_label_column)
            n_unlabeled += batch.n_source_rows - batch.features.n_rows
            matrix = batch.features.matrix if batch.features.matrix is not None and accepts_matrix() else None
            features = self._parse_features(batch.features) if matrix is None else {}
            labels = to_dictionary_array(batch.labels)
            if metadata.has_label_column:
                labels = mask_and_trim_labels(labels, self.target)
            yield IncrementalBatch(
                features, labels, batch.weights, batch.source_rows, batch.n_source_rows, matrix
            )
        dataset.warnings.report(self.progress)
        report_unlabeled_rows(n_unlabeled, self.target.name, self.progress)

    def _parse_features(self, batch: Batch) -> dict[str, tuple[Column, TypedArray]]:
        features = self.dataset.select_features(batch)
        model_names = [self.names.get(name, name) for name in features.names]
        return self.parser.parse(features.select(model_names, range(len(model_names)))).columns


def open_incremental_reader(
    dataset: Dataset, schema: Schema | None, used_indices: list[int], progress: Progress
) -> IncrementalReader:
    """Infer the types of the columns that `schema`, the model's so far, does not have yet."""
    metadata = dataset.metadata
    target_name = dataset.require_target()
    check_shape(dataset)
    names = _match_names(dataset, schema, used_indices)
    known_columns = [schema.columns[index] for index in schema.used_indices] if schema else []
    name_index = NameIndex([column.name for column in known_columns])
    indices = name_index.find_or_add(list(names.values()), can_add=lambda _: False)
    known = {
        name: known_columns[index] for name, index in zip(names, indices, strict=True) if index is not None
    }
    new_names = [name for name in dataset.list_feature_columns() if name not in known]
    has_classes = bool(schema and schema.target.categories)
    scans_target = metadata.has_label_column and not has_classes
    if scans_target:
        new_names.append(target_name)
    inferred, n_rows = infer_column_types(dataset, new_names, progress)
    if schema and has_classes:
        target = schema.target.with_null_values(metadata.options.null_values)
    else:
        target = inferred.pop() if scans_target else Column(target_name, "category")
        classes = list(target.categories)
        if dataset.label_values is not None:
            labels = to_dictionary_array(dataset.label_values)
            classes = [
                to_category(labels.categories[index]) for index in np.flatnonzero(labels.count_categories())
            ]
            n_rows = len(labels)
        if n_rows >= _MIN_ROWS_TO_CHECK_CLASSES and len(classes) > 2:
            check_classes(classes, n_rows, target_name, target_name in metadata.roles.categorical)
        target = replace(target, column_type="category", categories=(), aliases={})
    columns = [*known_columns, *(replace(column, name=names[column.name]) for column in inferred)]
    parser = IncrementalParser(
        columns, metadata, dataset.make_parser(dataset.warnings, known), is_lenient=False
    )
    return IncrementalReader(dataset, names, target, parser, progress)


def _match_names(dataset: Dataset, schema: Schema | None, used_indices: list[int]) -> dict[str, str]:
    """Map each feature's name in `dataset` to its name in `schema`."""
    feature_names = dataset.metadata.feature_names
    layout = dataset.table.layout
    if schema and schema.columns and not layout.allows_new_columns:
        source_names = find_source_names(dataset, schema, used_indices)
        has_other_names = source_names != [schema.names[index] for index in used_indices]
        if not layout.has_header or (has_other_names and not schema.has_feature_names):
            return dict(zip(feature_names, schema.names, strict=True))
    return {name: name for name in feature_names}
