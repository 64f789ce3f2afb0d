"""A dataset's column names, roles and parse options, which are known before its rows are read."""

from dataclasses import dataclass, field
from typing import Literal

from clearwood.data.roles import ColumnRoles
from clearwood.data.schema import ColumnType

DecimalMark = Literal["point", "comma"]
HandleUnknown = Literal["warn", "error", "ignore"]
DateOrder = Literal["day-first", "month-first", "year-first"]


@dataclass(frozen=True)
class ParseOptions:
    """What the user or the file format says about how values are written."""

    null_values: tuple[str, ...] = ()
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    date_format: str | None = None
    delimiter: str | None = None  # of a delimited text file


@dataclass
class DatasetMetadata:
    feature_names: list[str]
    target_name: str | None
    weight_name: str | None
    roles: ColumnRoles
    options: ParseOptions = ParseOptions()
    declared_types: dict[str, ColumnType] = field(default_factory=dict)  # by the file or a schema file
    # Columns that the file declares as text, whose categories must not be converted to numbers.
    string_columns: frozenset[str] = frozenset()
    listed_text_columns: frozenset[str] = frozenset()  # whose values a schema file lists as text or booleans
    has_feature_names: bool = True
    has_label_column: bool = False  # False if the labels were passed as values
    source_names: tuple[str, ...] = ()  # every column, if the dataset is a file
    unnamed_columns: frozenset[str] = frozenset()  # whose header cell was empty
