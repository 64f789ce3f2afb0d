"""Spooling a shard's rows to disk while their statistics are gathered, and encoding them afterwards."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clearwood.data.arrays import ColumnArray, DictionaryArray, NumericArray
from clearwood.data.batch import ArrayBatch, LabeledBatch
from clearwood.data.table import TrainingData
from clearwood.io.scanning import TrainingEncoder
from clearwood.utils.arrays import Array
from clearwood.utils.scratch import ScratchStore
from clearwood.utils.threads import Threads


class BatchSpooler:
    def __init__(self, store: ScratchStore, threads: Threads) -> None:
        self._store = store
        self._threads = threads
        self._n_batches = 0

    def clear(self) -> None:
        for index in range(self._n_batches):
            self._store.remove(f"batch.{index}")
        self._n_batches = 0

    def append(self, batch: LabeledBatch) -> None:
        features = batch.features
        arrays = [_narrow_array(features.get_column(index)) for index in range(len(features.names))]
        narrow_features = ArrayBatch(features.names, arrays, features.n_rows)
        narrow_batch = replace(batch, features=narrow_features, labels=_narrow_array(batch.labels))
        self._store.put(f"batch.{self._n_batches}", narrow_batch)
        self._n_batches += 1

    def iter_chunks(self, encoder: TrainingEncoder, chunk_rows: int) -> Iterator[TrainingData]:
        """Yield the encoded rows in chunks of `chunk_rows`. Each batch is removed once it has been read."""
        pending: list[TrainingData] = []
        for index in range(self._n_batches):
            data = encoder.encode(self._store.get(f"batch.{index}"), self._threads)
            self._store.remove(f"batch.{index}")
            columns = data.table.columns
            columns |= {column: _narrow_integers(values) for column, values in columns.items()}
            pending.append(data)
            if sum(batch.table.n_rows for batch in pending) < chunk_rows:
                continue
            data = TrainingData.stack(pending, consume=True)
            end = data.table.n_rows // chunk_rows * chunk_rows
            pending = [data.take(np.arange(end, data.table.n_rows))]
            yield from (data.take(slice(start, start + chunk_rows)) for start in range(0, end, chunk_rows))
        if sum(batch.table.n_rows for batch in pending):
            yield TrainingData.stack(pending)


def _narrow_array(array: ColumnArray) -> ColumnArray:
    if isinstance(array, NumericArray):
        return replace(array, values=_narrow_integers(array.values))
    if isinstance(array, DictionaryArray):
        dtype = np.min_scalar_type(-1 - len(array.categories))
        return replace(array, indices=array.indices.astype(dtype, copy=False))
    return array


def _narrow_integers(values: Array) -> Array:
    """Return signed integer `values` in the smallest dtype that holds them, to write fewer bytes."""
    if values.dtype.kind != "i" or len(values) == 0:
        return values
    integers = np.ma.getdata(values)
    return values.astype(
        np.min_scalar_type(min(int(integers.min()), -1 - int(integers.max()), -1)), copy=False
    )
