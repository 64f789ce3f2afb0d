"""One output of a model for every row of a table, as an array."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from clearwood.data.table import EncodedTable
from clearwood.io.dataset import Dataset, open_dataset
from clearwood.io.encoded_batches import EncodedReader
from clearwood.io.memory import is_dask_frame
from clearwood.io.source import to_source
from clearwood.io.table import ShardSelector
from clearwood.learners.base import Model, Output
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads, resolve_thread_count

type TableFunction = Callable[[EncodedTable, Threads], Array]


def predict_array(model: Model, X: Any, output: Output, n_jobs: int | None, client: Any = None) -> Array:
    """Return `output` for each row of `X`. With a Dask `client`, its workers read a file."""
    if output == "label" and _is_distributed(X, client):  # Class indices are cheaper to transfer than labels.
        return model.schema.classes[predict_array(model, X, "decision", n_jobs, client)]
    return map_tables(model, X, partial(_compute_output, model, output), n_jobs, client)


def map_tables(
    model: Model, X: Any, function: TableFunction, n_jobs: int | None, client: Any = None
) -> Array:
    """Concatenate the results of `function`, which must be picklable, on each encoded batch of `X`."""
    if not _is_distributed(X, client):
        return _map_locally(model, function, n_jobs, X)
    if is_dask_frame(X):
        return _map_dask_frame(model, X, function, client)
    return _map_file_on_cluster(model, X, function, client)


def _is_distributed(X: Any, client: Any) -> bool:
    return is_dask_frame(X) or (client is not None and to_source(X).is_file)


def _compute_output(model: Model, output: Output, table: EncodedTable, threads: Threads) -> Array:
    return model.compute_outputs(table, [output], threads)[0]


def _map_locally(model: Model, function: TableFunction, n_jobs: int | None, X: Any) -> Array:
    with (
        Threads(resolve_thread_count(n_jobs)) as threads,
        model.open_reader(X, threads, Progress()) as reader,
    ):
        arrays = [function(table, threads) for table in reader.iter_tables()]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _map_dask_frame(model: Model, X: Any, function: TableFunction, client: Any) -> Array:
    dask = sys.modules["dask"]  # It is imported already, since X is a Dask frame.
    map_partition = dask.delayed(partial(_map_locally, model, function, 1))
    return np.concatenate(dask.compute(*map(map_partition, X.to_delayed()), scheduler=client))


def _map_file_on_cluster(model: Model, X: Any, function: TableFunction, client: Any) -> Array:
    from clearwood.prediction.cluster import iter_cluster_predictions

    predictor = partial(_iter_shard_results, model, open_model_dataset(model, X).to_portable(), function)
    return np.concatenate(list(iter_cluster_predictions(predictor, client, Progress())))


def open_model_dataset(model: Model, X: Any) -> Dataset:
    """Open `X` with the schema of `model`, to read only the columns that `model` uses."""
    return open_dataset(X, schema=model.schema, used_indices=model.used_feature_indices)


def make_model_reader(model: Model, dataset: Dataset, threads: Threads, progress: Progress) -> EncodedReader:
    handle_unknown = model.parameters["handle_unknown"]
    return EncodedReader(dataset, model.schema, model.used_feature_indices, handle_unknown, threads, progress)


def _iter_shard_results(
    model: Model, dataset: Dataset, function: TableFunction, shard: ShardSelector, progress: Progress
) -> Iterator[Array]:
    with Threads(1) as threads:
        for table in make_model_reader(model, dataset, threads, progress).iter_tables(shard):
            yield function(table, threads)
