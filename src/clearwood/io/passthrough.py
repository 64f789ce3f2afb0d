"""The columns of a file that are copied beside its predictions."""

from collections.abc import Sequence

import polars as pl

from clearwood.data.names import NameIndex
from clearwood.data.parsing.numbers import parse_unformatted_numbers
from clearwood.io.dataset import Dataset
from clearwood.io.formats.base import FileBatch
from clearwood.io.table import ReadRequest

_DTYPES = [pl.Int64(), pl.Float64(), pl.String()]  # from the narrowest
_LOSES_DIGITS = r"^0\d|^\+|^-?\d{19,}$"


def find_passthrough_columns(dataset: Dataset, requested: Sequence[str]) -> list[str]:
    """Return the names in `dataset` of `requested`, whose items may be comma-separated lists."""
    name_index = NameIndex(dataset.names)
    items = []
    for text in requested:
        is_column_name = name_index.find(text) is not None
        items += [text] if is_column_name else text.split(",")
    return list(dict.fromkeys(name_index.require_name(item, "keep") for item in items))


def infer_passthrough_dtypes(dataset: Dataset, names: list[str]) -> dict[str, pl.DataType]:
    """Return a numeric dtype for each column of a text file that it would copy without losing a digit."""
    if not (names and dataset.table.is_text):
        return {}
    dtypes: dict[str, pl.DataType] = {}
    for batch in dataset.table.iter_batches(ReadRequest(columns=names)):
        assert isinstance(batch, FileBatch)
        for name in names:
            series = batch.get_series(name)
            if series.dtype not in _DTYPES:
                continue
            text = series.cast(pl.String)
            numbers = parse_unformatted_numbers(text)
            is_text = numbers.count() < text.count() or text.str.contains(_LOSES_DIGITS).any()
            dtype = pl.String() if is_text else numbers.dtype
            dtypes[name] = max(dtype, dtypes.get(name, dtype), key=_DTYPES.index)
    return dtypes
