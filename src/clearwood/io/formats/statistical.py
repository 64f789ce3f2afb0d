"""SAS, Stata and SPSS files, through polars-readstat."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from clearwood.data.names import NameIndex
from clearwood.data.schema import Column, Schema
from clearwood.data.values import to_category, to_text
from clearwood.exceptions import InputError, make_missing_extra_error
from clearwood.io.files import File
from clearwood.io.formats.base import OpenRequest
from clearwood.io.formats.columnar import ColumnarReader, make_damage_error
from clearwood.io.table import BATCH_BYTES, BYTES_PER_VALUE, MIN_BATCH_ROWS, ReadRequest
from clearwood.utils.scratch import create_temporary_directory
from clearwood.utils.stores.paths import to_local_path

# By the file suffix that the library needs.
FORMAT_NAMES = {".sas7bdat": "a SAS", ".xpt": "a SAS transport", ".dta": "a Stata", ".sav": "an SPSS"}
_LABEL_SAMPLE_ROWS = 100_000
# A measurement may have a few labels too, such as 99 for "99 or older", but most of its values have none.
_MAX_EXTRA_UNLABELED_VALUES = 5
_TRANSPORT_RECORD_BYTES = 80

# By the column's value: a float, or a string.
type _ValueLabels = dict[Any, str]


class StatisticalReader(ColumnarReader):
    def __init__(self, file: File, request: OpenRequest, suffix: str) -> None:
        self.file = file
        self.format_name = FORMAT_NAMES[suffix]
        self._suffix = suffix
        with self._open_scanner(_LABEL_SAMPLE_ROWS) as scanner:
            metadata = scanner.metadata
            self._labels = _parse_labels(metadata.get("variables", []), scanner.schema)
            self.uses_labels = _choose_labeled_columns(scanner.df, self._labels, request)
            empty_frame = pl.DataFrame(schema=scanner.schema)
        self._row_count = metadata.get("row_count")
        variables = metadata.get("variables") or metadata["columns"]
        self._row_bytes = sum(
            BYTES_PER_VALUE + int(item.get("string_len") or item.get("storage_width") or 0)
            for item in variables
        )
        super().__init__(file, self._to_arrow(empty_frame).schema)

    @contextmanager
    def _open_scanner(self, batch_rows: int) -> Iterator[Any]:
        try:
            from polars_readstat import ScanReadstat
        except ImportError:
            raise make_missing_extra_error(f"Reading {self.format_name} file", "stats") from None
        with create_temporary_directory() as directory:
            local_path = to_local_path(self.file.path)
            path = local_path
            if path.suffix != self._suffix:
                path = directory / f"table{self._suffix}"
                path.symlink_to(local_path.absolute())
            try:
                # One thread keeps the rows in order without buffering them.
                yield ScanReadstat(str(path), threads=1, missing_string_as_null=True, batch_size=batch_rows)
            except InputError:
                raise
            except (
                RuntimeError,
                ValueError,
                pl.exceptions.PolarsError,
                pl.exceptions.PanicException,
            ) as error:
                raise make_damage_error(self.file, self.format_name, str(error)) from None

    def iter_tables(self, names: list[str], request: ReadRequest) -> Iterator[tuple[int, Any]]:
        batch_rows = max((request.max_bytes or BATCH_BYTES) // self._row_bytes, MIN_BATCH_ROWS)
        first_row = 0
        with self._open_scanner(batch_rows) as scanner:
            for frame in scanner.df.select(map(pl.selectors.by_name, names)).collect_batches(
                chunk_size=batch_rows
            ):
                if request.shard.advance():
                    yield first_row, self._to_arrow(frame)
                first_row += frame.height
        if first_row < (self._row_count or 0):
            raise make_damage_error(self.file, self.format_name, f"{first_row:,} of {self._row_count:,} rows")

    def _to_arrow(self, frame: pl.DataFrame) -> Any:
        labeled = [
            _apply_labels(column, self._labels[column.name])
            for column in frame
            if self.uses_labels.get(column.name)
        ]
        return frame.with_columns(labeled).to_arrow()

    def estimate_size(self) -> tuple[float, float]:
        n_rows = self._row_count or self.file.path.stat().st_size / self._row_bytes
        return n_rows * len(self.schema), n_rows * (self._row_bytes - BYTES_PER_VALUE * len(self.schema))


def _parse_labels(variables: list[dict[str, Any]], dtypes: pl.Schema) -> dict[str, _ValueLabels]:
    """Return the value labels of each column that has some."""
    labels_by_name = {item["name"]: item["value_labels"] for item in variables if item.get("value_labels")}
    for name, labels in labels_by_name.items():
        if dtypes[name].is_numeric():  # Stata's labels of missing values, such as .a, are not numbers.
            labels_by_name[name] = {float(key): label for key, label in labels.items() if key[-1].isdigit()}
    return labels_by_name


def _choose_labeled_columns(
    frame: pl.LazyFrame, labels_by_name: dict[str, _ValueLabels], request: OpenRequest
) -> dict[str, bool]:
    """Return whether each column is read as its labels: as in the first file, or in training, if known.

    Otherwise a value would change its meaning with the other rows of its file.
    """
    sample = frame.select(map(pl.selectors.by_name, labels_by_name)).head(_LABEL_SAMPLE_ROWS).collect()
    uses_labels = {column.name: _is_mostly_labeled(column, labels_by_name[column.name]) for column in sample}
    if request.schema is not None:
        uses_labels |= _match_model_columns(labels_by_name, request.schema)
    if isinstance(request.first_reader, StatisticalReader):
        uses_labels |= request.first_reader.uses_labels
    return {name: uses_labels[name] for name in labels_by_name}


def _is_mostly_labeled(column: pl.Series, labels: _ValueLabels) -> bool:
    values = set(column.drop_nulls().unique())
    n_unlabeled = len(values - labels.keys())
    return n_unlabeled < len(values) and n_unlabeled <= len(labels) + _MAX_EXTRA_UNLABELED_VALUES


def _match_model_columns(labels_by_name: dict[str, _ValueLabels], schema: Schema) -> dict[str, bool]:
    """Return whether training saw labels or values, for the columns of which `schema` shows that."""
    name_index = NameIndex([*schema.names, schema.target.name])
    columns = [*schema.columns, schema.target]
    uses_labels = {}
    for name, labels in labels_by_name.items():
        index = name_index.find(name)
        if index is None:
            continue
        column = columns[index]
        if _has_any_category(column, labels.values()):
            uses_labels[name] = True
        elif column.column_type == "number" or _has_any_category(column, labels.keys()):
            uses_labels[name] = False
    return uses_labels


def _has_any_category(column: Column, values: Iterable[Any]) -> bool:
    return any(0 < column.get_code(value) < column.unseen_code for value in values)


def _apply_labels(column: pl.Series, labels: _ValueLabels) -> pl.Series:
    """Return `column` as categories. A value without a label stands for itself."""
    values = column.drop_nulls().unique()
    texts = [labels.get(value) or to_text(to_category(value)) for value in values]
    return column.replace_strict(values, texts, default=None, return_dtype=pl.String).cast(pl.Categorical)


def open_statistical(file: File, request: OpenRequest, suffix: str) -> StatisticalReader:
    """Open `file` in the format of `suffix`. The library reads some truncated files without an error."""
    with file.path.open("rb") as stream:
        has_tags = stream.read(11) == b"<stata_dta>"
        size = stream.seek(0, 2)
        stream.seek(max(size - 12, 0))
        is_complete = not has_tags or stream.read() == b"</stata_dta>"
    if not is_complete or (suffix == ".xpt" and size % _TRANSPORT_RECORD_BYTES):
        raise make_damage_error(file, FORMAT_NAMES[suffix], "its end is missing")
    return StatisticalReader(file, request, suffix)
