"""Measuring how far unlabeled rows have drifted from a model's training rows, in one pass."""

from dataclasses import replace
from typing import Any

import numpy as np

from clearwood.data.bin_counts import BinCounter
from clearwood.data.roles import RoleSpec
from clearwood.data.schema import Schema
from clearwood.data.table import NO_WEIGHTS, EncodedTable
from clearwood.evaluation.monitoring.column_drift import measure_column_drift
from clearwood.evaluation.monitoring.drift_result import Drift, LeafDrift
from clearwood.evaluation.monitoring.stability import MODERATE_PSI, compute_shift
from clearwood.evaluation.sample_size import SampleSize
from clearwood.exceptions import InputError
from clearwood.export.formatting import format_row_count
from clearwood.io.dataset import open_dataset
from clearwood.io.encoded_batches import EncodedReader
from clearwood.learners.base import Model
from clearwood.learners.drift_reference import NO_EDGES, DriftReference
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads, resolve_thread_count

_BLOCK_ROWS = 2**16


def measure_model_drift(
    model: Model, X: Any, sample_weight: Any, n_jobs: int | None, progress: Progress
) -> Drift:
    schema = model.schema
    used_indices = model.used_feature_indices
    # Unseen values are what is measured, so they never raise. The warning names the first.
    is_silent = model.parameters["handle_unknown"] == "ignore"
    with (
        Threads(resolve_thread_count(n_jobs)) as threads,
        open_dataset(X, None, sample_weight, RoleSpec(), schema=schema, used_indices=used_indices) as dataset,
    ):
        counts = _DriftCounts(model, model.load_drift_reference(threads))
        reader = EncodedReader(
            dataset, counts.read_schema, used_indices, "ignore" if is_silent else "warn", threads, progress
        )
        for table, weights in reader.iter_weighted_tables():
            counts.add_table(table, weights, threads)
            progress.report_step(f"Counted {counts.size.total_weight:,.0f} rows")
    if not counts.size.total_weight:
        raise InputError("There are no rows to measure drift on.")
    drift = counts.build_result()
    if drift.has_high_noise:
        progress.warn(
            f"With {format_row_count(drift.rows)} against {drift.training_rows:,.0f} in training, sampling "
            f"noise alone can exceed a PSI of {MODERATE_PSI}. Compare each PSI with its noise level."
        )
    return drift


class _DriftCounts:
    """The running totals of each column's bins and, for a tree, of each node."""

    def __init__(self, model: Model, reference: DriftReference) -> None:
        self._model = model
        self._reference = reference
        self._tree = model.tree_view
        schema = model.schema
        indices = model.used_feature_indices
        self._ordinal_indices = [index for index in indices if schema.columns[index].column_type == "ordinal"]
        # An encoded ordinal does not distinguish an unseen value from a missing one, as a category does.
        self.read_schema = _to_categories(schema, self._ordinal_indices)
        edges = {index: reference[index].edges if index in reference else NO_EDGES for index in indices}
        self._counter = BinCounter(schema, edges)
        self._n_nodes = 0 if self._tree is None else len(self._tree.left)
        # The bins, followed by the nodes.
        self._counts = np.zeros(self._counter.n_bins + self._n_nodes)
        self.size = SampleSize()

    def add_table(self, table: EncodedTable, weights: Array | None, threads: Threads) -> None:
        def count_block(start: int) -> Array:
            rows = slice(start, start + _BLOCK_ROWS)
            return self._count_rows(table.take(rows), None if weights is None else weights[rows])

        starts = range(0, table.n_rows, _BLOCK_ROWS)
        if weights is None:
            self._counts += threads.sum(count_block, starts, table.n_rows)
        else:  # Floats are added in a fixed order, so that threads cannot change the result.
            self._counts += sum(threads.map(count_block, starts, table.n_rows))
        self.size.add_rows(table.n_rows, weights)

    def _count_rows(self, table: EncodedTable, weights: Array | None) -> Array:
        bin_counts = self._counter.count_rows(table, NO_WEIGHTS if weights is None else weights)
        if self._tree is None:
            return bin_counts
        [leaves] = self._model.compute_outputs(self._restore_ordinals(table), ["leaf"], Threads(1))
        return np.concatenate((bin_counts, np.bincount(leaves, weights, self._n_nodes)))

    def _restore_ordinals(self, table: EncodedTable) -> EncodedTable:
        schema = self._model.schema
        columns = dict(table.columns)
        for index in self._ordinal_indices:
            ranks = np.arange(schema.columns[index].unseen_code + 1, dtype=np.float64)
            ranks[[0, -1]] = np.nan
            columns[index] = ranks[columns[index]]
        return EncodedTable(schema, table.n_rows, columns, table.matrix)

    def build_result(self) -> Drift:
        model = self._model
        schema = model.schema
        n_rows = self.size.effective_rows
        columns = [
            measure_column_drift(schema.columns[index], self._reference.get(index), counts, n_rows)
            for index, counts in self._counter.split_counts(self._counts).items()
        ]
        columns.sort(key=lambda column: -column.shift.psi if column.shift else 0)
        leaf_drift = None
        training_counts = model.estimate_leaf_rows()
        if self._tree is not None and training_counts is not None and training_counts.any():
            leaves = np.flatnonzero(self._tree.left < 0)
            shift = compute_shift(training_counts, self._counts[self._counter.n_bins + leaves], n_rows)
            leaf_drift = LeafDrift(self._tree, schema, leaves, shift, model.predicts_by_leaf)
        training_rows = model.summarize()["rows"] if training_counts is None else round(training_counts.sum())
        return Drift(self.size.total_weight, training_rows, schema.target.name, columns, leaf_drift)


def _to_categories(schema: Schema, indices: list[int]) -> Schema:
    if not indices:
        return schema
    columns = list(schema.columns)
    for index in indices:
        columns[index] = replace(columns[index], column_type="category")
    return replace(schema, columns=tuple(columns))
