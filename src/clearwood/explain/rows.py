"""Explanations for the rows of a table, dispatched to the learner's module in this package."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from clearwood.data.batch import Batch
from clearwood.data.conversion import to_python_values, to_typed_array
from clearwood.data.encoding import decode_column
from clearwood.data.names import NameIndex
from clearwood.data.table import EncodedTable
from clearwood.exceptions import InputError, format_count
from clearwood.explain.explanations import Explanation, Explanations
from clearwood.io.encoded_batches import EncodedReader
from clearwood.learners.base import Model
from clearwood.learners.registry import import_learner_module
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads, resolve_thread_count


def explain_rows(
    model: Model, X: Any, n_jobs: int | None, progress: Progress, rows: Sequence[int] | None = None
) -> Explanations:
    """Explain all rows of `X`, or only `rows`, which are indices in increasing order."""
    make_explainer = import_learner_module("explain", model).make_explainer
    explainers = []
    n_rows_read = 0
    with Threads(resolve_thread_count(n_jobs)) as threads, model.open_reader(X, threads, progress) as reader:
        for batch in reader.iter_batches():
            for selection in _select_rows(batch, n_rows_read, rows):
                table = reader.encode(selection)
                get_values = _make_value_getter(reader, selection, table)
                explainers.append((selection.n_rows, make_explainer(model, table, get_values, threads)))
            n_rows_read += batch.n_rows
            if rows and n_rows_read > rows[-1]:
                break
    if rows and rows[-1] >= n_rows_read:
        raise InputError(
            f"Row index {rows[-1]} is out of range: the data has {format_count(n_rows_read, 'row')}, "
            "indexed from 0."
        )
    return Explanations(explainers)


def explain_row_dict(model: Model, row: Mapping[Any, Any], progress: Progress) -> Explanation:
    """Explain one `row` of values by column name, as `predict_one` takes it."""
    values = {str(key): value for key, value in row.items()}
    if model.allows_absent_keys:
        keys = NameIndex(list(values))
        values |= {name: None for name in model.schema.names if keys.find(name) is None}
    return explain_rows(model, [values], n_jobs=1, progress=progress)[0]


def _select_rows(batch: Batch, first_row: int, rows: Sequence[int] | None) -> list[Batch]:
    """Return `batch` if `rows` is None, or else each of `rows` that it holds as a batch of one row.

    `first_row` is the index in the table of the first row of `batch`.
    """
    if rows is None:
        return [batch]
    offsets = [row - first_row for row in rows if 0 <= row - first_row < batch.n_rows]
    return [batch.take(slice(offset, offset + 1)) for offset in offsets]


def _make_value_getter(
    reader: EncodedReader, batch: Batch, table: EncodedTable
) -> Callable[[int], dict[str, Any]]:
    """Return a function from a row's index to its decoded values. Unseen categories stay as in `batch`."""
    encoder = reader.encoder
    columns = batch.select([column.name for column in encoder.columns], reader.find_indices(batch))
    get_column = cache(lambda position: to_typed_array(columns.get_column(position)))

    def get_values(row: int) -> dict[str, Any]:
        rows = slice(row, row + 1)
        values = {}
        for position, (index, column) in enumerate(zip(encoder.used_indices, encoder.columns, strict=True)):
            encoded = table.get_column(index)[rows]
            is_known = encoded[0] < column.unseen_code if column.is_categorical else True
            array = decode_column(encoded, column) if is_known else get_column(position).take(rows)
            values[column.name] = to_python_values(array)[0]
        return values

    return get_values
