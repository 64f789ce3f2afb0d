"""The flags that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, Token

from clearwood.cli.learner_options import parse_costs
from clearwood.data.metadata import DateOrder, DecimalMark, HandleUnknown
from clearwood.data.roles import RoleSpec
from clearwood.exceptions import InputError
from clearwood.io.database_uris import is_database
from clearwood.io.source import BadRows, Source
from clearwood.utils.stores.paths import AnyPath, StorePath, require_local_path, to_path


def _convert_path(_: type, tokens: Sequence[Token]) -> AnyPath:
    return to_path(tokens[0].value)


def _convert_local_path(_: type, tokens: Sequence[Token]) -> Path:
    return require_local_path(tokens[0].value, str(tokens[0].keyword))


# `Path` alone would collapse the two slashes of a URI.
_PATH_PARAMETER = Parameter(converter=_convert_path, n_tokens=1, accepts_keys=False, metavar="PATH")
PathArgument = Annotated[Path | StorePath, _PATH_PARAMETER]
OptionalPath = Annotated[Path | StorePath | None, _PATH_PARAMETER]
LocalPath = Annotated[Path, Parameter(converter=_convert_local_path)]
OptionalLocalPath = Annotated[Path | None, Parameter(converter=_convert_local_path)]
DataArgument = Annotated[
    str,
    Parameter(allow_leading_hyphen=True, help="A file, a directory, a quoted glob, a URI, or `-` for stdin."),
]
TargetFlag = Annotated[
    str | None,
    Parameter(
        alias="-t",
        allow_leading_hyphen=True,
        help="The target column: its name, or its index from 0 (-1 is the last).",
    ),
]

HandleUnknownFlag = Annotated[
    HandleUnknown | None,
    Parameter(help="What to do with an unseen category. The default is the model's setting."),
]


@Parameter(name="*", group="File format (detected unless given)")
@dataclass(frozen=True)
class FileFlags:
    schema: str | None = None
    """A schema file with column types and read options, as `inspect -o` writes."""
    separator: str | None = None
    """The delimiter: one character, or comma, semicolon, tab, pipe or space."""
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    """Whether the first row holds the column names."""
    skip_rows: int | None = None
    """The number of lines to skip before the table."""
    encoding: str | None = None
    """The text encoding, such as cp1251."""
    sheet: str | None = None
    """The Excel sheet: its name, or its index from 0."""
    decimal: DecimalMark | None = None
    """The decimal separator."""
    date_order: DateOrder | None = None
    """The field order of an ambiguous date, such as 01/02/2024."""
    date_format: str | None = None
    """A strptime pattern, such as `%Y%m%d`, for dates in another format."""
    missing: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    """Another marker of a missing value, such as -999. May be repeated."""
    bad_rows: BadRows | None = None
    """What to do with a malformed row, which has too few or too many fields."""
    query: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    """A SELECT statement to run, if DATA is a postgresql:// URI, or a SQLite or DuckDB file."""

    def make_source(self, path: str) -> Source:
        return Source(path, **vars(self))

    def make_holdout_source(self, path: str) -> Source:
        """As `make_source`, for a second input, which may be a file although DATA is a database."""
        return replace(self.make_source(path), query=self.query if is_database(path) else None)


@Parameter(name="*", group="Scoring")
@dataclass(frozen=True)
class ScoringFlags:
    target: Annotated[str | None, Parameter(alias="-t")] = None
    """The target column, if its name differs from that in training."""
    weight: Annotated[str | None, Parameter(alias="--sample-weight")] = None
    """The column of sample weights."""
    cost_matrix: str | None = None
    """Misclassification costs as `TRUE:PREDICTED=COST`. The default is the model's."""

    def parse_cost_matrix(self) -> Any:
        return None if self.cost_matrix is None else parse_costs(self.cost_matrix)


@Parameter(name="*", group="Results by group")
@dataclass(frozen=True)
class GroupFlags:
    by: list[str] | None = None
    """A column, used by the model or not, for whose groups to compute the metrics. May be repeated."""
    bins: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    """How to divide a `--by` column: a number of quantile bins, edges such as `25,60` (one edge
    is `25.0`), or day, week, month, quarter or year. With several columns, name each: `age=25,60`."""

    def parse_by(self) -> Any:
        return self.by[0] if self.by and len(self.by) == 1 else self.by

    def parse_bins(self) -> Any:
        """Return the `bins` parameter of `evaluate`."""
        if not self.bins:
            return None
        items = [text.rpartition("=") for text in self.bins]
        bins_by_name = {name: _parse_bin_spec(spec) for name, _, spec in items}
        if "" not in bins_by_name:
            return bins_by_name
        if len(items) > 1:
            raise InputError("With several --bins, each must name its column, as in --bins age=25,60.")
        return bins_by_name[""]


def _parse_bin_spec(text: str) -> Any:
    """Return a number of bins, a list of edges, or else `text`, which is a period or is invalid."""
    try:
        return int(text) if text.isdecimal() else [float(edge) for edge in text.removesuffix(",").split(",")]
    except ValueError:
        return text


@Parameter(name="*", group="Dask cluster")
@dataclass(frozen=True)
class ClusterFlags:
    workers: int | None = None
    """The number of Dask workers to start on this machine."""
    scheduler: str | None = None
    """The address of a running Dask scheduler."""


@Parameter(name="*", group="Features (each flag may be repeated)")
@dataclass(frozen=True)
class ColumnFlags:
    ignore: Annotated[list[str] | None, Parameter(alias="--ignore-features")] = None
    """A column to exclude, or a quoted glob pattern such as `pay_*`."""
    include: Annotated[list[str] | None, Parameter(alias="--include-features")] = None
    """A column to use, or a quoted glob pattern. All other columns are excluded."""
    categorical: Annotated[list[str] | None, Parameter(alias="--categorical-features")] = None
    """A numeric column to treat as categorical."""
    ordinal: Annotated[list[str] | None, Parameter(alias="--ordinal-features")] = None
    """An ordinal column and its categories from low to high, as in `size=S,M,L`."""

    def make_role_spec(self) -> RoleSpec:
        ordinal_categories: dict[str, Any] = {}
        for text in self.ordinal or []:
            name, separator, categories = text.partition("=")
            if not separator:
                raise InputError(
                    f"--ordinal needs categories from low to high, as in --ordinal {name}=low,medium,high."
                )
            ordinal_categories[name] = [category.strip() for category in categories.split(",")]
        return RoleSpec(
            categorical=self.categorical,
            ordinal=ordinal_categories or None,
            ignore=self.ignore,
            include=self.include,
        )
