"""Predictions as data frames to write, one for each batch of the input."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import polars as pl

from clearwood.data.batch import Batch
from clearwood.data.table import EncodedTable
from clearwood.data.values import to_text
from clearwood.exceptions import InputError
from clearwood.io.dataset import Dataset
from clearwood.io.formats.base import FileBatch
from clearwood.io.passthrough import find_passthrough_columns, infer_passthrough_dtypes
from clearwood.io.source import Source
from clearwood.io.table import ShardSelector
from clearwood.learners.base import Model, Output
from clearwood.prediction.arrays import make_model_reader, open_model_dataset
from clearwood.prediction.cluster import iter_cluster_predictions
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads, resolve_thread_count

_MAX_PROBABILITIES_PER_BATCH = 2**21


class ReasonColumns(Protocol):
    """What `explain.reason_codes`, which this package cannot import, computes for each batch."""

    names: list[str]

    def compute_frame(self, table: EncodedTable, threads: Threads) -> pl.DataFrame: ...


@dataclass(frozen=True, kw_only=True)
class PredictionColumns:
    """The columns to write beside the column "prediction"."""

    passthrough: list[str]  # input columns to copy, as --keep gives them
    include_probabilities: bool
    include_leaf: bool
    infer_dtypes: bool  # True to convert a passthrough column of numeric text to numbers
    reasons: ReasonColumns | None = None


def iter_prediction_frames(
    model: Model,
    source: Source,
    columns: PredictionColumns,
    n_jobs: int | None,
    client: Any,
    progress: Progress,
) -> Iterator[pl.DataFrame]:
    """Yield the predictions for `source` in row order. With a Dask `client`, its workers compute them."""
    if client is None:
        frames = _iter_local_frames(model, source, columns, n_jobs, progress)
    else:
        dataset = open_model_dataset(model, source).to_portable()
        predictor = partial(_iter_shard_frames, model, dataset, columns, n_jobs=1)
        frames = iter_cluster_predictions(predictor, client, progress)
    n_rows = 0
    for frame in frames:
        yield frame
        n_rows += frame.height
        progress.report_step(f"Predicted {n_rows:,} rows")


def _iter_local_frames(
    model: Model, source: Source, columns: PredictionColumns, n_jobs: int | None, progress: Progress
) -> Iterator[pl.DataFrame]:
    with open_model_dataset(model, source) as dataset:
        yield from _iter_shard_frames(model, dataset, columns, ShardSelector(), progress, n_jobs)


def _iter_shard_frames(
    model: Model,
    dataset: Dataset,
    columns: PredictionColumns,
    shard: ShardSelector,
    progress: Progress,
    n_jobs: int | None,
) -> Iterator[pl.DataFrame]:
    classes = pl.Series("prediction", model.schema.classes.tolist())
    outputs, output_names = _list_outputs(model, columns)
    passthrough_names = find_passthrough_columns(dataset, columns.passthrough)
    reason_names = columns.reasons.names if columns.reasons else []
    if duplicate_names := sorted(set(passthrough_names) & {*output_names, *reason_names}):
        raise InputError(f"Cannot keep the column {duplicate_names[0]!r}: an output column has that name.")
    dtypes = infer_passthrough_dtypes(dataset, passthrough_names) if columns.infer_dtypes else {}
    # A model may compute every class's probability even if they are not written.
    max_rows = max(_MAX_PROBABILITIES_PER_BATCH // len(classes), 1)
    with Threads(resolve_thread_count(n_jobs)) as threads:
        reader = make_model_reader(model, dataset, threads, progress)
        for source_batch in reader.iter_batches(shard, passthrough_names):
            # An empty batch yields one empty frame, so that the output has a header.
            for start in range(0, max(source_batch.n_rows, 1), max_rows):
                batch = source_batch.take(slice(start, start + max_rows))
                passthrough = [_get_passthrough_series(batch, name) for name in passthrough_names]
                if columns.infer_dtypes:
                    passthrough = [_cast_to_first_dtype(series, dtypes) for series in passthrough]
                table = reader.encode(batch)
                class_indices, *arrays = model.compute_outputs(table, outputs, threads)
                vectors = [vector for array in arrays for vector in (array.T if array.ndim == 2 else [array])]
                numeric_series = map(pl.Series, output_names[1:], vectors, strict=True)
                frame = pl.DataFrame([*passthrough, classes.gather(class_indices), *numeric_series])
                yield (
                    frame.hstack(columns.reasons.compute_frame(table, threads)) if columns.reasons else frame
                )


def _list_outputs(model: Model, columns: PredictionColumns) -> tuple[list[Output], list[str]]:
    """Return the outputs to compute, and the names of the columns that they fill."""
    outputs: list[Output] = ["decision"]
    names = ["prediction"]
    if columns.include_probabilities:
        outputs.append("probabilities")
        names += [f"probability_{to_text(label)}" for label in model.schema.target.categories]
    if columns.include_leaf:
        outputs.append("leaf")
        names.append("leaf")
    return outputs, names


def _get_passthrough_series(batch: Batch, name: str) -> pl.Series:
    return batch.get_series(name) if isinstance(batch, FileBatch) else pl.Series(name, [], pl.String)


def _cast_to_first_dtype(series: pl.Series, dtypes: dict[str, pl.DataType]) -> pl.Series:
    """Cast `series` to its entry in `dtypes`, which is added if absent. Raise if a value would change."""
    dtype = dtypes.setdefault(series.name, series.dtype)
    converted = series.cast(dtype, strict=False)
    has_new_nulls = converted.null_count() > series.null_count()
    involves_text = pl.String in (series.dtype, dtype)
    if has_new_nulls or not (involves_text or converted.cast(series.dtype).equals(series)):
        raise InputError(
            f"Cannot keep the column {series.name!r}: its type is {dtype} in the first rows and "
            f"{series.dtype} in later rows."
        )
    return converted
