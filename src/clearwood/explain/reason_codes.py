"""Reason codes for every row of a table."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from clearwood.data.arrays import compute_null_mask
from clearwood.data.matching import MISSING_CODE
from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable
from clearwood.explain.caching import TreeCache
from clearwood.export.models import require_leaf_probabilities
from clearwood.export.reasons import (
    check_reason_count,
    find_leaf_reasons,
    format_missing_reason,
    format_unseen_reason,
    list_reason_names,
)
from clearwood.learners.base import Model
from clearwood.prediction.arrays import map_tables
from clearwood.tree.nodes import Tree
from clearwood.tree.predictor import TreePredictor
from clearwood.utils.arrays import Array
from clearwood.utils.forking import check_polars_threads
from clearwood.utils.threads import Threads, resolve_thread_count

_NO_REASON = 0  # as an index in the texts
_NO_COLUMN = -1
_STRING_VIEW = np.dtype("V16")
_BLOCK_ROWS = 2**16
_MIN_ARROW_ROWS = 2**17  # A smaller batch, as from a file, does not repay the import of PyArrow.
_MATRIX_BLOCK_ELEMENTS = 2**19


class ReasonCoder:
    """Looks up each row's reasons by its leaf, and replaces those on its missing and unseen values."""

    def __init__(self, tree: Tree, schema: Schema, positive_class_index: int, n_reasons: int) -> None:
        self.names = list_reason_names(n_reasons)
        self._predictor = TreePredictor(tree, schema)
        reasons_by_leaf = find_leaf_reasons(tree, schema, positive_class_index, n_reasons)
        shape = max(map(len, reasons_by_leaf.values())), len(tree.left)
        self._column_indices = np.full(shape, _NO_COLUMN, np.int32)
        self._text_indices = np.full(shape, _NO_REASON, np.uint32)
        texts = {"": _NO_REASON}
        for leaf, reasons in reasons_by_leaf.items():
            for rank, reason in enumerate(reasons):
                self._column_indices[rank, leaf] = reason.column_index
                self._text_indices[rank, leaf] = texts.setdefault(reason.text, len(texts))
        self._reason_columns = np.setdiff1d(self._column_indices, [_NO_COLUMN]).tolist()
        # By column index: the text indices for a missing value and for an unseen category.
        self._missing_texts = np.full(len(schema.columns), _NO_REASON, np.uint32)
        self._unseen_texts = self._missing_texts.copy()
        for index in self._reason_columns:
            column = schema.columns[index]
            self._missing_texts[index] = texts.setdefault(format_missing_reason(column), len(texts))
            self._unseen_texts[index] = texts.setdefault(format_unseen_reason(column), len(texts))
        self._texts = pl.Series([None, *list(texts)[1:]], dtype=pl.String)

    def compute_frame(self, table: EncodedTable, threads: Threads) -> pl.DataFrame:
        return self.decode_indices(self.compute_indices(table, threads), threads)

    def compute_indices(self, table: EncodedTable, threads: Threads) -> Array:
        """Return uint32 (rows of `table`, reasons of the leaf that has most), for `decode_indices`."""
        text_indices = np.empty((len(self._text_indices), table.n_rows), np.uint32)
        block_rows = _BLOCK_ROWS
        if table.matrix is not None:
            block_rows = _MATRIX_BLOCK_ELEMENTS // table.matrix.shape[1]

        def compute_block(_: int, start: int) -> None:
            rows = slice(start, start + block_rows)
            block = table.take(rows)
            leaves = self._predictor.find_leaves(block, Threads(1))
            block_indices = text_indices[:, rows]
            for node_texts, rank_texts in zip(self._text_indices, block_indices, strict=True):
                np.take(node_texts, leaves, out=rank_texts, mode="clip")
            if block.matrix is None:
                self._replace_by_column(block, leaves, block_indices)
            else:
                self._replace_in_matrix(block.matrix, leaves, block_indices)

        threads.run(compute_block, range(0, table.n_rows, block_rows), table.n_rows)
        return text_indices.T

    def _replace_by_column(self, table: EncodedTable, leaves: Array, text_indices: Array) -> None:
        def replace_reasons(column_index: int, row_mask: Array, replacements: Array) -> None:
            rows = np.flatnonzero(row_mask)
            ranks, offsets = np.nonzero(np.take(self._column_indices, leaves[rows], axis=1) == column_index)
            text_indices[ranks, rows[offsets]] = replacements[column_index]

        for index in self._reason_columns:
            values = table.get_column(index)
            column = table.schema.columns[index]
            if column.column_type == "category":
                replace_reasons(index, values == MISSING_CODE, self._missing_texts)
                replace_reasons(index, values == column.unseen_code, self._unseen_texts)
            else:
                replace_reasons(index, compute_null_mask(values), self._missing_texts)

    def _replace_in_matrix(self, matrix: Array, leaves: Array, text_indices: Array) -> None:
        """As `_replace_by_column`, but in one pass, where each column would read all of the matrix."""
        if not np.isnan(matrix.max()):
            return
        is_missing = np.isnan(matrix).reshape(-1)
        row_offsets = np.arange(0, matrix.size, matrix.shape[1])
        for node_columns, rank_texts in zip(self._column_indices, text_indices, strict=True):
            columns = node_columns[leaves]
            rows = np.flatnonzero(is_missing[row_offsets + columns] & (columns != _NO_COLUMN))
            rank_texts[rows] = self._missing_texts[columns[rows]]

    def decode_indices(self, text_indices: Array, threads: Threads) -> pl.DataFrame:
        check_polars_threads()
        columns = threads.map(self._gather_texts, text_indices.T, text_indices.size)
        if n_empty_columns := len(self.names) - len(columns):
            columns += [pl.Series(dtype=pl.String).clear(len(text_indices))] * n_empty_columns
        return pl.DataFrame(dict(zip(self.names, columns, strict=True)))

    def _gather_texts(self, text_indices: Array) -> pl.Series:
        """Copy Arrow's string views with NumPy, which takes a third of the time of Polars' `gather`."""
        if len(text_indices) < _MIN_ARROW_ROWS:
            return self._texts.gather(text_indices)
        import pyarrow as pa

        arrow_texts = self._texts.to_arrow(compat_level=pl.CompatLevel.newest())
        _, views, *data_buffers = arrow_texts.buffers()
        text_views = np.frombuffer(views, _STRING_VIEW)
        row_views = np.empty(len(text_indices), _STRING_VIEW)
        for start in range(0, len(text_indices), _BLOCK_ROWS):  # NumPy widens the indices, here in cache.
            rows = slice(start, start + _BLOCK_ROWS)
            np.take(text_views, text_indices[rows], out=row_views[rows], mode="clip")
        validity = np.packbits(text_indices != _NO_REASON, bitorder="little")
        buffers = [pa.py_buffer(validity), pa.py_buffer(row_views), *data_buffers]
        return pl.Series(pa.Array.from_buffers(arrow_texts.type, len(text_indices), buffers))


_CODERS = TreeCache[ReasonCoder]()


def get_reason_coder(model: Model, n_reasons: int, parameter_name: str = "n_reasons") -> ReasonCoder:
    """Return a coder for the current tree of `model`. Errors name `n_reasons` as `parameter_name`."""
    check_reason_count(n_reasons, parameter_name)
    tree = require_leaf_probabilities(model, "Reason codes")
    class_index = model.positive_class_index
    make_coder = partial(ReasonCoder, tree, model.schema, class_index, n_reasons)
    return _CODERS.get_value(model, make_coder, options=(class_index, n_reasons))


def compute_reason_codes(
    model: Model, X: Any, n_reasons: int, n_jobs: int | None, client: Any = None
) -> pl.DataFrame:
    coder = get_reason_coder(model, n_reasons)
    text_indices = map_tables(model, X, coder.compute_indices, n_jobs, client)
    with Threads(resolve_thread_count(n_jobs)) as threads:
        return coder.decode_indices(text_indices, threads)
